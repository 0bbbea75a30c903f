//! Who is subscribed to what, and the delivery of messages within the output limits.

use super::{ClientId, Engine};
use crate::glob;
use crate::reply::Reply;
use crate::table::Table;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    Channel,
    Pattern,
    Shard,
}

/// One client's subscriptions, by [`Topic`].
pub type Subscriptions = [Table<()>; 3];

/// The subscribers of each name, by [`Topic`].
#[derive(Clone, Default)]
pub struct PubSub(pub [Table<Vec<ClientId>>; 3]);

impl Engine {
    pub(crate) fn subscribe(&mut self, id: ClientId, topic: Topic, name: &[u8]) {
        let own = self.clients[id].subscriptions.get_or_insert_default();
        if own[topic as usize].insert(name, ()).is_none() {
            self.pubsub.0[topic as usize].get_or_default(name).push(id);
        }
    }

    pub(crate) fn unsubscribe(&mut self, id: ClientId, topic: Topic, name: &[u8]) {
        let own = &mut self.clients[id].subscriptions;
        if own.as_mut().and_then(|own| own[topic as usize].swap_remove(name)).is_none() {
            return;
        }
        own.take_if(|own| own.iter().all(Table::is_empty));
        let names = &mut self.pubsub.0[topic as usize];
        let subscribers = names.get_or_default(name);
        subscribers.retain(|&subscriber| subscriber != id);
        if subscribers.is_empty() {
            names.swap_remove(name);
        }
    }

    pub(super) fn unsubscribe_all(&mut self, id: ClientId) {
        let Some(own) = self.clients[id].subscriptions.clone() else { return };
        for topic in [Topic::Channel, Topic::Pattern, Topic::Shard] {
            own[topic as usize].keys().for_each(|name| self.unsubscribe(id, topic, name));
        }
    }

    /// Returns how many subscriptions the message reached.
    pub(crate) fn publish(&mut self, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        self.record_inputs(crate::access::Inputs::PUBSUB);
        let kind: &[u8] = if topic == Topic::Shard { b"smessage" } else { b"message" };
        let subscribers = self.pubsub.0[topic as usize].get(channel).cloned().unwrap_or_default();
        let mut reached = self.push_to(&subscribers, &[kind, channel, message]);
        if topic == Topic::Channel {
            let patterns = self.pubsub.0[Topic::Pattern as usize].iter();
            let matching = patterns.filter(|(pattern, _)| glob::matches(pattern, channel));
            for (pattern, subscribers) in
                matching.map(|(pattern, ids)| (pattern.clone(), ids.clone())).collect::<Vec<_>>()
            {
                reached += self.push_to(&subscribers, &[b"pmessage", &pattern, channel, message]);
            }
        }
        reached
    }

    fn push_to(&mut self, subscribers: &[ClientId], parts: &[&[u8]]) -> usize {
        for &id in subscribers {
            self.deliver(id, |out| {
                out.push(parts.len());
                parts.iter().for_each(|part| out.bulk(part));
            });
        }
        subscribers.len()
    }

    /// Sends a client a push message.
    pub(crate) fn deliver(&mut self, id: ClientId, write: impl FnOnce(&mut Reply)) {
        if !self.clients[id].closed {
            write(&mut self.clients[id].out);
            self.wake(id);
            self.enforce_output_limit(id);
        }
    }

    /// Closes the connection if its unsent output exceeds `client-output-buffer-limit`.
    #[inline]
    pub fn enforce_output_limit(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        let is_subscriber = client.subscriptions.is_some() || client.monitoring;
        let limit = if is_subscriber { self.config.pubsub_output } else { self.config.normal_output };
        let over = |bytes: usize| bytes > 0 && client.unsent_len() >= bytes;
        let (hard, soft, now) = (over(limit.hard), over(limit.soft), self.clock.real);
        client.over_soft_limit_since = soft.then(|| client.over_soft_limit_since.unwrap_or(now));
        if hard
            || client
                .over_soft_limit_since
                .is_some_and(|since| now.saturating_sub(since) / 1000 > limit.seconds)
        {
            self.stats.output_limit_disconnections += 1;
            self.abort_connection(id);
        }
    }
}
