//! The engine's side of a running script: `redis.call`, ticks and aborts.

use std::sync::Arc;

use super::dispatch::NO_REPLICAS;
use super::query::check_query_command;
use super::replication::READ_ONLY_REPLICA;
use super::{Caller, ClientId, Context, Engine};
use crate::blob::Blob;
use crate::command::Command;
use crate::command::flags::{DENYOOM, MAY_WRITE, NOSCRIPT, WRITE};
use crate::commands;
use crate::error::{CommandError, CommandResult};
use crate::reply::Reply;

/// Without a real clock, `os.clock` advances by this much for each Lua instruction, and for each reading.
const NANOS_PER_INSTRUCTION: u64 = 10;
const NANOS_PER_CLOCK_READING: u64 = 100_000;

/// Polled while a script runs. Returning `true` aborts the script.
pub type ScriptInterrupt = Arc<dyn Fn() -> bool + Send + Sync>;

/// Why the engine aborted a script. Its client gets an error, and its writes so far remain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptAbort {
    /// The driver's [`ScriptInterrupt`] returned `true`.
    Interrupted,
    /// It ran about a billion Lua instructions. This is the same on every machine.
    InstructionLimit,
}

#[derive(Clone, Debug)]
pub struct RunningScript {
    pub client: ClientId,
    /// The whole request, if it was FCALL and not EVAL.
    pub function_call: Option<Vec<Blob>>,
    pub read_only: bool,
    /// A script that has written cannot be killed.
    pub wrote: bool,
    pub killed: bool,
    allows_oom: bool,
    pub instruction_count: u64,
    clock_reading_count: u64,
    /// How long it has run, if the driver measures that.
    pub real_elapsed_micros: Option<u64>,
}

impl RunningScript {
    pub(crate) fn busy_error(&self) -> CommandError {
        let kill = if self.function_call.is_some() { "FUNCTION KILL" } else { "SCRIPT KILL" };
        format!("BUSY Redis is busy running a script. You can only call {kill} or SHUTDOWN NOSAVE.").into()
    }
}

impl Engine {
    /// Sets a function that can abort scripts, such as a check of a real-time deadline or a cancellation flag. It is
    /// polled about every 1,000 Lua instructions and after each `redis.call` but a script's first eight. Clones and
    /// queries inherit it.
    pub fn set_script_interrupt(&mut self, interrupt: Option<ScriptInterrupt>) {
        self.script_interrupt = interrupt;
    }

    /// Why a script was aborted since the last call, if one was.
    pub fn take_script_abort(&mut self) -> Option<ScriptAbort> {
        self.script_abort.take()
    }

    pub(super) fn abort_script(&mut self, reason: ScriptAbort) {
        self.script_abort = Some(reason);
        self.kill_script();
    }

    /// Ends the running script at its next tick, whether or not it has written.
    pub(crate) fn kill_script(&mut self) {
        self.running_script.iter_mut().for_each(|script| script.killed = true);
    }
}

impl Context<'_> {
    /// Runs `script` as the engine's running script. A SELECT inside it lasts only until it ends.
    #[inline]
    pub fn run_script<T>(
        &mut self,
        function_call: Option<Vec<Blob>>,
        read_only: bool,
        script: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let (client, db) = (self.client_id, self.db);
        self.engine.running_script = Some(RunningScript {
            client,
            function_call,
            read_only,
            wrote: false,
            killed: false,
            allows_oom: false,
            instruction_count: 0,
            clock_reading_count: 0,
            real_elapsed_micros: None,
        });
        let result = script(self);
        (self.engine.running_script, self.db) = (None, db);
        result
    }

    /// Applies the flags that the running script declares.
    #[inline]
    pub fn apply_script_flags(&mut self, flags: Option<crate::lua::Flags>) {
        if let (Some(flags), Some(script)) = (flags, &mut self.engine.running_script) {
            script.allows_oom = flags.allows_oom();
        }
    }

    /// The server's time plus the running script's own, in microseconds.
    pub fn read_script_clock(&mut self) -> u64 {
        (self.on_tick)(self.engine);
        let elapsed_micros = self.engine.running_script.as_mut().map_or(0, |script| {
            script.clock_reading_count += 1;
            let nanos = script.instruction_count * NANOS_PER_INSTRUCTION
                + script.clock_reading_count * NANOS_PER_CLOCK_READING;
            script.real_elapsed_micros.unwrap_or(nanos / 1000)
        });
        self.now() * 1000 + self.engine.clock.micros + elapsed_micros
    }

    /// Counts the running script's work, and lets the driver act. Returns whether the script has been killed.
    pub fn script_tick(&mut self, instruction_count: u32) -> bool {
        // A new interpreter runs its prelude before the script starts.
        let Some(script) = &mut self.engine.running_script else { return false };
        script.instruction_count += u64::from(instruction_count);
        if self.engine.script_interrupt.as_ref().is_some_and(|interrupt| interrupt()) {
            self.engine.abort_script(ScriptAbort::Interrupted);
        }
        (self.on_tick)(self.engine);
        self.engine.running_script.as_ref().is_some_and(|script| script.killed)
    }

    /// Runs `redis.call`'s command, name first, and writes its reply or error to `out`.
    #[inline]
    pub fn call_from_script(&mut self, args: &[&[u8]], out: &mut Reply) {
        let command = commands::resolve(args);
        match self.check_script_call(command, args) {
            Ok(command) => self.call_nested(Caller::Script, command, args, out),
            Err(error) => {
                let start = out.len();
                self.engine.record_unimplemented(command, args, &error);
                out.error(error.text());
                self.engine.stats.count_rejection(command, &out.bytes[start..]);
            }
        }
    }

    #[inline]
    fn check_script_call(
        &mut self,
        command: Option<&'static Command>,
        args: &[&[u8]],
    ) -> CommandResult<&'static Command> {
        let command = command.ok_or("ERR Unknown Redis command called from script")?;
        if let Some(version) = self.config().emulated_version {
            version.check_script_call(command, args)?;
        }
        if !command.accepts(args.len()) {
            return Err("ERR Wrong number of args calling Redis command from script".into());
        }
        if command.has(NOSCRIPT) {
            return Err("ERR This Redis command is not allowed from script".into());
        }
        if self.config().has_request_checks {
            self.engine.check_permissions(self.client_id, Caller::Script, command, args)?;
            // A script that has written must run to its end.
            let is_exempt =
                self.engine.running_script.as_ref().is_some_and(|script| script.wrote || script.allows_oom);
            if command.has(DENYOOM) && !is_exempt && self.engine.is_out_of_memory() {
                return Err(super::OUT_OF_MEMORY);
            }
        }
        if self.engine.controls.is_some() {
            self.engine.apply_rules_in_script(self.client_id, command, args)?;
        }
        if self.engine.is_observer {
            return check_query_command(command).map(|()| command);
        }
        if let Some(script) = self.engine.running_script.as_mut().filter(|_| command.has(WRITE | MAY_WRITE)) {
            if script.read_only {
                return Err("ERR Write commands are not allowed from read-only scripts.".into());
            }
            if self.engine.config.needs_replicas && command.has(WRITE) {
                return Err(NO_REPLICAS);
            }
            if self.engine.is_read_only && command.has(WRITE) {
                return Err(READ_ONLY_REPLICA);
            }
            script.wrote |= command.has(WRITE);
        }
        if self.engine.node.is_some() {
            self.route_script_call(command, args)?;
        }
        Ok(command)
    }
}
