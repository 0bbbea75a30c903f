//! The actions that the search tries in a world.

use super::context::{CheckedWorld, Context};
use crate::checker::MAX_RANDOM_BOUND;
use crate::fault::{FaultAction, FaultKind};
use crate::runtime::Operation;
use crate::world::{Action, Target};

/// The ways in which an enabled request proceeds without a fault.
pub(super) fn list_free_actions(context: &Context, world: &CheckedWorld, target: Target) -> Vec<Action> {
    match world.get_request(target).operation {
        Operation::Random(bound @ ..=MAX_RANDOM_BOUND) => (0..bound).map(Action::Draw).collect(),
        Operation::Random(bound) => {
            context.report_uncovered(|| {
                format!("Io::random has the bound {bound}, and only its extremes were tried; use at most {MAX_RANDOM_BOUND}")
            });
            vec![Action::Draw(0), Action::Draw(bound - 1)]
        }
        _ => vec![world.get_default_action(target)],
    }
}

/// The faults that can be injected, each with every one of `durations` that applies.
pub(super) fn list_faults(
    context: &Context,
    world: &CheckedWorld,
    durations: &[u64],
) -> Vec<(Target, Action)> {
    let mut faults = Vec::new();
    for kind in context.problem.proof.faults.iter() {
        let targets: Vec<Target> = match kind {
            FaultKind::Failover => vec![Target::default()],
            _ => world.list_targets().collect(),
        };
        let durations = if kind.has_duration() { durations } else { &[0] };
        for (&target, &phase) in
            targets.iter().flat_map(|target| kind.phases().iter().map(move |phase| (target, phase)))
        {
            let list_variants =
                |&duration_ms| Action::list_variants(FaultAction { kind, target, phase, duration_ms });
            for action in durations.iter().flat_map(list_variants) {
                let is_new = !faults.contains(&(target, action));
                if is_new && world.is_allowed(target, action) && !is_redundant(context, world, target, action)
                {
                    faults.push((target, action));
                }
            }
        }
    }
    faults
}

/// Whether the fault is injected at the step of its target request, and not at any time.
pub(super) fn is_injected_at_step(action: Action) -> bool {
    action.needs_request() || matches!(action, Action::Pause(_))
}

/// Whether a fault has no effect, or the same effect as another one that is tried.
fn is_redundant(context: &Context, world: &CheckedWorld, target: Target, action: Action) -> bool {
    if action.targets_redis() {
        return false;
    }
    let process = &world.processes[target.process];
    match action {
        Action::Crash => target.request_index > 0,
        Action::Term => {
            let signalled = &world.processes.0[process.slot.parent.unwrap_or(target.process.0)];
            target.request_index > 0 || signalled.is_stopping
        }
        _ if !world.is_enabled(target) || world.get_default_action(target) != Action::Run => true,
        _ => {
            let can_pause = context.problem.proof.faults.contains(FaultKind::Pause);
            // A process that waits for nothing else cannot tell a late message from a pause.
            let is_like_pause = matches!(action, Action::DelayRequest(_) | Action::DelayReply(_));
            context.problem.proof.reductions.partial_order
                && is_like_pause
                && can_pause
                && process.requests.len() == 1
        }
    }
}
