//! The scheduler's ends of a group's stream connections.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout};
use socket2::{Domain, SockAddr, Socket, Type};

use super::external::ExternalFiles;
use super::idle::poll_files;
use super::state::{Cause, Resumption, ThreadState, Wait};
use super::sys::Tid;
use super::{GroupId, Tracer};
use crate::system::{Address, ProcessEvent, SocketId};

fn retry_interrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Connects `socket`, which may be non-blocking, to a listener on this machine, and waits for the handshake.
pub fn connect_locally(socket: &Socket, address: &SockAddr) -> io::Result<()> {
    let mut address = address.clone();
    if let Some(SocketAddr::V4(ipv4)) = address.as_socket()
        && socket.domain()? == Domain::IPV6
    {
        socket.set_only_v6(false)?;
        address = SocketAddr::from((ipv4.ip().to_ipv6_mapped(), ipv4.port())).into();
    }
    if !address.is_unix() {
        // Nagle's algorithm would make delivery depend on a real timer.
        socket.set_tcp_nodelay(true)?;
    }
    loop {
        match socket.connect(&address).map_err(|error| (error.raw_os_error(), error)) {
            Ok(()) | Err((Some(libc::EISCONN), _)) => return Ok(()),
            Err((Some(libc::EINPROGRESS | libc::EALREADY | libc::EINTR), _)) => {
                poll_files(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?;
            }
            Err((_, error)) => return Err(error),
        }
    }
}

/// The listeners to which the tracer connects a process's socket, whatever address the process named.
pub struct Acceptor {
    tcp: Socket,
    unix: Socket,
}

impl Acceptor {
    pub fn bind() -> io::Result<Self> {
        let listen = |domain, address: SockAddr| {
            let listener = Socket::new(domain, Type::STREAM, None)?;
            listener.bind(&address)?;
            listener.listen(16).map(|()| listener)
        };
        // An empty Unix address makes the kernel choose an abstract name.
        Ok(Self {
            tcp: listen(Domain::IPV4, SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?,
            unix: listen(Domain::UNIX, SockAddr::unix("")?)?,
        })
    }

    /// Connects `client`, and returns the other end.
    fn accept(&self, client: &Socket) -> io::Result<Socket> {
        let is_unix = client.domain()? == Domain::UNIX;
        let listener = if is_unix { &self.unix } else { &self.tcp };
        connect_locally(client, &listener.local_addr()?)?;
        let client_port = client.local_addr()?.as_socket().map(|address| address.port());
        loop {
            let (server, peer) = retry_interrupted(|| listener.accept())?;
            if peer.as_socket().map(|address| address.port()) == client_port {
                return Ok(server);
            }
        }
    }
}

/// A socket on which a process listens.
#[derive(Clone)]
pub struct Listener {
    /// The address that the process asked for.
    pub address: Address,
    pub real_address: SockAddr,
}

impl Listener {
    pub fn get_connect_address(&self) -> SockAddr {
        let Some(mut address) = self.real_address.as_socket() else { return self.real_address.clone() };
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        address.into()
    }
}

struct Stream {
    socket: Socket,
    received: Vec<u8>,
    unsent: VecDeque<u8>,
    peer_state: PeerState,
    is_closing: bool,
}

#[derive(PartialEq)]
enum PeerState {
    Open,
    Closed,
    CloseReported,
}

#[derive(Default)]
pub struct GroupSockets {
    streams: BTreeMap<SocketId, Stream>,
    pub listeners: Vec<Listener>,
    /// Virtual ports by real port.
    pub virtual_ports: BTreeMap<u16, u16>,
    pub datagram_ports: Vec<u16>,
    /// The threads whose `connect` or datagram waits for the scheduler.
    pub held_threads: BTreeMap<SocketId, Tid>,
    pub external: ExternalFiles,
    pub has_external_contact: bool,
}

impl GroupSockets {
    fn add_stream(&mut self, id: SocketId, socket: Socket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        if socket.domain()? != Domain::UNIX {
            socket.set_tcp_nodelay(true)?;
        }
        let stream = Stream {
            socket,
            received: Vec::new(),
            unsent: VecDeque::new(),
            peer_state: PeerState::Open,
            is_closing: false,
        };
        self.streams.insert(id, stream);
        Ok(())
    }

    pub fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Prefers a listener of the address's own family, and among those the latest.
    pub fn find_listener(&self, address: &Address) -> Option<&Listener> {
        let is_ipv4 = |address: &Address| matches!(address, Address::Tcp(address) if address.is_ipv4());
        let candidates = self.listeners.iter().filter(|listener| listener.address.accepts(address));
        candidates.max_by_key(|listener| is_ipv4(&listener.address) == is_ipv4(address))
    }

    /// Sends and receives all that can be without blocking. Returns whether any byte moved.
    pub fn transfer(&mut self) -> io::Result<bool> {
        let mut has_moved_bytes = false;
        for stream in self.streams.values_mut() {
            while !stream.unsent.is_empty() {
                match stream.socket.send_with_flags(stream.unsent.as_slices().0, libc::MSG_NOSIGNAL) {
                    Ok(length) => drop(stream.unsent.drain(..length)),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(_) => stream.unsent.clear(),
                }
                has_moved_bytes = true;
            }
        }
        self.streams.retain(|_, stream| !stream.is_closing || !stream.unsent.is_empty());
        let mut open_streams: Vec<&mut Stream> =
            self.streams.values_mut().filter(|stream| stream.peer_state == PeerState::Open).collect();
        let mut entries: Vec<PollFd> =
            open_streams.iter().map(|stream| PollFd::new(stream.socket.as_fd(), PollFlags::POLLIN)).collect();
        if entries.is_empty() || !poll_files(&mut entries, PollTimeout::ZERO)? {
            return Ok(has_moved_bytes);
        }
        let readiness: Vec<bool> = entries.iter().map(|entry| entry.any() != Some(false)).collect();
        for (stream, _) in open_streams.iter_mut().zip(readiness).filter(|(_, is_ready)| *is_ready) {
            let result = (&stream.socket).read_to_end(&mut stream.received);
            if !result.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                stream.peer_state = PeerState::Closed;
            }
        }
        Ok(true)
    }

    pub fn take_events(&mut self, events: &mut Vec<ProcessEvent>) {
        for (&socket, stream) in self.streams.iter_mut().filter(|(_, stream)| !stream.is_closing) {
            if !stream.received.is_empty() {
                events
                    .push(ProcessEvent::Sent { socket, bytes: std::mem::take(&mut stream.received).into() });
            }
            if stream.peer_state == PeerState::Closed {
                stream.peer_state = PeerState::CloseReported;
                events.push(ProcessEvent::Closed { socket });
            }
        }
    }

    /// Closes every connection without leaving it in TIME_WAIT.
    pub fn reset_connections(&mut self) {
        for (_, stream) in std::mem::take(&mut self.streams) {
            let _ = stream.socket.set_linger(Some(Duration::ZERO));
        }
    }
}

impl Tracer {
    fn take_held_thread(&mut self, group_id: GroupId, socket: SocketId) -> Option<Tid> {
        let tid = self.groups[group_id].sockets.held_threads.remove(&socket)?;
        matches!(self.threads.get(&tid)?.state, ThreadState::Parked(Wait::Decision(_))).then_some(tid)
    }

    /// Completes a held `connect`.
    pub fn accept_connection(&mut self, group_id: GroupId, socket: SocketId) -> io::Result<()> {
        let Some(tid) = self.take_held_thread(group_id, socket) else { return Ok(()) };
        let thread = &self.threads[&tid];
        let client = self.duplicate_fd(thread.pid, thread.entry.get_args()[0] as i32);
        match client.and_then(|client| self.acceptor.accept(&client.into())) {
            Ok(server) => {
                self.groups[group_id].sockets.add_stream(socket, server)?;
                self.enqueue(tid, Resumption::Return(0));
            }
            Err(error) => {
                self.groups[group_id].events.push(ProcessEvent::Closed { socket });
                self.enqueue(tid, Resumption::Return(-i64::from(error.raw_os_error().unwrap_or(libc::EIO))));
            }
        }
        Ok(())
    }

    pub fn refuse_connection(&mut self, group_id: GroupId, socket: SocketId) {
        if let Some(tid) = self.take_held_thread(group_id, socket) {
            self.enqueue(tid, Resumption::Return(-i64::from(libc::ECONNREFUSED)));
        }
    }

    /// Lets a held datagram go.
    pub fn release_datagram(&mut self, group_id: GroupId, socket: SocketId) {
        if let Some(tid) = self.take_held_thread(group_id, socket) {
            self.enqueue(tid, Resumption::Syscall(Cause::Release));
        }
    }

    /// Opens a connection to the group's listener for `address`. A failure appears as the end of that connection.
    pub fn open_connection(
        &mut self,
        group_id: GroupId,
        socket: SocketId,
        address: &Address,
    ) -> io::Result<()> {
        let group = &mut self.groups[group_id];
        let connect = |address: SockAddr| {
            let client = Socket::new(address.domain(), Type::STREAM, None)?;
            client.set_nonblocking(true)?;
            connect_locally(&client, &address).map(|()| client)
        };
        match group.sockets.find_listener(address).map(Listener::get_connect_address).map(connect) {
            Some(Ok(client)) => group.sockets.add_stream(socket, client)?,
            _ => group.events.push(ProcessEvent::Closed { socket }),
        }
        Ok(())
    }

    pub fn send(&mut self, group_id: GroupId, socket: SocketId, bytes: &[u8]) {
        if let Some(stream) = self.groups[group_id].sockets.streams.get_mut(&socket) {
            stream.unsent.extend(bytes);
        }
    }

    /// Closes a connection once its unsent bytes are out.
    pub fn close(&mut self, group_id: GroupId, socket: SocketId) {
        if let Some(stream) = self.groups[group_id].sockets.streams.get_mut(&socket) {
            stream.is_closing = true;
        }
    }
}
