//! Calls that wait for files, signals or locks, and reads of random bytes.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use libc::*;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFlags, PollTimeout};
use nix::sys::stat::fstat;
use socket2::SockRef;

use super::time::{Fraction, read_timeout};
use super::{Call, Disposition, ExitHandler, fail_with};
use crate::tracer::clock::Timeout;
use crate::tracer::external::get_inode;
use crate::tracer::idle::{create_poll_entries, poll_files};
use crate::tracer::state::{Cause, PolledFile, Wait};
use crate::tracer::{Tracer, memory, sys};

const POLLFD_BYTES: usize = 8;
const MAX_POLLED_FILES: u64 = 1 << 20;
/// One read of random bytes returns at most this many, as in Linux.
const MAX_RANDOM_BYTES: u64 = 32 << 20;

fn convert_milliseconds(timeout_ms: u64) -> Timeout {
    u64::try_from(timeout_ms as i32)
        .map_or(Timeout::Never, |timeout_ms| Timeout::AfterMicros(timeout_ms * 1000))
}

fn is_ready(files: &[PolledFile]) -> io::Result<bool> {
    poll_files(&mut create_poll_entries(files), PollTimeout::ZERO)
}

fn is_random_device(file: &OwnedFd) -> bool {
    fstat(file).is_ok_and(|status| {
        status.st_mode & S_IFMT == S_IFCHR && [makedev(1, 8), makedev(1, 9)].contains(&status.st_rdev)
    })
}

impl Tracer {
    fn read_call_signal_mask(&mut self, call: &Call, address: u64) -> io::Result<()> {
        if address != 0 {
            self.get_thread(call.tid).call_signal_mask = Some(memory::read_words::<1>(call.tid, address)?[0]);
        }
        Ok(())
    }

    /// Executes the call if it would not block. `None` means that its timeout has passed.
    fn wait_for_files(
        &mut self,
        call: &Call,
        requests: impl IntoIterator<Item = (i32, i16)>,
        timeout: Timeout,
    ) -> io::Result<Option<Disposition>> {
        if timeout == Timeout::AfterMicros(0) {
            return Ok(Some(self.poll_without_blocking(call, Disposition::Execute)));
        }
        let duplicate = |(fd, events): (i32, i16)| {
            // POLLRDHUP, which `PollFlags` lacks, is kept.
            Ok(PolledFile {
                fd,
                file: self.duplicate_fd(call.pid, fd)?,
                events: PollFlags::from_bits_retain(events),
            })
        };
        let files = requests.into_iter().map(duplicate).collect::<io::Result<Vec<_>>>()?;
        Ok(match call.cause {
            _ if call.cause == Cause::Signal || is_ready(&files)? => Some(Disposition::Execute),
            Cause::Timeout => None,
            _ => Some(Disposition::Park(Wait::Files(files), timeout)),
        })
    }

    pub(super) fn handle_poll(&mut self, call: &Call) -> io::Result<Disposition> {
        let [address, count, timeout_arg, mask_address, ..] = call.args;
        let timeout = if call.number == SYS_ppoll {
            self.read_call_signal_mask(call, mask_address)?;
            read_timeout(call, timeout_arg, Fraction::Nanos)?
        } else {
            convert_milliseconds(timeout_arg)
        };
        let count = u64::from(count as u32).min(MAX_POLLED_FILES) as usize;
        let mut bytes = memory::read_bytes(call.tid, address, count * POLLFD_BYTES)?;
        let (entries, _) = bytes.as_chunks_mut::<POLLFD_BYTES>();
        let decode = |&[a, b, c, d, e, f, ..]: &[u8; POLLFD_BYTES]| {
            (i32::from_ne_bytes([a, b, c, d]), i16::from_ne_bytes([e, f]))
        };
        if let Some(disposition) =
            self.wait_for_files(call, entries.iter().map(decode).filter(|(fd, _)| *fd >= 0), timeout)?
        {
            return Ok(disposition);
        }
        entries.iter_mut().for_each(|entry| entry[6..].fill(0));
        memory::write_bytes(call.tid, address, &bytes)?;
        Ok(Disposition::Return(0))
    }

    pub(super) fn handle_select(&mut self, call: &Call) -> io::Result<Disposition> {
        let [fd_count, read_set, write_set, except_set, timeout_address, mask_pair_address] = call.args;
        let is_pselect = call.number == SYS_pselect6;
        if is_pselect && mask_pair_address != 0 {
            self.read_call_signal_mask(call, memory::read_words::<1>(call.tid, mask_pair_address)?[0])?;
        }
        let timeout =
            read_timeout(call, timeout_address, if is_pselect { Fraction::Nanos } else { Fraction::Micros })?;
        let fd_count = u64::from(fd_count as u32).min(MAX_POLLED_FILES) as usize;
        let set_length = fd_count.div_ceil(64) * 8;
        let sets = [(read_set, POLLIN), (write_set, POLLOUT), (except_set, POLLPRI)];
        let sets = sets.into_iter().filter(|&(address, _)| address != 0);
        let mut requests = Vec::new();
        for (address, events) in sets.clone() {
            let bits = memory::read_bytes(call.tid, address, set_length)?;
            requests.extend(
                (0..fd_count).filter(|fd| bits[fd / 8] >> (fd % 8) & 1 != 0).map(|fd| (fd as i32, events)),
            );
        }
        if let Some(disposition) = self.wait_for_files(call, requests, timeout)? {
            return Ok(disposition);
        }
        for (address, _) in sets {
            memory::write_bytes(call.tid, address, &vec![0; set_length])?;
        }
        // The kernel ignores a timeout in read-only memory.
        let _ = memory::write_words(call.tid, timeout_address, [0, 0]);
        Ok(Disposition::Return(0))
    }

    pub(super) fn handle_epoll_wait(&mut self, call: &Call) -> io::Result<Disposition> {
        if matches!(call.number, SYS_epoll_pwait | SYS_epoll_pwait2) {
            self.read_call_signal_mask(call, call.args[4])?;
        }
        let timeout = match call.number {
            SYS_epoll_pwait2 => read_timeout(call, call.args[3], Fraction::Nanos)?,
            _ => convert_milliseconds(call.args[3]),
        };
        Ok(self
            .wait_for_files(call, [(call.args[0] as i32, POLLIN)], timeout)?
            .unwrap_or(Disposition::Return(0)))
    }

    pub(super) fn handle_read(&mut self, call: &Call) -> io::Result<Disposition> {
        let flags = match call.number {
            SYS_recvfrom | SYS_recvmmsg => call.args[3] as i32,
            SYS_recvmsg => call.args[2] as i32,
            _ => 0,
        };
        let file = self.duplicate_fd(call.pid, call.args[0] as i32)?;
        let group = &mut self.groups[call.group];
        if call.number == SYS_read && group.data.has_opened_random_device && is_random_device(&file) {
            return self.write_random_bytes(call, call.args[1], call.args[2]);
        }
        let files = vec![PolledFile { fd: call.args[0] as i32, file, events: PollFlags::POLLIN }];
        let file = &files[0].file;
        if call.cause == Cause::Signal || is_ready(&files)? {
            if !group.sockets.external.is_empty()
                && let Some(peer) = group.sockets.external.get_mut(&get_inode(file.as_fd())?)
            {
                peer.awaited_since = None;
            }
            self.get_thread(call.tid).may_block_in_kernel =
                flags & MSG_WAITALL != 0 || call.number == SYS_recvmmsg;
            return Ok(Disposition::Execute);
        }
        let status_flags = fcntl(file, FcntlArg::F_GETFL)?;
        let is_empty_read =
            call.number == SYS_read && call.args[2] == 0 || status_flags & O_ACCMODE == O_WRONLY;
        if flags & (MSG_DONTWAIT | MSG_ERRQUEUE | MSG_OOB) != 0
            || status_flags & O_NONBLOCK != 0
            || is_empty_read
        {
            return Ok(self.poll_without_blocking(call, Disposition::Execute));
        }
        if call.cause == Cause::Timeout {
            return Ok(fail_with(EAGAIN));
        }
        let socket_timeout = SockRef::from(file).read_timeout().ok().flatten();
        let timeout =
            socket_timeout.map_or(Timeout::Never, |timeout| Timeout::AfterMicros(timeout.as_micros() as u64));
        Ok(Disposition::Park(Wait::Files(files), timeout))
    }

    pub(super) fn handle_getrandom(&mut self, call: &Call) -> io::Result<Disposition> {
        self.write_random_bytes(call, call.args[0], call.args[1])
    }

    fn write_random_bytes(&mut self, call: &Call, address: u64, length: u64) -> io::Result<Disposition> {
        let data = &mut self.groups[call.group].data;
        if data.settings.random_seed.is_none() {
            return Ok(Disposition::Execute);
        }
        let length = length.min(MAX_RANDOM_BYTES) as usize;
        // glibc's allocator asks for one word in every process, and uses it only to detect double frees.
        let is_allocator_key =
            call.number == SYS_getrandom && length == 8 && call.args[2] as u32 == GRND_NONBLOCK;
        let is_visible = length > 0 && !is_allocator_key && data.settings.is_worker;
        self.side_effects.has_read_randomness |= is_visible;
        self.side_effects.has_read_randomness_while_working |= is_visible && data.next_socket_id > 0;
        let bytes: Vec<u8> =
            (0..length.div_ceil(8)).flat_map(|_| data.random.next_u64().to_le_bytes()).collect();
        memory::write_bytes(call.tid, address, &bytes[..length])?;
        Ok(Disposition::Return(length as i64))
    }

    pub(super) fn handle_signal_wait(&mut self, call: &Call) -> io::Result<Disposition> {
        let mut timeout = Timeout::Never;
        match call.number {
            SYS_rt_sigsuspend => self.read_call_signal_mask(call, call.args[0])?,
            SYS_rt_sigtimedwait => {
                let [accepted] = memory::read_words(call.tid, call.args[0])?;
                self.get_thread(call.tid).call_signal_mask =
                    Some(sys::get_signal_mask(call.tid)? & !accepted);
                timeout = read_timeout(call, call.args[2], Fraction::Nanos)?;
            }
            _ => {}
        }
        Ok(match call.cause {
            _ if timeout == Timeout::AfterMicros(0) => self.poll_without_blocking(call, Disposition::Execute),
            // This also covers a signal that the kernel raised on a blocked mask.
            _ if call.cause == Cause::Signal || self.has_deliverable_signal(call.tid) => Disposition::Execute,
            Cause::Timeout => fail_with(EAGAIN),
            _ => Disposition::Park(Wait::Sleep, timeout),
        })
    }

    /// `flock`, and the commands of `fcntl` that lock a file or name a process.
    pub(super) fn handle_file_control(&mut self, call: &Call) -> io::Result<Disposition> {
        let mut args = call.args;
        let command = args[1] as i32;
        let non_blocking_command = match (call.number, command) {
            (SYS_flock, _) => command | LOCK_NB,
            (_, F_SETOWN) => {
                args[2] = self.get_real_id(call.pid, args[2] as i32) as u64;
                return Ok(Disposition::ExecuteWith(args, ExitHandler::RestoreArgs));
            }
            (_, F_SETLK | F_SETLKW) => F_SETLK,
            _ => F_OFD_SETLK,
        };
        self.record_file_lock(call);
        if non_blocking_command == command || call.cause == Cause::Signal {
            return Ok(Disposition::Execute);
        }
        args[1] = non_blocking_command as u64;
        Ok(self.try_or_park(call, (args, ExitHandler::LockFile)))
    }
}
