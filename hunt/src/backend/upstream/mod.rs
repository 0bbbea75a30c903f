//! The sockets to external servers, and the decision whether a silent database waits on a lock.

mod monitor;
mod socket;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::mem;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::sql::{SSL_REQUEST, Session, is_mysql_greeting};
use super::{Dialect, Protocol};
use monitor::{DetachedConnection, LockState};
pub use socket::ServerAddress;
use socket::{Socket, poll_sockets};

/// Locks are sampled at intervals that double from the first to the second of these.
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(1);
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_millis(32);
/// The timeout of a statement if there is no monitor to ask, and of a request whose client is gone.
const UNMONITORED_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerEvent {
    Data(Vec<u8>),
    Closed,
    /// A timeout passed, and it is unknown whether the server will respond. It is not awaited until it has traffic again.
    NoResponse,
}

/// Resolves a declared gate's `address`, and recognises its database. Any other server is `Unknown`.
pub fn probe_dialect(address: &str) -> io::Result<(SocketAddr, Dialect)> {
    let mut connected = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        connected = connected
            .or_else(|_| Socket::connect(&ServerAddress::Tcp(address)).map(|socket| (address, socket)));
    }
    let (address, mut socket) = connected?;
    // MySQL greets first, PostgreSQL answers with one letter, and an HTTP server rejects the request or waits.
    socket.send(&SSL_REQUEST);
    let deadline = Instant::now() + PROBE_TIMEOUT;
    loop {
        let dialect = match socket.receive().first() {
            Some(ServerEvent::Data(bytes)) if is_mysql_greeting(bytes) => Dialect::MySql,
            Some(ServerEvent::Data(bytes)) if bytes == b"S" || bytes == b"N" => Dialect::Postgres,
            None if Instant::now() < deadline => {
                poll_sockets([&socket], MAX_SAMPLE_INTERVAL)?;
                continue;
            }
            _ => Dialect::Unknown,
        };
        return Ok((address, dialect));
    }
}

/// The external connections of one job. It outlives runs, so that its monitors do.
#[derive(Default)]
pub struct Upstreams {
    sockets: BTreeMap<u64, Socket>,
    /// Connections whose client is gone while a request is in flight. Such a statement can still commit.
    orphans: Vec<DetachedConnection>,
    /// One for each address, user and database. The gate has no credentials, so it keeps connections that clients left.
    monitors: Vec<DetachedConnection>,
    /// The latest session that selected a database, whose database and clock `query` uses.
    latest_sessions: HashMap<ServerAddress, Session>,
}

/// What the awaited connections have in common.
#[derive(Default)]
struct Awaited {
    /// Whether a server will respond or time out, whatever the locks are.
    has_running_request: bool,
    sessions: HashMap<ServerAddress, Vec<Session>>,
}

impl Upstreams {
    pub fn connect(&mut self, id: u64, address: &ServerAddress) -> io::Result<()> {
        self.sockets.insert(id, Socket::connect(address)?);
        Ok(())
    }

    /// Sends `bytes`, or queues them for `wait`.
    pub fn send(&mut self, id: u64, bytes: &[u8]) {
        if let Some(socket) = self.sockets.get_mut(&id) {
            socket.send(bytes);
        }
    }

    /// Ends a connection. Its session has been rolled back on return, unless a request is in flight. In that case
    /// `wait` finishes it, and also waits for it.
    pub fn close(&mut self, id: u64, mut protocol: Box<dyn Protocol>) {
        let Some(socket) = self.sockets.remove(&id) else { return };
        protocol.detach_client();
        self.orphans.push(DetachedConnection { socket, protocol });
        self.advance_orphans();
    }

    /// Returns whether any orphan received data or ended.
    fn advance_orphans(&mut self) -> bool {
        let mut has_progressed = false;
        for mut orphan in mem::take(&mut self.orphans) {
            has_progressed |= orphan.exchange_bytes();
            let has_session = orphan.protocol.get_session().is_some();
            let is_unbounded = orphan.protocol.get_response_timeout().is_some();
            let is_active = orphan
                .socket
                .last_activity
                .is_some_and(|time| has_session || time.elapsed() < UNMONITORED_TIMEOUT);
            if orphan.protocol.awaits_server() && is_active && !is_unbounded {
                self.orphans.push(orphan);
                continue;
            }
            has_progressed = true;
            if has_session && !orphan.protocol.awaits_server() && orphan.reset_session() {
                let identify = |connection: &DetachedConnection| {
                    let session = connection.protocol.get_session()?;
                    Some((connection.socket.address.clone(), session.user.clone(), session.database.clone()))
                };
                self.monitors.retain_mut(|monitor| !monitor.exchange_bytes() || !monitor.socket.is_closed);
                if !self.monitors.iter().any(|monitor| identify(monitor) == identify(&orphan)) {
                    self.monitors.push(orphan);
                }
            }
        }
        has_progressed
    }

    /// Returns the monitor at `address` that is most like `session`.
    fn find_monitor(
        &mut self,
        address: &ServerAddress,
        session: &Session,
    ) -> Option<&mut DetachedConnection> {
        let is_usable = |monitor: &&mut DetachedConnection| {
            monitor.socket.address == *address && !monitor.socket.is_closed
        };
        self.monitors.iter_mut().filter(is_usable).max_by_key(|monitor| {
            monitor.protocol.get_session().map(|own| match own.dialect {
                // MySQL hides other users' sessions, and PostgreSQL other databases' tables.
                Dialect::MySql => [own.user == session.user, own.database == session.database],
                _ => [own.database == session.database, own.user == session.user],
            })
        })
    }

    /// Blocks until a connection has an event. Returns no event only if every connection in `awaited` waits on a lock.
    ///
    /// Fails with `ErrorKind::Interrupted` if `should_stop` returns true.
    pub fn wait(
        &mut self,
        awaited: &[(u64, &dyn Protocol)],
        should_stop: &dyn Fn() -> bool,
    ) -> io::Result<Vec<(u64, ServerEvent)>> {
        self.record_sessions(awaited);
        let mut sample_interval = MIN_SAMPLE_INTERVAL;
        let mut next_sample = Instant::now() + sample_interval;
        let mut waiting_since: Option<Instant> = None;
        let mut is_confirmed = false;
        loop {
            if self.advance_orphans() {
                waiting_since = None;
                is_confirmed = false;
            }
            let mut events = Vec::new();
            for (&id, socket) in &mut self.sockets {
                events.extend(socket.receive().into_iter().map(|event| (id, event)));
            }
            let summary = self.classify_awaited(awaited, &mut events);
            if !events.is_empty()
                || is_confirmed
                || (!summary.has_running_request && summary.sessions.is_empty())
            {
                return Ok(events);
            }
            if should_stop() {
                return Err(ErrorKind::Interrupted.into());
            }
            if Instant::now() >= next_sample {
                match self.sample_locks(&summary) {
                    LockState::Running => waiting_since = None,
                    LockState::Waiting { confirmation_time } => {
                        is_confirmed =
                            waiting_since.is_some_and(|since| since.elapsed() >= confirmation_time);
                        waiting_since.get_or_insert_with(Instant::now);
                        if is_confirmed || confirmation_time.is_zero() {
                            continue;
                        }
                    }
                }
                sample_interval = (sample_interval * 2).min(MAX_SAMPLE_INTERVAL);
                next_sample = Instant::now() + sample_interval;
            }
            let sockets = self.sockets.values().chain(self.orphans.iter().map(|orphan| &orphan.socket));
            poll_sockets(
                sockets,
                next_sample.saturating_duration_since(Instant::now()).max(MIN_SAMPLE_INTERVAL),
            )?;
        }
    }

    fn record_sessions(&mut self, awaited: &[(u64, &dyn Protocol)]) {
        for (id, protocol) in awaited {
            let Some((socket, session)) = self.sockets.get(id).zip(protocol.get_session()) else { continue };
            if !session.database.is_empty() || !self.latest_sessions.contains_key(&socket.address) {
                self.latest_sessions.insert(socket.address.clone(), session.clone());
            }
            if session.needs_exclusive_database {
                self.monitors.retain(|monitor| monitor.socket.address != socket.address);
            }
        }
    }

    /// Sorts the awaited connections and the orphans, and adds `NoResponse` for those that have timed out.
    fn classify_awaited(
        &mut self,
        awaited: &[(u64, &dyn Protocol)],
        events: &mut Vec<(u64, ServerEvent)>,
    ) -> Awaited {
        let mut summary = Awaited::default();
        let monitors = &self.monitors;
        let mut has_timed_out = |socket: &mut Socket, protocol: &dyn Protocol| {
            let Some(last_activity) = socket.last_activity.filter(|_| !socket.is_closed) else {
                return false;
            };
            let is_monitored = monitors
                .iter()
                .any(|monitor| monitor.socket.address == socket.address && !monitor.socket.is_closed);
            let timeout = match protocol.get_session() {
                Some(session) if is_monitored => {
                    summary.sessions.entry(socket.address.clone()).or_default().push(session.clone());
                    return false;
                }
                Some(session) if session.needs_exclusive_database => None,
                Some(_) => Some(UNMONITORED_TIMEOUT),
                None => protocol.get_response_timeout(),
            };
            let is_late = timeout.is_some_and(|timeout| last_activity.elapsed() >= timeout);
            socket.last_activity.take_if(|_| is_late);
            summary.has_running_request |= !is_late;
            is_late
        };
        for &(id, protocol) in awaited {
            if self.sockets.get_mut(&id).is_some_and(|socket| has_timed_out(socket, protocol)) {
                events.push((id, ServerEvent::NoResponse));
            }
        }
        for orphan in &mut self.orphans {
            has_timed_out(&mut orphan.socket, &*orphan.protocol);
        }
        summary
    }

    fn sample_locks(&mut self, awaited: &Awaited) -> LockState {
        if awaited.has_running_request {
            return LockState::Running;
        }
        let mut longest_time = Duration::ZERO;
        for (address, sessions) in &awaited.sessions {
            let ids: BTreeSet<u64> = sessions.iter().map(|session| session.id).collect();
            let Some(monitor) = self.find_monitor(address, &sessions[0]) else { return LockState::Running };
            match monitor.sample_locks(&ids) {
                Ok(LockState::Waiting { confirmation_time }) => {
                    longest_time = longest_time.max(confirmation_time)
                }
                Ok(LockState::Running) => return LockState::Running,
                Err(_) => {
                    monitor.socket.is_closed = true;
                    self.monitors.retain(|monitor| !monitor.socket.is_closed);
                    return LockState::Running;
                }
            }
        }
        LockState::Waiting { confirmation_time: longest_time }
    }

    /// Returns the first value of `sql` over committed rows, as text: `1` or `t` for true, and `None` for NULL or no row.
    pub fn query(&mut self, address: &ServerAddress, sql: &str) -> Result<Option<String>, String> {
        let session = self.latest_sessions.get(address).cloned();
        let monitor = session.as_ref().and_then(|session| {
            self.find_monitor(address, session).filter(|monitor| {
                session.dialect == Dialect::MySql
                    || monitor.protocol.get_session().is_some_and(|own| own.database == session.database)
            })
        });
        match monitor.zip(session.as_ref()) {
            Some((monitor, session)) => monitor.read_value(sql, session),
            None => Err(format!(
                "there is no connection to {address} to use; `setup` must connect to the workers' database"
            )),
        }
    }
}
