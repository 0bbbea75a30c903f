//! Consumer groups, and the entries that they have delivered and not had acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::StreamId;

/// A consumer's name, shared with each entry that it holds.
pub type ConsumerName = Arc<[u8]>;

#[derive(Clone, Default)]
pub struct Group {
    pub last_delivered: StreamId,
    /// How many of the entries ever added come up to `last_delivered`, if that is known.
    pub entries_read: Option<u64>,
    pending: BTreeMap<StreamId, Pending>,
    consumers: BTreeMap<ConsumerName, Consumer>,
    /// `pending` in order of delivery. Only XREADGROUP CLAIM needs it, so the first one builds it.
    by_time: Option<BTreeMap<(u64, u64), StreamId>>,
    delivery_sequence: u64,
    /// The IDs added to or removed from `pending` that the stream's reference index, if it has one, has yet to see.
    pub(super) changed_ids: Option<Vec<StreamId>>,
}

#[derive(Clone)]
pub struct Pending {
    /// `None` after XNACK.
    pub owner: Option<ConsumerName>,
    /// Unix milliseconds; zero after XNACK.
    pub delivered_at: u64,
    pub deliveries: u64,
    /// Orders entries that were delivered in the same millisecond.
    sequence: u64,
}

impl Pending {
    pub fn idle(&self, now: u64) -> u64 {
        now.saturating_sub(self.delivered_at)
    }

    /// An entry that nobody holds may be claimed at once.
    pub fn is_idle_for(&self, min_idle: u64, now: u64) -> bool {
        self.owner.is_none() || self.idle(now) >= min_idle
    }

    /// The count after one more delivery. XNACK FATAL sets the highest, which must stay.
    pub fn next_delivery(&self) -> u64 {
        (self.deliveries + 1).min(i64::MAX as u64)
    }
}

#[derive(Clone)]
pub struct Consumer {
    /// When it last asked for entries, and when it last got one.
    pub seen_at: u64,
    pub active_at: Option<u64>,
    pub pending: BTreeSet<StreamId>,
}

impl Group {
    pub fn pending(&self) -> &BTreeMap<StreamId, Pending> {
        &self.pending
    }

    pub fn consumers(&self) -> &BTreeMap<ConsumerName, Consumer> {
        &self.consumers
    }

    /// Updates a consumer's seen time, creating the consumer if needed. Also returns whether it is new.
    pub fn touch_consumer(&mut self, name: &[u8], now: u64) -> (ConsumerName, bool) {
        use std::ops::Bound::{Included, Unbounded};
        match self.consumers.range_mut::<[u8], _>((Included(name), Unbounded)).next() {
            Some((known, consumer)) if **known == *name => {
                consumer.seen_at = now;
                (known.clone(), false)
            }
            _ => {
                let name = ConsumerName::from(name);
                self.consumers.insert(
                    name.clone(),
                    Consumer { seen_at: now, active_at: None, pending: BTreeSet::new() },
                );
                (name, true)
            }
        }
    }

    pub fn mark_active(&mut self, name: &[u8], now: u64) {
        if let Some(consumer) = self.consumers.get_mut(name) {
            consumer.active_at = Some(now);
        }
    }

    /// Removes a consumer with the entries that it holds, and returns how many those were.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let held = self.consumers.remove(name)?.pending;
        Some(held.into_iter().filter(|&id| self.acknowledge(id)).count())
    }

    /// Makes an entry pending, or moves it from its owner.
    pub fn assign(&mut self, id: StreamId, owner: Option<&ConsumerName>, delivered_at: u64, deliveries: u64) {
        self.delivery_sequence += 1;
        self.changed_ids.iter_mut().for_each(|ids| ids.push(id));
        let pending =
            Pending { owner: owner.cloned(), delivered_at, deliveries, sequence: self.delivery_sequence };
        if let Some(old) = self.pending.insert(id, pending) {
            self.unlink(id, &old);
        }
        if let Some(consumer) = owner.and_then(|name| self.consumers.get_mut(name)) {
            consumer.pending.insert(id);
        }
        if let Some(by_time) = &mut self.by_time {
            by_time.insert((delivered_at, self.delivery_sequence), id);
        }
    }

    /// Returns whether the entry was pending.
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        self.changed_ids.iter_mut().for_each(|ids| ids.push(id));
        self.pending.remove(&id).map(|old| self.unlink(id, &old)).is_some()
    }

    fn unlink(&mut self, id: StreamId, old: &Pending) {
        if let Some(consumer) = old.owner.as_ref().and_then(|name| self.consumers.get_mut(name)) {
            consumer.pending.remove(&id);
        }
        if let Some(by_time) = &mut self.by_time {
            by_time.remove(&(old.delivered_at, old.sequence));
        }
    }

    /// As [`Self::delivery_order`], without building the index.
    pub fn list_pending_by_delivery(&self) -> impl Iterator<Item = (u64, StreamId)> {
        let mut entries: Vec<_> =
            self.pending.iter().map(|(&id, entry)| (entry.delivered_at, entry.sequence, id)).collect();
        entries.sort_unstable();
        entries.into_iter().map(|(delivered_at, _, id)| (delivered_at, id))
    }

    /// The pending entries with their delivery times, longest idle first.
    pub fn delivery_order(&mut self) -> impl Iterator<Item = (u64, StreamId)> {
        let index =
            || self.pending.iter().map(|(&id, entry)| ((entry.delivered_at, entry.sequence), id)).collect();
        self.by_time.get_or_insert_with(index).iter().map(|(&(delivered_at, _), &id)| (delivered_at, id))
    }
}
