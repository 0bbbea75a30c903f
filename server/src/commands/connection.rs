//! Handshakes, and the state of the caller's own connection.

use super::keys::parse_db;
use super::prelude::*;
use crate::acl::DEFAULT_USER;
use crate::deployment::Role;
use crate::engine::client::Replies;

pub const COMMANDS: &[Command] = &[
    Command::new("ping", -1, FAST | SUBSCRIBER, Keys::None, ping),
    Command::new("echo", 2, LOADING | STALE | FAST, Keys::None, echo),
    Command::new("select", 2, LOADING | STALE | FAST, Keys::None, select),
    Command::new("auth", -2, NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY, Keys::None, auth),
    Command::new("hello", -1, NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY, Keys::None, hello),
    Command::new(
        "quit",
        -1,
        NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY | SUBSCRIBER | UNQUEUED,
        Keys::None,
        quit,
    ),
    Command::new(
        "reset",
        1,
        NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY | SUBSCRIBER | UNQUEUED,
        Keys::None,
        reset,
    ),
    Command::new("client|id", 2, NOSCRIPT | LOADING | STALE, Keys::None, client_id),
    Command::new("client|getname", 2, NOSCRIPT | LOADING | STALE, Keys::None, client_getname),
    Command::new("client|setname", 3, NOSCRIPT | LOADING | STALE, Keys::None, client_setname),
    Command::new("client|setinfo", 4, NOSCRIPT | LOADING | STALE, Keys::None, client_setinfo),
    Command::new("client|reply", 3, NOSCRIPT | LOADING | STALE, Keys::None, client_reply),
    Command::new("client|no-evict", 3, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, client_no_evict),
    Command::new("client|no-touch", 3, NOSCRIPT | LOADING | STALE, Keys::None, client_no_touch),
    Command::new("client|help", 2, LOADING | STALE, Keys::None, super::help),
];

fn ping(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    match args {
        [_, _, ..] => return Err(cx.arity_error()),
        _ if !out.resp3
            && cx.client().subscriptions.is_some()
            && cx.caller != crate::engine::Caller::Script =>
        {
            out.bulks([b"pong", args.first().copied().unwrap_or_default()]);
        }
        [] => out.raw(b"+PONG\r\n"),
        [message] => out.bulk(message),
    }
    Ok(())
}

fn echo(_: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.bulk(args[0]);
    Ok(())
}

fn select(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if parse::strict_int(args[0]).is_some_and(|db| db != 0 && i32::try_from(db).is_ok()) {
        cx.deny_in_cluster("SELECT")?;
    }
    cx.db = parse_db(cx, args[0])?;
    out.ok();
    Ok(())
}

fn authenticate(cx: &mut Context, user: &[u8], password: &[u8]) -> CommandResult {
    if !cx.config().accepts_credentials(user, password) {
        let name = cx.command.format_name();
        cx.engine.log_denial(cx.client_id, cx.caller, "auth", name.as_bytes(), user);
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    }
    cx.client().authenticated = true;
    cx.client().set_username(user);
    Ok(())
}

fn auth(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    match *args {
        [_] if cx
            .config()
            .users
            .as_ref()
            .map_or(cx.config().password.is_none(), |users| users[DEFAULT_USER].accepts_any_password) =>
        {
            return Err("ERR AUTH <password> called without any password configured for the default user. \
                Are you sure your configuration is correct?"
                .into());
        }
        [password] => authenticate(cx, DEFAULT_USER, password)?,
        [user, password] => authenticate(cx, user, password)?,
        _ => return Err(SYNTAX),
    }
    out.ok();
    Ok(())
}

fn validate_label(text: &[u8], what: &[u8]) -> CommandResult<Blob> {
    if until_nul(text).iter().all(u8::is_ascii_graphic) {
        return Ok(text.into());
    }
    Err(CommandError::with_argument("ERR ", what, " cannot contain spaces, newlines or special characters."))
}

fn hello(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let mut options = Options(args);
    let resp3 = match options.next().map(parse::strict_int) {
        None => out.resp3,
        Some(Some(version @ 2..=3)) => version == 3,
        Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
        Some(None) => return Err("ERR Protocol version is not an integer or out of range".into()),
    };
    let (mut credentials, mut name) = (None, None);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"auth" if options.0.len() >= 2 => credentials = Some((options.value()?, options.value()?)),
            b"setname" if !options.0.is_empty() => {
                name = Some(validate_label(options.value()?, b"Client names")?)
            }
            _ => return Err(CommandError::with_argument("ERR Syntax error in HELLO option '", option, "'")),
        }
    }
    if let Some((user, password)) = credentials {
        authenticate(cx, user, password)?;
    }
    if !cx.client().authenticated {
        return Err("NOAUTH HELLO must be called with the client already authenticated, otherwise the \
            HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP \
            protocol version at the same time"
            .into());
    }
    if let Some(name) = name {
        cx.client().metadata.get_or_insert_default().name = name;
    }
    (out.resp3, cx.client().out.resp3) = (resp3, resp3);
    let has_role = cx.engine.get_role() != Role::Sentinel;
    out.map(6 + usize::from(has_role));
    ["server", "redis", "version", &cx.config().get_version().to_string(), "proto"]
        .iter()
        .for_each(|text| out.bulk(text));
    out.int(2 + i64::from(resp3));
    out.bulk("id");
    out.int(cx.client().serial as i64);
    let role = if cx.engine.is_replica() { "replica" } else { "master" };
    out.field("mode").bulk(cx.engine.get_mode_name());
    if has_role {
        out.field("role").bulk(role);
    }
    out.field("modules").array(0);
    Ok(())
}

fn quit(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.client().close_after_reply();
    out.ok();
    Ok(())
}

fn reset(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.engine.reset_session(cx.client_id);
    let open = !cx.config().requires_authentication;
    let client = cx.client();
    client.metadata.iter_mut().for_each(|metadata| metadata.name = Blob::default());
    client.set_username(DEFAULT_USER);
    client.authenticated = open || client.peer.internal;
    (client.no_evict, client.no_touch) = (false, false);
    client.node_state.is_asking = false;
    client.node_state.reads_from_replica = false;
    if client.replies == Replies::Off {
        client.replies = Replies::On;
    }
    (cx.db, out.resp3) = (0, false);
    out.status("RESET");
    Ok(())
}

fn client_id(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.int(cx.client().serial as i64);
    Ok(())
}

fn client_getname(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.bulk_or_null(Some(cx.client().name()).filter(|name| !name.is_empty()));
    Ok(())
}

fn client_setname(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.client().metadata.get_or_insert_default().name = validate_label(args[0], b"Client names")?;
    out.ok();
    Ok(())
}

fn client_setinfo(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let metadata = cx.client().metadata.get_or_insert_default();
    let field = match &*keyword(args[0]) {
        b"lib-name" => &mut metadata.library,
        b"lib-ver" => &mut metadata.library_version,
        _ => return Err(CommandError::with_argument("ERR Unrecognized option '", args[0], "'")),
    };
    *field = validate_label(args[1], args[0])?;
    out.ok();
    Ok(())
}

fn client_reply(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let replies = &mut cx.client().replies;
    *replies = match &*keyword(args[0]) {
        b"on" => Replies::On,
        b"skip" if *replies != Replies::Off => Replies::SkipNext,
        b"off" | b"skip" => Replies::Off,
        _ => return Err(SYNTAX),
    };
    out.ok();
    Ok(())
}

fn switch(flag: &mut bool, token: &[u8], out: &mut Reply) -> CommandResult {
    *flag = ["off", "on"].iter().position(|state| is(token, state)).ok_or(SYNTAX)? == 1;
    out.ok();
    Ok(())
}

fn client_no_evict(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    switch(&mut cx.client().no_evict, args[0], out)
}

fn client_no_touch(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    switch(&mut cx.client().no_touch, args[0], out)
}
