//! What each fault does to real processes.

use redouble_sim::fault::{FaultAction, FaultKind, FaultPhase};
use redouble_sim::report::StepKind;

use super::connection::{Backend, Stage};
use super::{
    ActorId, ConnectionId, Context, EventKind, FaultTarget, FaultVariant, Injection, MAX_LATENCY_MS, Role,
    World,
};
use crate::error::Result;
use crate::plan::Plan;
use crate::system::Input;

impl Plan {
    /// Whether a fault of `kind` may be injected at a request of `role` in the protocol `request_kind`.
    pub(crate) fn allows_fault(&self, kind: FaultKind, role: Role, request_kind: StepKind) -> bool {
        let is_network_fault = matches!(kind, FaultKind::LostReply | FaultKind::Delay);
        let is_applicable = match request_kind {
            StepKind::Redis => true,
            StepKind::Note => !is_network_fault && kind != FaultKind::Failover,
            _ => kind != FaultKind::Failover,
        };
        match role {
            Role::Worker(_) if kind == FaultKind::Failover => is_applicable && self.faults.contains(kind),
            Role::Worker(index) => {
                is_applicable && self.workers[index].faults.unwrap_or(self.faults).contains(kind)
            }
            Role::HttpClient(_) => is_network_fault && self.faults.contains(kind),
            Role::Mock(_) | Role::Hook(_) => false,
        }
    }
}

impl World {
    /// Whether the connection is in the state that `injection` applies to.
    pub fn can_inject(&self, injection: Injection) -> bool {
        let FaultAction { kind, target, phase, .. } = injection.action;
        let Some(actor) = self.actors.get(target.actor.0) else { return false };
        let is_process_fault = !matches!(kind, FaultKind::LostReply | FaultKind::Delay | FaultKind::Failover);
        let is_running =
            actor.incarnation == target.incarnation && actor.process.is_some() && !actor.has_ended;
        let connection = self.connections.get(&target);
        let is_in_phase = match (connection.map(|connection| &connection.stage), phase) {
            _ if injection.variant == FaultVariant::AfterReply => is_process_fault,
            (Some(Stage::Pending(_)), _) if kind == FaultKind::Failover => {
                self.redis.pending_failover.is_none()
            }
            (Some(Stage::Pending(_)), FaultPhase::BeforeRequest)
            | (Some(Stage::Answered { .. }), FaultPhase::AfterEffect) => kind != FaultKind::Failover,
            _ => false,
        };
        is_in_phase
            && !actor.is_paused()
            && (is_running || !is_process_fault)
            && !connection.is_some_and(|connection| connection.is_delayed)
    }

    /// Whether the actor has a request that waits for the scheduler.
    pub fn has_pending_request(&self, actor: ActorId) -> bool {
        self.connections
            .iter()
            .any(|(id, connection)| id.actor == actor && connection.stage.awaits_scheduler())
    }

    fn list_connections(&self, is_selected: impl Fn(ConnectionId, &Backend) -> bool) -> Vec<ConnectionId> {
        self.connections
            .iter()
            .filter(|(id, connection)| is_selected(**id, &connection.backend))
            .map(|(&id, _)| id)
            .collect()
    }

    fn disconnect_actor(&mut self, context: &mut Context, actor: ActorId) -> Result<()> {
        self.actors[actor.0].was_disconnected = true;
        let ids =
            self.list_connections(|id, backend| id.actor == actor && !matches!(backend, Backend::Datagram));
        ids.into_iter().try_for_each(|id| self.close_connection(context, id))
    }

    /// Starts the fault-free period anew.
    fn record_fault_activity(&mut self) {
        self.last_fault_end_ms = self.last_fault_end_ms.max(self.now_ms);
        self.actors.iter_mut().for_each(|actor| actor.failures.reset());
    }

    pub(super) fn inject_fault(&mut self, context: &mut Context, injection: Injection) -> Result<()> {
        let FaultAction { kind, target: id, duration_ms, .. } = injection.action;
        let (actor, end_ms, request) = (id.actor, self.now_ms + duration_ms, self.get_request(id).cloned());
        self.record_fault_activity();
        match (kind, injection.variant) {
            (FaultKind::Failover, variant) => {
                self.redis.begin_failover(end_ms, variant == FaultVariant::Demote);
                self.execute_request(context, id)?;
            }
            (FaultKind::LostReply, FaultVariant::WholePipeline) => self.execute_pipeline(context, id)?,
            _ => {}
        }
        self.emit(context, Some(actor), EventKind::FaultInjected { injection, request });
        match kind {
            FaultKind::Crash => {
                self.kill_actor(context, actor)?;
                self.schedule_restart_after_fault(actor);
            }
            FaultKind::Pause => self.actors[actor.0].paused_until_ms = Some(end_ms),
            FaultKind::LostReply => {
                self.actors[actor.0].was_disconnected = true;
                self.close_connection(context, id)?;
            }
            FaultKind::Delay => {
                self.actors[actor.0].was_disconnected = true;
                let connection = self.get_connection(id);
                (connection.is_delayed, connection.ready_at_ms) = (true, end_ms);
            }
            FaultKind::Partition => {
                self.actors[actor.0].partitioned_until_ms = Some(end_ms);
                self.disconnect_actor(context, actor)?;
            }
            FaultKind::Term => {
                self.actors[actor.0].was_terminated = true;
                self.queue_input(actor, Input::Terminate, None);
            }
            FaultKind::Failover => {
                // The client hears that the write succeeded.
                if self.get_response(id).is_some() {
                    self.deliver_response(id);
                }
                self.propagate(context)?;
            }
        }
        self.run_due_transitions(context)
    }

    pub(super) fn end_fault(&mut self, context: &mut Context, target: FaultTarget) -> Result<()> {
        let now_ms = self.now_ms;
        let is_demotion = target == FaultTarget::Failover
            && self.redis.pending_failover.as_ref().is_some_and(|failover| failover.is_demotion);
        self.record_fault_activity();
        let actor = match target {
            FaultTarget::Pause(actor)
            | FaultTarget::Partition(actor)
            | FaultTarget::Delay(ConnectionId { actor, .. }) => Some(actor),
            FaultTarget::Failover => None,
        };
        self.emit(context, actor, EventKind::FaultEnded { target, is_demotion });
        match target {
            FaultTarget::Pause(actor) => {
                self.actors[actor.0].paused_until_ms = None;
                self.input_queue.extend(self.actors[actor.0].deferred_inputs.drain(..));
                for (_, connection) in self
                    .connections
                    .iter_mut()
                    .filter(|(id, connection)| id.actor == actor && !connection.is_delayed)
                {
                    connection.has_waited_for_resume = connection.stage.awaits_scheduler();
                    connection.ready_at_ms = connection.ready_at_ms.min(now_ms);
                    connection.latest_ms = now_ms + MAX_LATENCY_MS;
                }
            }
            FaultTarget::Partition(actor) => {
                self.actors[actor.0].partitioned_until_ms = None;
                self.disconnect_actor(context, actor)?;
            }
            FaultTarget::Delay(id) => {
                if let Some(connection) = self.connections.get_mut(&id) {
                    (connection.is_delayed, connection.ready_at_ms, connection.latest_ms) =
                        (false, now_ms, now_ms + MAX_LATENCY_MS);
                }
            }
            FaultTarget::Failover => self.complete_failover(context)?,
        }
        Ok(())
    }

    fn complete_failover(&mut self, context: &mut Context) -> Result<()> {
        let Some(failover) = self.redis.pending_failover.take() else { return Ok(()) };
        let ids = self.list_connections(|_, backend| matches!(backend, Backend::Redis(_)));
        for id in ids {
            self.actors[id.actor.0].was_disconnected = true;
            if !failover.is_demotion {
                self.close_connection(context, id)?;
            }
        }
        let sessions = self.connections.values().filter_map(|connection| match &connection.backend {
            Backend::Redis(session) => Some(session),
            _ => None,
        });
        self.redis.complete_failover(&failover, sessions);
        self.process_access_logs(context)?;
        self.check_invariants(context, StepKind::Redis)
    }
}
