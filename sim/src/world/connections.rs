//! Connections that drop, and connections that outlive their client.
//!
//! An abandoned connection moves to an extra process slot that has no task. The slot has one request: the one that
//! is still in flight, or a timer for the server's detection. The connection closes after that request's step.

use redouble_server::Peer;

use super::{Process, ProcessId, Request, RequestState, Task, World};
use crate::runtime::{Operation, Payload, Response, Semantics, Server};

impl<T: Task> World<'_, T> {
    pub(super) fn register_redis_client(&mut self, process: ProcessId) {
        let index = self.processes[process].redis.client.index();
        if self.redis_client_owners.len() <= index {
            self.redis_client_owners.resize(index + 1, None);
        }
        self.redis_client_owners[index] = Some(process);
    }

    pub(super) fn replace_redis_connection(&mut self, process: ProcessId) {
        let connection = &mut self.processes[process].redis;
        self.engine.disconnect(connection.client);
        self.redis_client_owners[connection.client.index()] = None;
        connection.client = self.engine.connect(Peer::default());
        connection.transaction.clear();
        connection.has_lost_session = false;
        self.register_redis_client(process);
        self.handle_redis_wakeups();
    }

    /// Closes the connection to `server` and opens a new one. A request that was waiting there is unsent again.
    pub(super) fn reconnect(&mut self, process: ProcessId, server: Server) {
        match server {
            Server::Redis => self.replace_redis_connection(process),
            Server::Database => self.disconnect_database(process),
            Server::Service => {}
        }
        if let Some(request) = self.processes[process].find_first_request(server)
            && matches!(
                request.state,
                RequestState::Blocked | RequestState::Unblocked | RequestState::WaitingForRow
            )
        {
            request.set_state(RequestState::Unsent, self.now);
            self.changed_processes.push(process);
        }
    }

    fn disconnect_database(&mut self, process: ProcessId) {
        let is_waiting = |request: &&mut Request| matches!(request.state, RequestState::WaitingForRow);
        let state = &mut self.processes[process];
        let continues = state.is_running
            && self.semantics != Semantics::V1
            && !self.database.is_in_transaction(process.0);
        // The server finishes a waiting statement, and outside a transaction commits it, before it detects the close.
        if let Some(request) =
            state.find_first_request(Server::Database).filter(is_waiting).filter(|_| continues)
        {
            let request = request.clone();
            return self.abandon_connection(process, Server::Database, request);
        }
        self.database.disconnect(process.0);
        self.processes[process].idle_deadline_ms = None;
        self.handle_database_wakeups();
    }

    /// Makes every request on the connection to `server` fail at its next step.
    pub(super) fn fail_requests(&mut self, process: ProcessId, server: Server) {
        for request in self.processes[process].requests.iter_mut().filter(|request| request.uses(server)) {
            request.set_state(RequestState::Answered(Response::DISCONNECTED), self.now);
        }
    }

    /// Keeps the database session open for `detection_ms` if it has a transaction, with the locks that it holds.
    pub(super) fn abandon_transaction(&mut self, process: ProcessId, detection_ms: u64) {
        if self.database.is_in_transaction(process.0) {
            let timer = Request::new(None, Operation::Wake, Payload::None, self.now + detection_ms);
            self.abandon_connection(process, Server::Database, Request { is_delayed: true, ..timer });
        }
    }

    /// Moves the connection to `server` to an extra slot with `request`, and gives the process a new connection.
    pub(super) fn abandon_connection(&mut self, process: ProcessId, server: Server, request: Request) {
        let orphan = self.allocate_extra_slot(process);
        self.processes[orphan].job = self.processes[process].job;
        self.processes[orphan].requests.push(Request { id: None, planned_at_ms: None, ..request });
        let [state, orphan_state] =
            self.processes.0.get_disjoint_mut([process.0, orphan.0]).expect("the slots differ");
        match server {
            Server::Redis => {
                std::mem::swap(&mut state.redis, &mut orphan_state.redis);
                self.register_redis_client(process);
                self.register_redis_client(orphan);
            }
            Server::Database => {
                orphan_state.idle_deadline_ms = state.idle_deadline_ms.take();
                self.database.swap_sessions(process.0, orphan.0);
            }
            Server::Service => {}
        }
        self.changed_processes.push(orphan);
    }

    fn allocate_extra_slot(&mut self, owner: ProcessId) -> ProcessId {
        let is_free =
            |&id: &ProcessId| self.processes[id].owner.is_some() && self.processes[id].requests.is_empty();
        let (slot, free_slot) = (self.processes[owner].slot, self.processes.ids().find(is_free));
        let orphan = free_slot.unwrap_or_else(|| {
            let (task, orphan) =
                (self.processes[owner].task.create_idle(), ProcessId(self.processes.0.len()));
            self.processes.0.push(Process::new(slot, task, self.engine.connect(Peer::default())));
            self.register_redis_client(orphan);
            orphan
        });
        self.processes[orphan].slot = slot;
        self.processes[orphan].owner = Some(owner);
        orphan
    }

    /// Redis drops a blocked command when it detects that the connection is closed.
    pub(super) fn close_if_abandoned(&mut self, process: ProcessId) {
        if self.processes[process].owner.is_some() {
            self.close_abandoned_connection(process);
        }
    }

    pub(super) fn close_abandoned_connection(&mut self, orphan: ProcessId) {
        self.processes[orphan].requests.clear();
        self.processes[orphan].job = None;
        if self.database.is_in_transaction(orphan.0) {
            self.record_line(Some(orphan), crate::report::StepKind::Note, || {
                "the database detects the closed connection, and rolls back".into()
            });
        }
        self.reconnect(orphan, Server::Redis);
        self.reconnect(orphan, Server::Database);
        self.record_iteration_end(orphan);
    }

    /// Whether a Redis client would send a command again on a new connection.
    pub(super) fn can_resend(&self, process: ProcessId) -> bool {
        self.model.resends_commands
            && !self.engine.has_connection_settings(self.processes[process].redis.client)
    }
}
