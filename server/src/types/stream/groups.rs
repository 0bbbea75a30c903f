//! A stream's consumer groups, with an index of which groups still refer to an entry.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use super::{Group, StreamId};
use crate::blob::Blob;

/// Up to this many groups are searched one by one.
const MAX_UNINDEXED_GROUPS: usize = 8;

#[derive(Clone, Default)]
pub struct Groups {
    by_name: BTreeMap<Blob, Group>,
    /// Built by the first DELREF or ACKED among many groups.
    index: Option<Box<ReferenceIndex>>,
}

#[derive(Clone, Default)]
struct ReferenceIndex {
    /// Each pending entry, with its group's name.
    pending: BTreeSet<(StreamId, Blob)>,
    /// Each group's last delivered ID, with its name.
    positions: BTreeSet<(StreamId, Blob)>,
    /// The group that was last borrowed mutably. It is missing from `positions`, and outdated in `pending`.
    outdated_group: Option<Blob>,
}

impl ReferenceIndex {
    fn add_group(&mut self, name: &Blob, group: &mut Group) {
        self.pending.extend(group.pending().keys().map(|&id| (id, name.clone())));
        self.positions.insert((group.last_delivered, name.clone()));
        group.changed_ids = Some(Vec::new());
    }

    fn refresh(&mut self, groups: &mut BTreeMap<Blob, Group>) {
        let Some(name) = self.outdated_group.take() else { return };
        let group = groups.get_mut(&name).expect("a removed group is not outdated");
        for id in group.changed_ids.replace(Vec::new()).unwrap_or_default() {
            if group.pending().contains_key(&id) {
                self.pending.insert((id, name.clone()));
            } else {
                self.pending.remove(&(id, name.clone()));
            }
        }
        self.positions.insert((group.last_delivered, name));
    }

    fn iter_holders(&self, id: StreamId) -> impl Iterator<Item = &Blob> {
        self.pending
            .range((id, Blob::default())..)
            .take_while(move |entry| entry.0 == id)
            .map(|(_, name)| name)
    }
}

impl Deref for Groups {
    type Target = BTreeMap<Blob, Group>;

    fn deref(&self) -> &Self::Target {
        &self.by_name
    }
}

impl Groups {
    #[inline]
    pub fn get_mut(&mut self, name: &[u8]) -> Option<&mut Group> {
        if let Some(index) = &mut self.index {
            index.refresh(&mut self.by_name);
            index.positions.remove(&(self.by_name.get(name)?.last_delivered, name.into()));
            index.outdated_group = Some(name.into());
        }
        self.by_name.get_mut(name)
    }

    /// Adds an empty group. The name must be unused.
    pub fn create(&mut self, name: &[u8]) -> &mut Group {
        let group = self.by_name.entry(name.into()).or_default();
        if let Some(index) = &mut self.index {
            index.add_group(&name.into(), group);
        }
        self.get_mut(name).expect("it was just added")
    }

    /// Returns whether the group existed.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        if let Some(index) = &mut self.index {
            index.refresh(&mut self.by_name);
        }
        let Some((name, group)) = self.by_name.remove_entry(name) else { return false };
        if let Some(index) = &mut self.index {
            group.pending().keys().for_each(|&id| _ = index.pending.remove(&(id, name.clone())));
            index.positions.remove(&(group.last_delivered, name));
        }
        true
    }

    fn get_index(&mut self) -> Option<&ReferenceIndex> {
        if self.index.is_none() && self.by_name.len() > MAX_UNINDEXED_GROUPS {
            let index = self.index.insert(Box::default());
            self.by_name.iter_mut().for_each(|(name, group)| index.add_group(name, group));
        }
        let index = self.index.as_mut()?;
        index.refresh(&mut self.by_name);
        Some(index)
    }

    /// Whether every group has read and acknowledged the entry.
    pub fn is_acknowledged_by_all(&mut self, id: StreamId) -> bool {
        match self.get_index() {
            Some(index) => {
                index.positions.first().is_none_or(|(position, _)| *position >= id)
                    && index.iter_holders(id).next().is_none()
            }
            None => {
                self.values().all(|group| group.last_delivered >= id && !group.pending().contains_key(&id))
            }
        }
    }

    /// Removes the entry from every group's pending entries. Returns whether any group had it.
    pub fn acknowledge_in_all(&mut self, id: StreamId) -> bool {
        let Some(index) = self.get_index() else {
            return self.by_name.values_mut().map(|group| group.acknowledge(id)).filter(|&had| had).count()
                > 0;
        };
        let holders: Vec<Blob> = index.iter_holders(id).cloned().collect();
        holders.iter().filter(|name| self.get_mut(name).is_some_and(|group| group.acknowledge(id))).count()
            > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn the_index_agrees_with_a_linear_search() {
        let (mut random, mut groups, mut acknowledged_count) = (Random::new(1), Groups::default(), 0);
        for _ in 0..20_000 {
            let (name, id) = ([random.below(14) as u8], StreamId::new(random.below(20) as u64, 0));
            match (random.below(12), groups.get_mut(&name)) {
                (_, None) => groups.create(&name).last_delivered = StreamId::MAX,
                (0, _) => assert!(groups.remove(&name)),
                (1, Some(group)) => group.last_delivered = StreamId::new(10 + id.millis(), 0),
                (2..8, Some(group)) => group.assign(id, None, 1, 1),
                (8, Some(group)) => _ = group.acknowledge(id),
                (9, _) => {
                    let is_pending =
                        |groups: &Groups| groups.values().any(|group| group.pending().contains_key(&id));
                    assert_eq!(is_pending(&groups), groups.acknowledge_in_all(id));
                    assert!(!is_pending(&groups));
                }
                _ => {
                    let expected = groups
                        .values()
                        .all(|group| group.last_delivered >= id && !group.pending().contains_key(&id));
                    assert_eq!(groups.is_acknowledged_by_all(id), expected);
                    acknowledged_count += usize::from(expected && groups.index.is_some());
                }
            }
        }
        assert!(acknowledged_count > 100);
    }
}
