//! The interface between the search and the system that it explores.

use crate::report::Trace;

/// What a transition takes from the fault budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cost {
    /// Nothing.
    Free,
    /// One fault.
    Fault,
}

/// States and transitions. Expanding a state twice must give the same transitions in the same order, because a
/// counterexample's path is found by expanding its states again.
pub trait TransitionSystem {
    /// A state. It must not include the number of faults used, which the search tracks.
    type State;
    /// A transition's label, from which a counterexample is built.
    type Action;
    /// Why the search cannot continue, such as an unsupported feature or a failed process.
    type Error;

    /// Pushes the initial states, and any violations that they have.
    fn start(&mut self, successors: &mut Successors<Self::State, Self::Action>) -> Result<(), Self::Error>;

    /// Pushes the transitions from `state` that have this `cost`. Every state is expanded with [`Cost::Free`], and
    /// later with [`Cost::Fault`] if the budget allows.
    fn expand(
        &mut self,
        state: &Self::State,
        cost: Cost,
        successors: &mut Successors<Self::State, Self::Action>,
    ) -> Result<(), Self::Error>;

    /// Runs `path`, whose first action comes from [`Self::start`], and returns its trace if it shows `kind`.
    ///
    /// For a kind from [`Successors::mark_pending`], `path` ends in a state from which the work cannot be finished.
    fn confirm_violation(&mut self, kind: &str, path: &[Self::Action]) -> Result<Option<Trace>, Self::Error>;

    /// An estimate of the memory that the system itself uses, such as its caches.
    fn estimate_bytes(&self) -> usize {
        0
    }

    /// An estimate of the heap memory that only `state` uses.
    fn estimate_state_bytes(_state: &Self::State) -> usize {
        0
    }
}

pub(super) struct Transition<State> {
    pub fingerprint: u64,
    pub state: State,
    pub is_fair: bool,
}

/// Collects the result of expanding a state.
pub struct Successors<State, Action> {
    pub(super) transitions: Vec<Transition<State>>,
    pub(super) violations: Vec<String>,
    pub(super) outcomes: Vec<u64>,
    pub(super) has_pending_work: bool,
    /// Present only while a counterexample's path is rebuilt.
    pub(super) labels: Option<Labels<Action>>,
}

pub(super) struct Labels<Action> {
    /// Parallel to `Successors::transitions`.
    pub transitions: Vec<Action>,
    /// Parallel to `Successors::violations`.
    pub violations: Vec<Action>,
    pub pending_kinds: Vec<String>,
}

impl<Action> Default for Labels<Action> {
    fn default() -> Self {
        Self { transitions: Vec::new(), violations: Vec::new(), pending_kinds: Vec::new() }
    }
}

impl<State, Action> Successors<State, Action> {
    pub(super) fn new(labels: Option<Labels<Action>>) -> Self {
        let (transitions, violations, outcomes) = Default::default();
        Self { transitions, violations, outcomes, has_pending_work: false, labels }
    }

    /// Whether actions are kept. If not, the system may push cheap placeholders.
    #[inline]
    pub fn keeps_actions(&self) -> bool {
        self.labels.is_some()
    }

    /// Adds a transition to `state`. States with equal fingerprints are visited once.
    #[inline]
    pub fn push(&mut self, action: Action, fingerprint: u64, state: State) {
        self.push_with_fairness(action, fingerprint, state, true);
    }

    /// Like [`Self::push`]. Unless `is_fair`, the transition does not count as a way to finish pending work.
    #[inline]
    pub fn push_with_fairness(&mut self, action: Action, fingerprint: u64, state: State, is_fair: bool) {
        self.transitions.push(Transition { fingerprint, state, is_fair });
        if let Some(labels) = &mut self.labels {
            labels.transitions.push(action);
        }
    }

    /// Reports that `action` violates the property `kind`. Push the transition too, to search beyond it.
    pub fn push_violation(&mut self, action: Action, kind: &str) {
        self.violations.push(kind.to_owned());
        if let Some(labels) = &mut self.labels {
            labels.violations.push(action);
        }
    }

    /// Records a final outcome by its hash. The report has their number and their sum.
    pub fn push_outcome(&mut self, hash: u64) {
        self.outcomes.push(hash);
    }

    /// Marks the expanded state as having pending work. It violates `kind` unless some path of fair, free
    /// transitions leads from it to an unmarked state.
    #[inline]
    pub fn mark_pending(&mut self, kind: &str) {
        self.has_pending_work = true;
        if let Some(labels) = &mut self.labels {
            labels.pending_kinds.push(kind.to_owned());
        }
    }
}
