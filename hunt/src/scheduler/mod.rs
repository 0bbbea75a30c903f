//! The state of one run, and the actions that change it. It has no I/O: processes and external servers are behind
//! the [`System`] trait.
//!
//! A [`World`] can be cloned, so the same transitions serve a single run and the exhaustive search.

mod action;
mod actor;
mod clock_policy;
mod connection;
mod event;
mod faults;
mod hooks;
mod http_client;
mod invariants;
mod proxy;
mod redis;
mod request;
mod restart_policy;
mod routing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;

use redouble_server::access::Inputs;
use xxhash_rust::xxh3::Xxh3Default;

pub use action::{Action, ActorId, ConnectionId, FaultTarget, FaultVariant, Injection};
pub use actor::Role;
pub use clock_policy::MAX_LATENCY_MS;
pub use event::{Event, EventKind};
pub use hooks::{Failure, UNNAMED_FAILURE, quote_output};
pub use request::{PatternCache, Request, Response};

use crate::error::Result;
use crate::system::{Environment, Hook, System, UpstreamHandle};
use actor::{Actor, QueuedInput};
use connection::{Connection, Stage};
use redis::RedisServers;

/// What a transition needs besides the state.
pub struct Context<'a> {
    pub environment: &'a Environment,
    pub system: &'a mut dyn System,
    pub patterns: &'a mut PatternCache,
    /// Each transition appends what happened.
    pub events: Vec<Event>,
}

/// How a run starts and ends.
#[derive(Clone, Debug, Default)]
pub struct RunSettings {
    /// The workers that take part.
    pub workers: Vec<usize>,
    /// Those that never finish in a fault-free run, and so have a supervisor in production.
    pub long_running_workers: Vec<usize>,
    /// The time between the starts of consecutive workers, and of consecutive HTTP clients.
    pub start_interval_ms: u64,
    /// How long the run continues after the last fault.
    pub settle_ms: u64,
}

#[derive(Clone)]
pub struct World {
    /// Unix milliseconds.
    now_ms: u64,
    start_ms: u64,
    /// When the latest fault ended, or the latest worker first started.
    last_fault_end_ms: u64,
    pub settle_ms: u64,
    /// How long the running hook has slept. A hook's sleeps do not move the shared clock.
    hook_elapsed_ms: u64,
    /// The workers come first, so that a worker's index is its id.
    actors: Vec<Actor>,
    connections: BTreeMap<ConnectionId, Connection>,
    redis: RedisServers,
    upstreams: UpstreamHandle,
    /// Whether an external server may have something to report.
    has_upstream_activity: bool,
    /// Inputs that processes have yet to take. It is empty between actions.
    input_queue: VecDeque<QueuedInput>,
    /// The lines of `responses.jsonl`, by the index of their request.
    http_responses: Vec<(usize, Arc<str>)>,
    has_started: bool,
    violated_invariant: Option<usize>,
    /// Why this run cannot count as a pass, with the remedy.
    pub uncontrolled_reason: Option<Arc<str>>,
}

impl World {
    pub fn new(environment: &Environment, seed: u64, start_ms: u64) -> Result<Self> {
        let plan = &environment.plan;
        let roles = (0..plan.workers.len())
            .map(Role::Worker)
            .chain((0..plan.requests.len()).map(Role::HttpClient))
            .chain(
                (0..plan.gates.len())
                    .filter(|&index| plan.gates[index].get_program().is_some())
                    .map(Role::Mock),
            )
            .chain([Hook::Setup, Hook::Done, Hook::Check].map(Role::Hook));
        Ok(Self {
            now_ms: start_ms,
            start_ms,
            last_fault_end_ms: start_ms,
            settle_ms: 0,
            hook_elapsed_ms: 0,
            actors: roles.map(Actor::new).collect(),
            connections: BTreeMap::new(),
            redis: RedisServers::new(environment, seed, start_ms)?,
            upstreams: UpstreamHandle::default(),
            has_upstream_activity: false,
            input_queue: VecDeque::new(),
            http_responses: Vec::new(),
            has_started: false,
            violated_invariant: None,
            uncontrolled_reason: None,
        })
    }

    /// Starts the mocks, the workers and the HTTP clients, after `setup`.
    pub fn start(&mut self, context: &mut Context, settings: &RunSettings) -> Result<()> {
        self.start_mocks(context)?;
        self.check_initial_invariants(context)?;
        self.has_started = true;
        self.settle_ms = settings.settle_ms;
        let clients = self.list_actor_ids().filter(|&id| matches!(self.get_role(id), Role::HttpClient(_)));
        let participants: Vec<ActorId> =
            settings.workers.iter().map(|&index| ActorId(index)).chain(clients).collect();
        for (index, id) in participants.into_iter().enumerate() {
            let start_ms = self.now_ms + index as u64 * settings.start_interval_ms;
            self.actors[id.0].start_at_ms = Some(start_ms);
            self.actors[id.0].is_long_running = settings.long_running_workers.contains(&id.0);
            self.last_fault_end_ms = start_ms;
        }
        self.run_due_transitions(context)?;
        self.propagate(context)
    }

    pub fn apply_action(&mut self, context: &mut Context, action: Action) -> Result<()> {
        match action {
            Action::Execute(id) => self.execute_request(context, id)?,
            Action::Deliver(id) => self.deliver_response(id),
            Action::FireTimer(actor, timer) => self.fire_timer(actor, timer),
            Action::AdvanceClock { elapsed_ms } => self.advance_clock(context, self.start_ms + elapsed_ms)?,
            Action::Inject(injection) => self.inject_fault(context, injection)?,
            Action::EndFault(target) => self.end_fault(context, target)?,
            Action::Resend(client) => self.decide_resend(client, true),
            Action::Abandon(client) => self.decide_resend(client, false),
        }
        self.propagate(context)
    }

    /// Moves bytes and steps processes until only the scheduler's decisions are left.
    fn propagate(&mut self, context: &mut Context) -> Result<()> {
        loop {
            while let Some(queued) = self.input_queue.pop_front() {
                self.step_actor(context, queued)?;
            }
            let has_progressed = self.pump_connections(context)?
                || !self.input_queue.is_empty()
                || self.wait_for_upstreams(context)?
                || self.poll_processes(context)?
                || self.handle_exits(context)?;
            if !has_progressed {
                return Ok(());
            }
        }
    }

    fn list_actor_ids(&self) -> impl Iterator<Item = ActorId> + use<> {
        (0..self.actors.len()).map(ActorId)
    }

    fn find_actor(&self, role: Role) -> ActorId {
        self.list_actor_ids().find(|&id| self.get_role(id) == role).expect("each role has an actor")
    }

    pub fn get_role(&self, id: ActorId) -> Role {
        self.actors[id.0].role
    }

    /// Milliseconds since the run began.
    pub fn get_elapsed_ms(&self) -> u64 {
        self.now_ms - self.start_ms
    }

    pub fn get_start_ms(&self) -> u64 {
        self.start_ms
    }

    /// The request of a connection that is not idle.
    pub fn get_request(&self, id: ConnectionId) -> Option<&Arc<Request>> {
        self.connections.get(&id)?.stage.get_request()
    }

    /// The response that waits to be delivered.
    pub fn get_response(&self, id: ConnectionId) -> Option<&Arc<Response>> {
        match &self.connections.get(&id)?.stage {
            Stage::Answered { response, .. } => Some(response),
            _ => None,
        }
    }

    /// Whether `setup` has left nothing but data in Redis, so that a copy of this state can replace running it again.
    pub fn has_no_processes(&self) -> bool {
        self.actors.iter().all(|actor| actor.process.is_none())
    }

    /// Whether nothing but the actor's own next step can follow from a reply or a timer of `id`, so that taking that
    /// step at once hides no order.
    pub fn is_independent_step(&self, action: Action) -> bool {
        let (actor_id, own_connection) = match action {
            Action::Deliver(id) => (id.actor, Some(id)),
            Action::FireTimer(actor_id, _) => (actor_id, None),
            _ => return false,
        };
        let actor = &self.actors[actor_id.0];
        let may_receive = |(&id, connection): (&ConnectionId, &Connection)| {
            id.actor == actor_id && Some(id) != own_connection && self.may_receive_input(connection)
        };
        let has_near_timer = own_connection.is_some()
            && actor.get_next_timer().is_some_and(|(_, due_ms)| due_ms <= self.now_ms + MAX_LATENCY_MS);
        let has_clients = !actor.listeners.is_empty() && self.may_receive_connection(actor_id);
        !has_near_timer && !has_clients && !self.connections.iter().any(may_receive)
    }

    /// A hash that is equal for two states only if they have the same futures. It is valid with a memoised system,
    /// for as long as no command reads one of `ignored`.
    pub fn compute_fingerprint(&self, ignored: Inputs) -> u128 {
        let mut hasher = Xxh3Default::new();
        let times = (self.now_ms, self.last_fault_end_ms, self.settle_ms);
        (times, &self.actors, self.upstreams, &self.http_responses, self.violated_invariant)
            .hash(&mut hasher);
        self.redis.hash_state(&mut hasher, ignored);
        for (id, connection) in &self.connections {
            id.hash(&mut hasher);
            connection.hash_state(&self.redis, ignored, &mut hasher);
        }
        hasher.digest128()
    }

    /// A hash of the data that `check` can see in Redis and in the HTTP responses.
    pub fn compute_data_fingerprint(&self) -> u64 {
        let mut hasher = Xxh3Default::new();
        self.redis.hash_state(&mut hasher, Inputs::all());
        self.http_responses.hash(&mut hasher);
        hasher.digest()
    }

    /// Everything besides keys that a Redis command has depended on.
    pub fn get_redis_inputs(&self) -> Inputs {
        self.redis.inputs
    }

    /// A worker's command whose reply is random, or depends on state that the fingerprint leaves out.
    pub fn get_unexplored_command(&self) -> Option<&'static str> {
        self.redis.unexplored_command
    }

    /// Makes every Redis script stop once `should_stop` returns true.
    pub fn set_script_interrupt(&mut self, should_stop: Arc<dyn Fn() -> bool + Send + Sync>) {
        self.redis.set_script_interrupt(should_stop);
    }

    fn emit(&self, context: &mut Context, actor: Option<ActorId>, kind: EventKind) {
        context.events.push(Event { elapsed_ms: self.get_elapsed_ms(), actor, kind });
    }
}
