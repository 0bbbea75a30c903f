//! Keeps a tracer and its processes on one CPU. A switch between them is several times faster there, and every machine
//! then shows a program the same number of CPUs.

use std::io;
use std::sync::OnceLock;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const CALLING_THREAD: Pid = Pid::from_raw(0);

/// Restores the thread's earlier affinity when dropped.
pub struct PinnedAffinity(CpuSet);

impl PinnedAffinity {
    pub fn new(job_index: usize) -> io::Result<Self> {
        // A new thread inherits the pinning of its parent, so the choice is made from the first caller's CPUs.
        static CPUS: OnceLock<Vec<usize>> = OnceLock::new();
        let (earlier, current_cpu) = (sched_getaffinity(CALLING_THREAD)?, sched_getcpu()?);
        let cpus = CPUS.get_or_init(|| {
            let mut cpus: Vec<usize> =
                (0..CpuSet::count()).filter(|&cpu| earlier.is_set(cpu) == Ok(true)).collect();
            // Starting where the kernel has put this process spreads concurrent searches over the CPUs.
            cpus.sort_by_key(|&cpu| cpu < current_cpu);
            cpus
        });
        let mut pinned = CpuSet::new();
        pinned.set(cpus[job_index % cpus.len()])?;
        sched_setaffinity(CALLING_THREAD, &pinned)?;
        Ok(Self(earlier))
    }
}

impl Drop for PinnedAffinity {
    fn drop(&mut self) {
        let _ = sched_setaffinity(CALLING_THREAD, &self.0);
    }
}
