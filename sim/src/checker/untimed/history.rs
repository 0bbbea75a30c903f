//! A process's state is a node: what it remembers of its iteration. Its future cannot be cloned, so to learn what
//! it does next, the iteration is run again from its start with the same responses.

use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

use super::precision::{is_claim, is_group_read};
use super::space::{Explorer, Space, cached};
use super::store::Id;
use super::symbols::{self, Shape};
use crate::checker::{MAX_HISTORY_LENGTH, OUTSIDE_STATE, UNBOUNDED_ITERATION};
use crate::model::EPOCH;
use crate::runtime::{LiveTask, Operation, OperationId, Payload, Response, Semantics, TaskEvent, Transcript};
use crate::sql::SqlError;
use crate::world::describe_failure;

/// The node of a slot in which no process runs.
pub(super) const OFF: Id<Node> = Id::from_index(0);
/// The node of an abandoned connection that only waits to be closed.
pub(super) const LINGERING: Id<Node> = Id::from_index(1);

pub(super) const NOTHING: Id<Response> = Id::from_index(0);
pub(super) const DISCONNECTED: Id<Response> = Id::from_index(1);
pub(super) const GONE: Id<Response> = Id::from_index(2);

const NO_PAYLOAD: Id<Payload> = Id::from_index(0);

/// A point in a worker's code.
pub(super) struct Node {
    pub operation: Operation,
    pub payload: Id<Payload>,
    pub job: Option<u64>,
    /// Whether its command claims idle entries.
    pub is_claim: bool,
    /// Whether it has just checked for SIGTERM, at the end of an iteration.
    pub has_checked_signal: bool,
    pub shape: Shape,
    /// The finding, if the worker failed here.
    pub violated_kinds: u64,
    history: ResponseHistory,
}

/// One way to reach a node.
#[derive(Clone, Default)]
struct ResponseHistory {
    slot: usize,
    /// The node at which a child's parent forked it.
    fork_node: Option<Id<Node>>,
    responses: Vec<Id<Response>>,
}

/// Serializes a payload so that [`Shape::of`] finds its symbols.
fn serialize_payload(payload: &Payload) -> Transcript {
    match payload {
        Payload::Command(command) => {
            command.with_args(|args| Transcript::of(Vec::from_iter(args.iter().map(|arg| (arg, u8::MAX)))))
        }
        other => Transcript::of(other),
    }
}

impl Space<'_> {
    pub fn intern_constants(&self) {
        self.payloads.intern(&serialize_payload(&Payload::None).0, || (Payload::None, 0));
        for operation in [Operation::Off, Operation::Wake] {
            self.intern_orphan_node(operation, NO_PAYLOAD, None);
        }
        for response in [Response::Nothing, Response::DISCONNECTED, Response::Failed(SqlError::Gone.into())] {
            self.intern_response(response);
        }
    }

    pub fn intern_response(&self, response: Response) -> Id<Response> {
        let key = Transcript::of(&response);
        self.responses.intern(&key.0, || (response, key.0.len()))
    }

    /// A node that has only a request, and no code after it.
    fn intern_orphan_node(&self, operation: Operation, payload: Id<Payload>, job: Option<u64>) -> Id<Node> {
        let key = Transcript::of(("orphan", operation, job, serialize_payload(&self.payloads[payload]).0));
        self.nodes.intern(&key.0, || {
            let is_claim =
                matches!(&self.payloads[payload], Payload::Command(command) if command.with_args(is_claim));
            let (shape, history) = (Shape::of(&key.0), ResponseHistory::default());
            // The name in such a command is the consumer's, which the states then omit.
            let is_read = matches!(&self.payloads[payload], Payload::Command(command) if command.with_args(is_group_read));
            let shape = if is_read && !self.precision.has_consumers { Shape { symbols: Box::default(), ..shape } } else { shape };
            (
                Node {
                    operation,
                    payload,
                    job,
                    is_claim,
                    has_checked_signal: false,
                    shape,
                    violated_kinds: 0,
                    history,
                },
                48,
            )
        })
    }

    /// The only operation in `events`.
    fn take_operation(&self, events: &mut Vec<TaskEvent>) -> (OperationId, Operation, Payload) {
        let mut operations = events.drain(..).filter(|event| !matches!(event, TaskEvent::Count(_)));
        match (operations.next(), operations.next()) {
            (Some(TaskEvent::Submit { id, operation, payload, .. }), None) => (id, operation, payload),
            _ => {
                self.report_needs_clock("several operations in flight");
                (OperationId(0), Operation::Exit { failed: false }, Payload::None)
            }
        }
    }

    /// Runs an iteration through `history`. `parent` is the node that it reached before its last response.
    fn replay_history(&self, history: ResponseHistory, parent: Option<&Node>) -> Id<Node> {
        let mut task = LiveTask::new(symbols::format_name(history.slot), Semantics::V2);
        let fork_node = history.fork_node.map(|node| &self.nodes[node]);
        let message = fork_node.map_or(String::new(), |node| self.payloads[node.payload].clone().into_text());
        let (channel, mut job, mut events) =
            (task.channel.clone(), fork_node.and_then(|node| node.job), Vec::new());
        channel.memory.replace(Some(Transcript(message.bytes().chain(fork_node.map(|_| u8::MAX)).collect())));
        channel.is_summarizing_enabled.set(self.reductions.memoisation);
        task.start(&*self.processes[history.slot].role.program, message, EPOCH, &mut events);
        for (index, &response) in history.responses.iter().enumerate() {
            let (id, operation, payload) = self.take_operation(&mut events);
            let differs = |node: &Node| node.operation != operation || self.payloads[node.payload] != payload;
            if index + 1 == history.responses.len() && parent.is_some_and(differs) {
                self.report_unsupported(OUTSIDE_STATE);
            }
            match operation {
                Operation::Job(id) => job = Some(id),
                Operation::Fork => job = None,
                _ => {}
            }
            task.resume(id, self.responses[response].clone(), EPOCH, &mut events);
        }
        if channel.has_read_clock.get() {
            self.has_read_clock.store(true, Relaxed);
        }
        if history.responses.len() > MAX_HISTORY_LENGTH {
            self.report_unsupported(UNBOUNDED_ITERATION);
        }

        let (_, operation, payload) = self.take_operation(&mut events);
        let is_ending = matches!(operation, Operation::IterationEnd | Operation::Exit { .. });
        let payload = if is_ending { Payload::None } else { payload };
        let mut key = channel.memory.take().filter(|_| !is_ending).unwrap_or_default();
        let has_checked_signal =
            channel.iteration.get().has_checked_signal && operation == Operation::IterationEnd;
        let is_immediate = !operation.is_step(Semantics::V2) && !is_ending;
        (operation, job, has_checked_signal, is_immediate.then(|| channel.iteration.get())).hash(&mut key);
        let payload_key = serialize_payload(&payload);
        key.0.extend(&payload_key.0);
        let shape_length = key.0.len();
        history.slot.hash(&mut key);
        self.nodes.intern(&key.0, || {
            let (is_claim, violated_kinds) = match (operation, &payload) {
                (_, Payload::Command(command)) => {
                    command.with_args(|args| self.analyze_command(args));
                    (command.with_args(is_claim), 0)
                }
                (Operation::Broken, Payload::Text(reason)) => {
                    (false, self.get_kind_bit(describe_failure(reason).kind))
                }
                _ => (false, 0),
            };
            let payload = self.payloads.intern(&payload_key.0, || (payload, 2 * payload_key.0.len()));
            let (shape, heap_bytes) = (Shape::of(&key.0[..shape_length]), 4 * history.responses.len() + 48);
            (
                Node {
                    operation,
                    payload,
                    job,
                    is_claim,
                    has_checked_signal,
                    shape,
                    violated_kinds,
                    history,
                },
                heap_bytes,
            )
        })
    }
}

impl Explorer<'_> {
    /// The node at which a slot's iteration begins.
    #[inline]
    pub fn get_first_node(&mut self, slot: usize, fork_node: Option<Id<Node>>) -> Id<Node> {
        cached!(
            self.first_nodes[(slot, fork_node)] =
                self.space.replay_history(ResponseHistory { slot, fork_node, responses: Vec::new() }, None)
        )
    }

    #[inline]
    pub fn get_next_node(&mut self, node: Id<Node>, response: Id<Response>) -> Id<Node> {
        cached!(
            self.next_nodes[(node, response)] = {
                let parent = &self.space.nodes[node];
                let mut history = parent.history.clone();
                history.responses.push(response);
                self.space.replay_history(history, Some(parent))
            }
        )
    }

    /// The node after a number, or after the token with this number.
    #[inline]
    pub fn get_node_after_number(&mut self, node: Id<Node>, number: u32) -> Id<Node> {
        let response = cached!(
            self.numbers[(node, number)] =
                self.space.intern_response(match self.space.nodes[node].operation {
                    Operation::Token => Response::Text(symbols::format_token(number)),
                    _ => Response::Number(number.into()),
                })
        );
        self.get_next_node(node, response)
    }

    /// The node of an abandoned connection on which the request of `node` is in flight.
    pub fn get_orphan_node(&mut self, node: Id<Node>) -> Id<Node> {
        let Node { operation, payload, job, .. } = self.space.nodes[node];
        cached!(self.orphan_nodes[node] = self.space.intern_orphan_node(operation, payload, job))
    }
}
