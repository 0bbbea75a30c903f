//! Runs real processes deterministically, on a virtual clock.
//!
//! A seccomp filter stops a thread at each system call that waits, reads the time or randomness, or reaches outside
//! the process. Only one thread runs at a time, and a call that would block is not executed: the thread stays stopped
//! until the call can complete. A group is therefore quiescent exactly when its run queue is empty.

mod affinity;
mod clock;
mod external;
mod idle;
mod injection;
mod lifecycle;
mod memory;
mod procfs;
mod registers;
mod run_loop;
mod signals;
mod snapshot;
mod sockets;
mod state;
mod sys;
mod syscalls;
mod timers;
mod vdso;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use slotmap::SlotMap;

pub use clock::ClockSettings;
pub use lifecycle::VIRTUAL_PIDS_PER_GROUP;
pub use snapshot::ProcessSnapshot;
pub use state::GroupId;
pub use syscalls::{FileAccesses, FileWrites};

use crate::system::{Address, ProcessEvent, StepOutput};
use affinity::PinnedAffinity;
use sockets::Acceptor;
use state::{Group, Process, Thread};
use sys::{IntervalTimer, Tid};
use syscalls::FutexKey;

/// How often the tracer looks at a thread that runs without stopping, and at its cancellation callback.
const TICK_PERIOD: Duration = Duration::from_millis(4);

/// Which of a group's connections the scheduler decides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NetworkMode {
    /// All of them. Listening ports are virtual, so that overlapping runs do not collide.
    Scheduled,
    /// Those to these ports. The group also keeps the terminal, and waits for it and for other peers in real time.
    Debugged { scheduled_ports: Vec<u16> },
    /// None. The group keeps the terminal, and its caller waits for the peers on these ports.
    Direct { synchronized_ports: Vec<u16> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupSettings {
    pub clock: ClockSettings,
    /// The seed of `getrandom` and `/dev/urandom`, or `None` for real randomness.
    pub random_seed: Option<u64>,
    /// The first virtual process id, or `None` to show real ids.
    pub first_virtual_pid: Option<Tid>,
    pub network: NetworkMode,
    /// Whether the group's waits move the shared clock, so that a read waits when its own clock is ahead.
    pub is_worker: bool,
}

/// What the traced processes did besides talking to the scheduler. The tracer only adds to it.
#[derive(Debug, Default)]
pub struct SideEffects {
    /// The first use of state that other processes can see, such as "writes the file /tmp/a".
    pub shared_state: Option<String>,
    /// Whether a process listed `/proc`, where virtual process ids do not appear.
    pub needs_real_pids: bool,
    /// A mechanism that the tracer cannot control, with the remedy.
    pub uncontrolled: Option<String>,
    pub has_read_randomness: bool,
    /// Whether a scheduled process did so after its first connection, and so not only to seed its runtime.
    pub has_read_randomness_while_working: bool,
    /// Whether some shared state is not a file under `Tracer::private_directory`.
    pub has_left_private_directory: bool,
    /// Whether a file outside that directory was opened for writing under a name that may exist already.
    pub has_written_common_file: bool,
}

/// The tracer of the calling thread, which is the only thread that may use it.
pub struct Tracer {
    groups: SlotMap<GroupId, Group>,
    processes: HashMap<Tid, Process>,
    threads: HashMap<Tid, Thread>,
    /// The first status of each new thread that reported before its parent did.
    early_statuses: HashMap<Tid, i32>,
    /// Waiters by the order of their arrival.
    futex_waiters: HashMap<FutexKey, BTreeMap<u64, Tid>>,
    /// Counts the system calls and exits that may have unblocked another thread.
    progress_count: u64,
    futex_wait_count: u64,
    /// The thread that may read the clock without stopping.
    clock_grantee: Option<Tid>,
    acceptor: Acceptor,
    /// Peers that did not answer a datagram, so that no later datagram to them is waited for.
    silent_peers: HashSet<Address>,
    now_ms: u64,
    /// If the clock also runs in real time: the instant at which it read a given Unix time in milliseconds.
    running_since: Option<(Instant, u64)>,
    _affinity: PinnedAffinity,
    pub file_writes: FileWrites,
    pub side_effects: SideEffects,
    /// The directory that no other tracer uses.
    pub private_directory: std::path::PathBuf,
    _tick: IntervalTimer,
}

impl Tracer {
    /// Tracers with consecutive values of `job_index` use different CPUs.
    pub fn new(job_index: usize) -> io::Result<Self> {
        Ok(Self {
            groups: SlotMap::with_key(),
            processes: HashMap::new(),
            threads: HashMap::new(),
            early_statuses: HashMap::new(),
            futex_waiters: HashMap::new(),
            progress_count: 0,
            futex_wait_count: 0,
            clock_grantee: None,
            acceptor: Acceptor::bind()?,
            silent_peers: HashSet::new(),
            now_ms: 0,
            running_since: None,
            _affinity: PinnedAffinity::new(job_index)?,
            file_writes: FileWrites::default(),
            side_effects: SideEffects::default(),
            private_directory: std::path::PathBuf::new(),
            _tick: IntervalTimer::start(TICK_PERIOD)?,
        })
    }

    pub fn set_time(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
    }

    /// Sets the clock, and lets it run at the real rate from there.
    pub fn set_running_time(&mut self, now_ms: u64) {
        self.running_since = Some((Instant::now(), now_ms));
        self.update_time();
    }

    /// Returns the Unix time in milliseconds.
    pub fn update_time(&mut self) -> u64 {
        if let Some((instant, unix_ms)) = self.running_since {
            self.now_ms = self.now_ms.max(unix_ms + instant.elapsed().as_millis() as u64);
        }
        self.now_ms
    }

    /// Everything that `group_id` has done since the previous call.
    pub fn take_output(&mut self, group_id: GroupId) -> StepOutput {
        let group = &mut self.groups[group_id];
        let mut events = mem::take(&mut group.events);
        group.sockets.take_events(&mut events);
        let new_timers = mem::take(&mut group.new_timers);
        events.extend(
            new_timers.into_iter().map(|id| ProcessEvent::TimerSet { id, due: group.timers[&id].due }),
        );
        StepOutput {
            events,
            printed: mem::take(&mut group.printed),
            has_ended: group.processes.is_empty(),
            reads_clock: mem::take(&mut group.data.clock.was_read),
        }
    }

    /// Whether a process of the group has used or tried to use something that the tracer does not run.
    pub fn has_external_contact(&self, group_id: GroupId) -> bool {
        self.groups[group_id].sockets.has_external_contact
    }

    /// Whether another group has made progress, which could reach this one, since this one last ran.
    pub fn may_have_been_woken(&self, group_id: GroupId) -> bool {
        self.side_effects.shared_state.is_some() && self.groups[group_id].quiescent_at != self.progress_count
    }

    fn get_thread(&mut self, tid: Tid) -> &mut Thread {
        self.threads.get_mut(&tid).expect("a thread is removed only after its exit")
    }

    fn get_process(&mut self, pid: Tid) -> &mut Process {
        self.processes.get_mut(&pid).expect("a process outlives its threads")
    }

    fn duplicate_fd(&self, pid: Tid, fd: i32) -> io::Result<OwnedFd> {
        sys::duplicate_remote_fd(self.processes[&pid].pidfd.as_fd(), fd)
    }

    fn record_shared_state(&mut self, describe: impl FnOnce() -> String) {
        self.side_effects.has_left_private_directory = true;
        self.side_effects.shared_state.get_or_insert_with(describe);
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        for group_id in self.groups.keys().collect::<Vec<_>>() {
            self.kill(group_id);
        }
    }
}
