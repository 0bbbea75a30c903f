//! A sequence with logarithmic access by position: a B-tree whose branches count what lies under them.

use std::ops::Range;

const MAX_ITEMS: usize = 64;
const MAX_CHILDREN: usize = 32;

#[derive(Clone)]
pub enum Ranked<T> {
    Leaf(Vec<T>),
    Branch(Vec<Child<T>>),
}

/// A subtree, which is never empty.
#[derive(Clone)]
pub struct Child<T> {
    last: T,
    len: usize,
    node: Ranked<T>,
}

impl<T: Copy> Child<T> {
    fn new(node: Ranked<T>) -> Self {
        let len = match &node {
            Ranked::Leaf(items) => items.len(),
            Ranked::Branch(children) => children.iter().map(|child| child.len).sum(),
        };
        Child { last: node.last().expect("a child is not empty"), len, node }
    }
}

impl<T> Default for Ranked<T> {
    fn default() -> Self {
        Ranked::Leaf(Vec::new())
    }
}

/// The child that holds `rank`, or else the last one, and the rank within it.
fn descend<T>(children: &[Child<T>], mut rank: usize) -> (usize, usize) {
    let mut index = 0;
    while index + 1 < children.len() && rank >= children[index].len {
        rank -= children[index].len;
        index += 1;
    }
    (index, rank)
}

impl<T: Copy> Ranked<T> {
    fn last(&self) -> Option<T> {
        match self {
            Ranked::Leaf(items) => items.last().copied(),
            Ranked::Branch(children) => children.last().map(|child| child.last),
        }
    }

    /// How many items, from the start, are `before` something.
    pub fn partition_point(&self, before: impl Fn(&T) -> bool) -> usize {
        let (mut node, mut rank) = (self, 0);
        loop {
            match node {
                Ranked::Leaf(items) => return rank + items.partition_point(before),
                Ranked::Branch(children) => {
                    let index = children[..children.len() - 1].partition_point(|child| before(&child.last));
                    rank += children[..index].iter().map(|child| child.len).sum::<usize>();
                    node = &children[index].node;
                }
            }
        }
    }

    pub fn get(&self, rank: usize) -> T {
        match self {
            Ranked::Leaf(items) => items[rank],
            Ranked::Branch(children) => {
                let (index, rank) = descend(children, rank);
                children[index].node.get(rank)
            }
        }
    }

    pub fn insert(&mut self, rank: usize, item: T) {
        self.edit_root(rank, |items, index| {
            // Doubling would leave most leaves with capacity that they can never use.
            if items.len() == items.capacity() {
                items.reserve_exact(items.len().clamp(1, 16));
            }
            items.insert(index, item);
        });
    }

    pub fn replace(&mut self, rank: usize, item: T) {
        self.edit_root(rank, |items, index| items[index] = item);
    }

    pub fn remove(&mut self, rank: usize) -> T {
        self.edit_root(rank, Vec::remove)
    }

    fn edit_root<R>(&mut self, rank: usize, change: impl FnOnce(&mut Vec<T>, usize) -> R) -> R {
        let (result, _) = self.edit(rank, change);
        if let Some(upper) = self.split_if_full() {
            *self = Ranked::Branch(vec![Child::new(std::mem::take(self)), upper]);
        }
        while let Ranked::Branch(children) = self
            && children.len() <= 1
        {
            *self = children.pop().map(|child| child.node).unwrap_or_default();
        }
        result
    }

    /// Changes the leaf that holds `rank`. Also returns by how much it grew.
    fn edit<R>(&mut self, rank: usize, change: impl FnOnce(&mut Vec<T>, usize) -> R) -> (R, isize) {
        let children = match self {
            Ranked::Branch(children) => children,
            Ranked::Leaf(items) => {
                let before = items.len();
                return (change(items, rank), items.len() as isize - before as isize);
            }
        };
        let (index, rank) = descend(children, rank);
        let child = &mut children[index];
        let (result, growth) = child.node.edit(rank, change);
        child.len = child.len.wrapping_add_signed(growth);
        let upper = child.node.split_if_full();
        match child.node.last() {
            Some(last) => child.last = last,
            None => drop(children.remove(index)),
        }
        if let Some(upper) = upper {
            children[index].len -= upper.len;
            children.insert(index + 1, upper);
        }
        (result, growth)
    }

    fn split_if_full(&mut self) -> Option<Child<T>> {
        Some(Child::new(match self {
            Ranked::Leaf(items) if items.len() >= MAX_ITEMS => Ranked::Leaf(items.split_off(MAX_ITEMS / 2)),
            Ranked::Branch(children) if children.len() >= MAX_CHILDREN => {
                Ranked::Branch(children.split_off(MAX_CHILDREN / 2))
            }
            _ => return None,
        }))
    }

    /// Visits the items at `ranks`, from the end if `reverse`.
    pub fn for_each(&self, ranks: Range<usize>, reverse: bool, visit: &mut impl FnMut(&T)) {
        match self {
            _ if ranks.is_empty() => {}
            Ranked::Leaf(items) if reverse => items[ranks].iter().rev().for_each(visit),
            Ranked::Leaf(items) => items[ranks].iter().for_each(visit),
            Ranked::Branch(children) => {
                let ((first, start), (last, end)) =
                    (descend(children, ranks.start), descend(children, ranks.end - 1));
                for step in first..=last {
                    let index = if reverse { first + last - step } else { step };
                    let within = if index == first { start } else { 0 }..if index == last {
                        end + 1
                    } else {
                        children[index].len
                    };
                    children[index].node.for_each(within, reverse, visit);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn agrees_with_a_sorted_vector_while_growing_and_shrinking() {
        let (mut random, mut tree, mut model) = (Random::new(1), Ranked::default(), Vec::new());
        for step in 0..60_000 {
            if model.is_empty() || random.below(10) < if step / 10_000 % 2 == 0 { 9 } else { 1 } {
                let item = random.below(1 << 20);
                let rank = tree.partition_point(|&other| other < item);
                assert_eq!(rank, model.partition_point(|&other| other < item));
                tree.insert(rank, item);
                model.insert(rank, item);
            } else {
                let rank = random.below(model.len());
                assert_eq!(tree.get(rank), model[rank]);
                assert_eq!(tree.remove(rank), model.remove(rank));
            }
            let start = random.below(model.len() + 1);
            let (ranks, mut seen) = (start..model.len().min(start + 100), Vec::new());
            tree.for_each(ranks.clone(), true, &mut |&item| seen.push(item));
            assert!(seen.iter().rev().eq(&model[ranks]));
        }
    }
}
