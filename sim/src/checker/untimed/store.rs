//! Gives each distinct part of a state one id, on which all threads agree.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::Index;
#[cfg(not(redouble_loom))]
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[cfg(redouble_loom)]
use loom::sync::Mutex;
use xxhash_rust::xxh3::xxh3_128;

/// The id of a value in a [`Store`].
pub(super) struct Id<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    /// The id of the value that was stored after `index` others.
    #[inline]
    pub const fn from_index(index: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index), PhantomData)
    }

    #[inline]
    pub fn index(self) -> u32 {
        self.0.get() - 1
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> Hash for Id<T> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

/// Values that are stored once and never removed. Reading one takes no lock.
pub(super) struct Store<T> {
    ids: Mutex<foldhash::HashMap<u128, Id<T>>>,
    values: boxcar::Vec<T>,
    byte_count: AtomicUsize,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            ids: Mutex::new(Default::default()),
            values: boxcar::Vec::new(),
            byte_count: AtomicUsize::new(0),
        }
    }
}

impl<T> Store<T> {
    /// The id of the value that `key` describes. If it is new, `create` gives it and its size on the heap.
    pub fn intern(&self, key: &[u8], create: impl FnOnce() -> (T, usize)) -> Id<T> {
        let (key, lock_ids) = (xxh3_128(key), || self.ids.lock().expect("no thread panics with the lock"));
        if let Some(&id) = lock_ids().get(&key) {
            return id;
        }
        // Creating a value is slow, so it is done without the lock, and discarded if another thread was first.
        let (value, heap_bytes) = create();
        *lock_ids().entry(key).or_insert_with(|| {
            self.byte_count.fetch_add(size_of::<T>() + heap_bytes + 64, Relaxed);
            Id::from_index(self.values.push(value) as u32)
        })
    }

    pub fn count_bytes(&self) -> usize {
        self.byte_count.load(Relaxed)
    }
}

impl<T> Index<Id<T>> for Store<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id<T>) -> &T {
        &self.values[id.index() as usize]
    }
}

#[cfg(all(test, redouble_loom))]
mod loom_tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn loom_threads_agree_on_each_id() {
        loom::model(|| {
            let store = Arc::new(Store::default());
            let intern = |store: &Store<u8>, key: u8| {
                let id = store.intern(&[key], || (key, 0));
                assert_eq!(store[id], key);
                id.index()
            };
            let shared = store.clone();
            let other = loom::thread::spawn(move || (intern(&shared, 1), intern(&shared, 2)));
            let (two, one) = (intern(&store, 2), intern(&store, 1));
            assert_eq!(other.join().unwrap(), (one, two));
            assert_eq!((one + two, store.values.count()), (1, 2));
        });
    }
}
