//! Expands blocks of states against a read-only visited set.

use super::edges::EdgeBlock;
use super::visited::{StateId, VisitedSet};
use super::{Cost, ExhaustiveSearch, StopReason, Successors, TransitionSystem};

/// States with consecutive ids. The root has no state.
pub(super) struct Block<State> {
    pub first_id: StateId,
    pub states: Vec<State>,
    pub byte_count: usize,
}

/// Blocks that are expanded before any result is merged.
pub(super) struct Batch<'a, State> {
    pub search: &'a ExhaustiveSearch,
    pub visited: &'a VisitedSet,
    pub blocks: &'a [Block<State>],
    pub cost: Cost,
    /// The first state that needs the current number of faults.
    pub layer_start: StateId,
}

/// Marks a target as an index into [`Chunk::new_states`].
const NEW_STATE_BIT: u32 = 1 << 31;

pub(super) struct NewState<State> {
    pub fingerprint: u64,
    pub parent: StateId,
    pub state: State,
}

/// The result of expanding one block.
pub(super) struct Chunk<State, Error> {
    /// The successors that the visited set lacked, without duplicates.
    pub new_states: Vec<NewState<State>>,
    /// The fair transitions of the states with pending work.
    pub pending_edges: EdgeBlock,
    /// Every transition, if schedules are counted.
    pub all_edges: EdgeBlock,
    /// Each kind of violation with the state from which a transition caused it.
    pub violations: Vec<(StateId, String)>,
    pub outcomes: Vec<u64>,
    pub transition_count: u64,
    /// Why only the first states of the block were expanded.
    pub stop_reason: Option<StopReason<Error>>,
}

/// Replaces the provisional targets in `edges` by the ids that the chunk's new states got.
pub(super) fn resolve_targets(mut edges: EdgeBlock, new_ids: &[StateId]) -> EdgeBlock {
    for target in edges.targets.iter_mut().filter(|target| target.0 & NEW_STATE_BIT != 0) {
        *target = new_ids[(target.0 ^ NEW_STATE_BIT) as usize];
    }
    edges
}

struct Source {
    /// The end of its range in `Successors::transitions`.
    transitions_end: usize,
    has_pending_work: bool,
}

impl<State> Batch<'_, State> {
    pub fn expand_block<S: TransitionSystem<State = State>>(
        &self,
        system: &mut S,
        index: usize,
    ) -> Chunk<State, S::Error> {
        let block = &self.blocks[index];
        self.expand_states(block.first_id, block.states.len(), |offset, successors| {
            system.expand(&block.states[offset], self.cost, successors)
        })
    }

    /// Calls `expand` with each offset below `state_count`, and looks the successors up.
    pub fn expand_states<Action, Error>(
        &self,
        first_id: StateId,
        state_count: usize,
        mut expand: impl FnMut(usize, &mut Successors<State, Action>) -> Result<(), Error>,
    ) -> Chunk<State, Error> {
        let create_edges = || EdgeBlock { first_source: first_id.0, ..EdgeBlock::default() };
        let mut chunk = Chunk {
            new_states: Vec::new(),
            pending_edges: create_edges(),
            all_edges: create_edges(),
            violations: Vec::new(),
            outcomes: Vec::new(),
            transition_count: 0,
            stop_reason: None,
        };
        let mut successors = Successors::new(None);
        successors.transitions.reserve(6 * state_count);
        let mut sources = Vec::with_capacity(state_count);
        for offset in 0..state_count {
            let result = self.search.check_time();
            if let Err(reason) =
                result.and_then(|()| expand(offset, &mut successors).map_err(StopReason::System))
            {
                chunk.stop_reason = Some(reason);
                break;
            }
            let id = StateId(first_id.0 + offset as u32);
            chunk.violations.extend(successors.violations.drain(..).map(|kind| (id, kind)));
            let has_pending_work =
                std::mem::take(&mut successors.has_pending_work) && self.cost == Cost::Free;
            sources.push(Source { transitions_end: successors.transitions.len(), has_pending_work });
        }
        chunk.outcomes = std::mem::take(&mut successors.outcomes);
        chunk.outcomes.sort_unstable();
        chunk.outcomes.dedup();
        self.look_up_successors(first_id, &sources, successors, &mut chunk);
        chunk
    }

    fn look_up_successors<Action, Error>(
        &self,
        first_id: StateId,
        sources: &[Source],
        successors: Successors<State, Action>,
        chunk: &mut Chunk<State, Error>,
    ) {
        // Each look-up misses the cache. In a loop of their own, the processor overlaps them.
        let known_ids: Vec<Option<StateId>> = successors
            .transitions
            .iter()
            .map(|transition| self.visited.find(transition.fingerprint))
            .collect();
        let mut new_ids =
            foldhash::HashMap::with_capacity_and_hasher(known_ids.len() / 2, Default::default());
        let mut transitions = successors.transitions.into_iter().zip(known_ids);
        let mut targets = Vec::new();
        for (source, parent) in sources.iter().zip((first_id.0..).map(StateId)) {
            targets.clear();
            for (transition, known_id) in
                transitions.by_ref().take(source.transitions_end - chunk.transition_count as usize)
            {
                let fingerprint = transition.fingerprint;
                let add_new_state = || {
                    chunk.new_states.push(NewState { fingerprint, parent, state: transition.state });
                    StateId(NEW_STATE_BIT | (chunk.new_states.len() as u32 - 1))
                };
                let target =
                    known_id.unwrap_or_else(|| *new_ids.entry(fingerprint).or_insert_with(add_new_state));
                targets.push((target, transition.is_fair));
            }
            chunk.transition_count = source.transitions_end as u64;
            let mut is_stored = true;
            // A state with fewer faults is either no dead end, or is reported itself.
            let reaches_earlier_layer =
                targets.iter().any(|&(target, is_fair)| is_fair && target < self.layer_start);
            if source.has_pending_work && !reaches_earlier_layer {
                let fair_targets = targets.iter().filter(|(_, is_fair)| *is_fair).map(|(target, _)| *target);
                is_stored &= chunk.pending_edges.push_source(fair_targets);
            } else {
                chunk.pending_edges.fanouts.push(EdgeBlock::OMITTED);
            }
            if self.search.counts_schedules {
                is_stored &= chunk.all_edges.push_source(targets.iter().map(|(target, _)| *target));
            }
            if !is_stored {
                (chunk.pending_edges, chunk.all_edges) = Default::default();
                chunk.stop_reason = Some(StopReason::FanoutLimit);
                return;
            }
        }
    }
}
