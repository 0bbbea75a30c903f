//! The baseline of a search, and the confirmation and shrinking of a failure.

use redouble_sim::fault::FaultKind;
use redouble_sim::search::{list_removals, shrink};

use super::case::{Case, Latency, Order, Record, RunResult};
use super::executor::Executor;
use crate::error::Result;
use crate::scheduler::{UNNAMED_FAILURE, quote_output};

/// A failure counts once one of this many replays has ended the same way.
pub const CONFIRMATION_REPLAYS: usize = 3;
const MAX_SHRINK_RUNS: u64 = 24;
const SHORTER_DURATIONS_MS: [u64; 2] = [1_000, 15_000];

/// A case with a run of it.
#[derive(Clone)]
pub struct Example {
    pub case: Case,
    pub result: RunResult,
}

impl Executor<'_> {
    pub fn run_example(&mut self, case: Case) -> Result<Example> {
        let result = self.run(&case, &Record::default())?;
        Ok(Example { case: case.narrow_to(&result), result })
    }

    /// Runs all workers in turn with no fault, and completes the case with what that shows.
    pub fn run_baseline(&mut self, seed: u64) -> Result<Example> {
        let plan = &self.environment.plan;
        let Example { mut case, result } = self.run_example(Case::create_baseline(plan, seed))?;
        if let Some((&worker, output)) = result
            .unconnected_workers
            .first_key_value()
            .filter(|_| result.unconnected_workers.len() == case.workers.len())
        {
            let problem = "no worker connected; a worker must use REDIS_URL, or REDIS_HOST and REDIS_PORT";
            return Err(plan.make_line_error(
                plan.workers[worker].program.line,
                format_args!("{problem}{}", quote_output(output)),
            ));
        }
        let has_finished = |worker: &usize| {
            result.finished_workers.iter().any(|&copy| plan.workers[copy] == plan.workers[*worker])
        };
        case.long_running_workers =
            case.workers.iter().copied().filter(|worker| !has_finished(worker)).collect();
        case.longest_lease_ms = result.longest_lease_ms;
        if result.failure.is_some() {
            self.find_required_workers(&case)?;
        }
        Ok(Example { case, result })
    }

    /// Returns the workers without which `check` fails even with no concurrency and no fault: one copy of each
    /// command, or all if each copy has a part to play. Fails if the plan never passes and `check` does not say why.
    pub fn find_required_workers(&mut self, baseline: &Case) -> Result<Vec<usize>> {
        let plan = &self.environment.plan;
        let is_first_copy = |&worker: &usize| worker == 0 || plan.workers[worker] != plan.workers[worker - 1];
        let workers: Vec<usize> = baseline.workers.iter().copied().filter(is_first_copy).collect();
        let alone =
            self.run_example(Case { order: Order::Sticky, workers: workers.clone(), ..baseline.clone() })?;
        if alone.result.failure.is_none() {
            return Ok(workers);
        }
        let has_several_actors = baseline.workers.len() + plan.requests.len() > 1;
        let staggered = has_several_actors
            .then(|| self.run_example(Case { order: Order::Staggered, ..baseline.clone() }))
            .transpose()?;
        let sequential = staggered.as_ref().unwrap_or(&alone);
        if sequential.result.get_failure_kind() == Some(UNNAMED_FAILURE) {
            let problem = "the plan fails with one worker at a time and no faults, so the plan or the work is wrong. If one \
                           worker's jobs race with each other, have `check` print `kind: detail` to make that a finding";
            let story = alone.result.build_story(plan, &alone.case);
            return Err(plan.make_line_error(
                plan.check.line,
                format_args!("{problem}\n\n{}", story.to_string().trim_end()),
            ));
        }
        Ok(baseline.workers.clone())
    }

    /// Replays a failure on new processes. Returns that run, or how it differed.
    pub fn confirm_by_replay(&mut self, example: &Example) -> Result<std::result::Result<Example, String>> {
        let mut divergence = None;
        for _ in 0..CONFIRMATION_REPLAYS {
            let result = self.run_fresh(&example.case, &example.result.record)?;
            if result.get_failure_kind() == example.result.get_failure_kind() {
                return Ok(Ok(Example { case: example.case.clone().narrow_to(&result), result }));
            }
            divergence = result.divergence;
        }
        Ok(Err(divergence.unwrap_or("the requests were the same, so something outside them decides".into())))
    }

    /// The smallest case that fails in the same way, and does so again in a replay.
    pub fn shrink_example(&mut self, example: Example, baseline: &Case) -> Example {
        let Ok(required_workers) = self.find_required_workers(baseline) else { return example };
        let mut tried_cases = vec![example.case.clone()];
        let attempt = |case: &Case, _| {
            let is_new = !tried_cases.contains(case);
            tried_cases.push(case.clone());
            let smaller = is_new.then(|| self.run_example(case.clone()).ok())??;
            (smaller.result.get_failure_kind() == example.result.get_failure_kind()).then_some(smaller)
        };
        let smallest = shrink(
            example.clone(),
            1,
            MAX_SHRINK_RUNS,
            |found| list_smaller_cases(&found.case, &required_workers),
            attempt,
        );
        if smallest.case == example.case {
            return example;
        }
        self.confirm_by_replay(&smallest).ok().and_then(std::result::Result::ok).unwrap_or(example)
    }
}

/// Cases with fewer faults, fewer workers, a simpler order or shorter faults.
fn list_smaller_cases(case: &Case, required_workers: &[usize]) -> Vec<Case> {
    let mut cases: Vec<Case> =
        list_removals(&case.faults).into_iter().map(|faults| Case { faults, ..case.clone() }).collect();
    let spare: Vec<usize> =
        case.workers.iter().copied().filter(|worker| !required_workers.contains(worker)).collect();
    for kept_count in [0, 1, spare.len() / 2].into_iter().filter(|&count| count < spare.len()) {
        let workers =
            case.workers.iter().copied().filter(|worker| !spare[kept_count..].contains(worker)).collect();
        cases.push(Case { workers, ..case.clone() });
    }
    cases.extend((case.latency != Latency::Zero).then(|| Case { latency: Latency::Zero, ..case.clone() }));
    let orders = [Order::Sticky, Order::Turns].into_iter().filter(|&order| order < case.order);
    cases.extend(orders.map(|order| Case { order, ..case.clone() }));
    for (index, fault) in
        case.faults.iter().enumerate().filter(|(_, fault)| fault.kind != FaultKind::Failover)
    {
        for duration_ms in
            SHORTER_DURATIONS_MS.into_iter().filter(|&duration_ms| duration_ms < fault.duration_ms)
        {
            cases.push_mut(case.clone()).faults[index].duration_ms = duration_ms;
        }
    }
    cases
}
