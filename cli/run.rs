//! `redouble run`: a command with a server of its own.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use redouble_server::{Activity, Builder, Server};
use serde_json::json;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;

use crate::output::{self, Failure, print_diagnostic, print_line};
use crate::process::{Watchdog, is_signal_ignored};
use crate::serve::decode_args;
use crate::settings::{Instance, SERVER_FLAGS_HELP, Settings};

const HELP: &str = "\
Usage: redouble run [FILE.conf] [--NAME VALUE]... -- COMMAND...

COMMAND gets REDIS_URL, REDIS_HOST and REDIS_PORT. Inherited variables that name another Redis are redirected.

Settings:
      --port N               A free port by default
      --clock real|frozen|virtual
                             Whether time passes by itself, and also jumps when COMMAND waits; real by default
      --journal FILE         Write the commands that the server received, as JSON lines";

const FORWARDED_SIGNALS: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// The parts of `run`'s command line.
#[derive(Default)]
struct RunArgs<'a> {
    server_flags: Vec<&'a str>,
    journal_path: Option<PathBuf>,
    command: &'a [OsString],
}

impl<'a> RunArgs<'a> {
    /// `--` is optional if every flag has one value. The command may contain its own `--`.
    fn parse(mut args: &'a [OsString]) -> Result<Self, Failure> {
        let is_flag = |arg: &OsString| arg.as_encoded_bytes().starts_with(b"--");
        let mut parsed = RunArgs::default();
        let has_separator = args.iter().any(|arg| arg == "--");
        if let [first, second, ..] = args
            && has_separator
            && is_flag(second)
            && (first == "-" || first.as_encoded_bytes().ends_with(b".conf"))
        {
            parsed.server_flags = decode_args(&args[..1])?;
            args = &args[1..];
        }
        while let Some((first, rest)) =
            args.split_first().filter(|(first, _)| is_flag(first) || *first == "-h")
        {
            let flag = decode_args(std::slice::from_ref(first))?[0];
            let available_count = rest.iter().take_while(|arg| !is_flag(arg)).count();
            let value_count = match flag {
                "--" => {
                    args = rest;
                    break;
                }
                "-h" | "--help" | "--retain-journal" | "--stop-with-stdin" | "--print-environment" => 0,
                _ if flag.contains('=') => 0,
                "--clock" | "--seed" | "--journal" => available_count.min(1),
                _ if !has_separator => available_count.min(1),
                _ => available_count,
            };
            let (values, remaining) = rest.split_at(value_count);
            match (flag, values) {
                ("--journal", [path]) => parsed.journal_path = Some(path.into()),
                ("--journal", _) => return Err("--journal takes a file name".into()),
                _ if let Some(path) = flag.strip_prefix("--journal=") => {
                    parsed.journal_path = Some(path.into())
                }
                _ => parsed.server_flags.extend([flag].into_iter().chain(decode_args(values)?)),
            }
            args = remaining;
        }
        parsed.command = args;
        Ok(parsed)
    }
}

pub fn run(args: &[OsString]) -> Result<ExitCode, Failure> {
    let args = RunArgs::parse(args)?;
    if args.server_flags.iter().any(|flag| matches!(*flag, "-h" | "--help")) {
        print_line(format_args!("{HELP}\n{SERVER_FLAGS_HELP}"));
        return Ok(ExitCode::SUCCESS);
    }
    let (program, program_args) =
        args.command.split_first().ok_or("run needs a COMMAND after --; see --help")?;
    let settings = Settings::parse(Server::builder(), &args.server_flags)?;
    // `--dir` changes this process's working directory, and must affect neither the command nor `--journal`.
    let working_directory = env::current_dir()?;
    let journal_path = args.journal_path.map(|path| working_directory.join(path));
    if let Some(path) = &journal_path {
        let inputs =
            args.command.iter().map(PathBuf::from).chain(args.server_flags.first().map(PathBuf::from));
        output::check_output_path("--journal", path, &Vec::from_iter(inputs))?;
    }
    let builder =
        if journal_path.is_some() { settings.builder.retain_journal(true) } else { settings.builder };
    let instance = Instance::start(require_tcp(builder)?)?;

    let redirection = instance.redirect_environment()?;
    if !redirection.changed_names.is_empty() {
        let names = redirection.changed_names.join(", ");
        print_diagnostic(format_args!("redouble: redirected to the test server: {names}"));
    }
    let mut command = Command::new(program);
    command.args(program_args).envs(&redirection.variables).current_dir(working_directory);
    let status = if settings.has_virtual_clock {
        supervise_on_virtual_clock(command, &instance)
    } else {
        let get_code = |status: ExitStatus| status.code().or(status.signal().map(|signal| 128 + signal));
        supervise_command(command).map(|status| get_code(status).unwrap_or(1) as u8).map_err(Failure::from)
    };
    let exit_code = status.map_err(|error| format!("cannot run {}: {error}", program.display()))?;

    instance.server.stop();
    print_activity_warnings(&instance.server.get_activity());
    if let Some(path) = &journal_path
        && let Err(error) = write_journal(&instance.server, path)
    {
        output::record_write_error(format!("cannot write {}: {error}", path.display()).into());
    }
    instance.server.wait();
    if let Some(error) = instance.server.get_activity().shutdown_save_error {
        output::record_write_error(error.into());
    }
    Ok(ExitCode::from(exit_code))
}

/// With a Unix socket, port 0 means no TCP, but the command's variables need a port.
fn require_tcp(builder: Builder) -> Result<Builder, Failure> {
    if builder.get("port") != Some("0") || builder.get("unixsocket") == Some("") {
        return Ok(builder);
    }
    let free_port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    Ok(builder.set("port", free_port.to_string())?)
}

fn register_signals() -> io::Result<SignalsInfo<WithOrigin>> {
    let forwarded = FORWARDED_SIGNALS.into_iter().filter(|&signal| !is_signal_ignored(signal));
    SignalsInfo::new(forwarded)
}

fn forward_signals(signals: impl Iterator<Item = Origin>, child_id: i32) {
    // A terminal sends SIGINT and SIGQUIT to the child too, and a duplicate would interrupt its clean-up.
    // It sends SIGHUP only to the session leader, which may be this process.
    let is_forwarded =
        |origin: &Origin| origin.signal != SIGCHLD && (origin.process.is_some() || origin.signal == SIGHUP);
    for origin in signals.filter(is_forwarded) {
        // The child may have just exited.
        let _ = kill(Pid::from_raw(child_id), Signal::try_from(origin.signal).ok());
    }
}

/// Runs `command` to its end, and forwards signals to it.
fn supervise_command(mut command: Command) -> io::Result<ExitStatus> {
    let mut signals = register_signals()?;
    signals.add_signal(SIGCHLD)?;
    let _watchdog = Watchdog::attach(&mut command)?;
    let mut child = command.spawn()?;
    crate::allocator::release_freed_memory();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        forward_signals(signals.wait(), child.id() as i32);
    }
}

fn supervise_on_virtual_clock(command: Command, instance: &Instance) -> Result<u8, Failure> {
    let (mut signals, port) = (register_signals()?, instance.get_endpoint()?.port);
    let poll_signals = &mut |child_id| forward_signals(signals.pending(), child_id);
    crate::workers::run_on_virtual_clock(command, &instance.server, port, poll_signals)
}

/// Reports what a passing test suite can hide.
fn print_activity_warnings(activity: &Activity) {
    if activity.connection_count == 0 {
        print_diagnostic(
            "redouble: no client connected. If the command ignores REDIS_URL, give run the --port that it uses.",
        );
    }
    if !activity.unimplemented_commands.is_empty() {
        let commands = activity
            .unimplemented_commands
            .iter()
            .map(|(name, count)| format!("{} ({count})", name.escape_debug()));
        print_diagnostic(format_args!(
            "redouble: refused as not implemented: {}",
            Vec::from_iter(commands).join(", ")
        ));
    }
}

/// Writes the entries of all nodes in order of time.
fn write_journal(server: &Server, path: &Path) -> Result<(), Failure> {
    let mut entries = Vec::new();
    for (node, handle) in server.iter_nodes().enumerate() {
        let journal = handle.read_journal_tail(usize::MAX)?;
        if journal.dropped > 0 {
            print_diagnostic(format_args!(
                "redouble: the journal's size limit dropped {} early entries",
                journal.dropped
            ));
        }
        entries.extend(journal.entries.into_iter().map(|entry| (node, entry)));
    }
    entries.sort_by_key(|(_, entry)| entry.time);
    let mut writer = BufWriter::new(File::create(path)?);
    for (node, entry) in entries {
        let command = Vec::from_iter(entry.command.iter().map(|arg| String::from_utf8_lossy(arg)));
        let line = json!({
            "time": entry.time, "node": node, "client": entry.client, "name": entry.name, "db": entry.db,
            "via": entry.via, "command": command, "reply": entry.reply, "lost": entry.lost,
        });
        writeln!(writer, "{line}")?;
    }
    Ok(writer.flush()?)
}
