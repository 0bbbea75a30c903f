//! The search with concrete times, for a model in which something reads the clock.

use std::hash::Hasher;
use std::rc::Rc;

use super::choices::{is_injected_at_step, list_faults, list_free_actions};
use super::context::{CheckedWorld, Context};
use super::state::{estimate_world_bytes, hash_outcome, serialize_world};
use crate::checker::Interruption;
use crate::model::EPOCH;
use crate::report::Trace;
use crate::runtime::Transcript;
use crate::search::exhaustive::{Cost, Successors, TransitionSystem};
use crate::world::{Action, MAX_LATENCY_MS, NEVER, Step, Target};

/// A deadline that a worker keeps in its data is invisible, so these durations are always tried. The last is the
/// longest that `Simulation` draws without a lease. None is longer than twice the horizon.
const FIXED_DURATIONS_MS: [u64; 4] = [1, 500, 10_000, 1 << 17];
/// Later deadlines are not waited for, as in `Simulation`.
const MAX_DURATION_MS: u64 = 3_600_000;

/// Without a limit, idle polling would drift through every offset.
const MAX_OVERTAKES: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Latency {
    /// Requests take no time, but a timer within [`MAX_LATENCY_MS`] can overtake them.
    Minimum,
    /// Every request takes [`MAX_LATENCY_MS`].
    Maximum,
}

#[derive(Clone)]
pub(super) struct State<'a> {
    world: Box<CheckedWorld<'a>>,
    latency: Latency,
    /// How often a timer has overtaken a request since the latest write, note or expiry.
    overtake_count: u8,
}

/// The time after a transition, and its step if it has one.
#[derive(Clone, Copy)]
pub(super) struct Label {
    time_ms: u64,
    step: Option<(Target, Action)>,
}

pub(super) struct SampledSystem<'a> {
    context: Rc<Context<'a>>,
    /// For each settled state without its horizon, the most time that it has had left.
    max_remaining_times: foldhash::HashMap<u64, u64>,
}

type SampledSuccessors<'a> = Successors<State<'a>, Label>;

impl State<'_> {
    /// The enabled requests, with the time of each one's step.
    fn list_due_times(&self) -> Vec<(Target, u64)> {
        let get_due_time = |target| {
            let request = self.world.get_request(target);
            // A loop without a sleep must take some time, or else the clock would never reach the horizon.
            let is_slow = self.latency == Latency::Maximum || request.begins_iteration;
            (target, self.world.now.max(request.ready_at_ms + if is_slow { MAX_LATENCY_MS } else { 0 }))
        };
        self.world.list_targets().filter(|&target| self.world.is_enabled(target)).map(get_due_time).collect()
    }

    /// The durations to try for a wait that begins now: until each live deadline, and some fixed ones.
    fn list_durations(&self, max_ms: u64) -> Vec<u64> {
        let world = &self.world;
        let request_times = world.list_targets().map(|target| world.get_request(target).ready_at_ms + 1);
        let idle_deadlines = world.processes.0.iter().filter_map(|process| process.idle_deadline_ms);
        let expiries = world
            .list_lease_deadlines()
            .chain(idle_deadlines)
            .flat_map(|due_ms| [due_ms.saturating_sub(1), due_ms + 1]);
        let until_deadlines = request_times.chain(expiries).map(|time_ms| time_ms.saturating_sub(world.now));
        let longest_fixed_ms = world.model.get_horizon_length_ms().saturating_mul(2);
        let mut durations: Vec<u64> = until_deadlines
            .chain(FIXED_DURATIONS_MS.map(|duration_ms| duration_ms.min(longest_fixed_ms)))
            .filter(|duration_ms| (1..=max_ms).contains(duration_ms))
            .collect();
        durations.sort_unstable();
        durations.dedup();
        durations
    }
}

impl<'a> SampledSystem<'a> {
    pub fn new(context: Rc<Context<'a>>) -> Self {
        Self { context, max_remaining_times: Default::default() }
    }

    /// Pushes the state after advancing `source` to `time_ms`, and then applying `change`.
    fn push_change(
        &mut self,
        source: &State<'a>,
        label: Label,
        successors: &mut SampledSuccessors<'a>,
        change: impl FnOnce(&mut CheckedWorld<'a>),
    ) {
        let mut state = source.clone();
        let previous_activity_ms = std::mem::replace(&mut state.world.last_activity_ms, NEVER);
        change(&mut state.world);
        if state.world.last_activity_ms == NEVER {
            state.world.last_activity_ms = previous_activity_ms;
        } else {
            state.overtake_count = 0;
        }
        let (before, world) = (&source.world, &mut *state.world);
        let has_reached_end = matches!(label.step, Some((_, Action::Finish)));
        if world.has_terminated() && !has_reached_end {
            world.finish(false);
            successors.push_outcome(hash_outcome(world));
        }
        self.context
            .take_violations(world)
            .into_iter()
            .for_each(|kind| successors.push_violation(label, kind));
        if world.has_terminated() || has_reached_end {
            return;
        }
        world.update_next_local_timer();
        world.engine.place_clock(EPOCH + world.now);
        world.replica.iter_mut().for_each(|replica| replica.set_time(EPOCH + world.now));

        let precision = self.context.precision;
        let idle_remaining_ms = world.get_idle_end_ms().map(|end_ms| end_ms.saturating_sub(world.now));
        let world_hash = serialize_world(world, precision).finish();
        let hash =
            Transcript::of((world_hash, state.latency, state.overtake_count, idle_remaining_ms)).finish();
        let remaining_ms =
            if world.has_active_fault() { NEVER } else { world.get_horizon_ms().saturating_sub(world.now) };
        if !precision.has_exact_horizon && remaining_ms != NEVER {
            if world.list_final_violations(false).is_empty() {
                let max_remaining_ms = self.max_remaining_times.entry(hash).or_insert(remaining_ms);
                if *max_remaining_ms > remaining_ms && !successors.keeps_actions() {
                    return;
                }
                *max_remaining_ms = remaining_ms.max(*max_remaining_ms);
            } else if before.get_horizon_ms() == world.get_horizon_ms()
                && !before.has_active_fault()
                && before.list_final_violations(false).is_empty()
            {
                self.context.require(|precision| precision.has_exact_horizon = true);
            }
        }
        successors.push(label, Transcript::of((hash, remaining_ms)).finish(), state);
    }

    fn push_step(&mut self, source: &State<'a>, step: Step, successors: &mut SampledSuccessors<'a>) {
        let label = Label { time_ms: step.time_ms, step: Some((step.target, step.action)) };
        self.push_change(source, label, successors, |world| {
            assert!(world.try_step(step), "the search takes only steps that the world allows");
        });
    }

    fn push_clock_advance(
        &mut self,
        source: &State<'a>,
        time_ms: u64,
        successors: &mut SampledSuccessors<'a>,
    ) {
        self.push_change(source, Label { time_ms, step: None }, successors, |world| {
            world.advance_clock(time_ms)
        });
    }

    /// Pushes each way in which the random part of a sleep or of a start can end.
    fn push_jitter_choices(
        &mut self,
        source: &State<'a>,
        target: Target,
        successors: &mut SampledSuccessors<'a>,
    ) {
        let jitter_ms = source.world.get_request(target).operation.get_jitter_ms();
        for delay_ms in source.list_durations(jitter_ms - 1).into_iter().chain([jitter_ms]) {
            self.push_change(source, Label { time_ms: source.world.now, step: None }, successors, |world| {
                let request = world.get_request_mut(target);
                request.operation.clear_jitter();
                request.ready_at_ms += delay_ms;
            });
        }
    }
}

impl<'a> TransitionSystem for SampledSystem<'a> {
    type State = State<'a>;
    type Action = Label;
    type Error = Interruption;

    fn start(&mut self, successors: &mut SampledSuccessors<'a>) -> Result<(), Interruption> {
        for world in self.context.create_initial_worlds() {
            for latency in [Latency::Minimum, Latency::Maximum] {
                self.push_clock_advance(
                    &State { world: Box::new(world.clone()), latency, overtake_count: 0 },
                    0,
                    successors,
                );
            }
        }
        self.context.check()
    }

    fn expand(
        &mut self,
        state: &State<'a>,
        cost: Cost,
        successors: &mut SampledSuccessors<'a>,
    ) -> Result<(), Interruption> {
        let (world, due_times) = (&state.world, state.list_due_times());
        let next_step_ms = due_times.iter().map(|&(_, time_ms)| time_ms).min().unwrap_or(NEVER);
        let next_event_ms = next_step_ms.min(world.get_next_timer_ms());
        let end_ms = world.get_end_time_ms(next_event_ms);
        let is_due = |target| due_times.contains(&(target, world.now));
        match cost {
            Cost::Fault => {
                for (target, action) in
                    list_faults(&self.context, world, &state.list_durations(MAX_DURATION_MS))
                {
                    if is_due(target) || !is_injected_at_step(action) {
                        self.push_step(state, Step { time_ms: world.now, target, action }, successors);
                    }
                }
            }
            Cost::Free if next_event_ms >= end_ms => {
                let time_ms = end_ms.max(world.now);
                self.push_change(
                    state,
                    Label { time_ms, step: Some((Target::default(), Action::Finish)) },
                    successors,
                    |world| {
                        world.finish(false);
                    },
                );
            }
            Cost::Free if next_step_ms > world.now => {
                self.push_clock_advance(state, next_event_ms, successors)
            }
            Cost::Free => {
                let mut overtaking_limit_ms =
                    if state.latency == Latency::Minimum && state.overtake_count < MAX_OVERTAKES {
                        end_ms - 1
                    } else {
                        0
                    };
                for target in world.list_targets().filter(|&target| is_due(target)) {
                    for action in list_free_actions(&self.context, world, target) {
                        self.push_step(state, Step { time_ms: world.now, target, action }, successors);
                    }
                    let request = world.get_request(target);
                    if request.operation.get_jitter_ms() > 0 {
                        self.push_jitter_choices(state, target, successors);
                    }
                    overtaking_limit_ms = overtaking_limit_ms.min(request.ready_at_ms + MAX_LATENCY_MS);
                }
                let later_times =
                    due_times.iter().map(|&(_, time_ms)| time_ms).filter(|&time_ms| time_ms > world.now);
                let overtaking_ms = later_times.fold(world.get_next_timer_ms(), u64::min);
                if overtaking_ms <= overtaking_limit_ms {
                    let state = State { overtake_count: state.overtake_count + 1, ..state.clone() };
                    self.push_clock_advance(&state, overtaking_ms, successors);
                }
            }
        }
        self.context.check()
    }

    fn confirm_violation(&mut self, kind: &str, path: &[Label]) -> Result<Option<Trace>, Interruption> {
        let to_step = |label: &Label| {
            label.step.map(|(target, action)| Step { time_ms: label.time_ms, target, action })
        };
        let steps: Vec<Step> = path.iter().filter_map(to_step).collect();
        Ok(self.context.confirm_steps(&steps, path.last().map_or(0, |label| label.time_ms), kind))
    }

    fn estimate_bytes(&self) -> usize {
        20 * self.max_remaining_times.capacity() + self.context.history.borrow().byte_count
    }

    fn estimate_state_bytes(state: &State) -> usize {
        estimate_world_bytes(&state.world)
    }
}
