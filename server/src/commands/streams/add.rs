//! Adding to a stream, trimming it, and its settings.

use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::*;
use crate::config::Config;
use crate::types::Edit;
use crate::types::stream::{Retention, Threshold, Trim};

pub const COMMANDS: &[Command] = &[
    Command::new("xadd", -5, WRITE | DENYOOM | FAST, Keys::FIRST, xadd),
    Command::new("xtrim", -4, WRITE, Keys::FIRST, xtrim),
    Command::new("xsetid", -3, WRITE | DENYOOM | FAST, Keys::FIRST, xsetid),
    Command::new("xcfgset", -2, WRITE | FAST, Keys::FIRST, xcfgset),
    Command::new("xidmprecord", 5, WRITE | DENYOOM | FAST, Keys::FIRST, xidmprecord),
];

const NOT_LATER: CommandError =
    CommandError::new("ERR The ID specified in XADD is equal or smaller than the target stream top item");

/// The options of XADD, of which XTRIM has some.
#[derive(Default)]
struct AddOptions<'a> {
    threshold: Option<Threshold>,
    approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
    no_create: bool,
    /// The producer, and the message's ID unless that is to come from its fields.
    idempotency: Option<(&'a [u8], Option<&'a [u8]>)>,
}

impl<'a> AddOptions<'a> {
    /// Reads options for as long as there are any, and leaves the rest.
    fn parse(rest: &mut &'a [&'a [u8]], adding: bool) -> CommandResult<Self> {
        let mut this = AddOptions::default();
        while let [token, values @ ..] = *rest
            && token.len() > 1
        {
            let taken = match (&*keyword(token), values) {
                (name @ (b"maxlen" | b"minid"), [_, ..]) => this.read_threshold(name == b"maxlen", values)?,
                (b"limit", [limit, ..]) => {
                    let limit = usize::try_from(parse::int(limit)?);
                    this.limit = Some(limit.map_err(|_| "ERR The LIMIT argument must be >= 0.")?);
                    1
                }
                (b"nomkstream", _) if adding => {
                    this.no_create = true;
                    0
                }
                (b"idmpauto", [producer, ..]) if adding => this.read_idempotency(producer, None)?,
                (b"idmp", [producer, message, ..]) if adding => {
                    this.read_idempotency(producer, Some(message))?
                }
                _ if this.references.is_none() && parse_references(token).is_some() => {
                    this.references = parse_references(token);
                    0
                }
                _ => break,
            };
            *rest = &values[taken..];
        }
        Ok(this)
    }

    fn read_threshold(&mut self, by_length: bool, values: &[&[u8]]) -> CommandResult<usize> {
        if self.threshold.is_some() {
            return Err(
                "ERR syntax error, MAXLEN and MINID options at the same time are not compatible".into()
            );
        }
        let index = usize::from(matches!(values, [b"~" | b"=", _, ..]));
        self.approximate = index == 1 && values[0] == b"~";
        self.threshold = Some(if by_length {
            let max = usize::try_from(parse::int(values[index])?);
            Threshold::MaxLen(max.map_err(|_| "ERR The MAXLEN argument must be >= 0.")?)
        } else {
            Threshold::MinId(parse_id(values[index])?)
        });
        Ok(index + 1)
    }

    fn read_idempotency(&mut self, producer: &'a [u8], message: Option<&'a [u8]>) -> CommandResult<usize> {
        let problem = match (self.idempotency.replace((producer, message)), producer, message) {
            (Some(_), _, _) => "ERR syntax error, IDMP/IDMPAUTO specified multiple times",
            (_, [], None) => "ERR syntax error, IDMPAUTO requires a non-empty producer ID",
            (_, [], _) => "ERR syntax error, IDMP requires a non-empty producer ID",
            (_, _, Some([])) => "ERR syntax error, IDMP requires a non-empty idempotent ID",
            _ => return Ok(1 + usize::from(message.is_some())),
        };
        Err(problem.into())
    }

    fn trim(&self, config: &Config) -> CommandResult<Option<Trim>> {
        let default_limit = || match config.stream_node.entries {
            0 => 10_000,
            entries => entries.saturating_mul(100).min(1_000_000),
        };
        match (self.threshold, self.limit) {
            (None, Some(1..)) => {
                Err("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy".into())
            }
            (_, Some(_)) if !self.approximate => {
                Err("ERR syntax error, LIMIT cannot be used without the special ~ option".into())
            }
            (threshold, limit) => Ok(threshold.map(|threshold| {
                let limit = if self.approximate { limit.unwrap_or_else(default_limit) } else { 0 };
                Trim { threshold, approximate: self.approximate, limit }
            })),
        }
    }
}

/// As much of a new entry's ID as the client gave.
#[derive(Clone, Copy, PartialEq)]
enum NewId {
    Automatic,
    Millis(u64),
    Exact(StreamId),
}

impl NewId {
    fn parse(text: &[u8]) -> CommandResult<Self> {
        Ok(match text {
            b"*" => NewId::Automatic,
            _ => match split_id(text)? {
                (millis, Some(b"*")) => NewId::Millis(millis),
                _ => NewId::Exact(parse_id(text)?),
            },
        })
    }

    fn after(self, last: StreamId, now: u64) -> CommandResult<StreamId> {
        let next = last
            .next()
            .ok_or("ERR The stream has exhausted the last possible ID, unable to add more items")?;
        let id = match self {
            NewId::Automatic => StreamId::new(now, 0).max(next),
            NewId::Millis(millis) if millis == next.millis() => next,
            NewId::Millis(millis) => StreamId::new(millis, 0),
            NewId::Exact(id) => id,
        };
        if id > last { Ok(id) } else { Err(NOT_LATER) }
    }
}

/// The same for the same pairs in any order.
fn content_id(fields: &[&[u8]]) -> [u8; 16] {
    let hashes = fields.chunks(2).map(|pair| xxh3_128_with_seed(pair[1], xxh3_128(pair[0]) as u64));
    hashes.fold(0, u128::wrapping_add).to_le_bytes()
}

fn xadd(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (key, mut rest, now, config) = (args[0], &args[1..], cx.now(), cx.config());
    let options = AddOptions::parse(&mut rest, true)?;
    let new_id = rest.split_off_first().map_or(Ok(NewId::Automatic), |id| NewId::parse(id))?;
    if options.idempotency.is_some() && new_id != NewId::Automatic {
        return Err("ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs".into());
    }
    let (trim, fields) = (options.trim(config)?, rest);
    if fields.is_empty() || fields.len() % 2 == 1 {
        return Err(cx.arity_error());
    }
    if new_id == NewId::Exact(StreamId::ZERO) {
        return Err("ERR The ID specified in XADD must be greater than 0-0".into());
    }
    let limits = config.stream_node;
    if cx.lookup_for_write(key).is_none() && !options.no_create {
        cx.put(key, Stream::new(cx.config()).wrap(), None);
    }
    let Some(stream) = cx.get_mut::<Stream>(key)? else {
        out.null();
        return Ok(());
    };
    let id = new_id.after(stream.log.last_id, now);
    if let Some((producer, message)) = options.idempotency {
        let (content, known) = (content_id(fields), stream.idempotency.get_or_insert_default());
        let message = message.unwrap_or(&content);
        if let Some(first) = known.find(producer, message, stream.retention, now) {
            known.duplicates += 1;
            first.reply(out);
            return Ok(());
        }
        known.record(producer, message, id.clone()?);
    }
    let id = id?;
    stream.log.push(id, fields, limits);
    id.reply(out);
    let trimmed = trim.is_some_and(|trim| stream.trim(trim, options.references.unwrap_or_default()) > 0);
    cx.mark_modified(key, Class::Stream, "xadd");
    if trimmed {
        cx.notify(key, Class::Stream, "xtrim");
    }
    Ok(())
}

fn xtrim(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let mut rest = &args[1..];
    let options = AddOptions::parse(&mut rest, false)?;
    if !rest.is_empty() {
        return Err(SYNTAX);
    }
    let has_strategy = options.threshold.is_some() || options.limit.is_some_and(|limit| limit > 0);
    let trim = if has_strategy { options.trim(cx.config())? } else { None };
    let trim = trim.ok_or("ERR syntax error, XTRIM must be called with a trimming strategy")?;
    let stream = cx.get_mut::<Stream>(args[0])?;
    let removed = stream.map_or(0, |stream| stream.trim(trim, options.references.unwrap_or_default()));
    if removed > 0 {
        mark_entries_removed(cx, args[0], "xtrim");
    }
    out.count(removed);
    Ok(())
}

fn xsetid(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let smaller = |than: &str| Err(format!("ERR The ID specified in XSETID is smaller than {than}").into());
    let (id, mut options) = (parse_id(args[1])?, Options(&args[2..]));
    let (mut added, mut max_deleted) = (None, StreamId::ZERO);
    while let Some(option) = options.next() {
        match (&*keyword(option), options.value()?) {
            (b"entriesadded", count) => {
                added = Some(
                    u64::try_from(parse::int(count)?).map_err(|_| "ERR entries_added must be positive")?,
                );
            }
            (b"maxdeletedid", text) if parse_id(text)? > id => {
                return smaller("the provided max_deleted_entry_id");
            }
            (b"maxdeletedid", text) => max_deleted = parse_id(text)?,
            _ => return Err(SYNTAX),
        }
    }
    let log = &mut cx.get_mut::<Stream>(args[0])?.ok_or(NO_SUCH_KEY)?.log;
    if id < log.max_deleted_id {
        return smaller("current max_deleted_entry_id");
    }
    if log.entries.last().is_some_and(|last| id < last.id) {
        return smaller("the target stream top item");
    }
    if added.is_some_and(|added| added < log.entries.len() as u64) {
        return Err(
            "ERR The entries_added specified in XSETID is smaller than the target stream length".into()
        );
    }
    (log.last_id, log.entries_added) = (id, added.unwrap_or(log.entries_added));
    if max_deleted != StreamId::ZERO {
        log.max_deleted_id = max_deleted;
    }
    mark_group_changed(cx, args[0], "xsetid");
    out.ok();
    Ok(())
}

fn xcfgset(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    const PARAMETERS: [(&str, i64, &str); 2] =
        [("IDMP-DURATION", 86_400, "seconds"), ("IDMP-MAXSIZE", 10_000, "entries")];
    let stream = cx.get_mut::<Stream>(args[0])?.ok_or(NO_SUCH_KEY)?;
    let (mut options, mut values) = (Options(&args[1..]), [None; 2]);
    while let Some(option) = options.next() {
        let index = PARAMETERS.iter().position(|(name, ..)| is(option, name)).ok_or(SYNTAX)?;
        let ((name, max, unit), text) = (PARAMETERS[index], options.value()?);
        if values[index].is_some() {
            return Err(format!("ERR {name} specified multiple times").into());
        }
        let value = Some(parse::int(text)?).filter(|value| (1..=max).contains(value));
        values[index] = Some(value.ok_or_else(|| format!("ERR {name} must be between 1 and {max} {unit}"))?);
    }
    if values == [None; 2] {
        return Err("ERR At least one parameter must be specified".into());
    }
    let retention = Retention {
        seconds: values[0].map_or(stream.retention.seconds, |seconds| seconds as u64),
        per_producer: values[1].map_or(stream.retention.per_producer, |count| count as usize),
    };
    if std::mem::replace(&mut stream.retention, retention) != retention {
        stream.idempotency.iter_mut().for_each(|known| known.clear());
        cx.mark_changed_without_event(args[0]);
    }
    out.ok();
    Ok(())
}

fn xidmprecord(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (producer, message, now) = (args[1], args[2], cx.now());
    let id = parse_id(args[3])?;
    if producer.is_empty() || message.is_empty() {
        return Err(format!(
            "ERR {} ID must be non-empty",
            if producer.is_empty() { "producer" } else { "idempotent" }
        )
        .into());
    }
    let stream = cx.get_mut::<Stream>(args[0])?.ok_or(NO_SUCH_KEY)?;
    stream.log.entries.get(id).ok_or("ERR No such message in stream")?;
    let known = stream.idempotency.get_or_insert_default();
    match known.find(producer, message, stream.retention, now) {
        Some(first) if first == id => {}
        Some(_) => return Err("ERR IID already exists for this producer with a different stream ID".into()),
        None => {
            known.record(producer, message, id);
            cx.mark_changed_without_event(args[0]);
        }
    }
    out.ok();
    Ok(())
}
