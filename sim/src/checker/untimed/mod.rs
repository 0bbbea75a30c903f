//! The search under [`Abstraction::Untimed`](crate::Abstraction::Untimed), which has no clock.
//!
//! A state is a few ids, each of an interned part: Redis, the database, the monitors, and one point in each
//! process's code. The real code computes what a step does to a part once, and the result is cached.

mod database;
mod faults;
mod fingerprint;
mod history;
mod lifecycle;
mod monitors;
mod precision;
mod redis;
mod reductions;
mod space;
mod state;
mod store;
mod successors;
mod symbols;
mod system;
mod timers;

use std::sync::atomic::Ordering::Relaxed;

use super::{Problem, SearchResult};
use crate::search::exhaustive::{ExhaustiveSearch, Progress};
use precision::Precision;
use space::{Explorer, Space};

/// Searches with the lowest precision that hides nothing. The kinds of violation that it reaches have no trace.
pub(super) fn explore(
    problem: &Problem,
    search: &ExhaustiveSearch,
    progress: &mut dyn FnMut(Progress),
) -> SearchResult {
    let search = ExhaustiveSearch { max_confirmations: 1, ..search.clone() };
    let mut precision = Precision::select_initial(problem.proof.reductions);
    loop {
        let space = Space::new(problem, &search, precision);
        let mut explorers: Vec<Explorer> = (0..space.thread_count).map(|_| Explorer::new(&space)).collect();
        let exploration = search.run_parallel(&mut explorers, &mut *progress);
        if let Some(refinement) = space.get_refinement() {
            precision = refinement;
            continue;
        }
        let reached_states = space.reached_states.lock().expect("no thread panics with the lock").clone();
        return SearchResult {
            exploration,
            assumptions: list_assumptions(&space),
            uncovered_reason: None,
            reached_states,
        };
    }
}

fn list_assumptions(space: &Space) -> Vec<String> {
    let mut assumptions = vec![
        "The model opts into Abstraction::Untimed: there is no clock and no horizon, and these are not checked.",
        "A sleep may end at any step. A lease outlasts the iteration that took it, unless that is paused or delayed.",
        "Pending work is no violation if some run without faults can finish it. Retries have no bound.",
        "Workers keep nothing from one iteration to the next, and use names, tokens and stream ids only as labels.",
        "What follows Io::summarize or Io::retry depends only on its result.",
    ];
    if space.has_read_clock.load(Relaxed) {
        assumptions
            .push("The time that a worker reads is constant: only keys, pending entries and scores expire.");
    }
    if space.model.roles.iter().any(|role| role.retire_after.is_some()) {
        assumptions.push("Workers do not retire.");
    }
    assumptions.into_iter().map(String::from).collect()
}
