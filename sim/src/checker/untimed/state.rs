//! A state of the untimed search.

use smallvec::SmallVec;

use super::database::DatabasePart;
use super::history::{Node, OFF};
use super::monitors::MonitorPart;
use super::redis::RedisPart;
use super::store::Id;

/// The model's processes, and then the slots for abandoned connections. A set of slots fits in a `u32`.
pub(super) const MAX_SLOTS: usize = 32;

/// Its requests may continue to fail.
pub(super) const PARTITIONED: u32 = 1;
/// It has been sent SIGTERM.
pub(super) const STOPPING: u32 = 2;
/// It is in a pause, during which more of its leases may expire.
pub(super) const PAUSED: u32 = 4;
const FLAG_BITS: u32 = 3;
const FLAG_MASK: u32 = (1 << FLAG_BITS) - 1;

/// The parts that belong to no process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SharedParts {
    pub redis: Id<RedisPart>,
    /// What a failover would return to, once the replica has stopped receiving writes.
    pub replica: Option<Id<RedisPart>>,
    pub database: Id<DatabasePart>,
    pub monitors: Id<MonitorPart>,
    pub next_input: u32,
}

#[derive(Clone, Copy)]
pub(super) struct State {
    pub shared: SharedParts,
    /// Each a node's index, above the flags.
    slots: [u32; MAX_SLOTS],
}

/// A [`State`] without its trailing unused slots.
pub(super) struct PackedState {
    shared: SharedParts,
    slots: SmallVec<[u32; 6]>,
}

impl State {
    /// A state in which no process runs.
    pub fn new(shared: SharedParts) -> Self {
        Self { shared, slots: [OFF.index() << FLAG_BITS; MAX_SLOTS] }
    }

    #[inline]
    pub fn get_node(&self, slot: usize) -> Id<Node> {
        Id::from_index(self.slots[slot] >> FLAG_BITS)
    }

    #[inline]
    pub fn set_node(&mut self, slot: usize, node: Id<Node>) {
        self.slots[slot] = node.index() << FLAG_BITS | self.get_flags(slot);
    }

    #[inline]
    pub fn get_flags(&self, slot: usize) -> u32 {
        self.slots[slot] & FLAG_MASK
    }

    #[inline]
    pub fn has_flag(&self, slot: usize, flag: u32) -> bool {
        self.slots[slot] & flag != 0
    }

    #[inline]
    pub fn set_flag(&mut self, slot: usize, flag: u32) {
        self.slots[slot] |= flag;
    }

    #[inline]
    pub fn clear_flags(&mut self, slot: usize, flags: u32) {
        self.slots[slot] &= !flags;
    }

    #[inline]
    pub fn equals(&self, other: &State, slot_count: usize) -> bool {
        self.shared == other.shared && (0..slot_count).all(|slot| self.slots[slot] == other.slots[slot])
    }

    #[inline]
    pub fn pack(&self, slot_count: usize) -> PackedState {
        let used_count =
            self.slots[..slot_count].iter().rposition(|&slot| slot != 0).map_or(0, |index| index + 1);
        PackedState { shared: self.shared, slots: SmallVec::from_slice(&self.slots[..used_count]) }
    }
}

impl PackedState {
    #[inline]
    pub fn unpack(&self) -> State {
        let mut state = State::new(self.shared);
        state.slots[..self.slots.len()].copy_from_slice(&self.slots);
        state
    }

    pub fn count_heap_bytes(&self) -> usize {
        if self.slots.spilled() { size_of_val(&self.slots[..]) } else { 0 }
    }
}
