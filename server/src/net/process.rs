//! What the engine learns from the operating system: the time, and the process's use of memory and CPU.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};

use crate::engine::host::Usage;
use crate::engine::{ClientId, Engine};

pub fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Passes the system time to the engine, and returns it. The clock stands still while a script runs.
pub fn update_clock(engine: &mut Engine) -> Duration {
    let now = unix_time();
    if engine.running_script.is_none() {
        if !engine.clock.frozen {
            engine.clock.micros = u64::from(now.subsec_micros() % 1000);
        }
        engine.set_time(now.as_millis() as u64);
    }
    now
}

/// Charges a batch's time to its last command, and returns it in microseconds.
/// Reading the clock around each would cost more than most commands.
pub fn record_command_time(engine: &mut Engine, id: ClientId, started: Duration) -> u64 {
    let elapsed = unix_time().saturating_sub(started);
    if let Some(stats) = engine.clients[id].last_command.and_then(|command| engine.stats.of(command)) {
        stats.nanos += elapsed.as_nanos() as u64;
    }
    elapsed.as_micros() as u64
}

pub fn read_monotonic_micros() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64
}

pub fn usage() -> Usage {
    let resident = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem as u64);
    let used = getrusage(UsageWho::RUSAGE_SELF).expect("a process may ask about itself");
    let seconds = |time: TimeVal| time.num_microseconds() as f64 / 1e6;
    Usage { resident, user_seconds: seconds(used.user_time()), system_seconds: seconds(used.system_time()) }
}
