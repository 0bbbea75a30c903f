//! Passes each executed command to MONITOR clients, the journal, tracking and the access log.

use super::client::Replies;
use super::{Caller, Context};
use crate::access::CallStart;
use crate::command::flags::{ADMIN, CONTROL, NO_MANDATORY_KEYS, SKIP_MONITOR};
use crate::quoting;
use crate::redact_args;
use crate::reply::Reply;

/// The observers' state between a command's start and its end.
pub struct Observation {
    journal_entry: Option<u64>,
    call_start: Option<CallStart>,
    /// When the command started, if each command is timed.
    start_micros: Option<u64>,
}

impl Context<'_> {
    #[cold]
    pub(super) fn observe_start(&mut self, args: &[&[u8]], out: &mut Reply) -> Observation {
        self.track_start();
        let call_start = self.record_call_start(args);
        let start_micros = self.engine.is_timing_each_command().then(|| self.engine.read_host_micros());
        // These commands do not count as a use of their keys.
        let is_inspection = matches!(self.command.name, "exists" | "type" | "ttl" | "pttl")
            || self.command.name.starts_with("object");
        if self.engine.memory.is_some()
            && !is_inspection
            && !self.client().no_touch
            && !self.command.has(NO_MANDATORY_KEYS)
        {
            for key in self.command.keys.find(args).unwrap_or_default() {
                self.engine.track_key_use(self.db, key);
            }
        }
        if self.caller == Caller::Retry {
            return Observation { journal_entry: None, call_start, start_micros };
        }
        // A script is shown before the commands that it calls.
        if self.command.has(NO_MANDATORY_KEYS) {
            self.feed_monitors(args);
        }
        // A monitor sees its own commands at once, even in the middle of EXEC's array.
        if self.caller != Caller::Script && self.client().monitoring {
            out.bytes.append(&mut self.client().out.bytes);
        }
        let journal_entry =
            self.engine.journal_command(self.client_id, self.db, self.caller, Some(self.command), args);
        Observation { journal_entry, call_start, start_micros }
    }

    #[cold]
    pub(super) fn observe_end(&mut self, observation: Observation, args: &[&[u8]], reply: &[u8]) {
        self.track_end(args);
        self.engine.record_write_offset(self.client_id);
        // A command that turns timing on has no start time.
        if self.engine.is_timing_each_command() && !self.is_blocked {
            let micros = observation
                .start_micros
                .map_or(0, |start| self.engine.read_host_micros().saturating_sub(start));
            self.engine.record_duration(
                (self.caller != Caller::Script).then_some(self.client_id),
                self.command,
                args,
                micros,
            );
            if self.caller != Caller::Script {
                self.engine.record_key_cost(self.command, args, micros, reply.len());
            }
        }
        if let Some(start) = observation.call_start {
            self.record_call_end(start, args, reply, self.is_blocked);
        }
        if self.caller != Caller::Retry && !self.command.has(ADMIN | SKIP_MONITOR | CONTROL) {
            self.feed_monitors(args);
        }
        match &mut self.blocked_command {
            Some(blocked_command) => blocked_command.journal_entry = observation.journal_entry,
            None => self.engine.journal_reply(observation.journal_entry, reply),
        }
    }

    pub(super) fn feed_monitors(&mut self, args: &[&[u8]]) {
        if self.engine.monitors.is_empty() {
            return;
        }
        let (clock, peer) = (self.engine.clock, &self.engine.clients[self.client_id].peer);
        let source = match peer.address.strip_suffix(":0").filter(|_| peer.unix) {
            _ if self.caller == Caller::Script => "lua".to_owned(),
            Some(path) => format!("unix:{path}"),
            None => peer.address.to_string(),
        };
        let micros = clock.now % 1000 * 1000 + clock.micros;
        let mut line = format!("{}.{micros:06} [{} {source}]", clock.now / 1000, self.db).into_bytes();
        for arg in redact_args(args) {
            line.push(b' ');
            quoting::quote(arg, &mut line);
        }
        for id in self.engine.monitors.clone() {
            if matches!(self.engine.clients[id].replies, Replies::On | Replies::SkipNext) {
                self.engine.deliver(id, |out| out.status(&line));
            }
        }
    }
}
