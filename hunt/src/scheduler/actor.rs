//! One participant of a run, and how its process's output changes the world.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::clock_policy::PollHistory;
use super::http_client::HttpClient;
use super::restart_policy::FailureCounts;
use super::{ActorId, ConnectionId, Context, EventKind, World};
use crate::error::Result;
use crate::system::{
    Address, CommandId, Hook, Input, Launch, ProcessEvent, ProcessHandle, RunFile, SocketId, StepOutput,
    TimerId,
};

/// Socket ids from here up are connections that the process has accepted.
pub const FIRST_INBOUND_SOCKET: u32 = 1 << 31;
/// How much of a worker's output an error message quotes.
const OUTPUT_TAIL_BYTES: usize = 4000;
const MAX_LOG_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Worker(usize),
    /// The client of the `[[request]]` with this index. It has no process.
    HttpClient(usize),
    Mock(usize),
    /// After `setup` has exited, its actor stands for what it left in the background.
    Hook(Hook),
}

impl Role {
    pub fn get_command(self) -> Option<CommandId> {
        match self {
            Self::Worker(index) => Some(CommandId::Worker(index)),
            Self::Mock(index) => Some(CommandId::Mock(index)),
            Self::Hook(hook) => Some(CommandId::Hook(hook)),
            Self::HttpClient(_) => None,
        }
    }

    /// Whether the scheduler orders its requests. Any other actor's take effect at once.
    pub fn is_scheduled(self) -> bool {
        matches!(self, Self::Worker(_) | Self::HttpClient(_))
    }
}

#[derive(Clone, Debug, Hash)]
pub struct QueuedInput {
    pub actor: ActorId,
    pub incarnation: u32,
    pub input: Input,
    /// The HTTP client whose request led to this input.
    pub cause: Option<ActorId>,
}

#[derive(Clone, Copy)]
pub struct Timer {
    pub due_ms: u64,
    cause: Option<ActorId>,
}

#[derive(Clone)]
pub struct Actor {
    pub role: Role,
    /// How many earlier processes it has had.
    pub incarnation: u32,
    pub process: Option<ProcessHandle>,
    pub start_at_ms: Option<u64>,
    pub exit_status: Option<u8>,
    pub has_ended: bool,
    pub timers: BTreeMap<TimerId, Timer>,
    pub listeners: Vec<Address>,
    pub inbound_count: u32,
    pub paused_until_ms: Option<u64>,
    pub partitioned_until_ms: Option<u64>,
    /// The inputs that arrived during a pause.
    pub deferred_inputs: Vec<QueuedInput>,
    pub was_terminated: bool,
    /// Whether a fault has closed or delayed a connection of this process.
    pub was_disconnected: bool,
    pub is_long_running: bool,
    pub has_connected: bool,
    pub has_listened: bool,
    /// When the clients of `[[request]]` may begin to use its listener.
    pub warm_at_ms: u64,
    pub failures: FailureCounts,
    pub polls: PollHistory,
    pub http_client: HttpClient,
    /// The output of all of its processes, if `check` may read it, and of a hook's current process.
    pub log: Arc<Vec<u8>>,
    pub output_tail: Arc<Vec<u8>>,
}

/// Leaves out what follows from the process's history, and what only messages use.
impl Hash for Actor {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.incarnation, self.process, self.start_at_ms, self.paused_until_ms, self.partitioned_until_ms)
            .hash(hasher);
        (
            &self.deferred_inputs,
            self.was_terminated,
            self.was_disconnected,
            &self.failures,
            &self.http_client,
        )
            .hash(hasher);
        self.timers.iter().for_each(|(id, timer)| (id, timer.due_ms).hash(hasher));
        if matches!(self.role, Role::Worker(_)) {
            self.log.hash(hasher);
        }
    }
}

impl Actor {
    pub fn new(role: Role) -> Self {
        Self {
            role,
            incarnation: 0,
            process: None,
            start_at_ms: None,
            exit_status: None,
            has_ended: false,
            timers: BTreeMap::new(),
            listeners: Vec::new(),
            inbound_count: 0,
            paused_until_ms: None,
            partitioned_until_ms: None,
            deferred_inputs: Vec::new(),
            was_terminated: false,
            was_disconnected: false,
            is_long_running: false,
            has_connected: false,
            has_listened: false,
            warm_at_ms: 0,
            failures: FailureCounts::default(),
            polls: PollHistory::default(),
            http_client: HttpClient::default(),
            log: Arc::default(),
            output_tail: Arc::default(),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_until_ms.is_some()
    }

    pub fn is_listening_on(&self, address: &Address) -> bool {
        !self.has_ended && self.listeners.iter().any(|listener| listener.accepts(address))
    }

    /// The earliest timer, with its Unix time.
    pub fn get_next_timer(&self) -> Option<(TimerId, u64)> {
        self.timers.iter().map(|(&id, timer)| (id, timer.due_ms)).min_by_key(|&(id, due_ms)| (due_ms, id))
    }

    fn record_output(&mut self, printed: &[u8], needs_log: bool) {
        if (needs_log || matches!(self.role, Role::Hook(_))) && self.log.len() < MAX_LOG_BYTES {
            Arc::make_mut(&mut self.log).extend(printed);
        }
        let tail = Arc::make_mut(&mut self.output_tail);
        tail.extend(&printed[printed.len().saturating_sub(OUTPUT_TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(OUTPUT_TAIL_BYTES));
    }
}

impl World {
    pub(super) fn start_actor(
        &mut self,
        context: &mut Context,
        id: ActorId,
        run_files: Arc<[RunFile]>,
    ) -> Result<()> {
        let actor = &mut self.actors[id.0];
        actor.start_at_ms = None;
        actor.output_tail = Arc::default();
        let incarnation = actor.incarnation;
        let Some(command) = actor.role.get_command() else { return self.start_http_client(context, id) };
        let is_hook = matches!(command, CommandId::Hook(_));
        let mocks = self.actors.iter().filter(|other| is_hook && matches!(other.role, Role::Mock(_)));
        let launch = Launch {
            command,
            incarnation,
            run_files,
            mocks: mocks.filter_map(|mock| mock.process).collect(),
        };
        let (process, output) = context.system.start_process(launch, self.now_ms)?;
        self.actors[id.0].process = Some(process);
        self.emit(context, Some(id), EventKind::Started);
        self.handle_output(context, id, &output, None)
    }

    /// Queues an input for the actor's current process.
    pub(super) fn queue_input(&mut self, actor: ActorId, input: Input, cause: Option<ActorId>) {
        self.input_queue.push_back(QueuedInput {
            actor,
            incarnation: self.actors[actor.0].incarnation,
            input,
            cause,
        });
    }

    /// Queues an input for the client of `id`, which may be gone.
    pub(super) fn queue_client_input(&mut self, id: ConnectionId, input: Input, cause: Option<ActorId>) {
        self.input_queue.push_back(QueuedInput {
            actor: id.actor,
            incarnation: id.incarnation,
            input,
            cause,
        });
    }

    pub(super) fn fire_timer(&mut self, id: ActorId, timer_id: TimerId) {
        let actor = &mut self.actors[id.0];
        let cause = actor.timers.remove(&timer_id).and_then(|timer| timer.cause);
        actor.polls.reset();
        self.queue_input(id, Input::FireTimer(timer_id), cause);
    }

    pub(super) fn step_actor(&mut self, context: &mut Context, queued: QueuedInput) -> Result<()> {
        let id = queued.actor;
        let actor = &mut self.actors[id.0];
        if queued.incarnation != actor.incarnation || actor.has_ended {
            return Ok(());
        }
        if actor.is_paused() {
            actor.deferred_inputs.push(queued);
            return Ok(());
        }
        let Some(process) = &mut actor.process else {
            self.step_http_client(context, id, &queued.input);
            return Ok(());
        };
        let output = context.system.step_process(process, queued.input, self.now_ms)?;
        self.handle_output(context, id, &output, queued.cause)
    }

    /// Runs the processes that others have woken outside the scheduler. Returns whether there was one.
    pub(super) fn poll_processes(&mut self, context: &mut Context) -> Result<bool> {
        let is_hook_running = self.is_hook_running();
        let mut has_polled = false;
        for id in self.list_actor_ids() {
            let actor = &self.actors[id.0];
            let is_frozen =
                actor.is_paused() || actor.has_ended || is_hook_running && actor.role.is_scheduled();
            if let Some(process) = actor.process.filter(|_| !is_frozen)
                && let Some(output) = context.system.poll_process(process, self.now_ms)?
            {
                self.handle_output(context, id, &output, None)?;
                has_polled = true;
            }
        }
        Ok(has_polled)
    }

    fn handle_output(
        &mut self,
        context: &mut Context,
        id: ActorId,
        output: &Arc<StepOutput>,
        cause: Option<ActorId>,
    ) -> Result<()> {
        if !output.printed.is_empty() {
            self.actors[id.0].record_output(&output.printed, context.system.needs_logs());
            self.emit(context, Some(id), EventKind::Printed { output: output.clone() });
        }
        let cause = self.attribute_step(id, output, cause);
        let incarnation = self.actors[id.0].incarnation;
        let get_connection_id = |socket| ConnectionId { actor: id, incarnation, socket };
        let is_inbound = |socket: SocketId| socket.0 >= FIRST_INBOUND_SOCKET;
        for event in &output.events {
            let actor = &mut self.actors[id.0];
            match *event {
                ProcessEvent::Connecting { socket, ref address } => {
                    self.open_connection(context, get_connection_id(socket), address, cause)?;
                }
                ProcessEvent::SendingDatagram { socket, ref address } => {
                    self.hold_datagram(get_connection_id(socket), address, cause);
                }
                ProcessEvent::Listening { ref address } => {
                    actor.listeners.push(address.clone());
                    if context.environment.is_listen_address(address) {
                        self.begin_warm_up(id);
                    }
                }
                ProcessEvent::Sent { socket, ref bytes } if is_inbound(socket) => {
                    self.receive_from_actor_server(context, id, socket, Some(bytes))?;
                }
                ProcessEvent::Closed { socket } if is_inbound(socket) => {
                    self.receive_from_actor_server(context, id, socket, None)?
                }
                ProcessEvent::Sent { socket, ref bytes } => {
                    self.receive_from_client(context, get_connection_id(socket), bytes, cause)?
                }
                ProcessEvent::Closed { socket } => self.mark_client_closed(get_connection_id(socket)),
                ProcessEvent::TimerSet { id, due } => {
                    let due_ms = due.get_deadline_ms(self.now_ms + self.hook_elapsed_ms);
                    actor.timers.insert(id, Timer { due_ms, cause });
                }
                ProcessEvent::TimerRemoved { id } => drop(actor.timers.remove(&id)),
                ProcessEvent::CommandExited { status } => actor.exit_status = Some(status),
            }
        }
        self.actors[id.0].has_ended = output.has_ended;
        Ok(())
    }

    /// Kills the actor's processes. What they had sent and the scheduler had not executed is lost, unless the network
    /// is delaying it.
    pub(super) fn kill_actor(&mut self, context: &mut Context, id: ActorId) -> Result<()> {
        let actor = &mut self.actors[id.0];
        if let Some(process) = actor.process {
            context.system.kill_process(process);
        }
        *actor = Actor {
            incarnation: actor.incarnation + 1,
            partitioned_until_ms: actor.partitioned_until_ms,
            is_long_running: actor.is_long_running,
            has_connected: actor.has_connected,
            has_listened: actor.has_listened,
            failures: actor.failures.clone(),
            log: actor.log.clone(),
            output_tail: actor.output_tail.clone(),
            ..Actor::new(actor.role)
        };
        let own_ids: Vec<ConnectionId> =
            self.connections.keys().copied().filter(|connection| connection.actor == id).collect();
        for connection_id in own_ids {
            if self.connections[&connection_id].is_request_delayed() {
                self.mark_client_closed(connection_id);
            } else {
                self.close_connection(context, connection_id)?;
            }
        }
        self.close_inbound_connections(id);
        Ok(())
    }

    /// The time until the actor's latest timer, which is usually the timeout of the request that it has just sent.
    pub fn get_request_timeout_ms(&self, id: ActorId) -> Option<u64> {
        self.actors[id.0].timers.values().next_back().map(|timer| timer.due_ms.saturating_sub(self.now_ms))
    }

    pub fn has_connected(&self, id: ActorId) -> bool {
        self.actors[id.0].has_connected
    }

    /// Whether the worker has exited and will not start again.
    pub fn has_finished(&self, id: ActorId) -> bool {
        let actor = &self.actors[id.0];
        actor.process.is_none() && actor.start_at_ms.is_none()
    }

    pub fn get_output_tail(&self, id: ActorId) -> String {
        String::from_utf8_lossy(&self.actors[id.0].output_tail).into_owned()
    }
}
