//! The options that were added to a command after Redis 6.2.

use super::Version;
use crate::command::Command;
use crate::error::{CommandError, CommandResult, SYNTAX};
use crate::parse::{is, keyword};

const INVALID_ID: CommandError =
    CommandError::new("ERR Invalid stream ID specified as stream command argument");

/// The options from `args[start]` on, without their values. `count_values` returns `None` at the first other argument.
fn list_options<'a>(
    args: &[&'a [u8]],
    start: usize,
    count_values: impl Fn(&[u8]) -> Option<usize>,
) -> Vec<&'a [u8]> {
    let (mut options, mut index) = (Vec::new(), start);
    while let Some(&arg) = args.get(index) {
        options.push(arg);
        let Some(value_count) = count_values(&keyword(arg)) else { break };
        index += 1 + value_count;
    }
    options
}

fn has_any(args: &[&[u8]], names: &[&str]) -> bool {
    args.iter().any(|arg| names.iter().any(|name| is(arg, name)))
}

/// Returns the error that `version` gives for an option that it lacks.
pub fn check_options(version: Version, command: &Command, args: &[&[u8]]) -> CommandResult {
    let refuse_before = |major, minor, is_used: bool, error: CommandError| {
        if is_used && version.is_before(major, minor) { Err(error) } else { Ok(()) }
    };
    let arity = || CommandError::arity(command.name);
    let unknown_subcommand = || {
        let parent = String::from_utf8_lossy(args[0]).to_uppercase();
        CommandError::with_argument(
            "ERR Unknown subcommand or wrong number of arguments for '",
            args[1],
            &format!("'. Try {parent} HELP."),
        )
    };
    let from = |index: usize| args.get(index..).unwrap_or_default();
    match command.name {
        "expire" | "pexpire" | "expireat" | "pexpireat" => refuse_before(7, 0, args.len() > 3, arity()),
        "xsetid" => refuse_before(7, 0, args.len() > 3, arity()),
        "bitcount" => refuse_before(7, 0, args.len() > 4, SYNTAX),
        "bitpos" => refuse_before(7, 0, args.len() > 5, SYNTAX),
        "info" => refuse_before(7, 0, args.len() > 2, SYNTAX),
        "config|get" => refuse_before(7, 0, args.len() > 3, unknown_subcommand()),
        "config|set" => refuse_before(7, 0, args.len() > 4, unknown_subcommand()),
        "xgroup|create" | "xgroup|setid" => {
            refuse_before(7, 0, has_any(from(5), &["entriesread"]), unknown_subcommand())
        }
        "shutdown" => refuse_before(7, 0, has_any(from(1), &["now", "force", "abort"]), SYNTAX),
        "eval" | "script|load" => {
            let has_shebang =
                args.get(command.name_arg_count).is_some_and(|source| source.starts_with(b"#!"));
            refuse_before(
                7,
                0,
                has_shebang,
                "ERR Error compiling script (new function): user_script:1: unexpected symbol near '#'".into(),
            )
        }
        "acl|setuser" => from(3).iter().try_for_each(|rule| {
            let error =
                CommandError::with_argument("ERR Error in ACL SETUSER modifier '", rule, "': Syntax error");
            refuse_before(7, 0, matches!(rule, [b'%' | b'(', ..]) || is(rule, "clearselectors"), error)
        }),
        "zrank" | "zrevrank" => refuse_before(7, 2, args.len() > 3, arity()),
        "client|kill" => {
            refuse_before(7, 4, has_any(&list_options(args, 2, |_| Some(1)), &["maxage"]), SYNTAX)
        }
        "hscan" => refuse_before(7, 4, has_any(&list_options(args, 3, |_| Some(1)), &["novalues"]), SYNTAX),
        "xread" => {
            let key_count = command.keys.find_indexes(args).map_or(0, |indexes| indexes.len());
            refuse_before(7, 4, has_any(from(args.len() - key_count), &["+"]), INVALID_ID)
        }
        "bitop" => refuse_before(
            8,
            2,
            args.get(1..2).is_some_and(|name| has_any(name, &["diff", "diff1", "andor", "one"])),
            SYNTAX,
        ),
        "set" => {
            let options = list_options(args, 3, |option| {
                Some(matches!(option, b"ex" | b"px" | b"exat" | b"pxat").into())
            });
            refuse_before(7, 0, has_any(&options, &["nx"]) && has_any(&options, &["get"]), SYNTAX)?;
            refuse_before(8, 4, has_any(&options, &["ifeq", "ifne", "ifdeq", "ifdne"]), SYNTAX)
        }
        "xadd" | "xtrim" => {
            // Without its `~` or `=`, a threshold is one value.
            let args: Vec<_> = args
                .iter()
                .copied()
                .enumerate()
                .filter(|&(index, arg)| index < 2 || !matches!(arg, b"~" | b"="))
                .map(|(_, arg)| arg)
                .collect();
            let options = list_options(&args, 2, |option| match option {
                b"maxlen" | b"minid" | b"limit" => Some(1),
                b"nomkstream" | b"keepref" | b"delref" | b"acked" => Some(0),
                _ => None,
            });
            let error = || if command.name == "xadd" { INVALID_ID } else { SYNTAX };
            refuse_before(7, 0, options.last().is_some_and(|id| id.ends_with(b"-*")), error())?;
            refuse_before(8, 2, has_any(&options, &["keepref", "delref", "acked"]), error())?;
            refuse_before(8, 6, has_any(&options, &["idmp", "idmpauto"]), error())
        }
        "xreadgroup" => {
            let options = list_options(args, 1, |option| match option {
                b"group" => Some(2),
                b"count" | b"block" => Some(1),
                b"noack" => Some(0),
                _ => None,
            });
            refuse_before(8, 4, has_any(&options, &["claim"]), SYNTAX)
        }
        "zunion" | "zinter" | "zunionstore" | "zinterstore" => {
            let options = from(
                command
                    .keys
                    .find_indexes(args)
                    .and_then(|indexes| indexes.last().copied())
                    .map_or(args.len(), |index| index + 1),
            );
            refuse_before(8, 8, has_any(options, &["count"]), SYNTAX)
        }
        _ => Ok(()),
    }
}
