//! The messages between a task and the world: operations one way, and responses the other.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::client::{Command, Error, Value};
use crate::sql::{Rows, Statement};

/// The command with which a subscriber waits for a message.
pub(crate) const NEXT_MESSAGE: &str = "(listens)";

/// The version of the world's rules. A trace replays under the version that recorded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Semantics {
    /// Release 0.1.0: a note, a random sleep, a late start and a reply after a pause are not steps of their own,
    /// a waiting statement ends with its connection, and row locks are only exclusive.
    V1,
    V2,
}

/// Identifies one of a task's outstanding operations. The lowest unused id is assigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OperationId(pub u32);

/// What a task waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Redis,
    Sql,
    /// A request to an external service, with the note that is its effect.
    Service(&'static str, i64),
    Note(&'static str, i64),
    /// A timer that is outstanding together with other operations, or has a random duration. Any other sleep only
    /// delays the next operation.
    Sleep {
        duration_ms: u64,
        jitter_ms: u64,
    },
    /// The end of a sleep that no request follows.
    Wake,
    /// The start of a process that does not start with the run.
    Start {
        jitter_ms: u64,
    },
    Random(u64),
    Fork,
    /// Until at most this many children are running.
    WaitForChildren(usize),
    Token,
    Stopping,
    Input,
    Job(u64),
    IterationEnd,
    /// The process ends. If it failed, its supervisor restarts it.
    Exit {
        failed: bool,
    },
    /// The worker panicked, or awaits a future that nothing wakes.
    Broken,
    /// No process runs.
    #[default]
    Off,
}

/// The destination of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Server {
    Redis,
    Database,
    Service,
}

impl Operation {
    /// Whether it is scheduled: other processes can run, and faults can be injected, before it. Any other operation
    /// is answered within the step that led to it.
    #[inline]
    pub fn is_step(self, semantics: Semantics) -> bool {
        match self {
            Self::Note(..) => semantics != Semantics::V1,
            Self::Token | Self::Stopping | Self::Input | Self::Job(_) => false,
            Self::IterationEnd | Self::Exit { .. } | Self::Broken | Self::Off => false,
            _ => true,
        }
    }

    #[inline]
    pub fn get_server(self) -> Option<Server> {
        match self {
            Self::Redis => Some(Server::Redis),
            Self::Sql => Some(Server::Database),
            Self::Service(..) => Some(Server::Service),
            _ => None,
        }
    }

    pub fn clear_jitter(&mut self) {
        if let Self::Sleep { jitter_ms, .. } | Self::Start { jitter_ms } = self {
            *jitter_ms = 0;
        }
    }

    /// The width of the random part of its duration.
    #[inline]
    pub fn get_jitter_ms(self) -> u64 {
        if let Self::Sleep { jitter_ms, .. } | Self::Start { jitter_ms } = self { jitter_ms } else { 0 }
    }
}

/// An operation's data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Payload {
    #[default]
    None,
    Command(Command),
    Statement(Statement),
    /// A parent's message to its child, or the reason for a failure.
    Text(String),
}

impl Payload {
    pub fn into_text(self) -> String {
        if let Self::Text(text) = self { text } else { String::new() }
    }
}

/// What a task did while it was polled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TaskEvent {
    /// It began an operation, `delay_ms` after the time at which it was resumed.
    Submit { id: OperationId, operation: Operation, payload: Payload, delay_ms: u64 },
    /// It dropped an operation's future.
    Cancel(OperationId),
    /// It counted an event for the report.
    Count(&'static str),
}

/// The result of an operation.
#[derive(Clone, Debug, Default)]
pub(crate) enum Response {
    #[default]
    Nothing,
    Number(u64),
    Text(String),
    Redis(Value),
    Sql(Rows),
    Failed(Error),
}

impl Response {
    pub const DISCONNECTED: Self = Self::Failed(Error::Disconnected);

    /// Removes the first reply from a connection's output.
    #[inline]
    pub fn take_reply(output: &mut Vec<u8>) -> Self {
        if output == b"$-1\r\n" {
            output.clear();
            return Self::Redis(Value::Null);
        }
        let Some((value, length)) = Value::decode(output) else { return Self::DISCONNECTED };
        if length == output.len() {
            output.clear()
        } else {
            drop(output.drain(..length))
        }
        match value {
            Value::Error(text) => Self::Failed(Error::Redis(text)),
            value => Self::Redis(value),
        }
    }
}

impl Hash for Response {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        std::mem::discriminant(self).hash(hasher);
        match self {
            Self::Nothing => {}
            Self::Number(number) => number.hash(hasher),
            Self::Text(text) => text.hash(hasher),
            Self::Redis(value) => hash_value(value, hasher),
            Self::Sql(rows) => rows.hash(hasher),
            Self::Failed(error) => error.hash(hasher),
        }
    }
}

fn hash_value(value: &Value, hasher: &mut impl Hasher) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Value::Bulk(bytes) => bytes.hash(hasher),
        Value::Array(items) => items.iter().for_each(|item| hash_value(item, hasher)),
        Value::Map(pairs) => {
            pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|item| hash_value(item, hasher));
        }
        other => other.to_string().hash(hasher),
    }
    u8::MAX.hash(hasher);
}
