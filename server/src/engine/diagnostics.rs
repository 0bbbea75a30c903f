//! The logs behind SLOWLOG, LATENCY, HOTKEYS and ACL LOG.

use std::collections::{BTreeMap, VecDeque};

use super::hot_keys::HotKeySession;
use super::{ClientId, Engine};
use crate::acl::AclLog;
use crate::blob::Blob;
use crate::command::Command;
use crate::command::flags::{CONTROL, FAST, SKIP_SLOWLOG};
use crate::redact_args;

const MAX_LATENCY_SAMPLES: usize = 160;

#[derive(Clone)]
pub struct SlowlogEntry {
    pub id: u64,
    pub unix_seconds: u64,
    pub micros: u64,
    pub args: Vec<Vec<u8>>,
    pub client_address: Box<str>,
    pub client_name: Blob,
}

#[derive(Clone, Default)]
pub struct LatencyHistory {
    /// Unix seconds, and the highest latency in that second in milliseconds. Oldest first.
    pub samples: VecDeque<(u64, u64)>,
    pub max_ms: u64,
}

#[derive(Clone, Default)]
pub struct Diagnostics {
    pub acl_log: AclLog,
    pub hot_keys: Option<HotKeySession>,
    /// Newest first.
    pub slowlog: VecDeque<SlowlogEntry>,
    next_slowlog_id: u64,
    pub latency_events: BTreeMap<&'static str, LatencyHistory>,
}

impl Engine {
    #[inline]
    pub(crate) fn is_timing_each_command(&self) -> bool {
        self.config.times_each_command || self.is_tracking_hot_keys()
    }

    /// A monotonic time. Without a host it is 0, so that no command takes any time.
    pub(super) fn read_host_micros(&self) -> u64 {
        self.host.as_ref().map_or(0, |host| (host.read_micros)())
    }

    /// Logs a command that took `micros`, if that exceeds a threshold. A script's call has no `client`.
    #[cold]
    pub(crate) fn record_duration(
        &mut self,
        client: Option<ClientId>,
        command: &Command,
        args: &[&[u8]],
        micros: u64,
    ) {
        let unix_seconds = self.clock.now / 1000;
        if command.has(CONTROL) {
            return;
        }
        if (1..=micros / 1000).contains(&self.config.latency_threshold_ms) {
            let event = if command.has(FAST) { "fast-command" } else { "command" };
            let history = self.diagnostics.get_or_insert_default().latency_events.entry(event).or_default();
            let earlier_ms =
                history.samples.pop_back_if(|(second, _)| *second == unix_seconds).map_or(0, |(_, ms)| ms);
            history.samples.push_back((unix_seconds, earlier_ms.max(micros / 1000)));
            history.samples.drain(..history.samples.len().saturating_sub(MAX_LATENCY_SAMPLES));
            history.max_ms = history.max_ms.max(micros / 1000);
        }
        if (0..=micros as i64).contains(&self.config.slowlog_threshold_micros) && !command.has(SKIP_SLOWLOG) {
            let (args, max_length) =
                (self.abbreviate_args(args), self.config.get_number("slowlog-max-len") as usize);
            let (client, diagnostics) =
                (client.map(|id| &self.clients[id]), self.diagnostics.get_or_insert_default());
            diagnostics.slowlog.push_front(SlowlogEntry {
                id: diagnostics.next_slowlog_id,
                unix_seconds,
                micros,
                args,
                client_address: client.map(|client| client.peer.address.clone()).unwrap_or_default(),
                client_name: client.map(|client| client.name().into()).unwrap_or_default(),
            });
            diagnostics.next_slowlog_id += 1;
            diagnostics.slowlog.truncate(max_length);
        }
    }

    fn abbreviate_args(&self, args: &[&[u8]]) -> Vec<Vec<u8>> {
        let [max_count, max_bytes] = ["slowlog-entry-max-argc", "slowlog-entry-max-string-len"]
            .map(|name| self.config.get_number(name) as usize);
        let kept_count = if args.len() > max_count { max_count - 1 } else { args.len() };
        let abbreviate = |arg: &[u8]| match arg.split_at_checked(max_bytes) {
            Some((kept, rest @ [_, ..])) => {
                [kept, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
            }
            _ => arg.to_vec(),
        };
        let summary = (kept_count < args.len())
            .then(|| format!("... ({} more arguments)", args.len() - kept_count).into());
        redact_args(args).into_iter().take(kept_count).map(abbreviate).chain(summary).collect()
    }
}
