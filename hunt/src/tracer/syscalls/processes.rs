//! Calls that name, signal, wait for or end a process.
//!
//! Processes see virtual ids, above any real one, so that a request that contains an id is the same in each execution
//! and a process restored from a snapshot keeps its id.

use std::io;

use libc::*;

use super::{Call, Disposition, ExitHandler};
use crate::tracer::state::{Cause, ThreadState};
use crate::tracer::sys::{self, Tid};
use crate::tracer::{GroupId, Tracer, memory};

/// The offset of `si_pid` in `siginfo_t`.
const SIGINFO_PID_OFFSET: u64 = 16;

/// Calls that take or return a process id and need nothing else.
pub const PID_SYSCALLS: &[i64] = &[
    SYS_setpgid,
    SYS_getpgid,
    SYS_getsid,
    SYS_setsid,
    SYS_prlimit64,
    SYS_pidfd_open,
    SYS_getpriority,
    SYS_setpriority,
    SYS_sched_getaffinity,
    SYS_sched_setaffinity,
    SYS_sched_getparam,
    SYS_sched_setparam,
    SYS_sched_getscheduler,
    SYS_sched_setscheduler,
    SYS_process_vm_readv,
];

impl Tracer {
    /// Translates a process, process group (negative) or thread id that the process `pid` has used.
    pub(in crate::tracer) fn get_real_id(&self, pid: Tid, id: Tid) -> Tid {
        let process = &self.processes[&pid];
        let magnitude = id.saturating_abs();
        let find_in_other_groups = || {
            let is_reachable = |group: &&crate::tracer::state::Group| !group.is_snapshot;
            self.groups.values().filter(is_reachable).find_map(|group| group.processes.get(&magnitude))
        };
        let real_id =
            self.groups[process.group].real_pids.get(&magnitude).or(process.restored_tids.get(&magnitude));
        real_id.or_else(find_in_other_groups).map_or(id, |real_id| real_id * id.signum())
    }

    pub(super) fn translate_pid_result(&self, group_id: GroupId, result: i64) -> i64 {
        self.groups[group_id].virtual_pids.get(&(result as Tid)).map_or(result, |&pid| pid.into())
    }

    pub(super) fn handle_id_query(&mut self, call: &Call) -> io::Result<Disposition> {
        let process = &self.processes[&call.pid];
        let Some(first_pid) = self.groups[call.group].data.settings.first_virtual_pid else {
            return Ok(Disposition::Execute);
        };
        let id = match call.number {
            SYS_gettid if call.tid != call.pid => process
                .restored_tids
                .iter()
                .find(|(_, real_tid)| **real_tid == call.tid)
                .map_or(call.tid, |(tid, _)| *tid),
            SYS_getppid => match process.parent {
                Some(parent) => self.processes.get(&parent).map_or(1, |parent| parent.virtual_pid),
                None => first_pid - 1,
            },
            _ => process.virtual_pid,
        };
        Ok(Disposition::Return(id.into()))
    }

    fn translate_args(&self, call: &Call, indexes: &[usize]) -> [u64; 6] {
        let mut args = call.args;
        for &index in indexes {
            let real_id = self.get_real_id(call.pid, args[index] as Tid);
            if real_id != args[index] as Tid {
                args[index] = real_id as u64;
            }
        }
        args
    }

    pub(super) fn handle_pid_args(&mut self, call: &Call) -> io::Result<Disposition> {
        let args = match call.number {
            SYS_setpgid => self.translate_args(call, &[0, 1]),
            SYS_getpriority | SYS_setpriority => self.translate_args(call, &[1]),
            SYS_getpgid | SYS_getsid | SYS_setsid => {
                return Ok(Disposition::ExecuteWith(
                    self.translate_args(call, &[0]),
                    ExitHandler::TranslatePid,
                ));
            }
            #[cfg(target_arch = "x86_64")]
            SYS_getpgrp => return Ok(Disposition::ExecuteWith(call.args, ExitHandler::TranslatePid)),
            _ => self.translate_args(call, &[0]),
        };
        Ok(if args == call.args {
            Disposition::Execute
        } else {
            Disposition::ExecuteWith(args, ExitHandler::RestoreArgs)
        })
    }

    /// These calls have the process id in the second field of a header.
    pub(super) fn handle_capabilities(&mut self, call: &Call) -> io::Result<Disposition> {
        let address = call.args[0] + 4;
        let bytes = memory::read_array::<4>(call.tid, address)?;
        memory::write_bytes(
            call.tid,
            address,
            &self.get_real_id(call.pid, Tid::from_ne_bytes(bytes)).to_ne_bytes(),
        )?;
        Ok(Disposition::ExecuteWith(call.args, ExitHandler::RestoreMemory { address, bytes: bytes.into() }))
    }

    /// A child must not inherit the instants that its parent has been granted.
    pub(super) fn handle_clone_call(&mut self, _: &Call) -> io::Result<Disposition> {
        self.revoke_clock_reads();
        Ok(Disposition::Execute)
    }

    pub(super) fn handle_exit_call(&mut self, call: &Call) -> io::Result<Disposition> {
        self.revoke_clock_reads();
        Ok(if call.number == SYS_exit_group || self.processes[&call.pid].threads.len() == 1 {
            Disposition::ExitProcess
        } else if call.tid == call.pid {
            // The kernel reports the exit of a first thread only with that of the last.
            Disposition::ExitThread
        } else {
            Disposition::Execute
        })
    }

    pub(super) fn handle_child_wait(&mut self, call: &Call) -> io::Result<Disposition> {
        let (mut args, options_index) = match call.number {
            SYS_wait4 => (self.translate_args(call, &[0]), 2),
            _ if call.args[0] as idtype_t == P_PIDFD => (call.args, 3),
            _ => (self.translate_args(call, &[1]), 3),
        };
        let disposition = Disposition::ExecuteWith(args, ExitHandler::WaitForChild { is_attempt: false });
        if args[options_index] as i32 & WNOHANG != 0 {
            return Ok(self.poll_without_blocking(call, disposition));
        }
        if call.cause == Cause::Signal {
            return Ok(disposition);
        }
        args[options_index] |= WNOHANG as u64;
        Ok(self.try_or_park(call, (args, ExitHandler::WaitForChild { is_attempt: true })))
    }

    /// Returns the call's result, or `None` if an attempt found no child that has changed state.
    pub(super) fn complete_child_wait(
        &mut self,
        call: &Call,
        result: i64,
        is_attempt: bool,
    ) -> io::Result<Option<i64>> {
        if call.number == SYS_wait4 || result < 0 || call.args[2] == 0 {
            let is_missing = call.number == SYS_wait4 && result == 0 && is_attempt;
            return Ok((!is_missing).then(|| self.translate_pid_result(call.group, result)));
        }
        let address = call.args[2] + SIGINFO_PID_OFFSET;
        let child = self.translate_pid_result(call.group, memory::read_u32(call.tid, address)?.into());
        memory::write_bytes(call.tid, address, &(child as Tid).to_ne_bytes())?;
        Ok((child != 0 || !is_attempt).then_some(0))
    }

    pub(super) fn handle_kill(&mut self, call: &Call) -> io::Result<Disposition> {
        let (args, pid, tid, signal) = match call.number {
            SYS_pidfd_send_signal => (call.args, 0, None, call.args[1]),
            SYS_tgkill | SYS_rt_tgsigqueueinfo => {
                let args = self.translate_args(call, &[0, 1]);
                (args, args[0] as Tid, Some(args[1] as Tid), args[2])
            }
            SYS_tkill => {
                let args = self.translate_args(call, &[0]);
                (
                    args,
                    self.threads.get(&(args[0] as Tid)).map_or(0, |thread| thread.pid),
                    Some(args[0] as Tid),
                    args[1],
                )
            }
            _ => {
                let args = self.translate_args(call, &[0]);
                (args, args[0] as Tid, None, args[1])
            }
        };
        let group = &self.groups[call.group];
        let is_parent = group.data.settings.first_virtual_pid == Some(pid.saturating_add(1));
        if is_parent && signal == 0 {
            return Ok(Disposition::Return(0));
        }
        if pid != 0 && !group.virtual_pids.contains_key(&pid.saturating_abs()) {
            self.record_shared_state(|| "sends a signal to a process of another command".into());
        }
        Ok(Disposition::ExecuteWith(args, ExitHandler::SendSignal { pid, tid, signal: signal as i32 }))
    }

    /// Marks the processes that may have received `signal`, and waits for those that it has killed.
    pub(super) fn complete_kill(
        &mut self,
        call: &Call,
        pid: Tid,
        tid: Option<Tid>,
        signal: i32,
    ) -> io::Result<()> {
        let group_id = self.processes.get(&pid.saturating_abs()).map_or(call.group, |process| process.group);
        let candidates: Vec<Tid> =
            if pid > 0 { vec![pid] } else { self.groups[group_id].processes.values().copied().collect() };
        for pid in candidates {
            let Some(process) = self.processes.get(&pid).filter(|_| signal != 0) else { continue };
            // A stopped thread that SIGKILL has woken no longer accepts ptrace requests.
            let is_killed = |tid: &Tid| match self.threads[tid].state {
                ThreadState::Detached => crate::tracer::procfs::is_being_killed(*tid),
                _ => sys::get_signal_mask(*tid).is_err(),
            };
            if signal == SIGKILL && process.threads.values().next().is_none_or(is_killed) {
                self.wait_for_process_exit(pid)?;
            } else {
                self.mark_signalled(pid, tid);
            }
        }
        Ok(())
    }
}
