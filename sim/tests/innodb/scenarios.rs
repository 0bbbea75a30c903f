//! Interleavings of SQL statements, and a runner that writes their results as a transcript.

use redouble_sim::search::Rng;
use redouble_sim::sql::Statement::{Begin, BeginReadCommitted, Commit, Rollback};
use redouble_sim::sql::{Column, Database, Rows, SqlError, Statement, Table};

pub static ACCOUNTS: Table = Table::new("accounts", &["balance"]);
pub static STOCK: Table = Table::new("stock", &["units"]);
const VALUE: Column = Column(0);
pub const SESSION_COUNT: usize = 3;
/// Each table starts with these ids, at the value 100.
pub const INITIAL_IDS: [i64; 3] = [1, 2, 5];
const MAX_ID: i64 = 7;
const RANDOM_SCENARIO_COUNT: u64 = 120;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Send(Statement),
    /// Sends a statement that waits, and lets it time out.
    TimeOut(Statement),
    Disconnect,
}

use Action::{Disconnect, Send, TimeOut};

/// The result of each statement that a step completed, and `waits` for each that is still waiting, by session.
pub type Results = [Option<String>; SESSION_COUNT];

#[derive(Clone)]
struct Model {
    database: Database,
    waiting: [Option<Statement>; SESSION_COUNT],
}

impl Model {
    fn new() -> Self {
        let mut database = Database::default();
        for table in [&ACCOUNTS, &STOCK] {
            INITIAL_IDS.into_iter().for_each(|id| database.put(table, id, &[100]));
        }
        Self { database, waiting: [None; SESSION_COUNT] }
    }

    /// Statements whose wait has ended run again in `order`.
    fn apply_action(&mut self, session: usize, action: Action, order: [usize; SESSION_COUNT]) -> Results {
        let mut results = Results::default();
        match action {
            Send(statement) => self.waiting[session] = Some(statement),
            TimeOut(statement) => {
                assert!(self.database.execute(session, &statement).is_none());
                self.database.time_out(session);
                self.waiting[session] = Some(statement);
            }
            Disconnect => self.database.disconnect(session),
        }
        while let Some(session) = order
            .into_iter()
            .find(|&session| self.waiting[session].is_some() && !self.database.is_waiting(session))
        {
            let Some(result) = self.database.execute(session, &self.waiting[session].unwrap()) else {
                continue;
            };
            self.waiting[session] = None;
            results[session] = Some(match result {
                Err(SqlError::LockNotAvailable) => "1205".into(),
                Err(error) => error.to_string()["error ".len()..][..4].into(),
                Ok(Rows::Done) => "ok".into(),
                Ok(Rows::One(row)) => format!("{:?}", Vec::from_iter(row.map(|row| row[VALUE]))),
                Ok(Rows::Ids(ids)) => format!("{ids:?}"),
                Ok(rows) => format!("{} changed", rows.count_affected_rows()),
            });
        }
        for (result, _) in results.iter_mut().zip(self.waiting).filter(|(_, statement)| statement.is_some()) {
            *result = Some("waits".into());
        }
        results
    }

    /// Whether the action wakes several statements that then compete, so that a real server's result varies.
    fn is_race(&self, session: usize, action: Action) -> bool {
        let [forward, backward] = [[0, 1, 2], [2, 1, 0]].map(|order| {
            let mut model = self.clone();
            let results = model.apply_action(session, action, order);
            (results, (1..=MAX_ID).map(|id| model.database.row(&ACCOUNTS, id)).collect::<Vec<_>>())
        });
        forward != backward
    }
}

/// One line of a transcript.
pub struct Step {
    pub session: usize,
    pub action: Action,
    pub results: Results,
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.action {
            Send(statement) | TimeOut(statement) => write!(f, "{}: {statement} =>", self.session)?,
            Disconnect => write!(f, "{}: disconnect =>", self.session)?,
        }
        let mut results =
            self.results.iter().enumerate().filter_map(|(session, result)| Some((session, result.as_ref()?)));
        results.try_for_each(|(session, result)| write!(f, " {session}:{result}"))
    }
}

/// Runs the actions that `next_action` gives on the model, then commits all transactions and reads every row.
/// It stops before an action whose result is a race.
fn run_on_model(mut next_action: impl FnMut(&Model) -> Option<(usize, Action)>) -> Vec<Step> {
    let (mut model, mut steps) = (Model::new(), Vec::new());
    let commits = (0..SESSION_COUNT * SESSION_COUNT).map(|index| (index % SESSION_COUNT, Send(Commit)));
    let reads = (1..=MAX_ID).map(|id| ACCOUNTS.select(id)).chain([STOCK.find(VALUE.equals(100))]);
    let mut final_actions = commits.chain(reads.map(|read| (0, Send(read))));
    while let Some((session, action)) = next_action(&model).or_else(|| {
        final_actions.find(|&(session, action)| {
            model.waiting[session].is_none()
                && (model.database.is_in_transaction(session) || !matches!(action, Send(Commit)))
        })
    }) && !model.is_race(session, action)
    {
        steps.push(Step { session, action, results: model.apply_action(session, action, [0, 1, 2]) });
    }
    steps
}

fn add(table: &'static Table, id: i64, amount: i64) -> Action {
    Send(table.update(id).add(VALUE, amount).into())
}

/// The handwritten scenarios. In each, sessions 0 and 1 begin a transaction first.
fn list_handwritten_scenarios() -> Vec<(&'static str, Vec<(usize, Action)>)> {
    let (commit, rollback, read_committed) = (Send(Commit), Send(Rollback), Send(BeginReadCommitted));
    let (read, lock, share) = (
        |id| Send(ACCOUNTS.select(id)),
        |id| Send(ACCOUNTS.lock(id)),
        |id| Send(ACCOUNTS.lock(id).for_share()),
    );
    let set = |value| Send(ACCOUNTS.update(1).set(VALUE, value).into());
    let spend =
        |amount: i64| Send(ACCOUNTS.update(1).add(VALUE, -amount).only_if(VALUE.at_least(amount)).into());
    let (insert, delete) = (|id, value| Send(ACCOUNTS.insert(id, &[value])), |id| Send(ACCOUNTS.delete(id)));
    let (all, claim) = (VALUE.at_least(0), ACCOUNTS.lock_first(VALUE.at_least(100), 1));
    vec![
        ("lost update", vec![(0, read(1)), (1, read(1)), (0, set(40)), (1, set(30)), (0, commit)]),
        (
            "snapshot read",
            vec![(0, read(2)), (1, set(5)), (1, commit), (0, read(1)), (0, lock(1)), (0, read(1))],
        ),
        (
            "late snapshot",
            vec![
                (0, lock(2)),
                (2, set(6)),
                (0, read(1)),
                (2, set(7)),
                (0, read(1)),
                (0, add(&ACCOUNTS, 1, 1)),
                (0, read(1)),
            ],
        ),
        ("conditional update", vec![(0, spend(60)), (1, spend(60)), (0, commit), (2, lock(1))]),
        ("crossed locks", vec![(0, lock(1)), (1, lock(2)), (0, lock(2)), (1, lock(1))]),
        (
            "lighter victim",
            vec![
                (0, lock(1)),
                (1, add(&ACCOUNTS, 2, 1)),
                (1, add(&ACCOUNTS, 5, 1)),
                (0, lock(2)),
                (1, lock(1)),
            ],
        ),
        (
            "lock wait timeout",
            vec![(0, lock(1)), (1, add(&STOCK, 1, -1)), (1, TimeOut(ACCOUNTS.lock(1))), (2, TimeOut(claim))],
        ),
        (
            "duplicate key",
            vec![(0, insert(4, 1)), (1, insert(4, 2)), (0, commit), (2, share(4)), (2, lock(4))],
        ),
        (
            "insert after a rollback",
            vec![(0, insert(4, 1)), (1, insert(4, 2)), (0, rollback), (2, insert(3, 3))],
        ),
        ("dropped connection", vec![(0, set(9)), (1, add(&ACCOUNTS, 1, 1)), (0, Disconnect)]),
        (
            "scan of a snapshot",
            vec![
                (0, read(1)),
                (2, insert(4, 1)),
                (2, delete(2)),
                (0, Send(ACCOUNTS.find(all))),
                (0, read(2)),
            ],
        ),
        (
            "locking and inserting missing ids",
            vec![(0, lock(3)), (1, lock(4)), (0, insert(3, 1)), (1, insert(4, 2))],
        ),
        (
            "gap after the last row",
            vec![(0, add(&ACCOUNTS, 6, 1)), (2, insert(3, 1)), (2, insert(7, 1)), (0, commit)],
        ),
        (
            "an insert splits its own gap",
            vec![(0, delete(3)), (0, insert(4, 1)), (1, insert(3, 2)), (0, commit)],
        ),
        (
            "delete and insert again",
            vec![(0, delete(1)), (0, read(1)), (1, lock(1)), (0, insert(1, 7)), (0, commit)],
        ),
        (
            "a waiter finds its row deleted",
            vec![(0, delete(2)), (1, add(&ACCOUNTS, 2, 1)), (0, commit), (2, insert(2, 1))],
        ),
        ("two shared locks upgrade", vec![(0, share(1)), (1, share(1)), (0, set(1)), (1, set(2))]),
        (
            "a shared lock queues behind a writer",
            vec![(0, share(1)), (1, lock(1)), (2, share(1)), (0, commit)],
        ),
        ("an upgrade deadlocks with a waiter", vec![(0, share(1)), (1, lock(1)), (0, set(1)), (0, commit)]),
        (
            "read committed sees commits",
            vec![(2, read_committed), (2, read(1)), (0, set(5)), (2, read(1)), (0, commit), (2, read(1))],
        ),
        (
            "read committed locks no gap",
            vec![(2, read_committed), (2, lock(3)), (2, spend(200)), (0, insert(3, 1)), (0, lock(1))],
        ),
        (
            "skip locked",
            vec![
                (0, Send(claim.skip_locked())),
                (1, Send(claim.skip_locked())),
                (2, Send(ACCOUNTS.lock(1).skip_locked())),
                (2, insert(0, 1)),
            ],
        ),
        (
            "nowait",
            vec![(0, share(1)), (1, Send(ACCOUNTS.lock(1).nowait())), (1, Send(claim.for_share().nowait()))],
        ),
        (
            "an update that changes nothing",
            vec![(0, read(1)), (2, set(6)), (0, set(6)), (0, read(1)), (1, lock(1))],
        ),
    ]
}

fn choose_random_action(rng: &mut Rng, step_index: i64, is_in_transaction: bool) -> Action {
    let table = if rng.one_in(8) { &STOCK } else { &ACCOUNTS };
    let id =
        if rng.one_in(2) { INITIAL_IDS[rng.below(3) as usize] } else { rng.between(1, MAX_ID as u64) as i64 };
    let mut locking_read = if rng.one_in(4) {
        table.lock_first(VALUE.at_least(100), rng.between(1, 4) as u32)
    } else {
        table.lock(id)
    };
    if rng.one_in(3) {
        locking_read = locking_read.for_share();
    }
    Send(match rng.below(20) {
        0..10 if !is_in_transaction => {
            if rng.one_in(3) {
                BeginReadCommitted
            } else {
                Begin
            }
        }
        0 => Commit,
        1 => Rollback,
        2..5 => table.select(id),
        5 => table.find(VALUE.below(100)),
        6..11 => locking_read,
        11 => locking_read.skip_locked(),
        12 => {
            if rng.one_in(2) {
                locking_read.nowait()
            } else {
                locking_read.skip_locked()
            }
        }
        13..16 => table.insert(id, &[step_index + 90]),
        16 => table.update(id).add(VALUE, -70).only_if(VALUE.at_least(70)).into(),
        17 => table.update(id).set(VALUE, 100).into(),
        _ => table.update(id).add(VALUE, step_index - 9).into(),
    })
}

/// Each scenario's name, and its steps with the model's results. The random ones delete no row, since a real server
/// purges a deleted row at an unpredictable time.
pub fn run_all_on_model() -> Vec<(String, Vec<Step>)> {
    let handwritten = list_handwritten_scenarios().into_iter().map(|(name, actions)| {
        let action_count = actions.len();
        let mut actions = [(0, Send(Begin)), (1, Send(Begin))].into_iter().chain(actions);
        let steps = run_on_model(|_| actions.next());
        assert!(steps.len() > action_count + 2, "{name} ended in a race");
        (name.to_owned(), steps)
    });
    let random = (0..RANDOM_SCENARIO_COUNT).map(|seed| {
        let (mut rng, mut step_indexes) = (Rng::new(seed), 0..22);
        let steps = run_on_model(|model| {
            let step_index = step_indexes.next()?;
            let idle_sessions: Vec<_> =
                (0..SESSION_COUNT).filter(|&session| model.waiting[session].is_none()).collect();
            let session = *rng.pick(&idle_sessions)?;
            Some((
                session,
                choose_random_action(&mut rng, step_index, model.database.is_in_transaction(session)),
            ))
        });
        (format!("seed {seed}"), steps)
    });
    handwritten.chain(random).collect()
}
