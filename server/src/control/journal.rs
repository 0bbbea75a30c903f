//! The journal: who sent what, when, and with which reply.

use std::collections::VecDeque;
use std::ops::Range;

use crate::blob::{self, Blob};
use crate::command::Command;
use crate::command::flags::CONTROL;
use crate::engine::client::Replies;
use crate::engine::{Caller, ClientId, Engine};
use crate::limits::{MAX_JOURNAL_BYTES, MAX_JOURNAL_ENTRIES};
use crate::reply::Reply;
use crate::value::Value;
use crate::{redact_args, redact_reply};

#[derive(Clone)]
struct Entry {
    time: u64,
    client: u64,
    name: Blob,
    db: usize,
    caller: Caller,
    args: Vec<Blob>,
    /// RESP as the client would get it; empty while there is none.
    reply: Vec<u8>,
    /// The connection was closed in place of the reply.
    lost: bool,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.args.iter().map(|arg| arg.len() + size_of::<Blob>()).sum::<usize>() + self.reply.len()
    }
}

#[derive(Clone, Default)]
pub struct Journal {
    /// It records from the server's start. START, STOP and RESET then only move `window`.
    is_retained: bool,
    /// The numbers of the entries that READ shows. The end is `u64::MAX` between START and STOP.
    window: Range<u64>,
    entries: VecDeque<Entry>,
    /// The number of the first entry kept. Numbers are never reused, since a blocked command holds on to one.
    first: u64,
    bytes: usize,
}

impl Journal {
    pub fn new_retained() -> Self {
        Journal { is_retained: true, ..Journal::default() }
    }

    /// What remains after DOUBLE RESET.
    pub fn into_retained(self) -> Option<Self> {
        self.is_retained.then_some(Journal { window: 0..0, ..self })
    }

    fn get_next_number(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    /// Empties the window, and records from here on.
    pub fn start(&mut self) {
        if !self.is_retained {
            *self = Journal { first: self.get_next_number(), ..Journal::default() };
        }
        self.window = self.get_next_number()..u64::MAX;
    }

    pub fn stop(&mut self) {
        self.window.end = self.window.end.min(self.get_next_number());
    }

    fn trim(&mut self) {
        while (self.entries.len() > MAX_JOURNAL_ENTRIES || self.bytes > MAX_JOURNAL_BYTES)
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= oldest.bytes();
            self.first += 1;
        }
    }

    pub fn write_window(&self, out: &mut Reply) {
        self.write_range(self.window.start..self.window.end.min(self.get_next_number()), out);
    }

    /// Writes the last `count` entries that were recorded, inside the window or not.
    pub fn write_tail(&self, count: usize, out: &mut Reply) {
        let (start, end) = (if self.is_retained { 0 } else { self.window.start }, self.get_next_number());
        self.write_range(end.saturating_sub(count as u64).max(start)..end, out);
    }

    fn write_range(&self, numbers: Range<u64>, out: &mut Reply) {
        let [start, end] =
            [numbers.start, numbers.end].map(|number| number.saturating_sub(self.first) as usize);
        out.map(2);
        out.bulk("dropped");
        out.count((numbers.end - numbers.start) as usize - (end - start));
        out.bulk("entries");
        out.array(end - start);
        for entry in self.entries.range(start..end) {
            out.map(8);
            for (field, number) in [("time", entry.time), ("client", entry.client), ("db", entry.db as u64)] {
                out.bulk(field);
                out.int(number as i64);
            }
            out.bulk("name");
            out.bulk(&entry.name);
            out.bulk("via");
            out.bulk(match entry.caller {
                Caller::Client | Caller::Retry => "client",
                Caller::Transaction => "transaction",
                Caller::Script => "script",
            });
            out.bulk("command");
            out.bulks(&entry.args);
            out.bulk("reply");
            out.bulk_or_null(Value::decode(&entry.reply).map(|(mut reply, _)| {
                blob::with_borrowed_args(&entry.args, |args| redact_reply(args, &mut reply));
                reply.to_string()
            }));
            out.bulk("lost");
            out.flag(entry.lost);
        }
    }
}

impl Engine {
    /// Returns the entry's number, if the command is recorded.
    pub(crate) fn journal_command(
        &mut self,
        id: ClientId,
        db: usize,
        caller: Caller,
        command: Option<&Command>,
        args: &[&[u8]],
    ) -> Option<u64> {
        let journal = &mut self.controls.as_mut()?.journal;
        let client = &self.clients[id];
        let is_recording = journal.is_retained || journal.window.end == u64::MAX;
        if !is_recording || command.is_some_and(|command| command.has(CONTROL)) || client.peer.internal {
            return None;
        }
        let entry = Entry {
            time: self.clock.now,
            client: client.serial,
            name: client.name().into(),
            db,
            caller,
            args: blob::copy_args(&redact_args(args)),
            reply: Vec::new(),
            lost: client.replies == Replies::Lost && caller == Caller::Client,
        };
        let number = journal.get_next_number();
        journal.bytes += entry.bytes();
        journal.entries.push_back(entry);
        journal.trim();
        Some(number)
    }

    #[inline]
    pub(crate) fn journal_reply(&mut self, number: Option<u64>, reply: &[u8]) {
        if let (Some(number), Some(controls)) = (number, &mut self.controls)
            && let journal = &mut controls.journal
            && let Some(entry) =
                number.checked_sub(journal.first).and_then(|index| journal.entries.get_mut(index as usize))
        {
            entry.reply = reply.to_vec();
            journal.bytes += reply.len();
            journal.trim();
        }
    }

    /// Records a command that was refused or dropped.
    pub(crate) fn journal_rejected(
        &mut self,
        id: ClientId,
        command: Option<&Command>,
        args: &[&[u8]],
        reply: &[u8],
    ) {
        let number = self.journal_command(id, self.clients[id].db, Caller::Client, command, args);
        self.journal_reply(number, reply);
    }
}
