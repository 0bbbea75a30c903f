//! Random runs within a proof's bounds.
//!
//! They test the assumptions that the exhaustive search cannot check, find violations that lie too deep for a
//! breadth-first search, and give a timed counterexample for what the untimed search reaches. They never contribute
//! to the verdict `proved`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Interruption, Problem};
use crate::model::{Case, Model};
use crate::search::exhaustive::{ExhaustiveSearch, Exploration, StopReason};
use crate::simulation::{Schedule, Scheduler, minimize};
use crate::world::{RunOptions, World};

#[derive(Clone, Copy)]
struct Budget {
    run_count: u64,
    round_trips: u64,
}

const CROSS_CHECK_BUDGET: Budget = Budget { run_count: 300, round_trips: 50_000 };
const COUNTEREXAMPLE_BUDGET: Budget = Budget { run_count: 10_000, round_trips: 2_000_000 };
/// Once one kind has occurred, the verdict is known.
const FURTHER_KINDS_BUDGET: Budget = Budget { run_count: 2000, round_trips: 400_000 };
const SHRINK_ROUND_TRIPS: u64 = 15_000;

pub(super) struct RandomSearch<'a> {
    problem: &'a Problem<'a>,
    limits: ExhaustiveSearch,
    next_seed: u64,
    round_trips: u64,
    /// For each kind of violation, the schedule with the fewest faults.
    failing_schedules: BTreeMap<&'static str, Schedule>,
    pub reached_states: BTreeSet<&'static str>,
    pub is_nondeterministic: bool,
}

/// A proof's case. Shrinking keeps its size.
#[derive(Clone)]
struct FixedCase<'a>(&'a Model, &'a serde_json::Value);

impl Case for FixedCase<'_> {
    fn model(&self) -> Model {
        self.0.clone()
    }

    fn smaller(&self) -> Vec<Self> {
        Vec::new()
    }

    fn to_json(&self) -> serde_json::Value {
        self.1.clone()
    }
}

impl<'a> RandomSearch<'a> {
    pub fn new(problem: &'a Problem<'a>, limits: ExhaustiveSearch) -> Self {
        let (failing_schedules, reached_states) = Default::default();
        Self {
            problem,
            limits,
            next_seed: 0,
            round_trips: 0,
            failing_schedules,
            reached_states,
            is_nondeterministic: false,
        }
    }

    /// Makes a few runs, each twice.
    pub fn run_cross_check(&mut self) {
        while self.has_budget(CROSS_CHECK_BUDGET)
            && !self.is_nondeterministic
            && !self.limits.is_out_of_time()
        {
            let digests = [self.run_seed(self.next_seed), self.run_seed(self.next_seed)];
            self.is_nondeterministic = matches!(digests, [Some(first), Some(second)] if first != second);
            self.next_seed += 1;
        }
    }

    /// Makes runs until each of `kinds` has occurred, or the budget is used.
    pub fn find_kinds<'k>(&mut self, kinds: impl Iterator<Item = &'k String> + Clone) {
        while self.has_budget(if self.has_violations() {
            FURTHER_KINDS_BUDGET
        } else {
            COUNTEREXAMPLE_BUDGET
        }) && kinds.clone().any(|kind| !self.failing_schedules.contains_key(kind.as_str()))
        {
            self.run_seed(self.next_seed);
            self.next_seed += 1;
        }
    }

    fn has_budget(&self, budget: Budget) -> bool {
        self.next_seed < budget.run_count
            && self.round_trips < budget.round_trips
            && !self.limits.stop.is_cancelled()
    }

    /// Returns the run's digest, unless it was cancelled.
    fn run_seed(&mut self, seed: u64) -> Option<u64> {
        let Problem { model, proof, max_faults, .. } = *self.problem;
        let mut schedule = Schedule::random(seed, proof.faults, model);
        // One run in four has fewer faults than the bound allows.
        let fault_count =
            if seed.is_multiple_of(4) { seed / 4 % u64::from(max_faults.max(1)) } else { max_faults.into() };
        schedule.keep_last_faults(fault_count as usize);
        // The positions are a guess at the length of a run, which can be much shorter.
        schedule.faults.iter_mut().for_each(|fault| fault.after >>= seed % 3 * 2);
        let slots = model.list_process_slots();
        let mut world = World::start_live(model, &slots, RunOptions::unrecorded(seed));
        let limits = self.limits.clone();
        world.engine.set_script_interrupt(Some(std::sync::Arc::new(move || limits.is_out_of_time())));
        let has_finished = Scheduler::run(&mut world, &schedule, None, &self.limits.stop);
        self.round_trips += world.round_trips + world.now / 1000 + 1;
        if !has_finished || world.engine.take_script_abort().is_some() {
            self.round_trips = u64::MAX / 2;
            return None;
        }
        self.reached_states.extend(&world.observations.reached_states);
        for violation in &world.observations.violations {
            let known = self.failing_schedules.entry(violation.kind).or_insert_with(|| schedule.clone());
            if schedule.faults.len() < known.faults.len() {
                *known = schedule.clone();
            }
        }
        Some(world.digest)
    }

    pub fn has_violations(&self) -> bool {
        !self.failing_schedules.is_empty()
    }

    /// Adds a trace for each kind of violation that has none.
    pub fn add_counterexamples(self, exploration: &mut Exploration<Interruption>) {
        if self.has_violations() && matches!(exploration.stop_reason, Some(StopReason::StateLimit(_))) {
            exploration.stop_reason = Some(StopReason::Violation);
        }
        let case = FixedCase(self.problem.model, &self.problem.case);
        for (kind, schedule) in self.failing_schedules {
            let shrink = || minimize(case.clone(), schedule, kind, SHRINK_ROUND_TRIPS, &self.limits.stop);
            exploration.counterexamples.entry(kind.to_owned()).or_default().get_or_insert_with(shrink);
        }
    }
}
