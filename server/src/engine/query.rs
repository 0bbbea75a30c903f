//! Queries for observers, such as invariants, that no client can block and none can notice.

use super::dispatch::limit_instructions;
use super::{Caller, Context, Engine, NotifyFlags, Peer};
use crate::command::Command;
use crate::command::flags::READONLY;
use crate::error::{CommandError, CommandResult};
use crate::reply::Reply;
use crate::{Value, commands};

impl Engine {
    /// Runs a read-only command in database `db`, and returns its RESP2 reply.
    ///
    /// Passwords, CLIENT PAUSE and fault rules do not apply, and nothing changes: no statistic, idle time, script
    /// cache, random state, journal or access log. The commands allowed are those that read keys, TIME, PING and ECHO.
    /// EVAL and EVALSHA run as EVAL_RO and EVALSHA_RO, and may also call SELECT. A blocking read returns at once.
    /// Any other command returns [`Value::Error`].
    ///
    /// ```
    /// use redouble_server::{Engine, Peer, Value};
    ///
    /// let mut engine = Engine::new(1);
    /// let client = engine.connect(Peer::default());
    /// engine.execute(client, &[b"SET", b"stock", b"3"]);
    /// engine.execute(client, &[b"CLIENT", b"PAUSE", b"1000"]);
    /// assert_eq!(engine.query(0, &[b"EVAL", b"return redis.call('GET', 'stock') - 1", b"0"]), Value::Int(2));
    /// ```
    pub fn query(&mut self, db: usize, args: &[&[u8]]) -> Value {
        let mut out = Reply::default();
        if let Err(error) = self.run_query(db, args, &mut out) {
            out.error(error.text());
        }
        Value::decode(&out.bytes).expect("a handler writes a whole reply").0
    }

    fn run_query(&mut self, db: usize, args: &[&[u8]], out: &mut Reply) -> CommandResult {
        if args.is_empty() {
            return Err("ERR a query needs a command name".into());
        }
        let command = match commands::resolve(args).ok_or_else(|| commands::unknown(args))? {
            command if command.name == "eval" => commands::find(b"eval_ro"),
            command if command.name == "evalsha" => commands::find(b"evalsha_ro"),
            command => Some(command),
        };
        let command = command.expect("the read-only forms exist");
        check_query_command(command)?;
        if !command.accepts(args.len()) {
            return Err(CommandError::arity(command.name));
        }
        if db >= self.config.databases {
            return Err(crate::error::NO_SUCH_DB);
        }
        // A temporary engine borrows the databases, so whatever else the command changes is dropped with it.
        let db_count = self.dbs.len();
        let mut observer = Engine {
            dbs: std::mem::take(&mut self.dbs),
            scripts: self.scripts.clone(),
            config: self.config.clone(),
            clock: self.clock,
            random: self.random.clone(),
            script_interrupt: self.script_interrupt.clone(),
            is_observer: true,
            ..Engine::new(self.seed)
        };
        observer.config.notify = NotifyFlags::default();
        observer.skip_statistics();
        observer.open_db(db);
        let id = observer.connect(Peer { internal: true, ..Peer::default() });
        observer.clients[id].db = db;
        observer.clients[id].no_touch = true;
        Context::new(&mut observer, id, command, &mut limit_instructions()).call_nested(
            Caller::Transaction,
            command,
            args,
            out,
        );
        self.script_abort = observer.script_abort.or(self.script_abort);
        self.dbs = observer.dbs;
        self.dbs.truncate(db_count);
        Ok(())
    }
}

/// FCALL_RO is refused because a function can change its library's variables.
pub(super) fn check_query_command(command: &Command) -> CommandResult {
    let reads_keys = command.has(READONLY) && !matches!(command.name, "touch" | "fcall_ro");
    if reads_keys || matches!(command.name, "time" | "ping" | "echo" | "select") {
        return Ok(());
    }
    Err(format!("ERR {} is not allowed in a read-only query", command.format_name()).into())
}
