//! A process's lifecycle: it starts, runs from one step to the next, forks, and exits or is killed.

use super::{ProcessId, Request, RequestState, Target, Task, World};
use crate::model::{EPOCH, Event, RESTART_MS, Violation};
use crate::report::StepKind;
use crate::runtime::{Error, Operation, Payload, Response, Semantics, Server, TaskEvent};

/// The kind of finding for a run that had to be stopped.
pub(crate) const NEVER_ENDS: &str = "never-ends";

/// How many operations that take no time a worker may perform between two steps.
pub(crate) const MAX_IMMEDIATE_OPERATIONS: usize = 10_000;

/// The finding for a worker that cannot continue for `reason`.
pub(crate) fn describe_failure(reason: &str) -> Violation {
    let kind = if reason.starts_with("panicked") { "panic" } else { NEVER_ENDS };
    Violation { kind, detail: format!("a worker {reason}") }
}

impl<T: Task> World<'_, T> {
    pub fn start_processes(&mut self) {
        self.notify_monitors(Event::Rest);
        for process in self.processes.ids() {
            let slot = self.processes[process].slot;
            if slot.parent.is_some() {
                continue;
            }
            let is_held =
                self.model.inputs_first && self.running_producer_count > 0 && !slot.role.takes_inputs;
            if is_held && self.semantics != Semantics::V1 {
                self.defer_start(process, 0);
            } else {
                self.start_process(process, String::new(), 0);
            }
            if is_held {
                self.processes[process]
                    .requests
                    .iter_mut()
                    .for_each(|request| request.state = RequestState::Held);
            }
        }
    }

    /// Makes the start of a process a step, up to `jitter_ms` from now.
    pub(super) fn defer_start(&mut self, process: ProcessId, jitter_ms: u64) {
        let start = Request::new(None, Operation::Start { jitter_ms }, Payload::None, self.now);
        let state = &mut self.processes[process];
        state.task.kill();
        state.is_running = true;
        state.requests = vec![Request { is_delayed: jitter_ms > 0, ..start }];
    }

    fn start_process(&mut self, process: ProcessId, message: String, delay_ms: u64) {
        let state = &mut self.processes[process];
        state.is_running = true;
        state.is_stopping = false;
        state.finished_job_count = 0;
        self.start_task(process, message, delay_ms);
    }

    pub(super) fn start_task(&mut self, process: ProcessId, message: String, delay_ms: u64) {
        let (state, start_ms) = (&mut self.processes[process], self.now + delay_ms);
        state.requests.clear();
        state.has_stepped = false;
        state.task.start(state.slot, message, EPOCH + start_ms, &mut self.task_events);
        self.changed_processes.push(process);
        self.handle_task_events(process, start_ms, false);
        self.answer_immediate_operations(process);
    }

    /// Completes a request. The process sees the time as `delay_ms` from now, and runs until its next step.
    #[inline]
    pub(super) fn deliver_response(&mut self, target: Target, response: Response, delay_ms: u64) {
        let process = target.process;
        if let Response::Failed(_) = response {
            self.increment_count("error");
        }
        let state = &mut self.processes[process];
        let request = state.requests.remove(target.request_index);
        if request.is_delayed {
            self.last_fault_end_ms = self.last_fault_end_ms.max(Some(self.now));
        }
        if let Payload::Command(command) = request.payload {
            state.task.recycle(command);
        }
        match (request.id, request.operation) {
            (Some(id), _) => {
                state.has_stepped = true;
                state.task.resume(id, response, EPOCH + self.now + delay_ms, &mut self.task_events);
                self.handle_task_events(process, self.now + delay_ms, false);
            }
            (None, Operation::Start { .. }) => return self.start_task(process, String::new(), 0),
            (None, _) if state.owner.is_some() => return self.close_abandoned_connection(process),
            (None, _) => {}
        }
        self.answer_immediate_operations(process);
    }

    /// Updates the process's requests. `resumed_at_ms` is the time that its task was given.
    #[inline]
    fn handle_task_events(&mut self, process: ProcessId, resumed_at_ms: u64, begins_iteration: bool) {
        let mut events = std::mem::take(&mut self.task_events);
        for event in events.drain(..) {
            let requests = &mut self.processes[process].requests;
            match event {
                TaskEvent::Submit { id, operation, payload, delay_ms } => {
                    let sleep_ms =
                        if let Operation::Sleep { duration_ms, .. } = operation { duration_ms } else { 0 };
                    let ready_at_ms = resumed_at_ms + delay_ms + sleep_ms;
                    let begins_iteration = begins_iteration && ready_at_ms == self.now;
                    requests.push(Request {
                        begins_iteration,
                        ..Request::new(Some(id), operation, payload, ready_at_ms)
                    });
                }
                // A request to a server is already on its connection, so only its response is discarded.
                TaskEvent::Cancel(id) => requests.retain_mut(|request| {
                    request.id.take_if(|other| *other == id).is_none()
                        || request.operation.get_server().is_some()
                }),
                TaskEvent::Count(name) => self.increment_count(name),
            }
        }
        self.task_events = events;
    }

    /// Answers the operations that are not steps, until the process has none.
    #[inline]
    pub(super) fn answer_immediate_operations(&mut self, process: ProcessId) {
        let mut begins_iteration = false;
        for _ in 0..MAX_IMMEDIATE_OPERATIONS {
            let Some(index) = self.find_immediate_operation(process) else { return };
            let Request { id, operation, payload, ready_at_ms, .. } =
                self.processes[process].requests.remove(index);
            let Some(response) = self.answer_operation(process, operation, payload) else { return };
            let id = id.expect("a cancelled operation that is not a request has been removed");
            begins_iteration |= operation == Operation::IterationEnd;
            self.processes[process].task.resume(id, response, EPOCH + ready_at_ms, &mut self.task_events);
            self.handle_task_events(process, ready_at_ms, begins_iteration);
        }
        self.fail_process(process, "loops without a request or a sleep");
    }

    #[inline]
    fn find_immediate_operation(&self, process: ProcessId) -> Option<usize> {
        let requests = &self.processes[process].requests;
        let index = requests.iter().position(|request| !request.operation.is_step(self.semantics))?;
        // A request whose future was dropped reaches its server before the connection closes.
        let is_in_flight = |request_index: usize| {
            requests[request_index].is_unsent() && self.is_enabled(Target { process, request_index })
        };
        let must_wait =
            matches!(requests[index].operation, Operation::Exit { .. }) && (0..index).any(is_in_flight);
        (!must_wait).then_some(index)
    }

    /// Returns `None` if the process has ended.
    fn answer_operation(
        &mut self,
        process: ProcessId,
        operation: Operation,
        payload: Payload,
    ) -> Option<Response> {
        match operation {
            Operation::Token => return Some(Response::Text(T::generate_token(self, process))),
            Operation::Stopping => return Some(Response::Number(self.processes[process].is_stopping.into())),
            Operation::Input if self.next_input < self.model.inputs => {
                self.next_input += 1;
                self.last_progress_ms = Some(self.now);
                self.last_activity_ms = self.now;
                return Some(Response::Number(self.next_input as u64 - 1));
            }
            Operation::Job(id) => {
                self.finish_job(process);
                self.processes[process].job = Some(id);
                self.open_job_count += 1;
                self.record_job_start(process);
                self.notify_monitors(Event::JobBegan(id));
            }
            Operation::Note(name, value) => self.emit_note(process, name, value),
            Operation::IterationEnd => {
                self.finish_job(process);
                let state = &mut self.processes[process];
                state.holds_lock = false;
                state.has_stepped = false;
                let is_retiring =
                    state.slot.role.retire_after.is_some_and(|limit| state.finished_job_count >= limit);
                if state.is_stopping || is_retiring {
                    self.record_line(Some(process), StepKind::Note, || "leaves, and is started again".into());
                    self.terminate(process, Some(RESTART_MS));
                    return None;
                }
                self.record_iteration_end(process);
            }
            Operation::Exit { failed: false } => {
                self.exit_successfully(process);
                return None;
            }
            Operation::Exit { failed: true } => {
                self.exit_with_error(process, &payload.into_text());
                return None;
            }
            Operation::Broken => {
                self.fail_process(process, &payload.into_text());
                return None;
            }
            _ => {}
        }
        Some(Response::Nothing)
    }

    pub(super) fn emit_note(&mut self, process: ProcessId, name: &'static str, value: i64) {
        self.record_line(Some(process), StepKind::Output, || format!("{name} {value}"));
        self.notify_monitors(Event::Note(name, value));
    }

    #[cold]
    fn fail_process(&mut self, process: ProcessId, reason: &str) {
        let Violation { kind, detail } = describe_failure(reason);
        self.record_line(Some(process), StepKind::Note, || detail.clone());
        self.observations.add_violation(kind, || detail);
        self.terminate(process, None);
    }

    fn exit_with_error(&mut self, process: ProcessId, reason: &str) {
        let is_significant = reason != Error::Disconnected.to_string();
        self.record_optional_line(Some(process), StepKind::Note, is_significant, || {
            format!("exits with an error: {reason}")
        });
        self.increment_count("failed-exit");
        self.last_activity_ms = self.now;
        self.terminate(process, Some(RESTART_MS));
    }

    fn exit_successfully(&mut self, process: ProcessId) {
        self.finish_job(process);
        self.terminate(process, None);
        let slot = self.processes[process].slot;
        if slot.parent.is_none() {
            self.last_progress_ms = Some(self.now);
        }
        self.running_producer_count -= usize::from(slot.role.takes_inputs);
        if slot.role.takes_inputs && self.running_producer_count == 0 {
            for process in self.processes.ids() {
                for request in &mut self.processes[process].requests {
                    if let RequestState::Held = request.state {
                        request.set_state(RequestState::Unsent, request.ready_at_ms + self.now);
                        self.changed_processes.push(process);
                    }
                }
            }
        }
    }

    pub(super) fn crash(&mut self, process: ProcessId) {
        if self.processes[process].holds_lock {
            self.increment_count("crash-holding-lock");
        }
        self.last_fault_end_ms = self.last_fault_end_ms.max(Some(self.now + RESTART_MS));
        self.terminate(process, Some(RESTART_MS));
    }

    /// Ends a process and its children. Unless it is a child, it starts again after `restart_delay_ms`.
    fn terminate(&mut self, process: ProcessId, restart_delay_ms: Option<u64>) {
        let slot = self.processes[process].slot;
        for child in slot.children.clone().map(ProcessId) {
            if self.processes[child].is_running {
                self.terminate(child, None);
            }
        }
        self.reconnect(process, Server::Redis);
        self.reconnect(process, Server::Database);
        let state = &mut self.processes[process];
        state.task.kill();
        state.requests.clear();
        state.is_running = false;
        state.holds_lock = false;
        state.paused_until_ms = None;
        if self.close_job(process).is_some() {
            self.notify_if_at_rest();
        }
        self.record_iteration_end(process);
        self.changed_processes.push(process);
        self.changed_processes.extend(slot.parent.map(ProcessId));
        if let (None, Some(delay_ms)) = (slot.parent, restart_delay_ms) {
            self.start_process(process, String::new(), delay_ms);
        }
    }

    #[inline]
    fn finish_job(&mut self, process: ProcessId) {
        if let Some(job) = self.close_job(process) {
            self.notify_monitors(Event::JobEnded(job));
            self.notify_if_at_rest();
        }
    }

    #[inline]
    fn close_job(&mut self, process: ProcessId) -> Option<u64> {
        let state = &mut self.processes[process];
        let job = state.job.take()?;
        state.finished_job_count += 1;
        self.open_job_count -= 1;
        Some(job)
    }

    pub(super) fn notify_if_at_rest(&mut self) {
        if self.open_job_count == 0 {
            self.notify_monitors(Event::Rest);
        }
    }

    pub(super) fn count_running_children(&self, process: ProcessId) -> usize {
        let children = &self.processes.0[self.processes[process].slot.children.clone()];
        children.iter().filter(|child| child.is_running).count()
    }

    pub(super) fn fork(&mut self, parent: ProcessId, message: String) {
        let mut children = self.processes[parent].slot.children.clone().map(ProcessId);
        let child =
            children.find(|&child| !self.processes[child].is_running).expect("a fork waits for a free slot");
        self.processes[child].job = self.processes[parent].job.take();
        self.record_fork(parent, child);
        self.start_process(child, message, 0);
    }
}
