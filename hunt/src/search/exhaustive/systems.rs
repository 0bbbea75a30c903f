//! A plan as a transition system: with cloned states if it can be memoised, and otherwise with real runs.

use std::cell::OnceCell;
use std::rc::Rc;

use redouble_server::access::Inputs;
use redouble_sim::report::Trace;
use redouble_sim::search::exhaustive::{Cost, Successors, TransitionSystem};

use super::steps::{Bounds, SearchState, Step};
use crate::error::{Error, Result};
use crate::search::case::{Case, Record};
use crate::search::executor::{Executor, Mode};
use crate::search::findings::Example;
use crate::search::replay::create_trace;
use crate::system::hash_value;

/// What both systems share.
pub struct Explorer<'a, 'b> {
    pub executor: &'b mut Executor<'a>,
    pub case: &'b Case,
    pub bounds: Bounds,
    pub mode: Mode,
    /// The parts of Redis's state that the fingerprint leaves out, because no command has read them.
    pub ignored_inputs: Inputs,
}

impl Explorer<'_, '_> {
    fn create_initial_state(&mut self, record: &mut Vec<crate::scheduler::Action>) -> Result<SearchState> {
        let (mut world, _) = self.executor.prepare_world(self.mode, self.case)?;
        let settings = self.case.create_run_settings(&self.executor.environment.plan);
        self.executor.with_context(self.mode, Vec::new(), |context| world.start(context, &settings))?;
        let mut state = SearchState::new(world);
        self.apply_step(&mut state, Step::None, record).map(|_| state)
    }

    fn apply_step(
        &mut self,
        state: &mut SearchState,
        step: Step,
        record: &mut Vec<crate::scheduler::Action>,
    ) -> Result<bool> {
        let bounds = self.bounds;
        self.executor.restart_timeout(&mut state.world);
        let is_possible = self
            .executor
            .with_context(self.mode, Vec::new(), |context| state.apply_step(context, bounds, step, record))?;
        self.check_assumptions(state).map(|()| is_possible)
    }

    fn list_steps(&mut self, state: &SearchState, cost: Cost) -> Vec<Step> {
        let bounds = self.bounds;
        self.executor.with_context(self.mode, Vec::new(), |context| state.list_steps(context, bounds, cost))
    }

    /// Fails if the run so far has used something that the search does not cover.
    fn check_assumptions(&mut self, state: &SearchState) -> Result<()> {
        let (inputs, side_effects) =
            (state.world.get_redis_inputs(), &self.executor.get_launcher().tracer.side_effects);
        if let Some(reason) =
            state.world.uncontrolled_reason.as_deref().or(side_effects.uncontrolled.as_deref())
        {
            return Err(Error::Uncontrolled(reason.to_owned()));
        }
        if self.mode != Mode::Memoised
            && self.bounds.are_processes_isolated
            && side_effects.shared_state.is_some()
        {
            self.bounds.are_processes_isolated = false;
            return Err(Error::InvalidMode("the processes share state".into()));
        }
        if inputs.intersects(self.ignored_inputs) {
            self.ignored_inputs -= inputs;
            return Err(Error::InvalidMode("a command reads more of the state".into()));
        }
        match state.world.get_unexplored_command() {
            Some(command) => Err(Error::Uncontrolled(format!(
                "the reply to {command} is random or depends on the server's statistics, and a proof covers only one \
                 such reply; use `hunt`, or a command with a fixed result"
            ))),
            None => Ok(()),
        }
    }

    /// Runs the plan's `check` on a final state.
    fn judge<State>(
        &mut self,
        mut state: SearchState,
        successors: &mut Successors<State, Step>,
    ) -> Result<SearchState> {
        let data_hash = state.world.compute_data_fingerprint();
        self.executor.restart_timeout(&mut state.world);
        let failure =
            self.executor.with_context(self.mode, Vec::new(), |context| state.world.judge(context, false))?;
        self.check_assumptions(&state)?;
        successors
            .push_outcome(hash_value(&(data_hash, failure.as_ref().map(|failure| &failure.kind))) as u64);
        if let Some(failure) = failure {
            successors.push_violation(Step::None, &failure.kind);
        }
        Ok(state)
    }

    /// Takes `path` again to learn its actions, and replays those on new processes.
    fn confirm(&mut self, kind: &str, path: &[Step]) -> Result<Option<Trace>> {
        let mut record = Record::default();
        let mut state = self.create_initial_state(&mut record.actions)?;
        let result = path
            .iter()
            .skip(1)
            .try_for_each(|&step| self.apply_step(&mut state, step, &mut record.actions).map(drop));
        self.executor.dispose_world(self.mode, state.world);
        result?;
        // The histories must outlive the replay, which has a tracer of its own.
        let environment = self.executor.environment;
        let replay = || Executor::new(environment, 0)?.run_fresh(self.case, &record);
        let result = std::thread::scope(|scope| scope.spawn(replay).join())
            .unwrap_or_else(|cause| std::panic::resume_unwind(cause))?;
        let is_confirmed = result.get_failure_kind() == Some(kind);
        is_confirmed
            .then(|| {
                create_trace(
                    &environment.plan,
                    Example { case: self.case.clone().narrow_to(&result), result },
                )
            })
            .transpose()
    }
}

/// The search over memoised processes, in which equal states are visited once.
pub struct MemoisedSearch<'a, 'b, 'c>(pub &'c mut Explorer<'a, 'b>);

impl MemoisedSearch<'_, '_, '_> {
    fn push_state(
        &mut self,
        step: Step,
        state: SearchState,
        successors: &mut Successors<SearchState, Step>,
    ) -> Result<()> {
        if !state.world.can_be_cloned() {
            return Err(Error::InvalidMode("a connection uses TLS, whose state cannot be copied".into()));
        }
        let fingerprint =
            hash_value(&(state.world.compute_fingerprint(self.0.ignored_inputs), state.get_search_data()));
        successors.push(step, fingerprint as u64, state);
        Ok(())
    }
}

impl TransitionSystem for MemoisedSearch<'_, '_, '_> {
    type State = SearchState;
    type Action = Step;
    type Error = Error;

    fn start(&mut self, successors: &mut Successors<SearchState, Step>) -> Result<()> {
        let state = self.0.create_initial_state(&mut Vec::new())?;
        self.push_state(Step::None, state, successors)
    }

    fn expand(
        &mut self,
        state: &SearchState,
        cost: Cost,
        successors: &mut Successors<SearchState, Step>,
    ) -> Result<()> {
        let mut busy_until_ms = state.busy_until_ms;
        if cost == Cost::Free && state.may_be_idle() {
            let mut successor = state.clone();
            if self.0.apply_step(&mut successor, Step::FinishIdle, &mut Vec::new())? {
                return self.push_state(Step::FinishIdle, successor, successors);
            }
            busy_until_ms = successor.world.get_elapsed_ms();
        }
        let steps = self.0.list_steps(state, cost);
        if cost == Cost::Free && steps.is_empty() {
            return self.0.judge(state.clone(), successors).map(drop);
        }
        for step in steps {
            let mut successor = state.clone();
            successor.busy_until_ms = busy_until_ms;
            if self.0.apply_step(&mut successor, step, &mut Vec::new())? {
                self.push_state(step, successor, successors)?;
            }
        }
        Ok(())
    }

    fn confirm_violation(&mut self, kind: &str, path: &[Step]) -> Result<Option<Trace>> {
        self.0.confirm(kind, path)
    }

    fn estimate_bytes(&self) -> usize {
        self.0.executor.histories.byte_count
    }
}

/// A state that is known only by the steps that lead to it.
pub struct Path {
    parent: Option<Rc<Path>>,
    step: Step,
    hash: u64,
    busy_until_ms: u64,
    /// Listed while the run is at this state anyway.
    fault_steps: OnceCell<Vec<Step>>,
}

impl Drop for Path {
    /// Unlinks the ancestors one at a time, because a long path would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.parent.take();
        while let Some(mut path) = next.and_then(Rc::into_inner) {
            next = path.parent.take();
        }
    }
}

/// The search in which every schedule is a run of the real processes.
pub struct RealSearch<'a, 'b, 'c> {
    explorer: &'c mut Explorer<'a, 'b>,
    /// The run in progress, with the hash of its path.
    current: Option<(u64, SearchState)>,
}

impl<'a, 'b, 'c> RealSearch<'a, 'b, 'c> {
    pub fn new(explorer: &'c mut Explorer<'a, 'b>) -> Self {
        Self { explorer, current: None }
    }

    fn end_run(&mut self) {
        if let Some((_, state)) = self.current.take() {
            self.explorer.executor.dispose_world(self.explorer.mode, state.world);
        }
    }

    /// Brings a run to `path`. Returns false if its last step is not possible.
    fn reach(&mut self, path: &Path) -> Result<bool> {
        let (mut steps, mut ancestor) = (Vec::new(), path);
        while self.current.as_ref().is_none_or(|(hash, _)| *hash != ancestor.hash) {
            let Some(parent) = &ancestor.parent else {
                self.end_run();
                self.current = Some((ancestor.hash, self.explorer.create_initial_state(&mut Vec::new())?));
                break;
            };
            steps.push(ancestor.step);
            ancestor = parent;
        }
        let (hash, state) = self.current.as_mut().expect("the loop has found or started a run");
        *hash = path.hash;
        while let Some(step) = steps.pop() {
            if !self.explorer.is_step_enabled(state, step) {
                return Err(Error::Uncontrolled(
                    "the same steps led to different requests in two runs; make the workers deterministic"
                        .into(),
                ));
            }
            if !self.explorer.apply_step(state, step, &mut Vec::new())? {
                self.end_run();
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Explorer<'_, '_> {
    fn is_step_enabled(&mut self, state: &SearchState, step: Step) -> bool {
        match step {
            Step::Single(_) => self.list_steps(state, Cost::Free).contains(&step),
            Step::Fault(_) => self.list_steps(state, Cost::Fault).contains(&step),
            Step::None | Step::FinishIdle => true,
        }
    }
}

impl Drop for RealSearch<'_, '_, '_> {
    fn drop(&mut self) {
        self.end_run();
    }
}

fn push_path(
    parent: Option<&Rc<Path>>,
    step: Step,
    busy_until_ms: u64,
    successors: &mut Successors<Rc<Path>, Step>,
) -> u64 {
    let hash = hash_value(&(parent.map(|parent| parent.hash), step)) as u64;
    successors.push(
        step,
        hash,
        Rc::new(Path { parent: parent.cloned(), step, hash, busy_until_ms, fault_steps: OnceCell::new() }),
    );
    hash
}

impl TransitionSystem for RealSearch<'_, '_, '_> {
    type State = Rc<Path>;
    type Action = Step;
    type Error = Error;

    fn start(&mut self, successors: &mut Successors<Rc<Path>, Step>) -> Result<()> {
        push_path(None, Step::None, 0, successors);
        Ok(())
    }

    fn expand(
        &mut self,
        path: &Rc<Path>,
        cost: Cost,
        successors: &mut Successors<Rc<Path>, Step>,
    ) -> Result<()> {
        if let Some(steps) = path.fault_steps.get().filter(|_| cost == Cost::Fault) {
            for &step in steps {
                push_path(Some(path), step, path.busy_until_ms, successors);
            }
            return Ok(());
        }
        if !self.reach(path)? {
            path.fault_steps.get_or_init(Vec::new);
            return Ok(());
        }
        let (hash, state) = self.current.as_mut().expect("the run has reached the path");
        state.busy_until_ms = path.busy_until_ms;
        path.fault_steps.get_or_init(|| self.explorer.list_steps(state, Cost::Fault));
        let (steps, mut busy_until_ms) = (self.explorer.list_steps(state, cost), path.busy_until_ms);
        if cost == Cost::Free && state.may_be_idle() && self.explorer.bounds.are_processes_isolated {
            if self.explorer.apply_step(state, Step::FinishIdle, &mut Vec::new())? {
                *hash = push_path(Some(path), Step::FinishIdle, busy_until_ms, successors);
                return Ok(());
            }
            busy_until_ms = state.world.get_elapsed_ms();
            self.end_run();
        } else if cost == Cost::Free && steps.is_empty() {
            let (_, state) = self.current.take().expect("the run has reached the path");
            self.current = Some((0, self.explorer.judge(state, successors)?));
            self.end_run();
        }
        for step in steps {
            push_path(Some(path), step, busy_until_ms, successors);
        }
        Ok(())
    }

    fn confirm_violation(&mut self, kind: &str, path: &[Step]) -> Result<Option<Trace>> {
        self.end_run();
        self.explorer.confirm(kind, path)
    }
}
