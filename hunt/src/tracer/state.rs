//! What the tracer knows about each thread, process and group.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use nix::poll::PollFlags;
use redouble_sim::search::Rng;

use super::GroupSettings;
use super::clock::LocalClock;
use super::registers::Registers;
use super::sockets::GroupSockets;
use super::sys::Tid;
use super::syscalls::{ExitHandler, FileAccesses, FutexKey};
use super::timers::{IntervalTimerState, Timer, TimerKey};
use crate::system::{ProcessEvent, SocketId, TimerId};

slotmap::new_key_type! {
    /// One command with all of its descendants.
    pub struct GroupId;
}

/// Why a thread in the run queue may continue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumption {
    /// It only has to be resumed.
    Continue,
    /// It has reported this wait status, which is not yet handled.
    Status(i32),
    /// Its system call is evaluated again.
    Syscall(Cause),
    /// Its system call returns this value.
    Return(i64),
}

/// Why a system call is being evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Entry,
    Retry,
    Timeout,
    Signal,
    /// The scheduler has let a held system call go.
    Release,
}

pub struct PolledFile {
    /// The process's descriptor, and the tracer's duplicate of it.
    pub fd: i32,
    pub file: OwnedFd,
    pub events: PollFlags,
}

/// What a thread that is stopped at a system call's entry waits for, besides its timeout and signals.
pub enum Wait {
    /// Nothing else.
    Sleep,
    /// The shared clock, because the thread is busy-waiting. A signal does not end this wait.
    Throttle,
    Futex {
        key: FutexKey,
        address: u64,
        expected: u32,
        bitset: u32,
    },
    Files(Vec<PolledFile>),
    /// Any progress of another thread, after which the call is tried without blocking.
    Progress,
    /// The scheduler's decision on a connection or a datagram. A signal does not end this wait.
    Decision(SocketId),
    /// The group's checkpoint. The call has not been evaluated yet.
    Checkpoint,
}

pub enum ThreadState {
    Running,
    /// It runs or sleeps in the kernel while other threads are resumed.
    Detached,
    Parked(Wait),
    Runnable(Resumption),
    /// It waits for its `vfork` child to exec or exit.
    Suspended,
}

pub struct Thread {
    pub pid: Tid,
    pub group: GroupId,
    /// Its index in the order of creation within the group, which is the same in every execution.
    pub serial: u64,
    pub state: ThreadState,
    /// The registers at the entry of its latest intercepted system call.
    pub entry: Registers,
    /// The timeout of that call.
    pub timer: Option<TimerId>,
    /// The signal mask that applies during that call, if it has its own.
    pub call_signal_mask: Option<u64>,
    pub exit_handler: Option<ExitHandler>,
    /// Set when a non-blocking attempt has failed, so that the repeated call parks.
    pub must_park: bool,
    /// Whether only another traced thread or the tracer can end a sleep in its current system call.
    pub may_block_in_kernel: bool,
    /// Consecutive clock reads and polls that did not block.
    pub spin_count: u64,
    pub previous_spin_count: u64,
    pub yield_at_spin_count: u64,
    /// Its key in the queue of the futex that it waits on.
    pub futex_order: u64,
    /// The address that the kernel clears when the thread exits.
    pub clear_tid_address: u64,
}

impl Thread {
    pub fn new(pid: Tid, group: GroupId, serial: u64) -> Self {
        Self {
            pid,
            group,
            serial,
            state: ThreadState::Running,
            entry: Registers::default(),
            timer: None,
            call_signal_mask: None,
            exit_handler: None,
            must_park: false,
            may_block_in_kernel: false,
            spin_count: 0,
            previous_spin_count: 0,
            yield_at_spin_count: u64::MAX,
            futex_order: 0,
            clear_tid_address: 0,
        }
    }
}

pub struct Process {
    pub group: GroupId,
    pub pidfd: OwnedFd,
    /// The id that the group's processes see.
    pub virtual_pid: Tid,
    pub parent: Option<Tid>,
    /// By serial.
    pub threads: BTreeMap<u64, Tid>,
    pub vfork_parent: Option<Tid>,
    /// Whether it has the replacement vDSO.
    pub has_vdso: bool,
    /// The group's `syscall_count` when it was created.
    pub created_at: u64,
    /// Threads to which a signal was sent and may still be pending.
    pub signalled_threads: Vec<Tid>,
    pub has_blocked_pending_signal: bool,
    pub interval_timers: HashMap<TimerKey, IntervalTimerState>,
    /// For a process restored from a snapshot: the real id of each thread, by the id that its memory holds.
    pub restored_tids: HashMap<Tid, Tid>,
}

impl Process {
    pub fn new(group: GroupId, pidfd: OwnedFd, virtual_pid: Tid, parent: Option<Tid>) -> Self {
        Self {
            group,
            pidfd,
            virtual_pid,
            parent,
            threads: BTreeMap::new(),
            vfork_parent: None,
            has_vdso: false,
            created_at: 0,
            signalled_threads: Vec::new(),
            has_blocked_pending_signal: false,
            interval_timers: HashMap::new(),
            restored_tids: HashMap::new(),
        }
    }
}

/// The part of a group's state that a snapshot copies as it is.
#[derive(Clone)]
pub struct GroupData {
    pub settings: GroupSettings,
    pub clock: LocalClock,
    pub random: Rng,
    /// The read end of standard output and standard error.
    pub output: Option<Rc<PipeReader>>,
    /// How many intercepted system calls the group has entered.
    pub syscall_count: u64,
    pub next_serial: u64,
    pub process_count: i32,
    pub next_timer_id: u64,
    pub next_socket_id: u32,
    pub has_opened_random_device: bool,
    /// The inodes of each pair from `socketpair`.
    pub socket_pairs: Vec<[u64; 2]>,
    pub files: FileAccesses,
}

pub struct Group {
    pub data: GroupData,
    pub root: Tid,
    /// Whether the group is frozen as the origin of a snapshot.
    pub is_snapshot: bool,
    /// The value of `syscall_count` at which the group stops for a snapshot.
    pub checkpoint: Option<u64>,
    /// Real ids by virtual id.
    pub processes: BTreeMap<Tid, Tid>,
    /// Both directions of the mapping of process ids. Entries outlive their processes, which a parent reaps later.
    pub virtual_pids: HashMap<Tid, Tid>,
    pub real_pids: HashMap<Tid, Tid>,
    pub run_queue: VecDeque<Tid>,
    /// Threads by serial, for each state that the idle loop examines.
    pub file_waiters: BTreeMap<u64, Tid>,
    pub progress_waiters: BTreeMap<u64, Tid>,
    pub detached_threads: BTreeMap<u64, Tid>,
    /// The value of the tracer's progress counter when `progress_waiters` were last retried.
    pub retried_at: u64,
    /// Its value when the group last became quiescent.
    pub quiescent_at: u64,
    /// Virtual ids of the processes that may have a signal to deliver.
    pub signalled_processes: BTreeSet<Tid>,
    pub has_new_signal: bool,
    pub timers: BTreeMap<TimerId, Timer>,
    /// Timers that the current step has set, and those among them that are due within the current millisecond.
    pub new_timers: BTreeSet<TimerId>,
    pub due_timers: BTreeSet<(u64, TimerId)>,
    pub sockets: GroupSockets,
    pub events: Vec<ProcessEvent>,
    pub printed: Vec<u8>,
}

impl Group {
    pub fn new(data: GroupData) -> Self {
        Self {
            data,
            root: 0,
            is_snapshot: false,
            checkpoint: None,
            processes: BTreeMap::new(),
            virtual_pids: HashMap::new(),
            real_pids: HashMap::new(),
            run_queue: VecDeque::new(),
            file_waiters: BTreeMap::new(),
            progress_waiters: BTreeMap::new(),
            detached_threads: BTreeMap::new(),
            retried_at: 0,
            quiescent_at: 0,
            signalled_processes: BTreeSet::new(),
            has_new_signal: false,
            timers: BTreeMap::new(),
            new_timers: BTreeSet::new(),
            due_timers: BTreeSet::new(),
            sockets: GroupSockets::default(),
            events: Vec::new(),
            printed: Vec::new(),
        }
    }
}
