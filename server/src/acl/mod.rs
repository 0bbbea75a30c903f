//! ACL users and their permissions.

mod log;
mod selector;

use std::collections::BTreeMap;

pub use log::{AclLog, LogEntry};
pub use selector::{Denial, Selector};
use sha2::{Digest, Sha256};

use crate::blob::Blob;
use crate::command::Command;
use crate::error::{CommandError, CommandResult};
use crate::parse::keyword;

pub const DEFAULT_USER: &[u8] = b"default";
const SYNTAX_ERROR: &str = "Syntax error";

pub type Users = BTreeMap<Blob, User>;

#[derive(Clone, Debug, Hash)]
pub struct User {
    pub is_enabled: bool,
    pub accepts_any_password: bool,
    sanitizes_payloads: bool,
    /// SHA-256, in hexadecimal.
    pub password_hashes: Vec<String>,
    /// The user's own permissions, then each parenthesized selector. A request must be allowed by one of them.
    pub selectors: Vec<Selector>,
}

fn hash_password(password: &[u8]) -> String {
    Sha256::digest(password).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn parse_hash(text: &[u8]) -> Result<String, &'static str> {
    let is_valid = text.len() == 64 && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    is_valid.then(|| String::from_utf8_lossy(text).into()).ok_or(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters",
    )
}

impl User {
    /// A user that is disabled and may do nothing.
    pub fn new(allows_all_channels: bool) -> Self {
        User {
            is_enabled: false,
            accepts_any_password: false,
            sanitizes_payloads: true,
            password_hashes: Vec::new(),
            selectors: vec![Selector::new(allows_all_channels)],
        }
    }

    /// The `default` user, who may do everything.
    pub fn new_default(password: Option<&[u8]>) -> Self {
        let mut user = User::new(true);
        user.apply_rules(&[b"on", b"~*", b"+@all"], true).expect("the rules are valid");
        user.set_only_password(password);
        user
    }

    pub fn set_only_password(&mut self, password: Option<&[u8]>) {
        self.accepts_any_password = password.is_none();
        self.password_hashes = password.map(hash_password).into_iter().collect();
    }

    /// Hashes are compared, so the time taken reveals nothing about the password.
    pub fn accepts_password(&self, password: &[u8]) -> bool {
        self.is_enabled
            && (self.accepts_any_password || self.password_hashes.contains(&hash_password(password)))
    }

    /// Applies the arguments of ACL SETUSER. A selector may span several. After an error the user is partly changed.
    pub fn apply_rules(&mut self, mut args: &[&[u8]], allows_all_channels: bool) -> CommandResult {
        let mut rules = Vec::new();
        while let Some(first) = args.first() {
            let last_index = args.iter().position(|arg| !first.starts_with(b"(") || arg.ends_with(b")"));
            let unmatched = || {
                CommandError::with_argument(
                    "ERR Unmatched parenthesis in acl selector starting at '",
                    first,
                    "'.",
                )
            };
            let (parts, rest) = args.split_at(last_index.ok_or_else(unmatched)? + 1);
            rules.push(parts.join(&b' '));
            args = rest;
        }
        rules.iter().try_for_each(|rule| {
            self.apply_rule(rule, allows_all_channels).map_err(|reason| {
                CommandError::with_argument(
                    "ERR Error in ACL SETUSER modifier '",
                    rule,
                    &format!("': {reason}"),
                )
            })
        })
    }

    fn apply_rule(&mut self, rule: &[u8], allows_all_channels: bool) -> Result<(), &'static str> {
        match (&*keyword(rule), rule) {
            (_, []) => {}
            (b"on", _) => self.is_enabled = true,
            (b"off", _) => self.is_enabled = false,
            (b"sanitize-payload", _) => self.sanitizes_payloads = true,
            (b"skip-sanitize-payload", _) => self.sanitizes_payloads = false,
            (b"nopass", _) => self.set_only_password(None),
            (b"resetpass", _) => {
                self.accepts_any_password = false;
                self.password_hashes.clear();
            }
            (b"clearselectors", _) => self.selectors.truncate(1),
            (b"reset", _) => *self = User::new(allows_all_channels),
            (_, [b'>', password @ ..]) => self.add_hash(hash_password(password)),
            (_, [b'#', hash @ ..]) => self.add_hash(parse_hash(hash)?),
            (_, [b'<', password @ ..]) => self.remove_hash(&hash_password(password))?,
            (_, [b'!', hash @ ..]) => self.remove_hash(&parse_hash(hash)?)?,
            (_, [b'(', rules @ .., b')']) => {
                let mut selector = Selector::new(allows_all_channels);
                let mut rules = rules.split(|&byte| byte == b' ').filter(|rule| !rule.is_empty());
                rules.try_for_each(|rule| selector.apply_rule(rule))?;
                self.selectors.push(selector);
            }
            _ => self.selectors[0].apply_rule(rule)?,
        }
        Ok(())
    }

    fn add_hash(&mut self, hash: String) {
        self.accepts_any_password = false;
        if !self.password_hashes.contains(&hash) {
            self.password_hashes.push(hash);
        }
    }

    fn remove_hash(&mut self, hash: &str) -> Result<(), &'static str> {
        let index = self.password_hashes.iter().position(|known| known == hash);
        self.password_hashes
            .remove(index.ok_or("The password you are trying to remove from the user does not exist")?);
        Ok(())
    }

    pub fn list_flags(&self) -> Vec<&'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        let payloads = if self.sanitizes_payloads { "sanitize-payload" } else { "skip-sanitize-payload" };
        [Some(state), self.accepts_any_password.then_some("nopass"), Some(payloads)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The rules that recreate the user, as ACL LIST shows them.
    pub fn format_rules(&self) -> Vec<u8> {
        let flags = self.list_flags().into_iter().map(Vec::from);
        let hashes = self.password_hashes.iter().map(|hash| format!("#{hash}").into());
        let others =
            self.selectors[1..].iter().map(|selector| [b"(", &selector.format_rules()[..], b")"].concat());
        flags
            .chain(hashes)
            .chain([self.selectors[0].format_rules()])
            .chain(others)
            .collect::<Vec<_>>()
            .join(&b' ')
    }

    /// If every selector denies the request, returns the denial of the one that got furthest.
    pub fn check_request(&self, command: &'static Command, args: &[&[u8]]) -> Result<(), Denial> {
        let mut furthest = Denial::Command;
        for selector in &self.selectors {
            let Err(denial) = selector.check_request(command, args) else { return Ok(()) };
            furthest = furthest.max(denial);
        }
        Err(furthest)
    }
}
