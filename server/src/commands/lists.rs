//! Lists, with their blocking forms.

use super::prelude::*;
use crate::types::List;

pub const COMMANDS: &[Command] = &[
    Command::new("lpush", -3, WRITE | DENYOOM | FAST, Keys::FIRST, |cx, args, out| {
        push::<true>(cx, args, End::Left, out)
    }),
    Command::new("rpush", -3, WRITE | DENYOOM | FAST, Keys::FIRST, |cx, args, out| {
        push::<true>(cx, args, End::Right, out)
    }),
    Command::new("lpushx", -3, WRITE | DENYOOM | FAST, Keys::FIRST, |cx, args, out| {
        push::<false>(cx, args, End::Left, out)
    }),
    Command::new("rpushx", -3, WRITE | DENYOOM | FAST, Keys::FIRST, |cx, args, out| {
        push::<false>(cx, args, End::Right, out)
    }),
    Command::new("lpop", -2, WRITE | FAST, Keys::FIRST, |cx, args, out| pop(cx, args, End::Left, out)),
    Command::new("rpop", -2, WRITE | FAST, Keys::FIRST, |cx, args, out| pop(cx, args, End::Right, out)),
    Command::new("blpop", -3, WRITE | BLOCKING, Keys::Range(1, -2, 1), |cx, args, out| {
        blocking_pop(cx, args, End::Left, out)
    }),
    Command::new("brpop", -3, WRITE | BLOCKING, Keys::Range(1, -2, 1), |cx, args, out| {
        blocking_pop(cx, args, End::Right, out)
    }),
    Command::new("lmpop", -4, WRITE, Keys::Counted(1, 1), lmpop),
    Command::new("blmpop", -5, WRITE | BLOCKING, Keys::Counted(2, 1), blmpop),
    Command::new("lmove", 5, WRITE | DENYOOM, Keys::FIRST_TWO, lmove),
    Command::new("blmove", 6, WRITE | DENYOOM | BLOCKING, Keys::FIRST_TWO, blmove),
    Command::new("rpoplpush", 3, WRITE | DENYOOM, Keys::FIRST_TWO, rpoplpush),
    Command::new("brpoplpush", 4, WRITE | DENYOOM | BLOCKING, Keys::FIRST_TWO, brpoplpush),
    Command::new("llen", 2, READONLY | FAST, Keys::FIRST, llen),
    Command::new("lindex", 3, READONLY, Keys::FIRST, lindex),
    Command::new("lrange", 4, READONLY, Keys::FIRST, lrange),
    Command::new("lpos", -3, READONLY, Keys::FIRST, lpos),
    Command::new("lset", 4, WRITE | DENYOOM, Keys::FIRST, lset),
    Command::new("linsert", 5, WRITE | DENYOOM, Keys::FIRST, linsert),
    Command::new("lrem", 4, WRITE, Keys::FIRST, lrem),
    Command::new("ltrim", 4, WRITE, Keys::FIRST, ltrim),
];

/// An end of a list.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Left,
    Right,
}

fn parse_end(token: &[u8]) -> CommandResult<End> {
    match &*keyword(token) {
        b"left" => Ok(End::Left),
        b"right" => Ok(End::Right),
        _ => Err(SYNTAX),
    }
}

#[inline]
fn add(list: &mut List, end: End, item: Blob) {
    if end == End::Left { list.push_front(item) } else { list.push_back(item) }
}

#[inline]
fn take(list: &mut List, end: End) -> Blob {
    let item = if end == End::Left { list.pop_front() } else { list.pop_back() };
    shrink_capacity(list);
    item.expect("a stored list is not empty")
}

#[inline]
fn shrink_capacity(list: &mut List) {
    if list.capacity() > 1024 && list.len() < list.capacity() / 8 {
        list.shrink_to(list.len() * 2);
    }
}

fn signal_push(cx: &mut Context, key: &[u8], end: End) {
    cx.mark_modified(key, Class::List, if end == End::Left { "lpush" } else { "rpush" });
}

fn signal_pop(cx: &mut Context, key: &[u8], end: End) {
    cx.mark_modified(key, Class::List, if end == End::Left { "lpop" } else { "rpop" });
}

#[inline]
fn push<const CREATE: bool>(cx: &mut Context, args: &[&[u8]], end: End, out: &mut Reply) -> CommandResult {
    let list = if CREATE { Some(cx.get_or_create::<List>(args[0])?) } else { cx.get_mut(args[0])? };
    let Some(list) = list else {
        out.int(0);
        return Ok(());
    };
    args[1..].iter().for_each(|&item| add(list, end, item.into()));
    out.count(list.len());
    signal_push(cx, args[0], end);
    Ok(())
}

/// Replies with an array of up to `count` items.
fn pop_many(list: &mut List, end: End, count: usize, out: &mut Reply) {
    out.bulks((0..count.min(list.len())).map(|_| take(list, end)));
}

#[inline]
fn pop(cx: &mut Context, args: &[&[u8]], end: End, out: &mut Reply) -> CommandResult {
    let (key, count) = match *args {
        [key] => (key, None),
        [key, count] => (key, Some(parse::non_negative(count)?)),
        _ => return Err(cx.arity_error()),
    };
    match (cx.get_mut::<List>(key)?, count) {
        (None, None) => out.null(),
        (None, Some(_)) => out.null_array(),
        (Some(_), Some(0)) => out.array(0),
        (Some(list), count) => {
            match count {
                None => out.bulk(take(list, end)),
                Some(count) => pop_many(list, end, count, out),
            }
            signal_pop(cx, key, end);
        }
    }
    Ok(())
}

/// Pops from the first of `keys` that exists, and returns whether one did.
fn pop_first(
    cx: &mut Context,
    keys: &[&[u8]],
    end: End,
    count: Option<usize>,
    out: &mut Reply,
) -> CommandResult<bool> {
    for key in keys {
        let Some(list) = cx.get_mut::<List>(key)? else { continue };
        out.array(2);
        out.bulk(key);
        match count {
            None => out.bulk(take(list, end)),
            Some(count) => pop_many(list, end, count, out),
        }
        signal_pop(cx, key, end);
        return Ok(true);
    }
    Ok(false)
}

fn wait_for(cx: &mut Context, keys: &[&[u8]], deadline: Option<u64>, out: &mut Reply) {
    if cx.can_block() { cx.block(Wait::new(keys, Kind::List, deadline)) } else { out.null_array() }
}

#[inline]
fn blocking_pop(cx: &mut Context, args: &[&[u8]], end: End, out: &mut Reply) -> CommandResult {
    let (timeout, keys) = args.split_last().ok_or(SYNTAX)?;
    let deadline = parse::timeout_seconds(timeout, cx.now())?;
    if !pop_first(cx, keys, end, None, out)? {
        wait_for(cx, keys, deadline, out);
    }
    Ok(())
}

fn lmpop(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (keys, end, count) = parse::multi_pop(args, ["left", "right"])?;
    if !pop_first(cx, keys, [End::Left, End::Right][end], Some(count), out)? {
        out.null_array();
    }
    Ok(())
}

fn blmpop(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (keys, end, count) = parse::multi_pop(&args[1..], ["left", "right"])?;
    let deadline = parse::timeout_seconds(args[0], cx.now())?;
    if !pop_first(cx, keys, [End::Left, End::Right][end], Some(count), out)? {
        wait_for(cx, keys, deadline, out);
    }
    Ok(())
}

/// Moves an item from the list `args[0]` to `args[1]`. With a timeout, waits for one.
fn move_item(
    cx: &mut Context,
    args: &[&[u8]],
    (from, to): (End, End),
    timeout: Option<&[u8]>,
    out: &mut Reply,
) -> CommandResult {
    let (source, destination) = (args[0], args[1]);
    let wait = timeout.map(|timeout| parse::timeout_seconds(timeout, cx.now())).transpose()?;
    if cx.get_mut::<List>(source)?.is_none() {
        match wait.filter(|_| cx.can_block()) {
            Some(deadline) => cx.block(Wait::new(&args[..1], Kind::List, deadline)),
            None => out.null(),
        }
        return Ok(());
    }
    cx.get_for_write::<List>(destination)?;
    let item = take(cx.get_mut(source)?.expect("just seen"), from);
    out.bulk(&item);
    add(cx.get_or_create(destination)?, to, item);
    signal_push(cx, destination, to);
    signal_pop(cx, source, from);
    Ok(())
}

fn lmove(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    move_item(cx, args, (parse_end(args[2])?, parse_end(args[3])?), None, out)
}

fn blmove(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    move_item(cx, args, (parse_end(args[2])?, parse_end(args[3])?), Some(args[4]), out)
}

fn rpoplpush(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    move_item(cx, args, (End::Right, End::Left), None, out)
}

fn brpoplpush(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    move_item(cx, args, (End::Right, End::Left), Some(args[2]), out)
}

fn llen(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(cx.get::<List>(args[0])?.map_or(0, List::len));
    Ok(())
}

fn position(list: &List, index: &[u8]) -> CommandResult<Option<usize>> {
    let index = parse::int(index)?;
    let index = if index < 0 { index + list.len() as i64 } else { index };
    Ok(usize::try_from(index).ok().filter(|&position| position < list.len()))
}

fn lindex(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    match cx.get::<List>(args[0])? {
        Some(list) => out.bulk_or_null(position(list, args[1])?.map(|index| &list[index])),
        None => out.null(),
    }
    Ok(())
}

fn lrange(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (start, stop) = (parse::int(args[1])?, parse::int(args[2])?);
    match cx.get::<List>(args[0])? {
        Some(list) => out.bulks(list.range(parse::index_range(start, stop, list.len()))),
        None => out.array(0),
    }
    Ok(())
}

fn lpos(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (mut options, mut rank, mut count, mut max_len) = (Options(&args[2..]), 1, None, 0);
    while let Some(option) = options.next() {
        match (&*keyword(option), options.value()?) {
            (b"rank", value) => rank = parse::int_in(value, -i64::MAX..=i64::MAX)?,
            (b"count", value) => count = Some(parse::at_least(value, 0, "ERR COUNT can't be negative")?),
            (b"maxlen", value) => max_len = parse::at_least(value, 0, "ERR MAXLEN can't be negative")?,
            _ => return Err(SYNTAX),
        }
        if rank == 0 {
            return Err(
                "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
                or use negative to start from the end of the list"
                    .into(),
            );
        }
    }
    let (empty, unlimited) = (List::new(), |limit| if limit == 0 { usize::MAX } else { limit });
    let list = cx.get::<List>(args[0])?.unwrap_or(&empty);
    let walk = (0..list.len().min(unlimited(max_len)))
        .map(|index| if rank < 0 { list.len() - 1 - index } else { index });
    let mut found = walk.filter(|&index| *list[index] == *args[1]).skip(rank.unsigned_abs() as usize - 1);
    match count {
        Some(count) => {
            let start = out.len();
            let len = found.take(unlimited(count)).map(|index| out.count(index)).count();
            out.prefix(start, |out| out.array(len));
        }
        None => match found.next() {
            Some(index) => out.count(index),
            None => out.null(),
        },
    }
    Ok(())
}

fn lset(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let list = cx.get_mut::<List>(args[0])?.ok_or(NO_SUCH_KEY)?;
    let index = position(list, args[1])?.ok_or("ERR index out of range")?;
    list[index] = args[2].into();
    cx.mark_modified(args[0], Class::List, "lset");
    out.ok();
    Ok(())
}

fn linsert(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let shift = ["before", "after"].iter().position(|side| is(args[1], side)).ok_or(SYNTAX)?;
    let Some(list) = cx.get_mut::<List>(args[0])? else {
        out.int(0);
        return Ok(());
    };
    match list.iter().position(|item| **item == *args[2]) {
        Some(pivot) => {
            list.insert(pivot + shift, args[3].into());
            out.count(list.len());
            cx.mark_modified(args[0], Class::List, "linsert");
        }
        None => out.int(-1),
    }
    Ok(())
}

fn lrem(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let count = parse::int_in(args[1], -i64::MAX..=i64::MAX)?;
    let limit = if count == 0 { usize::MAX } else { count.unsigned_abs() as usize };
    let removed = cx.get_mut(args[0])?.map_or(0, |list| {
        remove_matches(list, args[2], if count >= 0 { End::Left } else { End::Right }, limit)
    });
    if removed > 0 {
        cx.mark_modified(args[0], Class::List, "lrem");
    }
    out.count(removed);
    Ok(())
}

/// Touches only the range from one end to the last match, so removing near an end stays cheap.
fn remove_matches(list: &mut List, unwanted: &[u8], from: End, limit: usize) -> usize {
    let (matches, len) = (|item: &Blob| **item == *unwanted, list.len());
    let to_index = |step: usize| if from == End::Left { step } else { len - 1 - step };
    let Some(last) = (0..len).filter(|&step| matches(&list[to_index(step)])).take(limit).last() else {
        return 0;
    };
    let mut gap = last + 1;
    for step in (0..=last).rev() {
        if !matches(&list[to_index(step)]) {
            gap -= 1;
            list.swap(to_index(step), to_index(gap));
        }
    }
    list.drain(if from == End::Left { 0..gap } else { len - gap..len });
    shrink_capacity(list);
    gap
}

fn ltrim(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (start, stop) = (parse::int(args[1])?, parse::int(args[2])?);
    if let Some(list) = cx.get_mut::<List>(args[0])? {
        let kept = parse::index_range(start, stop, list.len());
        list.truncate(kept.end);
        list.drain(..kept.start);
        shrink_capacity(list);
        cx.mark_modified(args[0], Class::List, "ltrim");
    }
    out.ok();
    Ok(())
}
