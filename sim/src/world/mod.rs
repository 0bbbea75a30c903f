//! The timed world: the real engine, the database model and the processes, advanced one step at a time.
//!
//! It makes no choice of its own. [`World::is_enabled`] tells which steps can be taken and [`World::apply`] takes
//! one, so the random search, the exact search and replay are only different callers.

mod action;
mod clock;
mod connections;
mod faults;
mod lifecycle;
mod process;
mod recorder;
mod requests;

use redouble_server::{Engine, Peer};

use crate::model::{EPOCH, Event, Model, MonitorSet, Observations, ProcessSlot, Scene, query};
use crate::runtime::{LiveTask, Operation, Response, Semantics, Server, TaskEvent, capture_panics};
use crate::search::Rng;
use crate::sql::Database;
pub(crate) use action::{Action, Step, Target};
pub(crate) use clock::{MAX_LATENCY_MS, MAX_START_DELAY_MS, NEVER, Timer};
pub(crate) use lifecycle::{MAX_IMMEDIATE_OPERATIONS, NEVER_ENDS, describe_failure};
pub(crate) use process::{Process, ProcessId, ProcessTable, Request, RequestState, Task, format_token};
pub(crate) use recorder::{MAX_RECORDED_STEPS, Recorder};

#[derive(Clone)]
pub(crate) struct World<'a, T = LiveTask> {
    pub model: &'a Model,
    pub semantics: Semantics,
    /// Milliseconds since the run began.
    pub now: u64,
    pub engine: Engine,
    /// The replica, once it has stopped receiving writes.
    pub replica: Option<Box<Engine>>,
    pub failover_at_ms: Option<u64>,
    pub database: Database,
    pub processes: ProcessTable<'a, T>,
    /// The process of each Redis connection, by the index of its client id.
    redis_client_owners: Vec<Option<ProcessId>>,
    pub monitors: MonitorSet,
    pub observations: Observations,
    /// The processes whose requests may have become enabled or disabled. The caller empties it.
    pub changed_processes: Vec<ProcessId>,
    token_rng: Rng,
    task_events: Vec<TaskEvent>,
    pub next_input: usize,
    pub running_producer_count: usize,
    open_job_count: usize,
    next_redis_timer_ms: u64,
    /// No later than the earliest of the other automatic timers.
    next_local_timer_ms: u64,
    /// The minimum idle time of the latest XCLAIM or XAUTOCLAIM.
    pub reclaim_idle_ms: u64,
    /// The time of the latest write, note, or start or end of a job.
    pub last_activity_ms: u64,
    pub last_progress_ms: Option<u64>,
    /// When the effects of the latest fault ended, or will end.
    pub last_fault_end_ms: Option<u64>,
    pub round_trips: u64,
    pub digest: u64,
    pub counts: Vec<(&'static str, u64)>,
    pub recorder: Option<Box<Recorder>>,
}

/// How to run a model's futures.
#[derive(Clone, Copy)]
pub(crate) struct RunOptions {
    /// Decides tokens and the engine's random replies.
    pub seed: u64,
    pub semantics: Semantics,
    /// Whether to record the steps and the story.
    pub is_recorded: bool,
}

impl RunOptions {
    pub fn unrecorded(seed: u64) -> Self {
        Self { seed, semantics: Semantics::V2, is_recorded: false }
    }

    pub fn recorded(seed: u64) -> Self {
        Self { is_recorded: true, ..Self::unrecorded(seed) }
    }
}

impl<'a> World<'a> {
    /// A world that polls the workers' futures, with every process started. `slots` are the model's.
    pub fn start_live(model: &'a Model, slots: &'a [ProcessSlot<'a>], options: RunOptions) -> Self {
        let create_task = |slot: &ProcessSlot| LiveTask::new(slot.name.clone(), options.semantics);
        let mut world = Self::new(model, slots, options, create_task);
        world.start_processes();
        world
    }
}

impl<'a, T: Task> World<'a, T> {
    /// A world whose processes have not started.
    pub fn new(
        model: &'a Model,
        slots: &'a [ProcessSlot<'a>],
        options: RunOptions,
        mut create_task: impl FnMut(&ProcessSlot) -> T,
    ) -> Self {
        capture_panics();
        let mut engine = model.engine.clone();
        engine.reseed(options.seed);
        let processes =
            slots.iter().map(|slot| Process::new(slot, create_task(slot), engine.connect(Peer::default())));
        let mut world = Self {
            model,
            semantics: options.semantics,
            now: 0,
            processes: ProcessTable(processes.collect()),
            next_redis_timer_ms: 0,
            engine,
            replica: None,
            failover_at_ms: None,
            database: model.database.clone(),
            redis_client_owners: Vec::new(),
            monitors: model.monitors.clone(),
            observations: Observations::default(),
            changed_processes: Vec::new(),
            token_rng: Rng::new(!options.seed),
            task_events: Vec::new(),
            next_input: 0,
            running_producer_count: slots.iter().filter(|slot| slot.role.takes_inputs).count(),
            open_job_count: 0,
            next_local_timer_ms: NEVER,
            reclaim_idle_ms: 60_000,
            last_activity_ms: 0,
            last_progress_ms: None,
            last_fault_end_ms: None,
            round_trips: 0,
            digest: 0,
            counts: Vec::new(),
            recorder: None,
        };
        world.database.has_legacy_locks = options.semantics == Semantics::V1;
        world.processes.ids().for_each(|process| world.register_redis_client(process));
        world.handle_redis_wakeups();
        world.recorder = options.is_recorded.then(|| Box::new(Recorder::new(&world)));
        world
    }

    #[inline]
    pub fn get_request(&self, target: Target) -> &Request {
        &self.processes[target.process].requests[target.request_index]
    }

    #[inline]
    pub fn get_request_mut(&mut self, target: Target) -> &mut Request {
        &mut self.processes[target.process].requests[target.request_index]
    }

    pub fn find_request(&self, target: Target) -> Option<&Request> {
        self.processes.0.get(target.process.0)?.requests.get(target.request_index)
    }

    /// Every outstanding request.
    pub fn list_targets(&self) -> impl Iterator<Item = Target> {
        self.processes.ids().flat_map(|process| {
            (0..self.processes[process].requests.len())
                .map(move |request_index| Target { process, request_index })
        })
    }

    /// Whether the request can take its next step once its `ready_at_ms` has come.
    #[inline]
    pub fn is_enabled(&self, target: Target) -> bool {
        let process = &self.processes[target.process];
        let (earlier_requests, request) =
            (&process.requests[..target.request_index], self.get_request(target));
        let is_first_to = |server| !earlier_requests.iter().any(|earlier| earlier.uses(server));
        request.has_timer()
            && process.paused_until_ms.is_none()
            && match request.operation {
                Operation::Redis => is_first_to(Server::Redis),
                Operation::Sql => is_first_to(Server::Database),
                _ if !request.is_unsent() => true,
                Operation::Fork => self.count_running_children(target.process) < process.slot.children.len(),
                Operation::WaitForChildren(limit) => self.count_running_children(target.process) <= limit,
                operation => operation.is_step(self.semantics),
            }
    }

    /// The action by which an enabled request proceeds without a fault. A draw needs [`Action::Draw`] instead.
    #[inline]
    pub fn get_default_action(&self, target: Target) -> Action {
        let is_partitioned = self.processes[target.process].partitioned_until_ms.is_some();
        let needs_network = || {
            let request = self.get_request(target);
            request.operation.get_server().is_some() && request.is_unsent()
        };
        if is_partitioned && needs_network() { Action::Unreachable } else { Action::Run }
    }

    /// Whether [`World::apply`] accepts the action, apart from the time.
    pub fn is_allowed(&self, target: Target, action: Action) -> bool {
        let Some(process) = self.processes.0.get(target.process.0) else { return false };
        match action {
            Action::Failover => return self.replica.is_some(),
            Action::FailoverToEmpty | Action::StopReplication | Action::ScheduleFailover(_) => {
                return self.failover_at_ms.is_none();
            }
            Action::Crash | Action::Pause(_) | Action::Term => return process.is_running,
            Action::DelayStart(_) => {
                return self.now == 0
                    && !process.slot.role.takes_inputs
                    && self.is_between_iterations(target.process);
            }
            Action::Finish => {
                let is_stuck = self.get_next_timer_ms() == NEVER
                    && !self.list_targets().any(|target| self.is_enabled(target));
                return is_stuck || self.now >= self.get_end_time_ms(self.now);
            }
            _ => {}
        }
        let Some(request) = self.find_request(target).filter(|_| self.is_enabled(target)) else {
            return false;
        };
        let is_answered = matches!(request.state, RequestState::Answered(_));
        let is_server_request =
            process.is_running && request.operation.get_server().is_some() && !is_answered;
        match (action, request.operation) {
            (Action::Draw(number), Operation::Random(bound)) => number < bound,
            (Action::RestartIteration, _) => self.is_between_iterations(target.process),
            (_, Operation::Random(_)) | (Action::Draw(_), _) => false,
            (Action::Run, _) => true,
            (Action::CrashAfter | Action::PauseAfter(_), operation) => {
                process.is_running && !matches!(operation, Operation::Start { .. })
            }
            (Action::Resend, operation) => {
                is_server_request && operation == Operation::Redis && self.can_resend(target.process)
            }
            (Action::DelayRequest(_) | Action::TimeOut(_), _) => is_server_request && request.is_unsent(),
            _ => is_server_request,
        }
    }

    /// Whether nothing of the process's current iteration has reached the world.
    pub fn is_between_iterations(&self, process: ProcessId) -> bool {
        let process = &self.processes[process];
        process.is_running
            && process.slot.parent.is_none()
            && !process.has_stepped
            && process
                .requests
                .iter()
                .all(|request| request.is_unsent() && !matches!(request.operation, Operation::Start { .. }))
    }

    /// Takes one step, at the current time.
    #[inline]
    pub fn apply(&mut self, target: Target, action: Action) {
        self.add_to_digest(self.now << 20 ^ target.process.0 as u64);
        self.changed_processes.push(target.process);
        if self.recorder.is_some() {
            self.record_step(target, action);
        }
        match action {
            Action::Run => match self.execute_request(target) {
                Some(response) => self.deliver_response(target, response, 0),
                None => self.answer_immediate_operations(target.process),
            },
            Action::Draw(number) => self.deliver_response(target, Response::Number(number), 0),
            Action::RestartIteration => self.start_task(target.process, String::new(), 0),
            Action::DelayStart(jitter_ms) => self.defer_start(target.process, jitter_ms),
            Action::Finish => self.finish(false),
            _ => self.inject_fault(target, action),
        }
    }

    /// Advances the clock to the step's time and takes the step. Returns false if the world does not allow it then.
    #[must_use]
    pub fn try_step(&mut self, Step { time_ms, target, action }: Step) -> bool {
        // A run ends before the timers of its last millisecond.
        self.advance_clock(time_ms.saturating_sub((action == Action::Finish).into()));
        self.now = self.now.max(time_ms);
        let is_allowed = self.now == time_ms
            && self.is_allowed(target, action)
            && (!action.needs_request() || self.get_request(target).ready_at_ms <= time_ms);
        if is_allowed {
            self.apply(target, action);
        }
        is_allowed
    }

    pub fn has_found(&self, kind: &str) -> bool {
        self.observations.violations.iter().any(|violation| violation.kind == kind)
    }

    #[inline]
    fn notify_monitors(&mut self, event: Event) {
        let (now, observer, engine) = (self.now, self.model.observer, &mut self.engine);
        let redis = &mut |args: &[&[u8]]| {
            engine.place_clock(EPOCH + now);
            query(engine, observer, args)
        };
        let mut scene = Scene { now, database: &self.database, redis, observations: &mut self.observations };
        self.monitors.observe(event, &mut scene);
        self.last_activity_ms = now;
        if std::mem::take(&mut self.observations.has_progressed) {
            self.last_progress_ms = Some(now);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.record_observations(&self.monitors, &self.observations);
        }
    }

    #[inline]
    fn add_to_digest(&mut self, value: u64) {
        self.digest = (self.digest.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn increment_count(&mut self, name: &'static str) {
        match self.counts.iter_mut().find(|(known, _)| *known == name) {
            Some((_, count)) => *count += 1,
            None => self.counts.push((name, 1)),
        }
    }
}
