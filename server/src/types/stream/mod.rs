//! Streams.

mod entries;
mod group;
mod groups;
mod id;
mod idempotency;
mod node;

pub use entries::{Entries, Threshold, Trim};
pub use group::{ConsumerName, Group, Pending};
pub use groups::Groups;
pub use id::StreamId;
pub use idempotency::{Idempotency, Retention};
pub use node::{Entry, NodeLimits};

#[derive(Clone, Default)]
pub struct Stream {
    pub log: Log,
    pub groups: Groups,
    pub idempotency: Option<Box<Idempotency>>,
    pub retention: Retention,
}

/// A stream without its groups, so that the two can be borrowed apart.
#[derive(Clone, Default, Hash)]
pub struct Log {
    pub entries: Entries,
    pub last_id: StreamId,
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
}

/// What deleting an entry does about the groups that still need it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum References {
    #[default]
    Keep,
    Delete,
    /// The entry stays until every group has read and acknowledged it.
    Acked,
}

/// What [`Stream::delete`] did.
#[derive(Clone, Copy, PartialEq)]
pub enum Deletion {
    Deleted,
    NotFound,
    /// The entry was already gone, but was still pending in a group.
    OnlyReferences,
    /// A group has not read or not acknowledged it.
    StillReferenced,
}

impl Stream {
    pub fn new(config: &crate::config::Config) -> Self {
        let retention =
            Retention { seconds: config.stream_idmp_duration, per_producer: config.stream_idmp_maxsize };
        Stream { retention, ..Stream::default() }
    }

    pub fn delete(&mut self, id: StreamId, references: References) -> Deletion {
        if references == References::Acked && !self.groups.is_acknowledged_by_all(id) {
            return Deletion::StillReferenced;
        }
        let was_pending = references == References::Delete && self.groups.acknowledge_in_all(id);
        if self.log.entries.delete(id) {
            self.log.max_deleted_id = self.log.max_deleted_id.max(id);
            Deletion::Deleted
        } else if was_pending {
            Deletion::OnlyReferences
        } else {
            Deletion::NotFound
        }
    }

    /// Returns how many entries were removed.
    pub fn trim(&mut self, trim: Trim, references: References) -> usize {
        let release = &mut |id| {
            if references == References::Acked {
                return self.groups.is_acknowledged_by_all(id);
            }
            self.groups.acknowledge_in_all(id);
            true
        };
        self.log.entries.trim(trim, if references == References::Keep { None } else { Some(release) })
    }
}

impl Log {
    pub fn push(&mut self, id: StreamId, fields: &[&[u8]], limits: NodeLimits) {
        self.entries.push(id, fields, limits);
        self.last_id = id;
        self.entries_added += 1;
    }

    /// Whether an entry at or after `id` may have been deleted.
    fn has_gaps_from(&self, id: StreamId) -> bool {
        !self.entries.is_empty() && self.max_deleted_id != StreamId::ZERO && id <= self.max_deleted_id
    }

    /// How many entries were ever added up to `id`, where that can be told without counting.
    fn count_added_up_to(&self, id: StreamId) -> Option<u64> {
        let (first, added) = (self.entries.first_id(), self.entries_added);
        if added == 0 || self.entries.is_empty() && id <= self.last_id {
            Some(added)
        } else if id != StreamId::ZERO && id < self.max_deleted_id || id > self.last_id {
            None
        } else if id == self.last_id {
            Some(added)
        } else {
            let unbroken = self.max_deleted_id == StreamId::ZERO || self.max_deleted_id < first;
            (unbroken && id <= first).then(|| added - self.entries.len() as u64 + u64::from(id == first))
        }
    }

    /// Moves a group on to the next entry, `id`.
    pub fn advance(&self, group: &mut Group, id: StreamId) {
        let countable =
            group.last_delivered >= self.entries.first_id() && !self.has_gaps_from(group.last_delivered);
        group.entries_read = group
            .entries_read
            .filter(|_| countable)
            .map(|read| read + 1)
            .or_else(|| self.count_added_up_to(id));
        group.last_delivered = id;
    }

    /// How many entries a group has yet to read, where that can be told without counting.
    pub fn lag(&self, group: &Group) -> Option<i64> {
        if self.entries.is_empty() || group.last_delivered.max(self.max_deleted_id) < self.entries.first_id()
        {
            return Some(self.entries.len() as i64);
        }
        let read = group.entries_read.filter(|_| !self.has_gaps_from(group.last_delivered));
        read.or_else(|| self.count_added_up_to(group.last_delivered))
            .map(|read| self.entries_added.wrapping_sub(read) as i64)
    }
}
