//! Runs the commands that the embedding program sends through its handle.

use std::sync::Arc;

use super::IoDriver;
use super::mailbox::{Mailbox, ReplySlot};
use crate::blob::{self, Blob};
use crate::engine::{ClientId, Engine, Peer};

/// Commands go in, and RESP replies come out.
pub type Requests = Arc<Mailbox<Vec<Blob>, Vec<u8>>>;

pub struct HandleClients {
    pub requests: Requests,
    /// The handle's client, which keeps its SELECT or MULTI. A call made while it is in use gets another.
    idle: Option<ClientId>,
    waiting: Vec<(ClientId, ReplySlot<Vec<u8>>)>,
}

impl HandleClients {
    pub fn new(requests: Requests) -> Self {
        HandleClients { requests, idle: None, waiting: Vec::new() }
    }
}

impl IoDriver {
    pub(super) fn serve_handle_requests(&mut self, engine: &mut Engine) {
        while let Some((args, slot)) = self.handle_clients.requests.take(&self.maintenance_task) {
            let id = self.handle_clients.idle.take();
            let id = id.unwrap_or_else(|| engine.connect(Peer { internal: true, ..Peer::default() }));
            super::process::update_clock(engine);
            engine.output(id).clear();
            blob::with_borrowed_args(&args, |args| self.execute(engine, id, args));
            self.handle_clients.waiting.push((id, slot));
            self.send_replies(engine);
            self.resume_deferred(engine);
        }
        self.send_replies(engine);
        if self.handle_clients.requests.is_closed() {
            engine.shut_down();
        }
    }

    fn send_replies(&mut self, engine: &mut Engine) {
        let HandleClients { idle, waiting, .. } = &mut self.handle_clients;
        let answered: Vec<_> = waiting.extract_if(.., |(id, _)| !engine.is_blocked(*id)).collect();
        for (id, slot) in answered {
            slot.send(std::mem::take(engine.output(id)));
            let spare = if engine.is_closed(id) { Some(id) } else { idle.replace(id) };
            spare.into_iter().for_each(|spare| engine.disconnect(spare));
        }
    }
}
