//! The access log: what each top-level command read, wrote and depended on, and what expired.
//!
//! ```
//! use redouble_server::access::{AccessEvent, Inputs};
//! use redouble_server::{Engine, Peer};
//!
//! let mut engine = Engine::new(1);
//! engine.enable_access_log();
//! let client = engine.connect(Peer::default());
//! engine.execute(client, &[b"EVAL", b"return redis.call('SET', 'lock', redis.call('TIME')[1])", b"0"]);
//! let [AccessEvent::Command(access)] = &engine.take_access_log()[..] else { panic!() };
//! assert_eq!(access.changed_keys[0].key, b"lock");
//! assert!(access.inputs.contains(Inputs::TIME));
//! ```

mod inputs;
mod recorder;

pub use inputs::Inputs;
pub(crate) use recorder::{CallStart, Recorder};

use crate::{ClientId, CommandInfo};

/// A key and its database.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DbKey {
    /// The database's index.
    pub db: usize,
    /// The key's name.
    pub key: Vec<u8>,
}

impl DbKey {
    /// Copies `key`.
    pub fn new(db: usize, key: &[u8]) -> Self {
        DbKey { db, key: key.to_vec() }
    }
}

/// An entry of the access log. Entries are in order of completion.
#[derive(Clone, Debug, PartialEq)]
pub enum AccessEvent {
    /// A command ran. One that MULTI queued, or that was rejected before it ran, has no entry.
    Command(CommandAccess),
    /// A key, or some fields of a hash, expired.
    Expiry(Expiry),
    /// A blocked command was answered by its timeout.
    Timeout(ClientId),
}

/// What one top-level command did, including the commands of its script or transaction.
#[derive(Clone, Debug, PartialEq)]
pub struct CommandAccess {
    /// Who sent it.
    pub client: ClientId,
    /// The top-level command.
    pub command: CommandInfo,
    /// The server's time, in Unix milliseconds.
    pub time_ms: u64,
    /// It had been blocked, and ran again because one of its keys changed.
    pub is_retry: bool,
    /// It left the client blocked.
    pub is_blocked: bool,
    /// Every key that it looked up, present or not, including the written ones and those that EXEC watched. Sorted.
    pub read_keys: Vec<DbKey>,
    /// The keys that it wrote, even if with the value that they had. Sorted.
    pub written_keys: Vec<DbKey>,
    /// The written keys whose value or deadline now differs. A written stream, a collection of more than 128
    /// elements and a string of more than 64 KB are not compared, and count as changed. Sorted.
    pub changed_keys: Vec<DbKey>,
    /// It loaded or deleted a function library.
    pub changed_functions: bool,
    /// The commands that wrote, in order: the top-level one, or those of its script or transaction.
    pub write_commands: Vec<WriteCommand>,
    /// The deadlines that it set, in order. KEEPTTL and RENAME set none.
    pub deadlines: Vec<SetDeadline>,
    /// What else its reply or effect depended on.
    pub inputs: Inputs,
}

impl CommandAccess {
    /// Whether the data differs from before the command.
    pub fn has_changed_data(&self) -> bool {
        !self.changed_keys.is_empty() || self.changed_functions
    }
}

/// A command that wrote.
#[derive(Clone, Debug, PartialEq)]
pub struct WriteCommand {
    /// The selected database.
    pub db: usize,
    /// The request, name first.
    pub args: Vec<Vec<u8>>,
}

/// A TTL that a command set.
#[derive(Clone, Debug, PartialEq)]
pub struct SetDeadline {
    /// The key.
    pub key: DbKey,
    /// The field of a hash, or `None` for the whole key.
    pub field: Option<Vec<u8>>,
    /// In Unix milliseconds. On a running clock it expires one millisecond later.
    pub deadline_ms: u64,
}

/// What the clock removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Expiry {
    /// The key.
    pub key: DbKey,
    /// The fields of a hash, or none for the whole key.
    pub fields: Vec<Vec<u8>>,
    /// The server's time, in Unix milliseconds.
    pub time_ms: u64,
}
