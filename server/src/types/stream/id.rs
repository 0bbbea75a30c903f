//! The IDs of stream entries.

use std::fmt;

use crate::reply::Reply;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(u128);

impl StreamId {
    pub const ZERO: Self = StreamId(0);
    pub const MAX: Self = StreamId(u128::MAX);

    pub fn new(millis: u64, sequence: u64) -> Self {
        StreamId(u128::from(millis) << 64 | u128::from(sequence))
    }

    pub fn millis(self) -> u64 {
        (self.0 >> 64) as u64
    }

    pub fn sequence(self) -> u64 {
        self.0 as u64
    }

    pub fn to_be_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    pub fn from_be_bytes(bytes: &[u8]) -> Option<Self> {
        Some(StreamId(u128::from_be_bytes(bytes.try_into().ok()?)))
    }

    pub fn next(self) -> Option<Self> {
        self.0.checked_add(1).map(StreamId)
    }

    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(StreamId)
    }

    /// Writes the ID as a bulk string.
    pub fn reply(self, out: &mut Reply) {
        let (mut millis, mut sequence) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (millis, sequence) =
            (millis.format(self.millis()).as_bytes(), sequence.format(self.sequence()).as_bytes());
        let mut text = [b'-'; 41];
        text[..millis.len()].copy_from_slice(millis);
        text[millis.len() + 1..][..sequence.len()].copy_from_slice(sequence);
        out.bulk(&text[..millis.len() + 1 + sequence.len()]);
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.millis(), self.sequence())
    }
}
