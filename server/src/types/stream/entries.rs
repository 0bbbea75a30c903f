//! A stream's entries, in order of ID.

use std::collections::VecDeque;
use std::sync::Arc;

use super::StreamId;
use super::node::{Entry, Node, NodeLimits};

/// Nodes are shared between clones of the engine until one of them changes.
#[derive(Clone, Default, Hash)]
pub struct Entries {
    nodes: VecDeque<Arc<Node>>,
    len: usize,
    /// The ID of the first entry, or zero.
    first_id: StreamId,
}

#[derive(Clone, Copy)]
pub enum Threshold {
    MaxLen(usize),
    MinId(StreamId),
}

#[derive(Clone, Copy)]
pub struct Trim {
    pub threshold: Threshold,
    /// `~`: whole nodes only.
    pub approximate: bool,
    /// The most entries to remove, where zero means any number.
    pub limit: usize,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first_id(&self) -> StreamId {
        self.first_id
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The live entries of each node.
    pub fn iter_nodes(&self) -> impl Iterator<Item = Vec<Entry<'_>>> {
        self.nodes.iter().map(|node| (0..node.slots()).filter_map(|slot| node.entry(slot)).collect())
    }

    /// `id` must be later than all before it.
    pub fn push(&mut self, id: StreamId, fields: &[&[u8]], limits: NodeLimits) {
        match self.nodes.back_mut() {
            Some(node) if node.can_append(fields, limits) => Arc::make_mut(node).push(id, fields),
            full => {
                full.and_then(Arc::get_mut).map(Node::close);
                self.nodes.push_back(Arc::new(Node::new(id, fields)));
            }
        }
        self.len += 1;
        if self.len == 1 {
            self.first_id = id;
        }
    }

    /// The node and slot of the first entry, deleted or not, whose ID is `id` or later.
    fn seek(&self, id: StreamId) -> (usize, usize) {
        let index = self.nodes.partition_point(|node| node.last < id);
        (index, self.nodes.get(index).map_or(0, |node| node.slot_from(id)))
    }

    pub fn get(&self, id: StreamId) -> Option<Entry<'_>> {
        let (index, slot) = self.seek(id);
        self.nodes.get(index)?.entry(slot).filter(|entry| entry.id == id)
    }

    /// The entries from `start` onward.
    pub fn from(&self, start: StreamId) -> impl Iterator<Item = Entry<'_>> {
        let (mut index, mut slot) = self.seek(start.max(self.first_id));
        std::iter::from_fn(move || {
            loop {
                let node = self.nodes.get(index)?;
                let entry = node.entry(slot);
                (index, slot) = if slot + 1 < node.slots() { (index, slot + 1) } else { (index + 1, 0) };
                if entry.is_some() {
                    return entry;
                }
            }
        })
    }

    pub fn last(&self) -> Option<Entry<'_>> {
        self.back_from(StreamId::MAX).next()
    }

    /// The entries from `end` back to the first.
    pub fn back_from(&self, end: StreamId) -> impl Iterator<Item = Entry<'_>> {
        let (last, slot) = end.next().map_or((self.nodes.len(), 0), |after| self.seek(after));
        let nodes = self.nodes.iter().enumerate().take(last + 1).rev();
        nodes.flat_map(move |(index, node)| {
            (0..if index == last { slot } else { node.slots() }).rev().filter_map(|slot| node.entry(slot))
        })
    }

    /// Returns whether there was such an entry.
    pub fn delete(&mut self, id: StreamId) -> bool {
        let (index, slot) = self.seek(id);
        let Some(node) =
            self.nodes.get_mut(index).filter(|node| node.entry(slot).is_some_and(|entry| entry.id == id))
        else {
            return false;
        };
        if node.live == 1 {
            self.nodes.remove(index);
        } else {
            Arc::make_mut(node).delete(slot);
        }
        self.len -= 1;
        if id == self.first_id {
            self.find_first();
        }
        true
    }

    fn find_first(&mut self) {
        let first = self.from(self.first_id).next().map(|entry| entry.id);
        self.first_id = first.unwrap_or_default();
    }

    /// Removes old entries and returns how many. With `release`, each goes only if that allows it.
    pub fn trim(&mut self, trim: Trim, mut release: Option<&mut dyn FnMut(StreamId) -> bool>) -> usize {
        let (before, mut index) = (self.len, 0);
        while let Some(node) = self.nodes.get_mut(index) {
            let whole_node = match trim.threshold {
                Threshold::MaxLen(max) if self.len <= max => break,
                Threshold::MaxLen(max) => self.len - node.live >= max,
                Threshold::MinId(min) => node.last < min,
            };
            let past_limit = trim.limit > 0 && before - self.len + node.live > trim.limit;
            if past_limit || trim.approximate && !whole_node && release.is_none() {
                break;
            }
            let is_empty = if whole_node && release.is_none() {
                self.len -= node.live;
                true
            } else {
                for slot in node.slot_from(self.first_id)..node.slots() {
                    let Some(Entry { id, .. }) = node.entry(slot) else { continue };
                    match trim.threshold {
                        Threshold::MaxLen(max) if self.len <= max => break,
                        Threshold::MinId(min) if id >= min => break,
                        _ if release.as_mut().is_some_and(|release| !release(id)) => continue,
                        _ => Arc::make_mut(node).delete(slot),
                    }
                    self.len -= 1;
                }
                // Redis keeps a node that ends at or past the threshold, even when nothing in it is left.
                whole_node && node.live == 0
            };
            if is_empty {
                drop(self.nodes.remove(index))
            } else {
                index += 1
            }
            if !whole_node {
                break;
            }
        }
        if self.len < before {
            self.find_first();
        }
        before - self.len
    }
}
