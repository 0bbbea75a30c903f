//! Opening the listening sockets, and accepting connections.

use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fs, path::Path};

use rustls::ServerConfig;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::IoDriver;
use super::connection::{Connection, Stream};
use super::tls::{self, TlsSession};
use crate::config::Config;
use crate::engine::{Engine, Peer};

/// The kernel lowers this to its own limit. A test may open thousands of connections at once.
const BACKLOG: i32 = 65_535;

fn listen_on(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    if address.domain() == Domain::IPV6 {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn listen_on_tcp(host: &str, port: u16) -> io::Result<(Socket, SocketAddr)> {
    let host = match host {
        "*" => "0.0.0.0",
        "::*" => "::",
        host => host,
    };
    let address = (host, port).to_socket_addrs()?.min().ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = listen_on(&address.into())?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}

fn listen_on_unix(path: &Path, permissions: &str) -> io::Result<Socket> {
    let mode =
        u32::from_str_radix(permissions, 8).map_err(|_| io::Error::other("unixsocketperm is not octal"))?;
    // A server that was killed leaves its socket behind. Any other file is not ours to remove.
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let socket = listen_on(&SockAddr::unix(path)?)?;
    if mode != 0 {
        fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    }
    Ok(socket)
}

/// Listens on `port` at each address of `bind`, and returns the first address. Port 0 picks one that is free at all.
fn listen_on_all_hosts(bind: &str, requested_port: u16) -> Result<(Vec<Socket>, Option<SocketAddr>), String> {
    const MAX_ATTEMPTS: usize = 8;
    let mut attempt_count = 0;
    'attempts: loop {
        attempt_count += 1;
        let (mut sockets, mut first, mut port) = (Vec::new(), None, requested_port);
        for host in bind.split_whitespace() {
            match listen_on_tcp(host.trim_start_matches('-'), port) {
                Ok((socket, address)) => {
                    port = first.get_or_insert(address).port();
                    sockets.push(socket);
                }
                Err(error)
                    if error.kind() == ErrorKind::AddrInUse
                        && requested_port == 0
                        && attempt_count < MAX_ATTEMPTS =>
                {
                    continue 'attempts;
                }
                // A leading dash marks an address that the machine may not have.
                Err(error) if host.starts_with('-') && error.kind() != ErrorKind::AddrInUse => {}
                Err(error) => {
                    return Err(format!("cannot listen on {}:{port}: {error}", host.trim_start_matches('-')));
                }
            }
        }
        return Ok((sockets, first));
    }
}

/// A server's listening sockets.
#[derive(Default)]
pub struct Sockets {
    pub sockets: Vec<Socket>,
    /// The first TCP address without TLS.
    pub address: Option<SocketAddr>,
    /// The first TLS address, and the TLS configuration.
    pub tls: Option<(SocketAddr, Arc<ServerConfig>)>,
}

/// Opens what the configuration asks for, and records the port. With a Unix socket or TLS, port 0 means no plain TCP.
pub fn open(config: &mut Config) -> Result<Sockets, String> {
    let [port, tls_port] = ["port", "tls-port"].map(|name| config.get_number(name) as u16);
    let (path, bind, mut opened) = (config.text("unixsocket"), config.text("bind"), Sockets::default());
    if port != 0 || path.is_empty() && tls_port == 0 {
        (opened.sockets, opened.address) = listen_on_all_hosts(bind, port)?;
    }
    if tls_port != 0 {
        let tls_config = tls::load_server_config(config)?;
        let (sockets, address) = listen_on_all_hosts(bind, tls_port)?;
        opened.sockets.extend(sockets);
        opened.tls = address.map(|address| (address, tls_config));
    }
    if !path.is_empty() {
        let socket = listen_on_unix(Path::new(path), config.text("unixsocketperm"));
        opened.sockets.push(socket.map_err(|error| format!("cannot listen on {path}: {error}"))?);
    }
    if opened.sockets.is_empty() {
        return Err("there is no address to listen on".into());
    }
    config.record("port", opened.address.map_or(0, |address| address.port()).to_string());
    Ok(opened)
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    pub fn new(socket: Socket) -> io::Result<Self> {
        if socket.local_addr()?.is_unix() {
            UnixListener::from_std(socket.into()).map(Listener::Unix)
        } else {
            TcpListener::from_std(socket.into()).map(Listener::Tcp)
        }
    }

    fn poll_accept(&self, task: &mut Context) -> Poll<io::Result<Box<dyn Stream>>> {
        match self {
            Listener::Tcp(listener) => listener.poll_accept(task).map_ok(|(stream, _)| Box::new(stream) as _),
            Listener::Unix(listener) => {
                listener.poll_accept(task).map_ok(|(stream, _)| Box::new(stream) as _)
            }
        }
    }

    /// Asks the kernel directly, for when tokio is not polling.
    pub fn accept_now(&self) -> io::Result<Box<dyn Stream>> {
        let take = |listener: SockRef| {
            listener.accept().and_then(|(socket, _)| socket.set_nonblocking(true).map(|()| socket))
        };
        Ok(match self {
            Listener::Tcp(listener) => Box::new(TcpStream::from_std(take(listener.into())?.into())?),
            Listener::Unix(listener) => Box::new(UnixStream::from_std(take(listener.into())?.into())?),
        })
    }
}

impl IoDriver {
    /// Accepts every pending connection. Returns whether that failed, as it does when descriptors have run out.
    pub(super) fn poll_accept(&mut self, engine: &mut Engine, index: usize, task: &mut Context) -> bool {
        while let Poll::Ready(accepted) = self.listeners[index].poll_accept(task) {
            let Ok(stream) = accepted else { return true };
            // This fails only for a client that has gone already.
            let _ = self.add_connection(engine, stream);
        }
        false
    }

    pub(super) fn add_connection(&mut self, engine: &mut Engine, stream: Box<dyn Stream>) -> io::Result<()> {
        let socket = SockRef::from(&stream);
        // A client that has reset the connection has no address, and expects none of its requests to run.
        let remote = socket.peer_addr()?;
        let local = socket.local_addr()?.as_socket();
        let tls_config = self
            .tls
            .as_ref()
            .filter(|(address, _)| local.is_some_and(|local| local.port() == address.port()));
        let tls = tls_config.map(|(_, config)| TlsSession::new(config)).transpose()?;
        let mut peer = match remote.as_socket().zip(local) {
            Some((remote, local)) => {
                socket.set_tcp_nodelay(true)?;
                Peer::tcp(remote, local)
            }
            None => {
                let address: Box<str> = format!("{}:0", engine.config.text("unixsocket")).into();
                Peer { local_address: address.clone(), address, unix: true, ..Peer::default() }
            }
        };
        peer.descriptor = stream.as_fd().as_raw_fd();
        let id = match engine.accept(peer) {
            Ok(id) => id,
            Err(refusal) => return (&*socket).write_all(refusal.get_reply()),
        };
        self.connections.resize_with(self.connections.len().max(id.index() + 1), || None);
        self.connections[id.index()] = Some(Connection::new(id, stream, tls));
        self.new_clients.push(id);
        Ok(())
    }
}
