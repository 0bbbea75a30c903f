//! The result of an exhaustive search, and its verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::report::{Bounds, Finding, ProofSummary, Report, ScheduleCount, Trace, Verdict};

/// Why a search ended before it had visited every state.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StopReason<Error> {
    /// The system returned an error.
    #[error("{0}")]
    System(Error),
    /// The search was cancelled.
    #[error("it was interrupted")]
    Cancelled,
    /// The time limit was reached.
    #[error("it reached its time limit of {0:?}; raise it or lower the bounds")]
    TimeLimit(Duration),
    /// The memory limit, in bytes, was reached.
    #[error("it reached its memory limit of {} MB; raise it or lower the bounds", .0 >> 20)]
    MemoryLimit(usize),
    /// The limit on states was reached.
    #[error("it reached its limit of {0} states; lower the bounds")]
    StateLimit(u32),
    /// A state had too many transitions to store.
    #[error("a state has more than 65,534 transitions; lower the bounds")]
    FanoutLimit,
    /// Expanding a state again gave other transitions.
    #[error("a state had different transitions when it was expanded again; make the workers deterministic")]
    Nondeterminism,
    /// The search had a counterexample and did not continue.
    #[error("it stopped after a counterexample, so other kinds of finding may exist")]
    Violation,
}

/// What an exhaustive search covered and found.
#[derive(Debug)]
pub struct Exploration<Error> {
    /// The number of distinct states.
    pub state_count: u64,
    /// The number of transitions.
    pub transition_count: u64,
    /// The number of paths to states with no free transition, if they were counted and the search finished.
    pub schedule_count: Option<ScheduleCount>,
    /// The hashes of the final outcomes.
    pub outcomes: BTreeSet<u64>,
    /// Each kind of violation that was reached, with its trace if a path to it was confirmed.
    pub counterexamples: BTreeMap<String, Option<Trace>>,
    /// Every state that needs at most this many faults was expanded.
    pub faults_covered: Option<u32>,
    /// The peak memory.
    pub peak_bytes: usize,
    /// Why it ended early.
    pub stop_reason: Option<StopReason<Error>>,
}

impl<Error> Default for Exploration<Error> {
    fn default() -> Self {
        Self {
            state_count: 0,
            transition_count: 0,
            schedule_count: None,
            outcomes: BTreeSet::new(),
            counterexamples: BTreeMap::new(),
            faults_covered: None,
            peak_bytes: 0,
            stop_reason: None,
        }
    }
}

impl<Error: fmt::Display> Exploration<Error> {
    /// The report. Its verdict is `proved` only if the search finished and reached no violation, confirmed or not.
    pub fn into_report(self, design: &str, bounds: Bounds, assumptions: Vec<String>) -> Report {
        let (mut findings, mut unconfirmed_kinds) = (Vec::new(), Vec::new());
        for (kind, counterexample) in self.counterexamples {
            match counterexample {
                Some(trace) => {
                    let mut finding = Finding { kind, runs: 1, ..Finding::default() };
                    finding.set_counterexample(trace);
                    findings.push(finding);
                }
                None => unconfirmed_kinds.push(kind),
            }
        }
        findings.sort_by_key(|finding| (finding.faults, finding.steps));
        let unconfirmed_reason = (!unconfirmed_kinds.is_empty()).then(|| {
            format!("it reached {} only on paths that did not replay", unconfirmed_kinds.join(" and "))
        });
        let incomplete_reason = self.stop_reason.map(|reason| reason.to_string()).or(unconfirmed_reason);
        let verdict = match incomplete_reason {
            _ if !findings.is_empty() => Verdict::Violated,
            Some(_) => Verdict::Incomplete,
            None => Verdict::Proved,
        };
        let summary = ProofSummary {
            bounds,
            assumptions,
            collision_chance: ((self.state_count as f64).powi(2) / 2f64.powi(65)).min(1.0),
            steps: self.transition_count,
            schedules: self.schedule_count,
            outcomes: self.outcomes.len(),
            faults_covered: self.faults_covered,
            memory_mb: self.peak_bytes >> 20,
            sale: None,
        };
        Report {
            design: design.to_owned(),
            verdict,
            states: self.state_count,
            digest: self.outcomes.iter().fold(0, |sum, outcome| outcome.wrapping_add(sum)),
            findings,
            incomplete_reason,
            proof: Some(summary),
            ..Report::default()
        }
    }
}
