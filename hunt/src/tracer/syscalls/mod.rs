//! The intercepted system calls. One table gives both the seccomp filter and the handler of each call.
#![allow(non_upper_case_globals, reason = "system call numbers keep their names from libc")]

mod files;
mod futex;
mod network;
mod processes;
mod time;
mod waits;

use std::collections::BTreeMap;
use std::io;
use std::sync::LazyLock;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

pub use files::{FileAccesses, FileWrites};
pub use futex::FutexKey;

use super::clock::Timeout;
use super::registers::Registers;
use super::run_loop::Next;
use super::state::{Cause, Wait};
use super::sys::Tid;
use super::{GroupId, Tracer};

pub type Args = [u64; 6];

/// A system call at its entry.
pub struct Call {
    pub tid: Tid,
    pub pid: Tid,
    pub group: GroupId,
    pub number: i64,
    pub args: Args,
    pub cause: Cause,
}

/// What the tracer does with a system call.
pub enum Disposition {
    Execute,
    /// Executes it with these arguments, and handles its exit.
    ExecuteWith(Args, ExitHandler),
    /// The same for a non-blocking attempt, which counts as progress only if it succeeds.
    Try((Args, ExitHandler)),
    /// Skips it.
    Return(i64),
    /// Lets the other runnable threads go first.
    Yield,
    Park(Wait, Timeout),
    ExitThread,
    ExitProcess,
}

fn fail_with(error_number: i32) -> Disposition {
    Disposition::Return(-i64::from(error_number))
}

/// What is left to do at a system call's exit, besides restoring its arguments.
pub enum ExitHandler {
    RestoreArgs,
    /// The result is a process id.
    TranslatePid,
    RestoreMemory {
        address: u64,
        bytes: Vec<u8>,
    },
    /// `is_attempt` is set if the caller wanted to block and WNOHANG was added.
    WaitForChild {
        is_attempt: bool,
    },
    LockFile,
    SendSignal {
        pid: Tid,
        tid: Option<Tid>,
        signal: i32,
    },
    CreateTimerFd,
    CreateSocketPair,
    Listen,
}

type Handler = fn(&mut Tracer, &Call) -> io::Result<Disposition>;

/// The calls that both architectures have.
const HANDLERS: &[(&[i64], Handler)] = &[
    (&[SYS_clock_gettime, SYS_gettimeofday], Tracer::handle_clock_read),
    (&[SYS_nanosleep, SYS_clock_nanosleep], Tracer::handle_sleep),
    (&[SYS_setitimer, SYS_getitimer], Tracer::handle_itimer),
    (
        &[SYS_timer_create, SYS_timerfd_create, SYS_timer_delete, SYS_timer_getoverrun],
        Tracer::handle_timer_lifetime,
    ),
    (
        &[SYS_timer_settime, SYS_timer_gettime, SYS_timerfd_settime, SYS_timerfd_gettime],
        Tracer::handle_timer_setting,
    ),
    (&[SYS_sched_yield], Tracer::handle_yield),
    (&[SYS_futex], Tracer::handle_futex),
    (&[SYS_ppoll], Tracer::handle_poll),
    (&[SYS_pselect6], Tracer::handle_select),
    (&[SYS_epoll_pwait, SYS_epoll_pwait2], Tracer::handle_epoll_wait),
    (
        &[SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_accept, SYS_accept4],
        Tracer::handle_read,
    ),
    (&[SYS_rt_sigsuspend, SYS_rt_sigtimedwait], Tracer::handle_signal_wait),
    (&[SYS_flock, SYS_fcntl], Tracer::handle_file_control),
    (&[SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg], Tracer::handle_write),
    (&[SYS_sendfile, SYS_splice, SYS_tee], Tracer::handle_kernel_wait),
    (&[SYS_connect], Tracer::handle_connect),
    (&[SYS_bind], Tracer::handle_bind),
    (&[SYS_getsockname], Tracer::handle_getsockname),
    (&[SYS_listen], |_, call| Ok(Disposition::ExecuteWith(call.args, ExitHandler::Listen))),
    (&[SYS_socketpair], |_, call| Ok(Disposition::ExecuteWith(call.args, ExitHandler::CreateSocketPair))),
    (&[SYS_getrandom], Tracer::handle_getrandom),
    (files::PATH_SYSCALLS, Tracer::handle_path),
    (
        &[SYS_shmget, SYS_semget, SYS_msgget, SYS_mq_open, SYS_semop, SYS_msgrcv, SYS_msgsnd],
        Tracer::handle_ipc,
    ),
    (&[SYS_clone, SYS_clone3], Tracer::handle_clone_call),
    (&[SYS_exit, SYS_exit_group], Tracer::handle_exit_call),
    (&[SYS_wait4, SYS_waitid], Tracer::handle_child_wait),
    (&[SYS_getpid, SYS_gettid, SYS_getppid], Tracer::handle_id_query),
    (&[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo], Tracer::handle_kill),
    (&[SYS_pidfd_send_signal], Tracer::handle_kill),
    (processes::PID_SYSCALLS, Tracer::handle_pid_args),
    (&[SYS_capget, SYS_capset], Tracer::handle_capabilities),
    (&[SYS_madvise], Tracer::handle_madvise),
    (&[SYS_signalfd4], Tracer::handle_signalfd),
    // Runtimes fall back to calls that the tracer controls.
    (&[SYS_io_uring_setup, SYS_futex_waitv], |_, _| Ok(fail_with(ENOSYS))),
];

#[cfg(target_arch = "x86_64")]
const LEGACY_HANDLERS: &[(&[i64], Handler)] = &[
    (&[SYS_time], Tracer::handle_clock_read),
    (&[SYS_alarm], Tracer::handle_alarm),
    (&[SYS_poll], Tracer::handle_poll),
    (&[SYS_select], Tracer::handle_select),
    (&[SYS_epoll_wait], Tracer::handle_epoll_wait),
    (&[SYS_pause], Tracer::handle_signal_wait),
    (files::LEGACY_PATH_SYSCALLS, Tracer::handle_path),
    (&[SYS_fork, SYS_vfork], Tracer::handle_clone_call),
    (&[SYS_getpgrp], Tracer::handle_pid_args),
    (&[SYS_signalfd], Tracer::handle_signalfd),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_HANDLERS: &[(&[i64], Handler)] = &[];

/// libc lacks this number for some targets.
#[cfg(target_arch = "aarch64")]
const SYS_sendfile: i64 = 71;

/// Calls that are intercepted only when the argument at an index has one of these values.
const CONDITIONS: &[(i64, u8, &[i32])] = &[
    (SYS_fcntl, 1, &[F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW, F_SETOWN]),
    (SYS_madvise, 2, &[MADV_DONTFORK, MADV_WIPEONFORK]),
];

static HANDLER_BY_NUMBER: LazyLock<Vec<Option<Handler>>> = LazyLock::new(|| {
    let mut handlers = vec![None; 512];
    for &(numbers, handler) in HANDLERS.iter().chain(LEGACY_HANDLERS) {
        numbers.iter().for_each(|&number| handlers[number as usize] = Some(handler));
    }
    handlers
});

pub fn get_filter() -> &'static BpfProgram {
    static FILTER: LazyLock<BpfProgram> =
        LazyLock::new(|| compile_filter().expect("the filter's table is valid"));
    &FILTER
}

fn compile_filter() -> Result<BpfProgram, seccompiler::BackendError> {
    let numbers = HANDLERS.iter().chain(LEGACY_HANDLERS).flat_map(|(numbers, _)| *numbers);
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = numbers.map(|&number| (number, Vec::new())).collect();
    for &(number, index, values) in CONDITIONS {
        for &value in values {
            let condition =
                SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value as u64)?;
            rules.entry(number).or_default().push(SeccompRule::new(vec![condition])?);
        }
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Trace(0), architecture)?.try_into()
}

impl Tracer {
    pub(super) fn dispatch(&mut self, call: &Call) -> io::Result<Disposition> {
        let handler = HANDLER_BY_NUMBER.get(call.number as usize).copied().flatten();
        // A handler of a poll or a clock read counts on from the previous value. Any other call ends the spin.
        let thread = self.get_thread(call.tid);
        thread.previous_spin_count = std::mem::take(&mut thread.spin_count);
        handler.map_or(Ok(Disposition::Execute), |handler| handler(self, call))
    }

    /// Handles the exit of a system call that was executed with an [`ExitHandler`].
    pub(super) fn complete_syscall(&mut self, tid: Tid) -> io::Result<Next> {
        let thread = self.get_thread(tid);
        let Some(handler) = thread.exit_handler.take() else { return Ok(Next::Resume(0)) };
        let entry = thread.entry;
        let (number, args) = (entry.get_number(), entry.get_args());
        let call = Call { tid, pid: thread.pid, group: thread.group, number, args, cause: Cause::Entry };
        let mut registers = Registers::read(tid)?;
        let result = registers.get_result();
        let mut next = Next::Resume(0);
        let final_result = match handler {
            ExitHandler::RestoreArgs => Some(result),
            ExitHandler::TranslatePid => Some(self.translate_pid_result(call.group, result)),
            ExitHandler::RestoreMemory { address, bytes } => {
                super::memory::write_bytes(tid, address, &bytes)?;
                Some(result)
            }
            ExitHandler::WaitForChild { is_attempt } => {
                self.complete_child_wait(&call, result, is_attempt)?
            }
            ExitHandler::LockFile => {
                Some(result).filter(|&result| !matches!(-result as i32, EAGAIN | EACCES))
            }
            ExitHandler::SendSignal { pid, tid, signal } => {
                self.complete_kill(&call, pid, tid, signal)?;
                next = Next::Switch;
                Some(result)
            }
            _ if result < 0 => Some(result),
            ExitHandler::CreateTimerFd => {
                self.complete_timerfd_create(&call, result as i32);
                Some(result)
            }
            ExitHandler::CreateSocketPair => self.complete_socketpair(&call).map(|()| Some(result))?,
            ExitHandler::Listen => self.complete_listen(&call).map(|()| Some(result))?,
        };
        if !self.threads.contains_key(&tid) {
            return Ok(Next::Switch);
        }
        let Some(final_result) = final_result else {
            self.get_thread(tid).must_park = true;
            return entry.repeat_syscall(tid, number).map(|()| Next::Resume(0));
        };
        self.progress_count += 1;
        registers.set_args(&args);
        registers.set_result(final_result);
        registers.write(tid)?;
        if matches!(next, Next::Switch) {
            self.enqueue(tid, super::state::Resumption::Continue);
        }
        Ok(next)
    }

    /// Evaluates a call that has a non-blocking form: tries `attempt`, and parks if the previous attempt failed.
    fn try_or_park(&mut self, call: &Call, attempt: (Args, ExitHandler)) -> Disposition {
        if std::mem::take(&mut self.get_thread(call.tid).must_park) {
            Disposition::Park(Wait::Progress, Timeout::Never)
        } else {
            Disposition::Try(attempt)
        }
    }

    /// A call that may sleep in the kernel until another traced thread acts.
    fn handle_kernel_wait(&mut self, call: &Call) -> io::Result<Disposition> {
        self.get_thread(call.tid).may_block_in_kernel = true;
        Ok(Disposition::Execute)
    }

    fn handle_ipc(&mut self, call: &Call) -> io::Result<Disposition> {
        let is_creation = matches!(call.number, SYS_shmget | SYS_semget | SYS_msgget);
        if is_creation && call.args[0] as i32 != IPC_PRIVATE || call.number == SYS_mq_open {
            self.record_shared_state(|| "uses a named System V or POSIX IPC object".into());
        }
        self.handle_kernel_wait(call)
    }

    /// Keeps all memory in a forked copy, which snapshots rely on.
    fn handle_madvise(&mut self, call: &Call) -> io::Result<Disposition> {
        Ok(match call.args[2] as i32 {
            _ if self.groups[call.group].data.settings.random_seed.is_none() => Disposition::Execute,
            MADV_DONTFORK => Disposition::Return(0),
            _ => fail_with(EINVAL),
        })
    }

    fn handle_signalfd(&mut self, _: &Call) -> io::Result<Disposition> {
        let reason = "a process receives signals through signalfd, whose readiness the scheduler cannot see; \
                      use a signal handler or sigwait";
        self.side_effects.uncontrolled.get_or_insert_with(|| reason.to_owned());
        Ok(Disposition::Execute)
    }
}
