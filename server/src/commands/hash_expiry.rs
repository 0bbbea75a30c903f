//! Deadlines on the fields of a hash, and the commands that list fields after FIELDS.

use super::expiry_option::{Conditions, Expiry, ExpiryOption, Unit, invalid_time};
use super::hashes::{delete_fields, edit, value, write_values};
use super::prelude::*;
use crate::types::Hash;

pub const COMMANDS: &[Command] = &[
    Command::new("hexpire", -6, WRITE | FAST, Keys::FIRST, |cx, args, out| {
        expire(cx, args, Unit::Seconds, out)
    }),
    Command::new("hpexpire", -6, WRITE | FAST, Keys::FIRST, |cx, args, out| {
        expire(cx, args, Unit::Millis, out)
    }),
    Command::new("hexpireat", -6, WRITE | FAST, Keys::FIRST, |cx, args, out| {
        expire(cx, args, Unit::UnixSeconds, out)
    }),
    Command::new("hpexpireat", -6, WRITE | FAST, Keys::FIRST, |cx, args, out| {
        expire(cx, args, Unit::UnixMillis, out)
    }),
    Command::new("httl", -5, READONLY | FAST, Keys::FIRST, |cx, args, out| ttl(cx, args, Unit::Seconds, out)),
    Command::new("hpttl", -5, READONLY | FAST, Keys::FIRST, |cx, args, out| ttl(cx, args, Unit::Millis, out)),
    Command::new("hexpiretime", -5, READONLY | FAST, Keys::FIRST, |cx, args, out| {
        ttl(cx, args, Unit::UnixSeconds, out)
    }),
    Command::new("hpexpiretime", -5, READONLY | FAST, Keys::FIRST, |cx, args, out| {
        ttl(cx, args, Unit::UnixMillis, out)
    }),
    Command::new("hpersist", -5, WRITE | FAST, Keys::FIRST, hpersist),
    Command::new("hgetdel", -5, WRITE | FAST, Keys::FIRST, hgetdel),
    Command::new("hgetex", -5, WRITE | FAST, Keys::FIRST, hgetex),
    Command::new("hsetex", -6, WRITE | DENYOOM | FAST, Keys::FIRST, hsetex),
];

const LATEST_DEADLINE: i64 = (1 << 46) - 1;
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const MISSING_FIELDS: CommandError = CommandError::new("ERR missing FIELDS argument");

fn parse_deadline(cx: &Context, unit: Unit, text: &[u8]) -> CommandResult<i64> {
    match parse::int(text)? {
        ..0 => Err("ERR invalid expire time, must be >= 0".into()),
        amount => unit
            .deadline(amount, cx.now())
            .filter(|&deadline| deadline <= LATEST_DEADLINE)
            .ok_or_else(|| invalid_time(cx)),
    }
}

/// `FIELDS n field...`, where nothing else may come before or after.
fn parse_trailing_fields<'a>(args: &'a [&'a [u8]]) -> CommandResult<&'a [&'a [u8]]> {
    if !is(args[0], "fields") {
        return Err("ERR Mandatory argument FIELDS is missing or not at the right position".into());
    }
    if parse::at_least(args[1], 1, "ERR Number of fields must be a positive integer")? != args.len() - 2 {
        return Err("ERR The `numfields` parameter must match the number of arguments".into());
    }
    Ok(&args[2..])
}

/// Reads the count that follows FIELDS, and that many groups of `width` arguments.
fn read_fields<'a>(
    options: &mut Options<'a>,
    fields: &mut &'a [&'a [u8]],
    width: usize,
    bad_count: &'static str,
) -> CommandResult {
    if !fields.is_empty() {
        return Err("ERR FIELDS keyword specified multiple times".into());
    }
    let count = parse::int_in(options.next().unwrap_or_default(), 1..=i32::MAX.into())
        .map_err(|_| bad_count)? as usize;
    *fields = options.0.split_off(..count * width).ok_or("ERR wrong number of arguments")?;
    Ok(())
}

fn unknown_argument(argument: &[u8]) -> CommandError {
    CommandError::with_argument("ERR unknown argument: ", argument, "")
}

/// Changes the deadline of a field that exists. Returns whether anything changed.
fn set_field_expiry(hash: &mut Hash, field: &[u8], expiry: Expiry) -> bool {
    match expiry {
        Expiry::At(deadline) => hash.expire_at(field, deadline),
        Expiry::Now => return hash.remove(field).is_some(),
        Expiry::Never => return hash.persist(field),
        Expiry::Keep => return false,
    }
    true
}

/// Applies `change` to each of `fields` that exists, and announces it if any changed.
fn set_fields_expiry(
    cx: &mut Context,
    key: &[u8],
    fields: &[&[u8]],
    expiry: Expiry,
    allowed: impl Fn(Option<u64>) -> bool,
    mut report: impl FnMut(Option<bool>),
) -> CommandResult {
    if cx.lookup_for_write(key).is_none() {
        fields.iter().for_each(|_| report(None));
        return Ok(());
    }
    let changed: Vec<_> = edit(cx, key, |hash, _| {
        let change = |field: &&[u8]| {
            let exists = hash.fields().contains(field);
            let changed = exists && allowed(hash.deadline(field)) && set_field_expiry(hash, field, expiry);
            report(exists.then_some(changed));
            changed
        };
        fields.iter().copied().filter(change).collect()
    })?;
    if !changed.is_empty() {
        cx.mark_fields_modified(key, event(expiry), changed);
    }
    Ok(())
}

fn event(expiry: Expiry) -> &'static str {
    match expiry {
        Expiry::At(_) => "hexpire",
        Expiry::Now => "hdel",
        Expiry::Keep | Expiry::Never => "hpersist",
    }
}

fn expire(cx: &mut Context, args: &[&[u8]], unit: Unit, out: &mut Reply) -> CommandResult {
    cx.get_for_write::<Hash>(args[0])?;
    let deadline = parse_deadline(cx, unit, args[1])?;
    let (mut options, mut fields, mut when, mut conditions) =
        (Options(&args[2..]), &[][..], Conditions::default(), 0);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"fields" if fields.is_empty() && options.0.len() < 2 => {
                return Err("ERR FIELDS requires at least numfields and one field argument".into());
            }
            b"fields" => read_fields(
                &mut options,
                &mut fields,
                1,
                "ERR Parameter `numFields` should be greater than 0",
            )?,
            token if when.read(token) => conditions += 1,
            _ => return Err(unknown_argument(option)),
        }
    }
    if fields.is_empty() {
        return Err(MISSING_FIELDS);
    }
    if conditions > 1 {
        return Err("ERR Multiple condition flags specified".into());
    }
    let expiry = Expiry::from_deadline(deadline, cx.now());
    let done = if expiry == Expiry::Now { 2 } else { 1 };
    out.array(fields.len());
    let report =
        |changed: Option<bool>| out.int(changed.map_or(NO_FIELD, |changed| i64::from(changed) * done));
    set_fields_expiry(cx, args[0], fields, expiry, |current| when.allow(current, deadline), report)
}

fn ttl(cx: &mut Context, args: &[&[u8]], unit: Unit, out: &mut Reply) -> CommandResult {
    let (now, hash) = (cx.now(), cx.get::<Hash>(args[0])?);
    let fields = parse_trailing_fields(&args[1..])?;
    out.array(fields.len());
    for field in fields {
        out.int(match hash.filter(|hash| hash.fields().contains(field)) {
            Some(hash) => {
                hash.deadline(field).map_or(NO_DEADLINE, |deadline| unit.format_deadline(deadline, now, 999))
            }
            None => NO_FIELD,
        });
    }
    Ok(())
}

fn hpersist(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.get_for_write::<Hash>(args[0])?;
    let fields = parse_trailing_fields(&args[1..])?;
    out.array(fields.len());
    let report =
        |changed: Option<bool>| out.int(changed.map_or(NO_FIELD, |had| if had { 1 } else { NO_DEADLINE }));
    set_fields_expiry(cx, args[0], fields, Expiry::Never, |_| true, report)
}

fn hgetdel(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.get_for_write::<Hash>(args[0])?;
    let fields = parse_trailing_fields(&args[1..])?;
    out.array(fields.len());
    delete_fields(cx, args[0], fields, |old| out.bulk_or_null(old)).map(drop)
}

/// The arguments of HGETEX, or with `setting` those of HSETEX.
struct FieldOptions<'a> {
    fields: &'a [&'a [u8]],
    expiry: Option<Expiry>,
    /// FXX or FNX.
    must_exist: Option<bool>,
}

impl<'a> FieldOptions<'a> {
    fn parse(cx: &Context, args: &'a [&'a [u8]], setting: bool) -> CommandResult<Self> {
        let (mut options, mut parsed) =
            (Options(args), FieldOptions { fields: &[], expiry: None, must_exist: None });
        let (untimed, foreign): (_, &[u8]) =
            if setting { ("KEEPTTL", b"persist") } else { ("PERSIST", b"keepttl") };
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"fields" if options.0.is_empty() && parsed.fields.is_empty() => return Err(cx.arity_error()),
                b"fields" => {
                    read_fields(
                        &mut options,
                        &mut parsed.fields,
                        1 + usize::from(setting),
                        "ERR invalid number of fields",
                    )?;
                }
                token @ (b"fxx" | b"fnx") if setting => {
                    if parsed.must_exist.replace(token == b"fxx").is_some() {
                        return Err("ERR Only one of FXX or FNX arguments can be specified".into());
                    }
                }
                token => {
                    let read =
                        ExpiryOption::read(token, &mut options).transpose().filter(|_| token != foreign);
                    let read = read.ok_or_else(|| unknown_argument(option))?;
                    if parsed.expiry.is_some() {
                        return Err(format!(
                            "ERR Only one of EX, PX, EXAT, PXAT or {untimed} arguments can be specified"
                        )
                        .into());
                    }
                    parsed.expiry = Some(match read.map_err(|_| "ERR missing expire time")? {
                        ExpiryOption::Time(unit, text) => {
                            Expiry::from_deadline(parse_deadline(cx, unit, text)?, cx.now())
                        }
                        untimed => untimed.resolve(cx)?,
                    });
                }
            }
        }
        if parsed.fields.is_empty() { Err(MISSING_FIELDS) } else { Ok(parsed) }
    }
}

fn hgetex(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.get_for_write::<Hash>(args[0])?;
    let parsed = FieldOptions::parse(cx, &args[1..], false)?;
    if parsed.expiry == Some(Expiry::Now) {
        out.array(parsed.fields.len());
        return delete_fields(cx, args[0], parsed.fields, |old| out.bulk_or_null(old)).map(drop);
    }
    write_values(cx.peek(args[0])?, parsed.fields, out);
    set_fields_expiry(cx, args[0], parsed.fields, parsed.expiry.unwrap_or(Expiry::Keep), |_| true, drop)
}

fn hsetex(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (key, parsed) = (args[0], FieldOptions::parse(cx, &args[1..], true)?);
    let (pairs, hash) = (parsed.fields.as_chunks().0, cx.get_for_write(key)?);
    let allowed = parsed
        .must_exist
        .is_none_or(|expected| pairs.iter().all(|[field, _]| value(hash, field).is_some() == expected));
    if allowed {
        let expiry = parsed.expiry.unwrap_or(Expiry::Never);
        edit(cx, key, |hash, limits| {
            for [field, value] in pairs {
                hash.set(field, value, limits);
                set_field_expiry(hash, field, expiry);
            }
        })?;
        let fields = pairs.iter().map(|[field, _]| *field);
        cx.engine.signal_modified_fields(cx.db, key, "hset", fields.clone());
        if matches!(expiry, Expiry::At(_) | Expiry::Now) {
            cx.mark_fields_modified(key, event(expiry), fields);
        }
    }
    out.flag(allowed);
    Ok(())
}
