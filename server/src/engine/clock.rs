//! The server's time: the driver's, unless a test has frozen or moved it.

#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// Unix milliseconds, as commands see them.
    pub now: u64,
    /// The microseconds past `now`, for TIME and MONITOR.
    pub micros: u64,
    /// The driver's time, which tests cannot move.
    pub real: u64,
    /// How far a running clock is ahead of `real`.
    pub offset: i64,
    pub frozen: bool,
}

impl Clock {
    /// Redis lets a deadline pass only once the millisecond is over. A test that moves the clock by exactly a
    /// TTL expects the key gone, so a frozen clock has no such delay.
    pub fn get_expiry_delay_ms(&self) -> u64 {
        u64::from(!self.frozen)
    }

    /// The driver's time at which `deadline` passes, unless the clock is frozen.
    pub fn convert_to_real_time(&self, deadline: u64) -> Option<u64> {
        (!self.frozen).then(|| deadline.saturating_add(1).saturating_add_signed(-self.offset))
    }
}
