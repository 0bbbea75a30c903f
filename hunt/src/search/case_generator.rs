//! Which case each run of a hunt tries: the baseline, the barriers, the single faults, and then longer runs.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use redouble_sim::fault::FaultKind::{self, Crash, Delay, Failover, LostReply, Partition, Pause, Term};
use redouble_sim::fault::Faults;
use redouble_sim::report::StepKind;
use redouble_sim::search::Rng;

use super::case::{Case, ExecutedRequest, Fault, Latency, Order, RecoveryFault};
use super::run::LEASE_OVERRUN_MS;
use super::sweep::{PLACEMENTS, SingleFault, Sweep};
use crate::plan::Plan;

/// One run in this many has no fault and a random order.
const SHUFFLE_PERIOD: u64 = 5;
/// How many barriers are tried before the first fault.
const EARLY_BARRIER_COUNT: usize = 2;
/// The faults that may follow another, and at how many writes of a recovery they are tried.
const RECOVERY_FAULT_KINDS: [FaultKind; 3] = [Crash, LostReply, Term];
const RECOVERY_WRITE_COUNT: u64 = 3;
const MAX_FAULTS: u64 = 3;
/// The workers' random numbers and the start time change once in this many runs, which costs their snapshots.
const RUNS_PER_RANDOM_SEED: u64 = 64;

/// What the run with a given index does.
enum Slot<'a> {
    Fixed(&'a Case),
    Single(&'a SingleFault),
    Pair(usize),
    Random { has_faults: bool },
}

pub struct CaseGenerator<'a> {
    plan: &'a Plan,
    baseline: &'a Case,
    requests: &'a [ExecutedRequest],
    pub sweep: Sweep,
    /// The first cases, which have no fault.
    fixed_cases: Vec<Case>,
    barrier_patterns: Vec<&'a str>,
    /// The indexes of the requests that are not idle polling.
    targets: Vec<usize>,
    baseline_writes: Arc<BTreeSet<Arc<str>>>,
    max_pause_ms: u64,
    /// Whether the workers read random numbers, so that other seeds may matter.
    varies_random_seed: bool,
}

/// The writes that follow a read of the same key, or of a gate. If every worker waits there for the others, all of
/// them have read before any writes.
fn find_barrier_patterns(requests: &[ExecutedRequest]) -> Vec<&str> {
    let (mut reads, mut writes) = (HashSet::new(), Vec::new());
    for executed in requests {
        let Some(response) = &executed.response else { continue };
        let gate = (executed.request.kind != StepKind::Redis).then_some(None);
        let resources = response.read_keys.iter().map(Some).chain(gate).map(|key| (executed.actor, key));
        if !response.has_written {
            reads.extend(resources);
        } else if resources.filter(|resource| reads.remove(resource)).count() > 0
            && !executed.request.pattern.contains("POP")
        {
            writes.push(executed);
        }
    }
    writes.sort_by_key(|executed| !executed.is_work);
    let mut seen = HashSet::new();
    writes
        .into_iter()
        .map(|executed| &*executed.request.pattern)
        .filter(|&pattern| seen.insert(pattern))
        .collect()
}

impl<'a> CaseGenerator<'a> {
    pub fn new(
        plan: &'a Plan,
        baseline: &'a Case,
        requests: &'a [ExecutedRequest],
        run_count: u64,
        varies_random_seed: bool,
    ) -> Self {
        let max_pause_ms = plan.get_max_pause_ms(baseline.longest_lease_ms);
        let sweep = Sweep::new(plan, requests, max_pause_ms, run_count.min(usize::MAX as u64) as usize);
        let barrier_patterns = find_barrier_patterns(requests);
        let create_barrier_case =
            |pattern: &&str| Case { barrier_pattern: Some((*pattern).to_owned()), ..baseline.clone() };
        let barrier_cases = barrier_patterns.iter().take(EARLY_BARRIER_COUNT).map(create_barrier_case);
        let writes = requests.iter().filter(|executed| executed.has_changed_data());
        Self {
            plan,
            baseline,
            requests,
            fixed_cases: [baseline.clone()].into_iter().chain(barrier_cases).collect(),
            targets: (0..requests.len()).filter(|&index| !sweep.is_idle(index)).collect(),
            baseline_writes: Arc::new(writes.map(|executed| executed.request.pattern.clone()).collect()),
            sweep,
            barrier_patterns,
            max_pause_ms,
            varies_random_seed,
        }
    }

    fn get_slot(&self, index: u64) -> Slot<'_> {
        if let Some(case) = self.fixed_cases.get(index as usize) {
            return Slot::Fixed(case);
        }
        let index = index - self.fixed_cases.len() as u64 + 1;
        if index.is_multiple_of(SHUFFLE_PERIOD) {
            return Slot::Random { has_faults: false };
        }
        let (fault_run_index, likely_count) =
            ((index - 1 - index / SHUFFLE_PERIOD) as usize, self.sweep.likely_count);
        // After the likely single faults, three kinds of run take turns.
        let (single_index, pair_index) =
            match fault_run_index.checked_sub(likely_count).map(|rest| (rest % 3, rest / 3)) {
                None => (Some(fault_run_index), None),
                Some((0, round)) => (None, Some(round)),
                Some((1, round)) => (Some(likely_count + round), None),
                Some(_) => (None, None),
            };
        let single =
            single_index.and_then(|single_index| self.sweep.faults.get(single_index)).map(Slot::Single);
        single.or(pair_index.map(Slot::Pair)).unwrap_or(Slot::Random { has_faults: true })
    }

    /// The position that the run with this index tries, if it has a single fault.
    pub fn get_position(&self, index: u64) -> Option<usize> {
        if let Slot::Single(single) = self.get_slot(index) { Some(single.position) } else { None }
    }

    /// Whether another `seed` gives the run with this index another case.
    pub fn is_random(&self, index: u64) -> bool {
        matches!(self.get_slot(index), Slot::Random { .. } | Slot::Pair(_))
    }

    pub fn create_case(&self, index: u64, seed: u64) -> Case {
        match self.get_slot(index) {
            Slot::Fixed(case) => case.clone(),
            Slot::Single(single) => Case { faults: vec![single.fault.clone()], ..self.baseline.clone() },
            Slot::Pair(pair_index) => self
                .create_pair_case(pair_index, seed)
                .unwrap_or_else(|| self.create_random_case(index, seed, MAX_FAULTS)),
            // The first of these shows whatever depends on requests being slow.
            Slot::Random { .. } if index + 1 == self.fixed_cases.len() as u64 + SHUFFLE_PERIOD => {
                Case { latency: Latency::Maximum, ..self.baseline.clone() }
            }
            Slot::Random { has_faults } => {
                self.create_random_case(index, seed, if has_faults { MAX_FAULTS } else { 0 })
            }
        }
    }

    /// Recovery code does not run in the baseline, so no position leads to it. A pair repeats a single fault with a
    /// second that waits for that code.
    fn create_pair_case(&self, pair_index: usize, seed: u64) -> Option<Case> {
        let singles = &self.sweep.faults[..self.sweep.likely_count.min(self.sweep.faults.len())];
        let kinds = RECOVERY_FAULT_KINDS.into_iter().filter(|&kind| self.plan.faults.contains(kind));
        let mut seconds = kinds.flat_map(|kind| (0..RECOVERY_WRITE_COUNT).map(move |skip| (kind, skip)));
        let (kind, skip) = seconds.nth(pair_index.checked_div(singles.len())?)?;
        let recovery_fault =
            Some(RecoveryFault { kind, baseline_patterns: self.baseline_writes.clone(), skip });
        let faults = vec![singles[pair_index % singles.len()].fault.clone()];
        Some(Case { seed, order: Order::Uniform, faults, recovery_fault, ..self.baseline.clone() })
    }

    pub fn create_random_case(&self, index: u64, seed: u64, max_faults: u64) -> Case {
        let mut rng = Rng::new(seed);
        let step_count = (self.targets.len() as u64).clamp(4, 200);
        let order = if rng.one_in(2) { Order::Uniform } else { Order::Priority(step_count) };
        let latency = if rng.one_in(2) {
            Latency::Random
        } else if rng.one_in(8) {
            Latency::Maximum
        } else {
            Latency::Zero
        };
        let all_kinds = self
            .plan
            .workers
            .iter()
            .filter_map(|worker| worker.faults)
            .flat_map(Faults::iter)
            .fold(self.plan.faults, Faults::with);
        let kinds = rng.choose_fault_subset(all_kinds);
        let fault_count = if max_faults == 0 { 0 } else { rng.between(1, max_faults) };
        let write = rng
            .pick(&self.targets)
            .map(|&target| &self.requests[target])
            .filter(|executed| executed.has_written());
        let barriers = [
            rng.pick(&self.barrier_patterns).copied(),
            write.map(|executed| &*executed.request.pattern),
            None,
        ];
        let case = Case {
            seed,
            order,
            latency,
            barrier_pattern: rng.pick(&barriers).copied().flatten().map(str::to_owned),
            abandons_requests: rng.one_in(3),
            faults: (0..fault_count).filter_map(|_| self.create_random_fault(&mut rng, kinds)).collect(),
            ..self.baseline.clone()
        };
        let generation = if self.varies_random_seed { index / RUNS_PER_RANDOM_SEED } else { 0 };
        case.with_random_seed(self.baseline.random_seed.wrapping_add(generation))
    }

    fn create_random_fault(&self, rng: &mut Rng, kinds: Faults) -> Option<Fault> {
        let draws = [*rng.pick(&self.targets)?, *rng.pick(&self.targets)?];
        let executed =
            &self.requests[draws.into_iter().min_by_key(|&index| self.sweep.request_ranks[index])?];
        let placements: Vec<_> = PLACEMENTS
            .into_iter()
            .filter(|placement| {
                kinds.contains(placement.kind) && placement.is_applicable(self.plan, executed)
            })
            .collect();
        let placement = *rng.pick(&placements)?;
        let deadline_ms = if placement.kind == Delay { executed.timeout_ms } else { None }
            .or(placement.get_lease_ms(executed));
        let duration_ms = match (placement.kind, deadline_ms, rng.below(3)) {
            (Failover, _, 0) => 1 << rng.below(12),
            // Few distinct durations make more of a run's steps known from earlier runs.
            (Pause | Partition | Delay, _, 0) => 25 << rng.below(8),
            (Pause | Partition | Delay, Some(deadline_ms), 1) => {
                deadline_ms + (LEASE_OVERRUN_MS >> (2 * rng.below(6)))
            }
            (Pause | Partition | Delay, ..) => self.max_pause_ms * rng.between(2, 8) / 8,
            _ => 0,
        };
        Some(placement.create_fault(executed, duration_ms.min(self.max_pause_ms)))
    }
}
