//! Reading, counting and removing ranges of a sorted set: by rank, by score or by member.

use std::ops::Range;

use super::*;
use crate::float;
use crate::table::Table;
use crate::types::Edit;

pub const COMMANDS: &[Command] = &[
    Command::new("zrange", -4, READONLY, Keys::FIRST, zrange),
    Command::new("zrangestore", -5, WRITE | DENYOOM, Keys::FIRST_TWO, zrangestore),
    Command::new("zrevrange", -4, READONLY, Keys::FIRST, fixed::<RANK, true>),
    Command::new("zrangebyscore", -4, READONLY, Keys::FIRST, fixed::<SCORE, false>),
    Command::new("zrevrangebyscore", -4, READONLY, Keys::FIRST, fixed::<SCORE, true>),
    Command::new("zrangebylex", -4, READONLY, Keys::FIRST, fixed::<LEX, false>),
    Command::new("zrevrangebylex", -4, READONLY, Keys::FIRST, fixed::<LEX, true>),
    Command::new("zcount", 4, READONLY | FAST, Keys::FIRST, count::<SCORE>),
    Command::new("zlexcount", 4, READONLY | FAST, Keys::FIRST, count::<LEX>),
    Command::new("zremrangebyrank", 4, WRITE, Keys::FIRST, remove::<RANK>),
    Command::new("zremrangebyscore", 4, WRITE, Keys::FIRST, remove::<SCORE>),
    Command::new("zremrangebylex", 4, WRITE, Keys::FIRST, remove::<LEX>),
];

/// What a range's ends are given in.
type By = u8;
const RANK: By = 0;
const SCORE: By = 1;
const LEX: By = 2;

/// A boundary between two members.
#[derive(Clone, Copy)]
enum RangeBound<'a> {
    Start,
    End,
    /// Just before a score, or with `true` just after it.
    Score(f64, bool),
    Member(&'a [u8], bool),
}

impl<'a> RangeBound<'a> {
    fn parse(by: By, text: &'a [u8], is_max: bool) -> CommandResult<Self> {
        let (inner, excluded) = text.strip_prefix(b"(").map_or((text, false), |inner| (inner, true));
        let after = is_max != excluded;
        match (by, text) {
            (SCORE, _) => match float::parse_double_prefix(inner) {
                (score, [] | [0, ..]) if !score.is_nan() => Ok(RangeBound::Score(score, after)),
                _ => Err("ERR min or max is not a float".into()),
            },
            (_, [b'-'] | [b'-', 0, ..]) => Ok(RangeBound::Start),
            (_, [b'+'] | [b'+', 0, ..]) => Ok(RangeBound::End),
            (_, [b'(' | b'[', member @ ..]) => Ok(RangeBound::Member(member, after)),
            _ => Err("ERR min or max not valid string range item".into()),
        }
    }

    fn rank(self, zset: &ZSet) -> usize {
        match self {
            RangeBound::Start => 0,
            RangeBound::End => zset.len(),
            RangeBound::Score(cut, after) => zset.count_scores(|score| score < cut || after && score == cut),
            RangeBound::Member(cut, after) => {
                zset.count_members(|member| member < cut || after && member == cut)
            }
        }
    }
}

enum BitRange<'a> {
    Ranks(i64, i64),
    Between(RangeBound<'a>, RangeBound<'a>),
}

impl<'a> BitRange<'a> {
    fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> CommandResult<Self> {
        Ok(match by {
            RANK => BitRange::Ranks(parse::int(min)?, parse::int(max)?),
            _ => BitRange::Between(RangeBound::parse(by, min, false)?, RangeBound::parse(by, max, true)?),
        })
    }

    fn ranks(&self, zset: &ZSet) -> Range<usize> {
        match *self {
            BitRange::Ranks(start, stop) => parse::index_range(start, stop, zset.len()),
            BitRange::Between(min, max) => {
                let start = min.rank(zset);
                start..max.rank(zset).max(start)
            }
        }
    }
}

struct Query<'a> {
    span: BitRange<'a>,
    reverse: bool,
    with_scores: bool,
    offset: i64,
    /// Negative for no limit.
    limit: i64,
}

impl<'a> Query<'a> {
    /// Reads what follows the key. The older commands fix `form`, which ZRANGE takes as options.
    fn parse(args: &'a [&'a [u8]], form: Option<(By, bool)>, storing: bool) -> CommandResult<Self> {
        let (mut options, (mut by, mut reverse)) = (Options(&args[2..]), form.unzip());
        let (mut with_scores, mut offset, mut limit) = (false, 0, -1);
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"withscores" if !storing => with_scores = true,
                b"limit" if options.0.len() >= 2 => {
                    (offset, limit) = (parse::int(options.value()?)?, parse::int(options.value()?)?);
                }
                b"rev" if reverse.is_none() => reverse = Some(true),
                b"byscore" if by.is_none() => by = Some(SCORE),
                b"bylex" if by.is_none() => by = Some(LEX),
                _ => return Err(SYNTAX),
            }
        }
        let (by, reverse) = (by.unwrap_or(RANK), reverse.unwrap_or(false));
        if by == RANK && limit != -1 {
            return Err(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX"
                    .into(),
            );
        }
        if by == LEX && with_scores {
            return Err("ERR syntax error, WITHSCORES not supported in combination with BYLEX".into());
        }
        let (min, max) = if reverse && by != RANK { (args[1], args[0]) } else { (args[0], args[1]) };
        Ok(Query { span: BitRange::parse(by, min, max)?, reverse, with_scores, offset, limit })
    }

    fn ranks(&self, zset: &ZSet) -> Range<usize> {
        let all = self.span.ranks(zset);
        if let BitRange::Ranks(..) = self.span {
            return if self.reverse { zset.len() - all.end..zset.len() - all.start } else { all };
        }
        // A negative offset leaves nothing, and a negative limit everything.
        let skipped = (self.offset as usize).min(all.len());
        let len = (self.limit as usize).min(all.len() - skipped);
        let start = if self.reverse { all.end - skipped - len } else { all.start + skipped };
        start..start + len
    }
}

fn reply(cx: &mut Context, args: &[&[u8]], form: Option<(By, bool)>, out: &mut Reply) -> CommandResult {
    let query = Query::parse(&args[1..], form, false)?;
    match cx.get::<ZSet>(args[0])? {
        None => out.array(0),
        Some(zset) => {
            let ranks = query.ranks(zset);
            start_members(ranks.len(), query.with_scores, out);
            zset.for_each(ranks, query.reverse, |member, score| {
                write_member(member, score, query.with_scores, out)
            });
        }
    }
    Ok(())
}

fn zrange(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    reply(cx, args, None, out)
}

fn fixed<const BY: By, const REVERSE: bool>(
    cx: &mut Context,
    args: &[&[u8]],
    out: &mut Reply,
) -> CommandResult {
    reply(cx, args, Some((BY, REVERSE)), out)
}

fn zrangestore(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (query, mut scores) = (Query::parse(&args[2..], None, true)?, Table::default());
    if let Some(zset) = cx.get::<ZSet>(args[1])? {
        zset.for_each(query.ranks(zset), false, |member, score| _ = scores.insert(member, score));
    }
    out.count(scores.len());
    cx.store(args[0], ZSet::from_scores(scores, cx.config().zset).wrap(), Class::ZSet, "zrangestore");
    Ok(())
}

fn count<const BY: By>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let span = BitRange::parse(BY, args[1], args[2])?;
    out.count(cx.get::<ZSet>(args[0])?.map_or(0, |zset| span.ranks(zset).len()));
    Ok(())
}

fn remove<const BY: By>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let span = BitRange::parse(BY, args[1], args[2])?;
    let ranks = cx.get_for_write::<ZSet>(args[0])?.map_or(0..0, |zset| span.ranks(zset));
    out.count(ranks.len());
    if !ranks.is_empty() {
        cx.get_or_create::<ZSet>(args[0])?.remove_ranks(ranks);
        cx.mark_modified(args[0], Class::ZSet, cx.command.name);
    }
    Ok(())
}
