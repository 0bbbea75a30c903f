//! What the runs of a hunt have covered, in a form that does not depend on the number of jobs.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use redouble_sim::search::CancellationToken;

use super::case::RunResult;
use crate::plan::Plan;
use crate::scheduler::quote_output;

/// A run avoids the schedules of all earlier generations. The runs of one generation may overlap in time.
const GENERATION_SIZE: u64 = 8;
const CANCELLATION_POLL_PERIOD: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct CoverageState {
    /// The earliest generation that had each signature.
    pub signatures: HashMap<u64, u64>,
    pub positions: HashSet<usize>,
    unfinished_ordinals: BTreeSet<u64>,
    next_ordinal: u64,
    is_closed: bool,
    has_written: bool,
    /// The workers that have connected in no run so far, or `None` before the first.
    unconnected_workers: Option<BTreeMap<usize, String>>,
    uncontrolled_reasons: BTreeSet<String>,
}

#[derive(Default)]
pub struct Coverage {
    pub state: Mutex<CoverageState>,
    run_finished: Condvar,
}

impl CoverageState {
    pub fn record_run(&mut self, result: &RunResult) {
        self.has_written |= result.has_written();
        self.uncontrolled_reasons.extend(result.uncontrolled_reason.as_deref().map(str::to_owned));
        let unconnected = self.unconnected_workers.get_or_insert_with(|| result.unconnected_workers.clone());
        unconnected.retain(|worker, _| result.unconnected_workers.contains_key(worker));
    }

    /// Why the runs are no evidence although none failed, with the remedy.
    pub fn list_gaps(&self, plan: &Plan) -> Vec<String> {
        let mut gaps: Vec<String> = self.uncontrolled_reasons.iter().cloned().collect();
        if let Some((&worker, output)) = self.unconnected_workers.as_ref().and_then(BTreeMap::first_key_value)
        {
            let (line, output) = (plan.workers[worker].program.line, quote_output(output));
            gaps.push(format!(
                "worker {worker} (line {line}) never connected, so it was not tested; a worker must use REDIS_URL, or \
                 REDIS_HOST and REDIS_PORT, or a gate{output}"
            ));
        }
        if !self.has_written {
            gaps.push("no worker wrote anything, so nothing was tested; check that the workers read the queue that `setup` fills".into());
        }
        gaps
    }
}

impl Coverage {
    /// Whether a run of an earlier generation than that of the `ordinal`-th run had `signature`. It waits for those runs.
    pub fn is_covered(&self, ordinal: u64, signature: u64, stop: &CancellationToken) -> bool {
        let generation = ordinal / GENERATION_SIZE;
        let mut state = self.state.lock().expect("no holder panics");
        while state.unfinished_ordinals.first().copied().unwrap_or(state.next_ordinal)
            < generation * GENERATION_SIZE
            && !state.is_closed
            && !stop.is_cancelled()
        {
            state =
                self.run_finished.wait_timeout(state, CANCELLATION_POLL_PERIOD).expect("no holder panics").0;
        }
        state.signatures.get(&signature).is_some_and(|&earliest| earliest < generation)
    }

    /// Records the `ordinal`-th run of this shard. `position` is the single fault that it was to inject.
    pub fn record_run(&self, ordinal: u64, position: Option<usize>, result: &RunResult) {
        let mut state = self.state.lock().expect("no holder panics");
        state.record_run(result);
        state.positions.extend(position.filter(|_| !result.injected_faults.is_empty()));
        match state.signatures.entry(result.compute_signature()) {
            Entry::Occupied(mut entry) => *entry.get_mut() = *entry.get().min(&(ordinal / GENERATION_SIZE)),
            Entry::Vacant(entry) => drop(entry.insert(ordinal / GENERATION_SIZE)),
        }
        let skipped = state.next_ordinal..ordinal;
        state.unfinished_ordinals.extend(skipped);
        state.unfinished_ordinals.remove(&ordinal);
        state.next_ordinal = state.next_ordinal.max(ordinal + 1);
        self.run_finished.notify_all();
    }

    /// Notes that the search is ending, so that some runs will never finish.
    pub fn close(&self) {
        self.state.lock().expect("no holder panics").is_closed = true;
        self.run_finished.notify_all();
    }
}
