//! Commands about whole databases and the server itself.

use super::keys::parse_db;
use super::prelude::*;
use crate::db::Db;
use crate::deployment::Control;
use crate::deployment::node::Request;
use crate::engine::blocking::BlockReason;
use crate::engine::client::Replies;

pub const COMMANDS: &[Command] = &[
    Command::new("dbsize", 1, READONLY | FAST, Keys::None, dbsize),
    Command::new("flushdb", -1, WRITE, Keys::None, flushdb),
    Command::new("flushall", -1, WRITE, Keys::None, flushall),
    Command::new("swapdb", 3, WRITE | FAST, Keys::None, swapdb),
    Command::new("time", 1, LOADING | STALE | FAST, Keys::None, time),
    Command::new("role", 1, NOSCRIPT | LOADING | STALE | FAST, Keys::None, role),
    Command::new(
        "replicaof",
        3,
        ADMIN | NOSCRIPT | STALE | NO_ASYNC_LOADING,
        Keys::None,
        super::nodes::replicaof,
    ),
    Command::new(
        "slaveof",
        3,
        ADMIN | NOSCRIPT | STALE | NO_ASYNC_LOADING,
        Keys::None,
        super::nodes::replicaof,
    ),
    Command::new("module|list", 2, ADMIN | NOSCRIPT, Keys::None, module_list),
    Command::new("module|help", 2, LOADING | STALE, Keys::None, super::help),
    Command::new("lolwut", -1, READONLY | FAST, Keys::None, lolwut),
    Command::new("wait", 3, BLOCKING, Keys::None, super::nodes::wait),
    Command::new("waitaof", 4, BLOCKING, Keys::None, waitaof),
    Command::new("monitor", 1, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, monitor),
    Command::new(
        "shutdown",
        -1,
        ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI | ALLOW_BUSY,
        Keys::None,
        shutdown,
    ),
];

fn dbsize(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let postponed_count = cx.engine.blocking.postponed_expiries.iter().filter(|(db, _)| *db == cx.db).count();
    out.count(cx.keyspace().keys().len() + postponed_count);
    Ok(())
}

fn flush(cx: &mut Context, args: &[&[u8]], dbs: std::ops::Range<usize>, out: &mut Reply) -> CommandResult {
    if args.len() > 1 || !args.iter().all(|mode| is(mode, "sync") || is(mode, "async")) {
        return Err(SYNTAX);
    }
    cx.engine.signal_replaced_keys(|engine, db, key| dbs.contains(&db) && engine.dbs[db].get(key).is_some());
    cx.engine.dbs[dbs].fill_with(Db::default);
    cx.engine.invalidate_all();
    // Redis answers when a flush in the background is done, and so after the caller's own invalidation.
    if cx.can_block() && cx.client().replies == Replies::On && !args.iter().any(|mode| is(mode, "async")) {
        out.bytes.append(&mut cx.client().out.bytes);
    }
    out.ok();
    Ok(())
}

fn flushdb(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    flush(cx, args, cx.db..cx.db + 1, out)
}

fn flushall(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    flush(cx, args, 0..cx.engine.dbs.len(), out)
}

fn swapdb(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.deny_in_cluster("SWAPDB")?;
    for (text, error) in args.iter().zip(["ERR invalid first DB index", "ERR invalid second DB index"]) {
        parse::int_in(text, i32::MIN.into()..=i32::MAX.into()).map_err(|_| error)?;
    }
    let pair = [parse_db(cx, args[0])?, parse_db(cx, args[1])?];
    if pair[0] != pair[1] {
        cx.engine.signal_replaced_keys(|engine, db, key| {
            pair.contains(&db) && pair.iter().any(|&db| engine.dbs[db].get(key).is_some())
        });
        cx.engine.dbs.swap(pair[0], pair[1]);
    }
    out.ok();
    Ok(())
}

fn time(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.array(2);
    out.bulk_int(cx.now() / 1000);
    out.bulk_int(cx.now() % 1000 * 1000 + cx.engine.clock.micros);
    Ok(())
}

fn module_list(_: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.array(0);
    Ok(())
}

/// It draws no picture.
fn lolwut(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.verbatim(format!("Redis ver. {}\n", cx.config().get_version()));
    Ok(())
}

fn role(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    if let Some(node) = &cx.engine.node {
        super::nodes::write_role(cx.engine, node, out);
        return Ok(());
    }
    if cx.engine.is_replica() {
        out.array(5);
        out.bulk("slave");
        out.bulk("127.0.0.1");
        out.int(0);
        out.bulk("connect");
        out.int(-1);
        return Ok(());
    }
    out.array(3);
    out.bulk("master");
    out.int(0);
    out.array(0);
    Ok(())
}

fn waitaof(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (local, replicas) = (parse::int_in(args[0], 0..=1)?, parse::non_negative(args[1])?);
    let deadline = parse::timeout_millis(args[2], cx.now())?;
    if cx.engine.is_replica() {
        return Err("ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas are just local and are not propagated.".into());
    }
    if local > 0 {
        return Err("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.".into());
    }
    // No node has an append-only file, so asking for any replica waits out the timeout.
    const NO_ACKNOWLEDGEMENT: &[u8] = b"*2\r\n:0\r\n:0\r\n";
    if replicas > 0 && cx.can_block() {
        cx.suspend(BlockReason::Replicas(NO_ACKNOWLEDGEMENT), deadline);
    } else {
        out.raw(NO_ACKNOWLEDGEMENT);
    }
    Ok(())
}

fn monitor(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    if !cx.can_block() {
        return Err("ERR MONITOR isn't allowed for DENY BLOCKING client".into());
    }
    if !std::mem::replace(&mut cx.client().monitoring, true) {
        cx.engine.monitors.push(cx.client_id);
        out.ok();
    }
    Ok(())
}

fn shutdown(cx: &mut Context, args: &[&[u8]], _: &mut Reply) -> CommandResult {
    let has_option = |token: &str| args.iter().any(|arg| is(arg, token));
    let known =
        args.iter().all(|arg| matches!(&*keyword(arg), b"nosave" | b"save" | b"now" | b"force" | b"abort"));
    if !known
        || (has_option("save") && has_option("nosave"))
        || (has_option("abort") && args.iter().any(|arg| !is(arg, "abort")))
    {
        return Err(SYNTAX);
    }
    if has_option("abort") {
        return Err("ERR No shutdown in progress.".into());
    }
    if let Some(script) = cx.engine.running_script.as_ref().filter(|_| !has_option("nosave")) {
        return Err(script.busy_error());
    }
    if let Some(node) = cx.engine.node.as_ref().filter(|node| node.view.nodes.len() > 1).map(|node| node.id) {
        cx.engine.kill_script();
        cx.client().replies = Replies::Lost;
        return cx.submit_request(Request::Control(Control::Stop(node)));
    }
    if has_option("save") || !has_option("nosave") && cx.engine.saves_on_shutdown() {
        cx.engine.save_rdb().or_else(|error| if has_option("force") { Ok(()) } else { Err(error) })?;
    }
    cx.engine.is_shutdown_save_settled = true;
    cx.engine.shut_down();
    cx.client().replies = Replies::Lost;
    Ok(())
}
