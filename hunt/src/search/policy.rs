//! Chooses the next action of a run from those that are enabled.

use redouble_sim::search::{Pct, Rng, SchedulingPolicy, Uniform};

use super::case::{Case, Latency, Order};
use crate::scheduler::{Action, ConnectionId, World};

/// Random policies treat this many of an actor's connections as separate threads.
const CONNECTIONS_PER_ACTOR: usize = 8;
const PRIORITY_CHANGE_DEPTH: usize = 3;

/// Prefers the latest actor, or with `stride` 1 the one after it.
struct RoundRobin {
    next: usize,
    stride: usize,
}

impl SchedulingPolicy for RoundRobin {
    fn choose(&mut self, enabled: &[usize]) -> Option<usize> {
        let chosen = *enabled.iter().find(|&&actor| actor >= self.next).or(enabled.first())?;
        self.next = chosen + self.stride;
        Some(chosen)
    }
}

pub struct Scheduler<'a> {
    case: &'a Case,
    policy: Box<dyn SchedulingPolicy>,
    rng: Rng,
    /// The connections that have been executed, the latest last.
    recent_connections: Vec<ConnectionId>,
}

impl<'a> Scheduler<'a> {
    pub fn new(case: &'a Case) -> Self {
        let mut rng = Rng::new(case.seed);
        let policy: Box<dyn SchedulingPolicy> = match case.order {
            Order::Sticky | Order::Staggered => Box::new(RoundRobin { next: 0, stride: 0 }),
            Order::Turns => Box::new(RoundRobin { next: 0, stride: 1 }),
            Order::Uniform => Box::new(Uniform::new(rng.fork())),
            Order::Priority(step_count) => Box::new(Pct::new(rng.fork(), PRIORITY_CHANGE_DEPTH, step_count)),
        };
        Self { case, policy, rng, recent_connections: Vec::new() }
    }

    /// `None` only if `enabled` is empty.
    pub fn choose_action(&mut self, world: &World, enabled: &[Action]) -> Option<Action> {
        let is_resend = |action: &Action| match action {
            Action::Resend(_) => !self.case.abandons_requests,
            Action::Abandon(_) => self.case.abandons_requests,
            _ => false,
        };
        let advance = enabled.iter().copied().find(|action| matches!(action, Action::AdvanceClock { .. }));
        let mut candidates: Vec<ConnectionId> = enabled
            .iter()
            .filter_map(|action| if let Action::Execute(id) = action { Some(*id) } else { None })
            .collect();
        let local_steps: Vec<Action> = enabled
            .iter()
            .copied()
            .filter(|action| matches!(action, Action::Deliver(_) | Action::FireTimer(..)))
            .collect();
        if let Some(&decision) = enabled.iter().find(|action| is_resend(action)) {
            return Some(decision);
        }
        if self.case.latency == Latency::Random {
            if advance.is_some() && enabled.len() > 1 && self.rng.one_in(2) {
                return advance;
            }
            if !local_steps.is_empty() && (candidates.is_empty() || !self.rng.one_in(4)) {
                return self.rng.pick(&local_steps).copied();
            }
        } else if let Some(&step) = local_steps.first() {
            return Some(step);
        }
        if self.case.latency == Latency::Maximum && !candidates.is_empty() {
            let (elapsed_ms, limit_ms) = (world.get_elapsed_ms(), world.get_max_elapsed_ms());
            if limit_ms > elapsed_ms {
                return Some(Action::AdvanceClock { elapsed_ms: limit_ms });
            }
            let is_due = |id: &ConnectionId| world.get_latest_elapsed_ms(*id) <= elapsed_ms;
            if candidates.iter().any(is_due) {
                candidates.retain(is_due);
            }
        }
        let is_at_barrier = |id: &ConnectionId| {
            world.get_request(*id).map(|request| &*request.pattern) == self.case.barrier_pattern.as_deref()
        };
        if !candidates.iter().all(is_at_barrier) {
            candidates.retain(|id| !is_at_barrier(id));
        } else if advance.is_some() {
            // A handler that starts a moment later may reach the barrier too.
            return advance;
        }
        self.choose_connection(&candidates).map(Action::Execute)
    }

    fn choose_connection(&mut self, candidates: &[ConnectionId]) -> Option<ConnectionId> {
        if matches!(self.case.order, Order::Uniform | Order::Priority(_)) {
            let get_thread = |id: &ConnectionId| {
                id.actor.0 * CONNECTIONS_PER_ACTOR + id.socket.0 as usize % CONNECTIONS_PER_ACTOR
            };
            let thread = self.policy.choose(&candidates.iter().map(get_thread).collect::<Vec<_>>())?;
            return candidates.iter().copied().find(|id| get_thread(id) == thread);
        }
        let mut actors: Vec<usize> = candidates.iter().map(|id| id.actor.0).collect();
        actors.dedup();
        let actor = self.policy.choose(&actors)?;
        let own = candidates.iter().copied().filter(|id| id.actor.0 == actor);
        // A connection that has never been executed counts as the least recent, but as the latest of a worker that
        // opens one for each request.
        let get_recency = |id: &ConnectionId| self.recent_connections.iter().position(|recent| recent == id);
        let chosen = if self.case.order == Order::Turns {
            own.min_by_key(get_recency)?
        } else {
            own.max_by_key(get_recency)?
        };
        self.recent_connections.retain(|&recent| {
            recent != chosen && (recent.actor != chosen.actor || candidates.contains(&recent))
        });
        self.recent_connections.push(chosen);
        Some(chosen)
    }
}
