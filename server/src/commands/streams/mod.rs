//! Streams, and what their commands share: IDs, entries and groups as arguments and replies.

pub mod add;
pub mod delete;
pub mod groups;
pub mod info;
pub mod pending;
pub mod read;

use std::ops::RangeInclusive;

use super::prelude::*;
use crate::types::stream::{ConsumerName, Entry, Group, Log, References, Stream, StreamId};

const INVALID_ID: CommandError =
    CommandError::new("ERR Invalid stream ID specified as stream command argument");

fn id_part(text: &[u8]) -> CommandResult<u64> {
    match parse::strict_int(text) {
        Some(number) => number.try_into().ok(),
        None => str::from_utf8(text).ok().and_then(|text| text.trim_ascii_start().parse().ok()),
    }
    .ok_or(INVALID_ID)
}

/// The milliseconds of an ID, and the text of its sequence number if it has one.
fn split_id(text: &[u8]) -> CommandResult<(u64, Option<&[u8]>)> {
    const MAX_ID_BYTES: usize = 127;
    let mut parts = until_nul(text).splitn(2, |&byte| byte == b'-');
    let millis = parts.next().filter(|_| text.len() <= MAX_ID_BYTES).ok_or(INVALID_ID)?;
    Ok((id_part(millis)?, parts.next()))
}

fn parse_id_or(text: &[u8], sequence: u64) -> CommandResult<StreamId> {
    let (millis, sequence_text) = split_id(text)?;
    Ok(StreamId::new(millis, sequence_text.map_or(Ok(sequence), id_part)?))
}

fn parse_id(text: &[u8]) -> CommandResult<StreamId> {
    parse_id_or(text, 0)
}

/// Checks all of `ids` before it yields any, so that a bad one leaves the stream as it was.
fn parse_ids(ids: &[&[u8]]) -> CommandResult<impl Iterator<Item = StreamId>> {
    let first = ids.first().map(|id| parse_id(id)).transpose()?;
    let rest = ids.iter().skip(1).map(|id| parse_id(id)).collect::<CommandResult<Vec<_>>>()?;
    Ok(first.into_iter().chain(rest))
}

/// An ID, `-` or `+`.
fn parse_position(text: &[u8], sequence: u64) -> CommandResult<StreamId> {
    match text {
        b"-" => Ok(StreamId::ZERO),
        b"+" => Ok(StreamId::MAX),
        _ => parse_id_or(text, sequence),
    }
}

fn parse_start(text: &[u8]) -> CommandResult<StreamId> {
    let Some(excluded) = text.strip_prefix(b"(") else { return parse_position(text, 0) };
    parse_id(excluded)?.next().ok_or("ERR invalid start ID for the interval".into())
}

fn parse_interval(start: &[u8], end: &[u8]) -> CommandResult<RangeInclusive<StreamId>> {
    let start = parse_start(start)?;
    let Some(excluded) = end.strip_prefix(b"(") else { return Ok(start..=parse_position(end, u64::MAX)?) };
    Ok(start..=parse_id_or(excluded, u64::MAX)?.previous().ok_or("ERR invalid end ID for the interval")?)
}

fn parse_references(token: &[u8]) -> Option<References> {
    match &*keyword(token) {
        b"keepref" => Some(References::Keep),
        b"delref" => Some(References::Delete),
        b"acked" => Some(References::Acked),
        _ => None,
    }
}

/// An integer, where a negative one means zero.
fn parse_clamped(text: &[u8], error: CommandError) -> CommandResult<u64> {
    parse::strict_int(text).map(|number| number.max(0) as u64).ok_or(error)
}

fn write_entry(entry: Entry, out: &mut Reply) {
    out.array(2);
    entry.id.reply(out);
    out.bulks(entry.fields);
}

/// Writes an array of entries, and returns its length.
fn write_entries<'a>(entries: impl Iterator<Item = Entry<'a>>, out: &mut Reply) -> usize {
    let start = out.len();
    let len = entries.map(|entry| write_entry(entry, out)).count();
    out.prefix(start, |out| out.array(len));
    len
}

fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> CommandError {
    let (key, group) = (until_nul(key), until_nul(group));
    CommandError::join(&[
        b"NOGROUP No such key '",
        key,
        b"' or consumer group '",
        group,
        b"'",
        context.as_bytes(),
    ])
}

fn no_group(key: &[u8], group: &[u8]) -> CommandError {
    CommandError::join(&[
        b"NOGROUP No such consumer group '",
        until_nul(group),
        b"' for key name '",
        until_nul(key),
        b"'",
    ])
}

fn group_mut<'a>(cx: &'a mut Context, key: &[u8], group: &[u8]) -> CommandResult<(&'a Log, &'a mut Group)> {
    let stream = cx.get_mut::<Stream>(key)?;
    let found = stream.and_then(|stream| Some((&stream.log, stream.groups.get_mut(group)?)));
    found.ok_or_else(|| no_key_or_group(key, group, ""))
}

/// Updates a consumer's seen time, creating the consumer if needed.
fn touch_consumer(cx: &mut Context, key: &[u8], group: &[u8], name: &[u8]) -> CommandResult<ConsumerName> {
    let now = cx.now();
    let (name, created) = group_mut(cx, key, group)?.1.touch_consumer(name, now);
    if created {
        mark_group_changed(cx, key, "xgroup-createconsumer");
    }
    Ok(name)
}

/// Signals that entries were removed, without waking blocked readers.
fn mark_entries_removed(cx: &mut Context, key: &[u8], event: &str) {
    cx.engine.invalidate_reads(cx.db, key);
    mark_group_changed(cx, key, event);
}

fn mark_group_changed(cx: &mut Context, key: &[u8], event: &str) {
    cx.mark_changed_without_event(key);
    cx.notify(key, Class::Stream, event);
}
