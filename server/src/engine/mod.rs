//! The engine: all of a server's state and behaviour, with no socket, thread, clock or OS randomness.

pub mod blocking;
pub mod client;
pub mod clock;
mod connection_rules;
mod context;
pub mod diagnostics;
mod dispatch;
mod eviction;
mod expiry;
pub mod host;
pub mod hot_keys;
mod keyspace;
pub mod monitor;
mod notify;
mod output_queue;
mod permissions;
mod persistence;
pub mod pubsub;
mod query;
mod replication;
mod script_host;
pub mod stats;
pub mod tracking;
mod watch;

use std::collections::VecDeque;

pub use blocking::Wait;
pub use client::{Client, ClientId, Peer};
pub use connection_rules::Refusal;
pub use context::{Caller, Context};
pub use dispatch::{NO_REPLICAS, Outcome};
pub use eviction::{BASE_BYTES, EvictionPolicy, OUT_OF_MEMORY};
pub use expiry::{Deadline, DeadlineKind};
pub use notify::{Class, NotifyFlags};
pub use script_host::{RunningScript, ScriptAbort, ScriptInterrupt};

use crate::config::Config;
use crate::control::Controls;
use crate::db::{Db, KeyMap};
use crate::lua::Scripts;
use crate::random::Random;

/// A Redis server as a state machine.
///
/// A driver tells it the time, hands it clients' commands and drains their output. The same calls give the same
/// bytes on every machine. A clone shares its collections until one side changes them.
///
/// ```
/// use redouble_server::{Engine, Peer};
///
/// let mut engine = Engine::new(1);
/// let client = engine.connect(Peer::default());
/// engine.execute(client, &[b"SET", b"lock", b"mine", b"PX", b"5000"]);
/// engine.set_time(6000);
/// engine.execute(client, &[b"GET", b"lock"]);
/// assert_eq!(engine.output(client), b"+OK\r\n$-1\r\n");
/// ```
#[derive(Clone)]
pub struct Engine {
    /// Grows as databases are first selected.
    pub(crate) dbs: Vec<Db>,
    pub(crate) scripts: Scripts,
    pub(crate) running_script: Option<RunningScript>,
    pub(crate) config: Config,
    pub(crate) clock: clock::Clock,
    pub(crate) seed: u64,
    pub(crate) random: Random,
    pub(crate) clients: client::Clients,
    woken: VecDeque<ClientId>,
    pub(crate) blocking: blocking::BlockedClients,
    pub(crate) watchers: KeyMap<Vec<ClientId>>,
    pub(crate) pubsub: pubsub::PubSub,
    pub(crate) monitors: Vec<ClientId>,
    /// Absent until a client first turns tracking on.
    pub(crate) tracked: Option<Box<tracking::Tracked>>,
    pub(crate) stats: stats::Stats,
    /// Absent until a test first uses them.
    pub(crate) controls: Option<Box<Controls>>,
    pub(crate) host: Option<std::sync::Arc<host::Host>>,
    pub(crate) shutting_down: bool,
    /// DOUBLE RESET ran, and the driver has yet to mark the input that clients had already sent.
    pub(crate) has_unhandled_reset: bool,
    /// Absent unless a driver has enabled it.
    pub(crate) access_log: Option<Box<crate::access::Recorder>>,
    script_interrupt: Option<ScriptInterrupt>,
    script_abort: Option<ScriptAbort>,
    /// Absent unless the engine is a node of a deployment.
    pub(crate) node: Option<Box<crate::deployment::node::NodeState>>,
    pub(crate) is_read_only: bool,
    /// It is the temporary engine of a [query](Self::query).
    pub(crate) is_observer: bool,
    /// Present while `maxmemory` or an LFU policy is set.
    pub(crate) memory: Option<Box<eviction::MemoryTracker>>,
    /// Absent until something is logged.
    pub(crate) diagnostics: Option<Box<diagnostics::Diagnostics>>,
    pub(crate) save_status: persistence::SaveStatus,
    /// SHUTDOWN has already saved, or chosen not to.
    pub(crate) is_shutdown_save_settled: bool,
    /// A shutdown ended a script that had written.
    pub(crate) has_partial_script: bool,
    changes: u64,
}

/// The data, deadlines, consumer groups and scripts of an [`Engine`] at one moment.
#[derive(Clone)]
pub struct Snapshot {
    dbs: Vec<Db>,
    scripts: Scripts,
}

impl Default for Snapshot {
    /// An empty server.
    fn default() -> Self {
        Snapshot { dbs: vec![Db::default()], scripts: Scripts::default() }
    }
}

impl Engine {
    /// An empty server at time 0. The seed decides the replies of commands such as SPOP.
    pub fn new(seed: u64) -> Self {
        let Snapshot { dbs, scripts } = Snapshot::default();
        Engine {
            dbs,
            scripts,
            running_script: None,
            config: Config::default(),
            clock: clock::Clock::default(),
            seed,
            random: Random::new(seed),
            clients: client::Clients::default(),
            woken: VecDeque::new(),
            blocking: blocking::BlockedClients::default(),
            watchers: KeyMap::default(),
            pubsub: pubsub::PubSub::default(),
            monitors: Vec::new(),
            tracked: None,
            stats: stats::Stats::default(),
            controls: None,
            host: None,
            shutting_down: false,
            has_unhandled_reset: false,
            access_log: None,
            script_interrupt: None,
            script_abort: None,
            node: None,
            is_read_only: false,
            is_observer: false,
            memory: None,
            diagnostics: None,
            save_status: persistence::SaveStatus::default(),
            is_shutdown_save_settled: false,
            has_partial_script: false,
            changes: 0,
        }
    }

    /// Adds a client unconditionally. [`Self::accept`] applies the connection rules first.
    pub fn connect(&mut self, peer: Peer) -> ClientId {
        self.stats.connections += u64::from(!peer.internal);
        self.update_activity(|activity| activity.connection_count += u64::from(!peer.internal));
        let authenticated = !self.config.requires_authentication || peer.internal;
        self.clients.add(peer, authenticated, self.clock.now)
    }

    /// Removes a client. A blocked pop of its consumes nothing. Its id may be reused.
    pub fn disconnect(&mut self, id: ClientId) {
        self.detach(id);
        self.clients.remove(id);
    }

    /// Unblocks a client and removes it from every shared index.
    fn detach(&mut self, id: ClientId) {
        self.unblock(id);
        self.reset_session(id);
    }

    /// Leaves transactions, watches, subscriptions, tracking and MONITOR.
    pub(crate) fn reset_session(&mut self, id: ClientId) {
        self.clients[id].transaction = None;
        self.unwatch(id);
        self.unsubscribe_all(id);
        self.stop_tracking(id);
        if std::mem::take(&mut self.clients[id].monitoring) {
            self.monitors.retain(|&monitor| monitor != id);
        }
    }

    /// Tells the driver to close a connection once its output is sent.
    pub(crate) fn close(&mut self, id: ClientId) {
        self.detach(id);
        self.clients[id].closed = true;
        self.wake(id);
    }

    /// Closes a connection and discards its unsent output.
    pub(crate) fn abort_connection(&mut self, id: ClientId) {
        self.clients[id].discard_output();
        self.close(id);
    }

    /// Whether the client's last command is still unanswered. It may send no other until then.
    pub fn is_blocked(&self, id: ClientId) -> bool {
        self.clients[id].blocked_command.is_some()
    }

    /// Whether the server has ended the connection. The driver sends what output is left, then disconnects it.
    pub fn is_closed(&self, id: ClientId) -> bool {
        self.clients[id].closed
    }

    /// Whether the client is between MULTI and EXEC.
    pub fn is_in_transaction(&self, id: ClientId) -> bool {
        self.clients[id].transaction.is_some()
    }

    /// Whether the client has a subscription.
    pub fn is_subscribed(&self, id: ClientId) -> bool {
        self.clients[id].subscriptions.is_some()
    }

    /// The database that the client has selected.
    pub fn get_selected_db(&self, id: ClientId) -> usize {
        self.clients[id].db
    }

    /// A client's unsent RESP output. The driver removes what it has sent.
    pub fn output(&mut self, id: ClientId) -> &mut Vec<u8> {
        &mut self.clients[id].out.bytes
    }

    pub(crate) fn wake(&mut self, id: ClientId) {
        if !std::mem::replace(&mut self.clients[id].woken, true) {
            self.woken.push_back(id);
        }
    }

    /// The next client that was answered, sent a message or closed by another's command or by the time.
    #[inline]
    pub fn next_woken(&mut self) -> Option<ClientId> {
        loop {
            let id = self.woken.pop_front()?;
            if self.clients.get_mut(id).is_some_and(|client| std::mem::take(&mut client.woken)) {
                return Some(id);
            }
        }
    }

    /// A count that rises whenever data changes.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Stops counting calls and errors per command, which makes new engines and clones cheaper.
    pub fn skip_statistics(&mut self) {
        self.stats.skips_per_command = true;
    }

    /// Saves the data and scripts.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { dbs: self.dbs.clone(), scripts: self.scripts.clone() }
    }

    /// Puts saved data and scripts back under the live clients, as a failover would.
    /// Watches are invalidated, blocked commands are retried, and keys that have expired since are removed.
    pub fn restore(&mut self, snapshot: &Snapshot) {
        self.load_snapshot(snapshot.clone());
        self.serve_ready_keys();
    }

    /// Forgets the loaded scripts, as SCRIPT FLUSH does.
    pub fn flush_script_cache(&mut self) {
        self.scripts.flush_scripts();
    }

    pub(crate) fn load_snapshot(&mut self, snapshot: Snapshot) {
        let last_selected = self.dbs.len() - 1;
        Snapshot { dbs: self.dbs, scripts: self.scripts } = snapshot;
        self.open_db(last_selected);
        self.signal_replaced_keys(|_, _, _| true);
        self.invalidate_all();
        self.expire_overdue();
    }

    /// Makes sure that a database exists before its index is used.
    pub(crate) fn open_db(&mut self, index: usize) {
        if self.dbs.len() <= index {
            self.dbs.resize_with(index + 1, Db::default);
        }
    }
}
