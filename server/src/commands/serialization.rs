//! DUMP and RESTORE, and saving the whole dataset.

use super::keys::store_transferred_value;
use super::prelude::*;
use crate::rdb::{Reader, Writer};
use crate::types::{Edit, Hash};

pub const KEY_COMMANDS: &[Command] = &[
    Command::new("dump", 2, READONLY, Keys::FIRST, dump),
    Command::new("restore", -4, WRITE | DENYOOM, Keys::FIRST, restore),
];

pub const SERVER_COMMANDS: &[Command] = &[
    Command::new("save", 1, ADMIN | NOSCRIPT | NO_ASYNC_LOADING | NO_MULTI, Keys::None, save),
    Command::new("bgsave", -1, ADMIN | NOSCRIPT | NO_ASYNC_LOADING, Keys::None, bgsave),
    Command::new("lastsave", 1, LOADING | STALE | FAST, Keys::None, lastsave),
];

pub const INVALID_PAYLOAD: CommandError = CommandError::new("ERR DUMP payload version or checksum are wrong");

fn dump(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.bulk_or_null(cx.lookup_for_read(args[0]).map(|index| {
        let mut writer = Writer::default();
        writer.write_typed_value(None, cx.get_object_mut(index));
        writer.into_payload()
    }));
    Ok(())
}

#[derive(Default)]
struct RestoreOptions {
    replaces: bool,
    is_absolute_ttl: bool,
    idle_seconds: Option<u64>,
    frequency: Option<u8>,
}

impl RestoreOptions {
    fn parse(args: &[&[u8]]) -> CommandResult<Self> {
        let (mut options, mut parsed) = (Options(args), RestoreOptions::default());
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"replace" => parsed.replaces = true,
                b"absttl" => parsed.is_absolute_ttl = true,
                b"idletime" if parsed.frequency.is_none() => {
                    let seconds = parse::int(options.value()?)?.try_into();
                    parsed.idle_seconds =
                        Some(seconds.map_err(|_| "ERR Invalid IDLETIME value, must be >= 0")?);
                }
                b"freq" if parsed.idle_seconds.is_none() => {
                    let frequency = parse::int(options.value()?)?.try_into();
                    parsed.frequency =
                        Some(frequency.map_err(|_| "ERR Invalid FREQ value, must be >= 0 and <= 255")?);
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(parsed)
    }
}

fn restore(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (key, options, now) = (args[0], RestoreOptions::parse(&args[3..])?, cx.now());
    if !options.replaces && cx.lookup_for_write(key).is_some() {
        return Err("BUSYKEY Target key name already exists.".into());
    }
    let ttl = u64::try_from(parse::int(args[1])?).map_err(|_| "ERR Invalid TTL value, must be >= 0")?;
    let reader = Reader::from_payload(args[2]).ok_or(INVALID_PAYLOAD)?;
    let mut object = reader.read_typed_value(cx.config()).map_err(|_| "ERR Bad data format")?;
    let deadline =
        (ttl > 0).then(|| (ttl + if options.is_absolute_ttl { 0 } else { now }).min(i64::MAX as u64));
    Hash::edit(&mut object).map(|hash| hash.remove_due(now));
    if deadline.is_some_and(|deadline| deadline <= now) || object.is_empty_collection() {
        cx.delete(key);
        cx.engine.stats.expired_keys += 1;
    } else {
        store_transferred_value(cx, key, object, deadline, &[(key, "restore")]);
        if let Some((seconds, index)) = options.idle_seconds.zip(cx.lookup_for_write(key)) {
            cx.engine.dbs[cx.db].entry_mut(index).touched = (now / 1000).saturating_sub(seconds) as u32;
        }
        if let Some(frequency) = options.frequency {
            cx.engine.set_access_frequency(cx.db, key, frequency);
        }
    }
    out.ok();
    Ok(())
}

fn save(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.engine.save_rdb()?;
    out.ok();
    Ok(())
}

/// The file is complete before the reply is sent.
fn bgsave(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if !matches!(args, []) && !matches!(args, [option] if is(option, "schedule")) {
        return Err(SYNTAX);
    }
    cx.engine.save_rdb()?;
    out.status(if cx.can_block() { "Background saving started" } else { "Background saving scheduled" });
    Ok(())
}

fn lastsave(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.int(cx.engine.get_last_save_seconds() as i64);
    Ok(())
}
