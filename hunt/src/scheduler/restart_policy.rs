//! What a supervisor does when a worker exits.

use super::connection::Stage;
use super::{ActorId, Context, EventKind, Role, World};
use crate::error::Result;
use crate::system::Hook;

/// The time from a worker's death to its restart.
pub const RESTART_DELAY_MS: u64 = 1000;
/// A restart is at a multiple of this, so that many runs share the snapshot of that start.
const RESTART_STEP_MS: u64 = 250;
const MAX_RESTART_DELAY_MS: u64 = 60_000;
/// A crash loop is this many failures with no fault between them, or fewer if the worker changes no data.
const MAX_FAILURES: u32 = 25;
const MAX_FAILURES_WITHOUT_WRITE: u32 = 5;
/// A client that exits after blocking for this long has probably reached its own read timeout.
const LONG_BLOCK_MS: u64 = 500;

/// A worker's exits with an error since the last fault.
#[derive(Clone, Default, Hash)]
pub struct FailureCounts {
    total: u32,
    since_write: u32,
    /// Those that a fault or a read timeout explains, since the last write. They delay the restart, and are no loop.
    expected: u32,
    /// Whether its latest closed connection had been blocked for `LONG_BLOCK_MS`.
    pub has_abandoned_long_block: bool,
}

impl FailureCounts {
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    pub fn record_write(&mut self) {
        *self = Self { total: self.total, ..Self::default() };
    }

    pub fn has_failed(&self) -> bool {
        self.total > 0 || self.expected > 0
    }
}

impl World {
    /// Returns the Unix time of the restart.
    fn schedule_restart(&mut self, id: ActorId, delay_ms: u64) -> u64 {
        *self.actors[id.0].start_at_ms.insert((self.now_ms + delay_ms).next_multiple_of(RESTART_STEP_MS))
    }

    pub(super) fn schedule_restart_after_fault(&mut self, id: ActorId) {
        self.last_fault_end_ms = self.last_fault_end_ms.max(self.schedule_restart(id, RESTART_DELAY_MS));
    }

    /// Notes that the actor has closed a connection in `stage`.
    pub(super) fn record_abandoned_request(&mut self, id: ActorId, stage: &Stage) {
        if matches!(stage, Stage::InFlight { since_ms, .. } if since_ms + LONG_BLOCK_MS <= self.now_ms) {
            self.actors[id.0].failures.has_abandoned_long_block = true;
        }
    }

    /// Handles one worker or mock whose processes have all exited. Returns whether there was one.
    pub(super) fn handle_exits(&mut self, context: &mut Context) -> Result<bool> {
        // What a process sent before it exited still takes effect.
        let is_gone = |id: &ActorId| {
            let is_sending = |(connection_id, connection): (&super::ConnectionId, &super::Connection)| {
                connection_id.actor == *id
                    && matches!(connection.stage, Stage::Pending(_))
                    && !connection.is_delayed
            };
            let actor = &self.actors[id.0];
            let is_hook = matches!(actor.role, Role::Hook(hook) if hook != Hook::Setup || !self.has_started);
            actor.has_ended && !is_hook && !self.connections.iter().any(is_sending)
        };
        let Some(id) = self.list_actor_ids().find(is_gone) else { return Ok(false) };
        let status = self.actors[id.0].exit_status.unwrap_or(0);
        match self.get_role(id) {
            Role::Worker(_) => self.handle_worker_exit(context, id, status)?,
            Role::Mock(_) => {
                return Err(self.make_actor_error(context, id, format_args!("exits with status {status}")));
            }
            _ => self.kill_actor(context, id)?,
        }
        Ok(true)
    }

    fn handle_worker_exit(&mut self, context: &mut Context, id: ActorId, status: u8) -> Result<()> {
        let actor = &self.actors[id.0];
        // Laravel, for one, exits with 0 when it loses a connection, and relies on its supervisor.
        let is_caused_by_fault =
            actor.was_terminated || status == 0 && actor.was_disconnected && actor.is_long_running;
        // It may have given up on a lock that a stalled worker holds, or on a blocking read.
        let is_expected = !self.list_active_faults().is_empty() || actor.failures.has_abandoned_long_block;
        let has_connected = actor.has_connected;
        self.kill_actor(context, id)?;
        self.emit(
            context,
            Some(id),
            EventKind::Exited { status, is_failure: !is_caused_by_fault && status != 0 },
        );
        let failures = &mut self.actors[id.0].failures;
        failures.has_abandoned_long_block = false;
        if is_caused_by_fault {
            self.schedule_restart_after_fault(id);
        } else if status != 0 && is_expected {
            let delay_ms = (RESTART_DELAY_MS << failures.expected.min(16))
                .min(MAX_RESTART_DELAY_MS)
                .min(self.settle_ms / 4);
            failures.expected += 1;
            self.schedule_restart(id, delay_ms.max(RESTART_DELAY_MS));
        } else if status != 0 {
            failures.total += 1;
            failures.since_write += 1;
            let is_missing_program = !has_connected && matches!(status, 126 | 127);
            if is_missing_program
                || failures.since_write >= MAX_FAILURES_WITHOUT_WRITE
                || failures.total >= MAX_FAILURES
            {
                let state = if has_connected { "is in a crash loop" } else { "cannot start" };
                return Err(self.make_actor_error(
                    context,
                    id,
                    format_args!("{state}: it exits with status {status}"),
                ));
            }
            self.schedule_restart(id, RESTART_DELAY_MS);
        }
        Ok(())
    }
}
