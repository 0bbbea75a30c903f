//! Reading a command's arguments as Redis does.

use std::ops::{Range, RangeInclusive};

use crate::error::{CommandError, CommandResult, NOT_FLOAT, NOT_INTEGER, NOT_POSITIVE, SYNTAX};
use crate::float::{self, LongDouble};

/// A 64-bit integer in its one canonical spelling: no plus sign, spaces or leading zeros.
#[inline]
pub fn strict_int(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if !matches!(digits.first(), Some(b'1'..=b'9')) || digits.len() > 19 {
        return None;
    }
    let mut magnitude = 0u64;
    for digit in digits {
        magnitude = magnitude * 10 + u64::from(digit.is_ascii_digit().then(|| digit - b'0')?);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

#[inline]
pub fn int(text: &[u8]) -> CommandResult<i64> {
    strict_int(text).ok_or(NOT_INTEGER)
}

/// An integer in `range`, with Redis's general errors.
pub fn int_in(text: &[u8], range: RangeInclusive<i64>) -> CommandResult<i64> {
    let (number, (min, max)) = (int(text)?, range.into_inner());
    if number < min || number > max {
        return Err(format!("ERR value is out of range, value must between {min} and {max}").into());
    }
    Ok(number)
}

/// An integer of at least `min`, with one error for any other text.
pub fn at_least(text: &[u8], min: i64, error: impl Into<CommandError>) -> CommandResult<usize> {
    strict_int(text).filter(|&number| number >= min).map(|number| number as usize).ok_or_else(|| error.into())
}

pub fn non_negative(text: &[u8]) -> CommandResult<usize> {
    at_least(text, 0, NOT_POSITIVE)
}

pub fn double(text: &[u8]) -> CommandResult<f64> {
    float::parse_double(text).ok_or(NOT_FLOAT)
}

pub fn long_double(text: &[u8]) -> CommandResult<LongDouble> {
    LongDouble::parse(text).ok_or(NOT_FLOAT)
}

const TIMEOUT_NEGATIVE: CommandError = CommandError::new("ERR timeout is negative");
const TIMEOUT_TOO_FAR: CommandError = CommandError::new("ERR timeout is out of range");

/// The deadline of a blocking command whose timeout is in seconds. `None` waits for ever.
pub fn timeout_seconds(text: &[u8], now: u64) -> CommandResult<Option<u64>> {
    if let Some(seconds) = strict_int(text).and_then(|whole| i32::try_from(whole).ok()) {
        return deadline(i64::from(seconds) * 1000, now);
    }
    let seconds = LongDouble::parse(text).ok_or("ERR timeout is not a float or out of range")?;
    deadline(seconds.thousandths().max(-1).try_into().or(Err(TIMEOUT_TOO_FAR))?, now)
}

/// The deadline of a blocking command whose timeout is in milliseconds. `None` waits for ever.
pub fn timeout_millis(text: &[u8], now: u64) -> CommandResult<Option<u64>> {
    deadline(strict_int(text).ok_or("ERR timeout is not an integer or out of range")?, now)
}

fn deadline(millis: i64, now: u64) -> CommandResult<Option<u64>> {
    match millis {
        ..0 => Err(TIMEOUT_NEGATIVE),
        0 => Ok(None),
        _ => millis.checked_add_unsigned(now).map(|deadline| Some(deadline as u64)).ok_or(TIMEOUT_TOO_FAR),
    }
}

/// The positions that `start..=stop` covers, where negative numbers count from the end.
pub fn index_range(start: i64, stop: i64, len: usize) -> Range<usize> {
    let len = len as i64;
    let start = if start < 0 { (start + len).max(0) } else { start };
    let stop = if stop < 0 { stop + len } else { stop.min(len - 1) };
    if start > stop { 0..0 } else { start as usize..stop as usize + 1 }
}

/// An option's name in lower case, for use in a `match`: `match &*keyword(arg) { b"nx" => ... }`.
/// Text too long to be a keyword becomes empty.
#[inline]
pub fn keyword(text: &[u8]) -> Keyword {
    let mut token = Keyword { bytes: [0; 31], len: 0 };
    if text.len() <= token.bytes.len() {
        token.bytes.iter_mut().zip(text).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        token.len = text.len() as u8;
    }
    token
}

pub struct Keyword {
    bytes: [u8; 31],
    len: u8,
}

impl std::ops::Deref for Keyword {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

/// Whether `text` is the keyword `word`, in any case.
#[inline]
pub fn is(text: &[u8], token: &str) -> bool {
    text.eq_ignore_ascii_case(token.as_bytes())
}

/// A cursor over a command's options.
#[derive(Clone)]
pub struct Options<'a>(pub &'a [&'a [u8]]);

impl<'a> Options<'a> {
    /// The value of the option just read; a missing one is a syntax error.
    #[inline]
    pub fn value(&mut self) -> CommandResult<&'a [u8]> {
        self.next().ok_or(SYNTAX)
    }
}

impl<'a> Iterator for Options<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.0.split_off_first().copied()
    }
}

/// What follows the timeout in LMPOP, ZMPOP and their blocking forms: keys, which of two ends, and a count.
pub fn multi_pop<'a>(args: &'a [&'a [u8]], ends: [&str; 2]) -> CommandResult<(&'a [&'a [u8]], usize, usize)> {
    let key_count = at_least(args[0], 1, "ERR numkeys should be greater than 0")?;
    let (keys, rest) = args[1..].split_at_checked(key_count).ok_or(SYNTAX)?;
    let (mut options, mut count) = (Options(rest), None);
    let end = options.value()?;
    let end = ends.iter().position(|name| is(end, name)).ok_or(SYNTAX)?;
    while let Some(option) = options.next() {
        if !is(option, "count") || count.is_some() {
            return Err(SYNTAX);
        }
        count = Some(at_least(options.value()?, 1, "ERR count should be greater than 0")?);
    }
    Ok((keys, end, count.unwrap_or(1)))
}

/// The count and WITH... option of HRANDFIELD and ZRANDMEMBER.
pub fn sample_options(args: &[&[u8]], with: &str) -> CommandResult<(i64, bool)> {
    let count = int_in(args[0], -i64::MAX..=i64::MAX)?;
    match args[1..] {
        [] => Ok((count, false)),
        [option] if is(option, with) && count.abs() > i64::MAX / 2 => Err("ERR value is out of range".into()),
        [option] if is(option, with) => Ok((count, true)),
        _ => Err(SYNTAX),
    }
}
