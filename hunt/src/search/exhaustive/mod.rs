//! `prove`: the model checker's exhaustive search, over real workers.

mod steps;
mod systems;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use redouble_server::access::Inputs;
use redouble_sim::report::text::format_seconds;
use redouble_sim::report::{Bounds, Finding, Report, Verdict};
use redouble_sim::search::exhaustive::{ExhaustiveSearch, Exploration, StopReason, measure_resident_bytes};
use redouble_sim::search::{CancellationToken, Search};

use super::case::{Case, Latency, Order};
use super::case_generator::CaseGenerator;
use super::coverage::CoverageState;
use super::executor::{Executor, Mode};
use super::findings::Example;
use super::hunt::{Hunter, Progress, convert_to_report, report_redirection};
use super::replay::create_trace;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::scheduler::MAX_LATENCY_MS;
use crate::system::Environment;
use systems::{Explorer, MemoisedSearch, RealSearch};

/// The runs of the hunt that comes first, which finds most bugs sooner and gives shorter stories.
const PRELIMINARY_RUNS: u64 = 40;
/// Real runs cover little, so without `max_time` they stop after this long.
const DEFAULT_REAL_RUN_TIME: Duration = Duration::from_secs(30);
/// How many schedules are repeated on new processes with the same random numbers, and if the workers read any, with others.
const VALIDATION_RUNS: u64 = 2;
const RANDOM_VALIDATION_RUNS: u64 = 10;

/// The bounds of [`prove`], besides the plan's.
#[derive(Clone, Debug)]
pub struct ProofOptions {
    /// How many faults one run may have.
    pub max_faults: u32,
    /// The search gives up when this process uses so much memory.
    pub max_bytes: usize,
    /// The search gives up after this time.
    pub max_time: Option<Duration>,
    /// Decides the start time and the workers' random numbers.
    pub seed: u64,
    /// Runs every schedule on real processes, as the oracle for the memoised search.
    pub uses_real_runs: bool,
    /// Skips the hunt that comes before the search.
    pub skips_hunt: bool,
    /// Ends the search early.
    pub stop: CancellationToken,
}

impl Default for ProofOptions {
    fn default() -> Self {
        let stop = CancellationToken::default();
        Self {
            max_faults: 1,
            max_bytes: 2 << 30,
            max_time: None,
            seed: 0,
            uses_real_runs: false,
            skips_hunt: false,
            stop,
        }
    }
}

/// Covers every order of the plan's requests, and every placement of up to `options.max_faults` faults.
pub fn prove(plan: Plan, options: &ProofOptions, progress: &(dyn Fn(Progress) + Sync)) -> Result<Report> {
    let (design, started) = (plan.path.display().to_string(), Instant::now());
    let result = Environment::new(plan, &options.stop).and_then(|environment| {
        let mut executor = Executor::new(&environment, 0)?;
        report_redirection(&environment, progress);
        executor.impurity = options.uses_real_runs.then(|| "real runs were requested".into());
        let baseline = executor.run_baseline(options.seed)?;
        let mut prover = Prover { executor, baseline: &baseline, options, started, progress };
        prover.prove()
    });
    convert_to_report(design, result)
}

struct Prover<'a, 'b> {
    executor: Executor<'a>,
    baseline: &'b Example,
    options: &'b ProofOptions,
    started: Instant,
    progress: &'b (dyn Fn(Progress) + Sync),
}

impl Prover<'_, '_> {
    fn prove(&mut self) -> Result<Report> {
        let plan = &self.executor.environment.plan;
        if !self.options.skips_hunt {
            let search = Search {
                seed: self.options.seed,
                runs: PRELIMINARY_RUNS,
                jobs: 1,
                stop: self.options.stop.clone(),
                ..Search::default()
            };
            let report = Hunter::new(self.baseline, self.options.max_faults.into(), self.progress).search(
                &mut self.executor,
                &search,
                false,
            )?;
            if report.verdict == Verdict::Violated {
                return Ok(Report { hunt: None, ..report });
            }
        }
        let case = Case { ignores_early_done: true, ..self.baseline.case.clone() };
        let exploration = self.explore(&case)?;
        let mut report = exploration.into_report("", self.describe_bounds(), self.list_assumptions(&case));
        if let (Verdict::Incomplete, Some(impurity)) = (report.verdict, &self.executor.impurity) {
            let reason = report.incomplete_reason.take().unwrap_or_default();
            report.incomplete_reason =
                Some(format!("{impurity}, so each schedule needs a real run, and {reason}"));
        }
        if report.verdict == Verdict::Proved {
            let mut coverage = CoverageState::default();
            coverage.record_run(&self.baseline.result);
            let gap = coverage.list_gaps(plan).into_iter().next();
            if let Some(reason) = gap.map_or_else(|| self.validate(&mut report), |gap| Ok(Some(gap)))? {
                (report.verdict, report.incomplete_reason) = (Verdict::Incomplete, Some(reason));
            }
        }
        Ok(report)
    }

    /// Searches, and starts again whenever the search shows that it has assumed too much.
    fn explore(&mut self, case: &Case) -> Result<Exploration<Error>> {
        let (options, progress) = (self.options, self.progress);
        let max_pause_ms = self.executor.environment.plan.get_max_pause_ms(case.longest_lease_ms);
        let mut bounds = steps::Bounds { max_pause_ms, are_processes_isolated: true };
        let mut ignored_inputs = Inputs::ORDER | Inputs::IDLE_TIME | Inputs::DELIVERY_COUNT | Inputs::RANDOM;
        let started = self.started;
        self.executor.retry_in_valid_mode(|executor| {
            loop {
                let mode = executor.get_fastest_mode();
                let is_time_limited = mode != Mode::Memoised && !options.uses_real_runs;
                let search = ExhaustiveSearch {
                    is_depth_first: true,
                    counts_schedules: true,
                    max_states_after_violation: 0,
                    max_confirmations: 3,
                    measure_memory: Some(measure_resident_bytes),
                    max_bytes: options.max_bytes,
                    max_time: options.max_time.or(is_time_limited.then_some(DEFAULT_REAL_RUN_TIME)),
                    started,
                    stop: options.stop.clone(),
                    ..ExhaustiveSearch::new(options.max_faults)
                };
                let show = |explored: redouble_sim::search::exhaustive::Progress| {
                    progress(Progress::Explored {
                        state_count: explored.state_count,
                        fault_count: explored.fault_count,
                    });
                };
                let mut explorer = Explorer { executor, case, bounds, mode, ignored_inputs };
                let mut exploration = match mode {
                    Mode::Memoised => search.run(&mut MemoisedSearch(&mut explorer), show),
                    _ => search.run(&mut RealSearch::new(&mut explorer), show),
                };
                let is_refined = (explorer.ignored_inputs, explorer.bounds.are_processes_isolated)
                    != (ignored_inputs, bounds.are_processes_isolated);
                (ignored_inputs, bounds) = (explorer.ignored_inputs, explorer.bounds);
                match exploration.stop_reason.take() {
                    _ if is_refined => {}
                    Some(StopReason::System(
                        error @ (Error::InvalidMode(_) | Error::Plan(_) | Error::Io(_)),
                    )) => return Err(error),
                    stop_reason => return Ok(Exploration { stop_reason, ..exploration }),
                }
            }
        })
    }

    /// Repeats some schedules on new processes. Returns why the proof does not stand.
    fn validate(&mut self, report: &mut Report) -> Result<Option<String>> {
        let plan = &self.executor.environment.plan;
        let reads_randomness = self.executor.get_launcher().tracer.side_effects.has_read_randomness;
        let run_count = VALIDATION_RUNS + if reads_randomness { RANDOM_VALIDATION_RUNS } else { 0 };
        let generator =
            CaseGenerator::new(plan, &self.baseline.case, &self.baseline.result.requests, 0, false);
        let mut originals = Vec::new();
        for index in 0..run_count {
            let case = generator.create_random_case(
                0,
                self.options.seed.wrapping_add(index),
                u64::from(self.options.max_faults) * (index % 2),
            );
            originals.push(self.executor.run_example(Case {
                order: Order::Uniform,
                latency: Latency::Zero,
                ..case
            })?);
        }
        let mut has_random_argument = false;
        for (index, original) in (0_u64..).zip(originals) {
            let seed_offset = (index + 1).saturating_sub(VALIDATION_RUNS);
            let case =
                Case { random_seed: original.case.random_seed.wrapping_add(seed_offset), ..original.case };
            let result = self.executor.run_fresh(&case, &original.result.record)?;
            if result.failure.is_some() {
                let mut finding = Finding {
                    kind: result.get_failure_kind().unwrap_or_default().to_owned(),
                    runs: 1,
                    ..Finding::default()
                };
                finding.set_counterexample(create_trace(plan, Example { case, result })?);
                (report.verdict, report.findings) = (Verdict::Violated, vec![finding]);
                return Ok(None);
            }
            let has_same_content = result.compute_signature() == original.result.compute_signature();
            if seed_offset == 0 && !has_same_content {
                return Ok(Some("a worker is not deterministic: with the same replies, times and random numbers, it sent other requests".into()));
            }
            if result.record != original.result.record {
                let difference = result.divergence.unwrap_or("its last requests differ".into());
                return Ok(Some(format!(
                    "a worker's course depends on random numbers: with another seed, {difference}. \
                     Give it a fixed value in tests, or use `hunt`"
                )));
            }
            has_random_argument |= !has_same_content;
        }
        let has_read_late =
            self.executor.get_launcher().tracer.side_effects.has_read_randomness_while_working;
        Ok((has_read_late && !has_random_argument).then(|| {
            "a worker draws a random number that appears in no request, so it may choose a branch that no sampled seed took. \
             Give it a fixed value in tests, or use `hunt`"
                .into()
        }))
    }

    fn describe_bounds(&self) -> Bounds {
        let plan = &self.executor.environment.plan;
        let mut processes = BTreeMap::from([("worker".to_owned(), plan.workers.len())]);
        processes.extend((!plan.requests.is_empty()).then(|| ("request".to_owned(), plan.requests.len())));
        Bounds { processes, inputs: 0, faults: plan.faults, max_faults: self.options.max_faults }
    }

    fn list_assumptions(&mut self, case: &Case) -> Vec<String> {
        let plan = &self.executor.environment.plan;
        let settle = format_seconds(plan.get_settle_ms(case.longest_lease_ms));
        let pause = format_seconds(plan.get_max_pause_ms(case.longest_lease_ms));
        let mut assumptions = vec![
            format!("The data is what `setup` writes, and a run ends {settle} after its last fault."),
            format!("A request takes no time, except that a deadline within {MAX_LATENCY_MS} ms may overtake it. Between two requests or waits, a worker's threads run in one order."),
            "An idle poll, which repeats an earlier request with no change of data since, gets no fault unless it changes data. Polling that stays idle to the end runs in one order.".into(),
            format!("A pause, partition or delay lasts up to {pause}. It ends there, at a deadline that was live when it began, or at any step that is not idle polling."),
        ];
        if self.executor.get_launcher().tracer.side_effects.has_read_randomness {
            assumptions.push(format!("Random numbers are only labels, such as tokens. {RANDOM_VALIDATION_RUNS} schedules were repeated with other seeds to check that."));
        }
        assumptions
    }
}
