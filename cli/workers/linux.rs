//! Calls the `redouble-hunt` crate, and shows its progress.

use std::path::Path;
use std::process::Command;

use indicatif::ProgressBar;
use redouble_hunt::{Plan, Progress, ProofOptions, ReplayOptions};
use redouble_server::Server;
use redouble_sim::fault::Faults;
use redouble_sim::report::text::{escape_control_characters, format_excerpt};
use redouble_sim::report::{Report, Trace};
use redouble_sim::search::Search;

use super::{HuntFlags, ProofFlags, ReplayResult};
use crate::output::{self, Failure, print_diagnostic};
use crate::process::cancel_on_interrupt;

fn load_plan(path: &Path, faults: Option<Faults>) -> Result<Plan, Failure> {
    let plan = Plan::load(path)?;
    Ok(if let Some(faults) = faults { plan.with_faults(faults) } else { plan })
}

fn show_progress(bar: &ProgressBar, progress: Progress, is_json: bool) {
    match progress {
        Progress::Caveat(caveat) => bar.suspend(|| print_diagnostic(format_args!("note: {caveat}."))),
        Progress::Ran(run_count) => bar.inc(run_count),
        Progress::Found { .. } if is_json => {}
        Progress::Found { kind, detail } => {
            let text =
                escape_control_characters(&format!("{kind}: {}", format_excerpt(detail.as_bytes(), 400)));
            bar.suspend(|| print_diagnostic(format_args!("found {text}")));
        }
        Progress::Shrinking(kind) => bar.set_message(format!("shrinking {kind}")),
        Progress::Explored { state_count, fault_count } => {
            bar.set_position(state_count);
            bar.set_message(format!("at {fault_count} faults"));
        }
    }
}

pub fn hunt(path: &Path, search: &Search, flags: &HuntFlags) -> Result<Report, Failure> {
    let plan = load_plan(path, flags.faults)?;
    let bar = output::create_progress_bar("hunting", Some(search.count_planned_runs()));
    Ok(redouble_hunt::hunt(plan, search, flags.keep_going, &|progress| {
        show_progress(&bar, progress, flags.is_json)
    })?)
}

pub fn prove(path: &Path, flags: &ProofFlags) -> Result<Report, Failure> {
    let plan = load_plan(path, flags.faults)?;
    let ProofFlags { max_faults, max_bytes, max_time, seed, .. } = *flags;
    let options = ProofOptions {
        max_faults,
        max_bytes,
        max_time,
        seed,
        stop: cancel_on_interrupt()?,
        ..ProofOptions::default()
    };
    let bar = output::create_progress_bar("states", None);
    Ok(redouble_hunt::prove(plan, &options, &|progress| show_progress(&bar, progress, flags.is_json))?)
}

/// Runs a hunt's trace again, on the workers as they are now.
pub fn replay(trace: &Trace, debugged_worker: Option<usize>) -> Result<ReplayResult, Failure> {
    let options = ReplayOptions { debugged_worker, stop: cancel_on_interrupt()? };
    match redouble_hunt::replay_with(trace, &options) {
        Ok(replayed) => Ok(ReplayResult {
            story: replayed.story,
            divergence: replayed.divergence,
            incomplete_reason: replayed.incomplete_reason,
        }),
        Err(redouble_hunt::Error::Uncontrolled(reason)) => {
            Ok(ReplayResult { story: Default::default(), divergence: None, incomplete_reason: Some(reason) })
        }
        Err(error) => Err(error.into()),
    }
}

/// Runs `command` to its end, and returns its exit status. `poll_signals` gets its process id now and then.
pub fn run_on_virtual_clock(
    command: Command,
    server: &Server,
    port: u16,
    poll_signals: &mut dyn FnMut(i32),
) -> Result<u8, Failure> {
    Ok(redouble_hunt::run_on_virtual_clock(command, server, port, poll_signals)?)
}
