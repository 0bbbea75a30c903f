//! Deleting stream entries by ID.

use super::*;
use crate::types::stream::Deletion;

pub const COMMANDS: &[Command] = &[
    Command::new("xdel", -3, WRITE | FAST, Keys::FIRST, xdel),
    Command::new("xdelex", -5, WRITE | FAST, Keys::FIRST, xdelex),
    Command::new("xackdel", -6, WRITE | FAST, Keys::FIRST, xackdel),
];

/// What XDELEX and XACKDEL report for each ID.
const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_NEEDED: i64 = 2;

fn xdel(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let deleted = match cx.get_mut::<Stream>(args[0])? {
        Some(stream) => parse_ids(&args[1..])?
            .filter(|&id| stream.delete(id, References::Keep) == Deletion::Deleted)
            .count(),
        None => 0,
    };
    if deleted > 0 {
        mark_entries_removed(cx, args[0], "xdel");
    }
    out.count(deleted);
    Ok(())
}

/// Reads `[KEEPREF | DELREF | ACKED] IDS numids id...`, in either order.
fn parse_options<'a>(args: &'a [&'a [u8]]) -> CommandResult<(References, &'a [&'a [u8]])> {
    let (mut options, mut references, mut ids) = (Options(args), None, None);
    while let Some(option) = options.next() {
        if is(option, "ids") {
            let count = parse::at_least(options.value()?, 1, "ERR Number of IDs must be a positive integer")?;
            let parsed = options.0.split_off(..count);
            ids = Some(parsed.ok_or("ERR The `numids` parameter must match the number of arguments")?);
        } else if references.replace(parse_references(option).ok_or(SYNTAX)?).is_some() {
            return Err(SYNTAX);
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or("ERR IDS option is required")?))
}

/// XDELEX, or with a group XACKDEL.
fn delete(
    cx: &mut Context,
    key: &[u8],
    group: Option<&[u8]>,
    options: &[&[u8]],
    out: &mut Reply,
) -> CommandResult {
    let stream = cx.get_mut::<Stream>(key)?;
    let (references, ids) = parse_options(options)?;
    out.array(ids.len());
    let Some(stream) = stream.filter(|stream| group.is_none_or(|name| stream.groups.contains_key(name)))
    else {
        ids.iter().for_each(|_| out.int(NOT_FOUND));
        return Ok(());
    };
    let (mut has_deleted, mut has_acknowledged) = (false, false);
    for id in parse_ids(ids)? {
        if let Some(group) = group.and_then(|name| stream.groups.get_mut(name)) {
            if !group.acknowledge(id) {
                out.int(NOT_FOUND);
                continue;
            }
            has_acknowledged = true;
        }
        let deletion = stream.delete(id, references);
        has_deleted |= deletion == Deletion::Deleted;
        has_acknowledged |= deletion == Deletion::OnlyReferences;
        out.int(match deletion {
            Deletion::StillReferenced => STILL_NEEDED,
            Deletion::NotFound | Deletion::OnlyReferences if group.is_none() => NOT_FOUND,
            _ => DELETED,
        });
    }
    if has_deleted {
        mark_entries_removed(cx, key, "xdel");
    } else if has_acknowledged {
        cx.mark_changed_without_event(key);
    }
    Ok(())
}

fn xdelex(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    delete(cx, args[0], None, &args[1..], out)
}

fn xackdel(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.lookup_for_read(args[0]);
    delete(cx, args[0], Some(args[1]), &args[2..], out)
}
