//! The transitions of the exhaustive search, as sequences of the scheduler's actions.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::rc::Rc;

use redouble_sim::fault::{FaultAction, FaultKind, FaultPhase};
use redouble_sim::search::exhaustive::Cost;

use crate::error::Result;
use crate::scheduler::{Action, ActorId, ConnectionId, Context, EventKind, FaultVariant, Injection, World};
use crate::search::sweep::PLACEMENTS;

/// For how long a master's writes may go unreplicated before a failover.
pub const MAX_REPLICATION_LAG_MS: u64 = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Changes nothing. It labels the start, and the verdict on a final state.
    None,
    Single(Action),
    /// Brings the connection to the injection's phase, and injects the fault.
    Fault(Injection),
    /// Runs the idle polling up to the end of the run, in one order.
    FinishIdle,
}

/// The settings of one search.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub max_pause_ms: u64,
    /// Whether processes affect each other only through requests, so that some orders are equivalent.
    pub are_processes_isolated: bool,
}

/// Which of an actor's requests are idle polls: those that it has made at an earlier time with no change since.
#[derive(Clone, Default, Hash)]
struct PollTracker {
    earlier: Rc<BTreeSet<(ActorId, u64)>>,
    current: BTreeSet<(ActorId, u64)>,
    has_changed_data: bool,
}

#[derive(Clone)]
pub struct SearchState {
    pub world: World,
    polls: PollTracker,
    /// The elapsed times of the deadlines that were live when an active fault began.
    fault_end_times: Vec<u64>,
    /// Whether anything but idle polling has happened at this time, or it is one of `fault_end_times`.
    is_eventful: bool,
    /// Before this elapsed time the polling is known not to stay idle to the end.
    pub busy_until_ms: u64,
}

impl SearchState {
    pub fn new(world: World) -> Self {
        Self {
            world,
            polls: PollTracker::default(),
            fault_end_times: Vec::new(),
            is_eventful: true,
            busy_until_ms: 0,
        }
    }

    /// What decides the enabled steps besides the world.
    pub fn get_search_data(&self) -> impl Hash {
        (&self.polls, &self.fault_end_times, self.is_eventful)
    }

    fn list_actions(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        self.world.list_enabled_actions(&mut actions);
        actions
    }

    fn is_idle_poll(&self, id: ConnectionId) -> bool {
        self.world
            .get_request(id)
            .is_some_and(|request| self.polls.earlier.contains(&(id.actor, request.subject_hash)))
    }

    pub fn list_steps(&self, context: &Context, bounds: Bounds, cost: Cost) -> Vec<Step> {
        let mut actions = self.list_actions();
        if cost == Cost::Fault {
            return actions
                .into_iter()
                .flat_map(|action| self.list_faults(context, bounds, action))
                .collect();
        }
        let elapsed_ms = self.world.get_elapsed_ms();
        if let Some(Action::AdvanceClock { elapsed_ms: next_ms }) = actions.last_mut() {
            *next_ms = self
                .fault_end_times
                .iter()
                .copied()
                .filter(|&end_ms| end_ms > elapsed_ms)
                .fold(*next_ms, u64::min);
        }
        if self.is_eventful && !actions.is_empty() {
            actions.extend(
                self.world.list_active_faults().into_iter().map(|(target, _)| Action::EndFault(target)),
            );
        }
        actions.into_iter().map(Step::Single).collect()
    }

    fn list_faults(&self, context: &Context, bounds: Bounds, action: Action) -> Vec<Step> {
        let (Action::Execute(id) | Action::Deliver(id)) = action else { return Vec::new() };
        let (role, is_pending) = (self.world.get_role(id.actor), matches!(action, Action::Execute(_)));
        let request_kind = self.world.get_request(id).expect("an enabled connection has a request").kind;
        let placements = PLACEMENTS.into_iter().filter(|placement| {
            let is_before = !placement.is_after_effect || placement.kind == FaultKind::Failover;
            (!is_before || is_pending && !self.is_idle_poll(id))
                && (placement.variant != FaultVariant::WholePipeline || self.world.has_pipelined_requests(id))
                && context.environment.plan.allows_fault(placement.kind, role, request_kind)
        });
        let create_step = |placement: crate::search::sweep::Placement| {
            let (kind, is_failover) = (placement.kind, placement.kind == FaultKind::Failover);
            let phase = if placement.is_after_effect && !is_failover {
                FaultPhase::AfterEffect
            } else {
                FaultPhase::BeforeRequest
            };
            let duration_ms = if is_failover {
                MAX_REPLICATION_LAG_MS
            } else {
                u64::from(kind.has_duration()) * bounds.max_pause_ms
            };
            Step::Fault(Injection {
                action: FaultAction { kind, target: id, phase, duration_ms },
                variant: placement.variant,
            })
        };
        placements.map(create_step).collect()
    }

    /// Applies one action. Returns whether anything happened that is not idle polling.
    fn apply_action(
        &mut self,
        context: &mut Context,
        action: Action,
        record: &mut Vec<Action>,
    ) -> Result<bool> {
        if let Action::AdvanceClock { elapsed_ms } = action {
            let polls = std::mem::take(&mut self.polls);
            self.polls.earlier = polls.earlier;
            if !polls.has_changed_data && !polls.current.is_subset(&self.polls.earlier) {
                Rc::make_mut(&mut self.polls.earlier).extend(polls.current);
            }
            self.is_eventful = self.fault_end_times.contains(&elapsed_ms);
            self.fault_end_times.retain(|&end_ms| end_ms > elapsed_ms);
        }
        record.push(action);
        context.events.clear();
        self.world.apply_action(context, action)?;
        let mut is_active = false;
        if let Action::Execute(id) = action
            && let Some(request) = self.world.get_request(id)
        {
            is_active |= !self.polls.earlier.contains(&(id.actor, request.subject_hash));
        }
        for event in &context.events {
            match &event.kind {
                EventKind::Answered { connection, request, response, .. } if !response.has_changed_data => {
                    let poll = (connection.actor, request.subject_hash);
                    is_active |= !self.polls.earlier.contains(&poll) && self.polls.current.insert(poll);
                }
                EventKind::Printed { .. } | EventKind::Connected => {}
                _ => {
                    self.polls = PollTracker { has_changed_data: true, ..PollTracker::default() };
                    is_active = true;
                }
            }
        }
        if self.polls.has_changed_data {
            self.polls.current.clear();
        }
        if self.world.list_active_faults().is_empty() {
            self.fault_end_times.clear();
        }
        self.is_eventful |= is_active;
        Ok(is_active)
    }

    /// Takes the steps that no other can be ordered against, and that offer no fault that `list_faults` has not.
    fn take_independent_steps(
        &mut self,
        context: &mut Context,
        bounds: Bounds,
        executed: Option<ConnectionId>,
        record: &mut Vec<Action>,
    ) -> Result<()> {
        loop {
            let is_eager = |action: &Action| {
                let has_own_faults = |id: ConnectionId| {
                    Some(id) != executed
                        && (!self.is_idle_poll(id)
                            || self.world.get_response(id).is_some_and(|response| response.has_changed_data))
                };
                !matches!(*action, Action::Deliver(id) if has_own_faults(id))
                    && self.world.is_independent_step(*action)
            };
            let Some(action) =
                self.list_actions().into_iter().find(is_eager).filter(|_| bounds.are_processes_isolated)
            else {
                return Ok(());
            };
            self.apply_action(context, action, record)?;
        }
    }

    /// Applies `step`, and appends its actions to `record`. Returns false if it turns out not to be possible.
    pub fn apply_step(
        &mut self,
        context: &mut Context,
        bounds: Bounds,
        step: Step,
        record: &mut Vec<Action>,
    ) -> Result<bool> {
        let mut executed = None;
        match step {
            Step::None => {}
            Step::FinishIdle => return self.finish_idle(context, record),
            Step::Single(action) => {
                self.apply_action(context, action, record)?;
                executed = action.get_chosen_request();
            }
            Step::Fault(injection) => {
                if !self.prepare_fault(context, injection, record)? {
                    return Ok(false);
                }
                let end_ms = self.world.get_elapsed_ms() + injection.action.duration_ms;
                self.fault_end_times
                    .extend(self.world.list_deadlines().into_iter().filter(|&due_ms| due_ms < end_ms));
                self.fault_end_times.sort_unstable();
                self.fault_end_times.dedup();
                self.apply_action(context, Action::Inject(injection), record)?;
                let has_written = |event: &crate::scheduler::Event| matches!(&event.kind, EventKind::Answered { response, .. } if response.has_written);
                let is_blocked = self.world.get_request(injection.action.target).is_some();
                if injection.action.kind == FaultKind::Failover
                    && !is_blocked
                    && !context.events.iter().any(has_written)
                {
                    return Ok(false);
                }
            }
        }
        self.take_independent_steps(context, bounds, executed, record).map(|()| true)
    }

    fn prepare_fault(
        &mut self,
        context: &mut Context,
        injection: Injection,
        record: &mut Vec<Action>,
    ) -> Result<bool> {
        let id = injection.action.target;
        if injection.action.phase == FaultPhase::AfterEffect {
            let is_idle_poll = self.is_idle_poll(id);
            if self.world.get_response(id).is_none() {
                self.apply_action(context, Action::Execute(id), record)?;
            }
            let is_target = self
                .world
                .get_response(id)
                .is_some_and(|response| response.has_changed_data || !is_idle_poll);
            if !is_target || !self.list_actions().contains(&Action::Deliver(id)) {
                return Ok(false);
            }
            if injection.variant == FaultVariant::AfterReply {
                self.apply_action(context, Action::Deliver(id), record)?;
                if self.world.has_pending_request(id.actor) {
                    return Ok(false);
                }
            }
        }
        Ok(self.world.can_inject(injection))
    }

    /// Whether it is worth trying [`Step::FinishIdle`].
    pub fn may_be_idle(&self) -> bool {
        !self.is_eventful
            && self.world.get_elapsed_ms() >= self.busy_until_ms
            && self.world.list_active_faults().is_empty()
            && matches!(self.list_actions()[..], [Action::AdvanceClock { .. }])
    }

    /// Returns false at the first action that is not idle polling.
    fn finish_idle(&mut self, context: &mut Context, record: &mut Vec<Action>) -> Result<bool> {
        while let Some(&action) = self.list_actions().first() {
            if self.apply_action(context, action, record)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
