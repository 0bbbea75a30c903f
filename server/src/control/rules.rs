//! Fault rules: which commands they match, and what then happens.

use std::collections::BTreeMap;

use crate::blob::{self, Blob};
use crate::command::Command;
use crate::command::flags::{CONTROL, MAY_WRITE, NO_MANDATORY_KEYS, UNQUEUED};
use crate::commands::Category;
use crate::engine::blocking::{BlockReason, BlockedCommand};
use crate::engine::client::{Client, Replies};
use crate::engine::{ClientId, Engine};
use crate::error::{CommandError, CommandResult};
use crate::glob;
use crate::reply::Reply;

#[derive(Clone, Debug, Hash)]
pub enum Action {
    Error(CommandError),
    Delay(u64),
    DropRequest,
    DropReply,
    Hold,
}

/// The value of a rule's COMMAND option.
#[derive(Clone, Copy, Debug)]
pub enum CommandFilter {
    Name(&'static Command),
    Category(Category),
}

impl CommandFilter {
    pub fn to_text(self) -> String {
        match self {
            CommandFilter::Name(command) => command.name.into(),
            CommandFilter::Category(category) => format!("@{}", category.name()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub id: u64,
    pub action: Action,
    pub command: Option<CommandFilter>,
    pub key: Option<Blob>,
    pub client: Option<Blob>,
    /// Matches still to let through, and then still to act on.
    pub skip: u64,
    pub times: Option<u64>,
    pub fired: u64,
}

impl Rule {
    /// A category's ERROR or DROP-REPLY acts on the calls inside a script. The other actions must precede the script.
    fn acts_inside_scripts(&self) -> bool {
        matches!(self.command, Some(CommandFilter::Category(_)))
            && matches!(self.action, Action::Error(_) | Action::DropReply)
    }

    fn matches_name(&self, command: &Command) -> bool {
        match self.command {
            None => true,
            Some(CommandFilter::Name(named)) => {
                named.index == command.index || named.subcommands.iter().any(|sub| sub.index == command.index)
            }
            Some(CommandFilter::Category(category)) => {
                let is_writing_script = command.has(NO_MANDATORY_KEYS) && command.has(MAY_WRITE);
                category.contains(command)
                    || is_writing_script && category.name() == "write" && !self.acts_inside_scripts()
            }
        }
    }

    fn matches_keys(&self, command: &Command, args: &[&[u8]]) -> bool {
        self.key.as_ref().is_none_or(|pattern| {
            command.keys.find(args).unwrap_or_default().iter().any(|key| glob::matches_name(pattern, key))
        })
    }

    fn matches_client(&self, client: &Client) -> bool {
        self.client.as_ref().is_none_or(|name| **name == *client.name())
    }

    fn matches_request(&self, client: &Client, command: &Command, args: &[&[u8]]) -> bool {
        let matches_name = self.matches_name(command);
        let queue = client
            .transaction
            .iter()
            .filter(|_| command.name == "exec")
            .flat_map(|transaction| &transaction.queue);
        // With COMMAND exec, KEY applies to the commands that the transaction has queued.
        let matches_queued = |(queued, args): &(&Command, Vec<Blob>)| {
            (matches_name || self.matches_name(queued))
                && blob::with_borrowed_args(args, |args| self.matches_keys(queued, args))
        };
        self.matches_client(client)
            && (matches_name && self.matches_keys(command, args) || { queue }.any(matches_queued))
    }
}

/// The rules, by id.
#[derive(Clone, Default)]
pub struct Rules {
    pub active: BTreeMap<u64, Rule>,
    /// Those whose TIMES is used up. They are listed, and may still hold commands, but are not searched for a match.
    exhausted: BTreeMap<u64, Rule>,
    last_id: u64,
}

impl Rules {
    /// Returns the id that it gives the rule.
    pub fn add(&mut self, rule: Rule) -> u64 {
        self.last_id += 1;
        self.active.insert(self.last_id, Rule { id: self.last_id, ..rule });
        self.last_id
    }

    pub fn get(&self, id: u64) -> Option<&Rule> {
        self.active.get(&id).or_else(|| self.exhausted.get(&id))
    }

    /// Returns whether the rule existed.
    pub fn remove(&mut self, id: u64) -> bool {
        self.active.remove(&id).or_else(|| self.exhausted.remove(&id)).is_some()
    }

    pub fn clear(&mut self) {
        *self = Rules { last_id: self.last_id, ..Rules::default() };
    }

    /// Every rule, oldest first.
    pub fn list_all(&self) -> Vec<&Rule> {
        let mut rules: Vec<_> = self.active.values().chain(self.exhausted.values()).collect();
        rules.sort_by_key(|rule| rule.id);
        rules
    }

    /// Counts a match for each rule that `matches`, and returns the oldest that is due.
    fn fire(&mut self, matches: impl Fn(&Rule) -> bool) -> Option<(u64, Action)> {
        let mut due = None;
        for rule in self.active.values_mut().filter(|rule| matches(rule)) {
            if rule.skip > 0 {
                rule.skip -= 1;
            } else if due.is_none() {
                due = Some(rule);
            }
        }
        let rule = due?;
        rule.times = rule.times.map(|times| times - 1);
        rule.fired += 1;
        let (id, action) = (rule.id, rule.action.clone());
        if rule.times == Some(0) {
            self.exhausted.extend(self.active.remove_entry(&id));
        }
        Some((id, action))
    }
}

impl Engine {
    /// Applies the oldest rule that is due to fire. Returns whether that has dealt with the command.
    #[cold]
    pub(crate) fn apply_rules(
        &mut self,
        id: ClientId,
        command: &'static Command,
        args: &[&[u8]],
        out: &mut Reply,
    ) -> bool {
        let client = &mut self.clients[id];
        // A queued command is matched at EXEC, where it takes effect.
        let is_queued = client.transaction.is_some() && !command.has(UNQUEUED);
        let is_exempt =
            is_queued || command.has(CONTROL) || client.peer.internal || self.running_script.is_some();
        let Some(controls) = self.controls.as_mut().filter(|_| !is_exempt) else { return false };
        let Some((rule_id, action)) = controls.rules.fire(|rule| rule.matches_request(client, command, args))
        else {
            return false;
        };
        match action {
            Action::DropReply => {
                client.replies = Replies::Lost;
                return false;
            }
            Action::DropRequest => {
                client.replies = Replies::Lost;
                self.journal_rejected(id, Some(command), args, b"");
            }
            Action::Error(error) => self.reject(id, Some(command), args, &error, out),
            Action::Delay(delay_ms) => {
                self.suspend(
                    id,
                    BlockedCommand::boxed(BlockReason::Delayed, command, Some(self.clock.real + delay_ms)),
                    args,
                );
            }
            Action::Hold => {
                self.suspend(id, BlockedCommand::boxed(BlockReason::Held(rule_id), command, None), args)
            }
        }
        true
    }

    /// Applies the rules that name a category to a `redis.call`.
    #[cold]
    pub(crate) fn apply_rules_in_script(
        &mut self,
        id: ClientId,
        command: &Command,
        args: &[&[u8]],
    ) -> CommandResult {
        let client = &mut self.clients[id];
        let Some(controls) = self.controls.as_mut().filter(|_| !client.peer.internal) else { return Ok(()) };
        let matches = |rule: &Rule| {
            rule.acts_inside_scripts()
                && rule.matches_client(client)
                && rule.matches_name(command)
                && rule.matches_keys(command, args)
        };
        match controls.rules.fire(matches) {
            Some((_, Action::Error(error))) => return Err(error),
            Some(_) => client.replies = Replies::Lost,
            None => {}
        }
        Ok(())
    }
}
