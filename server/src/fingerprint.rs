//! Fingerprints of an engine's state, for a search that must recognise a state that it has visited.

use std::cell::Cell;
use std::hash::Hasher;

use xxhash_rust::xxh3::xxh3_128;

use crate::access::Inputs;
use crate::db::Db;
use crate::engine::blocking::{BlockReason, BlockedCommand};
use crate::engine::{Client, ClientId, Engine};
use crate::types::stream::Group;
use crate::types::{Object, View};

/// The access log compares a written key with its former value only up to these sizes.
const MAX_COMPARED_ELEMENTS: usize = 128;
const MAX_COMPARED_STRING_BYTES: usize = 64 * 1024;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Engine {
    /// A 128-bit hash of the data, the clock, the configuration, the scripts, the fault rules and every client's state.
    ///
    /// Two engines with equal fingerprints give the same replies to the same calls, for as long as the access log
    /// shows none of the `ignored` inputs, nor [`Inputs::SERVER_STATE`], [`Inputs::LIBRARY_VARIABLES`] or
    /// [`Inputs::UNKNOWN`]. Ignoring an input merges the states that differ only in it:
    ///
    /// | Ignored | Effect |
    /// | --- | --- |
    /// | `TIME` | The clock is omitted, and deadlines and idle times are relative to it |
    /// | `ORDER` | The order of keys, fields and members is omitted, as are encodings |
    /// | `IDLE_TIME`, `DELIVERY_COUNT`, `RANDOM`, `SCRIPT_CACHE` | That state is omitted |
    /// | Others | None |
    pub fn compute_fingerprint(&self, ignored: Inputs) -> u128 {
        Encoder::digest(self.clock.now, ignored, |encoder| {
            encoder.add_server(self);
            for (id, _) in self.clients.iter_all() {
                encoder.add(id);
                encoder.add_client(self, id);
            }
        })
    }

    /// The part of [`Self::compute_fingerprint`] that belongs to no client.
    pub fn compute_server_fingerprint(&self, ignored: Inputs) -> u128 {
        Encoder::digest(self.clock.now, ignored, |encoder| encoder.add_server(self))
    }

    /// One client's part of [`Self::compute_fingerprint`], without its id: its database, protocol, transaction,
    /// watches, subscriptions, unread output, and its blocked command with its position in each key's queue.
    pub fn compute_client_fingerprint(&self, id: ClientId, ignored: Inputs) -> u128 {
        Encoder::digest(self.clock.now, ignored, |encoder| encoder.add_client(self, id))
    }
}

/// A hash of a key's contents and deadline. Returns `None` for a stream or a large value.
pub(crate) fn digest_small_key(db: &Db, key: &[u8]) -> Option<u128> {
    let Some(index) = db.keys().position(key) else { return Some(0) };
    let is_small = match &db.keys().get_index(index).1.object {
        Object::Str(_) => true,
        Object::Buffer(bytes) => bytes.len() <= MAX_COMPARED_STRING_BYTES,
        Object::List(list) => list.len() <= MAX_COMPARED_ELEMENTS,
        Object::Hash(hash) => hash.fields().len() <= MAX_COMPARED_ELEMENTS,
        Object::Set(set) => set.len() <= MAX_COMPARED_ELEMENTS,
        Object::ZSet(zset) => zset.len() <= MAX_COMPARED_ELEMENTS,
        Object::Stream(_) => false,
    };
    is_small
        .then(|| Encoder::digest(0, Inputs::ORDER | Inputs::IDLE_TIME, |encoder| encoder.add_key(db, index)))
}

/// Serializes state into a prefix-free byte string.
struct Encoder {
    bytes: Vec<u8>,
    /// Subtracted from every time.
    time_origin: u64,
    ignored: Inputs,
}

impl Hasher for Encoder {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxh3_128(&self.bytes) as u64
    }
}

impl Encoder {
    fn digest(now: u64, ignored: Inputs, encode: impl FnOnce(&mut Encoder)) -> u128 {
        let time_origin = if ignored.contains(Inputs::TIME) { now } else { 0 };
        let mut encoder = Encoder { bytes: BUFFER.take(), time_origin, ignored };
        encode(&mut encoder);
        let digest = xxh3_128(&encoder.bytes);
        encoder.bytes.clear();
        BUFFER.set(encoder.bytes);
        digest
    }

    fn covers(&self, input: Inputs) -> bool {
        !self.ignored.contains(input)
    }

    #[inline]
    fn add(&mut self, value: impl std::hash::Hash) {
        value.hash(self);
    }

    #[inline]
    fn add_time(&mut self, unix_ms: Option<u64>) {
        self.add(unix_ms.map(|unix_ms| unix_ms.wrapping_sub(self.time_origin)));
    }

    fn add_sequence<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut add_item: impl FnMut(&mut Self, T),
    ) {
        for item in items {
            self.add(true);
            add_item(self, item);
        }
        self.add(false);
    }

    /// Adds the sum of the items' hashes, which does not depend on their order.
    fn add_multiset<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut add_item: impl FnMut(&mut Self, T),
    ) {
        let (start, mut sum) = (self.bytes.len(), 0_u128);
        for item in items {
            add_item(self, item);
            sum = sum.wrapping_add(xxh3_128(&self.bytes[start..]));
            self.bytes.truncate(start);
        }
        self.add(sum);
    }

    /// Adds a table's entries, with their order unless [`Inputs::ORDER`] is ignored.
    fn add_table<T>(&mut self, items: impl IntoIterator<Item = T>, add_item: impl FnMut(&mut Self, T)) {
        if self.covers(Inputs::ORDER) {
            self.add_sequence(items, add_item)
        } else {
            self.add_multiset(items, add_item)
        }
    }

    fn add_server(&mut self, engine: &Engine) {
        let clock = engine.clock;
        self.add_time(Some(clock.now));
        self.add((clock.frozen, clock.real.wrapping_sub(clock.now), engine.is_read_only));
        let used_dbs = engine.dbs.iter().enumerate().filter(|(_, db)| !db.keys().is_empty());
        self.add_sequence(used_dbs, |encoder, (db_index, db)| {
            encoder.add(db_index);
            encoder.add_table(0..db.keys().len(), |encoder, index| encoder.add_key(db, index));
        });
        self.add((
            engine.config.get_changed_parameters(),
            &engine.config.users,
            engine.config.emulated_version,
        ));
        self.add(&engine.blocking.postponed_expiries);
        let pause = engine.blocking.pause.filter(|pause| pause.until > clock.now);
        self.add_time(pause.map(|pause| pause.until));
        self.add(pause.map(|pause| pause.includes_reads));
        self.add(engine.scripts.settings.get_json_options());
        if self.covers(Inputs::RANDOM) {
            self.add((engine.random.clone().next_u64(), engine.scripts.settings.get_random_state()));
        }
        if self.covers(Inputs::SCRIPT_CACHE) {
            self.add_multiset(engine.scripts.digests(), Self::add);
            self.add_multiset(engine.scripts.libraries(), |encoder, library| encoder.add(&library.source));
        }
        let rules = engine.controls.iter().flat_map(|controls| controls.rules.active.values());
        self.add_sequence(rules, |encoder, rule| {
            encoder.add((rule.id, &rule.action, rule.command.map(|filter| filter.to_text())));
            encoder.add((&rule.key, &rule.client, rule.skip, rule.times));
        });
    }

    fn add_key(&mut self, db: &Db, index: usize) {
        let (key, entry) = db.keys().get_index(index);
        self.add((key, entry.object.kind() as u8));
        self.add_time(db.deadline(index));
        if self.covers(Inputs::IDLE_TIME) {
            self.add_time(Some(u64::from(entry.touched) * 1000));
        }
        let covers_order = self.covers(Inputs::ORDER);
        match &entry.object {
            Object::Str(_) | Object::Buffer(_) => {
                self.add((
                    <[u8]>::view(&entry.object),
                    covers_order && matches!(entry.object, Object::Str(_)),
                ));
            }
            Object::List(list) => self.add(list),
            Object::Hash(hash) => {
                self.add(covers_order.then(|| hash.encoding()));
                self.add_table(hash.fields().iter(), |encoder, (field, value)| {
                    encoder.add((field, value));
                    encoder.add_time(hash.deadline(field));
                });
            }
            Object::Set(set) => {
                self.add(covers_order.then(|| set.encoding()));
                self.add_table(set.members().keys(), Self::add);
            }
            Object::ZSet(zset) => {
                // The encoding decides whether a score of -0 keeps its sign.
                self.add(zset.is_compact());
                self.add_table(zset.scores().iter(), |encoder, (member, score)| {
                    encoder.add((member, score.to_bits()));
                });
            }
            Object::Stream(stream) => {
                self.add((&stream.log, &stream.idempotency, stream.retention));
                self.add_sequence(stream.groups.iter(), |encoder, (name, group)| {
                    encoder.add(name);
                    encoder.add_group(group);
                });
            }
        }
    }

    fn add_group(&mut self, group: &Group) {
        self.add((group.last_delivered, group.entries_read));
        self.add_sequence(group.pending(), |encoder, (id, pending)| {
            encoder.add((id, &pending.owner));
            encoder.add(encoder.covers(Inputs::DELIVERY_COUNT).then_some(pending.deliveries));
        });
        self.add_sequence(group.consumers(), |encoder, (name, consumer)| {
            encoder.add(name);
            if encoder.covers(Inputs::IDLE_TIME) {
                encoder.add_time(Some(consumer.seen_at));
                encoder.add_time(consumer.active_at);
            }
        });
        if self.covers(Inputs::IDLE_TIME) {
            self.add_sequence(group.list_pending_by_delivery(), |encoder, (delivered_at, id)| {
                encoder.add(id);
                // XNACK sets 0, which means "long ago" at any time.
                encoder.add_time(Some(delivered_at).filter(|&unix_ms| unix_ms > 0));
            });
        }
    }

    fn add_client(&mut self, engine: &Engine, id: ClientId) {
        let client = &engine.clients[id];
        self.add((client.db, client.out.resp3, &client.out.bytes, client.replies));
        self.add((
            client.authenticated,
            client.closed,
            client.monitoring,
            client.no_touch,
            client.is_watch_invalidated,
        ));
        self.add_multiset(client.watching.iter().filter(|_| !client.is_watch_invalidated), Self::add);
        self.add_sequence(&client.transaction, |encoder, transaction| {
            encoder.add(transaction.has_queue_error);
            encoder.add_sequence(&transaction.queue, |encoder, (_, args)| encoder.add(args));
        });
        self.add_sequence(client.subscriptions.iter().flat_map(|topics| topics.iter()), |encoder, names| {
            encoder.add_sequence(names.keys(), Self::add);
        });
        // A fault rule can match the name.
        self.add(engine.controls.is_some().then(|| client.name()));
        self.add((&client.tracking, engine.config.users.is_some().then(|| client.get_username())));
        self.add_sequence(&client.blocked_command, |encoder, blocked_command| {
            encoder.add_parked(engine, client, blocked_command)
        });
    }

    fn add_parked(&mut self, engine: &Engine, client: &Client, blocked_command: &BlockedCommand) {
        self.add((&blocked_command.reason, &blocked_command.args));
        self.add_time(blocked_command.deadline);
        self.add_time(blocked_command.retry_at);
        if let BlockReason::Keys { keys, .. } = &blocked_command.reason {
            for waiters in keys.iter().filter_map(|key| engine.blocking.waiters.get(client.db, key)) {
                self.add(waiters.queue.partition_point(|&(arrival, _)| arrival < blocked_command.arrival));
            }
        } else {
            let others = engine.clients.iter_all().filter_map(|(_, other)| other.blocked_command.as_ref());
            self.add(others.filter(|other| other.arrival < blocked_command.arrival).count());
        }
    }
}
