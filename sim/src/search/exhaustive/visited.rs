//! The visited set: each state's fingerprint, its id and its parent.

use hashbrown::HashTable;

/// Many tables, so that growing one needs little memory at once.
const SHARD_COUNT: usize = 256;

/// A state's index in the order of discovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StateId(pub u32);

impl StateId {
    /// The artificial state whose successors are the initial states.
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The fingerprint is stored in halves, so that an entry takes 12 bytes instead of 16.
struct Entry {
    high: u32,
    low: u32,
    id: StateId,
}

impl Entry {
    fn fingerprint(&self) -> u64 {
        u64::from(self.high) << 32 | u64::from(self.low)
    }
}

pub(super) struct VisitedSet {
    shards: Vec<HashTable<Entry>>,
    parents: Vec<StateId>,
}

fn get_shard_index(fingerprint: u64) -> usize {
    (fingerprint >> 40) as usize % SHARD_COUNT
}

impl VisitedSet {
    pub fn new() -> Self {
        Self { shards: (0..SHARD_COUNT).map(|_| HashTable::new()).collect(), parents: vec![StateId::ROOT] }
    }

    /// The number of states, without the root.
    pub fn count_states(&self) -> u32 {
        self.parents.len() as u32 - 1
    }

    /// The id that the next new state gets.
    pub fn get_next_id(&self) -> StateId {
        StateId(self.parents.len() as u32)
    }

    #[inline]
    pub fn find(&self, fingerprint: u64) -> Option<StateId> {
        let shard = &self.shards[get_shard_index(fingerprint)];
        shard.find(fingerprint, |entry| entry.fingerprint() == fingerprint).map(|entry| entry.id)
    }

    /// Returns the state's id. A new state gets [`Self::get_next_id`].
    #[inline]
    pub fn insert(&mut self, fingerprint: u64, parent: StateId) -> StateId {
        let next_id = self.get_next_id();
        let new_entry = Entry { high: (fingerprint >> 32) as u32, low: fingerprint as u32, id: next_id };
        let shard = &mut self.shards[get_shard_index(fingerprint)];
        let entry = shard.entry(fingerprint, |entry| entry.fingerprint() == fingerprint, Entry::fingerprint);
        let id = entry.or_insert(new_entry).get().id;
        if id == next_id {
            self.parents.push(parent);
        }
        id
    }

    /// The states from the root to `last`.
    pub fn get_path(&self, last: StateId) -> Vec<StateId> {
        let get_parent = |&state: &StateId| (state != StateId::ROOT).then(|| self.parents[state.index()]);
        let mut path: Vec<StateId> = std::iter::successors(Some(last), get_parent).collect();
        path.reverse();
        path
    }

    pub fn count_bytes(&self) -> usize {
        self.shards.iter().map(HashTable::allocation_size).sum::<usize>() + size_of_val(&*self.parents)
    }

    /// The additional memory that is needed at once if `new_state_count` more states are inserted.
    pub fn estimate_growth_bytes(&self, new_state_count: usize) -> usize {
        let will_grow =
            |shard: &&HashTable<Entry>| shard.len() + new_state_count / SHARD_COUNT > shard.capacity();
        let table_bytes: usize = self.shards.iter().filter(will_grow).map(HashTable::allocation_size).sum();
        let parents_will_grow = self.parents.len() + new_state_count > self.parents.capacity();
        table_bytes + if parents_will_grow { size_of_val(&*self.parents) } else { 0 }
    }
}
