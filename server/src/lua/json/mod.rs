//! The `cjson` library.

mod decode;
mod encode;

use std::ops::RangeInclusive;

use super::native::{Execution, Exit, Outcome, Type};
use super::sandbox::Functions;
use super::stack::Stack;

pub const FUNCTIONS: Functions = &[
    ("decode", |lua, execution| decode::decode(lua, check_sole_argument(lua, execution)?)),
    ("encode", |lua, execution| {
        encode::encode(lua, check_sole_argument(lua, execution)?, &mut execution.reply.bytes)
    }),
    ("decode_array_with_array_mt", |lua, execution| {
        switch(lua, &mut options(lua, execution, 1)?.mark_arrays)
    }),
    ("decode_invalid_numbers", |lua, execution| {
        switch(lua, &mut options(lua, execution, 1)?.decode_invalid_numbers)
    }),
    ("decode_max_depth", |lua, execution| {
        integer(lua, 1, &mut options(lua, execution, 1)?.decode_depth, 1..=i32::MAX)
    }),
    ("encode_invalid_numbers", encode_invalid_numbers),
    ("encode_keep_buffer", |lua, execution| switch(lua, &mut options(lua, execution, 1)?.keep_buffer)),
    ("encode_max_depth", |lua, execution| {
        integer(lua, 1, &mut options(lua, execution, 1)?.encode_depth, 1..=i32::MAX)
    }),
    ("encode_number_precision", |lua, execution| {
        integer(lua, 1, &mut options(lua, execution, 1)?.precision, 1..=14)
    }),
    ("encode_sparse_array", encode_sparse_array),
];

/// The letter after a backslash, and the byte that it stands for.
const ESCAPES: [(u8, u8); 8] = [
    (b'"', b'"'),
    (b'\\', b'\\'),
    (b'/', b'/'),
    (b'b', 8),
    (b'f', 12),
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
];

/// The options of this many modules from `cjson.new` are kept; a further one replaces the oldest.
const MAX_MODULES: usize = 64;

#[derive(Clone, Copy, Hash)]
pub struct Options {
    decode_depth: i32,
    encode_depth: i32,
    precision: i32,
    /// An array is too sparse if it is longer than both `sparse_safe` and this many times its items.
    sparse_ratio: i32,
    sparse_safe: i32,
    sparse_as_object: bool,
    decode_invalid_numbers: bool,
    /// What NaN and the infinities become. `None` makes them an error.
    encode_invalid_numbers: Option<InvalidNumbers>,
    mark_arrays: bool,
    keep_buffer: bool,
}

#[derive(Clone, Copy, Hash)]
enum InvalidNumbers {
    Spelled,
    Null,
}

const DEFAULTS: Options = Options {
    decode_depth: 1000,
    encode_depth: 1000,
    precision: 14,
    sparse_ratio: 2,
    sparse_safe: 10,
    sparse_as_object: false,
    decode_invalid_numbers: true,
    encode_invalid_numbers: None,
    mark_arrays: false,
    keep_buffer: true,
};

/// The options of `cjson`, and of each module made by `cjson.new`.
#[derive(Clone, Default, Hash)]
pub struct Modules {
    options: Vec<Options>,
    made: usize,
}

impl Modules {
    fn options_mut(&mut self, module: usize) -> &mut Options {
        self.options.resize(self.options.len().max(module + 1), DEFAULTS);
        &mut self.options[module]
    }
}

/// Returns the number of a fresh set of options.
pub fn add_options(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    let modules = &mut execution.host.settings().json;
    modules.made = modules.made % MAX_MODULES + 1;
    *modules.options_mut(modules.made) = DEFAULTS;
    lua.push_number(modules.made as f64);
    Ok(1)
}

pub fn use_options(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    execution.json_module = lua.number(1) as usize;
    Ok(0)
}

fn check_sole_argument(lua: &Stack, execution: &mut Execution) -> Outcome<Options> {
    if lua.top() != 1 {
        return Err(Exit::argument(1, "expected 1 argument"));
    }
    Ok(*execution.host.settings().json.options.get(execution.json_module).unwrap_or(&DEFAULTS))
}

fn options<'a>(lua: &Stack, execution: &'a mut Execution, arguments: i32) -> Outcome<&'a mut Options> {
    if lua.top() > arguments {
        return Err(Exit::argument(arguments + 1, "found too many arguments"));
    }
    lua.set_top(arguments);
    Ok(execution.host.settings().json.options_mut(execution.json_module))
}

/// Sets an option from an argument, if that is given, and pushes its value.
fn integer(lua: &Stack, index: i32, option: &mut i32, range: RangeInclusive<i32>) -> Outcome<i32> {
    let value = lua.int_or(index, (*option).into())? as i32;
    if !range.contains(&value) {
        return Err(Exit::argument(
            1,
            format!("expected integer between {} and {}", range.start(), range.end()),
        ));
    }
    *option = value;
    lua.push_number(value.into());
    Ok(1)
}

/// As `integer`, for a first argument that is a boolean, "on" or "off".
fn switch(lua: &Stack, option: &mut bool) -> Outcome<i32> {
    *option = match lua.kind(1) {
        Type::Nil => *option,
        Type::Boolean => lua.truthy(1),
        _ => match lua.check_bytes(1)? {
            token @ (b"on" | b"off") => token == b"on",
            other => {
                return Err(Exit::argument(
                    1,
                    format!("invalid option '{}'", String::from_utf8_lossy(other)),
                ));
            }
        },
    };
    lua.push_bool(*option);
    Ok(1)
}

fn encode_invalid_numbers(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    let option = &mut options(lua, execution, 1)?.encode_invalid_numbers;
    if lua.bytes(1) == Some(b"null") || lua.is_absent(1) && matches!(option, Some(InvalidNumbers::Null)) {
        *option = Some(InvalidNumbers::Null);
        lua.push_bytes(b"null");
    } else {
        let mut allowed = option.is_some();
        switch(lua, &mut allowed)?;
        *option = allowed.then_some(InvalidNumbers::Spelled);
    }
    Ok(1)
}

fn encode_sparse_array(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    let options = options(lua, execution, 3)?;
    switch(lua, &mut options.sparse_as_object)?;
    integer(lua, 2, &mut options.sparse_ratio, 0..=i32::MAX)?;
    integer(lua, 3, &mut options.sparse_safe, 0..=i32::MAX)?;
    Ok(3)
}
