//! Fetches the keys of pipelined requests into the processor's cache before they run.
//!
//! In a large database each look-up waits for memory three times. Made one after another in a short loop, those
//! waits overlap.

use super::IoDriver;
use crate::commands;
use crate::db::Entry;
use crate::engine::{ClientId, Engine};
use crate::types::{Hash, View};

/// How many requests are looked at together, and how far into the input.
pub const REQUESTS: usize = 32;
const BYTES: usize = 8192;
/// A smaller database stays in the cache anyway.
const LARGE_DATABASE: usize = 1 << 15;

impl IoDriver {
    /// Prefetches the first key of each of the next requests in `input`. It changes nothing.
    #[inline]
    pub(super) fn prefetch_keys(&mut self, engine: &Engine, id: ClientId, input: &[u8]) {
        let table = engine.dbs[engine.clients[id].db].keys();
        if table.len() < LARGE_DATABASE {
            return;
        }
        let (mut rest, mut hashes) = (&input[..input.len().min(BYTES)], [0; REQUESTS]);
        let mut count = 0;
        self.prefetch_parser.discard_partial_request();
        for _ in 0..REQUESTS {
            let Ok(Some(len)) = self.prefetch_parser.parse(rest) else { break };
            let first_key =
                |args: &[&[u8]]| commands::resolve(args)?.keys.guess_first_key(args).map(crate::table::hash);
            if let Some(hash) = self.prefetch_parser.with_args(rest, first_key) {
                // A pipeline that stays on one key, as a queue's does, has nothing to gain.
                if hashes[..count].last() == Some(&hash) {
                    break;
                }
                hashes[count] = hash;
                count += 1;
            }
            rest = &rest[len..];
        }
        // A job is often a small hash, whose fields are two more steps away.
        let first_field = |entry: &Entry| Some(Hash::view(&entry.object)?.fields().keys().next()?.len());
        table.prefetch(&mut hashes[..count], first_field);
    }
}
