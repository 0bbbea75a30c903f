//! Sets. Small ones keep the order that Redis happens to show, since tests come to rely on it.

use crate::blob::Blob;
use crate::config::SetLimits;
use crate::parse::strict_int;
use crate::table::Table;

#[derive(Clone, Default)]
pub struct Set {
    members: Table<()>,
    order: Order,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Order {
    #[default]
    Numeric,
    Insertion,
    Any,
}

impl Set {
    pub fn members(&self) -> &Table<()> {
        &self.members
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn is_compact(&self) -> bool {
        self.order != Order::Any
    }

    pub fn is_numeric(&self) -> bool {
        self.order == Order::Numeric
    }

    pub fn encoding(&self) -> &'static str {
        match self.order {
            Order::Numeric => "intset",
            Order::Insertion => "listpack",
            Order::Any => "hashtable",
        }
    }

    /// Returns whether the member is new.
    pub fn add(&mut self, member: &[u8], limits: SetLimits) -> bool {
        let (last, added) = self.members.find_or_add(member, || ());
        if !added || self.order == Order::Any {
            return added;
        }
        match strict_int(member).filter(|_| self.order == Order::Numeric) {
            Some(_) if self.len() > limits.integers => self.order = Order::Any,
            Some(number) => {
                let index = self.members.partition_point(last, |other| strict_int(other) < Some(number));
                if index < last {
                    self.members.move_last_to(index);
                }
            }
            None if limits.compact.allow(self.len(), member.len()) => self.order = Order::Insertion,
            None => self.order = Order::Any,
        }
        true
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        self.members.position(member).map(|index| self.remove_at(index)).is_some()
    }

    pub fn remove_at(&mut self, index: usize) -> Blob {
        if self.is_compact() {
            self.members.shift_remove_at(index)
        } else {
            self.members.swap_remove_at(index)
        }
        .0
    }
}
