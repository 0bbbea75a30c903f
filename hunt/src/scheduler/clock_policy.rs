//! When actions are enabled, and how far the clock may move.
//!
//! A request and its response take between 0 and [`MAX_LATENCY_MS`] together. Otherwise the clock moves only when every
//! process waits, and never past a deadline, so no timer fires late unless a fault makes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use redouble_sim::report::text::format_seconds;

use super::connection::{Backend, Connection, Stage};
use super::proxy::Server;
use super::{Action, ActorId, ConnectionId, Context, FaultTarget, Request, Response, Role, World};
use crate::error::Result;

pub const MAX_LATENCY_MS: u64 = 10;
/// With no latency, time would stand still for a worker that never sleeps. So a request takes the full latency once
/// it has been sent this many times with no write and no wait between, or after this many different reads.
const MAX_INSTANT_REPEATS: u32 = 3;
const MAX_INSTANT_READS: u32 = 2000;
/// One request in this many takes 1 ms, whatever it does.
const MAX_INSTANT_REQUESTS: u32 = 1000;

/// A worker's requests since it last wrote or waited.
#[derive(Clone, Default)]
pub struct PollHistory {
    /// By the hash of the request.
    repeat_counts: BTreeMap<u64, u32>,
    read_count: u32,
    request_count: u32,
}

impl PollHistory {
    pub fn reset(&mut self) {
        self.repeat_counts.clear();
        self.read_count = 0;
    }

    fn record(&mut self, request: &Request, response: &Response) {
        self.request_count += 1;
        if response.has_changed_data || response.was_blocked {
            self.reset();
        } else if self.read_count < MAX_INSTANT_READS {
            self.read_count += 1;
            *self.repeat_counts.entry(request.content_hash).or_default() += 1;
        }
    }

    fn get_min_latency_ms(&self, request: &Request) -> u64 {
        let repeat_count = self.repeat_counts.get(&request.content_hash).copied().unwrap_or(0);
        if repeat_count >= MAX_INSTANT_REPEATS || self.read_count >= MAX_INSTANT_READS {
            MAX_LATENCY_MS
        } else {
            u64::from((self.request_count + 1).is_multiple_of(MAX_INSTANT_REQUESTS))
        }
    }
}

impl World {
    pub(super) fn hold_request(&mut self, id: ConnectionId, request: Arc<Request>) {
        let (now_ms, latency_ms) = (self.now_ms, self.actors[id.actor.0].polls.get_min_latency_ms(&request));
        let connection = self.get_connection(id);
        connection.stage = Stage::Pending(request);
        connection.ready_at_ms = now_ms.max(connection.received_at_ms + latency_ms);
        connection.latest_ms = now_ms.max(connection.received_at_ms + MAX_LATENCY_MS);
        if matches!(self.get_role(id.actor), Role::HttpClient(_)) {
            self.postpone_unsent_requests();
        }
    }

    pub(super) fn hold_response(&mut self, id: ConnectionId, request: &Request, response: &Response) {
        let now_ms = self.now_ms;
        self.actors[id.actor.0].polls.record(request, response);
        let connection = self.get_connection(id);
        connection.ready_at_ms = now_ms;
        if response.was_blocked || connection.latest_ms < now_ms {
            connection.latest_ms = now_ms + MAX_LATENCY_MS;
        }
    }

    /// Whether only the time keeps the scheduler from executing or delivering on this connection.
    fn is_schedulable(&self, id: ConnectionId, connection: &Connection) -> bool {
        let actor = &self.actors[id.actor.0];
        let awaits_listener = |session: &super::proxy::ProxySession| {
            session.server == Server::Unconnected && self.choose_listener(id, &session.address).is_none()
        };
        let is_waiting_client = matches!((actor.role, &connection.backend), (Role::HttpClient(_), Backend::Proxy(session)) if awaits_listener(session));
        let is_paused = actor.is_paused() && actor.incarnation == id.incarnation;
        connection.stage.awaits_scheduler() && !is_paused && !is_waiting_client
    }

    /// Appends every action that may come next, except faults. `AdvanceClock` goes as far as the next deadline.
    pub fn list_enabled_actions(&self, actions: &mut Vec<Action>) {
        if self.violated_invariant.is_some() {
            return;
        }
        let mut latest_ms = u64::MAX;
        for (&id, connection) in &self.connections {
            if self.is_schedulable(id, connection) && connection.ready_at_ms <= self.now_ms {
                actions.push(if matches!(connection.stage, Stage::Pending(_)) {
                    Action::Execute(id)
                } else {
                    Action::Deliver(id)
                });
                latest_ms = latest_ms.min(connection.latest_ms);
            }
        }
        for (index, actor) in self.actors.iter().enumerate().filter(|(_, actor)| !actor.is_paused()) {
            if actor.http_client.is_undecided {
                actions.extend([Action::Resend(ActorId(index)), Action::Abandon(ActorId(index))]);
                latest_ms = self.now_ms;
            }
            if let Some((timer, _)) = actor.get_next_timer().filter(|&(_, due_ms)| due_ms <= self.now_ms) {
                // A resumed process finds its reply before it notices that its timeout has passed.
                let precedes_timer = |(id, connection): (&ConnectionId, &Connection)| {
                    id.actor.0 == index
                        && connection.has_waited_for_resume
                        && connection.stage.awaits_scheduler()
                        && !connection.is_delayed
                };
                actions.extend(
                    (!self.connections.iter().any(precedes_timer))
                        .then_some(Action::FireTimer(ActorId(index), timer)),
                );
                latest_ms = self.now_ms;
            }
        }
        if let Some(next_ms) =
            self.get_next_deadline_ms().filter(|&next_ms| next_ms <= latest_ms && latest_ms > self.now_ms)
        {
            actions.push(Action::AdvanceClock { elapsed_ms: next_ms - self.start_ms });
        }
    }

    /// The elapsed time up to which the clock may move now.
    pub fn get_max_elapsed_ms(&self) -> u64 {
        let is_ready = |(id, connection): &(&ConnectionId, &Connection)| {
            self.is_schedulable(**id, connection) && connection.ready_at_ms <= self.now_ms
        };
        let latency_limits =
            self.connections.iter().filter(is_ready).map(|(_, connection)| connection.latest_ms);
        let due_timers = self
            .actors
            .iter()
            .filter(|actor| !actor.is_paused())
            .filter_map(|actor| Some(actor.get_next_timer()?.1));
        let limit_ms =
            latency_limits.chain(due_timers).chain(self.get_next_deadline_ms()).min().unwrap_or(self.now_ms);
        limit_ms.max(self.now_ms) - self.start_ms
    }

    /// The elapsed time by which the connection's request must have been executed.
    pub fn get_latest_elapsed_ms(&self, id: ConnectionId) -> u64 {
        self.connections[&id].latest_ms - self.start_ms
    }

    /// The faults that have begun and not ended, each with the Unix time of its end.
    pub fn list_active_faults(&self) -> Vec<(FaultTarget, u64)> {
        let mut faults = Vec::new();
        for id in self.list_actor_ids() {
            faults.extend(self.actors[id.0].paused_until_ms.map(|end_ms| (FaultTarget::Pause(id), end_ms)));
            faults.extend(
                self.actors[id.0].partitioned_until_ms.map(|end_ms| (FaultTarget::Partition(id), end_ms)),
            );
        }
        let delayed = self.connections.iter().filter(|(_, connection)| connection.is_delayed);
        faults.extend(delayed.map(|(&id, connection)| (FaultTarget::Delay(id), connection.ready_at_ms)));
        faults.extend(
            self.redis.pending_failover.as_ref().map(|failover| (FaultTarget::Failover, failover.at_ms)),
        );
        faults
    }

    /// The Unix time of the next thing that happens by itself, or of the run's end. `None` if the run has ended.
    fn get_next_deadline_ms(&self) -> Option<u64> {
        let fault_end_ms = self.list_active_faults().into_iter().map(|(_, end_ms)| end_ms).min();
        let start_ms = self.actors.iter().filter_map(|actor| actor.start_at_ms).min();
        let latencies =
            self.connections.iter().filter(|(id, connection)| self.is_schedulable(**id, connection));
        let latency_ms = latencies
            .map(|(_, connection)| connection.ready_at_ms)
            .filter(|&ready_ms| ready_ms > self.now_ms)
            .min();
        let has_live_worker =
            self.actors.iter().any(|actor| matches!(actor.role, Role::Worker(_)) && actor.process.is_some());
        let timers = self
            .actors
            .iter()
            .filter(|actor| !actor.is_paused())
            .filter_map(|actor| Some(actor.get_next_timer()?.1));
        let timer_ms = timers
            .chain(self.redis.get_next_deadline())
            .min()
            .filter(|_| has_live_worker || start_ms.or(fault_end_ms).is_some());
        let next_ms =
            [fault_end_ms, start_ms, latency_ms, timer_ms].into_iter().flatten().min()?.max(self.now_ms + 1);
        let end_ms = self.last_fault_end_ms + self.settle_ms;
        match fault_end_ms {
            Some(_) => Some(next_ms),
            None => (self.now_ms < end_ms).then_some(next_ms.min(end_ms)),
        }
    }

    /// The elapsed times of all timers and expiries, those of paused processes included.
    pub fn list_deadlines(&self) -> Vec<u64> {
        let timers = self.actors.iter().flat_map(|actor| actor.timers.values().map(|timer| timer.due_ms));
        let mut deadlines: Vec<u64> = timers
            .chain(self.redis.list_deadlines())
            .map(|due_ms| due_ms.saturating_sub(self.start_ms))
            .collect();
        deadlines.sort_unstable();
        deadlines.dedup();
        deadlines
    }

    /// The elapsed time at which the latest fault ended, or `None` while one lasts or a worker has yet to start.
    pub fn get_last_fault_end_ms(&self) -> Option<u64> {
        let is_restart_due =
            self.actors.iter().any(|actor| actor.start_at_ms.is_some() && !actor.failures.has_failed());
        (self.list_active_faults().is_empty() && !is_restart_due)
            .then(|| self.last_fault_end_ms - self.start_ms)
    }

    pub(super) fn advance_clock(&mut self, context: &mut Context, now_ms: u64) -> Result<()> {
        self.now_ms = now_ms;
        self.redis.set_time(now_ms);
        self.process_access_logs(context)?;
        self.run_due_transitions(context)
    }

    /// Ends the faults and starts the actors whose time has come.
    pub(super) fn run_due_transitions(&mut self, context: &mut Context) -> Result<()> {
        for (target, end_ms) in self.list_active_faults() {
            if end_ms <= self.now_ms {
                self.end_fault(context, target)?;
            }
        }
        for id in self.list_actor_ids() {
            if self.actors[id.0].start_at_ms.is_some_and(|start_ms| start_ms <= self.now_ms) {
                self.start_actor(context, id, Arc::default())?;
            }
        }
        Ok(())
    }

    /// What a run that reaches its `timeout` was doing.
    pub fn describe_progress(&self) -> String {
        let time = format_seconds(self.get_elapsed_ms());
        format!("the workers were still busy at {time}; less work, a `done` or a shorter `settle` would help")
    }
}
