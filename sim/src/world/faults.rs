//! The effect of each fault.

use redouble_server::Snapshot;

use super::{Action, ProcessId, Request, RequestState, Target, Task, World};
use crate::model::{EPOCH, Event, query};
use crate::report::StepKind;
use crate::runtime::{Command, Response, Semantics, Server};

impl<T: Task> World<'_, T> {
    #[cold]
    pub(super) fn inject_fault(&mut self, target: Target, action: Action) {
        let process = target.process;
        let server = self.find_request(target).and_then(|request| request.operation.get_server());
        let transaction = if action == Action::Resend {
            self.processes[process].redis.transaction.clone()
        } else {
            Vec::new()
        };
        let response = if action.is_after_effect() { self.execute_request(target) } else { None };
        self.record_fault(target, action);
        match action {
            Action::Run
            | Action::Draw(_)
            | Action::RestartIteration
            | Action::DelayStart(_)
            | Action::Finish => {
                unreachable!("{action:?} is not a fault")
            }
            Action::Crash | Action::CrashAfter => {
                self.hold_response(target, response, 0);
                self.crash(process);
            }
            Action::Pause(duration_ms) | Action::PauseAfter(duration_ms) => {
                self.pause(process, duration_ms);
                match response {
                    Some(response) if self.semantics == Semantics::V1 => {
                        self.deliver_response(target, response, duration_ms);
                    }
                    response => self.hold_response(target, response, 0),
                }
            }
            Action::LoseReply => {
                self.hold_response(target, response, 0);
                self.drop_connections(target, server.as_slice());
            }
            Action::Resend => self.resend(target, &transaction),
            Action::Partition { duration_ms, detection_ms, .. } => {
                self.hold_response(target, response, 0);
                self.processes[process].partitioned_until_ms = Some(self.start_local_timer(duration_ms));
                self.abandon_transaction(process, detection_ms);
                self.drop_connections(target, &[Server::Redis, Server::Database, Server::Service]);
            }
            Action::Disconnect | Action::Unreachable => {
                self.drop_connections(target, &[Server::Redis, Server::Database, Server::Service]);
            }
            Action::Term => {
                let signalled = self.processes[process].slot.parent.map_or(process, ProcessId);
                self.processes[signalled].is_stopping = true;
            }
            Action::StopReplication => self.stop_replication(),
            Action::ScheduleFailover(delay_ms) => {
                self.stop_replication();
                self.failover_at_ms = Some(self.start_local_timer(delay_ms));
            }
            Action::Failover | Action::FailoverToEmpty => {
                let replica = self.replica.take().filter(|_| action == Action::Failover);
                self.fail_over(&replica.map(|replica| replica.snapshot()).unwrap_or_default());
            }
            Action::DelayRequest(delay_ms) => {
                let ready_at_ms = self.now + delay_ms;
                let request = self.get_request_mut(target);
                request.set_state(RequestState::Unsent, ready_at_ms);
                request.is_delayed = true;
            }
            Action::DelayReply(delay_ms) => {
                self.get_request_mut(target).is_delayed |= response.is_some();
                self.hold_response(target, response, delay_ms);
            }
            Action::TimeOut(delay_ms) => {
                let server = server.expect("only a request to a server times out");
                let request = self.get_request(target).clone();
                let request = Request {
                    ready_at_ms: self.now + delay_ms,
                    is_delayed: true,
                    begins_iteration: false,
                    ..request
                };
                self.abandon_connection(process, server, request);
                self.drop_connections(target, &[server]);
            }
        }
    }

    fn record_fault(&mut self, target: Target, action: Action) {
        let kind = action.get_fault_kind();
        kind.into_iter().for_each(|kind| self.increment_count(kind.name()));
        self.last_fault_end_ms = self.last_fault_end_ms.max(Some(self.now));
        if self.recorder.is_some() {
            let text = action.describe(&self.format_request(target));
            let step_kind = if kind.is_some() { StepKind::Fault } else { StepKind::Note };
            let process = (!action.targets_redis()).then_some(target.process);
            self.record_optional_line(process, step_kind, action != Action::Unreachable, || text);
        }
    }

    /// Makes the delivery of a response, if there is one, a step after `delay_ms`.
    fn hold_response(&mut self, target: Target, response: Option<Response>, delay_ms: u64) {
        if let Some(response) = response {
            let ready_at_ms = self.now + delay_ms;
            self.get_request_mut(target).set_state(RequestState::Answered(response), ready_at_ms);
        }
    }

    fn pause(&mut self, process: ProcessId, duration_ms: u64) {
        let end_ms = Some(self.start_local_timer(duration_ms));
        let state = &mut self.processes[process];
        state.paused_until_ms = state.paused_until_ms.max(end_ms);
    }

    /// Fails every request on these connections, beginning with `target`.
    fn drop_connections(&mut self, target: Target, servers: &[Server]) {
        for &server in servers {
            self.reconnect(target.process, server);
            // Each request to a service has a connection of its own.
            if server != Server::Service {
                self.fail_requests(target.process, server);
            }
        }
        self.deliver_response(target, Response::DISCONNECTED, 0);
    }

    /// Reconnects and queues `transaction` again, so that the request can be sent again.
    fn resend(&mut self, target: Target, transaction: &[Command]) {
        self.reconnect(target.process, Server::Redis);
        let connection = &mut self.processes[target.process].redis;
        for command in transaction {
            command.with_args(|args| query(&mut self.engine, connection.client, args));
        }
        connection.transaction = transaction.to_vec();
        let now = self.now;
        self.get_request_mut(target).set_state(RequestState::Unsent, now);
    }

    fn stop_replication(&mut self) {
        let mut replica = self.model.engine.clone();
        replica.restore(&self.engine.snapshot());
        self.replica = Some(Box::new(replica));
    }

    /// Clients reconnect and block again without an error, unless their connection had a session.
    fn fail_over(&mut self, replica: &Snapshot) {
        self.failover_at_ms = None;
        for process in self.processes.ids() {
            let state = &mut self.processes[process];
            let request = state.find_first_request(Server::Redis);
            if request.is_some_and(|request| matches!(request.state, RequestState::Unblocked)) {
                continue;
            }
            // An abandoned connection has no client that could send its request to the new master.
            if state.owner.is_some() {
                self.fail_requests(process, Server::Redis);
                self.changed_processes.push(process);
            }
            let connection = &self.processes[process].redis;
            let has_lost_session = connection.has_lost_session || self.engine.has_session(connection.client);
            self.reconnect(process, Server::Redis);
            self.processes[process].redis.has_lost_session =
                has_lost_session && self.processes[process].is_running;
        }
        self.engine.set_time(EPOCH + self.now);
        self.engine.restore(replica);
        self.engine.flush_scripts();
        self.handle_redis_wakeups();
        self.record_failover();
        self.notify_monitors(Event::Failover);
        self.notify_if_at_rest();
    }
}
