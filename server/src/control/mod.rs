//! The test controls: `DOUBLE`'s fault rules, snapshots and journal.

pub mod journal;
pub mod rules;

use std::collections::BTreeMap;

use crate::blob::Blob;
use crate::command::Command;
use crate::engine::blocking::BlockReason;
use crate::engine::{ClientId, Engine, Snapshot};
use crate::error::CommandError;

/// The states that DOUBLE WAIT can count clients in.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum WaitState {
    Blocked,
    Held,
}

#[derive(Clone, Default)]
pub struct Controls {
    pub rules: rules::Rules,
    pub journal: journal::Journal,
    pub snapshots: BTreeMap<Blob, Snapshot>,
    /// Clients inside DOUBLE WAIT.
    pub awaiting: Vec<ClientId>,
    /// The real time until which new connections are refused.
    pub outage_until: u64,
}

/// The form of each subcommand, and what it does.
pub const FORMS: &[(&str, &str)] = &[
    (
        "CLOCK FREEZE | RESUME | ADVANCE <ms> | SET <unix-ms> | SKIP [<ms>]",
        "Stop, restart or move the server's clock.",
    ),
    (
        "FAULT ADD (ERROR <text> | DELAY <ms> | DROP-REQUEST | DROP-REPLY | HOLD) \
         [COMMAND <name> | @<category>] [KEY <glob>] [CLIENT <name>] [SKIP <n>] [TIMES <n>] | LIST | DEL <id> | CLEAR",
        "Add a fault rule and return its id, or list or remove rules.",
    ),
    ("RELEASE <id>", "Resume the commands held by a HOLD rule, and return their number."),
    (
        "WAIT (BLOCKED | HELD) <n> <timeout-ms>",
        "Return 1 once n clients are in that state, or 0 at the timeout.",
    ),
    ("OUTAGE <ms>", "Disconnect the other clients, and refuse new ones for that long."),
    ("SAVE <name>", "Keep a snapshot of the data and scripts."),
    ("RESTORE <name>", "Put a snapshot back under the live clients."),
    ("RESET", "Return data, scripts, rules, clock and configuration to how the server started."),
    ("JOURNAL START | READ | TAIL <n> | STOP", "Record who sent what, when, and with which reply."),
    (
        "NODE LIST | STOP <id> | START <id> | LAG <id> (ON | OFF) | FAILOVER <replica-id> [KEEP]",
        "List, stop or start nodes, make a replica lag, or promote it.",
    ),
    (
        "SLOT MIGRATE <slot> <id> [<key> ...] | FINISH <slot>",
        "Start or finish the migration of a cluster's slot.",
    ),
    ("HELP", "Show this list."),
];

/// The error that shows a `DOUBLE` subcommand's right form.
pub fn usage(command: &Command) -> Option<CommandError> {
    let title = Some(command).filter(|command| command.family == "control")?.format_name();
    let token = title.strip_prefix("DOUBLE")?.trim_start();
    Some(match FORMS.iter().find(|(form, _)| form.split(' ').next() == Some(token)) {
        Some((form, _)) => format!("ERR usage: DOUBLE {form}").into(),
        None => {
            let args: Vec<_> = FORMS.iter().filter_map(|(form, _)| form.split(' ').next()).collect();
            format!("ERR usage: DOUBLE {} ... (DOUBLE HELP shows each form)", args.join(" | ")).into()
        }
    })
}

impl Engine {
    pub(crate) fn controls(&mut self) -> &mut Controls {
        self.controls.get_or_insert_default()
    }

    /// Answers each DOUBLE WAIT whose count has been reached.
    #[inline]
    pub(crate) fn reply_to_awaiting(&mut self) {
        let Some(controls) = &self.controls else { return };
        for id in controls.awaiting.clone() {
            if let Some(&BlockReason::Awaiting(wait_state, count)) =
                self.clients[id].blocked_command.as_ref().map(|blocked_command| &blocked_command.reason)
                && self.blocking.counts[wait_state as usize] >= count
            {
                self.reply_to_blocked(id, |_, out| out.int(1));
            }
        }
    }
}
