//! What each statement reads, locks and writes.

use super::database::{Database, Isolation, RowKey, SUPREMUM_ID};
use super::locks::Lock;
use super::{Access, Filter, LockMode, LockOptions, Row, Rows, SqlError, Statement, Table, WaitPolicy};

/// Why a statement has no result.
pub(super) enum Interruption {
    Waiting,
    Failed(SqlError),
}

type Execution<T> = Result<T, Interruption>;

/// How far a locking scan had got when it started to wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ScanProgress {
    awaited_id: i64,
    found_ids: Vec<i64>,
}

impl Database {
    #[inline]
    pub(super) fn run_statement(&mut self, session: usize, statement: &Statement) -> Execution<Rows> {
        let find_table =
            |table: &Table| self.find_table(table).ok_or(Interruption::Failed(SqlError::NoTable));
        match *statement {
            Statement::Begin | Statement::BeginReadCommitted | Statement::Commit | Statement::Rollback => {
                self.end_transaction(session, !matches!(statement, Statement::Rollback));
                let state = &mut self.sessions[session];
                state.in_transaction = matches!(statement, Statement::Begin | Statement::BeginReadCommitted);
                if matches!(statement, Statement::BeginReadCommitted) {
                    state.isolation = Isolation::ReadCommitted;
                }
                Ok(Rows::Done)
            }
            Statement::Find(table, filter, min_age_seconds) => {
                let table = find_table(table)?;
                Ok(Rows::Ids(self.find_visible_ids(session, table, filter, min_age_seconds)))
            }
            Statement::LockFirst(table, filter, limit, options) => {
                let table = find_table(table)?;
                self.scan_with_locks(session, table, filter, limit as usize, options).map(Rows::Ids)
            }
            Statement::Row(table, id, ref access) => {
                let key = (find_table(table)?, id);
                self.access_row(session, key, access)
            }
        }
    }

    #[inline]
    fn access_row(&mut self, session: usize, key: RowKey, access: &Access) -> Execution<Rows> {
        let exclusive = LockOptions::default();
        Ok(match access {
            Access::Select => Rows::One(self.read_visible_row(session, key)),
            Access::Lock => Rows::One(self.lock_by_id(session, key, exclusive)?),
            Access::LockWith(options) => Rows::One(self.lock_by_id(session, key, *options)?),
            Access::Insert(row) => return self.insert_row(session, key, *row),
            Access::Delete => {
                let exists = self.lock_by_id(session, key, exclusive)?.is_some();
                if exists {
                    self.write_row(session, key, None);
                }
                Rows::Matched(exists)
            }
            Access::Update(edits) => {
                let slot_count = self.sessions[session].locked_slots.len();
                let Some(old) = self.lock_by_id(session, key, exclusive)? else {
                    return Ok(Rows::Matched(false));
                };
                match edits.apply(old) {
                    Some(new) if new == old && !self.has_legacy_locks => Rows::Unchanged,
                    Some(new) => {
                        self.write_row(session, key, Some(new));
                        Rows::Matched(true)
                    }
                    None => {
                        self.unlock_unmatched_row(session, slot_count);
                        Rows::Matched(false)
                    }
                }
            }
        })
    }

    /// Returns whether the session has the lock, which is false only under SKIP LOCKED.
    #[inline]
    fn acquire_lock(
        &mut self,
        session: usize,
        key: RowKey,
        lock: Lock,
        policy: WaitPolicy,
    ) -> Execution<bool> {
        match policy {
            _ if self.try_lock(session, key, lock) => Ok(true),
            WaitPolicy::SkipLocked => Ok(false),
            WaitPolicy::NoWait => Err(Interruption::Failed(SqlError::LockNotAvailable)),
            WaitPolicy::Wait => {
                self.start_waiting(session, key, lock);
                Err(Interruption::Waiting)
            }
        }
    }

    /// At REPEATABLE READ, locks the gap before `key`.
    fn lock_gap(&mut self, session: usize, key: RowKey) {
        if self.sessions[session].isolation == Isolation::RepeatableRead && !self.has_legacy_locks {
            self.try_lock(session, key, Lock::Gap);
        }
    }

    /// Locks a row and returns its latest values. For a missing or skipped row it locks the gap before the next one.
    #[inline]
    fn lock_by_id(&mut self, session: usize, key: RowKey, options: LockOptions) -> Execution<Option<Row>> {
        if self.has_record(key)
            && self.acquire_lock(session, key, Lock::Row(options.mode), options.wait_policy)?
        {
            return Ok(self.get_slot_mut(key).get_latest_row());
        }
        if self.sessions[session].in_transaction {
            let next_key = self.find_next_key(key);
            self.lock_gap(session, next_key);
        }
        Ok(None)
    }

    /// At READ COMMITTED, releases the lock on a row that the filter rejected, if the statement has just added its
    /// slot to the session's `slot_count`. A lock that was waited for stays.
    fn unlock_unmatched_row(&mut self, session: usize, slot_count: usize) {
        let state = &mut self.sessions[session];
        if state.isolation == Isolation::ReadCommitted
            && state.locked_slots.len() > slot_count
            && let Some(key) = state.locked_slots.pop()
        {
            self.unlock(session, key);
        }
    }

    fn insert_row(&mut self, session: usize, key: RowKey, row: Row) -> Execution<Rows> {
        if self.has_record(key) {
            let mode = if self.has_legacy_locks { LockMode::Exclusive } else { LockMode::Shared };
            self.acquire_lock(session, key, Lock::Row(mode), WaitPolicy::Wait)?;
            if self.get_slot_mut(key).get_latest_row().is_some() {
                return Err(Interruption::Failed(SqlError::DuplicateKey));
            }
        } else {
            let next_key = (self.gap_lock_count > 0).then(|| self.find_next_key(key));
            if let Some(next_key) = next_key {
                self.acquire_lock(session, next_key, Lock::InsertIntention, WaitPolicy::Wait)?;
            }
            self.create_record(key);
            self.try_lock(session, key, Lock::Row(LockMode::Exclusive));
            if let Some(next_key) = next_key {
                self.split_gap(session, key, next_key);
            }
        }
        self.write_row(session, key, Some(row));
        Ok(Rows::Matched(true))
    }

    /// Scans in order of id. At REPEATABLE READ it locks each row that it examines, and the gap before it.
    fn scan_with_locks(
        &mut self,
        session: usize,
        table: usize,
        filter: Filter,
        limit: usize,
        options: LockOptions,
    ) -> Execution<Vec<i64>> {
        let ScanProgress { awaited_id, mut found_ids } = self.sessions[session]
            .scan_progress
            .take()
            .map_or(ScanProgress { awaited_id: i64::MIN, found_ids: Vec::new() }, |progress| *progress);
        let mut key = (table, awaited_id);
        while found_ids.len() < limit {
            if !self.has_record(key) {
                key = self.find_next_key(key);
            }
            if !self.has_record(key) {
                self.lock_gap(session, key);
                break;
            }
            let slot_count = self.sessions[session].locked_slots.len();
            match self.acquire_lock(session, key, Lock::Row(options.mode), options.wait_policy) {
                Ok(false) => {}
                Ok(true) => {
                    self.lock_gap(session, key);
                    if self.get_slot_mut(key).get_latest_row().is_some_and(|row| filter.accepts(&row)) {
                        found_ids.push(key.1);
                    } else {
                        self.unlock_unmatched_row(session, slot_count);
                    }
                }
                Err(Interruption::Waiting) => {
                    // A waiting next-key lock already blocks inserts.
                    self.lock_gap(session, key);
                    self.sessions[session].scan_progress =
                        Some(Box::new(ScanProgress { awaited_id: key.1, found_ids }));
                    return Err(Interruption::Waiting);
                }
                Err(failure) => return Err(failure),
            }
            if key.1 == SUPREMUM_ID {
                break;
            }
            key.1 += 1;
        }
        Ok(found_ids)
    }
}
