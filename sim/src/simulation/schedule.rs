//! What varies from one run of a model to the next: the timing, and the faults.

use serde::{Deserialize, Serialize};

use crate::fault::{FaultKind, Faults};
use crate::model::Model;
use crate::search::Rng;
use crate::world::MAX_START_DELAY_MS;

/// Decides one run. The same model and schedule always give the same run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// Decides latencies, priorities and the workers' random numbers.
    pub seed: u64,
    /// Workers may start up to this many milliseconds late.
    pub stagger_ms: u64,
    /// The faults, in order.
    pub faults: Vec<PlannedFault>,
}

/// One fault of a [`Schedule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedFault {
    /// What goes wrong.
    pub kind: FaultKind,
    /// How many steps of real work pass between the previous fault and this one. Idle polling does not count.
    pub after: u64,
    /// Decides the details, such as how long a pause lasts.
    pub seed: u64,
}

impl Schedule {
    /// The schedule that a search runs for `seed`: a few faults, of some of the `allowed` kinds.
    pub fn random(seed: u64, allowed: Faults, model: &Model) -> Self {
        let mut rng = Rng::new(seed ^ 0xfa17);
        let kinds: Vec<FaultKind> = rng.choose_fault_subset(allowed).iter().collect();
        let count = rng.between(1, model.max_faults());
        let work = model.estimate_step_count();
        let plan = |_| {
            // Faults close together find what goes wrong during recovery.
            let after = if rng.one_in(4) { rng.below(12) } else { rng.below(work.div_ceil(count)) };
            Some(PlannedFault { kind: *rng.pick(&kinds)?, after, seed: rng.next_u64() })
        };
        let faults = (0..count).filter_map(plan).collect();
        Self { seed, stagger_ms: if rng.one_in(8) { MAX_START_DELAY_MS } else { 0 }, faults }
    }

    /// Removes all but the last `count` faults, which stay at their positions.
    pub(crate) fn keep_last_faults(&mut self, count: usize) {
        let removed = self.faults.drain(..self.faults.len().saturating_sub(count));
        let skipped_step_count: u64 = removed.map(|fault| fault.after).sum();
        if let Some(first) = self.faults.first_mut() {
            first.after += skipped_step_count;
        }
    }

    /// This schedule without one of its faults, for each of them. Later faults stay where they were.
    pub(crate) fn list_with_fewer_faults(&self) -> Vec<Self> {
        let mut position = 0;
        let mut locate = |fault: &PlannedFault| {
            position += fault.after;
            (position, *fault)
        };
        let located: Vec<_> = self.faults.iter().map(&mut locate).collect();
        let rebuild = |kept: Vec<(u64, PlannedFault)>| {
            let mut previous = 0;
            let space = |(position, fault)| PlannedFault {
                after: position - std::mem::replace(&mut previous, position),
                ..fault
            };
            Self { faults: kept.into_iter().map(space).collect(), ..*self }
        };
        crate::search::list_removals(&located).into_iter().map(rebuild).collect()
    }

    /// The same kinds of fault at other positions, with other timing. Variant 0 is the schedule itself,
    /// unless that has more faults than suit the model.
    pub(crate) fn build_variant(&self, number: u64, model: &Model) -> Self {
        let mut varied = self.clone();
        let mut rng = Rng::new(self.seed ^ number.rotate_left(32));
        if number > 0 {
            // A worker that starts late leaves out the polling that would clutter a story.
            (varied.seed, varied.stagger_ms) =
                (rng.next_u64(), if rng.one_in(2) { MAX_START_DELAY_MS } else { 0 });
        }
        if self.faults.len() as u64 > model.max_faults() {
            let kept = 0..rng.between(1, model.max_faults());
            varied.faults = kept.filter_map(|_| rng.pick(&self.faults).copied()).collect();
        }
        let spread = model.estimate_step_count().div_ceil(varied.faults.len().max(1) as u64);
        for fault in varied.faults.iter_mut().filter(|_| number > 3) {
            fault.after = if rng.one_in(3) { fault.after % spread } else { rng.below(spread) };
            fault.seed = if rng.one_in(2) { fault.seed } else { rng.next_u64() };
        }
        varied
    }
}

impl Model {
    fn max_faults(&self) -> u64 {
        4 + self.inputs as u64 / 50
    }

    /// An estimate of how many steps of real work a run has, over which faults are spread.
    fn estimate_step_count(&self) -> u64 {
        let processes: usize = self.roles.iter().map(|role| role.count).sum();
        12 * if self.inputs > 0 { self.inputs } else { processes.max(1) } as u64
    }
}
