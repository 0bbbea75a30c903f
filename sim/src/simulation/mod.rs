//! Random search: many seeded runs of a model, and a shrunk example of each kind of finding.

mod event_queue;
mod minimize;
pub(crate) mod replay;
mod schedule;
mod scheduler;
pub mod strategy;

use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fmt, panic, thread};

use crate::fault::Faults;
use crate::model::{Case, Model};
use crate::report::{EventLog, Report, Verdict};
use crate::search::{CancellationToken, RunStatistics, Search};
use crate::world::{RunOptions, Step, World};
pub(crate) use minimize::minimize;
pub use schedule::{PlannedFault, Schedule};
pub(crate) use scheduler::Scheduler;

/// The kind of finding for a seed that gave two different runs.
pub(crate) const NONDETERMINISM: &str = "nondeterminism";

/// A random search.
#[derive(Clone, Debug)]
pub struct Simulation {
    /// The kinds of fault that runs may have. Each seed chooses some of them.
    pub faults: Faults,
    /// The seeds and threads.
    pub search: Search,
    /// How many round trips may be spent on shrinking each finding. With `None`, findings get no example.
    pub shrink_budget: Option<u64>,
    /// Whether to make each run twice, which catches workers that use outside time or randomness.
    pub run_twice: bool,
    /// How long [`Self::check`] waits, in real time, for some run to end.
    pub hang_timeout: Duration,
}

impl Simulation {
    /// A search of 1,000 runs on all cores.
    pub fn new(faults: impl Into<Faults>) -> Self {
        Self {
            faults: faults.into(),
            search: Search::default(),
            shrink_budget: Some(2_000_000),
            run_twice: true,
            hang_timeout: Duration::from_secs(120),
        }
    }

    /// Makes this many runs.
    #[must_use]
    pub fn runs(mut self, runs: u64) -> Self {
        self.search.runs = runs;
        self
    }

    /// Starts from this seed.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.search.seed = seed;
        self
    }

    /// Searches one model.
    pub fn run(&self, model: &Model) -> Report {
        self.explore(&model.name, |_| model.clone(), |_| {})
    }

    /// Searches one model, for a `#[test]`.
    ///
    /// # Panics
    /// With the shrunk story and the seed, if a run breaks a rule. Also if a worker spins without awaiting.
    #[track_caller]
    pub fn check(&self, model: &Model) -> Report {
        // A thread that spins cannot be stopped, so the search runs apart from the one that reports it.
        let (simulation, model, (sender, receiver)) = (self.clone(), model.clone(), mpsc::channel());
        let search = thread::spawn(move || {
            let case = |_| model.clone();
            simulation.explore(&model.name, case, |_| _ = sender.send(()))
        });
        loop {
            match receiver.recv_timeout(self.hang_timeout) {
                Ok(()) => {}
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    panic!(
                        "never-ends: no run ended for {:?}; a worker may loop without awaiting",
                        self.hang_timeout
                    )
                }
            }
        }
        let report = search.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        if let Some(finding) = report.findings.first() {
            let story =
                finding.example.as_ref().map_or(finding.kind.clone(), |example| example.story.to_string());
            let (name, runs, seed) = (&report.design, report.runs, finding.seed);
            panic!(
                "{name} failed in {} of {runs} runs. Repeat it with .seed({seed}).runs(1)\n{story}",
                finding.runs
            );
        }
        assert_eq!(
            report.verdict,
            Verdict::Held,
            "{}",
            report.incomplete_reason.as_deref().unwrap_or_default()
        );
        report
    }

    /// Searches with the case that `case` gives for each seed. `progress` is called with the number of newly finished runs.
    pub fn explore<C: Case>(
        &self,
        name: &str,
        case: impl Fn(u64) -> C + Sync,
        progress: impl Fn(u64) + Sync,
    ) -> Report {
        let run = |(): &mut (), seed, statistics: &mut RunStatistics| {
            self.run_seed(&case(seed).model(), seed, statistics);
            ControlFlow::Continue(())
        };
        let (mut statistics, _) = self.search.run(|| (), run, progress);
        self.faults
            .iter()
            .map(|kind| kind.name())
            .chain(["deadlock"])
            .for_each(|name| statistics.add_count(name, 0));
        let mut report = statistics.into_report(name);
        for finding in &mut report.findings {
            let Some(budget) = self.shrink_budget else { break };
            let case = case(finding.seed);
            let model = case.model();
            let schedule = Schedule::random(finding.seed, self.faults, &model);
            finding.set_counterexample(match finding.kind.as_str() {
                NONDETERMINISM => {
                    let story = describe_divergence(&model, &schedule);
                    replay::build_trace(&case.to_json(), &model, &[], schedule, story)
                }
                kind => minimize(case, schedule, kind, budget, &self.search.stop),
            });
        }
        report
    }

    fn run_seed(&self, model: &Model, seed: u64, statistics: &mut RunStatistics) {
        let (schedule, slots) = (Schedule::random(seed, self.faults, model), model.list_process_slots());
        let run = || {
            let mut world = World::start_live(model, &slots, RunOptions::unrecorded(seed));
            Scheduler::run(&mut world, &schedule, None, &self.search.stop).then_some(world)
        };
        let Some(world) = run() else { return statistics.cancel_run() };
        statistics.record_run(world.round_trips, world.digest);
        world.counts.iter().for_each(|&(name, count)| statistics.add_count(name, count));
        world.monitors.measure(statistics);
        for name in &model.required_states {
            statistics.record_reachability(name, world.observations.reached_states.contains(name));
        }
        if self.run_twice && run().is_some_and(|repetition| repetition.digest != world.digest) {
            return statistics.record_finding(NONDETERMINISM);
        }
        world.observations.violations.iter().for_each(|violation| statistics.record_finding(violation.kind));
    }
}

/// Runs a schedule to its end, or until it finds `goal`, and passes the world to `inspect`.
pub(crate) fn run_schedule<T>(
    model: &Model,
    schedule: &Schedule,
    options: RunOptions,
    goal: Option<&str>,
    inspect: impl FnOnce(&World) -> T,
) -> T {
    let slots = model.list_process_slots();
    let mut world = World::start_live(model, &slots, options);
    Scheduler::run(&mut world, schedule, goal, &CancellationToken::default());
    inspect(&world)
}

/// The story of where two runs of one schedule diverge.
fn describe_divergence(model: &Model, schedule: &Schedule) -> EventLog {
    let record_steps = || {
        run_schedule(model, schedule, RunOptions::recorded(schedule.seed), None, |world| {
            world.recorder.as_ref().map_or(Vec::new(), |recorder| recorder.steps.clone())
        })
    };
    let mut detail =
        "the same seed gave two different runs, so a worker takes time, randomness or state from outside its Io".to_owned();
    let (first_steps, second_steps) = (record_steps(), record_steps());
    if let Some(index) = first_steps.iter().zip(&second_steps).position(|(first, second)| first != second) {
        let describe = |(step, request): &(Step, String)| format!("{request} at {} ms", step.time_ms);
        let [first, second] = [&first_steps[index], &second_steps[index]].map(describe);
        detail += &format!("\nstep {} was first {first}\nand then {second}", index + 1);
    }
    EventLog { title: model.name.clone(), finding: NONDETERMINISM.into(), detail, ..EventLog::default() }
}

/// A run that broke a rule. It prints as its story.
#[derive(Clone)]
pub struct Failure(pub Box<EventLog>);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\n{}", self.0)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

impl Model {
    /// Makes the one run that `schedule` decides. Use it in a `proptest!`, with [`crate::strategy`].
    pub fn run(&self, schedule: &Schedule) -> Result<(), Failure> {
        let digest =
            run_schedule(self, schedule, RunOptions::unrecorded(schedule.seed), None, |world| world.digest);
        run_schedule(self, schedule, RunOptions::recorded(schedule.seed), None, |world| {
            match world.observations.violations.first() {
                _ if world.digest != digest => Err(Failure(Box::new(describe_divergence(self, schedule)))),
                Some(violation) => Err(Failure(Box::new(world.build_story(violation.kind)))),
                None => Ok(()),
            }
        })
    }
}
