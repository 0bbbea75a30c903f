//! Timers: keys, hash fields and blocked commands expire eagerly, in deadline order.

use super::blocking::Timebase;
use super::{Class, Engine};
use crate::ClientId;
use crate::access::DbKey;
use crate::db::field_deadline;
use crate::types::{Edit, Hash, View};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// CLIENT PAUSE ends, and there are postponed expiries.
    PauseEnd,
    Key {
        db: usize,
        index: usize,
    },
    Fields {
        db: usize,
    },
    Client,
}

/// A timer that is running in the engine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    /// The earliest time at which [`Engine::set_time`] fires it, in Unix milliseconds.
    pub due_ms: u64,
    /// What then happens.
    pub kind: DeadlineKind,
}

/// What a [`Deadline`] ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeadlineKind {
    /// The key expires.
    Key(DbKey),
    /// This field of the hash expires.
    Field(DbKey, Vec<u8>),
    /// The client's blocked, paused or delayed command times out or runs again.
    Client(ClientId),
}

impl Engine {
    /// Every timer that [`set_time`](Self::set_time) can fire, earliest first. A frozen clock has none.
    pub fn list_deadlines(&self) -> Vec<Deadline> {
        let mut deadlines = Vec::new();
        let mut add = |deadline: u64, kind: DeadlineKind| {
            deadlines
                .extend(self.clock.convert_to_real_time(deadline).map(|due_ms| Deadline { due_ms, kind }));
        };
        for (db_index, db) in self.dbs.iter().enumerate() {
            for (deadline, key) in db.iter_key_timers() {
                add(deadline, DeadlineKind::Key(DbKey::new(db_index, key)));
            }
            for (_, key) in db.field_timers() {
                for (deadline, field) in
                    db.get(key).and_then(Hash::view).into_iter().flat_map(Hash::iter_deadlines)
                {
                    add(*deadline, DeadlineKind::Field(DbKey::new(db_index, key), field.to_vec()));
                }
            }
        }
        for (id, client) in self.clients.iter_all() {
            let Some(blocked_command) = &client.blocked_command else { continue };
            for deadline in blocked_command.deadline.into_iter().chain(blocked_command.retry_at) {
                deadlines.extend(
                    match blocked_command.reason.timebase() {
                        Timebase::Server => self.clock.convert_to_real_time(deadline),
                        Timebase::Real => Some(deadline + 1),
                    }
                    .map(|due_ms| Deadline { due_ms, kind: DeadlineKind::Client(id) }),
                );
            }
        }
        deadlines.sort_unstable();
        deadlines
    }

    /// The server's time in Unix milliseconds.
    pub fn now(&self) -> u64 {
        self.clock.now
    }

    /// Sets the driver's time in Unix milliseconds, and fires the timers that are then due.
    pub fn set_time(&mut self, unix_ms: u64) {
        self.clock.real = unix_ms;
        if !self.clock.frozen {
            self.fire_timers_until(unix_ms.saturating_add_signed(self.clock.offset), 1);
        }
        while let Some((_, id)) = self.blocking.next_timer(Timebase::Real).filter(|&(due, _)| due < unix_ms) {
            self.time_out(id);
            self.serve_ready_keys();
        }
    }

    /// The earliest time at which [`set_time`](Self::set_time) would change something.
    pub fn next_deadline(&self) -> Option<u64> {
        let on_clock = self.next_timer().and_then(|(deadline, _)| self.clock.convert_to_real_time(deadline));
        let real = self.blocking.next_timer(Timebase::Real).map(|(deadline, _)| deadline + 1);
        on_clock.into_iter().chain(real).min()
    }

    /// Puts the server's clock at `unix_ms` for a test, leaving it frozen or running as it was.
    pub(crate) fn set_server_time(&mut self, unix_ms: u64) {
        self.clock.offset = unix_ms as i64 - self.clock.real as i64;
        self.fire_timers_until(unix_ms, 0);
    }

    pub(super) fn expire_overdue(&mut self) {
        self.fire_timers_until(self.clock.now, self.clock.get_expiry_delay_ms());
    }

    #[inline]
    fn next_timer(&self) -> Option<(u64, Timer)> {
        let mut next =
            self.blocking.next_timer(Timebase::Server).map(|(deadline, _)| (deadline, Timer::Client));
        let mut consider = |timer| next = Some(next.map_or(timer, |next| next.min(timer)));
        if !self.blocking.postponed_expiries.is_empty() {
            consider((self.blocking.pause.map_or(0, |pause| pause.until), Timer::PauseEnd));
        }
        // The master expires the keys that a replica borrows.
        let own_dbs = if self.has_borrowed_data() { &[] } else { &self.dbs[..] };
        for (db, keys) in own_dbs.iter().enumerate() {
            if let Some((deadline, index)) = keys.next_key_timer() {
                consider((deadline, Timer::Key { db, index }));
            }
            if let Some((deadline, _)) = keys.field_timers().first() {
                consider((*deadline, Timer::Fields { db }));
            }
        }
        next
    }

    fn fire_timers_until(&mut self, until: u64, expiry_delay_ms: u64) {
        while let Some((deadline, timer)) = self.next_timer()
            && deadline + expiry_delay_ms <= until
        {
            self.clock.now = self.clock.now.max(deadline + expiry_delay_ms).min(until);
            match timer {
                Timer::Key { db, index } => {
                    let (key, _) = self.dbs[db].remove_at(index);
                    self.record_expiry(db, &key, &[]);
                    if self.get_active_pause().is_some() {
                        self.invalidate_watches(db, &key);
                        self.blocking.postponed_expiries.push((db, key));
                    } else {
                        self.signal_expiry(db, &key);
                    }
                }
                Timer::PauseEnd => self.signal_postponed_expiries(),
                Timer::Fields { db } => self.expire_fields(db),
                Timer::Client => {
                    let (_, id) = self.blocking.next_timer(Timebase::Server).expect("it is due");
                    self.time_out(id);
                }
            }
            self.serve_waiters();
        }
        self.clock.now = until;
        self.flush_invalidations();
    }

    fn signal_expiry(&mut self, db: usize, key: &[u8]) {
        self.stats.expired_keys += 1;
        self.signal_modified_key(db, key, Class::Expired, "expired");
    }

    pub(crate) fn signal_postponed_expiries(&mut self) {
        for (db, key) in std::mem::take(&mut self.blocking.postponed_expiries) {
            self.signal_expiry(db, &key);
        }
    }

    fn expire_fields(&mut self, db: usize) {
        let keys = &mut self.dbs[db];
        let (deadline, key) = keys.field_timers().first().expect("it is due").clone();
        let index = keys.keys().position(&key).expect("a field timer's hash exists");
        let object = &mut keys.entry_mut(index).object;
        let expired = Hash::edit(object).expect("only hashes have field timers").remove_due(deadline);
        let (next, is_empty) = (field_deadline(object), object.is_empty_collection());
        keys.update_field_timer(&key, Some(deadline), next);
        self.stats.expired_fields += expired.len() as u64;
        self.record_expiry(db, &key, &expired);
        self.signal_modified_fields(db, &key, "hexpired", expired.iter().map(|field| &**field));
        if is_empty {
            self.dbs[db].remove_at(index);
            self.notify(db, &key, Class::Generic, "del");
        }
    }
}
