//! Exhaustive search: every reachable state of a bounded model, with the same workers, engine and database.

mod random_search;
mod timed;
mod untimed;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::fault::Faults;
use crate::model::{Abstraction, Case, Model};
use crate::report::{Bounds, Report, Verdict};
use crate::runtime::capture_panics;
use crate::search::exhaustive::{ExhaustiveSearch, Exploration, Progress, StopReason};
use crate::search::{CancellationToken, Search, describe_unreached_state};
use crate::world::NEVER_ENDS;
use random_search::RandomSearch;

const MAX_PROCESSES: usize = 27;
const MAX_RANDOM_BOUND: u64 = 16;
/// An iteration with more responses than this is assumed to be an endless loop.
const MAX_HISTORY_LENGTH: usize = 2000;
/// How many more states the timed search visits for other or shorter counterexamples, once it has one.
const MAX_STATES_AFTER_VIOLATION: u32 = 30_000;
/// How many states the untimed search visits for other kinds of finding, if a random run has found one.
const MAX_UNTIMED_STATES_AFTER_VIOLATION: u32 = 300_000;

const UNBOUNDED_ITERATION: &str =
    "a worker had more than 2,000 responses in one iteration; loop with Model::workers or Io::retry";
const ENDLESS_SCRIPT: &str =
    "a script was stopped before its end; make it terminate, or raise the time limit";
const OUTSIDE_STATE: &str = "a worker acts differently after the same responses; take all of its state, time and randomness from its Io";

/// The ways in which a [`Proof`] avoids work. They change no verdict, and can be turned off to test that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reductions {
    /// Under [`Abstraction::Untimed`], merges states that differ only in which equal worker is which, or in the
    /// values of names, tokens and stream ids.
    pub symmetry: bool,
    /// Lets workers forget what they have summarised. Under [`Abstraction::Untimed`], also caches each step's effect.
    pub memoisation: bool,
    /// Skips steps and faults that are equivalent to others.
    pub partial_order: bool,
    /// Skips a state if another differs only in having a superset of its timings.
    pub subsumption: bool,
    /// First tries a superset of all timings, and repeats the search without it if that reaches a violation.
    pub widening: bool,
    /// Omits from the states what the engine's access log shows that nothing reads, such as the order of a set.
    pub unread_state: bool,
}

impl Reductions {
    /// All of them, which is the default.
    pub const ALL: Self = Self {
        symmetry: true,
        memoisation: true,
        partial_order: true,
        subsumption: true,
        widening: true,
        unread_state: true,
    };
    /// None of them.
    pub const NONE: Self = Self {
        symmetry: false,
        memoisation: false,
        partial_order: false,
        subsumption: false,
        widening: false,
        unread_state: false,
    };
}

/// An exhaustive search.
///
/// Its [`Report`] has a [`ProofSummary`](crate::report::ProofSummary), and its digest is of the final outcomes.
#[derive(Clone, Debug)]
pub struct Proof {
    /// The kinds of fault that may happen.
    pub faults: Faults,
    /// How many faults one run may have.
    pub max_faults: u32,
    /// How many threads to use under [`Abstraction::Untimed`]. The timed search uses one.
    pub jobs: usize,
    /// The memory limit. The default is 2 GiB.
    pub max_bytes: usize,
    /// Measures the memory that counts toward `max_bytes`. By default the search estimates its own.
    pub measure_memory: Option<fn() -> usize>,
    /// The time limit.
    pub max_time: Option<Duration>,
    /// Ends the search early.
    pub stop: CancellationToken,
    /// The reductions to use.
    pub reductions: Reductions,
    /// Whether to use the abstraction that [`Model::assume`] names.
    pub uses_abstraction: bool,
    /// Whether to make a few random runs too, which test the assumptions.
    pub has_cross_check: bool,
}

/// What a search is to prove.
struct Problem<'a> {
    model: &'a Model,
    /// The model's description, for a trace.
    case: serde_json::Value,
    proof: &'a Proof,
    max_faults: u32,
}

/// Why a search cannot continue.
#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error("the states omit something that a worker reads")]
    Refinement,
    #[error("{0}")]
    Unsupported(String),
}

#[derive(Default)]
struct SearchResult {
    exploration: Exploration<Interruption>,
    assumptions: Vec<String>,
    /// Something that the search continued past, but did not cover.
    uncovered_reason: Option<String>,
    reached_states: BTreeSet<&'static str>,
}

impl SearchResult {
    fn unsupported(reason: String) -> Self {
        Self { uncovered_reason: Some(reason), ..Self::default() }
    }
}

impl Proof {
    /// A search with up to `max_faults` faults of these kinds.
    pub fn new(faults: impl Into<Faults>, max_faults: u32) -> Self {
        let Search { jobs, stop, .. } = Search::default();
        Self {
            faults: faults.into(),
            max_faults,
            jobs,
            max_bytes: 2 << 30,
            measure_memory: None,
            max_time: None,
            stop,
            reductions: Reductions::ALL,
            uses_abstraction: true,
            has_cross_check: true,
        }
    }

    /// Searches a model.
    pub fn run(&self, case: &impl Case) -> Report {
        self.run_with_progress(case, |_, _| {})
    }

    /// Searches a model, for a `#[test]`, and prints the bounds and assumptions of the proof.
    ///
    /// # Panics
    /// With a counterexample if there is one, or with the reason why the search is incomplete.
    #[track_caller]
    pub fn check(&self, case: &impl Case) -> Report {
        let report = self.run(case);
        let (name, summary) = (&report.design, report.proof.clone().unwrap_or_default());
        if let Some(example) = report.findings.iter().find_map(|finding| finding.example.as_ref()) {
            panic!("{name} has a counterexample:\n{}", example.story);
        }
        let reason = report.incomplete_reason.as_deref().unwrap_or_default();
        assert!(report.verdict == Verdict::Proved, "{name} is not proved: {reason}\n{summary}");
        println!("{name}: proved, in {} states.\n{summary}", report.states);
        report
    }

    /// Searches a model, and calls `progress` with the number of states so far and how many faults the latest need.
    pub fn run_with_progress(&self, case: &impl Case, progress: impl Fn(u64, u32) + Sync) -> Report {
        capture_panics();
        let model = case.model();
        let max_faults = if self.faults.is_empty() { 0 } else { self.max_faults };
        let problem = Problem { model: &model, case: case.to_json(), proof: self, max_faults };
        let progress = &mut |status: Progress| progress(status.state_count, status.fault_count);
        let SearchResult { mut exploration, assumptions, uncovered_reason, reached_states } =
            self.explore(&problem, progress);

        let unreached_state = model.required_states.iter().find(|name| !reached_states.contains(*name));
        let is_violated = exploration.counterexamples.values().any(Option::is_some);
        let is_too_large =
            matches!(exploration.stop_reason, Some(StopReason::MemoryLimit(_) | StopReason::TimeLimit(_)));
        if let Some(reason) = uncovered_reason.filter(|_| !is_too_large) {
            exploration.faults_covered = None;
            exploration.stop_reason = Some(StopReason::System(Interruption::Unsupported(reason)));
        } else if let Some(name) =
            unreached_state.filter(|_| !is_violated && exploration.stop_reason.is_none())
        {
            exploration.stop_reason =
                Some(StopReason::System(Interruption::Unsupported(describe_unreached_state(name))));
        }
        let processes = model.roles.iter().map(|role| (role.name.into(), role.count)).collect();
        let bounds = Bounds { processes, inputs: model.inputs, faults: self.faults, max_faults };
        let mut report = exploration.into_report(&model.name, bounds, assumptions);
        if let Some(reason) =
            report.incomplete_reason.as_mut().filter(|_| is_too_large && model.abstraction.is_none())
        {
            reason.push_str(", shorten Model::run_for, or opt into Abstraction::Untimed");
        }
        report
    }

    fn explore(&self, problem: &Problem, progress: &mut dyn FnMut(Progress)) -> SearchResult {
        let process_count = problem.model.list_process_slots().len();
        if process_count > MAX_PROCESSES {
            return SearchResult::unsupported(format!(
                "the model has {process_count} processes, and a proof supports {MAX_PROCESSES}; use fewer"
            ));
        }
        let mut search = ExhaustiveSearch {
            max_bytes: self.max_bytes,
            measure_memory: self.measure_memory,
            max_time: self.max_time,
            stop: self.stop.clone(),
            ..ExhaustiveSearch::new(problem.max_faults)
        };
        let mut random_search = RandomSearch::new(problem, search.clone());
        if self.has_cross_check {
            random_search.run_cross_check();
        }
        if random_search.is_nondeterministic {
            return SearchResult::unsupported(OUTSIDE_STATE.to_owned());
        }
        if self.uses_abstraction && problem.model.abstraction == Some(Abstraction::Untimed) {
            let max_states = if random_search.has_violations() {
                MAX_UNTIMED_STATES_AFTER_VIOLATION
            } else {
                search.max_states
            };
            let mut result =
                untimed::explore(problem, &ExhaustiveSearch { max_states, ..search.clone() }, progress);
            let counterexamples = &mut result.exploration.counterexamples;
            // A process that has not finished when other work becomes impossible is not a finding of its own.
            if counterexamples.len() > 1 {
                counterexamples.remove(NEVER_ENDS);
            }
            random_search.find_kinds(counterexamples.keys());
            if counterexamples.is_empty() || random_search.has_violations() {
                random_search.add_counterexamples(&mut result.exploration);
                return result;
            }
            // The abstraction reached a violation that random runs did not, so the timed search decides.
        }
        search.max_states_after_violation = MAX_STATES_AFTER_VIOLATION;
        if random_search.has_violations() {
            search.max_states = MAX_STATES_AFTER_VIOLATION;
        }
        let mut result = timed::explore(problem, &search, &random_search.reached_states, progress);
        random_search.add_counterexamples(&mut result.exploration);
        result
    }
}
