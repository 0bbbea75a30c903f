//! Adding, removing and looking up single members of a sorted set.

use super::*;
use crate::commands::scan::scan_collection;
use crate::float;

pub const COMMANDS: &[Command] = &[
    Command::new("zadd", -4, WRITE | DENYOOM | FAST, Keys::FIRST, add::<false>),
    Command::new("zincrby", 4, WRITE | DENYOOM | FAST, Keys::FIRST, add::<true>),
    Command::new("zrem", -3, WRITE | FAST, Keys::FIRST, zrem),
    Command::new("zcard", 2, READONLY | FAST, Keys::FIRST, zcard),
    Command::new("zscore", 3, READONLY | FAST, Keys::FIRST, zscore),
    Command::new("zmscore", -3, READONLY | FAST, Keys::FIRST, zmscore),
    Command::new("zrank", -3, READONLY | FAST, Keys::FIRST, rank::<false>),
    Command::new("zrevrank", -3, READONLY | FAST, Keys::FIRST, rank::<true>),
    Command::new("zrandmember", -2, READONLY, Keys::FIRST, zrandmember),
    Command::new("zscan", -3, READONLY, Keys::FIRST, zscan),
];

#[derive(Default)]
pub struct AddOptions {
    pub only_new: bool,
    pub only_existing: bool,
    only_greater: bool,
    only_less: bool,
    pub count_changed: bool,
    increment: bool,
}

impl AddOptions {
    /// Reads the options, and leaves the pairs of score and member.
    fn parse(rest: &mut &[&[u8]], increment: bool) -> CommandResult<Self> {
        let mut this = AddOptions { increment, ..AddOptions::default() };
        while let Some(token) =
            rest.first().filter(|token| token.first().is_some_and(u8::is_ascii_alphabetic))
        {
            *match &*keyword(token) {
                b"nx" => &mut this.only_new,
                b"xx" => &mut this.only_existing,
                b"gt" => &mut this.only_greater,
                b"lt" => &mut this.only_less,
                b"ch" => &mut this.count_changed,
                b"incr" => &mut this.increment,
                _ => break,
            } = true;
            *rest = &rest[1..];
        }
        if rest.is_empty() || rest.len() % 2 == 1 {
            Err(SYNTAX)
        } else if this.only_new && this.only_existing {
            Err("ERR XX and NX options at the same time are not compatible".into())
        } else if u8::from(this.only_new) + u8::from(this.only_greater) + u8::from(this.only_less) > 1 {
            Err("ERR GT, LT, and/or NX options at the same time are not compatible".into())
        } else if this.increment && rest.len() > 2 {
            Err("ERR INCR option supports a single increment-element pair".into())
        } else {
            Ok(this)
        }
    }

    /// The member's new score, unless the options rule the change out.
    fn apply(&self, old: Option<f64>, operand: f64) -> CommandResult<Option<f64>> {
        let Some(old) = old else { return Ok((!self.only_existing).then_some(operand)) };
        let new = if self.increment { old + operand } else { operand };
        if new.is_nan() && !self.only_new {
            return Err("ERR resulting score is not a number (NaN)".into());
        }
        let refused = self.only_new || self.only_greater && new <= old || self.only_less && new >= old;
        Ok((!refused).then_some(new))
    }
}

fn add<const INCREMENT: bool>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let mut pairs = &args[1..];
    let options = AddOptions::parse(&mut pairs, INCREMENT)?;
    let first = parse::double(pairs[0])?;
    let others =
        pairs[2..].chunks(2).map(|pair| parse::double(pair[0])).collect::<CommandResult<Vec<_>>>()?;
    let scores = [first].into_iter().chain(others).zip(pairs.chunks(2).map(|pair| pair[1]));
    add_scores(cx, args[0], &options, pairs.len() / 2, scores, out)
}

/// Applies ZADD's `count` pairs of score and member, and replies.
#[inline]
pub fn add_scores<'a>(
    cx: &mut Context,
    key: &[u8],
    options: &AddOptions,
    count: usize,
    scores: impl Iterator<Item = (f64, &'a [u8])>,
    out: &mut Reply,
) -> CommandResult {
    let limits = cx.config().zset;
    let (mut added, mut updated, mut last_score) = (0, 0, None);
    if let Some(zset) =
        if options.only_existing { cx.get_mut(key)? } else { Some(cx.get_or_create::<ZSet>(key)?) }
    {
        zset.reserve_members(count, limits);
        for (operand, member) in scores {
            let old = zset.score(member);
            last_score = options.apply(old, operand)?;
            if let Some(score) = last_score.filter(|_| last_score != old) {
                zset.set(member, score, limits);
                *if old.is_some() { &mut updated } else { &mut added } += 1;
            }
        }
    }
    match options.increment {
        true => write_score(last_score, out),
        false => out.count(if options.count_changed { added + updated } else { added }),
    }
    if added + updated > 0 {
        cx.mark_modified(key, Class::ZSet, if options.increment { "zincr" } else { "zadd" });
    }
    Ok(())
}

fn zrem(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let zset = cx.get_mut::<ZSet>(args[0])?;
    let removed = zset.map_or(0, |zset| args[1..].iter().filter(|member| zset.remove(member)).count());
    if removed > 0 {
        cx.mark_modified(args[0], Class::ZSet, "zrem");
    }
    out.count(removed);
    Ok(())
}

fn zcard(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(cx.get::<ZSet>(args[0])?.map_or(0, ZSet::len));
    Ok(())
}

fn write_score(score: Option<f64>, out: &mut Reply) {
    match score {
        Some(score) => out.double(score),
        None => out.null(),
    }
}

fn zscore(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let zset = cx.get::<ZSet>(args[0])?;
    args[1..].iter().for_each(|member| write_score(zset.and_then(|zset| zset.score(member)), out));
    Ok(())
}

fn zmscore(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.array(args.len() - 1);
    zscore(cx, args, out)
}

fn rank<const REVERSE: bool>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let with_score = match args[2..] {
        [] => false,
        [option] if is(option, "withscore") => true,
        [_] => return Err(SYNTAX),
        _ => return Err(cx.arity_error()),
    };
    let Some((zset, score)) = cx.get::<ZSet>(args[0])?.and_then(|zset| Some((zset, zset.score(args[1])?)))
    else {
        if with_score {
            out.null_array()
        } else {
            out.null()
        }
        return Ok(());
    };
    let rank = zset.rank_of(score, args[1]);
    if with_score {
        out.array(2);
    }
    out.count(if REVERSE { zset.len() - 1 - rank } else { rank });
    if with_score {
        out.double(score);
    }
    Ok(())
}

fn zrandmember(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let options = (args.len() > 1).then(|| parse::sample_options(&args[1..], "withscores")).transpose()?;
    let mut random = cx.fork_rng();
    match (cx.get::<ZSet>(args[0])?, options) {
        (zset, None) => {
            out.bulk_or_null(zset.map(|zset| zset.scores().get_index(random.below(zset.len())).0))
        }
        (None, Some(_)) => out.array(0),
        (Some(zset), Some((count, with_scores))) => {
            let (len, width) = (zset.len(), if with_scores && !out.resp3 { 2 } else { 1 });
            random.reply_sample(out, (len, count, width), |out, index| {
                // Asked for all of them, Redis starts with the highest.
                let (member, score) = if count >= len as i64 {
                    zset.get_by_rank(len - 1 - index)
                } else {
                    (&**zset.scores().get_index(index).0, *zset.scores().get_index(index).1)
                };
                write_member(member, score, with_scores, out);
            })?;
        }
    }
    Ok(())
}

fn zscan(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    scan_collection::<ZSet>(cx, args, out, |zset, scan, out| {
        let positions = scan.step(zset.scores(), zset.is_compact(), out);
        let (start, mut len, mut text) = (out.len(), 0, Vec::new());
        let mut report = |member: &[u8], score: f64| {
            if scan.matches_pattern(member) {
                text.clear();
                if zset.is_compact() {
                    float::write_double(&mut text, score)
                } else {
                    float::write_general(&mut text, score, 17)
                }
                out.bulk(member);
                out.bulk(&text);
                len += 2;
            }
        };
        if zset.is_compact() {
            zset.for_each(0..positions.len(), false, report);
        } else {
            positions
                .map(|index| zset.scores().get_index(index))
                .for_each(|(member, &score)| report(member, score));
        }
        out.prefix(start, |out| out.array(len));
    })
}
