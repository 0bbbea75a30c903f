//! One fingerprint for all the states that differ only in which equal process is which, and in the values of symbols.

use super::history::OFF;
use super::space::Space;
use super::state::{MAX_SLOTS, State};
use super::symbols::{Shape, Symbol};

#[inline]
fn mix(hash: u64, value: u64) -> u64 {
    let product = u128::from(hash.rotate_left(29) ^ value ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// Slots of one role are sorted by this.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct SlotKey {
    /// The slot's state without its symbols.
    hash: u64,
    /// The first stream id that it knows.
    first_id: u32,
    slot: u8,
}

impl Space<'_> {
    #[inline]
    pub fn compute_fingerprint(&self, state: &State, symbols: &mut Vec<Symbol>) -> u64 {
        let shared = state.shared;
        let (redis, database) = (&self.redis[shared.redis], &self.databases[shared.database]);
        let replica = shared.replica.map(|replica| &self.redis[replica].shape);
        let stored_symbols =
            redis.shape.symbols.iter().chain(replica.map_or(&[][..], |shape| &shape.symbols));
        let (mut keys, mut key_count) = ([SlotKey::default(); MAX_SLOTS], 0);
        let mut shapes = [&redis.shape; MAX_SLOTS];
        for slot in
            (0..self.count_slots()).filter(|&slot| !self.is_orphan(slot) || state.get_node(slot) != OFF)
        {
            let shape = &self.nodes[state.get_node(slot)].shape;
            let sessions =
                mix(database.session_hashes[slot], redis.slot_shapes.get(slot).map_or(0, |shape| shape.hash));
            let first_id = match shape.first_id {
                id if id == 0 || self.precision.has_id_order => id,
                id => stored_symbols
                    .clone()
                    .position(|&symbol| symbol == Symbol::Id(id))
                    .map_or(u32::MAX, |index| index as u32 + 1),
            };
            let hash = mix(shape.hash.wrapping_add(state.get_flags(slot).into()), sessions);
            keys[key_count] = SlotKey { hash, first_id, slot: slot as u8 };
            key_count += 1;
            shapes[slot] = shape;
        }
        let keys = &mut keys[..key_count];
        if self.reductions.symmetry {
            self.sort_slots(keys);
        }

        let mut hash =
            mix(mix(database.rows_hash, self.monitors[shared.monitors].hash), shared.next_input.into());
        symbols.clear();
        let mut add_part = |part_hash: u64, shape: &Shape| {
            hash = mix(hash, part_hash);
            symbols.extend(shape.symbols.iter().copied());
        };
        add_part(redis.shape.hash, &redis.shape);
        if let Some(replica) = replica {
            add_part(replica.hash, replica);
        }
        for key in keys.iter() {
            add_part(key.hash, shapes[usize::from(key.slot)]);
            if redis.session_slots != 0 {
                add_part(0, &redis.slot_shapes[usize::from(key.slot)]);
            }
        }
        if self.reductions.symmetry {
            self.add_renamed_symbols(hash, symbols, keys)
        } else {
            add_literal_symbols(hash, symbols)
        }
    }

    /// Sorts each process's children, the processes of each role, and the abandoned connections.
    #[inline]
    fn sort_slots(&self, mut keys: &mut [SlotKey]) {
        for role in &self.model.roles {
            let width = 1 + role.children.as_ref().map_or(0, |children| children.count);
            let group;
            (group, keys) = keys.split_at_mut(role.count * width);
            if width == 1 {
                group.sort_unstable();
                continue;
            }
            group.chunks_mut(width).for_each(|family| family[1..].sort_unstable());
            let get_order = |family: &[SlotKey]| {
                (
                    family.iter().fold(0, |hash, key| mix(hash, key.hash)),
                    family.iter().map(|key| key.first_id).find(|&id| id != 0),
                )
            };
            for end in (1..role.count).rev() {
                for index in 0..end {
                    let (first, second) = group[index * width..(index + 2) * width].split_at_mut(width);
                    if get_order(first) > get_order(second) {
                        first.swap_with_slice(second);
                    }
                }
            }
        }
        keys.sort_unstable();
    }

    /// A name counts as its slot's sorted position, and a token as the index of its first occurrence. So does an id,
    /// or if their order matters, as the number of earlier ids.
    #[inline]
    fn add_renamed_symbols(&self, hash: u64, symbols: &[Symbol], keys: &[SlotKey]) -> u64 {
        symbols.iter().fold(hash, |hash, &symbol| {
            let number = match symbol {
                Symbol::Name(slot) => keys.iter().position(|key| key.slot == slot).unwrap_or(0),
                Symbol::Id(id) if self.precision.has_id_order => {
                    symbols.iter().filter(|other| matches!(other, Symbol::Id(other) if *other < id)).count()
                }
                _ => symbols.iter().position(|&other| other == symbol).unwrap_or(0),
            };
            mix(hash, number as u64)
        })
    }
}

fn add_literal_symbols(hash: u64, symbols: &[Symbol]) -> u64 {
    symbols.iter().fold(hash, |hash, &symbol| match symbol {
        Symbol::Name(number) | Symbol::Token(number) => mix(hash, number.into()),
        Symbol::Id(id) => mix(hash, id.into()),
    })
}
