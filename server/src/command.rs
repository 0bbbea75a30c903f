//! A row of the command table: a command's arity, flags, key positions and handler.

use crate::engine::Context;
use crate::error::{CommandError, CommandResult};
use crate::parse::{is, keyword};
use crate::reply::Reply;

/// Runs a command. `args` leaves out the name, and the subcommand's name too.
/// An error replaces whatever the handler has written.
pub type Handler = fn(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult;

/// Redis's command flags, then our own.
pub mod flags {
    pub const WRITE: u32 = 1;
    pub const READONLY: u32 = 1 << 1;
    pub const DENYOOM: u32 = 1 << 2;
    pub const ADMIN: u32 = 1 << 3;
    pub const PUBSUB: u32 = 1 << 4;
    pub const NOSCRIPT: u32 = 1 << 5;
    pub const BLOCKING: u32 = 1 << 6;
    pub const LOADING: u32 = 1 << 7;
    pub const STALE: u32 = 1 << 8;
    pub const SKIP_MONITOR: u32 = 1 << 9;
    pub const SKIP_SLOWLOG: u32 = 1 << 10;
    pub const FAST: u32 = 1 << 11;
    pub const NO_AUTH: u32 = 1 << 12;
    pub const NO_MANDATORY_KEYS: u32 = 1 << 13;
    pub const NO_MULTI: u32 = 1 << 14;
    pub const ALLOW_BUSY: u32 = 1 << 15;
    pub const NO_ASYNC_LOADING: u32 = 1 << 16;
    /// The names of the flags above, in order.
    pub const NAMES: &str = "write readonly denyoom admin pubsub noscript blocking loading stale skip_monitor \
        skip_slowlog fast no_auth no_mandatory_keys no_multi allow_busy no_async_loading";

    /// Held back by CLIENT PAUSE WRITE although it is not a write itself.
    pub const MAY_WRITE: u32 = 1 << 21;
    /// Runs at once inside MULTI.
    pub const UNQUEUED: u32 = 1 << 17;
    /// Allowed while a RESP2 client is subscribed.
    pub const SUBSCRIBER: u32 = 1 << 18;
    /// Redis has it and this server does not.
    pub const UNIMPLEMENTED: u32 = 1 << 19;
    /// A test control, which fault rules, pauses, MONITOR and the journal ignore.
    pub const CONTROL: u32 = 1 << 20;
}

/// Where a command's keys are. Positions count the command's name as 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keys {
    None,
    /// First, last (negative counts from the end) and step.
    Range(usize, isize, usize),
    /// The position of a count, and the step between the keys that follow it.
    Counted(usize, usize),
    /// A destination, a count and that many keys.
    StoreCounted,
    Sort,
    /// A source, and from this index on an optional STORE or STOREDIST with its destination.
    GeoStore(usize),
    Streams,
}

impl Keys {
    pub const FIRST: Keys = Keys::Range(1, 1, 1);
    pub const FIRST_TWO: Keys = Keys::Range(1, 2, 1);
    pub const ALL: Keys = Keys::Range(1, -1, 1);

    /// The first key, if its index is fixed. This may name an argument of a script that has no keys.
    #[inline]
    pub fn guess_first_key<'a>(self, args: &[&'a [u8]]) -> Option<&'a [u8]> {
        match self {
            Keys::Range(index, ..) => args.get(index).copied(),
            Keys::Counted(count_index, _) => args.get(count_index + 1).copied(),
            _ => None,
        }
    }

    /// The keys among `args`, or `None` if the arguments are malformed.
    pub fn find<'a>(self, args: &[&'a [u8]]) -> Option<Vec<&'a [u8]>> {
        Some(self.find_indexes(args)?.into_iter().map(|index| args[index]).collect())
    }

    /// The indexes in `args` of the keys, or `None` if the arguments are malformed.
    pub fn find_indexes(self, args: &[&[u8]]) -> Option<Vec<usize>> {
        let list_range = |start: usize, end: usize, step: usize| {
            args.get(start..end).map(|_| (start..end).step_by(step).collect::<Vec<_>>())
        };
        match self {
            Keys::None => Some(Vec::new()),
            Keys::Range(first, last, step) => {
                let last = if last < 0 { args.len().checked_add_signed(last)? } else { last as usize };
                list_range(first, last + 1, step)
            }
            Keys::Counted(count_index, step) => {
                let length = parse_leading_count(args.get(count_index)?)?.checked_mul(step)?;
                list_range(count_index + 1, length.checked_add(count_index + 1)?, step)
            }
            Keys::StoreCounted => Some([vec![1], Keys::Counted(2, 1).find_indexes(args)?].concat()),
            Keys::Sort => {
                let store = args.get(2..)?.windows(2).rposition(|pair| is(pair[0], "store"));
                Some([1].into_iter().chain(store.map(|offset| offset + 3)).collect())
            }
            Keys::GeoStore(start) => {
                let store = args
                    .get(start..)?
                    .windows(2)
                    .rposition(|pair| is(pair[0], "store") || is(pair[0], "storedist"));
                Some([1].into_iter().chain(store.map(|offset| start + offset + 1)).collect())
            }
            Keys::Streams => {
                let mut index = 1;
                while !is(args.get(index)?, "streams") {
                    index += match &*keyword(args[index]) {
                        b"noack" => 1,
                        b"block" | b"count" | b"claim" => 2,
                        b"group" => 3,
                        _ => return None,
                    };
                }
                let length = Some(args.len() - index - 1).filter(|length| length.is_multiple_of(2))?;
                list_range(index + 1, index + 1 + length / 2, 1)
            }
        }
    }
}

/// When it only looks for keys, Redis reads the digits that a count starts with.
fn parse_leading_count(text: &[u8]) -> Option<usize> {
    let text = text.trim_ascii_start();
    let text = text.strip_prefix(b"+").unwrap_or(text);
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&text[..digits]).ok()?.parse().ok()
}

#[derive(Clone, Debug)]
pub struct Command {
    /// In lower case. A subcommand is named like `client|id`.
    pub name: &'static str,
    /// The argument count, name included; a negative one is a minimum.
    pub arity: i32,
    pub flags: u32,
    pub keys: Keys,
    pub handler: Handler,
    /// The rest is filled in when the table is assembled.
    pub index: usize,
    pub family: &'static str,
    pub name_arg_count: usize,
    pub subcommands: &'static [Command],
}

impl Command {
    pub const fn new(name: &'static str, arity: i32, flags: u32, keys: Keys, handler: Handler) -> Self {
        Command {
            name,
            arity,
            flags,
            keys,
            handler,
            index: 0,
            family: "",
            name_arg_count: 1,
            subcommands: &[],
        }
    }

    /// A Redis command that replies that it is not implemented.
    pub const fn unimplemented(name: &'static str) -> Self {
        Command::new(name, -1, flags::UNIMPLEMENTED, Keys::None, |cx, _, _| {
            Err(CommandError::not_implemented(&cx.command.format_name()))
        })
    }

    /// Whether the command has any of `flags`.
    #[inline]
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn accepts(&self, args: usize) -> bool {
        if self.arity < 0 { args >= self.arity.unsigned_abs() as usize } else { args == self.arity as usize }
    }

    /// The display name, such as `CLIENT ID`.
    pub fn format_name(&self) -> String {
        self.name.replace('|', " ").to_uppercase()
    }
}
