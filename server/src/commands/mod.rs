//! The command table. To add a command, add a row and a handler to its family's file.

mod acl;
mod bitmaps;
mod categories;
mod clients;
mod cluster;
mod config;
mod connection;
mod counters;
mod diagnostics;
mod double;
mod expiry_option;
mod functions;
mod geo;
mod hash_expiry;
mod hashes;
mod hot_keys;
mod hyperloglog;
mod info;
mod introspection;
mod key_specs;
mod keys;
mod lcs;
#[cfg(test)]
mod listing;
mod lists;
mod memory;
mod nodes;
mod pubsub;
mod registry;
mod scan;
mod scripts;
mod sentinel;
mod serialization;
mod server;
mod sets;
mod sort;
mod streams;
mod strings;
mod tracking;
mod transactions;
mod unimplemented;
mod zsets;

pub use categories::Category;
pub use clients::describe_client;
pub use double::find_skip_target;
pub use functions::load_library;
pub use key_specs::use_in;
pub use memory::{MIN_SAMPLE_COUNT, estimate_size};
pub use nodes::format_wait_reply;
pub use registry::{all, echo_args, find, help, iter_all, resolve, unknown};
pub use sentinel::resolve_on_sentinel;

use crate::command::Command;

/// Each file's rows, under the name of the family that Redis documents them in.
const FAMILIES: &[(&str, &[Command])] = &[
    ("string", strings::COMMANDS),
    ("list", lists::COMMANDS),
    ("transactions", transactions::COMMANDS),
    ("string", counters::COMMANDS),
    ("string", lcs::COMMANDS),
    ("generic", keys::COMMANDS),
    ("generic", scan::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("hash", hash_expiry::COMMANDS),
    ("set", sets::COMMANDS),
    ("sorted-set", zsets::members::COMMANDS),
    ("sorted-set", zsets::ranges::COMMANDS),
    ("sorted-set", zsets::pop::COMMANDS),
    ("sorted-set", zsets::combine::COMMANDS),
    ("stream", streams::add::COMMANDS),
    ("stream", streams::delete::COMMANDS),
    ("stream", streams::read::COMMANDS),
    ("stream", streams::groups::COMMANDS),
    ("stream", streams::pending::COMMANDS),
    ("stream", streams::info::COMMANDS),
    ("scripting", scripts::COMMANDS),
    ("scripting", functions::COMMANDS),
    ("bitmap", bitmaps::COMMANDS),
    ("generic", sort::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("connection", connection::COMMANDS),
    ("connection", clients::COMMANDS),
    ("connection", tracking::COMMANDS),
    ("server", acl::COMMANDS),
    ("server", memory::COMMANDS),
    ("server", server::COMMANDS),
    ("server", config::COMMANDS),
    ("server", info::COMMANDS),
    ("server", introspection::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("geo", geo::COMMANDS),
    ("geo", geo::search::COMMANDS),
    ("generic", serialization::KEY_COMMANDS),
    ("server", serialization::SERVER_COMMANDS),
    ("server", diagnostics::COMMANDS),
    ("server", hot_keys::COMMANDS),
    ("cluster", cluster::COMMANDS),
    ("control", double::COMMANDS),
    ("unimplemented", unimplemented::COMMANDS),
];

/// What nearly every file of handlers needs.
pub(crate) mod prelude {
    pub use crate::blob::Blob;
    pub use crate::command::flags::*;
    pub use crate::command::{Command, Keys};
    pub use crate::engine::{Class, Context, Wait};
    pub use crate::error::*;
    pub(crate) use crate::parse::{self, Options, is, keyword};
    pub use crate::reply::Reply;
    pub use crate::types::{Kind, Object};
}
