//! ACL categories, such as `@write`.

use std::sync::LazyLock;

use super::prelude::*;

/// In the order that Redis lists them.
const NAMES: [&str; 22] = [
    "keyspace",
    "read",
    "write",
    "set",
    "sortedset",
    "list",
    "hash",
    "string",
    "array",
    "bitmap",
    "hyperloglog",
    "geo",
    "stream",
    "pubsub",
    "admin",
    "fast",
    "slow",
    "blocking",
    "dangerous",
    "connection",
    "transaction",
    "scripting",
];

/// Each command's categories as a bit set, by [`Command::index`].
static MEMBERSHIP: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut membership = vec![0; super::iter_all().count()];
    super::iter_all().for_each(|command| membership[command.index] = derive_categories(command));
    membership
});

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Category(usize);

impl Category {
    pub fn iter_all() -> impl Iterator<Item = Category> {
        (0..NAMES.len()).map(Category)
    }

    /// Looks up a name without its `@`.
    pub fn find(name: &[u8]) -> Option<Category> {
        NAMES.iter().position(|known| is(name, known)).map(Category)
    }

    pub fn name(self) -> &'static str {
        NAMES[self.0]
    }

    pub fn contains(self, command: &Command) -> bool {
        MEMBERSHIP[command.index] >> self.0 & 1 == 1
    }
}

/// The categories mostly follow from a command's flags and family.
fn derive_categories(command: &Command) -> u32 {
    let own = match (command.name, command.family) {
        _ if command.arity == -2 && !command.subcommands.is_empty() => "",
        ("sort" | "sort_ro", _) => "set sortedset list dangerous",
        ("flushall" | "flushdb" | "swapdb" | "keys" | "restore", _) => "keyspace dangerous",
        ("info", _) => "dangerous",
        ("asking" | "readonly" | "readwrite", _) => "connection",
        ("role" | "lastsave", _) => "admin dangerous",
        (name, _) if name.starts_with("command") || name.starts_with("wait") => "connection",
        ("dbsize", _) | (_, "generic") => "keyspace",
        (_, "pubsub") => "",
        (_, "sorted-set") => "sortedset",
        (_, "transactions") => "transaction",
        (_, family) => family,
    };
    let from_flags = |category: &str| match category {
        "read" => command.has(READONLY) && own != "scripting",
        "write" => command.has(WRITE),
        "pubsub" => command.has(PUBSUB),
        "admin" | "dangerous" => command.has(ADMIN),
        "fast" => command.has(FAST),
        "slow" => !command.has(FAST),
        "blocking" => command.has(BLOCKING),
        _ => false,
    };
    let is_member = |name: &str| from_flags(name) || own.split(' ').any(|own| own == name);
    NAMES.iter().enumerate().filter(|(_, name)| is_member(name)).map(|(bit, _)| 1 << bit).sum()
}
