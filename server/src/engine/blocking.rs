//! Suspended commands: blocked on keys, paused by CLIENT PAUSE, or delayed or held by a fault rule.

use std::collections::{BTreeSet, VecDeque};

use super::context::OnTick;
use super::dispatch::limit_instructions;
use super::{Caller, ClientId, Context, Engine};
use crate::blob::{self, Blob};
use crate::command::Command;
use crate::command::flags::{CONTROL, MAY_WRITE, WRITE};
use crate::control::WaitState;
use crate::db::KeyMap;
use crate::reply::Reply;
use crate::types::Kind;

/// What a blocking command waits for. It is run again whenever one of the keys changes and holds `kind`.
pub struct Wait<'a> {
    pub keys: &'a [&'a [u8]],
    pub kind: Kind,
    pub deadline: Option<u64>,
    /// Also run it again when a key is deleted or changes type.
    pub wake_on_delete: bool,
    /// The whole request to run then, if not the original one.
    pub retry_with: Option<Vec<Blob>>,
    /// Also run it again at this time.
    pub retry_at: Option<u64>,
}

impl<'a> Wait<'a> {
    pub fn new(keys: &'a [&'a [u8]], kind: Kind, deadline: Option<u64>) -> Self {
        Wait { keys, kind, deadline, wake_on_delete: false, retry_with: None, retry_at: None }
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum BlockReason {
    Keys {
        keys: Vec<Blob>,
        kind: Kind,
        wake_on_delete: bool,
    },
    /// WAIT, with the reply to give at its timeout.
    Replicas(&'static [u8]),
    /// A request that the deployment will carry out and answer.
    Deployment,
    Paused,
    Delayed,
    /// By the HOLD rule with this id.
    Held(u64),
    /// DOUBLE WAIT, for this many clients in this state.
    Awaiting(WaitState, usize),
}

#[derive(Clone, Copy)]
pub enum Timebase {
    Server,
    Real,
}

impl BlockReason {
    pub fn timebase(&self) -> Timebase {
        if matches!(self, BlockReason::Delayed | BlockReason::Awaiting(..)) {
            Timebase::Real
        } else {
            Timebase::Server
        }
    }

    pub fn get_wait_state(&self) -> Option<WaitState> {
        match self {
            BlockReason::Keys { .. } | BlockReason::Replicas(_) | BlockReason::Paused => {
                Some(WaitState::Blocked)
            }
            BlockReason::Held(_) => Some(WaitState::Held),
            BlockReason::Deployment | BlockReason::Delayed | BlockReason::Awaiting(..) => None,
        }
    }
}

#[derive(Clone)]
pub struct BlockedCommand {
    pub reason: BlockReason,
    pub command: &'static Command,
    pub args: Vec<Blob>,
    pub deadline: Option<u64>,
    pub retry_at: Option<u64>,
    /// Increases with each suspended command.
    pub arrival: u64,
    /// The journal entry that awaits the reply.
    pub journal_entry: Option<u64>,
}

impl BlockedCommand {
    pub fn boxed(reason: BlockReason, command: &'static Command, deadline: Option<u64>) -> Box<Self> {
        Box::new(BlockedCommand {
            reason,
            command,
            args: Vec::new(),
            deadline,
            retry_at: None,
            arrival: 0,
            journal_entry: None,
        })
    }

    /// Its entry in `BlockedClients::timers`, if it has one.
    fn timer(&self, id: ClientId) -> Option<(u64, u64, ClientId)> {
        Some((self.deadline.into_iter().chain(self.retry_at).min()?, self.arrival, id))
    }
}

/// CLIENT PAUSE.
#[derive(Clone, Copy)]
pub struct Pause {
    pub until: u64,
    pub includes_reads: bool,
}

#[derive(Clone, Default)]
pub struct BlockedClients {
    /// Each key's blocked clients, in order of arrival.
    pub waiters: KeyMap<Waiters>,
    ready: VecDeque<(usize, Blob)>,
    /// The arrival numbers and clients to resume once the running command is over.
    released: VecDeque<(u64, ClientId)>,
    /// Deadline, arrival and client, for each [`Timebase`].
    timers: [BTreeSet<(u64, u64, ClientId)>; 2],
    arrivals: u64,
    /// How many clients are in each [`WaitState`].
    pub counts: [usize; 2],
    pub pause: Option<Pause>,
    /// Keys that expired during the pause. They read as missing, but DBSIZE counts them and their events wait.
    pub postponed_expiries: Vec<(usize, Blob)>,
}

#[derive(Clone, Default)]
pub struct Waiters {
    pub queue: VecDeque<(u64, ClientId)>,
    ready: bool,
    /// How many of them are retried when the key is deleted.
    wake_on_delete_count: usize,
}

impl BlockedClients {
    #[inline]
    pub fn next_timer(&self, timebase: Timebase) -> Option<(u64, ClientId)> {
        self.timers[timebase as usize].first().map(|&(deadline, _, id)| (deadline, id))
    }

    #[inline]
    pub fn mark_ready(&mut self, db: usize, key: &[u8]) {
        if self.waiters.get(db, key).is_some_and(|waiters| !waiters.ready) {
            self.waiters.entry(db, key).ready = true;
            self.ready.push_back((db, key.into()));
        }
    }

    /// For a stream that another value has replaced, which wakes only its groups' readers.
    #[cold]
    pub fn mark_replaced(&mut self, db: usize, key: &[u8]) {
        if self.waiters.get(db, key).is_some_and(|waiters| waiters.wake_on_delete_count > 0) {
            self.mark_ready(db, key);
        }
    }
}

impl Context<'_> {
    /// Inside a transaction or script, a blocking command answers at once.
    #[inline]
    pub fn can_block(&self) -> bool {
        matches!(self.caller, Caller::Client | Caller::Retry)
    }

    /// Leaves the command unanswered. At the deadline it is answered with a null array.
    pub fn block(&mut self, wait: Wait) {
        if self.caller == Caller::Retry {
            // It keeps its queue position and its deadline.
            self.is_blocked = true;
            return self.engine.set_retry_time(self.client_id, wait.retry_at);
        }
        let Wait { keys, kind, deadline, wake_on_delete, retry_with, retry_at } = wait;
        let blocked_command =
            self.suspend(BlockReason::Keys { keys: blob::copy_args(keys), kind, wake_on_delete }, deadline);
        (blocked_command.args, blocked_command.retry_at) = (retry_with.unwrap_or_default(), retry_at);
    }

    pub fn suspend(&mut self, reason: BlockReason, deadline: Option<u64>) -> &mut BlockedCommand {
        self.is_blocked = true;
        self.blocked_command.insert(BlockedCommand::boxed(reason, self.command, deadline))
    }
}

impl Engine {
    pub(crate) fn suspend(&mut self, id: ClientId, mut blocked_command: Box<BlockedCommand>, args: &[&[u8]]) {
        let (blocking, client) = (&mut self.blocking, &mut self.clients[id]);
        blocking.arrivals += 1;
        blocked_command.arrival = blocking.arrivals;
        if blocked_command.args.is_empty() {
            blocked_command.args = blob::copy_args(args);
        }
        if let BlockReason::Keys { keys, wake_on_delete, .. } = &blocked_command.reason {
            for key in keys {
                let waiters = blocking.waiters.entry(client.db, key);
                if waiters.queue.back() != Some(&(blocked_command.arrival, id)) {
                    waiters.queue.push_back((blocked_command.arrival, id));
                    waiters.wake_on_delete_count += usize::from(*wake_on_delete);
                }
            }
        }
        if let Some(timer) = blocked_command.timer(id) {
            blocking.timers[blocked_command.reason.timebase() as usize].insert(timer);
        }
        let wait_state = blocked_command.reason.get_wait_state();
        client.blocked_command = Some(blocked_command);
        if let Some(wait_state) = wait_state {
            blocking.counts[wait_state as usize] += 1;
            self.reply_to_awaiting();
        }
    }

    /// Removes a client from every wait queue, without replying.
    pub(crate) fn unblock(&mut self, id: ClientId) -> Option<Box<BlockedCommand>> {
        let (blocking, client) = (&mut self.blocking, &mut self.clients[id]);
        let blocked_command = client.blocked_command.take()?;
        if let BlockReason::Keys { keys, wake_on_delete, .. } = &blocked_command.reason {
            for key in keys {
                blocking.waiters.shrink(client.db, key, |waiters| {
                    if let Ok(index) = waiters.queue.binary_search(&(blocked_command.arrival, id)) {
                        waiters.queue.remove(index);
                        waiters.wake_on_delete_count -= usize::from(*wake_on_delete);
                    }
                    waiters.queue.is_empty()
                });
            }
        }
        if let Some(timer) = blocked_command.timer(id) {
            blocking.timers[blocked_command.reason.timebase() as usize].remove(&timer);
        }
        if let Some(wait_state) = blocked_command.reason.get_wait_state() {
            blocking.counts[wait_state as usize] -= 1;
        }
        if let Some(controls) = &mut self.controls {
            controls.awaiting.retain(|&waiter| waiter != id);
        }
        client.last_active = self.clock.now;
        Some(blocked_command)
    }

    /// Replies to a suspended command without running it again.
    pub(crate) fn reply_to_blocked(&mut self, id: ClientId, write: impl FnOnce(&BlockReason, &mut Reply)) {
        let Some(blocked_command) = self.unblock(id) else { return };
        self.respond(id, |engine, out| {
            let start = out.len();
            write(&blocked_command.reason, out);
            engine.stats.count_call(blocked_command.command, &out.bytes[start..]);
            engine.journal_reply(blocked_command.journal_entry, &out.bytes[start..]);
        });
        self.wake(id);
    }

    /// Replaces the timeout of a blocked client, if it has one.
    pub(crate) fn map_blocking_deadline(&mut self, id: ClientId, map: impl FnOnce(u64) -> u64) {
        if let Some(blocked_command) = &mut self.clients[id].blocked_command {
            let timers = &mut self.blocking.timers[blocked_command.reason.timebase() as usize];
            blocked_command.timer(id).map(|timer| timers.remove(&timer));
            blocked_command.deadline = blocked_command.deadline.map(map);
            timers.extend(blocked_command.timer(id));
        }
    }

    fn set_retry_time(&mut self, id: ClientId, retry_at: Option<u64>) {
        let timers = &mut self.blocking.timers[Timebase::Server as usize];
        if let Some(blocked_command) = self.clients[id]
            .blocked_command
            .as_mut()
            .filter(|blocked_command| blocked_command.retry_at != retry_at)
        {
            blocked_command.timer(id).map(|timer| timers.remove(&timer));
            blocked_command.retry_at = retry_at;
            timers.extend(blocked_command.timer(id));
        }
    }

    pub(crate) fn time_out(&mut self, id: ClientId) {
        let retry_at =
            self.clients[id].blocked_command.as_ref().and_then(|blocked_command| blocked_command.retry_at);
        if retry_at.is_some_and(|retry_at| retry_at <= self.clock.now) {
            self.set_retry_time(id, None);
            return self.retry(id);
        }
        match self.clients[id].blocked_command.as_ref().map(|blocked_command| &blocked_command.reason) {
            Some(BlockReason::Paused | BlockReason::Delayed) => self.release(id),
            _ => {
                self.record_timeout(id);
                self.reply_to_blocked(id, |reason, out| match reason {
                    BlockReason::Replicas(reply) => out.raw(reply),
                    BlockReason::Awaiting(..) => out.int(0),
                    _ => out.null_array(),
                });
            }
        }
    }

    /// Stops the timer of a paused, delayed or held command, and queues it to be resumed.
    fn release(&mut self, id: ClientId) {
        let Some(blocked_command) = &mut self.clients[id].blocked_command else { return };
        if let Some(timer) = blocked_command.timer(id) {
            self.blocking.timers[blocked_command.reason.timebase() as usize].remove(&timer);
        }
        blocked_command.deadline = None;
        self.blocking.released.push_back((blocked_command.arrival, id));
    }

    /// Whether released commands wait for [`Self::resume_next_deferred`]. In a hosted engine, a script or transaction
    /// does, with all that were released after it.
    #[inline]
    pub(crate) fn has_deferred_commands(&self) -> bool {
        !self.blocking.released.is_empty() && self.running_script.is_none()
    }

    pub(crate) fn resume_next_deferred(&mut self, on_tick: OnTick) {
        self.resume_next(on_tick);
        self.serve_ready_keys();
    }

    fn can_resume_inline(&self) -> bool {
        self.blocking.released.front().is_some_and(|&(_, id)| {
            let blocked_command = self.clients.get(id).and_then(|client| client.blocked_command.as_ref());
            self.host.is_none()
                || blocked_command.is_none_or(|blocked_command| {
                    !matches!(blocked_command.command.family, "scripting" | "transactions")
                })
        })
    }

    /// Starts the first released command, unless its client has been answered or has left since.
    fn resume_next(&mut self, on_tick: OnTick) {
        let Some((arrival, id)) = self.blocking.released.pop_front() else { return };
        if self
            .clients
            .get(id)
            .and_then(|client| client.blocked_command.as_ref())
            .is_none_or(|blocked_command| blocked_command.arrival != arrival)
        {
            return;
        }
        let blocked_command = self.unblock(id).expect("it is suspended");
        blob::with_borrowed_args(&blocked_command.args, |args| {
            self.respond(id, |engine, out| engine.start(id, blocked_command.command, args, out, on_tick));
        });
        self.wake(id);
    }

    /// Resumes the clients that are suspended for a matching reason, in order of arrival, after the running command.
    pub(crate) fn resume_where(&mut self, predicate: impl Fn(&BlockReason) -> bool) -> usize {
        let mut ids = self.clients.filter_ids(|client| {
            client.blocked_command.as_ref().is_some_and(|blocked_command| predicate(&blocked_command.reason))
        });
        ids.sort_by_key(|&id| {
            self.clients[id].blocked_command.as_ref().map(|blocked_command| blocked_command.arrival)
        });
        ids.iter().for_each(|&id| self.release(id));
        ids.len()
    }

    #[inline]
    pub(super) fn get_active_pause(&self) -> Option<Pause> {
        self.blocking.pause.filter(|pause| pause.until > self.clock.now)
    }

    #[inline]
    pub(super) fn get_pause_deadline(&self, id: ClientId, command: &Command, args: &[&[u8]]) -> Option<u64> {
        let pause = self.get_active_pause()?;
        let held = pause.includes_reads || self.request_has_flags(id, command, args, WRITE | MAY_WRITE);
        (held && !command.has(CONTROL) && !self.clients[id].peer.internal).then_some(pause.until)
    }

    /// Retries blocked commands and sends invalidations for the keys that have changed.
    #[inline]
    pub(crate) fn serve_ready_keys(&mut self) {
        self.serve_waiters();
        self.flush_invalidations();
    }

    /// Runs blocked commands again, for each key that has changed, in the order that they arrived.
    #[inline]
    pub(super) fn serve_waiters(&mut self) {
        while self.running_script.is_none() {
            if let Some((db, key)) = self.blocking.ready.pop_front() {
                self.serve_key(db, &key);
            } else if self.can_resume_inline() {
                self.resume_next(&mut limit_instructions());
            } else {
                break;
            }
        }
    }

    fn serve_key(&mut self, db: usize, key: &[u8]) {
        self.blocking.waiters.shrink(db, key, |waiters| {
            waiters.ready = false;
            false
        });
        let mut served = 0;
        while let Some(waiters) = self.blocking.waiters.get(db, key) {
            let held = self.dbs[db].get(key).map(|object| object.kind());
            let next = waiters.queue.get(waiters.queue.partition_point(|&(arrival, _)| arrival <= served));
            let Some(&(arrival, id)) = next.filter(|_| held.is_some() || waiters.wake_on_delete_count > 0)
            else {
                break;
            };
            served = arrival;
            if let Some(BlockedCommand { reason: BlockReason::Keys { kind, wake_on_delete, .. }, .. }) =
                self.clients[id].blocked_command.as_deref()
                && (held == Some(*kind) || *wake_on_delete)
            {
                self.retry(id);
            }
        }
    }

    fn retry(&mut self, id: ClientId) {
        let blocked_command = self.clients[id].blocked_command.as_mut().expect("a waiter is blocked");
        let (command, args, entry) = (
            blocked_command.command,
            std::mem::take(&mut blocked_command.args),
            blocked_command.journal_entry,
        );
        self.respond(id, |engine, out| {
            let (start, on_tick) = (out.len(), &mut limit_instructions());
            let mut cx = Context::new(engine, id, command, on_tick);
            cx.caller = Caller::Retry;
            blob::with_borrowed_args(&args, |args| cx.call(args, out));
            if cx.is_blocked {
                if let Some(blocked_command) = &mut engine.clients[id].blocked_command {
                    blocked_command.args = args;
                }
            } else {
                engine.journal_reply(entry, &out.bytes[start..]);
                engine.unblock(id);
                engine.wake(id);
            }
        });
    }
}
