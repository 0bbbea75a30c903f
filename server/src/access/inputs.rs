//! What a command can depend on besides the contents of the keys that it names.

use crate::command::Command;
use crate::parse::{is, strict_int};
use crate::{CommandClass, CommandInfo};

bitflags::bitflags! {
    /// What a command's reply or effect depended on, besides the contents of its keys. A flag may be set
    /// needlessly, but is never missing.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Inputs: u16 {
        /// How long a TTL has left, as TTL and EXPIRE GT read it. Whether a key has a TTL is part of its contents.
        const TTL_VALUE = 1;
        /// The absolute time: TIME, `XADD *`, EXPIREAT, EXPIRETIME, `os.clock`. A relative TTL or timeout does not count.
        const TIME = 1 << 1;
        /// The idle time of a key, a consumer or a pending stream entry.
        const IDLE_TIME = 1 << 2;
        /// The iteration order of a hash, a set or the keyspace, or a value's encoding.
        const ORDER = 1 << 3;
        /// Keys that it does not name: KEYS, SCAN, DBSIZE, FLUSHDB, SORT with a pattern.
        const KEYSPACE = 1 << 4;
        /// How often a pending stream entry was delivered.
        const DELIVERY_COUNT = 1 << 5;
        /// The random number generator: SPOP, RANDOMKEY, `math.random`.
        const RANDOM = 1 << 6;
        /// Subscriptions: it published, subscribed, listed them, or sent a keyspace notification.
        const PUBSUB = 1 << 7;
        /// Which scripts and functions are loaded: EVALSHA, FCALL, SCRIPT and FUNCTION. EVAL only adds to them.
        const SCRIPT_CACHE = 1 << 8;
        /// The Lua variables of a function library, which clones share and no fingerprint covers.
        const LIBRARY_VARIABLES = 1 << 9;
        /// Statistics, client ids, names and the list of clients, which no fingerprint covers.
        const SERVER_STATE = 1 << 10;
        /// Anything at all, and it may have changed anything: CONFIG SET, CLIENT KILL, DOUBLE.
        const UNKNOWN = 1 << 11;
    }
}

/// The inputs of one call, without those of the commands that it runs.
///
/// `has_many_elements` says whether one of its keys held a hash, set or sorted set of more than one element.
pub(super) fn classify_call(
    command: &'static Command,
    args: &[&[u8]],
    reply: &[u8],
    has_many_elements: bool,
) -> Inputs {
    match CommandInfo(command).class() {
        CommandClass::Read | CommandClass::Write => {
            let if_many = if has_many_elements { classify_collection_call(command) } else { Inputs::empty() };
            if_many | classify_data_call(command, args, reply)
        }
        CommandClass::Script if command.name.starts_with("fcall") => {
            Inputs::SCRIPT_CACHE | Inputs::LIBRARY_VARIABLES
        }
        CommandClass::Script if command.name.starts_with("evalsha") => Inputs::SCRIPT_CACHE,
        CommandClass::Script | CommandClass::Transaction(_) => Inputs::empty(),
        CommandClass::ScriptManagement => Inputs::SCRIPT_CACHE,
        CommandClass::PubSub(_) => Inputs::PUBSUB,
        CommandClass::Connection | CommandClass::Introspection | CommandClass::Admin => match command.name {
            "ping" | "echo" | "select" | "auth" | "quit" | "reset" | "wait" | "waitaof" | "role"
            | "config|get" | "client|setname" | "client|setinfo" | "client|reply" | "client|no-evict"
            | "client|no-touch" => Inputs::empty(),
            name if name.starts_with("command") || name.ends_with("|help") => Inputs::empty(),
            "time" => Inputs::TIME,
            "hello" | "client|id" | "client|getname" | "client|info" | "client|list" => Inputs::SERVER_STATE,
            "info" => Inputs::SERVER_STATE | Inputs::KEYSPACE | Inputs::TIME | Inputs::TTL_VALUE,
            _ => Inputs::UNKNOWN,
        },
        CommandClass::Control | CommandClass::Unimplemented => Inputs::UNKNOWN,
    }
}

/// The inputs that matter only when a collection has several elements.
fn classify_collection_call(command: &Command) -> Inputs {
    match command.name {
        "spop" | "srandmember" | "hrandfield" | "zrandmember" => Inputs::RANDOM | Inputs::ORDER,
        "hgetall" | "hkeys" | "hvals" | "hscan" | "smembers" | "sscan" | "sinter" | "sunion" | "sdiff"
        | "zscan" | "sort" | "sort_ro" => Inputs::ORDER,
        _ => Inputs::empty(),
    }
}

fn classify_data_call(command: &Command, args: &[&[u8]], reply: &[u8]) -> Inputs {
    let has_option = |first_index: usize, options: &[&str]| {
        args.iter().skip(first_index).any(|arg| options.iter().any(|option| is(arg, option)))
    };
    let when = |condition: bool, inputs: Inputs| if condition { inputs } else { Inputs::empty() };
    // The replies -1 and -2 say that there is no TTL.
    let reports_ttl = || reply.windows(2).any(|pair| pair[0] == b':' && pair[1] != b'-');
    match command.name {
        "ttl" | "pttl" | "httl" | "hpttl" => when(reports_ttl(), Inputs::TTL_VALUE),
        "expiretime" | "pexpiretime" | "hexpiretime" | "hpexpiretime" => {
            when(reports_ttl(), Inputs::TTL_VALUE | Inputs::TIME)
        }
        "expire" | "pexpire" | "hexpire" | "hpexpire" => {
            when(has_option(3, &["gt", "lt"]), Inputs::TTL_VALUE)
        }
        "expireat" | "pexpireat" | "hexpireat" | "hpexpireat" => {
            Inputs::TIME | when(has_option(3, &["gt", "lt"]), Inputs::TTL_VALUE)
        }
        "set" | "getex" | "msetex" | "increx" | "hgetex" | "hsetex" => {
            when(has_option(2, &["exat", "pxat"]), Inputs::TIME)
        }
        "keys" | "scan" => Inputs::KEYSPACE | Inputs::ORDER,
        "randomkey" => Inputs::KEYSPACE | Inputs::ORDER | Inputs::RANDOM,
        "dbsize" | "flushdb" | "flushall" | "swapdb" => Inputs::KEYSPACE,
        "sort" | "sort_ro" => when(has_option(2, &["by", "get"]), Inputs::KEYSPACE),
        "restore" => Inputs::TIME,
        "dump" => {
            Inputs::ORDER | Inputs::TIME | Inputs::TTL_VALUE | Inputs::IDLE_TIME | Inputs::DELIVERY_COUNT
        }
        "object|encoding" | "memory|usage" => Inputs::ORDER,
        "object|idletime" | "object|freq" => Inputs::IDLE_TIME,
        "xadd" => when(has_option(2, &["*"]), Inputs::TIME),
        "xidmprecord" => Inputs::TIME,
        "xreadgroup" => when(has_option(1, &["claim"]), Inputs::IDLE_TIME | Inputs::DELIVERY_COUNT),
        "xpending" => when(args.len() > 3, Inputs::IDLE_TIME | Inputs::DELIVERY_COUNT),
        "xclaim" | "xautoclaim" => {
            when(args.get(4).and_then(|min_idle| strict_int(min_idle)) != Some(0), Inputs::IDLE_TIME)
                | when(has_option(5, &["time"]), Inputs::TIME)
        }
        "xinfo|consumers" => Inputs::IDLE_TIME,
        // Its counts of remembered idempotent IDs depend on the time.
        "xinfo|stream" => Inputs::TIME | when(args.len() > 3, Inputs::IDLE_TIME | Inputs::DELIVERY_COUNT),
        _ => Inputs::empty(),
    }
}
