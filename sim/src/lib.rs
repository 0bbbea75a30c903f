//! A deterministic simulator for workers that share a Redis and a SQL database.
//!
//! Write workers as async closures over an [`Io`], put them in a [`Model`] with their rules, and let a
//! [`Simulation`] search for a schedule that breaks one, or a [`Proof`] show that there is none.
//!
//! ```
//! use redouble_sim::{Client, Faults, Io, Model, Result, Simulation};
//!
//! async fn increment(io: &Io) -> Result {
//!     let seen = io.redis(&[&"GET", &"visits"]).await?.as_int().unwrap_or(0);
//!     io.redis(&[&"SET", &"visits", &(seen + 1)]).await?;
//!     Ok(())
//! }
//!
//! let model = Model::new("counter")
//!     .tasks("visitor", 2, increment)
//!     .eventually("both visits are counted", |facts| facts.redis(&[&"GET", &"visits"]).as_int() == Some(2));
//!
//! // In a test, `check` in place of `run` fails with the story.
//! let report = Simulation::new(Faults::NONE).run(&model);
//! assert!(report.finding("both visits are counted").is_some());
//! ```

mod checker;
pub mod fault;
mod model;
pub mod report;
mod runtime;
pub mod sale;
pub mod search;
mod simulation;
pub mod sql;
#[cfg(feature = "tokio")]
pub mod tokio_adapter;
mod world;

pub use checker::{Proof, Reductions};
pub use fault::{FaultKind, Faults};
pub use model::{Abstraction, Case, Event, Facts, Model, Note, NoteTime, Referee, Scene, Violation};
pub use runtime::{Arg, Client, Error, Io, Result, Script, Value};
pub use simulation::replay::{ReplayError, recorded_case, replay};
pub use simulation::{Failure, PlannedFault, Schedule, Simulation, strategy};

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct ReadmeSnippets;
