//! One connection, whose requests and responses wait for the scheduler one at a time.

use std::hash::{Hash, Hasher};
use std::mem;
use std::sync::Arc;

use redouble_server::access::Inputs;
use redouble_sim::report::StepKind;

use super::proxy::ProxySession;
use super::redis::{RedisServers, RedisSession};
use super::{ActorId, ConnectionId, Context, EventKind, Request, Response, Role, World};
use crate::backend::RequestSummary;
use crate::error::Result;
use crate::pattern::mask_variable_parts;
use crate::system::{Address, Hook, Input};

#[derive(Clone, Default)]
pub enum Stage {
    #[default]
    Idle,
    Pending(Arc<Request>),
    /// It has been executed, and blocks or waits for its server.
    InFlight {
        request: Arc<Request>,
        since_ms: u64,
    },
    Answered {
        request: Arc<Request>,
        response: Arc<Response>,
    },
}

impl Stage {
    pub fn get_request(&self) -> Option<&Arc<Request>> {
        match self {
            Self::Idle => None,
            Self::Pending(request) | Self::InFlight { request, .. } | Self::Answered { request, .. } => {
                Some(request)
            }
        }
    }

    /// Whether the next move is the scheduler's.
    pub fn awaits_scheduler(&self) -> bool {
        matches!(self, Self::Pending(_) | Self::Answered { .. })
    }
}

#[derive(Clone)]
pub enum Backend {
    Redis(RedisSession),
    Proxy(ProxySession),
    /// Not a connection, but one datagram that waits to be sent.
    Datagram,
    /// Opened during a partition, so nothing answers.
    Unreachable,
}

#[derive(Clone)]
pub struct Connection {
    pub backend: Backend,
    pub stage: Stage,
    /// When the request or the response was, or will be, ready for the scheduler.
    pub ready_at_ms: u64,
    /// The time by which it must have been executed and delivered.
    pub latest_ms: u64,
    /// When the client last sent something. The requests of a pipeline share one latency.
    pub received_at_ms: u64,
    /// Whether `ready_at_ms` is the end of a `delay` fault.
    pub is_delayed: bool,
    /// Whether the request or response has waited through its client's pause, so that it precedes overdue timers.
    pub has_waited_for_resume: bool,
    pub is_client_closed: bool,
    pub has_reported_lock_wait: bool,
    pub cause: Option<ActorId>,
}

impl Connection {
    pub fn new(backend: Backend, cause: Option<ActorId>) -> Self {
        Self {
            backend,
            stage: Stage::Idle,
            ready_at_ms: 0,
            latest_ms: 0,
            received_at_ms: 0,
            is_delayed: false,
            has_waited_for_resume: false,
            is_client_closed: false,
            has_reported_lock_wait: false,
            cause,
        }
    }

    pub fn is_request_delayed(&self) -> bool {
        self.is_delayed && matches!(self.stage, Stage::Pending(_))
    }

    pub fn hash_state(&self, redis: &RedisServers, ignored: Inputs, hasher: &mut impl Hasher) {
        (mem::discriminant(&self.stage), self.is_client_closed, self.is_delayed, self.has_waited_for_resume)
            .hash(hasher);
        self.stage.get_request().map(|request| request.content_hash).hash(hasher);
        match &self.stage {
            Stage::Idle => {}
            Stage::Pending(_) => (self.ready_at_ms, self.latest_ms, self.received_at_ms).hash(hasher),
            Stage::InFlight { since_ms, .. } => since_ms.hash(hasher),
            Stage::Answered { response, .. } => {
                (self.ready_at_ms, self.latest_ms, &response.content).hash(hasher)
            }
        }
        mem::discriminant(&self.backend).hash(hasher);
        match &self.backend {
            Backend::Redis(session) => session.hash_state(redis, ignored, hasher),
            Backend::Proxy(session) => session.hash_state(hasher),
            Backend::Datagram | Backend::Unreachable => {}
        }
    }
}

impl World {
    pub(super) fn get_connection(&mut self, id: ConnectionId) -> &mut Connection {
        self.connections.get_mut(&id).expect("the caller has looked the connection up")
    }

    pub(super) fn hold_datagram(&mut self, id: ConnectionId, address: &Address, cause: Option<ActorId>) {
        let text = format!("(a datagram to {address})");
        let summary =
            RequestSummary { kind: StepKind::Note, pattern: mask_variable_parts(text.as_bytes()), text };
        self.connections.insert(id, Connection::new(Backend::Datagram, cause));
        self.get_connection(id).received_at_ms = self.now_ms;
        self.hold_request(id, Arc::new(Request::from_summary(&summary)));
    }

    pub(super) fn receive_from_client(
        &mut self,
        context: &mut Context,
        id: ConnectionId,
        bytes: &[u8],
        cause: Option<ActorId>,
    ) -> Result<()> {
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(()) };
        connection.received_at_ms = self.now_ms;
        if matches!(connection.stage, Stage::Idle) {
            connection.cause = cause;
        }
        match &mut connection.backend {
            Backend::Redis(session) => session.receive(bytes, cause),
            Backend::Proxy(session) => {
                let result = session.receive_from_client(bytes);
                result.map_err(|error| self.describe_protocol_error(context, id, error))?;
            }
            Backend::Datagram | Backend::Unreachable => {}
        }
        Ok(())
    }

    pub(super) fn mark_client_closed(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.is_client_closed = true;
        }
    }

    pub(super) fn send_to_client(&mut self, id: ConnectionId, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.queue_client_input(
                id,
                Input::Receive { socket: id.socket, bytes: bytes.into() },
                self.connections[&id].cause,
            );
        }
    }

    /// Closes both sides. A pending request is dropped, and so is an undelivered response.
    pub(super) fn close_connection(&mut self, context: &mut Context, id: ConnectionId) -> Result<()> {
        let Some(connection) = self.connections.remove(&id) else { return Ok(()) };
        let is_datagram = matches!(connection.backend, Backend::Datagram);
        let input = if is_datagram { Input::ReleaseDatagram(id.socket) } else { Input::Close(id.socket) };
        self.queue_client_input(id, input, connection.cause);
        if connection.is_delayed {
            self.last_fault_end_ms = self.now_ms;
        }
        self.record_abandoned_request(id.actor, &connection.stage);
        match connection.backend {
            Backend::Redis(session) => self.redis.disconnect(&session),
            Backend::Proxy(session) => self.close_proxy(context, id, session)?,
            Backend::Datagram | Backend::Unreachable => {}
        }
        Ok(())
    }

    /// Lets every connection do what needs no decision. Returns whether any did.
    pub(super) fn pump_connections(&mut self, context: &mut Context) -> Result<bool> {
        let mut has_progressed = false;
        for id in self.connections.keys().copied().collect::<Vec<_>>() {
            let Some(connection) = self.connections.get(&id) else { continue };
            has_progressed |= match connection.backend {
                Backend::Redis(_) => self.pump_redis(context, id)?,
                Backend::Proxy(_) => self.pump_proxy(context, id)?,
                Backend::Unreachable if connection.is_client_closed => {
                    self.close_connection(context, id).map(|()| true)?
                }
                Backend::Datagram | Backend::Unreachable => false,
            };
            let Some(connection) = self.connections.get(&id) else { continue };
            let is_scheduled = self.get_role(id.actor).is_scheduled();
            match connection.stage {
                Stage::Pending(_) if !is_scheduled => self.execute_request(context, id)?,
                Stage::Answered { .. } if !is_scheduled || connection.is_client_closed => {
                    self.deliver_response(id)
                }
                _ => continue,
            }
            has_progressed = true;
        }
        if has_progressed {
            context.system.check_limits(&|| self.describe_progress())?;
        }
        Ok(has_progressed)
    }

    pub(super) fn execute_request(&mut self, context: &mut Context, id: ConnectionId) -> Result<()> {
        let now_ms = self.now_ms;
        let connection = self.get_connection(id);
        let Stage::Pending(request) = mem::take(&mut connection.stage) else { return Ok(()) };
        connection.stage = Stage::InFlight { request: request.clone(), since_ms: now_ms };
        connection.has_reported_lock_wait = false;
        match connection.backend {
            Backend::Redis(_) => self.execute_redis_request(context, id),
            Backend::Proxy(_) => self.forward_request(context, id, request),
            Backend::Datagram | Backend::Unreachable => {
                let response = Response { has_written: true, has_changed_data: true, ..Response::default() };
                self.record_response(context, id, response)?;
                self.close_connection(context, id)
            }
        }
    }

    /// Notes that the request in flight has taken effect, and holds its response.
    pub(super) fn record_response(
        &mut self,
        context: &mut Context,
        id: ConnectionId,
        mut response: Response,
    ) -> Result<()> {
        let now_ms = self.now_ms;
        let connection = self.get_connection(id);
        let Stage::InFlight { request, since_ms } = mem::take(&mut connection.stage) else { return Ok(()) };
        response.was_blocked |= since_ms != now_ms;
        let (response, cause) = (Arc::new(response), connection.cause);
        connection.stage = Stage::Answered { request: request.clone(), response: response.clone() };
        self.hold_response(id, &request, &response);
        match self.get_role(id.actor) {
            Role::Worker(_) | Role::HttpClient(_) => {
                if response.has_changed_data {
                    self.actors[id.actor.0].failures.record_write();
                }
                let kind = EventKind::Answered {
                    connection: id,
                    request: request.clone(),
                    response: response.clone(),
                    cause,
                };
                self.emit(context, Some(id.actor), kind);
            }
            Role::Hook(Hook::Setup) if !self.has_started => {
                self.emit(context, None, EventKind::Seeded { response: response.clone() })
            }
            Role::Hook(Hook::Setup) if response.has_written && !self.is_hook_running() => {
                let reason = format!(
                    "a process that `setup` left in the background writes outside the schedule ({}); \
                     start it as a [[worker]], or as the `command` of a [[gate]]",
                    request.pattern
                );
                self.uncontrolled_reason.get_or_insert(reason.into());
            }
            Role::Hook(_) => return Ok(()),
            Role::Mock(_) => {}
        }
        if response.has_changed_data && !response.is_in_transaction {
            self.check_invariants(context, request.kind)?;
        }
        Ok(())
    }

    pub(super) fn deliver_response(&mut self, id: ConnectionId) {
        let connection = self.get_connection(id);
        let Stage::Answered { response, .. } = mem::take(&mut connection.stage) else { return };
        connection.has_waited_for_resume = false;
        let was_delayed = mem::take(&mut connection.is_delayed);
        match &mut connection.backend {
            Backend::Redis(_) => self.send_to_client(id, response.content.clone()),
            Backend::Proxy(session) => session.release_response(),
            Backend::Datagram | Backend::Unreachable => {}
        }
        if was_delayed {
            self.last_fault_end_ms = self.now_ms;
        }
    }

    /// Whether the connection's client may get an input from it without sending anything more.
    pub(super) fn may_receive_input(&self, connection: &Connection) -> bool {
        let is_subscribed =
            matches!(&connection.backend, Backend::Redis(session) if self.redis.is_subscribed(session));
        is_subscribed || !matches!(connection.stage, Stage::Idle)
    }
}
