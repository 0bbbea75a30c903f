//! `redouble sim`: random search over the flash sale's designs.

use std::process::ExitCode;

use clap::Args;
use indicatif::ProgressBar;
use redouble_sim::report::{Finding, Report, Verdict};
use redouble_sim::sale::{DESIGNS, Design, Metrics, Scenario, Size, WEAKENED};
use redouble_sim::{Faults, Simulation};

use crate::output::{self, Failure, OutputFlags, SearchFlags, print_line};

const DEFAULT_RUNS: u64 = 1000;
/// The comparison makes a search for each cell of its table.
const COMPARISON_RUNS: u64 = 200;

/// The flags that size a sale.
#[derive(Args, Debug)]
pub struct SaleFlags {
    /// The kind of sale: two-orders, flash-sale, transfers or mixed [default: mixed; for prove, two-orders]
    #[arg(long, value_name = "NAME")]
    scenario: Option<Scenario>,
    /// How many workers there are [default: the scenario's]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// How many orders there are [default: the scenario's]
    #[arg(long, value_name = "N")]
    orders: Option<usize>,
    /// How many users there are [default: the scenario's]
    #[arg(long, value_name = "N")]
    users: Option<usize>,
    /// How many units are for sale [default: the scenario's]
    #[arg(long, value_name = "N")]
    stock: Option<u64>,
    /// Which faults may happen: none, all, or some of crash, pause, lost-reply, partition, failover, term and delay
    /// [default: all, or a plan's own]
    #[arg(long = "faults", value_name = "KIND,...")]
    pub fault_kinds: Option<Faults>,
}

impl SaleFlags {
    pub fn get_faults(&self) -> Faults {
        self.fault_kinds.unwrap_or(Faults::ALL)
    }

    /// Whether any flag that sizes the sale was given.
    pub fn has_size(&self) -> bool {
        self.scenario.is_some()
            || self.stock.is_some()
            || self.workers.or(self.orders).or(self.users).is_some()
    }

    /// The scenario and its size, if they fit together.
    pub fn resolve_scenario(&self, default: Scenario) -> Result<(Scenario, Size), Failure> {
        let size = Size { workers: self.workers, orders: self.orders, users: self.users, stock: self.stock };
        let scenario = self.scenario.unwrap_or(default);
        scenario.validate(&size)?;
        Ok((scenario, size))
    }
}

/// The end of `--help`, for the commands that take a design.
pub fn format_design_list() -> String {
    let names = |designs: &[Design]| Vec::from_iter(designs.iter().map(|design| design.name())).join(", ");
    format!("Designs: {}\n\nWeakened forms of ledger: {}", names(&DESIGNS), names(&WEAKENED))
}

/// The arguments of `redouble sim`.
#[derive(Args, Debug)]
#[command(after_help = format_design_list())]
pub struct SimArgs {
    /// The designs to try. With none, all are compared and the exit status and --junit are those of ledger
    #[arg(value_name = "DESIGN")]
    designs: Vec<Design>,
    #[command(flatten)]
    sale: SaleFlags,
    #[command(flatten)]
    search: SearchFlags,
    #[command(flatten)]
    output: OutputFlags,
}

/// Searches each design, and prints what broke it.
pub fn run(args: &SimArgs) -> Result<ExitCode, Failure> {
    args.output.check_paths(&[])?;
    let (scenario, size) = args.sale.resolve_scenario(Scenario::Mixed)?;
    let designs = if args.designs.is_empty() { &DESIGNS[..] } else { &args.designs };
    let (faults, is_comparison) = (args.sale.get_faults(), designs.len() > 1);
    let runs = if args.designs.is_empty() { COMPARISON_RUNS } else { DEFAULT_RUNS };
    let mut simulation = Simulation::new(faults);
    simulation.search = args.search.build_search(runs, &crate::process::cancel_on_interrupt()?);
    simulation.run_twice = false;
    if is_comparison {
        simulation.shrink_budget = Some(30_000);
    }
    let columns = if is_comparison && !args.output.json { list_columns(faults) } else { Vec::new() };
    let searches = (designs.len() * (columns.len() + 1)) as u64;
    let bar = output::create_progress_bar(
        "simulating",
        Some(simulation.search.count_planned_runs().saturating_mul(searches)),
    );
    let search = |design: Design, simulation: &Simulation, bar: &ProgressBar| {
        bar.set_message(design.name());
        simulation.explore(design.name(), |seed| scenario.sale(design, &size, seed), |runs| bar.inc(runs))
    };

    let (mut reports, mut cells) = (Vec::new(), Vec::new());
    for &design in designs {
        let mut report = search(design, &simulation, &bar);
        report.metrics = Some(Metrics::of(&report));
        args.output.save_traces(&mut report);
        reports.push(report);
        let cell =
            |&faults| search(design, &Simulation { faults, shrink_budget: None, ..simulation.clone() }, &bar);
        cells.push(columns.iter().map(cell).collect::<Vec<_>>());
    }
    bar.finish_and_clear();

    if !columns.is_empty() {
        print_line(format_args!(
            "{} runs of `{}` for each cell.\n",
            simulation.search.count_planned_runs(),
            scenario.name()
        ));
        print_comparison(&columns, &reports, &cells, faults);
        print_example(&reports, &simulation, args)?;
    } else if !args.output.json {
        print_summary(&reports[0], scenario, faults);
    }
    args.output.print_json(&reports);
    // The exit status and the JUnit report come from the same reports: for each design that decides the status,
    // its search with the worst verdict. The other designs of the default comparison are expected to fail.
    let get_severity = |report: &&Report| (report.verdict == Verdict::Violated, report.verdict.exit_status());
    let decisive_reports: Vec<Report> = reports
        .iter()
        .zip(&cells)
        .filter(|(report, _)| !args.designs.is_empty() || report.design == "ledger")
        .filter_map(|(report, cells)| cells.iter().chain([report]).max_by_key(get_severity).cloned())
        .collect();
    args.output.write_junit("sim", &decisive_reports);
    let worst = decisive_reports.iter().max_by_key(get_severity);
    Ok(worst.map_or(ExitCode::SUCCESS, output::get_exit_code))
}

/// No fault, and each kind alone unless that is the whole search.
fn list_columns(faults: Faults) -> Vec<Faults> {
    [Faults::NONE].into_iter().chain(faults.iter().map(Faults::from).filter(|&one| one != faults)).collect()
}

const LETTERS: [(&str, &str); 6] = [
    ("double-spend", "D"),
    ("duplicate-charge", "C"),
    ("oversell", "O"),
    ("money-lost", "M"),
    ("lost-order", "L"),
    ("failed-order", "F"),
];

fn format_cell(report: &Report) -> String {
    let rank = |finding: &&Finding| LETTERS.iter().position(|(kind, _)| *kind == finding.kind);
    let mut findings: Vec<&Finding> = report.findings.iter().collect();
    findings.sort_by_key(rank);
    match report.verdict {
        Verdict::Violated => {
            findings.iter().map(|finding| rank(finding).map_or("!", |index| LETTERS[index].1)).collect()
        }
        Verdict::Incomplete => "?".into(),
        _ => "ok".into(),
    }
}

fn print_comparison(columns: &[Faults], reports: &[Report], cells: &[Vec<Report>], faults: Faults) {
    let title = |faults: &Faults| if faults.is_empty() { "no fault".into() } else { faults.to_string() };
    let together = (!faults.is_empty()).then_some(if faults.iter().count() > 1 {
        "together".into()
    } else {
        title(&faults)
    });
    let heading =
        ["design".into()].into_iter().chain(columns.iter().map(title)).chain(together.clone()).collect();
    let row = |(report, cells): (&Report, &Vec<Report>)| {
        let cells = cells.iter().chain(together.as_ref().map(|_| report)).map(format_cell);
        [report.design.clone()].into_iter().chain(cells).collect()
    };
    print_table(heading, reports.iter().zip(cells).map(row).collect());
    print_line(format_args!("\n{}", LETTERS.map(|(kind, letter)| format!("{letter} {kind}")).join("   ")));

    print_line("\nWhat each costs with no fault:\n");
    let heading = [
        "design",
        "orders/s",
        "latency ms",
        "worst ms",
        "queue",
        "retries",
        "deadlocks",
        "errors",
        "dead letters",
    ];
    let row = |cells: &Vec<Report>| {
        let metrics = Metrics::of(&cells[0]);
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        vec![
            cells[0].design.clone(),
            format!("{:.2}", metrics.orders_per_second),
            format!("{:.0}", metrics.mean_latency_ms),
            format!("{:.0}", metrics.worst_latency_ms),
            format!("{:.1}", metrics.peak_queue),
            percent(metrics.retries_per_order),
            percent(metrics.deadlocks_per_order),
            percent(metrics.error_rate),
            percent(metrics.dead_letters_per_order),
        ]
    };
    print_table(heading.map(String::from).into(), cells.iter().map(row).collect());
}

fn print_table(heading: Vec<String>, mut rows: Vec<Vec<String>>) {
    rows.insert(0, heading);
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    for row in &rows {
        let padded: Vec<String> =
            row.iter().enumerate().map(|(index, text)| format!("{text:0$}", width(index))).collect();
        print_line(padded.join("  ").trim_end());
    }
}

/// Prints one finding in full, preferring the expired lock.
fn print_example(reports: &[Report], simulation: &Simulation, args: &SimArgs) -> Result<(), Failure> {
    let classic: Design = "user-lock".parse()?;
    let mut reports = reports.to_vec();
    let pause = redouble_sim::FaultKind::Pause;
    if reports.iter().any(|report| report.design == classic.name()) && simulation.faults.contains(pause) {
        let (scenario, size) = args.sale.resolve_scenario(Scenario::Mixed)?;
        let simulation =
            Simulation { faults: pause.into(), shrink_budget: Some(300_000), ..simulation.clone() };
        reports.insert(
            0,
            simulation.explore(classic.name(), |seed| scenario.sale(classic, &size, seed), |_| {}),
        );
        reports[0].findings.retain(|finding| finding.kind == "double-spend");
        args.output.save_traces(&mut reports[0]);
    }
    if let Some((report, finding)) =
        reports.iter().find_map(|report| Some((report, report.findings.first()?)))
    {
        print_line(format_args!("\nOne {} in {}:\n", finding.kind, report.design));
        output::print_finding(finding);
        print_line("\nFor a design's other stories, run: redouble sim DESIGN");
    }
    Ok(())
}

fn print_summary(report: &Report, scenario: Scenario, faults: Faults) {
    for finding in &report.findings {
        let Finding { kind, runs, seed, .. } = finding;
        print_line(format_args!(
            "{kind} in {runs} of {} runs, first with seed {seed}. Shrunk:\n",
            report.runs
        ));
        output::print_finding(finding);
        print_line("");
    }
    let kinds: Vec<&str> = report.findings.iter().map(|finding| finding.kind.as_str()).collect();
    let result = match report.verdict {
        Verdict::Violated => format!("found {} in", kinds.join(", ")),
        Verdict::Incomplete => "was stopped with nothing found after".into(),
        _ => "held for".into(),
    };
    let Report { design, runs, round_trips, digest, .. } = report;
    print_line(format_args!(
        "{design}: {result} {runs} runs of `{}` with faults: {faults}.",
        scenario.name()
    ));
    let events = report.counts.iter().filter(|(name, _)| !name.ends_with("-ms") && *name != "peak-queue");
    let counts: Vec<String> = events.map(|(name, count)| format!("{name} {count}")).collect();
    print_line(format_args!("Seen: {}.", counts.join(", ")));
    let metrics = Metrics::of(report);
    print_line(format_args!(
        "Per run: {:.2} orders/s, latency {:.0} ms (worst {:.0} ms), queue up to {:.1}, {:.2}% of requests failed.",
        metrics.orders_per_second,
        metrics.mean_latency_ms,
        metrics.worst_latency_ms,
        metrics.peak_queue,
        100.0 * metrics.error_rate,
    ));
    print_line(format_args!("Round trips: {round_trips}. Digest: {digest:016x}."));
}
