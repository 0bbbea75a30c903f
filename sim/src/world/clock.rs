//! The clock: timers that fire by themselves, and the end of a run.

use redouble_server::inspect::Term;

use super::{Action, NEVER_ENDS, ProcessId, Target, Task, World};
use crate::model::{EPOCH, Event, Violation};
use crate::report::StepKind;
use crate::report::text::format_seconds;
use crate::sql::SqlError;

pub(crate) const NEVER: u64 = u64::MAX;
/// The longest time from one step of a process to its next: 10 ms for the reply, and 10 ms for the request.
pub(crate) const MAX_LATENCY_MS: u64 = 20;
/// How late a process other than a producer can start.
pub(crate) const MAX_START_DELAY_MS: u64 = 8000;
/// How long a run whose inputs are handled continues after its last activity.
const IDLE_TIMEOUT_MS: u64 = 5000;

/// What a deadline belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timer {
    /// A request's `ready_at_ms`, after which a scheduler takes its step.
    Request(Target),
    /// One that fires by itself: an expiry, a server's timeout, or the end of a fault.
    Automatic,
}

impl<T: Task> World<'_, T> {
    /// No timer fires by itself before this time.
    #[inline]
    pub fn get_next_timer_ms(&self) -> u64 {
        self.next_redis_timer_ms.min(self.next_local_timer_ms)
    }

    /// Moves the clock forward to `time_ms`, and fires the timers on the way.
    #[inline]
    pub fn advance_clock(&mut self, time_ms: u64) {
        while self.get_next_timer_ms() <= time_ms {
            self.now = self.now.max(self.get_next_timer_ms());
            self.fire_timers();
        }
        self.now = self.now.max(time_ms);
        self.record_lease_changes(None);
    }

    /// Returns the deadline `duration_ms` from now, which the caller stores.
    #[inline]
    pub(super) fn start_local_timer(&mut self, duration_ms: u64) -> u64 {
        self.next_local_timer_ms = self.next_local_timer_ms.min(self.now + duration_ms);
        self.now + duration_ms
    }

    #[inline]
    pub(super) fn update_idle_deadline(&mut self, process: ProcessId) {
        if let Some(timeout_ms) = self.model.idle_transaction_ms {
            let is_idle = self.database.is_idle_in_transaction(process.0);
            self.processes[process].idle_deadline_ms = is_idle.then(|| self.start_local_timer(timeout_ms));
        }
    }

    fn fire_timers(&mut self) {
        if self.next_redis_timer_ms <= self.now {
            let expiry_count = self.engine.count_expiries();
            self.engine.set_time(EPOCH + self.now);
            self.handle_redis_wakeups();
            self.record_lease_changes(None);
            if self.engine.count_expiries() != expiry_count {
                self.notify_monitors(Event::Expired);
            }
        }
        if self.next_local_timer_ms <= self.now {
            self.fire_local_timers();
        }
    }

    fn fire_local_timers(&mut self) {
        let now = self.now;
        let is_due = |deadline_ms: &mut u64| *deadline_ms <= now;
        if self.failover_at_ms.take_if(is_due).is_some() {
            self.inject_fault(Target::default(), Action::Failover);
        }
        for process in self.processes.ids() {
            let state = &mut self.processes[process];
            let has_resumed = state.paused_until_ms.take_if(is_due).is_some();
            for request in state.requests.iter_mut().filter(|_| has_resumed) {
                request.ready_at_ms = request.ready_at_ms.max(now);
            }
            if has_resumed | state.partitioned_until_ms.take_if(is_due).is_some() {
                self.last_fault_end_ms = self.last_fault_end_ms.max(Some(now));
                self.changed_processes.push(process);
            }
            if state.idle_deadline_ms.take_if(is_due).is_some() {
                self.database.abort(process.0, Some(SqlError::Gone));
                self.handle_database_wakeups();
                self.increment_count("idle-abort");
                self.record_line(Some(process), StepKind::Note, || {
                    "the database aborts its idle transaction".into()
                });
            }
        }
        self.update_next_local_timer();
    }

    /// Makes [`World::get_next_timer_ms`] exact.
    pub fn update_next_local_timer(&mut self) {
        let deadlines = self.processes.0.iter().flat_map(|process| {
            [process.paused_until_ms, process.partitioned_until_ms, process.idle_deadline_ms]
        });
        self.next_local_timer_ms = deadlines.chain([self.failover_at_ms]).flatten().min().unwrap_or(NEVER);
    }

    /// Replaces every deadline, in an order that depends only on the rest of the state. Times are since the start of
    /// the run. A timer that is now due fires at the next [`World::advance_clock`]. With `min_idle_ms`, the time at
    /// which a pending stream entry has been idle for that long is a deadline too.
    pub fn map_deadlines(&mut self, min_idle_ms: Option<u64>, mut map: impl FnMut(Timer, u64) -> u64) {
        for (process, state) in self.processes.0.iter_mut().enumerate() {
            for (request_index, request) in
                state.requests.iter_mut().enumerate().filter(|(_, request)| request.has_timer())
            {
                let target = Target { process: ProcessId(process), request_index };
                request.ready_at_ms = map(Timer::Request(target), request.ready_at_ms);
            }
            for deadline_ms in
                [&mut state.paused_until_ms, &mut state.partitioned_until_ms].into_iter().flatten()
            {
                *deadline_ms = map(Timer::Automatic, *deadline_ms);
            }
            state.idle_deadline_ms =
                state.idle_deadline_ms.map(|deadline_ms| map(Timer::Automatic, deadline_ms));
        }
        self.failover_at_ms = self.failover_at_ms.map(|deadline_ms| map(Timer::Automatic, deadline_ms));
        let clients: Vec<_> = self.processes.0.iter().map(|process| process.redis.client).collect();
        let mut map_unix_time = |due_ms: u64| EPOCH + map(Timer::Automatic, due_ms.saturating_sub(EPOCH));
        self.engine.map_deadlines(&clients, &mut map_unix_time);
        if let Some(replica) = &mut self.replica {
            replica.map_deadlines(&[], &mut map_unix_time);
            replica.set_time(EPOCH + self.now);
        }
        if let Some(min_idle_ms) = min_idle_ms {
            for engine in [&mut self.engine].into_iter().chain(self.replica.as_deref_mut()) {
                engine.map_idle_deadlines(min_idle_ms, &mut map_unix_time);
            }
        }
        self.handle_redis_wakeups();
        self.update_next_local_timer();
    }

    /// When each lease ends: a TTL, a sorted set's score that is a future time, or a pending entry's idle time.
    pub fn list_lease_deadlines(&self) -> impl Iterator<Item = u64> {
        self.engine.leases().into_iter().map(|(_, term)| match term {
            Term::Until(deadline_ms) => deadline_ms.saturating_sub(EPOCH),
            Term::Since(delivery_ms) => (delivery_ms + self.reclaim_idle_ms).saturating_sub(EPOCH),
        })
    }

    /// Whether a fault or a late start has not ended, so that the run cannot end.
    pub fn has_active_fault(&self) -> bool {
        self.failover_at_ms.is_some()
            || self.processes.0.iter().any(|process| {
                process.paused_until_ms.is_some()
                    || process.partitioned_until_ms.is_some()
                    || process.requests.iter().any(|request| request.is_delayed)
            })
    }

    /// Whether every process has exited, and every connection is closed.
    pub fn has_terminated(&self) -> bool {
        self.processes.0.iter().all(|process| process.requests.is_empty()) && !self.has_active_fault()
    }

    /// The model's horizon: `run_for` after the last fault, or `patience` after the last fault or progress.
    pub fn get_horizon_ms(&self) -> u64 {
        self.get_horizon_start_ms().unwrap_or(0).saturating_add(self.model.get_horizon_length_ms())
    }

    /// The time from which the horizon counts, unless that is the start of the run.
    pub fn get_horizon_start_ms(&self) -> Option<u64> {
        self.last_fault_end_ms.max(self.last_progress_ms.filter(|_| self.model.duration_ms.is_none()))
    }

    /// When a model with inputs ends if they are handled, no lease is left, and nothing more happens.
    pub fn get_idle_end_ms(&self) -> Option<u64> {
        let ends_when_idle = self.model.duration_ms.is_none() && self.model.inputs > 0;
        ends_when_idle
            .then(|| self.last_fault_end_ms.unwrap_or(0).max(self.last_activity_ms) + IDLE_TIMEOUT_MS)
    }

    /// When the run ends unless a fault or progress extends it. `next_event_ms` is the time of the next step or timer.
    pub fn get_end_time_ms(&self, next_event_ms: u64) -> u64 {
        let is_idle = |idle_end_ms| {
            next_event_ms >= idle_end_ms
                && self.running_producer_count == 0
                && self.open_job_count == 0
                && !self.monitors.has_pending_work()
                && self.engine.leases().is_empty()
        };
        match self.get_idle_end_ms() {
            _ if next_event_ms == NEVER => self.now,
            _ if self.has_active_fault() => NEVER,
            _ if self.has_terminated() => self.now,
            Some(idle_end_ms) if is_idle(idle_end_ms) => idle_end_ms,
            _ => self.get_horizon_ms(),
        }
    }

    /// The violations if the run ended now: pending work, or else a process that should have finished.
    pub fn list_final_violations(&self, has_exceeded_step_limit: bool) -> Vec<Violation> {
        if self.monitors.has_pending_work() {
            return self.monitors.list_liveness_violations().collect();
        }
        let model = self.model;
        let unfinished = self.processes.0.iter().find(|process| {
            let must_finish = model.inputs == 0 || process.slot.role.takes_inputs || process.job.is_some();
            process.is_running && (has_exceeded_step_limit || must_finish && model.duration_ms.is_none())
        });
        Vec::from_iter(unfinished.map(|process| {
            let (name, time) = (&process.slot.name, format_seconds(self.now));
            Violation {
                kind: NEVER_ENDS,
                detail: format!("{name} had not finished when the run was stopped at {time}"),
            }
        }))
    }

    /// Ends the run, and records its final violations.
    pub fn finish(&mut self, has_exceeded_step_limit: bool) {
        self.notify_if_at_rest();
        for Violation { kind, detail } in self.list_final_violations(has_exceeded_step_limit) {
            self.observations.add_violation(kind, || detail);
        }
    }
}
