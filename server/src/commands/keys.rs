//! Commands for keys of any type.

use super::expiry_option::{self, Conditions, Expiry, Unit, invalid_time};
use super::prelude::*;
use crate::db::Entry;
use crate::glob;

pub const COMMANDS: &[Command] = &[
    Command::new("del", -2, WRITE, Keys::ALL, del),
    Command::new("unlink", -2, WRITE | FAST, Keys::ALL, del),
    Command::new("exists", -2, READONLY | FAST, Keys::ALL, exists),
    Command::new("touch", -2, READONLY | FAST, Keys::ALL, touch),
    Command::new("type", 2, READONLY | FAST, Keys::FIRST, kind),
    Command::new("keys", 2, READONLY, Keys::None, keys),
    Command::new("randomkey", 1, READONLY, Keys::None, randomkey),
    Command::new("rename", 3, WRITE, Keys::FIRST_TWO, rename::<true>),
    Command::new("renamenx", 3, WRITE | FAST, Keys::FIRST_TWO, rename::<false>),
    Command::new("copy", -3, WRITE | DENYOOM, Keys::FIRST_TWO, copy),
    Command::new("move", 3, WRITE | FAST, Keys::FIRST, move_key),
    Command::new("expire", -3, WRITE | FAST, Keys::FIRST, |cx, args, out| {
        expire(cx, args, Unit::Seconds, out)
    }),
    Command::new("pexpire", -3, WRITE | FAST, Keys::FIRST, |cx, args, out| {
        expire(cx, args, Unit::Millis, out)
    }),
    Command::new("expireat", -3, WRITE | FAST, Keys::FIRST, |cx, args, out| {
        expire(cx, args, Unit::UnixSeconds, out)
    }),
    Command::new("pexpireat", -3, WRITE | FAST, Keys::FIRST, |cx, args, out| {
        expire(cx, args, Unit::UnixMillis, out)
    }),
    Command::new("ttl", 2, READONLY | FAST, Keys::FIRST, |cx, args, out| ttl(cx, args, Unit::Seconds, out)),
    Command::new("pttl", 2, READONLY | FAST, Keys::FIRST, |cx, args, out| ttl(cx, args, Unit::Millis, out)),
    Command::new("expiretime", 2, READONLY | FAST, Keys::FIRST, |cx, args, out| {
        ttl(cx, args, Unit::UnixSeconds, out)
    }),
    Command::new("pexpiretime", 2, READONLY | FAST, Keys::FIRST, |cx, args, out| {
        ttl(cx, args, Unit::UnixMillis, out)
    }),
    Command::new("persist", 2, WRITE | FAST, Keys::FIRST, persist),
    Command::new("object|encoding", 3, READONLY, Keys::Range(2, 2, 1), object_encoding),
    Command::new("object|refcount", 3, READONLY, Keys::Range(2, 2, 1), object_refcount),
    Command::new("object|idletime", 3, READONLY, Keys::Range(2, 2, 1), object_idletime),
    Command::new("object|freq", 3, READONLY, Keys::Range(2, 2, 1), object_freq),
    Command::new("object|help", 2, LOADING | STALE, Keys::None, super::help),
];

const SAME_OBJECT: CommandError = CommandError::new("ERR source and destination objects are the same");

fn del(cx: &mut Context, keys: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(keys.iter().filter(|key| cx.delete(key)).count());
    Ok(())
}

fn exists(cx: &mut Context, keys: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(keys.iter().filter_map(|key| cx.lookup_without_touch(key)).count());
    Ok(())
}

fn touch(cx: &mut Context, keys: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(
        keys.iter().filter_map(|key| cx.lookup_without_touch(key).map(|index| cx.mark_used(index))).count(),
    );
    Ok(())
}

fn entry<'a>(cx: &'a mut Context, key: &[u8]) -> Option<&'a Entry> {
    cx.lookup_without_touch(key).map(|index| cx.keyspace().keys().get_index(index).1)
}

fn kind(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.status(entry(cx, args[0]).map_or("none", |entry| entry.object.kind().name()));
    Ok(())
}

fn keys(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.counted_bulks(cx.keyspace().keys().keys().filter(|key| glob::matches_name(args[0], key)));
    Ok(())
}

fn randomkey(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (mut random, keys) = (cx.fork_rng(), cx.keyspace().keys());
    out.bulk_or_null((!keys.is_empty()).then(|| keys.get_index(random.below(keys.len())).0));
    Ok(())
}

/// Stores a renamed or copied value. Redis announces the key as new, and only last as overwritten.
pub fn store_transferred_value(
    cx: &mut Context,
    key: &[u8],
    object: Object,
    deadline: Option<u64>,
    events: &[(&[u8], &str)],
) {
    let kind = object.kind();
    let replaced = cx.lookup_for_write(key).map(|index| cx.engine.dbs[cx.db].remove_at(index).1.kind());
    cx.put(key, object, deadline);
    events.iter().for_each(|(key, event)| cx.mark_modified(key, Class::Generic, event));
    if let Some(replaced) = replaced {
        cx.notify_overwritten(key, replaced != kind);
    }
}

fn rename<const REPLACE: bool>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (old, new) = (args[0], args[1]);
    let index = cx.lookup_for_write(old).ok_or(NO_SUCH_KEY)?;
    let moves = old != new && (REPLACE || cx.lookup_for_write(new).is_none());
    if moves {
        let deadline = cx.keyspace().deadline(index);
        let (_, object) = cx.engine.dbs[cx.db].remove_at(index);
        store_transferred_value(cx, new, object, deadline, &[(old, "rename_from"), (new, "rename_to")]);
    }
    if REPLACE {
        out.ok()
    } else {
        out.flag(moves)
    }
    Ok(())
}

/// Reads a database's index, and makes sure that the database exists.
pub fn parse_db(cx: &mut Context, text: &[u8]) -> CommandResult<usize> {
    let index = usize::try_from(parse::int_in(text, i32::MIN.into()..=i32::MAX.into())?);
    let index = index.ok().filter(|&index| index < cx.config().databases).ok_or(NO_SUCH_DB)?;
    cx.engine.open_db(index);
    Ok(index)
}

fn with_db<T>(cx: &mut Context, db: usize, run: impl FnOnce(&mut Context) -> T) -> T {
    let selected = std::mem::replace(&mut cx.db, db);
    let result = run(cx);
    cx.db = selected;
    result
}

fn copy(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (source, target) = (args[0], args[1]);
    let (mut options, mut db, mut replace) = (Options(&args[2..]), cx.db, false);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"replace" => replace = true,
            b"db" => db = parse_db(cx, options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    cx.engine.record_read(db, target);
    if (source, db) == (target, cx.db) {
        return Err(SAME_OBJECT);
    }
    let found = cx
        .lookup_for_read(source)
        .filter(|_| replace || with_db(cx, db, |cx| cx.lookup_for_write(target)).is_none());
    if let Some(index) = found {
        let (object, deadline) = (cx.get_object_mut(index).clone(), cx.keyspace().deadline(index));
        with_db(cx, db, |cx| store_transferred_value(cx, target, object, deadline, &[(target, "copy_to")]));
    }
    out.flag(found.is_some());
    Ok(())
}

fn move_key(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.deny_in_cluster("MOVE")?;
    let (key, db) = (args[0], parse_db(cx, args[1])?);
    cx.engine.record_read(db, key);
    if db == cx.db {
        return Err(SAME_OBJECT);
    }
    let found = cx.lookup_for_write(key).filter(|_| with_db(cx, db, |cx| cx.lookup_for_write(key)).is_none());
    if let Some(index) = found {
        let deadline = cx.keyspace().deadline(index);
        let (_, object) = cx.engine.dbs[cx.db].remove_at(index);
        with_db(cx, db, |cx| cx.put(key, object, deadline));
        cx.mark_modified(key, Class::Generic, "move_from");
        with_db(cx, db, |cx| cx.mark_modified(key, Class::Generic, "move_to"));
    }
    out.flag(found.is_some());
    Ok(())
}

fn expire(cx: &mut Context, args: &[&[u8]], unit: Unit, out: &mut Reply) -> CommandResult {
    let mut when = Conditions::default();
    if let Some(unknown) = args[2..].iter().find(|option| !when.read(&keyword(option))) {
        return Err(CommandError::with_argument("ERR Unsupported option ", unknown, ""));
    }
    if when.nx && (when.xx || when.gt || when.lt) {
        return Err("ERR NX and XX, GT or LT options at the same time are not compatible".into());
    }
    if when.gt && when.lt {
        return Err("ERR GT and LT options at the same time are not compatible".into());
    }
    let deadline = unit.deadline(parse::int(args[1])?, cx.now()).ok_or_else(|| invalid_time(cx))?;
    let allowed =
        cx.lookup_for_write(args[0]).is_some_and(|index| when.allow(cx.keyspace().deadline(index), deadline));
    out.flag(allowed && expiry_option::apply(cx, args[0], Expiry::from_deadline(deadline, cx.now())));
    Ok(())
}

fn ttl(cx: &mut Context, args: &[&[u8]], unit: Unit, out: &mut Reply) -> CommandResult {
    let deadline = cx.lookup_without_touch(args[0]).map(|index| cx.keyspace().deadline(index));
    out.int(deadline.map_or(-2, |deadline| {
        deadline.map_or(-1, |deadline| unit.format_deadline(deadline, cx.now(), 500))
    }));
    Ok(())
}

fn persist(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.flag(expiry_option::apply(cx, args[0], Expiry::Never));
    Ok(())
}

/// OBJECT counts a miss, but sends no event for it.
fn inspect<'a>(cx: &'a mut Context, key: &[u8]) -> Option<&'a Entry> {
    if cx.keyspace().get(key).is_none() {
        cx.engine.stats.misses += 1;
        return None;
    }
    entry(cx, key)
}

fn object_encoding(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    inspect(cx, args[0]);
    out.bulk_or_null(cx.keyspace().get(args[0]).map(|object| object.encoding(cx.config())));
    Ok(())
}

fn object_refcount(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if inspect(cx, args[0]).is_some() {
        out.int(1)
    } else {
        out.null()
    }
    Ok(())
}

const POLICY_NOTE: &str = "Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust.";

fn object_idletime(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (now, is_lfu) = ((cx.now() / 1000) as u32, cx.config().eviction_policy.is_lfu());
    match inspect(cx, args[0]) {
        Some(_) if is_lfu => {
            return Err(format!(
                "ERR An LFU maxmemory policy is selected, idle time not tracked. {POLICY_NOTE}"
            )
            .into());
        }
        Some(entry) => out.int(now.saturating_sub(entry.touched).into()),
        None => out.null(),
    }
    Ok(())
}

fn object_freq(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if inspect(cx, args[0]).is_none() {
        out.null();
    } else if cx.config().eviction_policy.is_lfu() {
        out.int(cx.engine.get_access_frequency(cx.db, args[0]).into());
    } else {
        return Err(format!(
            "ERR An LFU maxmemory policy is not selected, access frequency not tracked. {POLICY_NOTE}"
        )
        .into());
    }
    Ok(())
}
