//! Freezes a quiescent process, and forks copies of it with all of its threads, in place of starting it again.

mod descriptors;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;

use libc::*;

use super::injection::Injector;
use super::lifecycle::wait_for_thread;
use super::registers::Registers;
use super::state::{Cause, Group, PolledFile, Resumption, ThreadState, Wait};
use super::sys::{self, Tid};
use super::syscalls::FutexKey;
use super::timers::TimerOwner;
use super::{GroupId, Tracer, procfs};
use descriptors::Descriptor;

/// `NT_X86_XSTATE`: the floating-point and vector registers.
const EXTENDED_REGISTER_SET: usize = 0x202;
const MAX_EXTENDED_REGISTER_WORDS: usize = 2048;
const THREAD_FLAGS: i32 =
    CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_CHILD_CLEARTID;

/// The kernel's state of one thread, which `fork` does not copy.
struct ThreadImage {
    tid: Tid,
    registers: Registers,
    extended_registers: Vec<u64>,
    signal_mask: u64,
    /// The thread's `stack_t` for signal handlers.
    signal_stack: Vec<u8>,
}

/// A frozen group of one process. The caller ends it with [`Tracer::kill`] on `group_id`.
pub struct ProcessSnapshot {
    pub group_id: GroupId,
    threads: Vec<ThreadImage>,
    descriptors: Vec<Descriptor>,
}

impl Tracer {
    fn is_self_contained(&self, group_id: GroupId) -> io::Result<bool> {
        let group = &self.groups[group_id];
        let Some(process) = self.processes.get(&group.root).filter(|_| group.processes.len() == 1) else {
            return Ok(false);
        };
        let is_parked = |tid: &Tid| matches!(&self.threads[tid].state, ThreadState::Parked(wait) if !matches!(wait, Wait::Progress));
        let has_no_signal = |&tid: &Tid| {
            procfs::read_signal_sets(tid)
                .is_some_and(|sets| (sets.thread_pending | sets.process_pending) & !sets.ignored == 0)
        };
        let has_shared_memory =
            |line: &str| line.split(' ').nth(1).is_some_and(|mode| mode.contains('w') && mode.ends_with('s'));
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", group.root)).unwrap_or_default();
        Ok(cfg!(target_arch = "x86_64")
            && group.data.settings.first_virtual_pid.is_some()
            && group.data.output.is_some()
            && group.data.files.first_write_at.is_none()
            && !group.sockets.has_streams()
            && !group.sockets.has_external_contact
            && children.is_empty()
            && process.threads.values().next() == Some(&group.root)
            && process.threads.values().all(|tid| is_parked(tid) && has_no_signal(tid))
            && !fs::read_to_string(format!("/proc/{}/maps", group.root))?.lines().any(has_shared_memory))
    }

    /// The latest point of the group's execution so far before it did what a snapshot cannot hold: changed a file, or
    /// created a process that still lives.
    pub fn find_checkpoint(&self, group_id: GroupId) -> Option<u64> {
        let group = &self.groups[group_id];
        let children = group
            .processes
            .values()
            .filter(|&&pid| pid != group.root)
            .map(|pid| self.processes[pid].created_at);
        children.chain(group.data.files.first_write_at).min()
    }

    /// Makes `run` return at that point of a new group.
    pub fn set_checkpoint(&mut self, group_id: GroupId, checkpoint: u64) {
        self.groups[group_id].checkpoint = Some(checkpoint);
    }

    fn find_thread_at_checkpoint(&self, group_id: GroupId) -> Option<Tid> {
        let group =
            self.groups.get(group_id).filter(|group| group.checkpoint == Some(group.data.syscall_count))?;
        let mut tids = group.processes.values().flat_map(|pid| self.processes[pid].threads.values().copied());
        tids.find(|tid| matches!(self.threads[tid].state, ThreadState::Parked(Wait::Checkpoint)))
    }

    pub(super) fn is_at_checkpoint(&self, group_id: GroupId) -> bool {
        self.find_thread_at_checkpoint(group_id).is_some()
    }

    /// Lets the next `run` continue a group that has stopped at its checkpoint.
    pub fn leave_checkpoint(&mut self, group_id: GroupId) {
        if let Some(tid) = self.find_thread_at_checkpoint(group_id) {
            self.enqueue(tid, Resumption::Syscall(Cause::Entry));
        }
        self.groups[group_id].checkpoint = None;
    }

    /// Whether the group's output that has not been taken may depend on the time.
    pub fn has_read_clock(&self, group_id: GroupId) -> bool {
        self.groups[group_id].data.clock.was_read
    }

    /// Freezes the group, with the output that has not been taken. `None` means that it cannot be copied and is unchanged.
    pub fn create_snapshot(&mut self, group_id: GroupId) -> io::Result<Option<ProcessSnapshot>> {
        let pid = self.groups[group_id].root;
        if !self.is_self_contained(group_id)? {
            return Ok(None);
        }
        self.read_printed(group_id);
        let Ok(descriptors) = self.describe_descriptors(group_id, pid) else { return Ok(None) };
        let mut threads = Vec::new();
        for &tid in self.processes[&pid].threads.values() {
            let mut extended_registers = vec![0; MAX_EXTENDED_REGISTER_WORDS];
            let word_count = sys::get_register_set(tid, EXTENDED_REGISTER_SET, &mut extended_registers)?;
            extended_registers.truncate(word_count);
            let (registers, signal_mask) = (self.threads[&tid].entry, sys::get_signal_mask(tid)?);
            let (_, signal_stack) =
                Injector::new(tid, registers, true)
                    .call_with_memory(SYS_sigaltstack, &[], |address| vec![0, address])?;
            let signal_stack = signal_stack[..size_of::<stack_t>()].to_vec();
            threads.push(ThreadImage { tid, registers, extended_registers, signal_mask, signal_stack });
        }
        // The frozen threads must not be found by a wake-up from another group.
        for image in &threads {
            if let ThreadState::Parked(Wait::Futex { key, .. }) = self.threads[&image.tid].state
                && let Some(waiters) = self.futex_waiters.get_mut(&key)
            {
                waiters.remove(&self.threads[&image.tid].futex_order);
            }
        }
        self.groups[group_id].is_snapshot = true;
        Ok(Some(ProcessSnapshot { group_id, threads, descriptors }))
    }

    /// Creates a group in the state that the snapshot's group had when it was frozen. The caller runs it.
    pub fn restore_snapshot(&mut self, snapshot: &ProcessSnapshot) -> io::Result<GroupId> {
        let main_image = &snapshot.threads[0];
        let flags = (CLONE_PARENT | SIGCHLD) as u64;
        let pid = Injector::new(main_image.tid, main_image.registers, false)
            .call(SYS_clone, &[flags, 0, 0, 0, 0])? as Tid;
        wait_for_thread(pid)?;
        let mut group = Group::new(self.groups[snapshot.group_id].data.clone());
        let process_count = std::mem::take(&mut group.data.process_count);
        group.root = pid;
        let group_id = self.groups.insert(group);
        self.add_process(group_id, pid, None)?;
        self.groups[group_id].data.process_count = process_count;
        self.restore_process(snapshot, group_id, pid).inspect_err(|_| self.kill(group_id))?;
        Ok(group_id)
    }

    fn restore_process(&mut self, snapshot: &ProcessSnapshot, group_id: GroupId, pid: Tid) -> io::Result<()> {
        let mut main_injector = Injector::new(pid, snapshot.threads[0].registers, false);
        main_injector.call(SYS_setpgid, &[0, 0])?;
        let new_ports = self.recreate_descriptors(&mut main_injector, &snapshot.descriptors)?;
        let mut new_tids = HashMap::from([(snapshot.threads[0].tid, pid)]);
        for image in &snapshot.threads[1..] {
            let clear_tid_address = self.threads[&image.tid].clear_tid_address;
            let tid =
                main_injector.call(SYS_clone, &[THREAD_FLAGS as u64, 0, 0, clear_tid_address, 0])? as Tid;
            wait_for_thread(tid)?;
            let mut injector = Injector::new(tid, image.registers, false);
            injector.call_with_memory(SYS_sigaltstack, &image.signal_stack, |address| vec![address, 0])?;
            sys::set_signal_mask(tid, image.signal_mask)?;
            sys::set_register_set(tid, EXTENDED_REGISTER_SET, &image.extended_registers)?;
            injector.return_to_entry()?;
            new_tids.insert(image.tid, tid);
        }
        main_injector.return_to_entry()?;
        self.copy_group_state(snapshot.group_id, group_id, &new_tids, &new_ports);
        self.copy_threads(snapshot, group_id, &new_tids)?;
        self.get_process(pid).restored_tids = new_tids;
        Ok(())
    }

    fn copy_group_state(
        &mut self,
        source_id: GroupId,
        group_id: GroupId,
        new_tids: &HashMap<Tid, Tid>,
        new_ports: &BTreeMap<u16, u16>,
    ) {
        let [source, group] = self.groups.get_disjoint_mut([source_id, group_id]).expect("the groups differ");
        group.timers = source.timers.clone();
        group.new_timers = source.new_timers.clone();
        group.due_timers = source.due_timers.clone();
        group.events = source.events.clone();
        group.printed = source.printed.clone();
        for timer in group.timers.values_mut() {
            let (TimerOwner::Thread(tid) | TimerOwner::Process(tid, _)) = &mut timer.owner;
            *tid = new_tids[tid];
        }
        group.sockets.held_threads =
            source.sockets.held_threads.iter().map(|(&socket, tid)| (socket, new_tids[tid])).collect();
        for (&old_port, &new_port) in new_ports {
            let virtual_port = source.sockets.virtual_ports.get(&old_port).copied().unwrap_or(old_port);
            group.sockets.virtual_ports.insert(new_port, virtual_port);
        }
        for mut listener in source.sockets.listeners.clone() {
            let Some(mut address) = listener.real_address.as_socket() else { continue };
            let Some(&new_port) = new_ports.get(&address.port()) else { continue };
            address.set_port(new_port);
            listener.real_address = address.into();
            group.sockets.listeners.push(listener);
        }
        let (source_pid, pid) = (source.root, group.root);
        self.get_process(pid).has_vdso = self.processes[&source_pid].has_vdso;
        self.get_process(pid).interval_timers = self.processes[&source_pid].interval_timers.clone();
    }

    fn copy_threads(
        &mut self,
        snapshot: &ProcessSnapshot,
        group_id: GroupId,
        new_tids: &HashMap<Tid, Tid>,
    ) -> io::Result<()> {
        let pid = self.groups[group_id].root;
        let mut images: Vec<&ThreadImage> = snapshot.threads.iter().collect();
        // Futex waiters are queued again in their original order.
        images.sort_by_key(|image| self.threads[&image.tid].futex_order);
        for image in images {
            let (source, tid) = (&self.threads[&image.tid], new_tids[&image.tid]);
            let wait = match source.state {
                ThreadState::Parked(Wait::Futex { key, address, expected, bitset }) => {
                    let key = if matches!(key, FutexKey::Private { .. }) {
                        FutexKey::Private { pid, address }
                    } else {
                        key
                    };
                    Wait::Futex { key, address, expected, bitset }
                }
                ThreadState::Parked(Wait::Files(ref files)) => {
                    let duplicate = |polled: &PolledFile| {
                        Ok(PolledFile { file: self.duplicate_fd(pid, polled.fd)?, ..*polled })
                    };
                    Wait::Files(files.iter().map(duplicate).collect::<io::Result<_>>()?)
                }
                ThreadState::Parked(Wait::Decision(socket)) => Wait::Decision(socket),
                ThreadState::Parked(Wait::Throttle) => Wait::Throttle,
                ThreadState::Parked(Wait::Checkpoint) => Wait::Checkpoint,
                _ => Wait::Sleep,
            };
            let thread = super::state::Thread {
                entry: source.entry,
                timer: source.timer,
                call_signal_mask: source.call_signal_mask,
                spin_count: source.spin_count,
                yield_at_spin_count: source.yield_at_spin_count,
                clear_tid_address: source.clear_tid_address,
                ..super::state::Thread::new(pid, group_id, source.serial)
            };
            self.get_process(pid).threads.insert(thread.serial, tid);
            self.threads.insert(tid, thread);
            self.set_state(tid, ThreadState::Parked(wait));
        }
        self.groups[group_id].checkpoint = self.groups[snapshot.group_id].checkpoint;
        self.leave_checkpoint(group_id);
        Ok(())
    }
}
