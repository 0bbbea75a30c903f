//! Hashes. Commands about their fields' deadlines are in `hash_expiry`.

use super::prelude::*;
use super::scan::scan_collection;
use crate::config::CompactLimits;
use crate::float::LongDouble;
use crate::types::Hash;

pub const COMMANDS: &[Command] = &[
    Command::new("hset", -4, WRITE | DENYOOM | FAST, Keys::FIRST, hset),
    Command::new("hmset", -4, WRITE | DENYOOM | FAST, Keys::FIRST, hmset),
    Command::new("hsetnx", 4, WRITE | DENYOOM | FAST, Keys::FIRST, hsetnx),
    Command::new("hget", 3, READONLY | FAST, Keys::FIRST, hget),
    Command::new("hmget", -3, READONLY | FAST, Keys::FIRST, hmget),
    Command::new("hgetall", 2, READONLY, Keys::FIRST, hgetall),
    Command::new("hkeys", 2, READONLY, Keys::FIRST, hkeys),
    Command::new("hvals", 2, READONLY, Keys::FIRST, hvals),
    Command::new("hlen", 2, READONLY | FAST, Keys::FIRST, hlen),
    Command::new("hexists", 3, READONLY | FAST, Keys::FIRST, hexists),
    Command::new("hstrlen", 3, READONLY | FAST, Keys::FIRST, hstrlen),
    Command::new("hdel", -3, WRITE | FAST, Keys::FIRST, hdel),
    Command::new("hincrby", 4, WRITE | DENYOOM | FAST, Keys::FIRST, hincrby),
    Command::new("hincrbyfloat", 4, WRITE | DENYOOM | FAST, Keys::FIRST, hincrbyfloat),
    Command::new("hrandfield", -2, READONLY, Keys::FIRST, hrandfield),
    Command::new("hscan", -3, READONLY, Keys::FIRST, hscan),
];

/// Changes a hash, creating it if need be, and keeps the timer of its earliest field deadline true.
#[inline]
pub fn edit<T>(
    cx: &mut Context,
    key: &[u8],
    change: impl FnOnce(&mut Hash, CompactLimits) -> T,
) -> CommandResult<T> {
    let limits = cx.config().hash;
    let hash = cx.get_or_create::<Hash>(key)?;
    let before = hash.next_deadline();
    let result = change(hash, limits);
    let after = hash.next_deadline();
    cx.engine.dbs[cx.db].update_field_timer(key, before, after);
    Ok(result)
}

/// Returns how many fields are new.
#[inline]
fn set_pairs(cx: &mut Context, args: &[&[u8]]) -> CommandResult<usize> {
    let (pairs, []) = args[1..].as_chunks() else { return Err(cx.arity_error()) };
    let added = edit(cx, args[0], |hash, limits| {
        let set = |[field, value]: &&[&[u8]; 2]| {
            hash.persist(field);
            hash.set(field, value, limits)
        };
        pairs.iter().filter(set).count()
    })?;
    cx.mark_fields_modified(args[0], "hset", pairs.iter().map(|[field, _]| *field));
    Ok(added)
}

fn hset(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(set_pairs(cx, args)?);
    Ok(())
}

fn hmset(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    set_pairs(cx, args)?;
    out.ok();
    Ok(())
}

fn hsetnx(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let taken = value(cx.get_for_write(args[0])?, args[1]).is_some();
    out.count(if taken { 0 } else { set_pairs(cx, args)? });
    Ok(())
}

#[inline]
pub fn value<'a>(hash: Option<&'a Hash>, field: &[u8]) -> Option<&'a Blob> {
    hash?.fields().get(field)
}

fn hget(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.bulk_or_null(value(cx.get(args[0])?, args[1]));
    Ok(())
}

pub fn write_values(hash: Option<&Hash>, fields: &[&[u8]], out: &mut Reply) {
    out.array(fields.len());
    fields.iter().for_each(|field| out.bulk_or_null(value(hash, field)));
}

fn hmget(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    write_values(cx.get(args[0])?, &args[1..], out);
    Ok(())
}

fn len(hash: Option<&Hash>) -> usize {
    hash.map_or(0, |hash| hash.fields().len())
}

fn write_each(hash: Option<&Hash>, mut write: impl FnMut(&Blob, &Blob)) {
    hash.iter().flat_map(|hash| hash.fields().iter()).for_each(|(field, value)| write(field, value));
}

fn hgetall(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let hash = cx.get(args[0])?;
    out.map(len(hash));
    write_each(hash, |field, value| [field, value].iter().for_each(|part| out.bulk(part)));
    Ok(())
}

fn hkeys(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let hash = cx.get(args[0])?;
    out.array(len(hash));
    write_each(hash, |field, _| out.bulk(field));
    Ok(())
}

fn hvals(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let hash = cx.get(args[0])?;
    out.array(len(hash));
    write_each(hash, |_, value| out.bulk(value));
    Ok(())
}

fn hlen(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(len(cx.get(args[0])?));
    Ok(())
}

fn hexists(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.flag(value(cx.get(args[0])?, args[1]).is_some());
    Ok(())
}

fn hstrlen(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(value(cx.get(args[0])?, args[1]).map_or(0, |value| value.len()));
    Ok(())
}

/// Shows `on_old_value` each field's old value, and returns how many there were.
pub fn delete_fields(
    cx: &mut Context,
    key: &[u8],
    fields: &[&[u8]],
    mut on_old_value: impl FnMut(Option<&Blob>),
) -> CommandResult<usize> {
    if cx.lookup_for_write(key).is_none() {
        fields.iter().for_each(|_| on_old_value(None));
        return Ok(0);
    }
    // The names are gathered only for subscribers, which spares HDEL an allocation.
    let mut names = cx.config().notify.has_subkey_events().then(Vec::new);
    let removed = edit(cx, key, |hash, _| {
        let removed_fields = fields.iter().filter(|field| {
            let old = hash.remove(field);
            on_old_value(old.as_ref());
            old.is_some()
        });
        removed_fields.inspect(|&&field| names.iter_mut().for_each(|names| names.push(field))).count()
    })?;
    if removed > 0 {
        cx.mark_fields_modified(key, "hdel", names.unwrap_or_default());
    }
    Ok(removed)
}

fn hdel(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(delete_fields(cx, args[0], &args[1..], |_| ())?);
    Ok(())
}

fn hincrby(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let amount = parse::int(args[2])?;
    // Only a field that exists can fail, so this leaves no empty hash behind.
    let sum = edit(cx, args[0], |hash, limits| {
        let current = hash.fields().get(args[1]).map_or(Some(0), |text| parse::strict_int(text));
        let sum = current.ok_or("ERR hash value is not an integer")?.checked_add(amount).ok_or(OVERFLOW)?;
        hash.set(args[1], &Blob::of_int(sum), limits);
        CommandResult::Ok(sum)
    })??;
    cx.mark_fields_modified(args[0], "hincrby", [args[1]]);
    out.int(sum);
    Ok(())
}

fn hincrbyfloat(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let amount = parse::long_double(args[2])?;
    if amount.is_infinite() {
        return Err("ERR value is NaN or Infinity".into());
    }
    let current = value(cx.get_for_write(args[0])?, args[1])
        .map_or(Some(LongDouble::ZERO), |text| LongDouble::parse(text));
    let sum =
        current.ok_or("ERR hash value is not a float")?.checked_add(amount).ok_or(NOT_FINITE)?.to_text();
    edit(cx, args[0], |hash, limits| hash.set(args[1], sum.as_ref(), limits))?;
    cx.mark_fields_modified(args[0], "hincrbyfloat", [args[1]]);
    out.bulk(sum);
    Ok(())
}

fn hrandfield(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let sample = (args.len() > 1).then(|| parse::sample_options(&args[1..], "withvalues")).transpose()?;
    let mut random = cx.fork_rng();
    match (cx.get::<Hash>(args[0])?.map(Hash::fields), sample) {
        (fields, None) => {
            out.bulk_or_null(fields.map(|fields| fields.get_index(random.below(fields.len())).0))
        }
        (None, Some(_)) => out.array(0),
        (Some(fields), Some((count, with_values))) => {
            let width = if with_values && !out.resp3 { 2 } else { 1 };
            random.reply_sample(out, (fields.len(), count, width), |out, index| {
                let (field, value) = fields.get_index(index);
                if with_values && out.resp3 {
                    out.array(2);
                }
                out.bulk(field);
                if with_values {
                    out.bulk(value);
                }
            })?;
        }
    }
    Ok(())
}

fn hscan(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    scan_collection(cx, args, out, |hash: &Hash, scan, out| {
        let pairs =
            scan.step(hash.fields(), hash.is_compact(), out).map(|index| hash.fields().get_index(index));
        let parts = |(field, value)| [field, value].into_iter().take(if scan.no_values { 1 } else { 2 });
        out.counted_bulks(pairs.filter(|(field, _)| scan.matches_pattern(field)).flat_map(parts));
    })
}
