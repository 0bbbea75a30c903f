//! The transitions of a state.

use super::history::{LINGERING, OFF};
use super::lifecycle::Delivery;
use super::space::Explorer;
use super::state::{PARTITIONED, PAUSED, State};
use crate::checker::MAX_RANDOM_BOUND;
use crate::runtime::Operation;
use crate::search::exhaustive::Cost;

/// Whether a run with no further fault can take a transition. Only those count as ways to finish pending work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fairness {
    Fair,
    Unfair,
}

/// Receives a successor. The explorer has the transition's violations.
pub(super) trait Visit<'a>: FnMut(&mut Explorer<'a>, &State, Fairness) {}

impl<'a, F: FnMut(&mut Explorer<'a>, &State, Fairness)> Visit<'a> for F {}

impl<'a> Explorer<'a> {
    pub fn visit_successors(&mut self, source: &State, cost: Cost, visit: &mut impl Visit<'a>) {
        let must_claim = self.must_claim(source);
        self.defer_empty_claims(source);
        for slot in 0..self.space.count_slots() {
            if source.get_node(slot) == OFF || must_claim && !self.claims_all_idle_entries(source, slot) {
                continue;
            }
            let deferred_index = self.deferred_claims.iter().position(|&(other, _)| other == slot);
            if cost == Cost::Fault || deferred_index.is_none() {
                self.visit_slot(source, slot, cost, visit);
            }
            if let Some(index) = deferred_index {
                let (mut after_claim, (_, next_node)) = (*source, self.deferred_claims.remove(index));
                after_claim.set_node(slot, next_node);
                self.visit_slot(&after_claim, slot, cost, visit);
                self.deferred_claims.insert(index, (slot, next_node));
            }
        }
        self.visit_lease_expiries(source, cost, visit);
        if !must_claim {
            self.visit_database_timeouts(source, cost, visit);
            self.visit_failovers(source, cost, visit);
        }
    }

    #[inline]
    fn visit_slot(&mut self, source: &State, slot: usize, cost: Cost, visit: &mut impl Visit<'a>) {
        match (cost, self.space.is_orphan(slot)) {
            (Cost::Free, false) => self.visit_steps(source, slot, visit),
            (Cost::Free, true) => self.visit_orphan_step(source, slot, visit),
            (Cost::Fault, false) => self.visit_faults(source, slot, visit),
            (Cost::Fault, true) => {}
        }
    }

    /// Applies `change` to a copy of `source`, and visits the result. `change` returns `None` if it is not enabled.
    #[inline]
    pub fn visit_change(
        &mut self,
        source: &State,
        fairness: Fairness,
        visit: &mut impl Visit<'a>,
        change: impl FnOnce(&mut Self, &mut State) -> Option<()>,
    ) {
        self.violated_kinds = 0;
        let mut state = *source;
        if change(self, &mut state).is_some() {
            visit(self, &state, fairness);
            if state.shared.redis != source.shared.redis
                && !self.deferred_claims.is_empty()
                && !self.must_claim(&state)
            {
                self.visit_earlier_claims(source, &state, 0, fairness, visit);
            }
        }
    }

    fn visit_steps(&mut self, source: &State, slot: usize, visit: &mut impl Visit<'a>) {
        let operation = self.get_node(source, slot).operation;
        match operation {
            _ if self.is_waiting_for_row(source, slot) => {}
            Operation::Random(bound) if bound > MAX_RANDOM_BOUND => {
                self.space.report_needs_clock(&format!("Io::random with a bound above {MAX_RANDOM_BOUND}"));
            }
            Operation::Random(bound) => (0..bound).for_each(|number| {
                self.visit_change(source, Fairness::Fair, visit, |this, state| {
                    let node = this.get_node_after_number(state.get_node(slot), number as u32);
                    this.run_until_step(state, slot, node);
                    Some(())
                });
            }),
            Operation::Stopping | Operation::IterationEnd => {
                self.visit_change(source, Fairness::Fair, visit, |this, state| {
                    this.pass_signal_point(state, slot)
                });
            }
            Operation::Sql => {
                let effect = self.preview_statement(source, slot);
                let is_enabled = effect.blocker.is_none() || self.can_begin_wait(source);
                for young_row_count in (0..=effect.aged_row_count).filter(|_| is_enabled) {
                    let delivery = Delivery::Delivered { young_row_count };
                    self.visit_change(source, Fairness::Fair, visit, |this, state| {
                        this.take_step(state, slot, delivery)
                    });
                }
            }
            _ => {
                let delivery = Delivery::Delivered { young_row_count: 0 };
                self.visit_change(source, Fairness::Fair, visit, |this, state| {
                    this.take_step(state, slot, delivery)
                });
            }
        }
        if source.has_flag(slot, PARTITIONED) && operation.get_server().is_some() && !self.must_claim(source)
        {
            self.visit_change(source, Fairness::Unfair, visit, |this, state| {
                this.fail_unreachable(state, slot)
            });
        }
    }

    fn visit_orphan_step(&mut self, source: &State, slot: usize, visit: &mut impl Visit<'a>) {
        let is_blocked = source.get_node(slot) != LINGERING
            && (self.is_waiting_for_row(source, slot)
                || self.find_blocker(source, slot).is_some() && !self.can_begin_wait(source));
        if !is_blocked {
            self.visit_change(source, Fairness::Fair, visit, |this, state| {
                this.run_orphan(state, slot);
                Some(())
            });
        }
    }

    #[inline]
    pub fn take_step(&mut self, state: &mut State, slot: usize, delivery: Delivery) -> Option<()> {
        let operation = self.get_node(state, slot).operation;
        state.clear_flags(slot, PAUSED | if operation.get_server().is_some() { PARTITIONED } else { 0 });
        match self.execute_request(state, slot, delivery) {
            Some(response) => self.deliver_response(state, slot, response),
            None => return (operation == Operation::Sql).then_some(()),
        }
        self.join_private_statements(state, slot);
        Some(())
    }

    /// Passes a point at which the process could have been sent SIGTERM.
    pub fn pass_signal_point(&mut self, state: &mut State, slot: usize) -> Option<()> {
        if let Some(node) = self.answer_immediate_operation(state, slot) {
            self.run_until_step(state, slot, node);
        }
        Some(())
    }
}
