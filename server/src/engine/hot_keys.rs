//! The counters behind HOTKEYS.

use std::collections::BTreeMap;

use super::Engine;
use super::host::Usage;
use crate::blob::Blob;
use crate::command::Command;

/// A session ignores further keys once it has counters for this many.
const MAX_KEY_COUNT: usize = 100_000;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub micros: u64,
    /// The length of requests and replies.
    pub bytes: u64,
}

#[derive(Clone, Default)]
pub struct HotKeySession {
    pub reports_cpu: bool,
    pub reports_network: bool,
    pub reported_key_count: usize,
    /// One command in this many is attributed to its keys.
    pub sample_ratio: u64,
    pub start_ms: u64,
    /// `u64::MAX` until the session has a DURATION or is stopped.
    pub end_ms: u64,
    /// The process's user and system CPU time at the start.
    pub start_cpu_ms: [u64; 2],
    /// The same, at the last command of the session.
    pub last_cpu_ms: [u64; 2],
    pub command_count: u64,
    pub total_cost: Cost,
    pub sampled_bytes: u64,
    pub key_costs: BTreeMap<Blob, Cost>,
}

impl Engine {
    #[inline]
    pub(crate) fn is_tracking_hot_keys(&self) -> bool {
        let session = self.diagnostics.as_ref().and_then(|diagnostics| diagnostics.hot_keys.as_ref());
        session.is_some_and(|session| self.clock.now < session.end_ms)
    }

    /// The process's user and system CPU time. Without a host, both are 0.
    pub(crate) fn read_cpu_ms(&self) -> [u64; 2] {
        let to_millis =
            |usage: Usage| [usage.user_seconds, usage.system_seconds].map(|time| (time * 1e3) as u64);
        self.host.as_ref().map_or([0; 2], |host| to_millis((host.usage)()))
    }

    /// Divides a command's cost equally among its keys.
    #[cold]
    pub(super) fn record_key_cost(
        &mut self,
        command: &Command,
        args: &[&[u8]],
        micros: u64,
        reply_length: usize,
    ) {
        let keys = self.is_tracking_hot_keys().then(|| command.keys.find(args)).flatten();
        let Some(keys) = keys.filter(|keys| !keys.is_empty()) else { return };
        let measure_header = |length: usize| length.max(1).ilog10() as usize + "$0\r\n".len();
        let args_length: usize =
            args.iter().map(|arg| measure_header(arg.len()) + arg.len() + "\r\n".len()).sum();
        let bytes = (measure_header(args.len()) + args_length + reply_length) as u64;
        let cpu_ms = self.read_cpu_ms();
        let Some(session) = &mut self.diagnostics.get_or_insert_default().hot_keys else { return };
        session.last_cpu_ms = cpu_ms;
        session.total_cost.micros += micros;
        session.total_cost.bytes += bytes;
        session.command_count += 1;
        if !session.command_count.is_multiple_of(session.sample_ratio) {
            return;
        }
        session.sampled_bytes += bytes;
        for &key in &keys {
            if session.key_costs.len() < MAX_KEY_COUNT || session.key_costs.contains_key(key) {
                let cost = session.key_costs.entry(key.into()).or_default();
                cost.micros += micros / keys.len() as u64;
                cost.bytes += bytes / keys.len() as u64;
            }
        }
    }
}
