//! Runs code that uses the `redis` crate and tokio as a simulated worker. It needs the feature `tokio`.
//!
//! The code must be generic over [`redis::aio::ConnectionLike`]. Each run gets a paused tokio runtime whose clock
//! follows the simulation's, so `tokio::time` and `tokio::spawn` work. `tokio::select!` needs `biased;`, because it
//! is otherwise random, and `std::time` is not simulated.
//!
//! ```
//! use redis::AsyncCommands;
//! use redouble_sim::{Faults, Io, Model, Simulation, tokio_adapter};
//!
//! async fn increment(mut redis: impl AsyncCommands) -> redis::RedisResult<()> {
//!     let visits: Option<u32> = redis.get("visits").await?;
//!     redis.set("visits", visits.unwrap_or(0) + 1).await
//! }
//!
//! let model = Model::new("counter")
//!     .tasks("visitor", 2, async |io: &Io| tokio_adapter::run(io, increment).await)
//!     .eventually("both count", |facts| facts.redis(&[&"GET", &"visits"]).as_int() == Some(2));
//! assert!(Simulation::new(Faults::NONE).runs(50).run(&model).finding("both count").is_some());
//! ```

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, Pipeline, RedisError, RedisFuture, RedisResult};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::{Arg, Client, Error, Io, Result, Value};

/// While a request is in flight, the runtime's timers are polled this often at first, and less often later.
const MIN_TIMER_INTERVAL_MS: u64 = 50;
/// While none is, the runtime runs ahead by at most this much at once.
const MAX_IDLE_STEP_MS: u64 = 3_600_000;

enum Request {
    Commands(Vec<Vec<Vec<u8>>>),
    Note(&'static str, i64),
    Service(&'static str, i64),
}

type Replies = Result<Vec<Value>>;
type Message = (Request, oneshot::Sender<Replies>);

/// A worker's connection to the simulated Redis. As with `MultiplexedConnection`, clones share it.
#[derive(Clone, Debug)]
pub struct Connection(mpsc::UnboundedSender<Message>);

impl Connection {
    /// See [`Io::note`].
    pub async fn note(&self, name: &'static str, value: i64) {
        let _ = self.send(Request::Note(name, value)).await;
    }

    /// See [`Io::call_service`].
    pub async fn call_service(&self, name: &'static str, value: i64) -> RedisResult<()> {
        self.send(Request::Service(name, value)).await.map(drop)
    }

    async fn send(&self, request: Request) -> RedisResult<Vec<redis::Value>> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send((request, sender));
        match receiver.await {
            Ok(Ok(replies)) => replies.into_iter().map(convert_reply).collect(),
            _ => Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into()),
        }
    }

    async fn send_packed(&self, mut packed: &[u8]) -> RedisResult<Vec<redis::Value>> {
        let mut commands = Vec::new();
        while let Some((Value::Array(args), length)) = Value::decode(packed) {
            commands.push(args.iter().map(|arg| arg.as_bytes().unwrap_or_default().to_vec()).collect());
            packed = &packed[length..];
        }
        self.send(Request::Commands(commands)).await
    }
}

impl redis::aio::ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, redis::Value> {
        Box::pin(async {
            Ok(self.send_packed(&command.get_packed_command()).await?.pop().unwrap_or(redis::Value::Nil))
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<redis::Value>> {
        Box::pin(async move {
            let replies = self.send_packed(&pipeline.get_packed_pipeline()).await?;
            Ok(replies.into_iter().skip(offset).take(count).collect())
        })
    }

    fn get_db(&self) -> i64 {
        0
    }
}

fn convert_reply(reply: Value) -> RedisResult<redis::Value> {
    let convert_pair = |(key, value)| Ok::<_, RedisError>((convert_reply(key)?, convert_reply(value)?));
    Ok(match reply {
        Value::Null => redis::Value::Nil,
        Value::Int(number) => redis::Value::Int(number),
        Value::Status(text) => redis::parse_redis_value(format!("+{text}\r\n").as_bytes())?,
        Value::Error(text) => redis::parse_redis_value(format!("-{text}\r\n").as_bytes())?,
        Value::Bulk(bytes) => redis::Value::BulkString(bytes),
        Value::Double(number) => redis::Value::Double(number),
        Value::Bool(value) => redis::Value::Boolean(value),
        Value::Array(items) => {
            redis::Value::Array(items.into_iter().map(convert_reply).collect::<RedisResult<_>>()?)
        }
        Value::Map(pairs) => {
            redis::Value::Map(pairs.into_iter().map(convert_pair).collect::<RedisResult<_>>()?)
        }
    })
}

async fn execute_request(io: &Io, request: Request) -> Replies {
    let send_command = async |args: &Vec<Vec<u8>>| match io
        .redis(&Vec::from_iter(args.iter().map(|arg| arg as &dyn Arg)))
        .await
    {
        Err(Error::Redis(text)) => Ok(Value::Error(text)),
        reply => reply,
    };
    match request {
        Request::Commands(commands) => {
            return join_all(commands.iter().map(send_command)).await.into_iter().collect();
        }
        Request::Note(name, value) => io.note(name, value).await,
        Request::Service(name, value) => io.call_service(name, value).await?,
    }
    Ok(Vec::new())
}

/// The program's future on its paused runtime.
struct Driver<'a, F: Future> {
    runtime: &'a Runtime,
    future: Pin<&'a mut F>,
    receiver: mpsc::UnboundedReceiver<Message>,
    started: Instant,
    /// The requests that have not been sent.
    messages: Vec<Message>,
    output: Option<F::Output>,
}

impl<F: Future> Driver<'_, F> {
    /// Runs until `end_ms` after the start or the program's end, and if `stops_at_request` until its next request.
    /// Returns the runtime's time afterwards.
    fn run_until(&mut self, end_ms: u64, stops_at_request: bool) -> u64 {
        self.runtime.block_on(async {
            let mut timer = pin!(tokio::time::sleep_until(self.started + Duration::from_millis(end_ms)));
            poll_fn(|context| {
                if self.output.is_none()
                    && let Poll::Ready(output) = self.future.as_mut().poll(context)
                {
                    self.output = Some(output);
                }
                while let Poll::Ready(Some(message)) = self.receiver.poll_recv(context) {
                    self.messages.push(message);
                }
                let must_stop = self.output.is_some() || stops_at_request && !self.messages.is_empty();
                if must_stop { Poll::Ready(()) } else { timer.as_mut().poll(context) }
            })
            .await;
            self.started.elapsed().as_millis() as u64
        })
    }
}

/// Runs `program` with a connection, as one task or one iteration of a worker. Its spawned tasks end with it.
///
/// An error from `program` ends the process, which is then restarted.
///
/// # Panics
/// If the search runs on a thread of another tokio runtime. Use `#[test]`, not `#[tokio::test]`.
pub async fn run<F, E>(io: &Io, program: impl FnOnce(Connection) -> F) -> Result
where
    F: Future<Output = Result<(), E>>,
    E: std::fmt::Display,
{
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime =
        builder.enable_time().start_paused(true).build().expect("a runtime without I/O can be built");
    let (sender, receiver) = mpsc::unbounded_channel();
    let future = pin!(async { program(Connection(sender)).await });
    let started = runtime.block_on(async { Instant::now() });
    let mut driver =
        Driver { runtime: &runtime, future, receiver, started, messages: Vec::new(), output: None };
    let (start_ms, mut in_flight, mut wait_start_ms) = (io.now(), FuturesUnordered::new(), 0);
    let get_elapsed_ms = || io.now() - start_ms;
    loop {
        // With nothing in flight, no reply can come first, so the runtime can run ahead to its next request.
        let lookahead_ms = if in_flight.is_empty() { MAX_IDLE_STEP_MS } else { 1 };
        let elapsed_ms = get_elapsed_ms();
        let runtime_ms = driver.run_until(elapsed_ms + lookahead_ms, true);
        if in_flight.is_empty() && runtime_ms > elapsed_ms {
            io.sleep(runtime_ms - elapsed_ms).await;
        }
        for (request, sender) in driver.messages.drain(..) {
            wait_start_ms = get_elapsed_ms();
            in_flight.push(async { (execute_request(io, request).await, sender) });
        }
        if let Some(output) = driver.output.take() {
            // Polling sends the requests that the program has not awaited.
            poll_fn(|context| Poll::Ready(in_flight.poll_next_unpin(context).is_ready())).await;
            return output.map_err(|error| Error::Unexpected(error.to_string()));
        }
        if !in_flight.is_empty() {
            let interval_ms = MIN_TIMER_INTERVAL_MS.max((get_elapsed_ms() - wait_start_ms) / 8);
            let completed = io.timeout(interval_ms, in_flight.next()).await.flatten();
            // Timers that were due before the reply fire first.
            driver.run_until(get_elapsed_ms(), false);
            if let Some((replies, sender)) = completed {
                let _ = sender.send(replies);
            }
        }
    }
}
