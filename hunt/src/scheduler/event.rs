//! What a transition tells its observers.

use std::sync::Arc;

use redouble_server::access::DbKey;

use super::{ActorId, ConnectionId, FaultTarget, Injection, Request, Response};
use crate::system::StepOutput;

#[derive(Clone, Debug)]
pub struct Event {
    pub elapsed_ms: u64,
    /// `None` for the clock and for Redis itself.
    pub actor: Option<ActorId>,
    pub kind: EventKind,
}

#[derive(Clone, Debug)]
pub enum EventKind {
    /// A scheduled request has taken effect and has its response.
    Answered {
        connection: ConnectionId,
        request: Arc<Request>,
        response: Arc<Response>,
        cause: Option<ActorId>,
    },
    /// A request has reached a listening worker.
    Forwarded {
        request: Arc<Request>,
    },
    LockWait {
        request: Arc<Request>,
        cause: Option<ActorId>,
    },
    /// `setup` has written these keys.
    Seeded {
        response: Arc<Response>,
    },
    Expired {
        key: DbKey,
    },
    Connected,
    Started,
    Printed {
        output: Arc<StepOutput>,
    },
    /// `is_failure` means that it restarts because of its status, and not because of a fault.
    Exited {
        status: u8,
        is_failure: bool,
    },
    FaultInjected {
        injection: Injection,
        request: Option<Arc<Request>>,
    },
    FaultEnded {
        target: FaultTarget,
        is_demotion: bool,
    },
    /// An HTTP client's connection has ended without a response.
    ResponseLost,
    InvariantViolated,
}
