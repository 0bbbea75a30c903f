//! The `redis` table of scripts.

use super::convert;
use super::native::{Execution, Exit, Outcome, Type, truncate};
use super::sandbox::Functions;
use super::stack::Stack;
use crate::commands;
use crate::error::until_nul;
use crate::float;
use crate::limits::MAX_SCRIPT_BYTES;

pub const FUNCTIONS: Functions = &[
    ("acl_check_cmd", acl_check_cmd),
    ("call", call),
    ("error_reply", error_reply),
    ("log", log),
    ("pcall", pcall),
    ("set_repl", set_repl),
    ("setresp", setresp),
    ("sha1hex", sha1hex),
    ("status_reply", status_reply),
];

/// Commands with up to this many arguments need no allocation.
const FEW_ARGUMENTS: usize = 12;
const BAD_REPLY_ARGUMENT: &str = "ERR wrong number or type of arguments";

/// Raises `{err = text}`.
pub fn throw(lua: &Stack, text: &str) -> Exit {
    push_error(lua, text.as_bytes());
    Exit::Thrown
}

pub fn push_error(lua: &Stack, text: &[u8]) {
    lua.push_wrapped("err", || lua.push_bytes(text));
}

pub fn sha1(bytes: &[u8]) -> String {
    sha1_smol::Sha1::from(bytes).digest().to_string()
}

/// Passes the native's arguments to `body` as a command.
fn with_command<T>(
    lua: &Stack,
    execution: &mut Execution,
    body: impl FnOnce(&[&[u8]], &mut Execution) -> T,
) -> Outcome<T> {
    let count = lua.top() as usize;
    if count == 0 {
        return Err(throw(lua, "ERR Please specify at least one argument for this redis lib call"));
    }
    let (mut few, mut many) = ([&[][..]; FEW_ARGUMENTS], Vec::new());
    let args = few.get_mut(..count).unwrap_or_else(|| {
        many.resize(count, &[][..]);
        &mut many
    });
    for (index, arg) in (1..).zip(args.iter_mut()) {
        // Lua's own conversion keeps only 14 digits.
        if lua.kind(index) == Type::Number {
            execution.reply.bytes.clear();
            write_argument(&mut execution.reply.bytes, lua.number(index));
            lua.push_bytes(&execution.reply.bytes);
            lua.replace(index);
        }
        let not_text = || throw(lua, "ERR Lua redis lib command arguments must be strings or integers");
        *arg = lua.bytes(index).ok_or_else(not_text)?;
    }
    Ok(body(args, execution))
}

fn write_argument(out: &mut Vec<u8>, number: f64) {
    if number == 0.0 { out.push(b'0') } else { float::write_double(out, number) }
}

fn call(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    with_command(lua, execution, |args, execution| {
        execution.reply.bytes.clear();
        execution.reply.max_bytes = Some(MAX_SCRIPT_BYTES.saturating_sub(lua.memory()));
        execution.host.call(args, execution.reply);
    })?;
    if std::mem::take(&mut execution.reply.has_overflowed) {
        return Err(Exit::OutOfMemory);
    }
    lua.set_top(0);
    convert::push_reply(lua, &mut &execution.reply.bytes[..])?;
    // A command can take far longer than an instruction, so a loop of them must not wait for the hook.
    execution.tick_after_command(lua);
    if execution.reply.bytes.starts_with(b"-") { Err(Exit::Thrown) } else { Ok(1) }
}

fn pcall(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    call(lua, execution).or_else(|exit| if matches!(exit, Exit::Thrown) { Ok(1) } else { Err(exit) })
}

fn acl_check_cmd(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    let is_permitted = with_command(lua, execution, |args, execution| match commands::resolve(args) {
        None => Err("ERR Invalid command passed to redis.acl_check_cmd()"),
        Some(command) if !command.accepts(args.len()) => {
            Err("ERR Wrong number of args for redis.acl_check_cmd()")
        }
        Some(command) => Ok(execution.host.is_permitted(command, args)),
    })?;
    lua.push_bool(is_permitted.map_err(|error| throw(lua, error))?);
    Ok(1)
}

fn get_sole_string(lua: &Stack) -> Option<&[u8]> {
    (lua.top() == 1 && lua.kind(1) == Type::String).then(|| lua.bytes(1))?
}

fn error_reply(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    let text = get_sole_string(lua).map_or(BAD_REPLY_ARGUMENT.as_bytes(), until_nul);
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let (code, mut message) = match text.iter().position(|&byte| byte == b' ') {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (&b"ERR"[..], text),
    };
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = message {
        message = rest;
    }
    push_error(lua, &[code, b" ", message].concat());
    Ok(1)
}

fn status_reply(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    match get_sole_string(lua) {
        Some(_) => lua.push_wrapped("ok", || lua.push_copy(1)),
        None => push_error(lua, BAD_REPLY_ARGUMENT.as_bytes()),
    }
    Ok(1)
}

fn sha1hex(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    if lua.top() != 1 {
        return Err(throw(lua, "ERR wrong number of arguments"));
    }
    lua.push_bytes(sha1(lua.bytes(1).unwrap_or_default()).as_bytes());
    Ok(1)
}

/// The engine keeps no log, so this only checks its arguments.
fn log(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    let problem = match truncate(lua.number(1)) {
        _ if lua.top() < 2 => "ERR redis.log() requires two arguments or more.",
        _ if !lua.is_numeric(1) => "ERR First argument must be a number (log level).",
        0..=3 => return Ok(0),
        _ => "ERR Invalid log level.",
    };
    Err(throw(lua, problem))
}

fn setresp(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    execution.reply.resp3 = match truncate(lua.number(1)) {
        _ if lua.top() != 1 => return Err(throw(lua, "ERR redis.setresp() requires one argument.")),
        version @ (2 | 3) => version == 3,
        _ => return Err(throw(lua, "ERR RESP version must be 2 or 3.")),
    };
    Ok(0)
}

/// There are no replicas, so this only checks its argument.
fn set_repl(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    let problem = match truncate(lua.number(1)) {
        _ if lua.top() != 1 => "ERR redis.set_repl() requires one argument.",
        0..=3 => return Ok(0),
        _ => "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
    };
    Err(throw(lua, problem))
}
