//! What a simulator needs beyond commands: the leases that time would end, a way to end one without moving the
//! clock, and a description of the state that leaves out what cannot matter.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Write;

use crate::blob::Blob;
use crate::db::field_deadline;
use crate::engine::{Class, ClientId, Engine};
use crate::random::Random;
use crate::types::stream::StreamId;
use crate::types::{Edit, Hash, Object, Stream, View, ZSet};

/// A sorted set's score is taken for a deadline if it lies this far ahead at most, in seconds or milliseconds.
const SCORE_HORIZON_MS: f64 = 366.0 * 86_400_000.0;

/// Something that a client has only for a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease {
    db: usize,
    key: Blob,
    part: Part,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Key,
    Field(Blob),
    /// A member whose score is a time to come, as reserved and delayed jobs have.
    Score(Blob),
    Pending(Blob, StreamId),
}

/// What is known of a lease's end, in Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// It is over at this time.
    Until(u64),
    /// A stream's entry was delivered at this time. Whoever reclaims it decides how long is too long.
    Since(u64),
}

impl Lease {
    /// Whether it is the TTL of a key or of a hash's field.
    pub fn is_ttl(&self) -> bool {
        matches!(self.part, Part::Key | Part::Field(_))
    }

    /// Whether it is a stream's entry that has been delivered and not acknowledged.
    pub fn is_pending_entry(&self) -> bool {
        matches!(self.part, Part::Pending(..))
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.key.escape_ascii())?;
        match &self.part {
            Part::Key => Ok(()),
            Part::Field(name) | Part::Score(name) => write!(f, " {}", String::from_utf8_lossy(name)),
            Part::Pending(_, id) => write!(f, " {}-{}", id.millis(), id.sequence()),
        }
    }
}

impl Engine {
    /// Restarts the randomness of commands such as SPOP.
    pub fn reseed(&mut self, seed: u64) {
        (self.seed, self.random) = (seed, Random::new(seed));
    }

    /// Sets the clock, forwards or back, and fires no timer.
    pub fn place_clock(&mut self, unix_ms: u64) {
        (self.clock.now, self.clock.real) = (unix_ms, unix_ms);
    }

    /// How many keys have a deadline.
    #[inline]
    pub fn expiring_keys(&self) -> usize {
        self.dbs.iter().map(|db| db.deadlines().len()).sum()
    }

    /// If the client is blocked, answers it as its timeout would. Returns whether it had a timeout.
    pub fn give_up(&mut self, id: ClientId) -> bool {
        let timed = self.clients[id]
            .blocked_command
            .as_ref()
            .map(|blocked_command| blocked_command.deadline.is_some());
        if timed.is_some() {
            self.time_out(id);
            self.serve_ready_keys();
        }
        timed == Some(true)
    }

    /// Whether the connection holds state that a new one would lack.
    pub fn has_session(&self, id: ClientId) -> bool {
        let client = &self.clients[id];
        let watches = client.is_watch_invalidated || !client.watching.is_empty();
        watches
            || client.transaction.is_some()
            || client.subscriptions.is_some()
            || client.db != 0
            || client.out.resp3
    }

    /// Whether the connection has a selected database, RESP3 or subscriptions.
    pub fn has_connection_settings(&self, id: ClientId) -> bool {
        let client = &self.clients[id];
        client.subscriptions.is_some() || client.db != 0 || client.out.resp3
    }

    /// Forgets the scripts that EVAL and SCRIPT LOAD have cached, as a promoted replica has.
    pub fn flush_scripts(&mut self) {
        self.scripts.flush_scripts();
    }

    /// A count that rises whenever a key or a field expires.
    pub fn count_expiries(&self) -> u64 {
        self.stats.expired_keys + self.stats.expired_fields
    }

    /// Replaces the time at which each key, each field and the blocked command of each of `clients` is due, without
    /// any other effect. The order of the calls depends only on the names and on the order of `clients`.
    pub fn map_deadlines(&mut self, clients: &[ClientId], mut map: impl FnMut(u64) -> u64) {
        // A deadline is due once its millisecond is over.
        let mut map = |deadline: u64| map(deadline.saturating_add(1)) - 1;
        for db in &mut self.dbs {
            let keys =
                db.iter_key_timers().map(|(_, key)| key).chain(db.field_timers().iter().map(|(_, key)| key));
            for key in keys.cloned().collect::<BTreeSet<Blob>>() {
                let index = db.keys().position(&key).expect("a key with a timer exists");
                db.set_deadline(index, db.deadline(index).map(&mut map));
                let Some(first_deadline) = field_deadline(&db.keys().get_index(index).1.object) else {
                    continue;
                };
                let hash =
                    Hash::edit(&mut db.entry_mut(index).object).expect("only a hash has field deadlines");
                let fields: BTreeSet<(Blob, u64)> =
                    hash.iter_deadlines().map(|(deadline, field)| (field.clone(), *deadline)).collect();
                fields.iter().for_each(|(field, deadline)| hash.expire_at(field, map(*deadline)));
                let new_first_deadline = hash.next_deadline();
                db.update_field_timer(&key, Some(first_deadline), new_first_deadline);
            }
        }
        clients.iter().for_each(|&id| self.map_blocking_deadline(id, &mut map));
    }

    /// Replaces the time at which each pending stream entry has been idle for `min_idle_ms`, unless it has already.
    pub fn map_idle_deadlines(&mut self, min_idle_ms: u64, mut map: impl FnMut(u64) -> u64) {
        for (lease, term) in self.leases() {
            if let Term::Since(delivered_at) = term
                && delivered_at + min_idle_ms > self.clock.now
            {
                self.set_delivery_time(&lease, map(delivered_at + min_idle_ms) - min_idle_ms);
            }
        }
    }

    fn set_delivery_time(&mut self, lease: &Lease, delivered_at: u64) {
        let db = &mut self.dbs[lease.db];
        if let (Part::Pending(group, id), Some(index)) = (&lease.part, db.keys().position(&lease.key))
            && let Some(group) =
                Stream::edit(&mut db.entry_mut(index).object).and_then(|stream| stream.groups.get_mut(group))
            && let Some(pending) = group.pending().get(id).cloned()
        {
            group.assign(*id, pending.owner.as_ref(), delivered_at, pending.deliveries);
        }
    }

    /// Every lease, sorted.
    pub fn leases(&self) -> Vec<(Lease, Term)> {
        let (mut leases, now) = (Vec::new(), self.clock.now as f64);
        for (db, keys) in self.dbs.iter().enumerate() {
            for (index, (key, entry)) in keys.keys().iter().enumerate() {
                let mut add = |part, term| leases.push((Lease { db, key: key.clone(), part }, term));
                keys.deadline(index)
                    .into_iter()
                    .for_each(|deadline| add(Part::Key, Term::Until(deadline + 1)));
                if let Some(hash) = Hash::view(&entry.object).filter(|hash| hash.next_deadline().is_some()) {
                    for (field, deadline) in
                        hash.fields().keys().filter_map(|name| Some((name, hash.deadline(name)?)))
                    {
                        add(Part::Field(field.clone()), Term::Until(deadline + 1));
                    }
                }
                for (member, &score) in ZSet::view(&entry.object).iter().flat_map(|set| set.scores().iter()) {
                    let ahead = |time: &f64| *time > now && *time < now + SCORE_HORIZON_MS;
                    if let Some(time) = [score, score * 1000.0].into_iter().find(ahead) {
                        add(Part::Score(member.clone()), Term::Until(time.ceil() as u64));
                    }
                }
                for (name, group) in
                    Stream::view(&entry.object).iter().flat_map(|stream| stream.groups.iter())
                {
                    for (&id, pending) in group.pending() {
                        add(Part::Pending(name.clone(), id), Term::Since(pending.delivered_at));
                    }
                }
            }
        }
        leases.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        leases
    }

    /// Ends one lease and leaves the clock alone: a key or field goes, a score becomes a time in the past, and a
    /// pending entry becomes idle since time 0.
    pub fn lapse(&mut self, lease: &Lease) {
        let (now, limits, db) = (self.clock.now as f64, self.config.zset, &mut self.dbs[lease.db]);
        let Some(index) = db.keys().position(&lease.key) else { return };
        let object = &mut db.entry_mut(index).object;
        match &lease.part {
            Part::Key => drop(db.remove_at(index)),
            Part::Field(field) => {
                let before = field_deadline(object);
                Hash::edit(object).map(|hash| hash.remove(field));
                let (after, is_empty) = (field_deadline(object), object.is_empty_collection());
                db.update_field_timer(&lease.key, before, after);
                is_empty.then(|| db.remove_at(index));
            }
            Part::Score(member) => {
                let Some(set) = ZSet::edit(object) else { return };
                let unit = if set.score(member) > Some(now) { 1.0 } else { 1000.0 };
                // Members that are due stay in the order in which they became so.
                let due =
                    set.scores().iter().map(|(_, &score)| score).filter(|score| score * unit < now - 1000.0);
                return set.set(
                    member,
                    due.fold(((now - 3_600_000.0) / unit).floor(), f64::max) + 1.0,
                    limits,
                );
            }
            Part::Pending(..) => return self.set_delivery_time(lease, 0),
        }
        self.signal_modified_key(lease.db, &lease.key, Class::Expired, "expired");
    }

    /// Appends bytes that are equal for two engines if commands cannot tell them apart, except by the order of
    /// unordered replies, by times, or by a stream's counters. Texts and stream ids appear as they are.
    ///
    /// With `consumers`, it also covers who has which pending entry and how often that was delivered, and
    /// with `scripts`, which scripts are loaded.
    /// Returns the highest id that a stream has generated, as milliseconds and sequence, which it leaves out.
    pub fn describe(&self, consumers: bool, scripts: bool, out: &mut Vec<u8>) -> (u64, u64) {
        let (mut out, mut highest) = (Description(out), StreamId::ZERO);
        for (index, db) in self.dbs.iter().enumerate() {
            let mut keys: Vec<_> = db.keys().iter().enumerate().collect();
            keys.sort_unstable_by_key(|(_, (key, _))| *key);
            for (position, (key, entry)) in keys {
                out.number(index as u64 * 2 + u64::from(db.deadline(position).is_some()));
                out.text(key);
                out.object(&entry.object);
                if let Some(stream) = Stream::view(&entry.object) {
                    let generated = stream.log.last_id.millis().abs_diff(self.clock.now) < 1000;
                    out.id(if generated { StreamId::ZERO } else { stream.log.last_id });
                    highest = highest.max(if generated { stream.log.last_id } else { StreamId::ZERO });
                    out.stream(stream, consumers);
                }
            }
        }
        out.list(self.scripts.digests().filter(|_| scripts).collect::<BTreeSet<_>>(), Description::text);
        (highest.millis(), highest.sequence())
    }

    /// Appends the state of a connection, in the manner of [`Self::describe`].
    pub fn describe_session(&self, id: ClientId, out: &mut Vec<u8>) {
        let (client, mut out) = (&self.clients[id], Description(out));
        out.number(
            client.db as u64 * 4 + u64::from(client.is_watch_invalidated) * 2 + u64::from(client.out.resp3),
        );
        out.list(&client.watching, |out, (db, key)| {
            out.number(*db as u64);
            out.text(key);
        });
        out.list(&client.transaction, |out, transaction| {
            out.number(transaction.has_queue_error.into());
            out.list(&transaction.queue, |out, (_, args)| out.list(args, |out, arg| out.text(arg)));
        });
    }
}

/// Writes values so that no two sequences of them give the same bytes.
struct Description<'a>(&'a mut Vec<u8>);

impl Description<'_> {
    fn number(&mut self, number: u64) {
        self.0.push(b'#');
        self.0.extend(number.to_le_bytes());
    }

    fn text(&mut self, text: &[u8]) {
        self.number(text.len() as u64);
        self.0.extend(text.iter().chain(b";"));
    }

    fn id(&mut self, id: StreamId) {
        let _ = write!(self.0, "@{}-{};", id.millis(), id.sequence());
    }

    fn list<T>(&mut self, items: impl IntoIterator<Item = T>, mut each: impl FnMut(&mut Self, T)) {
        self.0.push(b'[');
        items.into_iter().for_each(|item| each(self, item));
        self.0.push(b']');
    }

    fn object(&mut self, object: &Object) {
        fn sorted<'a>(names: impl Iterator<Item = &'a Blob>) -> BTreeSet<&'a Blob> {
            names.collect()
        }
        self.number(object.kind() as u64);
        match object {
            Object::Str(_) | Object::Buffer(_) => self.text(<[u8]>::view(object).unwrap_or_default()),
            Object::List(list) => self.list(list.iter(), |out, item| out.text(item)),
            Object::Set(set) => self.list(sorted(set.members().keys()), |out, member| out.text(member)),
            Object::Hash(hash) => self.list(sorted(hash.fields().keys()), |out, field| {
                out.text(field);
                out.text(hash.fields().get(field).map_or(b"", |value| value));
                out.number(hash.deadline(field).is_some().into());
            }),
            Object::ZSet(set) => self.list(sorted(set.scores().keys()), |out, member| {
                out.text(member);
                out.number(set.score(member).map_or(0, f64::to_bits));
            }),
            Object::Stream(stream) => self.list(stream.log.entries.from(StreamId::ZERO), |out, entry| {
                out.id(entry.id);
                out.list(entry.fields, Self::text);
            }),
        }
    }

    fn stream(&mut self, stream: &Stream, consumers: bool) {
        self.list(stream.groups.iter(), |out, (name, group)| {
            out.text(name);
            // New entries come after `last_id`, so a position among the present ones says all.
            let read =
                stream.log.entries.from(StreamId::ZERO).take_while(|entry| entry.id <= group.last_delivered);
            out.number(read.count() as u64);
            out.id(if group.last_delivered > stream.log.last_id {
                group.last_delivered
            } else {
                StreamId::ZERO
            });
            out.list(group.pending(), |out, (&id, pending)| {
                out.id(id);
                out.number((pending.delivered_at == 0).into());
                if consumers {
                    out.text(pending.owner.as_deref().unwrap_or_default());
                    out.number(pending.deliveries);
                }
            });
            out.list(group.consumers().keys().filter(|_| consumers), |out, name| out.text(name));
        });
    }
}
