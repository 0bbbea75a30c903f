//! The system calls of the tracer that no library wraps safely: ptrace with real-time signals, pidfds, `kcmp`, a
//! per-thread interval timer, and the set-up of a child between `fork` and `exec`.
#![allow(unsafe_code)]

use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::Once;
use std::time::Duration;

use libc::{c_long, c_uint};
use seccompiler::BpfProgram;

/// A kernel thread id. A process is named by the id of its first thread.
pub type Tid = i32;

const KCMP_FILE: c_long = 0;

fn check(result: c_long) -> io::Result<c_long> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// `address` and `data` must be valid for what `request` reads or writes in this process.
unsafe fn call_ptrace(request: c_uint, tid: Tid, address: usize, data: usize) -> io::Result<c_long> {
    // SAFETY: the caller's contract.
    check(unsafe { libc::syscall(libc::SYS_ptrace, c_long::from(request), c_long::from(tid), address, data) })
}

/// Resumes a stopped thread with `signal` (0 for none). It stops again at the exit of its system call if
/// `stops_at_exit` is set.
pub fn resume(tid: Tid, signal: i32, stops_at_exit: bool) -> io::Result<()> {
    let request = if stops_at_exit { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
    // SAFETY: these requests take no pointer.
    unsafe { call_ptrace(request as c_uint, tid, 0, signal as usize) }.map(drop)
}

/// Traces every descendant of `tid`, and has the kernel kill them all if this thread ends.
pub fn set_trace_options(tid: Tid) -> io::Result<()> {
    let options = libc::PTRACE_O_EXITKILL
        | libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC;
    // SAFETY: this request takes no pointer.
    unsafe { call_ptrace(libc::PTRACE_SETOPTIONS as c_uint, tid, 0, options as usize) }.map(drop)
}

/// The thread id that belongs to a clone or exec event.
pub fn get_event_tid(tid: Tid) -> io::Result<Tid> {
    let mut message = 0_u64;
    // SAFETY: the kernel writes one word to `message`.
    unsafe { call_ptrace(libc::PTRACE_GETEVENTMSG as c_uint, tid, 0, &raw mut message as usize) }?;
    Ok(message as Tid)
}

/// Whether a stop with a stop signal is the group-stop itself, as opposed to the delivery of the signal.
pub fn is_group_stop(tid: Tid) -> bool {
    let mut info = MaybeUninit::<libc::siginfo_t>::uninit();
    // SAFETY: the kernel writes at most one `siginfo_t`.
    unsafe { call_ptrace(libc::PTRACE_GETSIGINFO as c_uint, tid, 0, info.as_mut_ptr() as usize) }.is_err()
}

pub fn get_signal_mask(tid: Tid) -> io::Result<u64> {
    let mut mask = 0_u64;
    // SAFETY: the kernel writes 8 bytes to `mask`.
    unsafe { call_ptrace(0x420a, tid, 8, &raw mut mask as usize) }?;
    Ok(mask)
}

pub fn set_signal_mask(tid: Tid, mask: u64) -> io::Result<()> {
    // SAFETY: the kernel reads 8 bytes from `mask`.
    unsafe { call_ptrace(0x420b, tid, 8, &raw const mask as usize) }.map(drop)
}

/// Reads the register set `kind` into `words`, and returns the number of words filled.
pub fn get_register_set(tid: Tid, kind: usize, words: &mut [u64]) -> io::Result<usize> {
    let mut vector = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
    // SAFETY: the kernel writes at most `iov_len` bytes to `words`.
    unsafe { call_ptrace(libc::PTRACE_GETREGSET as c_uint, tid, kind, &raw mut vector as usize) }?;
    Ok(vector.iov_len / 8)
}

pub fn set_register_set<T: Copy>(tid: Tid, kind: usize, words: &[T]) -> io::Result<()> {
    let mut vector = libc::iovec { iov_base: words.as_ptr().cast_mut().cast(), iov_len: size_of_val(words) };
    // SAFETY: the kernel only reads `iov_len` bytes from `words`.
    unsafe { call_ptrace(libc::PTRACE_SETREGSET as c_uint, tid, kind, &raw mut vector as usize) }.map(drop)
}

/// Waits for a status change of `tid`, or with -1 of any thread that the calling thread traces. `None` means that
/// a signal interrupted the wait, or with `is_blocking` unset that nothing has changed.
pub fn wait_for_status(tid: Tid, is_blocking: bool) -> io::Result<Option<(Tid, i32)>> {
    let mut status = 0;
    let flags = libc::__WALL | libc::__WNOTHREAD | if is_blocking { 0 } else { libc::WNOHANG };
    // SAFETY: the kernel writes one integer to `status`.
    match check(unsafe { libc::waitpid(tid, &raw mut status, flags) }.into()) {
        Ok(0) => Ok(None),
        Ok(tid) => Ok(Some((tid as Tid, status))),
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn send_signal(pid: Tid, signal: i32) {
    // SAFETY: no pointer is passed. The target may have exited, which is no error here.
    unsafe { libc::kill(pid, signal) };
}

/// Queues `signal` as the POSIX timer `timer_id` would, for the process `pid` or for its thread `tid`.
pub fn send_timer_signal(pid: Tid, tid: Option<Tid>, signal: i32, timer_id: i32, value: u64) {
    let mut info = [0_i32; 32];
    info[..8].copy_from_slice(&[
        signal,
        0,
        libc::SI_TIMER,
        0,
        timer_id,
        0,
        value as i32,
        (value >> 32) as i32,
    ]);
    // SAFETY: the kernel reads the 128 bytes of `info`.
    unsafe {
        match tid {
            Some(tid) => libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid, signal, info.as_ptr()),
            None => libc::syscall(libc::SYS_rt_sigqueueinfo, pid, signal, info.as_ptr()),
        }
    };
}

pub fn open_pidfd(pid: Tid) -> io::Result<OwnedFd> {
    // SAFETY: on success the result is a new descriptor that nothing else owns.
    unsafe { check(libc::syscall(libc::SYS_pidfd_open, pid, 0)).map(|fd| OwnedFd::from_raw_fd(fd as i32)) }
}

/// Duplicates the descriptor `fd` of another process into this one.
pub fn duplicate_remote_fd(pidfd: BorrowedFd, fd: i32) -> io::Result<OwnedFd> {
    // SAFETY: on success the result is a new descriptor that nothing else owns.
    unsafe {
        check(libc::syscall(libc::SYS_pidfd_getfd, pidfd.as_raw_fd(), fd, 0))
            .map(|fd| OwnedFd::from_raw_fd(fd as i32))
    }
}

/// Whether two descriptors of `pid` refer to one open file description.
pub fn is_same_open_file(pid: Tid, first_fd: i32, second_fd: i32) -> io::Result<bool> {
    // SAFETY: no pointer is passed.
    let order = unsafe {
        libc::syscall(libc::SYS_kcmp, pid, pid, KCMP_FILE, c_long::from(first_fd), c_long::from(second_fd))
    };
    Ok(check(order)? == 0)
}

/// Arms the timerfd to expire at once, or disarms it.
pub fn set_timerfd(file: BorrowedFd, is_expired: bool) -> io::Result<()> {
    // SAFETY: all zeroes is a valid `itimerspec`.
    let mut setting: libc::itimerspec = unsafe { mem::zeroed() };
    setting.it_value.tv_nsec = is_expired.into();
    // SAFETY: the kernel reads `setting`, and the old value is not requested.
    let result = unsafe {
        libc::timerfd_settime(file.as_raw_fd(), libc::TFD_TIMER_ABSTIME, &raw const setting, ptr::null_mut())
    };
    check(result.into()).map(drop)
}

/// Makes the child of `command` stop for the calling thread after `exec`, with `filter` installed.
pub fn trace_child(command: &mut Command, filter: &'static BpfProgram) {
    let prepare = move || {
        let program =
            libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
        // SAFETY: `program` points at `filter`, whose elements have the layout of `sock_filter`.
        unsafe {
            call_ptrace(libc::PTRACE_TRACEME as c_uint, 0, 0, 0)?;
            // Containers may forbid this. Addresses then vary, which the determinism checks notice if it matters.
            libc::personality(libc::ADDR_NO_RANDOMIZE as libc::c_ulong);
            #[cfg(target_arch = "x86_64")]
            libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV);
            let install = || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program);
            // Only a privileged user may install a filter and still run set-user-ID programs.
            if install() == -1 {
                check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0).into())?;
                check(install().into())?;
            }
        }
        Ok(())
    };
    // SAFETY: `prepare` makes only system calls, which are safe after `fork` in a multi-threaded process.
    unsafe { command.pre_exec(prepare) };
}

/// Interrupts the blocking system calls of the thread that created it, once in each period.
pub struct IntervalTimer(libc::timer_t);

impl IntervalTimer {
    pub fn start(period: Duration) -> io::Result<Self> {
        extern "C" fn ignore_signal(_: i32) {}
        static INSTALL_HANDLER: Once = Once::new();
        let signal = libc::SIGRTMIN() + 3;
        // SAFETY: the structures are plain data for which all zeroes is valid, and the handler does nothing.
        unsafe {
            INSTALL_HANDLER.call_once(|| {
                let mut action: libc::sigaction = mem::zeroed();
                action.sa_sigaction = ignore_signal as extern "C" fn(i32) as usize;
                libc::sigaction(signal, &raw const action, ptr::null_mut());
            });
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = libc::syscall(libc::SYS_gettid) as i32;
            let mut id = mem::zeroed();
            check(libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut id).into())?;
            let mut setting: libc::itimerspec = mem::zeroed();
            setting.it_value.tv_nsec = period.subsec_nanos().into();
            setting.it_interval = setting.it_value;
            libc::timer_settime(id, 0, &raw const setting, ptr::null_mut());
            Ok(Self(id))
        }
    }
}

impl Drop for IntervalTimer {
    fn drop(&mut self) {
        // SAFETY: the timer was created by `start` and is deleted once.
        unsafe { libc::timer_delete(self.0) };
    }
}
