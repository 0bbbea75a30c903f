//! What one pass of the timed search shares, and the checks of its own precision.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use redouble_server::access::{AccessEvent, Inputs};

use super::history::{HistoryTable, MemoizedTask};
use crate::checker::{ENDLESS_SCRIPT, Interruption, Problem, Reductions};
use crate::model::{EPOCH, ProcessSlot};
use crate::report::Trace;
use crate::search::exhaustive::ExhaustiveSearch;
use crate::simulation::Schedule;
use crate::simulation::replay::record_trace;
use crate::world::{Action, MAX_START_DELAY_MS, RunOptions, Step, Target, Task, World};

/// The engine's inputs that need a concrete time.
const TIME_INPUTS: Inputs = Inputs::TIME.union(Inputs::TTL_VALUE).union(Inputs::IDLE_TIME);

pub(super) type CheckedWorld<'a> = World<'a, MemoizedTask<'a>>;

/// What the states include. A pass ends as soon as something turns out to depend on more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Precision {
    pub has_concrete_time: bool,
    /// The engine's inputs that its fingerprint covers. [`Inputs::TIME`] means that no state repeats at a later time.
    pub inputs: Inputs,
    /// The one idle time for which entries are claimed. It is a timer of each pending entry, while time is symbolic.
    pub min_idle_ms: Option<u64>,
    pub has_note_times: bool,
    /// Whether the time left to the horizon matters even in a state in which the run could end without a violation.
    pub has_exact_horizon: bool,
    pub has_token_orders: bool,
    /// Whether each location has one zone, which includes all of its timings and maybe more. That can prove a
    /// model, but cannot give a counterexample.
    pub joins_zones: bool,
}

impl Precision {
    pub fn select_initial(reductions: Reductions) -> Self {
        let untimed_inputs = Inputs::ORDER | Inputs::DELIVERY_COUNT | Inputs::SCRIPT_CACHE;
        Self {
            has_concrete_time: false,
            inputs: if reductions.unread_state { Inputs::empty() } else { untimed_inputs },
            min_idle_ms: None,
            has_note_times: false,
            has_exact_horizon: !reductions.subsumption,
            has_token_orders: false,
            joins_zones: reductions.subsumption && reductions.widening,
        }
    }
}

pub(super) struct Context<'a> {
    pub problem: &'a Problem<'a>,
    search: &'a ExhaustiveSearch,
    pub slots: &'a [ProcessSlot<'a>],
    pub precision: Precision,
    pub required_precision: Cell<Precision>,
    pub history: RefCell<HistoryTable>,
    /// Something that the search continues past, but does not cover.
    pub uncovered_reason: OnceCell<String>,
    /// Something that ends the search.
    fatal_reason: OnceCell<String>,
    pub reached_states: RefCell<BTreeSet<&'static str>>,
}

impl<'a> Context<'a> {
    pub fn new(
        problem: &'a Problem<'a>,
        search: &'a ExhaustiveSearch,
        slots: &'a [ProcessSlot<'a>],
        precision: Precision,
    ) -> Self {
        Self {
            problem,
            search,
            slots,
            precision,
            required_precision: Cell::new(precision),
            history: RefCell::default(),
            uncovered_reason: OnceCell::new(),
            fatal_reason: OnceCell::new(),
            reached_states: RefCell::default(),
        }
    }

    pub fn require(&self, update: impl FnOnce(&mut Precision)) {
        let mut required = self.required_precision.get();
        update(&mut required);
        required.has_concrete_time |= required.has_note_times || required.inputs.intersects(TIME_INPUTS);
        if required.has_concrete_time && !self.problem.proof.reductions.unread_state {
            required.inputs |= TIME_INPUTS;
            required.has_note_times = true;
        }
        required.joins_zones &= !required.has_concrete_time;
        self.required_precision.set(required);
    }

    pub fn report_uncovered(&self, reason: impl FnOnce() -> String) {
        self.uncovered_reason.get_or_init(reason);
    }

    pub fn report_fatal(&self, reason: &str) {
        self.require(|precision| precision.joins_zones = false);
        self.fatal_reason.get_or_init(|| reason.to_owned());
    }

    /// Whether the pass can continue.
    pub fn check(&self) -> Result<(), Interruption> {
        match self.fatal_reason.get() {
            _ if self.required_precision.get() != self.precision => Err(Interruption::Refinement),
            Some(reason) => Err(Interruption::Unsupported(reason.clone())),
            None => Ok(()),
        }
    }

    /// The worlds at time 0, one for each order of tokens.
    pub fn create_initial_worlds(self: &Rc<Self>) -> Vec<CheckedWorld<'a>> {
        let token_masks: &[u64] = if self.precision.has_token_orders { &[0, u64::MAX] } else { &[0] };
        let create_world = |&token_mask: &u64| {
            let mut slot_indexes = 0..;
            let create_task = |_: &ProcessSlot| {
                MemoizedTask::new(self.clone(), slot_indexes.next().unwrap_or(0), token_mask)
            };
            let mut world =
                World::new(self.problem.model, self.slots, RunOptions::unrecorded(0), create_task);
            world.engine.enable_access_log();
            let search = self.search.clone();
            world.engine.set_script_interrupt(Some(Arc::new(move || search.is_out_of_time())));
            world.observations.omits_note_times = !self.precision.has_note_times;
            world.start_processes();
            delay_starts(&mut world);
            world
        };
        token_masks.iter().map(create_world).collect()
    }

    /// Checks what the latest step of `world` depended on, and returns the kinds of violation that it caused.
    pub fn take_violations(&self, world: &mut CheckedWorld) -> Vec<&'static str> {
        for event in world.engine.take_access_log() {
            if let AccessEvent::Command(access) = event {
                let (mut inputs, command) = (access.inputs, access.command.name());
                let min_idle_ms = world.reclaim_idle_ms;
                let is_timed_claim = matches!(command, "xautoclaim" | "xclaim")
                    && inputs.contains(Inputs::IDLE_TIME)
                    && !self.precision.has_concrete_time
                    && min_idle_ms < EPOCH
                    && self.precision.min_idle_ms.is_none_or(|known_ms| known_ms == min_idle_ms);
                if is_timed_claim {
                    self.require(|precision| precision.min_idle_ms = Some(min_idle_ms));
                    inputs.remove(Inputs::IDLE_TIME);
                }
                self.check_inputs(inputs, command);
            }
        }
        if world.engine.take_script_abort().is_some() {
            self.report_fatal(ENDLESS_SCRIPT);
        }
        let observations = &mut world.observations;
        if observations.has_read_clock.take() {
            self.require(|precision| precision.inputs |= Inputs::TIME);
        }
        if std::mem::take(&mut observations.has_read_note_times) {
            self.require(|precision| {
                precision.has_note_times = true;
                precision.inputs |= Inputs::TIME;
            });
        }
        self.reached_states.borrow_mut().extend(observations.reached_states.drain(..));
        world.changed_processes.clear();
        world.counts.clear();
        observations.violations.drain(..).map(|violation| violation.kind).collect()
    }

    /// Takes `steps` with the workers' real futures until `end_ms`, and returns the trace if that finds `kind`.
    pub fn confirm_steps(&self, steps: &[Step], end_ms: u64, kind: &str) -> Option<Trace> {
        // The steps can depend on the order of random tokens.
        let seed_count = if self.precision.has_token_orders { 16 } else { 1 };
        (0..seed_count).find_map(|seed| {
            let mut world = World::start_live(self.problem.model, self.slots, RunOptions::recorded(seed));
            delay_starts(&mut world);
            if !steps.iter().all(|&step| world.has_found(kind) || world.try_step(step)) {
                return None;
            }
            if !world.has_found(kind) {
                world.advance_clock(end_ms);
            }
            if world.has_terminated() {
                world.finish(false);
            }
            let schedule = Schedule { seed, ..Schedule::default() };
            world.has_found(kind).then(|| record_trace(&self.problem.case, &world, &schedule, kind))
        })
    }

    fn check_inputs(&self, inputs: Inputs, command: &str) {
        let covered_on_demand = TIME_INPUTS | Inputs::ORDER | Inputs::DELIVERY_COUNT | Inputs::SCRIPT_CACHE;
        self.require(|precision| precision.inputs |= inputs & covered_on_demand);
        let command = || command.replace('|', " ").to_uppercase();
        if inputs.contains(Inputs::RANDOM) {
            self.report_uncovered(|| {
                format!(
                    "{} made a random choice, of which one result was tried; choose with Io::random",
                    command()
                )
            });
        }
        if inputs.intersects(Inputs::SERVER_STATE | Inputs::LIBRARY_VARIABLES | Inputs::UNKNOWN) {
            self.report_uncovered(|| {
                format!(
                    "{} depends on server state that a proof does not track; move it to Model::redis, use EVAL in \
                     place of a function, or use Simulation",
                    command()
                )
            });
        }
    }
}

/// Makes the start of every process that can start late a step.
fn delay_starts<T: Task>(world: &mut World<T>) {
    let action = Action::DelayStart(MAX_START_DELAY_MS);
    for target in world.processes.ids().map(Target::from) {
        if world.is_allowed(target, action) {
            world.apply(target, action);
        }
    }
}
