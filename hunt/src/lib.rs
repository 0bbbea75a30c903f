//! Finds races in real, unmodified Redis workers, or proves that they have none.
//!
//! The workers run under a tracer, on a virtual clock that stands still while they compute. Their requests are held
//! until every worker waits, and a search then decides which goes next and where faults are injected.
//!
//! ```no_run
//! use redouble_hunt::{Plan, hunt};
//! use redouble_sim::search::Search;
//!
//! let plan = Plan::load("plan.toml".as_ref())?;
//! let report = hunt(plan, &Search { runs: 100, ..Search::default() }, false, &|_| {})?;
//! assert!(report.findings.is_empty());
//! # Ok::<(), redouble_hunt::Error>(())
//! ```
#![cfg(target_os = "linux")]

#[doc(hidden)]
pub mod backend;
mod error;
mod observer;
mod pattern;
mod plan;
mod scheduler;
mod search;
mod system;
mod tracer;
mod virtual_clock;

pub use error::Error;
pub use plan::Plan;
pub use search::{
    Progress, ProofOptions, ReplayOptions, Replayed, TRACE_KIND, hunt, prove, replay, replay_with,
};
pub use virtual_clock::run_on_virtual_clock;
