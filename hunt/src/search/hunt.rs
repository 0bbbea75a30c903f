//! A whole hunt: the baseline, the runs, and the report.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use redouble_sim::report::text::format_excerpt;
use redouble_sim::report::{HuntSummary, Report, Verdict};
use redouble_sim::search::{RunStatistics, Search};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::case_generator::CaseGenerator;
use super::coverage::Coverage;
use super::executor::{Executor, Mode};
use super::findings::{CONFIRMATION_REPLAYS, Example};
use super::replay::create_trace;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::system::Environment;

/// How many seeds a random run tries in order to find a schedule that is not yet covered.
const MAX_DRAWS_PER_RUN: u64 = 4;

/// News from a search in progress.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// Something that the user should know, such as why the search cannot pass.
    Caveat(&'a str),
    /// So many more runs have ended.
    Ran(u64),
    /// A replay has confirmed a failure.
    Found {
        /// The kind of finding.
        kind: &'a str,
        /// What was wrong.
        detail: &'a str,
    },
    /// A finding of this kind is being shrunk.
    Shrinking(&'a str),
    /// An exhaustive search has visited so many states, and is at those that need `fault_count` faults.
    Explored {
        /// The number of distinct states.
        state_count: u64,
        /// The number of faults that the newest states need.
        fault_count: u32,
    },
}

/// Runs the plan's workers once for each seed of `search`, up to the first finding or, with `keep_going`, to the end.
pub fn hunt(
    plan: Plan,
    search: &Search,
    keep_going: bool,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Report> {
    let design = plan.path.display().to_string();
    let result = Environment::new(plan, &search.stop).and_then(|environment| {
        let mut executor = Executor::new(&environment, 0)?;
        report_redirection(&environment, progress);
        let baseline = executor.run_baseline(search.seed)?;
        Hunter::new(&baseline, u64::MAX, progress).search(&mut executor, search, keep_going)
    });
    convert_to_report(design, result)
}

pub fn report_redirection(environment: &Environment, progress: &dyn Fn(Progress)) {
    if !environment.redirected_names.is_empty() {
        progress(Progress::Caveat(&format!(
            "redirected to the test server: {}",
            environment.redirected_names.join(", ")
        )));
    }
}

/// Names the report, and turns an error that is not the plan's into the verdict `incomplete`.
pub fn convert_to_report(design: String, result: Result<Report>) -> Result<Report> {
    match result {
        Err(error @ (Error::Interrupted | Error::Uncontrolled(_))) => Ok(Report {
            design,
            verdict: Verdict::Incomplete,
            incomplete_reason: Some(error.to_string()),
            ..Report::default()
        }),
        result => Ok(Report { design, ..result? }),
    }
}

pub struct Hunter<'a> {
    baseline: &'a Example,
    max_faults: u64,
    progress: &'a (dyn Fn(Progress) + Sync),
    coverage: Coverage,
    caveats: Mutex<BTreeSet<String>>,
    /// The earliest confirmed example of each kind of finding, with its index in the search.
    examples: Mutex<BTreeMap<String, (u64, Example)>>,
    error: Mutex<Option<Error>>,
    /// Held while a failure is replayed, so that no further run starts before it is known whether the search ends.
    confirmation: Mutex<()>,
}

impl<'a> Hunter<'a> {
    pub fn new(baseline: &'a Example, max_faults: u64, progress: &'a (dyn Fn(Progress) + Sync)) -> Self {
        let (caveats, examples, error, confirmation) = Default::default();
        Self {
            baseline,
            max_faults,
            progress,
            coverage: Coverage::default(),
            caveats,
            examples,
            error,
            confirmation,
        }
    }

    fn add_caveat(&self, caveat: String) {
        self.caveats.lock().expect("no holder panics").insert(caveat);
    }

    pub fn search(self, executor: &mut Executor, search: &Search, keep_going: bool) -> Result<Report> {
        let environment = executor.environment;
        let plan = &environment.plan;
        let reads_randomness = executor.get_launcher().tracer.side_effects.has_read_randomness;
        let generator = CaseGenerator::new(
            plan,
            &self.baseline.case,
            &self.baseline.result.requests,
            search.runs,
            reads_randomness,
        );
        let is_parallel = plan.parallel.unwrap_or(!executor.uses_common_resources());
        let search = Search { jobs: if is_parallel { search.jobs } else { 1 }, ..search.clone() };
        // Only a memoised run is cheap enough to discard.
        let avoids_repeats = executor.get_fastest_mode() == Mode::Memoised;
        let (job_count, impurity) = (AtomicUsize::new(1), executor.impurity.clone());
        let create_executor = || {
            let mut executor = Executor::new(environment, job_count.fetch_add(1, Relaxed))
                .map_err(|error| self.record_error(error))
                .ok()?;
            executor.impurity.clone_from(&impurity);
            Some(executor)
        };
        let run = |executor: &mut Executor, seed: u64, statistics: &mut RunStatistics| {
            let index = seed.wrapping_sub(search.seed);
            let ordinal = search.shard.get_ordinal(index);
            let example =
                self.run_index(executor, &generator, index, seed, avoids_repeats.then_some(ordinal));
            let is_finding = example.and_then(|example| {
                self.coverage.record_run(ordinal, generator.get_position(index), &example.result);
                self.record_run(executor, index, example, statistics)
            });
            match is_finding {
                Ok(is_finding) if keep_going || !is_finding => return ControlFlow::Continue(()),
                Ok(_) => {}
                Err(error) => {
                    statistics.cancel_run();
                    self.record_error(error);
                }
            }
            self.coverage.close();
            ControlFlow::Break(())
        };
        let statistics = search.run_with_local_states(executor, create_executor, run, |count| {
            (self.progress)(Progress::Ran(count))
        });
        let mut report = statistics.into_report("");
        // Runs that were under way when the first failed may have found more, depending on --jobs.
        report.findings.truncate(if keep_going { usize::MAX } else { 1 });
        self.complete_report(executor, report, generator.sweep.position_count)
    }

    fn run_index(
        &self,
        executor: &mut Executor,
        generator: &CaseGenerator,
        index: u64,
        seed: u64,
        ordinal: Option<u64>,
    ) -> Result<Example> {
        if index == 0 {
            return Ok(self.baseline.clone());
        }
        let mut draw_seed = seed;
        for draw in 1.. {
            let mut case = generator.create_case(index, draw_seed);
            case.faults.truncate(self.max_faults.min(usize::MAX as u64) as usize);
            case.recovery_fault.take_if(|_| self.max_faults < 2);
            let example = executor.run_example(case)?;
            let may_redraw =
                draw < MAX_DRAWS_PER_RUN && generator.is_random(index) && example.result.failure.is_none();
            let is_covered = |ordinal| {
                self.coverage.is_covered(
                    ordinal,
                    example.result.compute_signature(),
                    &executor.environment.stop,
                )
            };
            if !may_redraw || !ordinal.is_some_and(is_covered) {
                return Ok(example);
            }
            draw_seed = xxh3_64_with_seed(&draw.to_le_bytes(), seed);
        }
        unreachable!("the last draw returns")
    }

    fn record_error(&self, error: Error) {
        match error {
            Error::Interrupted => {}
            Error::Limit(reason) | Error::Uncontrolled(reason) => self.add_caveat(reason),
            error => drop(self.error.lock().expect("no holder panics").get_or_insert(error)),
        }
    }

    /// Adds a run to the statistics. Returns whether it is a finding.
    fn record_run(
        &self,
        executor: &mut Executor,
        index: u64,
        example: Example,
        statistics: &mut RunStatistics,
    ) -> Result<bool> {
        let result = &example.result;
        let is_known = |kind: &str| {
            self.examples.lock().expect("no holder panics").get(kind).is_some_and(|(first, _)| *first < index)
        };
        let confirmation = match &result.failure {
            Some(failure) if !is_known(&failure.kind) => {
                let _guard = self.confirmation.lock();
                Some(executor.confirm_by_replay(&example)?)
            }
            _ => {
                drop(self.confirmation.lock());
                None
            }
        };
        statistics.record_run(result.requests.len() as u64, result.compute_digest());
        executor.environment.plan.faults.iter().for_each(|kind| statistics.add_count(kind.name(), 0));
        result.counts.iter().for_each(|(name, &count)| statistics.add_count(name, count));
        let Some(failure) = &result.failure else { return Ok(false) };
        match confirmation {
            Some(Err(difference)) => {
                statistics.add_count("unconfirmed", 1);
                let (run, kind, detail) =
                    (index + 1, &failure.kind, format_excerpt(failure.detail.as_bytes(), 200));
                self.add_caveat(format!("run {run} ended in {kind} ({detail}), but {CONFIRMATION_REPLAYS} replays did not: {difference}"));
                return Ok(false);
            }
            Some(Ok(confirmed)) => {
                let mut examples = self.examples.lock().expect("no holder panics");
                let earlier = examples.get(&failure.kind).map(|(first, _)| *first);
                if earlier.is_none() {
                    (self.progress)(Progress::Found { kind: &failure.kind, detail: &failure.detail });
                }
                if earlier.is_none_or(|first| index < first) {
                    examples.insert(failure.kind.clone(), (index, confirmed));
                }
            }
            None => {}
        }
        statistics.record_finding(&failure.kind);
        Ok(true)
    }

    fn complete_report(
        self,
        executor: &mut Executor,
        mut report: Report,
        position_count: usize,
    ) -> Result<Report> {
        let plan = &executor.environment.plan;
        let mut caveats = self.caveats.into_inner().expect("no holder panics");
        match self.error.into_inner().expect("no holder panics") {
            Some(error) if report.findings.is_empty() => return Err(error),
            error => caveats.extend(error.map(|error| error.to_string())),
        }
        let mut examples = self.examples.into_inner().expect("no holder panics");
        for finding in &mut report.findings {
            (self.progress)(Progress::Shrinking(&finding.kind));
            let (_, example) = examples.remove(&finding.kind).expect("a finding has an example");
            finding.set_counterexample(create_trace(
                plan,
                executor.shrink_example(example, &self.baseline.case),
            )?);
        }
        let mut coverage = self.coverage.state.into_inner().expect("no holder panics");
        coverage.record_run(&self.baseline.result);
        caveats.extend(coverage.list_gaps(plan).into_iter().filter(|_| report.findings.is_empty()));
        if report.findings.is_empty() && !caveats.is_empty() {
            report.verdict = Verdict::Incomplete;
            report.incomplete_reason = Some(Vec::from_iter(caveats.iter().map(String::as_str)).join("; "));
        }
        report.hunt = Some(HuntSummary {
            single_faults: position_count,
            single_faults_tried: coverage.positions.len(),
            distinct_schedules: coverage.signatures.len(),
            caveats: caveats.into_iter().collect(),
        });
        Ok(report)
    }
}
