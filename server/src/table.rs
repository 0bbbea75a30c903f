//! The map behind keyspaces, hashes, sets and sorted sets.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::ops::Range;
use std::sync::OnceLock;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::blob::Blob;
use crate::hash_order::HashOrder;

/// Up to this many entries are searched in line, which beats hashing and needs no second allocation.
const UNINDEXED: usize = 8;

/// A map whose entries lie densely in insertion order, so that iteration is the same on every machine
/// and a random entry is one index away.
#[derive(Clone, Debug)]
pub struct Table<V> {
    entries: Vec<(Blob, V)>,
    index: Option<Box<Index>>,
}

#[derive(Clone, Debug)]
struct Index {
    positions: HashTable<u32>,
    /// Made by the first SCAN that needs it, and kept up to date until the index is rebuilt.
    hash_order: OnceLock<HashOrder>,
}

impl Index {
    fn remove_key(&mut self, key: &[u8], position: usize) {
        if let Ok(entry) = self.positions.find_entry(hash(key), |&index| index as usize == position) {
            entry.remove();
        }
        if let Some(order) = self.hash_order.get_mut() {
            order.remove(key);
        }
    }
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Table { entries: Vec::new(), index: None }
    }
}

impl<V: std::hash::Hash> std::hash::Hash for Table<V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.entries.hash(state);
    }
}

#[inline]
pub fn hash(key: &[u8]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    hasher.write(key);
    hasher.finish()
}

impl<V> Table<V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn position(&self, key: &[u8]) -> Option<usize> {
        match &self.index {
            None => self.entries.iter().position(|(stored, _)| **stored == *key),
            Some(index) => index
                .positions
                .find(hash(key), |&position| *self.entries[position as usize].0 == *key)
                .map(|&position| position as usize),
        }
    }

    /// Touches the memory that looking up keys with these hashes will need, and lets `touch` do so for each
    /// likely value. The slice is used as scratch.
    pub fn prefetch<T>(&self, hashes: &mut [u64], touch: impl Fn(&V) -> T) {
        let Some(index) = &self.index else { return };
        for hash in &mut *hashes {
            *hash = index.positions.find(*hash, |_| true).map_or(u64::MAX, |&position| position.into());
        }
        let found = || hashes.iter().filter_map(|&position| self.entries.get(position as usize));
        found().for_each(|(key, _)| _ = black_box(key.last().copied()));
        found().for_each(|(_, value)| _ = black_box(touch(value)));
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.position(key).is_some()
    }

    pub fn get(&self, key: &[u8]) -> Option<&V> {
        self.position(key).map(|index| &self.entries[index].1)
    }

    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut V> {
        self.position(key).map(|index| &mut self.entries[index].1)
    }

    #[inline]
    pub fn get_index(&self, position: usize) -> (&Blob, &V) {
        let (key, value) = &self.entries[position];
        (key, value)
    }

    #[inline]
    pub fn get_index_mut(&mut self, position: usize) -> &mut V {
        &mut self.entries[position].1
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Blob, &V)> + ExactSizeIterator + Clone {
        self.entries.iter().map(|(key, value)| (key, value))
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &Blob> + ExactSizeIterator + Clone {
        self.entries.iter().map(|(key, _)| key)
    }

    /// Returns the key's position, and whether it had to be added.
    #[inline]
    pub fn find_or_add(&mut self, key: &[u8], value: impl FnOnce() -> V) -> (usize, bool) {
        let end = self.entries.len();
        if self.index.as_ref().map_or(end == UNINDEXED, |index| index.positions.capacity() == end) {
            self.rebuild_index(end * 2);
        }
        if let Some(index) = &mut self.index {
            let get_key = |&position: &u32| &*self.entries[position as usize].0;
            match index.positions.entry(
                hash(key),
                |position| get_key(position) == key,
                |position| hash(get_key(position)),
            ) {
                Entry::Occupied(found) => return (*found.get() as usize, false),
                Entry::Vacant(gap) => drop(gap.insert(end as u32)),
            }
            if let Some(order) = index.hash_order.get_mut() {
                order.add(key);
            }
        } else if let Some(found) = self.position(key) {
            return (found, false);
        } else if end == 0 {
            self.entries.reserve_exact(1);
        }
        self.entries.push((key.into(), value()));
        (end, true)
    }

    pub fn get_or_default(&mut self, key: &[u8]) -> &mut V
    where
        V: Default,
    {
        let (index, _) = self.find_or_add(key, V::default);
        self.get_index_mut(index)
    }

    /// Returns the value that was replaced, if any.
    #[inline]
    pub fn insert(&mut self, key: &[u8], value: V) -> Option<V> {
        let mut value = Some(value);
        let (index, _) = self.find_or_add(key, || value.take().expect("taken once"));
        value.map(|value| std::mem::replace(self.get_index_mut(index), value))
    }

    pub fn swap_remove(&mut self, key: &[u8]) -> Option<V> {
        self.position(key).map(|index| self.swap_remove_at(index).1)
    }

    /// Removes in constant time, by moving the last entry into the gap.
    pub fn swap_remove_at(&mut self, position: usize) -> (Blob, V) {
        let removed = self.entries.swap_remove(position);
        let last = self.entries.len();
        if let Some(index) = &mut self.index {
            index.remove_key(&removed.0, position);
            if let Some((moved, _)) = self.entries.get(position) {
                *index
                    .positions
                    .find_mut(hash(moved), |&slot_index| slot_index as usize == last)
                    .expect("indexed") = position as u32;
            }
            if self.entries.capacity() > 64 && last < self.entries.capacity() / 8 {
                self.entries.shrink_to(last * 2);
                self.rebuild_index(last * 2);
            }
        }
        removed
    }

    /// Removes and keeps the order of the rest, in linear time.
    pub fn shift_remove_at(&mut self, position: usize) -> (Blob, V) {
        let removed = self.entries.remove(position);
        if let Some(index) = &mut self.index {
            index.remove_key(&removed.0, position);
            index
                .positions
                .iter_mut()
                .for_each(|slot_index| *slot_index -= u32::from(*slot_index as usize > position));
        }
        removed
    }

    /// Searches the first `len` keys, which must be in order, for the first that is not `before`.
    pub fn partition_point(&self, len: usize, before: impl Fn(&[u8]) -> bool) -> usize {
        self.entries[..len].partition_point(|(key, _)| before(key))
    }

    /// Moves the last entry to `position`, in linear time.
    pub fn move_last_to(&mut self, position: usize) {
        let last = self.entries.len() - 1;
        self.entries[position..].rotate_right(1);
        for slot_index in self.index.iter_mut().flat_map(|index| index.positions.iter_mut()) {
            *slot_index = if *slot_index as usize == last {
                position as u32
            } else {
                *slot_index + u32::from(*slot_index as usize >= position)
            };
        }
    }

    /// One step of a SCAN: the positions to report and the next cursor.
    ///
    /// The walk goes from the end to the start. Removal only ever moves an entry toward the start, so
    /// one that is present throughout cannot slip behind the cursor.
    pub fn scan(&self, cursor: u64, count: usize) -> (Range<usize>, u64) {
        let end = if cursor == 0 { self.len() } else { cursor.min(self.len() as u64) as usize };
        let start = end.saturating_sub(count);
        (start..end, start as u64)
    }

    pub fn hash_order(&self) -> Cow<'_, HashOrder> {
        let sort = || HashOrder::of(self.keys());
        match &self.index {
            Some(index) => Cow::Borrowed(index.hash_order.get_or_init(sort)),
            None => Cow::Owned(sort()),
        }
    }

    /// Walks the entries in memory order, which misses the cache far less than the index's own rehash.
    fn rebuild_index(&mut self, capacity: usize) {
        self.index = None;
        let mut positions = HashTable::with_capacity(capacity);
        for (index, (key, _)) in self.entries.iter().enumerate() {
            positions.insert_unique(hash(key), index as u32, |&index| hash(&self.entries[index as usize].0));
        }
        self.index = Some(Box::new(Index { positions, hash_order: OnceLock::new() }));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::random::Random;

    #[test]
    fn agrees_with_a_map_and_scans_every_persistent_key() {
        let (mut random, mut table, mut model) = (Random::new(1), Table::default(), BTreeMap::new());
        let (mut cursor, mut unseen) = (0, BTreeSet::new());
        for step in 0..200_000 {
            let key = Blob::of_int(random.below(600) as i64);
            let growing = step / 10_000 % 2 == 0;
            if random.below(20) < if growing { 15 } else { 1 } {
                assert_eq!(table.insert(&key, step), model.insert(key, step));
            } else if let Some(index) = table.position(&key) {
                let removed =
                    if step % 2 == 0 { table.swap_remove_at(index) } else { table.shift_remove_at(index) };
                assert_eq!(Some(removed.1), model.remove(&key));
                unseen.remove(&key);
            }
            if cursor == 0 {
                assert!(unseen.is_empty(), "the scan missed {unseen:?}");
                unseen = model.keys().cloned().collect();
            }
            let (range, next) = table.scan(cursor, 3);
            range.for_each(|index| _ = unseen.remove(table.get_index(index).0));
            cursor = next;
            assert_eq!(table.len(), model.len());
            if step % 100 == 0 {
                assert_eq!(*table.hash_order(), HashOrder::of(model.keys()));
            }
        }
    }
}
