//! The untimed model as a transition system.

use std::sync::atomic::Ordering::Relaxed;

use super::space::{Caches, Explorer};
use super::state::{PackedState, State};
use super::store::Id;
use super::successors::Fairness;
use crate::checker::Interruption;
use crate::report::Trace;
use crate::search::exhaustive::{Cost, Successors, TransitionSystem};
use crate::world::NEVER_ENDS;

/// A thread's caches are cleared when they reach this fraction of its share of the memory limit.
const CACHE_MEMORY_DIVISOR: usize = 8;

type UntimedSuccessors = Successors<PackedState, ()>;

impl Explorer<'_> {
    /// Pushes the transition that was just taken. It leads to `target`, unless that is its source.
    #[inline]
    fn push_transition(
        &mut self,
        target: Option<&State>,
        fairness: Fairness,
        successors: &mut UntimedSuccessors,
    ) {
        let space = self.space;
        let mut kind_bits = self.violated_kinds;
        while kind_bits != 0 {
            successors.push_violation((), space.kinds[Id::from_index(kind_bits.trailing_zeros())]);
            kind_bits &= kind_bits - 1;
        }
        if let Some(target) = target {
            let fingerprint = space.compute_fingerprint(target, &mut self.symbols);
            successors.push_with_fairness(
                (),
                fingerprint,
                target.pack(space.count_slots()),
                fairness == Fairness::Fair,
            );
        }
    }

    #[inline]
    fn check_support(&self) -> Result<(), Interruption> {
        match self.space.unsupported_reason.get() {
            _ if self.space.needs_refinement.load(Relaxed) => Err(Interruption::Refinement),
            Some(reason) => Err(Interruption::Unsupported(reason.clone())),
            None => Ok(()),
        }
    }
}

impl TransitionSystem for Explorer<'_> {
    type State = PackedState;
    type Action = ();
    type Error = Interruption;

    fn start(&mut self, successors: &mut UntimedSuccessors) -> Result<(), Interruption> {
        self.violated_kinds = 0;
        let state = self.create_initial_state();
        self.push_transition(Some(&state), Fairness::Fair, successors);
        self.check_support()
    }

    fn expand(
        &mut self,
        state: &PackedState,
        cost: Cost,
        successors: &mut UntimedSuccessors,
    ) -> Result<(), Interruption> {
        let (space, source) = (self.space, state.unpack());
        if self.caches.count_bytes() * CACHE_MEMORY_DIVISOR * space.thread_count
            > space.problem.proof.max_bytes
        {
            self.caches = Caches::default();
        }
        self.visit_successors(&source, cost, &mut |explorer: &mut Self, target: &State, fairness| {
            let target = Some(target).filter(|target| !target.equals(&source, space.count_slots()));
            explorer.push_transition(target, fairness, successors);
        });
        let monitors = &space.monitors[source.shared.monitors];
        monitors.pending_kinds.iter().for_each(|kind| successors.mark_pending(kind));
        if cost == Cost::Free && monitors.pending_kinds.is_empty() {
            if self.has_unfinished_process(&source) {
                successors.mark_pending(NEVER_ENDS);
            } else if source.shared.next_input as usize == space.model.inputs && self.is_at_rest(&source) {
                successors.push_outcome(monitors.hash);
            }
        }
        self.check_support()
    }

    /// A path without times can stall a process without a fault, so it is never a counterexample.
    fn confirm_violation(&mut self, _: &str, _: &[()]) -> Result<Option<Trace>, Interruption> {
        Ok(None)
    }

    fn estimate_bytes(&self) -> usize {
        self.caches.count_bytes() + self.space.count_bytes() / self.space.thread_count
    }

    fn estimate_state_bytes(state: &PackedState) -> usize {
        state.count_heap_bytes()
    }
}
