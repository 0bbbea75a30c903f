//! What XADD IDMP and IDMPAUTO remember, so that a producer's retry adds nothing.

use std::collections::VecDeque;

use super::StreamId;
use crate::blob::Blob;
use crate::table::Table;

/// How long, and how many for each producer, message IDs are remembered.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub struct Retention {
    pub seconds: u64,
    pub per_producer: usize,
}

#[derive(Clone, Default, Hash)]
pub struct Idempotency {
    producers: Table<Producer>,
    pub added: u64,
    pub duplicates: u64,
}

#[derive(Clone, Default, Hash)]
struct Producer {
    entries: Table<StreamId>,
    insertion_order: VecDeque<Blob>,
}

impl Producer {
    /// As in Redis, a message's age is that of its entry's ID.
    fn evict_expired(&mut self, retention: Retention, now: u64) {
        while let Some(index) =
            self.insertion_order.front().and_then(|message| self.entries.position(message))
            && (self.entries.len() > retention.per_producer
                || self.entries.get_index(index).1.millis().saturating_add(retention.seconds * 1000) <= now)
        {
            self.entries.swap_remove_at(index);
            self.insertion_order.pop_front();
        }
    }
}

impl Idempotency {
    pub fn find(
        &mut self,
        producer: &[u8],
        message: &[u8],
        retention: Retention,
        now: u64,
    ) -> Option<StreamId> {
        let producer = self.producers.get_mut(producer)?;
        producer.evict_expired(retention, now);
        producer.entries.get(message).copied()
    }

    pub fn record(&mut self, producer: &[u8], message: &[u8], id: StreamId) {
        let producer = self.producers.get_or_default(producer);
        producer.entries.insert(message, id);
        producer.insertion_order.push_back(message.into());
        self.added += 1;
    }

    /// Each producer that has messages, with its messages and their entries' IDs, oldest first.
    pub fn iter_producers(
        &self,
        retention: Retention,
    ) -> impl Iterator<Item = (&Blob, Vec<(&Blob, StreamId)>)> {
        self.producers.iter().filter(|(_, producer)| !producer.entries.is_empty()).map(
            move |(name, producer)| {
                let excess_count = producer.insertion_order.len().saturating_sub(retention.per_producer);
                let messages = producer.insertion_order.iter().skip(excess_count);
                (
                    name,
                    messages.filter_map(|message| Some((message, *producer.entries.get(message)?))).collect(),
                )
            },
        )
    }

    pub fn clear(&mut self) {
        self.producers = Table::default();
    }

    /// How many producers and messages are remembered.
    pub fn tracked(&self, retention: Retention, now: u64) -> (usize, usize) {
        let counts = self.producers.iter().map(|(_, producer)| {
            let mut producer = producer.clone();
            producer.evict_expired(retention, now);
            producer.entries.len()
        });
        counts.fold((0, 0), |(producers, messages), count| {
            (producers + usize::from(count > 0), messages + count)
        })
    }
}
