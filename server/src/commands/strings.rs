//! Reading and writing whole strings, with or without conditions, and editing parts of them.

use super::expiry_option::{self, Expiry, ExpiryOption, Unit};
use super::prelude::*;

pub const COMMANDS: &[Command] = &[
    Command::new("get", 2, READONLY | FAST, Keys::FIRST, get),
    Command::new("getdel", 2, WRITE | FAST, Keys::FIRST, getdel),
    Command::new("getex", -2, WRITE | FAST, Keys::FIRST, getex),
    Command::new("getset", 3, WRITE | DENYOOM | FAST, Keys::FIRST, getset),
    Command::new("mget", -2, READONLY | FAST, Keys::ALL, mget),
    Command::new("set", -3, WRITE | DENYOOM, Keys::FIRST, set),
    Command::new("setnx", 3, WRITE | DENYOOM | FAST, Keys::FIRST, setnx),
    Command::new("setex", 4, WRITE | DENYOOM, Keys::FIRST, setex),
    Command::new("psetex", 4, WRITE | DENYOOM, Keys::FIRST, psetex),
    Command::new("mset", -3, WRITE | DENYOOM, Keys::Range(1, -1, 2), mset),
    Command::new("msetnx", -3, WRITE | DENYOOM, Keys::Range(1, -1, 2), setnx),
    Command::new("msetex", -4, WRITE | DENYOOM, Keys::Counted(1, 2), msetex),
    Command::new("delex", -2, WRITE | FAST, Keys::FIRST, delex),
    Command::new("digest", 2, READONLY | FAST, Keys::FIRST, digest),
    Command::new("strlen", 2, READONLY | FAST, Keys::FIRST, strlen),
    Command::new("append", 3, WRITE | DENYOOM | FAST, Keys::FIRST, append),
    Command::new("getrange", 4, READONLY, Keys::FIRST, getrange),
    Command::new("substr", 4, READONLY, Keys::FIRST, getrange),
    Command::new("setrange", 4, WRITE | DENYOOM, Keys::FIRST, setrange),
];

fn get(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    match cx.lookup_for_read(args[0]).map(|index| &*cx.get_object_mut(index)) {
        Some(Object::Str(string)) => out.bulk(string),
        Some(Object::Buffer(string)) => {
            let string = string.clone();
            cx.reply_with_stored(string, out);
        }
        Some(_) => return Err(WRONG_TYPE),
        None => out.null(),
    }
    Ok(())
}

fn getdel(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    get(cx, args, out)?;
    cx.delete(args[0]);
    Ok(())
}

fn getex(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (mut options, mut expiry) = (Options(&args[1..]), None);
    while let Some(option) = options.next() {
        let option = ExpiryOption::read(&keyword(option), &mut options)?;
        option.filter(|&option| option != ExpiryOption::KeepTtl).ok_or(SYNTAX)?.choose(&mut expiry)?;
    }
    get(cx, args, out)?;
    if let Some(expiry) = expiry.filter(|_| cx.lookup_for_write(args[0]).is_some()) {
        expiry_option::apply(cx, args[0], expiry.resolve(cx)?);
    }
    Ok(())
}

fn getset(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    get(cx, args, out)?;
    store(cx, args[0], args[1], Expiry::Never);
    Ok(())
}

fn mget(cx: &mut Context, keys: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.array(keys.len());
    keys.iter().for_each(|key| out.bulk_or_null(cx.get::<[u8]>(key).unwrap_or(None)));
    Ok(())
}

#[inline]
fn store(cx: &mut Context, key: &[u8], value: &[u8], expiry: Expiry) {
    let deadline = match expiry {
        Expiry::At(deadline) => Some(deadline),
        Expiry::Never => None,
        Expiry::Keep => cx.lookup_for_write(key).and_then(|index| cx.keyspace().deadline(index)),
        Expiry::Now => {
            cx.delete(key);
            cx.engine.stats.expired_keys += 1;
            return;
        }
    };
    cx.put(key, Object::string(value), deadline);
    if !matches!(expiry, Expiry::At(_)) {
        return cx.mark_modified(key, Class::String, "set");
    }
    let mut events = [(Class::String, "set"), (Class::Generic, "expire")];
    if cx.command.name == "msetex" {
        events.reverse();
    }
    cx.mark_modified(key, events[0].0, events[0].1);
    cx.notify(key, events[1].0, events[1].1);
}

/// IFEQ, IFNE, IFDEQ or IFDNE.
#[derive(Clone, Copy, PartialEq)]
pub struct Comparison {
    by_digest: bool,
    expects_equal: bool,
}

impl Comparison {
    pub fn named(token: &[u8]) -> Option<Self> {
        let index = [&b"ifeq"[..], b"ifne", b"ifdeq", b"ifdne"].iter().position(|name| *name == token)?;
        Some(Comparison { by_digest: index >= 2, expects_equal: index % 2 == 0 })
    }

    fn evaluate(self, current: &[u8], operand: &[u8]) -> CommandResult<bool> {
        if self.by_digest && operand.len() != 16 {
            return Err("ERR must be exactly 16 hexadecimal characters".into());
        }
        Ok(self.expects_equal
            == if self.by_digest { is(operand, &digest_of(current)) } else { current == operand })
    }
}

fn digest_of(value: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(value))
}

/// The options of SET and MSETEX.
#[derive(Default)]
struct SetOptions<'a> {
    /// XX or NX.
    must_exist: Option<bool>,
    comparison: Option<(Comparison, &'a [u8])>,
    get: bool,
    expiry: Option<ExpiryOption<'a>>,
}

impl<'a> SetOptions<'a> {
    #[inline]
    fn parse(args: &'a [&'a [u8]]) -> CommandResult<Self> {
        let (mut options, mut set) = (Options(args), SetOptions::default());
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"nx" if set.must_exist != Some(true) => set.must_exist = Some(false),
                b"xx" if set.must_exist != Some(false) => set.must_exist = Some(true),
                b"get" => set.get = true,
                b"persist" => return Err(SYNTAX),
                token if let Some(expiry) = ExpiryOption::read(token, &mut options)? => {
                    expiry.choose(&mut set.expiry)?
                }
                token
                    if let Some(comparison) = Comparison::named(token)
                        && set.must_exist.is_none()
                        && set.comparison.is_none_or(|(old, _)| old == comparison) =>
                {
                    set.comparison = Some((comparison, options.value()?));
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(set)
    }

    #[inline]
    fn expiry(&self, cx: &Context) -> CommandResult<Expiry> {
        self.expiry.map_or(Ok(Expiry::Never), |expiry| expiry.resolve(cx))
    }
}

fn set(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (key, options) = (args[0], SetOptions::parse(&args[2..])?);
    let expiry = options.expiry(cx)?;
    if options.get {
        get(cx, args, out)?;
    }
    let mut allowed =
        options.must_exist.is_none_or(|expected| cx.lookup_for_write(key).is_some() == expected);
    if let Some((comparison, operand)) = options.comparison.filter(|_| allowed) {
        let current = if cx.lookup_for_write(key).is_some() { cx.get::<[u8]>(key)? } else { None };
        allowed = current.map_or(Ok(!comparison.expects_equal), |now| comparison.evaluate(now, operand))?;
    }
    if allowed {
        store(cx, key, args[1], expiry);
    }
    if !options.get {
        if allowed { out.ok() } else { out.null() }
    }
    Ok(())
}

fn setnx(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.flag(store_pairs(cx, args, Some(false), Expiry::Never)?);
    Ok(())
}

fn set_for(cx: &mut Context, args: &[&[u8]], unit: Unit, out: &mut Reply) -> CommandResult {
    store(cx, args[0], args[2], ExpiryOption::Time(unit, args[1]).resolve(cx)?);
    out.ok();
    Ok(())
}

fn setex(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    set_for(cx, args, Unit::Seconds, out)
}

fn psetex(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    set_for(cx, args, Unit::Millis, out)
}

/// Stores all of the pairs or none, and returns which.
fn store_pairs(
    cx: &mut Context,
    args: &[&[u8]],
    must_exist: Option<bool>,
    expiry: Expiry,
) -> CommandResult<bool> {
    let (pairs, []) = args.as_chunks() else { return Err(cx.arity_error()) };
    let allowed = must_exist
        .is_none_or(|expected| pairs.iter().all(|[key, _]| cx.lookup_for_write(key).is_some() == expected));
    if allowed {
        pairs.iter().for_each(|[key, value]| store(cx, key, value, expiry));
    }
    Ok(allowed)
}

fn mset(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    store_pairs(cx, args, None, Expiry::Never)?;
    out.ok();
    Ok(())
}

fn msetex(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let count =
        parse::int_in(args[0], 1..=i32::MAX.into()).map_err(|_| "ERR invalid numkeys value")? as usize;
    let (pairs, options) =
        args[1..].split_at_checked(count * 2).ok_or("ERR wrong number of key-value pairs")?;
    let options = SetOptions::parse(options)?;
    if options.get || options.comparison.is_some() {
        return Err(SYNTAX);
    }
    out.flag(store_pairs(cx, pairs, options.must_exist, options.expiry(cx)?)?);
    Ok(())
}

fn delex(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    const NOT_A_STRING: &str = "ERR Key should be of string type if conditions are specified";
    const NO_CONDITION: &str = "ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE";
    let allowed = match *args {
        [_] => true,
        [key, token, operand] => match cx.get::<[u8]>(key).map_err(|_| NOT_A_STRING)? {
            Some(current) => {
                Comparison::named(&keyword(token)).ok_or(NO_CONDITION)?.evaluate(current, operand)?
            }
            None => false,
        },
        _ => return Err(cx.arity_error()),
    };
    out.flag(allowed && cx.delete(args[0]));
    Ok(())
}

fn digest(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.bulk_or_null(cx.get::<[u8]>(args[0])?.map(digest_of));
    Ok(())
}

fn strlen(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(cx.get::<[u8]>(args[0])?.map_or(0, <[u8]>::len));
    Ok(())
}

fn check_length(cx: &Context, len: usize) -> CommandResult {
    if len > cx.config().max_bulk_bytes {
        return Err("ERR string exceeds maximum allowed size (proto-max-bulk-len)".into());
    }
    Ok(())
}

fn append(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (key, tail) = (args[0], args[1]);
    let old_len = cx.get_for_write::<[u8]>(key)?.map(<[u8]>::len);
    let len = old_len.unwrap_or(0) + tail.len();
    check_length(cx, len)?;
    match old_len {
        Some(_) => cx.get_or_create::<Vec<u8>>(key)?.extend_from_slice(tail),
        None => cx.put(key, Object::string(tail), None),
    }
    cx.mark_modified(key, Class::String, "append");
    out.count(len);
    Ok(())
}

/// Like [`parse::index_range`], but an end that lies before the start of the string counts as the start.
pub fn clamped_range(start: i64, end: i64, len: usize) -> std::ops::Range<usize> {
    if len == 0 { 0..0 } else { parse::index_range(start, end.max(-(len as i64)), len) }
}

fn getrange(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (start, end) = (parse::int(args[1])?, parse::int(args[2])?);
    let value = cx.get::<[u8]>(args[0])?.filter(|_| !(end < start && start < 0)).unwrap_or_default();
    out.bulk(&value[clamped_range(start, end, value.len())]);
    Ok(())
}

fn setrange(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let offset = usize::try_from(parse::int(args[1])?).map_err(|_| "ERR offset is out of range")?;
    let (key, patch, end) = (args[0], args[2], offset + args[2].len());
    let mut len = cx.get_for_write::<[u8]>(key)?.map_or(0, <[u8]>::len);
    if !patch.is_empty() {
        check_length(cx, end)?;
        len = len.max(end);
        let value = cx.get_or_create::<Vec<u8>>(key)?;
        value.resize(len, 0);
        value[offset..end].copy_from_slice(patch);
        cx.mark_modified(key, Class::String, "setrange");
    }
    out.count(len);
    Ok(())
}
