//! The server flags that `serve` and `run` share, and the start of a server with them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, process};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use redouble_server::{Builder, Endpoint, Redirection, Server, redirect_environment};

use crate::output::{Failure, print_diagnostic};

/// The part of `--help` that `serve` and `run` share.
pub const SERVER_FLAGS_HELP: &str = "      --bind ADDR...         The loopback interface by default
      --unixsocket PATH      Also listen on a Unix socket
      --requirepass TEXT     Ask clients for this password
      --seed N               Make random replies repeat
      --redis-version X.Y    Refuse what that Redis lacks; 6.2 to 8.8
      --topology NAME        standalone, sentinel, cluster or independent
      --masters N            1 by default; 3 for cluster, and 5 for independent
      --replicas N           For each master; 0 by default, and 1 for sentinel
      --NAME VALUE           Any other parameter of redis-server

Flags win over the file. A file named - is standard input.";

/// File descriptors that clients cannot use, as in Redis.
const RESERVED_DESCRIPTORS: u64 = 32;
const MAX_CONFIG_FILE_BYTES: u64 = 16 * 1024 * 1024;

/// A parsed command line.
pub struct Settings {
    pub builder: Builder,
    pub has_virtual_clock: bool,
    pub stop_with_stdin: bool,
    pub print_environment: bool,
}

impl Settings {
    /// Parses `[FILE.conf] [--NAME VALUE...]...` on top of `builder`.
    pub fn parse(builder: Builder, args: &[&str]) -> Result<Self, Failure> {
        let mut settings =
            Settings { builder, has_virtual_clock: false, stop_with_stdin: false, print_environment: false };
        for group in args.chunk_by(|_, next| !next.starts_with("--")) {
            match (group[0].strip_prefix("--"), &group[1..]) {
                (Some("clock"), ["virtual"]) | (Some("clock=virtual"), []) => {
                    settings.has_virtual_clock = true
                }
                (Some("stop-with-stdin"), []) => settings.stop_with_stdin = true,
                (Some("retain-journal"), []) => settings.builder = settings.builder.retain_journal(true),
                (Some("print-environment"), []) => settings.print_environment = true,
                (Some(flag), []) if let Some((name, value)) = flag.split_once(['=', ' ']) => {
                    settings.builder = apply_flag(settings.builder, name, &[value])?;
                }
                (Some(name), values) => settings.builder = apply_flag(settings.builder, name, values)?,
                (None, []) => {
                    settings.builder = apply_config_file(settings.builder, group[0])
                        .map_err(|error| format!("{}: {error}", group[0]))?;
                }
                (None, [extra, ..]) => {
                    return Err(format!("unexpected argument '{extra}'; see --help").into());
                }
            }
        }
        Ok(settings)
    }
}

fn apply_flag(builder: Builder, name: &str, values: &[&str]) -> Result<Builder, Failure> {
    Ok(match (name, values) {
        ("clock", [mode @ ("real" | "frozen")]) => builder.frozen(*mode == "frozen"),
        ("clock", _) => {
            return Err(
                format!("--clock is real, frozen or (for run) virtual, not '{}'", values.join(" ")).into()
            );
        }
        ("seed", [seed]) if let Ok(seed) = seed.parse() => builder.seed(seed),
        ("seed", _) => {
            return Err(format!("--seed takes a non-negative integer, not '{}'", values.join(" ")).into());
        }
        _ => builder.directive_words(name, values).map_err(|error| format!("--{error}"))?,
    })
}

fn apply_config_file(builder: Builder, path: &str) -> Result<Builder, Failure> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut contents = Vec::new();
    if source.take(MAX_CONFIG_FILE_BYTES + 1).read_to_end(&mut contents)? as u64 > MAX_CONFIG_FILE_BYTES {
        return Err("a configuration file may hold 16 MB at most".into());
    }
    Ok(builder.config_file(&contents)?)
}

/// Raises the limit on open files to fit `maxclients`, and lowers `maxclients` to fit what is granted.
pub fn fit_descriptor_limit(builder: Builder) -> Result<Builder, Failure> {
    let max_clients: u64 = builder.get("maxclients").unwrap_or_default().parse()?;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let requested = (max_clients + RESERVED_DESCRIPTORS).clamp(soft, hard);
    let granted = setrlimit(Resource::RLIMIT_NOFILE, requested, hard).map_or(soft, |()| requested);
    let available = granted.saturating_sub(RESERVED_DESCRIPTORS).max(1);
    Ok(builder.set("maxclients", max_clients.min(available).to_string())?)
}

/// A started server, with the process-wide effects of `dir`, `logfile` and `pidfile`.
pub struct Instance {
    pub server: Arc<Server>,
    password: Option<String>,
    pidfile: Option<PathBuf>,
}

impl Instance {
    pub fn start(builder: Builder) -> Result<Self, Failure> {
        let get_text = |name| builder.get(name).filter(|text| !text.is_empty()).map(String::from);
        let describe_error = |path: &str, error: io::Error| format!("cannot use {path}: {error}");
        if let Some(directory) = get_text("dir") {
            env::set_current_dir(&directory).map_err(|error| describe_error(&directory, error))?;
        }
        let open_log = |path: String| {
            File::options()
                .append(true)
                .create(true)
                .open(&path)
                .map_err(|error| describe_error(&path, error))
        };
        let log = get_text("logfile").map(open_log).transpose()?;
        let pidfile = get_text("pidfile").map(PathBuf::from);
        let password = get_text("requirepass");
        let builder = builder.set("dir", env::current_dir()?.as_os_str().as_encoded_bytes())?;
        let server = Arc::new(fit_descriptor_limit(builder)?.start()?);
        let instance = Instance { server, password, pidfile: pidfile.filter(|path| write_pidfile(path)) };
        log.map(|mut log| writeln!(log, "{}", instance.format_ready_line())).transpose()?;
        Ok(instance)
    }

    pub fn format_ready_line(&self) -> String {
        let tcp = self.server.address().map(|address| address.to_string());
        let tls = self.server.tls_address().map(|address| format!("{address} (TLS)"));
        let unix = self.server.unix_socket().map(|path| path.display().to_string());
        format!(
            "Ready to accept connections on {}",
            Vec::from_iter(tcp.into_iter().chain(tls).chain(unix)).join(" and ")
        )
    }

    /// The variables that point this process's children at the server.
    pub fn redirect_environment(&self) -> Result<Redirection, Failure> {
        let mut redirection = redirect_environment(env::vars_os(), &self.get_endpoint()?);
        for (name, value) in self.server.list_node_variables() {
            if env::var_os(name).is_some_and(|old| old != **value)
                && !redirection.changed_names.contains(name)
            {
                redirection.changed_names.push(name.clone());
            }
            redirection.variables.insert(name.clone(), value.clone());
        }
        Ok(redirection)
    }

    /// Where a client on this machine connects.
    pub fn get_endpoint(&self) -> Result<Endpoint, Failure> {
        let address = self.server.address().ok_or("the server has no TCP address; give it a --port")?;
        let host: IpAddr = match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            host => host,
        };
        Ok(Endpoint { host: host.to_string(), port: address.port(), password: self.password.clone() })
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.server.stop();
        self.server.wait();
        self.pidfile.as_ref().map(fs::remove_file);
    }
}

/// Returns whether the file was written. As in Redis, a failure is only a warning.
fn write_pidfile(path: &Path) -> bool {
    fs::write(path, format!("{}\n", process::id()))
        .inspect_err(|error| {
            print_diagnostic(format_args!("warning: cannot write pidfile {}: {error}", path.display()));
        })
        .is_ok()
}
