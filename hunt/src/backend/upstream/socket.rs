//! A non-blocking connection to an external server.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::ServerEvent;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ServerAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            ServerAddress::Tcp(address) => address.fmt(formatter),
            ServerAddress::Unix(path) => path.display().fmt(formatter),
        }
    }
}

pub struct Socket {
    stream: socket2::Socket,
    pub address: ServerAddress,
    output: Vec<u8>,
    sent_length: usize,
    pub is_closed: bool,
    /// When data was last sent or received. `None` after a timeout, until that happens again.
    pub last_activity: Option<Instant>,
}

impl Socket {
    pub fn connect(address: &ServerAddress) -> io::Result<Self> {
        let stream: socket2::Socket = match address {
            ServerAddress::Tcp(address) => {
                let stream = TcpStream::connect_timeout(address, CONNECT_TIMEOUT)?;
                stream.set_nodelay(true)?;
                stream.into()
            }
            ServerAddress::Unix(path) => UnixStream::connect(path)?.into(),
        };
        stream.set_nonblocking(true)?;
        let last_activity = Some(Instant::now());
        Ok(Socket {
            stream,
            address: address.clone(),
            output: Vec::new(),
            sent_length: 0,
            is_closed: false,
            last_activity,
        })
    }

    /// Queues `bytes`, and writes what the socket takes. A write error shows as end of stream in `receive`.
    pub fn send(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes);
        while self.sent_length < self.output.len() {
            match self.stream.write(&self.output[self.sent_length..]) {
                Ok(length) => self.sent_length += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => break,
            }
            self.last_activity = Some(Instant::now());
        }
        self.output.clear();
        self.sent_length = 0;
    }

    /// Continues writing, and returns what has arrived. End of stream is reported once.
    pub fn receive(&mut self) -> Vec<ServerEvent> {
        if self.is_closed {
            return Vec::new();
        }
        self.send(&[]);
        let mut bytes = Vec::new();
        let result = self.stream.read_to_end(&mut bytes);
        self.is_closed = !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if !bytes.is_empty() {
            self.last_activity = Some(Instant::now());
        }
        let data = (!bytes.is_empty()).then_some(ServerEvent::Data(bytes));
        data.into_iter().chain(self.is_closed.then_some(ServerEvent::Closed)).collect()
    }

    pub fn shut_down_output(&self) {
        let _ = self.stream.shutdown(Shutdown::Write);
    }
}

/// Blocks until one of `sockets` can make progress, `timeout` passes, or a signal arrives.
pub fn poll_sockets<'a>(sockets: impl IntoIterator<Item = &'a Socket>, timeout: Duration) -> io::Result<()> {
    let describe = |socket: &'a Socket| {
        let write_flag = if socket.output.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(socket.stream.as_fd(), PollFlags::POLLIN | write_flag)
    };
    let mut descriptors: Vec<PollFd> =
        sockets.into_iter().filter(|socket| !socket.is_closed).map(describe).collect();
    match poll(&mut descriptors, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX)) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
