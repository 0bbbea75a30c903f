//! Explicit-state search of any [`TransitionSystem`].
//!
//! It visits all states that need no fault, breadth first, then all that need one fault, and so on. A state that
//! was reached with fewer faults has a larger remaining budget, so it is never visited again, and the first path
//! to a violation has the fewest faults and then the fewest transitions.

mod driver;
mod edges;
mod expansion;
mod result;
mod system;
#[cfg(test)]
mod tests;
mod visited;

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{CancellationToken, Search};
use driver::Driver;
use expansion::Batch;
pub use result::{Exploration, StopReason};
pub use system::{Cost, Successors, TransitionSystem};

/// The limits of an exhaustive search.
#[derive(Clone, Debug)]
pub struct ExhaustiveSearch {
    /// The maximum number of [`Cost::Fault`] transitions on one path.
    pub max_faults: u32,
    /// The memory limit in bytes.
    pub max_bytes: usize,
    /// Measures the memory in use, such as [`measure_resident_bytes`]. With `None`, the search estimates its own.
    pub measure_memory: Option<fn() -> usize>,
    /// The time limit, counted from `started`.
    pub max_time: Option<Duration>,
    /// The start of the time limit.
    pub started: Instant,
    /// The maximum number of states.
    pub max_states: u32,
    /// How many more states to visit after the first confirmed violation, in order to find other kinds.
    pub max_states_after_violation: u32,
    /// How many paths to pass to [`TransitionSystem::confirm_violation`], for each kind and number of faults.
    pub max_confirmations: usize,
    /// Whether to count the schedules. That needs every transition to be stored.
    pub counts_schedules: bool,
    /// Whether to visit the states of each number of faults depth first, on one thread: a new state is expanded
    /// directly after its parent, the first successor first. Counterexamples then are not the shortest.
    pub is_depth_first: bool,
    /// Ends the search early.
    pub stop: CancellationToken,
}

/// How far a running search has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The number of distinct states so far.
    pub state_count: u64,
    /// The number of faults that the newest states need.
    pub fault_count: u32,
}

/// The resident memory of this process.
pub fn measure_resident_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |usage| usage.physical_mem)
}

impl ExhaustiveSearch {
    /// A search with up to `max_faults` faults and 2 GiB of memory, which continues after a violation.
    pub fn new(max_faults: u32) -> Self {
        Self {
            max_faults,
            max_bytes: 2 << 30,
            measure_memory: None,
            max_time: None,
            started: Instant::now(),
            max_states: 1 << 30,
            max_states_after_violation: u32::MAX,
            max_confirmations: 100,
            counts_schedules: false,
            is_depth_first: false,
            stop: CancellationToken::default(),
        }
    }

    /// Searches `system` on this thread.
    pub fn run<S: TransitionSystem>(
        &self,
        system: &mut S,
        progress: impl FnMut(Progress),
    ) -> Exploration<S::Error> {
        let expand_batch = |systems: &mut [S], batch: &Batch<S::State>| {
            let mut chunks = Vec::new();
            for index in 0..batch.blocks.len() {
                chunks.push(batch.expand_block(&mut systems[0], index));
                if chunks[index].stop_reason.is_some() {
                    break;
                }
            }
            chunks
        };
        Driver::new(self, std::slice::from_mut(system)).run(expand_batch, progress)
    }

    /// Searches with one thread for each of `systems`, which must describe the same states.
    ///
    /// The threads expand a batch of states while the visited set is only read. Their results are then merged in
    /// order, so the result does not depend on the number of threads.
    pub fn run_parallel<S>(&self, systems: &mut [S], progress: impl FnMut(Progress)) -> Exploration<S::Error>
    where
        S: TransitionSystem<State: Send + Sync, Error: Send> + Send,
    {
        let threads = Search::default();
        let expand_batch = |systems: &mut [S], batch: &Batch<S::State>| {
            let threads = Search { runs: batch.blocks.len() as u64, jobs: systems.len(), ..threads.clone() };
            let idle_systems = Mutex::new(systems.iter_mut());
            let take_system = || {
                let system = idle_systems.lock().expect("no thread panics with the lock").next();
                (system.expect("there is one system for each thread"), Vec::new())
            };
            let expand_block = |(system, chunks): &mut (&mut S, Vec<_>), index: u64, _: &mut _| {
                chunks.push((index, batch.expand_block(*system, index as usize)));
                ControlFlow::Continue(())
            };
            let (_, results) = threads.run(take_system, expand_block, |_| {});
            let mut chunks: Vec<_> = results.into_iter().flat_map(|(_, chunks)| chunks).collect();
            chunks.sort_unstable_by_key(|(index, _)| *index);
            chunks.into_iter().map(|(_, chunk)| chunk).collect()
        };
        Driver::new(self, systems).run(expand_batch, progress)
    }

    /// Whether the search has been cancelled, or has reached its time limit.
    pub fn is_out_of_time(&self) -> bool {
        self.check_time::<()>().is_err()
    }

    /// The limit on time that has been reached, if any. Cancellation counts as one.
    fn check_time<E>(&self) -> Result<(), StopReason<E>> {
        match self.max_time {
            _ if self.stop.is_cancelled() => Err(StopReason::Cancelled),
            Some(limit) if self.started.elapsed() >= limit => Err(StopReason::TimeLimit(limit)),
            _ => Ok(()),
        }
    }
}
