//! The `bit` library: operations on 32-bit integers.

use super::native::Outcome;
use super::sandbox::Functions;
use super::stack::Stack;

pub const FUNCTIONS: Functions = &[
    ("tobit", |lua, _| push(lua, bits(lua, 1)?)),
    ("bnot", |lua, _| push(lua, !bits(lua, 1)?)),
    ("bswap", |lua, _| push(lua, bits(lua, 1)?.swap_bytes())),
    ("band", |lua, _| fold(lua, |left, right| left & right)),
    ("bor", |lua, _| fold(lua, |left, right| left | right)),
    ("bxor", |lua, _| fold(lua, |left, right| left ^ right)),
    ("lshift", |lua, _| shift(lua, u32::wrapping_shl)),
    ("rshift", |lua, _| shift(lua, u32::wrapping_shr)),
    ("arshift", |lua, _| shift(lua, |value, by| (value as i32).wrapping_shr(by) as u32)),
    ("rol", |lua, _| shift(lua, u32::rotate_left)),
    ("ror", |lua, _| shift(lua, u32::rotate_right)),
    ("tohex", |lua, _| to_hex(lua)),
];

/// Adding 2^52 + 2^51 leaves the rounded number, modulo 2^32, in the low bits.
fn bits(lua: &Stack, index: i32) -> Outcome<u32> {
    Ok((lua.check_number(index)? + (3u64 << 51) as f64).to_bits() as u32)
}

fn push(lua: &Stack, value: u32) -> Outcome<i32> {
    lua.push_number((value as i32).into());
    Ok(1)
}

fn fold(lua: &Stack, combine: fn(u32, u32) -> u32) -> Outcome<i32> {
    let first = bits(lua, 1)?;
    push(lua, (2..=lua.top()).rev().try_fold(first, |all, index| Ok(combine(all, bits(lua, index)?)))?)
}

fn shift(lua: &Stack, shift: fn(u32, u32) -> u32) -> Outcome<i32> {
    push(lua, shift(bits(lua, 1)?, bits(lua, 2)?))
}

/// A negative number of digits asks for upper case.
fn to_hex(lua: &Stack) -> Outcome<i32> {
    let value = bits(lua, 1)?;
    let digits = if lua.top() < 2 { 8 } else { bits(lua, 2)? as i32 };
    let text = if digits < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    lua.push_bytes(&text.as_bytes()[8 - digits.unsigned_abs().min(8) as usize..]);
    Ok(1)
}
