//! `maxmemory`: an estimate of the memory in use, and the eviction policies.
//!
//! The estimate is MEMORY USAGE's, so it is the same on every machine.

use super::{Class, Engine};
use crate::blob::Blob;
use crate::commands::{MIN_SAMPLE_COUNT, estimate_size};
use crate::db::{Db, KeyMap};
use crate::error::CommandError;

pub const OUT_OF_MEMORY: CommandError =
    CommandError::new("OOM command not allowed when used memory > 'maxmemory'.");

/// About what an empty Redis uses.
pub const BASE_BYTES: usize = 1024 * 1024;
/// For each key, besides what MEMORY USAGE reports.
const KEY_OVERHEAD_BYTES: usize = 32;
/// Without `maxmemory`, INFO extrapolates a database's size from about this many keys.
const INFO_SAMPLE_COUNT: usize = 2000;
/// The keys compared for each eviction, in each database. With no more keys than this, the choice is exact.
const CANDIDATE_COUNT: usize = 16;
const INITIAL_FREQUENCY: u8 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EvictionPolicy {
    /// `None` for `noeviction`.
    criterion: Option<Criterion>,
    /// Only keys with a TTL are evicted.
    is_volatile_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Criterion {
    LeastRecentlyUsed,
    LeastRecentlyModified,
    LeastFrequentlyUsed,
    ShortestTtl,
    Random,
}

impl EvictionPolicy {
    /// `name` is a valid value of `maxmemory-policy`.
    pub fn parse(name: &str) -> Self {
        let criterion = name.split_once('-').map(|(_, criterion)| match criterion {
            "lru" => Criterion::LeastRecentlyUsed,
            "lrm" => Criterion::LeastRecentlyModified,
            "lfu" => Criterion::LeastFrequentlyUsed,
            "ttl" => Criterion::ShortestTtl,
            _ => Criterion::Random,
        });
        EvictionPolicy { criterion, is_volatile_only: name.starts_with("volatile") }
    }

    pub fn is_lfu(self) -> bool {
        self.criterion == Some(Criterion::LeastFrequentlyUsed)
    }
}

#[derive(Clone, Copy, Default)]
struct KeyUsage {
    size: usize,
    /// Values of [`MemoryTracker::event_count`].
    last_use: u64,
    last_write: u64,
    /// Redis's logarithmic counter, as of the Unix minute `frequency_minute`.
    frequency: u8,
    frequency_minute: u64,
}

#[derive(Clone, Default)]
pub struct MemoryTracker {
    keys: KeyMap<KeyUsage>,
    dataset_bytes: usize,
    /// Keys that were written since their size was estimated.
    outdated_keys: Vec<(usize, Blob)>,
    event_count: u64,
    lfu_log_factor: u64,
    lfu_decay_minutes: u64,
    is_over_limit: bool,
}

impl MemoryTracker {
    pub fn mark_outdated(&mut self, db: usize, key: &[u8]) {
        self.outdated_keys.push((db, key.into()));
    }

    fn get_frequency(&self, usage: &KeyUsage, now: u64) -> u8 {
        let decay = (now / 60_000)
            .saturating_sub(usage.frequency_minute)
            .checked_div(self.lfu_decay_minutes)
            .unwrap_or(0);
        u64::from(usage.frequency).saturating_sub(decay) as u8
    }

    fn update_sizes(&mut self, dbs: &[Db], now: u64) {
        for (db, key) in self.outdated_keys.drain(..) {
            let size = dbs[db].keys().position(&key).map(|index| estimate_key_size(&dbs[db], index));
            let usage = self.keys.entry(db, &key);
            self.event_count += 1;
            if usage.size == 0 {
                *usage = KeyUsage {
                    last_use: self.event_count,
                    frequency: INITIAL_FREQUENCY,
                    frequency_minute: now / 60_000,
                    ..*usage
                };
            }
            self.dataset_bytes = self.dataset_bytes - usage.size + size.unwrap_or(0);
            usage.size = size.unwrap_or(0);
            usage.last_write = self.event_count;
            self.keys.shrink(db, &key, |_| size.is_none());
        }
    }
}

fn estimate_key_size(db: &Db, index: usize) -> usize {
    let (key, entry) = db.keys().get_index(index);
    KEY_OVERHEAD_BYTES + estimate_size(key, &entry.object, MIN_SAMPLE_COUNT)
}

impl Engine {
    /// INFO's `used_memory`.
    pub(crate) fn estimate_used_memory(&mut self) -> usize {
        if let Some(tracker) = self.update_memory_tracker() {
            return BASE_BYTES + tracker.dataset_bytes;
        }
        let estimate_db = |db: &Db| {
            let step = db.keys().len() / INFO_SAMPLE_COUNT + 1;
            (0..db.keys().len()).step_by(step).map(|index| estimate_key_size(db, index) * step).sum::<usize>()
        };
        BASE_BYTES + self.dbs.iter().map(estimate_db).sum::<usize>()
    }

    /// Creates, updates or drops the tracker, as the configuration requires.
    fn update_memory_tracker(&mut self) -> Option<&mut MemoryTracker> {
        if !self.config.tracks_memory() {
            self.memory = None;
            return None;
        }
        let tracker = self.memory.get_or_insert_with(|| {
            let keys = self.dbs.iter().enumerate().flat_map(|(index, db)| {
                db.keys().iter().map(move |(key, entry)| (entry.touched, index, key))
            });
            let mut keys: Vec<_> = keys.collect();
            keys.sort_by_key(|(touched, ..)| *touched);
            Box::new(MemoryTracker {
                outdated_keys: keys.into_iter().map(|(_, db, key)| (db, key.clone())).collect(),
                lfu_log_factor: self.config.get_number("lfu-log-factor") as u64,
                lfu_decay_minutes: self.config.get_number("lfu-decay-time") as u64,
                ..MemoryTracker::default()
            })
        });
        tracker.update_sizes(&self.dbs, self.clock.now);
        Some(tracker)
    }

    /// Whether eviction could not get below `maxmemory` before the running command.
    #[inline]
    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.memory.as_ref().is_some_and(|tracker| tracker.is_over_limit)
    }

    /// Evicts keys until the memory in use is within `maxmemory`, if the policy allows that.
    pub(crate) fn enforce_memory_limit(&mut self) {
        if self.running_script.is_some() || self.is_replica() {
            return;
        }
        let (limit, is_paused) = (self.config.max_memory, self.get_active_pause().is_some());
        while let Some(tracker) = self.update_memory_tracker() {
            tracker.is_over_limit = limit > 0 && BASE_BYTES + tracker.dataset_bytes > limit;
            let victim = if tracker.is_over_limit && !is_paused { self.choose_victim() } else { None };
            let Some((db, index)) = victim else { return };
            let (key, _) = self.dbs[db].remove_at(index);
            self.stats.evicted_keys += 1;
            self.record_expiry(db, &key, &[]);
            self.signal_modified_key(db, &key, Class::Evicted, "evicted");
            self.blocking.mark_ready(db, &key);
        }
    }

    /// Returns a database and a key's index there.
    fn choose_victim(&mut self) -> Option<(usize, usize)> {
        let (policy, tracker) = (self.config.eviction_policy, self.memory.as_ref()?);
        let (criterion, mut best) = (policy.criterion?, None);
        for (db_index, db) in self.dbs.iter().enumerate() {
            let key_count = if policy.is_volatile_only { db.deadlines().len() } else { db.keys().len() };
            for draw in 0..key_count.min(CANDIDATE_COUNT) {
                // Timer 0 has the shortest TTL.
                let is_exact = key_count <= CANDIDATE_COUNT || criterion == Criterion::ShortestTtl;
                let slot = if is_exact { draw } else { self.random.below(key_count) };
                let index = if policy.is_volatile_only { db.get_timer_key_index(slot) } else { slot };
                let usage =
                    tracker.keys.get(db_index, db.keys().get_index(index).0).copied().unwrap_or_default();
                let rank = match criterion {
                    Criterion::LeastRecentlyUsed => 0,
                    Criterion::LeastRecentlyModified => usage.last_write,
                    Criterion::LeastFrequentlyUsed => tracker.get_frequency(&usage, self.clock.now).into(),
                    Criterion::ShortestTtl => db.deadline(index).unwrap_or(u64::MAX),
                    Criterion::Random => self.random.next_u64(),
                };
                let candidate = (rank, usage.last_use, db_index, index);
                best = Some(best.map_or(candidate, |best| candidate.min(best)));
            }
        }
        best.map(|(_, _, db_index, index)| (db_index, index))
    }

    /// Counts a use of a key for LRU and LFU. A key that the running command created is not yet known.
    pub(super) fn track_key_use(&mut self, db: usize, key: &[u8]) {
        let Some(tracker) = &mut self.memory else { return };
        let Some(usage) = tracker.keys.get(db, key) else { return };
        let mut frequency = tracker.get_frequency(usage, self.clock.now);
        let odds = u64::from(frequency.saturating_sub(INITIAL_FREQUENCY)) * tracker.lfu_log_factor + 1;
        if self.config.eviction_policy.is_lfu() && self.random.below(odds as usize) == 0 {
            frequency = frequency.saturating_add(1);
        }
        tracker.event_count += 1;
        let usage = tracker.keys.entry(db, key);
        *usage = KeyUsage {
            last_use: tracker.event_count,
            frequency,
            frequency_minute: self.clock.now / 60_000,
            ..*usage
        };
    }

    /// OBJECT FREQ, under an LFU policy.
    pub(crate) fn get_access_frequency(&mut self, db: usize, key: &[u8]) -> u8 {
        let now = self.clock.now;
        self.update_memory_tracker()
            .and_then(|tracker| Some(tracker.get_frequency(tracker.keys.get(db, key)?, now)))
            .unwrap_or(0)
    }

    /// RESTORE's FREQ, for a key that exists.
    pub(crate) fn set_access_frequency(&mut self, db: usize, key: &[u8], frequency: u8) {
        if let Some(tracker) = self.update_memory_tracker() {
            tracker.keys.entry(db, key).frequency = frequency;
        }
    }
}
