//! XGROUP.

use super::*;
use crate::types::Edit;

pub const COMMANDS: &[Command] = &[
    Command::new("xgroup|create", -5, WRITE | DENYOOM, Keys::Range(2, 2, 1), create),
    Command::new("xgroup|setid", -5, WRITE, Keys::Range(2, 2, 1), set_id),
    Command::new("xgroup|destroy", 4, WRITE, Keys::Range(2, 2, 1), destroy),
    Command::new("xgroup|createconsumer", 5, WRITE | DENYOOM, Keys::Range(2, 2, 1), create_consumer),
    Command::new("xgroup|delconsumer", 5, WRITE, Keys::Range(2, 2, 1), delete_consumer),
    Command::new("xgroup|help", 2, LOADING | STALE, Keys::None, crate::commands::help),
];

const KEY_REQUIRED: CommandError = CommandError::new(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM \
    option to create an empty stream automatically.",
);

/// Reads ENTRIESREAD, and whether MKSTREAM is given.
fn parse_options(args: &[&[u8]], creating: bool) -> CommandResult<(Option<u64>, bool)> {
    let (mut options, mut entries_read, mut make_stream) = (Options(args), None, false);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"mkstream" if creating => make_stream = true,
            b"entriesread" if !options.0.is_empty() => match parse::int(options.value()?)? {
                ..-1 => return Err("ERR value for ENTRIESREAD must be positive or -1".into()),
                count => entries_read = count.try_into().ok(),
            },
            _ => return Err(MISUSED_SUBCOMMAND),
        }
    }
    Ok((entries_read, make_stream))
}

fn existing_group<'a>(cx: &'a mut Context, args: &[&[u8]]) -> CommandResult<(&'a Log, &'a mut Group)> {
    let stream = cx.get_mut::<Stream>(args[0])?.ok_or(KEY_REQUIRED)?;
    Ok((&stream.log, stream.groups.get_mut(args[1]).ok_or_else(|| no_group(args[0], args[1]))?))
}

fn set_position(group: &mut Group, log: &Log, id: Option<StreamId>, entries_read: Option<u64>) {
    group.last_delivered = id.unwrap_or(log.last_id);
    group.entries_read = entries_read.map(|count| count.min(log.entries_added));
}

fn create(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (key, (entries_read, make_stream)) = (args[0], parse_options(&args[3..], true)?);
    let exists = cx.get_for_write::<Stream>(key)?.is_some();
    if !exists && !make_stream {
        return Err(KEY_REQUIRED);
    }
    if args.len() > 6 {
        return Err(MISUSED_SUBCOMMAND);
    }
    let id = (args[2] != b"$").then(|| parse_id(args[2])).transpose()?;
    if !exists {
        cx.put(key, Stream::new(cx.config()).wrap(), None);
        cx.engine.invalidate_reads(cx.db, key);
        cx.wake_blocked(key);
    }
    let stream = cx.get_or_create::<Stream>(key)?;
    if stream.groups.contains_key(args[1]) {
        return Err("BUSYGROUP Consumer Group name already exists".into());
    }
    set_position(stream.groups.create(args[1]), &stream.log, id, entries_read);
    mark_group_changed(cx, key, "xgroup-create");
    out.ok();
    Ok(())
}

fn set_id(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (entries_read, _) = parse_options(&args[3..], false)?;
    let (log, group) = existing_group(cx, args)?;
    if args.len() > 5 {
        return Err(MISUSED_SUBCOMMAND);
    }
    set_position(
        group,
        log,
        (args[2] != b"$").then(|| parse_position(args[2], 0)).transpose()?,
        entries_read,
    );
    mark_group_changed(cx, args[0], "xgroup-setid");
    out.ok();
    Ok(())
}

fn destroy(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let existed = cx.get_mut::<Stream>(args[0])?.ok_or(KEY_REQUIRED)?.groups.remove(args[1]);
    if existed {
        mark_group_changed(cx, args[0], "xgroup-destroy");
        cx.wake_blocked(args[0]);
    }
    out.flag(existed);
    Ok(())
}

fn create_consumer(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let is_new = !existing_group(cx, args)?.1.consumers().contains_key(args[2]);
    if is_new {
        touch_consumer(cx, args[0], args[1], args[2])?;
    }
    out.flag(is_new);
    Ok(())
}

fn delete_consumer(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let held = existing_group(cx, args)?.1.remove_consumer(args[2]);
    if held.is_some() {
        mark_group_changed(cx, args[0], "xgroup-delconsumer");
    }
    out.count(held.unwrap_or(0));
    Ok(())
}
