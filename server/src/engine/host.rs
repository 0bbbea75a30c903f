//! The state of an engine that runs as a server: its start-up configuration and its resource usage.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::blocking::BlockReason;
use super::client::Transaction;
use super::clock::Clock;
use super::{Engine, Snapshot};
use crate::command::Command;
use crate::command::flags::NO_MANDATORY_KEYS;
use crate::config::Config;
use crate::error::CommandError;
use crate::random::Random;

pub struct Usage {
    pub resident: u64,
    pub user_seconds: f64,
    pub system_seconds: f64,
}

/// Clients can send any number of distinct names.
const MAX_UNIMPLEMENTED_NAMES: usize = 256;

/// What clients have done since the server started. DOUBLE RESET and CONFIG RESETSTAT do not clear it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The connections that were accepted.
    pub connection_count: u64,
    /// How often each command was refused as not implemented, by a name such as `VADD` or `JSON.SET`.
    pub unimplemented_commands: BTreeMap<String, u64>,
    /// Why the RDB file was not written when the server stopped, if it should have been.
    pub shutdown_save_error: Option<String>,
}

/// Replaces a file, or says why it could not.
pub type WriteFile = dyn Fn(&[u8]) -> Result<(), String> + Send + Sync;

pub struct Host {
    pub activity: Arc<Mutex<Activity>>,
    pub config: Config,
    pub started: Clock,
    pub process_id: u32,
    pub usage: fn() -> Usage,
    /// Reads a monotonic clock.
    pub read_micros: fn() -> u64,
    /// Present if persistence is configured.
    pub write_rdb_file: Option<Box<WriteFile>>,
    /// What was loaded from the RDB file.
    pub initial_data: OnceLock<Snapshot>,
}

impl Engine {
    pub(crate) fn hosted(seed: u64, host: Host) -> Self {
        Engine {
            config: host.config.clone(),
            clock: host.started,
            host: Some(Arc::new(host)),
            ..Engine::new(seed)
        }
    }

    pub(super) fn update_activity(&self, update: impl FnOnce(&mut Activity)) {
        if let Some(host) = &self.host {
            update(&mut host.activity.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// Records a failed request if the reason is a missing feature or a module's command.
    #[cold]
    pub(super) fn record_unimplemented(
        &self,
        command: Option<&Command>,
        args: &[&[u8]],
        error: &CommandError,
    ) {
        let name = match command {
            Some(command) if !command.has(NO_MANDATORY_KEYS) && error.is_not_implemented() => {
                command.format_name()
            }
            None if args[0].len() < 64 && args[0].contains(&b'.') => {
                args[0].to_ascii_uppercase().escape_ascii().to_string()
            }
            _ => return,
        };
        self.update_activity(|activity| {
            let counts = &mut activity.unimplemented_commands;
            if counts.len() < MAX_UNIMPLEMENTED_NAMES || counts.contains_key(&name) {
                *counts.entry(name).or_default() += 1;
            }
        });
    }

    /// DOUBLE RESET. Connections stay, but no command from before may act on what comes after.
    pub(crate) fn reset_state(&mut self) {
        for id in self.clients.filter_ids(|client| client.blocked_command.is_some()) {
            match self.clients[id].blocked_command.as_ref().map(|blocked_command| &blocked_command.reason) {
                Some(BlockReason::Paused | BlockReason::Delayed | BlockReason::Held(_)) => {
                    self.abort_connection(id)
                }
                _ => self.reply_to_blocked(id, |_, out| {
                    out.error("UNBLOCKED the server was reset by DOUBLE RESET")
                }),
            }
        }
        for id in self.clients.iter_all().map(|(id, _)| id).collect::<Vec<_>>() {
            if let Some(transaction) = &mut self.clients[id].transaction {
                **transaction = Transaction { has_queue_error: true, ..Transaction::default() };
            }
        }
        if let Some(journal) = self.controls.take().and_then(|controls| controls.journal.into_retained()) {
            self.controls().journal = journal;
        }
        self.blocking.pause = None;
        self.random = Random::new(self.seed);
        self.is_read_only = false;
        self.has_unhandled_reset = true;
        self.diagnostics = None;
        self.blocking.postponed_expiries.clear();
        self.load_snapshot(
            self.host.as_ref().and_then(|host| host.initial_data.get().cloned()).unwrap_or_default(),
        );
        self.stats.reset();
        let (config, started) =
            self.host.as_ref().map(|host| (host.config.clone(), host.started)).unwrap_or_default();
        let real = self.clock.real;
        self.config = config;
        self.clock = Clock { real, now: if started.frozen { started.now } else { real }, ..started };
    }

    /// Saves the RDB file after a shutdown by a signal or by the embedding program, if the configuration says so.
    pub(crate) fn save_after_shutdown(&mut self) {
        if self.is_shutdown_save_settled || !self.saves_on_shutdown() {
            return;
        }
        let error = if self.has_partial_script {
            Some("the RDB file was not saved, because a script was ended after it had written".into())
        } else {
            self.save_rdb().err().map(|error| String::from_utf8_lossy(&error.text()["ERR ".len()..]).into())
        };
        self.update_activity(|activity| activity.shutdown_save_error = error);
    }

    /// Asks the driver to stop serving.
    pub(crate) fn shut_down(&mut self) {
        self.shutting_down = true;
        self.has_partial_script |= self.running_script.as_ref().is_some_and(|script| script.wrote);
        self.kill_script();
    }
}
