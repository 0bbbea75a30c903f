//! Shrinks a failing run to the fewest workers, inputs, faults and steps, and records it as a trace.

use std::cell::Cell;

use super::replay::record_trace;
use super::{Schedule, run_schedule};
use crate::model::{Case, Model};
use crate::report::{StepKind, Trace};
use crate::search::{CancellationToken, shrink};
use crate::world::RunOptions;

/// `budget` is in round trips, in addition to a few runs of the original case.
pub(crate) fn minimize<C: Case>(
    case: C,
    schedule: Schedule,
    kind: &str,
    budget: u64,
    stop: &CancellationToken,
) -> Trace {
    // After Ctrl-C a small budget still gives a readable story at once.
    let remaining = Cell::new(if stop.is_cancelled() { budget.min(50_000) } else { budget });
    // The round trips of a run that finds `kind`.
    let measure_failure = |model: &Model, schedule: &Schedule| {
        run_schedule(model, schedule, RunOptions::unrecorded(schedule.seed), Some(kind), |world| {
            remaining.set(remaining.get().saturating_sub(world.round_trips + 20));
            world.has_found(kind).then_some(world.round_trips)
        })
    };
    if !stop.is_cancelled() && budget > 0 {
        remaining.set(budget + 8 * measure_failure(&case.model(), &schedule).unwrap_or(0));
    }
    let list_smaller = |(case, schedule): &(C, Schedule)| {
        let cases = case.smaller().into_iter().map(|case| (case, schedule.clone()));
        let schedules =
            schedule.list_with_fewer_faults().into_iter().map(|schedule| (case.clone(), schedule));
        if remaining.get() == 0 { Vec::new() } else { cases.chain(schedules).collect() }
    };
    // A cheap candidate gets many schedules and an expensive one few. The second round finds narrower races.
    let (case, schedule) = [1500, 15_000].into_iter().fold((case, schedule), |failure, candidate_budget| {
        let mut remaining_before = 0;
        shrink(failure, 256, u64::MAX, list_smaller, |(case, schedule): &(C, Schedule), variant| {
            remaining_before = if variant == 0 { remaining.get() } else { remaining_before };
            let has_budget = remaining.get() > 0 && remaining_before - remaining.get() < candidate_budget;
            let model = has_budget.then(|| case.model())?;
            let schedule = schedule.build_variant(variant, &model);
            measure_failure(&model, &schedule).map(|_| (case.clone(), schedule))
        })
    });

    let model = case.model();
    remaining.set(budget / 4);
    let variants =
        (1..2000).take_while(|_| remaining.get() > 0).map(|variant| schedule.build_variant(variant, &model));
    let mut failures: Vec<(u64, Schedule)> =
        variants.filter_map(|schedule| Some((measure_failure(&model, &schedule)?, schedule))).collect();
    failures.sort_by_key(|(round_trips, _)| *round_trips);
    let traces =
        failures.into_iter().take(8).map(|(_, schedule)| schedule).chain([schedule]).map(|schedule| {
            run_schedule(&model, &schedule, RunOptions::recorded(schedule.seed), Some(kind), |world| {
                record_trace(&case.to_json(), world, &schedule, kind)
            })
        });
    let get_size = |trace: &Trace| (trace.story.count_steps(StepKind::Fault), trace.story.count_actions());
    traces.min_by_key(get_size).expect("the original schedule is among them")
}
