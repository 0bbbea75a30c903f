//! The search loop: fault layers, levels, limits and counterexamples.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::edges::{EdgeList, SCHEDULE_COUNT_BYTES, count_schedules, find_dead_ends};
use super::expansion::{Batch, Block, Chunk, resolve_targets};
use super::system::Labels;
use super::visited::{StateId, VisitedSet};
use super::{Cost, ExhaustiveSearch, Exploration, Progress, StopReason, Successors, TransitionSystem};

const MAX_BLOCK_STATES: usize = 256;
const MAX_BATCH_BLOCKS: usize = 256;
/// A batch that takes longer is halved, so that progress is reported often.
const BATCH_DURATION: Duration = Duration::from_millis(200);
/// A batch is halved if it takes more than this fraction of the memory limit.
const BATCH_MEMORY_DIVISOR: usize = 64;

/// The states that are first reached with the same number of faults and transitions.
type Level<State> = Vec<Block<State>>;

type StopResult<T, S> = Result<T, StopReason<<S as TransitionSystem>::Error>>;

pub(super) trait ExpandBatch<S: TransitionSystem>:
    Fn(&mut [S], &Batch<S::State>) -> Vec<Chunk<S::State, S::Error>>
{
}

impl<S: TransitionSystem, F> ExpandBatch<S> for F where
    F: Fn(&mut [S], &Batch<S::State>) -> Vec<Chunk<S::State, S::Error>>
{
}

pub(super) struct Driver<'a, S: TransitionSystem> {
    search: &'a ExhaustiveSearch,
    systems: &'a mut [S],
    visited: VisitedSet,
    pending_edges: EdgeList,
    free_edges: EdgeList,
    fault_edges: EdgeList,
    /// The first state of each number of faults.
    layer_starts: Vec<StateId>,
    /// The paths that were tried for each kind of violation in the current layer.
    confirmation_counts: BTreeMap<String, usize>,
    /// The number of states at which the search stops because it has a counterexample.
    violation_state_limit: u32,
    frontier_bytes: usize,
    /// How many states are expanded between two checks of the limits.
    batch_size: usize,
    checkpoint: Checkpoint,
    result: Exploration<S::Error>,
}

/// The latest check of the limits.
struct Checkpoint {
    time: Instant,
    estimated_bytes: usize,
    /// The number of states expanded since then.
    expanded_count: usize,
}

/// The result of expanding the last state of a path again.
struct RebuiltPath<Action> {
    actions: Vec<Action>,
    violations: Vec<(String, Action)>,
    pending_kinds: Vec<String>,
}

impl<'a, S: TransitionSystem> Driver<'a, S> {
    pub fn new(search: &'a ExhaustiveSearch, systems: &'a mut [S]) -> Self {
        Self {
            search,
            systems,
            visited: VisitedSet::new(),
            pending_edges: EdgeList::default(),
            free_edges: EdgeList::default(),
            fault_edges: EdgeList::default(),
            layer_starts: vec![StateId::ROOT],
            confirmation_counts: BTreeMap::new(),
            violation_state_limit: u32::MAX,
            frontier_bytes: 0,
            batch_size: 1,
            checkpoint: Checkpoint { time: Instant::now(), estimated_bytes: 0, expanded_count: 0 },
            result: Exploration::default(),
        }
    }

    pub fn run(
        mut self,
        expand_batch: impl ExpandBatch<S>,
        mut progress: impl FnMut(Progress),
    ) -> Exploration<S::Error> {
        let mut stop_reason = self.search_layers(&expand_batch, &mut progress).err();
        self.measure_memory(self.estimate_bytes());
        if !matches!(stop_reason, Some(StopReason::System(_))) {
            stop_reason = self.confirm_dead_ends().err().or(stop_reason);
        }
        if self.search.counts_schedules && stop_reason.is_none() {
            let id_count = self.visited.get_next_id().index();
            self.result.schedule_count =
                Some(count_schedules(&self.free_edges, &self.fault_edges, id_count, self.search.max_faults));
        }
        Exploration { state_count: self.visited.count_states().into(), stop_reason, ..self.result }
    }

    fn search_layers(
        &mut self,
        expand_batch: &impl ExpandBatch<S>,
        progress: &mut impl FnMut(Progress),
    ) -> StopResult<(), S> {
        let root = Batch {
            search: self.search,
            visited: &self.visited,
            blocks: &[],
            cost: Cost::Free,
            layer_start: StateId::ROOT,
        };
        let chunk = root.expand_states(StateId::ROOT, 1, |_, successors| self.systems[0].start(successors));
        let mut level = Level::new();
        self.merge_chunk(chunk, Cost::Free, &mut level)?;

        let mut layer = Vec::new();
        for fault_count in 0..=self.search.max_faults {
            let initial_level = std::mem::take(&mut level);
            layer = if self.search.is_depth_first {
                self.search_depth_first(initial_level, layer, expand_batch, progress)?
            } else {
                self.search_breadth_first(initial_level, layer, expand_batch, progress)?
            };
            if layer.is_empty() {
                break;
            }
            self.result.faults_covered = Some(fault_count);
            self.layer_starts.push(self.visited.get_next_id());
            self.confirmation_counts.clear();
        }
        self.result.faults_covered = Some(self.search.max_faults);
        Ok(())
    }

    /// Visits the states that follow `level`, or follow `previous_layer` after one fault. Returns them if the
    /// budget allows another fault.
    fn search_breadth_first(
        &mut self,
        mut level: Level<S::State>,
        previous_layer: Vec<Level<S::State>>,
        expand_batch: &impl ExpandBatch<S>,
        progress: &mut impl FnMut(Progress),
    ) -> StopResult<Vec<Level<S::State>>, S> {
        let mut layer = Vec::new();
        // A level of the previous layer is expanded with a fault together with the level of the same depth.
        let mut previous_levels = previous_layer.into_iter();
        while !level.is_empty() || previous_levels.len() > 0 {
            let mut next_level = Level::new();
            self.expand_level(&level, Cost::Free, &mut next_level, expand_batch, progress)?;
            if let Some(previous_level) = previous_levels.next() {
                self.expand_level(&previous_level, Cost::Fault, &mut next_level, expand_batch, progress)?;
                self.release_level(previous_level);
            }
            self.complete_level(std::mem::replace(&mut level, next_level), &mut layer);
        }
        Ok(layer)
    }

    /// Like [`Self::search_breadth_first`]. Each block has one state.
    fn search_depth_first(
        &mut self,
        mut stack: Level<S::State>,
        previous_layer: Vec<Level<S::State>>,
        expand_batch: &impl ExpandBatch<S>,
        progress: &mut impl FnMut(Progress),
    ) -> StopResult<Vec<Level<S::State>>, S> {
        let mut layer = Vec::new();
        let mut previous_blocks = previous_layer.into_iter().flatten();
        stack.reverse();
        while let Some((block, cost)) = stack
            .pop()
            .map(|block| (block, Cost::Free))
            .or_else(|| Some((previous_blocks.next()?, Cost::Fault)))
        {
            let (level, mut successors) = (vec![block], Level::new());
            self.expand_level(&level, cost, &mut successors, expand_batch, progress)?;
            stack.extend(successors.into_iter().rev());
            match cost {
                Cost::Free => self.complete_level(level, &mut layer),
                Cost::Fault => self.release_level(level),
            }
        }
        Ok(layer)
    }

    /// Keeps `level` in `layer` if its states can have another fault.
    fn complete_level(&mut self, level: Level<S::State>, layer: &mut Vec<Level<S::State>>) {
        let has_fault_budget = self.layer_starts.len() <= self.search.max_faults as usize;
        if has_fault_budget && !(level.is_empty() && layer.is_empty()) {
            layer.push(level);
        } else {
            self.release_level(level);
        }
    }

    fn release_level(&mut self, level: Level<S::State>) {
        self.frontier_bytes -= level.iter().map(|block| block.byte_count).sum::<usize>();
    }

    fn expand_level(
        &mut self,
        mut blocks: &[Block<S::State>],
        cost: Cost,
        next_level: &mut Level<S::State>,
        expand_batch: &impl ExpandBatch<S>,
        progress: &mut impl FnMut(Progress),
    ) -> StopResult<(), S> {
        while !blocks.is_empty() {
            let (mut block_count, mut state_count) = (0, 0);
            while block_count < blocks.len() && state_count < self.batch_size {
                state_count += blocks[block_count].states.len();
                block_count += 1;
            }
            let batch = Batch {
                search: self.search,
                visited: &self.visited,
                blocks: &blocks[..block_count],
                cost,
                layer_start: self.layer_starts[self.layer_starts.len() - 1],
            };
            blocks = &blocks[block_count..];
            for chunk in expand_batch(self.systems, &batch) {
                self.merge_chunk(chunk, cost, next_level)?;
            }
            self.checkpoint.expanded_count += state_count;
            if self.checkpoint.expanded_count >= self.batch_size
                || self.checkpoint.time.elapsed() > BATCH_DURATION
            {
                let fault_count = self.layer_starts.len() as u32 - 1;
                progress(Progress { state_count: self.visited.count_states().into(), fault_count });
                self.end_batch()?;
            }
        }
        Ok(())
    }

    /// Adapts the size of the next batch, and checks the memory limit.
    fn end_batch(&mut self) -> StopResult<(), S> {
        let estimated_bytes = self.estimate_bytes();
        let added_bytes = estimated_bytes.saturating_sub(self.checkpoint.estimated_bytes);
        let is_too_large = self.checkpoint.time.elapsed() > BATCH_DURATION
            || added_bytes > self.search.max_bytes / BATCH_MEMORY_DIVISOR;
        self.batch_size = if is_too_large {
            self.batch_size.div_ceil(2)
        } else {
            (2 * self.batch_size).min(MAX_BATCH_BLOCKS * MAX_BLOCK_STATES)
        };
        self.checkpoint = Checkpoint { time: Instant::now(), estimated_bytes, expanded_count: 0 };
        self.check_memory(estimated_bytes)
    }

    fn merge_chunk(
        &mut self,
        chunk: Chunk<S::State, S::Error>,
        cost: Cost,
        next_level: &mut Level<S::State>,
    ) -> StopResult<(), S> {
        let mut new_ids = Vec::with_capacity(chunk.new_states.len());
        for new_state in chunk.new_states {
            let next_id = self.visited.get_next_id();
            new_ids.push(self.visited.insert(new_state.fingerprint, new_state.parent));
            if self.visited.get_next_id() != next_id {
                self.push_to_level(next_level, next_id, new_state.state);
            }
        }
        self.pending_edges.push(resolve_targets(chunk.pending_edges, &new_ids));
        let all_edges = if cost == Cost::Free { &mut self.free_edges } else { &mut self.fault_edges };
        all_edges.push(resolve_targets(chunk.all_edges, &new_ids));
        self.result.outcomes.extend(chunk.outcomes);
        self.result.transition_count += chunk.transition_count;
        for (source, kind) in chunk.violations {
            if self.begin_confirmation(&kind) {
                let mut path = self.rebuild_path(source, cost)?;
                let last = path.violations.into_iter().find(|(violated_kind, _)| *violated_kind == kind);
                path.actions.push(last.ok_or(StopReason::Nondeterminism)?.1);
                self.confirm(kind, &path.actions)?;
            }
        }
        match chunk.stop_reason {
            Some(reason) => Err(reason),
            None if self.visited.count_states() >= self.violation_state_limit => Err(StopReason::Violation),
            None if self.visited.count_states() > self.search.max_states => {
                Err(StopReason::StateLimit(self.search.max_states))
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn push_to_level(&mut self, level: &mut Level<S::State>, id: StateId, state: S::State) {
        let block_size = if self.search.is_depth_first { 1 } else { MAX_BLOCK_STATES };
        if level.last().is_none_or(|block| block.states.len() == block_size) {
            let capacity = if level.is_empty() { 1 } else { block_size };
            level.push(Block { first_id: id, states: Vec::with_capacity(capacity), byte_count: 0 });
        }
        let block = level.last_mut().expect("the level has a block");
        let byte_count = size_of::<S::State>() + S::estimate_state_bytes(&state);
        block.states.push(state);
        block.byte_count += byte_count;
        self.frontier_bytes += byte_count;
    }

    fn estimate_bytes(&self) -> usize {
        let edge_bytes =
            self.pending_edges.byte_count + self.free_edges.byte_count + self.fault_edges.byte_count;
        let system_bytes: usize = self.systems.iter().map(S::estimate_bytes).sum();
        let byte_count = self.visited.count_bytes() + edge_bytes + system_bytes + self.frontier_bytes;
        // Spare capacity and the allocator's overhead were measured at about a quarter.
        byte_count + byte_count / 4
    }

    fn measure_memory(&mut self, estimated_bytes: usize) -> usize {
        let used_bytes = self.search.measure_memory.map_or(estimated_bytes, |measure| measure());
        self.result.peak_bytes = self.result.peak_bytes.max(used_bytes);
        used_bytes
    }

    fn check_memory(&mut self, estimated_bytes: usize) -> StopResult<(), S> {
        let used_bytes = self.measure_memory(estimated_bytes);
        let analysis_bytes = if self.search.counts_schedules { SCHEDULE_COUNT_BYTES } else { 1 };
        let reserved_bytes = analysis_bytes * self.visited.count_states() as usize
            + self.visited.estimate_growth_bytes(4 * self.batch_size);
        if used_bytes + reserved_bytes > self.search.max_bytes {
            return Err(StopReason::MemoryLimit(self.search.max_bytes));
        }
        Ok(())
    }

    fn confirm_dead_ends(&mut self) -> StopResult<(), S> {
        self.confirmation_counts.clear();
        let mut dead_ends = find_dead_ends(&self.pending_edges, self.visited.get_next_id().index());
        // The last dead end can have other work pending than the first ones, which lead to it.
        let first_dead_ends = Vec::from_iter(dead_ends.by_ref().take(self.search.max_confirmations));
        for state in first_dead_ends.into_iter().chain(dead_ends.last()) {
            let path = self.rebuild_path(state, Cost::Free)?;
            for kind in path.pending_kinds {
                if self.begin_confirmation(&kind) {
                    self.confirm(kind, &path.actions)?;
                }
            }
            if self.result.counterexamples.values().all(Option::is_some) || self.search.is_out_of_time() {
                break;
            }
        }
        Ok(())
    }

    /// Records that `kind` was reached. Returns whether another path to it should be tried.
    fn begin_confirmation(&mut self, kind: &str) -> bool {
        if self.result.counterexamples.entry(kind.to_owned()).or_default().is_some() {
            return false;
        }
        let count = self.confirmation_counts.entry(kind.to_owned()).or_default();
        *count += 1;
        *count <= self.search.max_confirmations
    }

    fn confirm(&mut self, kind: String, path: &[S::Action]) -> StopResult<(), S> {
        let trace = self.systems[0].confirm_violation(&kind, path).map_err(StopReason::System)?;
        if trace.is_some() {
            let limit = self.visited.count_states().saturating_add(self.search.max_states_after_violation);
            self.violation_state_limit = self.violation_state_limit.min(limit);
        }
        self.result.counterexamples.insert(kind, trace);
        Ok(())
    }

    /// Repeats the transitions by which `last` was first reached, and expands it with `last_cost`.
    fn rebuild_path(&mut self, last: StateId, last_cost: Cost) -> StopResult<RebuiltPath<S::Action>, S> {
        let get_layer = |id: StateId| self.layer_starts.partition_point(|&start| start <= id);
        let system = &mut self.systems[0];
        let mut expand = |state: &Option<S::State>, cost| {
            let mut successors = Successors::new(Some(Labels::default()));
            match state {
                Some(state) => system.expand(state, cost, &mut successors),
                None => system.start(&mut successors),
            }
            .map_err(StopReason::System)?;
            Ok((successors.labels.take().unwrap_or_default(), successors))
        };
        let (mut state, mut actions) = (None, Vec::new());
        for pair in self.visited.get_path(last).windows(2) {
            let cost = if get_layer(pair[0]) == get_layer(pair[1]) { Cost::Free } else { Cost::Fault };
            let (labels, successors) = expand(&state, cost)?;
            let mut transitions = successors.transitions.into_iter().zip(labels.transitions);
            let (transition, action) = transitions
                .find(|(transition, _)| self.visited.find(transition.fingerprint) == Some(pair[1]))
                .ok_or(StopReason::Nondeterminism)?;
            state = Some(transition.state);
            actions.push(action);
        }
        let (labels, successors) = expand(&state, last_cost)?;
        let violations = successors.violations.into_iter().zip(labels.violations).collect();
        Ok(RebuiltPath { actions, violations, pending_kinds: labels.pending_kinds })
    }
}
