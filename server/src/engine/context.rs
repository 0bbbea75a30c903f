//! A handler's context, and the single call site of all handlers.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::blocking::BlockedCommand;
use super::{Client, ClientId, Engine};
use crate::command::Command;
use crate::config::Config;
use crate::error::CommandError;
use crate::random::Random;
use crate::reply::Reply;

/// Called now and then while a script runs, so that the driver can serve or end it.
pub type OnTick<'a> = &'a mut dyn FnMut(&mut Engine);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Client,
    /// A blocked command, run again because one of its keys changed.
    Retry,
    Transaction,
    Script,
}

pub struct Context<'a> {
    pub engine: &'a mut Engine,
    pub client_id: ClientId,
    /// The selected database.
    pub db: usize,
    pub caller: Caller,
    pub command: &'static Command,
    /// Where the last key was found, which saves most second lookups.
    pub(super) position: usize,
    pub(super) is_blocked: bool,
    pub(super) blocked_command: Option<Box<BlockedCommand>>,
    pub(super) on_tick: OnTick<'a>,
}

impl<'a> Context<'a> {
    #[inline]
    pub(super) fn new(
        engine: &'a mut Engine,
        client_id: ClientId,
        command: &'static Command,
        on_tick: OnTick<'a>,
    ) -> Self {
        let (db, caller) = (engine.clients[client_id].db, Caller::Client);
        Context {
            engine,
            client_id,
            db,
            caller,
            command,
            position: 0,
            is_blocked: false,
            blocked_command: None,
            on_tick,
        }
    }

    /// Unix milliseconds. Time stands still during a command, a transaction or a script.
    #[inline]
    pub fn now(&self) -> u64 {
        self.engine.clock.now
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.engine.config
    }

    #[inline]
    pub fn client(&mut self) -> &mut Client {
        &mut self.engine.clients[self.client_id]
    }

    /// A generator of its own, so that a handler can hold it while it borrows a value.
    pub fn fork_rng(&mut self) -> Random {
        Random::new(self.engine.random.next_u64())
    }

    pub fn arity_error(&self) -> CommandError {
        CommandError::arity(self.command.name)
    }

    /// Runs a command of a transaction or script. `args` includes its name.
    #[inline]
    pub fn call_nested(
        &mut self,
        caller: Caller,
        command: &'static Command,
        args: &[&[u8]],
        out: &mut Reply,
    ) {
        let outer = (self.caller, self.command);
        (self.caller, self.command) = (caller, command);
        self.call(args, out);
        (self.caller, self.command) = outer;
    }

    /// Runs `self.command`, and tells the statistics, monitors, the journal and tracking.
    #[inline]
    pub(super) fn call(&mut self, args: &[&[u8]], out: &mut Reply) {
        let observed = !self.engine.monitors.is_empty()
            || self.engine.controls.is_some()
            || self.engine.tracked.is_some()
            || self.engine.node.is_some()
            || self.engine.access_log.is_some()
            || self.engine.memory.is_some()
            || self.engine.is_timing_each_command();
        let observation = observed.then(|| self.observe_start(args, out));
        let (command, start) = (self.command, out.len());
        let handler = AssertUnwindSafe(|| (command.handler)(self, &args[command.name_arg_count..], out));
        if let Err(error) = catch_unwind(handler).unwrap_or_else(|_| Err(self.recover_from_panic(command))) {
            out.bytes.truncate(start);
            self.engine.record_unimplemented(Some(command), args, &error);
            self.client().shared_payload = None;
            out.error(error.add_request_names(args).text());
        }
        if !self.is_blocked {
            self.engine.stats.count_call(command, &out.bytes[start..]);
        }
        if let Some(observation) = observation {
            self.observe_end(observation, args, &out.bytes[start..]);
        }
    }

    #[cold]
    fn recover_from_panic(&mut self, command: &'static Command) -> CommandError {
        if self.caller != Caller::Script {
            self.engine.running_script.take_if(|script| script.client == self.client_id);
        }
        format!(
            "ERR redouble has a bug: {} panicked, and may have done part of its work",
            command.format_name()
        )
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Keys;
    use crate::engine::Peer;

    static BROKEN: Command = Command::new("broken", 1, 0, Keys::None, |cx, _, out| {
        cx.call_from_script(&[b"RPUSH", b"jobs", b"a"], out);
        cx.run_script(None, false, |_| panic!("a bug"))
    });

    #[test]
    fn a_panic_fails_its_command_and_leaves_no_client_hanging() {
        let mut engine = Engine::new(0);
        let (worker, caller) = (engine.connect(Peer::default()), engine.connect(Peer::default()));
        engine.execute(worker, &[b"BLPOP", b"jobs", b"0"]);
        engine.respond(caller, |engine, out| engine.start(caller, &BROKEN, &[b"broken"], out, &mut |_| ()));
        engine.execute(caller, &[b"PING"]);
        let expected =
            "-ERR redouble has a bug: BROKEN panicked, and may have done part of its work\r\n+PONG\r\n";
        assert_eq!(engine.output(caller), expected.as_bytes());
        assert_eq!(engine.output(worker), b"*2\r\n$4\r\njobs\r\n$1\r\na\r\n");
    }
}
