//! The timeouts of parked threads and the interval timers of processes, which the scheduler fires.

use std::io;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout};

use super::clock::Timeout;
use super::idle::poll_files;
use super::state::{Cause, Resumption, ThreadState};
use super::sys::{self, Tid};
use super::{GroupId, Tracer};
use crate::system::{ProcessEvent, TimerDue, TimerId};

/// A timer further ahead than a century never fires.
const MAX_TIMEOUT_US: u64 = 100 * 365 * 86_400 * 1_000_000;

/// An interval timer within its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TimerKey {
    /// `alarm` and `ITIMER_REAL`.
    Alarm,
    Posix(i32),
    TimerFd(i32),
}

/// The signal that a POSIX timer sends.
#[derive(Clone, Copy)]
pub struct TimerSignal {
    pub number: i32,
    pub value: u64,
    pub tid: Option<Tid>,
}

#[derive(Clone, Copy, Default)]
pub struct IntervalTimerState {
    pub clock_id: i32,
    pub signal: Option<TimerSignal>,
    pub interval_us: u64,
    pub timer: Option<TimerId>,
}

#[derive(Clone, Copy)]
pub enum TimerOwner {
    Thread(Tid),
    Process(Tid, TimerKey),
}

#[derive(Clone, Copy)]
pub struct Timer {
    pub owner: TimerOwner,
    /// The group's clock reads at least this once the timer has fired.
    pub deadline_us: u64,
    pub due: TimerDue,
}

impl Tracer {
    fn add_timer(&mut self, group_id: GroupId, owner: TimerOwner, timeout: Timeout) -> Option<TimerId> {
        let group = &mut self.groups[group_id];
        let clock = &mut group.data.clock;
        let (deadline_us, delay_ms) = match timeout {
            Timeout::AfterMicros(delay_us @ ..MAX_TIMEOUT_US) => {
                (clock.get_latest_us() + delay_us, delay_us.div_ceil(1000))
            }
            Timeout::AtUnixMicros(deadline_us) if deadline_us < 2 * MAX_TIMEOUT_US => {
                clock.was_read = true;
                (deadline_us, 0)
            }
            _ => return None,
        };
        let id = TimerId(group.data.next_timer_id);
        group.data.next_timer_id += 1;
        let due = TimerDue { not_before_ms: deadline_us / 1000, delay_ms };
        group.timers.insert(id, Timer { owner, deadline_us, due });
        group.new_timers.insert(id);
        if delay_ms == 0 && due.not_before_ms <= self.now_ms {
            group.due_timers.insert((deadline_us, id));
        }
        Some(id)
    }

    fn remove_timer(&mut self, group_id: GroupId, id: TimerId) -> Option<Timer> {
        let group = &mut self.groups[group_id];
        let timer = group.timers.remove(&id)?;
        group.due_timers.remove(&(timer.deadline_us, id));
        if !group.new_timers.remove(&id) {
            group.events.push(ProcessEvent::TimerRemoved { id });
        }
        Some(timer)
    }

    /// Sets the timeout of the thread's system call, unless an earlier evaluation of that call has.
    pub(super) fn set_call_timer(&mut self, tid: Tid, timeout: Timeout) {
        let thread = &self.threads[&tid];
        if thread.timer.is_none() {
            self.get_thread(tid).timer = self.add_timer(thread.group, TimerOwner::Thread(tid), timeout);
        }
    }

    pub(super) fn cancel_call_timer(&mut self, tid: Tid) {
        if let Some(id) = self.get_thread(tid).timer.take() {
            self.remove_timer(self.threads[&tid].group, id);
        }
    }

    /// The time until the timer `id` fires, at least 1 µs.
    pub(super) fn get_remaining_us(&mut self, group_id: GroupId, id: TimerId) -> u64 {
        let group = &mut self.groups[group_id];
        group.timers[&id].deadline_us.saturating_sub(group.data.clock.read_micros(self.now_ms, 1)).max(1)
    }

    /// Arms or disarms an interval timer. Returns its previous remaining time and interval, in microseconds.
    pub(super) fn set_interval_timer(
        &mut self,
        pid: Tid,
        key: TimerKey,
        first: Timeout,
        interval_us: u64,
    ) -> [u64; 2] {
        let group_id = self.processes[&pid].group;
        let previous = self.get_interval_timer(pid, key);
        if let Some(id) = self.get_process(pid).interval_timers.entry(key).or_default().timer.take() {
            self.remove_timer(group_id, id);
        }
        let first = self.make_absolute(group_id, first);
        let timer = self.add_timer(group_id, TimerOwner::Process(pid, key), first);
        let state = self.get_process(pid).interval_timers.entry(key).or_default();
        (state.timer, state.interval_us) = (timer, interval_us);
        previous
    }

    pub(super) fn get_interval_timer(&mut self, pid: Tid, key: TimerKey) -> [u64; 2] {
        let process = &self.processes[&pid];
        let (group_id, state) =
            (process.group, process.interval_timers.get(&key).copied().unwrap_or_default());
        [state.timer.map_or(0, |id| self.get_remaining_us(group_id, id)), state.interval_us]
    }

    /// Converts a relative timeout by reading the clock, so that the remaining time can be computed later.
    pub(super) fn make_absolute(&mut self, group_id: GroupId, timeout: Timeout) -> Timeout {
        let Timeout::AfterMicros(delay_us) = timeout else { return timeout };
        Timeout::AtUnixMicros(
            self.groups[group_id].data.clock.read_micros(self.now_ms, 1).saturating_add(delay_us),
        )
    }

    pub(super) fn delete_interval_timer(&mut self, pid: Tid, key: TimerKey) {
        if let Some(id) = self.get_process(pid).interval_timers.remove(&key).and_then(|state| state.timer) {
            self.remove_timer(self.processes[&pid].group, id);
        }
    }

    /// Deletes the timers that end with the process, or with its program if `is_exec`.
    pub(super) fn delete_interval_timers(&mut self, pid: Tid, is_exec: bool) {
        let is_deleted = |key: &TimerKey| !is_exec || matches!(key, TimerKey::Posix(_));
        let mut keys: Vec<TimerKey> =
            self.processes[&pid].interval_timers.keys().copied().filter(is_deleted).collect();
        keys.sort_unstable();
        keys.into_iter().for_each(|key| self.delete_interval_timer(pid, key));
    }

    /// Fires the earliest timer that is due within the current millisecond. Returns whether there was one.
    pub(super) fn fire_due_timer(&mut self, group_id: GroupId) -> io::Result<bool> {
        let Some(&(_, id)) = self.groups[group_id].due_timers.first() else { return Ok(false) };
        self.fire_timer(group_id, id).map(|()| true)
    }

    pub fn fire_timer(&mut self, group_id: GroupId, id: TimerId) -> io::Result<()> {
        let Some(timer) = self.remove_timer(group_id, id) else { return Ok(()) };
        self.groups[group_id].data.clock.advance_to(timer.deadline_us);
        match timer.owner {
            TimerOwner::Thread(tid) => {
                let thread = self.get_thread(tid);
                thread.timer = None;
                match &mut thread.state {
                    ThreadState::Parked(_) => self.enqueue(tid, Resumption::Syscall(Cause::Timeout)),
                    ThreadState::Runnable(Resumption::Syscall(cause @ Cause::Retry)) => {
                        *cause = Cause::Timeout
                    }
                    _ => {}
                }
                Ok(())
            }
            TimerOwner::Process(pid, key) => self.fire_interval_timer(pid, key, timer.deadline_us),
        }
    }

    fn fire_interval_timer(&mut self, pid: Tid, key: TimerKey, deadline_us: u64) -> io::Result<()> {
        let group_id = self.processes[&pid].group;
        let state = self.processes[&pid].interval_timers[&key];
        let mut next = Timeout::Never;
        // The periods that a paused process has missed merge into this expiry. A one-shot timer has an interval of 0.
        if let Some(missed_count) =
            (self.now_ms * 1000).saturating_sub(deadline_us).checked_div(state.interval_us)
        {
            next = Timeout::AtUnixMicros(deadline_us + (missed_count + 1) * state.interval_us);
        }
        let timer = self.add_timer(group_id, TimerOwner::Process(pid, key), next);
        self.get_process(pid).interval_timers.insert(key, IntervalTimerState { timer, ..state });
        match (key, state.signal) {
            (TimerKey::Alarm, _) => sys::send_signal(pid, libc::SIGALRM),
            (TimerKey::Posix(timer_id), Some(signal)) => {
                let tid = signal.tid.map(|tid| self.get_real_id(pid, tid));
                sys::send_timer_signal(pid, tid, signal.number, timer_id, signal.value);
                self.mark_signalled(pid, tid);
            }
            (TimerKey::Posix(_), None) => {}
            (TimerKey::TimerFd(fd), _) => {
                match self
                    .duplicate_fd(pid, fd)
                    .and_then(|file| sys::set_timerfd(file.as_fd(), true).map(|()| file))
                {
                    Ok(file) => {
                        while !poll_files(
                            &mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)],
                            PollTimeout::NONE,
                        )? {}
                    }
                    // The process has closed the descriptor.
                    Err(_) => self.delete_interval_timer(pid, key),
                }
                return Ok(());
            }
        }
        self.mark_signalled(pid, None);
        Ok(())
    }
}
