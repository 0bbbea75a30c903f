//! Sets.

use super::prelude::*;
use super::scan::scan_collection;
use crate::types::{Edit, Set};

pub const COMMANDS: &[Command] = &[
    Command::new("sadd", -3, WRITE | DENYOOM | FAST, Keys::FIRST, sadd),
    Command::new("srem", -3, WRITE | FAST, Keys::FIRST, srem),
    Command::new("scard", 2, READONLY | FAST, Keys::FIRST, scard),
    Command::new("sismember", 3, READONLY | FAST, Keys::FIRST, sismember),
    Command::new("smismember", -3, READONLY | FAST, Keys::FIRST, smismember),
    Command::new("smembers", 2, READONLY, Keys::FIRST, smembers),
    Command::new("smove", 4, WRITE | FAST, Keys::FIRST_TWO, smove),
    Command::new("spop", -2, WRITE | FAST, Keys::FIRST, spop),
    Command::new("srandmember", -2, READONLY, Keys::FIRST, srandmember),
    Command::new("sscan", -3, READONLY, Keys::FIRST, sscan),
    Command::new("sinter", -2, READONLY, Keys::ALL, |cx, args, out| {
        combine(cx, args, SetOperation::Intersection, out)
    }),
    Command::new("sunion", -2, READONLY, Keys::ALL, |cx, args, out| {
        combine(cx, args, SetOperation::Union, out)
    }),
    Command::new("sdiff", -2, READONLY, Keys::ALL, |cx, args, out| {
        combine(cx, args, SetOperation::Difference, out)
    }),
    Command::new("sinterstore", -3, WRITE | DENYOOM, Keys::ALL, |cx, args, out| {
        store(cx, args, SetOperation::Intersection, out)
    }),
    Command::new("sunionstore", -3, WRITE | DENYOOM, Keys::ALL, |cx, args, out| {
        store(cx, args, SetOperation::Union, out)
    }),
    Command::new("sdiffstore", -3, WRITE | DENYOOM, Keys::ALL, |cx, args, out| {
        store(cx, args, SetOperation::Difference, out)
    }),
    Command::new("sintercard", -3, READONLY, Keys::Counted(1, 1), sintercard),
];

fn add_members(cx: &mut Context, key: &[u8], members: &[&[u8]]) -> CommandResult<usize> {
    let limits = cx.config().set;
    let set = cx.get_or_create::<Set>(key)?;
    let added = members.iter().filter(|member| set.add(member, limits)).count();
    if added > 0 {
        cx.mark_modified(key, Class::Set, "sadd");
    }
    Ok(added)
}

fn remove_members(cx: &mut Context, key: &[u8], members: &[&[u8]]) -> CommandResult<usize> {
    let removed =
        cx.get_mut::<Set>(key)?.map_or(0, |set| members.iter().filter(|member| set.remove(member)).count());
    if removed > 0 {
        cx.mark_modified(key, Class::Set, "srem");
    }
    Ok(removed)
}

fn sadd(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(add_members(cx, args[0], &args[1..])?);
    Ok(())
}

fn srem(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(remove_members(cx, args[0], &args[1..])?);
    Ok(())
}

fn scard(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(cx.get::<Set>(args[0])?.map_or(0, Set::len));
    Ok(())
}

fn contains_member(set: Option<&Set>, member: &[u8]) -> bool {
    set.is_some_and(|set| set.members().contains(member))
}

fn sismember(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.flag(contains_member(cx.get(args[0])?, args[1]));
    Ok(())
}

fn smismember(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let set = cx.get(args[0])?;
    out.array(args.len() - 1);
    args[1..].iter().for_each(|member| out.flag(contains_member(set, member)));
    Ok(())
}

fn members(set: Option<&Set>) -> impl Iterator<Item = &Blob> {
    set.into_iter().flat_map(|set| set.members().keys())
}

fn write_members(set: Option<&Set>, out: &mut Reply) {
    out.set(set.map_or(0, Set::len));
    members(set).for_each(|member| out.bulk(member));
}

fn smembers(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    write_members(cx.get(args[0])?, out);
    Ok(())
}

fn smove(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    // Redis looks both keys up before it looks at either.
    cx.lookup_for_write(args[1]);
    let source = cx.get_for_write::<Set>(args[0])?;
    let moves = contains_member(source, args[2]);
    if source.is_some() {
        cx.get_for_write::<Set>(args[1])?;
    }
    if moves && args[0] != args[1] {
        remove_members(cx, args[0], &args[2..])?;
        add_members(cx, args[1], &args[2..])?;
    }
    out.flag(moves);
    Ok(())
}

fn optional_count<'a>(args: &[&'a [u8]]) -> CommandResult<Option<&'a [u8]>> {
    if args.len() > 2 { Err(SYNTAX) } else { Ok(args.get(1).copied()) }
}

fn spop(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let count = optional_count(args)?.map(parse::non_negative).transpose()?;
    let mut random = cx.fork_rng();
    match (cx.get_mut::<Set>(args[0])?, count) {
        (None, None) => out.null(),
        (None, Some(_)) | (_, Some(0)) => out.set(0),
        (Some(set), count) => {
            match count {
                None => out.bulk(set.remove_at(random.below(set.len()))),
                Some(count) if count >= set.len() => {
                    write_members(Some(&std::mem::take(set)), out);
                    // Redis reads the key once more, as for SMEMBERS.
                    cx.lookup_for_read(args[0]);
                }
                Some(count) => {
                    out.set(count);
                    (0..count).for_each(|_| out.bulk(set.remove_at(random.below(set.len()))));
                }
            }
            cx.mark_modified(args[0], Class::Set, "spop");
        }
    }
    Ok(())
}

fn srandmember(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let count = optional_count(args)?.map(|count| parse::int_in(count, -i64::MAX..=i64::MAX)).transpose()?;
    let mut random = cx.fork_rng();
    match (cx.get::<Set>(args[0])?.map(Set::members), count) {
        (set, None) => out.bulk_or_null(set.map(|set| set.get_index(random.below(set.len())).0)),
        (None, Some(_)) => out.array(0),
        (Some(set), Some(count)) => {
            random.reply_sample(out, (set.len(), count, 1), |out, index| out.bulk(set.get_index(index).0))?
        }
    }
    Ok(())
}

fn sscan(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    scan_collection(cx, args, out, |set: &Set, scan, out| {
        let members =
            scan.step(set.members(), set.is_compact(), out).map(|index| set.members().get_index(index).0);
        out.counted_bulks(members.filter(|member| scan.matches_pattern(member)));
    })
}

#[derive(Clone, Copy)]
enum SetOperation {
    Intersection,
    Union,
    Difference,
}

fn read_all<'a>(cx: &'a mut Context, keys: &[&[u8]]) -> CommandResult<Vec<Option<&'a Set>>> {
    keys.iter().try_for_each(|key| cx.get::<Set>(key).map(drop))?;
    keys.iter().map(|key| cx.peek(key)).collect()
}

/// Walks the smallest set, as Redis does, so that small results come in its order.
fn intersection(mut sets: Vec<Option<&Set>>) -> impl Iterator<Item = &Blob> {
    sets.sort_by_key(|set| set.map_or(0, Set::len));
    sets.dedup_by_key(|set| set.map(std::ptr::from_ref));
    members(sets[0]).filter(move |member| sets[1..].iter().all(|&set| contains_member(set, member)))
}

fn compute(cx: &mut Context, keys: &[&[u8]], operation: SetOperation) -> CommandResult<Set> {
    let (limits, mut result) = (cx.config().set, Set::default());
    let sets = read_all(cx, keys)?;
    let add = |member: &Blob| _ = result.add(member, limits);
    match operation {
        SetOperation::Intersection => intersection(sets).for_each(add),
        SetOperation::Union => sets.into_iter().flat_map(members).for_each(add),
        SetOperation::Difference => {
            members(sets[0])
                .filter(|member| !sets[1..].iter().any(|&set| contains_member(set, member)))
                .for_each(add);
        }
    }
    Ok(result)
}

fn combine(cx: &mut Context, keys: &[&[u8]], operation: SetOperation, out: &mut Reply) -> CommandResult {
    if let SetOperation::Intersection = operation {
        let start = out.len();
        let len = intersection(read_all(cx, keys)?).map(|member| out.bulk(member)).count();
        out.prefix(start, |out| out.set(len));
    } else {
        write_members(Some(&compute(cx, keys, operation)?), out);
    }
    Ok(())
}

fn store(cx: &mut Context, args: &[&[u8]], operation: SetOperation, out: &mut Reply) -> CommandResult {
    let result = compute(cx, &args[1..], operation)?;
    out.count(result.len());
    cx.store(args[0], result.wrap(), Class::Set, cx.command.name);
    Ok(())
}

fn sintercard(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let count = parse::at_least(args[0], 1, "ERR numkeys should be greater than 0")?;
    let (keys, options) =
        args[1..].split_at_checked(count).ok_or("ERR Number of keys can't be greater than number of args")?;
    let (mut options, mut limit) = (Options(options), 0);
    while let Some(option) = options.next() {
        if !is(option, "limit") {
            return Err(SYNTAX);
        }
        limit = parse::at_least(options.value()?, 0, "ERR LIMIT can't be negative")?;
    }
    out.count(intersection(read_all(cx, keys)?).take(if limit == 0 { usize::MAX } else { limit }).count());
    Ok(())
}
