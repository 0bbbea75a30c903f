//! XINFO.

use super::*;

pub const COMMANDS: &[Command] = &[
    Command::new("xinfo|stream", -3, READONLY, Keys::Range(2, 2, 1), stream),
    Command::new("xinfo|groups", 3, READONLY, Keys::Range(2, 2, 1), groups),
    Command::new("xinfo|consumers", 4, READONLY, Keys::Range(2, 2, 1), consumers),
    Command::new("xinfo|help", 2, LOADING | STALE, Keys::None, crate::commands::help),
];

fn int_or_null(number: Option<i64>, out: &mut Reply) {
    match number {
        Some(number) => out.int(number),
        None => out.null(),
    }
}

/// Three fields.
fn write_progress(log: &Log, group: &Group, out: &mut Reply) {
    group.last_delivered.reply(out.field("last-delivered-id"));
    int_or_null(group.entries_read.map(|count| count as i64), out.field("entries-read"));
    int_or_null(log.lag(group), out.field("lag"));
}

fn groups(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let stream = cx.get::<Stream>(args[0])?.ok_or(NO_SUCH_KEY)?;
    out.array(stream.groups.len());
    for (name, group) in stream.groups.iter() {
        out.map(6);
        out.field("name").bulk(name);
        out.field("consumers").count(group.consumers().len());
        out.field("pending").count(group.pending().len());
        write_progress(&stream.log, group, out);
    }
    Ok(())
}

fn consumers(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let now = cx.now();
    let stream = cx.get::<Stream>(args[0])?.ok_or(NO_SUCH_KEY)?;
    let group = stream.groups.get(args[1]).ok_or_else(|| no_group(args[0], args[1]))?;
    out.array(group.consumers().len());
    for (name, consumer) in group.consumers() {
        out.map(4);
        out.field("name").bulk(name);
        out.field("pending").count(consumer.pending.len());
        out.field("idle").int(now.saturating_sub(consumer.seen_at) as i64);
        out.field("inactive")
            .int(consumer.active_at.map_or(-1, |active_at| now.saturating_sub(active_at) as i64));
    }
    Ok(())
}

fn stream(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    const DEFAULT_COUNT: usize = 10;
    let now = cx.now();
    let stream = cx.get::<Stream>(args[0])?.ok_or(NO_SUCH_KEY)?;
    let full_count = match args[1..] {
        [] => None,
        [full] if is(full, "full") => Some(DEFAULT_COUNT),
        [full, option, count] if is(full, "full") && is(option, "count") => Some(match parse::int(count)? {
            ..0 => DEFAULT_COUNT,
            0 => usize::MAX,
            count => count as usize,
        }),
        _ => return Err(MISUSED_SUBCOMMAND),
    };
    out.map(if full_count.is_some() { 15 } else { 16 });
    write_counters(stream, now, out);
    let entries = &stream.log.entries;
    if let Some(count) = full_count {
        write_entries(entries.from(StreamId::ZERO).take(count), out.field("entries"));
        out.field("groups").array(stream.groups.len());
        stream.groups.iter().for_each(|(name, group)| write_group(&stream.log, name, group, count, out));
        return Ok(());
    }
    out.field("groups").count(stream.groups.len());
    for (name, entry) in
        [("first-entry", entries.from(StreamId::ZERO).next()), ("last-entry", entries.last())]
    {
        match entry {
            Some(entry) => write_entry(entry, out.field(name)),
            None => out.field(name).null(),
        }
    }
    Ok(())
}

/// Thirteen fields.
fn write_counters(Stream { log, idempotency, retention, .. }: &Stream, now: u64, out: &mut Reply) {
    let (producers, messages) = idempotency.as_ref().map_or((0, 0), |known| known.tracked(*retention, now));
    let (added, duplicates) = idempotency.as_ref().map_or((0, 0), |known| (known.added, known.duplicates));
    out.field("length").count(log.entries.len());
    out.field("radix-tree-keys").count(log.entries.node_count());
    out.field("radix-tree-nodes").count(log.entries.node_count() + 1);
    log.last_id.reply(out.field("last-generated-id"));
    log.max_deleted_id.reply(out.field("max-deleted-entry-id"));
    out.field("entries-added").int(log.entries_added as i64);
    log.entries.first_id().reply(out.field("recorded-first-entry-id"));
    out.field("idmp-duration").int(retention.seconds as i64);
    out.field("idmp-maxsize").count(retention.per_producer);
    out.field("pids-tracked").count(producers);
    out.field("iids-tracked").count(messages);
    out.field("iids-added").int(added as i64);
    out.field("iids-duplicates").int(duplicates as i64);
}

fn write_group(log: &Log, name: &[u8], group: &Group, count: usize, out: &mut Reply) {
    let write_pending =
        |ids: &mut dyn ExactSizeIterator<Item = &StreamId>, with_owner: bool, out: &mut Reply| {
            out.field("pending").array(ids.len().min(count));
            for id in ids.take(count) {
                let pending = &group.pending()[id];
                out.array(3 + usize::from(with_owner));
                id.reply(out);
                if with_owner {
                    out.bulk(pending.owner.as_deref().unwrap_or_default());
                }
                out.int(pending.delivered_at as i64);
                out.int(pending.deliveries as i64);
            }
        };
    let held: usize = group.consumers().values().map(|consumer| consumer.pending.len()).sum();
    out.map(8);
    out.field("name").bulk(name);
    write_progress(log, group, out);
    out.field("pel-count").count(group.pending().len());
    out.field("nacked-count").count(group.pending().len() - held);
    write_pending(&mut group.pending().keys(), true, out);
    out.field("consumers").array(group.consumers().len());
    for (name, consumer) in group.consumers() {
        out.map(5);
        out.field("name").bulk(name);
        out.field("seen-time").int(consumer.seen_at as i64);
        out.field("active-time").int(consumer.active_at.map_or(-1, |active_at| active_at as i64));
        out.field("pel-count").count(consumer.pending.len());
        write_pending(&mut consumer.pending.iter(), false, out);
    }
}
