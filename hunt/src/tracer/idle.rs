//! What may make a thread runnable once a group's run queue is empty.

use std::io::{self, Read};
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollTimeout, poll};

use super::state::{Cause, PolledFile, Resumption, ThreadState, Wait};
use super::sys::{self, Tid};
use super::{GroupId, Tracer, procfs};

/// One step keeps this much of the start of its output, and as much of the end.
const MAX_PRINTED_BYTES: usize = 8 << 20;

/// Polls `files` once. An interrupted poll reports that nothing is ready, unless `timeout` is zero.
pub fn poll_files(files: &mut [PollFd], timeout: PollTimeout) -> io::Result<bool> {
    loop {
        match poll(files, timeout) {
            Err(Errno::EINTR) if timeout == PollTimeout::ZERO => {}
            Err(Errno::EINTR) => return Ok(false),
            result => return Ok(result? > 0),
        }
    }
}

pub fn create_poll_entries(files: &[PolledFile]) -> Vec<PollFd<'_>> {
    files.iter().map(|polled| PollFd::new(polled.file.as_fd(), polled.events)).collect()
}

impl Tracer {
    /// Returns false if the group is quiescent.
    pub(super) fn find_work(
        &mut self,
        group_id: GroupId,
        should_stop: &dyn Fn() -> bool,
    ) -> io::Result<bool> {
        let has_moved_bytes = self.groups[group_id].sockets.transfer()? | self.read_printed(group_id);
        Ok(self.deliver_signals(group_id, true)
            || self.wake_file_waiters(group_id)?
            || self.wake_progress_waiters(group_id)
            || self.wait_for_detached_threads(group_id)?
            || self.fire_due_timer(group_id)?
            || self.wait_for_external_peer(group_id, should_stop)?
            || has_moved_bytes && !self.groups[group_id].detached_threads.is_empty())
    }

    pub(super) fn read_printed(&mut self, group_id: GroupId) -> bool {
        let group = &mut self.groups[group_id];
        let Some(mut output) = group.data.output.as_deref() else { return false };
        let old_length = group.printed.len();
        // The read ends with `WouldBlock` or at the end of the stream, and keeps the bytes either way.
        let _ = output.read_to_end(&mut group.printed);
        let has_read = group.printed.len() > old_length;
        if group.printed.len() > 3 * MAX_PRINTED_BYTES {
            group.printed.drain(MAX_PRINTED_BYTES..group.printed.len() - MAX_PRINTED_BYTES);
        }
        has_read
    }

    pub(super) fn get_polled_files(&self, tid: Tid) -> &[PolledFile] {
        match &self.threads[&tid].state {
            ThreadState::Parked(Wait::Files(files)) => files,
            _ => &[],
        }
    }

    pub(super) fn wake_file_waiters(&mut self, group_id: GroupId) -> io::Result<bool> {
        let (mut owners, mut entries) = (Vec::new(), Vec::new());
        for &tid in self.groups[group_id].file_waiters.values() {
            entries.extend(create_poll_entries(self.get_polled_files(tid)));
            owners.resize(entries.len(), tid);
        }
        if entries.is_empty() || !poll_files(&mut entries, PollTimeout::ZERO)? {
            return Ok(false);
        }
        let is_ready = |(_, entry): &(Tid, &PollFd)| entry.any() != Some(false);
        let mut ready_tids: Vec<Tid> =
            owners.into_iter().zip(&entries).filter(is_ready).map(|(tid, _)| tid).collect();
        ready_tids.dedup();
        ready_tids.into_iter().for_each(|tid| self.enqueue(tid, Resumption::Syscall(Cause::Retry)));
        Ok(true)
    }

    fn wake_progress_waiters(&mut self, group_id: GroupId) -> bool {
        let group = &mut self.groups[group_id];
        if group.retried_at == self.progress_count || group.progress_waiters.is_empty() {
            return false;
        }
        group.retried_at = self.progress_count;
        for tid in group.progress_waiters.values().copied().collect::<Vec<_>>() {
            self.enqueue(tid, Resumption::Syscall(Cause::Retry));
        }
        true
    }

    /// Returns true unless every detached thread sleeps in a call that only the group or the tracer can end.
    fn wait_for_detached_threads(&mut self, group_id: GroupId) -> io::Result<bool> {
        let detached = &self.groups[group_id].detached_threads;
        if detached.is_empty() {
            return Ok(false);
        }
        let is_blocked = |&tid: &Tid| self.threads[&tid].may_block_in_kernel && procfs::is_sleeping(tid);
        // A thread that is examined later may have woken an earlier one before it went to sleep.
        let are_all_blocked = detached.values().all(is_blocked) && detached.values().all(is_blocked);
        let status = sys::wait_for_status(-1, !are_all_blocked)?;
        status.inspect(|&(tid, status)| self.record_status(tid, status));
        Ok(!are_all_blocked || status.is_some())
    }

    /// Returns whether a file that a thread waits for becomes ready within `timeout_ms`, or before the next tick.
    pub fn wait_for_input(&self, group_id: GroupId, timeout_ms: u8) -> io::Result<bool> {
        let waiters = self.groups[group_id].file_waiters.values();
        let mut entries: Vec<PollFd> =
            waiters.flat_map(|&tid| create_poll_entries(self.get_polled_files(tid))).collect();
        poll_files(&mut entries, timeout_ms.into())
    }

    /// Notices signals and kills that came from outside the tracer.
    pub fn poll_external_events(&mut self, group_id: GroupId) -> io::Result<()> {
        while !self.processes.is_empty()
            && let Some((tid, status)) = sys::wait_for_status(-1, false)?
        {
            self.record_status(tid, status);
        }
        let group = &mut self.groups[group_id];
        group.signalled_processes.extend(group.processes.keys());
        self.progress_count += 1;
        Ok(())
    }
}
