//! Reading a stream, alone or as a member of a group.

use super::*;
use crate::blob;

pub const COMMANDS: &[Command] = &[
    Command::new("xlen", 2, READONLY | FAST, Keys::FIRST, xlen),
    Command::new("xrange", -4, READONLY, Keys::FIRST, range::<false>),
    Command::new("xrevrange", -4, READONLY, Keys::FIRST, range::<true>),
    Command::new("xread", -4, READONLY | BLOCKING, Keys::Streams, xread),
    Command::new("xreadgroup", -7, WRITE | BLOCKING, Keys::Streams, xreadgroup),
];

fn xlen(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(cx.get::<Stream>(args[0])?.map_or(0, |stream| stream.log.entries.len()));
    Ok(())
}

fn range<const REVERSE: bool>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let ids = if REVERSE { parse_interval(args[2], args[1]) } else { parse_interval(args[1], args[2]) }?;
    let (mut options, mut count) = (Options(&args[3..]), usize::MAX);
    while let Some(option) = options.next() {
        count = parse_clamped(options.next().filter(|_| is(option, "count")).ok_or(SYNTAX)?, NOT_INTEGER)?
            as usize;
    }
    let within = |entry: &Entry| ids.contains(&entry.id);
    match cx.get::<Stream>(args[0])?.map(|stream| &stream.log.entries) {
        None => out.array(0),
        Some(_) if count == 0 => out.null_array(),
        Some(entries) if REVERSE => {
            _ = write_entries(entries.back_from(*ids.end()).take_while(within).take(count), out)
        }
        Some(entries) => _ = write_entries(entries.from(*ids.start()).take_while(within).take(count), out),
    }
    Ok(())
}

/// The arguments of XREAD and XREADGROUP.
#[derive(Default)]
struct Read<'a> {
    /// The group and the consumer.
    member: Option<(&'a [u8], &'a [u8])>,
    count: usize,
    /// With BLOCK, the deadline if there is one.
    block: Option<Option<u64>>,
    no_ack: bool,
    claim_after: Option<u64>,
    keys: &'a [&'a [u8]],
    ids: &'a [&'a [u8]],
}

impl<'a> Read<'a> {
    fn parse(args: &'a [&'a [u8]], in_group: bool, now: u64) -> CommandResult<Self> {
        let (mut options, mut read) = (Options(args), Read { count: usize::MAX, ..Read::default() });
        let groups_only = |name: &str| match in_group {
            true => Ok(()),
            false => Err(format!(
                "ERR The {name} option is only supported by XREADGROUP. You called XREAD instead."
            )),
        };
        loop {
            match &*keyword(options.value()?) {
                b"block" => read.block = Some(parse::timeout_millis(options.value()?, now)?),
                b"count" => {
                    let count = parse_clamped(options.value()?, NOT_INTEGER)? as usize;
                    read.count = if count == 0 { usize::MAX } else { count };
                }
                b"group" => {
                    read.member = Some((options.value()?, options.value()?));
                    groups_only("GROUP")?;
                }
                b"noack" => read.no_ack = groups_only("NOACK").map(|()| true)?,
                b"claim" => {
                    let idle = parse::strict_int(options.value()?);
                    groups_only("CLAIM")?;
                    let idle =
                        u64::try_from(idle.ok_or("ERR min-idle-time is not an integer or out of range")?);
                    read.claim_after =
                        Some(idle.map_err(|_| "ERR min-idle-time must be a positive integer")?);
                }
                b"streams" if options.0.len() % 2 == 1 => {
                    let (name, ids) =
                        if in_group { ("xreadgroup", " or '>'") } else { ("xread", ", '+', or '$'") };
                    let problem = format!("for each stream key an ID{ids} must be specified.");
                    return Err(format!("ERR Unbalanced '{name}' list of streams: {problem}").into());
                }
                b"streams" if !options.0.is_empty() => break,
                _ => return Err(SYNTAX),
            }
        }
        (read.keys, read.ids) = options.0.split_at(options.0.len() / 2);
        Ok(read)
    }

    /// Replies with each stream for which `write` writes entries. Returns false if there is none.
    fn reply(
        &self,
        out: &mut Reply,
        mut write: impl FnMut(usize, &mut Reply) -> CommandResult<bool>,
    ) -> CommandResult<bool> {
        let (start, mut served) = (out.len(), 0);
        for (index, key) in self.keys.iter().enumerate() {
            let mark = out.len();
            if !out.resp3 {
                out.array(2);
            }
            out.bulk(key);
            if write(index, out)? { served += 1 } else { out.bytes.truncate(mark) }
        }
        if served > 0 {
            out.prefix(start, |out| if out.resp3 { out.map(served) } else { out.array(served) });
        }
        Ok(served > 0)
    }

    /// What to wait for, unless the answer is null at once.
    fn wait(&self, cx: &Context, out: &mut Reply) -> Option<Wait<'a>> {
        let deadline = self.block.filter(|_| cx.can_block());
        if deadline.is_none() {
            out.null_array();
        }
        deadline.map(|deadline| Wait::new(self.keys, Kind::Stream, deadline))
    }
}

/// The ID after which XREAD starts.
fn resolve_position(log: Option<&Log>, text: &[u8]) -> CommandResult<StreamId> {
    match text {
        b"$" => Ok(log.map(|log| log.last_id).unwrap_or_default()),
        b"+" => Ok(log.and_then(|log| log.entries.last()?.id.previous()).unwrap_or_default()),
        b">" => Err(
            "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> \
            option."
                .into(),
        ),
        _ => parse_id(text),
    }
}

fn entries_after(log: &Log, id: StreamId) -> impl Iterator<Item = Entry<'_>> {
    id.next().filter(|_| id < log.last_id).map(|next| log.entries.from(next)).into_iter().flatten()
}

fn xread(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let read = Read::parse(args, false, cx.now())?;
    let resolve =
        |(key, id): (&&[u8], &&[u8])| resolve_position(cx.get::<Stream>(key)?.map(|it| &it.log), id);
    let positions = read.keys.iter().zip(read.ids).map(resolve).collect::<CommandResult<Vec<_>>>()?;
    let served = read.reply(out, |index, out| {
        let log = cx.get::<Stream>(read.keys[index])?.map(|stream| &stream.log);
        Ok(log
            .is_some_and(|log| write_entries(entries_after(log, positions[index]).take(read.count), out) > 0))
    })?;
    if !served && let Some(wait) = read.wait(cx, out) {
        // `$` must go on meaning the ID that it means now.
        let mut request = blob::copy_args(&[&[&b"xread"[..]], args].concat());
        let first_id = request.len() - positions.len();
        for (id, position) in request[first_id..].iter_mut().zip(positions).filter(|(id, _)| ***id == *b"$") {
            *id = position.to_string().as_bytes().into();
        }
        cx.block(Wait { retry_with: Some(request), ..wait });
    }
    Ok(())
}

/// The ID after which a consumer reads its own history, or `None` for new entries.
fn history_position(text: &[u8]) -> CommandResult<Option<StreamId>> {
    let sign = match text {
        b">" => return Ok(None),
        b"$" | b"+" => char::from(text[0]),
        _ => return Ok(Some(parse_id(text)?).filter(|&id| id != StreamId::MAX)),
    };
    Err(format!(
        "ERR The {sign} ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer \
        by specifying a proper ID, or use the > ID to get new messages. The {sign} ID would just return an empty \
        result set."
    )
    .into())
}

fn xreadgroup(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (read, now) = (Read::parse(args, true, cx.now())?, cx.now());
    let (group_name, consumer) = read.member.ok_or("ERR Missing GROUP option for XREADGROUP")?;
    for (key, id) in read.keys.iter().zip(read.ids) {
        if !cx.get::<Stream>(key)?.is_some_and(|stream| stream.groups.contains_key(group_name)) {
            return Err(no_key_or_group(key, group_name, " in XREADGROUP with GROUP option"));
        }
        history_position(id)?;
    }
    // Redis reads each key a second time to serve it.
    cx.engine.stats.hits += read.keys.len() as u64;
    let (mut claim_after, mut next_claim) = (read.claim_after, None);
    let served = read.reply(out, |index, out| {
        let (key, history, start) = (read.keys[index], history_position(read.ids[index])?, out.len());
        let owner = &touch_consumer(cx, key, group_name, consumer)?;
        let (log, group) = group_mut(cx, key, group_name)?;
        // In Redis, reading one stream's history also turns CLAIM off for the streams after it.
        claim_after = claim_after.filter(|_| history.is_none());
        let mut delivery = Delivery { read: &read, claim_after, log, group, owner, now, out };
        let len = match history {
            Some(after) => delivery.deliver_history(after),
            None => delivery.deliver_new(&mut next_claim),
        };
        out.prefix(start, |out| out.array(len));
        if len > 0 {
            cx.mark_changed_without_event(key);
        }
        Ok(len > 0 || history.is_some())
    })?;
    if !served && let Some(wait) = read.wait(cx, out) {
        cx.block(Wait { wake_on_delete: true, retry_at: next_claim, ..wait });
    }
    Ok(())
}

const DECADES_MS: u64 = 30 * 365 * 86_400_000;

/// One stream's part of an XREADGROUP. Each method writes entries and returns how many.
struct Delivery<'a> {
    read: &'a Read<'a>,
    claim_after: Option<u64>,
    log: &'a Log,
    group: &'a mut Group,
    owner: &'a ConsumerName,
    now: u64,
    out: &'a mut Reply,
}

impl Delivery<'_> {
    fn deliver_history(&mut self, after: StreamId) -> usize {
        let held = self.group.consumers()[self.owner].pending.range(after..);
        let ids: Vec<StreamId> = held.copied().skip_while(|&id| id == after).take(self.read.count).collect();
        for &id in &ids {
            if let Some(entry) = self.log.entries.get(id) {
                write_entry(entry, self.out);
                self.group.assign(id, Some(self.owner), self.now, self.group.pending()[&id].next_delivery());
            } else {
                self.out.array(2);
                id.reply(self.out);
                self.out.null_array();
            }
        }
        ids.len()
    }

    fn deliver_new(&mut self, next_claim: &mut Option<u64>) -> usize {
        let mut len = self.claim_after.map_or(0, |min_idle| self.claim(min_idle, next_claim));
        let claimed = len;
        for entry in entries_after(self.log, self.group.last_delivered).take(self.read.count - len) {
            self.log.advance(self.group, entry.id);
            if !self.read.no_ack {
                self.group.assign(entry.id, Some(self.owner), self.now, 1);
            }
            self.write(entry, 0, 0);
            len += 1;
        }
        if claimed > 0 || len > 0 && !self.read.no_ack {
            self.group.mark_active(self.owner, self.now);
        }
        len
    }

    /// Takes over idle entries. Lowers `next_claim` to when another will have been idle for long enough.
    fn claim(&mut self, min_idle: u64, next_claim: &mut Option<u64>) -> usize {
        let mut due = Vec::new();
        for (delivered_at, id) in self.group.delivery_order() {
            // XNACK dates an entry to 1970. That is decades ago, even if a test's clock starts there.
            let due_at =
                if delivered_at == 0 && min_idle <= DECADES_MS { 0 } else { delivered_at + min_idle };
            if due_at > self.now || due.len() == self.read.count {
                *next_claim = Some(next_claim.map_or(due_at, |other| other.min(due_at)));
                break;
            }
            // An entry that was deleted stays pending, and uses up none of COUNT.
            due.extend(self.log.entries.get(id));
        }
        let take = |entry: Entry| {
            let pending = self.group.pending()[&entry.id].clone();
            self.group.assign(entry.id, Some(self.owner), self.now, pending.next_delivery());
            self.write(entry, pending.idle(self.now), pending.deliveries);
        };
        due.into_iter().map(take).count()
    }

    /// With CLAIM, each entry also tells how long it was idle and how often it had been delivered.
    fn write(&mut self, entry: Entry, idle: u64, deliveries: u64) {
        if self.claim_after.is_none() {
            return write_entry(entry, self.out);
        }
        self.out.array(4);
        entry.id.reply(self.out);
        self.out.bulks(entry.fields);
        self.out.int(idle as i64);
        self.out.int(deliveries as i64);
    }
}
