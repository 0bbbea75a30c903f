//! The steps that a world can take. A run is a list of them.

use serde::{Deserialize, Serialize};

use super::ProcessId;
use crate::fault::{FaultAction, FaultKind, FaultPhase};
use crate::report::text::format_seconds;

/// One of a process's outstanding requests. An action on the whole process, or on Redis, ignores the index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Target {
    #[serde(rename = "actor")]
    pub process: ProcessId,
    /// In the order of submission.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_index: usize,
}

impl From<ProcessId> for Target {
    fn from(process: ProcessId) -> Self {
        Self { process, request_index: 0 }
    }
}

/// One action at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Step {
    /// Milliseconds since the run began.
    #[serde(rename = "at")]
    pub time_ms: u64,
    #[serde(flatten)]
    pub target: Target,
    #[serde(rename = "act", default, skip_serializing_if = "is_default")]
    pub action: Action,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Durations are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    /// The request takes effect, and the process runs until its next one.
    #[default]
    Run,
    /// The process gets this random number.
    Draw(u64),
    /// The process begins its iteration again, and so reads the clock again.
    #[serde(rename = "late")]
    RestartIteration,
    /// The process has not started yet, and starts within this time.
    DelayStart(u64),
    /// The run ends at its horizon.
    Finish,
    /// The process is killed before its request is sent.
    Crash,
    /// The request takes effect, and the process is killed before the reply.
    CrashAfter,
    /// The process is suspended before its request.
    Pause(u64),
    /// The request takes effect, and the process is suspended before it reads the reply.
    PauseAfter(u64),
    /// The request takes effect and its connection drops. The process gets an error.
    LoseReply,
    /// The command takes effect and its connection drops. The client reconnects without its watches, and sends the
    /// command again, after the rest of its transaction.
    Resend,
    /// The process's connections drop, and its requests fail for `duration_ms`. The database keeps its transaction
    /// open for `detection_ms`.
    Partition { phase: FaultPhase, duration_ms: u64, detection_ms: u64 },
    /// The process's connections drop, which the database detects at once. Only version 1 traces have this.
    #[serde(rename = "cut")]
    Disconnect,
    /// The partition continues: the request fails.
    Unreachable,
    /// The process is sent SIGTERM.
    Term,
    /// The replica receives no more writes.
    #[serde(rename = "lag")]
    StopReplication,
    /// The replica is promoted.
    Failover,
    /// [`Action::StopReplication`], and after this time [`Action::Failover`].
    ScheduleFailover(u64),
    /// An empty Redis is promoted.
    #[serde(rename = "wipe")]
    FailoverToEmpty,
    /// The request is late, and the process keeps running.
    DelayRequest(u64),
    /// The request takes effect and its reply is late, and the process keeps running.
    DelayReply(u64),
    /// The client times out and reconnects. The request takes effect after this time, on the old connection.
    TimeOut(u64),
}

impl Action {
    /// The variants of a fault, of which [`World::is_allowed`](super::World::is_allowed) may reject some.
    /// A partition is detected by the database when it ends.
    pub fn list_variants(fault: FaultAction<Target>) -> impl Iterator<Item = Self> + Clone {
        use FaultPhase::{AfterEffect, BeforeRequest};
        let FaultAction { kind, phase, duration_ms, .. } = fault;
        let (first, second) = match (kind, phase) {
            (FaultKind::Crash, BeforeRequest) => (Self::Crash, None),
            (FaultKind::Crash, AfterEffect) => (Self::CrashAfter, None),
            (FaultKind::Pause, BeforeRequest) => (Self::Pause(duration_ms), None),
            (FaultKind::Pause, AfterEffect) => (Self::PauseAfter(duration_ms), None),
            (FaultKind::LostReply, _) => (Self::LoseReply, Some(Self::Resend)),
            (FaultKind::Partition, _) => {
                (Self::Partition { phase, duration_ms, detection_ms: duration_ms }, None)
            }
            (FaultKind::Failover, _) => (Self::ScheduleFailover(duration_ms), Some(Self::FailoverToEmpty)),
            (FaultKind::Term, _) => (Self::Term, None),
            (FaultKind::Delay, BeforeRequest) => {
                (Self::DelayRequest(duration_ms), Some(Self::TimeOut(duration_ms)))
            }
            (FaultKind::Delay, AfterEffect) => (Self::DelayReply(duration_ms), None),
        };
        [first].into_iter().chain(second)
    }

    /// Whether the target request must be ready.
    pub fn needs_request(self) -> bool {
        !matches!(self, Self::Crash | Self::Pause(_) | Self::Term | Self::DelayStart(_) | Self::Finish)
            && !self.targets_redis()
    }

    /// Whether it affects Redis and no particular process.
    pub fn targets_redis(self) -> bool {
        matches!(
            self,
            Self::StopReplication | Self::Failover | Self::ScheduleFailover(_) | Self::FailoverToEmpty
        )
    }

    /// Whether the request takes effect before the fault.
    pub fn is_after_effect(self) -> bool {
        matches!(
            self,
            Self::CrashAfter
                | Self::PauseAfter(_)
                | Self::LoseReply
                | Self::Resend
                | Self::DelayReply(_)
                | Self::Partition { phase: FaultPhase::AfterEffect, .. }
        )
    }

    /// Replaces each duration of a fault.
    #[must_use]
    pub fn map_durations(self, mut map: impl FnMut(u64) -> u64) -> Self {
        match self {
            Self::Pause(ms) => Self::Pause(map(ms)),
            Self::PauseAfter(ms) => Self::PauseAfter(map(ms)),
            Self::Partition { phase, duration_ms, detection_ms } => {
                Self::Partition { phase, duration_ms: map(duration_ms), detection_ms: map(detection_ms) }
            }
            Self::ScheduleFailover(ms) => Self::ScheduleFailover(map(ms)),
            Self::DelayRequest(ms) => Self::DelayRequest(map(ms)),
            Self::DelayReply(ms) => Self::DelayReply(map(ms)),
            Self::TimeOut(ms) => Self::TimeOut(map(ms)),
            other => other,
        }
    }

    /// The kind of fault that it counts as. A failover counts when the replica is promoted.
    pub fn get_fault_kind(self) -> Option<FaultKind> {
        Some(match self {
            Self::Run | Self::Draw(_) | Self::RestartIteration | Self::DelayStart(_) | Self::Finish => {
                return None;
            }
            Self::Unreachable | Self::StopReplication | Self::ScheduleFailover(_) => return None,
            Self::Crash | Self::CrashAfter => FaultKind::Crash,
            Self::Pause(_) | Self::PauseAfter(_) => FaultKind::Pause,
            Self::LoseReply | Self::Resend => FaultKind::LostReply,
            Self::Partition { .. } | Self::Disconnect => FaultKind::Partition,
            Self::Term => FaultKind::Term,
            Self::Failover | Self::FailoverToEmpty => FaultKind::Failover,
            Self::DelayRequest(_) | Self::DelayReply(_) | Self::TimeOut(_) => FaultKind::Delay,
        })
    }

    /// Its line in a story. `request` is the text of the target request.
    pub fn describe(self, request: &str) -> String {
        match self {
            Self::Run | Self::Draw(_) | Self::RestartIteration | Self::DelayStart(_) | Self::Finish => {
                String::new()
            }
            Self::Crash => "killed".into(),
            Self::CrashAfter => "killed before it reads the reply".into(),
            Self::Pause(ms) | Self::PauseAfter(ms) => format!("stalls for {}", format_seconds(ms)),
            Self::LoseReply => "the reply is lost, and it gets an error".into(),
            Self::Resend => "the reply is lost, and its client reconnects and sends the command again".into(),
            Self::Partition { phase: FaultPhase::AfterEffect, .. } => {
                "cut off from the servers before the reply".into()
            }
            Self::Partition { .. } | Self::Disconnect => format!("cut off from the servers: {request} fails"),
            Self::Unreachable => format!("still cut off: {request} fails"),
            Self::Term => "SIGTERM".into(),
            Self::StopReplication | Self::ScheduleFailover(_) => {
                "the Redis replica gets no more writes".into()
            }
            Self::Failover => "failover: the replica takes over, without those writes or any script".into(),
            Self::FailoverToEmpty => "failover: an empty Redis takes over".into(),
            Self::DelayRequest(ms) => format!("{request} is delayed by {}", format_seconds(ms)),
            Self::DelayReply(ms) => format!("the reply is delayed by {}", format_seconds(ms)),
            Self::TimeOut(_) => format!("{request} is delayed: its client times out and reconnects"),
        }
    }
}
