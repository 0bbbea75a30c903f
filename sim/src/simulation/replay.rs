//! Saving a run's steps in a trace, and taking them again.

use serde::{Deserialize, Serialize};

use super::{Schedule, Scheduler};
use crate::model::{Case, Model};
use crate::report::text::escape_control_characters;
use crate::report::{EventLog, Trace, TraceError};
use crate::runtime::Semantics;
use crate::search::CancellationToken;
use crate::world::{Action, MAX_RECORDED_STEPS, RunOptions, Step, World};

/// No run lasts this long, and later times would overflow the clock.
const MAX_TIME_MS: u64 = 1 << 40;

/// The payload of a trace.
#[derive(Serialize, Deserialize)]
struct Recording {
    case: serde_json::Value,
    #[serde(default = "get_first_semantics")]
    semantics: Semantics,
    /// Decides the rest of the run after `steps`. It has faults only if the run was too long to save its steps.
    schedule: Schedule,
    /// Whether the workers waited for the producers.
    inputs_first: bool,
    steps: Vec<RecordedStep>,
}

fn get_first_semantics() -> Semantics {
    Semantics::V1
}

#[derive(Serialize, Deserialize)]
struct RecordedStep {
    #[serde(flatten)]
    step: Step,
    request: String,
}

/// Why a trace could not be run again.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// The trace is not one that the simulator wrote.
    #[error(transparent)]
    Trace(#[from] TraceError),
    /// The trace is of another model.
    #[error("the trace is not of this model")]
    OtherModel,
    /// The workers no longer do what the trace recorded.
    #[error("the trace no longer fits at step {step}: {why}")]
    Diverged {
        /// The step's number in the trace, from 1.
        step: usize,
        /// What was expected, and what happened.
        why: String,
    },
}

pub(crate) fn build_trace(
    case: &serde_json::Value,
    model: &Model,
    steps: &[(Step, String)],
    schedule: Schedule,
    story: EventLog,
) -> Trace {
    let steps = steps.iter().cloned().map(|(step, request)| RecordedStep { step, request }).collect();
    let recording = Recording {
        case: case.clone(),
        semantics: Semantics::V2,
        schedule,
        inputs_first: model.inputs_first,
        steps,
    };
    Trace::new("sim", &recording, story)
}

/// The trace of a recorded world that has found `kind`.
pub(crate) fn record_trace(
    case: &serde_json::Value,
    world: &World,
    schedule: &Schedule,
    kind: &str,
) -> Trace {
    let steps = world.recorder.as_ref().map_or(&[][..], |recorder| &recorder.steps);
    if steps.len() >= MAX_RECORDED_STEPS {
        return build_trace(case, world.model, &[], schedule.clone(), world.build_story(kind));
    }
    let fault_free = Schedule { seed: schedule.seed, ..Schedule::default() };
    // Ten minutes of polling need not be saved, if a fault-free continuation ends the same way.
    let busy_until_ms = world.last_fault_end_ms.unwrap_or(0).max(world.last_activity_ms);
    let busy_steps = &steps[..steps.partition_point(|(step, _)| step.time_ms <= busy_until_ms)];
    let replayed = [busy_steps, steps].into_iter().find_map(|steps| {
        let requests = steps.iter().map(|(step, request)| (*step, request));
        let story = replay_steps(world.model, Semantics::V2, &fault_free, requests, kind);
        Some((steps, story.ok().filter(|story| story.finding == kind)?))
    });
    let (steps, story) = replayed.unwrap_or_else(|| (steps, world.build_story(kind)));
    build_trace(case, world.model, steps, fault_free, story)
}

/// What [`Case::to_json`] gave for the case that a trace is of.
pub fn recorded_case(trace: &Trace) -> Result<serde_json::Value, TraceError> {
    Ok(trace.payload::<Recording>()?.case)
}

/// Takes a trace's steps again in the model of `case`, and returns what happens now.
pub fn replay(case: &impl Case, trace: &Trace) -> Result<EventLog, ReplayError> {
    let recording: Recording = trace.payload()?;
    let model = match case.model() {
        model if case.to_json() == recording.case => model,
        model => model.resize(&recording.case).ok_or(ReplayError::OtherModel)?,
    };
    let model = Model { inputs_first: recording.inputs_first, ..model };
    let steps = recording.steps.iter().map(|recorded| (recorded.step, &recorded.request));
    if recording.schedule.stagger_ms > MAX_TIME_MS {
        let stagger_ms = recording.schedule.stagger_ms;
        let message = format!("`schedule.stagger_ms` is {stagger_ms}; the maximum is {MAX_TIME_MS}");
        return Err(TraceError::Damaged(message).into());
    }
    replay_steps(&model, recording.semantics, &recording.schedule, steps, &trace.story.finding)
}

fn replay_steps<'a>(
    model: &Model,
    semantics: Semantics,
    schedule: &Schedule,
    steps: impl Iterator<Item = (Step, &'a String)>,
    kind: &str,
) -> Result<EventLog, ReplayError> {
    let slots = model.list_process_slots();
    let mut world =
        World::start_live(model, &slots, RunOptions { semantics, ..RunOptions::recorded(schedule.seed) });
    for (index, (step, expected)) in steps.enumerate() {
        replay_step(&mut world, step, expected)
            .map_err(|why| ReplayError::Diverged { step: index + 1, why })?;
    }
    Scheduler::run(&mut world, schedule, Some(kind), &CancellationToken::default());
    let first_kind = world.observations.violations.first().map(|violation| violation.kind);
    Ok(world.build_story(first_kind.filter(|_| !world.has_found(kind)).unwrap_or(kind)))
}

fn replay_step(world: &mut World, step: Step, expected_request: &str) -> Result<(), String> {
    let Step { time_ms, target, action } = step;
    let mut longest_ms =
        if let Action::DelayStart(jitter_ms) = action { jitter_ms.max(time_ms) } else { time_ms };
    let _ = action.map_durations(|duration_ms| {
        longest_ms = longest_ms.max(duration_ms);
        duration_ms
    });
    if target.process.0 >= world.processes.0.len() || time_ms < world.now || longest_ms >= MAX_TIME_MS {
        return Err("its process or its time does not exist".into());
    }
    world.advance_clock(time_ms.saturating_sub((action == Action::Finish).into()));
    let (name, request) = (&world.processes[target.process].slot.name, world.format_request(target));
    if request != expected_request {
        let expected_request = escape_control_characters(expected_request);
        return Err(format!("{name} was to do `{expected_request}`, and now does `{request}`"));
    }
    if !world.try_step(step) {
        return Err(format!("{name} cannot do `{request}` at {time_ms} ms"));
    }
    Ok(())
}
