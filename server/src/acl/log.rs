//! ACL LOG: the latest denied requests and failed authentications.

use std::collections::VecDeque;

use crate::blob::Blob;

/// A repeat within this time, of one of the newest entries, only raises that entry's count.
const GROUPING_MS: u64 = 60_000;
const GROUPING_ENTRY_COUNT: usize = 10;

#[derive(Clone, Default)]
pub struct LogEntry {
    /// `command`, `key`, `channel` or `auth`.
    pub reason: &'static str,
    /// `toplevel`, `multi` or `lua`.
    pub context: &'static str,
    pub object: Blob,
    pub username: Blob,
    pub client_info: String,
    pub id: u64,
    pub count: u64,
    pub created_ms: u64,
    pub updated_ms: u64,
}

#[derive(Clone, Default)]
pub struct AclLog {
    /// Newest first.
    pub entries: VecDeque<LogEntry>,
    next_id: u64,
}

impl AclLog {
    /// Fills in the entry's id, count and creation time.
    pub fn add_entry(&mut self, entry: LogEntry, max_length: usize) {
        let is_repeat = |old: &LogEntry| {
            (old.reason, old.context, &old.object, &old.username)
                == (entry.reason, entry.context, &entry.object, &entry.username)
                && old.updated_ms.abs_diff(entry.updated_ms) <= GROUPING_MS
        };
        let repeated_index = self.entries.iter().take(GROUPING_ENTRY_COUNT).position(is_repeat);
        let entry = match repeated_index.and_then(|index| self.entries.remove(index)) {
            Some(old) => LogEntry { id: old.id, count: old.count + 1, created_ms: old.created_ms, ..entry },
            None => {
                self.next_id += 1;
                LogEntry { id: self.next_id - 1, count: 1, created_ms: entry.updated_ms, ..entry }
            }
        };
        self.entries.push_front(entry);
        self.entries.truncate(max_length);
    }
}
