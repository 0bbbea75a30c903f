//! A hasher that keeps its input.

use std::hash::{Hash, Hasher};

/// The bytes of hashed values. Two values are treated as equal only if their bytes are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Transcript(pub Vec<u8>);

impl Transcript {
    pub fn of(value: impl Hash) -> Self {
        let mut transcript = Self::default();
        value.hash(&mut transcript);
        transcript
    }
}

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.0)
    }
}
