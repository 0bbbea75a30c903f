//! The `cmsgpack` library. As in Redis, it knows neither the bin nor the ext formats.

use super::native::{Execution, Exit, Outcome, Type, truncate, within_limit};
use super::sandbox::Functions;
use super::stack::Stack;
use crate::limits::MAX_SCRIPT_NESTING;

pub const FUNCTIONS: Functions = &[
    ("pack", pack),
    ("unpack", |lua, _| unpack(lua, 0, 0)),
    ("unpack_one", |lua, _| unpack(lua, 1, lua.int_or(2, 0)?)),
    ("unpack_limit", |lua, _| unpack(lua, lua.check_int(2)?, lua.int_or(3, 0)?)),
];

/// Tables nested deeper are packed as nil.
const MAX_PACK_DEPTH: usize = 16;
const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const FLOAT: u8 = 0xca;
const DOUBLE: u8 = 0xcb;
/// The first of four markers each, for 1, 2, 4 and 8 bytes.
const UNSIGNED: u8 = 0xcc;
const SIGNED: u8 = 0xd0;
/// For each kind: the marker that holds a short length itself, and the one before a 16-bit length.
const STRING: (u8, u8) = (0xa0, 0xda);
const ARRAY: (u8, u8) = (0x90, 0xdc);
const MAP: (u8, u8) = (0x80, 0xde);

fn pack(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    if lua.top() == 0 {
        return Err(Exit::argument(0, "MessagePack pack needs input."));
    }
    let out = &mut execution.reply.bytes;
    out.clear();
    (1..=lua.top()).try_for_each(|index| write(lua, index, 0, out))?;
    lua.push_bytes(out);
    Ok(1)
}

fn write(lua: &Stack, index: i32, depth: usize, out: &mut Vec<u8>) -> Outcome {
    match lua.kind(index) {
        Type::Boolean => out.push(if lua.truthy(index) { TRUE } else { FALSE }),
        Type::Number => write_number(lua.number(index), out),
        Type::String => {
            let text = lua.bytes(index).unwrap_or_default();
            write_length(STRING, text.len(), out);
            out.extend_from_slice(text);
        }
        Type::Table if depth < MAX_PACK_DEPTH => write_table(lua, index, depth + 1, out)?,
        _ => out.push(NIL),
    }
    within_limit(out.len())
}

fn write_marked(marker: u8, value: u64, width: usize, out: &mut Vec<u8>) {
    out.push(marker);
    out.extend_from_slice(&value.to_be_bytes()[8 - width..]);
}

fn write_length(kind @ (short, long): (u8, u8), len: usize, out: &mut Vec<u8>) {
    match len {
        ..16 => out.push(short | len as u8),
        16..32 if kind == STRING => out.push(short | len as u8),
        32..0x100 if kind == STRING => write_marked(long - 1, len as u64, 1, out),
        16..0x1_0000 => write_marked(long, len as u64, 2, out),
        _ => write_marked(long + 1, len as u64, 4, out),
    }
}

fn write_number(number: f64, out: &mut Vec<u8>) {
    let whole = truncate(number);
    if whole as f64 != number && f64::from(number as f32) == number {
        write_marked(FLOAT, (number as f32).to_bits().into(), 4, out);
    } else if whole as f64 != number {
        write_marked(DOUBLE, number.to_bits(), 8, out);
    } else if (-32..128).contains(&whole) {
        out.push(whole as u8);
    } else {
        let (first, bits) = if whole < 0 {
            (SIGNED, 65 - whole.leading_ones())
        } else {
            (UNSIGNED, 64 - whole.leading_zeros())
        };
        let width = bits.div_ceil(8).next_power_of_two();
        write_marked(first + width.ilog2() as u8, whole as u64, width as usize, out);
    }
}

fn write_table(lua: &Stack, table: i32, depth: usize, out: &mut Vec<u8>) -> Outcome {
    lua.check_stack_space(4, "in function mp_encode_lua_table")?;
    let (mut len, mut highest) = (0, Some(0));
    lua.for_each_pair(table, |key, _| {
        let index = if lua.kind(key) == Type::Number { lua.number(key) } else { 0.0 };
        len += 1;
        highest = highest.filter(|_| index >= 1.0 && index.fract() == 0.0).map(|old| old.max(index as usize));
        Ok(())
    })?;
    if highest != Some(len) {
        write_length(MAP, len, out);
        return lua.for_each_pair(table, |key, value| {
            write(lua, key, depth, out)?;
            write(lua, value, depth, out)
        });
    }
    write_length(ARRAY, len, out);
    for index in 1..=len {
        lua.push_item(table, index as i32);
        write(lua, lua.top(), depth, out)?;
        lua.pop(1);
    }
    Ok(())
}

/// With no limit and no offset, returns all values. Otherwise the next offset comes first.
fn unpack(lua: &Stack, limit: i64, offset: i64) -> Outcome<i32> {
    let (input, limit, offset) = (lua.check_bytes(1)?, limit as i32, offset as i32);
    let (len, all) = (input.len(), limit == 0 && offset == 0);
    if limit < 0 || offset < 0 {
        return Err(Exit::message(format!(
            "Invalid request to unpack with offset of {offset} and limit of {len}."
        )));
    }
    let beyond = || Exit::message(format!("Start offset {offset} greater than input length {len}."));
    let mut reader = Reader { lua, rest: input.get(offset as usize..).ok_or_else(beyond)? };
    lua.set_top(1);
    lua.push_nil();
    let mut count = 0;
    while !reader.rest.is_empty() && (all || count < limit) {
        reader.value(0)?;
        count += 1;
    }
    lua.push_number(if reader.rest.is_empty() { -1.0 } else { (len - reader.rest.len()) as f64 });
    lua.replace(2);
    Ok(count + i32::from(!all))
}

struct Reader<'a> {
    lua: &'a Stack,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: u64) -> Outcome<&'a [u8]> {
        self.rest.split_off(..len as usize).ok_or_else(|| Exit::message("Missing bytes in input."))
    }

    fn unsigned(&mut self, width: u64) -> Outcome<u64> {
        Ok(self.take(width)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn value(&mut self, depth: usize) -> Outcome {
        let (lua, marker) = (self.lua, self.take(1)?[0]);
        lua.check_stack_space(2, "too many return values at once; use unpack_one or unpack_limit instead.")?;
        match marker {
            ..0x80 | 0xe0.. => lua.push_number((marker as i8).into()),
            NIL => lua.push_nil(),
            FALSE | TRUE => lua.push_bool(marker == TRUE),
            FLOAT => lua.push_number(f32::from_bits(self.unsigned(4)? as u32).into()),
            DOUBLE => lua.push_number(f64::from_bits(self.unsigned(8)?)),
            UNSIGNED..SIGNED => lua.push_number(self.unsigned(1 << (marker - UNSIGNED))? as i64 as f64),
            SIGNED..=0xd3 => {
                let width = 1 << (marker - SIGNED);
                let unused = 64 - width * 8;
                lua.push_number(((self.unsigned(width)? << unused) as i64 >> unused) as f64);
            }
            0xa0..=0xbf => lua.push_bytes(self.take((marker & 0x1f).into())?),
            0xd9..=0xdb => {
                let len = self.unsigned(1 << (marker - 0xd9))?;
                lua.push_bytes(self.take(len)?);
            }
            0x80..=0x9f => self.table((marker & 0xf).into(), marker >= ARRAY.0, depth + 1)?,
            0xdc..=0xdf => {
                let len = self.unsigned(2 << (marker & 1))?;
                self.table(len, marker < MAP.1, depth + 1)?;
            }
            _ => return Err(Exit::message("Bad data format in input.")),
        }
        within_limit(lua.memory())
    }

    fn table(&mut self, len: u64, is_array: bool, depth: usize) -> Outcome {
        let lua = self.lua;
        if depth > MAX_SCRIPT_NESTING {
            return Err(Exit::message("stack overflow (in function mp_decode_to_lua_array)"));
        }
        lua.push_table(0, 0);
        for index in 1..=len {
            if is_array {
                lua.push_number(index as f64)
            } else {
                self.value(depth)?
            }
            self.value(depth)?;
            match lua.kind(-2) {
                Type::Nil => return Err(Exit::Bare("table index is nil")),
                Type::Number if lua.number(-2).is_nan() => return Err(Exit::Bare("table index is NaN")),
                _ => lua.set(-3),
            }
        }
        Ok(())
    }
}
