//! The Redis servers of a run, and the sessions of their clients.

use std::hash::{Hash, Hasher};
use std::mem;
use std::sync::Arc;

use redouble_server::access::{AccessEvent, CommandAccess, DbKey, Inputs};
use redouble_server::{
    ClientId, CommandClass, CommandInfo, Engine, Peer, PubSubCommand, RequestParser, Snapshot,
    TransactionCommand, Value,
};
use redouble_sim::report::StepKind;

use super::connection::{Backend, Stage};
use super::{ActorId, ConnectionId, Context, EventKind, Request, Response, World};
use crate::error::{Error, Result};
use crate::system::Environment;

/// The data that a replica has, while its master's later writes are not replicated.
#[derive(Clone)]
pub struct PendingFailover {
    snapshot: Snapshot,
    data_hash: u128,
    pub at_ms: u64,
    pub is_demotion: bool,
}

#[derive(Clone)]
pub struct RedisServers {
    /// The last is the master, and any others are former masters that keep their connections.
    engines: Vec<Engine>,
    /// INFO's reply when the run began. Live counters would make every schedule a different history.
    initial_info: Arc<str>,
    pub pending_failover: Option<PendingFailover>,
    /// The accesses of commands whose responses have not been collected, by engine and client.
    accesses: Vec<(usize, CommandAccess)>,
    /// Everything besides keys that any command has depended on.
    pub inputs: Inputs,
    /// A scheduled command whose reply is not a function of the state that the fingerprint covers.
    pub unexplored_command: Option<&'static str>,
}

#[derive(Clone)]
pub struct RedisSession {
    engine_index: usize,
    client: ClientId,
    input: Vec<u8>,
    /// How much of `input` has been executed.
    consumed_length: usize,
    /// The end in `input` of what each step sent, with the HTTP client for which it did so.
    causes: Vec<(usize, Option<ActorId>)>,
    /// The commands since MULTI. Only their EXEC is a step.
    queued: Vec<Arc<Request>>,
    is_broken: bool,
}

impl RedisSession {
    pub fn receive(&mut self, bytes: &[u8], cause: Option<ActorId>) {
        let consumed_length = mem::take(&mut self.consumed_length);
        self.input.drain(..consumed_length);
        self.causes.retain_mut(|(end, _)| {
            *end = end.saturating_sub(consumed_length);
            *end > 0
        });
        self.input.extend(bytes);
        self.causes.push((self.input.len(), cause));
    }

    /// The HTTP client for which the next command was sent.
    fn get_cause(&self) -> Option<ActorId> {
        self.causes.iter().find(|(end, _)| *end > self.consumed_length)?.1
    }

    fn get_input(&self) -> &[u8] {
        &self.input[self.consumed_length..]
    }

    pub fn hash_state(&self, servers: &RedisServers, ignored: Inputs, hasher: &mut impl Hasher) {
        let client_hash = servers.engines[self.engine_index].compute_client_fingerprint(self.client, ignored);
        (self.engine_index, self.get_input(), self.is_broken, client_hash).hash(hasher);
    }
}

fn execute_once(engine: &mut Engine, args: &[&[u8]]) -> Value {
    let client = engine.connect(Peer::default());
    engine.execute(client, args);
    let reply = Value::decode(engine.output(client)).map_or(Value::Null, |(value, _)| value);
    engine.disconnect(client);
    reply
}

impl RedisServers {
    pub fn new(environment: &Environment, seed: u64, start_ms: u64) -> Result<Self> {
        let mut engine = Engine::new(seed);
        engine.set_time(start_ms);
        engine.skip_statistics();
        // A password comes last, because it locks this client out.
        let mut settings: Vec<_> = environment.plan.redis_settings.iter().collect();
        settings.sort_by_key(|setting| setting.name == "requirepass");
        let read_info =
            |engine: &mut Engine| execute_once(engine, &[b"INFO"]).as_str().unwrap_or_default().into();
        let mut initial_info = None;
        for setting in settings {
            initial_info = (setting.name == "requirepass").then(|| read_info(&mut engine));
            if let Value::Error(message) = execute_once(
                &mut engine,
                &[b"CONFIG", b"SET", setting.name.as_bytes(), setting.value.as_bytes()],
            ) {
                return Err(environment
                    .plan
                    .make_line_error(setting.line, format_args!("[redis] `{}`: {message}", setting.name)));
            }
        }
        let initial_info = initial_info.unwrap_or_else(|| read_info(&mut engine));
        engine.enable_access_log();
        Ok(Self {
            engines: vec![engine],
            initial_info,
            pending_failover: None,
            accesses: Vec::new(),
            inputs: Inputs::empty(),
            unexplored_command: None,
        })
    }

    pub fn get_master(&mut self) -> &mut Engine {
        self.engines.last_mut().expect("there is always a master")
    }

    pub fn connect(&mut self) -> RedisSession {
        let (engine_index, client) = (self.engines.len() - 1, self.get_master().connect(Peer::default()));
        RedisSession {
            engine_index,
            client,
            input: Vec::new(),
            consumed_length: 0,
            causes: Vec::new(),
            queued: Vec::new(),
            is_broken: false,
        }
    }

    pub fn disconnect(&mut self, session: &RedisSession) {
        self.engines[session.engine_index].disconnect(session.client);
    }

    pub fn is_subscribed(&self, session: &RedisSession) -> bool {
        self.engines[session.engine_index].is_subscribed(session.client)
    }

    pub fn set_time(&mut self, now_ms: u64) {
        self.engines.iter_mut().for_each(|engine| engine.set_time(now_ms));
    }

    pub fn get_next_deadline(&self) -> Option<u64> {
        self.engines.iter().filter_map(Engine::next_deadline).min()
    }

    pub fn list_deadlines(&self) -> impl Iterator<Item = u64> {
        self.engines.iter().flat_map(Engine::list_deadlines).map(|deadline| deadline.due_ms)
    }

    pub fn set_script_interrupt(&mut self, should_stop: Arc<dyn Fn() -> bool + Send + Sync>) {
        self.engines.iter_mut().for_each(|engine| engine.set_script_interrupt(Some(should_stop.clone())));
    }

    pub fn hash_state(&self, hasher: &mut impl Hasher, ignored: Inputs) {
        self.engines.iter().for_each(|engine| engine.compute_server_fingerprint(ignored).hash(hasher));
        self.pending_failover
            .as_ref()
            .map(|failover| (failover.data_hash, failover.at_ms, failover.is_demotion))
            .hash(hasher);
    }

    /// Stops replication, until the failover at `at_ms`.
    pub fn begin_failover(&mut self, at_ms: u64, is_demotion: bool) {
        let master = self.get_master();
        let (snapshot, data_hash) = (master.snapshot(), master.compute_server_fingerprint(Inputs::empty()));
        self.pending_failover.get_or_insert(PendingFailover { snapshot, data_hash, at_ms, is_demotion });
    }

    /// Promotes the replica. `sessions` are the old master's clients, which it keeps.
    pub fn complete_failover<'a>(
        &mut self,
        failover: &PendingFailover,
        sessions: impl Iterator<Item = &'a RedisSession>,
    ) {
        let old_index = self.engines.len() - 1;
        let mut new_master = self.get_master().clone();
        sessions
            .filter(|session| session.engine_index == old_index)
            .for_each(|session| new_master.disconnect(session.client));
        new_master.restore(&failover.snapshot);
        new_master.flush_script_cache();
        new_master.take_access_log();
        if failover.is_demotion {
            self.get_master().restore(&failover.snapshot);
            self.get_master().demote_to_replica();
            self.engines.push(new_master);
        } else {
            *self.get_master() = new_master;
        }
    }

    /// Moves the engines' access logs into `accesses`, and returns the master's expired keys.
    fn drain_access_logs(&mut self) -> Vec<DbKey> {
        let master_index = self.engines.len() - 1;
        let mut expired_keys = Vec::new();
        for (index, engine) in self.engines.iter_mut().enumerate() {
            while engine.next_woken().is_some() {}
            for event in engine.take_access_log() {
                match event {
                    AccessEvent::Command(access) => {
                        self.inputs |= access.inputs;
                        self.accesses.extend((!access.is_blocked).then_some((index, access)));
                    }
                    AccessEvent::Expiry(expiry) if index == master_index => expired_keys.push(expiry.key),
                    _ => {}
                }
            }
        }
        expired_keys
    }

    fn take_access(&mut self, session: &RedisSession) -> Option<CommandAccess> {
        let is_own = |(index, access): &mut (usize, CommandAccess)| {
            *index == session.engine_index && access.client == session.client
        };
        self.accesses.extract_if(.., is_own).last().map(|(_, access)| access)
    }

    fn collect_response(&mut self, session: &RedisSession, is_scheduled: bool) -> Response {
        let access = self.take_access(session);
        let engine = &mut self.engines[session.engine_index];
        let content = mem::take(engine.output(session.client));
        let Some(access) = access else { return Response { content, ..Response::default() } };
        let is_unexplored = access
            .inputs
            .intersects(Inputs::RANDOM | Inputs::SERVER_STATE | Inputs::LIBRARY_VARIABLES | Inputs::UNKNOWN);
        if is_scheduled && is_unexplored && access.command.name() != "config|get" {
            self.unexplored_command = Some(access.command.name());
        }
        let was_received = access.command.class() == CommandClass::PubSub(PubSubCommand::Publish)
            && !content.starts_with(b":0")
            || access.inputs.contains(Inputs::PUBSUB)
                && !matches!(access.command.class(), CommandClass::PubSub(_));
        let (mut deleted_keys, mut string_keys) = (Vec::new(), Vec::new());
        for key in &access.changed_keys {
            match engine.query(key.db, &[b"TYPE", &key.key]).as_str() {
                Some("none") => deleted_keys.push(key.clone()),
                Some("string") => string_keys.push(key.clone()),
                _ => {}
            }
        }
        Response {
            content,
            has_written: was_received || !access.written_keys.is_empty() || access.changed_functions,
            has_changed_data: was_received || access.has_changed_data(),
            is_in_transaction: false,
            was_blocked: access.is_retry,
            read_keys: access.read_keys,
            changed_keys: access.changed_keys,
            write_commands: access.write_commands,
            deadlines: access.deadlines,
            deleted_keys,
            string_keys,
        }
    }

    /// Executes the first command of the session's input.
    fn execute_next(&mut self, session: &mut RedisSession) {
        let mut parser = RequestParser::default();
        let Ok(Some(length)) = parser.parse(session.get_input()) else { return };
        let engine = &mut self.engines[session.engine_index];
        parser.with_args(session.get_input(), |args| {
            let is_info = args.len() == 1 && args[0].eq_ignore_ascii_case(b"INFO");
            let reply_start = engine.output(session.client).len();
            if !args.is_empty() {
                engine.execute(session.client, args);
            }
            let is_master = !engine.is_replica();
            let output = engine.output(session.client);
            if is_info && is_master && matches!(output.get(reply_start), Some(b'$' | b'=')) {
                let text = &self.initial_info;
                let prefix = if output[reply_start] == b'=' { "txt:" } else { "" };
                output.truncate(reply_start + 1);
                output.extend(format!("{}\r\n{prefix}{text}\r\n", prefix.len() + text.len()).bytes());
            }
        });
        session.consumed_length += length;
    }
}

/// Whether a command concerns only its own connection, so that its order among other clients' changes nothing.
fn bypasses_scheduler(command: Option<CommandInfo>) -> bool {
    use TransactionCommand::{Discard, Multi, Unwatch};
    match command.map(CommandInfo::class) {
        Some(CommandClass::Connection | CommandClass::Transaction(Multi | Discard | Unwatch)) => true,
        Some(CommandClass::Introspection) => {
            command.is_some_and(|command| matches!(command.name(), "info" | "command"))
        }
        _ => false,
    }
}

impl World {
    fn get_session(&mut self, id: ConnectionId) -> (&mut RedisServers, &mut RedisSession) {
        match &mut self.connections.get_mut(&id).expect("the caller has looked the connection up").backend {
            Backend::Redis(session) => (&mut self.redis, session),
            _ => unreachable!("the caller has matched the backend"),
        }
    }

    /// Reports what the engines have logged, and fails if a script was aborted.
    pub(super) fn process_access_logs(&mut self, context: &mut Context) -> Result<()> {
        if self.redis.engines.iter_mut().any(|engine| engine.take_script_abort().is_some()) {
            context.system.check_limits(&|| "a Lua script had not ended".into())?;
            return Err(Error::Limit("a Lua script exceeded the server's limit on instructions".into()));
        }
        let expired_keys = self.redis.drain_access_logs();
        let has_expiry = !expired_keys.is_empty();
        expired_keys.into_iter().for_each(|key| self.emit(context, None, EventKind::Expired { key }));
        if has_expiry { self.check_invariants(context, StepKind::Redis) } else { Ok(()) }
    }

    pub(super) fn execute_redis_request(&mut self, context: &mut Context, id: ConnectionId) -> Result<()> {
        let (servers, session) = self.get_session(id);
        servers.execute_next(session);
        self.process_access_logs(context)?;
        // Its own response comes before those of the clients that it has unblocked.
        self.collect_redis_response(context, id).map(drop)
    }

    fn collect_redis_response(&mut self, context: &mut Context, id: ConnectionId) -> Result<bool> {
        let is_scheduled = self.get_role(id.actor).is_scheduled();
        let (servers, session) = self.get_session(id);
        if servers.engines[session.engine_index].is_blocked(session.client) {
            self.get_connection(id).has_waited_for_resume = false;
            return Ok(false);
        }
        let response = servers.collect_response(session, is_scheduled);
        self.record_response(context, id, response).map(|()| true)
    }

    /// Executes the unscheduled commands at the start of the input, and returns the first scheduled one.
    fn read_redis_request(&mut self, context: &mut Context, id: ConnectionId) -> Option<Request> {
        let (servers, session) = self.get_session(id);
        loop {
            let engine = &mut servers.engines[session.engine_index];
            if session.is_broken || engine.is_closed(session.client) || engine.is_blocked(session.client) {
                return None;
            }
            let mut parser = RequestParser::default();
            let length = parser.parse(session.get_input()).unwrap_or_else(|error| {
                engine.output(session.client).extend(format!("-{error}\r\n").bytes());
                session.is_broken = true;
                None
            })?;
            let input = &session.get_input()[..length];
            let (command, request) = parser.with_args(input, |args| {
                (
                    CommandInfo::of(args),
                    (!args.is_empty()).then(|| Request::from_command(args, input, context.patterns)),
                )
            });
            let is_in_transaction = engine.is_in_transaction(session.client);
            match request {
                Some(_)
                    if is_in_transaction
                        && command.map(CommandInfo::class)
                            == Some(CommandClass::Transaction(TransactionCommand::Exec)) =>
                {
                    return Some(Request::from_transaction(mem::take(&mut session.queued)));
                }
                Some(request) if is_in_transaction => session.queued.push(Arc::new(request)),
                Some(request) if !bypasses_scheduler(command) => return Some(request),
                _ => session.queued.clear(),
            }
            servers.execute_next(session);
        }
    }

    pub(super) fn pump_redis(&mut self, context: &mut Context, id: ConnectionId) -> Result<bool> {
        let is_client_closed = self.connections[&id].is_client_closed;
        match self.connections[&id].stage.clone() {
            Stage::Answered { .. } => return Ok(false),
            Stage::InFlight { .. } if self.collect_redis_response(context, id)? => return Ok(true),
            Stage::InFlight { .. } if is_client_closed => {
                return self.close_connection(context, id).map(|()| true);
            }
            Stage::InFlight { .. } => return Ok(false),
            Stage::Idle if !self.get_session(id).1.get_input().is_empty() => {
                let request = self.read_redis_request(context, id);
                self.process_access_logs(context)?;
                let (servers, session) = self.get_session(id);
                servers.take_access(session);
                if let Some(request) = request {
                    let cause = session.get_cause();
                    self.get_connection(id).cause = cause;
                    self.hold_request(id, Arc::new(request));
                }
            }
            Stage::Idle | Stage::Pending(_) => {}
        }
        let (servers, session) = self.get_session(id);
        let engine = &mut servers.engines[session.engine_index];
        let is_server_closed = session.is_broken || engine.is_closed(session.client);
        let output = mem::take(engine.output(session.client));
        self.send_to_client(id, output);
        if is_server_closed || is_client_closed && matches!(self.connections[&id].stage, Stage::Idle) {
            return self.close_connection(context, id).map(|()| true);
        }
        Ok(false)
    }

    /// Executes the rest of the connection's pipeline, and drops the replies.
    pub(super) fn execute_pipeline(&mut self, context: &mut Context, id: ConnectionId) -> Result<()> {
        while matches!(self.connections[&id].stage, Stage::Answered { .. }) {
            let Some(request) = self.read_redis_request(context, id) else { break };
            self.get_connection(id).stage = Stage::Pending(Arc::new(request));
            self.execute_request(context, id)?;
        }
        Ok(())
    }

    /// Whether the client has sent more on this connection than its current request.
    pub fn has_pipelined_requests(&self, id: ConnectionId) -> bool {
        matches!(self.connections.get(&id).map(|connection| &connection.backend), Some(Backend::Redis(session)) if !session.get_input().is_empty())
    }
}
