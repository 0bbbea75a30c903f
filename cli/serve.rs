//! `redouble serve`, which is also what the binary does under the name `redis-server`.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::{env, thread};

use redouble_server::{REDIS_VERSION, Server};
use serde_json::json;
use signal_hook::consts::{SIGHUP, TERM_SIGNALS};
use signal_hook::iterator::Signals;

use crate::output::{Failure, print_line};
use crate::settings::{Instance, SERVER_FLAGS_HELP, Settings};

const HELP: &str = "\
Usage: redouble serve [FILE.conf] [--NAME VALUE]...

Settings:
      --port N               6379 by default; 0 picks a free port, or with --unixsocket means no TCP
      --clock real|frozen    Whether time passes by itself; real by default
      --stop-with-stdin      Stop when standard input closes, so as not to outlive the parent
      --retain-journal       Record commands from the start, for DOUBLE JOURNAL TAIL
      --print-environment    When ready, print one line of JSON with the address and the clients' variables";

pub fn run(args: &[OsString]) -> Result<ExitCode, Failure> {
    let args = decode_args(args)?;
    if matches!(args[..], ["-v" | "--version"]) {
        let (bits, version) = (usize::BITS, env!("CARGO_PKG_VERSION"));
        print_line(format_args!(
            "Redis server v={REDIS_VERSION} sha=00000000:0 malloc=mimalloc bits={bits} build=redouble-{version}"
        ));
        return Ok(ExitCode::SUCCESS);
    }
    if args.first() == Some(&"-h") || args.contains(&"--help") {
        print_line(format_args!("{HELP}\n{SERVER_FLAGS_HELP}"));
        return Ok(ExitCode::SUCCESS);
    }
    let settings = Settings::parse(Server::builder().set("port", "6379")?, &args)?;
    if settings.has_virtual_clock {
        return Err("--clock virtual needs a command to control; use `redouble run`".into());
    }
    if settings.builder.get("daemonize") == Some("yes") {
        return start_daemon(&args);
    }
    serve_until_stopped(settings)
}

/// The arguments as text.
pub fn decode_args(args: &[OsString]) -> Result<Vec<&str>, Failure> {
    args.iter()
        .map(|arg| arg.to_str().ok_or_else(|| format!("argument {arg:?} is not UTF-8").into()))
        .collect()
}

fn serve_until_stopped(settings: Settings) -> Result<ExitCode, Failure> {
    // The handlers are installed before any client can connect, and so before any would send a signal.
    let mut signals = Signals::new(TERM_SIGNALS.iter().chain(&[SIGHUP]))?;
    let instance = Instance::start(settings.builder)?;
    let ready_line = if settings.print_environment {
        format_environment(&instance)?
    } else {
        instance.format_ready_line()
    };
    // Like Redis, the server keeps running if its standard output is unwritable, and after SIGHUP.
    let _ = writeln!(io::stdout(), "{ready_line}");
    crate::allocator::release_freed_memory();
    stop_after(&instance.server, move || _ = signals.forever().find(|&signal| signal != SIGHUP));
    if settings.stop_with_stdin {
        stop_after(&instance.server, || _ = io::copy(&mut io::stdin(), &mut io::sink()));
    }
    instance.server.wait();
    instance
        .server
        .get_activity()
        .shutdown_save_error
        .map_or(Ok(ExitCode::SUCCESS), |error| Err(error.into()))
}

/// What the Python, Node and PHP packages read in place of the ready line.
fn format_environment(instance: &Instance) -> Result<String, Failure> {
    let endpoint = instance.get_endpoint()?;
    let redirection = instance.redirect_environment()?;
    let description = json!({
        "url": endpoint.format_url(), "host": endpoint.host, "port": endpoint.port, "password": endpoint.password,
        "environment": redirection.variables, "redirected": redirection.changed_names,
        "ports": Vec::from_iter(instance.server.iter_nodes().filter_map(|node| Some(node.address()?.port()))),
    });
    Ok(description.to_string())
}

fn stop_after(server: &Arc<Server>, wait: impl FnOnce() + Send + 'static) {
    let server = Arc::clone(server);
    thread::spawn(move || {
        wait();
        server.stop();
    });
}

/// `--daemonize yes`: starts the server as another process, and returns once it is ready.
fn start_daemon(args: &[&str]) -> Result<ExitCode, Failure> {
    if args.first() == Some(&"-") {
        return Err("daemonize needs its configuration in a file or in flags, not on standard input".into());
    }
    let mut command = Command::new(env::current_exe()?);
    command.arg0("redis-server").args(args).args(["--daemonize", "no"]).process_group(0);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    if let Some(ready_line) = child.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next()) {
        print_line(ready_line?);
        return Ok(ExitCode::SUCCESS);
    }
    io::stderr().write_all(&child.wait_with_output()?.stderr)?;
    Ok(ExitCode::from(2))
}
