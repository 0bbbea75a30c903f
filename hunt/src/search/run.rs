//! One run after `setup`: chooses and applies actions until none is left, and has `check` judge the result.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use redouble_server::access::DbKey;
use redouble_sim::fault::{FaultAction, FaultKind, FaultPhase};
use redouble_sim::report::StepKind;

use super::case::{Case, Choice, ExecutedRequest, Fault, Latency, Order, Record, RunResult};
use super::policy::Scheduler;
use super::record::RecordFollower;
use crate::error::{Error, Result};
use crate::observer::LeaseTracker;
use crate::plan::Plan;
use crate::scheduler::{
    Action, ActorId, ConnectionId, Context, EventKind, FaultTarget, FaultVariant, Injection, RunSettings,
    World,
};

const MAX_REQUESTS: usize = 1_000_000;
const DEFAULT_SETTLE_MS: u64 = 600_000;
/// How long a run continues at least, after the longest lease has expired.
const MIN_RECOVERY_MS: u64 = 120_000;
const DEFAULT_PAUSE_MS: u64 = 150_000;
/// How long the others get to work once a stalled worker's lease has expired.
pub const LEASE_OVERRUN_MS: u64 = 10_000;
/// The time that each worker has to itself in a staggered run.
const STAGGER_MS: u64 = 60_000;
/// `done` is first asked this long after the last fault, and then each time that has doubled.
const FIRST_DONE_POLL_MS: u64 = 5_000;
/// After `done` passes, a job in progress has this long to finish.
const DONE_GRACE_MS: u64 = 5_000;

impl Plan {
    /// How long a run continues after its last fault.
    pub(crate) fn get_settle_ms(&self, longest_lease_ms: u64) -> u64 {
        self.settle_ms
            .unwrap_or(DEFAULT_SETTLE_MS.max(longest_lease_ms + MIN_RECOVERY_MS.max(longest_lease_ms / 4)))
    }

    /// The longest pause, partition or delay.
    pub(crate) fn get_max_pause_ms(&self, longest_lease_ms: u64) -> u64 {
        self.pause_ms
            .unwrap_or(DEFAULT_PAUSE_MS.max(longest_lease_ms + LEASE_OVERRUN_MS.max(longest_lease_ms / 4)))
    }
}

impl Case {
    pub fn create_run_settings(&self, plan: &Plan) -> RunSettings {
        RunSettings {
            workers: self.workers.clone(),
            long_running_workers: self.long_running_workers.clone(),
            start_interval_ms: if self.order == Order::Staggered { STAGGER_MS } else { 0 },
            settle_ms: plan.get_settle_ms(self.longest_lease_ms),
        }
    }
}

/// What `done` has said since the last fault.
#[derive(Default)]
struct DoneState {
    fault_end_ms: u64,
    has_passed: bool,
    /// How long after the fault to ask again.
    next_poll_ms: u64,
    /// The count of data changes when it was last asked.
    change_count: Option<u64>,
    /// When the data had last changed at that time.
    passed_change_ms: u64,
}

struct Run<'a, 'b> {
    case: &'a Case,
    world: &'a mut World,
    context: &'a mut Context<'b>,
    scheduler: Scheduler<'a>,
    follower: RecordFollower<'a>,
    leases: LeaseTracker,
    result: RunResult,
    pending_faults: Vec<Fault>,
    /// A fault that waits for its process to act on the reply that has just been delivered.
    next_injection: Option<Injection>,
    occurrence_counts: HashMap<Arc<str>, u64>,
    /// The index in `result.requests` of each connection's latest request.
    latest_requests: HashMap<ConnectionId, usize>,
    /// The index in `result.injected_faults` and the start of each fault that lasts.
    active_faults: HashMap<FaultTarget, (usize, u64)>,
    seeded_keys: HashSet<DbKey>,
    observed_event_count: usize,
    change_count: u64,
    last_change_ms: u64,
    recovery_write_count: u64,
    done: DoneState,
}

/// Makes one run from the state after `setup`. It repeats `record` as far as the workers allow.
pub fn run_case(world: &mut World, context: &mut Context, case: &Case, record: &Record) -> Result<RunResult> {
    world.start(context, &case.create_run_settings(&context.environment.plan))?;
    let mut run = Run {
        case,
        leases: LeaseTracker::new(world.get_start_ms(), case.longest_lease_ms),
        world,
        context,
        scheduler: Scheduler::new(case),
        follower: RecordFollower::new(record),
        result: RunResult::default(),
        pending_faults: case.faults.clone(),
        next_injection: None,
        occurrence_counts: HashMap::new(),
        latest_requests: HashMap::new(),
        active_faults: HashMap::new(),
        seeded_keys: HashSet::new(),
        observed_event_count: 0,
        change_count: 0,
        last_change_ms: 0,
        recovery_write_count: 0,
        done: DoneState::default(),
    };
    run.schedule().map_err(|error| run.add_fault_context(error))?;
    run.finish()
}

impl Run<'_, '_> {
    fn schedule(&mut self) -> Result<()> {
        let mut enabled = Vec::new();
        loop {
            self.observe_events();
            enabled.clear();
            self.world.list_enabled_actions(&mut enabled);
            let Some(action) = self.choose_action(&enabled) else {
                self.follower.record_divergence(self.world, &enabled);
                return Ok(());
            };
            if let Action::AdvanceClock { elapsed_ms } = action {
                if enabled.len() == 1 && self.is_done(elapsed_ms)? {
                    return Ok(());
                }
                self.context.system.check_limits(&|| self.world.describe_progress())?;
            }
            self.apply_action(action)?;
        }
    }

    fn choose_action(&mut self, enabled: &[Action]) -> Option<Action> {
        if let Some(action) = self.follower.take_action(self.world, enabled) {
            return Some(action);
        }
        if let Some(injection) =
            self.next_injection.take().filter(|&injection| self.world.can_inject(injection))
        {
            return Some(Action::Inject(injection));
        }
        Some(match self.scheduler.choose_action(self.world, enabled)? {
            Action::Execute(default) => {
                let id = self.follower.choose_request(self.world, enabled, default);
                self.find_fault_before(id).map_or(Action::Execute(id), Action::Inject)
            }
            Action::Deliver(id) => match self.find_fault_after(id) {
                Some(injection) if injection.variant != FaultVariant::AfterReply => Action::Inject(injection),
                injection => {
                    self.next_injection = injection;
                    Action::Deliver(id)
                }
            },
            action => action,
        })
    }

    /// The pending fault for the `occurrence`-th request like that of `id`, in `phase`.
    fn find_fault(&self, id: ConnectionId, occurrence: u64, phase: FaultPhase) -> Option<Injection> {
        let request = self.world.get_request(id).filter(|_| !self.pending_faults.is_empty())?;
        let faults = self.pending_faults.iter().filter(|fault| {
            // A failover begins before the write that it loses.
            let is_after = fault.is_after_effect && fault.kind != FaultKind::Failover;
            fault.skip == occurrence
                && *fault.request_pattern == *request.pattern
                && is_after == (phase == FaultPhase::AfterEffect)
        });
        let is_exempt = |fault: &&Fault| {
            let own_faults =
                self.context.environment.plan.workers.get(id.actor.0).and_then(|worker| worker.faults);
            own_faults.is_some_and(|faults| !faults.contains(fault.kind) && fault.kind != FaultKind::Failover)
        };
        let create_injection = |fault: &Fault| Injection {
            action: FaultAction { kind: fault.kind, target: id, phase, duration_ms: fault.duration_ms },
            variant: fault.variant,
        };
        faults
            .filter(|fault| !is_exempt(fault))
            .map(create_injection)
            .find(|&injection| self.world.can_inject(injection))
    }

    fn get_occurrence_count(&self, id: ConnectionId) -> u64 {
        self.world
            .get_request(id)
            .and_then(|request| self.occurrence_counts.get(&request.pattern))
            .copied()
            .unwrap_or(0)
    }

    fn find_fault_before(&self, id: ConnectionId) -> Option<Injection> {
        self.find_fault(id, self.get_occurrence_count(id), FaultPhase::BeforeRequest)
    }

    fn find_fault_after(&mut self, id: ConnectionId) -> Option<Injection> {
        let executed = &self.result.requests[*self.latest_requests.get(&id)?];
        if let Some(recovery) = &self.case.recovery_fault
            && !self.result.injected_faults.is_empty()
            && executed.has_changed_data()
            && !recovery.baseline_patterns.contains(&executed.request.pattern)
        {
            self.recovery_write_count += 1;
            self.pending_faults.extend((self.recovery_write_count == recovery.skip + 1).then(|| Fault {
                kind: recovery.kind,
                request_pattern: executed.request.pattern.to_string(),
                skip: executed.occurrence,
                is_after_effect: true,
                duration_ms: 0,
                variant: FaultVariant::Plain,
            }));
        }
        self.find_fault(id, executed.occurrence, FaultPhase::AfterEffect)
    }

    fn apply_action(&mut self, action: Action) -> Result<()> {
        if let Some(id) = action.get_chosen_request() {
            let request = self.world.get_request(id).expect("a chosen request is pending");
            self.result.record.choices.push(Choice(id.actor.0, request.pattern.clone()));
        }
        match action {
            Action::Execute(id) => self.record_request(id)?,
            Action::Inject(injection) => self.record_injection(injection)?,
            _ => {}
        }
        self.result.record.actions.push(action);
        self.world.apply_action(self.context, action)?;
        if let Action::Deliver(id) = action
            && let Some(&index) = self.latest_requests.get(&id)
        {
            self.result.requests[index].is_followed_by_wait =
                !self.world.has_pending_request(id.actor) && !self.world.has_finished(id.actor);
        }
        if self.case.latency == Latency::Serial && matches!(action, Action::Deliver(_)) {
            let elapsed_ms = self.world.get_elapsed_ms() + 1;
            self.world.apply_action(self.context, Action::AdvanceClock { elapsed_ms })?;
        }
        Ok(())
    }

    fn record_request(&mut self, id: ConnectionId) -> Result<()> {
        let request = self.world.get_request(id).expect("a chosen request is pending").clone();
        if self.result.requests.len() >= MAX_REQUESTS {
            let problem =
                format!("a run exceeded {MAX_REQUESTS} requests, the last being {}", request.pattern);
            return Err(Error::Limit(format!(
                "{problem}; less work, a `done` or a shorter `settle` would help"
            )));
        }
        let (occurrence, elapsed_ms) = (self.get_occurrence_count(id), self.world.get_elapsed_ms());
        self.occurrence_counts.insert(request.pattern.clone(), occurrence + 1);
        self.latest_requests.insert(id, self.result.requests.len());
        self.result.requests.push(ExecutedRequest {
            actor: id.actor,
            is_work: request.kind != StepKind::Redis,
            request,
            response: None,
            occurrence,
            elapsed_ms,
            lease_before_ms: self.leases.get_remaining_ms(id.actor, elapsed_ms),
            lease_after_ms: None,
            timeout_ms: self.world.get_request_timeout_ms(id.actor),
            has_pipelined_successor: self.world.has_pipelined_requests(id),
            is_followed_by_wait: false,
        });
        Ok(())
    }

    fn record_injection(&mut self, injection: Injection) -> Result<()> {
        let FaultAction { kind, target: id, phase, duration_ms } = injection.action;
        let executed = self
            .latest_requests
            .get(&id)
            .map(|&index| &self.result.requests[index])
            .filter(|_| phase == FaultPhase::AfterEffect);
        let request = executed.map(|executed| &executed.request).or(self.world.get_request(id));
        let fault = Fault {
            kind,
            request_pattern: request.map(|request| request.pattern.to_string()).unwrap_or_default(),
            skip: executed.map_or(self.get_occurrence_count(id), |executed| executed.occurrence),
            is_after_effect: phase == FaultPhase::AfterEffect || kind == FaultKind::Failover,
            duration_ms,
            variant: injection.variant,
        };
        let is_same = |pending: &Fault| {
            (pending.kind, &pending.request_pattern, pending.skip)
                == (kind, &fault.request_pattern, fault.skip)
        };
        if let Some(index) = self.pending_faults.iter().position(is_same) {
            self.pending_faults.remove(index);
        }
        let target = match kind {
            FaultKind::Pause => Some(FaultTarget::Pause(id.actor)),
            FaultKind::Partition => Some(FaultTarget::Partition(id.actor)),
            FaultKind::Delay => Some(FaultTarget::Delay(id)),
            FaultKind::Failover => Some(FaultTarget::Failover),
            FaultKind::Crash | FaultKind::LostReply | FaultKind::Term => None,
        };
        self.active_faults.extend(
            target.map(|target| (target, (self.result.injected_faults.len(), self.world.get_elapsed_ms()))),
        );
        self.result.injected_faults.push(fault);
        self.add_count(kind.name());
        if kind == FaultKind::Failover { self.record_request(id) } else { Ok(()) }
    }

    fn add_count(&mut self, name: &'static str) {
        *self.result.counts.entry(name).or_default() += 1;
    }

    fn observe_events(&mut self) {
        while let Some(event) = self.context.events.get(self.observed_event_count) {
            self.observed_event_count += 1;
            self.leases.observe_event(event);
            match &event.kind {
                EventKind::Seeded { response } => {
                    self.seeded_keys.extend(response.changed_keys.iter().cloned())
                }
                EventKind::Answered { connection, request, response, .. } => {
                    if response.has_changed_data {
                        (self.change_count, self.last_change_ms) = (self.change_count + 1, event.elapsed_ms);
                    }
                    let executed =
                        self.latest_requests.get(connection).map(|&index| &mut self.result.requests[index]);
                    if let Some(executed) =
                        executed.filter(|executed| Arc::ptr_eq(&executed.request, request))
                    {
                        executed.response = Some(response.clone());
                        executed.is_work |=
                            response.read_keys.iter().any(|key| self.seeded_keys.contains(key));
                        executed.lease_after_ms =
                            self.leases.get_remaining_ms(connection.actor, event.elapsed_ms);
                    }
                }
                EventKind::Expired { .. } => self.change_count += 1,
                EventKind::FaultEnded { target, .. } => {
                    if let Some((index, start_ms)) = self.active_faults.remove(target) {
                        self.result.injected_faults[index].duration_ms = event.elapsed_ms - start_ms;
                    }
                }
                EventKind::LockWait { .. } => self.add_count("lock-wait"),
                EventKind::Exited { is_failure: true, .. } => self.add_count("restart"),
                _ => {}
            }
        }
        self.world.settle_ms =
            self.context.environment.plan.get_settle_ms(self.leases.get_longest_lease_ms());
    }

    /// Whether `done` lets the run end in place of going on to `next_ms`.
    fn is_done(&mut self, next_ms: u64) -> Result<bool> {
        let is_asked = self.context.environment.plan.done.is_some() && !self.case.ignores_early_done;
        let Some(fault_end_ms) = self.world.get_last_fault_end_ms().filter(|_| is_asked) else {
            return Ok(false);
        };
        if self.done.fault_end_ms != fault_end_ms {
            self.done = DoneState { fault_end_ms, ..DoneState::default() };
        }
        // The answer is the same until the data has changed.
        let may_differ = self.done.change_count != Some(self.change_count);
        if !self.done.has_passed
            && may_differ
            && next_ms >= fault_end_ms + self.done.next_poll_ms.max(FIRST_DONE_POLL_MS)
        {
            self.done.has_passed = self.world.is_done(self.context)?;
            self.done.next_poll_ms =
                self.world.get_elapsed_ms().saturating_sub(fault_end_ms).max(FIRST_DONE_POLL_MS) * 2;
            self.done.change_count = Some(self.change_count);
            self.done.passed_change_ms = self.last_change_ms.max(fault_end_ms);
        }
        Ok(self.done.has_passed && next_ms >= self.done.passed_change_ms + DONE_GRACE_MS)
    }

    /// Says which fault preceded an error of the plan, such as a crash loop.
    fn add_fault_context(&self, error: Error) -> Error {
        match (error, self.result.injected_faults.last()) {
            (Error::Plan(message), Some(fault)) => {
                Error::Plan(format!("{message}\nThat follows a {} at {}.", fault.kind, fault.request_pattern))
            }
            (error, _) => error,
        }
    }

    fn finish(mut self) -> Result<RunResult> {
        for &worker in &self.case.workers {
            let id = ActorId(worker);
            self.result.finished_workers.extend(self.world.has_finished(id).then_some(worker));
            self.result
                .unconnected_workers
                .extend((!self.world.has_connected(id)).then(|| (worker, self.world.get_output_tail(id))));
        }
        self.result.end_ms = self.world.get_elapsed_ms();
        let is_done =
            self.done.has_passed && Some(self.done.fault_end_ms) == self.world.get_last_fault_end_ms();
        let event_count = self.context.events.len();
        let failure = self.world.judge(self.context, is_done)?;
        self.context.events.truncate(event_count);
        Ok(RunResult {
            failure,
            events: std::mem::take(&mut self.context.events),
            longest_lease_ms: self.leases.get_longest_lease_ms(),
            divergence: self.follower.divergence,
            uncontrolled_reason: self.world.uncontrolled_reason.clone(),
            ..self.result
        })
    }
}
