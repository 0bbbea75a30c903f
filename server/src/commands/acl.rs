//! ACL.

use super::Category;
use super::introspection::list_names;
use super::prelude::*;
use crate::acl::{DEFAULT_USER, Denial, LogEntry, Selector};

pub const COMMANDS: &[Command] = &[
    Command::new("acl|whoami", 2, NOSCRIPT | LOADING | STALE, Keys::None, whoami),
    Command::new("acl|users", 2, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, users),
    Command::new("acl|cat", -2, NOSCRIPT | LOADING | STALE, Keys::None, cat),
    Command::new("acl|setuser", -3, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, setuser),
    Command::new("acl|getuser", 3, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, getuser),
    Command::new("acl|deluser", -3, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, deluser),
    Command::new("acl|list", 2, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, list),
    Command::new("acl|dryrun", -4, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, dryrun),
    Command::new("acl|log", -2, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, log),
    Command::new("acl|genpass", -2, NOSCRIPT | LOADING | STALE, Keys::None, genpass),
    Command::new("acl|help", 2, LOADING | STALE, Keys::None, super::help),
];

fn whoami(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.bulk(cx.client().get_username());
    Ok(())
}

fn users(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.bulks(cx.config().get_users().keys());
    Ok(())
}

fn cat(_: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    match *args {
        [] => out.counted_bulks(Category::iter_all().map(Category::name)),
        [name] => {
            let unknown = || CommandError::with_argument("ERR Unknown category '", name, "'");
            let category = Category::find(name).ok_or_else(unknown)?;
            list_names(|command| category.contains(command), out);
        }
        _ => return Err(MISUSED_SUBCOMMAND),
    }
    Ok(())
}

fn setuser(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.engine.config.set_user(args[0], &args[1..])?;
    cx.close_unauthorized_connections();
    out.ok();
    Ok(())
}

fn write_selector(selector: &Selector, out: &mut Reply) {
    out.field("commands").bulk(selector.format_commands());
    out.field("keys").bulk(selector.format_keys());
    out.field("channels").bulk(selector.format_channels());
}

fn getuser(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let users = cx.config().get_users();
    let Some(user) = users.get(args[0]) else {
        out.null();
        return Ok(());
    };
    out.map(6);
    out.field("flags").set(user.list_flags().len());
    user.list_flags().iter().for_each(|flag| out.bulk(flag));
    out.field("passwords").bulks(&user.password_hashes);
    write_selector(&user.selectors[0], out);
    out.field("selectors").array(user.selectors.len() - 1);
    for selector in &user.selectors[1..] {
        out.map(3);
        write_selector(selector, out);
    }
    Ok(())
}

fn deluser(cx: &mut Context, names: &[&[u8]], out: &mut Reply) -> CommandResult {
    if names.contains(&DEFAULT_USER) {
        return Err("ERR The 'default' user cannot be removed".into());
    }
    out.count(names.iter().filter(|name| cx.engine.config.remove_user(name)).count());
    cx.close_unauthorized_connections();
    Ok(())
}

fn list(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.bulks(
        cx.config()
            .get_users()
            .iter()
            .map(|(name, user)| [b"user", &**name, &user.format_rules()].join(&b' ')),
    );
    Ok(())
}

fn dryrun(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (users, username, request) = (cx.config().get_users(), args[0], &args[1..]);
    let user = users
        .get(username)
        .ok_or_else(|| CommandError::with_argument("ERR User '", username, "' not found"))?;
    let command = super::resolve(request)
        .ok_or_else(|| CommandError::with_argument("ERR Command '", request[0], "' not found"))?;
    if !command.accepts(request.len()) {
        return Err(CommandError::arity(command.name));
    }
    let (verb, object, noun) = match user.check_request(command, request) {
        Ok(()) => {
            out.ok();
            return Ok(());
        }
        Err(Denial::Command) => ("run", command.name.as_bytes(), "command"),
        Err(Denial::Key(index)) => ("access", request[index], "key"),
        Err(Denial::Channel(index)) => ("access", request[index], "channel"),
    };
    out.bulk(
        [
            b"User ",
            username,
            b" has no permissions to ",
            verb.as_bytes(),
            b" the '",
            object,
            b"' ",
            noun.as_bytes(),
        ]
        .concat(),
    );
    Ok(())
}

fn log(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let now = cx.now();
    let entries = &mut cx.engine.diagnostics.get_or_insert_default().acl_log.entries;
    let count = match *args {
        [] => 10,
        [option] if is(option, "reset") => {
            entries.clear();
            out.ok();
            return Ok(());
        }
        [count] => parse::int(count)?.max(0) as usize,
        _ => return Err(MISUSED_SUBCOMMAND),
    };
    out.array(count.min(entries.len()));
    entries.iter().take(count).for_each(|entry| write_log_entry(entry, now, out));
    Ok(())
}

fn write_log_entry(entry: &LogEntry, now: u64, out: &mut Reply) {
    out.map(10);
    out.field("count").int(entry.count as i64);
    out.field("reason").bulk(entry.reason);
    out.field("context").bulk(entry.context);
    out.field("object").bulk(&entry.object);
    out.field("username").bulk(&entry.username);
    out.field("age-seconds").double(now.saturating_sub(entry.updated_ms) as f64 / 1000.0);
    out.field("client-info").bulk(&entry.client_info);
    out.field("entry-id").int(entry.id as i64);
    out.field("timestamp-created").int(entry.created_ms as i64);
    out.field("timestamp-last-updated").int(entry.updated_ms as i64);
}

/// The digits come from the engine's seeded generator, so they are not for real passwords.
fn genpass(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let bit_count = match *args {
        [] => 256,
        [bit_count] => parse::int(bit_count)?,
        _ => return Err(MISUSED_SUBCOMMAND),
    };
    if !(1..=4096).contains(&bit_count) {
        return Err("ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096".into());
    }
    let mut random = cx.fork_rng();
    out.bulk((0..(bit_count + 3) / 4).map(|_| b"0123456789abcdef"[random.below(16)]).collect::<Vec<_>>());
    Ok(())
}
