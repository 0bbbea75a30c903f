//! The `redouble` command: arguments and printing only.

mod allocator;
mod bench;
mod hunt;
mod init;
mod output;
mod process;
mod prove;
mod replay;
mod run;
mod serve;
mod settings;
mod sim;
mod workers;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

/// A Redis stand-in that tests can control, and a simulator that finds races in queue workers.
#[derive(Parser)]
#[command(name = "redouble", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Exit status: 0 nothing found, or proved; 1 a violation; 2 bad usage or set-up; 3 a limit stopped the search.

Try:  redouble sim                 compare ways to run a flash sale
      redouble run -- pytest       run tests against a fresh server";

#[derive(Subcommand)]
enum Command {
    /// Serve the Redis protocol; takes redis-server's flags and configuration file
    Serve(RawArgs),
    /// Run a command against a fresh server, and exit with its status
    Run(RawArgs),
    /// Run the flash sale's designs under random schedules and faults
    Sim(sim::SimArgs),
    /// Visit every state of a small sale, to prove a design or find a shortest counterexample
    Prove(prove::ProveArgs),
    /// Run a saved failure again and print its story
    Replay(replay::ReplayArgs),
    /// Find races in real worker processes
    Hunt(hunt::HuntArgs),
    /// Write a first hunt plan for a Laravel, Celery, RQ, BullMQ or Sidekiq project
    Init(init::InitArgs),
    /// Time real worker traffic against redouble or any Redis
    Bench(bench::BenchArgs),
}

/// The arguments of a command that parses them itself, because it takes any parameter of `redis-server`.
#[derive(Args)]
#[command(after_help = "Run this command with --help for its flags.")]
struct RawArgs {
    #[arg(hide = true, allow_hyphen_values = true, trailing_var_arg = true)]
    args: Vec<OsString>,
}

fn run_command() -> Result<ExitCode, output::Failure> {
    let args: Vec<OsString> = env::args_os().collect();
    // A server starts sooner without building the other commands' parser.
    match &args[..] {
        [program, rest @ ..] if Path::new(program).ends_with("redis-server") => serve::run(rest),
        [_, command, rest @ ..] if command == "serve" => serve::run(rest),
        [_, command, rest @ ..] if command == "run" => run::run(rest),
        _ => match Cli::parse().command {
            Command::Serve(raw) => serve::run(&raw.args),
            Command::Run(raw) => run::run(&raw.args),
            Command::Bench(args) => bench::run(&args),
            Command::Sim(args) => sim::run(&args),
            Command::Prove(args) => prove::run(&args),
            Command::Replay(args) => replay::run(&args),
            Command::Init(args) => init::run(&args),
            Command::Hunt(args) => hunt::run(&args),
        },
    }
}

fn main() -> ExitCode {
    const USAGE_ERROR: u8 = 2;
    let mut exit_code = run_command().unwrap_or_else(|failure| {
        output::print_diagnostic(format_args!("error: {failure}"));
        ExitCode::from(USAGE_ERROR)
    });
    for message in output::take_write_errors() {
        output::print_diagnostic(format_args!("error: {message}"));
        // A violation keeps its status.
        if exit_code == ExitCode::SUCCESS {
            exit_code = ExitCode::from(USAGE_ERROR);
        }
    }
    exit_code
}
