//! The timed search. It takes the same steps in the same [`World`](crate::world::World) as `Simulation` does.
//!
//! Time is symbolic while nothing reads the clock, which covers every latency and every duration of a fault. Once
//! something does, the search restarts with concrete times.

mod choices;
mod context;
mod history;
mod sampled;
mod state;
mod symbolic;
mod timing;
mod tokens;
mod zone;

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Interruption, Problem, SearchResult};
use crate::model::Model;
use crate::report::text::format_seconds;
use crate::search::exhaustive::{ExhaustiveSearch, Progress, StopReason};
use context::{Context, Precision};
use sampled::SampledSystem;
use symbolic::SymbolicSystem;

/// Searches with the lowest precision that hides nothing. `known_states` are those that a run has reached.
pub(super) fn explore(
    problem: &Problem,
    search: &ExhaustiveSearch,
    known_states: &BTreeSet<&'static str>,
    progress: &mut dyn FnMut(Progress),
) -> SearchResult {
    let slots = problem.model.list_process_slots();
    let mut precision = Precision::select_initial(problem.proof.reductions);
    // A joined zone can reach a state that no run does.
    precision.joins_zones &= problem.model.required_states.iter().all(|name| known_states.contains(name));
    loop {
        let context = Rc::new(Context::new(problem, search, &slots, precision));
        let exploration = if precision.has_concrete_time {
            search.run(&mut SampledSystem::new(context.clone()), &mut *progress)
        } else {
            search.run(&mut SymbolicSystem::new(context.clone()), &mut *progress)
        };
        if let Some(StopReason::System(Interruption::Refinement)) = exploration.stop_reason {
            precision = context.required_precision.get();
            continue;
        }
        return SearchResult {
            exploration,
            assumptions: list_assumptions(&context),
            uncovered_reason: context.uncovered_reason.get().cloned(),
            reached_states: context.reached_states.take(),
        };
    }
}

fn list_assumptions(context: &Context) -> Vec<String> {
    let precision = context.precision;
    let mut assumptions = if precision.has_concrete_time {
        vec![
            "Something reads the time, so times are sampled. Either requests take no time, in any order, and a timer \
             within 20 ms can overtake them twice between writes, or every request takes 20 ms.",
            "A fault, a late start or a random sleep ends next to a live deadline, or after one of a few fixed times.",
        ]
    } else {
        vec![
            "A request takes any time up to 20 ms, a process starts up to 8 s late, and a fault lasts any time.",
        ]
    };
    assumptions
        .push("A worker takes every input from its Io, and keeps nothing from one iteration to the next.");
    if context.history.borrow().has_summarized {
        assumptions.push("What follows Io::summarize or Io::retry depends only on its result.");
    }
    if precision.has_token_orders {
        assumptions
            .push("Redis sees tokens in one order and its reverse. No worker depended on a token's value.");
    }
    if context.problem.model.has_referees {
        assumptions.push("A referee's hash covers all that its verdicts depend on.");
    }
    [describe_horizon(context.problem.model)]
        .into_iter()
        .chain(assumptions.into_iter().map(String::from))
        .collect()
}

fn describe_horizon(model: &Model) -> String {
    let length = format_seconds(model.get_horizon_length_ms());
    let start = if model.duration_ms.is_some() { "its last fault" } else { "its last fault or progress" };
    format!("A run ends when every process has exited, or {length} after {start}.")
}
