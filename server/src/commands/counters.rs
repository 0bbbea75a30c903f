//! Strings that hold numbers.

use super::expiry_option::{self, Expiry, ExpiryOption};
use super::prelude::*;
use crate::float::LongDouble;
use crate::types::View;

pub const COMMANDS: &[Command] = &[
    Command::new("incr", 2, WRITE | DENYOOM | FAST, Keys::FIRST, incr),
    Command::new("decr", 2, WRITE | DENYOOM | FAST, Keys::FIRST, decr),
    Command::new("incrby", 3, WRITE | DENYOOM | FAST, Keys::FIRST, incrby),
    Command::new("decrby", 3, WRITE | DENYOOM | FAST, Keys::FIRST, decrby),
    Command::new("incrbyfloat", 3, WRITE | DENYOOM | FAST, Keys::FIRST, incrbyfloat),
    Command::new("increx", -2, WRITE | DENYOOM | FAST, Keys::FIRST, increx),
];

#[inline]
fn add(cx: &mut Context, key: &[u8], amount: i64, out: &mut Reply) -> CommandResult {
    let (index, _) = cx.find_or_add(key, || Object::string(b"0"));
    let object = cx.get_object_mut(index);
    let sum = parse::int(<[u8]>::view(object).ok_or(WRONG_TYPE)?)?.checked_add(amount).ok_or(OVERFLOW)?;
    *object = Object::Str(Blob::of_int(sum));
    cx.mark_modified(key, Class::String, "incrby");
    out.int(sum);
    Ok(())
}

fn incr(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    add(cx, args[0], 1, out)
}

fn decr(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    add(cx, args[0], -1, out)
}

fn incrby(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    add(cx, args[0], parse::int(args[1])?, out)
}

fn decrby(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    add(cx, args[0], parse::int(args[1])?.checked_neg().ok_or("ERR decrement would overflow")?, out)
}

/// Stores a new number and keeps the key's deadline.
fn replace(cx: &mut Context, key: &[u8], text: &[u8], event: &str) {
    let (index, _) = cx.find_or_add(key, || Object::string(b""));
    *cx.get_object_mut(index) = Object::string(text);
    cx.mark_modified(key, Class::String, event);
}

fn incrbyfloat(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let current = cx.get_for_write::<[u8]>(args[0])?.map_or(Ok(LongDouble::ZERO), parse::long_double)?;
    let sum = current.checked_add(parse::long_double(args[1])?).ok_or(NOT_FINITE)?.to_text();
    replace(cx, args[0], sum.as_ref(), "incrbyfloat");
    out.bulk(sum);
    Ok(())
}

/// INCREX's options, with the numbers still as text.
#[derive(Default)]
struct IncrexOptions<'a> {
    by_int: Option<&'a [u8]>,
    by_float: Option<&'a [u8]>,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturate: bool,
    expiry: Option<ExpiryOption<'a>>,
    only_if_no_ttl: bool,
}

impl<'a> IncrexOptions<'a> {
    fn parse(args: &'a [&'a [u8]]) -> CommandResult<Self> {
        let (mut options, mut parsed) = (Options(args), IncrexOptions::default());
        while let Some(option) = options.next() {
            let no_amount = parsed.by_int.or(parsed.by_float).is_none();
            match &*keyword(option) {
                b"byint" if no_amount => parsed.by_int = Some(check_amount::<i64>(options.value()?)?),
                b"byfloat" if no_amount => {
                    parsed.by_float = Some(check_amount::<LongDouble>(options.value()?)?)
                }
                b"lbound" if parsed.lower.is_none() => parsed.lower = Some(options.value()?),
                b"ubound" if parsed.upper.is_none() => parsed.upper = Some(options.value()?),
                b"saturate" if !parsed.saturate => parsed.saturate = true,
                b"enx" if !parsed.only_if_no_ttl => parsed.only_if_no_ttl = true,
                token if token != b"keepttl" && parsed.expiry.is_none() => {
                    parsed.expiry = Some(ExpiryOption::read(token, &mut options)?.ok_or(SYNTAX)?);
                }
                _ => return Err(SYNTAX),
            }
            if parsed.only_if_no_ttl && parsed.expiry == Some(ExpiryOption::Persist) {
                return Err(SYNTAX);
            }
        }
        Ok(parsed)
    }

    /// The increment and the bounds, where an absent bound is the type's own.
    fn numbers<N: Number>(&self) -> CommandResult<(N, N, N)> {
        let read =
            |text: Option<&[u8]>, name, default: N| text.map_or(Ok(default), |text| number(text, name));
        let (min, max) = N::extremes();
        let amount = read(self.by_int.or(self.by_float).or(Some(b"1")), "Increment", min)?;
        let (lower, upper) = (read(self.lower, "LBOUND", min)?, read(self.upper, "UBOUND", max)?);
        if lower > upper {
            Err("ERR LBOUND can't be greater than UBOUND".into())
        } else if self.only_if_no_ttl && self.expiry.is_none() {
            Err("ERR ENX flag requires an expiration".into())
        } else {
            Ok((amount, lower, upper))
        }
    }
}

fn number<N: Number>(text: &[u8], name: &str) -> CommandResult<N> {
    N::parse(text).ok_or_else(|| format!("ERR {name} is not {}", N::NOUN).into())
}

fn check_amount<N: Number>(text: &[u8]) -> CommandResult<&[u8]> {
    let infinite = number::<N>(text, "Increment")?.is_infinite();
    if infinite { Err("ERR BYFLOAT increment cannot be Infinity".into()) } else { Ok(text) }
}

/// What INCREX needs of integers and floats.
trait Number: Copy + PartialOrd {
    const ZERO: Self;
    const NOUN: &str;
    const EVENT: &str;
    fn parse(text: &[u8]) -> Option<Self>;
    fn extremes() -> (Self, Self);
    fn is_infinite(self) -> bool;
    fn plus(self, other: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Option<Self>;
    fn text(self) -> Vec<u8>;
    fn reply(self, out: &mut Reply);
}

impl Number for i64 {
    const ZERO: Self = 0;
    const NOUN: &str = "an integer or out of range";
    const EVENT: &str = "incrby";

    fn parse(text: &[u8]) -> Option<Self> {
        parse::strict_int(text)
    }
    fn extremes() -> (Self, Self) {
        (i64::MIN, i64::MAX)
    }
    fn is_infinite(self) -> bool {
        false
    }
    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }
    fn minus(self, other: Self) -> Option<Self> {
        self.checked_sub(other)
    }
    fn text(self) -> Vec<u8> {
        self.to_string().into_bytes()
    }
    fn reply(self, out: &mut Reply) {
        out.int(self);
    }
}

impl Number for LongDouble {
    const ZERO: Self = LongDouble::ZERO;
    const NOUN: &str = "a valid float";
    const EVENT: &str = "incrbyfloat";

    fn parse(text: &[u8]) -> Option<Self> {
        LongDouble::parse(text)
    }
    fn extremes() -> (Self, Self) {
        (LongDouble::largest().negated(), LongDouble::largest())
    }
    fn is_infinite(self) -> bool {
        LongDouble::is_infinite(self)
    }
    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }
    fn minus(self, other: Self) -> Option<Self> {
        self.checked_add(other.negated())
    }
    fn text(self) -> Vec<u8> {
        self.to_text()
    }
    fn reply(self, out: &mut Reply) {
        if out.resp3 { out.raw(&[b",", &self.text()[..], b"\r\n"].concat()) } else { out.bulk(self.text()) }
    }
}

fn increx(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let parsed = IncrexOptions::parse(&args[1..])?;
    let add = if parsed.by_float.is_some() { add_within::<LongDouble> } else { add_within::<i64> };
    add(cx, args[0], &parsed, out)
}

fn add_within<N: Number>(
    cx: &mut Context,
    key: &[u8],
    parsed: &IncrexOptions,
    out: &mut Reply,
) -> CommandResult {
    let (amount, lower, upper) = parsed.numbers::<N>()?;
    let expiry = parsed.expiry.map_or(Ok(Expiry::Keep), |expiry| expiry.resolve(cx))?;
    let current = cx.get_for_write::<[u8]>(key)?.map_or(Ok(N::ZERO), |text| number(text, "value"))?;
    if current.is_infinite() {
        return Err("ERR value cannot be Infinity".into());
    }
    out.array(2);
    let (result, applied) = match current.plus(amount) {
        Some(sum) if lower <= sum && sum <= upper => (sum, sum.minus(current).unwrap_or(amount)),
        _ if !parsed.saturate => {
            [current, N::ZERO].iter().for_each(|number| number.reply(out));
            return Ok(());
        }
        sum => {
            let bound = if sum.map_or(amount < N::ZERO, |sum| sum < lower) { lower } else { upper };
            (bound, bound.minus(current).ok_or("ERR applied increment would overflow")?)
        }
    };
    [result, applied].iter().for_each(|number| number.reply(out));
    let keeps_ttl = parsed.only_if_no_ttl
        && cx.lookup_for_write(key).is_some_and(|index| cx.keyspace().deadline(index).is_some());
    if expiry != Expiry::Now || keeps_ttl {
        replace(cx, key, &result.text(), N::EVENT);
    }
    if !keeps_ttl {
        cx.engine.stats.expired_keys += u64::from(expiry == Expiry::Now);
        expiry_option::apply(cx, key, expiry);
    }
    Ok(())
}
