//! Client-side caching: who may hold a copy of which key, and the messages that tell them to drop it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Caller, ClientId, Context, Engine};
use crate::blob::Blob;
use crate::command::Command;
use crate::command::flags::{NO_MANDATORY_KEYS, READONLY};
use crate::reply::Reply;
use crate::table::Table;

/// Which keys a client gets invalidations for.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub enum Mode {
    /// Those that it reads.
    #[default]
    Reads,
    /// Those that it reads just after CLIENT CACHING YES.
    OptIn,
    /// Those that it reads, except just after CLIENT CACHING NO.
    OptOut,
    /// Those that start with one of its prefixes.
    Broadcast,
}

/// One client's settings.
#[derive(Clone, Default, Hash)]
pub struct Tracking {
    pub mode: Mode,
    pub prefixes: BTreeSet<Blob>,
    /// It is not told of its own writes.
    pub no_loop: bool,
    /// The serial of the client that gets its messages.
    pub redirect: Option<u64>,
    pub redirect_broken: bool,
    /// CLIENT CACHING applies to the running command.
    pub has_caching_flag: bool,
}

/// What the engine keeps once any client tracks. As in Redis, keys are known by name alone, in all databases.
#[derive(Clone, Default)]
pub struct Tracked {
    /// In the order that they connected.
    clients: BTreeSet<(u64, ClientId)>,
    /// A reader's serial is kept too, since its id is given out again when it leaves.
    pub readers: Table<BTreeSet<(u64, ClientId)>>,
    /// The keys that the running command has changed, each with its last writer.
    changed: BTreeMap<Blob, Option<ClientId>>,
    /// Whose command is running. An expiry has no writer.
    writer: Option<ClientId>,
    in_script: bool,
}

impl Tracking {
    /// CLIENT CACHING lasts for one command or transaction, and other CLIENT commands do not use it up.
    #[cold]
    pub(super) fn reset_caching_flag(&mut self, previous: Option<&Command>, in_transaction: bool) {
        let preserves_flag = |name: &str| name.starts_with("client|") && name != "client|setinfo";
        self.has_caching_flag &=
            in_transaction || previous.is_some_and(|command| preserves_flag(command.name));
    }

    fn tracks_reads(&self) -> bool {
        match self.mode {
            Mode::Reads => true,
            Mode::OptIn => self.has_caching_flag,
            Mode::OptOut => !self.has_caching_flag,
            Mode::Broadcast => false,
        }
    }
}

impl Context<'_> {
    pub(super) fn track_start(&mut self) {
        if let Some(tracked) = &mut self.engine.tracked {
            (tracked.writer, tracked.in_script) = (Some(self.client_id), self.caller == Caller::Script);
        }
    }

    pub(super) fn track_end(&mut self, args: &[&[u8]]) {
        let Some(tracked) = &mut self.engine.tracked else { return };
        tracked.writer = None;
        let client = &self.engine.clients[self.client_id];
        // For a script, the keys that count are those of the commands that it calls.
        let reads = self.command.has(READONLY) && !self.command.has(NO_MANDATORY_KEYS);
        if reads && client.tracking.as_deref().is_some_and(Tracking::tracks_reads) {
            for key in self.command.keys.find(args).unwrap_or_default() {
                tracked.readers.get_or_default(key).insert((client.serial, self.client_id));
            }
        }
    }
}

impl Engine {
    pub(crate) fn start_tracking(&mut self, id: ClientId, tracking: Tracking) {
        self.clients[id].tracking = Some(Box::new(tracking));
        self.tracked.get_or_insert_default().clients.insert((self.clients[id].serial, id));
    }

    pub(crate) fn stop_tracking(&mut self, id: ClientId) {
        if self.clients[id].tracking.take().is_some() {
            self.tracked.as_mut().map(|tracked| tracked.clients.remove(&(self.clients[id].serial, id)));
        }
    }

    #[cold]
    pub(super) fn invalidate(&mut self, key: &[u8]) {
        let Some(tracked) = &mut self.tracked else { return };
        let writer = tracked.writer;
        // A prefix that a transaction adds later does not cover this write.
        let settings = tracked.clients.iter().filter_map(|&(_, id)| self.clients[id].tracking.as_ref());
        if settings.flat_map(|own| &own.prefixes).any(|prefix| key.starts_with(prefix)) {
            // Redis broadcasts what a script writes even to its caller, whatever NOLOOP says.
            tracked.changed.insert(key.into(), writer.filter(|_| !tracked.in_script));
        }
        self.invalidate_readers(key, writer);
    }

    /// A reader is invalidated once, and then not until it has read the key again.
    fn invalidate_readers(&mut self, key: &[u8], writer: Option<ClientId>) {
        let readers = self.tracked.as_mut().and_then(|tracked| tracked.readers.swap_remove(key));
        for (serial, id) in readers.unwrap_or_default() {
            let client = self.clients.get_mut(id).filter(|client| client.serial == serial);
            let expected =
                |own: &Tracking| own.mode != Mode::Broadcast && !(own.no_loop && writer == Some(id));
            if client.and_then(|client| client.tracking.as_deref()).is_some_and(expected) {
                self.send_invalidation(id, Some(&[key]));
            }
        }
    }

    /// Tells every tracking client to drop all that it holds.
    pub(crate) fn invalidate_all(&mut self) {
        let Some(tracked) = &mut self.tracked else { return };
        tracked.readers = Table::default();
        let mut ids: Vec<_> = tracked.clients.iter().map(|&(_, id)| id).collect();
        // The caller is invalidated last, which shows when clients redirect to the same connection.
        ids.sort_by_key(|&id| tracked.writer == Some(id));
        for id in ids {
            self.send_invalidation(id, None);
        }
        self.tracked.take_if(|tracked| tracked.clients.is_empty());
    }

    /// To be called once a command is over, or time has passed.
    #[inline]
    pub(super) fn flush_invalidations(&mut self) {
        if self.tracked.is_some() && self.running_script.is_none() {
            self.broadcast();
            self.limit_tracked_keys();
        }
    }

    /// Sends one message for each prefix that a changed key has.
    #[cold]
    fn broadcast(&mut self) {
        let Some(tracked) = self.tracked.as_mut().filter(|tracked| !tracked.changed.is_empty()) else {
            return;
        };
        let (changed, mut listeners) = (std::mem::take(&mut tracked.changed), Vec::new());
        for &(_, id) in &tracked.clients {
            let Some(own) = &self.clients[id].tracking else { continue };
            listeners.extend(own.prefixes.iter().map(|prefix| (prefix.clone(), id, own.no_loop)));
        }
        listeners.sort();
        for (prefix, id, no_loop) in listeners {
            let heard = changed.iter().filter(|(_, writer)| !no_loop || **writer != Some(id));
            let keys: Vec<_> = heard.map(|(key, _)| &**key).filter(|key| key.starts_with(&prefix)).collect();
            if !keys.is_empty() {
                self.send_invalidation(id, Some(&keys));
            }
        }
    }

    /// Past `tracking-table-max-keys`, readers are told to drop keys that have not changed.
    #[cold]
    fn limit_tracked_keys(&mut self) {
        while let Some(tracked) = &self.tracked
            && (1..tracked.readers.len()).contains(&self.config.max_tracked_keys)
        {
            let key = tracked.readers.get_index(self.random.below(tracked.readers.len())).0.clone();
            self.invalidate_readers(&key, None);
        }
    }

    /// `None` stands for every key. RESP2 has no pushes, so there it takes a redirect to a subscriber.
    fn send_invalidation(&mut self, id: ClientId, keys: Option<&[&[u8]]>) {
        let Some(redirect) = self.clients[id].tracking.as_ref().map(|own| own.redirect) else { return };
        let Some(target) = redirect.map_or(Some(id), |serial| self.clients.find_by_serial(serial)) else {
            return self.report_broken_redirect(id);
        };
        let mut payload = Reply { resp3: self.clients[id].out.resp3, ..Reply::default() };
        match keys {
            Some(keys) => payload.bulks(keys),
            None => payload.null(),
        }
        let head: &[&str] = match &self.clients[target] {
            client if client.out.resp3 => &["invalidate"],
            client if redirect.is_some() && client.subscriptions.is_some() => {
                &["message", "__redis__:invalidate"]
            }
            _ => return,
        };
        self.deliver(target, |out| {
            out.push(head.len() + 1);
            head.iter().for_each(|token| out.bulk(token));
            out.raw(&payload.bytes);
        });
    }

    fn report_broken_redirect(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        let Some(own) = &mut client.tracking else { return };
        own.redirect_broken = true;
        if let Some(serial) = own.redirect.filter(|_| client.out.resp3) {
            self.deliver(id, |out| {
                out.push(2);
                out.bulk("tracking-redir-broken");
                out.int(serial as i64);
            });
        }
    }
}
