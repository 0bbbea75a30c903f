//! The client of one `[[request]]`.

use std::mem;

use super::connection::{Backend, Connection, Stage};
use super::proxy::{ProxySession, Server};
use super::restart_policy::RESTART_DELAY_MS;
use super::{ActorId, ConnectionId, Context, EventKind, MAX_LATENCY_MS, Role, World};
use crate::backend::{Dialect, ProtocolOptions, create_protocol, http};
use crate::error::Result;
use crate::system::{Input, SocketId};

/// A server that forks its handlers may listen before they are ready, and would then serve one request at a time.
const WARM_UP_MS: u64 = 2000;
/// A client gives up after this many attempts.
const MAX_ATTEMPTS: u32 = 4;

#[derive(Clone, Default, Hash)]
pub struct HttpClient {
    received: Vec<u8>,
    /// Whether its request has reached the network and it waits for the response.
    pub is_waiting: bool,
    /// Whether it has lost a response, and the scheduler has yet to decide whether it sends the request again.
    pub is_undecided: bool,
}

impl World {
    /// Notes that the worker `id` has begun to listen.
    pub(super) fn begin_warm_up(&mut self, id: ActorId) {
        self.actors[id.0].has_listened = true;
        self.actors[id.0].warm_at_ms = self.now_ms + WARM_UP_MS;
        self.postpone_unsent_requests();
    }

    /// Makes each request that has not been sent wait for the warm-up of the servers.
    pub(super) fn postpone_unsent_requests(&mut self) {
        let warm_at_ms = self.actors.iter().map(|actor| actor.warm_at_ms).max().unwrap_or(0);
        for (id, connection) in &mut self.connections {
            let is_unsent = matches!(self.actors[id.actor.0].role, Role::HttpClient(_))
                && matches!(connection.stage, Stage::Pending(_));
            if is_unsent && connection.ready_at_ms < warm_at_ms {
                (connection.ready_at_ms, connection.latest_ms) = (warm_at_ms, warm_at_ms + MAX_LATENCY_MS);
                self.last_fault_end_ms = self.last_fault_end_ms.max(warm_at_ms);
            }
        }
    }

    pub(super) fn start_http_client(&mut self, context: &mut Context, actor: ActorId) -> Result<()> {
        let Role::HttpClient(index) = self.get_role(actor) else { return Ok(()) };
        let request = &context.environment.plan.requests[index];
        let address = context.environment.get_listen_address(&request.to);
        let bytes = http::encode_request(
            &request.method,
            &request.path,
            &request.headers,
            request.body.as_bytes(),
            &address.to_string(),
        );
        let options = ProtocolOptions {
            service_name: request.to.clone(),
            is_declared: true,
            ..ProtocolOptions::default()
        };
        let session =
            ProxySession::new(create_protocol(Dialect::Http, &options), address, Server::Unconnected);
        let id = ConnectionId { actor, incarnation: self.actors[actor.0].incarnation, socket: SocketId(0) };
        self.connections.insert(id, Connection::new(Backend::Proxy(session), None));
        self.actors[actor.0].http_client.is_waiting = true;
        self.receive_from_client(context, id, &bytes, None)
    }

    pub(super) fn step_http_client(&mut self, context: &mut Context, actor: ActorId, input: &Input) {
        let client = &mut self.actors[actor.0].http_client;
        if let Input::Receive { bytes, .. } = input {
            client.received.extend(bytes.iter());
        }
        // The gate releases a response whole.
        let response = http::decode_response(&client.received);
        if response.is_some() || matches!(input, Input::Close(_)) {
            if response.is_none() {
                self.emit(context, Some(actor), EventKind::ResponseLost);
            }
            self.finish_http_attempt(actor, response);
        }
    }

    pub(super) fn finish_http_attempt(&mut self, id: ActorId, response: Option<(u16, Vec<u8>)>) {
        let actor = &mut self.actors[id.0];
        let Role::HttpClient(index) = actor.role else { return };
        if !mem::take(&mut actor.http_client).is_waiting {
            return;
        }
        let connection_id = ConnectionId { actor: id, incarnation: actor.incarnation, socket: SocketId(0) };
        actor.incarnation += 1;
        actor.http_client.is_undecided = response.is_none() && actor.incarnation < MAX_ATTEMPTS;
        let (status, body) = response.unzip();
        let line = serde_json::json!({ "request": index, "status": status, "body": String::from_utf8_lossy(&body.unwrap_or_default()) });
        // The order of the lines must not tell apart schedules that are otherwise equal.
        let position = self.http_responses.partition_point(|(earlier, _)| *earlier <= index);
        self.http_responses.insert(position, (index, format!("{line}\n").into()));
        self.mark_client_closed(connection_id);
    }

    pub(super) fn decide_resend(&mut self, id: ActorId, is_resent: bool) {
        let actor = &mut self.actors[id.0];
        actor.http_client.is_undecided = false;
        actor.start_at_ms = is_resent.then_some(self.now_ms + RESTART_DELAY_MS);
    }
}
