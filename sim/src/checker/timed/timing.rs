//! Gives concrete times to a path of the symbolic search, by solving its difference constraints.

use std::rc::Rc;

use super::context::Context;
use super::zone::{Interval, TimerSource, UNBOUNDED};
use crate::report::Trace;
use crate::world::{Action, Step, Target};

/// The solver normally needs a few passes. More than this means that the constraints have no solution.
const MAX_SOLVER_PASSES: usize = 1000;
/// How long a fault continues after the last step, if the path does not end it.
const REMAINING_FAULT_MS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimerKind {
    /// The step of a request.
    Request(Target),
    /// See [`Timer::Automatic`](crate::world::Timer::Automatic).
    Automatic,
    /// The end of the run.
    Horizon,
}

impl TimerKind {
    /// How long before this timer an event of the kind `fired` must be. Within one millisecond, the horizon comes
    /// first, then the automatic timers, and then the steps.
    pub fn get_lead_ms(self, fired: Option<Self>) -> i64 {
        match (self, fired) {
            (Self::Request(_), _) | (Self::Automatic, Some(Self::Automatic | Self::Horizon)) => 0,
            _ => 1,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Choice {
    Step(Target, Action),
    /// Only a timer fires.
    FireTimer,
}

/// A transition between two locations.
pub(super) struct Label {
    /// The timer that fires, or `None` if the transition can happen at any time.
    pub trigger: Option<usize>,
    pub choice: Choice,
    /// The timers after it.
    pub timers: Rc<[TimerKind]>,
    pub sources: Vec<TimerSource>,
    /// For each duration of its fault, the timer that it started.
    pub arbitrary_timers: [Option<usize>; 2],
}

impl Label {
    pub fn new(trigger: Option<usize>, choice: Choice) -> Self {
        Self { trigger, choice, timers: Rc::new([]), sources: Vec::new(), arbitrary_timers: [None; 2] }
    }
}

#[derive(Clone, Copy)]
struct RunningTimer {
    kind: TimerKind,
    start_step: usize,
    interval: Interval,
    /// Which duration of its starting step's fault it is.
    duration_index: Option<usize>,
}

/// `time[later] >= time[earlier] + distance_ms`, where the distance can be negative.
struct Constraint {
    later: usize,
    earlier: usize,
    distance_ms: i64,
}

/// The trace of a run that takes `path` and finds `kind`.
pub(super) fn concretize_path(context: &Context, path: &[Rc<Label>], kind: &str) -> Option<Trace> {
    // A story is easier to read if every request takes some time.
    let (steps, end_ms) = [2, 0].into_iter().find_map(|min_latency_ms| solve_path(path, min_latency_ms))?;
    context.confirm_steps(&steps, end_ms, kind)
}

/// The steps of `path` at their earliest times, and the time of its last transition.
fn solve_path(path: &[Rc<Label>], min_latency_ms: i64) -> Option<(Vec<Step>, u64)> {
    let (mut constraints, mut timers) = (Vec::new(), Vec::<RunningTimer>::new());
    // For each step and duration of its fault, the last step until which it lasts, and whether that ends it.
    let mut fault_ends = vec![[None; 2]; path.len()];
    for (step, label) in path.iter().enumerate() {
        let fired_kind = label.trigger.map(|timer| timers[timer].kind);
        constraints.push(Constraint { later: step, earlier: step.saturating_sub(1), distance_ms: 0 });
        for (index, &RunningTimer { kind, start_step, interval, duration_index }) in timers.iter().enumerate()
        {
            let has_fired = label.trigger == Some(index);
            let lead_ms = if has_fired { 0 } else { kind.get_lead_ms(fired_kind) };
            if interval.max_ms != UNBOUNDED {
                constraints.push(Constraint {
                    later: start_step,
                    earlier: step,
                    distance_ms: lead_ms - interval.max_ms,
                });
            }
            if has_fired {
                let latency_ms = if let TimerKind::Request(_) = kind { min_latency_ms } else { 0 };
                constraints.push(Constraint {
                    later: step,
                    earlier: start_step,
                    distance_ms: interval.min_ms + latency_ms,
                });
            }
            if let Some(duration_index) = duration_index {
                fault_ends[start_step][duration_index] = Some((step, has_fired));
            }
        }
        let create_timer = |(index, (&source, &kind)): (usize, (&TimerSource, &TimerKind))| match source {
            TimerSource::Kept(timer) => RunningTimer { kind, ..timers[timer] },
            TimerSource::Started(interval) => {
                let duration_index = label.arbitrary_timers.iter().position(|&timer| timer == Some(index));
                RunningTimer { kind, start_step: step, interval, duration_index }
            }
        };
        timers = label.sources.iter().zip(&*label.timers).enumerate().map(create_timer).collect();
    }
    let times = solve_constraints(&constraints, path.len())?;
    let steps = path.iter().enumerate().filter_map(|(step, label)| {
        let Choice::Step(target, action) = label.choice else { return None };
        let mut ends = fault_ends[step].into_iter();
        let action = action.map_durations(|_| {
            let (end_step, has_ended) = ends.next().flatten().unwrap_or((step, false));
            (times[end_step] - times[step] + if has_ended { 0 } else { REMAINING_FAULT_MS }) as u64
        });
        Some(Step { time_ms: times[step] as u64, target, action })
    });
    Some((steps.collect(), *times.last()? as u64))
}

/// The least solution in which the first time is 0.
fn solve_constraints(constraints: &[Constraint], time_count: usize) -> Option<Vec<i64>> {
    let mut times = vec![0; time_count];
    for _ in 0..MAX_SOLVER_PASSES {
        let mut has_changed = false;
        for &Constraint { later, earlier, distance_ms } in constraints.iter().chain(constraints.iter().rev())
        {
            has_changed |= times[later] < times[earlier] + distance_ms;
            times[later] = times[later].max(times[earlier] + distance_ms);
        }
        if times[0] > 0 {
            return None;
        }
        if !has_changed {
            return Some(times);
        }
    }
    None
}
