//! The database as a part of a state.

use std::hash::Hasher;

use super::space::{Explorer, Space, cached};
use super::state::State;
use super::store::Id;
use crate::runtime::{Payload, Response, Transcript};
use crate::sql::{Access, Change, Database, Rows, SqlError, Statement};

pub(super) struct DatabasePart {
    pub database: Database,
    pub rows_hash: u64,
    /// For each slot. It is 0 for an unused session.
    pub session_hashes: Box<[u64]>,
    /// One bit for each slot that waits for a row.
    pub waiting_slots: u32,
    /// One bit for each slot that is idle in a transaction.
    pub idle_slots: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum DatabaseInput {
    /// A statement that asks for old rows misses the `young_row_count` newest.
    Send {
        slot: u8,
        payload: Id<Payload>,
        young_row_count: u8,
    },
    Disconnect(u8),
    TimeOut(u8),
    AbortIdle(u8),
    SwapSessions(u8, u8),
}

#[derive(Clone, Copy)]
pub(super) struct DatabaseEffect {
    pub part: Id<DatabasePart>,
    /// `None` if the statement waits.
    pub response: Option<Id<Response>>,
    pub commit: Option<Id<Vec<Change>>>,
    /// The slot that holds the row for which it waits.
    pub blocker: Option<u8>,
    /// How many of the rows that it found could have been too young.
    pub aged_row_count: u8,
    /// Whether no other session could have affected the statement, or can tell that it ran.
    pub is_private: bool,
}

impl Space<'_> {
    pub fn intern_database(&self, mut database: Database) -> Id<DatabasePart> {
        database.woken.clear();
        let hash = |serialize: &dyn Fn(&mut Transcript)| {
            let mut out = Transcript::default();
            serialize(&mut out);
            out.finish()
        };
        let hash_session = |slot| hash(&|out| database.hash_session(slot, out));
        let rows_hash = hash(&|out| database.hash_rows(self.precision.has_row_ages, out));
        let unused_hash = hash_session(usize::MAX);
        let session_hashes: Box<[u64]> =
            (0..self.count_slots()).map(|slot| hash_session(slot) ^ unused_hash).collect();
        self.databases.intern(&Transcript::of((rows_hash, &session_hashes)).0, || {
            let collect_slots = |predicate: fn(&Database, usize) -> bool| {
                (0..self.count_slots())
                    .fold(0, |bits, slot| bits | u32::from(predicate(&database, slot)) << slot)
            };
            let waiting_slots = collect_slots(Database::is_waiting);
            let idle_slots = collect_slots(Database::is_idle_in_transaction);
            let heap_bytes = database.bytes() + size_of_val(&*session_hashes);
            // A clone has no spare capacity.
            (
                DatabasePart {
                    database: database.clone(),
                    rows_hash,
                    session_hashes,
                    waiting_slots,
                    idle_slots,
                },
                heap_bytes,
            )
        })
    }

    fn compute_database_effect(&self, part: Id<DatabasePart>, input: DatabaseInput) -> DatabaseEffect {
        let mut database = self.databases[part].database.clone();
        let mut effect = DatabaseEffect {
            part,
            response: None,
            commit: None,
            blocker: None,
            aged_row_count: 0,
            is_private: false,
        };
        match input {
            DatabaseInput::Disconnect(slot) => database.disconnect(slot.into()),
            DatabaseInput::TimeOut(slot) => database.time_out(slot.into()),
            DatabaseInput::AbortIdle(slot) => database.abort(slot.into(), Some(SqlError::Gone)),
            DatabaseInput::SwapSessions(first, second) => database.swap_sessions(first.into(), second.into()),
            DatabaseInput::Send { slot, payload, young_row_count } => {
                let Payload::Statement(statement) = &self.payloads[payload] else {
                    unreachable!("a SQL request has a statement")
                };
                self.execute_statement(&mut database, slot.into(), statement, young_row_count, &mut effect);
            }
        }
        DatabaseEffect { part: self.intern_database(database), ..effect }
    }

    fn execute_statement(
        &self,
        database: &mut Database,
        slot: usize,
        statement: &Statement,
        young_row_count: u8,
        effect: &mut DatabaseEffect,
    ) {
        let row = statement.locked_row();
        let is_uncontended = row.is_some_and(|row| !self.precision.contended_rows.contains(&row));
        effect.is_private = database.is_private(slot, statement, is_uncontended);
        row.into_iter()
            .for_each(|row| self.analyze_lock_order(&Vec::from_iter(database.list_locked_rows(slot)), row));
        let mut result = database.execute(slot, statement);
        effect.blocker = database.blocker(slot).map(|blocker| blocker as u8);
        if !database.contended_rows.is_empty() && self.reductions.partial_order {
            self.require(|precision| precision.contended_rows.extend(&database.contended_rows));
        }
        // With gap locks, shared locks or a scan, waiting is not the same as asking later.
        let has_complex_locks = match statement {
            Statement::Row(_, _, Access::Delete | Access::LockWith(_)) | Statement::LockFirst(..) => true,
            Statement::Row(table, id, Access::Lock | Access::Update(_)) => database.row(table, *id).is_none(),
            Statement::Row(_, _, Access::Insert(_)) => database.is_in_transaction(slot),
            _ => false,
        };
        self.require(|precision| precision.has_all_waits |= has_complex_locks);
        if let (Statement::Find(table, _, 1..), Some(Ok(Rows::Ids(ids)))) = (statement, &mut result) {
            self.require(|precision| precision.has_row_ages = true);
            effect.aged_row_count = ids.len().try_into().unwrap_or_else(|_| {
                self.report_needs_clock("the ages of more than 255 rows");
                0
            });
            ids.sort_by_key(|&id| database.created(table, id));
            ids.truncate(ids.len() - usize::from(young_row_count));
            ids.sort_unstable();
        }
        effect.response = result.map(|result| {
            self.intern_response(result.map_or_else(|error| Response::Failed(error.into()), Response::Sql))
        });
        let changes = std::mem::take(&mut database.changes);
        if !changes.is_empty() {
            let key = Transcript::of(&changes);
            effect.commit = Some(self.commits.intern(&key.0, || (changes, key.0.len())));
        }
    }
}

impl<'a> Explorer<'a> {
    #[inline]
    pub fn get_database(&self, state: &State) -> &'a DatabasePart {
        &self.space.databases[state.shared.database]
    }

    #[inline]
    pub fn get_database_effect(&mut self, part: Id<DatabasePart>, input: DatabaseInput) -> DatabaseEffect {
        cached!(self.databases[(part, input)] = self.space.compute_database_effect(part, input))
    }

    #[inline]
    pub fn change_database(&mut self, state: &mut State, input: DatabaseInput) {
        state.shared.database = self.get_database_effect(state.shared.database, input).part;
    }

    /// The effect of the slot's statement, if it finds every row that it asks for.
    #[inline]
    pub fn preview_statement(&mut self, state: &State, slot: usize) -> DatabaseEffect {
        let payload = self.get_node(state, slot).payload;
        self.get_database_effect(
            state.shared.database,
            DatabaseInput::Send { slot: slot as u8, payload, young_row_count: 0 },
        )
    }

    #[inline]
    pub fn is_waiting_for_row(&self, state: &State, slot: usize) -> bool {
        self.get_database(state).waiting_slots >> slot & 1 == 1
    }

    #[inline]
    pub fn has_database_session(&self, state: &State, slot: usize) -> bool {
        self.get_database(state).session_hashes[slot] != 0
    }
}
