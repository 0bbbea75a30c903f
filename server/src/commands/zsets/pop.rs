//! Taking the lowest or highest members of a sorted set.

use super::*;

pub const COMMANDS: &[Command] = &[
    Command::new("zpopmin", -2, WRITE | FAST, Keys::FIRST, pop::<false>),
    Command::new("zpopmax", -2, WRITE | FAST, Keys::FIRST, pop::<true>),
    Command::new("bzpopmin", -3, WRITE | BLOCKING | FAST, Keys::Range(1, -2, 1), blocking_pop::<false>),
    Command::new("bzpopmax", -3, WRITE | BLOCKING | FAST, Keys::Range(1, -2, 1), blocking_pop::<true>),
    Command::new("zmpop", -4, WRITE, Keys::Counted(1, 1), zmpop),
    Command::new("bzmpop", -5, WRITE | BLOCKING, Keys::Counted(2, 1), bzmpop),
];

/// Takes up to `count` members of a key, if it exists. `header` is told how many there will be.
fn take(
    cx: &mut Context,
    (key, highest, count): (&[u8], bool, usize),
    as_pairs: bool,
    out: &mut Reply,
    header: impl FnOnce(usize, &mut Reply),
) -> CommandResult<bool> {
    let Some(zset) = cx.get_mut::<ZSet>(key)? else { return Ok(false) };
    let count = count.min(zset.len());
    let ranks = if highest { zset.len() - count..zset.len() } else { 0..count };
    header(count, out);
    zset.for_each(ranks.clone(), highest, |member, score| {
        if as_pairs {
            out.array(2);
        }
        out.bulk(member);
        out.double(score);
    });
    if count > 0 {
        zset.remove_ranks(ranks);
        cx.mark_modified(key, Class::ZSet, if highest { "zpopmax" } else { "zpopmin" });
    }
    Ok(true)
}

fn pop<const HIGHEST: bool>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (count, as_pairs) = match args[1..] {
        [] => (1, false),
        [count] => (parse::non_negative(count)?, out.resp3),
        _ => return Err(SYNTAX),
    };
    let header = |len: usize, out: &mut Reply| out.array(if as_pairs { len } else { len * 2 });
    if !take(cx, (args[0], HIGHEST, count), as_pairs, out, header)? {
        out.array(0);
    }
    Ok(())
}

/// Pops from the first of `keys` that exists. With no count, the reply is the key and one member.
/// With a deadline, even an endless one, it waits if none exists.
fn pop_first(
    cx: &mut Context,
    (keys, highest, count): (&[&[u8]], bool, Option<usize>),
    deadline: Option<Option<u64>>,
    out: &mut Reply,
) -> CommandResult {
    for key in keys {
        let header = |len: usize, out: &mut Reply| {
            out.array(if count.is_some() { 2 } else { 3 });
            out.bulk(key);
            if count.is_some() {
                out.array(len);
            }
        };
        if take(cx, (key, highest, count.unwrap_or(1)), count.is_some(), out, header)? {
            return Ok(());
        }
    }
    match deadline.filter(|_| cx.can_block()) {
        Some(deadline) => cx.block(Wait::new(keys, Kind::ZSet, deadline)),
        None => out.null_array(),
    }
    Ok(())
}

fn blocking_pop<const HIGHEST: bool>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (timeout, keys) = args.split_last().ok_or(SYNTAX)?;
    pop_first(cx, (keys, HIGHEST, None), Some(parse::timeout_seconds(timeout, cx.now())?), out)
}

fn zmpop(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (keys, end, count) = parse::multi_pop(args, ["min", "max"])?;
    pop_first(cx, (keys, end == 1, Some(count)), None, out)
}

fn bzmpop(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (keys, end, count) = parse::multi_pop(&args[1..], ["min", "max"])?;
    pop_first(cx, (keys, end == 1, Some(count)), Some(parse::timeout_seconds(args[0], cx.now())?), out)
}
