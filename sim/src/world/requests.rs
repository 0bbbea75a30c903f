//! The effect of a request on Redis, the database or an external service.

use redouble_server::Outcome;
use xxhash_rust::xxh3::xxh3_64;

use super::{NEVER, ProcessId, RequestState, Target, Task, World};
use crate::model::{EPOCH, Event};
use crate::runtime::{Command, NEXT_MESSAGE, Operation, Payload, Response, Server};
use crate::sql::{Access, Rows, SqlError, Statement};

/// InnoDB's default `innodb_lock_wait_timeout`.
const LOCK_WAIT_TIMEOUT_MS: u64 = 50_000;

impl<T: Task> World<'_, T> {
    /// Lets a request take effect, unless it has already. Returns `None` if it now waits.
    #[inline]
    pub(super) fn execute_request(&mut self, target: Target) -> Option<Response> {
        let request = self.get_request_mut(target);
        if let RequestState::Answered(response) = &mut request.state {
            return Some(std::mem::take(response));
        }
        match (request.operation, &request.payload) {
            (Operation::Redis, _) => return self.execute_command(target),
            (Operation::Sql, &Payload::Statement(statement)) => {
                return self.execute_statement(target, &statement);
            }
            (Operation::Note(name, value) | Operation::Service(name, value), _) => {
                self.emit_note(target.process, name, value);
            }
            (Operation::Fork, _) => {
                let message = request.payload.clone().into_text();
                self.fork(target.process, message);
            }
            _ => {}
        }
        Some(Response::Nothing)
    }

    fn execute_command(&mut self, target: Target) -> Option<Response> {
        let process = target.process;
        let connection = &mut self.processes[process].redis;
        let client = connection.client;
        if std::mem::take(&mut connection.has_lost_session) {
            return Some(Response::DISCONNECTED);
        }
        if self.get_request(target).is_unsent() {
            let request_text = self.recorder.is_some().then(|| self.format_request(target));
            let payload = std::mem::take(&mut self.get_request_mut(target).payload);
            let Payload::Command(command) = &payload else { unreachable!("a Redis request has a command") };
            let outcome = self.send_command(process, command, request_text);
            let (is_closed, now) = (self.engine.is_closed(client), self.now);
            let request = self.get_request_mut(target);
            request.payload = payload;
            if outcome == Outcome::Waiting && !is_closed {
                request.set_state(RequestState::Blocked, now);
                self.end_delay(target);
                self.close_if_abandoned(process);
                return None;
            }
        }
        let output = self.engine.output(client);
        let (hash, response) = (xxh3_64(output), Response::take_reply(output));
        self.add_to_digest(hash);
        if self.engine.is_closed(client) {
            self.replace_redis_connection(process);
        }
        self.record_response(target, &response);
        Some(response)
    }

    /// `request_text` is present if the run is recorded.
    fn send_command(
        &mut self,
        process: ProcessId,
        command: &Command,
        request_text: Option<String>,
    ) -> Outcome {
        let client = self.processes[process].redis.client;
        if command.bytes() == NEXT_MESSAGE.as_bytes() {
            request_text.into_iter().for_each(|text| self.record_request(process, Server::Redis, text, true));
            return if self.engine.output(client).is_empty() { Outcome::Waiting } else { Outcome::Ready };
        }
        self.round_trips += 1;
        self.add_to_digest(xxh3_64(command.bytes()));
        // Every timer up to now has fired already.
        self.engine.place_clock(EPOCH + self.now);
        let (change_count, expiring_key_count) = (self.engine.changes(), self.engine.expiring_keys());
        command.with_args(|args| {
            let outcome = self.engine.execute(client, args);
            self.handle_redis_wakeups();
            let state = &mut self.processes[process];
            if self.engine.is_in_transaction(client) {
                state.redis.transaction.push(command.clone());
            } else {
                state.redis.transaction.clear();
            }
            if let [name @ [b'X' | b'x', ..], _, _, _, idle, ..] = args
                && (name.eq_ignore_ascii_case(b"XAUTOCLAIM") || name.eq_ignore_ascii_case(b"XCLAIM"))
            {
                self.reclaim_idle_ms =
                    str::from_utf8(idle).ok().and_then(|idle| idle.parse().ok()).unwrap_or(0);
            }
            let (has_written, job) = (self.engine.changes() != change_count, state.job);
            state.has_just_written = has_written;
            if has_written && self.engine.expiring_keys() != expiring_key_count {
                state.holds_lock = self.engine.expiring_keys() > expiring_key_count;
            }
            if let Some(text) = request_text {
                self.record_request(process, Server::Redis, text, has_written);
            }
            if has_written {
                self.notify_monitors(Event::Wrote { job, command: args });
            }
            outcome
        })
    }

    /// Enables the requests that Redis has unblocked, and updates its next deadline.
    #[inline]
    pub(super) fn handle_redis_wakeups(&mut self) {
        while let Some(client) = self.engine.next_woken() {
            if let Some(&Some(process)) = self.redis_client_owners.get(client.index())
                && let Some(request) = self.processes[process].find_first_request(Server::Redis)
                && let RequestState::Blocked = request.state
                && !self.engine.is_blocked(client)
            {
                request.set_state(RequestState::Unblocked, self.now);
                self.changed_processes.push(process);
            }
        }
        self.next_redis_timer_ms =
            self.engine.next_deadline().map_or(NEVER, |deadline| deadline.saturating_sub(EPOCH));
    }

    fn execute_statement(&mut self, target: Target, statement: &Statement) -> Option<Response> {
        let process = target.process;
        if self.get_request(target).is_unsent() {
            self.round_trips += 1;
        } else {
            self.database.time_out(process.0);
        }
        self.database.now = Some(self.now);
        let result = self.database.execute(process.0, statement);
        let changes = std::mem::take(&mut self.database.changes);
        self.observations.has_read_clock.update(|has_read| has_read || statement.reads_clock());
        self.update_idle_deadline(process);
        let response = match result {
            None => {
                let timeout_ms = self.now + LOCK_WAIT_TIMEOUT_MS;
                self.get_request_mut(target).set_state(RequestState::WaitingForRow, timeout_ms);
                self.end_delay(target);
                self.handle_database_wakeups();
                return None;
            }
            Some(Ok(rows)) => {
                self.add_to_digest(hash_statement(statement, &rows));
                Response::Sql(rows)
            }
            Some(Err(error)) => {
                match error {
                    SqlError::Deadlock => self.increment_count("deadlock"),
                    SqlError::LockWaitTimeout => self.increment_count("lock-timeout"),
                    _ => {}
                }
                Response::Failed(error.into())
            }
        };
        self.handle_database_wakeups();
        self.processes[process].has_just_written = !changes.is_empty();
        if self.recorder.is_some() {
            self.record_request(process, Server::Database, statement.to_string(), !changes.is_empty());
            self.record_response(target, &response);
        }
        if !changes.is_empty() {
            self.notify_monitors(Event::Committed { job: self.processes[process].job, changes: &changes });
        }
        self.database.changes = changes;
        Some(response)
    }

    /// Enables the requests whose wait for a row is over.
    #[inline]
    pub(super) fn handle_database_wakeups(&mut self) {
        while let Some(process) = self.database.woken.pop().map(ProcessId) {
            if let Some(request) = self.processes[process].find_first_request(Server::Database)
                && let RequestState::WaitingForRow = request.state
            {
                request.set_state(RequestState::WaitingForRow, self.now);
            }
            self.update_idle_deadline(process);
            self.changed_processes.push(process);
        }
    }

    /// A delayed request has reached its server, and now waits there as any other would.
    fn end_delay(&mut self, target: Target) {
        if std::mem::take(&mut self.get_request_mut(target).is_delayed) {
            self.last_fault_end_ms = self.last_fault_end_ms.max(Some(self.now));
        }
    }
}

/// What a statement adds to the run's digest.
#[inline]
fn hash_statement(statement: &Statement, rows: &Rows) -> u64 {
    let target = match statement {
        Statement::Row(_, id, Access::Update(edits)) => edits.checksum() ^ *id as u64,
        Statement::Row(_, id, _) => *id as u64,
        _ => 0,
    };
    target << 1 | u64::from(rows.matched())
}
