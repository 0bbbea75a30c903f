//! An in-memory Redis-protocol server that tests can control.

pub mod access;
mod acl;
mod blob;
mod command;
mod command_info;
mod commands;
mod config;
mod control;
mod db;
pub mod deployment;
mod embed;
mod engine;
mod error;
mod fingerprint;
mod float;
mod glob;
mod hash_order;
pub mod inspect;
mod limits;
mod lua;
mod net;
mod parse;
mod quoting;
mod random;
mod rdb;
mod reply;
mod request;
mod table;
mod types;
mod value;
mod version;

pub use blob::with_slices;
pub use command_info::{
    CommandClass, CommandInfo, PubSubCommand, REDACTED, TransactionCommand, find_secret_indexes, redact_args,
    redact_reply,
};
pub use embed::{Builder, Error, Fault, Journal, JournalEntry, RuleId, Server};
pub use embed::{Endpoint, Redirection, redirect_environment};
pub use engine::host::Activity;
pub use engine::{
    ClientId, Deadline, DeadlineKind, Engine, Outcome, Peer, Refusal, ScriptAbort, ScriptInterrupt, Snapshot,
};
pub use request::{ProtocolError, RequestParser};
pub use value::Value;

/// The version of Redis whose replies this server gives.
pub const REDIS_VERSION: &str = "8.8.0";
