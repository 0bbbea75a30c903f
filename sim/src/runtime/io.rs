//! A worker's interface to the simulated world.

use std::future::poll_fn;
use std::hash::Hash;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use super::channel::{Iteration, TaskChannel};
use super::{Arg, Client, NEXT_MESSAGE, Operation, Payload, Response, Result, Semantics, TaskEvent, Value};
use crate::sql::{Rows, Statement};

/// Ten years. Longer sleeps would overflow the clock.
const MAX_SLEEP_MS: u64 = 10 * 365 * 86_400_000;

/// Delimits the parts of a worker's memory, so that two program points never have the same bytes.
#[derive(Hash)]
enum MemoryMarker {
    SummaryStart = 0x7ff0,
    SummaryEnd,
    ClockReading,
}

/// A simulated worker's handle on Redis, the database, external services, time and randomness.
///
/// Redis, sleep and time are the methods of [`Client`]. Several futures can be outstanding at once, under any
/// `join` or `select`. Requests to one server share a connection, and take effect in the order of their first poll.
/// A request whose future is dropped still takes effect.
pub struct Io(pub(super) Rc<TaskChannel>);

impl Io {
    #[inline]
    async fn take_step(&self, operation: Operation, payload: Payload) -> Response {
        let response = self.0.submit(operation, payload).await;
        self.end_step();
        response
    }

    #[inline]
    fn end_step(&self) {
        self.0.update_iteration(|iteration| {
            *iteration =
                Iteration { has_stepped: true, is_in_job: iteration.is_in_job, ..Iteration::default() };
        });
    }

    /// Submits an operation that is answered at once, after a step that ends any sleep before it.
    pub(crate) async fn submit_after_sleep(&self, operation: Operation, payload: Payload) -> Response {
        let iteration = self.0.iteration.get();
        if iteration.has_slept || !iteration.has_stepped {
            self.take_step(Operation::Wake, Payload::None).await;
        }
        self.0.submit(operation, payload).await
    }

    pub(crate) async fn end_iteration(&self) {
        let iteration = self.0.iteration.get();
        if !iteration.has_stepped || iteration.has_slept && iteration.is_in_job {
            self.take_step(Operation::Wake, Payload::None).await;
        }
        self.0.truncate_memory(0);
        self.0.submit(Operation::IterationEnd, Payload::None).await;
        self.0.truncate_memory(0);
        self.0.iteration.take();
    }

    pub(crate) async fn exit(&self, result: Result) {
        let reason = result.as_ref().err().map_or(Payload::None, |error| Payload::Text(error.to_string()));
        self.0.truncate_memory(0);
        self.0.append_to_memory((MemoryMarker::SummaryEnd, &reason));
        self.submit_after_sleep(Operation::Exit { failed: result.is_err() }, reason).await;
    }

    /// Sends a statement to the database.
    pub async fn sql(&self, statement: impl Into<Statement>) -> Result<Rows> {
        match self.take_step(Operation::Sql, Payload::Statement(statement.into())).await {
            Response::Sql(rows) => Ok(rows),
            Response::Failed(error) => Err(error),
            _ => unreachable!("a statement is answered with rows or an error"),
        }
    }

    /// Sends a request to an external service, such as a payment provider. Its effect is the note `name` with
    /// `value`. After an error, the effect may have happened, or may still happen.
    pub async fn call_service(&self, name: &'static str, value: i64) -> Result {
        match self.take_step(Operation::Service(name, value), Payload::None).await {
            Response::Failed(error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits for the next message on a connection that has subscribed to channels.
    pub async fn message(&self) -> Result<Value> {
        self.redis(&[&NEXT_MESSAGE]).await
    }

    /// Sleeps for a random time from `low_ms` to `high_ms`.
    #[inline]
    pub async fn sleep_between(&self, low_ms: u64, high_ms: u64) {
        if self.0.iteration.get().has_slept {
            self.take_step(Operation::Wake, Payload::None).await;
        }
        let duration_ms = low_ms.min(MAX_SLEEP_MS);
        let sleep = Operation::Sleep {
            duration_ms,
            jitter_ms: high_ms.min(MAX_SLEEP_MS).saturating_sub(duration_ms),
        };
        match self.0.submit(sleep, Payload::None).await {
            // The task completed it without a step.
            Response::Number(_) => self.0.update_iteration(|iteration| iteration.has_slept = true),
            _ => self.end_step(),
        }
    }

    /// Runs `future` for at most `timeout_ms`, and returns `None` if it has not finished by then. A request that
    /// it has sent still takes effect.
    pub async fn timeout<T>(&self, timeout_ms: u64, future: impl Future<Output = T>) -> Option<T> {
        let (mut future, mut timer) = (pin!(future), pin!(self.sleep(timeout_ms)));
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => timer.as_mut().poll(context).map(|()| None),
        })
        .await
    }

    /// A random number below `bound`. A proof tries each of them if `bound` is at most 16.
    pub async fn random(&self, bound: u64) -> u64 {
        match self.take_step(Operation::Random(bound.max(1)), Payload::None).await {
            Response::Number(number) => number,
            _ => unreachable!("a draw is answered with a number"),
        }
    }

    /// Marks the rest of this iteration as work on the job `id`. Its writes carry the id, and faults target it.
    pub async fn job(&self, id: u64) {
        self.submit_after_sleep(Operation::Job(id), Payload::None).await;
        self.0.update_iteration(|iteration| iteration.is_in_job = true);
    }

    /// Records an effect outside Redis and the database, such as a response to a user.
    ///
    /// It is a step of its own: other processes can run, and this one can crash or pause, before it.
    pub async fn note(&self, name: &'static str, value: i64) {
        match self.0.semantics {
            Semantics::V1 => self.submit_after_sleep(Operation::Note(name, value), Payload::None).await,
            Semantics::V2 => self.take_step(Operation::Note(name, value), Payload::None).await,
        };
    }

    /// Whether this process has been sent SIGTERM. If so, it exits when the iteration ends.
    pub async fn stopping(&self) -> bool {
        let response = self.submit_after_sleep(Operation::Stopping, Payload::None).await;
        self.0.update_iteration(|iteration| iteration.has_checked_signal = true);
        matches!(response, Response::Number(1))
    }

    /// Starts a child process as soon as a slot is free, and passes it `message` and the job.
    /// See [`Model::children`](crate::Model::children).
    pub async fn fork(&self, message: &str) {
        self.take_step(Operation::Fork, Payload::Text(message.to_owned())).await;
        self.0.update_iteration(|iteration| iteration.is_in_job = false);
    }

    /// Waits until at most `running` children are left.
    pub async fn wait_for_children(&self, running: usize) {
        self.take_step(Operation::WaitForChildren(running), Payload::None).await;
    }

    /// Runs `part`, and declares that the worker's later behaviour depends on it only through its result.
    ///
    /// This lets a proof merge states that differ only in replies that no longer matter.
    #[inline]
    pub async fn summarize<T: Hash>(&self, part: impl AsyncFn() -> T) -> T {
        if self.0.memory.borrow().is_none() {
            return part().await;
        }
        let start = self.0.get_memory_length();
        self.0.append_to_memory(MemoryMarker::SummaryStart);
        let (result, can_forget) = Box::pin(self.track_memory(part())).await;
        if can_forget {
            self.forget_since(start);
        }
        self.0.append_to_memory((MemoryMarker::SummaryEnd, &result));
        result
    }

    /// Runs `attempt` until it succeeds, `gap_ms` apart, and declares that a failed attempt affects no later one.
    ///
    /// A loop written by hand has a new history at each attempt, so a proof must follow it to the model's horizon.
    pub async fn retry<T: Hash>(&self, gap_ms: u64, attempt: impl AsyncFn() -> Result<T>) -> T {
        let start = self.0.get_memory_length();
        let attempt_once = async || {
            let result = self.summarize(&attempt).await;
            if result.is_err() {
                self.count("retry");
                self.sleep(gap_ms).await;
            }
            result
        };
        loop {
            let is_first_in_memory = self.0.get_memory_length() == start;
            match self.track_memory(attempt_once()).await {
                (Ok(result), _) => return result,
                (Err(_), true) if is_first_in_memory => self.forget_since(start),
                (Err(_), _) => {}
            }
        }
    }

    /// Runs `future`, and returns whether its part of the memory can be removed: nothing else was added meanwhile.
    async fn track_memory<T>(&self, future: impl Future<Output = T>) -> (T, bool) {
        let mut future = pin!(future);
        let (mut length, mut is_alone) = (self.0.get_memory_length(), true);
        let output = poll_fn(|context| {
            is_alone &= self.0.get_memory_length() == length;
            let poll = future.as_mut().poll(context);
            length = self.0.get_memory_length();
            poll
        })
        .await;
        (output, is_alone && self.0.is_summarizing_enabled.get())
    }

    fn forget_since(&self, length: usize) {
        self.0.truncate_memory(length);
        self.0.has_summarized.set(true);
    }
}

impl Client for Io {
    #[inline]
    async fn redis(&self, args: &[&dyn Arg]) -> Result<Value> {
        assert!(!args.is_empty(), "a command needs a name");
        let mut command = self.0.spare_command.take();
        command.set(args);
        match self.take_step(Operation::Redis, Payload::Command(command)).await {
            Response::Redis(value) => Ok(value),
            Response::Failed(error) => Err(error),
            _ => unreachable!("a command is answered with a reply or an error"),
        }
    }

    #[inline]
    async fn sleep(&self, ms: u64) {
        self.sleep_between(ms, ms).await;
    }

    fn now(&self) -> u64 {
        let now = self.0.resumed_at_ms.get() + self.0.slept_ms.get();
        self.0.has_read_clock.set(true);
        self.0.append_to_memory((MemoryMarker::ClockReading, now));
        now
    }

    async fn token(&self) -> String {
        match self.0.submit(Operation::Token, Payload::None).await {
            Response::Text(token) => token,
            _ => unreachable!("a token is text"),
        }
    }

    fn name(&self) -> &str {
        &self.0.name
    }

    fn count(&self, event: &'static str) {
        self.0.events.borrow_mut().push(TaskEvent::Count(event));
    }
}
