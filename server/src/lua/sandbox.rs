//! Installs the libraries, and replaces the parts of Lua's own that would let a script change shared
//! tables, load bytecode, crash the interpreter or behave differently from run to run.

use super::native::{Execution, Exit, Native, Outcome, Type, truncate, within_limit};
use super::stack::{GLOBALS, REGISTRY, Stack};
use super::{bit, json, library, msgpack, packing, redis};
use crate::access::Inputs;

/// Slots of the registry.
const PLAIN_NEXT: i32 = 1;
const FROZEN_NEXT: i32 = 2;
pub const JSON_ARRAY_MARKER: i32 = 3;

/// Lua matches patterns by recursion, one C frame for each of these.
const MAX_PATTERN_QUANTIFIERS: usize = 4000;
const READ_ONLY: Exit = Exit::Bare("Attempt to modify a readonly table");

pub type Functions = &'static [(&'static str, Native)];

const BASE: Functions = &[
    ("collectgarbage", collect_garbage),
    ("loadstring", load_string),
    ("next", read_through),
    ("pairs", pairs),
    ("rawget", read_through),
    ("rawset", refuse_frozen),
    ("setmetatable", refuse_frozen),
    ("unpack", unpack),
];
const STRING: Functions = &[
    ("find", find),
    ("gfind", limit_pattern),
    ("gmatch", limit_pattern),
    ("gsub", limit_pattern),
    ("match", limit_pattern),
    ("rep", repeat),
];
const LIBRARIES: [(&str, Functions); 9] = [
    ("bit", bit::FUNCTIONS),
    ("cjson", json::FUNCTIONS),
    ("cmsgpack", msgpack::FUNCTIONS),
    ("math", &[("random", random), ("randomseed", random_seed)]),
    ("os", &[("clock", clock)]),
    ("redis", redis::FUNCTIONS),
    ("string", STRING),
    ("struct", packing::FUNCTIONS),
    ("table", &[("insert", insert)]),
];
/// For the prelude alone.
const PRIVATE: Functions = &[
    ("add_json_options", json::add_options),
    ("use_json_options", json::use_options),
    ("keep_json_array_marker", keep_json_array_marker),
    ("register", library::register_function),
];

/// Prepares a new interpreter, and pushes the prelude's function that switches the globals.
pub fn install(lua: &mut Stack, execution: &mut Execution) {
    assert!(lua.compile(include_bytes!("prelude.lua"), c"@prelude"), "the prelude compiles");
    lua.push_wrapped("null", || lua.push_null());
    let own = lua.top();
    define(lua, own, PRIVATE);
    for name in ["next", "setmetatable"] {
        lua.push_bytes(name.as_bytes());
        lua.push_field(GLOBALS, name);
        lua.set(own);
    }
    lua.push_field(GLOBALS, "next");
    lua.set_item(REGISTRY, PLAIN_NEXT);
    define(lua, GLOBALS, BASE);
    lua.push_field(GLOBALS, "next");
    lua.set_item(REGISTRY, FROZEN_NEXT);
    for (name, push) in [("pcall", Stack::push_pcall as fn(&Stack)), ("xpcall", Stack::push_xpcall)] {
        lua.push_bytes(name.as_bytes());
        push(lua);
        lua.set(GLOBALS);
    }
    for (name, functions) in LIBRARIES {
        lua.push_bytes(name.as_bytes());
        if lua.push_field(GLOBALS, name) == Type::Nil {
            lua.pop(1);
            lua.push_table(0, functions.len());
        }
        define(lua, lua.top(), functions);
        lua.set(GLOBALS);
    }
    assert!(
        lua.call(execution, 1, 0),
        "the prelude failed: {:?}",
        lua.bytes(-1).map(String::from_utf8_lossy)
    );
}

fn define(lua: &Stack, table: i32, functions: Functions) {
    for &(name, native) in functions {
        lua.push_bytes(name.as_bytes());
        lua.push_field(table, name);
        lua.push_native(native);
        lua.set(table);
    }
}

fn keep_json_array_marker(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    lua.set_item(REGISTRY, JSON_ARRAY_MARKER);
    Ok(0)
}

/// If the first argument stands in for a shared table, pushes that table.
fn push_frozen_contents(lua: &Stack) -> bool {
    lua.kind(1) == Type::Table && lua.push_metafield(1, "__frozen")
}

fn read_through(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    if push_frozen_contents(lua) {
        lua.replace(1);
    }
    Err(Exit::Original)
}

fn refuse_frozen(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    Err(if push_frozen_contents(lua) { READ_ONLY } else { Exit::Original })
}

fn pairs(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    if lua.kind(1) != Type::Table {
        return Err(lua.wrong_type(1, Type::Table));
    }
    lua.push_item(REGISTRY, if push_frozen_contents(lua) { FROZEN_NEXT } else { PLAIN_NEXT });
    lua.push_copy(1);
    lua.push_nil();
    Ok(3)
}

/// Inserting far below 1 would shift two billion absent items in C, where no hook can stop it.
fn insert(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    if lua.top() == 3 && (truncate(lua.number(2)) as i32) < -1_000_000 {
        return Err(Exit::argument(2, "position out of bounds"));
    }
    refuse_frozen(lua, execution)
}

/// Lua's own check of the range overflows.
fn unpack(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    if lua.top() > 1 && lua.kind(1) == Type::Table {
        let (first, last) = (lua.int_or(2, 1)? as i32, lua.int_or(3, lua.len(1) as i64)? as i32);
        if i64::from(last) - i64::from(first) >= i64::from(i32::MAX) {
            return Err(Exit::message("too many results to unpack"));
        }
    }
    Err(Exit::Original)
}

/// A space in front makes Lua read bytecode as text, and so refuse it.
fn load_string(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    if lua.check_bytes(1)?.starts_with(b"\x1b") {
        lua.set_top(2);
        if lua.is_absent(2) {
            lua.push_copy(1);
            lua.replace(2);
        }
        lua.push_bytes(b" \x1b");
        lua.replace(1);
    }
    Err(Exit::Original)
}

fn collect_garbage(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    execution.host.record_inputs(Inputs::SERVER_STATE);
    execution.tuned_collector |= lua.bytes(1).is_some_and(|option| option.starts_with(b"s"));
    Err(Exit::Original)
}

fn find(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    if lua.truthy(4) { Err(Exit::Original) } else { limit_pattern(lua, execution) }
}

fn limit_pattern(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    let pattern = lua.bytes(2).filter(|pattern| pattern.len() > MAX_PATTERN_QUANTIFIERS).unwrap_or_default();
    let too_deep = pattern.iter().filter(|byte| b"?*+-".contains(byte)).count() > MAX_PATTERN_QUANTIFIERS;
    Err(if too_deep { Exit::message("pattern too complex") } else { Exit::Original })
}

/// Knows the size before it starts, so a result past the memory limit is refused at once.
fn repeat(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    let (text, times) = (lua.check_bytes(1)?, (lua.check_int(2)? as i32).max(0) as usize);
    within_limit(lua.memory().saturating_add(text.len().saturating_mul(times)))?;
    lua.push_bytes(&text.repeat(times));
    Ok(1)
}

fn clock(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    execution.host.record_inputs(Inputs::TIME);
    lua.push_number(execution.host.read_clock_micros() as f64 / 1e6);
    Ok(1)
}

/// POSIX's `lrand48`, so that a seed gives the numbers that it gives in Redis.
fn random(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    execution.host.record_inputs(Inputs::RANDOM);
    let state = execution.host.settings().random.unwrap_or_else(|| execution.host.seed());
    let state = state.wrapping_mul(0x5_DEEC_E66D).wrapping_add(0xB) & ((1 << 48) - 1);
    execution.host.settings().random = Some(state);
    let fraction = ((state >> 17) % i32::MAX as u64) as f64 / f64::from(i32::MAX);
    let (low, high) = match lua.top() {
        0 => {
            lua.push_number(fraction);
            return Ok(1);
        }
        1 => (1, lua.check_int(1)? as i32),
        2 => (lua.check_int(1)? as i32, lua.check_int(2)? as i32),
        _ => return Err(Exit::message("wrong number of arguments")),
    };
    if low > high {
        return Err(Exit::argument(lua.top(), "interval is empty"));
    }
    lua.push_number((fraction * f64::from(high.wrapping_sub(low).wrapping_add(1))).floor() + f64::from(low));
    Ok(1)
}

fn random_seed(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    execution.host.settings().random = Some(u64::from(lua.check_int(1)? as u32) << 16 | 0x330E);
    Ok(0)
}
