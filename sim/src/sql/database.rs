//! A model of InnoDB: rows, their versions, and transactions.

use std::hash::{Hash, Hasher};

use super::execution::{Interruption, ScanProgress};
use super::locks::{Lock, SlotLocks};
use super::{Access, Filter, Row, Rows, SqlError, Statement, Table};

/// A committed write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    /// The table written to.
    pub table: &'static Table,
    /// The row's id.
    pub id: i64,
    /// The row before the transaction, if it existed.
    pub old: Option<Row>,
    /// The row after it.
    pub new: Option<Row>,
}

/// A row's table and id.
pub(super) type RowKey = (usize, i64);

/// The slot with this id holds the locks on the gap after a table's last row.
pub(super) const SUPREMUM_ID: i64 = i64::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Isolation {
    #[default]
    RepeatableRead,
    ReadCommitted,
}

/// The versions and locks of one id. It stays when its row is deleted, for older snapshots.
#[derive(Clone, Debug, Default)]
pub(super) struct Slot {
    id: i64,
    created: u64,
    committed: Version,
    /// What the exclusive lock's holder has written.
    uncommitted_row: Option<Option<Row>>,
    pub locks: SlotLocks,
}

impl Slot {
    /// Whether the index has a record here, committed or not. A committed deletion is purged at once.
    #[inline]
    fn is_record(&self) -> bool {
        self.committed.row.is_some() || self.locks.exclusive_holder.is_some()
    }

    #[inline]
    pub fn get_latest_row(&self) -> Option<Row> {
        self.uncommitted_row.unwrap_or(self.committed.row)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Version {
    row: Option<Row>,
    commit: u64,
    /// The index in `Database::undo` of the version before. Only an older snapshot may follow it.
    previous: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Session {
    pub in_transaction: bool,
    pub isolation: Isolation,
    /// The last commit that plain reads see. At REPEATABLE READ, the first of them fixes it.
    snapshot: Option<u64>,
    pub write_count: usize,
    /// The slots at which it holds a lock, in order of acquisition.
    pub locked_slots: Vec<RowKey>,
    pub awaited_lock: Option<(RowKey, Lock)>,
    pub scan_progress: Option<Box<ScanProgress>>,
    /// An error that its next statement gets.
    pub pending_error: Option<SqlError>,
}

/// Tables, and the sessions that use them. Sessions are numbered from 0 and exist once they are used.
#[derive(Clone, Debug, Default)]
pub struct Database {
    /// Each table's rows, in the order of their ids.
    tables: Vec<(&'static Table, Vec<Slot>)>,
    pub(super) sessions: Vec<Session>,
    /// Milliseconds since the run began. With no clock, every row is as old as a statement asks.
    pub(crate) now: Option<u64>,
    commit_count: u64,
    snapshot_count: usize,
    undo: Vec<Version>,
    /// For replaying version 1 traces: every lock is an exclusive row lock, and every matched row counts as changed.
    pub(crate) has_legacy_locks: bool,
    pub(super) gap_lock_count: usize,
    /// Waiting sessions whose edge in the wait-for graph is new. Empty between calls.
    pub(super) deadlock_candidates: Vec<usize>,
    /// The table name and id of each slot at which the last statement met other locks, whether or not it waited.
    pub(crate) contended_rows: Vec<(&'static str, i64)>,
    pub(crate) woken: Vec<usize>,
    pub(crate) changes: Vec<Change>,
}

impl Database {
    /// Adds an empty table, unless it exists.
    pub fn create(&mut self, table: &'static Table) {
        if self.find_table(table).is_none() {
            self.tables.push((table, Vec::new()));
        }
    }

    /// Puts a committed row in place, creating its table if need be. This is for setting up.
    pub fn put(&mut self, table: &'static Table, id: i64, values: &[i64]) {
        self.create(table);
        let key = (self.find_table(table).expect("the table was just created"), id);
        self.get_or_create_slot(key).committed.row = Some(Row::of(values));
    }

    /// A row as last committed.
    pub fn row(&self, table: &Table, id: i64) -> Option<Row> {
        self.get_slot((self.find_table(table)?, id))?.committed.row
    }

    /// Runs a statement. `None` means that it waits for a lock: send it again once [`Self::is_waiting`]
    /// is false, or end the wait with [`Self::time_out`].
    pub fn execute(&mut self, session: usize, statement: &Statement) -> Option<Result<Rows, SqlError>> {
        if self.sessions.len() <= session {
            self.sessions.resize_with(session + 1, Session::default);
        }
        self.changes.clear();
        self.contended_rows.clear();
        while !self.is_waiting(session) {
            let pending_error = self.sessions[session].pending_error.take();
            let result = match pending_error.map_or_else(
                || self.run_statement(session, statement),
                |error| Err(Interruption::Failed(error)),
            ) {
                Ok(rows) => Ok(rows),
                Err(Interruption::Failed(error)) => Err(error),
                Err(Interruption::Waiting) => {
                    // Ending a deadlock can end this wait too, which the caller need not be told of.
                    self.resolve_deadlocks();
                    if !self.is_waiting(session) {
                        self.woken.retain(|&woken| woken != session);
                    }
                    continue;
                }
            };
            if !self.sessions[session].in_transaction {
                self.end_transaction(session, true);
            }
            self.resolve_deadlocks();
            return Some(result);
        }
        None
    }

    pub(super) fn read_visible_row(&mut self, session: usize, key: RowKey) -> Option<Row> {
        self.take_snapshot(session);
        self.get_visible_row(session, self.get_slot(key)?)
    }

    pub(super) fn find_visible_ids(
        &mut self,
        session: usize,
        table: usize,
        filter: Filter,
        min_age_seconds: u32,
    ) -> Vec<i64> {
        self.take_snapshot(session);
        let is_match = |slot: &&Slot| {
            self.now.is_none_or(|now| slot.created + u64::from(min_age_seconds) * 1000 <= now)
                && self.get_visible_row(session, slot).is_some_and(|row| filter.accepts(&row))
        };
        self.tables[table].1.iter().filter(is_match).map(|slot| slot.id).collect()
    }

    #[inline]
    pub(super) fn has_record(&self, key: RowKey) -> bool {
        self.get_slot(key).is_some_and(Slot::is_record)
    }

    pub(super) fn create_record(&mut self, key: RowKey) {
        self.get_or_create_slot(key).created =
            self.now.unwrap_or_else(|| self.get_latest_creation(key.0) + 1);
    }

    /// The first record after `key`, or else the table's supremum.
    pub(super) fn find_next_key(&mut self, key: RowKey) -> RowKey {
        let start = self.find_slot_index(key).map_or_else(|index| index, |index| index + 1);
        let next_id = self.tables[key.0].1[start..].iter().find(|slot| slot.is_record()).map(|slot| slot.id);
        (key.0, next_id.unwrap_or_else(|| self.get_or_create_slot((key.0, SUPREMUM_ID)).id))
    }

    /// The session must hold the row's exclusive lock. `None` deletes the row.
    #[inline]
    pub(super) fn write_row(&mut self, session: usize, key: RowKey, row: Option<Row>) {
        self.get_slot_mut(key).uncommitted_row = Some(row);
        self.sessions[session].write_count += 1;
    }

    pub(super) fn get_table_name(&self, key: RowKey) -> &'static str {
        self.tables[key.0].0.name
    }

    /// Whether the session's statement waits for a lock.
    pub fn is_waiting(&self, session: usize) -> bool {
        self.sessions.get(session).is_some_and(|session| session.awaited_lock.is_some())
    }

    /// Ends a wait: the statement, when sent again, fails with error 1205.
    pub fn time_out(&mut self, session: usize) {
        if self.is_waiting(session) {
            self.stop_waiting(session);
            self.sessions[session].scan_progress = None;
            self.sessions[session].pending_error = Some(SqlError::LockWaitTimeout);
            self.resolve_deadlocks();
        }
    }

    /// Drops the session's connection, which rolls its transaction back.
    pub fn disconnect(&mut self, session: usize) {
        if session < self.sessions.len() {
            self.abort(session, None);
        }
    }

    /// Rolls back, and leaves `error` for the session's next statement.
    pub(crate) fn abort(&mut self, session: usize, error: Option<SqlError>) {
        self.roll_back(session, error);
        self.resolve_deadlocks();
    }

    pub(super) fn roll_back(&mut self, session: usize, error: Option<SqlError>) {
        self.stop_waiting(session);
        self.end_transaction(session, false);
        self.sessions[session].pending_error = error;
    }

    /// Whether the session has a transaction open.
    pub fn is_in_transaction(&self, session: usize) -> bool {
        self.sessions.get(session).is_some_and(|session| session.in_transaction)
    }

    /// The table and id of each row or gap at which the session holds a lock.
    pub(crate) fn list_locked_rows(&self, session: usize) -> impl Iterator<Item = (&'static str, i64)> {
        let keys = self.sessions.get(session).into_iter().flat_map(|session| &session.locked_slots);
        keys.map(|&key| (self.get_table_name(key), key.1))
    }

    /// Exchanges the numbers of two sessions. Their transactions, locks and waits go with them.
    #[doc(hidden)]
    pub fn swap_sessions(&mut self, first: usize, second: usize) {
        self.sessions.resize_with(self.sessions.len().max(first.max(second) + 1), Session::default);
        self.sessions.swap(first, second);
        let renumber = |session: &mut usize| {
            if *session == first || *session == second {
                *session = first + second - *session;
            }
        };
        self.woken.iter_mut().for_each(renumber);
        for slot in self.tables.iter_mut().flat_map(|(_, slots)| slots) {
            slot.locks.for_each_session(renumber);
        }
    }

    /// Whether the session has a transaction open and no statement under way.
    pub(crate) fn is_idle_in_transaction(&self, session: usize) -> bool {
        self.sessions
            .get(session)
            .is_some_and(|session| session.in_transaction && session.awaited_lock.is_none())
    }

    /// Whether no other session can affect this statement, or tell that it has run.
    /// A row `is_quiet` if no session ever asks for it while another holds it.
    pub(crate) fn is_private(&self, session: usize, statement: &Statement, is_quiet: bool) -> bool {
        let state = self.sessions.get(session);
        let open = state.is_some_and(|state| state.in_transaction);
        let is_ours = |slot: &Slot| match slot.locks.exclusive_holder {
            Some(holder) => holder == session,
            None => is_quiet && slot.committed.row.is_some() && slot.locks.is_empty(),
        };
        state.is_none_or(|state| state.pending_error.is_none())
            && match *statement {
                Statement::Begin | Statement::BeginReadCommitted => !open,
                Statement::Row(_, _, Access::Select) => false,
                Statement::Row(table, id, _) => {
                    open && self
                        .find_table(table)
                        .and_then(|table| self.get_slot((table, id)))
                        .is_some_and(is_ours)
                }
                _ => false,
            }
    }

    fn take_snapshot(&mut self, session: usize) {
        let session = &mut self.sessions[session];
        if session.in_transaction
            && session.isolation == Isolation::RepeatableRead
            && session.snapshot.is_none()
        {
            session.snapshot = Some(self.commit_count);
            self.snapshot_count += 1;
        }
    }

    fn get_visible_row(&self, session: usize, slot: &Slot) -> Option<Row> {
        if let (Some(uncommitted_row), true) =
            (slot.uncommitted_row, slot.locks.exclusive_holder == Some(session))
        {
            return uncommitted_row;
        }
        let mut version = &slot.committed;
        while self.sessions[session].snapshot.is_some_and(|seen| version.commit > seen) {
            version = &self.undo[version.previous];
        }
        version.row
    }

    pub(super) fn end_transaction(&mut self, session: usize, is_commit: bool) {
        let state = &mut self.sessions[session];
        state.in_transaction = false;
        state.isolation = Isolation::RepeatableRead;
        state.write_count = 0;
        state.scan_progress = None;
        let mut locked_slots = std::mem::take(&mut state.locked_slots);
        self.snapshot_count -= usize::from(state.snapshot.take().is_some());
        if self.snapshot_count == 0 {
            self.undo.clear();
        }
        self.commit_count += 1;
        for key in locked_slots.drain(..) {
            let (commit, previous) = (self.commit_count, self.undo.len());
            let slot = self.get_slot_mut(key);
            let is_owner = slot.locks.exclusive_holder == Some(session);
            let written_row = slot.uncommitted_row.take_if(|_| is_owner);
            let is_removed =
                written_row.is_some_and(|row| if is_commit { row } else { slot.committed.row }.is_none());
            if let Some(row) = written_row.filter(|_| is_commit) {
                let old = std::mem::replace(&mut slot.committed, Version { row, commit, previous });
                self.undo.push(old);
                self.changes.push(Change { table: self.tables[key.0].0, id: key.1, old: old.row, new: row });
            }
            if is_removed && !self.has_legacy_locks {
                self.merge_gaps(session, key)
            } else {
                self.unlock(session, key)
            }
        }
        self.sessions[session].locked_slots = locked_slots;
    }

    #[inline]
    pub(super) fn find_table(&self, table: &Table) -> Option<usize> {
        let by_address = self.tables.iter().position(|(known, _)| std::ptr::eq(*known, table));
        by_address.or_else(|| self.tables.iter().position(|(known, _)| known.is(table)))
    }

    #[inline]
    fn find_slot_index(&self, (table, id): RowKey) -> Result<usize, usize> {
        let slots = &self.tables[table].1;
        // Ids mostly have no gaps, which gives the position without a search.
        let guess = slots.first().map_or(0, |first| id.wrapping_sub(first.id) as usize);
        match slots.get(guess) {
            Some(slot) if slot.id == id => Ok(guess),
            _ => slots.binary_search_by_key(&id, |slot| slot.id),
        }
    }

    #[inline]
    pub(super) fn get_slot(&self, key: RowKey) -> Option<&Slot> {
        self.find_slot_index(key).ok().map(|index| &self.tables[key.0].1[index])
    }

    #[inline]
    pub(super) fn get_slot_mut(&mut self, key: RowKey) -> &mut Slot {
        let index = self.find_slot_index(key).expect("a row that is locked has a slot");
        &mut self.tables[key.0].1[index]
    }

    fn get_or_create_slot(&mut self, key: RowKey) -> &mut Slot {
        if let Err(index) = self.find_slot_index(key) {
            self.tables[key.0].1.insert(index, Slot { id: key.1, ..Slot::default() });
        }
        self.get_slot_mut(key)
    }

    fn get_latest_creation(&self, table: usize) -> u64 {
        let present = self.tables[table].1.iter().filter(|slot| slot.is_record());
        present.map(|slot| slot.created).max().unwrap_or(0)
    }

    /// A number that is higher for a row that was inserted later.
    pub(crate) fn created(&self, table: &Table, id: i64) -> Option<u64> {
        Some(self.get_slot((self.find_table(table)?, id))?.created)
    }

    /// Hashes the committed rows, and with `ages` the order in which they were inserted.
    pub(crate) fn hash_rows(&self, ages: bool, hasher: &mut impl Hasher) {
        for (table, slot) in self.iter_slots().filter(|(_, slot)| slot.is_record()) {
            (table, slot.id, slot.committed.row, ages.then_some(slot.created)).hash(hasher);
        }
    }

    /// Hashes all that a session can later observe or cause, without the number of any session.
    pub(crate) fn hash_session(&self, session: usize, hasher: &mut impl Hasher) {
        let unused = Session::default();
        let state = self.sessions.get(session).unwrap_or(&unused);
        (state.in_transaction, state.isolation, state.snapshot.is_some(), state.write_count).hash(hasher);
        (state.awaited_lock, &state.scan_progress, state.pending_error, state.locked_slots.len())
            .hash(hasher);
        for &key in state.locked_slots.iter().chain(state.awaited_lock.as_ref().map(|(key, _)| key)) {
            let slot = self.get_slot(key).expect("a locked row has a slot");
            (key, slot.uncommitted_row.filter(|_| slot.locks.exclusive_holder == Some(session))).hash(hasher);
            slot.locks.hash_session(session, hasher);
        }
        for (table, slot) in self.iter_slots().filter(|_| state.snapshot.is_some()) {
            let visible_row = self.get_visible_row(session, slot);
            if visible_row != slot.committed.row {
                (table, slot.id, visible_row).hash(hasher);
            }
        }
    }

    fn iter_slots(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.tables
            .iter()
            .enumerate()
            .flat_map(|(table, (_, slots))| slots.iter().map(move |slot| (table, slot)))
    }

    /// Roughly how much memory a clone takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.iter_slots().count() * size_of::<Slot>()
            + self.sessions.len() * (size_of::<Session>() + 32)
            + self.undo.len() * size_of::<Version>()
    }
}
