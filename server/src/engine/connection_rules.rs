//! The rules on connections, which every driver shares: who may connect, and how much may be buffered.

use super::{ClientId, Engine, Peer};
use crate::error::CommandError;
use crate::limits::{MAX_UNAUTHENTICATED_BYTES, MAX_UNREAD_BYTES};
use crate::{
    CommandClass, CommandInfo, Outcome, ProtocolError, PubSubCommand, RequestParser, TransactionCommand,
};

const DENIED: &str = "-DENIED Redis is running in protected mode: no password is set, so connections are only \
    accepted from the loopback interface. To accept other hosts, start the server with --requirepass PASSWORD, or \
    with --protected-mode no if the network is trusted.\r\n";

const SENT_BEFORE_RESET: CommandError =
    CommandError::new("ERR this command was sent before DOUBLE RESET, and did not run");

/// Why a new connection is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// DOUBLE OUTAGE is in effect, or the node is stopped.
    Outage,
    /// `maxclients` is reached.
    TooManyClients,
    /// It comes from another host, and there is no password.
    ProtectedMode,
}

impl Refusal {
    /// The bytes to send before closing the connection.
    pub fn get_reply(self) -> &'static [u8] {
        match self {
            Refusal::Outage => b"",
            Refusal::TooManyClients => b"-ERR max number of clients reached\r\n",
            Refusal::ProtectedMode => DENIED.as_bytes(),
        }
    }
}

impl Engine {
    /// Adds a client, unless an outage, `maxclients` or protected mode refuses it.
    pub fn accept(&mut self, peer: Peer) -> Result<ClientId, Refusal> {
        let refusal = if self.is_stopped()
            || self.controls.as_ref().is_some_and(|controls| controls.outage_until > self.clock.real)
        {
            Refusal::Outage
        } else if self.clients.len() >= self.config.max_clients {
            Refusal::TooManyClients
        } else if peer.is_remote && self.config.protected_mode && !self.config.requires_authentication {
            Refusal::ProtectedMode
        } else {
            return Ok(self.connect(peer));
        };
        self.stats.rejected_connections += 1;
        Err(refusal)
    }

    /// Whether the client's next request may run: it is not closed, not blocked, and has read enough of its output.
    #[inline]
    pub fn is_ready_for_request(&self, id: ClientId) -> bool {
        let client = &self.clients[id];
        !client.closed && client.blocked_command.is_none() && client.unsent_len() < MAX_UNREAD_BYTES
    }

    #[inline]
    pub(super) fn is_authenticated(&self, id: ClientId) -> bool {
        self.clients[id].authenticated || !self.config.requires_authentication
    }

    /// Gives `parser` the size limits that apply to the client's next request.
    #[inline]
    pub fn configure_parser(&self, id: ClientId, parser: &mut RequestParser) {
        parser.max_argument = self.config.max_bulk_bytes;
        parser.authenticated = self.is_authenticated(id);
    }

    /// Answers a request that could not be parsed, and closes the connection.
    pub fn reject_malformed_request(&mut self, id: ClientId, error: &ProtocolError) {
        self.respond(id, |engine, out| {
            out.error(&error.0);
            engine.stats.count_rejection(None, b"-ERR ");
        });
        self.close(id);
    }

    /// Closes the connection if its `buffered_bytes` of input and its queued transaction exceed the query buffer limit.
    #[inline]
    pub fn enforce_input_limit(&mut self, id: ClientId, buffered_bytes: usize) {
        let client = &self.clients[id];
        let queued_bytes = client.transaction.as_ref().map_or(0, |transaction| transaction.byte_count);
        let limit =
            if self.is_authenticated(id) { self.config.max_query_bytes } else { MAX_UNAUTHENTICATED_BYTES };
        if buffered_bytes + queued_bytes > limit && !client.closed {
            self.stats.query_limit_disconnections += 1;
            self.clients[id].replies = super::client::Replies::Lost;
            self.abort_connection(id);
        }
    }

    /// Closes the connections that have been idle for longer than `timeout`.
    pub fn close_idle_connections(&mut self) {
        let (now, timeout_seconds) = (self.clock.now, self.config.idle_timeout_seconds);
        for id in self.clients.filter_ids(|client| {
            let is_waiting =
                client.blocked_command.is_some() || client.subscriptions.is_some() || client.monitoring;
            timeout_seconds > 0
                && !is_waiting
                && now.saturating_sub(client.last_active) / 1000 > timeout_seconds
        }) {
            self.abort_connection(id);
        }
    }

    /// Handles a request that was sent before DOUBLE RESET. Only one that affects just its own connection runs.
    #[cold]
    pub(crate) fn execute_stale_request(&mut self, id: ClientId, args: &[&[u8]]) -> Outcome {
        let Some(info) = CommandInfo::of(args) else { return self.execute(id, args) };
        let is_harmless = match info.class() {
            CommandClass::Connection | CommandClass::Introspection => true,
            CommandClass::Transaction(command) => command != TransactionCommand::Exec,
            CommandClass::PubSub(command) => command != PubSubCommand::Publish,
            _ => info.name() == "double|reset",
        };
        if is_harmless {
            return self.execute(id, args);
        }
        self.respond(id, |engine, out| engine.reject(id, Some(info.0), args, &SENT_BEFORE_RESET, out));
        if self.is_closed(id) { Outcome::Closed } else { Outcome::Ready }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_refuses_other_hosts_until_there_is_a_password() {
        let mut engine = Engine::new(0);
        let get_refusal = |engine: &mut Engine, address: &str| {
            engine.accept(Peer::tcp(address.parse().unwrap(), "127.0.0.1:6379".parse().unwrap())).err()
        };
        assert_eq!(get_refusal(&mut engine, "192.0.2.7:5000"), Some(Refusal::ProtectedMode));
        assert_eq!(get_refusal(&mut engine, "127.0.0.1:5000"), None);
        assert_eq!(get_refusal(&mut engine, "[::ffff:127.0.0.1]:5000"), None);
        let client = engine.connect(Peer::default());
        engine.execute(client, &[b"CONFIG", b"SET", b"requirepass", b"secret"]);
        assert_eq!(get_refusal(&mut engine, "192.0.2.7:5000"), None);
    }
}
