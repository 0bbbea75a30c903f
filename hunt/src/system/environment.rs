//! What all runs of a search share: the plan, its addresses, and the variables that name them.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use redouble_server::{Endpoint, redirect_environment};
use redouble_sim::search::CancellationToken;
use socket2::{Domain, Socket, Type};

use super::scratch::ScratchDirectory;
use super::{Address, CommandId, Hook};
use crate::backend::{CertificateAuthority, Dialect, ProtocolOptions, probe_dialect};
use crate::error::Result;
use crate::plan::{GateServer, Plan, Program};

const DEFAULT_REDIS_PORT: u16 = 6379;
/// The usual ports of Redis, of Redis over TLS, and of Sentinel.
const REDIS_PORTS: [u16; 3] = [DEFAULT_REDIS_PORT, 6380, 26379];
const CERTIFICATE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

/// Where a connection to an address goes.
pub enum Route<'a> {
    Redis,
    Gate(usize),
    /// The workers that have this `listen` name.
    Listeners(&'a str),
    ForeignRedis,
    Undeclared,
}

pub struct GateEndpoint {
    pub address: SocketAddr,
    pub dialect: Dialect,
    pub options: ProtocolOptions,
}

pub struct Environment {
    pub plan: Plan,
    pub stop: CancellationToken,
    pub gates: Vec<GateEndpoint>,
    /// The inherited variables that named another Redis.
    pub redirected_names: Vec<String>,
    redis_ports: Vec<u16>,
    listen_ports: BTreeMap<String, u16>,
    variables: BTreeMap<String, String>,
    /// The tracer redirects each connection to these ports. They are bound and do not listen, so that a process that
    /// escapes the tracer reaches no server.
    reserved_ports: Vec<Socket>,
    scratch: ScratchDirectory,
}

impl Environment {
    pub fn new(plan: Plan, stop: &CancellationToken) -> Result<Self> {
        let mut environment = Self {
            plan,
            stop: stop.clone(),
            gates: Vec::new(),
            redirected_names: Vec::new(),
            redis_ports: Vec::new(),
            listen_ports: BTreeMap::new(),
            variables: BTreeMap::from([("PYTHONUNBUFFERED".into(), "1".into())]),
            reserved_ports: Vec::new(),
            scratch: ScratchDirectory::create()?,
        };
        environment.add_redis()?;
        for name in environment.plan.workers.clone().into_iter().filter_map(|worker| worker.listen) {
            if !environment.listen_ports.contains_key(&name) {
                let address = environment.reserve_port()?;
                environment.add_variables(&name, address, Some(format!("http://{address}")));
                environment.listen_ports.insert(name, address.port());
            }
        }
        environment.add_gates()?;
        Ok(environment)
    }

    fn reserve_port(&mut self) -> io::Result<SocketAddr> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        // A worker under `replay --debug` binds its port itself.
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let address = socket.local_addr()?.as_socket().expect("the socket is IPv4");
        self.reserved_ports.push(socket);
        Ok(address)
    }

    fn add_redis(&mut self) -> Result<()> {
        let port = self.reserve_port()?.port();
        self.redis_ports.push(port);
        let password = self.plan.redis_settings.iter().find(|setting| setting.name == "requirepass");
        let endpoint = Endpoint {
            host: "127.0.0.1".into(),
            port,
            password: password.map(|setting| setting.value.clone()),
        };
        let redirection = redirect_environment(std::env::vars_os(), &endpoint);
        self.variables.extend(redirection.variables);
        self.redirected_names = redirection.changed_names;
        Ok(())
    }

    fn add_variables(&mut self, name: &str, address: SocketAddr, url: Option<String>) {
        self.variables.insert(format!("{name}_HOST"), address.ip().to_string());
        self.variables.insert(format!("{name}_PORT"), address.port().to_string());
        self.variables.extend(url.map(|url| (format!("{name}_URL"), url)));
    }

    fn add_gates(&mut self) -> Result<()> {
        if self.plan.gates.is_empty() {
            return Ok(());
        }
        let authority = Arc::new(CertificateAuthority::generate()?);
        self.trust_authority(&authority)?;
        for gate in self.plan.gates.clone() {
            let (address, dialect, authority_name, is_tls) = match &gate.server {
                GateServer::Command(_) => {
                    let address = self.reserve_port()?;
                    (address, Dialect::Unknown, address.to_string(), false)
                }
                GateServer::Upstream { address: name, is_tls } => {
                    let make_error = |error| {
                        self.plan.make_line_error(gate.line, format_args!("cannot reach {name}: {error}"))
                    };
                    let (address, dialect) = probe_dialect(name).map_err(make_error)?;
                    (address, dialect, name.clone(), *is_tls)
                }
            };
            // A database keeps an inherited `NAME_URL`, which has its user and schema.
            let is_database = matches!(dialect, Dialect::MySql | Dialect::Postgres);
            let url = (!is_database)
                .then(|| format!("{}://{authority_name}", if is_tls { "https" } else { "http" }));
            self.add_variables(&gate.name, address, url);
            let options = ProtocolOptions {
                service_name: gate.name,
                is_declared: true,
                authority: Some(authority.clone()),
                server_name: authority_name
                    .rsplit_once(':')
                    .map_or("", |(host, _)| host)
                    .trim_matches(['[', ']'])
                    .to_owned(),
                is_server_tls: is_tls,
            };
            self.gates.push(GateEndpoint { address, dialect, options });
        }
        Ok(())
    }

    /// Adds our certificate authority to the bundle that each variable names.
    fn trust_authority(&mut self, authority: &CertificateAuthority) -> io::Result<()> {
        for name in CERTIFICATE_VARIABLES {
            let inherited =
                std::env::var_os(name).and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
            let path = self.scratch.get_path().join(format!("{name}.pem"));
            fs::write(&path, format!("{}\n{inherited}", authority.get_certificate_pem()))?;
            self.variables.insert(name.to_owned(), path.to_string_lossy().into_owned());
        }
        Ok(())
    }

    pub fn find_route(&self, address: &Address) -> Route<'_> {
        let local_port = address.get_local_port();
        if let Some(index) = self.gates.iter().position(|gate| Address::Tcp(gate.address).accepts(address)) {
            Route::Gate(index)
        } else if local_port
            .is_some_and(|port| port == DEFAULT_REDIS_PORT || self.redis_ports.contains(&port))
        {
            Route::Redis
        } else if let Some((name, _)) = self.listen_ports.iter().find(|(_, port)| local_port == Some(**port))
        {
            Route::Listeners(name)
        } else if matches!(address, Address::Tcp(address) if REDIS_PORTS.contains(&address.port())) {
            Route::ForeignRedis
        } else {
            Route::Undeclared
        }
    }

    pub fn get_listen_address(&self, name: &str) -> Address {
        Address::Tcp((Ipv4Addr::LOCALHOST, self.listen_ports[name]).into())
    }

    pub fn is_listen_address(&self, address: &Address) -> bool {
        matches!(self.find_route(address), Route::Listeners(_))
    }

    /// The ports of Redis, of the gates and of the listening workers.
    pub fn list_scheduled_ports(&self) -> Vec<u16> {
        let gate_ports = self.gates.iter().map(|gate| gate.address.port());
        let own_ports = self.redis_ports.iter().chain(self.listen_ports.values()).copied();
        own_ports.chain(gate_ports).chain(REDIS_PORTS).collect()
    }

    pub fn get_program(&self, command: CommandId) -> &Program {
        let plan = &self.plan;
        let program = match command {
            CommandId::Worker(index) => Some(&plan.workers[index].program),
            CommandId::Mock(index) => plan.gates[index].get_program(),
            CommandId::Hook(Hook::Setup) => plan.setup.as_ref(),
            CommandId::Hook(Hook::Done) => plan.done.as_ref(),
            CommandId::Hook(Hook::Check) => Some(&plan.check),
        };
        program.expect("only a command that the plan has is started")
    }

    /// The variables of `command`, except those that depend on the job.
    pub fn list_variables(&self, command: CommandId) -> BTreeMap<String, String> {
        let mut variables = self.variables.clone();
        let port = match command {
            CommandId::Worker(index) => {
                variables.insert("REDOUBLE_WORKER".into(), index.to_string());
                self.plan.workers[index].listen.as_ref().map(|name| self.listen_ports[name])
            }
            CommandId::Mock(index) => Some(self.gates[index].address.port()),
            CommandId::Hook(_) => None,
        };
        variables.extend(port.map(|port| ("PORT".into(), port.to_string())));
        variables
    }

    /// Creates a directory with a name that other users cannot guess.
    pub fn create_job_directory(&self) -> io::Result<PathBuf> {
        Ok(tempfile::Builder::new().prefix("run-").rand_bytes(16).tempdir_in(self.scratch.get_path())?.keep())
    }
}
