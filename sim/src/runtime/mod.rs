//! The worker's side of a simulation: its `Io`, and the task that the world polls.

mod channel;
mod client;
mod io;
mod operation;
mod task;
mod transcript;

pub(crate) use client::Command;
pub use client::{Arg, Client, Error, Result, Script, Value};
pub use io::Io;
pub(crate) use operation::{
    NEXT_MESSAGE, Operation, OperationId, Payload, Response, Semantics, Server, TaskEvent,
};
pub(crate) use task::{LiveTask, Program, TaskFuture, capture_panics};
pub(crate) use transcript::Transcript;
