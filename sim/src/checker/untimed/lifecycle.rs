//! What one step of one process does to a state. It follows the timed world's rules, without the times.

use super::database::DatabaseInput;
use super::history::{NOTHING, Node, OFF};
use super::monitors::InternedEvent;
use super::redis::RedisInput;
use super::space::Explorer;
use super::state::{PARTITIONED, PAUSED, STOPPING, SharedParts, State};
use super::store::Id;
use crate::runtime::{Operation, Response, Semantics};
use crate::world::{MAX_IMMEDIATE_OPERATIONS, NEVER_ENDS};

/// How a request takes effect.
#[derive(Clone, Copy)]
pub(super) enum Delivery {
    /// The process gets the response. A statement that asks for old rows misses the `young_row_count` newest.
    Delivered { young_row_count: u8 },
    /// The connection drops before the response.
    Lost,
}

pub(super) const DELIVERED: Delivery = Delivery::Delivered { young_row_count: 0 };

impl<'a> Explorer<'a> {
    #[inline]
    pub fn get_node(&self, state: &State, slot: usize) -> &'a Node {
        &self.space.nodes[state.get_node(slot)]
    }

    pub fn create_initial_state(&mut self) -> State {
        let space = self.space;
        let mut state = State::new(SharedParts {
            redis: space.intern_redis(space.engine.clone(), 0, |_| None),
            replica: None,
            database: space.intern_database(space.model.database.clone()),
            monitors: space.intern_monitors(space.model.monitors.clone()),
            next_input: 0,
        });
        self.notify_monitors(&mut state, InternedEvent::Rest);
        for slot in (0..space.processes.len()).filter(|&slot| space.processes[slot].parent.is_none()) {
            self.start_process(&mut state, slot, None);
        }
        state
    }

    fn start_process(&mut self, state: &mut State, slot: usize, fork_node: Option<Id<Node>>) {
        let node = self.get_first_node(slot, fork_node);
        self.run_until_step(state, slot, node);
    }

    /// Lets the slot's request take effect, and returns its response. `None` means that it cannot yet, or now waits.
    #[inline]
    pub fn execute_request(
        &mut self,
        state: &mut State,
        slot: usize,
        delivery: Delivery,
    ) -> Option<Id<Response>> {
        let (id, node) = (state.get_node(slot), self.get_node(state, slot));
        match node.operation {
            Operation::Redis => {
                let effect =
                    self.preview_command(state, slot, matches!(delivery, Delivery::Delivered { .. }));
                state.shared.redis = effect.part;
                if effect.has_written {
                    self.notify_monitors(state, InternedEvent::At(id));
                }
                return effect.response;
            }
            Operation::Sql => {
                let young_row_count =
                    if let Delivery::Delivered { young_row_count } = delivery { young_row_count } else { 0 };
                let send = DatabaseInput::Send { slot: slot as u8, payload: node.payload, young_row_count };
                let effect = self.get_database_effect(state.shared.database, send);
                state.shared.database = effect.part;
                if let Some(commit) = effect.commit {
                    self.notify_monitors(state, InternedEvent::Committed { node: id, commit });
                }
                return effect.response;
            }
            Operation::Note(..) | Operation::Service(..) => {
                self.notify_monitors(state, InternedEvent::At(id))
            }
            Operation::Fork => {
                let child = self.space.processes[slot]
                    .children
                    .clone()
                    .find(|&child| state.get_node(child) == OFF)?;
                self.change_redis(
                    state,
                    RedisInput::TransferLeases { parent: slot as u8, child: child as u8 },
                );
                self.start_process(state, child, Some(id));
            }
            Operation::WaitForChildren(limit) if self.count_running_children(state, slot) > limit => {
                return None;
            }
            _ => {}
        }
        Some(NOTHING)
    }

    pub fn count_running_children(&self, state: &State, slot: usize) -> usize {
        self.space.processes[slot].children.clone().filter(|&child| state.get_node(child) != OFF).count()
    }

    #[inline]
    pub fn deliver_response(&mut self, state: &mut State, slot: usize, response: Id<Response>) {
        let node = self.get_next_node(state.get_node(slot), response);
        self.run_until_step(state, slot, node);
    }

    /// Answers the operations that are not steps, beginning with that of `node`.
    pub fn run_until_step(&mut self, state: &mut State, slot: usize, mut node: Id<Node>) {
        state.clear_flags(slot, PAUSED);
        for _ in 0..MAX_IMMEDIATE_OPERATIONS {
            state.set_node(slot, node);
            let operation = self.space.nodes[node].operation;
            if operation == Operation::Wake
                && let Some(next_node) = self.skip_wake_before_input(slot, node)
            {
                node = next_node;
                continue;
            }
            if operation.is_step(Semantics::V2) || self.can_notice_signal(state, slot) {
                return;
            }
            let Some(next_node) = self.answer_immediate_operation(state, slot) else { return };
            node = next_node;
        }
        self.violated_kinds |= self.space.get_kind_bit(NEVER_ENDS);
        self.terminate(state, slot, Restart::No);
    }

    /// Returns the next node, or `None` if the process has ended.
    pub fn answer_immediate_operation(&mut self, state: &mut State, slot: usize) -> Option<Id<Node>> {
        let (id, node) = (state.get_node(slot), self.get_node(state, slot));
        let is_stopping = state.has_flag(slot, STOPPING);
        match node.operation {
            Operation::Token => return Some(self.get_node_after_number(id, self.find_unused_token(state))),
            Operation::Stopping => return Some(self.get_node_after_number(id, is_stopping.into())),
            Operation::Input if (state.shared.next_input as usize) < self.space.model.inputs => {
                state.shared.next_input += 1;
                return Some(self.get_node_after_number(id, state.shared.next_input - 1));
            }
            Operation::Job(_) => {
                self.finish_job(state, slot);
                state.set_node(slot, id);
                self.notify_monitors(state, InternedEvent::At(id));
            }
            Operation::IterationEnd if !is_stopping => {
                self.disown_leases(state, slot, false);
                self.finish_job(state, slot);
                return Some(self.get_first_node(slot, None));
            }
            Operation::IterationEnd | Operation::Exit { .. } | Operation::Broken => {
                self.violated_kinds |= node.violated_kinds;
                if matches!(node.operation, Operation::IterationEnd | Operation::Exit { failed: false }) {
                    self.finish_job(state, slot);
                }
                let restarts =
                    matches!(node.operation, Operation::IterationEnd | Operation::Exit { failed: true });
                self.terminate(state, slot, if restarts { Restart::UnlessChild } else { Restart::No });
                return None;
            }
            _ => {}
        }
        Some(self.get_next_node(id, NOTHING))
    }

    fn find_unused_token(&self, state: &State) -> u32 {
        let space = self.space;
        let parts =
            [state.shared.redis].into_iter().chain(state.shared.replica).map(|part| &space.redis[part]);
        let stored_shapes = parts.flat_map(|part| part.slot_shapes.iter().chain([&part.shape]));
        let remembered_shapes = (0..space.count_slots()).map(|slot| &self.get_node(state, slot).shape);
        let used_tokens = stored_shapes.chain(remembered_shapes).fold(0, |used, shape| used | shape.tokens);
        if used_tokens == u64::MAX {
            space.report_needs_clock("more than 64 stored tokens");
        }
        used_tokens.trailing_ones()
    }

    /// Ends the slot's job, if it has one, and leaves the slot without a node.
    fn finish_job(&mut self, state: &mut State, slot: usize) {
        let (id, has_job) = (state.get_node(slot), self.get_node(state, slot).job.is_some());
        state.set_node(slot, OFF);
        if has_job {
            self.notify_monitors(state, InternedEvent::JobEnded(id));
            self.notify_if_at_rest(state);
        }
    }

    pub fn notify_if_at_rest(&mut self, state: &mut State) {
        if self.is_at_rest(state) {
            self.notify_monitors(state, InternedEvent::Rest);
        }
    }

    pub fn is_at_rest(&self, state: &State) -> bool {
        (0..self.space.processes.len()).all(|slot| self.get_node(state, slot).job.is_none())
    }

    /// Whether a process that should finish has not.
    pub fn has_unfinished_process(&self, state: &State) -> bool {
        let model = self.space.model;
        model.duration_ms.is_none()
            && self.space.processes.iter().enumerate().any(|(slot, process)| {
                let must_finish = model.inputs == 0
                    || process.role.takes_inputs
                    || self.get_node(state, slot).job.is_some();
                must_finish && state.get_node(slot) != OFF
            })
    }

    #[inline]
    pub fn disown_leases(&mut self, state: &mut State, slot: usize, disconnects: bool) {
        if self.get_redis(state).slot_shapes.get(slot).is_some_and(|shape| shape.hash != 0) {
            self.change_redis(state, RedisInput::Disown { slot: slot as u8, disconnects });
        }
    }

    /// A statement that waits outside a transaction continues without its client.
    pub fn disconnect_database(&mut self, state: &mut State, slot: usize) {
        if !self.has_database_session(state, slot) {
            return;
        }
        let is_autocommit = !self.get_database(state).database.is_in_transaction(slot);
        if is_autocommit && self.is_waiting_for_row(state, slot) && !self.space.is_orphan(slot) {
            let node = self.get_orphan_node(state.get_node(slot));
            self.abandon_connection(state, slot, node);
        } else {
            self.change_database(state, DatabaseInput::Disconnect(slot as u8));
        }
    }

    /// Gives `node` a free orphan slot, with the database session of `slot` unless it is for another server.
    pub fn abandon_connection(&mut self, state: &mut State, slot: usize, node: Id<Node>) -> Option<usize> {
        let Some(orphan) = self.space.orphan_slots.clone().find(|&orphan| state.get_node(orphan) == OFF)
        else {
            self.space.report_needs_clock("more abandoned connections than faults");
            return None;
        };
        state.set_node(orphan, node);
        let is_for_database = matches!(self.space.nodes[node].operation, Operation::Sql | Operation::Wake);
        if is_for_database && self.has_database_session(state, slot) {
            self.change_database(state, DatabaseInput::SwapSessions(slot as u8, orphan as u8));
        }
        Some(orphan)
    }

    /// Lets an abandoned connection's request take effect, and closes the connection unless the request waits.
    pub fn run_orphan(&mut self, state: &mut State, slot: usize) {
        let is_statement = self.get_node(state, slot).operation == Operation::Sql;
        if self.execute_request(state, slot, Delivery::Lost).is_some() || !is_statement {
            self.disconnect_database(state, slot);
            state.set_node(slot, OFF);
        }
    }

    /// Ends a process and its children.
    pub fn terminate(&mut self, state: &mut State, slot: usize, restart: Restart) {
        let process = &self.space.processes[slot];
        for child in process.children.clone() {
            self.terminate(state, child, Restart::No);
        }
        self.disown_leases(state, slot, true);
        self.disconnect_database(state, slot);
        let had_job = self.get_node(state, slot).job.is_some();
        state.set_node(slot, OFF);
        if had_job {
            self.notify_if_at_rest(state);
        }
        state.clear_flags(slot, STOPPING | PAUSED);
        if restart == Restart::UnlessChild && process.parent.is_none() {
            self.start_process(state, slot, None);
        } else {
            state.clear_flags(slot, PARTITIONED);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Restart {
    No,
    UnlessChild,
}
