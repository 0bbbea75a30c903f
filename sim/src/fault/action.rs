//! One injection of a fault.

use serde::{Deserialize, Serialize};

use super::FaultKind;

/// When a fault is injected, relative to its target's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultPhase {
    /// Before the request takes effect.
    BeforeRequest,
    /// After the request has taken effect, and before the process acts on the reply.
    AfterEffect,
}

/// One injection of a fault. `Target` identifies a process or a request, in the terms of the search that injects it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FaultAction<Target> {
    /// The kind of fault.
    pub kind: FaultKind,
    /// The process or request that it affects.
    pub target: Target,
    /// When it is injected. One of [`FaultKind::phases`].
    pub phase: FaultPhase,
    /// Its duration in milliseconds if [`FaultKind::has_duration`], otherwise 0.
    pub duration_ms: u64,
}

impl FaultKind {
    /// The phases in which every search injects this kind.
    pub const fn phases(self) -> &'static [FaultPhase] {
        match self {
            Self::Crash | Self::Pause | Self::Partition | Self::Delay => {
                &[FaultPhase::BeforeRequest, FaultPhase::AfterEffect]
            }
            Self::LostReply => &[FaultPhase::AfterEffect],
            Self::Failover | Self::Term => &[FaultPhase::BeforeRequest],
        }
    }

    /// Whether an injection has a duration. For a failover, that is the interval whose writes are lost.
    pub const fn has_duration(self) -> bool {
        matches!(self, Self::Pause | Self::Partition | Self::Failover | Self::Delay)
    }

    /// Whether the target must have a pending request to a server.
    pub const fn requires_request(self) -> bool {
        matches!(self, Self::LostReply | Self::Partition | Self::Delay)
    }
}
