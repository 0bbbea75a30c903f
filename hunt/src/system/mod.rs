//! The processes and external servers that a run uses, behind one interface.
//!
//! A process is a function from an input to the output that it produces before it waits again. [`RealSystem`] runs
//! it, [`MemoisedSystem`] remembers it, and the scheduler's unit tests script it.

mod environment;
mod launcher;
mod memoised;
mod real;
mod scratch;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub use environment::{Environment, Route};
pub use launcher::{LaunchOptions, Launcher, describe_spawn_error};
pub use memoised::{Histories, MemoisedSystem, hash_value};
pub use real::RealSystem;

use crate::backend::{Protocol, ServerEvent};
use crate::error::Result;

/// One of a process's connections, numbered in the order of their creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimerId(pub u64);

/// A started command. For a memoised system, two equal handles stand for equal states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessHandle(pub u64);

/// The state of all external servers, in the same sense.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct UpstreamHandle(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// The port, if the address is on this machine.
    pub fn get_local_port(&self) -> Option<u16> {
        match self {
            Self::Tcp(address) if address.ip().is_loopback() || address.ip().is_unspecified() => {
                Some(address.port())
            }
            _ => None,
        }
    }

    /// Whether a listener on this address accepts a connection to `target`.
    pub fn accepts(&self, target: &Self) -> bool {
        self == target || target.get_local_port().is_some_and(|port| self.get_local_port() == Some(port))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hook {
    Setup,
    Done,
    Check,
}

impl Hook {
    pub fn get_key(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::Done => "done",
            Self::Check => "check",
        }
    }
}

/// A command of the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CommandId {
    Worker(usize),
    /// The mock of the gate with this index.
    Mock(usize),
    Hook(Hook),
}

impl fmt::Display for CommandId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Worker(index) => write!(formatter, "worker {index}"),
            Self::Mock(index) => write!(formatter, "the mock of gate {}", index + 1),
            Self::Hook(hook) => write!(formatter, "`{}`", hook.get_key()),
        }
    }
}

/// A file that the scheduler puts in `REDOUBLE_DIR` for `check`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunFile {
    pub name: String,
    pub content: Vec<u8>,
}

/// Everything that decides what a new process does, besides the time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub command: CommandId,
    /// How many times the command has been started before in this run.
    pub incarnation: u32,
    /// For a hook: the state outside its own history that it may read.
    pub run_files: Arc<[RunFile]>,
    pub mocks: Vec<ProcessHandle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    AcceptConnection(SocketId),
    RefuseConnection(SocketId),
    ReleaseDatagram(SocketId),
    /// A client connects to the process's listener and sends `bytes`.
    OpenConnection {
        socket: SocketId,
        address: Address,
        bytes: Arc<[u8]>,
    },
    Receive {
        socket: SocketId,
        bytes: Arc<[u8]>,
    },
    Close(SocketId),
    FireTimer(TimerId),
    Terminate,
}

/// When a timer fires: after `delay_ms`, and not before the Unix time `not_before_ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerDue {
    pub not_before_ms: u64,
    pub delay_ms: u64,
}

impl TimerDue {
    pub fn get_deadline_ms(self, now_ms: u64) -> u64 {
        self.not_before_ms.max(now_ms + self.delay_ms)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ProcessEvent {
    /// A thread waits for `AcceptConnection` or `RefuseConnection`.
    Connecting {
        socket: SocketId,
        address: Address,
    },
    /// A thread waits for `ReleaseDatagram`.
    SendingDatagram {
        socket: SocketId,
        address: Address,
    },
    Listening {
        address: Address,
    },
    Sent {
        socket: SocketId,
        bytes: Arc<[u8]>,
    },
    Closed {
        socket: SocketId,
    },
    TimerSet {
        id: TimerId,
        due: TimerDue,
    },
    /// The timer has fired or was cancelled.
    TimerRemoved {
        id: TimerId,
    },
    /// The first process has exited. Its descendants may live on.
    CommandExited {
        status: u8,
    },
}

/// What a process did between one input and its next wait.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepOutput {
    pub events: Vec<ProcessEvent>,
    pub printed: Vec<u8>,
    /// Whether the command and all of its descendants are gone.
    pub has_ended: bool,
    /// Whether the step may depend on the time at which it was taken.
    pub reads_clock: bool,
}

/// A call on the connections to external servers.
pub enum UpstreamCall<'a> {
    Send { id: u64, bytes: &'a [u8] },
    Close { id: u64, protocol: Box<dyn Protocol> },
}

pub trait System {
    fn start_process(&mut self, launch: Launch, now_ms: u64) -> Result<(ProcessHandle, Arc<StepOutput>)>;
    fn step_process(
        &mut self,
        process: &mut ProcessHandle,
        input: Input,
        now_ms: u64,
    ) -> Result<Arc<StepOutput>>;
    fn kill_process(&mut self, process: ProcessHandle);

    /// Runs a process that another may have woken through a file, a lock or a signal. `None` if it was not.
    fn poll_process(&mut self, _process: ProcessHandle, _now_ms: u64) -> Result<Option<Arc<StepOutput>>> {
        Ok(None)
    }
    /// Whether `check` may read the workers' output.
    fn needs_logs(&self) -> bool {
        false
    }
    /// Lets real time pass before a hook's timer fires, if the hook may be waiting for something external.
    fn wait_for_hook_timer(&mut self, _process: ProcessHandle, _duration_ms: u64) -> Result<()> {
        Ok(())
    }
    /// Fails if the run has reached its `timeout` or was cancelled. `activity` says what it was doing.
    fn check_limits(&self, _activity: &dyn Fn() -> String) -> Result<()> {
        Ok(())
    }

    /// Returns whether the server accepted the connection.
    fn connect_upstream(&mut self, state: &mut UpstreamHandle, id: u64, address: &Address) -> Result<bool>;
    fn call_upstream(&mut self, state: &mut UpstreamHandle, call: UpstreamCall) -> Result<()>;
    /// Blocks until a connection has an event. Returns none only if each of `awaited` waits on a lock.
    fn wait_for_upstreams(
        &mut self,
        state: &mut UpstreamHandle,
        awaited: &[(u64, &dyn Protocol)],
    ) -> Result<Vec<(u64, ServerEvent)>>;
    /// The first value of a read-only query over committed rows, or the database's error.
    fn query_upstream(
        &mut self,
        state: UpstreamHandle,
        address: &Address,
        query: &str,
    ) -> Result<std::result::Result<Option<String>, String>>;
}
