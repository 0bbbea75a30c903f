//! Runs one thread at a time, each until it parks, yields or exits.

use std::io;
use std::mem;

use super::registers::Registers;
use super::state::{Cause, Resumption, Thread, ThreadState, Wait};
use super::sys::{self, Tid};
use super::syscalls::{Call, Disposition};
use super::{GroupId, Tracer, procfs};

/// A thread that uses this much CPU time with no intercepted call may be spinning on memory that another thread must
/// change, so the others are resumed beside it.
const MAX_EXCLUSIVE_CPU_NS: u64 = 500_000_000;
const SYSCALL_EXIT_SIGNAL: i32 = libc::SIGTRAP | 0x80;

/// What becomes of the thread whose stop has been handled.
pub(super) enum Next {
    /// It is resumed with this signal, or 0.
    Resume(i32),
    /// It stays stopped or is gone, and another thread runs.
    Switch,
}

impl Tracer {
    /// Runs the group until all of its threads wait for the scheduler.
    ///
    /// The error has kind `TimedOut` if `should_stop` returned true.
    pub fn run(&mut self, group_id: GroupId, should_stop: &dyn Fn() -> bool) -> io::Result<()> {
        loop {
            self.deliver_signals(group_id, false);
            while let Some(tid) = self.groups[group_id].run_queue.pop_front() {
                let result = self.run_thread(tid, should_stop);
                self.revoke_clock_reads();
                match result {
                    // The thread was killed while it was stopped.
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                        self.wait_for_thread_exit(tid)?
                    }
                    result => result?,
                }
                self.deliver_signals(group_id, false);
                if should_stop() {
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
            if self.is_at_checkpoint(group_id) || !self.find_work(group_id, should_stop)? {
                self.record_lasting_files(group_id);
                self.groups[group_id].quiescent_at = self.progress_count;
                return Ok(());
            }
            if self.groups[group_id].run_queue.is_empty() && should_stop() {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }

    fn wait_for_thread_exit(&mut self, tid: Tid) -> io::Result<()> {
        self.threads.get(&tid).map(|thread| thread.pid).map_or(Ok(()), |pid| self.wait_for_process_exit(pid))
    }

    fn run_thread(&mut self, tid: Tid, should_stop: &dyn Fn() -> bool) -> io::Result<()> {
        let Some(&Thread { state: ThreadState::Runnable(resumption), pid, .. }) = self.threads.get(&tid)
        else {
            return Ok(());
        };
        self.get_thread(tid).state = ThreadState::Running;
        let mut tid = tid;
        let mut next = match resumption {
            Resumption::Continue => Next::Resume(0),
            Resumption::Status(status) => self.handle_stop(tid, status)?,
            Resumption::Syscall(cause) => self.evaluate_syscall(tid, cause)?,
            Resumption::Return(result) => self.apply_disposition(tid, Disposition::Return(result))?,
        };
        while let Next::Resume(signal) = next {
            sys::resume(tid, signal, self.threads[&tid].exit_handler.is_some())?;
            let Some((stopped_tid, status)) = self.wait_for_stop(tid, pid, signal != 0, should_stop)? else {
                break;
            };
            tid = stopped_tid;
            next = self.handle_stop(tid, status)?;
        }
        Ok(())
    }

    /// Waits for the next stop of the running thread. `None` means that it has exited or is now detached.
    fn wait_for_stop(
        &mut self,
        running_tid: Tid,
        pid: Tid,
        may_be_killed: bool,
        should_stop: &dyn Fn() -> bool,
    ) -> io::Result<Option<(Tid, i32)>> {
        let mut first_cpu_time_ns = None;
        // Waiting for one thread takes constant time, and for any thread linear time. But a process's death or `exec`
        // is reported only after the exits of its other threads have been collected.
        let mut awaited_tid = if may_be_killed { -1 } else { running_tid };
        loop {
            let status = sys::wait_for_status(std::mem::replace(&mut awaited_tid, -1), true);
            let Some((tid, status)) = status.or_else(|_| sys::wait_for_status(-1, true))? else {
                if should_stop() {
                    self.set_state(running_tid, ThreadState::Detached);
                    return Err(io::ErrorKind::TimedOut.into());
                }
                let cpu_time_ns = procfs::read_cpu_time(running_tid).unwrap_or(0);
                let is_spinning =
                    cpu_time_ns - *first_cpu_time_ns.get_or_insert(cpu_time_ns) > MAX_EXCLUSIVE_CPU_NS;
                if is_spinning
                    || self.threads[&running_tid].may_block_in_kernel && procfs::is_sleeping(running_tid)
                {
                    self.set_state(running_tid, ThreadState::Detached);
                    return Ok(None);
                }
                continue;
            };
            // A thread that calls `exec` reports under the id of its process.
            let is_exec = tid == pid && status >> 16 == libc::PTRACE_EVENT_EXEC;
            if libc::WIFSTOPPED(status) && (tid == running_tid || is_exec) {
                return Ok(Some((tid, status)));
            }
            self.record_status(tid, status);
            if tid == running_tid && libc::WIFSIGNALED(status) {
                self.wait_for_process_exit(pid)?;
            }
            if !self.threads.contains_key(&running_tid) {
                return Ok(None);
            }
        }
    }

    /// Records a status of a thread other than the running one, or an exit.
    pub(super) fn record_status(&mut self, tid: Tid, status: i32) {
        if !libc::WIFSTOPPED(status) {
            self.early_statuses.remove(&tid);
            self.handle_exit(tid, status);
        } else if self.threads.contains_key(&tid) {
            self.enqueue(tid, Resumption::Status(status));
        } else {
            self.early_statuses.insert(tid, status);
        }
    }

    fn handle_stop(&mut self, tid: Tid, status: i32) -> io::Result<Next> {
        let signal = libc::WSTOPSIG(status);
        match status >> 16 {
            libc::PTRACE_EVENT_SECCOMP => {
                let thread = self.get_thread(tid);
                thread.entry = Registers::read(tid)?;
                thread.may_block_in_kernel = false;
                thread.call_signal_mask = None;
                let group = &mut self.groups[self.threads[&tid].group];
                group.data.syscall_count += 1;
                if group.checkpoint == Some(group.data.syscall_count) && group.run_queue.is_empty() {
                    self.set_state(tid, ThreadState::Parked(Wait::Checkpoint));
                    return Ok(Next::Switch);
                }
                self.evaluate_syscall(tid, Cause::Entry)
            }
            event @ (libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK) => {
                let may_continue = self.handle_clone(tid, event == libc::PTRACE_EVENT_VFORK)?;
                Ok(if may_continue { Next::Resume(0) } else { Next::Switch })
            }
            libc::PTRACE_EVENT_EXEC => self.handle_exec(tid).map(|()| Next::Resume(0)),
            _ if signal == SYSCALL_EXIT_SIGNAL => self.complete_syscall(tid),
            _ if signal == libc::SIGSEGV => {
                let now_ms = self.now_ms;
                let clock = &mut self.groups[self.threads[&tid].group].data.clock;
                let is_emulated =
                    Registers::read(tid)?.emulate_counter_read(tid, || clock.read_nanos(now_ms, 1))?;
                Ok(Next::Resume(if is_emulated { 0 } else { signal }))
            }
            _ if matches!(signal, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
                && sys::is_group_stop(tid) =>
            {
                let reason = "a process was stopped by a signal, which the scheduler does not support; \
                              use the fault `pause` in place of SIGSTOP";
                self.side_effects.uncontrolled.get_or_insert_with(|| reason.to_owned());
                Ok(Next::Resume(0))
            }
            _ => Ok(Next::Resume(signal)),
        }
    }

    fn evaluate_syscall(&mut self, tid: Tid, cause: Cause) -> io::Result<Next> {
        self.update_time();
        // Another thread may have taken the signal since this one was queued.
        let cause =
            if cause == Cause::Signal && !self.has_deliverable_signal(tid) { Cause::Retry } else { cause };
        let Thread { pid, group, entry, .. } = self.threads[&tid];
        let call = Call { tid, pid, group, number: entry.get_number(), args: entry.get_args(), cause };
        let disposition = match self.dispatch(&call) {
            // The kernel reports a bad argument better than the tracer can.
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::EFAULT | libc::EBADF | libc::ENOTSOCK)) =>
            {
                Disposition::Execute
            }
            result => result?,
        };
        self.apply_disposition(tid, disposition)
    }

    fn apply_disposition(&mut self, tid: Tid, disposition: Disposition) -> io::Result<Next> {
        if !matches!(disposition, Disposition::Park(..) | Disposition::Try(_)) {
            self.cancel_call_timer(tid);
            self.progress_count += 1;
        }
        let mut entry = self.threads[&tid].entry;
        match disposition {
            Disposition::Execute => {}
            Disposition::ExecuteWith(args, handler) | Disposition::Try((args, handler)) => {
                if args != entry.get_args() {
                    entry.set_args(&args);
                    entry.write(tid)?;
                }
                self.get_thread(tid).exit_handler = Some(handler);
            }
            Disposition::Return(result) => entry.skip_syscall(tid, result)?,
            Disposition::Yield => {
                self.wake_file_waiters(self.threads[&tid].group)?;
                self.enqueue(tid, Resumption::Syscall(Cause::Retry));
                return Ok(Next::Switch);
            }
            Disposition::Park(wait, timeout) => {
                self.set_call_timer(tid, timeout);
                self.set_state(tid, ThreadState::Parked(wait));
                self.check_blocked_signals(tid);
                return Ok(Next::Switch);
            }
            Disposition::ExitThread => {
                let Thread { pid, clear_tid_address, .. } = self.threads[&tid];
                sys::resume(tid, 0, false)?;
                self.remove_thread(tid);
                self.wake_joining_threads(pid, clear_tid_address);
                return Ok(Next::Switch);
            }
            Disposition::ExitProcess => {
                sys::resume(tid, 0, false)?;
                self.wait_for_process_exit(self.threads[&tid].pid)?;
                return Ok(Next::Switch);
            }
        }
        Ok(Next::Resume(0))
    }

    /// Changes a thread's state, and keeps the indexes of waiting threads consistent with it.
    pub(super) fn set_state(&mut self, tid: Tid, state: ThreadState) {
        let thread = self.threads.get_mut(&tid).expect("a thread is removed only after its exit");
        let group = &mut self.groups[thread.group];
        match mem::replace(&mut thread.state, state) {
            ThreadState::Parked(Wait::Files(_)) => drop(group.file_waiters.remove(&thread.serial)),
            ThreadState::Parked(Wait::Progress) => drop(group.progress_waiters.remove(&thread.serial)),
            ThreadState::Detached => drop(group.detached_threads.remove(&thread.serial)),
            ThreadState::Parked(Wait::Futex { key, .. }) => {
                let waiters = self.futex_waiters.entry(key).or_default();
                waiters.remove(&thread.futex_order);
                if waiters.is_empty() {
                    self.futex_waiters.remove(&key);
                }
            }
            _ => {}
        }
        match &thread.state {
            ThreadState::Parked(Wait::Files(_)) => drop(group.file_waiters.insert(thread.serial, tid)),
            ThreadState::Parked(Wait::Progress) => drop(group.progress_waiters.insert(thread.serial, tid)),
            ThreadState::Detached => drop(group.detached_threads.insert(thread.serial, tid)),
            ThreadState::Parked(Wait::Futex { key, .. }) => {
                self.futex_wait_count += 1;
                thread.futex_order = self.futex_wait_count;
                self.futex_waiters.entry(*key).or_default().insert(thread.futex_order, tid);
            }
            _ => {}
        }
    }

    pub(super) fn enqueue(&mut self, tid: Tid, resumption: Resumption) {
        self.set_state(tid, ThreadState::Runnable(resumption));
        self.groups[self.threads[&tid].group].run_queue.push_back(tid);
    }
}
