//! `redouble prove`: an exhaustive search of one bounded sale, or of a plan's real workers.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, value_parser};
use redouble_sim::Proof;
use redouble_sim::report::{Report, Verdict};
use redouble_sim::sale::{Design, Scenario};

use crate::output::{self, Failure, OutputFlags, print_line};
use crate::sim::SaleFlags;
use crate::workers::{self, ProofFlags};

#[derive(Clone, Debug)]
enum Subject {
    Design(Design),
    Plan(PathBuf),
}

/// A design's name has no dot and no slash.
fn parse_subject(text: &str) -> Result<Subject, String> {
    match text.parse() {
        Ok(design) => Ok(Subject::Design(design)),
        Err(_) if text.contains(['.', '/']) || Path::new(text).is_file() => Ok(Subject::Plan(text.into())),
        Err(error) => Err(error.to_string()),
    }
}

/// The arguments of `redouble prove`.
#[derive(Args, Debug)]
#[command(after_help = crate::sim::format_design_list())]
pub struct ProveArgs {
    /// The design to prove, or a plan as for hunt
    #[arg(value_name = "DESIGN|PLAN.toml", value_parser = parse_subject)]
    subject: Subject,
    #[command(flatten)]
    sale: SaleFlags,
    /// How many faults one run may have
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(0..=100))]
    max_faults: u32,
    /// Give up when the search has taken this much memory
    #[arg(long, value_name = "MB", default_value_t = 4096, value_parser = value_parser!(u32).range(1..))]
    max_memory: u32,
    /// Give up after this time
    #[arg(long, value_name = "SECONDS")]
    max_time: Option<u64>,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Search with a clock, in place of the untimed abstraction that the designs opt into. It is much slower
    #[arg(long)]
    exact: bool,
    /// The seed from which a scenario draws its sale, if it draws one
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    output: OutputFlags,
}

/// Searches, and prints what was proved or found.
pub fn run(args: &ProveArgs) -> Result<ExitCode, Failure> {
    let mut report = match &args.subject {
        Subject::Design(design) => prove_design(args, *design)?,
        Subject::Plan(path) => prove_plan(args, path)?,
    };
    args.output.save_traces(&mut report);
    if !args.output.json {
        print_summary(&report);
    }
    args.output.publish("prove", std::slice::from_ref(&report));
    Ok(output::get_exit_code(&report))
}

fn prove_plan(args: &ProveArgs, path: &Path) -> Result<Report, Failure> {
    args.output.check_paths(&[path.to_owned()])?;
    if args.sale.has_size() {
        return Err("--scenario, --workers, --orders, --users and --stock size a design, not a plan".into());
    }
    let flags = ProofFlags {
        faults: args.sale.fault_kinds,
        max_faults: args.max_faults,
        max_bytes: (args.max_memory as usize).saturating_mul(1 << 20),
        max_time: args.max_time.map(Duration::from_secs),
        seed: args.seed,
        is_json: args.output.json,
    };
    workers::prove(path, &flags)
}

fn prove_design(args: &ProveArgs, design: Design) -> Result<Report, Failure> {
    args.output.check_paths(&[])?;
    let (scenario, size) = args.sale.resolve_scenario(Scenario::TwoOrders)?;
    let sale = scenario.sale(design, &size, args.seed);
    let mut proof = Proof::new(args.sale.get_faults(), args.max_faults);
    proof.jobs = args.jobs.map_or(proof.jobs, usize::from);
    proof.max_bytes = (args.max_memory as usize).saturating_mul(1 << 20);
    proof.max_time = args.max_time.map(Duration::from_secs);
    proof.uses_abstraction = !args.exact;
    proof.measure_memory = Some(redouble_sim::search::exhaustive::measure_resident_bytes);
    proof.stop = crate::process::cancel_on_interrupt()?;

    let bar = output::create_progress_bar("states", None);
    let mut report = proof.run_with_progress(&sale, |states, faults| {
        bar.set_position(states);
        bar.set_message(format!("at {faults} of {} faults", args.max_faults));
    });
    bar.finish_and_clear();

    report.proof.get_or_insert_default().sale = Some(sale.summary());
    Ok(report)
}

fn print_summary(report: &Report) {
    for finding in &report.findings {
        print_line(format_args!("A counterexample for {}:\n", finding.kind));
        output::print_finding(finding);
        print_line("");
    }
    let kinds: Vec<&str> = report.findings.iter().map(|finding| finding.kind.as_str()).collect();
    match report.verdict {
        Verdict::Proved => print_line(format_args!("{}: proved. No state is left to visit.", report.design)),
        Verdict::Violated => {
            print_line(format_args!("{}: violated. Found {}.", report.design, kinds.join(", ")))
        }
        _ => print_line(format_args!("{}: incomplete. Nothing is proved.", report.design)),
    }
    if let Some(reason) = &report.incomplete_reason {
        print_line(format_args!("The search is not complete: {reason}."));
    }
    if let Some(summary) = &report.proof {
        print_line(format_args!("States: {}.\n{summary}", report.states));
    }
}
