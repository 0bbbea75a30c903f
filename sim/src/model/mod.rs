//! What is simulated: the workers, the data that they start with, and the rules that they must keep.

mod case;
mod referee;
mod rule;

use std::ops::Range;
use std::sync::Arc;

use redouble_server::{ClientId, Engine, Peer};

use crate::runtime::{Arg, Command, Io, Operation, Payload, Program, Response, Result, TaskFuture, Value};
use crate::sql::{Database, Table};
pub use case::Case;
pub use referee::{Event, Referee, Scene, Violation};
pub(crate) use referee::{MonitorSet, Observations, query};
pub use rule::{Facts, Note, NoteTime};
use rule::{Rule, When};

/// The Unix time in milliseconds at which every run begins.
pub(crate) const EPOCH: u64 = 1_700_000_000_000;

/// How long a supervisor takes to start a process again.
pub(crate) const RESTART_MS: u64 = 1000;

/// Processes that run the same code.
#[derive(Clone)]
pub(crate) struct Role {
    pub name: &'static str,
    pub count: usize,
    pub program: Arc<Program>,
    pub takes_inputs: bool,
    pub retire_after: Option<u32>,
    /// What each of them can fork, and how many at once.
    pub children: Option<Box<Role>>,
}

/// A slot in which one process runs at a time. A parent's children follow it.
pub(crate) struct ProcessSlot<'a> {
    pub role: &'a Role,
    pub name: String,
    pub parent: Option<usize>,
    pub children: Range<usize>,
}

/// A simplification that lets a proof cover larger models, at the price of assumptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Abstraction {
    /// The search has no clock, and treats workers' names, tokens and stream ids as labels. It assumes that a lease
    /// outlasts the iteration that took it unless that is paused, and that workers never compare times.
    Untimed,
}

/// Workers, their starting data and their rules.
///
/// A worker is an async closure over an [`Io`]. It must take time, randomness and every effect from there, and
/// keep no state between calls. If it returns an error, its process ends and a supervisor starts it again.
#[derive(Clone)]
pub struct Model {
    pub(crate) name: String,
    pub(crate) roles: Vec<Role>,
    pub(crate) inputs: usize,
    pub(crate) inputs_first: bool,
    pub(crate) engine: Engine,
    /// The connection through which rules read Redis.
    pub(crate) observer: ClientId,
    pub(crate) database: Database,
    pub(crate) idle_transaction_ms: Option<u64>,
    pub(crate) monitors: MonitorSet,
    pub(crate) duration_ms: Option<u64>,
    pub(crate) progress_timeout_ms: u64,
    pub(crate) has_referees: bool,
    pub(crate) resends_commands: bool,
    /// The names of the states that some run must reach.
    pub(crate) required_states: Vec<&'static str>,
    pub(crate) abstraction: Option<Abstraction>,
}

impl Model {
    /// A model with no workers, an empty Redis and an empty database.
    pub fn new(name: &str) -> Self {
        let mut engine = Engine::new(0);
        engine.skip_statistics();
        engine.set_time(EPOCH);
        Self {
            name: name.to_owned(),
            roles: Vec::new(),
            inputs: 0,
            inputs_first: false,
            observer: engine.connect(Peer::default()),
            engine,
            database: Database::default(),
            idle_transaction_ms: None,
            monitors: MonitorSet::default(),
            duration_ms: None,
            progress_timeout_ms: 600_000,
            has_referees: false,
            resends_commands: true,
            required_states: Vec::new(),
            abstraction: None,
        }
    }

    fn add_role<F: Future<Output = ()> + 'static>(
        mut self,
        name: &'static str,
        count: usize,
        program: impl Fn(Io, String) -> F + Send + Sync + 'static,
    ) -> Self {
        let program = Arc::new(move |io, message| Box::pin(program(io, message)) as TaskFuture);
        self.roles.push(Role {
            name,
            count,
            program,
            takes_inputs: false,
            retire_after: None,
            children: None,
        });
        self
    }

    fn get_last_role(&mut self) -> &mut Role {
        self.roles.last_mut().expect("add the workers first")
    }

    /// Adds `count` workers that each call `iteration` repeatedly. An iteration is one job, or one poll that found none.
    #[must_use]
    pub fn workers(
        self,
        name: &'static str,
        count: usize,
        iteration: impl AsyncFn(&Io) -> Result + Clone + Send + Sync + 'static,
    ) -> Self {
        self.add_role(name, count, move |io, _| {
            let iteration = iteration.clone();
            async move {
                loop {
                    match iteration(&io).await {
                        Ok(()) => io.end_iteration().await,
                        failed => return io.exit(failed).await,
                    }
                }
            }
        })
    }

    /// Adds `count` processes that each run `task` once. One that crashes or fails starts from the beginning.
    #[must_use]
    pub fn tasks(
        self,
        name: &'static str,
        count: usize,
        task: impl AsyncFn(&Io) -> Result + Clone + Send + Sync + 'static,
    ) -> Self {
        self.add_role(name, count, move |io, _| {
            let task = task.clone();
            async move { io.exit(task(&io).await).await }
        })
    }

    /// Adds `count` processes that share the inputs `0..inputs`, as web servers share requests. Each input is
    /// given to `handle` once, so a crash loses it. A model has one such group at most.
    #[must_use]
    pub fn producers(
        mut self,
        name: &'static str,
        count: usize,
        inputs: usize,
        handle: impl AsyncFn(&Io, usize) -> Result + Clone + Send + Sync + 'static,
    ) -> Self {
        assert!(
            self.roles.iter().all(|role| !role.takes_inputs),
            "a model has one group of producers at most"
        );
        self = self.add_role(name, count, move |io, _| {
            let handle = handle.clone();
            async move {
                while let Response::Number(input) =
                    io.submit_after_sleep(Operation::Input, Payload::None).await
                {
                    match handle(&io, input as usize).await {
                        Ok(()) => io.end_iteration().await,
                        failed => return io.exit(failed).await,
                    }
                }
                io.exit(Ok(())).await;
            }
        });
        self.inputs = inputs;
        self.get_last_role().takes_inputs = true;
        self
    }

    /// Lets each of the workers added last run up to `limit` children at once, through [`Io::fork`].
    /// A child has its own connections, and dies with its parent.
    #[must_use]
    pub fn children(
        mut self,
        limit: usize,
        child: impl AsyncFn(&Io, &str) -> Result + Clone + Send + Sync + 'static,
    ) -> Self {
        self = self.add_role("child", limit, move |io, message| {
            let child = child.clone();
            async move { io.exit(child(&io, &message).await).await }
        });
        let children = self.roles.pop().map(Box::new);
        self.get_last_role().children = children;
        self
    }

    /// Has each of the workers added last exit after this many jobs, and be restarted.
    #[must_use]
    pub fn retire_after(mut self, jobs: u32) -> Self {
        self.get_last_role().retire_after = Some(jobs);
        self
    }

    /// Starts the other processes only when the producers have handled every input.
    #[must_use]
    pub fn inputs_first(mut self) -> Self {
        self.inputs_first = true;
        self
    }

    /// Runs a Redis command before any worker starts.
    ///
    /// # Panics
    /// If Redis answers with an error.
    #[must_use]
    #[track_caller]
    pub fn redis(mut self, command: &[&dyn Arg]) -> Self {
        let command = Command::of(command);
        let reply = command.with_args(|args| query(&mut self.engine, self.observer, args));
        assert!(!matches!(reply, Value::Error(_)), "a command that sets up {} failed: {reply}", self.name);
        self
    }

    /// Adds an empty table.
    #[must_use]
    pub fn table(mut self, table: &'static Table) -> Self {
        self.database.create(table);
        self
    }

    /// Adds rows, each an id and its values, and their table if it is new.
    #[must_use]
    pub fn rows<const N: usize>(
        mut self,
        table: &'static Table,
        rows: impl IntoIterator<Item = (i64, [i64; N])>,
    ) -> Self {
        self.database.create(table);
        rows.into_iter().for_each(|(id, values)| self.database.put(table, id, &values));
        self
    }

    /// Has the database roll back a transaction that sends nothing for `ms`, and close its connection.
    #[must_use]
    pub fn abort_idle_transactions(mut self, ms: u64) -> Self {
        self.idle_transaction_ms = Some(ms.max(1));
        self
    }

    /// Adds a rule that must be true at the start and after every note, write and expiry.
    /// `name` is the finding's kind.
    #[must_use]
    pub fn invariant(
        self,
        name: &'static str,
        holds: impl Fn(&mut Facts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_rule(Rule::new(name, When::Always, holds))
    }

    /// Adds a rule that must be true once faults have stopped and the workers have had time.
    #[must_use]
    pub fn eventually(
        self,
        name: &'static str,
        holds: impl Fn(&mut Facts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_rule(Rule::new(name, When::Eventually, holds))
    }

    /// Adds a rule that must be true at some moment of some run. Otherwise the search tested too little, and its
    /// verdict is `incomplete`.
    #[must_use]
    pub fn reachable(
        self,
        name: &'static str,
        holds: impl Fn(&mut Facts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_rule(Rule::new(name, When::Reachable, holds)).require_reached(name)
    }

    /// Like [`Self::reachable`], for a state that a referee reports with [`Scene::mark_reached`].
    #[must_use]
    pub fn require_reached(mut self, name: &'static str) -> Self {
        self.required_states.push(name);
        self
    }

    /// Declares that the workers' Redis client never sends a command again after a lost reply.
    ///
    /// By default it may: it reconnects without its WATCH, as ioredis does, and sends a whole MULTI again, as
    /// redis-py does.
    #[must_use]
    pub fn disable_resend(mut self) -> Self {
        self.resends_commands = false;
        self
    }

    /// Lets a proof use an abstraction, whose assumptions it prints and does not check.
    #[must_use]
    pub fn assume(mut self, abstraction: Abstraction) -> Self {
        self.abstraction = Some(abstraction);
        self
    }

    /// Adds rules that keep a record of their own.
    #[must_use]
    pub fn referee(mut self, referee: impl Referee) -> Self {
        self.monitors.add(referee);
        self.has_referees = true;
        self
    }

    fn add_rule(mut self, rule: Rule) -> Self {
        self.monitors.add(rule);
        self
    }

    /// Ends each run when `ms` have passed since the last fault, for workers that never finish.
    #[must_use]
    pub fn run_for(mut self, ms: u64) -> Self {
        self.duration_ms = Some(ms);
        self
    }

    /// How long a run may go without a fault or progress before it is judged. The default is ten minutes.
    #[must_use]
    pub fn patience(mut self, ms: u64) -> Self {
        self.progress_timeout_ms = ms;
        self
    }

    /// How long a run continues after its last fault, or without `run_for` after its last progress.
    pub(crate) fn get_horizon_length_ms(&self) -> u64 {
        self.duration_ms.unwrap_or(self.progress_timeout_ms)
    }

    /// Whether a referee has pending work before any worker has run.
    fn has_initial_pending_work(&self) -> bool {
        let (mut monitors, mut engine) = (self.monitors.clone(), self.engine.clone());
        let redis = &mut |args: &[&[u8]]| query(&mut engine, self.observer, args);
        let observations = &mut Observations::default();
        monitors.observe(Event::Rest, &mut Scene { now: 0, database: &self.database, redis, observations });
        monitors.has_pending_work()
    }

    pub(crate) fn list_process_slots(&self) -> Vec<ProcessSlot<'_>> {
        let mut seats = Vec::new();
        for role in &self.roles {
            for number in 1..=role.count {
                let name = match role.count {
                    1 => role.name.to_owned(),
                    _ => [role.name, "-", itoa::Buffer::new().format(number)].concat(),
                };
                let (parent, children) = (seats.len(), role.children.as_ref().map_or(0, |child| child.count));
                seats.push(ProcessSlot {
                    role,
                    name,
                    parent: None,
                    children: parent + 1..parent + 1 + children,
                });
                for (role, number) in role.children.iter().cycle().zip(1..=children) {
                    let name = format!("{}.{number}", seats[parent].name);
                    seats.push(ProcessSlot { role, name, parent: Some(parent), children: 0..0 });
                }
            }
        }
        seats
    }
}
