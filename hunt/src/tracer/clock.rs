//! The clock that one group of processes reads.
//!
//! The shared clock has a resolution of 1 ms and stands still while processes run. Within a millisecond each read
//! returns a later instant. Each group has its own residue class of instants, so no two groups read the same one: of
//! microseconds for the time of day, and of nanoseconds for the monotonic clock, which runtimes read far more often.

/// How long the machine has been up when a run starts.
const UPTIME_US: u64 = 86_400_000_000;
/// How far a group's clock may be ahead of the shared clock before a read waits for the shared clock.
const MAX_SKEW_US: u64 = 10_000;

/// When a wait ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    Never,
    AfterMicros(u64),
    AtUnixMicros(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClockSettings {
    /// The Unix time at which the run started.
    pub start_ms: u64,
    /// The group reads only instants that are congruent to `residue` modulo `modulus`.
    pub residue: u64,
    pub modulus: u64,
}

#[derive(Clone, Debug)]
pub struct LocalClock {
    settings: ClockSettings,
    /// The latest instant that the group has read or waited for, in Unix nanoseconds.
    latest_ns: u64,
    /// The CPU time that the group reads, which grows with each read.
    cpu_time_ns: u64,
    /// Whether the current step depends on the shared clock.
    pub was_read: bool,
}

impl LocalClock {
    pub fn new(settings: ClockSettings) -> Self {
        Self { settings, latest_ns: 0, cpu_time_ns: 0, was_read: false }
    }

    /// Returns the next instant in Unix nanoseconds: at least `step_ns` later, and a multiple of `unit_ns`.
    fn read(&mut self, now_ms: u64, step_ns: u64, unit_ns: u64) -> u64 {
        let ClockSettings { residue, modulus, .. } = self.settings;
        let earliest = (self.latest_ns + step_ns).max(now_ms * 1_000_000).div_ceil(unit_ns);
        self.was_read = true;
        self.latest_ns = (earliest + (modulus + residue - earliest % modulus) % modulus) * unit_ns;
        self.latest_ns
    }

    pub fn read_nanos(&mut self, now_ms: u64, step_ns: u64) -> u64 {
        self.read(now_ms, step_ns, 1)
    }

    pub fn read_micros(&mut self, now_ms: u64, step_ns: u64) -> u64 {
        self.read(now_ms, step_ns, 1000) / 1000
    }

    pub fn read_cpu_nanos(&mut self, step_ns: u64) -> u64 {
        self.cpu_time_ns += step_ns;
        self.cpu_time_ns
    }

    pub fn get_latest_us(&self) -> u64 {
        self.latest_ns.div_ceil(1000)
    }

    /// Makes later reads return at least `unix_us`.
    pub fn advance_to(&mut self, unix_us: u64) {
        self.latest_ns = self.latest_ns.max(unix_us * 1000);
    }

    pub fn is_too_far_ahead(&mut self, now_ms: u64) -> bool {
        self.was_read = true;
        self.get_latest_us() > now_ms * 1000 + MAX_SKEW_US
    }

    /// The Unix time at which `clock_id` reads zero, or `None` for a CPU-time clock.
    pub fn get_origin_us(&self, clock_id: i32) -> Option<u64> {
        match clock_id {
            libc::CLOCK_REALTIME
            | libc::CLOCK_REALTIME_COARSE
            | libc::CLOCK_REALTIME_ALARM
            | libc::CLOCK_TAI => Some(0),
            ..0 | libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID => None,
            _ => Some(self.settings.start_ms * 1000 - UPTIME_US),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_never_read_the_same_instant() {
        let create_clock =
            |residue| LocalClock::new(ClockSettings { start_ms: 1 << 40, residue, modulus: 3 });
        let mut instants = Vec::new();
        for mut clock in [0, 1, 2].map(create_clock) {
            let own: Vec<u64> =
                (0..1000).map(|index| clock.read_micros((1 << 40) + index / 400, 1)).collect();
            assert!(own.is_sorted() && own[999] < ((1 << 40) + 4) * 1000);
            instants.extend(own);
        }
        instants.sort_unstable();
        instants.dedup();
        assert_eq!(instants.len(), 3000);
    }
}
