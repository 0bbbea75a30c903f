//! Distributes a range of indexes over threads.

use std::ops::{ControlFlow, Range};
#[cfg(not(redouble_loom))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(redouble_loom)]
use loom::sync::atomic::AtomicU64;

/// Hands out the numbers below `end`, each to one thread.
pub(super) struct WorkCounter {
    next: AtomicU64,
    end: AtomicU64,
    batch: u64,
}

impl WorkCounter {
    pub fn new(end: u64, batch: u64) -> Self {
        Self { next: AtomicU64::new(0), end: AtomicU64::new(end), batch }
    }

    fn take_batch(&self) -> Range<u64> {
        let start = self.next.fetch_add(self.batch, Relaxed);
        start..start.saturating_add(self.batch).min(self.end.load(Relaxed))
    }

    /// Calls `each` until no index is left. A break cancels all later indexes, in every thread.
    pub fn process_indexes(&self, progress: impl Fn(u64), mut each: impl FnMut(u64) -> ControlFlow<()>) {
        loop {
            let batch = self.take_batch();
            if batch.is_empty() {
                return;
            }
            for index in batch.clone() {
                if each(index).is_break() {
                    self.end.fetch_min(index, Relaxed);
                    return;
                }
            }
            progress(batch.end - batch.start);
        }
    }
}

#[cfg(all(test, redouble_loom))]
mod loom_tests {
    use std::sync::Arc;

    use super::*;

    /// The indexes that two threads use when `breaking` breaks, sorted.
    fn collect_indexes(batch: u64, breaking: u64) -> Vec<u64> {
        let counter = Arc::new(WorkCounter::new(5, batch));
        let work = move || {
            let mut used = Vec::new();
            let each = |index| {
                used.push(index);
                if index == breaking { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            counter.process_indexes(|_| {}, each);
            used
        };
        let other = loom::thread::spawn(work.clone());
        let mut used = work();
        used.extend(other.join().unwrap());
        used.sort_unstable();
        used
    }

    #[test]
    fn loom_each_index_is_used_once() {
        loom::model(|| assert_eq!(collect_indexes(2, u64::MAX), [0, 1, 2, 3, 4]));
    }

    #[test]
    fn loom_a_break_leaves_no_earlier_index_unused() {
        loom::model(|| {
            let used = collect_indexes(1, 2);
            assert!(used.starts_with(&[0, 1, 2]) && used.is_sorted_by(|a, b| a < b), "{used:?}");
        });
    }
}
