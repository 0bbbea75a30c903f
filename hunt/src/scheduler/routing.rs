//! Decides where a new connection goes.

use std::fmt::Display;

use super::connection::{Backend, Connection};
use super::proxy::{ProxySession, Server, pack_connection_id};
use super::{ActorId, ConnectionId, Context, EventKind, Role, World, quote_output};
use crate::backend::{Dialect, ProtocolOptions, create_protocol};
use crate::error::{Error, Result};
use crate::system::{Address, Input, Route};

impl World {
    /// An error that points at the actor's line of the plan, and quotes the end of its output.
    pub(super) fn make_actor_error(&self, context: &Context, id: ActorId, problem: impl Display) -> Error {
        let Some(command) = self.get_role(id).get_command() else {
            return Error::Plan(format!("a [[request]] {problem}"));
        };
        let (environment, output) = (context.environment, quote_output(&self.get_output_tail(id)));
        environment.plan.make_line_error(
            environment.get_program(command).line,
            format_args!("{command} {problem}{output}"),
        )
    }

    pub(super) fn make_foreign_redis_error(
        &self,
        context: &Context,
        id: ActorId,
        address: &Address,
    ) -> Error {
        let problem = format!(
            "connects to {address}, a Redis server that the plan did not start. The connection was cut before its \
             first command. Use REDIS_URL, or REDIS_HOST and REDIS_PORT"
        );
        self.make_actor_error(context, id, problem)
    }

    /// The process that serves `address` for the connection `id`. Copies of a worker take clients in turn.
    pub(super) fn choose_listener(&self, id: ConnectionId, address: &Address) -> Option<ActorId> {
        let listeners: Vec<ActorId> =
            self.list_actor_ids().filter(|actor| self.actors[actor.0].is_listening_on(address)).collect();
        let turn = id.actor.0 + id.incarnation as usize + id.socket.0 as usize;
        listeners.get(turn.checked_rem(listeners.len())?).copied()
    }

    /// Creates the backend for a connection to `address`. `None` means that nothing listens there.
    pub(super) fn create_backend(
        &mut self,
        context: &mut Context,
        id: ConnectionId,
        address: &Address,
    ) -> Result<Option<Backend>> {
        let environment = context.environment;
        let create_options = |name: String, is_declared| ProtocolOptions {
            service_name: name,
            is_declared,
            ..ProtocolOptions::default()
        };
        let (dialect, options, may_be_external) = match environment.find_route(address) {
            _ if self.actors[id.actor.0].partitioned_until_ms.is_some() => {
                return Ok(Some(Backend::Unreachable));
            }
            Route::Redis => return Ok(Some(Backend::Redis(self.redis.connect()))),
            Route::ForeignRedis => return Err(self.make_foreign_redis_error(context, id.actor, address)),
            Route::Gate(index) => {
                let is_mock = environment.plan.gates[index].get_program().is_some();
                if is_mock && !self.has_started {
                    self.start_mock(context, self.find_actor(Role::Mock(index)))?;
                }
                (environment.gates[index].dialect, environment.gates[index].options.clone(), !is_mock)
            }
            Route::Listeners(name) => (Dialect::Unknown, create_options(name.to_owned(), true), false),
            Route::Undeclared => {
                let name = if let Address::Tcp(address) = address {
                    address.ip().to_string()
                } else {
                    address.to_string()
                };
                let is_missing =
                    matches!(address, Address::Unix(path) if path.is_absolute() && !path.exists());
                (Dialect::Unknown, create_options(name, false), !is_missing)
            }
        };
        let server = if self.choose_listener(id, address).is_some() {
            Server::Unconnected
        } else if may_be_external
            && context.system.connect_upstream(&mut self.upstreams, pack_connection_id(id), address)?
        {
            self.has_upstream_activity = true;
            Server::External
        } else {
            return Ok(None);
        };
        Ok(Some(Backend::Proxy(ProxySession::new(
            create_protocol(dialect, &options),
            address.clone(),
            server,
        ))))
    }

    pub(super) fn open_connection(
        &mut self,
        context: &mut Context,
        id: ConnectionId,
        address: &Address,
        cause: Option<ActorId>,
    ) -> Result<()> {
        let Some(backend) = self.create_backend(context, id, address)? else {
            self.queue_client_input(id, Input::RefuseConnection(id.socket), cause);
            return Ok(());
        };
        self.connections.insert(id, Connection::new(backend, cause));
        if !std::mem::replace(&mut self.actors[id.actor.0].has_connected, true) {
            self.emit(context, Some(id.actor), EventKind::Connected);
        }
        self.queue_client_input(id, Input::AcceptConnection(id.socket), cause);
        Ok(())
    }
}
