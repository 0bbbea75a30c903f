//! Runs one closure over many seeds on all cores, with a result that does not depend on how many there are.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::str::FromStr;
use std::{fmt, panic, thread};

use super::work_counter::WorkCounter;
use super::{CancellationToken, RunStatistics};

/// One of several equal shares of a search's seeds, written `I/N` with `I` from 1 to `N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    offset: u64,
    count: u64,
}

impl Default for Shard {
    fn default() -> Self {
        Self { offset: 0, count: 1 }
    }
}

impl Shard {
    /// How many of this shard's runs come before the run with `index` in the whole search.
    pub fn get_ordinal(self, index: u64) -> u64 {
        index / self.count
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.offset + 1, self.count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('/').map(|(index, count)| (index.parse::<u64>(), count.parse())) {
            Some((Ok(index), Ok(count))) if (1..=count).contains(&index) => {
                Ok(Self { offset: index - 1, count })
            }
            _ => Err(format!("a shard is I/N with I from 1 to N, such as 2/4; got {text:?}")),
        }
    }
}

/// Which seeds to run, and on how many threads.
#[derive(Clone, Debug)]
pub struct Search {
    /// The first seed. The others follow it one by one.
    pub seed: u64,
    /// How many seeds there are, over all shards.
    pub runs: u64,
    /// How many threads to use.
    pub jobs: usize,
    /// The share of the seeds to run here.
    pub shard: Shard,
    /// Ends the search early, with what it has found so far.
    pub stop: CancellationToken,
}

impl Default for Search {
    fn default() -> Self {
        let jobs = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self { seed: 0, runs: 1000, jobs, shard: Shard::default(), stop: CancellationToken::default() }
    }
}

impl Search {
    /// How many runs fall to this shard.
    pub fn count_planned_runs(&self) -> u64 {
        self.runs.saturating_sub(self.shard.offset).div_ceil(self.shard.count)
    }

    /// Calls `run` once for each seed, and `progress` with each number of runs newly finished.
    ///
    /// Each thread gets its own state from `init`; those states are returned with the sum of the statistics.
    /// When `run` breaks, later seeds are left out but all earlier ones still run, so the first seed that
    /// breaks is the same for any number of threads.
    pub fn run<S: Send>(
        &self,
        init: impl Fn() -> S + Sync,
        run: impl Fn(&mut S, u64, &mut RunStatistics) -> ControlFlow<()> + Sync,
        progress: impl Fn(u64) + Sync,
    ) -> (RunStatistics, Vec<S>) {
        let mut first_state = init();
        let (statistics, others) =
            self.run_threads(&mut first_state, || Some(init()), run, progress, |state| state);
        (statistics, std::iter::once(first_state).chain(others).collect())
    }

    /// Like [`Self::run`], for states that cannot leave their thread. The calling thread uses `first_state`, and a
    /// thread for which `init` returns `None` makes no run.
    pub fn run_with_local_states<S>(
        &self,
        first_state: &mut S,
        init: impl Fn() -> Option<S> + Sync,
        run: impl Fn(&mut S, u64, &mut RunStatistics) -> ControlFlow<()> + Sync,
        progress: impl Fn(u64) + Sync,
    ) -> RunStatistics {
        self.run_threads(first_state, init, run, progress, drop).0
    }

    fn run_threads<S, Output: Send>(
        &self,
        first_state: &mut S,
        init: impl Fn() -> Option<S> + Sync,
        run: impl Fn(&mut S, u64, &mut RunStatistics) -> ControlFlow<()> + Sync,
        progress: impl Fn(u64) + Sync,
        finish: impl Fn(S) -> Output + Sync,
    ) -> (RunStatistics, Vec<Output>) {
        let jobs = (self.jobs as u64).clamp(1, self.count_planned_runs().max(1));
        // Batches keep threads off the shared counter, and stay small enough to end together.
        let counter = WorkCounter::new(
            self.count_planned_runs(),
            (self.count_planned_runs() / jobs / 512).clamp(1, 64),
        );
        let work = |state: &mut S| {
            let mut statistics = RunStatistics::default();
            counter.process_indexes(&progress, |index| {
                if self.stop.is_cancelled() {
                    statistics.mark_interrupted();
                    return ControlFlow::Break(());
                }
                let index = index * self.shard.count + self.shard.offset;
                let seed = self.seed.wrapping_add(index);
                statistics.begin_run(index, seed);
                run(state, seed, &mut statistics)
            });
            statistics
        };
        thread::scope(|scope| {
            let work_on_new_state = || init().map(|mut state| (work(&mut state), finish(state)));
            let others: Vec<_> = (1..jobs).map(|_| scope.spawn(work_on_new_state)).collect();
            let mut sum = work(first_state);
            sum.shard = (self.shard.count > 1).then(|| self.shard.to_string());
            let mut outputs = Vec::new();
            let join = |other: thread::ScopedJoinHandle<_>| {
                other.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
            };
            for (statistics, output) in others.into_iter().filter_map(join) {
                sum.merge(statistics);
                outputs.push(output);
            }
            (sum, outputs)
        })
    }
}

#[cfg(all(test, not(redouble_loom)))]
mod tests {
    use super::*;
    use crate::report::{Report, Verdict};

    fn report(search: &Search) -> Report {
        let run = |(): &mut (), seed: u64, statistics: &mut RunStatistics| {
            statistics.record_run(2, seed.wrapping_mul(seed));
            statistics.add_count("odd", seed % 2);
            if seed % 100 == 37 {
                statistics.record_finding("bug");
            }
            ControlFlow::Continue(())
        };
        search.run(|| (), run, |_| {}).0.into_report("test")
    }

    #[test]
    fn any_number_of_jobs_gives_the_same_report() {
        let with = |jobs| report(&Search { seed: u64::MAX - 50, runs: 10_000, jobs, ..Search::default() });
        assert_eq!((with(1).runs, with(1).count("odd"), with(1).verdict), (10_000, 5_000, Verdict::Violated));
        assert_eq!(with(1).json(), with(7).json());
    }

    #[test]
    fn shards_have_no_overlap_and_no_gap() {
        for runs in [1, 2, 3, 100] {
            let part =
                |shard: &str| report(&Search { runs, shard: shard.parse().unwrap(), ..Search::default() });
            let parts = ["1/3", "2/3", "3/3"].map(part);
            assert_eq!(parts.iter().map(|part| part.runs).sum::<u64>(), runs);
            assert_eq!(parts.iter().fold(0, |sum, part| part.digest.wrapping_add(sum)), part("1/1").digest);
        }
        assert!(["0/3", "4/3", "1/0", "1", "a/b"].iter().all(|text| text.parse::<Shard>().is_err()));
    }

    #[test]
    fn a_shard_without_runs_is_incomplete() {
        let empty = report(&Search { runs: 2, shard: "3/3".parse().unwrap(), ..Search::default() });
        assert_eq!((empty.verdict, empty.shard.as_deref()), (Verdict::Incomplete, Some("3/3")));
        assert!(empty.incomplete_reason.unwrap().contains("no run"));
    }

    #[test]
    fn a_stopped_search_is_incomplete() {
        let search = Search::default();
        search.stop.cancel();
        assert_eq!((report(&search).verdict, report(&search).runs), (Verdict::Incomplete, 0));
    }
}
