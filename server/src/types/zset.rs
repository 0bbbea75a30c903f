//! Sorted sets.

use std::ops::Range;

use super::ranked::Ranked;
use crate::blob::Blob;
use crate::config::CompactLimits;
use crate::table::Table;

#[derive(Clone, Default)]
pub struct ZSet {
    scores: Table<f64>,
    /// Scores and positions in `scores`, ordered by score and then by member.
    order: Ranked<(f64, u32)>,
    /// Redis has left its compact form, which clients can tell from ZSCAN and from a score of -0.
    large: bool,
}

impl ZSet {
    /// Builds a set from distinct members.
    pub fn from_scores(mut scores: Table<f64>, limits: CompactLimits) -> Self {
        let large = !limits.allow(scores.len(), scores.keys().map(|member| member.len()).max().unwrap_or(0));
        if !large {
            (0..scores.len()).for_each(|index| *scores.get_index_mut(index) += 0.0);
        }
        let mut order = Ranked::default();
        (0..).zip(sorted(&scores)).for_each(|(rank, item)| order.insert(rank, item));
        ZSet { scores, order, large }
    }

    pub fn scores(&self) -> &Table<f64> {
        &self.scores
    }

    pub fn len(&self) -> usize {
        self.scores.len()
    }

    pub fn is_empty(&self) -> bool {
        self.scores.is_empty()
    }

    pub fn is_compact(&self) -> bool {
        !self.large
    }

    pub fn encoding(&self) -> &'static str {
        if self.large { "skiplist" } else { "listpack" }
    }

    pub fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.get(member).copied()
    }

    /// The rank that a member has, or would have, with this score.
    #[inline]
    pub fn rank_of(&self, score: f64, member: &[u8]) -> usize {
        self.order
            .partition_point(|&(other, index)| other < score || other == score && self.member(index) < member)
    }

    /// How many members, from the lowest, have a score that is `before` something.
    pub fn count_scores(&self, before: impl Fn(f64) -> bool) -> usize {
        self.order.partition_point(|&(score, _)| before(score))
    }

    /// As `count_scores`, for a set whose scores are all equal.
    pub fn count_members(&self, before: impl Fn(&[u8]) -> bool) -> usize {
        self.order.partition_point(|&(_, index)| before(self.member(index)))
    }

    #[inline]
    fn member(&self, index: u32) -> &[u8] {
        self.scores.get_index(index as usize).0
    }

    pub fn get_by_rank(&self, rank: usize) -> (&[u8], f64) {
        let (score, index) = self.order.get(rank);
        (self.member(index), score)
    }

    pub fn for_each<'a>(&'a self, ranks: Range<usize>, reverse: bool, mut visit: impl FnMut(&'a [u8], f64)) {
        self.order.for_each(ranks, reverse, &mut |&(score, index)| visit(self.member(index), score));
    }

    /// Notes that one command is adding this many members, from which Redis picks the form up front.
    pub fn reserve_members(&mut self, members: usize, limits: CompactLimits) {
        self.large |= !limits.allow(members, 0);
    }

    /// Redis's SORT does this to the set that it reads.
    pub fn convert_to_skiplist(&mut self) {
        self.large = true;
    }

    /// Adds a member or changes its score.
    pub fn set(&mut self, member: &[u8], score: f64, limits: CompactLimits) {
        let (index, added) = self.scores.find_or_add(member, || score);
        if added {
            self.large |= !limits.allow(self.len(), member.len());
        } else {
            self.order.remove(self.rank_of(*self.scores.get_index(index).1, member));
        }
        // Adding zero turns -0 into 0.
        let score = if self.large { score } else { score + 0.0 };
        *self.scores.get_index_mut(index) = score;
        self.order.insert(self.rank_of(score, member), (score, index as u32));
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        self.score(member).map(|score| self.remove_rank(self.rank_of(score, member))).is_some()
    }

    pub fn remove_rank(&mut self, rank: usize) -> (Blob, f64) {
        let (_, gap) = self.order.remove(rank);
        // The table is about to move its last member into the gap.
        if gap as usize != self.len() - 1 {
            let (moved, &score) = self.scores.get_index(self.len() - 1);
            self.order.replace(self.rank_of(score, moved), (score, gap));
        }
        self.scores.swap_remove_at(gap as usize)
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        if ranks.len() <= self.len() / 2 {
            return ranks.rev().for_each(|rank| drop(self.remove_rank(rank)));
        }
        let mut rest = ZSet { large: self.large, ..ZSet::default() };
        for kept in [0..ranks.start, ranks.end..self.len()] {
            self.for_each(kept, false, |member, score| {
                let (index, _) = rest.scores.find_or_add(member, || score);
                rest.order.insert(index, (score, index as u32));
            });
        }
        *self = rest;
    }
}

/// The scores and positions of a table's members, in the order of a sorted set.
pub fn sorted(scores: &Table<f64>) -> Vec<(f64, u32)> {
    let mut items: Vec<(f64, u32)> = scores.iter().map(|(_, &score)| score).zip(0..).collect();
    let member = |index: u32| scores.get_index(index as usize).0;
    items.sort_unstable_by(|a, b| {
        (a.0 + 0.0).total_cmp(&(b.0 + 0.0)).then_with(|| member(a.1).cmp(member(b.1)))
    });
    items
}
