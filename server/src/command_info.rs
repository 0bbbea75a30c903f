//! The command table's public view: a request's class, keys and secrets.

use crate::command::Command;
use crate::command::flags::*;
use crate::parse::is;
use crate::value::Value;

/// Replaces a password wherever a request or reply is displayed or saved.
pub const REDACTED: &str = "(redacted)";

const SECRET_PARAMETERS: [&str; 6] = [
    "requirepass",
    "masterauth",
    "tls-key-file-pass",
    "tls-client-key-file-pass",
    "auth-pass",
    "sentinel-pass",
];

/// What a command acts on. Each command has exactly one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CommandClass {
    /// Reads keys, such as GET, SCAN and XREAD.
    Read,
    /// Can change keys, such as SET, BLPOP and FLUSHALL.
    Write,
    /// Runs Lua: EVAL, EVALSHA, FCALL and their read-only forms.
    Script,
    /// SCRIPT and FUNCTION.
    ScriptManagement,
    /// MULTI, EXEC, DISCARD, WATCH and UNWATCH.
    Transaction(TransactionCommand),
    /// Publishes, subscribes, or lists subscriptions.
    PubSub(PubSubCommand),
    /// Sets up, checks or closes the caller's own connection, such as HELLO, AUTH, SELECT, PING and CLIENT SETNAME.
    Connection,
    /// Reports on the server and changes nothing, such as INFO, TIME, COMMAND and WAIT.
    Introspection,
    /// Administers the server or other clients, such as CONFIG, CLIENT KILL and SHUTDOWN.
    Admin,
    /// DOUBLE.
    Control,
    /// A Redis command that this server refuses as not implemented.
    Unimplemented,
}

/// The commands of [`CommandClass::Transaction`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each variant is the command of that name")]
pub enum TransactionCommand {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
}

/// The commands of [`CommandClass::PubSub`], with their pattern and shard forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each variant is the command of that name")]
pub enum PubSubCommand {
    Publish,
    Subscribe,
    Unsubscribe,
    PubSub,
}

/// A row of the command table.
#[derive(Clone, Copy, Debug)]
pub struct CommandInfo(pub(crate) &'static Command);

impl PartialEq for CommandInfo {
    fn eq(&self, other: &Self) -> bool {
        self.0.index == other.0.index
    }
}

impl Eq for CommandInfo {}

impl CommandInfo {
    /// Looks up the command that `args` starts with. Returns `None` for an unknown one.
    pub fn of(args: &[&[u8]]) -> Option<Self> {
        crate::commands::resolve(args).map(CommandInfo)
    }

    /// Every command and subcommand.
    pub fn list_all() -> impl Iterator<Item = Self> {
        crate::commands::iter_all().map(CommandInfo)
    }

    /// The name in lower case. A subcommand is named like `client|id`.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// What the command acts on.
    pub fn class(self) -> CommandClass {
        let command = self.0;
        match command.family {
            _ if command.has(UNIMPLEMENTED) => CommandClass::Unimplemented,
            "control" => CommandClass::Control,
            "transactions" => CommandClass::Transaction(match command.name {
                "multi" => TransactionCommand::Multi,
                "exec" => TransactionCommand::Exec,
                "discard" => TransactionCommand::Discard,
                "watch" => TransactionCommand::Watch,
                _ => TransactionCommand::Unwatch,
            }),
            "pubsub" => CommandClass::PubSub(match command.name {
                name if name.ends_with("publish") => PubSubCommand::Publish,
                name if name.ends_with("unsubscribe") => PubSubCommand::Unsubscribe,
                name if name.ends_with("subscribe") => PubSubCommand::Subscribe,
                _ => PubSubCommand::PubSub,
            }),
            "scripting" if command.has(NO_MANDATORY_KEYS) => CommandClass::Script,
            "scripting" => CommandClass::ScriptManagement,
            _ if command.has(WRITE) => CommandClass::Write,
            _ if command.has(READONLY) => CommandClass::Read,
            _ if command.has(ADMIN) && command.name != "client|no-evict" => CommandClass::Admin,
            _ if matches!(command.name, "asking" | "readonly" | "readwrite") => CommandClass::Connection,
            "connection" => CommandClass::Connection,
            _ => CommandClass::Introspection,
        }
    }

    /// Whether it can change data or publish. Scripts count, unless they are the read-only forms.
    pub fn is_write(self) -> bool {
        self.0.has(WRITE | MAY_WRITE)
    }

    /// Whether it reads keys and cannot change them. The read-only forms of scripts count.
    pub fn is_read_only(self) -> bool {
        self.0.has(READONLY)
    }

    /// Whether it can wait for another client.
    pub fn is_blocking(self) -> bool {
        self.0.has(BLOCKING)
    }

    /// Whether MULTI queues it. The others, such as EXEC and QUIT, run at once.
    pub fn is_queued_in_transaction(self) -> bool {
        !self.0.has(UNQUEUED)
    }

    /// The keys that the request names. A shard channel counts as a key, as in Redis Cluster.
    pub fn keys<'a>(self, args: &[&'a [u8]]) -> Vec<&'a [u8]> {
        self.0.keys.find(args).unwrap_or_default()
    }

    /// The indexes in `args` of [`Self::keys`]. The command's name has index 0.
    pub fn find_key_indexes(self, args: &[&[u8]]) -> Vec<usize> {
        self.0.keys.find_indexes(args).unwrap_or_default()
    }
}

fn is_secret_parameter(name: &[u8]) -> bool {
    SECRET_PARAMETERS.iter().any(|secret| is(name, secret))
}

/// The indexes in `args` of the passwords. The request need not be valid or implemented.
pub fn find_secret_indexes(args: &[&[u8]]) -> Vec<usize> {
    let has_keyword = |index: usize, token: &str| args.get(index).is_some_and(|arg| is(arg, token));
    let follows =
        |index: usize, distance: usize, token: &str| index > distance && has_keyword(index - distance, token);
    let is_secret: &dyn Fn(usize) -> bool = if has_keyword(0, "auth") {
        &|_| true
    } else if has_keyword(0, "hello") {
        &|index| follows(index, 1, "auth") || follows(index, 2, "auth")
    } else if has_keyword(0, "migrate") {
        &|index| follows(index, 1, "auth") || follows(index, 1, "auth2") || follows(index, 2, "auth2")
    } else if has_keyword(0, "acl") && has_keyword(1, "setuser") {
        &|index| index > 2
    } else if has_keyword(0, "config") && has_keyword(1, "set") || has_keyword(0, "sentinel") {
        &|index| is_secret_parameter(args[index - 1])
    } else {
        return Vec::new();
    };
    (1..args.len()).filter(|&index| is_secret(index)).collect()
}

/// A request with each password replaced by [`REDACTED`].
pub fn redact_args<'a>(args: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut redacted = args.to_vec();
    find_secret_indexes(args).into_iter().for_each(|index| redacted[index] = REDACTED.as_bytes());
    redacted
}

/// Replaces the passwords in the reply to `args`: those that CONFIG GET and ACL report, and those that an error
/// quotes. In the reply to EXEC it finds those of CONFIG GET.
pub fn redact_reply(args: &[&[u8]], reply: &mut Value) {
    let is_command =
        |name: &str, subcommand: &str| matches!(args, [a, b, ..] if is(a, name) && is(b, subcommand));
    match reply {
        Value::Error(text) => {
            if let Some(quote) = text.find('\'').filter(|_| !find_secret_indexes(args).is_empty()) {
                text.replace_range(quote.., REDACTED);
            }
        }
        _ if ["genpass", "getuser", "list"].iter().any(|subcommand| is_command("acl", subcommand)) => {
            *reply = Value::Bulk(REDACTED.into());
        }
        Value::Array(replies) if matches!(args, [name] if is(name, "exec")) => {
            replies.iter_mut().for_each(redact_parameters);
        }
        _ if is_command("config", "get") => redact_parameters(reply),
        _ => {}
    }
}

fn redact_parameters(reply: &mut Value) {
    let redact = |name: &Value, value: &mut Value| {
        if name.as_bytes().is_some_and(is_secret_parameter) && value.as_bytes() != Some(b"") {
            *value = Value::Bulk(REDACTED.into());
        }
    };
    match reply {
        Value::Map(pairs) => pairs.iter_mut().for_each(|(name, value)| redact(name, value)),
        Value::Array(items) => {
            items.as_chunks_mut().0.iter_mut().for_each(|[name, value]| redact(name, value))
        }
        _ => {}
    }
}
