//! The commands that trace real processes, which need Linux.

use std::time::Duration;

use redouble_sim::fault::Faults;
use redouble_sim::report::EventLog;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod unsupported;

#[cfg(target_os = "linux")]
pub use linux::{hunt, prove, replay, run_on_virtual_clock};
#[cfg(not(target_os = "linux"))]
pub use unsupported::{hunt, prove, replay, run_on_virtual_clock};

/// The flags of `hunt` that are not part of every search.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub struct HuntFlags {
    pub faults: Option<Faults>,
    pub keep_going: bool,
    pub is_json: bool,
}

/// The flags of `prove` that apply to a plan.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub struct ProofFlags {
    pub faults: Option<Faults>,
    pub max_faults: u32,
    pub max_bytes: usize,
    pub max_time: Option<Duration>,
    pub seed: u64,
    pub is_json: bool,
}

/// What a replay did.
pub struct ReplayResult {
    pub story: EventLog,
    /// Where real workers departed from the trace.
    pub divergence: Option<String>,
    /// Why a run with no finding is no evidence.
    pub incomplete_reason: Option<String>,
}
