//! One set of permissions: commands, key patterns and channel patterns.

use super::SYNTAX_ERROR;
use crate::blob::Blob;
use crate::command::Command;
use crate::command::flags::{NO_AUTH, PUBSUB};
use crate::commands::{self, Category};
use crate::parse::keyword;
use crate::{CommandClass, CommandInfo, PubSubCommand, glob};

const UNKNOWN_NAME: &str = "Unknown command or category name in ACL";

/// What a user may not use. A key or channel is given by its index in the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Command,
    Key(usize),
    Channel(usize),
}

#[derive(Clone, Debug, Hash)]
struct KeyPattern {
    pattern: Blob,
    allows_read: bool,
    allows_write: bool,
}

#[derive(Clone, Debug, Hash)]
pub struct Selector {
    /// By [`Command::index`].
    allowed_commands: Vec<bool>,
    /// Commands, by index, that are allowed with this first argument, as `+select|1` does.
    allowed_first_args: Vec<(usize, Blob)>,
    /// `+@all` or `-@all`, then the rules that still have an effect, in lower case.
    command_rules: Vec<Vec<u8>>,
    /// `None` allows everything.
    key_patterns: Option<Vec<KeyPattern>>,
    channel_patterns: Option<Vec<Blob>>,
}

fn check_pattern(pattern: &[u8]) -> Result<Blob, &'static str> {
    if pattern.iter().any(|&byte| byte == 0 || byte.is_ascii_whitespace()) {
        Err(SYNTAX_ERROR)
    } else {
        Ok(pattern.into())
    }
}

impl Selector {
    pub fn new(allows_all_channels: bool) -> Self {
        Selector {
            allowed_commands: vec![false; commands::iter_all().count()],
            allowed_first_args: Vec::new(),
            command_rules: vec![b"-@all".into()],
            key_patterns: Some(Vec::new()),
            channel_patterns: (!allows_all_channels).then(Vec::new),
        }
    }

    pub fn apply_rule(&mut self, rule: &[u8]) -> Result<(), &'static str> {
        match (&*keyword(rule), rule) {
            (b"allkeys" | b"~*", _) => self.key_patterns = None,
            (b"resetkeys", _) => self.key_patterns = Some(Vec::new()),
            (b"allchannels" | b"&*", _) => self.channel_patterns = None,
            (b"resetchannels", _) => self.channel_patterns = Some(Vec::new()),
            (b"allcommands" | b"+@all", _) => self.reset_commands(true),
            (b"nocommands" | b"-@all", _) => self.reset_commands(false),
            (_, [b'~' | b'%', ..]) => self.add_key_pattern(rule)?,
            (_, [b'&', pattern @ ..]) => {
                let patterns = self.channel_patterns.as_mut().ok_or(
                    "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not have any \
                     effect. Try 'resetchannels' to start with an empty list of channels",
                )?;
                let pattern = check_pattern(pattern)?;
                if !patterns.contains(&pattern) {
                    patterns.push(pattern);
                }
            }
            (_, [b'+' | b'-', ..]) => self.add_command_rule(rule.to_ascii_lowercase())?,
            _ => return Err(SYNTAX_ERROR),
        }
        Ok(())
    }

    fn reset_commands(&mut self, is_allowed: bool) {
        self.allowed_commands.fill(is_allowed);
        self.allowed_first_args.clear();
        self.command_rules = vec![if is_allowed { b"+@all" } else { b"-@all" }.into()];
    }

    /// `rule` is `~pattern`, or `%` with `R`, `W` or both before the `~`.
    fn add_key_pattern(&mut self, rule: &[u8]) -> Result<(), &'static str> {
        let patterns = self.key_patterns.as_mut().ok_or(
            "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any effect. \
             Try 'resetkeys' to start with an empty list of patterns",
        )?;
        let mut parts = rule.splitn(2, |&byte| byte == b'~');
        let access = parts.next().and_then(|prefix| prefix.get(1..)).unwrap_or(b"rw").to_ascii_lowercase();
        if access.is_empty() || !access.iter().all(|letter| b"rw".contains(letter)) {
            return Err(SYNTAX_ERROR);
        }
        let pattern = check_pattern(parts.next().unwrap_or_default())?;
        let index = patterns.iter().position(|known| known.pattern == pattern).unwrap_or_else(|| {
            patterns.push(KeyPattern { pattern, allows_read: false, allows_write: false });
            patterns.len() - 1
        });
        patterns[index].allows_read |= access.contains(&b'r');
        patterns[index].allows_write |= access.contains(&b'w');
        Ok(())
    }

    fn add_command_rule(&mut self, rule: Vec<u8>) -> Result<(), &'static str> {
        let (is_allowed, name) = (rule[0] == b'+', &rule[1..]);
        let affected: Vec<&Command> = if let Some(category) = name.strip_prefix(b"@") {
            let category = Category::find(category).ok_or(UNKNOWN_NAME)?;
            let members = commands::iter_all().filter(|command| category.contains(command));
            members.flat_map(|command| [command].into_iter().chain(command.subcommands)).collect()
        } else if let Some(command) = commands::find(name) {
            [command].into_iter().chain(command.subcommands).collect()
        } else {
            let separator =
                name.iter().rposition(|&byte| byte == b'|').filter(|_| is_allowed).ok_or(UNKNOWN_NAME)?;
            match (commands::find(&name[..separator]).ok_or(UNKNOWN_NAME)?, &name[separator + 1..]) {
                (command, _) if command.name_arg_count > 1 => {
                    return Err("Allowing first-arg of a subcommand is not supported");
                }
                (_, []) => return Err(SYNTAX_ERROR),
                (command, _) if !command.subcommands.is_empty() => return Err(UNKNOWN_NAME),
                (command, first_arg) => self.allowed_first_args.push((command.index, first_arg.into())),
            }
            Vec::new()
        };
        for command in affected {
            self.allowed_commands[command.index] = is_allowed;
            self.allowed_first_args.retain(|(index, _)| *index != command.index);
        }
        self.command_rules.retain(|old| !matches!(old[1..].strip_prefix(name), Some([] | [b'|', ..])));
        self.command_rules.push(rule);
        Ok(())
    }

    pub fn format_commands(&self) -> Vec<u8> {
        self.command_rules.join(&b' ')
    }

    pub fn format_keys(&self) -> Vec<u8> {
        let Some(patterns) = &self.key_patterns else { return b"~*".into() };
        let format_pattern = |key: &KeyPattern| {
            let prefix = if key.allows_read == key.allows_write {
                "~"
            } else if key.allows_read {
                "%R~"
            } else {
                "%W~"
            };
            [prefix.as_bytes(), &key.pattern].concat()
        };
        patterns.iter().map(format_pattern).collect::<Vec<_>>().join(&b' ')
    }

    pub fn format_channels(&self) -> Vec<u8> {
        let Some(patterns) = &self.channel_patterns else { return b"&*".into() };
        patterns.iter().map(|pattern| [b"&", &**pattern].concat()).collect::<Vec<_>>().join(&b' ')
    }

    pub fn format_rules(&self) -> Vec<u8> {
        let reset = if self.channel_patterns.is_some() { "resetchannels" } else { "" };
        let parts = [self.format_keys(), reset.into(), self.format_channels(), self.format_commands()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&b' ')
    }

    /// Whether it may read any key, which the patterns of SORT require.
    pub fn can_read_all_keys(&self) -> bool {
        self.key_patterns
            .as_ref()
            .is_none_or(|patterns| patterns.iter().any(|key| key.allows_read && *key.pattern == *b"*"))
    }

    /// A subscription to a pattern needs that very pattern among the allowed ones.
    pub fn allows_channel(&self, channel: &[u8], is_pattern: bool) -> bool {
        let matches = |pattern: &Blob| {
            if is_pattern { **pattern == *channel } else { glob::matches_name(pattern, channel) }
        };
        self.channel_patterns.as_ref().is_none_or(|patterns| patterns.iter().any(matches))
    }

    pub fn check_request(&self, command: &'static Command, args: &[&[u8]]) -> Result<(), Denial> {
        let has_allowed_first_arg = |(index, allowed): &(usize, Blob)| {
            *index == command.index && args.get(1).is_some_and(|arg| arg.eq_ignore_ascii_case(allowed))
        };
        if !self.allowed_commands[command.index]
            && !command.has(NO_AUTH)
            && !self.allowed_first_args.iter().any(has_allowed_first_arg)
        {
            return Err(Denial::Command);
        }
        if command.has(PUBSUB) {
            let end = match CommandInfo(command).class() {
                CommandClass::PubSub(PubSubCommand::Publish) => 2,
                CommandClass::PubSub(PubSubCommand::Subscribe) => args.len(),
                _ => 0,
            };
            let denied =
                (1..end).find(|&index| !self.allows_channel(args[index], command.name == "psubscribe"));
            return denied.map_or(Ok(()), |index| Err(Denial::Channel(index)));
        }
        let Some(patterns) = &self.key_patterns else { return Ok(()) };
        for (key_number, index) in command.keys.find_indexes(args).unwrap_or_default().into_iter().enumerate()
        {
            let is_allowed = |key: &KeyPattern| {
                let has_access = key.allows_read && key.allows_write
                    || commands::use_in(args, command, key_number == 0).split(' ').all(|usage| match usage {
                        "access" => key.allows_read,
                        "insert" | "update" | "delete" => key.allows_write,
                        _ => true,
                    });
                has_access && glob::matches_name(&key.pattern, args[index])
            };
            if !patterns.iter().any(is_allowed) {
                return Err(Denial::Key(index));
            }
        }
        Ok(())
    }
}
