//! Rules that are a closure over the workers' notes and the stored data.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use super::{Event, Referee, Scene, Violation};
use crate::runtime::{Arg, Value};
use crate::sql::{Row, Table};

/// One call of [`Io::note`](crate::Io::note). Its time is the field `at_ms`, of [`NoteTime`].
#[derive(Clone, Copy, Debug, Eq)]
pub struct Note {
    /// The name that the worker gave.
    pub name: &'static str,
    /// The value that the worker gave.
    pub value: i64,
    time: NoteTime,
}

/// The time of a [`Note`]. It is behind `Deref`, so that a proof detects a rule that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoteTime {
    /// Milliseconds since the run began.
    pub at_ms: u64,
}

thread_local! {
    static HAS_READ_NOTE_TIME: Cell<bool> = const { Cell::new(false) };
}

impl Deref for Note {
    type Target = NoteTime;

    fn deref(&self) -> &NoteTime {
        HAS_READ_NOTE_TIME.set(true);
        &self.time
    }
}

impl PartialEq for Note {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.value) == (other.name, other.value) && self.at_ms == other.at_ms
    }
}

/// What an invariant can read.
pub struct Facts<'a, 'b> {
    notes: &'a [Note],
    scene: &'a mut Scene<'b>,
}

impl<'a> Facts<'a, '_> {
    /// The notes with this name, oldest first.
    pub fn notes(&self, name: &str) -> Vec<&'a Note> {
        self.notes.iter().filter(|note| note.name == name).collect()
    }

    /// The reply to a Redis command that only reads.
    pub fn redis(&mut self, command: &[&dyn Arg]) -> Value {
        self.scene.redis(command)
    }

    /// A committed row.
    pub fn row(&mut self, table: &Table, id: i64) -> Option<Row> {
        self.scene.database().row(table, id)
    }
}

/// When a rule must be true.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum When {
    Always,
    Eventually,
    Reachable,
}

#[derive(Clone)]
pub(crate) struct Rule {
    name: &'static str,
    when: When,
    holds: Arc<dyn Fn(&mut Facts) -> bool + Send + Sync>,
    notes: Vec<Note>,
    is_pending: bool,
}

impl Rule {
    pub fn new(
        name: &'static str,
        when: When,
        holds: impl Fn(&mut Facts) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { name, when, holds: Arc::new(holds), notes: Vec::new(), is_pending: false }
    }
}

impl Hash for Rule {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.is_pending, self.notes.len()).hash(hasher);
        self.notes.iter().for_each(|note| (note.name, note.value, note.time.at_ms).hash(hasher));
    }
}

impl Referee for Rule {
    fn observe(&mut self, event: Event, scene: &mut Scene) {
        match event {
            Event::Note(name, value) => {
                let at_ms = if scene.observations.omits_note_times { 0 } else { scene.now };
                self.notes.push(Note { name, value, time: NoteTime { at_ms } });
            }
            Event::JobBegan(_) | Event::JobEnded(_) => return,
            _ => {}
        }
        let holds = (self.holds)(&mut Facts { notes: &self.notes, scene });
        scene.observations.has_read_note_times |= HAS_READ_NOTE_TIME.take();
        match self.when {
            When::Always if !holds => scene.violated(self.name, || "this is no longer true".into()),
            When::Reachable if holds => scene.mark_reached(self.name),
            When::Always | When::Reachable => {}
            When::Eventually => self.is_pending = !holds,
        }
    }

    fn has_pending_work(&self) -> bool {
        self.is_pending
    }

    fn get_liveness_violation(&self) -> Violation {
        Violation { kind: self.name, detail: "this is still not true when the run ends".into() }
    }
}
