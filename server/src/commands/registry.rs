//! Assembles the families' rows into one table, and finds a request's command in it.

use std::sync::LazyLock;

use super::FAMILIES;
use super::prelude::*;

const SLOTS: usize = 2048;
/// Redis echoes this much of an unknown command.
const ECHO_BYTES: usize = 128;

struct Registry {
    commands: Vec<Command>,
    /// Open addressing over `commands`; a free slot points past its end.
    slots: [u16; SLOTS],
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let rows =
        FAMILIES.iter().flat_map(|&(family, rows)| rows.iter().map(move |row| Command { family, ..*row }));
    let (mut subcommands, mut commands): (Vec<_>, Vec<_>) = rows.partition(|row| row.name.contains('|'));
    let parent = |row: &Command| row.name.split('|').next().unwrap_or_default();
    subcommands.sort_by_key(|row| row.name);
    let mut count = 0;
    let mut number = |row: &mut Command| (row.index, count) = (count, count + 1);
    for group in subcommands.leak().chunk_by_mut(|a, b| parent(a) == parent(b)) {
        for row in group.iter_mut() {
            row.name_arg_count = 2;
            number(row);
        }
        let implemented = group.iter().find(|row| !row.has(UNIMPLEMENTED)).expect("a subcommand that works");
        let (name, family) = (parent(implemented), implemented.family);
        match commands.iter_mut().find(|row| row.name == name) {
            Some(row) => row.subcommands = group,
            None => {
                let row = Command::new(name, -2, 0, Keys::None, |cx, _, _| Err(cx.arity_error()));
                commands.push(Command { family, subcommands: group, ..row });
            }
        }
    }
    let mut slots = [u16::MAX; SLOTS];
    for (index, row) in commands.iter_mut().enumerate() {
        number(row);
        let free = probe(row.name.as_bytes()).find(|&slot| slots[slot] == u16::MAX);
        slots[free.expect("more slots than commands")] = index as u16;
    }
    Registry { commands, slots }
});

#[inline]
fn probe(name: &[u8]) -> impl Iterator<Item = usize> {
    let hash =
        name.iter().take(16).fold(0usize, |hash, byte| hash.wrapping_mul(33) ^ usize::from(byte | 0x20));
    (hash % SLOTS..).map(|slot| slot % SLOTS)
}

/// Every command; each holds its subcommands.
pub fn all() -> &'static [Command] {
    &REGISTRY.commands
}

/// Every command and every subcommand.
pub fn iter_all() -> impl Iterator<Item = &'static Command> {
    all().iter().flat_map(|command| [command].into_iter().chain(command.subcommands))
}

#[inline]
fn top_level(name: &[u8]) -> Option<&'static Command> {
    let registry = &*REGISTRY;
    let same = |known: &[u8]| {
        known.len() == name.len()
            && known.iter().zip(name).all(|(known, byte)| *known == byte.to_ascii_lowercase())
    };
    probe(name)
        .map_while(|slot| registry.commands.get(usize::from(registry.slots[slot])))
        .find(|command| same(command.name.as_bytes()))
}

/// The command or subcommand that a request names.
#[inline]
pub fn resolve(args: &[&[u8]]) -> Option<&'static Command> {
    let command = top_level(args.first()?)?;
    match args.get(1) {
        Some(token) if !command.subcommands.is_empty() => {
            command.subcommands.iter().find(|sub| is(token, &sub.name[command.name.len() + 1..]))
        }
        _ => Some(command),
    }
}

/// Looks up a name such as `get` or `client|id`.
pub fn find(name: &[u8]) -> Option<&'static Command> {
    let args: Vec<&[u8]> = name.split(|&byte| byte == b'|').collect();
    resolve(&args).filter(|command| command.name_arg_count == args.len())
}

/// The start of `args`, as an unknown command's error quotes it.
pub fn echo_args(args: &[&[u8]], quote: &[u8], separator: &[u8]) -> Vec<u8> {
    let mut echoed = Vec::new();
    for arg in args {
        let Some(max_length @ 1..) = ECHO_BYTES.checked_sub(echoed.len()) else { break };
        echoed.extend([quote, until_nul(&arg[..arg.len().min(max_length)]), quote, separator].concat());
    }
    echoed
}

/// The error for a request that [`resolve`] does not know.
#[cold]
pub fn unknown(args: &[&[u8]]) -> CommandError {
    let clip = |token: &[u8], max_length: usize| until_nul(&token[..token.len().min(max_length)]).to_vec();
    // A sentinel lacks commands that the table has.
    if let Some(parent) = top_level(args[0]).filter(|_| resolve(args).is_none()) {
        if let Some(usage) = crate::control::usage(parent) {
            return usage;
        }
        let advice = format!("'. Try {} HELP.", parent.format_name());
        return CommandError::with_argument("ERR unknown subcommand '", &clip(args[1], ECHO_BYTES), &advice);
    }
    let echoed = echo_args(&args[1..], b"'", b" ");
    let lead: &[u8] = if args.len() > 1 { b"', with args beginning with: " } else { b"'" };
    CommandError::join(&[b"ERR unknown command '", &clip(args[0], ECHO_BYTES), lead, &echoed])
}

/// The HELP subcommand of any command, listing what the table holds.
pub fn help(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let parent = cx.command.name.split('|').next().and_then(|name| top_level(name.as_bytes()));
    let parent = parent.expect("HELP is a subcommand");
    let supported: Vec<_> = parent.subcommands.iter().filter(|sub| !sub.has(UNIMPLEMENTED)).collect();
    out.array(supported.len() + 1);
    out.status(format!("{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:", parent.format_name()));
    supported.iter().for_each(|sub| out.status(&sub.format_name()[parent.name.len() + 1..]));
    Ok(())
}
