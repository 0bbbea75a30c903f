//! The gates' protocol code between real drivers and real servers, with every request released at once.

mod http;
mod mysql;
mod postgres;

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redouble_hunt::backend::{
    CertificateAuthority, Dialect, Protocol, ProtocolOptions, ServerAddress, ServerEvent, Upstreams,
    create_protocol, probe_dialect,
};
use tempfile::TempDir;

use crate::support::{Process, repository, run};

/// 2030-01-01 00:00:00.123 UTC.
const VIRTUAL_TIME_MS: u64 = 1_893_456_000_123;

struct Connection {
    client: TcpStream,
    protocol: Box<dyn Protocol>,
    request_text: String,
    is_blocked: bool,
}

struct Gate {
    address: ServerAddress,
    dialect: Dialect,
    options: ProtocolOptions,
    upstreams: Upstreams,
    directory: TempDir,
    connections: BTreeMap<u64, Connection>,
    /// A line for each exchange, lock wait and uncontrolled reason.
    log: String,
}

/// Writes a self-signed `cert.pem` and its `key.pem`.
fn generate_certificate(directory: &Path) {
    let args = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=db -keyout key.pem -out cert.pem";
    run(Command::new("openssl").args(args.split(' ')).current_dir(directory));
}

impl Gate {
    fn new(port: u16, expected_dialect: Dialect) -> Self {
        let (address, dialect) = probe_dialect(&format!("127.0.0.1:{port}")).unwrap();
        assert_eq!(dialect, expected_dialect);
        let authority = CertificateAuthority::generate().unwrap();
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("ca.pem"), authority.get_certificate_pem()).unwrap();
        let authority = Some(Arc::new(authority));
        Gate {
            address: ServerAddress::Tcp(address),
            dialect,
            options: ProtocolOptions {
                service_name: "DB".into(),
                is_declared: true,
                authority,
                ..Default::default()
            },
            upstreams: Upstreams::default(),
            directory,
            connections: BTreeMap::new(),
            log: String::new(),
        }
    }

    /// Runs a client in this directory, which must succeed, with `PORT` and `CA` set. Returns the log.
    #[track_caller]
    fn run_client(&mut self, script: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(repository("tests/interop/gates"));
        command.env("PORT", listener.local_addr().unwrap().port().to_string());
        let mut process = Process::spawn(command.env("CA", self.directory.path().join("ca.pem")));
        let deadline = Instant::now() + Duration::from_secs(120);
        let mut ids = 0..;
        loop {
            assert!(Instant::now() < deadline, "timeout after:\n{}", self.log);
            if let Ok((client, _)) = listener.accept() {
                let id = ids.next().unwrap();
                client.set_nodelay(true).unwrap();
                self.upstreams.connect(id, &self.address).unwrap();
                let protocol = create_protocol(self.dialect, &self.options);
                self.connections.insert(
                    id,
                    Connection { client, protocol, request_text: String::new(), is_blocked: false },
                );
            }
            Vec::from_iter(self.connections.keys().copied()).into_iter().for_each(|id| self.serve_client(id));
            if !self.receive_from_servers(deadline) {
                std::thread::sleep(Duration::from_millis(1));
            }
            if let Some(status) = process.0.try_wait().unwrap().filter(|_| self.connections.is_empty()) {
                assert!(status.success(), "{script} ended with {status} after:\n{}", self.log);
                return std::mem::take(&mut self.log);
            }
        }
    }

    fn serve_client(&mut self, id: u64) {
        let Connection { client, protocol, request_text, is_blocked } =
            self.connections.get_mut(&id).unwrap();
        let mut bytes = Vec::new();
        client.set_nonblocking(true).unwrap();
        let is_open =
            client.read_to_end(&mut bytes).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        client.set_nonblocking(false).unwrap();
        protocol.receive_from_client(&bytes).unwrap();
        loop {
            if let Some(request) = protocol.get_held_request() {
                request_text.clone_from(&request.text);
                protocol.release_request(VIRTUAL_TIME_MS);
            } else if let Some(response) = protocol.get_held_response() {
                let write = if response.may_have_written { " (write)" } else { "" };
                let transaction = if response.is_in_transaction { " (open)" } else { "" };
                self.log += &format!("{request_text} -> {}{write}{transaction}\n", response.text);
                *is_blocked = false;
                protocol.release_response();
            } else {
                break;
            }
        }
        self.upstreams.send(id, &protocol.take_server_output());
        if client.write_all(&protocol.take_client_output()).is_err() || !is_open || protocol.is_finished() {
            self.log
                .extend(protocol.get_uncontrolled_reason().map(|reason| format!("uncontrolled: {reason}\n")));
            self.upstreams.close(id, self.connections.remove(&id).unwrap().protocol);
        }
    }

    /// Returns whether anything arrived.
    fn receive_from_servers(&mut self, deadline: Instant) -> bool {
        let protocols = self.connections.iter().map(|(&id, connection)| (id, &*connection.protocol));
        let awaited = Vec::from_iter(protocols.filter(|(_, protocol)| protocol.awaits_server()));
        let events = self.upstreams.wait(&awaited, &|| Instant::now() > deadline).expect(&self.log);
        for (id, event) in &events {
            let protocol = &mut self.connections.get_mut(id).unwrap().protocol;
            match event {
                ServerEvent::Data(bytes) => protocol.receive_from_server(bytes).expect(&self.log),
                ServerEvent::Closed => protocol.handle_server_close(),
                ServerEvent::NoResponse => panic!("no response after:\n{}", self.log),
            }
        }
        for connection in self.connections.values_mut().filter(|_| events.is_empty()) {
            if connection.protocol.awaits_server() && !std::mem::replace(&mut connection.is_blocked, true) {
                self.log += &format!("{} waits\n", connection.request_text);
                // The client continues when it sees this file.
                fs::write(self.directory.path().join("ca.pem.blocked"), "").unwrap();
            }
        }
        !events.is_empty()
    }
}

/// Asserts that `log` has the lines of `expected` in order, among others.
#[track_caller]
fn assert_has_lines(log: &str, expected: &str) {
    let mut lines = log.lines();
    for expected_line in expected.lines().map(str::trim) {
        let is_match = |line: &str| {
            expected_line.strip_suffix("...").map_or(line == expected_line, |prefix| line.starts_with(prefix))
        };
        assert!(lines.any(is_match), "missing or out of order: {expected_line}\n{log}");
    }
}
