//! Strings as arrays of bits and of small integers.

use std::ops::Range;

use super::prelude::*;
use super::strings::clamped_range;
use crate::types::Edit;

pub const COMMANDS: &[Command] = &[
    Command::new("getbit", 3, READONLY | FAST, Keys::FIRST, getbit),
    Command::new("setbit", 4, WRITE | DENYOOM, Keys::FIRST, setbit),
    Command::new("bitcount", -2, READONLY, Keys::FIRST, bitcount),
    Command::new("bitpos", -3, READONLY, Keys::FIRST, bitpos),
    Command::new("bitop", -4, WRITE | DENYOOM, Keys::Range(2, -1, 1), bitop),
    Command::new("bitfield", -2, WRITE | DENYOOM, Keys::FIRST, bitfield),
    Command::new("bitfield_ro", -2, READONLY | FAST, Keys::FIRST, bitfield),
];

/// With a `width`, an offset such as `#2` counts fields of that many bits.
fn parse_offset(cx: &Context, text: &[u8], width: Option<u32>) -> CommandResult<usize> {
    let (text, scale) = match (text.strip_prefix(b"#"), width) {
        (Some(text), Some(width)) => (text, width.into()),
        _ => (text, 1),
    };
    let offset = parse::strict_int(text).and_then(|offset| usize::try_from(offset.checked_mul(scale)?).ok());
    let offset = offset.filter(|offset| offset / 8 < cx.config().max_bulk_bytes);
    offset.ok_or("ERR bit offset is not an integer or out of range".into())
}

fn bit(bytes: &[u8], index: usize) -> bool {
    bytes.get(index / 8).is_some_and(|byte| byte & (0x80 >> (index % 8)) != 0)
}

fn set_bit(bytes: &mut [u8], index: usize, on: bool) {
    let mask = 0x80 >> (index % 8);
    bytes[index / 8] = if on { bytes[index / 8] | mask } else { bytes[index / 8] & !mask };
}

/// The string at `key`, long enough to hold bit `last`, and whether it had to grow.
fn grow_to_bit<'a>(cx: &'a mut Context, key: &[u8], last: usize) -> CommandResult<(&'a mut [u8], bool)> {
    let bytes = cx.get_or_create::<Vec<u8>>(key)?;
    let grows = bytes.len() <= last / 8;
    if grows {
        bytes.resize(last / 8 + 1, 0);
    }
    Ok((bytes, grows))
}

fn getbit(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let index = parse_offset(cx, args[1], None)?;
    out.flag(bit(cx.get(args[0])?.unwrap_or_default(), index));
    Ok(())
}

fn setbit(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let index = parse_offset(cx, args[1], None)?;
    let on = parse::int_in(args[2], 0..=1).map_err(|_| "ERR bit is not an integer or out of range")? == 1;
    let (bytes, grew) = grow_to_bit(cx, args[0], index)?;
    let was = bit(bytes, index);
    set_bit(bytes, index, on);
    if grew || was != on {
        cx.mark_modified(args[0], Class::String, "setbit");
    }
    out.flag(was);
    Ok(())
}

/// The `start [end [BYTE|BIT]]` of BITCOUNT and BITPOS.
struct BitRange {
    start: i64,
    end: i64,
    unit_bits: usize,
}

impl BitRange {
    fn unit(token: Option<&&[u8]>) -> CommandResult<usize> {
        match token {
            Some(token) if is(token, "bit") => Ok(1),
            Some(token) if !is(token, "byte") => Err(SYNTAX),
            _ => Ok(8),
        }
    }

    /// The bits before the first whole byte, the whole bytes, and the bits after them.
    fn split(&self, len: usize) -> [Range<usize>; 3] {
        let units = clamped_range(self.start, self.end, len * 8 / self.unit_bits);
        let (start, end) = (units.start * self.unit_bits, units.end * self.unit_bits);
        let first = start.next_multiple_of(8).min(end);
        let last = (end / 8 * 8).max(first);
        [start..first, first / 8..last / 8, last..end]
    }
}

fn bitcount(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let span = match args.len() {
        1 => BitRange { start: 0, end: -1, unit_bits: 8 },
        3 | 4 => BitRange {
            start: parse::int(args[1])?,
            end: parse::int(args[2])?,
            unit_bits: BitRange::unit(args.get(3))?,
        },
        _ => return Err(SYNTAX),
    };
    let bytes =
        cx.get::<[u8]>(args[0])?.filter(|_| !(span.end < span.start && span.start < 0)).unwrap_or_default();
    let [before, whole, after] = span.split(bytes.len());
    out.count(
        before.chain(after).filter(|&index| bit(bytes, index)).count()
            + simd_popcnt::popcnt(&bytes[whole]) as usize,
    );
    Ok(())
}

fn bitpos(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let expected = match parse::int(args[1])? {
        expected @ 0..=1 => expected == 1,
        _ => return Err("ERR The bit argument must be 1 or 0.".into()),
    };
    if args.len() > 5 {
        return Err(SYNTAX);
    }
    let number = |index: usize, default| args.get(index).map_or(Ok(default), |text| parse::int(text));
    let span =
        BitRange { start: number(2, 0)?, unit_bits: BitRange::unit(args.get(4))?, end: number(3, -1)? };
    let Some(bytes) = cx.get::<[u8]>(args[0])? else {
        out.int(-i64::from(expected));
        return Ok(());
    };
    let [before, whole, after] = span.split(bytes.len());
    let blank = [if expected { 0 } else { 0xff }; 32];
    let skipped =
        bytes[whole.clone()].as_chunks().0.iter().take_while(|&&chunk| chunk == blank).count() * blank.len();
    let mut bits = before.clone().chain((whole.start + skipped) * 8..whole.end * 8).chain(after.clone());
    // With no end given, a string goes on with zeros.
    let past_end = Some(after.end).filter(|&end| !expected && args.len() < 4 && before.start < end);
    out.int(bits.find(|&index| bit(bytes, index) == expected).or(past_end).map_or(-1, |index| index as i64));
    Ok(())
}

fn bitop(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (operation, keys) = (keyword(args[0]), &args[2..]);
    match &*operation {
        b"not" if keys.len() > 1 => {
            return Err("ERR BITOP NOT must be called with a single source key.".into());
        }
        b"diff" | b"diff1" | b"andor" if keys.len() < 2 => {
            let name = operation.to_ascii_uppercase();
            return Err(CommandError::with_argument(
                "ERR BITOP ",
                &name,
                " must be called with at least two source keys.",
            ));
        }
        b"and" | b"or" | b"xor" | b"not" | b"diff" | b"diff1" | b"andor" | b"one" => {}
        _ => return Err(SYNTAX),
    }
    keys.iter().try_for_each(|key| cx.get::<[u8]>(key).map(drop))?;
    let sources: Vec<&[u8]> =
        keys.iter().map(|key| cx.peek(key).ok().flatten().unwrap_or_default()).collect();
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let (first, others) = (&sources[..1], &sources[1..]);
    let padded_first = || [sources[0], &vec![0; len - sources[0].len()]].concat();
    let any_other = || fold(vec![0; len], others, |a, b| a | b);
    let result = match &*operation {
        b"and" => fold(padded_first(), others, |a, b| a & b),
        b"or" => fold(padded_first(), others, |a, b| a | b),
        b"xor" => fold(padded_first(), others, |a, b| a ^ b),
        b"not" => sources[0].iter().map(|byte| !byte).collect(),
        b"diff" => fold(any_other(), first, |any, first| first & !any),
        b"diff1" => fold(any_other(), first, |any, first| !first & any),
        b"andor" => fold(any_other(), first, |any, first| first & any),
        _ => {
            let (mut seen, mut again) = (vec![0; len], vec![0; len]);
            for source in &sources {
                for ((seen, again), byte) in seen.iter_mut().zip(&mut again).zip(*source) {
                    (*again, *seen) = (*again | (*seen & byte), *seen | byte);
                }
            }
            fold(seen, &[&again], |seen, again| seen & !again)
        }
    };
    if len == 0 {
        cx.delete(args[1]);
    } else {
        cx.store(args[1], result.wrap(), Class::String, "set");
    }
    out.count(len);
    Ok(())
}

/// Combines each source into `result` byte by byte. A short source goes on with zeros.
fn fold(mut result: Vec<u8>, sources: &[&[u8]], combine: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    for source in sources {
        let (shared, rest) = result.split_at_mut(source.len());
        shared.iter_mut().zip(*source).for_each(|(byte, &other)| *byte = combine(*byte, other));
        rest.iter_mut().for_each(|byte| *byte = combine(*byte, 0));
    }
    result
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Get,
    Set(i64),
    Add(i64),
}

struct Field {
    bits: Range<usize>,
    signed: bool,
    access: Access,
    overflow: Overflow,
}

impl Field {
    fn wrap(&self, number: i128) -> i64 {
        let spare = 128 - self.bits.len();
        (if self.signed { number << spare >> spare } else { ((number as u128) << spare >> spare) as i128 })
            as i64
    }

    fn read(&self, bytes: &[u8]) -> i64 {
        self.wrap(self.bits.clone().fold(0, |number, index| number << 1 | i128::from(bit(bytes, index))))
    }

    /// The value to store, or `None` if it does not fit and must fail.
    fn fit(&self, number: i128) -> Option<i64> {
        let size = 1i128 << self.bits.len();
        let (min, max) = if self.signed { (-size / 2, size / 2 - 1) } else { (0, size - 1) };
        match self.overflow {
            // Redis's own distance to the top overflows there.
            Overflow::Saturate
                if matches!(self.access, Access::Set(_))
                    && size < 1 << 64
                    && max - number > i64::MAX.into() =>
            {
                Some(max as i64)
            }
            Overflow::Saturate => Some(number.clamp(min, max) as i64),
            Overflow::Fail if number < min || number > max => None,
            _ => Some(self.wrap(number)),
        }
    }

    /// Returns the reply, and whether the field changed.
    fn apply(&self, bytes: &mut [u8]) -> Option<(i64, bool)> {
        let old = self.read(bytes);
        let new = match self.access {
            Access::Get => return Some((old, false)),
            Access::Set(number) if self.signed => self.fit(number.into())?,
            Access::Set(number) => self.fit((number as u64).into())?,
            Access::Add(amount) => self.fit(i128::from(old) + i128::from(amount))?,
        };
        self.bits
            .clone()
            .rev()
            .enumerate()
            .for_each(|(shift, index)| set_bit(bytes, index, new >> shift & 1 == 1));
        Some((if let Access::Set(_) = self.access { old } else { new }, old != new))
    }
}

fn parse_fields(cx: &Context, args: &[&[u8]]) -> CommandResult<Vec<Field>> {
    const BAD_TYPE: &str =
        "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.";
    let (mut options, mut overflow, mut fields) = (Options(args), Overflow::Wrap, Vec::new());
    while let Some(option) = options.next() {
        let verb = keyword(option);
        let count = match &*verb {
            b"get" => 2,
            b"set" | b"incrby" => 3,
            b"overflow" => {
                overflow = match &*keyword(options.value()?) {
                    b"wrap" => Overflow::Wrap,
                    b"sat" => Overflow::Saturate,
                    b"fail" => Overflow::Fail,
                    _ => return Err("ERR Invalid OVERFLOW type specified".into()),
                };
                continue;
            }
            _ => return Err(SYNTAX),
        };
        let args = options.0.split_off(..count).ok_or(SYNTAX)?;
        let (signed, width) =
            match args[0].split_first().map(|(sign, width)| (sign, parse::strict_int(width))) {
                Some((b'i', Some(width @ 1..=64))) => (true, width as u32),
                Some((b'u', Some(width @ 1..=63))) => (false, width as u32),
                _ => return Err(BAD_TYPE.into()),
            };
        let start = parse_offset(cx, args[1], Some(width))?;
        let access = match &*verb {
            b"get" => Access::Get,
            b"set" => Access::Set(parse::int(args[2])?),
            _ => Access::Add(parse::int(args[2])?),
        };
        fields.push(Field { bits: start..start + width as usize, signed, access, overflow });
    }
    Ok(fields)
}

fn bitfield(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let fields = parse_fields(cx, &args[1..])?;
    out.array(fields.len());
    let Some(end) =
        fields.iter().filter(|field| field.access != Access::Get).map(|field| field.bits.end).max()
    else {
        let bytes = cx.get(args[0])?.unwrap_or_default();
        fields.iter().for_each(|field| out.int(field.read(bytes)));
        return Ok(());
    };
    if cx.command.has(READONLY) {
        return Err("ERR BITFIELD_RO only supports the GET subcommand".into());
    }
    let (bytes, grew) = grow_to_bit(cx, args[0], end - 1)?;
    let mut changed = false;
    for field in &fields {
        match field.apply(bytes) {
            Some((number, differs)) => {
                out.int(number);
                changed |= differs || (grew && field.access != Access::Get);
            }
            None => out.null(),
        }
    }
    if changed {
        cx.mark_modified(args[0], Class::String, "setbit");
    }
    Ok(())
}
