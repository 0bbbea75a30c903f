//! Typed forms of the `DOUBLE` commands.

use std::time::{Duration, SystemTime};

use super::{Error, Server};
use crate::value::Value;

/// Names a fault rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleId(i64);

/// A fault rule: an action, and the commands that it matches. With no filter it matches all.
///
/// ```
/// # use redouble_server::{Fault, Server};
/// # let server = Server::start()?;
/// server.add_fault(Fault::drop_reply().command("INCRBY").key("balance:*").times(1))?;
/// # Ok::<(), redouble_server::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Fault(Vec<Vec<u8>>);

fn millis(duration: Duration) -> String {
    duration.as_millis().to_string()
}

impl Fault {
    fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.0.extend([name.into(), value.as_ref().into()]);
        self
    }

    /// Answers with this error, code first, and does not run the command.
    pub fn error(text: &str) -> Self {
        Fault(Vec::new()).with("ERROR", text)
    }

    /// Runs the command after this much real time. Only its own client waits.
    pub fn delay(duration: Duration) -> Self {
        Fault(Vec::new()).with("DELAY", millis(duration))
    }

    /// Closes the connection without running the command.
    pub fn drop_request() -> Self {
        Fault(vec!["DROP-REQUEST".into()])
    }

    /// Runs the command, then closes the connection without answering.
    pub fn drop_reply() -> Self {
        Fault(vec!["DROP-REPLY".into()])
    }

    /// Suspends the command until [`Server::release`].
    pub fn hold() -> Self {
        Fault(vec!["HOLD".into()])
    }

    /// Only this command or ACL category, such as `SET` or `@write`, or a transaction that has queued it.
    pub fn command(self, name: &str) -> Self {
        self.with("COMMAND", name)
    }

    /// Only commands that name a key matching this glob.
    pub fn key(self, pattern: impl AsRef<[u8]>) -> Self {
        self.with("KEY", pattern)
    }

    /// Only clients with this CLIENT SETNAME.
    pub fn client(self, name: &str) -> Self {
        self.with("CLIENT", name)
    }

    /// Lets this many matches through first.
    pub fn skip(self, count: u64) -> Self {
        self.with("SKIP", count.to_string())
    }

    /// Acts on no more than this many matches.
    pub fn times(self, count: u64) -> Self {
        self.with("TIMES", count.to_string())
    }
}

/// What the server has recorded since [`Server::start_journal`].
#[derive(Clone, Debug)]
pub struct Journal {
    /// The commands, in the order that they started.
    pub entries: Vec<JournalEntry>,
    /// How many older entries were dropped to stay within the size limit.
    pub dropped: u64,
}

/// One command in the [`Journal`].
#[derive(Clone, Debug)]
pub struct JournalEntry {
    /// The server's time, in Unix milliseconds.
    pub time: u64,
    /// The sender's CLIENT ID.
    pub client: u64,
    /// The sender's CLIENT SETNAME, or empty.
    pub name: String,
    /// The selected database.
    pub db: u64,
    /// `client`, `transaction` or `script`.
    pub via: String,
    /// The command's arguments, name first.
    pub command: Vec<Vec<u8>>,
    /// The reply on one line, as [`Value`] displays it. `None` if the command is blocked or never ran.
    pub reply: Option<String>,
    /// Whether the connection was closed in place of the reply.
    pub lost: bool,
}

impl Journal {
    fn decode(reply: &Value) -> Option<Journal> {
        let entry = |entry: &Value| {
            let (number, text) =
                (|name| Some(entry.field(name)?.as_int()? as u64), |name| entry.field(name)?.as_str());
            let args = entry.field("command")?.as_array()?.iter().filter_map(Value::as_bytes);
            Some(JournalEntry {
                time: number("time")?,
                client: number("client")?,
                name: text("name")?.into(),
                db: number("db")?,
                via: text("via")?.into(),
                command: args.map(Vec::from).collect(),
                reply: text("reply").map(String::from),
                lost: number("lost")? == 1,
            })
        };
        let entries = reply.field("entries")?.as_array()?.iter().map(entry).collect::<Option<_>>()?;
        Some(Journal { entries, dropped: reply.field("dropped")?.as_int()? as u64 })
    }
}

impl Server {
    fn control(&self, args: &[&str]) -> Result<(), Error> {
        self.count(args).map(drop)
    }

    fn count(&self, args: &[&str]) -> Result<i64, Error> {
        Ok(self.command(["DOUBLE"].iter().chain(args))?.as_int().unwrap_or_default())
    }

    /// Stops the clock.
    pub fn freeze_clock(&self) -> Result<(), Error> {
        self.control(&["CLOCK", "FREEZE"])
    }

    /// Lets the clock run on from where it stands.
    pub fn resume_clock(&self) -> Result<(), Error> {
        self.control(&["CLOCK", "RESUME"])
    }

    /// Moves the clock forward. Every timer on the way has fired when this returns.
    pub fn advance(&self, duration: Duration) -> Result<(), Error> {
        self.control(&["CLOCK", "ADVANCE", &millis(duration)])
    }

    /// Puts the clock at a time.
    pub fn set_clock(&self, time: SystemTime) -> Result<(), Error> {
        let since = time.duration_since(SystemTime::UNIX_EPOCH);
        self.control(&[
            "CLOCK",
            "SET",
            &millis(since.map_err(|_| Error::Setup("the time is before 1970".into()))?),
        ])
    }

    /// Adds a fault rule.
    pub fn add_fault(&self, fault: Fault) -> Result<RuleId, Error> {
        let id = self.command(["DOUBLE", "FAULT", "ADD"].map(Vec::from).into_iter().chain(fault.0))?;
        id.as_int().map(RuleId).ok_or(Error::NoReply)
    }

    /// Removes a rule, and releases what it holds.
    pub fn remove_fault(&self, rule: RuleId) -> Result<(), Error> {
        self.control(&["FAULT", "DEL", &rule.0.to_string()])
    }

    /// Removes all rules, and releases what they hold.
    pub fn clear_faults(&self) -> Result<(), Error> {
        self.control(&["FAULT", "CLEAR"])
    }

    /// Runs the commands that a [`Fault::hold`] rule has suspended, and returns their number.
    pub fn release(&self, rule: RuleId) -> Result<usize, Error> {
        Ok(self.count(&["RELEASE", &rule.0.to_string()])? as usize)
    }

    /// Waits until `count` clients are blocked. Returns false at the timeout, which is in real time.
    pub fn wait_blocked(&self, count: usize, timeout: Duration) -> Result<bool, Error> {
        Ok(self.count(&["WAIT", "BLOCKED", &count.to_string(), &millis(timeout)])? == 1)
    }

    /// Waits until `count` clients are held. Returns false at the timeout, which is in real time.
    pub fn wait_held(&self, count: usize, timeout: Duration) -> Result<bool, Error> {
        Ok(self.count(&["WAIT", "HELD", &count.to_string(), &millis(timeout)])? == 1)
    }

    /// Disconnects all clients, and refuses new ones for this much real time. A zero duration ends an outage.
    pub fn outage(&self, duration: Duration) -> Result<(), Error> {
        self.control(&["OUTAGE", &millis(duration)])
    }

    /// Keeps a snapshot of the data, TTLs, consumer groups and scripts.
    pub fn save(&self, name: &str) -> Result<(), Error> {
        self.control(&["SAVE", name])
    }

    /// Puts a snapshot back under the live clients, as a failover would.
    pub fn restore(&self, name: &str) -> Result<(), Error> {
        self.control(&["RESTORE", name])
    }

    /// Returns the server to how it started. Idle clients stay connected.
    pub fn reset(&self) -> Result<(), Error> {
        self.control(&["RESET"])
    }

    /// Empties the journal and starts recording.
    pub fn start_journal(&self) -> Result<(), Error> {
        self.control(&["JOURNAL", "START"])
    }

    /// Stops recording, and keeps what was recorded.
    pub fn stop_journal(&self) -> Result<(), Error> {
        self.control(&["JOURNAL", "STOP"])
    }

    /// The last `count` entries of the journal. It works after the server has stopped, but not while a script is busy.
    pub fn read_journal_tail(&self, count: usize) -> Result<Journal, Error> {
        let count = count.min(crate::limits::MAX_JOURNAL_ENTRIES * 1000);
        let reply = match self.command(["DOUBLE", "JOURNAL", "TAIL", &count.to_string()]) {
            Err(Error::NoReply) => {
                self.wait();
                let mut out = crate::reply::Reply::default();
                self.final_journal.get().ok_or(Error::NoReply)?.write_tail(count, &mut out);
                Value::decode(&out.bytes).ok_or(Error::NoReply)?.0
            }
            reply => reply?,
        };
        Journal::decode(&reply).ok_or(Error::NoReply)
    }

    /// What has been recorded.
    pub fn journal(&self) -> Result<Journal, Error> {
        Journal::decode(&self.command(["DOUBLE", "JOURNAL", "READ"])?).ok_or(Error::NoReply)
    }
}
