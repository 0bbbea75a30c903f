//! What decides a run, and what a run leaves behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redouble_sim::fault::FaultKind;
use redouble_sim::report::EventLog;
use redouble_sim::search::Rng;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::observer::build_event_log;
use crate::plan::Plan;
use crate::scheduler::{Action, ActorId, Event, Failure, FaultVariant, Request, Response};

/// 2026-01-01T00:00:00Z. A run starts on a whole second of the 300 days that follow.
const EARLIEST_START_MS: u64 = 1_767_225_600_000;
const START_RANGE_SECONDS: u64 = 300 * 86_400;

/// Everything that is chosen for one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// Decides the order of requests.
    pub seed: u64,
    /// Decides the random numbers of the workers and of Redis.
    #[serde(default)]
    pub random_seed: u64,
    /// The Unix time at which the run starts.
    #[serde(default = "get_default_start_ms")]
    pub start_ms: u64,
    pub order: Order,
    #[serde(default)]
    pub latency: Latency,
    /// Requests with this pattern wait for as long as any other can be executed.
    #[serde(rename = "meet_at")]
    pub barrier_pattern: Option<String>,
    /// Which of the plan's workers take part.
    pub workers: Vec<usize>,
    /// Those that never finish in a fault-free run, and so have a supervisor in production.
    #[serde(default, rename = "endless")]
    pub long_running_workers: Vec<usize>,
    /// The longest lease of a fault-free run.
    #[serde(default)]
    pub longest_lease_ms: u64,
    /// Whether an HTTP client gives up after a lost response.
    #[serde(default)]
    pub abandons_requests: bool,
    /// Whether `done` is asked only at the end of the run, as in a proof.
    #[serde(default)]
    pub ignores_early_done: bool,
    pub faults: Vec<Fault>,
    /// Never saved: once injected, it is one of `faults`.
    #[serde(skip)]
    pub recovery_fault: Option<RecoveryFault>,
}

fn get_default_start_ms() -> u64 {
    EARLIEST_START_MS
}

impl Case {
    /// All workers in turn, with no fault.
    pub fn create_baseline(plan: &Plan, seed: u64) -> Self {
        let case = Self {
            seed,
            random_seed: 0,
            start_ms: 0,
            order: Order::Turns,
            latency: Latency::Zero,
            barrier_pattern: None,
            workers: (0..plan.workers.len()).collect(),
            long_running_workers: Vec::new(),
            longest_lease_ms: 0,
            abandons_requests: false,
            ignores_early_done: false,
            faults: Vec::new(),
            recovery_fault: None,
        };
        case.with_random_seed(seed)
    }

    /// The same case with other random numbers, and the start time that follows from them.
    pub fn with_random_seed(self, random_seed: u64) -> Self {
        Self {
            random_seed,
            start_ms: EARLIEST_START_MS + Rng::new(random_seed).below(START_RANGE_SECONDS) * 1000,
            ..self
        }
    }

    /// The same case with only the faults that a run of it injected.
    pub fn narrow_to(self, result: &RunResult) -> Self {
        Self { faults: result.injected_faults.clone(), recovery_fault: None, ..self }
    }
}

/// A second fault, injected into the recovery from the first: after a write that the baseline never makes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecoveryFault {
    pub kind: FaultKind,
    pub baseline_patterns: Arc<BTreeSet<Arc<str>>>,
    /// How many other such writes go first.
    pub skip: u64,
}

/// How the next request is chosen, from the easiest to read to the hardest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// A worker, and within it a connection, continues for as long as it can.
    Sticky,
    /// Each worker in turn.
    Turns,
    Uniform,
    /// By priorities that change at a few of the first so many steps.
    Priority(u64),
    /// Each worker starts long after the one before.
    Staggered,
}

/// How long requests take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Latency {
    Zero,
    /// Each takes the full 10 ms.
    Maximum,
    /// Timers and other requests overtake requests and replies at random.
    Random,
    /// The clock advances 1 ms with each request of any worker, as in the traces of release 0.1.0.
    #[default]
    Serial,
}

/// A fault, addressed by its request's pattern and not by a step number, so that it survives shrinking.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    #[serde(rename = "shape")]
    pub request_pattern: String,
    /// How many requests with that pattern, from any worker, are executed first.
    pub skip: u64,
    /// Whether it comes after the request's effect.
    #[serde(rename = "after")]
    pub is_after_effect: bool,
    /// How long it lasts, or for a failover how long writes are not replicated.
    #[serde(rename = "length_ms")]
    pub duration_ms: u64,
    #[serde(default)]
    pub variant: FaultVariant,
}

/// Which actor's request, with which pattern, came next. In a trace it is a pair.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice(pub usize, pub Arc<str>);

/// The decisions of a run, which a replay repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub choices: Vec<Choice>,
    #[serde(default)]
    pub actions: Vec<Action>,
}

/// A request that took effect, with what is needed to place a fault at it.
#[derive(Clone, Debug)]
pub struct ExecutedRequest {
    pub actor: ActorId,
    pub request: Arc<Request>,
    /// `None` if it was never answered.
    pub response: Option<Arc<Response>>,
    /// How many requests with its pattern were executed before it.
    pub occurrence: u64,
    pub elapsed_ms: u64,
    /// Whether it concerns a gate, or a key that `setup` wrote. Before the first such write, workers only register.
    pub is_work: bool,
    /// How long the actor's lock had left before and after the request, if it held one.
    pub lease_before_ms: Option<u64>,
    pub lease_after_ms: Option<u64>,
    /// The time until the client would have given up waiting.
    pub timeout_ms: Option<u64>,
    pub has_pipelined_successor: bool,
    /// Whether the actor went on to wait for something other than a request.
    pub is_followed_by_wait: bool,
}

impl ExecutedRequest {
    pub fn has_written(&self) -> bool {
        self.response.as_ref().is_some_and(|response| response.has_written)
    }

    pub fn has_changed_data(&self) -> bool {
        self.response.as_ref().is_some_and(|response| response.has_changed_data)
    }
}

#[derive(Clone, Debug, Default)]
pub struct RunResult {
    pub failure: Option<Failure>,
    pub events: Vec<Event>,
    pub end_ms: u64,
    pub record: Record,
    pub requests: Vec<ExecutedRequest>,
    pub injected_faults: Vec<Fault>,
    pub counts: BTreeMap<&'static str, u64>,
    /// The workers that exited with 0 and did not start again.
    pub finished_workers: Vec<usize>,
    /// The workers that never connected, each with the end of its output.
    pub unconnected_workers: BTreeMap<usize, String>,
    pub longest_lease_ms: u64,
    /// Where a replay first left its record.
    pub divergence: Option<String>,
    pub uncontrolled_reason: Option<Arc<str>>,
}

impl RunResult {
    pub fn get_failure_kind(&self) -> Option<&str> {
        self.failure.as_ref().map(|failure| failure.kind.as_str())
    }

    pub fn has_written(&self) -> bool {
        self.requests.iter().any(ExecutedRequest::has_written)
    }

    pub fn compute_digest(&self) -> u64 {
        let add = |hash: u64, Choice(actor, pattern): &Choice| {
            xxh3_64_with_seed(pattern.as_bytes(), hash ^ *actor as u64)
        };
        self.record.choices.iter().fold(0, add)
    }

    /// A hash that two runs share if each actor sent and received the same, whatever the order between actors.
    pub fn compute_signature(&self) -> u64 {
        let mut histories: BTreeMap<ActorId, u64> = BTreeMap::new();
        for executed in &self.requests {
            let history = histories.entry(executed.actor).or_insert(executed.actor.0 as u64);
            let content = executed.response.as_ref().map_or(&[][..], |response| &response.content);
            *history = xxh3_64_with_seed(content, history.rotate_left(1) ^ executed.request.content_hash);
        }
        let fault_hashes = self.injected_faults.iter().map(|fault| crate::system::hash_value(fault) as u64);
        histories.into_values().chain(fault_hashes).fold(0, u64::wrapping_add)
    }

    pub fn build_story(&self, plan: &Plan, case: &Case) -> EventLog {
        let mut story = build_event_log(plan, &case.workers, &self.events, case.start_ms, self.end_ms);
        if let Some(Failure { kind, detail }) = self.failure.clone() {
            (story.finding, story.detail) = (kind, detail);
        }
        story
    }
}
