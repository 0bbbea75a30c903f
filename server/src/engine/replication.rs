//! A master's demotion to a read-only replica.

use super::Engine;
use super::blocking::BlockReason;
use crate::error::CommandError;

pub const READ_ONLY_REPLICA: CommandError =
    CommandError::new("READONLY You can't write against a read only replica.");
const UNBLOCKED_BY_DEMOTION: &str =
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";

impl Engine {
    /// Makes the engine a read-only replica, as REPLICAOF does. Writes answer READONLY from now on. Each blocked
    /// client gets Redis's UNBLOCKED error and is then closed; [`Self::next_woken`] names it.
    pub fn demote_to_replica(&mut self) {
        self.is_read_only = true;
        for id in self.clients.filter_ids(|client| {
            let reason = client.blocked_command.as_ref().map(|blocked_command| &blocked_command.reason);
            matches!(reason, Some(BlockReason::Keys { .. } | BlockReason::Replicas(_)))
        }) {
            self.clients[id].close_after_reply();
            self.reply_to_blocked(id, |_, out| out.error(UNBLOCKED_BY_DEMOTION));
        }
    }

    /// Makes the engine accept writes again, as REPLICAOF NO ONE does.
    pub fn promote_to_master(&mut self) {
        self.is_read_only = false;
    }

    /// Whether [`Self::demote_to_replica`] is in effect.
    pub fn is_replica(&self) -> bool {
        self.is_read_only
    }
}
