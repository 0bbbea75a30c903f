//! The results of a search: the report with its JSON and JUnit forms, the trace file, the event log and its timeline.

mod details;
mod event_log;
mod junit;
mod summary;
#[doc(hidden)]
pub mod text;
mod timeline;
mod trace;

pub use details::{Bounds, HuntSummary, Metrics, ProofSummary, ScheduleCount};
pub use event_log::{EventLog, Gauge, LockInterval, Step, StepKind};
pub use junit::render_junit;
pub use summary::{Finding, Report, Verdict};
pub use timeline::render_timeline;
pub use trace::{Trace, TraceError};
