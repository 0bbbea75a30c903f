//! `redouble bench`: the sale's worker traffic over a real connection.

mod connection;
mod load;

use std::mem::ManuallyDrop;
use std::process::ExitCode;

use clap::{Args, value_parser};
use redouble_server::Server;
use serde_json::json;
use tokio::task::LocalSet;

use crate::output::{Failure, print_line};
use crate::process::cancel_on_interrupt;
use crate::settings::fit_descriptor_limit;
use load::{Load, Measurement, Queue};

#[derive(Args)]
pub struct BenchArgs {
    /// redis://[[USER]:PASSWORD@]HOST[:PORT][/DB] or unix://PATH [default: a redouble server of its own]
    #[arg(long)]
    url: Option<String>,
    /// The numbers of workers to try
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,8,64")]
    #[arg(value_parser = value_parser!(u32).range(1..=5000))]
    workers: Vec<u32>,
    /// Jobs for each row
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = value_parser!(u32).range(1..=10_000_000))]
    jobs: u32,
    /// The queues to try [default: all]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    queues: Vec<Queue>,
    /// Print one line of JSON for each row
    #[arg(long)]
    json: bool,
}

pub fn run(args: &BenchArgs) -> Result<ExitCode, Failure> {
    let stop = cancel_on_interrupt()?;
    let builder = fit_descriptor_limit(Server::builder())?;
    let own_server = args.url.is_none().then(|| builder.start()).transpose()?;
    let url = own_server.as_ref().map(Server::url).or(args.url.as_deref()).unwrap_or_default();
    let url = url.parse().map_err(|error| format!("--url is not like redis://HOST:PORT: {error}"))?;
    // Dropping the runtime would wait for a stalled DNS lookup.
    let runtime = ManuallyDrop::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let queues = if args.queues.is_empty() { clap::ValueEnum::value_variants() } else { &args.queues[..] };
    let mut status = 0;
    let rows = queues.iter().flat_map(|&queue| args.workers.iter().map(move |&workers| (queue, workers)));
    for (row, (queue, workers)) in rows.enumerate() {
        let load = Load { queue, workers, jobs: args.jobs, stop: stop.clone() };
        let Some(measurement) = LocalSet::new().block_on(&runtime, load.measure(&url))? else {
            return Ok(ExitCode::from(3));
        };
        if row == 0 && !args.json {
            print_line("queue      workers     jobs/s   p50 ms   p99 ms   max ms   lost  doubled");
        }
        print_line(format_row(&load, &measurement, args));
        status |= u8::from(measurement.lost_count + measurement.duplicate_count > 0);
    }
    Ok(ExitCode::from(status))
}

fn format_row(load: &Load, measurement: &Measurement, args: &BenchArgs) -> String {
    let queue = format!("{:?}", load.queue).to_lowercase();
    let workers = load.workers;
    let rate = measurement.jobs_per_second.round();
    let Measurement { lost_count: lost, duplicate_count: doubled, .. } = measurement;
    let [p50, p99, max] = [0.5, 0.99, 1.0].map(|quantile| measurement.get_latency_ms(quantile));
    if !args.json {
        return format!(
            "{queue:<9} {workers:>8} {rate:>10} {p50:>8.3} {p99:>8.3} {max:>8.3} {lost:>6} {doubled:>8}"
        );
    }
    json!({
        "queue": queue, "workers": workers, "jobs": load.jobs, "jobs_per_second": rate,
        "p50_ms": p50, "p99_ms": p99, "max_ms": max, "lost": lost, "doubled": doubled,
    })
    .to_string()
}
