//! A connection whose client is gone. After a reset, the gate asks the database on it which sessions wait on locks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::ServerEvent;
use super::socket::{Socket, poll_sockets};
use crate::backend::sql::{Query, QueryResult, Row, Session, format_set_timestamp};
use crate::backend::{Dialect, Protocol};

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a wait must last to count, where the server reports one until the waiter's thread has woken.
const INEXACT_CONFIRMATION_TIME: Duration = Duration::from_millis(50);

pub struct DetachedConnection {
    pub socket: Socket,
    pub protocol: Box<dyn Protocol>,
}

/// What one sample of a database's locks shows.
pub enum LockState {
    /// A session is running, or in a deadlock that the server will resolve.
    Running,
    /// Every session waits on a lock. That is certain once a sample taken `confirmation_time` later agrees.
    Waiting { confirmation_time: Duration },
}

fn get_cell(row: &Row, index: usize) -> &str {
    row.get(index).and_then(Option::as_deref).unwrap_or_default()
}

impl DetachedConnection {
    /// Moves the available bytes between the socket and the protocol. Returns whether any arrived.
    pub fn exchange_bytes(&mut self) -> bool {
        let events = self.socket.receive();
        for event in &events {
            match event {
                ServerEvent::Data(bytes) if self.protocol.receive_from_server(bytes).is_ok() => {}
                _ => {
                    self.socket.is_closed = true;
                    self.protocol.handle_server_close();
                }
            }
        }
        self.protocol.take_client_output();
        self.socket.send(&self.protocol.take_server_output());
        !events.is_empty()
    }

    /// Returns whether the connection is still open when `is_done` holds. On a timeout it counts as closed.
    fn exchange_until(&mut self, is_done: impl Fn(&dyn Protocol) -> bool) -> bool {
        let deadline = Instant::now() + QUERY_TIMEOUT;
        loop {
            self.exchange_bytes();
            if self.socket.is_closed || is_done(&*self.protocol) {
                return !self.socket.is_closed;
            }
            let remaining = deadline.saturating_duration_since(Instant::now());
            self.socket.is_closed = remaining.is_zero() || poll_sockets([&self.socket], remaining).is_err();
        }
    }

    fn run_query(&mut self, query: Query) -> QueryResult {
        let is_answered =
            self.protocol.start_query(query) && self.exchange_until(|protocol| !protocol.awaits_server());
        let result = self.protocol.take_query_result().filter(|_| is_answered);
        result.unwrap_or_else(|| Err("the database closed the connection or did not respond".into()))
    }

    /// Ends the session's transaction and releases its locks. Returns whether the connection can be a monitor.
    pub fn reset_session(&mut self) -> bool {
        // ROLLBACK fails in an XA transaction, which the reset ends.
        let _ = self.run_query(Query::Sql("ROLLBACK"));
        let is_reset = self.run_query(Query::Reset).is_ok();
        if !is_reset && self.protocol.get_session().is_some() {
            self.close();
        }
        is_reset
    }

    /// Waits for the server's end of stream, which PostgreSQL sends only after it has released everything.
    pub fn close(&mut self) {
        self.socket.shut_down_output();
        self.exchange_until(|_| false);
    }

    /// Returns the first value of `sql`, over committed rows, with the database and clock of `session`.
    pub fn read_value(&mut self, sql: &str, session: &Session) -> Result<Option<String>, String> {
        let mut setup = Vec::new();
        if session.dialect == Dialect::MySql {
            setup.push("SET lock_wait_timeout = 2, innodb_lock_wait_timeout = 2".into());
            setup.extend(
                (!session.database.is_empty())
                    .then(|| format!("USE `{}`", session.database.replace('`', "``"))),
            );
            setup.extend(session.now_ms.map(format_set_timestamp));
        } else {
            setup.push("SET lock_timeout = '2s'".into());
        }
        setup.push("START TRANSACTION READ ONLY".into());
        setup.iter().try_for_each(|sql| self.run_query(Query::Sql(sql)).map(drop))?;
        let rows = self.run_query(Query::Sql(sql));
        self.run_query(Query::Sql("ROLLBACK"))?;
        Ok(rows?.into_iter().next().and_then(|row| row.into_iter().next().flatten()))
    }

    pub fn sample_locks(&mut self, session_ids: &BTreeSet<u64>) -> Result<LockState, String> {
        let id_list = Vec::from_iter(session_ids.iter().map(u64::to_string)).join(", ");
        match self.protocol.get_session() {
            Some(session) if session.dialect == Dialect::MySql => {
                self.sample_mysql_locks(session_ids, &id_list, session.is_mariadb)
            }
            _ => self.sample_postgres_locks(session_ids, &id_list),
        }
    }

    fn sample_postgres_locks(
        &mut self,
        session_ids: &BTreeSet<u64>,
        id_list: &str,
    ) -> Result<LockState, String> {
        let sql = format!(
            "SELECT pid, unnest(pg_blocking_pids(pid) || pg_safe_snapshot_blocking_pids(pid)) FROM unnest(ARRAY[{id_list}]) pid"
        );
        let mut blockers: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
        for row in self.run_query(Query::Sql(&sql))? {
            let [waiter, blocker] = [0, 1].map(|index| get_cell(&row, index).parse().unwrap_or_default());
            blockers.entry(waiter).or_default().push(blocker);
        }
        let are_all_waiting = blockers.len() == session_ids.len();
        // Removing every waiter whose blockers do not wait leaves the cycles.
        while let Some((&waiter, _)) =
            blockers.iter().find(|(_, ids)| ids.iter().all(|id| !blockers.contains_key(id)))
        {
            blockers.remove(&waiter);
        }
        let is_waiting = are_all_waiting && blockers.is_empty();
        Ok(if is_waiting {
            LockState::Waiting { confirmation_time: Duration::ZERO }
        } else {
            LockState::Running
        })
    }

    fn sample_mysql_locks(
        &mut self,
        session_ids: &BTreeSet<u64>,
        id_list: &str,
        is_mariadb: bool,
    ) -> Result<LockState, String> {
        let sql = format!(
            "SELECT id FROM information_schema.processlist \
             WHERE id IN ({id_list}) AND (state = 'User lock' OR state LIKE 'Waiting for %lock')"
        );
        let named_lock_waiters: BTreeSet<u64> = self
            .run_query(Query::Sql(&sql))?
            .iter()
            .filter_map(|row| get_cell(row, 0).parse().ok())
            .collect();
        let others: BTreeSet<u64> = session_ids - &named_lock_waiters;
        // MariaDB counts a waiter after its deadlock check. MySQL checks later, on another thread.
        let rows = self.run_query(Query::Sql("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'"))?;
        if rows.first().and_then(|row| get_cell(row, 1).parse().ok()).unwrap_or(0) < others.len() {
            return Ok(LockState::Running);
        }
        let mut is_exact = named_lock_waiters.is_empty() && (is_mariadb || others.len() < 2);
        // Unlike the counter, this changes when the holder commits. It needs the PROCESS privilege.
        match self.run_query(Query::Sql("SHOW ENGINE INNODB STATUS")).as_deref() {
            Ok([row]) if others.is_subset(&parse_row_lock_waiters(get_cell(row, 2))) => {}
            Ok(_) => return Ok(LockState::Running),
            Err(_) => is_exact = false,
        }
        Ok(LockState::Waiting {
            confirmation_time: if is_exact { Duration::ZERO } else { INEXACT_CONFIRMATION_TIME },
        })
    }
}

/// Returns the connection ids of the transactions that wait in the output of SHOW ENGINE INNODB STATUS.
fn parse_row_lock_waiters(status: &str) -> BTreeSet<u64> {
    let parse_waiter = |transaction: &str| {
        let (header, rest) = transaction.split_once(" thread id ")?;
        rest.split(',').next()?.parse().ok().filter(|_| header.contains("\nLOCK WAIT "))
    };
    status.split("\n---TRANSACTION ").skip(1).filter_map(parse_waiter).collect()
}
