//! MULTI, EXEC and WATCH.

use super::prelude::*;
use crate::blob;
use crate::engine::Caller;

pub const COMMANDS: &[Command] = &[
    Command::new("multi", 1, NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY | UNQUEUED, Keys::None, multi),
    Command::new("exec", 1, NOSCRIPT | LOADING | STALE | SKIP_SLOWLOG | UNQUEUED, Keys::None, exec),
    Command::new(
        "discard",
        1,
        NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY | UNQUEUED,
        Keys::None,
        discard,
    ),
    Command::new("watch", -2, NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY | UNQUEUED, Keys::ALL, watch),
    Command::new("unwatch", 1, NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY, Keys::None, unwatch),
];

fn multi(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    if cx.client().transaction.is_some() {
        return Err("ERR MULTI calls can not be nested".into());
    }
    cx.client().transaction = Some(Box::default());
    out.ok();
    Ok(())
}

fn exec(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let transaction = cx.client().transaction.take().ok_or("ERR EXEC without MULTI")?;
    let is_invalidated = cx.client().is_watch_invalidated;
    cx.engine.unwatch(cx.client_id);
    if transaction.has_queue_error {
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    if is_invalidated {
        out.null_array();
        return Ok(());
    }
    out.array(transaction.queue.len());
    for (command, args) in &transaction.queue {
        blob::with_borrowed_args(args, |args| {
            if cx.config().users.is_some()
                && let Err(error) =
                    cx.engine.check_permissions(cx.client_id, Caller::Transaction, command, args)
            {
                return out.error(error.text());
            }
            cx.call_nested(Caller::Transaction, command, args, out);
        });
    }
    Ok(())
}

fn discard(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.client().transaction.take().ok_or("ERR DISCARD without MULTI")?;
    unwatch(cx, args, out)
}

fn watch(cx: &mut Context, keys: &[&[u8]], out: &mut Reply) -> CommandResult {
    if cx.client().transaction.is_some() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    if !cx.client().is_watch_invalidated {
        keys.iter().for_each(|key| cx.engine.watch(cx.client_id, cx.db, key));
    }
    out.ok();
    Ok(())
}

fn unwatch(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.engine.unwatch(cx.client_id);
    out.ok();
    Ok(())
}
