//! A script's source, and what its `#!lua` line says about it.

use super::redis::sha1;
use crate::error::{CommandError, CommandResult};
use crate::quoting;

const FLAG_NAMES: [&str; 5] =
    ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

/// The flags of a script or function.
#[derive(Clone, Copy, Default)]
pub struct Flags(u8);

impl Flags {
    /// Returns false if there is no such flag.
    pub fn add(&mut self, name: &[u8]) -> bool {
        FLAG_NAMES.iter().position(|known| known.as_bytes() == name).map(|bit| self.0 |= 1 << bit).is_some()
    }

    pub fn may_write(self) -> bool {
        self.0 & 1 == 0
    }

    pub fn allows_oom(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        (0..).zip(FLAG_NAMES).filter(move |(bit, _)| self.0 >> bit & 1 == 1).map(|(_, name)| name)
    }
}

/// A script that is known to compile.
pub struct Script {
    pub source: Box<[u8]>,
    pub sha: String,
    /// `None` without a `#!` line.
    pub flags: Option<Flags>,
    /// What the interpreters' caches know it by.
    pub(super) hash: u64,
}

impl Script {
    pub(super) fn new(source: &[u8], hash: u64) -> CommandResult<Self> {
        let flags = source.starts_with(b"#!").then(|| shebang_flags(source)).transpose()?;
        Ok(Script { source: source.into(), sha: sha1(source), flags, hash })
    }
}

/// Splits off a `#!` line. The code keeps the line break, so that line numbers stay true.
pub fn split_shebang(source: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = source.starts_with(b"#!").then(|| source.iter().position(|&byte| byte == b'\n'))??;
    Some(source.split_at(end))
}

pub(super) fn shebang_flags(source: &[u8]) -> CommandResult<Flags> {
    let (line, _) = split_shebang(source).ok_or("ERR Invalid script shebang")?;
    let args = quoting::split(line).ok_or("ERR Invalid engine in script shebang")?;
    if args[0] != b"#!lua" {
        return Err(CommandError::with_argument("ERR Unexpected engine in script shebang: ", &args[0], ""));
    }
    let mut flags = Flags::default();
    for option in &args[1..] {
        let unknown = || CommandError::with_argument("ERR Unknown lua shebang option: ", option, "");
        let names = option.strip_prefix(b"flags=").ok_or_else(unknown)?;
        if !names.is_empty()
            && let Some(name) = names.split(|&byte| byte == b',').find(|name| !flags.add(name))
        {
            return Err(CommandError::with_argument("ERR Unexpected flag in script shebang: ", name, ""));
        }
    }
    Ok(flags)
}
