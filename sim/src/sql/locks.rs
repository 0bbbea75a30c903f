//! InnoDB's locks: shared and exclusive on a row, and on the gap before a row. Waits are granted in arrival order,
//! and a deadlock is found when its cycle forms.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::iter::successors;

use super::database::{Database, Isolation, RowKey};
use super::{LockMode, SqlError};

/// What a session holds or waits for at one row's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lock {
    Row(LockMode),
    /// On the ids between the previous row and this one. It blocks only inserts, and is never waited for.
    Gap,
    /// An insert's wait for the gap locks of other sessions. It is never held.
    InsertIntention,
}

/// The locks at one slot.
#[derive(Clone, Debug, Default)]
pub(super) struct SlotLocks {
    pub exclusive_holder: Option<usize>,
    /// Absent when it would be empty, as it mostly is.
    queue: Option<Box<Queue>>,
}

#[derive(Clone, Debug, Default)]
struct Queue {
    shared_holders: Vec<usize>,
    gap_holders: Vec<usize>,
    row_waiters: VecDeque<(usize, LockMode)>,
    insert_waiters: Vec<usize>,
}

impl SlotLocks {
    pub fn is_empty(&self) -> bool {
        self.exclusive_holder.is_none() && self.queue.is_none()
    }

    fn get_shared_holders(&self) -> &[usize] {
        self.queue.as_ref().map_or(&[], |queue| &queue.shared_holders)
    }

    fn get_gap_holders(&self) -> &[usize] {
        self.queue.as_ref().map_or(&[], |queue| &queue.gap_holders)
    }

    pub fn is_held(&self, session: usize, mode: LockMode) -> bool {
        self.exclusive_holder == Some(session)
            || mode == LockMode::Shared && self.get_shared_holders().contains(&session)
    }

    fn is_held_in_any_way(&self, session: usize) -> bool {
        self.is_held(session, LockMode::Shared) || self.get_gap_holders().contains(&session)
    }

    /// The first session that `session` must wait for to get `lock`. As in InnoDB, only this one is an edge of the
    /// wait-for graph.
    fn find_blocker(&self, session: usize, lock: Lock) -> Option<usize> {
        let find_other = |holders: &[usize]| holders.iter().copied().find(|&holder| holder != session);
        match lock {
            Lock::Gap => None,
            Lock::InsertIntention => find_other(self.get_gap_holders()),
            Lock::Row(_) if self.exclusive_holder.is_some() => {
                self.exclusive_holder.filter(|&holder| holder != session)
            }
            // Even a shared holder's upgrade queues behind the waiters, which is a deadlock if they wait for it.
            Lock::Row(mode) => {
                let is_exclusive = mode == LockMode::Exclusive;
                let earlier =
                    self.queue.as_ref()?.row_waiters.iter().take_while(|(waiter, _)| *waiter != session);
                let mut conflicting =
                    earlier.filter(|(_, other)| is_exclusive || *other == LockMode::Exclusive);
                find_other(self.get_shared_holders())
                    .filter(|_| is_exclusive)
                    .or_else(|| Some(conflicting.next()?.0))
            }
        }
    }

    fn drop_empty_queue(&mut self) {
        self.queue.take_if(|queue| {
            queue.shared_holders.is_empty()
                && queue.gap_holders.is_empty()
                && queue.row_waiters.is_empty()
                && queue.insert_waiters.is_empty()
        });
    }

    pub fn for_each_session(&mut self, mut visit: impl FnMut(&mut usize)) {
        self.exclusive_holder.iter_mut().for_each(&mut visit);
        if let Some(Queue { shared_holders, gap_holders, row_waiters, insert_waiters }) =
            self.queue.as_deref_mut()
        {
            let waiters = row_waiters.iter_mut().map(|(waiter, _)| waiter);
            shared_holders.iter_mut().chain(gap_holders).chain(insert_waiters).chain(waiters).for_each(visit);
        }
    }

    /// Hashes what `session` holds and waits for here, with its position among the others.
    pub fn hash_session(&self, session: usize, hasher: &mut impl Hasher) {
        let find = |sessions: &[usize]| sessions.iter().position(|&other| other == session);
        (
            self.exclusive_holder == Some(session),
            find(self.get_shared_holders()),
            find(self.get_gap_holders()),
        )
            .hash(hasher);
        let queue = self.queue.as_ref();
        queue
            .and_then(|queue| queue.row_waiters.iter().position(|(waiter, _)| *waiter == session))
            .hash(hasher);
        queue.and_then(|queue| find(&queue.insert_waiters)).hash(hasher);
    }
}

impl Database {
    /// Takes a lock if that needs no wait, and returns whether it did.
    #[inline]
    pub(super) fn try_lock(&mut self, session: usize, key: RowKey, lock: Lock) -> bool {
        let locks = &mut self.get_slot_mut(key).locks;
        if locks.is_empty() && lock == Lock::Row(LockMode::Exclusive) {
            locks.exclusive_holder = Some(session);
            self.sessions[session].locked_slots.push(key);
            return true;
        }
        if matches!(lock, Lock::Row(mode) if locks.is_held(session, mode)) {
            return true;
        }
        let is_free = locks.find_blocker(session, lock).is_none();
        if !locks.is_empty() {
            self.contended_rows.push((self.get_table_name(key), key.1));
        }
        if is_free {
            self.grant(session, key, lock);
        }
        is_free
    }

    fn grant(&mut self, session: usize, key: RowKey, lock: Lock) {
        let locks = &mut self.get_slot_mut(key).locks;
        let is_new_slot = !locks.is_held_in_any_way(session);
        match lock {
            Lock::InsertIntention => return,
            Lock::Gap if locks.get_gap_holders().contains(&session) => return,
            Lock::Gap => {
                locks.queue.get_or_insert_default().gap_holders.push(session);
                self.gap_lock_count += 1;
            }
            Lock::Row(LockMode::Shared) => locks.queue.get_or_insert_default().shared_holders.push(session),
            Lock::Row(LockMode::Exclusive) => locks.exclusive_holder = Some(session),
        }
        if is_new_slot {
            self.sessions[session].locked_slots.push(key);
        }
    }

    /// Queues the session for a lock that [`Self::try_lock`] refused.
    pub(super) fn start_waiting(&mut self, session: usize, key: RowKey, lock: Lock) {
        let queue = self.get_slot_mut(key).locks.queue.get_or_insert_default();
        match lock {
            Lock::Row(mode) => queue.row_waiters.push_back((session, mode)),
            Lock::Gap | Lock::InsertIntention => queue.insert_waiters.push(session),
        }
        self.sessions[session].awaited_lock = Some((key, lock));
        self.deadlock_candidates.push(session);
    }

    pub(super) fn stop_waiting(&mut self, session: usize) {
        let Some((key, _)) = self.sessions[session].awaited_lock.take() else { return };
        if let Some(queue) = &mut self.get_slot_mut(key).locks.queue {
            queue.row_waiters.retain(|(waiter, _)| *waiter != session);
            queue.insert_waiters.retain(|waiter| *waiter != session);
        }
        self.grant_waiters(key);
    }

    /// The session that this one waits for.
    pub(crate) fn blocker(&self, session: usize) -> Option<usize> {
        let (key, lock) = self.sessions.get(session)?.awaited_lock?;
        self.get_slot(key)?.locks.find_blocker(session, lock)
    }

    /// Rolls back a victim of each cycle that a new or changed wait has closed.
    #[inline]
    pub(super) fn resolve_deadlocks(&mut self) {
        while let Some(session) = self.deadlock_candidates.pop() {
            // The chain can also run into a cycle that another candidate closed.
            let chain = || {
                successors(self.blocker(session), |&waiter| self.blocker(waiter)).take(self.sessions.len())
            };
            let Some(last_index) = chain().position(|waiter| waiter == session) else { continue };
            // InnoDB rolls back the lightest transaction, and of equals the one that closed the cycle.
            let victim = chain()
                .take(last_index + 1)
                .min_by_key(|&member| (self.get_weight(member), member != session));
            let victim = victim.expect("a cycle has members");
            self.roll_back(victim, Some(SqlError::Deadlock));
            self.woken.push(victim);
        }
    }

    /// Rows written plus lock structures: one for each table, and one for each kind of lock held in it.
    fn get_weight(&self, session: usize) -> usize {
        let state = &self.sessions[session];
        let mut structures = Vec::from_iter(
            state.awaited_lock.filter(|_| !self.has_legacy_locks).map(|((table, _), _)| (table, None)),
        );
        for &key in &state.locked_slots {
            let locks = &self.get_slot(key).expect("a locked row has a slot").locks;
            let kinds = [
                locks.exclusive_holder == Some(session),
                locks.get_shared_holders().contains(&session),
                locks.get_gap_holders().contains(&session),
            ];
            structures.push((key.0, None));
            structures.extend((0..kinds.len()).filter(|&kind| kinds[kind]).map(|kind| (key.0, Some(kind))));
        }
        structures.sort_unstable();
        structures.dedup();
        state.write_count + structures.len()
    }

    /// Releases all of the session's locks at a slot. The caller removes it from `locked_slots`.
    #[inline]
    pub(super) fn unlock(&mut self, session: usize, key: RowKey) {
        let locks = &mut self.get_slot_mut(key).locks;
        locks.exclusive_holder.take_if(|holder| *holder == session);
        if let Some(queue) = &mut locks.queue {
            queue.shared_holders.retain(|holder| *holder != session);
            let released_count = queue.gap_holders.extract_if(.., |holder| *holder == session).count();
            self.gap_lock_count -= released_count;
            self.grant_waiters(key);
        }
    }

    fn grant_waiters(&mut self, key: RowKey) {
        loop {
            let locks = &mut self.get_slot_mut(key).locks;
            let Some(queue) = &locks.queue else { return };
            let is_grantable =
                |&(waiter, mode): &(usize, LockMode)| locks.find_blocker(waiter, Lock::Row(mode)).is_none();
            let row_index = if locks.exclusive_holder.is_none() {
                queue.row_waiters.iter().position(is_grantable)
            } else {
                None
            };
            let insert_index = queue
                .insert_waiters
                .iter()
                .position(|&waiter| locks.find_blocker(waiter, Lock::InsertIntention).is_none());
            let queue = locks.queue.get_or_insert_default();
            let (waiter, lock) =
                if let Some((waiter, mode)) = row_index.and_then(|index| queue.row_waiters.remove(index)) {
                    (waiter, Lock::Row(mode))
                } else if let Some(index) = insert_index {
                    (queue.insert_waiters.remove(index), Lock::InsertIntention)
                } else {
                    // The remaining waiters may now wait for another holder, which may itself be waiting.
                    let mut waiters = queue.insert_waiters.clone();
                    if !queue.shared_holders.is_empty() {
                        waiters.extend(queue.row_waiters.iter().map(|(waiter, _)| waiter));
                    }
                    locks.drop_empty_queue();
                    return self.deadlock_candidates.extend(waiters);
                };
            self.grant(waiter, key, lock);
            self.wake(waiter);
        }
    }

    fn wake(&mut self, session: usize) {
        self.sessions[session].awaited_lock = None;
        self.woken.push(session);
    }

    /// A new row splits a gap. Its inserter's lock on that gap covers both parts.
    pub(super) fn split_gap(&mut self, session: usize, new_key: RowKey, next_key: RowKey) {
        if self.get_slot_mut(next_key).locks.get_gap_holders().contains(&session) {
            self.grant(session, new_key, Lock::Gap);
        }
    }

    /// A row is gone, because its deletion was committed or its insertion rolled back. The locks that others hold or
    /// wait for there become locks on the merged gap, and the waiters run their statements again.
    pub(super) fn merge_gaps(&mut self, owner: usize, removed_key: RowKey) {
        let Some(queue) = std::mem::take(&mut self.get_slot_mut(removed_key).locks).queue else { return };
        let next_key = self.find_next_key(removed_key);
        self.gap_lock_count -= queue.gap_holders.len();
        for holder in queue.gap_holders.into_iter().filter(|&holder| holder != owner) {
            self.sessions[holder].locked_slots.retain(|key| *key != removed_key);
            self.grant(holder, next_key, Lock::Gap);
        }
        for (waiter, mode) in queue.row_waiters {
            if mode == LockMode::Shared || self.sessions[waiter].isolation == Isolation::RepeatableRead {
                self.grant(waiter, next_key, Lock::Gap);
            }
            self.wake(waiter);
        }
        queue.insert_waiters.into_iter().for_each(|waiter| self.wake(waiter));
    }
}
