//! The transitions that cost a fault, except pauses, which only matter where a timer expires.

use super::history::{DISCONNECTED, LINGERING, OFF};
use super::lifecycle::{Delivery, Restart};
use super::monitors::InternedEvent;
use super::redis::RedisInput;
use super::space::Explorer;
use super::state::{PARTITIONED, PAUSED, STOPPING, State};
use super::successors::Fairness::Unfair;
use super::successors::Visit;
use crate::fault::{FaultKind, FaultPhase};
use crate::runtime::Operation;
use crate::search::exhaustive::Cost;

impl<'a> Explorer<'a> {
    pub fn visit_faults(&mut self, source: &State, slot: usize, visit: &mut impl Visit<'a>) {
        let (operation, faults) = (self.get_node(source, slot).operation, self.space.faults);
        let can_send = operation.get_server().is_some() && !self.is_waiting_for_row(source, slot);
        let can_interrupt = !self.must_claim(source);
        let has_session = operation == Operation::Redis && self.has_redis_session(source, slot);
        let resends = faults.contains(FaultKind::LostReply) && self.space.model.resends_commands;
        if has_session && (resends || faults.contains(FaultKind::Delay)) {
            self.space.report_needs_clock("a lost or late reply after MULTI, WATCH or SELECT");
        }
        if faults.contains(FaultKind::Crash) && can_interrupt {
            self.visit_change(source, Unfair, visit, |this, state| {
                this.terminate(state, slot, Restart::UnlessChild);
                Some(())
            });
        }
        if faults.contains(FaultKind::Crash) && (can_send || matches!(operation, Operation::Note(..))) {
            self.visit_change(source, Unfair, visit, |this, state| {
                this.execute_without_reply(state, slot);
                this.terminate(state, slot, Restart::UnlessChild);
                Some(())
            });
        }
        if faults.contains(FaultKind::LostReply) && can_send {
            self.visit_change(source, Unfair, visit, |this, state| {
                this.execute_without_reply(state, slot);
                if operation == Operation::Sql {
                    this.disconnect_database(state, slot);
                }
                this.deliver_response(state, slot, DISCONNECTED);
                this.join_private_statements(state, slot);
                Some(())
            });
        }
        if resends && operation == Operation::Redis {
            self.visit_change(source, Unfair, visit, |this, state| {
                this.execute_without_reply(state, slot).then_some(())
            });
        }
        if faults.contains(FaultKind::Partition) && can_send {
            if can_interrupt {
                self.visit_partition(source, slot, FaultPhase::BeforeRequest, visit);
            }
            self.visit_partition(source, slot, FaultPhase::AfterEffect, visit);
        }
        if faults.contains(FaultKind::Delay) && can_send && can_interrupt {
            self.visit_change(source, Unfair, visit, |this, state| this.time_out_request(state, slot));
        }
        if faults.contains(FaultKind::Term)
            && matches!(operation, Operation::Stopping | Operation::IterationEnd)
        {
            self.visit_change(source, Unfair, visit, |this, state| {
                state.set_flag(slot, STOPPING);
                this.pass_signal_point(state, slot)
            });
        }
    }

    /// Lets the request take effect, and drops its Redis connection. Returns whether it had a response.
    fn execute_without_reply(&mut self, state: &mut State, slot: usize) -> bool {
        state.clear_flags(slot, PARTITIONED | PAUSED);
        self.execute_request(state, slot, Delivery::Lost).is_some()
    }

    /// The client gives up on its request, which stays in flight on the old connection.
    fn time_out_request(&mut self, state: &mut State, slot: usize) -> Option<()> {
        state.clear_flags(slot, PARTITIONED);
        if self.only_takes_locks(state, slot) {
            self.abandon_transaction(state, slot)?;
        } else {
            let (has_no_effect, node) =
                (self.has_no_effect(state, slot), self.get_orphan_node(state.get_node(slot)));
            let orphan = self.abandon_connection(state, slot, node)?;
            if has_no_effect {
                self.run_orphan(state, orphan);
            }
        }
        // The timeout can be longer than the leases.
        self.disown_leases(state, slot, false);
        self.deliver_response(state, slot, DISCONNECTED);
        self.join_private_statements(state, slot);
        Some(())
    }

    /// Drops the connections and fails the request. An open transaction stays until the database detects that.
    pub fn begin_partition(&mut self, state: &mut State, slot: usize, phase: FaultPhase) -> Option<()> {
        if phase == FaultPhase::AfterEffect {
            self.execute_request(state, slot, Delivery::Lost);
        }
        // Its leases can expire during the partition, at no further cost.
        self.disown_leases(state, slot, true);
        self.abandon_transaction(state, slot)?;
        state.set_flag(slot, PARTITIONED);
        self.deliver_response(state, slot, DISCONNECTED);
        Some(())
    }

    /// Disconnects from the database, which keeps the transaction's locks for any time.
    fn abandon_transaction(&mut self, state: &mut State, slot: usize) -> Option<()> {
        if self.holds_contended_lock(state, slot) {
            self.abandon_connection(state, slot, LINGERING)?;
        }
        self.disconnect_database(state, slot);
        Some(())
    }

    /// Fails the request of a partitioned process.
    pub fn fail_unreachable(&mut self, state: &mut State, slot: usize) -> Option<()> {
        self.deliver_response(state, slot, DISCONNECTED);
        Some(())
    }

    /// A failover is paid for when the replica stops receiving writes, and can then happen at any later step.
    pub fn visit_failovers(&mut self, source: &State, cost: Cost, visit: &mut impl Visit<'a>) {
        match (cost, source.shared.replica) {
            (Cost::Free, Some(_)) => {
                self.visit_change(source, Unfair, visit, |this, state| this.fail_over(state));
            }
            (Cost::Fault, None) if self.space.faults.contains(FaultKind::Failover) => {
                self.visit_change(source, Unfair, visit, |this, state| this.fail_over(state));
                self.visit_change(source, Unfair, visit, |this, state| {
                    state.shared.replica =
                        Some(this.get_redis_effect(state.shared.redis, RedisInput::Replicate).part);
                    Some(())
                });
            }
            _ => {}
        }
    }

    fn fail_over(&mut self, state: &mut State) -> Option<()> {
        let replica = state.shared.replica.take();
        self.change_redis(state, RedisInput::Failover(replica));
        // A command that was in flight to the old master is lost.
        for orphan in self.space.orphan_slots.clone() {
            if self.get_node(state, orphan).operation == Operation::Redis {
                state.set_node(orphan, OFF);
            }
        }
        self.notify_monitors(state, InternedEvent::Failover);
        self.notify_if_at_rest(state);
        Some(())
    }
}
