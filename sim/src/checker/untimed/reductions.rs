//! Partial-order reductions: steps that no other process can observe are joined to their neighbours.

use redouble_server::CommandInfo;

use super::database::DatabaseInput;
use super::history::{DISCONNECTED, GONE, NOTHING, Node};
use super::lifecycle::DELIVERED;
use super::precision::Precision;
use super::space::Explorer;
use super::state::{PARTITIONED, STOPPING, State};
use super::store::Id;
use super::successors::{Fairness, Visit};
use crate::fault::{FaultKind, FaultPhase};
use crate::runtime::{Operation, Payload};
use crate::sql::Statement;

/// No more private statements than this are joined to one step.
const MAX_JOINED_STATEMENTS: usize = 32;
/// No more failures than this are joined to the start of a partition.
const MAX_JOINED_FAILURES: usize = 16;

impl<'a> Explorer<'a> {
    /// Only a claim can observe that an entry is idle, so an entry becomes idle directly before one. Returns whether
    /// that has just happened, so that the claim is the only step to take.
    #[inline]
    pub fn must_claim(&self, state: &State) -> bool {
        !self.space.precision.has_idle_entries && self.get_redis(state).has_idle_entries
    }

    pub fn claims_all_idle_entries(&mut self, state: &State, slot: usize) -> bool {
        self.get_node(state, slot).is_claim && {
            let part = self.preview_command(state, slot, true).part;
            !self.space.redis[part].has_idle_entries
        }
    }

    /// A claim that finds nothing is deferred, and taken together with its process's next command.
    pub fn defer_empty_claims(&mut self, state: &State) {
        self.deferred_claims.clear();
        for slot in 0..if self.must_claim(state) { 0 } else { self.space.processes.len() } {
            let next_node = self.get_node_after_empty_claim(state, slot);
            self.deferred_claims.extend(next_node.map(|node| (slot, node)));
        }
    }

    #[inline]
    fn get_node_after_empty_claim(&mut self, state: &State, slot: usize) -> Option<Id<Node>> {
        if !self.get_node(state, slot).is_claim
            || self.space.precision.has_idle_entries
            || state.get_flags(slot) != 0
        {
            return None;
        }
        let effect = self.preview_command(state, slot, true);
        let response =
            effect.response.filter(|_| effect.part == state.shared.redis && !effect.has_written)?;
        // If the next command is a claim too, an entry must be able to become idle before it.
        Some(self.get_next_node(state.get_node(slot), response)).filter(|&next| {
            self.space.nodes[next].operation == Operation::Redis && !self.space.nodes[next].is_claim
        })
    }

    /// If a step changes the reply to a deferred claim, visits the states in which the claim came first.
    pub fn visit_earlier_claims(
        &mut self,
        source: &State,
        target: &State,
        first_index: usize,
        fairness: Fairness,
        visit: &mut impl Visit<'a>,
    ) {
        for index in first_index..self.deferred_claims.len() {
            let (slot, next_node) = self.deferred_claims[index];
            let has_moved = target.get_node(slot) != source.get_node(slot);
            if !has_moved && self.get_node_after_empty_claim(target, slot) != Some(next_node) {
                let mut state = *target;
                state.set_node(slot, next_node);
                visit(self, &state, fairness);
                self.visit_earlier_claims(source, &state, index + 1, fairness, visit);
            }
        }
    }

    /// Waiting for a row is the same as requesting it once it is free, unless the wait times out or is part of a
    /// deadlock. So a statement that would wait is sent only when a deadlock is near.
    pub fn can_begin_wait(&mut self, state: &State) -> bool {
        self.space.precision.has_all_waits
            || self.space.precision.has_lock_cycles
                && (0..self.space.count_slots()).any(|slot| self.find_root_blocker(state, slot).is_none())
    }

    /// No other process can observe when a lone producer takes its next input.
    pub fn skip_wake_before_input(&mut self, slot: usize, node: Id<Node>) -> Option<Id<Node>> {
        let role = self.space.processes[slot].role;
        let is_alone = role.takes_inputs && role.count == 1 && self.space.reductions.partial_order;
        let next_node = is_alone.then(|| self.get_next_node(node, NOTHING));
        next_node.filter(|&next| self.space.nodes[next].operation == Operation::Input)
    }

    /// SIGTERM has an effect only where a process checks for it, or exits with something open. It is sent there.
    #[inline]
    pub fn can_notice_signal(&self, state: &State, slot: usize) -> bool {
        let node = self.get_node(state, slot);
        let has_effect = match node.operation {
            Operation::Stopping => self.space.processes[slot].parent.is_none(),
            Operation::IterationEnd if !node.has_checked_signal => {
                self.count_running_children(state, slot) > 0
                    || self.has_database_session(state, slot)
                    || self.has_redis_session(state, slot)
            }
            _ => false,
        };
        has_effect && self.space.faults.contains(FaultKind::Term) && !state.has_flag(slot, STOPPING)
    }

    /// Whether it cannot matter when the slot's request takes effect, if its reply is lost.
    pub fn has_no_effect(&self, state: &State, slot: usize) -> bool {
        self.space.reductions.partial_order
            && match &self.space.payloads[self.get_node(state, slot).payload] {
                // An entry becomes idle only for the claim that takes it, so a claim whose reply is lost does nothing.
                Payload::Command(command) => {
                    let Precision { has_idle_entries, has_consumers, .. } = self.space.precision;
                    self.get_node(state, slot).is_claim && !has_idle_entries && !has_consumers
                        || command.with_args(CommandInfo::of).is_none_or(|info| info.is_read_only())
                }
                Payload::Statement(statement) => {
                    let takes_no_lock = matches!(statement, Statement::Begin | Statement::Find(..));
                    takes_no_lock && !self.has_database_session(state, slot)
                }
                _ => false,
            }
    }

    /// Whether the slot's statement can only take locks before its transaction is rolled back. Without a deadlock,
    /// no other session can tell that it ran.
    pub fn only_takes_locks(&self, state: &State, slot: usize) -> bool {
        let payload = &self.space.payloads[self.get_node(state, slot).payload];
        matches!(payload, Payload::Statement(Statement::Row(..) | Statement::Find(..) | Statement::Rollback))
            && !self.space.precision.can_deadlock()
            && self.get_database(state).database.is_in_transaction(slot)
    }

    /// Whether another session can tell that the slot's transaction is open.
    pub fn holds_contended_lock(&self, state: &State, slot: usize) -> bool {
        let (database, precision) = (&self.get_database(state).database, &self.space.precision);
        database.is_in_transaction(slot)
            && (precision.has_all_waits
                || database.is_waiting(slot)
                || database.list_locked_rows(slot).any(|row| precision.contended_rows.contains(&row)))
    }

    /// If a process's requests can fail repeatedly without any other noticing, they fail at once, as often as that
    /// leads to a new node. Otherwise the process stays partitioned, and each failure is a step.
    pub fn visit_partition(
        &mut self,
        source: &State,
        slot: usize,
        phase: FaultPhase,
        visit: &mut impl Visit<'a>,
    ) {
        let (mut probe, mut nodes) = (*source, Vec::new());
        self.begin_partition(&mut probe, slot, phase);
        self.violated_kinds = 0;
        let observed = (probe.shared.monitors, probe.shared.next_input, 0);
        let is_alone = self.space.reductions.partial_order && self.space.processes[slot].children.is_empty();
        let has_cycle = loop {
            let is_unnoticed =
                is_alone && (probe.shared.monitors, probe.shared.next_input, self.violated_kinds) == observed;
            if !is_unnoticed
                || self.get_node(&probe, slot).operation.get_server().is_none()
                || nodes.len() > MAX_JOINED_FAILURES
            {
                break false;
            }
            if nodes.contains(&probe.get_node(slot)) {
                break true;
            }
            nodes.push(probe.get_node(slot));
            self.fail_unreachable(&mut probe, slot);
        };
        for failure_count in 0..if has_cycle { nodes.len() } else { 1 } {
            self.visit_change(source, Fairness::Unfair, visit, |this, state| {
                this.begin_partition(state, slot, phase)?;
                (0..failure_count).try_for_each(|_| this.fail_unreachable(state, slot))?;
                state.clear_flags(slot, if has_cycle { PARTITIONED } else { 0 });
                this.join_private_statements(state, slot);
                Some(())
            });
        }
    }

    /// Takes a ROLLBACK that follows a lock wait timeout at once, if the process ignores its result and ends up where
    /// a broken connection would have led. Until then it holds the same locks as it did while waiting at `node`.
    pub fn join_rollback(&mut self, state: &mut State, slot: usize, node: Id<Node>) {
        let rollback_node = state.get_node(slot);
        let payload = &self.space.payloads[self.space.nodes[rollback_node].payload];
        if *payload != Payload::Statement(Statement::Rollback) || self.space.precision.can_deadlock() {
            return;
        }
        let responses = self.preview_statement(state, slot).response.into_iter().chain([DISCONNECTED, GONE]);
        let next_node = self.get_next_node(node, DISCONNECTED);
        if responses.into_iter().all(|response| self.get_next_node(rollback_node, response) == next_node) {
            self.take_step(state, slot, DELIVERED);
        }
    }

    /// Takes the slot's next statements at once, while no other process can observe them.
    ///
    /// The point between two statements can be omitted only if each fault there has an equivalent at the next point.
    /// A crash always has. A broken connection has if the process then reaches the same node.
    #[inline]
    pub fn join_private_statements(&mut self, state: &mut State, slot: usize) {
        let faults = self.space.faults;
        // At the next point, a lost or late reply comes after that statement's effect. Only a partition precedes it.
        let has_earlier_fault = faults.contains(FaultKind::Partition)
            || !faults.contains(FaultKind::LostReply) && !faults.contains(FaultKind::Delay);
        for _ in 0..MAX_JOINED_STATEMENTS {
            let node = state.get_node(slot);
            let can_join = self.space.nodes[node].operation == Operation::Sql
                && self.space.reductions.partial_order
                && !state.has_flag(slot, PARTITIONED)
                && !self.is_waiting_for_row(state, slot);
            let Some(effect) = can_join.then(|| self.preview_statement(state, slot)) else { return };
            let Some(response) = effect.response.filter(|_| effect.is_private) else { return };
            let next_node = self.get_next_node(node, response);
            let Node { operation, payload, .. } = self.space.nodes[next_node];
            let fails_alike = |error| self.get_next_node(node, error) == self.get_next_node(next_node, error);
            if operation != Operation::Sql || ![DISCONNECTED, GONE].into_iter().all(fails_alike) {
                return;
            }
            let send_next = DatabaseInput::Send { slot: slot as u8, payload, young_row_count: 0 };
            if !has_earlier_fault && !self.get_database_effect(effect.part, send_next).is_private {
                return;
            }
            state.shared.database = effect.part;
            state.set_node(slot, next_node);
        }
    }
}
