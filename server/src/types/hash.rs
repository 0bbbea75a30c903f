//! Hashes, with deadlines on single fields.

use std::collections::BTreeSet;

use crate::blob::Blob;
use crate::config::CompactLimits;
use crate::table::Table;

#[derive(Clone, Default)]
pub struct Hash {
    fields: Table<Blob>,
    deadlines: Option<Box<Deadlines>>,
    /// Redis keeps a hash in insertion order until it first outgrows its compact form, and clients see that.
    unordered: bool,
}

#[derive(Clone, Default)]
struct Deadlines {
    by_field: Table<u64>,
    by_time: BTreeSet<(u64, Blob)>,
}

impl Hash {
    pub fn fields(&self) -> &Table<Blob> {
        &self.fields
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn is_compact(&self) -> bool {
        !self.unordered
    }

    pub fn encoding(&self) -> &'static str {
        match (self.unordered, &self.deadlines) {
            (true, _) => "hashtable",
            (false, Some(_)) => "listpackex",
            (false, None) => "listpack",
        }
    }

    /// Sets a field and keeps its deadline. Returns whether the field is new.
    #[inline]
    pub fn set(&mut self, field: &[u8], value: &[u8], limits: CompactLimits) -> bool {
        let added = self.fields.insert(field, value.into()).is_none();
        self.unordered |= !limits.allow(self.fields.len(), field.len().max(value.len()));
        added
    }

    pub fn remove(&mut self, field: &[u8]) -> Option<Blob> {
        let index = self.fields.position(field)?;
        self.persist(field);
        Some(
            if self.unordered {
                self.fields.swap_remove_at(index)
            } else {
                self.fields.shift_remove_at(index)
            }
            .1,
        )
    }

    pub fn deadline(&self, field: &[u8]) -> Option<u64> {
        self.deadlines.as_ref()?.by_field.get(field).copied()
    }

    /// Each field that has a deadline, earliest first.
    pub fn iter_deadlines(&self) -> impl Iterator<Item = &(u64, Blob)> {
        self.deadlines.iter().flat_map(|deadlines| &deadlines.by_time)
    }

    pub fn expire_at(&mut self, field: &[u8], deadline: u64) {
        self.persist(field);
        let deadlines = self.deadlines.get_or_insert_default();
        deadlines.by_field.insert(field, deadline);
        deadlines.by_time.insert((deadline, field.into()));
    }

    /// Returns whether the field had a deadline.
    #[inline]
    pub fn persist(&mut self, field: &[u8]) -> bool {
        let Some(deadlines) = &mut self.deadlines else { return false };
        deadlines
            .by_field
            .swap_remove(field)
            .is_some_and(|old| deadlines.by_time.remove(&(old, field.into())))
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<u64> {
        self.deadlines.as_ref()?.by_time.first().map(|(deadline, _)| *deadline)
    }

    /// Removes and returns the fields whose deadline is `until` or earlier.
    pub fn remove_due(&mut self, until: u64) -> Vec<Blob> {
        let due: Vec<Blob> = self
            .iter_deadlines()
            .take_while(|(deadline, _)| *deadline <= until)
            .map(|(_, field)| field.clone())
            .collect();
        due.iter().for_each(|field| drop(self.remove(field)));
        due
    }
}
