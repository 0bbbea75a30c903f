//! The database model against real MariaDB: the same interleavings must give the same results.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc::{Receiver, channel};

use std::time::{Duration, Instant};

use redouble_sim::sql::Statement::{Begin, BeginReadCommitted, Commit, Rollback};
use redouble_sim::sql::{Access, Statement};

use crate::support::{MariaDb, Process, repository};

#[path = "../../sim/tests/innodb/scenarios.rs"]
mod scenarios;

use scenarios::{Action, INITIAL_IDS, Results, SESSION_COUNT, Step};

/// How long MariaDB may take to reach the state that the model predicts.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

/// The `mariadb` client, fed one statement at a time.
struct Connection {
    process: Process,
    lines: Receiver<String>,
    output: Vec<String>,
    sent: Option<Statement>,
}

impl Connection {
    fn open(server: &MariaDb) -> Self {
        let (output, writer) = std::io::pipe().unwrap();
        let mut client = server.client();
        client.args(["--force", "--unbuffered", "test"]).stdin(Stdio::piped());
        let process = Process::spawn(client.stdout(writer.try_clone().unwrap()).stderr(writer));
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut connection = Self { process, lines, output: Vec::new(), sent: None };
        // Newer servers refuse a write to a row that has changed since the snapshot, which MySQL does not.
        connection.query("/*M!110602 SET innodb_snapshot_isolation = OFF */");
        connection
    }

    fn write(&mut self, sql: &str) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{sql}; SELECT 'end', ROW_COUNT();").unwrap();
    }

    fn query(&mut self, sql: &str) -> Vec<String> {
        self.write(sql);
        self.lines.iter().take_while(|line| !line.starts_with("end")).collect()
    }

    fn poll_result(&mut self) -> Option<String> {
        self.output.extend(self.lines.try_iter());
        let last_line = self.output.pop_if(|line| line.starts_with("end"))?;
        let (lines, statement) = (std::mem::take(&mut self.output), self.sent.take()?);
        let last_column = |line: &String| line.rsplit('\t').next().unwrap().parse::<i64>().unwrap();
        Some(match (lines.iter().find_map(|line| line.strip_prefix("ERROR ")), statement) {
            (Some(error), _) => error[..4].into(),
            (_, Begin | BeginReadCommitted | Commit | Rollback) => "ok".into(),
            (
                _,
                Statement::Find(..)
                | Statement::LockFirst(..)
                | Statement::Row(_, _, Access::Select | Access::Lock | Access::LockWith(_)),
            ) => {
                format!("{:?}", Vec::from_iter(lines.iter().map(last_column)))
            }
            _ => format!("{} changed", last_column(&last_line)),
        })
    }
}

struct RealDatabase {
    server: MariaDb,
    monitor: Connection,
    sessions: [Connection; SESSION_COUNT],
}

impl RealDatabase {
    fn start() -> Self {
        let server = MariaDb::start();
        let mut monitor = Connection::open(&server);
        monitor.query("CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT)");
        monitor.query("CREATE TABLE stock (id BIGINT PRIMARY KEY, units BIGINT)");
        Self { sessions: std::array::from_fn(|_| Connection::open(&server)), monitor, server }
    }

    fn reset(&mut self) {
        for connection in &mut self.sessions {
            if connection.sent.is_some() {
                *connection = Connection::open(&self.server);
            } else {
                connection.query("ROLLBACK");
            }
        }
        let rows = INITIAL_IDS.map(|id| format!("({id}, 100)")).join(", ");
        for table in ["accounts", "stock"] {
            assert_eq!(
                self.monitor.query(&format!("TRUNCATE {table}; INSERT INTO {table} VALUES {rows}")),
                [""; 0]
            );
        }
    }

    /// Runs a step, until its results are those of `expected` or can no longer become so.
    fn run_step(&mut self, expected: &Step) -> Step {
        let connection = &mut self.sessions[expected.session];
        match expected.action {
            Action::Send(statement) | Action::TimeOut(statement) => {
                let is_timed = matches!(expected.action, Action::TimeOut(_));
                let prefix = if is_timed { "SET STATEMENT innodb_lock_wait_timeout = 1 FOR " } else { "" };
                connection.write(&format!("{prefix}{statement}").replace("FOR SHARE", "LOCK IN SHARE MODE"));
                connection.sent = Some(statement);
            }
            Action::Disconnect => *connection = Connection::open(&self.server),
        }
        let is_waiting = |result: &Option<String>| result.as_deref() == Some("waits");
        let (deadline, mut results) = (Instant::now() + STEP_TIMEOUT, Results::default());
        loop {
            for (connection, result) in self.sessions.iter_mut().zip(&mut results) {
                let waits = connection.sent.map(|_| "waits".into());
                *result = connection.poll_result().or(waits).or(result.take());
            }
            let waiting_count = results.iter().filter(|result| is_waiting(result)).count();
            let has_diverged = results
                .iter()
                .zip(&expected.results)
                .any(|(actual, expected)| !is_waiting(actual) && actual != expected);
            let has_settled = results == expected.results
                && (waiting_count == 0
                    || self.monitor.query("SHOW STATUS LIKE 'Innodb_row_lock_current_waits'")[0]
                        .ends_with(&format!("\t{waiting_count}")));
            if has_settled
                || has_diverged && count_deadlocks(&results) >= count_deadlocks(&expected.results)
                || Instant::now() > deadline
            {
                return Step { results, ..*expected };
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

fn count_deadlocks(results: &Results) -> usize {
    results.iter().flatten().filter(|result| *result == "1213").count()
}

/// With `RECORD=1`, also writes MariaDB's results for the sim crate's tests.
#[test]
fn interleavings_give_the_same_results_as_in_mariadb() {
    let (mut real, mut transcript, mut differences) = (RealDatabase::start(), String::new(), Vec::new());
    for (name, steps) in scenarios::run_all_on_model() {
        real.reset();
        let start = transcript.len();
        transcript += &format!("# {name}\n");
        for expected in steps {
            let actual = real.run_step(&expected);
            if actual.results == expected.results {
                transcript += &format!("{actual}\n");
                continue;
            }
            // The victim depends on a count of InnoDB's lock structures, which the model approximates.
            if name.starts_with("seed")
                && count_deadlocks(&actual.results) > 0
                && count_deadlocks(&expected.results) > 0
            {
                transcript += "other victim\n";
            } else {
                differences
                    .push(format!("{}{actual}\nbut the model gives\n{expected}", &transcript[start..]));
            }
            break;
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    let (same_victim_count, other_victim_count) =
        (transcript.matches(":1213").count(), transcript.matches("other victim").count());
    assert!(
        other_victim_count * 4 < same_victim_count,
        "{other_victim_count} other victims, {same_victim_count} the same"
    );
    if std::env::var_os("RECORD").is_some() {
        std::fs::write(repository("sim/tests/innodb/mariadb.txt"), transcript).unwrap();
    }
}
