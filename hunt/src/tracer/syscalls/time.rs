//! Clock reads, sleeps and timers.

use std::io;

use libc::*;

use super::{Call, Disposition, ExitHandler, fail_with};
use crate::tracer::clock::Timeout;
use crate::tracer::state::{Cause, Wait};
use crate::tracer::timers::{IntervalTimerState, TimerKey, TimerSignal};
use crate::tracer::{Tracer, memory, sys};

/// A spinning thread lets the others run once in this many polls. Earlier polls take no time.
const SPIN_YIELD_PERIOD: u64 = 64;
/// Above the ids of the timers that stay in the kernel.
const FIRST_POSIX_TIMER_ID: i32 = 1 << 20;
/// The longest time that one call of a busy wait takes, about 1 ms.
const MAX_SPIN_STEP_NS: u64 = 1 << 20;

/// How much time consecutive calls take. It grows, so that a busy wait ends after a bounded number of calls.
#[derive(Clone, Copy, PartialEq)]
struct SpinCost {
    first_step_ns: u64,
    /// The step doubles after this many calls.
    doubling_period: u64,
}

const POLL_COST: SpinCost = SpinCost { first_step_ns: 1024, doubling_period: 2000 };
/// Computation may read the clock very often: CPython 3.11 does so for each lock.
const CLOCK_READ_COST: SpinCost = SpinCost { first_step_ns: 32, doubling_period: 10_000 };

/// The unit of a time structure's second field.
#[derive(Clone, Copy)]
pub enum Fraction {
    Micros,
    Nanos,
}

impl Fraction {
    fn get_units_per_microsecond(self) -> u64 {
        match self {
            Self::Micros => 1,
            Self::Nanos => 1000,
        }
    }

    /// Rounds up to microseconds. An invalid value is left for the kernel to reject.
    fn decode(self, [seconds, fraction]: [u64; 2]) -> io::Result<u64> {
        if (seconds as i64) < 0 || (fraction as i64) < 0 {
            return Err(io::Error::from_raw_os_error(EFAULT));
        }
        Ok(seconds
            .saturating_mul(1_000_000)
            .saturating_add(fraction.div_ceil(self.get_units_per_microsecond())))
    }

    fn encode(self, micros: u64) -> [u64; 2] {
        [micros / 1_000_000, micros % 1_000_000 * self.get_units_per_microsecond()]
    }
}

/// Reads a relative timeout. A null `address` means none.
pub fn read_timeout(call: &Call, address: u64, fraction: Fraction) -> io::Result<Timeout> {
    if address == 0 {
        return Ok(Timeout::Never);
    }
    Ok(Timeout::AfterMicros(fraction.decode(memory::read_words(call.tid, address)?)?))
}

impl Tracer {
    /// Interprets a timeout as a deadline on `clock_id`.
    pub(super) fn to_deadline(&self, call: &Call, timeout: Timeout, clock_id: i32) -> Timeout {
        match (timeout, self.groups[call.group].data.clock.get_origin_us(clock_id)) {
            (Timeout::AfterMicros(value_us), Some(origin_us)) => {
                Timeout::AtUnixMicros(origin_us.saturating_add(value_us))
            }
            _ => timeout,
        }
    }

    /// Counts a call that does not block and may be part of a busy wait. Returns the time that it takes in
    /// nanoseconds, or what the thread must do first.
    fn count_spin(&mut self, call: &Call, cost: SpinCost) -> Result<u64, Disposition> {
        let thread = self.get_thread(call.tid);
        thread.spin_count = thread.previous_spin_count + u64::from(call.cause == Cause::Entry);
        let spin_count = thread.spin_count;
        thread.yield_at_spin_count = thread.yield_at_spin_count.min(spin_count + SPIN_YIELD_PERIOD);
        if call.cause == Cause::Entry && spin_count >= thread.yield_at_spin_count {
            thread.yield_at_spin_count = spin_count + SPIN_YIELD_PERIOD;
            return Err(Disposition::Yield);
        }
        if cost == POLL_COST && spin_count < SPIN_YIELD_PERIOD {
            return Ok(0);
        }
        let data = &mut self.groups[call.group].data;
        if data.settings.is_worker && data.clock.is_too_far_ahead(self.now_ms) {
            return Err(Disposition::Park(Wait::Throttle, Timeout::AtUnixMicros(data.clock.get_latest_us())));
        }
        Ok((cost.first_step_ns << (spin_count / cost.doubling_period).min(20)).min(MAX_SPIN_STEP_NS))
    }

    /// Evaluates a poll that returns at once. Time passes while a thread repeats such calls.
    pub(super) fn poll_without_blocking(&mut self, call: &Call, disposition: Disposition) -> Disposition {
        match self.count_spin(call, POLL_COST) {
            Ok(0) => disposition,
            Ok(step_ns) => {
                self.revoke_clock_reads();
                self.groups[call.group].data.clock.read_nanos(self.now_ms, step_ns);
                disposition
            }
            Err(first) => first,
        }
    }

    pub(super) fn handle_yield(&mut self, call: &Call) -> io::Result<Disposition> {
        let disposition =
            if call.cause == Cause::Entry { Disposition::Yield } else { Disposition::Return(0) };
        Ok(self.poll_without_blocking(call, disposition))
    }

    pub(super) fn handle_clock_read(&mut self, call: &Call) -> io::Result<Disposition> {
        // A busy wait that mixes clocks must see them advance together.
        if self.threads[&call.tid].previous_spin_count >= SPIN_YIELD_PERIOD
            && call.args[0] as i32 != CLOCK_MONOTONIC
        {
            self.revoke_clock_reads();
        }
        let step_ns = match self.count_spin(call, CLOCK_READ_COST) {
            Ok(step_ns) => step_ns,
            Err(first) => return Ok(first),
        };
        let clock = &mut self.groups[call.group].data.clock;
        if call.number == SYS_clock_gettime {
            let value_ns = match clock.get_origin_us(call.args[0] as i32) {
                Some(0) => clock.read_micros(self.now_ms, step_ns) * 1000,
                Some(origin_us) => clock.read_nanos(self.now_ms, step_ns).saturating_sub(origin_us * 1000),
                None => clock.read_cpu_nanos(step_ns),
            };
            memory::write_words(
                call.tid,
                call.args[1],
                [value_ns / 1_000_000_000, value_ns % 1_000_000_000],
            )?;
            if call.args[0] as i32 == CLOCK_MONOTONIC {
                // An earlier grant that is still in force has been used up.
                let is_renewal = self.clock_grantee.is_some();
                let read_count = self.grant_clock_reads(call.tid, value_ns, step_ns)?;
                self.get_thread(call.tid).spin_count += if is_renewal { read_count } else { 0 };
            }
        } else if call.number == SYS_gettimeofday {
            memory::write_words(
                call.tid,
                call.args[0],
                Fraction::Micros.encode(clock.read_micros(self.now_ms, step_ns)),
            )?;
            memory::write_words(call.tid, call.args[1], [0])?;
        } else {
            let seconds = clock.read_nanos(self.now_ms, step_ns) / 1_000_000_000;
            memory::write_words(call.tid, call.args[0], [seconds])?;
            return Ok(Disposition::Return(seconds as i64));
        }
        Ok(Disposition::Return(0))
    }

    pub(super) fn handle_sleep(&mut self, call: &Call) -> io::Result<Disposition> {
        let [clock_id, flags, request_address, remainder_address, ..] = match call.number {
            SYS_nanosleep => [CLOCK_MONOTONIC as u64, 0, call.args[0], call.args[1], 0, 0],
            _ => call.args,
        };
        let is_absolute = flags as i32 & TIMER_ABSTIME != 0;
        let mut timeout = read_timeout(call, request_address, Fraction::Nanos)?;
        if timeout == Timeout::AfterMicros(0) {
            return self.handle_yield(call);
        }
        match call.cause {
            Cause::Timeout => return Ok(Disposition::Return(0)),
            Cause::Signal => {
                if let Some(id) =
                    self.threads[&call.tid].timer.filter(|_| !is_absolute && remainder_address != 0)
                {
                    let remaining_us = self.get_remaining_us(call.group, id);
                    memory::write_words(call.tid, remainder_address, Fraction::Nanos.encode(remaining_us))?;
                }
                return Ok(fail_with(EINTR));
            }
            _ if is_absolute => timeout = self.to_deadline(call, timeout, clock_id as i32),
            _ if remainder_address != 0 => timeout = self.make_absolute(call.group, timeout),
            _ => {}
        }
        Ok(Disposition::Park(Wait::Sleep, timeout))
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn handle_alarm(&mut self, call: &Call) -> io::Result<Disposition> {
        let delay_us = u64::from(call.args[0] as u32) * 1_000_000;
        let first = if delay_us == 0 { Timeout::Never } else { Timeout::AfterMicros(delay_us) };
        let [remaining_us, _] = self.set_interval_timer(call.pid, TimerKey::Alarm, first, 0);
        Ok(Disposition::Return(remaining_us.div_ceil(1_000_000) as i64))
    }

    /// Applies the `itimerval` or `itimerspec` at `new_address`, if any, and writes the previous one to `old_address`.
    fn exchange_timer_setting(
        &mut self,
        call: &Call,
        key: TimerKey,
        fraction: Fraction,
        absolute_clock_id: Option<i32>,
        [new_address, old_address]: [u64; 2],
    ) -> io::Result<Disposition> {
        let [remaining_us, interval_us] = if new_address == 0 {
            self.get_interval_timer(call.pid, key)
        } else {
            let [interval_seconds, interval_fraction, seconds, value_fraction] =
                memory::read_words(call.tid, new_address)?;
            let first = match (fraction.decode([seconds, value_fraction])?, absolute_clock_id) {
                (0, _) => Timeout::Never,
                (value_us, Some(clock_id)) => {
                    self.to_deadline(call, Timeout::AfterMicros(value_us), clock_id)
                }
                (value_us, None) => Timeout::AfterMicros(value_us),
            };
            self.set_interval_timer(
                call.pid,
                key,
                first,
                fraction.decode([interval_seconds, interval_fraction])?,
            )
        };
        let ([a, b], [c, d]) = (fraction.encode(interval_us), fraction.encode(remaining_us));
        memory::write_words(call.tid, old_address, [a, b, c, d])?;
        Ok(Disposition::Return(0))
    }

    pub(super) fn handle_itimer(&mut self, call: &Call) -> io::Result<Disposition> {
        let addresses = match call.number {
            _ if call.args[0] as i32 != ITIMER_REAL => return Ok(Disposition::Execute),
            SYS_setitimer => [call.args[1], call.args[2]],
            _ => [0, call.args[1]],
        };
        self.exchange_timer_setting(call, TimerKey::Alarm, Fraction::Micros, None, addresses)
    }

    pub(super) fn handle_timer_lifetime(&mut self, call: &Call) -> io::Result<Disposition> {
        let (id, timers) = (call.args[0] as i32, &self.processes[&call.pid].interval_timers);
        match call.number {
            SYS_timerfd_create => return Ok(Disposition::ExecuteWith(call.args, ExitHandler::CreateTimerFd)),
            SYS_timer_create if self.groups[call.group].data.clock.get_origin_us(id).is_some() => {
                let [value, numbers, tid] = match call.args[1] {
                    0 => [0, SIGALRM as u64, 0],
                    address => memory::read_words(call.tid, address)?,
                };
                let (number, notification) = (numbers as i32, (numbers >> 32) as i32);
                let tid = (notification == SIGEV_THREAD_ID).then_some(tid as i32);
                let signal = (notification != SIGEV_NONE).then_some(TimerSignal { number, value, tid });
                let timer_id = (FIRST_POSIX_TIMER_ID..)
                    .find(|&id| !timers.contains_key(&TimerKey::Posix(id)))
                    .unwrap_or_default();
                memory::write_bytes(call.tid, call.args[2], &timer_id.to_ne_bytes())?;
                let state = IntervalTimerState { clock_id: id, signal, ..IntervalTimerState::default() };
                self.get_process(call.pid).interval_timers.insert(TimerKey::Posix(timer_id), state);
            }
            // A CPU-time timer stays in the kernel.
            _ if call.number == SYS_timer_create || !timers.contains_key(&TimerKey::Posix(id)) => {
                return Ok(Disposition::Execute);
            }
            SYS_timer_delete => self.delete_interval_timer(call.pid, TimerKey::Posix(id)),
            _ => {}
        }
        Ok(Disposition::Return(0))
    }

    pub(super) fn complete_timerfd_create(&mut self, call: &Call, fd: i32) {
        self.delete_interval_timer(call.pid, TimerKey::TimerFd(fd));
        let state = IntervalTimerState { clock_id: call.args[0] as i32, ..IntervalTimerState::default() };
        self.get_process(call.pid).interval_timers.insert(TimerKey::TimerFd(fd), state);
    }

    pub(super) fn handle_timer_setting(&mut self, call: &Call) -> io::Result<Disposition> {
        let id = call.args[0] as i32;
        let is_file = matches!(call.number, SYS_timerfd_settime | SYS_timerfd_gettime);
        let key = if is_file { TimerKey::TimerFd(id) } else { TimerKey::Posix(id) };
        let clock_id = match self.processes[&call.pid].interval_timers.get(&key) {
            Some(state) => state.clock_id,
            // An inherited or duplicated timerfd names its clock in `fdinfo`.
            None if is_file => {
                let fd_info = crate::tracer::procfs::read_fd_info(call.pid, id).unwrap_or_default();
                let clock_id =
                    crate::tracer::procfs::find_field(&fd_info, "clockid").and_then(|text| text.parse().ok());
                clock_id.ok_or_else(|| io::Error::from_raw_os_error(EBADF))?
            }
            None => return Ok(Disposition::Execute),
        };
        if matches!(call.number, SYS_timer_gettime | SYS_timerfd_gettime) {
            return self.exchange_timer_setting(call, key, Fraction::Nanos, None, [0, call.args[1]]);
        }
        if is_file
            && sys::set_timerfd(std::os::fd::AsFd::as_fd(&self.duplicate_fd(call.pid, id)?), false).is_err()
        {
            return Ok(Disposition::Execute);
        }
        self.get_process(call.pid).interval_timers.entry(key).or_default().clock_id = clock_id;
        let absolute_clock_id = (call.args[1] as i32 & TIMER_ABSTIME != 0).then_some(clock_id);
        self.exchange_timer_setting(
            call,
            key,
            Fraction::Nanos,
            absolute_clock_id,
            [call.args[2], call.args[3]],
        )
    }
}
