//! The state of each connection.

use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use super::blocking::BlockedCommand;
use super::output_queue::{OutputQueue, SharedString};
use super::pubsub::Subscriptions;
use super::tracking::Tracking;
use crate::acl::DEFAULT_USER;
use crate::blob::Blob;
use crate::command::Command;
use crate::reply::Reply;

/// Names a connected client of an [`Engine`](super::Engine).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(u32);

impl ClientId {
    /// A small number, unique among the connected clients, for a driver to index its own table by.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a client connects from, as CLIENT LIST shows it. The default suits a client with no socket.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub(crate) address: Box<str>,
    pub(crate) local_address: Box<str>,
    pub(crate) descriptor: i32,
    pub(crate) unix: bool,
    /// It connects from another host.
    pub(crate) is_remote: bool,
    /// The embedding program's own client: unlisted, and exempt from passwords and faults.
    pub(crate) internal: bool,
}

impl Peer {
    /// A client at `remote` that connected to `local`.
    pub fn tcp(remote: SocketAddr, local: SocketAddr) -> Self {
        Peer {
            address: remote.to_string().into(),
            local_address: local.to_string().into(),
            is_remote: !remote.ip().to_canonical().is_loopback(),
            ..Peer::default()
        }
    }

    pub(super) fn has_socket(&self) -> bool {
        self.descriptor > 0
    }
}

/// How a client's next reply is handled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum Replies {
    #[default]
    On,
    Off,
    /// CLIENT REPLY SKIP was just sent; the command after it goes unanswered.
    SkipNext,
    Skip,
    /// The reply is sent and the connection closed.
    Last,
    /// The connection closes in place of the reply.
    Lost,
}

#[derive(Clone, Default)]
pub struct Transaction {
    pub queue: Vec<(&'static Command, Vec<Blob>)>,
    /// The size of `queue`, for the query buffer limit.
    pub byte_count: usize,
    /// A command was refused while queueing.
    pub has_queue_error: bool,
}

/// The values of CLIENT SETNAME, CLIENT SETINFO and AUTH.
#[derive(Clone, Default)]
pub struct ClientMetadata {
    pub name: Blob,
    /// `None` for the default user.
    pub username: Option<Blob>,
    pub library: Blob,
    pub library_version: Blob,
}

#[derive(Clone, Default)]
pub struct Client {
    /// The number that CLIENT ID reports.
    pub serial: u64,
    pub peer: Peer,
    pub metadata: Option<Box<ClientMetadata>>,
    pub db: usize,
    pub out: Reply,
    /// Output older than `out`. Absent when there is none.
    pub output_queue: Option<Box<OutputQueue>>,
    /// The string that follows `out` once the running command ends.
    pub shared_payload: Option<SharedString>,
    pub over_soft_limit_since: Option<u64>,
    pub replies: Replies,
    pub authenticated: bool,
    pub closed: bool,
    pub woken: bool,
    pub monitoring: bool,
    pub no_touch: bool,
    pub no_evict: bool,
    pub node_state: crate::deployment::node::ClientState,
    pub blocked_command: Option<Box<BlockedCommand>>,
    pub transaction: Option<Box<Transaction>>,
    pub watching: Vec<(usize, Blob)>,
    pub is_watch_invalidated: bool,
    /// Absent when there are none.
    pub subscriptions: Option<Box<Subscriptions>>,
    pub tracking: Option<Box<Tracking>>,
    pub created: u64,
    pub last_active: u64,
    pub last_command: Option<&'static Command>,
    pub commands: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Client {
    pub fn name(&self) -> &[u8] {
        self.metadata.as_ref().map_or(b"", |metadata| &metadata.name)
    }

    pub fn get_username(&self) -> &[u8] {
        self.metadata.as_ref().and_then(|metadata| metadata.username.as_deref()).unwrap_or(DEFAULT_USER)
    }

    pub fn set_username(&mut self, username: &[u8]) {
        if self.get_username() != username {
            self.metadata.get_or_insert_default().username = Some(username.into());
        }
    }

    /// Where its invalidations go, as Redis reports it: -1 for nowhere, and 0 for the client itself.
    pub fn redirect(&self) -> i64 {
        self.tracking.as_ref().map_or(-1, |own| own.redirect.unwrap_or(0) as i64)
    }

    /// Ends the connection once the running command is answered.
    pub fn close_after_reply(&mut self) {
        self.replies =
            if matches!(self.replies, Replies::On | Replies::Last) { Replies::Last } else { Replies::Lost };
    }
}

#[derive(Clone, Default)]
pub struct Clients {
    slots: Vec<Option<Client>>,
    free: Vec<ClientId>,
    last_serial: u64,
    listed: usize,
}

impl Clients {
    pub fn add(&mut self, peer: Peer, authenticated: bool, now: u64) -> ClientId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            ClientId(self.slots.len() as u32 - 1)
        });
        let mut client = Client { peer, authenticated, created: now, last_active: now, ..Client::default() };
        if !client.peer.internal {
            self.listed += 1;
            self.last_serial += 1;
            client.serial = self.last_serial;
        }
        self.slots[id.index()] = Some(client);
        id
    }

    pub fn remove(&mut self, id: ClientId) {
        self.listed -= usize::from(!self[id].peer.internal);
        self.slots[id.index()] = None;
        self.free.push(id);
    }

    pub fn get(&self, id: ClientId) -> Option<&Client> {
        self.slots[id.index()].as_ref()
    }

    pub fn get_mut(&mut self, id: ClientId) -> Option<&mut Client> {
        self.slots[id.index()].as_mut()
    }

    /// How many connections there are, not counting the embedding program's.
    pub fn len(&self) -> usize {
        self.listed
    }

    /// The open connections, without the embedding program's.
    pub fn iter(&self) -> impl Iterator<Item = (ClientId, &Client)> {
        self.iter_all().filter(|(_, client)| !client.peer.internal && !client.closed)
    }

    pub fn iter_all(&self) -> impl Iterator<Item = (ClientId, &Client)> {
        self.slots.iter().zip(0..).filter_map(|(slot, index)| Some((ClientId(index), slot.as_ref()?)))
    }

    pub fn find_by_serial(&self, serial: u64) -> Option<ClientId> {
        self.iter().find(|(_, client)| client.serial == serial).map(|(id, _)| id)
    }

    pub fn filter_ids(&self, predicate: impl Fn(&Client) -> bool) -> Vec<ClientId> {
        self.iter().filter(|(_, client)| predicate(client)).map(|(id, _)| id).collect()
    }
}

impl Index<ClientId> for Clients {
    type Output = Client;

    #[inline]
    fn index(&self, id: ClientId) -> &Client {
        self.slots[id.index()].as_ref().expect("the client is connected")
    }
}

impl IndexMut<ClientId> for Clients {
    #[inline]
    fn index_mut(&mut self, id: ClientId) -> &mut Client {
        self.slots[id.index()].as_mut().expect("the client is connected")
    }
}
