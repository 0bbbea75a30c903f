//! Polls a worker's future.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::task::{Context, Wake, Waker};

use super::channel::{Slot, TaskChannel};
use super::{Command, Io, Operation, OperationId, Payload, Response, Semantics, TaskEvent};

/// How often a future may wake itself with no operation completed in between.
const MAX_SELF_WAKES: usize = 10_000;

pub(crate) type TaskFuture = Pin<Box<dyn Future<Output = ()>>>;

/// Creates a process's future from its `Io` and its parent's message.
pub(crate) type Program = dyn Fn(Io, String) -> TaskFuture + Send + Sync;

#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A running future.
pub(crate) struct LiveTask {
    pub channel: Rc<TaskChannel>,
    future: Option<TaskFuture>,
    wake_flag: Arc<WakeFlag>,
}

impl LiveTask {
    pub fn new(name: String, semantics: Semantics) -> Self {
        let wake_flag = Arc::<WakeFlag>::default();
        let channel = Rc::new(TaskChannel::new(name, semantics, Waker::from(wake_flag.clone())));
        Self { channel, future: None, wake_flag }
    }

    /// Starts `program` at the Unix time `clock_ms`, and appends what it does to `events`.
    pub fn start(&mut self, program: &Program, message: String, clock_ms: u64, events: &mut Vec<TaskEvent>) {
        self.kill();
        self.future = Some(program(Io(self.channel.clone()), message));
        self.run(clock_ms, events);
    }

    /// Drops the future. Its destructors cannot affect the world, because their events are discarded.
    pub fn kill(&mut self) {
        self.future = None;
        self.channel.slots.borrow_mut().clear();
        self.channel.events.borrow_mut().clear();
        self.channel.iteration.take();
    }

    /// Completes an operation at the Unix time `clock_ms`, and appends what the worker then does to `events`.
    #[inline]
    pub fn resume(
        &mut self,
        id: OperationId,
        response: Response,
        clock_ms: u64,
        events: &mut Vec<TaskEvent>,
    ) {
        self.complete(id, response);
        self.run(clock_ms, events);
        // A future that was not polled still holds its response.
        if let Some(Slot::Completed(response)) = self.channel.slots.borrow().get(id.0 as usize) {
            self.channel.append_to_memory((id, response));
        }
    }

    /// Keeps a command's buffers for the next one.
    #[inline]
    pub fn recycle(&mut self, command: Command) {
        self.channel.spare_command.set(command);
    }

    #[inline]
    fn complete(&mut self, id: OperationId, response: Response) {
        let slot = self
            .channel
            .slots
            .borrow_mut()
            .get_mut(id.0 as usize)
            .map(|slot| std::mem::replace(slot, Slot::Completed(response)));
        if let Some(Slot::Pending(Some(waker))) = slot {
            waker.wake();
        }
    }

    #[inline]
    fn run(&mut self, clock_ms: u64, events: &mut Vec<TaskEvent>) {
        self.channel.resumed_at_ms.set(clock_ms);
        self.channel.slept_ms.set(0);
        let mut failure = self.poll().err();
        while failure.is_none() && self.skip_lone_sleep() {
            failure = self.poll().err();
        }
        if let Some(reason) = failure {
            self.report_failure(reason);
        }
        let mut new_events = self.channel.events.borrow_mut();
        if events.is_empty() {
            std::mem::swap(events, &mut new_events);
        } else {
            events.append(&mut new_events);
        }
    }

    /// Polls until the future waits for an operation. The error says why it never will.
    #[inline]
    fn poll(&mut self) -> Result<(), String> {
        let Some(future) = &mut self.future else { return Ok(()) };
        for _ in 0..MAX_SELF_WAKES {
            self.wake_flag.0.store(false, Relaxed);
            let was_in_worker = IS_IN_WORKER.replace(true);
            let poll = || future.as_mut().poll(&mut Context::from_waker(&self.channel.task_waker));
            let result = panic::catch_unwind(AssertUnwindSafe(poll));
            IS_IN_WORKER.set(was_in_worker);
            if result.is_err() {
                return Err(LAST_PANIC.take());
            }
            if !self.wake_flag.0.load(Relaxed) {
                let is_waiting =
                    self.channel.slots.borrow().iter().any(|slot| matches!(slot, Slot::Pending(_)));
                let reason = "awaits a future that does not come from its Io, and that nothing wakes";
                return if is_waiting { Ok(()) } else { Err(reason.to_owned()) };
            }
        }
        Err("yields in a loop without a request or a sleep".to_owned())
    }

    /// If the only outstanding operation is a sleep that has just begun, completes it and moves the worker's clock
    /// ahead. The sleep then only delays the next operation, and needs no step.
    #[inline]
    fn skip_lone_sleep(&mut self) -> bool {
        let channel = &*self.channel;
        let Some(&TaskEvent::Submit { id, operation: Operation::Sleep { duration_ms, jitter_ms }, .. }) =
            channel.events.borrow().last()
        else {
            return false;
        };
        let used_slot_count =
            channel.slots.borrow().iter().filter(|slot| !matches!(slot, Slot::Free)).count();
        if used_slot_count > 1 || jitter_ms > 0 && channel.semantics != Semantics::V1 {
            return false;
        }
        channel.events.borrow_mut().pop();
        channel.slept_ms.update(|slept_ms| slept_ms + duration_ms);
        self.complete(id, Response::Number(duration_ms));
        true
    }

    #[cold]
    fn report_failure(&mut self, reason: String) {
        self.kill();
        let (id, payload) = (OperationId(u32::MAX), Payload::Text(reason));
        let event = TaskEvent::Submit { id, operation: Operation::Broken, payload, delay_ms: 0 };
        self.channel.events.borrow_mut().push(event);
    }
}

thread_local! {
    static IS_IN_WORKER: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: Cell<String> = const { Cell::new(String::new()) };
}

/// Suppresses the output of workers' panics: a search meets the same one thousands of times, and reports it once.
pub(crate) fn capture_panics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if IS_IN_WORKER.get() {
                LAST_PANIC.set(info.to_string().replace('\n', " "));
            } else {
                previous_hook(info);
            }
        }));
    });
}
