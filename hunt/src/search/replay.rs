//! A hunt's traces, and running them again.

use std::path::{self, PathBuf};

use redouble_sim::report::{EventLog, Trace, TraceError};
use redouble_sim::search::CancellationToken;
use serde::{Deserialize, Serialize};

use super::case::{Case, Latency, Record};
use super::coverage::CoverageState;
use super::executor::Executor;
use super::findings::Example;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::system::Environment;

/// The `kind` of a hunt's traces.
pub const TRACE_KIND: &str = "hunt";
const MAX_DURATION_MS: u64 = u32::MAX as u64;
/// From 2001 to 2100.
const START_TIMES_MS: std::ops::Range<u64> = 1_000_000_000_000..4_102_444_800_000;

/// A trace names its plan and holds no command, so a replay runs the workers as they are today.
#[derive(Serialize, Deserialize)]
struct Payload {
    /// Where the plan was, and how the user named it, which may still hold in another checkout.
    plan: String,
    plan_as_given: String,
    case: Case,
    #[serde(flatten)]
    record: Record,
}

/// How a trace is replayed.
#[derive(Clone, Debug, Default)]
pub struct ReplayOptions {
    /// The worker that gets the terminal. The clock stops while it waits for input or for a debugger.
    pub debugged_worker: Option<usize>,
    /// Ends the replay early.
    pub stop: CancellationToken,
}

/// What a replay did.
#[derive(Clone, Debug)]
pub struct Replayed {
    /// What happened this time. It has a finding if the check failed.
    pub story: EventLog,
    /// The first step at which the workers did not do as recorded. The run went on from there.
    pub divergence: Option<String>,
    /// Why a run with no finding is no evidence.
    pub incomplete_reason: Option<String>,
    /// How many requests were executed.
    pub round_trips: u64,
    /// A hash of the steps.
    pub digest: u64,
}

pub fn create_trace(plan: &Plan, Example { case, result }: Example) -> Result<Trace> {
    let story = result.build_story(plan, &case);
    let payload = Payload {
        plan: path::absolute(&plan.path)?.to_string_lossy().into(),
        plan_as_given: plan.path.to_string_lossy().into(),
        case,
        record: result.record,
    };
    Ok(Trace::new(TRACE_KIND, &payload, story))
}

fn validate_case(case: &Case) -> std::result::Result<(), String> {
    if case.workers.is_empty() || !case.workers.is_sorted_by(|a, b| a < b) {
        return Err(format!(
            "`case.workers` must be non-empty and strictly increasing, got {:?}",
            case.workers
        ));
    }
    if !START_TIMES_MS.contains(&case.start_ms) || case.longest_lease_ms > MAX_DURATION_MS {
        return Err(format!(
            "`case.start_ms` is {} and `case.longest_lease_ms` is {}; one is out of range",
            case.start_ms, case.longest_lease_ms
        ));
    }
    match case.faults.iter().enumerate().find(|(_, fault)| fault.duration_ms > MAX_DURATION_MS) {
        Some((index, fault)) => Err(format!(
            "`case.faults[{index}].length_ms` is {}; the maximum is {MAX_DURATION_MS}",
            fault.duration_ms
        )),
        None => Ok(()),
    }
}

/// Runs a trace's plan again with the same faults, and as far as the workers allow, the same order.
pub fn replay(trace: &Trace, stop: &CancellationToken) -> Result<Replayed> {
    replay_with(trace, &ReplayOptions { stop: stop.clone(), ..ReplayOptions::default() })
}

/// Like [`replay`], with options.
pub fn replay_with(trace: &Trace, options: &ReplayOptions) -> Result<Replayed> {
    let Payload { plan, plan_as_given, case, record } = trace.payload()?;
    validate_case(&case).map_err(TraceError::Damaged)?;
    let path = Some(PathBuf::from(plan)).filter(|path| path.exists()).unwrap_or(plan_as_given.into());
    let plan = Plan::load(&path)?;
    if let Some(worker) = case.workers.iter().find(|&&worker| worker >= plan.workers.len()) {
        return Err(Error::Plan(format!(
            "the trace has a worker {worker}, and {} no longer does",
            path.display()
        )));
    }
    if let Some(worker) = options.debugged_worker.filter(|worker| !case.workers.contains(worker)) {
        return Err(Error::Plan(format!(
            "--debug {worker}: the trace has only the workers {:?}",
            case.workers
        )));
    }
    let environment = Environment::new(plan, &options.stop)?;
    let mut executor = Executor::new(&environment, 0)?;
    executor.debugged_worker = options.debugged_worker;
    let result = executor.run_fresh(&case, &record)?;
    let mut coverage = CoverageState::default();
    // A fault may come before a worker's first write or connection.
    coverage.record_run(&result);
    let is_vacuous =
        result.requests.is_empty() || case.faults.is_empty() || result.uncontrolled_reason.is_some();
    // Release 0.1.0 skipped idle polls, so its record differs from an exact run even if the workers are the same.
    let is_expected_divergence =
        case.latency == Latency::Serial && result.get_failure_kind() == Some(&trace.story.finding);
    Ok(Replayed {
        story: result.build_story(&environment.plan, &case),
        incomplete_reason: coverage.list_gaps(&environment.plan).into_iter().next().filter(|_| is_vacuous),
        round_trips: result.requests.len() as u64,
        digest: result.compute_digest(),
        divergence: result.divergence.filter(|_| !is_expected_divergence),
    })
}
