//! Leases and timeouts that expire, and the waits for rows that decide what that costs.

use super::database::DatabaseInput;
use super::history::LINGERING;
use super::lifecycle::DELIVERED;
use super::monitors::InternedEvent;
use super::redis::RedisInput;
use super::space::Explorer;
use super::state::{PAUSED, State};
use super::successors::{Fairness, Visit};
use crate::fault::FaultKind;
use crate::runtime::Operation;
use crate::search::exhaustive::Cost;

impl<'a> Explorer<'a> {
    /// The slot that holds the row for which this one waits, or would wait if it sent its statement.
    #[inline]
    pub fn find_blocker(&mut self, state: &State, slot: usize) -> Option<usize> {
        let is_statement = self.get_node(state, slot).operation == Operation::Sql;
        is_statement.then(|| self.preview_statement(state, slot).blocker)?.map(usize::from)
    }

    /// The end of the chain of blockers that begins at `slot`, or `None` if the chain is a cycle.
    pub fn find_root_blocker(&mut self, state: &State, mut slot: usize) -> Option<usize> {
        for _ in 0..self.space.count_slots() {
            match self.find_blocker(state, slot) {
                Some(blocker) => slot = blocker,
                None => return Some(slot),
            }
        }
        None
    }

    /// Lets a timer expire. That is free if it has no holder, or if the slot for which the holder waits is already
    /// paused or is an abandoned connection. Otherwise it is a pause of that slot.
    fn visit_expiry(
        &mut self,
        source: &State,
        (holder, cost): (Option<usize>, Cost),
        visit: &mut impl Visit<'a>,
        change: impl FnOnce(&mut Self, &mut State) -> Option<()>,
    ) {
        let faults = self.space.faults;
        let root_blocker = holder.map(|slot| self.find_root_blocker(source, slot).unwrap_or(slot));
        let paused_slot =
            root_blocker.filter(|&slot| !source.has_flag(slot, PAUSED) && !self.space.is_orphan(slot));
        let is_enabled = match paused_slot {
            None => cost == Cost::Free,
            Some(slot) => {
                let can_delay = || {
                    faults.contains(FaultKind::Delay)
                        && self.get_node(source, slot).operation.get_server().is_some()
                };
                cost == Cost::Fault && (faults.contains(FaultKind::Pause) || can_delay())
            }
        };
        if !is_enabled {
            return;
        }
        let fairness = if holder.is_none() { Fairness::Fair } else { Fairness::Unfair };
        self.visit_change(source, fairness, visit, |this, state| {
            change(this, state)?;
            if let Some(slot) = paused_slot {
                // Its pending entries can become idle during the pause, and be claimed at any later time.
                if this.holds_lease(state, slot) {
                    this.change_redis(state, RedisInput::DisownPendingEntries(slot as u8));
                }
                if this.holds_lease(state, slot) || this.has_database_session(state, slot) {
                    state.set_flag(slot, PAUSED);
                }
            }
            Some(())
        });
    }

    pub fn visit_lease_expiries(&mut self, source: &State, cost: Cost, visit: &mut impl Visit<'a>) {
        let space = self.space;
        let has_claim = (0..space.count_slots()).any(|slot| self.get_node(source, slot).is_claim);
        for (index, (lease, holder)) in self.get_redis(source).leases.iter().enumerate() {
            let needs_claim = lease.is_pending_entry() && !space.precision.has_idle_entries;
            if if needs_claim { !has_claim } else { self.must_claim(source) } {
                continue;
            }
            self.visit_expiry(source, (holder.map(usize::from), cost), visit, |this, state| {
                this.change_redis(state, RedisInput::ExpireLease(index as u16));
                if lease.is_ttl() {
                    this.notify_monitors(state, InternedEvent::Expired);
                }
                let is_claimed = |slot| this.claims_all_idle_entries(state, slot);
                (!needs_claim || (0..space.count_slots()).any(is_claimed)).then_some(())
            });
        }
    }

    pub fn visit_database_timeouts(&mut self, source: &State, cost: Cost, visit: &mut impl Visit<'a>) {
        let aborts_idle_transactions = self.space.model.idle_transaction_ms.is_some();
        let idle_slots = if aborts_idle_transactions { self.get_database(source).idle_slots } else { 0 };
        for slot in 0..self.space.count_slots() {
            if self.find_blocker(source, slot).is_some() {
                self.visit_expiry(source, (Some(slot), cost), visit, |this, state| {
                    this.time_out_wait(state, slot)
                });
            }
            // Aborting a connection that only waits to be closed is the same as closing it.
            if idle_slots >> slot & 1 == 1 && source.get_node(slot) != LINGERING {
                self.visit_expiry(source, (Some(slot), cost), visit, |this, state| {
                    this.change_database(state, DatabaseInput::AbortIdle(slot as u8));
                    if this.space.is_orphan(slot) {
                        this.run_orphan(state, slot);
                    }
                    Some(())
                });
            }
        }
    }

    fn time_out_wait(&mut self, state: &mut State, slot: usize) -> Option<()> {
        if !self.is_waiting_for_row(state, slot) {
            self.execute_request(state, slot, DELIVERED);
        }
        self.change_database(state, DatabaseInput::TimeOut(slot as u8));
        if self.space.is_orphan(slot) {
            self.run_orphan(state, slot);
            return Some(());
        }
        let node = state.get_node(slot);
        self.take_step(state, slot, DELIVERED)?;
        self.join_rollback(state, slot, node);
        Some(())
    }
}
