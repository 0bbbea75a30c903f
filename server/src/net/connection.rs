//! One socket: reading requests, running them, and writing its output.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, BytesMut};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::tls::TlsSession;
use super::{IoDriver, prefetch, process};
use crate::engine::{ClientId, Engine, Outcome};
use crate::request::RequestParser;

pub const READ_BYTES: usize = 64 * 1024;
/// Reads in one poll, after which the task yields.
const READS_PER_POLL: usize = 4;
/// A batch pauses to send its replies once it has made this many bytes of them, while they are still in the cache.
const BATCH_OUTPUT_BYTES: usize = 128 * 1024;

/// A TCP or Unix socket.
pub trait Stream: AsyncRead + AsyncWrite + AsFd + Unpin {}

impl<T: AsyncRead + AsyncWrite + AsFd + Unpin> Stream for T {}

pub struct Connection {
    id: ClientId,
    socket: Box<dyn Stream>,
    tls: Option<Box<TlsSession>>,
    parser: RequestParser,
    /// Received and not yet run: part of a request, or requests behind a blocked one.
    input: BytesMut,
    /// `input` may hold whole requests, which had to wait.
    backlog: bool,
    /// How many bytes at the start of `input` were sent before a DOUBLE RESET.
    stale_bytes: usize,
    /// The client will send nothing more.
    is_read_closed: bool,
    pub task: Waker,
}

impl IoDriver {
    /// Reads, executes and writes without blocking. It is ready when the connection has ended.
    pub(super) fn poll_connection(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        task: &mut Context,
    ) -> Poll<()> {
        let mut connection = self.connections[id.index()].take().expect("a task has its connection");
        connection.task.clone_from(task.waker());
        let open = matches!(connection.poll(self, engine, task), Ok(true));
        if open {
            self.connections[id.index()] = Some(connection);
        } else {
            engine.disconnect(id);
        }
        self.forward_wakeups(engine);
        if open { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl Connection {
    pub fn new(id: ClientId, socket: Box<dyn Stream>, tls: Option<Box<TlsSession>>) -> Box<Self> {
        let (parser, task) = (RequestParser::default(), Waker::noop().clone());
        Box::new(Connection {
            id,
            socket,
            tls,
            parser,
            input: BytesMut::new(),
            backlog: false,
            stale_bytes: 0,
            is_read_closed: false,
            task,
        })
    }

    /// Returns whether the connection stays open.
    fn poll(&mut self, driver: &mut IoDriver, engine: &mut Engine, task: &mut Context) -> io::Result<bool> {
        let mut scratch = std::mem::take(&mut driver.scratch);
        let result = self.poll_with(driver, engine, &mut scratch, task);
        driver.scratch = scratch;
        result
    }

    fn poll_with(
        &mut self,
        driver: &mut IoDriver,
        engine: &mut Engine,
        scratch: &mut [u8],
        task: &mut Context,
    ) -> io::Result<bool> {
        for read_count in 0..READS_PER_POLL {
            // Reading goes on while the client is blocked, to detect a disconnect.
            let mut received = ReadBuf::new(scratch);
            if !self.is_read_closed {
                match Pin::new(&mut self.socket).poll_read(task, &mut received)? {
                    Poll::Ready(()) => self.is_read_closed = received.filled().is_empty(),
                    Poll::Pending if read_count > 0 && !self.can_run_more(engine) => return Ok(true),
                    Poll::Pending => {}
                }
            }
            self.process_input(driver, engine, received.filled());
            let all_sent = self.poll_flush(engine, task)?;
            let client = &engine.clients[self.id];
            if (self.is_read_closed && client.blocked_command.is_some()) || (all_sent && client.closed) {
                return Ok(false);
            }
            if self.is_read_closed && !self.can_run_more(engine) {
                return Ok(!all_sent);
            }
            if engine.has_deferred_commands() {
                break;
            }
        }
        task.waker().wake_by_ref();
        Ok(true)
    }

    /// One read, its requests and one write, without tokio's help.
    pub fn serve_once(&mut self, driver: &mut IoDriver, engine: &mut Engine) {
        let mut scratch = [0; 4096];
        // An error will recur when the connection's own task runs, which is left to deal with it.
        let received = (&*SockRef::from(&self.socket)).read(&mut scratch).unwrap_or(0);
        self.process_input(driver, engine, &scratch[..received]);
        if self.tls.is_some() {
            let _ = self.flush_tls(engine, |socket, records| (&*SockRef::from(&*socket)).write(records));
        } else {
            let unsent = engine.clients[self.id].get_unsent_slices();
            let written = (&*SockRef::from(&self.socket)).write_vectored(&unsent).unwrap_or(0);
            self.mark_sent(engine, written);
        }
        self.task.wake_by_ref();
    }

    /// Reads all that the socket holds, and marks the whole input as sent before a DOUBLE RESET.
    pub fn mark_input_stale(&mut self, engine: &mut Engine) {
        let mut buffer = [0; 16 * 1024];
        while !engine.is_closed(self.id)
            && let Ok(length @ 1..) = (&*SockRef::from(&self.socket)).read(&mut buffer)
        {
            let plaintext = self.decode_received(engine, &buffer[..length]);
            self.input.extend_from_slice(&plaintext);
            engine.enforce_input_limit(self.id, self.input.len());
            if length < buffer.len() {
                break;
            }
        }
        self.stale_bytes = self.input.len();
        if self.stale_bytes > 0 {
            self.backlog = true;
            self.task.wake_by_ref();
        }
    }

    /// Decrypts and counts what the socket delivered. A TLS error closes the connection.
    #[inline]
    fn decode_received<'a>(&mut self, engine: &mut Engine, received: &'a [u8]) -> Cow<'a, [u8]> {
        let plaintext = match &mut self.tls {
            None => Cow::Borrowed(received),
            Some(tls) => tls
                .decrypt(received)
                .inspect_err(|_| engine.abort_connection(self.id))
                .unwrap_or_default()
                .into(),
        };
        engine.stats.bytes_in += plaintext.len() as u64;
        engine.clients[self.id].bytes_in += plaintext.len() as u64;
        plaintext
    }

    fn can_run_more(&self, engine: &Engine) -> bool {
        self.backlog && engine.is_ready_for_request(self.id)
    }

    /// Runs the requests that `received` completes, straight from the shared buffer where possible.
    fn process_input(&mut self, driver: &mut IoDriver, engine: &mut Engine, received: &[u8]) {
        let received = &*self.decode_received(engine, received);
        if self.input.is_empty() {
            let used = self.run_requests(driver, engine, received);
            self.input.extend_from_slice(&received[used..]);
        } else {
            let mut input = std::mem::take(&mut self.input);
            input.extend_from_slice(received);
            input.advance(self.run_requests(driver, engine, &input));
            if !input.is_empty() {
                self.input = input;
            }
        }
        engine.enforce_input_limit(self.id, self.input.len());
        if engine.is_closed(self.id) {
            self.input = BytesMut::new();
        }
    }

    /// Returns how many bytes were used.
    fn run_requests(&mut self, driver: &mut IoDriver, engine: &mut Engine, input: &[u8]) -> usize {
        let (id, mut rest) = (self.id, input);
        self.backlog = !input.is_empty() && !engine.is_ready_for_request(self.id);
        if input.is_empty() || self.backlog {
            return 0;
        }
        let started = process::update_clock(engine);
        let unread = engine.clients[id].unsent_len();
        let mut first_length = None;
        for done in 0_usize.. {
            engine.configure_parser(id, &mut self.parser);
            match self.parser.parse(rest) {
                Ok(None) => break,
                Ok(Some(len)) => {
                    let outcome = self.parser.with_args(rest, |args| {
                        if self.stale_bytes > 0 {
                            engine.execute_stale_request(id, args)
                        } else {
                            driver.execute(engine, id, args)
                        }
                    });
                    self.stale_bytes = self.stale_bytes.saturating_sub(len);
                    first_length.get_or_insert(len);
                    rest = &rest[len..];
                    if outcome != Outcome::Ready
                        || engine.has_deferred_commands()
                        || engine.clients[id].unsent_len() >= unread + BATCH_OUTPUT_BYTES
                    {
                        self.backlog = !rest.is_empty();
                        break;
                    }
                    if done.is_multiple_of(prefetch::REQUESTS) && !rest.is_empty() {
                        driver.prefetch_keys(engine, id, rest);
                    }
                }
                Err(error) => {
                    engine.reject_malformed_request(id, &error);
                    break;
                }
            }
        }
        let micros = process::record_command_time(engine, id, started);
        // Only a batch of one request tells how long a command took.
        if micros >= 1000
            && first_length == Some(input.len())
            && !engine.is_timing_each_command()
            && let Some(command) = engine.clients[id].last_command
        {
            self.parser.with_args(input, |args| engine.record_duration(Some(id), command, args, micros));
        }
        self.parser.shrink();
        engine.enforce_output_limit(id);
        input.len() - rest.len()
    }

    /// Returns whether all output has been sent. If not, the task is woken when more can be.
    fn poll_flush(&mut self, engine: &mut Engine, task: &mut Context) -> io::Result<bool> {
        if self.tls.is_some() {
            return self.flush_tls(engine, |socket, records| {
                match Pin::new(socket).poll_write(task, records) {
                    Poll::Ready(result) => result,
                    Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
                }
            });
        }
        while engine.clients[self.id].unsent_len() > 0 {
            let (client, socket) = (&mut engine.clients[self.id], Pin::new(&mut self.socket));
            let written = match client.output_queue {
                None => socket.poll_write(task, &client.out.bytes),
                Some(_) => socket.poll_write_vectored(task, &client.get_unsent_slices()),
            };
            let Poll::Ready(written) = written? else {
                if client.out.len() >= BATCH_OUTPUT_BYTES {
                    client.move_to_output_queue();
                }
                return Ok(false);
            };
            self.mark_sent(engine, written);
        }
        Ok(true)
    }

    /// Encrypts the output a buffer at a time, and passes it to `write`. Returns whether all has been sent.
    #[cold]
    fn flush_tls(
        &mut self,
        engine: &mut Engine,
        mut write: impl FnMut(&mut Box<dyn Stream>, &[u8]) -> io::Result<usize>,
    ) -> io::Result<bool> {
        while let Some(tls) = &mut self.tls {
            if tls.unsent.is_empty() {
                let taken_count = tls.encrypt(&engine.clients[self.id].get_unsent_slices())?;
                if tls.unsent.is_empty() && taken_count == 0 {
                    break;
                }
                self.mark_sent(engine, taken_count);
                continue;
            }
            match write(&mut self.socket, &tls.unsent) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                written => drop(tls.unsent.drain(..written?)),
            }
        }
        Ok(true)
    }

    fn mark_sent(&self, engine: &mut Engine, written: usize) {
        let client = &mut engine.clients[self.id];
        engine.stats.bytes_out += written as u64;
        client.bytes_out += written as u64;
        client.mark_sent(written);
    }
}
