//! The interface between the scheduler and the wire protocol of one gated connection. It has no I/O.

use std::time::Duration;

use redouble_sim::report::StepKind;

use super::sql::{Query, QueryResult, Session};

/// A complete request that waits for the scheduler. No field contains a credential.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestSummary {
    pub kind: StepKind,
    /// The request as a story shows it.
    pub text: String,
    /// The request without numbers and tokens, by which a trace addresses it.
    pub pattern: String,
}

/// The outcome of the released request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResponseSummary {
    /// The response as a story shows it.
    pub text: String,
    /// False only if the request certainly changed no data. A COMMIT of earlier writes counts as a write.
    pub may_have_written: bool,
    /// Whether a transaction is still open, so that a disconnect would undo the change.
    pub is_in_transaction: bool,
}

/// Bytes that violate the protocol. The text names the side and the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("{0}")]
    Malformed(String),
    /// The client of an undeclared service speaks the Redis protocol. Nothing was forwarded.
    #[error("the connection is to a Redis server that the plan did not start")]
    ForeignRedis,
}

/// A proxy for one connection. Handshakes and session set-up pass through unscheduled. Every other request is
/// held until `release_request`, and its response until `release_response`, one request at a time.
pub trait Protocol: Send + Sync {
    fn receive_from_client(&mut self, bytes: &[u8]) -> Result<(), ProtocolError>;
    fn receive_from_server(&mut self, bytes: &[u8]) -> Result<(), ProtocolError>;
    /// Reports end of stream from the server, which completes a released request one way or another.
    fn handle_server_close(&mut self);
    /// Reports that the client has sent all that it will send until it receives something.
    fn handle_client_idle(&mut self);
    fn take_client_output(&mut self) -> Vec<u8>;
    fn take_server_output(&mut self) -> Vec<u8>;

    fn get_held_request(&self) -> Option<&RequestSummary>;
    /// Forwards the held request. `now_ms` is the virtual Unix time, for a server whose clock can follow it.
    fn release_request(&mut self, now_ms: u64);
    fn get_held_response(&self) -> Option<&ResponseSummary>;
    fn release_response(&mut self);
    /// Whether the server owes bytes: for a released request, a greeting or an unscheduled exchange.
    fn awaits_server(&self) -> bool;

    /// Why a run that used this connection cannot pass, with the remedy: the server's clock was read and cannot
    /// be moved, for example.
    fn get_uncontrolled_reason(&self) -> Option<&str>;
    /// A copy for the exhaustive search, or `None` if the state cannot be copied, as with TLS.
    fn try_clone(&self) -> Option<Box<dyn Protocol>>;
    /// Whether the server has closed or the client has logged out, and nothing is held. The caller then sends the
    /// remaining client output and closes both sides. Some clients wait for that after logging out.
    fn is_finished(&self) -> bool;

    /// How long to wait for the server, if the protocol does not tell whether a response will come.
    fn get_response_timeout(&self) -> Option<Duration> {
        None
    }
    /// Reports that the client is gone: drops a held request, and discards all responses from now on.
    fn detach_client(&mut self) {}
    /// The database session, once its login has succeeded.
    fn get_session(&self) -> Option<&Session> {
        None
    }
    /// Sends a query of the gate's own on a detached connection. Returns false if its state does not allow one.
    fn start_query(&mut self, _query: Query) -> bool {
        false
    }
    /// The result of `start_query`, once it is complete.
    fn take_query_result(&mut self) -> Option<QueryResult> {
        None
    }
}
