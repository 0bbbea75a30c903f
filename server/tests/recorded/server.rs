//! A server under comparison: the engine here, and real Redis in the interoperability tests.

use std::collections::BTreeMap;

use redouble_server::{ClientId, Engine, Peer};

use super::frame::Frame;

/// Both servers' clocks stand still, and start at this Unix time in milliseconds.
pub const START_MS: u64 = 1_893_456_000_000;

/// All that a step made the server send, with the connection that each frame went to.
pub type Frames = Vec<(usize, Frame)>;

/// Connections are numbered, and opened on first use.
pub trait Server {
    fn send(&mut self, connection: usize, args: &[&[u8]]) -> Frames;
    fn disconnect(&mut self, connection: usize) -> Frames;
    fn advance(&mut self, millis: u64) -> Frames;
    fn connections(&self) -> Vec<usize>;
    /// Puts the clock back to the start.
    fn rewind(&mut self);

    /// Drops all connections, data, scripts and functions.
    fn reset(&mut self) {
        self.connections().into_iter().for_each(|connection| drop(self.disconnect(connection)));
        for command in [
            "CLIENT UNPAUSE",
            "FLUSHALL",
            "SCRIPT FLUSH",
            "FUNCTION FLUSH",
            "CONFIG SET notify-keyspace-events ",
        ] {
            let args: Vec<&[u8]> = command.split(' ').map(str::as_bytes).collect();
            assert_eq!(self.send(0, &args), [(0, Frame::Line(b'+', b"OK".into()))], "{command}");
        }
        self.send(0, &[b"ACL", b"DELUSER", b"u"]);
        self.send(0, &[b"ACL", b"LOG", b"RESET"]);
        self.rewind();
    }
}

pub struct Double {
    pub engine: Engine,
    clients: BTreeMap<usize, ClientId>,
}

impl Double {
    pub fn new() -> Self {
        let mut engine = Engine::new(0);
        engine.set_time(START_MS);
        Double { engine, clients: BTreeMap::new() }
    }

    /// Whether the connection is inside MULTI, or watches keys.
    #[allow(dead_code, reason = "only the comparison with Redis asks")]
    pub fn has_session(&self, connection: usize) -> bool {
        self.clients.get(&connection).is_some_and(|&client| self.engine.has_session(client))
    }

    pub fn is_blocked(&self, connection: usize) -> bool {
        self.clients.get(&connection).is_some_and(|&id| self.engine.is_blocked(id))
    }

    fn read_frames(&mut self) -> Frames {
        let mut frames = Frames::new();
        while self.engine.next_woken().is_some() {}
        self.clients.retain(|&connection, &mut id| {
            frames.extend(Frame::drain(self.engine.output(id)).into_iter().map(|frame| (connection, frame)));
            assert!(self.engine.output(id).is_empty(), "the engine wrote part of a reply");
            let closed = self.engine.is_closed(id);
            if closed {
                frames.push((connection, Frame::Closed));
                self.engine.disconnect(id);
            }
            !closed
        });
        frames
    }
}

impl Server for Double {
    fn send(&mut self, connection: usize, args: &[&[u8]]) -> Frames {
        assert!(!self.is_blocked(connection), "connection {connection} still waits for a reply");
        let id = *self.clients.entry(connection).or_insert_with(|| self.engine.connect(Peer::default()));
        self.engine.execute(id, args);
        self.read_frames()
    }

    fn disconnect(&mut self, connection: usize) -> Frames {
        if let Some(id) = self.clients.remove(&connection) {
            self.engine.disconnect(id);
        }
        self.read_frames()
    }

    fn advance(&mut self, millis: u64) -> Frames {
        self.engine.set_time(self.engine.now() + millis);
        self.read_frames()
    }

    fn rewind(&mut self) {
        self.engine.set_time(START_MS);
    }

    fn connections(&self) -> Vec<usize> {
        self.clients.keys().copied().collect()
    }
}
