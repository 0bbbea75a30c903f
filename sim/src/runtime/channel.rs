//! The state that a worker's `Io` shares with the task that polls it.

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::{Command, Operation, OperationId, Payload, Response, Semantics, TaskEvent, Transcript};

/// What a worker has done in the current call of its function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Iteration {
    pub has_stepped: bool,
    /// Whether it has checked for SIGTERM since its latest step.
    pub has_checked_signal: bool,
    /// Whether a sleep has moved its clock ahead of the world's.
    pub has_slept: bool,
    pub is_in_job: bool,
}

#[derive(Default)]
pub(super) enum Slot {
    #[default]
    Free,
    /// The waker is absent if it is the task's own.
    Pending(Option<Waker>),
    Completed(Response),
}

pub(crate) struct TaskChannel {
    pub name: String,
    pub(super) semantics: Semantics,
    pub(super) task_waker: Waker,
    /// Indexed by [`OperationId`].
    pub(super) slots: RefCell<Vec<Slot>>,
    pub(super) events: RefCell<Vec<TaskEvent>>,
    /// A buffer for the next command.
    pub(super) spare_command: Cell<Command>,
    /// The Unix time at which the task was resumed.
    pub(super) resumed_at_ms: Cell<u64>,
    /// How long it has slept since then.
    pub(super) slept_ms: Cell<u64>,
    pub has_read_clock: Cell<bool>,
    pub iteration: Cell<Iteration>,
    /// Everything that the worker may remember of this iteration. Only a proof records it.
    pub memory: RefCell<Option<Transcript>>,
    /// Whether [`Io::summarize`](super::Io::summarize) removes responses from `memory`.
    pub is_summarizing_enabled: Cell<bool>,
    /// Whether it has removed any.
    pub has_summarized: Cell<bool>,
}

impl TaskChannel {
    pub(super) fn new(name: String, semantics: Semantics, task_waker: Waker) -> Self {
        Self {
            name,
            semantics,
            task_waker,
            slots: RefCell::default(),
            events: RefCell::default(),
            spare_command: Cell::default(),
            resumed_at_ms: Cell::default(),
            slept_ms: Cell::default(),
            has_read_clock: Cell::default(),
            iteration: Cell::default(),
            memory: RefCell::default(),
            is_summarizing_enabled: Cell::default(),
            has_summarized: Cell::default(),
        }
    }

    #[inline]
    pub(super) fn update_iteration(&self, update: impl FnOnce(&mut Iteration)) {
        let mut iteration = self.iteration.get();
        update(&mut iteration);
        self.iteration.set(iteration);
    }

    #[inline]
    pub(super) fn append_to_memory(&self, value: impl Hash) {
        if let Some(memory) = &mut *self.memory.borrow_mut() {
            value.hash(memory);
        }
    }

    pub(super) fn get_memory_length(&self) -> usize {
        self.memory.borrow().as_ref().map_or(0, |memory| memory.0.len())
    }

    pub(super) fn truncate_memory(&self, length: usize) {
        if let Some(memory) = &mut *self.memory.borrow_mut() {
            memory.0.truncate(length);
        }
    }

    /// Begins an operation. Dropping the future before it is ready cancels the operation.
    #[inline]
    pub(super) fn submit(&self, operation: Operation, payload: Payload) -> OperationFuture<'_> {
        let mut slots = self.slots.borrow_mut();
        let index = slots.iter().position(|slot| matches!(slot, Slot::Free)).unwrap_or(slots.len());
        match slots.get_mut(index) {
            Some(slot) => *slot = Slot::Pending(None),
            None => slots.push(Slot::Pending(None)),
        }
        let id = OperationId(index as u32);
        self.events.borrow_mut().push(TaskEvent::Submit {
            id,
            operation,
            payload,
            delay_ms: self.slept_ms.get(),
        });
        OperationFuture { channel: self, id: Some(id) }
    }
}

pub(super) struct OperationFuture<'a> {
    channel: &'a TaskChannel,
    /// `None` once the response has been taken.
    id: Option<OperationId>,
}

impl Future for OperationFuture<'_> {
    type Output = Response;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Response> {
        let (channel, id) = (self.channel, self.id.expect("a future is not polled after it is ready"));
        let slot = &mut channel.slots.borrow_mut()[id.0 as usize];
        if let Slot::Pending(waker) = slot {
            *waker = (!context.waker().will_wake(&channel.task_waker)).then(|| context.waker().clone());
            return Poll::Pending;
        }
        let Slot::Completed(response) = std::mem::take(slot) else { unreachable!("the slot is in use") };
        self.id = None;
        channel.append_to_memory((id, &response));
        Poll::Ready(response)
    }
}

impl Drop for OperationFuture<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let slot = std::mem::take(&mut self.channel.slots.borrow_mut()[id.0 as usize]);
            if let Slot::Pending(_) = slot {
                self.channel.events.borrow_mut().push(TaskEvent::Cancel(id));
            }
        }
    }
}
