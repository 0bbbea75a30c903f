//! The counters behind INFO.

use std::collections::BTreeMap;

use crate::blob::Blob;
use crate::command::Command;

/// Scripts can return any number of error codes, so Redis tracks only this many.
const MAX_ERROR_CODES: usize = 128;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct CommandStats {
    pub calls: u64,
    pub nanos: u64,
    pub rejected: u64,
    pub failed: u64,
}

#[derive(Clone, Default)]
pub struct PerCommand {
    /// By [`Command::index`].
    pub commands: Vec<CommandStats>,
    pub errors: BTreeMap<Blob, u64>,
}

#[derive(Clone, Default)]
pub struct Stats {
    pub connections: u64,
    pub rejected_connections: u64,
    pub commands: u64,
    pub errors: u64,
    pub hits: u64,
    pub misses: u64,
    pub expired_keys: u64,
    pub expired_fields: u64,
    pub evicted_keys: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub output_limit_disconnections: u64,
    pub query_limit_disconnections: u64,
    /// The highest `used_memory` that INFO has found.
    pub peak_memory: u64,
    pub per_command: PerCommand,
    /// Whether to leave `per_command` empty.
    pub skips_per_command: bool,
    /// Set by a script that fails with the error of one of its calls, which has been counted already.
    pub error_counted: bool,
}

impl Stats {
    pub fn reset(&mut self) {
        *self = Stats { skips_per_command: self.skips_per_command, ..Stats::default() };
    }

    #[inline]
    pub fn of(&mut self, command: &Command) -> Option<&mut CommandStats> {
        if self.skips_per_command {
            return None;
        }
        let commands = &mut self.per_command.commands;
        if commands.len() <= command.index {
            commands.resize(command.index + 1, CommandStats::default());
        }
        Some(&mut commands[command.index])
    }

    #[inline]
    pub fn count_call(&mut self, command: &Command, reply: &[u8]) {
        let failed = reply.first() == Some(&b'-');
        self.commands += 1;
        if let Some(stats) = self.of(command) {
            stats.calls += 1;
            stats.failed += u64::from(failed);
        }
        if failed && !std::mem::take(&mut self.error_counted) {
            self.count_error(reply);
        }
    }

    pub fn count_rejection(&mut self, command: Option<&Command>, reply: &[u8]) {
        if let Some(stats) = command.and_then(|command| self.of(command)) {
            stats.rejected += 1;
        }
        self.count_error(reply);
    }

    #[cold]
    fn count_error(&mut self, reply: &[u8]) {
        self.errors += 1;
        let errors = &mut self.per_command.errors;
        let code =
            reply.iter().take(32).position(|&byte| byte == b' ').map_or(&b"ERR"[..], |end| &reply[1..end]);
        if !self.skips_per_command && (errors.len() < MAX_ERROR_CODES || errors.contains_key(code)) {
            *errors.entry(code.into()).or_default() += 1;
        }
    }
}
