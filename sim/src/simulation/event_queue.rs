//! A priority queue with one entry for each process.

use crate::world::{NEVER, ProcessId};

const PROCESS_BITS: u32 = 20;

/// Each process's next time, in a tournament tree whose root is the earliest.
pub(super) struct EventQueue {
    /// A time in the high bits, and a process in the low bits.
    nodes: Vec<u64>,
}

impl EventQueue {
    pub fn new(process_count: usize) -> Self {
        Self { nodes: vec![NEVER; 2 * process_count.next_power_of_two()] }
    }

    #[inline]
    pub fn set_time(&mut self, process: ProcessId, time_ms: Option<u64>) {
        if process.0 >= self.nodes.len() / 2 {
            self.grow(process.0 + 1);
        }
        let mut node = self.nodes.len() / 2 + process.0;
        let mut earliest = time_ms.map_or(NEVER, |time_ms| time_ms << PROCESS_BITS | process.0 as u64);
        while node > 0 {
            self.nodes[node] = earliest;
            earliest = earliest.min(self.nodes[node ^ 1]);
            node /= 2;
        }
    }

    #[cold]
    fn grow(&mut self, process_count: usize) {
        let previous = std::mem::replace(self, Self::new(process_count));
        for process in (0..previous.nodes.len() / 2).map(ProcessId) {
            self.set_time(process, previous.get_time(process));
        }
    }

    /// The earliest time and its process.
    #[inline]
    pub fn peek(&self) -> Option<(u64, ProcessId)> {
        let root = self.nodes[1];
        (root != NEVER)
            .then_some((root >> PROCESS_BITS, ProcessId(root as usize & ((1 << PROCESS_BITS) - 1))))
    }

    #[inline]
    pub fn get_time(&self, process: ProcessId) -> Option<u64> {
        let leaf = *self.nodes.get(self.nodes.len() / 2 + process.0)?;
        (leaf != NEVER).then_some(leaf >> PROCESS_BITS)
    }
}
