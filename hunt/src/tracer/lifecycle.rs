//! The creation, `exec` and exit of traced threads and processes.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::rc::Rc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use redouble_sim::search::Rng;

use super::clock::LocalClock;
use super::registers::Registers;
use super::state::{Group, GroupData, Process, Resumption, Thread, ThreadState};
use super::sys::{self, Tid};
use super::syscalls::{self, ExitHandler, FileAccesses};
use super::{GroupId, GroupSettings, NetworkMode, Tracer, memory, vdso};
use crate::system::ProcessEvent;

const OUTPUT_PIPE_BYTES: i32 = 1 << 20;
/// The number of virtual process ids that one group cycles through.
pub const VIRTUAL_PIDS_PER_GROUP: i32 = 100_000;

/// Waits until `tid` reports a status.
pub fn wait_for_thread(tid: Tid) -> io::Result<i32> {
    loop {
        if let Some((_, status)) = sys::wait_for_status(tid, true)? {
            return Ok(status);
        }
    }
}

impl Tracer {
    /// Starts `command`, stopped before its first instruction. An error of kind `PermissionDenied` or `Unsupported`
    /// means that the system forbids tracing.
    pub fn spawn(&mut self, mut command: Command, settings: GroupSettings) -> io::Result<GroupId> {
        let mut output = None;
        if settings.network == NetworkMode::Scheduled {
            let (reader, writer) = io::pipe()?;
            fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            // A smaller pipe only makes a large write slower.
            let _ = fcntl(&reader, FcntlArg::F_SETPIPE_SZ(OUTPUT_PIPE_BYTES));
            // A process of another user may reopen /dev/stdout.
            nix::sys::stat::fchmod(&writer, nix::sys::stat::Mode::from_bits_truncate(0o666))?;
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
            output = Some(Rc::new(reader));
        }
        sys::trace_child(&mut command, syscalls::get_filter());
        let pid = command.spawn()?.id() as Tid;
        drop(command);
        let group_id = self.groups.insert(Group::new(GroupData {
            clock: LocalClock::new(settings.clock),
            random: Rng::new(settings.random_seed.unwrap_or(0)),
            settings,
            output,
            syscall_count: 0,
            next_serial: 0,
            process_count: 0,
            next_timer_id: 0,
            next_socket_id: 0,
            has_opened_random_device: false,
            socket_pairs: Vec::new(),
            files: FileAccesses::default(),
        }));
        self.groups[group_id].root = pid;
        self.adopt_root(group_id, pid).inspect_err(|_| {
            sys::send_signal(pid, libc::SIGKILL);
            self.kill(group_id);
        })?;
        Ok(group_id)
    }

    fn adopt_root(&mut self, group_id: GroupId, pid: Tid) -> io::Result<()> {
        wait_for_thread(pid)?;
        sys::set_trace_options(pid)?;
        self.add_process(group_id, pid, None)?;
        self.add_thread(pid, pid);
        self.enqueue(pid, Resumption::Continue);
        // Fails now, not at the first wait, where a container forbids `pidfd_getfd`.
        sys::duplicate_remote_fd(self.processes[&pid].pidfd.as_fd(), libc::STDERR_FILENO)?;
        self.patch_auxiliary_vector(pid, false)
    }

    pub(super) fn add_process(&mut self, group_id: GroupId, pid: Tid, parent: Option<Tid>) -> io::Result<()> {
        let group = &mut self.groups[group_id];
        let virtual_pid = loop {
            let Some(first_pid) = group.data.settings.first_virtual_pid else { break pid };
            let candidate = first_pid + group.data.process_count % VIRTUAL_PIDS_PER_GROUP;
            group.data.process_count += 1;
            if !group.processes.contains_key(&candidate) {
                break candidate;
            }
        };
        self.processes.insert(pid, Process::new(group_id, sys::open_pidfd(pid)?, virtual_pid, parent));
        group.processes.insert(virtual_pid, pid);
        group.virtual_pids.insert(pid, virtual_pid);
        group.real_pids.insert(virtual_pid, pid);
        Ok(())
    }

    pub(super) fn add_thread(&mut self, pid: Tid, tid: Tid) {
        let group_id = self.processes[&pid].group;
        let serial = self.groups[group_id].data.next_serial;
        self.groups[group_id].data.next_serial += 1;
        self.get_process(pid).threads.insert(serial, tid);
        self.threads.insert(tid, Thread::new(pid, group_id, serial));
    }

    /// Waits for the first stop of a new thread. Returns false if it was killed before that.
    pub(super) fn wait_for_new_thread(&mut self, tid: Tid) -> io::Result<bool> {
        let status = self.early_statuses.remove(&tid).map_or_else(|| wait_for_thread(tid), Ok)?;
        Ok(libc::WIFSTOPPED(status))
    }

    /// Registers the thread or process that `tid` has created. Returns whether `tid` may continue.
    pub(super) fn handle_clone(&mut self, tid: Tid, is_vfork: bool) -> io::Result<bool> {
        let child = sys::get_event_tid(tid)?;
        let registers = Registers::read(tid)?;
        let args = registers.get_args();
        let (flags, clear_tid_address) = match registers.get_number() {
            libc::SYS_clone => (args[0], args[if cfg!(target_arch = "x86_64") { 3 } else { 4 }]),
            libc::SYS_clone3 => {
                memory::read_words(tid, args[0]).map(|[flags, _, address]| (flags, address))?
            }
            _ => (0, 0),
        };
        let has_flag = |flag: i32| flags & flag as u64 != 0;
        if !self.wait_for_new_thread(child)? {
            return Ok(true);
        }
        let Thread { pid, group, .. } = self.threads[&tid];
        if has_flag(libc::CLONE_THREAD) {
            self.add_thread(pid, child);
        } else {
            let parent = if has_flag(libc::CLONE_PARENT) { self.processes[&pid].parent } else { Some(pid) };
            self.add_process(group, child, parent)?;
            self.add_thread(child, child);
            let (has_vdso, created_at) =
                (self.processes[&pid].has_vdso, self.groups[group].data.syscall_count);
            let process = self.get_process(child);
            (process.has_vdso, process.created_at) = (has_vdso, created_at);
            self.get_thread(tid).exit_handler = Some(ExitHandler::TranslatePid);
            self.get_thread(tid).entry = registers;
        }
        if has_flag(libc::CLONE_CHILD_CLEARTID) {
            self.get_thread(child).clear_tid_address = clear_tid_address;
        }
        self.enqueue(child, Resumption::Continue);
        if is_vfork {
            self.get_process(child).vfork_parent = Some(tid);
            self.set_state(tid, ThreadState::Suspended);
        }
        Ok(!is_vfork)
    }

    pub(super) fn handle_exec(&mut self, pid: Tid) -> io::Result<()> {
        // `exec` ends every other thread, and the thread that called it takes the process's id.
        for tid in self.processes[&pid].threads.values().copied().collect::<Vec<_>>() {
            self.remove_thread(tid);
        }
        self.add_thread(pid, pid);
        self.get_process(pid).restored_tids.clear();
        self.delete_interval_timers(pid, true);
        self.release_vfork_parent(pid);
        self.patch_auxiliary_vector(pid, true)
    }

    /// Replaces or hides a new program's vDSO, and seeds `AT_RANDOM`.
    fn patch_auxiliary_vector(&mut self, pid: Tid, is_inside_exec: bool) -> io::Result<()> {
        let stack_pointer = Registers::read(pid)?.get_stack_pointer();
        let [arg_count] = memory::read_words(pid, stack_pointer)?;
        let mut address = stack_pointer + 8 * (arg_count + 2);
        // The strings follow the vector, so a read of 16 words does not leave the stack.
        address = loop {
            let words: [u64; 16] = memory::read_words(pid, address)?;
            match words.iter().position(|&word| word == 0) {
                Some(index) => break address + 8 * (index as u64 + 1),
                None => address += 8 * 16,
            }
        };
        loop {
            match memory::read_words(pid, address)? {
                [libc::AT_NULL, _] => return Ok(()),
                [libc::AT_SYSINFO_EHDR, kernel_address] => {
                    let replacement = vdso::install(pid, kernel_address, is_inside_exec)?;
                    self.get_process(pid).has_vdso = replacement.is_some();
                    let entry =
                        replacement.map_or([libc::AT_IGNORE, 0], |image| [libc::AT_SYSINFO_EHDR, image]);
                    memory::write_words(pid, address, entry)?;
                }
                [libc::AT_RANDOM, bytes_address] => {
                    let data = &mut self.groups[self.processes[&pid].group].data;
                    if data.settings.random_seed.is_some() {
                        memory::write_words(
                            pid,
                            bytes_address,
                            [data.random.next_u64(), data.random.next_u64()],
                        )?;
                    }
                }
                _ => {}
            }
            address += 16;
        }
    }

    fn release_vfork_parent(&mut self, pid: Tid) {
        if let Some(parent) =
            self.get_process(pid).vfork_parent.take().filter(|tid| self.threads.contains_key(tid))
        {
            self.enqueue(parent, Resumption::Continue);
        }
    }

    pub(super) fn remove_thread(&mut self, tid: Tid) {
        self.set_state(tid, ThreadState::Running);
        self.cancel_call_timer(tid);
        let thread = self.threads.remove(&tid).expect("the thread was just used");
        self.get_process(thread.pid).threads.remove(&thread.serial);
    }

    pub(super) fn handle_exit(&mut self, tid: Tid, status: i32) {
        self.progress_count += 1;
        if let Some(&Thread { pid, clear_tid_address, .. }) = self.threads.get(&tid) {
            self.remove_thread(tid);
            self.wake_joining_threads(pid, clear_tid_address);
        }
        // The first thread's status comes last, when the whole process is gone.
        let Some(process) = self.processes.get(&tid) else { return };
        let (group_id, virtual_pid, parent) = (process.group, process.virtual_pid, process.parent);
        for other_tid in process.threads.values().copied().collect::<Vec<_>>() {
            self.remove_thread(other_tid);
        }
        self.delete_interval_timers(tid, false);
        self.release_vfork_parent(tid);
        self.processes.remove(&tid);
        let group = &mut self.groups[group_id];
        group.processes.remove(&virtual_pid);
        group.signalled_processes.remove(&virtual_pid);
        if tid == group.root {
            let status = if libc::WIFEXITED(status) {
                libc::WEXITSTATUS(status)
            } else {
                128 + libc::WTERMSIG(status)
            };
            group.events.push(ProcessEvent::CommandExited { status: status as u8 });
        }
        if let Some(parent) = parent.filter(|parent| self.processes.contains_key(parent)) {
            self.mark_signalled(parent, None);
        }
    }

    /// Waits until the process `pid`, which is exiting, is gone and its files are closed.
    pub(super) fn wait_for_process_exit(&mut self, pid: Tid) -> io::Result<()> {
        while self.processes.contains_key(&pid) {
            if let Some((tid, status)) = sys::wait_for_status(-1, true)? {
                self.record_status(tid, status);
            }
        }
        Ok(())
    }

    /// Kills every process of the group, and forgets the group.
    pub fn kill(&mut self, group_id: GroupId) {
        self.groups[group_id].sockets.reset_connections();
        let pids: Vec<Tid> = self.groups[group_id].processes.values().copied().collect();
        pids.iter().for_each(|&pid| sys::send_signal(pid, libc::SIGKILL));
        for pid in pids {
            // An error means that there is no child left to wait for.
            let _ = self.wait_for_process_exit(pid);
        }
        // A child whose parent died during `fork` has reported to nobody.
        for (tid, _) in self.early_statuses.drain() {
            sys::send_signal(tid, libc::SIGKILL);
        }
        self.groups.remove(group_id);
    }

    /// Sends SIGTERM to the command, and not to a `sh -c` that only waits for it.
    pub fn terminate(&mut self, group_id: GroupId) {
        let pids: Vec<Tid> = self.groups[group_id].processes.values().copied().collect();
        let get_parent = |pid: &Tid| self.processes[pid].parent.filter(|parent| pids.contains(parent));
        let mut targets = Vec::new();
        for &pid in pids.iter().filter(|pid| get_parent(pid).is_none()) {
            let is_shell =
                fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(b"sh\0-c\0"));
            let children: Vec<Tid> =
                pids.iter().copied().filter(|child| is_shell && get_parent(child) == Some(pid)).collect();
            targets.extend(if children.is_empty() { vec![pid] } else { children });
        }
        for pid in targets {
            sys::send_signal(pid, libc::SIGTERM);
            self.mark_signalled(pid, None);
        }
    }

    /// The real process id of the group's command.
    pub fn get_root_pid(&self, group_id: GroupId) -> Tid {
        self.groups[group_id].root
    }
}
