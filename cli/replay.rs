//! `redouble replay`: runs a saved failure again and prints its story.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use redouble_sim::report::text::escape_control_characters;
use redouble_sim::report::{Finding, Report, StepKind, Trace, TraceError, Verdict};
use redouble_sim::sale::Sale;

use crate::output::{self, Failure, print_line};
use crate::workers::{self, ReplayResult};

/// The arguments of `redouble replay`.
#[derive(Args, Debug)]
pub struct ReplayArgs {
    /// A trace that sim, prove or hunt has saved
    trace: PathBuf,
    /// Also write the run as a timeline, in one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// If the violation occurs, write its timeline beside the trace
    #[arg(long)]
    timelines: bool,
    /// Give this worker of a hunt the terminal, and stop the clock while it waits at a breakpoint
    #[arg(long, value_name = "WORKER")]
    debug: Option<usize>,
    /// Print one line of JSON, and nothing else
    #[arg(long)]
    json: bool,
}

/// Replays. The status is 1 if a rule is broken again, and 0 if none is.
pub fn run(args: &ReplayArgs) -> Result<ExitCode, Failure> {
    if let Some(path) = &args.html {
        output::check_output_path("--html", path, std::slice::from_ref(&args.trace))?;
    }
    let ReplayResult { story, divergence, incomplete_reason } =
        replay_trace(args).map_err(|error| format!("{}: {error}", args.trace.display()))?;
    if let Some(path) = &args.html {
        output::write_html(path, &story);
    }
    let mut report = Report { design: story.title.clone(), runs: 1, ..Report::default() };
    report.round_trips = (story.count_actions() - story.count_steps(StepKind::Fault)) as u64;
    if !story.finding.is_empty() {
        if args.timelines {
            output::write_timeline_beside(&args.trace, &story);
        }
        let mut finding = Finding {
            kind: story.finding.clone(),
            runs: 1,
            path: Some(args.trace.clone()),
            ..Finding::default()
        };
        finding.set_counterexample(Trace::new("", &(), story.clone()));
        report.findings.push(finding);
        report.verdict = Verdict::Violated;
    } else if let Some(reason) = incomplete_reason {
        output::print_diagnostic(format_args!("The replay is not complete: {reason}."));
        (report.verdict, report.incomplete_reason) = (Verdict::Incomplete, Some(reason));
    }
    print_line(if args.json { report.json() } else { story.to_string().trim_end().to_owned() });
    if let Some(position) = divergence {
        output::print_diagnostic(format_args!("note: the workers no longer follow the trace {position}"));
    }
    Ok(output::get_exit_code(&report))
}

fn replay_trace(args: &ReplayArgs) -> Result<ReplayResult, Failure> {
    let trace = Trace::load(&args.trace)?;
    match trace.kind.as_str() {
        "sim" if args.debug.is_some() => Err("--debug applies only to the trace of a hunt".into()),
        "sim" => {
            let case = redouble_sim::recorded_case(&trace)?;
            if case.get("model").is_some() {
                return Err(
                    "the trace is of a program's own model, which redouble_sim::replay can run again".into(),
                );
            }
            let sale = Sale::from_json(case)
                .map_err(|reason| TraceError::Damaged(escape_control_characters(&reason)))?;
            Ok(ReplayResult {
                story: redouble_sim::replay(&sale, &trace)?,
                divergence: None,
                incomplete_reason: None,
            })
        }
        "hunt" => workers::replay(&trace, args.debug),
        other => Err(format!("a trace of kind {other:?} cannot be replayed").into()),
    }
}
