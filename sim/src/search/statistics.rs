//! The totals of a search's runs.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::report::{Finding, Report, Verdict};

/// The totals of the runs. Its size depends on the names used, not on the number of runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunStatistics {
    /// The current run's index in the search, and its seed.
    index: u64,
    seed: u64,
    runs: u64,
    round_trips: u64,
    digest: u64,
    interrupted: bool,
    pub(super) shard: Option<String>,
    counts: BTreeMap<String, u64>,
    found: BTreeMap<String, FindingCount>,
    /// For each state that must be reachable, whether some run reached it.
    reachability: BTreeMap<&'static str, bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct FindingCount {
    runs: u64,
    /// The index and seed of the earliest run.
    first: (u64, u64),
}

/// Why a search is incomplete if no run reached a required state.
pub(crate) fn describe_unreached_state(name: &str) -> String {
    format!("no run reached `{name}`, so the rules may hold vacuously; check the model, or raise its bounds")
}

impl RunStatistics {
    pub(super) fn begin_run(&mut self, index: u64, seed: u64) {
        self.index = index;
        self.seed = seed;
        self.runs += 1;
    }

    pub(super) fn mark_interrupted(&mut self) {
        self.interrupted = true;
    }

    /// Records the current run's round trips and the hash of its steps. Call it once in each run.
    pub fn record_run(&mut self, round_trips: u64, digest: u64) {
        self.round_trips += round_trips;
        // A sum is the same in any order, and the shards' digests add up to the whole search's.
        self.digest = self.digest.wrapping_add(xxh3_64_with_seed(&digest.to_le_bytes(), self.seed));
    }

    /// Adds to a named count. Adding 0 makes the name appear in the report.
    pub fn add_count(&mut self, name: &str, amount: u64) {
        match self.counts.get_mut(name) {
            Some(count) => *count += amount,
            None => drop(self.counts.insert(name.to_owned(), amount)),
        }
    }

    /// Records that the current run broke this kind of rule. Call it once for each kind in a run.
    pub fn record_finding(&mut self, kind: &str) {
        self.merge_finding(kind, FindingCount { runs: 1, first: (self.index, self.seed) });
    }

    pub(crate) fn record_reachability(&mut self, name: &'static str, is_reached: bool) {
        *self.reachability.entry(name).or_default() |= is_reached;
    }

    /// Records that the current run was cancelled, so that it is not counted and the search is incomplete.
    pub fn cancel_run(&mut self) {
        self.runs -= 1;
        self.interrupted = true;
    }

    /// The report, with findings in the order of their first seeds and no examples yet.
    pub fn into_report(self, design: &str) -> Report {
        let mut found: Vec<(String, FindingCount)> = self.found.into_iter().collect();
        found.sort_by_key(|(_, found)| found.first);
        let incomplete_reason = match self.runs {
            _ if self.interrupted => Some("it was interrupted".to_owned()),
            0 => Some("it made no run; use at least as many runs as shards".to_owned()),
            _ => self
                .reachability
                .iter()
                .find(|(_, is_reached)| !**is_reached)
                .map(|(name, _)| describe_unreached_state(name)),
        };
        let verdict = match (found.is_empty(), incomplete_reason.is_some()) {
            (false, _) => Verdict::Violated,
            (true, true) => Verdict::Incomplete,
            (true, false) => Verdict::Held,
        };
        let finding = |(kind, FindingCount { runs, first })| Finding {
            kind,
            runs,
            seed: first.1,
            ..Finding::default()
        };
        Report {
            design: design.to_owned(),
            verdict,
            runs: self.runs,
            round_trips: self.round_trips,
            counts: self.counts,
            digest: self.digest,
            findings: found.into_iter().map(finding).collect(),
            incomplete_reason,
            shard: self.shard,
            ..Report::default()
        }
    }

    fn merge_finding(&mut self, kind: &str, more: FindingCount) {
        match self.found.get_mut(kind) {
            Some(found) => {
                *found = FindingCount { runs: found.runs + more.runs, first: found.first.min(more.first) }
            }
            None => drop(self.found.insert(kind.to_owned(), more)),
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.runs += other.runs;
        self.round_trips += other.round_trips;
        self.digest = self.digest.wrapping_add(other.digest);
        self.interrupted |= other.interrupted;
        other.reachability.iter().for_each(|(name, &is_reached)| self.record_reachability(name, is_reached));
        other.counts.iter().for_each(|(name, &amount)| self.add_count(name, amount));
        other.found.iter().for_each(|(kind, &found)| self.merge_finding(kind, found));
    }
}
