//! A group's pending entries: listing, acknowledging, releasing and claiming them.

use super::*;
use crate::types::stream::Pending;

pub const COMMANDS: &[Command] = &[
    Command::new("xack", -4, WRITE | FAST, Keys::FIRST, xack),
    Command::new("xnack", -7, WRITE | FAST, Keys::FIRST, xnack),
    Command::new("xpending", -3, READONLY, Keys::FIRST, xpending),
    Command::new("xclaim", -6, WRITE | FAST, Keys::FIRST, xclaim),
    Command::new("xautoclaim", -6, WRITE | FAST, Keys::FIRST, xautoclaim),
];

fn xack(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.lookup_for_read(args[0]);
    let acknowledged = match cx.get_mut::<Stream>(args[0])?.and_then(|stream| stream.groups.get_mut(args[1]))
    {
        Some(group) => parse_ids(&args[2..])?.filter(|&id| group.acknowledge(id)).count(),
        None => 0,
    };
    mark_changed_if_any(cx, args[0], acknowledged);
    out.count(acknowledged);
    Ok(())
}

fn mark_changed_if_any(cx: &mut Context, key: &[u8], count: usize) {
    if count > 0 {
        cx.mark_changed_without_event(key);
    }
}

fn xnack(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (log, group) = group_mut(cx, args[0], args[1])?;
    let recount: fn(u64) -> u64 = match &*keyword(args[2]) {
        b"silent" => |deliveries| deliveries.saturating_sub(1),
        b"fail" => |deliveries| deliveries,
        b"fatal" => |_| i64::MAX as u64,
        _ => return Err("ERR mode must be SILENT, FAIL, or FATAL".into()),
    };
    let (mut options, mut ids, mut force, mut retry_count) = (Options(&args[3..]), None, false, None);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"force" => force = true,
            b"ids" if !options.0.is_empty() => {
                let count = parse::int_in(options.value()?, 1..=i32::MAX.into())
                    .map_err(|_| "ERR numids must be a positive integer")?
                    as usize;
                ids = Some(options.0.split_off(..count).ok_or("ERR number of IDs doesn't match numids")?);
            }
            b"retrycount" if !options.0.is_empty() => {
                let count = u64::try_from(parse::int(options.value()?)?);
                retry_count = Some(count.map_err(|_| "ERR Invalid RETRYCOUNT value, must be >= 0")?);
            }
            _ => return Err(CommandError::with_argument("ERR Unrecognized XNACK option '", option, "'")),
        }
    }
    let mut released = 0;
    for id in parse_ids(ids.ok_or("ERR syntax error, expected IDS keyword")?)? {
        let deliveries = group.pending().get(&id).map(|pending| pending.deliveries);
        if let Some(deliveries) = deliveries.or_else(|| log.entries.get(id).filter(|_| force).map(|_| 0)) {
            group.assign(id, None, 0, retry_count.unwrap_or(recount(deliveries)));
            released += 1;
        }
    }
    mark_changed_if_any(cx, args[0], released);
    if released > 0 {
        // A reader with CLAIM can take these at once.
        cx.wake_blocked(args[0]);
    }
    out.count(released);
    Ok(())
}

fn read_group<'a>(cx: &'a mut Context, key: &[u8], name: &[u8]) -> CommandResult<&'a Group> {
    cx.get::<Stream>(key)?
        .and_then(|stream| stream.groups.get(name))
        .ok_or_else(|| no_key_or_group(key, name, ""))
}

fn xpending(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (min_idle, rest) = match &args[2..] {
        [] => return read_group(cx, args[0], args[1]).map(|group| write_summary(group, out)),
        rest if !(3..=6).contains(&rest.len()) => return Err(SYNTAX),
        [option, idle, rest @ ..] if is(option, "idle") => (parse_clamped(idle, NOT_INTEGER)?, rest),
        rest => (0, rest),
    };
    let count = parse_clamped(rest.get(2).ok_or(SYNTAX)?, NOT_INTEGER)? as usize;
    let (ids, now, start) = (parse_interval(rest[0], rest[1])?, cx.now(), out.len());
    let group = read_group(cx, args[0], args[1])?;
    let mut write = |entries: &mut dyn Iterator<Item = (&StreamId, &Pending)>| {
        let matching = entries.filter(|(_, pending)| pending.is_idle_for(min_idle, now)).take(count);
        matching.map(|(id, pending)| write_pending(*id, pending, now, out)).count()
    };
    let len = match rest.get(3).map(|name| group.consumers().get(*name)) {
        _ if ids.is_empty() => 0,
        None => write(&mut group.pending().range(ids)),
        Some(Some(consumer)) => write(&mut consumer.pending.range(ids).map(|id| (id, &group.pending()[id]))),
        Some(None) => 0,
    };
    out.prefix(start, |out| out.array(len));
    Ok(())
}

fn write_pending(id: StreamId, pending: &Pending, now: u64, out: &mut Reply) {
    out.array(4);
    id.reply(out);
    out.bulk(pending.owner.as_deref().unwrap_or_default());
    out.int(if pending.owner.is_some() { pending.idle(now) as i64 } else { -1 });
    out.int(pending.deliveries as i64);
}

fn write_summary(group: &Group, out: &mut Reply) {
    out.array(4);
    out.count(group.pending().len());
    for end in [group.pending().keys().next(), group.pending().keys().next_back()] {
        match end {
            Some(id) => id.reply(out),
            None => out.null(),
        }
    }
    let holders = group.consumers().iter().filter(|(_, consumer)| !consumer.pending.is_empty());
    if group.pending().is_empty() {
        out.null_array()
    } else {
        out.array(holders.clone().count())
    }
    for (name, consumer) in holders {
        out.array(2);
        out.bulk(name);
        out.bulk_int(consumer.pending.len());
    }
}

/// The conditions under which XCLAIM and XAUTOCLAIM take entries.
#[derive(Default)]
struct Claim {
    now: u64,
    min_idle: u64,
    delivered_at: u64,
    retry_count: Option<u64>,
    force: bool,
    just_id: bool,
}

#[derive(PartialEq)]
enum ClaimResult {
    Claimed,
    Left,
    /// The entry has been deleted, and now is no longer pending.
    Deleted,
}

impl Claim {
    fn new(cx: &Context, min_idle: &[u8], error: &'static str) -> CommandResult<Self> {
        let (now, min_idle) = (cx.now(), parse_clamped(min_idle, error.into())?);
        Ok(Claim { now, min_idle, delivered_at: now, ..Claim::default() })
    }

    fn take(
        &self,
        (log, group): (&Log, &mut Group),
        id: StreamId,
        owner: &ConsumerName,
        out: &mut Reply,
    ) -> ClaimResult {
        let Some(entry) = log.entries.get(id) else {
            return if group.acknowledge(id) { ClaimResult::Deleted } else { ClaimResult::Left };
        };
        let (current_count, next_count) = match group.pending().get(&id) {
            Some(pending) if pending.is_idle_for(self.min_idle, self.now) => {
                (pending.deliveries, pending.next_delivery())
            }
            None if self.force => (1, 2),
            _ => return ClaimResult::Left,
        };
        let deliveries = self.retry_count.unwrap_or(if self.just_id { current_count } else { next_count });
        group.assign(id, Some(owner), self.delivered_at, deliveries);
        group.mark_active(owner, self.now);
        if self.just_id {
            id.reply(out)
        } else {
            write_entry(entry, out)
        }
        ClaimResult::Claimed
    }

    /// Reads XCLAIM's options, and returns its LASTID.
    fn read_options(&mut self, mut options: Options) -> CommandResult<StreamId> {
        let mut last_id = StreamId::ZERO;
        let past = |time: i64| u64::try_from(time).map_or(self.now, |time| time.min(self.now));
        while let Some(option) = options.next() {
            let has_value = !options.0.is_empty();
            let mut number = |name: &str| {
                let number = options.next().and_then(parse::strict_int);
                number.ok_or_else(|| format!("ERR Invalid {name} option argument for XCLAIM"))
            };
            match &*keyword(option) {
                b"force" => self.force = true,
                b"justid" => self.just_id = true,
                b"idle" if has_value => {
                    self.delivered_at = past((self.now as i64).wrapping_sub(number("IDLE")?))
                }
                b"time" if has_value => self.delivered_at = past(number("TIME")?),
                b"retrycount" if has_value => self.retry_count = number("RETRYCOUNT")?.try_into().ok(),
                b"lastid" if has_value => last_id = parse_id(options.value()?)?,
                _ => {
                    return Err(CommandError::with_argument("ERR Unrecognized XCLAIM option '", option, "'"));
                }
            }
        }
        Ok(last_id)
    }
}

fn xclaim(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    read_group(cx, args[0], args[1])?;
    let mut claim = Claim::new(cx, args[3], "ERR Invalid min-idle-time argument for XCLAIM")?;
    let ids: Vec<StreamId> = args[4..].iter().map_while(|id| parse_id(id).ok()).collect();
    let last_id = claim.read_options(Options(&args[4 + ids.len()..]))?;
    let owner = touch_consumer(cx, args[0], args[1], args[2])?;
    let ((log, group), start) = (group_mut(cx, args[0], args[1])?, out.len());
    let (mut taken, mut changes) = (0, usize::from(last_id > group.last_delivered));
    group.last_delivered = group.last_delivered.max(last_id);
    for id in ids {
        let claimed = claim.take((log, group), id, &owner, out);
        taken += usize::from(claimed == ClaimResult::Claimed);
        changes += usize::from(claimed != ClaimResult::Left);
    }
    out.prefix(start, |out| out.array(taken));
    mark_changed_if_any(cx, args[0], changes);
    Ok(())
}

fn xautoclaim(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    /// It looks at this many pending entries for each that it may return.
    const ATTEMPTS: usize = 10;
    cx.lookup_for_read(args[0]);
    let mut claim = Claim::new(cx, args[3], "ERR Invalid min-idle-time argument for XAUTOCLAIM")?;
    let (from, mut options, mut count) = (parse_start(args[4])?, Options(&args[5..]), 100);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"justid" => claim.just_id = true,
            b"count" => {
                let parsed =
                    parse::strict_int(options.value()?).filter(|count| (1..=i64::MAX / 16).contains(count));
                count = parsed.ok_or("ERR COUNT must be > 0")? as usize;
            }
            _ => return Err(SYNTAX),
        }
    }
    let owner = touch_consumer(cx, args[0], args[1], args[2])?;
    let ((log, group), start) = (group_mut(cx, args[0], args[1])?, out.len());
    let pending_from =
        |group: &Group, from: StreamId| group.pending().range(from..).next().map(|(id, _)| *id);
    let (mut next, mut attempts, mut taken, mut deleted_ids) =
        (pending_from(group, from), count * ATTEMPTS, 0, Vec::new());
    while let Some(id) = next.filter(|_| attempts > 0 && taken + deleted_ids.len() < count) {
        match claim.take((log, group), id, &owner, out) {
            ClaimResult::Claimed => taken += 1,
            ClaimResult::Deleted => deleted_ids.push(id),
            ClaimResult::Left => {}
        }
        attempts -= 1;
        next = id.next().and_then(|after| pending_from(group, after));
    }
    let reports_deleted = !cx.config().get_version().is_before(7, 0);
    out.prefix(start, |out| {
        out.array(2 + usize::from(reports_deleted));
        next.unwrap_or_default().reply(out);
        out.array(taken);
    });
    if reports_deleted {
        out.array(deleted_ids.len());
        deleted_ids.iter().for_each(|id| id.reply(out));
    }
    mark_changed_if_any(cx, args[0], taken + deleted_ids.len());
    Ok(())
}
