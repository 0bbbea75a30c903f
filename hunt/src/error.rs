//! Why a search or a run could not continue. None of these is a finding.

use std::io;

/// Why a hunt, a proof or a replay could not be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The plan, or a program that it names, is wrong. The text starts with the file and the line.
    #[error("{0}")]
    Plan(String),
    /// A run exceeded a limit on its real time or its requests.
    #[error("{0}")]
    Limit(String),
    /// The scheduler cannot control the workers. The text names the cause and the remedy.
    #[error("{0}")]
    Uncontrolled(String),
    /// The search was cancelled.
    #[error("interrupted")]
    Interrupted,
    /// The trace is not one that a hunt wrote.
    #[error(transparent)]
    Trace(#[from] redouble_sim::report::TraceError),
    /// The operating system refused a process, a socket or a file.
    #[error("cannot run the workers: {0}")]
    Io(#[from] io::Error),
    /// A run has shown that the way in which it was executed is not valid for this plan, so it is made again.
    #[doc(hidden)]
    #[error("{0}")]
    InvalidMode(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
