//! Runs any command on a server's clock, which jumps whenever all of the command's processes wait.

use std::collections::BTreeMap;
use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use redouble_server::Server;

use crate::error::Result;
use crate::system::{ProcessEvent, TimerId, describe_spawn_error};
use crate::tracer::{ClockSettings, GroupId, GroupSettings, NetworkMode, Tracer};

/// How long all processes must wait before the clock jumps. Most replies come sooner.
const IDLE_TIMEOUT_MS: u8 = 1;
/// How often timers and signals are looked at while a process computes.
const BUSY_POLL_PERIOD: Duration = Duration::from_millis(20);

struct Supervisor<'a> {
    tracer: Tracer,
    group_id: GroupId,
    server: &'a Server,
    /// Unix deadlines in milliseconds.
    timers: BTreeMap<TimerId, u64>,
}

/// Runs `command`, whose Redis is `server` on `port`, and returns its exit status.
///
/// `poll_signals` is called every few milliseconds with the command's process id, to forward signals to it.
pub fn run_on_virtual_clock(
    command: Command,
    server: &Server,
    port: u16,
    poll_signals: &mut dyn FnMut(i32),
) -> Result<u8> {
    let start_ms =
        skip_time(server, Some(0)).ok_or_else(|| io::Error::other("the server did not tell its time"))?;
    let settings = GroupSettings {
        clock: ClockSettings { start_ms, residue: 0, modulus: 1 },
        random_seed: None,
        first_virtual_pid: None,
        network: NetworkMode::Direct { synchronized_ports: vec![port] },
        is_worker: true,
    };
    let mut tracer = Tracer::new(0)?;
    tracer.set_running_time(start_ms);
    let group_id = tracer.spawn(command, settings).map_err(describe_spawn_error)?;
    let mut supervisor = Supervisor { tracer, group_id, server, timers: BTreeMap::new() };
    let mut signals_polled_at = Instant::now();
    loop {
        let start_time = Instant::now();
        let is_quiescent = match supervisor.tracer.run(group_id, &|| start_time.elapsed() > BUSY_POLL_PERIOD)
        {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => false,
            result => result.map(|()| true)?,
        };
        if let Some(status) = supervisor.take_exit_status() {
            return Ok(status);
        }
        let has_fired = supervisor.fire_due_timers()?;
        if signals_polled_at.elapsed() > BUSY_POLL_PERIOD {
            signals_polled_at = Instant::now();
            poll_signals(supervisor.tracer.get_root_pid(group_id));
            supervisor.tracer.poll_external_events(group_id)?;
        } else if is_quiescent && !has_fired {
            supervisor.skip_idle_time()?;
        }
    }
}

/// Moves the server's clock to its next timer, by at most `limit_ms`. Returns its time, or `None` if it is busy.
fn skip_time(server: &Server, limit_ms: Option<u64>) -> Option<u64> {
    let limit = limit_ms.map(|limit_ms| limit_ms.to_string());
    let reply = server.command(["DOUBLE", "CLOCK", "SKIP"].into_iter().chain(limit.as_deref())).ok()?;
    reply.as_int()?.try_into().ok()
}

impl Supervisor<'_> {
    fn take_exit_status(&mut self) -> Option<u8> {
        let now_ms = self.tracer.update_time();
        for event in self.tracer.take_output(self.group_id).events {
            match event {
                ProcessEvent::TimerSet { id, due } => {
                    self.timers.insert(id, due.get_deadline_ms(now_ms));
                }
                ProcessEvent::TimerRemoved { id } => drop(self.timers.remove(&id)),
                ProcessEvent::CommandExited { status } => return Some(status),
                _ => {}
            }
        }
        None
    }

    fn fire_due_timers(&mut self) -> io::Result<bool> {
        let now_ms = self.tracer.update_time();
        let mut due: Vec<(TimerId, u64)> =
            self.timers.extract_if(.., |_, due_ms| *due_ms <= now_ms).collect();
        due.sort_by_key(|&(_, due_ms)| due_ms);
        due.iter().try_for_each(|&(id, _)| self.tracer.fire_timer(self.group_id, id))?;
        Ok(!due.is_empty())
    }

    fn skip_idle_time(&mut self) -> io::Result<()> {
        if self.tracer.wait_for_input(self.group_id, IDLE_TIMEOUT_MS)? {
            return Ok(());
        }
        // After two round trips the server has polled its sockets, and has answered all that it can.
        let (Some(_), Some(server_ms)) = (skip_time(self.server, Some(0)), skip_time(self.server, Some(0)))
        else {
            return Ok(());
        };
        if !self.tracer.wait_for_input(self.group_id, 0)? {
            let limit_ms = self.timers.values().min().map(|due_ms| due_ms.saturating_sub(server_ms));
            self.tracer.set_running_time(skip_time(self.server, limit_ms).unwrap_or(server_ms));
        }
        Ok(())
    }
}
