//! The faults that every search injects: their kinds, and the description of one injection.

mod action;
mod kind;

pub use action::{FaultAction, FaultPhase};
pub use kind::{FaultKind, Faults, UnknownFault};
