//! What is derived from a run's events without affecting it.

mod conflicts;
mod leases;
mod selection;
mod story;

pub use leases::LeaseTracker;
pub use story::build_event_log;
