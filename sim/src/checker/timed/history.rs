//! Workers as memoised functions from their history to their next operations.
//!
//! A future cannot be cloned, so a process's state is a node: everything that it remembers of its iteration. To
//! learn what it does after a new response, the iteration is run again from its start.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use redouble_server::access::Inputs;
use xxhash_rust::xxh3::xxh3_128;

use super::context::Context;
use super::tokens::TokenTable;
use crate::checker::{MAX_HISTORY_LENGTH, OUTSIDE_STATE, UNBOUNDED_ITERATION};
use crate::model::ProcessSlot;
use crate::runtime::{LiveTask, Operation, OperationId, Payload, Response, Semantics, TaskEvent, Transcript};
use crate::world::{ProcessId, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct NodeId(u32);

#[derive(Clone, Hash)]
enum Input {
    Start { slot_index: usize, message: String },
    Resume { parent: NodeId, id: OperationId, response: Response },
}

/// The first history that led to a node, by its last element.
struct Node {
    input: Input,
    clock_ms: u64,
    events: Rc<[TaskEvent]>,
    /// The tokens that the worker remembers.
    tokens: Vec<u64>,
}

#[derive(Clone)]
struct Transition {
    target: NodeId,
    events: Rc<[TaskEvent]>,
}

#[derive(Default)]
pub(super) struct HistoryTable {
    nodes: Vec<Node>,
    node_ids: foldhash::HashMap<u128, NodeId>,
    /// By the hash of an input, and the time if the worker reads it. `None` means that it does.
    transitions: foldhash::HashMap<(u128, Option<u64>), Option<Transition>>,
    pub tokens: TokenTable,
    pub has_summarized: bool,
    pub byte_count: usize,
}

/// The result of running a history.
struct Execution {
    task: LiveTask,
    last_events: Vec<TaskEvent>,
    outstanding: Vec<(OperationId, Operation, Payload)>,
    /// Whether every earlier input gave the recorded events.
    is_consistent: bool,
}

impl HistoryTable {
    pub fn get_tokens(&self, node: NodeId) -> &[u64] {
        &self.nodes[node.0 as usize].tokens
    }

    fn get_transition(&mut self, context: &Context, input: Input, clock_ms: u64) -> Transition {
        let input_hash = xxh3_128(&Transcript::of(&input).0);
        let known = self.transitions.get(&(input_hash, None)).and_then(|transition| {
            transition.as_ref().or_else(|| self.transitions.get(&(input_hash, Some(clock_ms)))?.as_ref())
        });
        if let Some(transition) = known {
            return transition.clone();
        }
        let (transition, has_read_clock) = self.compute_transition(context, input, clock_ms);
        if has_read_clock {
            context.require(|precision| precision.inputs |= Inputs::TIME);
            self.transitions.insert((input_hash, None), None);
        }
        self.transitions.insert((input_hash, has_read_clock.then_some(clock_ms)), Some(transition.clone()));
        self.byte_count += 128 + transition.events.len() * (size_of::<TaskEvent>() + 96);
        transition
    }

    fn compute_transition(&mut self, context: &Context, input: Input, clock_ms: u64) -> (Transition, bool) {
        let get_parent = |input: &Input| match input {
            Input::Start { .. } => None,
            Input::Resume { parent, .. } => Some(&self.nodes[parent.0 as usize]),
        };
        let mut ancestors: Vec<&Node> =
            std::iter::successors(get_parent(&input), |node| get_parent(&node.input)).collect();
        ancestors.reverse();
        if ancestors.len() > MAX_HISTORY_LENGTH {
            context.report_fatal(UNBOUNDED_ITERATION);
            // Without an operation, the process takes no further step.
            return (Transition { target: NodeId(0), events: Rc::new([]) }, false);
        }
        let execution = execute_history(context, &ancestors, &input, clock_ms, None);
        if !execution.is_consistent {
            context.report_fatal(OUTSIDE_STATE);
        }
        let channel = &execution.task.channel;
        let mut key = channel.memory.take().unwrap_or_default();
        (&channel.name, channel.iteration.get(), &execution.outstanding).hash(&mut key);
        let tokens = self.tokens.find_tokens(&key.0);
        let had_tokens = !tokens.is_empty() || ancestors.iter().any(|node| !node.tokens.is_empty());
        if had_tokens {
            let with_other_tokens =
                execute_history(context, &ancestors, &input, clock_ms, Some(&self.tokens));
            if with_other_tokens.last_events != execution.last_events {
                context.report_uncovered(|| {
                    "a worker depends on the random value of a token; only store it, send it and test it for equality"
                        .to_owned()
                });
            }
        }
        self.has_summarized |= channel.has_summarized.get();
        let events: Rc<[TaskEvent]> = execution.last_events.into();
        let target = *self.node_ids.entry(xxh3_128(&key.0)).or_insert_with(|| {
            self.byte_count += 2 * size_of::<Node>() + 64;
            self.nodes.push(Node { input, clock_ms, events: events.clone(), tokens });
            NodeId(self.nodes.len() as u32 - 1)
        });
        (Transition { target, events }, channel.has_read_clock.get())
    }
}

/// Runs a worker through the inputs of `ancestors`, and then `last_input`. With `swapped_tokens`, it gets the
/// complement of each token, and its events are mapped back.
fn execute_history(
    context: &Context,
    ancestors: &[&Node],
    last_input: &Input,
    last_clock_ms: u64,
    swapped_tokens: Option<&TokenTable>,
) -> Execution {
    let &Input::Start { slot_index, .. } = ancestors.first().map_or(last_input, |node| &node.input) else {
        unreachable!("a history begins with a start")
    };
    let slot = &context.slots[slot_index];
    let task = LiveTask::new(slot.name.clone(), Semantics::V2);
    task.channel.is_summarizing_enabled.set(context.problem.proof.reductions.memoisation);
    let mut execution =
        Execution { task, last_events: Vec::new(), outstanding: Vec::new(), is_consistent: true };
    let steps = ancestors.iter().map(|node| (&node.input, node.clock_ms, Some(&node.events)));
    for (input, clock_ms, expected_events) in steps.chain([(last_input, last_clock_ms, None)]) {
        let Execution { task, last_events: events, outstanding, .. } = &mut execution;
        events.clear();
        task.channel.has_read_clock.set(false);
        match input.clone() {
            Input::Start { mut message, .. } => {
                swapped_tokens.inspect(|tokens| tokens.complement_text(&mut message));
                task.channel.memory.replace(Some(Transcript(message.clone().into_bytes())));
                task.start(&*slot.role.program, message, clock_ms, events);
            }
            Input::Resume { id, mut response, .. } => {
                swapped_tokens.inspect(|tokens| tokens.complement_response(&mut response));
                outstanding.retain(|(other, ..)| *other != id);
                task.resume(id, response, clock_ms, events);
            }
        }
        for event in events.iter_mut() {
            match event {
                TaskEvent::Submit { id, operation, payload, .. } => {
                    swapped_tokens.inspect(|tokens| tokens.complement_payload(payload));
                    outstanding.push((*id, *operation, payload.clone()));
                }
                TaskEvent::Cancel(id) => outstanding.retain(|(other, ..)| other != id),
                TaskEvent::Count(_) => {}
            }
        }
        if expected_events.is_some_and(|expected| **expected != **events) {
            execution.is_consistent = false;
            break;
        }
    }
    execution
}

/// A process's code, as a node of the [`HistoryTable`].
#[derive(Clone)]
pub(super) struct MemoizedTask<'a> {
    pub context: Rc<Context<'a>>,
    slot_index: usize,
    /// Applied to each token by XOR. All ones reverses their order.
    token_mask: u64,
    pub node: Option<NodeId>,
}

impl<'a> MemoizedTask<'a> {
    pub fn new(context: Rc<Context<'a>>, slot_index: usize, token_mask: u64) -> Self {
        Self { context, slot_index, token_mask, node: None }
    }

    fn apply_input(&mut self, input: Input, clock_ms: u64, events: &mut Vec<TaskEvent>) {
        let transition = self.context.history.borrow_mut().get_transition(&self.context, input, clock_ms);
        self.node = Some(transition.target);
        events.extend_from_slice(&transition.events);
    }
}

impl Hash for MemoizedTask<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.node, self.token_mask).hash(hasher);
    }
}

impl<'a> Task for MemoizedTask<'a> {
    fn start(&mut self, _: &ProcessSlot, message: String, clock_ms: u64, events: &mut Vec<TaskEvent>) {
        self.apply_input(Input::Start { slot_index: self.slot_index, message }, clock_ms, events);
    }

    fn resume(&mut self, id: OperationId, response: Response, clock_ms: u64, events: &mut Vec<TaskEvent>) {
        let parent = self.node.expect("only a running task is resumed");
        self.apply_input(Input::Resume { parent, id, response }, clock_ms, events);
    }

    fn kill(&mut self) {
        self.node = None;
    }

    fn create_idle(&self) -> Self {
        Self { node: None, ..self.clone() }
    }

    fn generate_token(world: &mut crate::world::World<Self>, process: ProcessId) -> String {
        let task = world.processes[process].task.clone();
        task.context.require(|precision| precision.has_token_orders = true);
        let used_tokens = super::state::find_tokens(world);
        task.context.history.borrow_mut().tokens.issue_token(process, task.token_mask, &used_tokens)
    }
}
