//! Waits in real time, with the clock stopped, for peers that the tracer does not run.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::poll::PollTimeout;
use nix::sys::stat::fstat;

use super::idle::{create_poll_entries, poll_files};
use super::sys::Tid;
use super::{GroupId, NetworkMode, Tracer, procfs};
use crate::system::Address;

/// How long an event loop is held for a peer that may never answer, such as a metrics collector.
const UNCERTAIN_RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct ExternalPeer {
    pub address: Address,
    /// Whether each send to it is a step of the schedule.
    pub is_scheduled: bool,
    /// When something was last sent to it, if nothing has been received since.
    pub awaited_since: Option<Instant>,
}

/// A group's sockets to external peers, by inode.
pub type ExternalFiles = HashMap<u64, ExternalPeer>;

pub fn get_inode(file: BorrowedFd) -> io::Result<u64> {
    Ok(fstat(file)?.st_ino)
}

/// How a thread waits for an external file.
struct ExternalWait {
    tid: Tid,
    /// `None` for the terminal.
    inode: Option<u64>,
    /// False if the file is only registered with the thread's event loop.
    is_direct: bool,
}

impl Tracer {
    fn find_external_wait(&self, group_id: GroupId) -> io::Result<Option<ExternalWait>> {
        let group = &self.groups[group_id];
        let is_debugged = matches!(group.data.settings.network, NetworkMode::Debugged { .. });
        let is_awaited =
            |inode| group.sockets.external.get(&inode).is_some_and(|peer| peer.awaited_since.is_some());
        if !is_debugged && !group.sockets.external.values().any(|peer| peer.awaited_since.is_some()) {
            return Ok(None);
        }
        let terminal = get_inode(io::stdin().as_fd()).ok().filter(|_| is_debugged);
        for &tid in group.file_waiters.values() {
            for polled in self.get_polled_files(tid) {
                let own_inode = get_inode(polled.file.as_fd())?;
                let fd_info = procfs::read_fd_info(std::process::id() as Tid, polled.file.as_raw_fd())?;
                let registered = procfs::parse_epoll_entries(&fd_info).into_iter().map(|entry| entry.inode);
                for inode in registered.chain([own_inode]) {
                    if Some(inode) == terminal || is_awaited(inode) {
                        let is_direct = inode == own_inode;
                        return Ok(Some(ExternalWait {
                            tid,
                            inode: is_awaited(inode).then_some(inode),
                            is_direct,
                        }));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Returns false if no thread waits for an external response.
    pub(super) fn wait_for_external_peer(
        &mut self,
        group_id: GroupId,
        should_stop: &dyn Fn() -> bool,
    ) -> io::Result<bool> {
        let Some(wait) = self.find_external_wait(group_id)? else { return Ok(false) };
        let timer = self.threads[&wait.tid].timer.map(|id| self.groups[group_id].timers[&id]);
        let timeout = match timer {
            _ if wait.inode.is_none() => Duration::MAX,
            _ if !wait.is_direct => UNCERTAIN_RESPONSE_TIMEOUT,
            Some(timer) => Duration::from_millis(timer.due.get_deadline_ms(self.now_ms) - self.now_ms),
            None => Duration::MAX,
        };
        let peer = wait.inode.and_then(|inode| self.groups[group_id].sockets.external.get(&inode));
        let start_time = peer.and_then(|peer| peer.awaited_since).unwrap_or_else(Instant::now);
        while start_time.elapsed() < timeout {
            // Any waiter's file ends the wait, because another thread may receive the response.
            let waiters = self.groups[group_id].file_waiters.values();
            let mut entries: Vec<_> =
                waiters.flat_map(|&tid| create_poll_entries(self.get_polled_files(tid))).collect();
            if poll_files(&mut entries, PollTimeout::NONE)? {
                return Ok(true);
            }
            if should_stop() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            if self.groups[group_id].data.settings.network != NetworkMode::Scheduled {
                self.poll_external_events(group_id)?;
                if self.deliver_signals(group_id, true) || !self.threads.contains_key(&wait.tid) {
                    return Ok(true);
                }
            }
        }
        if let Some(peer) =
            wait.inode.and_then(|inode| self.groups[group_id].sockets.external.get_mut(&inode))
        {
            peer.awaited_since = None;
            self.silent_peers.extend((!wait.is_direct).then(|| peer.address.clone()));
        }
        Ok(true)
    }
}
