//! Recognises leases: locks and heartbeat keys with a TTL, and scores and lock values that are times in the near future.

use std::collections::{BTreeMap, BTreeSet};

use redouble_server::access::{DbKey, WriteCommand};

use crate::scheduler::{ActorId, Event, EventKind, Request, Response};

/// A longer TTL or score counts as a lease only if a worker releases the key. Otherwise it is a retention period, as
/// for a job's result or an idempotency key.
const MAX_UNRELEASED_LEASE_MS: u64 = 2 * 3_600_000;
/// The same for a key that is not a lock, and whose TTL is renewed.
const MAX_HEARTBEAT_LEASE_MS: u64 = 600_000;
const MAX_LEASE_MS: u64 = 30 * 86_400_000;
/// Beyond this many, the keys mark finished work and are not locks.
const MAX_LOCKS: usize = 32;

struct Lock {
    /// `None` once the process that took it has died.
    holder: Option<ActorId>,
    duration_ms: u64,
    /// Unix milliseconds.
    deadline_ms: u64,
}

/// The locks that one event took and ended.
#[derive(Default)]
pub struct LockChanges {
    pub acquired: Vec<DbKey>,
    pub ended: Vec<DbKey>,
}

pub struct LeaseTracker {
    start_ms: u64,
    locks: BTreeMap<DbKey, Lock>,
    expiring_keys: BTreeSet<DbKey>,
    /// By sorted set and member: how far ahead the score was when it was set.
    scores: BTreeMap<DbKey, ScoredMembers>,
    longest_lease_ms: u64,
}

#[derive(Default)]
struct ScoredMembers {
    durations_ms: BTreeMap<Vec<u8>, u64>,
    longest_ms: u64,
    /// Whether a score has been renewed, so that the set records who is alive, and holds no delayed job.
    is_registry: bool,
}

/// Whether the write creates a key only if it is missing, or adds a TTL to one.
fn may_acquire(write: &WriteCommand) -> bool {
    let is_word = |arg: &Vec<u8>, word: &str| arg.eq_ignore_ascii_case(word.as_bytes());
    !is_word(&write.args[0], "setex")
        && (!is_word(&write.args[0], "set") || write.args.iter().skip(3).any(|arg| is_word(arg, "nx")))
}

/// How far ahead `text` is, if it is a Unix time in seconds or milliseconds in the near future.
fn parse_time_ahead_ms(text: &[u8], now_ms: u64) -> Option<u64> {
    let time = str::from_utf8(text).ok()?.parse::<f64>().ok()?;
    let durations = [time, time * 1000.0].map(|time_ms| (time_ms as u64).saturating_sub(now_ms));
    durations.into_iter().find(|duration_ms| (1..=MAX_LEASE_MS).contains(duration_ms))
}

impl LeaseTracker {
    pub fn new(start_ms: u64, longest_lease_ms: u64) -> Self {
        Self {
            start_ms,
            locks: BTreeMap::new(),
            expiring_keys: BTreeSet::new(),
            scores: BTreeMap::new(),
            longest_lease_ms,
        }
    }

    pub fn observe_event(&mut self, event: &Event) -> LockChanges {
        let now_ms = self.start_ms + event.elapsed_ms;
        let mut changes = LockChanges::default();
        match &event.kind {
            EventKind::Answered { request, response, .. } if response.has_written => {
                self.observe_scores(response, now_ms);
                self.observe_keys(event.actor, request, response, now_ms, &mut changes);
                self.observe_timestamp_locks(event.actor, response, now_ms, &mut changes);
            }
            EventKind::Seeded { response } => self.observe_scores(response, now_ms),
            EventKind::Expired { key } => {
                changes.ended.extend(self.locks.remove_entry(key).map(|(key, _)| key))
            }
            EventKind::Started => {
                self.locks
                    .values_mut()
                    .filter(|lock| lock.holder == event.actor)
                    .for_each(|lock| lock.holder = None);
            }
            _ => {}
        }
        changes
    }

    fn observe_duration(&mut self, duration_ms: u64, limit_ms: u64) {
        if duration_ms <= limit_ms {
            self.longest_lease_ms = self.longest_lease_ms.max(duration_ms);
        }
    }

    /// The longest lease that has been seen, or delay of a job.
    pub fn get_longest_lease_ms(&self) -> u64 {
        let delays =
            self.scores.values().filter(|members| !members.is_registry).map(|members| members.longest_ms);
        delays.fold(self.longest_lease_ms, u64::max)
    }

    fn observe_scores(&mut self, response: &Response, now_ms: u64) {
        for write in &response.write_commands {
            let [name, key, args @ ..] = &write.args[..] else { continue };
            if name.eq_ignore_ascii_case(b"zadd") {
                for pair in args.rchunks_exact(2) {
                    self.observe_score(DbKey::new(write.db, key), &pair[0], &pair[1], now_ms);
                }
            } else if name.eq_ignore_ascii_case(b"zrem")
                && let Some(members) = self.scores.get_mut(&DbKey::new(write.db, key))
                && let Some(duration_ms) =
                    args.iter().filter_map(|member| members.durations_ms.remove(member)).max()
            {
                self.observe_duration(duration_ms, MAX_LEASE_MS);
            }
        }
    }

    fn observe_score(&mut self, key: DbKey, score: &[u8], member: &[u8], now_ms: u64) {
        if let Some(duration_ms) = parse_time_ahead_ms(score, now_ms) {
            let members = self.scores.entry(key).or_default();
            members.is_registry |= members.durations_ms.insert(member.to_vec(), duration_ms).is_some();
            if duration_ms <= MAX_UNRELEASED_LEASE_MS {
                members.longest_ms = members.longest_ms.max(duration_ms);
            }
        }
    }

    fn observe_keys(
        &mut self,
        actor: Option<ActorId>,
        request: &Request,
        response: &Response,
        now_ms: u64,
        changes: &mut LockChanges,
    ) {
        for (key, lock) in
            response.deleted_keys.iter().filter_map(|key| self.locks.remove_entry(key)).collect::<Vec<_>>()
        {
            self.observe_duration(lock.duration_ms, MAX_LEASE_MS);
            changes.ended.push(key);
        }
        let may_be_lock = request.is_compound || response.write_commands.iter().all(may_acquire);
        for deadline in &response.deadlines {
            let (key, deadline_ms) = (&deadline.key, deadline.deadline_ms);
            let duration_ms = deadline_ms.saturating_sub(now_ms);
            if may_be_lock && response.string_keys.contains(key) {
                self.observe_duration(duration_ms, MAX_UNRELEASED_LEASE_MS);
            } else if !self.expiring_keys.insert(key.clone()) {
                self.observe_duration(duration_ms, MAX_HEARTBEAT_LEASE_MS);
            }
            if let Some(lock) = self.locks.get_mut(key) {
                lock.deadline_ms = deadline_ms;
            } else if may_be_lock && response.string_keys.contains(key) && self.locks.len() < MAX_LOCKS {
                self.locks.insert(key.clone(), Lock { holder: actor, duration_ms, deadline_ms });
                changes.acquired.push(key.clone());
            }
        }
    }

    /// A lock with no TTL, whose value is its deadline: SETNX takes it, and GETSET takes it over.
    fn observe_timestamp_locks(
        &mut self,
        actor: Option<ActorId>,
        response: &Response,
        now_ms: u64,
        changes: &mut LockChanges,
    ) {
        for write in &response.write_commands {
            let [name, key, value, ..] = &write.args[..] else { continue };
            let is_acquisition =
                [&b"setnx"[..], b"getset", b"set"].iter().any(|other| name.eq_ignore_ascii_case(other))
                    && may_acquire(write);
            let key = DbKey::new(write.db, key);
            if is_acquisition
                && self.locks.len() < MAX_LOCKS
                && !response.deadlines.iter().any(|deadline| deadline.key == key)
                && let Some(duration_ms) = parse_time_ahead_ms(value, now_ms)
            {
                self.observe_duration(duration_ms, MAX_UNRELEASED_LEASE_MS);
                let lock = Lock { holder: actor, duration_ms, deadline_ms: now_ms + duration_ms };
                changes.ended.extend(self.locks.insert(key.clone(), lock).map(|_| key.clone()));
                changes.acquired.push(key);
            }
        }
    }

    /// How long the actor's soonest lock has left.
    pub fn get_remaining_ms(&self, actor: ActorId, elapsed_ms: u64) -> Option<u64> {
        let own = self.locks.values().filter(|lock| lock.holder == Some(actor));
        own.filter_map(|lock| lock.deadline_ms.checked_sub(self.start_ms + elapsed_ms)).min()
    }
}
