//! The `struct` library, with the sizes and byte order of x86-64 on every machine.

use super::native::{Execution, Exit, Outcome, truncate, within_limit};
use super::sandbox::Functions;
use super::stack::Stack;
use crate::error::until_nul;

pub const FUNCTIONS: Functions = &[("pack", pack), ("size", size), ("unpack", unpack)];

const MAX_INTEGER_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// A string of the field's size, where 0 means that the size varies.
    Chars,
    /// A string that ends with a zero byte.
    Text,
}

struct Field {
    kind: Kind,
    size: usize,
    /// Bytes to skip first, for alignment.
    gap: usize,
}

struct Format<'a> {
    rest: &'a [u8],
    big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn of(lua: &'a Stack) -> Outcome<Self> {
        Ok(Format { rest: until_nul(lua.check_bytes(1)?), big_endian: false, alignment: 1 })
    }

    fn number_or(&mut self, default: usize) -> Outcome<usize> {
        let digits = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let Some(digits) = self.rest.split_off(..digits).filter(|_| digits > 0) else { return Ok(default) };
        let number = String::from_utf8_lossy(digits).parse::<i32>();
        number.map(|number| number as usize).map_err(|_| Exit::message("integral size overflow"))
    }

    /// The next field, which would start at `offset`.
    fn next(&mut self, offset: usize) -> Outcome<Option<Field>> {
        while let Some(&letter) = self.rest.split_off_first() {
            let integer = if letter.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            let (kind, size) = match letter {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.number_or(4)?),
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Chars, self.number_or(1)?),
                b's' => (Kind::Text, 0),
                _ => {
                    self.control(letter)?;
                    continue;
                }
            };
            if kind == integer && size > MAX_INTEGER_BYTES {
                return Err(Exit::message(format!(
                    "integral size {size} is larger than limit of {MAX_INTEGER_BYTES}"
                )));
            }
            let unit = if kind == Kind::Chars { 1 } else { size.clamp(1, self.alignment) };
            return Ok(Some(Field { kind, size, gap: (unit - (offset & (unit - 1))) & (unit - 1) }));
        }
        Ok(None)
    }

    fn control(&mut self, letter: u8) -> Outcome {
        match letter {
            b' ' => {}
            b'<' | b'>' => self.big_endian = letter == b'>',
            b'!' => match self.number_or(8)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => return Err(Exit::message(format!("alignment {other} is not a power of 2"))),
            },
            _ => return Err(Exit::argument(1, [&b"invalid format option '"[..], &[letter, b'\'']].concat())),
        }
        Ok(())
    }

    fn write(&self, value: u64, size: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(value.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(size));
        if self.big_endian {
            out[start..].reverse();
        }
    }

    fn read(&self, bytes: &[u8]) -> u64 {
        let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) }
    }
}

fn pack(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    let (mut format, out, mut argument) = (Format::of(lua)?, &mut execution.reply.bytes, 1);
    out.clear();
    // Redis reports a missing argument as nil.
    lua.push_nil();
    while let Some(Field { kind, size, gap }) = format.next(out.len())? {
        out.resize(out.len() + gap, 0);
        argument += i32::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => out.push(0),
            Kind::Float if size == 4 => {
                format.write((lua.check_number(argument)? as f32).to_bits().into(), 4, out)
            }
            Kind::Float => format.write(lua.check_number(argument)?.to_bits(), 8, out),
            Kind::Signed | Kind::Unsigned => {
                let number = lua.check_number(argument)?;
                let wraps_to_zero = number >= u64::MAX as f64;
                let bits = if number >= 0.0 { number as u64 } else { truncate(number) as u64 };
                format.write(if wraps_to_zero { 0 } else { bits }, size, out);
            }
            Kind::Chars | Kind::Text => {
                let text = lua.check_bytes(argument)?;
                let text = if size == 0 { Some(text) } else { text.get(..size) };
                out.extend_from_slice(text.ok_or_else(|| Exit::argument(argument + 1, "string too short"))?);
                out.extend((kind == Kind::Text).then_some(0));
            }
        }
        within_limit(out.len())?;
    }
    lua.push_bytes(out);
    Ok(1)
}

fn unpack(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    let (mut format, data) = (Format::of(lua)?, lua.check_bytes(2)?);
    let first = (lua.int_or(3, 1)? as usize).checked_sub(1);
    let mut index = first.ok_or_else(|| Exit::argument(3, "offset must be 1 or greater"))?;
    let base = lua.top();
    let slice = |index: usize, len: usize| {
        data.get(index..)
            .and_then(|rest| rest.get(..len))
            .ok_or_else(|| Exit::argument(2, "data string too short"))
    };
    slice(index, 0).map(drop).or_else(|short| if format.rest.is_empty() { Ok(()) } else { Err(short) })?;
    while let Some(Field { kind, mut size, gap }) = format.next(index)? {
        index += gap;
        let bytes = slice(index, size)?;
        lua.check_stack_space(2, "too many results")?;
        match kind {
            Kind::Padding => {}
            Kind::Unsigned => lua.push_number(format.read(bytes) as f64),
            Kind::Signed => {
                let unused = 64 - size.clamp(1, 8) * 8;
                lua.push_number(((format.read(bytes) << unused) as i64 >> unused) as f64);
            }
            Kind::Float if size == 4 => lua.push_number(f32::from_bits(format.read(bytes) as u32).into()),
            Kind::Float => lua.push_number(f64::from_bits(format.read(bytes))),
            Kind::Chars if size > 0 => lua.push_bytes(bytes),
            Kind::Chars => {
                if lua.top() == base || !lua.is_numeric(-1) {
                    return Err(Exit::message("format 'c0' needs a previous size"));
                }
                size = truncate(lua.number(-1)) as usize;
                lua.pop(1);
                lua.push_bytes(slice(index, size)?);
            }
            Kind::Text => {
                let text = until_nul(&data[index..]);
                size = text.len() + 1;
                slice(index, size).map_err(|_| Exit::message("unfinished string in data"))?;
                lua.push_bytes(text);
            }
        }
        index += size;
    }
    lua.push_number((index + 1) as i64 as f64);
    Ok(lua.top() - base)
}

fn size(lua: &Stack, _: &mut Execution) -> Outcome<i32> {
    let (mut format, mut total) = (Format::of(lua)?, 0);
    while let Some(field) = format.next(total)? {
        match field.kind {
            Kind::Text => return Err(Exit::argument(1, "option 's' has no fixed size")),
            Kind::Chars if field.size == 0 => return Err(Exit::argument(1, "option 'c0' has no fixed size")),
            _ => total += field.gap + field.size,
        }
    }
    lua.push_number(total as f64);
    Ok(1)
}
