//! Seeded randomness, and the sampling that SRANDMEMBER and its relatives share.

use std::collections::BTreeMap;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

use crate::error::{CommandError, CommandResult};
use crate::limits::MAX_SAMPLE_BYTES;
use crate::reply::Reply;

#[derive(Clone, Debug)]
pub struct Random(SplitMix64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Random(SplitMix64::seed_from_u64(seed))
    }

    pub fn next_u64(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.next_u64()) * bound as u128) >> 64) as usize
    }

    /// Replies with an array of picks from `len` items, each written as `width` elements.
    /// A positive `count` picks distinct items, and a negative one may repeat them.
    pub fn reply_sample(
        &mut self,
        out: &mut Reply,
        (len, count, width): (usize, i64, usize),
        mut write: impl FnMut(&mut Reply, usize),
    ) -> CommandResult {
        const TOO_LARGE: CommandError =
            CommandError::new("ERR the reply would be larger than redouble's limit of 512 MB");
        const SMALLEST_ELEMENT: usize = "$0\r\n\r\n".len();
        let pick_count = count.unsigned_abs() as usize;
        if count < 0 && len > 0 {
            if pick_count > MAX_SAMPLE_BYTES / SMALLEST_ELEMENT {
                return Err(TOO_LARGE);
            }
            let limit = out.len() + MAX_SAMPLE_BYTES;
            out.array(pick_count * width);
            for _ in 0..pick_count {
                write(out, self.below(len));
                if out.len() > limit {
                    return Err(TOO_LARGE);
                }
            }
        } else if pick_count >= len {
            out.array(len * width);
            (0..len).for_each(|index| write(out, index));
        } else {
            // A Fisher-Yates shuffle that stores only the positions it has disturbed.
            let mut moved = BTreeMap::new();
            out.array(pick_count * width);
            for last in (len - pick_count..len).rev() {
                let pick = self.below(last + 1);
                let replacement = moved.remove(&last).unwrap_or(last);
                write(
                    out,
                    if pick == last { replacement } else { moved.insert(pick, replacement).unwrap_or(pick) },
                );
            }
        }
        Ok(())
    }
}
