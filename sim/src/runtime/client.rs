//! The interface that queue and lock code uses, so that it runs both in the simulator
//! and over a real connection.

use std::sync::OnceLock;

pub use redouble_server::Value;

use crate::sql::SqlError;

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Error {
    /// The connection broke, or the request timed out. It may have taken effect, or may still do so.
    #[error("connection lost")]
    Disconnected,
    /// Redis answered with an error, whose code comes first.
    #[error("{0}")]
    Redis(String),
    /// The database answered with an error.
    #[error(transparent)]
    Sql(#[from] SqlError),
    /// A reply was not of the form that the worker expected.
    #[error("unexpected reply: {0}")]
    Unexpected(String),
}

impl Error {
    /// Whether this is a Redis error with the given code, such as `NOGROUP`.
    pub fn has_code(&self, code: &str) -> bool {
        matches!(self, Self::Redis(text) if text.split(' ').next() == Some(code))
    }

    /// The error for a reply of the wrong form.
    pub fn unexpected(reply: &Value) -> Self {
        Self::Unexpected(reply.to_string())
    }
}

/// The result of a request, or of a worker's iteration.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// One argument of a Redis command. A pair is its halves joined, so `&("lock:", 7)` is `lock:7`.
pub trait Arg {
    /// Appends the argument's bytes.
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! args {
    ($($type:ty),* => |$this:ident| $bytes:expr) => {$(
        impl Arg for $type {
            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                let $this = self;
                out.extend_from_slice($bytes);
            }
        }
    )*};
}

args!(str, String => |text| text.as_bytes());
args!([u8], Vec<u8> => |bytes| bytes);
args!(i32, i64, u32, u64, usize => |number| itoa::Buffer::new().format(*number).as_bytes());
args!(f64 => |number| number.to_string().as_bytes());

impl<T: Arg + ?Sized> Arg for &T {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        (**self).write(out);
    }
}

impl<A: Arg, B: Arg> Arg for (A, B) {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }
}

/// A Redis connection, with a clock and randomness. [`Io`](crate::Io) is the simulated one.
#[expect(async_fn_in_trait, reason = "a worker stays on one thread, so its futures need not be Send")]
pub trait Client {
    /// Sends a command and waits for its RESP2 reply. An error reply becomes [`Error::Redis`].
    async fn redis(&self, command: &[&dyn Arg]) -> Result<Value>;

    /// Waits for `ms` milliseconds.
    async fn sleep(&self, ms: u64);

    /// The time, in Unix milliseconds.
    fn now(&self) -> u64;

    /// A random text that nobody else has, such as a lock's token.
    async fn token(&self) -> String;

    /// This worker's name, which no other worker has.
    fn name(&self) -> &str;

    /// Counts an event for the report, such as `retry`.
    fn count(&self, _event: &'static str) {}
}

/// A Lua script.
#[derive(Debug)]
pub struct Script {
    source: &'static str,
    digest: OnceLock<String>,
}

impl Script {
    /// A script, usually kept in a `static`.
    pub const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceLock::new() }
    }

    /// The Lua source.
    pub fn source(&self) -> &'static str {
        self.source
    }

    /// Runs the script with these `KEYS` and `ARGV`: by EVALSHA, and by EVAL if the server does not know it.
    pub async fn run(&self, client: &impl Client, keys: &[&dyn Arg], args: &[&dyn Arg]) -> Result<Value> {
        let digest = self.digest.get_or_init(|| sha1_smol::Sha1::from(self.source).digest().to_string());
        match call(client, [&"EVALSHA", digest], keys, args).await {
            Err(error) if error.has_code("NOSCRIPT") => self.eval(client, keys, args).await,
            reply => reply,
        }
    }

    /// Runs the script by EVAL alone, which depends on nothing that the server remembers.
    pub async fn eval(&self, client: &impl Client, keys: &[&dyn Arg], args: &[&dyn Arg]) -> Result<Value> {
        call(client, [&"EVAL", &self.source], keys, args).await
    }
}

async fn call(
    client: &impl Client,
    script: [&dyn Arg; 2],
    keys: &[&dyn Arg],
    args: &[&dyn Arg],
) -> Result<Value> {
    let key_count = keys.len();
    client.redis(&[&script[..], &[&key_count], keys, args].concat()).await
}

/// A command's arguments, in buffers that are used again for the next command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Command {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Command {
    pub fn of(args: &[&dyn Arg]) -> Self {
        let mut command = Self::default();
        command.set(args);
        command
    }

    #[inline]
    pub fn set(&mut self, args: &[&dyn Arg]) {
        self.bytes.clear();
        self.ends.clear();
        for arg in args {
            arg.write(&mut self.bytes);
            self.ends.push(self.bytes.len());
        }
    }

    /// All the arguments, joined.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// Passes the arguments as slices, without allocating for a command of usual length.
    #[inline]
    pub fn with_args<T>(&self, use_args: impl FnOnce(&[&[u8]]) -> T) -> T {
        let mut start = 0;
        let args = self.ends.iter().map(|&end| &self.bytes[std::mem::replace(&mut start, end)..end]);
        redouble_server::with_slices(args, use_args)
    }
}
