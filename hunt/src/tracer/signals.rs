//! Interrupts parked threads for the signals that the kernel would deliver to them.

use super::state::{Cause, Resumption, ThreadState, Wait};
use super::sys::{self, Tid};
use super::{GroupId, Tracer, procfs};

impl Tracer {
    /// Notes that a signal was sent to the process `pid`, or to its thread `tid`.
    pub(super) fn mark_signalled(&mut self, pid: Tid, tid: Option<Tid>) {
        let process = self.processes.get_mut(&pid).expect("the caller has looked the process up");
        process.signalled_threads.extend(tid.filter(|tid| !process.signalled_threads.contains(tid)));
        let group = &mut self.groups[process.group];
        group.signalled_processes.insert(process.virtual_pid);
        group.has_new_signal = true;
    }

    /// A call with its own signal mask may unblock a signal that was already pending.
    pub(super) fn check_blocked_signals(&mut self, tid: Tid) {
        let thread = &self.threads[&tid];
        if thread.call_signal_mask.is_some() && self.processes[&thread.pid].has_blocked_pending_signal {
            self.mark_signalled(thread.pid, Some(tid));
        }
    }

    fn get_unblocked_signals(&self, tid: Tid) -> u64 {
        self.threads[&tid].call_signal_mask.or_else(|| sys::get_signal_mask(tid).ok()).map_or(0, |mask| !mask)
    }

    /// The pending signals that end a wait of `tid`: those with an effect, and those that `sigtimedwait` accepts.
    fn select_deliverable(&self, tid: Tid, pending: u64, ignored: u64) -> u64 {
        let is_accepting = self.threads[&tid].entry.get_number() == libc::SYS_rt_sigtimedwait;
        let accepted = if is_accepting { sys::get_signal_mask(tid).unwrap_or(0) } else { 0 };
        pending & (!ignored | accepted) & self.get_unblocked_signals(tid)
    }

    pub(super) fn has_deliverable_signal(&self, tid: Tid) -> bool {
        procfs::read_signal_sets(tid).is_some_and(|sets| {
            self.select_deliverable(tid, sets.thread_pending | sets.process_pending, sets.ignored) != 0
        })
    }

    fn is_interruptible(&self, tid: Tid) -> bool {
        let state = self.threads.get(&tid).map(|thread| &thread.state);
        matches!(state, Some(ThreadState::Parked(wait)) if !matches!(wait, Wait::Throttle | Wait::Decision(_) | Wait::Checkpoint))
    }

    /// Moves each thread that must handle a signal to the front of the run queue. Returns whether there was one.
    ///
    /// A process stays marked until it is examined while `is_idle`, because a runnable thread may park without
    /// taking the signal.
    pub(super) fn deliver_signals(&mut self, group_id: GroupId, is_idle: bool) -> bool {
        let group = &mut self.groups[group_id];
        if !std::mem::take(&mut group.has_new_signal) && !is_idle {
            return false;
        }
        let mut has_interrupted = false;
        for virtual_pid in group.signalled_processes.clone() {
            let pid = self.groups[group_id].processes[&virtual_pid];
            let targets = self.find_signal_targets(pid);
            if targets.is_empty() && is_idle {
                self.groups[group_id].signalled_processes.remove(&virtual_pid);
                self.get_process(pid).signalled_threads.clear();
            }
            for tid in targets {
                self.set_state(tid, ThreadState::Runnable(Resumption::Syscall(Cause::Signal)));
                self.groups[group_id].run_queue.push_front(tid);
                has_interrupted = true;
            }
        }
        has_interrupted
    }

    fn find_signal_targets(&mut self, pid: Tid) -> Vec<Tid> {
        let sets = procfs::read_signal_sets(pid).unwrap_or_default();
        let process = &self.processes[&pid];
        let is_target = |tid: &Tid| self.is_interruptible(*tid) && self.has_deliverable_signal(*tid);
        let mut targets: Vec<Tid> = process.signalled_threads.iter().copied().filter(is_target).collect();
        if sets.process_pending != 0 && targets.is_empty() {
            // As in Linux, the first thread takes a process's signal unless it blocks that signal.
            let is_target = |&tid: &Tid| {
                self.is_interruptible(tid)
                    && self.select_deliverable(tid, sets.process_pending, sets.ignored) != 0
            };
            targets.extend(process.threads.values().copied().find(is_target));
        }
        let may_be_pending = sets.process_pending != 0 || !process.signalled_threads.is_empty();
        self.get_process(pid).has_blocked_pending_signal = may_be_pending;
        targets
    }
}
