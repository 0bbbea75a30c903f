//! Connections to a gate, to a listening process, or to any other server.

use std::hash::{Hash, Hasher};
use std::mem;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::actor::FIRST_INBOUND_SOCKET;
use super::connection::{Backend, Stage};
use super::{ActorId, ConnectionId, Context, EventKind, Request, Response, Role, World};
use crate::backend::{Protocol, ProtocolError, ServerEvent};
use crate::error::{Error, Result};
use crate::system::{Address, Input, SocketId, UpstreamCall};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Server {
    /// A traced process, chosen and connected when the first bytes are forwarded.
    Unconnected,
    Actor {
        actor: ActorId,
        socket: SocketId,
    },
    External,
    Closed,
}

pub struct ProxySession {
    protocol: Box<dyn Protocol>,
    pub address: Address,
    pub server: Server,
    /// Hashes of all bytes from each side, which decide the protocol's state together with `release_count`.
    client_hash: u64,
    server_hash: u64,
    release_count: u64,
    /// Whether the client has sent something since it was last reported idle.
    has_new_input: bool,
    /// Whether the request in flight has led to a step of the server.
    has_caused_request: bool,
}

impl Clone for ProxySession {
    fn clone(&self) -> Self {
        let protocol = self.protocol.try_clone().expect("a state is cloned only if `World::can_be_cloned`");
        Self { protocol, address: self.address.clone(), ..*self }
    }
}

impl ProxySession {
    pub fn new(protocol: Box<dyn Protocol>, address: Address, server: Server) -> Self {
        Self {
            protocol,
            address,
            server,
            client_hash: 0,
            server_hash: 0,
            release_count: 0,
            has_new_input: true,
            has_caused_request: false,
        }
    }

    pub fn receive_from_client(&mut self, bytes: &[u8]) -> std::result::Result<(), ProtocolError> {
        self.client_hash = xxh3_64_with_seed(bytes, self.client_hash);
        self.has_new_input = true;
        self.protocol.receive_from_client(bytes)
    }

    fn receive_from_server(&mut self, bytes: Option<&[u8]>) -> std::result::Result<(), ProtocolError> {
        self.server_hash = xxh3_64_with_seed(bytes.unwrap_or_default(), self.server_hash);
        let Some(bytes) = bytes else {
            self.protocol.handle_server_close();
            return Ok(());
        };
        self.protocol.receive_from_server(bytes)
    }

    pub fn release_response(&mut self) {
        self.has_new_input = true;
        self.protocol.release_response();
    }

    pub fn hash_state(&self, hasher: &mut impl Hasher) {
        (&self.address, self.server, self.client_hash, self.server_hash, self.release_count).hash(hasher);
    }
}

/// The connection's id for external servers.
pub fn pack_connection_id(id: ConnectionId) -> u64 {
    (id.actor.0 as u64) << 56 | u64::from(id.incarnation) << 32 | u64::from(id.socket.0)
}

impl World {
    fn get_proxy(&mut self, id: ConnectionId) -> &mut ProxySession {
        match &mut self.get_connection(id).backend {
            Backend::Proxy(session) => session,
            _ => unreachable!("the caller has matched the backend"),
        }
    }

    fn list_proxies(&self) -> impl Iterator<Item = (ConnectionId, &ProxySession)> {
        self.connections.iter().filter_map(|(&id, connection)| match &connection.backend {
            Backend::Proxy(session) => Some((id, session)),
            _ => None,
        })
    }

    /// False while a connection uses TLS, whose state cannot be copied.
    pub fn can_be_cloned(&self) -> bool {
        self.list_proxies().all(|(_, session)| session.protocol.try_clone().is_some())
    }

    pub(super) fn describe_protocol_error(
        &self,
        context: &Context,
        id: ConnectionId,
        error: ProtocolError,
    ) -> Error {
        let Backend::Proxy(session) = &self.connections[&id].backend else {
            unreachable!("only a proxy has a protocol")
        };
        match error {
            ProtocolError::ForeignRedis => self.make_foreign_redis_error(context, id.actor, &session.address),
            ProtocolError::Malformed(problem) => {
                let actor = match (self.get_role(id.actor), session.server) {
                    (Role::HttpClient(_), Server::Actor { actor, .. }) => actor,
                    _ => id.actor,
                };
                self.make_actor_error(
                    context,
                    actor,
                    format_args!("has a connection that violates its protocol: {problem}"),
                )
            }
        }
    }

    pub(super) fn forward_request(
        &mut self,
        context: &mut Context,
        id: ConnectionId,
        request: Arc<Request>,
    ) -> Result<()> {
        let now_ms = self.now_ms;
        let session = self.get_proxy(id);
        session.release_count += 1;
        session.has_caused_request = false;
        session.protocol.release_request(now_ms);
        self.flush_proxy(context, id)?;
        if let Server::Actor { actor, .. } = self.get_proxy(id).server
            && self.get_role(actor).is_scheduled()
        {
            self.emit(context, Some(id.actor), EventKind::Forwarded { request });
        }
        Ok(())
    }

    /// Sends the protocol's output to both sides.
    fn flush_proxy(&mut self, context: &mut Context, id: ConnectionId) -> Result<()> {
        let cause = if matches!(self.get_role(id.actor), Role::HttpClient(_)) {
            Some(id.actor)
        } else {
            self.connections[&id].cause
        };
        let session = self.get_proxy(id);
        let (for_client, for_server) =
            (session.protocol.take_client_output(), session.protocol.take_server_output());
        match session.server {
            Server::Unconnected if !for_server.is_empty() || session.protocol.awaits_server() => {
                let address = session.address.clone();
                if let Some(actor) = self.choose_listener(id, &address) {
                    let socket = SocketId(FIRST_INBOUND_SOCKET + self.actors[actor.0].inbound_count);
                    self.actors[actor.0].inbound_count += 1;
                    self.actors[actor.0].has_connected = true;
                    self.get_proxy(id).server = Server::Actor { actor, socket };
                    self.queue_input(
                        actor,
                        Input::OpenConnection { socket, address, bytes: for_server.into() },
                        cause,
                    );
                } else {
                    self.close_server_side(id);
                }
            }
            _ if for_server.is_empty() => {}
            Server::Actor { actor, socket } => {
                self.queue_input(actor, Input::Receive { socket, bytes: for_server.into() }, cause)
            }
            Server::External => {
                self.has_upstream_activity = true;
                context.system.call_upstream(
                    &mut self.upstreams,
                    UpstreamCall::Send { id: pack_connection_id(id), bytes: &for_server },
                )?;
            }
            Server::Unconnected | Server::Closed => {}
        }
        self.send_to_client(id, for_client);
        Ok(())
    }

    fn close_server_side(&mut self, id: ConnectionId) {
        let session = self.get_proxy(id);
        session.server = Server::Closed;
        session.protocol.handle_server_close();
    }

    pub(super) fn pump_proxy(&mut self, context: &mut Context, id: ConnectionId) -> Result<bool> {
        // A client with queued inputs may send more before it waits.
        self.flush_proxy(context, id)?;
        let is_client_idle = !self.input_queue.iter().any(|queued| queued.actor == id.actor);
        let session = self.get_proxy(id);
        if is_client_idle && mem::take(&mut session.has_new_input) {
            session.protocol.handle_client_idle();
            self.has_upstream_activity |= self.get_proxy(id).server == Server::External;
            return Ok(true);
        }
        let connection = &self.connections[&id];
        let Backend::Proxy(ProxySession { protocol, .. }) = &connection.backend else {
            unreachable!("the caller has matched the backend")
        };
        if self.get_role(id.actor).is_scheduled() && self.uncontrolled_reason.is_none() {
            self.uncontrolled_reason = protocol.get_uncontrolled_reason().map(Arc::from);
        }
        match (&connection.stage, protocol.get_held_request(), protocol.get_held_response()) {
            (Stage::Idle, Some(summary), _) => {
                self.hold_request(id, Arc::new(Request::from_summary(summary)))
            }
            (Stage::InFlight { .. }, _, Some(summary)) => {
                let response = Response {
                    content: summary.text.clone().into_bytes(),
                    has_written: summary.may_have_written,
                    has_changed_data: summary.may_have_written,
                    is_in_transaction: summary.is_in_transaction,
                    ..Response::default()
                };
                self.record_response(context, id, response)?;
            }
            (Stage::Answered { .. }, ..) => return Ok(false),
            _ if protocol.is_finished() => self.close_connection(context, id)?,
            (Stage::Idle, ..) if connection.is_client_closed && is_client_idle => {
                self.close_connection(context, id)?
            }
            // A traced server finishes its work unseen, and an external one is first given the chance to answer.
            (Stage::InFlight { .. }, ..)
                if connection.is_client_closed
                    && !self.has_upstream_activity
                    && self.input_queue.is_empty() =>
            {
                self.close_connection(context, id)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn close_proxy(
        &mut self,
        context: &mut Context,
        id: ConnectionId,
        session: ProxySession,
    ) -> Result<()> {
        match session.server {
            Server::Actor { actor, socket } => self.queue_input(actor, Input::Close(socket), None),
            Server::External => {
                self.has_upstream_activity = true;
                let call = UpstreamCall::Close { id: pack_connection_id(id), protocol: session.protocol };
                context.system.call_upstream(&mut self.upstreams, call)?;
            }
            Server::Unconnected | Server::Closed => {}
        }
        Ok(())
    }

    /// Ends a run's sessions with external servers, so that their locks are released before the next run.
    pub fn close_external_connections(&mut self, context: &mut Context) -> Result<()> {
        for (id, connection) in mem::take(&mut self.connections) {
            if let Backend::Proxy(session) = connection.backend {
                self.close_proxy(context, id, session)?;
            }
        }
        self.wait_for_upstreams(context).map(drop)
    }

    fn find_inbound_connection(&self, actor: ActorId, socket: SocketId) -> Option<ConnectionId> {
        self.list_proxies()
            .find(|(_, session)| session.server == Server::Actor { actor, socket })
            .map(|(id, _)| id)
    }

    /// Handles bytes, or with `None` the end of the stream, from a listening process.
    pub(super) fn receive_from_actor_server(
        &mut self,
        context: &mut Context,
        actor: ActorId,
        socket: SocketId,
        bytes: Option<&[u8]>,
    ) -> Result<()> {
        let Some(id) = self.find_inbound_connection(actor, socket) else { return Ok(()) };
        self.get_proxy(id)
            .receive_from_server(bytes)
            .map_err(|error| self.describe_protocol_error(context, id, error))
    }

    pub(super) fn close_inbound_connections(&mut self, killed: ActorId) {
        let is_inbound = |(_, session): &(ConnectionId, &ProxySession)| matches!(session.server, Server::Actor { actor, .. } if actor == killed);
        let ids: Vec<ConnectionId> = self.list_proxies().filter(is_inbound).map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.close_server_side(id));
    }

    /// Whether a client has a request for the actor, or may still make one.
    pub(super) fn may_receive_connection(&self, actor: ActorId) -> bool {
        let is_undelivered = |(id, session): (ConnectionId, &ProxySession)| {
            self.actors[actor.0].is_listening_on(&session.address)
                && matches!(self.connections[&id].stage, Stage::Pending(_))
        };
        // Any other live worker may yet connect, unless it serves the same port.
        let own_listeners = &self.actors[actor.0].listeners;
        let may_connect = |other: &super::Actor| {
            matches!(other.role, Role::Worker(_))
                && other.process.is_some()
                && other.listeners != *own_listeners
        };
        self.list_proxies().any(is_undelivered) || self.actors.iter().any(may_connect)
    }

    /// Waits until each external server has answered or waits on a lock. Returns whether one was asked.
    ///
    /// No response is handled before that, so that their order does not depend on real time.
    pub(super) fn wait_for_upstreams(&mut self, context: &mut Context) -> Result<bool> {
        if !self.has_upstream_activity {
            return Ok(false);
        }
        loop {
            let mut state = self.upstreams;
            let is_awaited = |(_, session): &(ConnectionId, &ProxySession)| {
                session.server == Server::External && session.protocol.awaits_server()
            };
            let awaited: Vec<(u64, &dyn Protocol)> = self
                .list_proxies()
                .filter(is_awaited)
                .map(|(id, session)| (pack_connection_id(id), &*session.protocol))
                .collect();
            let events = context.system.wait_for_upstreams(&mut state, &awaited)?;
            self.upstreams = state;
            if events.is_empty() {
                self.has_upstream_activity = false;
                self.report_lock_waits(context);
                return Ok(true);
            }
            events
                .into_iter()
                .try_for_each(|(packed_id, event)| self.handle_server_event(context, packed_id, event))?;
        }
    }

    fn handle_server_event(
        &mut self,
        context: &mut Context,
        packed_id: u64,
        event: ServerEvent,
    ) -> Result<()> {
        let Some((id, _)) = self.list_proxies().find(|&(id, _)| pack_connection_id(id) == packed_id) else {
            return Ok(());
        };
        let is_scheduled_request = matches!(self.connections[&id].stage, Stage::InFlight { .. })
            && self.get_role(id.actor).is_scheduled();
        let session = self.get_proxy(id);
        let result = match event {
            ServerEvent::Data(bytes) => session.receive_from_server(Some(&bytes)),
            ServerEvent::Closed => session.receive_from_server(None),
            ServerEvent::NoResponse if is_scheduled_request => {
                let reason = format!(
                    "the server at {} did not answer a request within 5 s of real time, so the order of its effects is \
                     unknown; replace it by a [[gate]] with a `command`",
                    session.address
                );
                self.uncontrolled_reason.get_or_insert(reason.into());
                Ok(())
            }
            ServerEvent::NoResponse => Ok(()),
        };
        result.map_err(|error| self.describe_protocol_error(context, id, error))?;
        self.flush_proxy(context, id)
    }

    fn report_lock_waits(&mut self, context: &mut Context) {
        for (id, connection) in &mut self.connections {
            if let (Stage::InFlight { request, .. }, Backend::Proxy(session)) =
                (&connection.stage, &connection.backend)
                && session.server == Server::External
                && session.protocol.awaits_server()
                && !mem::replace(&mut connection.has_reported_lock_wait, true)
            {
                connection.has_waited_for_resume = false;
                let kind = EventKind::LockWait { request: request.clone(), cause: connection.cause };
                context.events.push(super::Event {
                    elapsed_ms: self.now_ms - self.start_ms,
                    actor: Some(id.actor),
                    kind,
                });
            }
        }
    }

    /// The HTTP client for which `actor` worked in the step that gave `output`, where that can be known.
    pub(super) fn attribute_step(
        &mut self,
        actor: ActorId,
        output: &crate::system::StepOutput,
        cause: Option<ActorId>,
    ) -> Option<ActorId> {
        use crate::system::ProcessEvent::Sent;
        let mut inbound = self.list_proxies().filter(
            |(_, session)| matches!(session.server, Server::Actor { actor: server, .. } if server == actor),
        );
        let Some((own_id, own)) = inbound.find(|(id, _)| Some(id.actor) == cause) else { return cause };
        drop(inbound);
        let has_responded = output.events.iter().any(|event| matches!(event, Sent { socket, .. } if own.server == Server::Actor { actor, socket: *socket }));
        let has_sent = output
            .events
            .iter()
            .any(|event| matches!(event, Sent { socket, .. } if socket.0 < FIRST_INBOUND_SOCKET));
        let is_connecting =
            output.events.iter().any(|event| matches!(event, crate::system::ProcessEvent::Connecting { .. }));
        // A server that handles one request at a time goes on to the oldest one that has waited.
        let is_waiting = |(id, session): &(ConnectionId, &ProxySession)| {
            *id != own_id
                && !session.has_caused_request
                && matches!(session.server, Server::Actor { actor: server, .. } if server == actor)
        };
        let get_socket = |(_, session): &(ConnectionId, &ProxySession)| {
            if let Server::Actor { socket, .. } = session.server { socket.0 } else { 0 }
        };
        let next_id = self
            .list_proxies()
            .filter(is_waiting)
            .min_by_key(get_socket)
            .map(|(id, _)| id)
            .filter(|_| has_responded);
        let id = next_id.unwrap_or(own_id);
        self.get_proxy(id).has_caused_request |= has_sent || is_connecting;
        Some(id.actor)
    }
}
