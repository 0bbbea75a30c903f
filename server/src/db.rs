//! One database: keys, their values and their deadlines.
//!
//! The engine removes a key as soon as its time has come, so nothing here checks for expiry on access.

use std::collections::BTreeSet;

use crate::blob::Blob;
use crate::table::Table;
use crate::types::{Hash, Object, View};

const NO_TIMER: u32 = u32::MAX;

#[derive(Clone)]
pub struct Entry {
    pub object: Object,
    /// The key's index in `Db::timers`.
    timer: u32,
    /// Unix seconds of the last access, for OBJECT IDLETIME.
    pub touched: u32,
}

#[derive(Clone, Default)]
pub struct Db {
    keys: Table<Entry>,
    /// A binary min-heap of deadlines and key positions. Entries point back into it, so that
    /// cancelling a timer needs no search.
    timers: Vec<(u64, u32)>,
    /// Each hash that has fields with deadlines, under the earliest of them.
    field_timers: BTreeSet<(u64, Blob)>,
}

impl Db {
    pub fn keys(&self) -> &Table<Entry> {
        &self.keys
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&Object> {
        self.keys.get(key).map(|entry| &entry.object)
    }

    #[inline]
    pub fn entry_mut(&mut self, index: usize) -> &mut Entry {
        self.keys.get_index_mut(index)
    }

    /// Returns the key's position, and whether it had to be created.
    #[inline]
    pub fn find_or_add(&mut self, key: &[u8], object: impl FnOnce() -> Object) -> (usize, bool) {
        self.keys.find_or_add(key, || Entry { object: object(), timer: NO_TIMER, touched: 0 })
    }

    pub fn remove_at(&mut self, index: usize) -> (Blob, Object) {
        self.set_deadline(index, None);
        let (key, entry) = self.keys.swap_remove_at(index);
        if index < self.keys.len()
            && let Some(moved) = self.timers.get_mut(self.keys.get_index(index).1.timer as usize)
        {
            moved.1 = index as u32;
        }
        self.update_field_timer(&key, field_deadline(&entry.object), None);
        (key, entry.object)
    }

    pub fn deadline(&self, index: usize) -> Option<u64> {
        self.timers.get(self.keys.get_index(index).1.timer as usize).map(|&(deadline, _)| deadline)
    }

    #[inline]
    pub fn set_deadline(&mut self, index: usize, deadline: Option<u64>) {
        match (self.keys.get_index(index).1.timer, deadline) {
            (NO_TIMER, None) => {}
            (NO_TIMER, Some(deadline)) => {
                self.timers.push((deadline, index as u32));
                self.sift_timer(self.timers.len() - 1);
            }
            (slot, Some(deadline)) => {
                self.timers[slot as usize].0 = deadline;
                self.sift_timer(slot as usize);
            }
            (slot, None) => {
                self.keys.get_index_mut(index).timer = NO_TIMER;
                self.timers.swap_remove(slot as usize);
                if (slot as usize) < self.timers.len() {
                    self.sift_timer(slot as usize);
                }
                if self.timers.capacity() > 1024.max(self.timers.len() * 8) {
                    self.timers.shrink_to(self.timers.len() * 2);
                }
            }
        }
    }

    /// Moves a timer up or down to restore the heap order.
    fn sift_timer(&mut self, mut slot: usize) {
        let timer = self.timers[slot];
        while slot > 0 && self.timers[(slot - 1) / 2].0 > timer.0 {
            self.store_timer(slot, self.timers[(slot - 1) / 2]);
            slot = (slot - 1) / 2;
        }
        while let Some(child) =
            (slot * 2 + 1..self.timers.len().min(slot * 2 + 3)).min_by_key(|&index| self.timers[index].0)
            && self.timers[child].0 < timer.0
        {
            self.store_timer(slot, self.timers[child]);
            slot = child;
        }
        self.store_timer(slot, timer);
    }

    fn store_timer(&mut self, slot: usize, timer: (u64, u32)) {
        self.timers[slot] = timer;
        self.keys.get_index_mut(timer.1 as usize).timer = slot as u32;
    }

    /// The deadlines of all keys that have one, in no order.
    pub fn deadlines(&self) -> impl ExactSizeIterator<Item = u64> {
        self.timers.iter().map(|&(deadline, _)| deadline)
    }

    /// Each key that has a deadline, in no order.
    pub fn iter_key_timers(&self) -> impl Iterator<Item = (u64, &Blob)> {
        self.timers.iter().map(|&(deadline, index)| (deadline, self.keys.get_index(index as usize).0))
    }

    /// The index of the key that has the timer in `slot`. Slots are as many as [`Self::deadlines`].
    pub fn get_timer_key_index(&self, slot: usize) -> usize {
        self.timers[slot].1 as usize
    }

    /// The deadline and position of the key that expires first.
    #[inline]
    pub fn next_key_timer(&self) -> Option<(u64, usize)> {
        self.timers.first().map(|&(deadline, index)| (deadline, index as usize))
    }

    #[inline]
    pub fn field_timers(&self) -> &BTreeSet<(u64, Blob)> {
        &self.field_timers
    }

    /// Records that the earliest field deadline of the hash at `key` has changed.
    #[inline]
    pub fn update_field_timer(&mut self, key: &[u8], old: Option<u64>, new: Option<u64>) {
        if old != new {
            old.map(|deadline| self.field_timers.remove(&(deadline, key.into())));
            new.map(|deadline| self.field_timers.insert((deadline, key.into())));
        }
    }
}

#[inline]
pub fn field_deadline(object: &Object) -> Option<u64> {
    Hash::view(object)?.next_deadline()
}

/// A value kept per key of every database, such as who watches it.
#[derive(Clone)]
pub struct KeyMap<V>(Vec<Table<V>>);

impl<V> Default for KeyMap<V> {
    fn default() -> Self {
        KeyMap(Vec::new())
    }
}

impl<V: Default> KeyMap<V> {
    #[inline]
    pub fn get(&self, db: usize, key: &[u8]) -> Option<&V> {
        self.0.get(db).filter(|table| !table.is_empty())?.get(key)
    }

    pub fn entry(&mut self, db: usize, key: &[u8]) -> &mut V {
        if self.0.len() <= db {
            self.0.resize_with(db + 1, Table::default);
        }
        self.0[db].get_or_default(key)
    }

    /// Changes a key's value, and drops it if `change` says that it is now empty.
    pub fn shrink(&mut self, db: usize, key: &[u8], change: impl FnOnce(&mut V) -> bool) {
        if let Some(table) = self.0.get_mut(db)
            && let Some(index) = table.position(key)
            && change(table.get_index_mut(index))
        {
            table.swap_remove_at(index);
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = (usize, &Blob)> {
        self.0.iter().enumerate().flat_map(|(db, table)| table.keys().map(move |key| (db, key)))
    }
}
