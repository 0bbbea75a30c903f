//! The searches over runs: the fault sweep with random runs, the exhaustive search, and the replay of a trace.

mod case;
mod case_generator;
mod coverage;
mod executor;
mod exhaustive;
mod findings;
mod hunt;
mod policy;
mod record;
mod replay;
mod run;
mod sweep;

pub use exhaustive::{ProofOptions, prove};
pub use hunt::{Progress, hunt};
pub use replay::{ReplayOptions, Replayed, TRACE_KIND, replay, replay_with};
