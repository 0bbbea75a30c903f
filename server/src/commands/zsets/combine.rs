//! Unions, intersections and differences of sorted sets. A plain set counts as one whose scores are all 1.

use super::*;
use crate::table::Table;
use crate::types::{Edit, zset};

pub const COMMANDS: &[Command] = &[
    Command::new("zunion", -3, READONLY, Keys::Counted(1, 1), reply::<UNION>),
    Command::new("zinter", -3, READONLY, Keys::Counted(1, 1), reply::<INTERSECTION>),
    Command::new("zdiff", -3, READONLY, Keys::Counted(1, 1), reply::<DIFFERENCE>),
    Command::new("zunionstore", -4, WRITE | DENYOOM, Keys::StoreCounted, store::<UNION>),
    Command::new("zinterstore", -4, WRITE | DENYOOM, Keys::StoreCounted, store::<INTERSECTION>),
    Command::new("zdiffstore", -4, WRITE | DENYOOM, Keys::StoreCounted, store::<DIFFERENCE>),
    Command::new("zintercard", -3, READONLY, Keys::Counted(1, 1), zintercard),
];

type Operation = u8;
const UNION: Operation = 0;
const INTERSECTION: Operation = 1;
const DIFFERENCE: Operation = 2;

#[derive(Clone, Copy)]
enum Members<'a> {
    Missing,
    Plain(&'a Table<()>),
    Scored(&'a Table<f64>),
}

impl<'a> Members<'a> {
    fn len(self) -> usize {
        match self {
            Members::Missing => 0,
            Members::Plain(table) => table.len(),
            Members::Scored(table) => table.len(),
        }
    }

    fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            Members::Missing => None,
            Members::Plain(table) => table.contains(member).then_some(1.0),
            Members::Scored(table) => table.get(member).copied(),
        }
    }

    fn iter(self) -> impl Iterator<Item = (&'a Blob, f64)> {
        (0..self.len()).filter_map(move |index| match self {
            Members::Missing => None,
            Members::Plain(table) => Some((table.get_index(index).0, 1.0)),
            Members::Scored(table) => Some((table.get_index(index).0, *table.get_index(index).1)),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights alone.
    Count,
}

fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

impl Aggregate {
    fn apply_weight(self, score: f64, weight: f64) -> f64 {
        if self == Aggregate::Count { weight } else { score * weight }
    }

    fn merge(self, total: f64, score: f64) -> f64 {
        match self {
            Aggregate::Sum | Aggregate::Count => or_zero(total + score),
            Aggregate::Min if score < total => score,
            Aggregate::Max if score > total => score,
            Aggregate::Min | Aggregate::Max => total,
        }
    }
}

/// Splits `numkeys key...` from the options, and looks the keys up.
fn split_keys<'a>(cx: &mut Context, args: &'a [&'a [u8]]) -> CommandResult<(&'a [&'a [u8]], Options<'a>)> {
    let count = parse::int(args[0])?;
    if count < 1 {
        return Err(format!("ERR at least 1 input key is needed for '{}' command", cx.command.name).into());
    }
    let (keys, options) = args[1..].split_at_checked(count as usize).ok_or(SYNTAX)?;
    for key in keys {
        if cx
            .lookup_for_read(key)
            .is_some_and(|index| !matches!(cx.get_object_mut(index).kind(), Kind::Set | Kind::ZSet))
        {
            return Err(WRONG_TYPE);
        }
    }
    Ok((keys, Options(options)))
}

/// Each key's members, with a weight of 1.
fn sources<'a>(cx: &'a Context, keys: &[&[u8]]) -> Vec<(Members<'a>, f64)> {
    let members = |key| match cx.keyspace().get(key) {
        Some(Object::Set(set)) => Members::Plain(set.members()),
        Some(Object::ZSet(zset)) => Members::Scored(zset.scores()),
        _ => Members::Missing,
    };
    keys.iter().map(|key| (members(key), 1.0)).collect()
}

/// The result, and whether WITHSCORES was given.
fn combine(
    cx: &mut Context,
    operation: Operation,
    args: &[&[u8]],
    storing: bool,
) -> CommandResult<(Table<f64>, bool)> {
    let (keys, mut options) = split_keys(cx, args)?;
    let (mut sources, mut aggregate, mut with_scores) = (sources(cx, keys), Aggregate::Sum, false);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"weights" if operation != DIFFERENCE && options.0.len() >= keys.len() => {
                for (_, weight) in &mut sources {
                    *weight =
                        parse::double(options.value()?).map_err(|_| "ERR weight value is not a float")?;
                }
            }
            b"aggregate" if operation != DIFFERENCE => {
                aggregate = match &*keyword(options.value()?) {
                    b"sum" => Aggregate::Sum,
                    b"min" => Aggregate::Min,
                    b"max" => Aggregate::Max,
                    b"count" => Aggregate::Count,
                    _ => return Err(SYNTAX),
                };
            }
            b"withscores" if !storing => with_scores = true,
            _ => return Err(SYNTAX),
        }
    }
    if operation != DIFFERENCE {
        // Redis also adds scores up in this order, which shows in their rounding.
        sources.sort_by_key(|(members, _)| members.len());
    }
    Ok((
        if operation == UNION {
            compute_union(&sources, aggregate)
        } else {
            filter(&sources, operation, aggregate)
        },
        with_scores,
    ))
}

fn compute_union(sources: &[(Members, f64)], aggregate: Aggregate) -> Table<f64> {
    let mut result = Table::default();
    for &(members, weight) in sources {
        for (member, score) in members.iter() {
            let score = or_zero(aggregate.apply_weight(score, weight));
            if let (index, false) = result.find_or_add(member, || score) {
                *result.get_index_mut(index) = aggregate.merge(*result.get_index(index).1, score);
            }
        }
    }
    result
}

/// The members of the first source that all of the others have, or that none of them has.
fn filter(sources: &[(Members, f64)], operation: Operation, aggregate: Aggregate) -> Table<f64> {
    let ((first, weight), mut result) = (sources[0], Table::default());
    for (member, score) in first.iter() {
        let mut others = sources[1..]
            .iter()
            .map(|&(other, weight)| Some(aggregate.apply_weight(other.score(member)?, weight)));
        let score = or_zero(aggregate.apply_weight(score, weight));
        let kept = match operation {
            DIFFERENCE => others.all(|other| other.is_none()).then_some(score),
            _ => others.try_fold(score, |total, other| Some(aggregate.merge(total, other?))),
        };
        if let Some(score) = kept {
            result.insert(member, score);
        }
    }
    result
}

fn reply<const OPERATION: Operation>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (result, with_scores) = combine(cx, OPERATION, args, false)?;
    start_members(result.len(), with_scores, out);
    for (score, index) in zset::sorted(&result) {
        write_member(result.get_index(index as usize).0, score, with_scores, out);
    }
    Ok(())
}

fn store<const OPERATION: Operation>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (result, _) = combine(cx, OPERATION, &args[1..], true)?;
    out.count(result.len());
    cx.store(args[0], ZSet::from_scores(result, cx.config().zset).wrap(), Class::ZSet, cx.command.name);
    Ok(())
}

fn zintercard(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let ((keys, mut options), mut limit) = (split_keys(cx, args)?, 0);
    while let Some(option) = options.next() {
        let text = options.next().filter(|_| is(option, "limit")).ok_or(SYNTAX)?;
        limit = parse::at_least(text, 0, "ERR LIMIT can't be negative")?;
    }
    let mut sources = sources(cx, keys);
    sources.sort_by_key(|(members, _)| members.len());
    let in_all = |member: &Blob| sources[1..].iter().all(|(other, _)| other.score(member).is_some());
    let common = sources[0].0.iter().filter(|(member, _)| in_all(member));
    out.count(common.take(if limit == 0 { usize::MAX } else { limit }).count());
    Ok(())
}
