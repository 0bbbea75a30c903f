//! COMMAND: the command table, as clients read it.

use super::Category;
use super::key_specs::{use_in, write_specs, write_use};
use super::prelude::*;
use crate::glob;

pub const COMMANDS: &[Command] = &[
    Command::new("command", -1, LOADING | STALE, Keys::None, command_info),
    Command::new("command|info", -2, LOADING | STALE, Keys::None, command_info),
    Command::new("command|count", 2, LOADING | STALE, Keys::None, command_count),
    Command::new("command|list", -2, LOADING | STALE, Keys::None, command_list),
    Command::new("command|docs", -2, LOADING | STALE, Keys::None, command_docs),
    Command::new("command|getkeys", -3, LOADING | STALE, Keys::None, command_getkeys),
    Command::new("command|help", 2, LOADING | STALE, Keys::None, super::help),
    Command::new("command|getkeysandflags", -3, LOADING | STALE, Keys::None, command_getkeys),
];

fn implemented(commands: &[Command]) -> Vec<&Command> {
    commands.iter().filter(|command| !command.has(UNIMPLEMENTED)).collect()
}

fn named(name: &[u8]) -> Option<&'static Command> {
    super::find(name).filter(|command| !command.has(UNIMPLEMENTED))
}

fn describe(command: &Command, out: &mut Reply) {
    let (first, last, step, movable) = match command.keys {
        Keys::None => (0, 0, 0, false),
        Keys::Range(first, last, step) => (first, last, step, false),
        Keys::StoreCounted | Keys::Sort | Keys::GeoStore(_) => (1, 1, 1, true),
        Keys::Counted(..) | Keys::Streams => (0, 0, 0, true),
    };
    let names =
        NAMES.split_whitespace().enumerate().filter(|(bit, _)| command.has(1 << bit)).map(|(_, name)| name);
    let flags = names.chain(movable.then_some("movablekeys")).map(String::from).collect();
    let statuses = |out: &mut Reply, args: Vec<String>| {
        out.set(args.len());
        args.iter().for_each(|token| out.status(token));
    };
    out.array(10);
    out.bulk(command.name);
    out.int(command.arity.into());
    statuses(out, flags);
    [first as i64, last as i64, step as i64].into_iter().for_each(|number| out.int(number));
    let categories = Category::iter_all().filter(|category| category.contains(command));
    statuses(out, categories.map(|category| format!("@{}", category.name())).collect());
    // Tips serve cluster clients only.
    out.set(0);
    write_specs(command, out);
    let subcommands = implemented(command.subcommands);
    if subcommands.is_empty() {
        out.set(0)
    } else {
        out.array(subcommands.len())
    }
    subcommands.iter().for_each(|sub| describe(sub, out));
}

fn select_commands(names: &[&[u8]]) -> Vec<Option<&'static Command>> {
    match names {
        [] => implemented(super::all()).into_iter().map(Some).collect(),
        names => names.iter().map(|name| named(name)).collect(),
    }
}

fn command_info(cx: &mut Context, names: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (version, mut commands) = (cx.config().get_version(), select_commands(names));
    commands.iter_mut().for_each(|command| _ = command.take_if(|command| !version.has_command(command)));
    commands.retain(|command| command.is_some() || !names.is_empty());
    out.array(commands.len());
    for command in commands {
        match command {
            Some(command) => describe(command, out),
            None => out.null(),
        }
    }
    Ok(())
}

fn command_count(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(
        implemented(super::all())
            .iter()
            .filter(|command| cx.config().get_version().has_command(command))
            .count(),
    );
    Ok(())
}

fn command_list(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let predicate: &dyn Fn(&Command) -> bool = match *args {
        [] => &|_| true,
        [filter, by, value] if is(filter, "filterby") => match &*keyword(by) {
            b"module" => &|_| false,
            b"aclcat" => {
                &move |command| Category::find(value).is_some_and(|category| category.contains(command))
            }
            b"pattern" => &move |command| glob::matches(&value.to_ascii_lowercase(), command.name.as_bytes()),
            _ => return Err(SYNTAX),
        },
        _ => return Err(SYNTAX),
    };
    list_names(|command| predicate(command) && cx.config().get_version().has_command(command), out);
    Ok(())
}

pub fn list_names(predicate: impl Fn(&Command) -> bool, out: &mut Reply) {
    out.counted_bulks(
        super::iter_all()
            .filter(|command| !command.has(UNIMPLEMENTED) && predicate(command))
            .map(|command| command.name),
    );
}

fn command_docs(_: &mut Context, names: &[&[u8]], out: &mut Reply) -> CommandResult {
    if names.is_empty() {
        // This error makes redis-cli fall back on the full help that it carries.
        return Err(CommandError::not_implemented("COMMAND DOCS for all commands"));
    }
    let commands: Vec<_> = names.iter().filter_map(|name| named(name)).collect();
    out.map(commands.len());
    for command in commands {
        out.bulk(command.name);
        out.map(1);
        out.bulk("group");
        out.bulk(command.family);
    }
    Ok(())
}

fn command_getkeys(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let command = super::resolve(args).ok_or("ERR Invalid command specified")?;
    if command.has(UNIMPLEMENTED) {
        return Err(CommandError::not_implemented(&command.format_name()));
    }
    if command.keys == Keys::None || command.has(PUBSUB) {
        return Err("ERR The command has no key arguments".into());
    }
    if !command.accepts(args.len()) {
        return Err("ERR Invalid number of arguments specified for command".into());
    }
    let keys = command.keys.find(args).unwrap_or_default();
    if keys.is_empty() && !command.has(NO_MANDATORY_KEYS) {
        return Err("ERR Invalid arguments specified for command".into());
    }
    out.array(keys.len());
    for (index, key) in keys.into_iter().enumerate() {
        if cx.command.name == "command|getkeys" {
            out.bulk(key);
        } else {
            out.array(2);
            out.bulk(key);
            write_use(use_in(args, command, index == 0), out);
        }
    }
    Ok(())
}
