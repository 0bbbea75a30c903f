//! A server inside the calling program, on a thread of its own.

mod builder;
mod controls;
mod environment;
mod nodes;
mod rdb_file;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;

pub use builder::Builder;
pub use controls::{Fault, Journal, JournalEntry, RuleId};
pub use environment::{Endpoint, Redirection, redirect_environment};

use crate::Activity;
use crate::net::Requests;
use crate::value::Value;

/// Why a server could not be started, or a command failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A setting is wrong, or a socket could not be opened.
    #[error("{0}")]
    Setup(String),
    /// The server answered with this error.
    #[error("{0}")]
    Reply(String),
    /// The server has stopped, or the command has no reply.
    #[error("the server gave no reply; it may have stopped")]
    NoReply,
}

/// A running server. Dropping it stops the server and frees its port.
///
/// It needs no async runtime, and works inside one. Its methods wait for the server's answer.
///
/// ```
/// # use std::time::Duration;
/// let server = redouble_server::Server::start()?;
/// server.freeze_clock()?;
/// server.command(["SET", "lock", "mine", "PX", "5000"])?;
/// server.advance(Duration::from_secs(5))?;
/// assert!(server.command(["GET", "lock"])?.is_null());
/// # Ok::<(), redouble_server::Error>(())
/// ```
pub struct Server {
    address: Option<SocketAddr>,
    tls_address: Option<SocketAddr>,
    unix_socket: Option<PathBuf>,
    url: String,
    requests: Requests,
    /// All nodes share the thread.
    thread: Arc<Mutex<Option<JoinHandle<()>>>>,
    other_nodes: Vec<Server>,
    node_variables: Vec<(String, String)>,
    activity: Arc<Mutex<Activity>>,
    /// Set when the server stops.
    final_journal: Arc<OnceLock<crate::control::journal::Journal>>,
}

impl Server {
    /// Starts a server on a free loopback port, with the real clock.
    pub fn start() -> Result<Server, Error> {
        Builder::default().start()
    }

    /// Prepares a server with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Where clients connect, such as `redis://127.0.0.1:41234`. It includes the password, if one is set.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The TCP address, unless the server listens on a Unix socket only.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// The address of `tls-port`, if that is set.
    pub fn tls_address(&self) -> Option<SocketAddr> {
        self.tls_address
    }

    /// The Unix socket, if one was asked for.
    pub fn unix_socket(&self) -> Option<&Path> {
        self.unix_socket.as_deref()
    }

    /// Runs any command without a socket. Passwords, fault rules and the journal do not apply to it.
    pub fn command(&self, args: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Value, Error> {
        let reply = self.requests.call(args.into_iter().map(|arg| arg.as_ref().into()).collect());
        match reply.and_then(|bytes| Value::decode(&bytes)).ok_or(Error::NoReply)? {
            (Value::Error(text), _) => Err(Error::Reply(text)),
            (value, _) => Ok(value),
        }
    }

    /// The connections accepted and the commands refused as not implemented. It works after the server has stopped.
    pub fn get_activity(&self) -> Activity {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Tells the server to stop, even in the middle of a script.
    pub fn stop(&self) {
        self.requests.close();
    }

    /// Waits until the server has stopped, through [`stop`](Self::stop) or a client's SHUTDOWN.
    ///
    /// # Panics
    /// If the server's thread did.
    pub fn wait(&self) {
        if let Ok(mut thread) = self.thread.lock()
            && thread.take().is_some_and(|thread| thread.join().is_err())
            && !std::thread::panicking()
        {
            panic!("the server's thread panicked");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        self.wait();
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
