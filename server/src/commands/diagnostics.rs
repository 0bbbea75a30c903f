//! SLOWLOG, LATENCY and DEBUG.

use super::prelude::*;
use crate::engine::diagnostics::Diagnostics;

pub const COMMANDS: &[Command] = &[
    Command::new("slowlog|get", -2, ADMIN | LOADING | STALE, Keys::None, slowlog_get),
    Command::new("slowlog|len", 2, ADMIN | LOADING | STALE, Keys::None, slowlog_len),
    Command::new("slowlog|reset", 2, ADMIN | LOADING | STALE, Keys::None, slowlog_reset),
    Command::new("slowlog|help", 2, LOADING | STALE, Keys::None, super::help),
    Command::new("latency|latest", 2, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, latency_latest),
    Command::new("latency|history", 3, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, latency_history),
    Command::new("latency|reset", -2, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, latency_reset),
    Command::new("latency|help", 2, LOADING | STALE, Keys::None, super::help),
    Command::new("debug", -2, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, debug),
];

/// Only DEBUG ERROR is implemented. Client libraries test their error handling with it.
fn debug(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let is_remote = cx.client().peer.is_remote;
    let policy = cx.config().text("enable-debug-command");
    if policy != "yes" && (policy != "local" || is_remote) {
        return Err("ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", you can \
                    run it from a local connection, otherwise you need to set this option in the configuration \
                    file, and then restart the server.".into());
    }
    match args {
        [subcommand, text] if is(subcommand, "error") => out.error(text),
        _ => return Err(CommandError::not_implemented("DEBUG")),
    }
    Ok(())
}

fn get_diagnostics<'a>(cx: &'a mut Context) -> &'a mut Diagnostics {
    cx.engine.diagnostics.get_or_insert_default()
}

fn slowlog_get(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let count = match *args {
        [] => 10,
        [b"-1"] => usize::MAX,
        [count] => parse::at_least(count, 0, "ERR count should be greater than or equal to -1")?,
        _ => return Err(MISUSED_SUBCOMMAND),
    };
    let entries = get_diagnostics(cx).slowlog.iter().take(count);
    out.array(entries.len());
    for entry in entries {
        out.array(6);
        [entry.id, entry.unix_seconds, entry.micros].into_iter().for_each(|number| out.int(number as i64));
        out.bulks(&entry.args);
        out.bulk(&*entry.client_address);
        out.bulk(&entry.client_name);
    }
    Ok(())
}

fn slowlog_len(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(get_diagnostics(cx).slowlog.len());
    Ok(())
}

fn slowlog_reset(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    get_diagnostics(cx).slowlog.clear();
    out.ok();
    Ok(())
}

fn latency_latest(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let events = &get_diagnostics(cx).latency_events;
    out.array(events.len());
    for (event, history) in events {
        let (unix_seconds, latest_ms) = history.samples.back().copied().unwrap_or_default();
        out.array(4);
        out.bulk(event);
        [unix_seconds, latest_ms, history.max_ms].into_iter().for_each(|number| out.int(number as i64));
    }
    Ok(())
}

fn latency_history(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let history = get_diagnostics(cx).latency_events.iter().find(|(event, _)| event.as_bytes() == args[0]);
    out.array(history.map_or(0, |(_, history)| history.samples.len()));
    for &(unix_seconds, latency_ms) in history.iter().flat_map(|(_, history)| &history.samples) {
        out.array(2);
        out.int(unix_seconds as i64);
        out.int(latency_ms as i64);
    }
    Ok(())
}

fn latency_reset(cx: &mut Context, names: &[&[u8]], out: &mut Reply) -> CommandResult {
    let is_selected = |event: &str| names.is_empty() || names.iter().any(|name| is(name, event));
    out.count(get_diagnostics(cx).latency_events.extract_if(.., |event, _| is_selected(event)).count());
    Ok(())
}
