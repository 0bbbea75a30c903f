//! A server's settings, from code or from a Redis configuration file, and its start.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::rdb_file::RdbFile;
use super::{Error, Server};
use crate::config::{Config, Parameter};
use crate::control::journal::Journal;
use crate::deployment::{self, Deployment, Layout, NodeId, Topology};
use crate::engine::Engine;
use crate::engine::clock::Clock;
use crate::engine::host::{Activity, Host};
use crate::net::{self, Requests, listen, process};
use crate::quoting;

/// Where a frozen clock starts when there is a seed, so that replies repeat: 2030-01-01 UTC.
const SEEDED_START_MS: u64 = 1_893_456_000_000;
/// Lua's parser, and replies nested to the limit, recurse.
const STACK_BYTES: usize = 16 * 1024 * 1024;

/// Settings for a [`Server`].
///
/// ```
/// let server = redouble_server::Server::builder().seed(7).frozen(true).set("requirepass", "secret")?.start()?;
/// # Ok::<(), redouble_server::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Builder {
    config: Config,
    seed: Option<u64>,
    frozen: bool,
    retains_journal: bool,
    include_depth: usize,
    topology: Option<Topology>,
    master_count: Option<usize>,
    replica_count: Option<usize>,
}

impl Default for Builder {
    fn default() -> Self {
        let mut config = Config::default();
        config.record("port", "0".into());
        Builder {
            config,
            seed: None,
            frozen: false,
            retains_journal: false,
            include_depth: 0,
            topology: None,
            master_count: None,
            replica_count: None,
        }
    }
}

/// Cleans up after the server's thread, however it ends.
struct Cleanup(Requests, Option<PathBuf>);

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.0.close();
        if let Some(socket) = &self.1 {
            let _ = std::fs::remove_file(socket);
        }
    }
}

fn parse_count(text: &[u8]) -> Result<usize, String> {
    let text = String::from_utf8_lossy(text);
    text.parse().map_err(|_| format!("takes a non-negative integer, not {text:?}"))
}

/// The address at which a client on this machine reaches a socket that is bound to `address`.
fn to_client_address(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

impl Builder {
    /// Makes random replies repeat. With a frozen clock too, the time starts at 2030-01-01 UTC.
    pub fn seed(self, seed: u64) -> Self {
        Builder { seed: Some(seed), ..self }
    }

    /// Whether the clock starts frozen.
    pub fn frozen(self, frozen: bool) -> Self {
        Builder { frozen, ..self }
    }

    /// Whether the journal records from the start, whatever a test does with it. [`Server::read_journal_tail`] reads it.
    pub fn retain_journal(self, retains_journal: bool) -> Self {
        Builder { retains_journal, ..self }
    }

    /// Sets one of Redis's parameters, such as `port`, `requirepass` or `notify-keyspace-events`, or else
    /// `topology`, `masters` or `replicas`.
    pub fn set(mut self, name: &str, value: impl AsRef<[u8]>) -> Result<Self, Error> {
        let value = value.as_ref();
        let result = match (Parameter::named(name.as_bytes()), &*name.to_ascii_lowercase()) {
            (Some(parameter), _) => self.config.set(parameter, value),
            (_, "redis-version") => self.config.set_version(&String::from_utf8_lossy(value)),
            (_, "topology") => {
                String::from_utf8_lossy(value).parse().map(|topology| self.topology = Some(topology))
            }
            (_, "masters") => parse_count(value).map(|count| self.master_count = Some(count)),
            (_, "replicas") => parse_count(value).map(|count| self.replica_count = Some(count)),
            (_, "user") => self.add_user(value),
            // Redis accepts and ignores these deprecated parameters.
            (
                _,
                "list-max-ziplist-entries"
                | "list-max-ziplist-value"
                | "lua-replicate-commands"
                | "io-threads-do-reads",
            ) => Ok(()),
            (_, "include") => return self.include_file(&String::from_utf8_lossy(value)),
            (_, "loadmodule" | "rename-command" | "sentinel") => Err("redouble does not implement it".into()),
            _ => Err("Redis has no such parameter".into()),
        };
        result.map(|()| self).map_err(|reason| Error::Setup(format!("{}: {reason}", name.escape_debug())))
    }

    /// `definition` is a name and its rules, which apply to a new user even if the name is `default`.
    fn add_user(&mut self, definition: &[u8]) -> Result<(), String> {
        let mut args = definition.split(|&byte| byte == b' ').filter(|arg| !arg.is_empty());
        let name = args.next().ok_or("takes a name and its rules")?;
        let rules: Vec<_> = [&b"reset"[..]].into_iter().chain(args).collect();
        self.config
            .set_user(name, &rules)
            .map_err(|error| String::from_utf8_lossy(&error.text()["ERR ".len()..]).into())
    }

    fn include_file(mut self, path: &str) -> Result<Self, Error> {
        const MAX_INCLUDE_BYTES: u64 = 16 << 20;
        const MAX_INCLUDE_DEPTH: usize = 16;
        let describe = |reason: &dyn std::fmt::Display| Error::Setup(format!("{path}: {reason}"));
        if self.include_depth == MAX_INCLUDE_DEPTH {
            return Err(describe(&format_args!("files are included more than {MAX_INCLUDE_DEPTH} deep")));
        }
        self.include_depth += 1;
        if std::fs::metadata(path)
            .is_ok_and(|metadata| !metadata.is_file() || metadata.len() > MAX_INCLUDE_BYTES)
        {
            return Err(describe(&"an included file must be a regular file of at most 16 MB"));
        }
        let contents = std::fs::read(path).map_err(|error| describe(&error))?;
        let builder = self.config_file(&contents).map_err(|error| describe(&error))?;
        Ok(Builder { include_depth: builder.include_depth - 1, ..builder })
    }

    /// The value of one of Redis's parameters.
    pub fn get(&self, name: &str) -> Option<&str> {
        Parameter::named(name.as_bytes()).map(|parameter| self.config.get(parameter))
    }

    /// Applies the contents of a `redis.conf`.
    pub fn config_file(self, contents: &[u8]) -> Result<Self, Error> {
        if contents.contains(&0) {
            return Err(Error::Setup(
                "the file has zero bytes in it, as UTF-16 does; save it as UTF-8".into(),
            ));
        }
        let contents = contents.strip_prefix(b"\xef\xbb\xbf").unwrap_or(contents);
        let lines = contents
            .split(|&byte| byte == b'\n')
            .flat_map(|line| line.trim_ascii().split(|&byte| byte == b'\r'));
        lines.zip(1..).filter(|(line, _)| !line.trim_ascii().starts_with(b"#")).try_fold(
            self,
            |builder, (line, number)| {
                builder.directive(line).map_err(|error| Error::Setup(format!("line {number}: {error}")))
            },
        )
    }

    fn directive(self, line: &[u8]) -> Result<Self, Error> {
        let args = quoting::split(line).ok_or(Error::Setup("unbalanced quotes".into()))?;
        let Some((name, values)) = args.split_first() else { return Ok(self) };
        self.directive_words(&String::from_utf8_lossy(name), values)
    }

    /// Sets a parameter from the words that follow its name in a file or on `redis-server`'s command line.
    pub fn directive_words(self, name: &str, values: &[impl AsRef<[u8]>]) -> Result<Self, Error> {
        const LISTS: &str = "bind save client-output-buffer-limit oom-score-adj-values replicaof slaveof \
            latency-tracking-info-percentiles shutdown-on-sigint shutdown-on-sigterm tls-protocols";
        let is_list = LISTS.split_whitespace().any(|list| name.eq_ignore_ascii_case(list));
        if values.len() != 1 && !is_list && self.get(name).is_some() {
            return Err(Error::Setup(format!("{name}: takes one value, not {}", values.len())));
        }
        self.set(name, values.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(&b' '))
    }

    /// Opens the sockets and starts the server's thread. Clients can connect as soon as this returns.
    pub fn start(mut self) -> Result<Server, Error> {
        let failed = |error: std::io::Error| Error::Setup(format!("cannot start the server: {error}"));
        if let path @ [_, ..] = self.config.text("aclfile").to_owned().as_bytes() {
            self = self.include_file(&String::from_utf8_lossy(path))?;
        }
        let layout = self.resolve_layout().map_err(Error::Setup)?;
        let real = process::unix_time().as_millis() as u64;
        let now = if self.frozen && self.seed.is_some() { SEEDED_START_MS } else { real };
        let started = Clock { now, real, frozen: self.frozen, ..Clock::default() };
        let seed = self.seed.unwrap_or_else(|| RandomState::new().hash_one(real));
        let activity = Arc::default();
        let thread = Arc::new(Mutex::new(None));
        let mut handles = Vec::new();
        let mut engines = Vec::new();
        let mut endpoints = Vec::new();
        let mut cleanups = Vec::new();
        for node in 0..layout.count_nodes() {
            let mut builder = self.configure_node(layout, node)?;
            let rdb_file = RdbFile::from_config(&builder.config).map_err(Error::Setup)?;
            if rdb_file.is_some() && layout.count_nodes() > 1 {
                return Err(Error::Setup(
                    "redouble does not implement persistence with several nodes".into(),
                ));
            }
            let sockets = listen::open(&mut builder.config).map_err(Error::Setup)?;
            let address = sockets.address;
            let tls_address = sockets.tls.as_ref().map(|(address, _)| *address);
            let unix_socket =
                Some(builder.config.text("unixsocket")).filter(|path| !path.is_empty()).map(PathBuf::from);
            let requests = Requests::default();
            cleanups.push(Cleanup(Arc::clone(&requests), unix_socket.clone()));
            endpoints.push((sockets, Arc::clone(&requests)));
            handles.push(Server {
                address,
                tls_address,
                unix_socket,
                url: builder.url(address, tls_address),
                requests,
                thread: Arc::clone(&thread),
                other_nodes: Vec::new(),
                node_variables: Vec::new(),
                activity: Arc::clone(&activity),
                final_journal: Arc::default(),
            });
            let node_seed = seed.wrapping_add(node as u64);
            engines.push(
                builder
                    .into_engine(node_seed, started, Arc::clone(&activity), rdb_file)
                    .map_err(Error::Setup)?,
            );
        }
        let addresses =
            Vec::from_iter(handles.iter().filter_map(|handle| handle.address).map(to_client_address));
        let deployment = match addresses.len() {
            _ if layout == Layout::default() => Deployment::from(engines.remove(0)),
            count if count == engines.len() => Deployment::from_engines(layout, engines, &addresses),
            _ => return Err(Error::Setup(format!("the {} topology needs a TCP port", layout.topology))),
        };
        let journal_slots = Vec::from_iter(handles.iter().map(|handle| Arc::clone(&handle.final_journal)));
        let on_exit = move |deployment: &mut Deployment| {
            for (node, slot) in journal_slots.iter().enumerate() {
                let engine = deployment.get_engine_mut(node);
                engine.save_after_shutdown();
                let _ = slot.set(std::mem::take(&mut engine.controls().journal));
            }
        };
        let (report, outcome) = mpsc::channel();
        let join_handle =
            std::thread::Builder::new().name("redouble".into()).stack_size(STACK_BYTES).spawn(move || {
                let _cleanups = cleanups;
                match net::prepare(deployment, endpoints, on_exit) {
                    Ok(serve) => {
                        drop(report);
                        serve();
                    }
                    Err(error) => drop(report.send(error)),
                }
            });
        *thread.lock().expect("no other thread has it") = Some(join_handle.map_err(failed)?);
        let mut server = handles.remove(0);
        server.other_nodes = handles;
        let password = self.config.password.as_deref().map(String::from_utf8_lossy);
        server.node_variables = deployment::list_variables(layout, &addresses, password.as_deref());
        outcome.recv().map_or(Ok(server), |error| Err(failed(error)))
    }

    fn resolve_layout(&self) -> Result<Layout, String> {
        let defaults = match (self.topology, self.config.text("cluster-enabled")) {
            (None, "yes") => Layout { master_count: 1, ..Layout::new(Topology::Cluster) },
            (Some(topology), "yes") if topology != Topology::Cluster => {
                return Err(format!("cluster-enabled contradicts the {topology} topology"));
            }
            (topology, _) => Layout::new(topology.unwrap_or_default()),
        };
        let layout = Layout {
            master_count: self.master_count.unwrap_or(defaults.master_count),
            replica_count: self.replica_count.unwrap_or(defaults.replica_count),
            ..defaults
        };
        layout.validate()?;
        if layout.count_nodes() > 1 && self.config.get_number("tls-port") != 0 {
            return Err("redouble does not implement TLS with several nodes".into());
        }
        Ok(layout)
    }

    /// Nodes have consecutive ports, or each a free one. Only node 0 has the Unix socket, and a sentinel has no password.
    fn configure_node(&self, layout: Layout, node: NodeId) -> Result<Builder, Error> {
        let mut builder = self.clone();
        if layout.topology == Topology::Cluster {
            builder.config.enable_cluster();
        }
        if node >= layout.count_data_nodes() {
            builder.config = Builder::default().config;
            for name in ["bind", "protected-mode"] {
                builder = builder.set(name, self.config.text(name))?;
            }
        }
        match self.config.get_number("port") as usize {
            _ if node == 0 => Ok(builder),
            0 => builder.set("unixsocket", ""),
            port => builder.set("unixsocket", "")?.set("port", (port + node).to_string()),
        }
    }

    fn url(&self, address: Option<SocketAddr>, tls_address: Option<SocketAddr>) -> String {
        let password =
            self.config.password.as_ref().map(|password| percent_encode(password, NON_ALPHANUMERIC));
        let scheme = if address.is_some() { "redis" } else { "rediss" };
        match address.or(tls_address) {
            Some(address) => {
                let address = to_client_address(address);
                format!(
                    "{scheme}://{}{address}",
                    password.map(|text| format!("default:{text}@")).unwrap_or_default()
                )
            }
            None => {
                let query = password.map(|text| format!("?pass={text}")).unwrap_or_default();
                format!("unix://{}{query}", self.config.text("unixsocket"))
            }
        }
    }

    fn into_engine(
        self,
        seed: u64,
        started: Clock,
        activity: Arc<Mutex<Activity>>,
        rdb_file: Option<RdbFile>,
    ) -> Result<Engine, String> {
        let host = Host {
            activity,
            config: self.config,
            started,
            process_id: std::process::id(),
            usage: process::usage,
            read_micros: process::read_monotonic_micros,
            write_rdb_file: rdb_file.clone().map(|file| Box::new(move |bytes: &[u8]| file.write(bytes)) as _),
            initial_data: OnceLock::new(),
        };
        let mut engine = Engine::hosted(seed, host);
        if self.retains_journal {
            engine.controls().journal = Journal::new_retained();
        }
        if let Some(file) = rdb_file {
            file.read(|bytes| engine.load_rdb(bytes))?;
            engine.host.iter().for_each(|host| _ = host.initial_data.set(engine.snapshot()));
        }
        Ok(engine)
    }
}
