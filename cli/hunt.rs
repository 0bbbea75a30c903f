//! `redouble hunt`: real workers under the scheduler.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use redouble_sim::fault::Faults;
use redouble_sim::report::{Report, Verdict};

use crate::output::{self, Failure, OutputFlags, SearchFlags, print_line};
use crate::workers;

const DEFAULT_RUNS: u64 = 100;

/// The arguments of `redouble hunt`.
#[derive(Args, Debug)]
pub struct HuntArgs {
    /// The plan: a TOML file that names the workers and the check
    #[arg(value_name = "PLAN.toml", default_value = crate::init::DEFAULT_PLAN)]
    plan: PathBuf,
    /// Use these faults instead of the plan's: none, all, or some of crash, pause, lost-reply, partition,
    /// failover, term and delay
    #[arg(long, value_name = "KIND,...")]
    faults: Option<Faults>,
    /// Go on after the first finding, and report one of each kind
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    search: SearchFlags,
    #[command(flatten)]
    output: OutputFlags,
}

/// Hunts, and prints what was tried and found.
pub fn run(args: &HuntArgs) -> Result<ExitCode, Failure> {
    args.output.check_paths(std::slice::from_ref(&args.plan))?;
    let search = args.search.build_search(DEFAULT_RUNS, &crate::process::cancel_on_interrupt()?);
    let flags =
        workers::HuntFlags { faults: args.faults, keep_going: args.keep_going, is_json: args.output.json };
    let mut report = workers::hunt(&args.plan, &search, &flags)?;
    args.output.save_traces(&mut report);
    if !args.output.json {
        for finding in &report.findings {
            output::print_finding(finding);
            print_line("");
        }
        print_line(format_summary(&report));
    }
    args.output.publish("hunt", std::slice::from_ref(&report));
    Ok(output::get_exit_code(&report))
}

fn format_summary(report: &Report) -> String {
    let kinds: Vec<&str> = report.findings.iter().map(|finding| finding.kind.as_str()).collect();
    let result = match report.verdict {
        Verdict::Violated => format!("found {}", kinds.join(" and ")),
        Verdict::Incomplete => "incomplete".into(),
        _ => "nothing found".into(),
    };
    let mut text =
        format!("{}: {result}. Runs: {}. Requests: {}.", report.design, report.runs, report.round_trips);
    let counts: Vec<String> = report.counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
    if !counts.is_empty() {
        text += &format!(" Seen: {}.", counts.join(", "));
    }
    match (report.verdict, &report.hunt, &report.incomplete_reason) {
        (Verdict::Held, Some(hunt), _) => {
            text += &format!("\nDistinct schedules: {}.", hunt.distinct_schedules);
            if hunt.single_faults > 0 {
                let (tried, seen) = (hunt.single_faults_tried, hunt.single_faults);
                text += &format!(
                    " Tried {tried} of the {seen} positions for a single fault in a fault-free run."
                );
            }
            text +=
                "\nOther orders and faults remain. More --runs tries more of them, and `redouble prove` all.";
        }
        (Verdict::Incomplete, _, Some(reason)) => text += &format!("\nThe search is not complete: {reason}."),
        (_, Some(hunt), _) => text.extend(hunt.caveats.iter().map(|caveat| format!("\nnote: {caveat}."))),
        _ => {}
    }
    text
}
