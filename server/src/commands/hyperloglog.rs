//! PFADD, PFCOUNT and PFMERGE.

use super::prelude::*;
use crate::types::Edit;
use crate::types::hyperloglog::{self as hll, Corrupted, Registers};

pub const COMMANDS: &[Command] = &[
    Command::new("pfadd", -2, WRITE | DENYOOM | FAST, Keys::FIRST, pfadd),
    Command::new("pfcount", -2, READONLY | MAY_WRITE, Keys::ALL, pfcount),
    Command::new("pfmerge", -2, WRITE | DENYOOM, Keys::ALL, pfmerge),
];

impl From<Corrupted> for CommandError {
    fn from(_: Corrupted) -> Self {
        "INVALIDOBJ Corrupted HLL object detected".into()
    }
}

fn check_header(bytes: Option<&[u8]>) -> CommandResult<Option<&[u8]>> {
    if bytes.is_none_or(hll::has_valid_header) {
        return Ok(bytes);
    }
    Err("WRONGTYPE Key is not a valid HyperLogLog string value.".into())
}

/// Also returns whether the key had to be created.
fn get_or_create<'a>(cx: &'a mut Context, key: &[u8]) -> CommandResult<(&'a mut Vec<u8>, bool)> {
    let is_new = check_header(cx.get_for_write(key)?)?.is_none();
    if is_new {
        cx.put(key, hll::create_empty().wrap(), None);
    }
    Ok((cx.get_or_create(key)?, is_new))
}

fn pfadd(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let max_sparse_bytes = cx.config().hll_sparse_max_bytes;
    let (bytes, mut has_changed) = get_or_create(cx, args[0])?;
    for element in &args[1..] {
        has_changed |= hll::add_element(bytes, element, max_sparse_bytes)?;
    }
    if has_changed {
        hll::invalidate_cached_count(bytes);
        cx.mark_modified(args[0], Class::String, "pfadd");
    }
    out.flag(has_changed);
    Ok(())
}

/// Returns whether any of the keys is dense.
fn merge_keys(cx: &mut Context, keys: &[&[u8]], registers: &mut Registers) -> CommandResult<bool> {
    let mut has_dense = false;
    for key in keys {
        if let Some(bytes) = check_header(cx.get(key)?)? {
            has_dense |= hll::is_dense(bytes);
            hll::merge_into(bytes, registers)?;
        }
    }
    Ok(has_dense)
}

fn pfcount(cx: &mut Context, keys: &[&[u8]], out: &mut Reply) -> CommandResult {
    let [key] = keys else {
        let mut registers = [0; _];
        merge_keys(cx, keys, &mut registers)?;
        out.int(hll::estimate_count_of_registers(&registers));
        return Ok(());
    };
    match check_header(cx.get(key)?)?.map(|bytes| hll::get_cached_count(bytes).ok_or(bytes)) {
        None => out.int(0),
        Some(Ok(count)) => out.int(count),
        Some(Err(bytes)) => {
            let count = hll::estimate_count(bytes)?;
            out.int(count);
            if !cx.engine.is_observer {
                hll::set_cached_count(cx.get_or_create::<Vec<u8>>(key)?, count);
                cx.mark_changed_without_event(key);
                cx.engine.invalidate_reads(cx.db, key);
            }
        }
    }
    Ok(())
}

fn pfmerge(cx: &mut Context, keys: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (mut registers, max_sparse_bytes) = ([0; _], cx.config().hll_sparse_max_bytes);
    let has_dense = merge_keys(cx, keys, &mut registers)?;
    let (bytes, _) = get_or_create(cx, keys[0])?;
    if has_dense {
        hll::store_dense(bytes, &registers);
    } else {
        for (index, &value) in registers.iter().enumerate().filter(|(_, value)| **value > 0) {
            hll::raise_register(bytes, index, value, max_sparse_bytes)?;
        }
    }
    hll::invalidate_cached_count(bytes);
    cx.mark_modified(keys[0], Class::String, "pfadd");
    out.ok();
    Ok(())
}
