//! `--redis-version`: refusing the commands and options that an older Redis lacks, with that version's errors.

mod options;

use std::fmt;
use std::sync::LazyLock;

use crate::command::Command;
use crate::commands;
use crate::error::{CommandError, CommandResult, until_nul};

/// The major, minor and patch numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(u8, u8, u8);

/// The version that added each command, by [`Command::index`].
static INTRODUCED: LazyLock<Vec<Version>> = LazyLock::new(|| {
    let mut versions = vec![Version::OLDEST; commands::iter_all().count()];
    for (version, names) in include_str!("commands.txt").lines().filter_map(|line| line.split_once(" = ")) {
        let version = Version::parse(version).expect("the table has valid versions");
        for command in names.split(' ').filter_map(|name| commands::find(name.as_bytes())) {
            [command]
                .into_iter()
                .chain(command.subcommands)
                .for_each(|command| versions[command.index] = version);
        }
    }
    versions
});

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl Version {
    const OLDEST: Version = Version(6, 2, 0);
    pub const LATEST: Version = Version(8, 8, 0);

    pub fn parse(text: &str) -> Result<Self, String> {
        const RELEASES: [(u8, u8); 9] =
            [(6, 2), (7, 0), (7, 2), (7, 4), (8, 0), (8, 2), (8, 4), (8, 6), (8, 8)];
        let numbers: Result<Vec<u8>, _> = text.split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major, minor, ref patch @ ..]) if patch.len() < 2 && RELEASES.contains(&(major, minor)) => {
                Ok(Version(major, minor, patch.first().copied().unwrap_or(0)))
            }
            _ => {
                let releases = RELEASES.map(|(major, minor)| format!("{major}.{minor}")).join(", ");
                Err(format!("'{text}' is not one of {releases}, with an optional patch number"))
            }
        }
    }

    pub fn is_before(self, major: u8, minor: u8) -> bool {
        self < Version(major, minor, 0)
    }

    pub fn has_command(self, command: &Command) -> bool {
        INTRODUCED[command.index] <= self
    }

    /// `command` is what the latest version makes of `args`.
    #[cold]
    pub fn check_request(self, command: Option<&'static Command>, args: &[&[u8]]) -> CommandResult {
        match command {
            Some(command) if self.has_command(command) => options::check_options(self, command, args),
            _ => Err(self.make_unknown_command_error(args)),
        }
    }

    #[cold]
    pub fn check_script_call(self, command: &'static Command, args: &[&[u8]]) -> CommandResult {
        if !self.has_command(command) {
            return Err("ERR Unknown Redis command called from script".into());
        }
        options::check_options(self, command, args).map_err(|error| {
            match error == CommandError::arity(command.name) {
                true => "ERR Wrong number of args calling Redis command from script".into(),
                false => error,
            }
        })
    }

    fn make_unknown_command_error(self, args: &[&[u8]]) -> CommandError {
        match commands::find(args[0]).filter(|parent| self.has_command(parent) && args.len() > 1) {
            Some(parent) if self.is_before(7, 0) => {
                let advice = format!("'. Try {} HELP.", parent.format_name());
                CommandError::with_argument(
                    "ERR Unknown subcommand or wrong number of arguments for '",
                    args[1],
                    &advice,
                )
            }
            Some(_) => commands::unknown(args),
            None => {
                let quote: &[u8] = if self.is_before(7, 0) { b"`" } else { b"'" };
                let separator: &[u8] = if self.is_before(7, 0) { b", " } else { b" " };
                let echoed = commands::echo_args(&args[1..], quote, separator);
                let name = until_nul(&args[0][..args[0].len().min(128)]);
                CommandError::join(&[
                    b"ERR unknown command ",
                    quote,
                    name,
                    quote,
                    b", with args beginning with: ",
                    &echoed,
                ])
            }
        }
    }
}
