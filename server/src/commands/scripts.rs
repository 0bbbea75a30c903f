//! EVAL and SCRIPT, and the part of the engine that a running script sees.

use std::sync::Arc;

use super::prelude::*;
use crate::engine::{NO_REPLICAS, OUT_OF_MEMORY};
use crate::lua::{Call, Flags, Host, Interpreter, Script, Settings};

pub const COMMANDS: &[Command] = &[
    Command::new(
        "eval",
        -3,
        NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | MAY_WRITE,
        Keys::Counted(2, 1),
        eval::<false>,
    ),
    Command::new(
        "eval_ro",
        -3,
        READONLY | NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS,
        Keys::Counted(2, 1),
        eval::<true>,
    ),
    Command::new(
        "evalsha",
        -3,
        NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | MAY_WRITE,
        Keys::Counted(2, 1),
        evalsha::<false>,
    ),
    Command::new(
        "evalsha_ro",
        -3,
        READONLY | NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS,
        Keys::Counted(2, 1),
        evalsha::<true>,
    ),
    Command::new("script|load", 3, NOSCRIPT | STALE, Keys::None, script_load),
    Command::new("script|exists", -3, NOSCRIPT, Keys::None, script_exists),
    Command::new("script|flush", -2, NOSCRIPT, Keys::None, script_flush),
    Command::new("script|kill", 2, NOSCRIPT | ALLOW_BUSY, Keys::None, kill::<false>),
    Command::new("script|debug", 3, NOSCRIPT, Keys::None, script_debug),
    Command::new("script|help", 2, LOADING | STALE, Keys::None, super::help),
];

const NO_SCRIPT: CommandError = CommandError::new("NOSCRIPT No matching script. Please use EVAL.");

impl Host for Context<'_> {
    fn call(&mut self, args: &[&[u8]], out: &mut Reply) {
        self.call_from_script(args, out);
    }

    fn is_permitted(&self, command: &'static Command, args: &[&[u8]]) -> bool {
        self.engine.get_user(self.client_id).is_none_or(|user| user.check_request(command, args).is_ok())
    }

    fn tick(&mut self, instruction_count: u32) -> Option<&'static str> {
        self.script_tick(instruction_count).then_some("ERR Script killed by user with SCRIPT KILL...")
    }

    fn mark_error_counted(&mut self) {
        self.engine.stats.error_counted = true;
    }

    fn settings(&mut self) -> &mut Settings {
        &mut self.engine.scripts.settings
    }

    fn seed(&mut self) -> u64 {
        self.fork_rng().next_u64()
    }

    fn read_clock_micros(&mut self) -> u64 {
        self.read_script_clock()
    }

    fn record_inputs(&mut self, inputs: crate::access::Inputs) {
        self.engine.record_inputs(inputs);
    }
}

/// Splits what follows `numkeys`.
pub fn split_keys<'a>(key_count: i64, rest: &'a [&'a [u8]]) -> CommandResult<Call<'a>> {
    let key_count = usize::try_from(key_count).map_err(|_| "ERR Number of keys can't be negative")?;
    let split =
        rest.split_at_checked(key_count).ok_or("ERR Number of keys can't be greater than number of args");
    Ok(split.map(|(keys, args)| Call { keys, args })?)
}

/// Whether a script with these flags runs read-only, when called by a `_RO` command or not.
pub fn is_read_only(
    cx: &mut Context,
    flags: Option<Flags>,
    by_read_only_command: bool,
) -> CommandResult<bool> {
    cx.start_script_routing(flags)?;
    match flags.map(Flags::may_write) {
        Some(true) if by_read_only_command => {
            Err("ERR Can not execute a script with write flag using *_ro command.".into())
        }
        Some(true) if cx.engine.is_read_only => {
            Err("READONLY Can not run script with write flag on readonly replica".into())
        }
        Some(true) if cx.config().needs_replicas => Err(NO_REPLICAS),
        Some(true) if cx.engine.is_out_of_memory() && !flags.is_some_and(Flags::allows_oom) => {
            Err(OUT_OF_MEMORY)
        }
        Some(may_write) => Ok(!may_write),
        None => Ok(by_read_only_command),
    }
}

fn run<const READ_ONLY: bool>(
    lua: &mut Interpreter,
    cx: &mut Context,
    script: &Arc<Script>,
    call: Call,
    out: &mut Reply,
) -> CommandResult {
    let read_only = is_read_only(cx, script.flags, READ_ONLY)?;
    cx.run_script(None, read_only, |cx| {
        cx.apply_script_flags(script.flags);
        lua.eval(cx, script, call, out)
    })
}

fn eval<const READ_ONLY: bool>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let call = split_keys(parse::int(args[1])?, &args[2..])?;
    Interpreter::with(cx, |lua, cx| {
        let script = lua.compile(args[0])?;
        cx.engine.scripts.add(&script, false);
        run::<READ_ONLY>(lua, cx, &script, call, out)
    })
}

fn evalsha<const READ_ONLY: bool>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let mut sha: [u8; 40] = args[0].try_into().map_err(|_| NO_SCRIPT)?;
    sha.make_ascii_lowercase();
    let call = split_keys(parse::int(args[1])?, &args[2..])?;
    let script = cx.engine.scripts.get_for_execution(&sha).ok_or(NO_SCRIPT)?.clone();
    Interpreter::with(cx, |lua, cx| run::<READ_ONLY>(lua, cx, &script, call, out))
}

fn script_load(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let script = Interpreter::with(cx, |lua, _| lua.compile(args[0]))?;
    cx.engine.scripts.add(&script, true);
    out.bulk(&script.sha);
    Ok(())
}

fn script_exists(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.array(args.len());
    args.iter().for_each(|sha| out.flag(cx.engine.scripts.contains(sha)));
    Ok(())
}

pub fn is_flush_mode(args: &[&[u8]]) -> bool {
    matches!(args, []) || matches!(args, [mode] if is(mode, "sync") || is(mode, "async"))
}

fn script_flush(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if !is_flush_mode(args) {
        return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
    }
    cx.engine.scripts.flush_scripts();
    out.ok();
    Ok(())
}

/// SCRIPT KILL, or FUNCTION KILL.
pub fn kill<const FUNCTION: bool>(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let script = cx.engine.running_script.as_mut().ok_or("NOTBUSY No scripts in execution right now.")?;
    if script.wrote {
        return Err("UNKILLABLE Sorry the script already executed write commands against the dataset. You can \
            either wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command."
            .into());
    }
    if script.function_call.is_some() != FUNCTION {
        return Err(script.busy_error());
    }
    script.killed = true;
    out.ok();
    Ok(())
}

fn script_debug(_: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    match &*keyword(args[0]) {
        b"no" => out.ok(),
        b"yes" | b"sync" => return Err(CommandError::not_implemented("the Lua debugger")),
        _ => return Err("ERR Use SCRIPT DEBUG YES/SYNC/NO".into()),
    }
    Ok(())
}
