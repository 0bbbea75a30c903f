//! Request dispatch: Redis's checks in Redis's order, then the transaction queue or the handler.

use super::blocking::{BlockReason, BlockedCommand};
use super::client::Replies;
use super::context::OnTick;
use super::replication::READ_ONLY_REPLICA;
use super::{Caller, ClientId, Context, Engine, OUT_OF_MEMORY, ScriptAbort};
use crate::command::Command;
use crate::command::flags::*;
use crate::deployment::Role;
use crate::deployment::routing::is_redirect;
use crate::error::{CommandError, CommandResult};
use crate::limits::MAX_UNSUPERVISED_SCRIPT_INSTRUCTIONS;
use crate::parse::is;
use crate::reply::Reply;
use crate::{blob, commands};

pub const NO_REPLICAS: CommandError = CommandError::new("NOREPLICAS Not enough good replicas to write.");

/// Counted toward the query buffer limit for each argument that MULTI queues, as in Redis.
const QUEUED_ARGUMENT_OVERHEAD: usize = 8;

/// A client's state after a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The reply is in its output, and it may send another command.
    Ready,
    /// It is blocked, until [`Engine::next_woken`] names it.
    Waiting,
    /// The server has ended the connection.
    Closed,
}

/// The tick callback for drivers where no client can send SCRIPT KILL: it aborts a script at the instruction limit.
pub(super) fn limit_instructions() -> impl FnMut(&mut Engine) {
    |engine| {
        let instruction_count = engine.running_script.as_ref().map_or(0, |script| script.instruction_count);
        if instruction_count > MAX_UNSUPERVISED_SCRIPT_INSTRUCTIONS {
            engine.abort_script(ScriptAbort::InstructionLimit);
        }
    }
}

impl Engine {
    /// Runs one command, name first, and appends the reply to the client's [`output`](Self::output).
    ///
    /// A script is killed after about a billion Lua instructions.
    ///
    /// # Panics
    /// If the client [is blocked](Self::is_blocked).
    #[inline]
    pub fn execute(&mut self, id: ClientId, args: &[&[u8]]) -> Outcome {
        self.execute_with(id, args, &mut limit_instructions())
    }

    pub(crate) fn execute_with(&mut self, id: ClientId, args: &[&[u8]], on_tick: OnTick) -> Outcome {
        let is_sentinel = self.get_role() == Role::Sentinel;
        let client = &mut self.clients[id];
        assert!(client.blocked_command.is_none(), "a blocked client cannot send a command");
        if !client.closed && !args.is_empty() {
            let mut command = commands::resolve(args);
            if is_sentinel {
                command = commands::resolve_on_sentinel(args, command);
            }
            if let Some(tracking) = &mut client.tracking {
                tracking.reset_caching_flag(client.last_command, client.transaction.is_some());
            }
            client.last_active = self.clock.now;
            client.last_command = command;
            client.commands += 1;
            self.respond(id, |engine, out| match engine.check_request(id, command, args) {
                Ok(command) if engine.controls.is_some() && engine.apply_rules(id, command, args, out) => {}
                Ok(command) => engine.start(id, command, args, out, on_tick),
                Err(error) => engine.reject(id, command, args, &error, out),
            });
            self.serve_ready_keys();
        }
        match &self.clients[id] {
            client if client.closed => Outcome::Closed,
            client if client.blocked_command.is_some() => Outcome::Waiting,
            _ => Outcome::Ready,
        }
    }

    /// Passes a client's output buffer to `write`. Messages that reach the client meanwhile go after the reply.
    #[inline]
    pub(crate) fn respond(&mut self, id: ClientId, write: impl FnOnce(&mut Engine, &mut Reply)) {
        let client = &mut self.clients[id];
        let mut out = Reply {
            bytes: std::mem::take(&mut client.out.bytes),
            resp3: client.out.resp3,
            ..Reply::default()
        };
        let (start, output_queue) = (out.len(), client.output_queue.take());
        write(self, &mut out);
        let client = &mut self.clients[id];
        let messages = std::mem::replace(&mut client.out, out);
        client.output_queue = output_queue;
        if let Some(string) = client.shared_payload.take() {
            client.finish_reply(string);
        }
        if client.replies != Replies::On && client.blocked_command.is_none() {
            self.suppress_reply(id, start);
        }
        if !messages.bytes.is_empty() {
            self.clients[id].out.raw(&messages.bytes);
        }
    }

    #[cold]
    fn suppress_reply(&mut self, id: ClientId, start: usize) {
        let client = &mut self.clients[id];
        if client.replies != Replies::Last {
            client.out.bytes.truncate(start);
        }
        match client.replies {
            Replies::On | Replies::Off => {}
            Replies::SkipNext => client.replies = Replies::Skip,
            Replies::Skip => client.replies = Replies::On,
            Replies::Last | Replies::Lost => self.close(id),
        }
    }

    #[inline]
    fn check_request(
        &mut self,
        id: ClientId,
        command: Option<&'static Command>,
        args: &[&[u8]],
    ) -> CommandResult<&'static Command> {
        if let Some(version) = self.config.emulated_version {
            version.check_request(command, args)?;
        }
        let command = command.ok_or_else(|| commands::unknown(args))?;
        if !command.accepts(args.len()) {
            return Err(crate::control::usage(command).unwrap_or_else(|| CommandError::arity(command.name)));
        }
        if !self.is_authenticated(id) && !command.has(NO_AUTH) {
            return Err("NOAUTH Authentication required.".into());
        }
        if command.has(NO_MULTI) && self.is_in_transaction(id) {
            return Err("ERR Command not allowed inside a transaction".into());
        }
        if self.config.has_request_checks || self.node.is_some() {
            self.check_configured_rules(id, command, args)?;
        }
        let client = &self.clients[id];
        if self.is_read_only && self.request_has_flags(id, command, args, WRITE) {
            return Err(READ_ONLY_REPLICA);
        }
        if client.subscriptions.is_some() && !client.out.resp3 && !command.has(SUBSCRIBER) {
            let allowed =
                "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            return Err(format!("ERR Can't execute '{}': {allowed}", command.name).into());
        }
        if let Some(script) = self.running_script.as_ref().filter(|_| !command.has(ALLOW_BUSY)) {
            return Err(script.busy_error());
        }
        if client.monitoring && self.request_has_flags(id, command, args, READONLY | WRITE | MAY_WRITE) {
            return Err("ERR Replica can't interact with the keyspace".into());
        }
        Ok(command)
    }

    /// The checks of ACL users, a node's role, `maxmemory` and `min-replicas-to-write`.
    #[cold]
    fn check_configured_rules(
        &mut self,
        id: ClientId,
        command: &'static Command,
        args: &[&[u8]],
    ) -> CommandResult {
        self.check_permissions(id, Caller::Client, command, args)?;
        self.check_node_rules(id, command, args)?;
        self.enforce_memory_limit();
        let mut queue = self.clients[id].transaction.iter().flat_map(|transaction| &transaction.queue);
        if self.is_out_of_memory()
            && (command.has(DENYOOM)
                || command.name == "exec" && queue.any(|(queued, _)| queued.has(DENYOOM)))
        {
            return Err(OUT_OF_MEMORY);
        }
        if self.config.needs_replicas && self.request_has_flags(id, command, args, WRITE) {
            return Err(NO_REPLICAS);
        }
        Ok(())
    }

    /// Whether a request has one of `flags`, which include WRITE. EXEC has those of the commands that it runs,
    /// and a script that declares flags says for itself whether it writes.
    #[cold]
    pub(crate) fn request_has_flags(
        &self,
        id: ClientId,
        command: &Command,
        args: &[&[u8]],
        flags: u32,
    ) -> bool {
        let queued = self.clients[id].transaction.iter().flat_map(|transaction| &transaction.queue);
        let queued = queued.map(|(queued, args)| (*queued, args.get(1).map(|arg| &**arg)));
        queued.filter(|_| command.name == "exec").chain([(command, args.get(1).copied())]).any(
            |(command, script)| match script
                .and_then(|script| self.scripts.declared_flags(command.name, script))
            {
                Some(declared) => declared.may_write() || command.has(flags & READONLY),
                None => command.has(flags),
            },
        )
    }

    /// Answers a command that was refused before it ran, which makes an open transaction fail.
    #[cold]
    pub(crate) fn reject(
        &mut self,
        id: ClientId,
        command: Option<&'static Command>,
        args: &[&[u8]],
        error: &CommandError,
        out: &mut Reply,
    ) {
        self.record_unimplemented(command, args, error);
        let (client, start) = (&mut self.clients[id], out.len());
        if is(args[0], "post") || is(args[0], "host:") {
            // A web page can make a browser send HTTP here, with commands in the body.
            client.replies = Replies::Lost;
        }
        if let Some(exec) = command.filter(|command| command.name == "exec") {
            client.transaction = None;
            self.unwatch(id);
            Context::new(self, id, exec, &mut limit_instructions()).feed_monitors(args);
            let reason = error.text().strip_prefix(b"ERR ").unwrap_or(error.text());
            let prefix: &[u8] =
                if is_redirect(error) { b"" } else { b"EXECABORT Transaction discarded because of: " };
            out.error([prefix, reason].concat());
        } else {
            client.transaction.iter_mut().for_each(|transaction| transaction.has_queue_error = true);
            out.error(error.text());
        }
        self.stats.count_rejection(command, &out.bytes[start..]);
        self.journal_rejected(id, command, args, &out.bytes[start..]);
    }

    /// Queues, suspends or runs a command that has passed the checks and the fault rules.
    #[inline]
    pub(crate) fn start(
        &mut self,
        id: ClientId,
        command: &'static Command,
        args: &[&[u8]],
        out: &mut Reply,
        on_tick: OnTick,
    ) {
        if let Some(until) = self.get_pause_deadline(id, command, args) {
            return self.suspend(id, BlockedCommand::boxed(BlockReason::Paused, command, Some(until)), args);
        }
        if let Some(transaction) = self.clients[id].transaction.as_mut().filter(|_| !command.has(UNQUEUED)) {
            transaction.queue.push((command, blob::copy_args(args)));
            transaction.byte_count +=
                args.iter().map(|arg| arg.len() + QUEUED_ARGUMENT_OVERHEAD).sum::<usize>();
            self.enforce_input_limit(id, 0);
            return out.raw(b"+QUEUED\r\n");
        }
        let mut cx = Context::new(self, id, command, on_tick);
        cx.call(args, out);
        let (db, blocked_command) = (cx.db, cx.blocked_command);
        self.clients[id].db = db;
        if let Some(blocked_command) = blocked_command {
            self.suspend(id, blocked_command, args);
        }
    }
}
