//! The search with symbolic time. A state is a location, which is a world without its times, and a zone.
//!
//! The world's clock stays at 0. Each of its deadlines is replaced by a placeholder that names a timer of the zone,
//! so any other deadline that appears after a step is a new timer. To fire a timer, its deadlines are set to 0.

use std::cell::Cell;
use std::hash::Hasher;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_128;

use super::choices::{is_injected_at_step, list_faults, list_free_actions};
use super::context::{CheckedWorld, Context};
use super::state::{estimate_world_bytes, hash_outcome, serialize_world};
use super::timing::{Choice, Label, TimerKind, concretize_path};
use super::zone::{Interval, TimerSource, UNBOUNDED, Zone};
use crate::checker::Interruption;
use crate::report::Trace;
use crate::runtime::Transcript;
use crate::search::exhaustive::{Cost, Successors, TransitionSystem};
use crate::world::{Action, MAX_LATENCY_MS, Timer};

/// The placeholder of timer 0. No real deadline is this late.
const FIRST_PLACEHOLDER_MS: u64 = 1 << 44;
/// This duration and the next stand for a fault's first and second duration, each of which is any time.
const FIRST_ARBITRARY_MS: u64 = 1 << 43;
/// A new zone is compared with this many of its location's latest zones.
const MAX_COMPARED_ZONES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LocationId(u32);

struct Location<'a> {
    /// Dropped once no transition is left to compute.
    world: Option<Box<CheckedWorld<'a>>>,
    timers: Rc<[TimerKind]>,
    /// Whether ending the run here is no violation.
    is_settled: bool,
    /// The fewest faults with which it has been reached.
    min_fault_count: u32,
    /// Indexed by [`Cost`].
    edges: [Option<Vec<Edge>>; 2],
    zones: Vec<Rc<StoredZone>>,
}

struct Edge {
    /// The timer whose firing is this transition, or `None` if it can happen at any time.
    trigger: Option<usize>,
    choice: Choice,
    /// Computed when some zone first allows the transition.
    effect: Option<Rc<Effect>>,
}

struct Effect {
    /// `None` if the run has ended.
    target: Option<LocationId>,
    label: Rc<Label>,
    violations: Vec<&'static str>,
    outcome: Option<u64>,
}

struct StoredZone {
    zone: Zone,
    fault_count: u32,
    /// Whether a later state with as many faults includes this one.
    is_subsumed: Cell<bool>,
}

pub(super) struct State {
    location: LocationId,
    stored: Rc<StoredZone>,
    /// The latest locations on its path, newest first. One that recurs is in a loop.
    recent_locations: RecentLocations,
}

type RecentLocations = [LocationId; 12];

/// How a transition was reached.
#[derive(Clone, Copy)]
struct Origin<'a> {
    /// The valuations in which `fired_timer` is next.
    zone: &'a Zone,
    fired_timer: Option<usize>,
    fault_count: u32,
    recent_locations: RecentLocations,
}

pub(super) struct SymbolicSystem<'a> {
    context: Rc<Context<'a>>,
    locations: Vec<Location<'a>>,
    location_ids: foldhash::HashMap<u128, LocationId>,
    byte_count: usize,
}

type SymbolicSuccessors = Successors<State, Rc<Label>>;

impl<'a> SymbolicSystem<'a> {
    pub fn new(context: Rc<Context<'a>>) -> Self {
        Self { context, locations: Vec::new(), location_ids: Default::default(), byte_count: 0 }
    }

    fn list_edges(&self, world: &CheckedWorld<'a>, timers: &[TimerKind], cost: Cost) -> Vec<Edge> {
        let mut edges = Vec::new();
        let mut add_edge = |trigger, choice| edges.push(Edge { trigger, choice, effect: None });
        if cost == Cost::Fault {
            for (target, action) in list_faults(&self.context, world, &[FIRST_ARBITRARY_MS]) {
                let mut durations = FIRST_ARBITRARY_MS..;
                let choice = Choice::Step(target, action.map_durations(|_| durations.next().unwrap_or(0)));
                let trigger = timers.iter().position(|&timer| timer == TimerKind::Request(target));
                match trigger {
                    _ if !is_injected_at_step(action) => add_edge(None, choice),
                    Some(_) => add_edge(trigger, choice),
                    None => {}
                }
            }
            return edges;
        }
        for (index, &timer) in timers.iter().enumerate() {
            match timer {
                TimerKind::Request(target) if world.is_enabled(target) => {
                    let actions = list_free_actions(&self.context, world, target);
                    actions
                        .into_iter()
                        .for_each(|action| add_edge(Some(index), Choice::Step(target, action)));
                }
                TimerKind::Request(_) | TimerKind::Automatic => add_edge(Some(index), Choice::FireTimer),
                TimerKind::Horizon => add_edge(Some(index), Choice::Step(Default::default(), Action::Finish)),
            }
        }
        edges
    }

    fn compute_effect(&mut self, source: LocationId, trigger: Option<usize>, choice: Choice) -> Effect {
        let location = &self.locations[source.0 as usize];
        let mut world =
            location.world.as_deref().expect("a location with an unknown edge has its world").clone();
        let (timers, was_settled) = (location.timers.clone(), location.is_settled);
        if let Some(timer) = trigger {
            let placeholder_ms = FIRST_PLACEHOLDER_MS + timer as u64;
            world.map_deadlines(self.context.precision.min_idle_ms, |_, deadline_ms| {
                if deadline_ms == placeholder_ms { 0 } else { deadline_ms }
            });
            world.advance_clock(0);
        }
        if let Choice::Step(target, action) = choice {
            world.apply(target, action);
        }
        let label = Label::new(trigger, choice);
        self.complete_effect(world, label, &timers, was_settled)
    }

    /// Turns the world after a step into a location.
    fn complete_effect(
        &mut self,
        mut world: CheckedWorld<'a>,
        mut label: Label,
        previous_timers: &[TimerKind],
        was_settled: bool,
    ) -> Effect {
        let has_reached_horizon = matches!(label.choice, Choice::Step(_, Action::Finish));
        if has_reached_horizon || world.has_terminated() {
            if !has_reached_horizon {
                world.finish(false);
            }
            let (violations, outcome) = (self.context.take_violations(&mut world), hash_outcome(&world));
            return Effect {
                target: None,
                label: label.into(),
                violations,
                outcome: (!has_reached_horizon).then_some(outcome),
            };
        }
        let violations = self.context.take_violations(&mut world);
        let mut timers = replace_deadlines(&mut world, self.context.precision.min_idle_ms, &mut label);
        let is_settled = world.list_final_violations(false).is_empty();
        if !world.has_active_fault() {
            let horizon = previous_timers.iter().position(|&timer| timer == TimerKind::Horizon);
            let horizon = horizon.filter(|_| world.get_horizon_start_ms().is_none());
            if horizon.is_some() && was_settled && !is_settled {
                self.context.require(|precision| precision.has_exact_horizon = true);
            }
            let length_ms = world.get_horizon_ms().min(FIRST_ARBITRARY_MS) as i64;
            let new_horizon = TimerSource::Started(Interval { min_ms: length_ms, max_ms: length_ms });
            label.sources.push(horizon.map_or(new_horizon, TimerSource::Kept));
            timers.push(TimerKind::Horizon);
        }
        world.last_fault_end_ms = None;
        world.last_progress_ms = None;

        let key = xxh3_128(&serialize_world(&world, self.context.precision).0);
        let target = *self.location_ids.entry(key).or_insert_with(|| {
            self.byte_count += estimate_world_bytes(&world) + 2 * size_of::<Location>() + 64;
            let (world, timers) = (Some(Box::new(world)), timers.into());
            self.locations.push(Location {
                world,
                timers,
                is_settled,
                min_fault_count: u32::MAX,
                edges: [None, None],
                zones: Vec::new(),
            });
            LocationId(self.locations.len() as u32 - 1)
        });
        label.timers = self.locations[target.0 as usize].timers.clone();
        self.byte_count += size_of::<Effect>() + size_of::<Label>() + size_of_val(&*label.sources) + 64;
        Effect { target: Some(target), label: label.into(), violations, outcome: None }
    }

    fn push_transition(
        &mut self,
        effect: &Effect,
        Origin { zone, fired_timer, fault_count, mut recent_locations }: Origin,
        successors: &mut SymbolicSuccessors,
    ) {
        let is_approximate = self.context.precision.joins_zones;
        if is_approximate && !effect.violations.is_empty() {
            return self.context.require(|precision| precision.joins_zones = false);
        }
        effect.violations.iter().for_each(|kind| successors.push_violation(effect.label.clone(), kind));
        effect.outcome.into_iter().for_each(|outcome| successors.push_outcome(outcome));
        let Some(target) = effect.target else { return };
        let location = &mut self.locations[target.0 as usize];
        location.min_fault_count = location.min_fault_count.min(fault_count);
        let mut zone = zone.advance(fired_timer, &effect.label.sources);
        let has_horizon = location.timers.last() == Some(&TimerKind::Horizon);
        if has_horizon && location.is_settled && !self.context.precision.has_exact_horizon {
            // Only the latest horizon matters, so a later round of polling is included in an earlier one.
            zone.remove_lower_bounds(location.timers.len() - 1);
        }
        let uses_subsumption =
            self.context.problem.proof.reductions.subsumption && !successors.keeps_actions();
        if uses_subsumption && location.zones.iter().rev().any(|stored| stored.zone.includes(&zone)) {
            return;
        }
        if let Some(previous) = location.zones.last().filter(|_| is_approximate) {
            zone.join(&previous.zone);
            if recent_locations.contains(&target) {
                zone.widen(&previous.zone);
            }
        }
        recent_locations.rotate_right(1);
        recent_locations[0] = target;
        let fingerprint = Transcript::of((target, &zone)).finish();
        let stored = Rc::new(StoredZone { zone, fault_count, is_subsumed: Cell::new(false) });
        if uses_subsumption {
            let previous_count = location.zones.len();
            location.zones.retain(|other| {
                let is_included = stored.zone.includes(&other.zone);
                other.is_subsumed.set(is_included && other.fault_count == fault_count);
                !is_included
            });
            location.zones.drain(..(location.zones.len() + 1).saturating_sub(MAX_COMPARED_ZONES));
            location.zones.push(stored.clone());
            let zone_bytes = stored.zone.count_bytes() + 48;
            self.byte_count =
                self.byte_count + zone_bytes * location.zones.len() - zone_bytes * previous_count;
        }
        successors.push(
            effect.label.clone(),
            fingerprint,
            State { location: target, stored, recent_locations },
        );
    }

    /// Drops the location's world if no state can need it again.
    fn release_world(&mut self, id: LocationId) {
        let location = &mut self.locations[id.0 as usize];
        let is_known = |edges: &Option<Vec<Edge>>| {
            edges.as_ref().is_some_and(|edges| edges.iter().all(|edge| edge.effect.is_some()))
        };
        let [free_edges, fault_edges] = &location.edges;
        let needs_faults = location.min_fault_count < self.context.problem.max_faults;
        if location.world.is_some() && is_known(free_edges) && (!needs_faults || is_known(fault_edges)) {
            self.byte_count -= location.world.take().map_or(0, |world| estimate_world_bytes(&world));
        }
    }
}

/// Replaces the world's deadlines by placeholders. Returns the timers, and fills in the label's `sources`.
fn replace_deadlines(
    world: &mut CheckedWorld,
    min_idle_ms: Option<u64>,
    label: &mut Label,
) -> Vec<TimerKind> {
    // A request that cannot run and whose time has come needs no timer until it is enabled.
    let latencies: Vec<_> = world
        .list_targets()
        .map(|target| {
            let request = world.get_request(target);
            let max_ms = (MAX_LATENCY_MS + request.operation.get_jitter_ms()) as i64;
            let latency = Interval { min_ms: request.begins_iteration.into(), max_ms };
            (target, (request.ready_at_ms > 0 || world.is_enabled(target)).then_some(latency))
        })
        .collect();
    let (mut timers, mut automatic_deadlines) = (Vec::new(), Vec::new());
    world.map_deadlines(min_idle_ms, |timer, deadline_ms| {
        let (kind, latency) = match timer {
            Timer::Request(target) => match latencies.iter().find(|(other, _)| *other == target) {
                Some(&(_, Some(latency))) => (TimerKind::Request(target), latency),
                _ => return deadline_ms,
            },
            Timer::Automatic => {
                // Deadlines that are equal fire together.
                match automatic_deadlines.iter().find(|(other_ms, _)| *other_ms == deadline_ms) {
                    Some(&(_, placeholder_ms)) => return placeholder_ms,
                    None => {
                        automatic_deadlines.push((deadline_ms, FIRST_PLACEHOLDER_MS + timers.len() as u64))
                    }
                }
                (TimerKind::Automatic, Interval { min_ms: 0, max_ms: 0 })
            }
        };
        let is_placeholder = (FIRST_PLACEHOLDER_MS..FIRST_PLACEHOLDER_MS + (1 << 16)).contains(&deadline_ms);
        label.sources.push(match deadline_ms.wrapping_sub(FIRST_ARBITRARY_MS) {
            _ if is_placeholder => TimerSource::Kept((deadline_ms - FIRST_PLACEHOLDER_MS) as usize),
            position @ (0 | 1) => {
                label.arbitrary_timers[position as usize] = Some(timers.len());
                TimerSource::Started(Interval { min_ms: 1, max_ms: UNBOUNDED })
            }
            _ => {
                let duration_ms = deadline_ms.min(FIRST_ARBITRARY_MS) as i64;
                TimerSource::Started(Interval {
                    min_ms: duration_ms + latency.min_ms,
                    max_ms: duration_ms + latency.max_ms,
                })
            }
        });
        timers.push(kind);
        FIRST_PLACEHOLDER_MS + timers.len() as u64 - 1
    });
    for (target, _) in latencies.into_iter().filter(|(_, latency)| latency.is_some()) {
        let request = world.get_request_mut(target);
        request.operation.clear_jitter();
        request.begins_iteration = false;
    }
    timers
}

impl TransitionSystem for SymbolicSystem<'_> {
    type State = State;
    type Action = Rc<Label>;
    type Error = Interruption;

    fn start(&mut self, successors: &mut SymbolicSuccessors) -> Result<(), Interruption> {
        for world in self.context.create_initial_worlds() {
            let effect = self.complete_effect(world, Label::new(None, Choice::FireTimer), &[], false);
            let recent_locations = [LocationId(u32::MAX); _];
            let origin = Origin { zone: &Zone::new(), fired_timer: None, fault_count: 0, recent_locations };
            self.push_transition(&effect, origin, successors);
        }
        self.context.check()
    }

    fn expand(
        &mut self,
        state: &State,
        cost: Cost,
        successors: &mut SymbolicSuccessors,
    ) -> Result<(), Interruption> {
        let StoredZone { zone, fault_count, is_subsumed } = &*state.stored;
        if is_subsumed.get() && !successors.keeps_actions() {
            return Ok(());
        }
        let index = state.location.0 as usize;
        let timers = self.locations[index].timers.clone();
        let mut edges = self.locations[index].edges[cost as usize].take().unwrap_or_else(|| {
            let world =
                self.locations[index].world.as_ref().expect("a location with unknown edges has its world");
            let edges = self.list_edges(world, &timers, cost);
            self.byte_count += edges.capacity() * size_of::<Edge>();
            edges
        });
        // An event that can happen at any time is an additional timer without bounds.
        let with_free_timer = (cost == Cost::Fault).then(|| {
            let free_timer = TimerSource::Started(Interval { min_ms: 0, max_ms: UNBOUNDED });
            zone.advance(None, &Vec::from_iter((0..timers.len()).map(TimerSource::Kept).chain([free_timer])))
        });
        for edge in &mut edges {
            let (zone, fired_timer) = match (edge.trigger, &with_free_timer) {
                (None, Some(zone)) => (zone, timers.len()),
                (trigger, _) => (zone, trigger.expect("only a fault has no trigger")),
            };
            let fired_kind = timers.get(fired_timer).copied();
            let Some(zone) =
                zone.restrict_to_next(fired_timer, |other| timers[other].get_lead_ms(fired_kind))
            else {
                continue;
            };
            let effect = edge
                .effect
                .get_or_insert_with(|| self.compute_effect(state.location, edge.trigger, edge.choice).into());
            let fault_count = fault_count + u32::from(cost == Cost::Fault);
            let origin = Origin {
                zone: &zone,
                fired_timer: Some(fired_timer),
                fault_count,
                recent_locations: state.recent_locations,
            };
            self.push_transition(effect, origin, successors);
        }
        self.locations[index].edges[cost as usize] = Some(edges);
        self.release_world(state.location);
        self.context.check()
    }

    fn confirm_violation(&mut self, kind: &str, path: &[Rc<Label>]) -> Result<Option<Trace>, Interruption> {
        Ok(concretize_path(&self.context, path, kind))
    }

    fn estimate_bytes(&self) -> usize {
        self.byte_count + self.context.history.borrow().byte_count
    }

    fn estimate_state_bytes(state: &State) -> usize {
        state.stored.zone.count_bytes() / 2
    }
}
