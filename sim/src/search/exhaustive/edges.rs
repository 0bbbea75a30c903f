//! Stored transitions, and the analyses that need them: dead ends and the number of schedules.

use super::visited::StateId;
use crate::report::ScheduleCount;

/// The transitions of some states, in the order of their ids.
#[derive(Default)]
pub(super) struct EdgeBlock {
    pub first_source: u32,
    /// For each consecutive state, its number of `targets`, or [`EdgeBlock::OMITTED`].
    pub fanouts: Vec<u16>,
    pub targets: Vec<StateId>,
}

impl EdgeBlock {
    /// The fanout of a state whose transitions are not stored.
    pub const OMITTED: u16 = u16::MAX;

    /// Adds the next state. Returns false if it has too many transitions.
    #[must_use]
    pub fn push_source(&mut self, targets: impl Iterator<Item = StateId>) -> bool {
        let start = self.targets.len();
        self.targets.extend(targets);
        let fanout = (self.targets.len() - start).try_into().unwrap_or(Self::OMITTED);
        self.fanouts.push(fanout);
        fanout != Self::OMITTED
    }

    /// Each state whose transitions are stored, with their targets, in descending order.
    fn iterate_backwards(&self) -> impl Iterator<Item = (usize, &[StateId])> {
        let mut remaining = &self.targets[..];
        let stored = self.fanouts.iter().enumerate().rev().filter(|(_, fanout)| **fanout != Self::OMITTED);
        stored.map(move |(offset, &fanout)| {
            let targets;
            (remaining, targets) = remaining.split_at(remaining.len() - usize::from(fanout));
            (self.first_source as usize + offset, targets)
        })
    }
}

/// Blocks are never reallocated, so memory grows in small increments.
#[derive(Default)]
pub(super) struct EdgeList {
    blocks: Vec<EdgeBlock>,
    pub byte_count: usize,
}

impl EdgeList {
    pub fn push(&mut self, mut block: EdgeBlock) {
        if block.fanouts.iter().all(|&fanout| fanout == EdgeBlock::OMITTED) {
            return;
        }
        block.fanouts.shrink_to_fit();
        block.targets.shrink_to_fit();
        self.byte_count += size_of_val(&block) + size_of_val(&*block.fanouts) + size_of_val(&*block.targets);
        self.blocks.push(block);
    }

    fn iterate_backwards(&self) -> impl Iterator<Item = (usize, &[StateId])> {
        self.blocks.iter().rev().flat_map(EdgeBlock::iterate_backwards)
    }

    fn index_by_source(&self, id_count: usize) -> Vec<&[StateId]> {
        let mut index = vec![&[][..]; id_count];
        self.iterate_backwards().for_each(|(source, targets)| index[source] = targets);
        index
    }
}

/// The states of `pending_edges` from which no path leads to a state without pending work, in ascending order.
/// A state that was not expanded counts as having none.
pub(super) fn find_dead_ends(
    pending_edges: &EdgeList,
    id_count: usize,
) -> impl Iterator<Item = StateId> + use<> {
    let mut is_dead_end = vec![false; id_count];
    pending_edges.iterate_backwards().for_each(|(source, _)| is_dead_end[source] = true);
    // Most transitions lead to later states, so a few backward passes reach the fixed point.
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (source, targets) in pending_edges.iterate_backwards() {
            if is_dead_end[source] && targets.iter().any(|target| !is_dead_end[target.index()]) {
                is_dead_end[source] = false;
                has_changed = true;
            }
        }
    }
    (0..).zip(is_dead_end).filter(|(_, is_dead_end)| *is_dead_end).map(|(id, _)| StateId(id))
}

/// The memory for each state that [`count_schedules`] needs.
pub(super) const SCHEDULE_COUNT_BYTES: usize = 76;

/// The number of paths from the root, with at most `max_faults` faults, to a state with no free transition.
pub(super) fn count_schedules(
    free_edges: &EdgeList,
    fault_edges: &EdgeList,
    id_count: usize,
    max_faults: u32,
) -> ScheduleCount {
    let (free_targets, fault_targets) =
        (free_edges.index_by_source(id_count), fault_edges.index_by_source(id_count));
    let Some(order) = sort_topologically(&free_targets) else { return ScheduleCount::Unbounded };
    let sum = |counts: &[u128], targets: &[StateId]| {
        targets.iter().fold(0u128, |sum, target| sum.saturating_add(counts[target.index()]))
    };
    let mut counts = vec![0; id_count];
    for _ in 0..=max_faults {
        let with_fewer_faults = std::mem::replace(&mut counts, vec![0; id_count]);
        for index in order.iter().rev().map(|state| state.index()) {
            let free_count = sum(&counts, free_targets[index]).max(1);
            counts[index] = free_count.saturating_add(sum(&with_fewer_faults, fault_targets[index]));
        }
    }
    ScheduleCount::Finite(counts[StateId::ROOT.index()])
}

/// Every state before its targets, or `None` if there is a cycle.
fn sort_topologically(targets: &[&[StateId]]) -> Option<Vec<StateId>> {
    let mut in_degrees = vec![0u32; targets.len()];
    targets.iter().copied().flatten().for_each(|target| in_degrees[target.index()] += 1);
    let mut order: Vec<StateId> =
        (0..).zip(&in_degrees).filter(|(_, degree)| **degree == 0).map(|(id, _)| StateId(id)).collect();
    for position in 0..targets.len() {
        for &target in targets[order.get(position)?.index()] {
            in_degrees[target.index()] -= 1;
            order.extend((in_degrees[target.index()] == 0).then_some(target));
        }
    }
    Some(order)
}
