//! The state of one process, and of its outstanding requests.

use std::ops::{Index, IndexMut};

use redouble_server::ClientId;
use serde::{Deserialize, Serialize};

use super::World;
use crate::model::ProcessSlot;
use crate::runtime::{
    Command, LiveTask, Operation, OperationId, Payload, Response, Semantics, Server, TaskEvent,
};

/// The index of a process slot. It is also the number of the process's database session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ProcessId(pub usize);

/// A process's code. `Simulation` polls a future, and `Proof` looks up what that future did.
pub(crate) trait Task: Sized {
    /// Starts the slot's program at the Unix time `clock_ms`, and appends what it does to `events`.
    fn start(&mut self, slot: &ProcessSlot, message: String, clock_ms: u64, events: &mut Vec<TaskEvent>);

    /// Completes an operation, and appends what the program then does to `events`.
    fn resume(&mut self, id: OperationId, response: Response, clock_ms: u64, events: &mut Vec<TaskEvent>);

    fn kill(&mut self);

    /// A task that is not running, for an additional slot.
    fn create_idle(&self) -> Self;

    /// A token that nothing in `world` holds.
    fn generate_token(world: &mut World<Self>, process: ProcessId) -> String;

    /// Offers a command's buffers for reuse.
    fn recycle(&mut self, _command: Command) {}
}

impl Task for LiveTask {
    fn start(&mut self, slot: &ProcessSlot, message: String, clock_ms: u64, events: &mut Vec<TaskEvent>) {
        LiveTask::start(self, &*slot.role.program, message, clock_ms, events);
    }

    #[inline]
    fn resume(&mut self, id: OperationId, response: Response, clock_ms: u64, events: &mut Vec<TaskEvent>) {
        LiveTask::resume(self, id, response, clock_ms, events);
    }

    fn kill(&mut self) {
        LiveTask::kill(self);
    }

    fn create_idle(&self) -> Self {
        Self::new(String::new(), Semantics::V2)
    }

    fn generate_token(world: &mut World<Self>, _: ProcessId) -> String {
        format_token(world.token_rng.next_u64())
    }

    #[inline]
    fn recycle(&mut self, command: Command) {
        LiveTask::recycle(self, command);
    }
}

/// Twelve hexadecimal digits.
pub(crate) fn format_token(bits: u64) -> String {
    (0..12).map(|digit| char::from(b"0123456789abcdef"[(bits >> (digit * 4) & 15) as usize])).collect()
}

#[derive(Clone, Debug, Hash)]
pub(crate) enum RequestState {
    /// It has not taken effect.
    Unsent,
    /// It waits for the producers to finish.
    Held,
    /// Redis has blocked it.
    Blocked,
    /// Redis has answered it after it was blocked. The reply is in the connection's output.
    Unblocked,
    /// It has had to wait for a row lock. Until that is granted, `ready_at_ms` is the lock wait timeout.
    WaitingForRow,
    /// It has its response, which the process has not read.
    Answered(Response),
}

/// An outstanding operation.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// `None` if nothing waits for its response.
    pub id: Option<OperationId>,
    pub operation: Operation,
    pub payload: Payload,
    pub state: RequestState,
    /// The earliest time of its next step.
    pub ready_at_ms: u64,
    /// The time that a random scheduler has drawn for that step. Reset whenever `ready_at_ms` is set.
    pub planned_at_ms: Option<u64>,
    /// Whether it is late because of a fault or a late start, so that the run cannot end before its step.
    pub is_delayed: bool,
    /// Whether it directly follows the previous iteration, with no sleep between.
    pub begins_iteration: bool,
}

impl Request {
    #[inline]
    pub fn new(id: Option<OperationId>, operation: Operation, payload: Payload, ready_at_ms: u64) -> Self {
        let state = RequestState::Unsent;
        Self {
            id,
            operation,
            payload,
            state,
            ready_at_ms,
            planned_at_ms: None,
            is_delayed: false,
            begins_iteration: false,
        }
    }

    #[inline]
    pub fn set_state(&mut self, state: RequestState, ready_at_ms: u64) {
        self.state = state;
        self.ready_at_ms = ready_at_ms;
        self.planned_at_ms = None;
        self.begins_iteration = false;
    }

    #[inline]
    pub fn is_unsent(&self) -> bool {
        matches!(self.state, RequestState::Unsent)
    }

    /// Whether its next step depends only on the time.
    #[inline]
    pub fn has_timer(&self) -> bool {
        !matches!(self.state, RequestState::Held | RequestState::Blocked)
    }

    /// Whether it still needs its connection to `server`.
    #[inline]
    pub fn uses(&self, server: Server) -> bool {
        self.operation.get_server() == Some(server)
    }
}

/// A process's connection to a Redis node.
#[derive(Clone, Debug)]
pub(crate) struct RedisConnection {
    pub client: ClientId,
    /// MULTI and the commands queued since.
    pub transaction: Vec<Command>,
    /// It lost its transaction or its watches in a failover, so its next command fails.
    pub has_lost_session: bool,
}

#[derive(Clone)]
pub(crate) struct Process<'a, T> {
    pub slot: &'a ProcessSlot<'a>,
    pub task: T,
    pub is_running: bool,
    /// In the order of submission.
    pub requests: Vec<Request>,
    pub redis: RedisConnection,
    /// If this is an extra slot that holds an abandoned connection: the process that opened it.
    pub owner: Option<ProcessId>,
    pub job: Option<u64>,
    pub finished_job_count: u32,
    /// Whether it has been sent SIGTERM.
    pub is_stopping: bool,
    /// Whether it has taken a step in its current iteration.
    pub has_stepped: bool,
    /// Whether its latest request changed data. A random scheduler prefers to inject faults there.
    pub has_just_written: bool,
    /// Whether its latest write created a key with a TTL. Only a statistic depends on this.
    pub holds_lock: bool,
    pub paused_until_ms: Option<u64>,
    pub partitioned_until_ms: Option<u64>,
    /// When the database aborts its transaction if it sends nothing.
    pub idle_deadline_ms: Option<u64>,
}

impl<'a, T> Process<'a, T> {
    pub fn new(slot: &'a ProcessSlot<'a>, task: T, client: ClientId) -> Self {
        Self {
            slot,
            task,
            is_running: false,
            requests: Vec::new(),
            redis: RedisConnection { client, transaction: Vec::new(), has_lost_session: false },
            owner: None,
            job: None,
            finished_job_count: 0,
            is_stopping: false,
            has_stepped: false,
            has_just_written: false,
            holds_lock: false,
            paused_until_ms: None,
            partitioned_until_ms: None,
            idle_deadline_ms: None,
        }
    }

    /// The oldest request to `server`, which is the only one that can have reached it.
    #[inline]
    pub fn find_first_request(&mut self, server: Server) -> Option<&mut Request> {
        self.requests.iter_mut().find(|request| request.uses(server))
    }
}

/// The processes, indexed by [`ProcessId`].
#[derive(Clone)]
pub(crate) struct ProcessTable<'a, T>(pub Vec<Process<'a, T>>);

impl<T> ProcessTable<'_, T> {
    pub fn ids(&self) -> impl Iterator<Item = ProcessId> + use<T> {
        (0..self.0.len()).map(ProcessId)
    }
}

impl<'a, T> Index<ProcessId> for ProcessTable<'a, T> {
    type Output = Process<'a, T>;

    #[inline]
    fn index(&self, id: ProcessId) -> &Self::Output {
        &self.0[id.0]
    }
}

impl<T> IndexMut<ProcessId> for ProcessTable<'_, T> {
    #[inline]
    fn index_mut(&mut self, id: ProcessId) -> &mut Self::Output {
        &mut self.0[id.0]
    }
}
