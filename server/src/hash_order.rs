//! An ordering of a table's keys in which adding or removing one moves no other, for SCAN to walk.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use crate::blob::Blob;

/// Ranks are from this number up to its double, and so fit a client's 32-bit integer as cursors.
pub const FIRST_RANK: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq)]
pub struct HashOrder(BTreeSet<(u64, Blob)>);

fn ranked(key: &[u8]) -> (u64, Blob) {
    (FIRST_RANK + xxh3_64(key) % FIRST_RANK, key.into())
}

impl HashOrder {
    pub fn of<'a>(keys: impl Iterator<Item = &'a Blob>) -> Self {
        HashOrder(keys.map(|key| ranked(key)).collect())
    }

    #[cold]
    pub fn add(&mut self, key: &[u8]) {
        self.0.insert(ranked(key));
    }

    #[cold]
    pub fn remove(&mut self, key: &[u8]) {
        self.0.remove(&ranked(key));
    }

    /// Visits `count` keys from the rank `cursor` on, and any that tie with the last. Returns the next rank, or 0.
    pub fn step(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8])) -> u64 {
        let mut last = 0;
        for (visited, (rank, key)) in self.0.range((cursor, Blob::default())..).enumerate() {
            if visited >= count && *rank > last {
                return *rank;
            }
            last = *rank;
            visit(key);
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_never_ends_between_keys_of_one_rank() {
        let order =
            HashOrder([(5, b"a"), (5, b"b"), (9, b"c")].map(|(rank, key)| (rank, key[..].into())).into());
        let mut seen = Vec::new();
        assert_eq!(order.step(0, 1, |key| seen.push(key[0])), 9);
        assert_eq!(order.step(9, 1, |key| seen.push(key[0])), 0);
        assert_eq!(seen, b"abc");
    }
}
