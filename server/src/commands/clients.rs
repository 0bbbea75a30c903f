//! The CLIENT subcommands that list, end, pause and unblock connections.

use super::prelude::*;
use crate::engine::Client;
use crate::engine::blocking::{BlockReason, Pause};
use crate::engine::tracking::Mode;

pub const COMMANDS: &[Command] = &[
    Command::new("client|info", 2, NOSCRIPT | LOADING | STALE, Keys::None, client_info),
    Command::new("client|list", -2, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, client_list),
    Command::new("client|kill", -3, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, client_kill),
    Command::new("client|unblock", -3, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, client_unblock),
    Command::new("client|pause", -3, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, client_pause),
    Command::new("client|unpause", 2, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, client_unpause),
];

pub fn describe_client(client: &Client, now: u64) -> String {
    let is_blocked = client
        .blocked_command
        .as_ref()
        .is_some_and(|blocked_command| blocked_command.reason.get_wait_state().is_some());
    let states = [
        (client.monitoring, 'O'),
        (client.subscriptions.is_some(), 'P'),
        (client.transaction.is_some(), 'x'),
        (is_blocked, 'b'),
        (client.tracking.is_some(), 't'),
        (client.tracking.as_ref().is_some_and(|own| own.redirect_broken), 'R'),
        (client.tracking.as_ref().is_some_and(|own| own.mode == Mode::Broadcast), 'B'),
        (client.is_watch_invalidated, 'd'),
        (client.peer.unix, 'U'),
        (client.no_evict, 'e'),
        (client.no_touch, 'T'),
    ];
    let flags: String = states.iter().filter(|(on, _)| *on).map(|(_, letter)| letter).collect();
    let subscribed = |topic: usize| client.subscriptions.as_ref().map_or(0, |own| own[topic].len());
    let metadata = client.metadata.clone().unwrap_or_default();
    let queue = client.transaction.as_ref().map(|transaction| &transaction.queue);
    let queued_bytes: usize =
        queue.into_iter().flatten().flat_map(|(_, args)| args).map(|arg| arg.len()).sum();
    let (unsent, text) = (client.unsent_len(), |label| String::from_utf8_lossy(until_nul(label)));
    format!(
        "id={} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={} psub={} ssub={} multi={} watch={} \
         qbuf=0 qbuf-free=0 argv-mem=0 multi-mem={queued_bytes} rbs=0 rbp=0 obl=0 oll=0 omem={unsent} omem-shared=0 \
         omem-unshared={unsent} tot-mem={} events={} cmd={} user={} redir={} resp={} lib-name={} lib-ver={} \
         io-thread=0 tot-net-in={} tot-net-out={} tot-cmds={}\n",
        client.serial,
        client.peer.address,
        client.peer.local_address,
        client.peer.descriptor,
        text(&metadata.name),
        now.saturating_sub(client.created) / 1000,
        now.saturating_sub(client.last_active) / 1000,
        if flags.is_empty() { "N" } else { &flags },
        client.db,
        subscribed(0),
        subscribed(1),
        subscribed(2),
        queue.map_or(-1, |queue| queue.len() as i64),
        client.watching.len(),
        size_of::<Client>() + client.out.bytes.capacity().max(unsent) + queued_bytes,
        if unsent > 0 { "rw" } else { "r" },
        client.last_command.map_or("NULL", |command| command.name),
        text(client.get_username()),
        client.redirect(),
        2 + u8::from(client.out.resp3),
        text(&metadata.library),
        text(&metadata.library_version),
        client.bytes_in,
        client.bytes_out,
        client.commands,
    )
}

fn client_info(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.client().db = cx.db;
    out.verbatim(describe_client(&cx.engine.clients[cx.client_id], cx.now()));
    Ok(())
}

type Filter<'a> = Box<dyn Fn(&Client) -> bool + 'a>;

fn parse_type_filter(name: &[u8]) -> CommandResult<Filter<'static>> {
    match &*keyword(name) {
        b"normal" => Ok(Box::new(|client| client.subscriptions.is_none())),
        b"pubsub" => Ok(Box::new(|client| client.subscriptions.is_some())),
        b"master" | b"slave" | b"replica" => Ok(Box::new(|_| false)),
        _ => Err(CommandError::with_argument("ERR Unknown client type '", name, "'")),
    }
}

fn client_list(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let sort_by_serial = |filter: Filter| {
        let mut ids = cx.engine.clients.filter_ids(filter);
        ids.sort_by_key(|&id| cx.engine.clients[id].serial);
        ids
    };
    let ids = match args {
        [] => sort_by_serial(Box::new(|_| true)),
        [option, name] if is(option, "type") => sort_by_serial(parse_type_filter(name)?),
        [option, serials @ ..] if is(option, "id") && !serials.is_empty() => {
            let serials: Option<Vec<_>> = serials.iter().map(|text| parse::strict_int(text)).collect();
            serials
                .ok_or("ERR Invalid client ID")?
                .into_iter()
                .filter_map(|serial| cx.engine.clients.find_by_serial(serial as u64))
                .collect()
        }
        _ => return Err(SYNTAX),
    };
    out.verbatim(
        ids.into_iter().map(|id| describe_client(&cx.engine.clients[id], cx.now())).collect::<String>(),
    );
    Ok(())
}

fn kill_filter<'a>(name: &[u8], value: &'a [u8], cx: &Context) -> CommandResult<Filter<'a>> {
    let now = cx.now();
    Ok(match &*keyword(name) {
        b"id" => {
            let serial = parse::at_least(value, 1, "ERR client-id should be greater than 0")? as u64;
            Box::new(move |client| client.serial == serial)
        }
        b"maxage" => {
            parse::strict_int(value).ok_or("ERR maxage is not an integer or out of range")?;
            let age = parse::at_least(value, 1, "ERR maxage should be greater than 0")? as u64;
            Box::new(move |client| now.saturating_sub(client.created) / 1000 >= age)
        }
        b"type" => parse_type_filter(value)?,
        b"addr" => Box::new(move |client| client.peer.address.as_bytes() == value),
        b"laddr" => Box::new(move |client| client.peer.local_address.as_bytes() == value),
        b"user" if cx.config().get_users().contains_key(value) => {
            Box::new(move |client| client.get_username() == value)
        }
        b"user" => return Err(CommandError::with_argument("ERR No such user '", value, "'")),
        _ => return Err(SYNTAX),
    })
}

fn client_kill(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (by_address, mut filters) = (args.len() == 1, Vec::new());
    let (mut options, mut skips_self) = (Options(args), !by_address);
    while let Some(option) = options.next() {
        if by_address {
            filters.push(kill_filter(b"addr", option, cx)?);
        } else if is(option, "skipme") {
            let argument = options.value()?;
            skips_self = ["no", "yes"].iter().position(|token| is(argument, token)).ok_or(SYNTAX)? == 1;
        } else {
            filters.push(kill_filter(option, options.value()?, cx)?);
        }
    }
    let mut victims = cx.engine.clients.filter_ids(|client| filters.iter().all(|filter| filter(client)));
    victims.retain(|&id| id != cx.client_id || !skips_self);
    for &id in &victims {
        cx.close_connection(id);
    }
    match victims.len() {
        0 if by_address => return Err("ERR No such client".into()),
        _ if by_address => out.ok(),
        count => out.count(count),
    }
    Ok(())
}

fn client_unblock(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let with_error = match args[1..] {
        [] => false,
        [reason] if is(reason, "timeout") || is(reason, "error") => is(reason, "error"),
        [_] => return Err("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR".into()),
        _ => return Err(MISUSED_SUBCOMMAND),
    };
    let is_blocked = cx.engine.clients.find_by_serial(parse::int(args[0])? as u64).filter(|&id| {
        let reason =
            cx.engine.clients[id].blocked_command.as_ref().map(|blocked_command| &blocked_command.reason);
        matches!(reason, Some(BlockReason::Keys { .. } | BlockReason::Replicas(_)))
    });
    match is_blocked {
        Some(id) if with_error => cx
            .engine
            .reply_to_blocked(id, |_, out| out.error("UNBLOCKED client unblocked via CLIENT UNBLOCK")),
        Some(id) => cx.engine.time_out(id),
        None => {}
    }
    out.flag(is_blocked.is_some());
    Ok(())
}

fn client_pause(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let includes_reads = match args[1..] {
        [] => true,
        [mode] if is(mode, "all") || is(mode, "write") => is(mode, "all"),
        [_] => return Err("ERR CLIENT PAUSE mode must be WRITE or ALL".into()),
        _ => return Err(MISUSED_SUBCOMMAND),
    };
    let (now, pause) = (cx.now(), &mut cx.engine.blocking.pause);
    let until = parse::timeout_millis(args[0], now)?.unwrap_or(now);
    *pause = Some(match pause.filter(|old| old.until > now) {
        Some(old) => {
            Pause { until: until.max(old.until), includes_reads: includes_reads || old.includes_reads }
        }
        None => Pause { until, includes_reads },
    });
    out.ok();
    Ok(())
}

fn client_unpause(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.engine.blocking.pause = None;
    cx.engine.signal_postponed_expiries();
    cx.engine.resume_where(|reason| *reason == BlockReason::Paused);
    out.ok();
    Ok(())
}
