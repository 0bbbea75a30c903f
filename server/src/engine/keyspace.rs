//! How handlers read and change keys, with the updates to watches, blocked clients and notifications that go with that.

use super::{Class, Context, Engine};
use crate::db::{Db, field_deadline};
use crate::deployment::node::Message;
use crate::error::{CommandResult, WRONG_TYPE};
use crate::types::{Edit, Kind, Object, View};

impl Context<'_> {
    #[inline]
    pub fn keyspace(&self) -> &Db {
        &self.engine.dbs[self.db]
    }

    /// Looks a key up for writing, which marks it as used. Its position holds until a key is removed.
    #[inline]
    pub fn lookup_for_write(&mut self, key: &[u8]) -> Option<usize> {
        self.find(key).inspect(|&index| self.touch(index))
    }

    #[inline]
    fn find(&mut self, key: &[u8]) -> Option<usize> {
        let keys = self.engine.dbs[self.db].keys();
        if self.position >= keys.len() || **keys.get_index(self.position).0 != *key {
            self.position = keys.position(key)?;
        }
        Some(self.position)
    }

    /// Looks a key up for reading, which marks it as used and counts as a hit or a miss.
    #[inline]
    pub fn lookup_for_read(&mut self, key: &[u8]) -> Option<usize> {
        self.lookup_without_touch(key).inspect(|&index| self.touch(index))
    }

    /// Counts a hit or a miss, but not as a use of the key.
    #[inline]
    pub fn lookup_without_touch(&mut self, key: &[u8]) -> Option<usize> {
        let found = self.keyspace().keys().position(key);
        if let Some(index) = found {
            self.engine.stats.hits += 1;
            self.position = index;
        } else {
            self.engine.stats.misses += 1;
            self.notify(key, Class::KeyMiss, "keymiss");
        }
        found
    }

    #[inline]
    fn touch(&mut self, index: usize) {
        if !self.client().no_touch {
            self.mark_used(index);
        }
    }

    /// Resets a key's idle time, even under CLIENT NO-TOUCH.
    #[inline]
    pub fn mark_used(&mut self, index: usize) {
        self.engine.dbs[self.db].entry_mut(index).touched = (self.now() / 1000) as u32;
    }

    #[inline]
    pub fn get_object_mut(&mut self, index: usize) -> &mut Object {
        &mut self.engine.dbs[self.db].entry_mut(index).object
    }

    /// Reads a key, counting a hit or a miss. Strings are `[u8]`.
    #[inline]
    pub fn get<T: View + ?Sized>(&mut self, key: &[u8]) -> CommandResult<Option<&T>> {
        self.lookup_for_read(key)
            .map(|index| T::view(self.get_object_mut(index)).ok_or(WRONG_TYPE))
            .transpose()
    }

    /// Reads a key before writing it. That is a use of the key, but neither a hit nor a miss.
    #[inline]
    pub fn get_for_write<T: View + ?Sized>(&mut self, key: &[u8]) -> CommandResult<Option<&T>> {
        self.lookup_for_write(key)
            .map(|index| T::view(self.get_object_mut(index)).ok_or(WRONG_TYPE))
            .transpose()
    }

    /// Reads a key without side effects, so several can be held at once.
    #[inline]
    pub fn peek<T: View + ?Sized>(&self, key: &[u8]) -> CommandResult<Option<&T>> {
        self.keyspace().get(key).map(|object| T::view(object).ok_or(WRONG_TYPE)).transpose()
    }

    /// Follow a change with [`modified`](Self::modified).
    #[inline]
    pub fn get_mut<T: Edit>(&mut self, key: &[u8]) -> CommandResult<Option<&mut T>> {
        self.lookup_for_write(key)
            .map(|index| T::edit(self.get_object_mut(index)).ok_or(WRONG_TYPE))
            .transpose()
    }

    /// Check the arguments first: a collection created here must not be left empty.
    #[inline]
    pub fn get_or_create<T: Edit>(&mut self, key: &[u8]) -> CommandResult<&mut T> {
        let (index, _) = self.find_or_add(key, || T::default().wrap());
        T::edit(self.get_object_mut(index)).ok_or(WRONG_TYPE)
    }

    /// Returns the key's position, and whether it had to be created.
    #[inline]
    pub fn find_or_add(&mut self, key: &[u8], object: impl FnOnce() -> Object) -> (usize, bool) {
        let (index, created) = self.engine.dbs[self.db].find_or_add(key, object);
        self.position = index;
        if created {
            self.mark_used(index);
            self.wake_blocked(key);
            self.notify(key, Class::New, "new");
        } else {
            self.touch(index);
        }
        (index, created)
    }

    /// Stores a value whatever the key held, with a new deadline or none. Follow it with `modified`.
    #[inline]
    pub fn put(&mut self, key: &[u8], object: Object, deadline: Option<u64>) {
        let (index, created) = self.find_or_add(key, || Object::Str(Default::default()));
        let (kind, next_field_deadline) = (object.kind(), field_deadline(&object));
        let old = std::mem::replace(self.get_object_mut(index), object);
        let db = &mut self.engine.dbs[self.db];
        db.set_deadline(index, deadline);
        db.update_field_timer(key, field_deadline(&old), next_field_deadline);
        if old.kind() == Kind::Stream {
            self.engine.blocking.mark_replaced(self.db, key);
        }
        if !created {
            self.notify_overwritten(key, old.kind() != kind);
        }
    }

    #[inline]
    pub fn notify_overwritten(&mut self, key: &[u8], type_changed: bool) {
        self.notify(key, Class::Overwritten, "overwritten");
        if type_changed {
            self.notify(key, Class::TypeChanged, "type_changed");
        }
    }

    /// Stores the result of a command such as SUNIONSTORE, or deletes the key if the result is empty.
    pub fn store(&mut self, key: &[u8], result: Object, class: Class, event: &str) {
        if result.is_empty_collection() {
            self.delete(key);
        } else {
            self.put(key, result, None);
            self.mark_modified(key, class, event);
        }
    }

    /// Deletes a key and signals the change. Returns whether it existed.
    pub fn delete(&mut self, key: &[u8]) -> bool {
        let Some(index) = self.find(key) else { return false };
        self.engine.dbs[self.db].remove_at(index);
        self.engine.signal_modified_key(self.db, key, Class::Generic, "del");
        true
    }

    pub fn set_deadline(&mut self, index: usize, deadline: Option<u64>) {
        self.engine.dbs[self.db].set_deadline(index, deadline);
    }

    /// Invalidates watches, wakes blocked clients, sends the keyspace event, and deletes an emptied collection.
    #[inline]
    pub fn mark_modified(&mut self, key: &[u8], class: Class, event: &str) {
        self.engine.signal_modified_key(self.db, key, class, event);
        if !matches!(class, Class::String | Class::Stream) {
            self.delete_if_empty(key);
        }
    }

    /// As `modified`, for a hash, with the fields that changed.
    #[inline]
    pub fn mark_fields_modified<'f>(
        &mut self,
        key: &[u8],
        event: &str,
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) {
        self.engine.signal_modified_fields(self.db, key, event, fields);
        self.delete_if_empty(key);
    }

    #[inline]
    pub fn delete_if_empty(&mut self, key: &[u8]) {
        if let Some(index) = self
            .find(key)
            .filter(|&index| self.keyspace().keys().get_index(index).1.object.is_empty_collection())
        {
            self.engine.dbs[self.db].remove_at(index);
            self.notify(key, Class::Generic, "del");
        }
    }

    /// Sends a keyspace event and nothing else.
    #[inline]
    pub fn notify(&mut self, key: &[u8], class: Class, event: &str) {
        self.engine.notify(self.db, key, class, event);
    }

    /// Records a change that Redis hides from WATCH, such as one to a consumer group.
    #[inline]
    pub fn mark_changed_without_event(&mut self, key: &[u8]) {
        self.engine.changes += 1;
        self.engine.record_write(self.db, key);
    }

    pub fn mark_functions_changed(&mut self) {
        self.engine.changes += 1;
    }

    /// Runs the commands that are blocked on `key` again, once this one is over.
    pub fn wake_blocked(&mut self, key: &[u8]) {
        self.engine.blocking.mark_ready(self.db, key);
    }
}

impl Engine {
    #[inline]
    pub(crate) fn signal_modified_key(&mut self, db: usize, key: &[u8], class: Class, event: &str) {
        self.changes += 1;
        self.record_write(db, key);
        self.tell_replicas(|| Message::KeyModified { db, key: key.into(), class, event: event.into() });
        self.invalidate_reads(db, key);
        // As in Redis, a list or sorted set wakes others only as a new key, and so not when stored over an old one.
        // A new deadline gives blocked readers nothing, and running them again would mark consumers as seen.
        if matches!(class, Class::Stream | Class::Expired | Class::Generic)
            && !matches!(event, "expire" | "persist")
        {
            self.blocking.mark_ready(db, key);
        }
        self.notify(db, key, class, event);
    }

    #[inline]
    pub(crate) fn signal_modified_fields<'f>(
        &mut self,
        db: usize,
        key: &[u8],
        event: &str,
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) {
        self.signal_modified_key(db, key, Class::Hash, event);
        let records_deadlines = event == "hexpire" && self.access_log.is_some();
        if records_deadlines || self.config.notify.has_subkey_events() {
            let fields = Vec::from_iter(fields);
            if records_deadlines {
                fields.iter().for_each(|field| self.record_deadline(db, key, Some(field)));
            }
            if self.config.notify.has_subkey_events() {
                self.publish_fields(db, key, event.as_bytes(), &fields);
            }
        }
    }

    /// Invalidates a key for the transactions that watch it and the clients that cache it.
    #[inline]
    pub(crate) fn invalidate_reads(&mut self, db: usize, key: &[u8]) {
        self.invalidate_watches(db, key);
        if self.tracked.is_some() {
            self.invalidate(key);
        }
    }

    /// Invalidates watches and wakes blocked clients for keys that are replaced in bulk.
    pub(crate) fn signal_replaced_keys(&mut self, affected: impl Fn(&Engine, usize, &[u8]) -> bool) {
        self.changes += 1;
        self.record_replaced_keys(&affected);
        self.tell_replicas(|| Message::DataReplaced);
        // The next command estimates every key anew.
        self.memory = None;
        let known = self.watchers.keys().chain(self.blocking.waiters.keys());
        let keys: Vec<_> =
            known.filter(|(db, key)| affected(self, *db, key)).map(|(db, key)| (db, key.clone())).collect();
        for (db, key) in keys {
            // Unlike a write, this leaves the watches in place, as CLIENT LIST shows.
            for &id in self.watchers.get(db, &key).into_iter().flatten() {
                self.clients[id].is_watch_invalidated = true;
            }
            self.blocking.mark_ready(db, &key);
        }
    }
}
