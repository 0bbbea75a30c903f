//! What a function written in Rust and called from Lua is given, and how it ends.

use super::json;
use super::library::Registration;
use super::stack::Stack;
use crate::limits::MAX_SCRIPT_BYTES;
use crate::reply::Reply;

/// A `redis.call` counts as this many instructions.
const INSTRUCTIONS_PER_COMMAND: u32 = 400;
/// A command can take any time, so each one after these is followed by a tick. Most scripts end sooner.
const COMMANDS_BEFORE_FIRST_TICK: u32 = 8;

/// Takes its arguments from the stack, and returns how many results it has left on top.
pub type Native = fn(&Stack, &mut Execution) -> Outcome<i32>;
pub type Outcome<T = ()> = Result<T, Exit>;

/// The ways in which a native ends without results of its own.
pub enum Exit {
    /// Lua's function of the same name takes over.
    Original,
    /// An error, after the caller's position.
    Message(Box<[u8]>),
    /// An error with no position.
    Bare(&'static str),
    Argument(i32, Box<[u8]>),
    /// The error is the value on top of the stack.
    Thrown,
    OutOfMemory,
}

impl Exit {
    pub fn message(text: impl AsRef<[u8]>) -> Self {
        Exit::Message(text.as_ref().into())
    }

    pub fn argument(index: i32, problem: impl AsRef<[u8]>) -> Self {
        Exit::Argument(index, problem.as_ref().into())
    }
}

/// The server, as a running script sees it.
pub trait Host {
    /// Runs a command and writes its reply, which may be an error.
    fn call(&mut self, args: &[&[u8]], out: &mut Reply);
    /// Whether the caller's ACL user may run a command.
    fn is_permitted(&self, command: &'static crate::command::Command, args: &[&[u8]]) -> bool;
    /// Called after every `instruction_count` instructions of a script. Returns the error that must end it, if any.
    fn tick(&mut self, instruction_count: u32) -> Option<&'static str>;
    /// The script ends with a command's error, which the statistics have already counted.
    fn mark_error_counted(&mut self);
    /// What this server's scripts have set for the ones after them.
    fn settings(&mut self) -> &mut Settings;
    /// A seed for `math.random`.
    fn seed(&mut self) -> u64;
    /// The time for `os.clock`, in microseconds.
    fn read_clock_micros(&mut self) -> u64;
    /// Tells the access log what the script has depended on.
    fn record_inputs(&mut self, inputs: crate::access::Inputs);
}

/// State that Redis keeps in its interpreter. Ours serves many engines, so each engine keeps its own.
#[derive(Clone, Default)]
pub struct Settings {
    pub(super) random: Option<u64>,

    pub(super) json: json::Modules,
}

impl Settings {
    pub fn get_random_state(&self) -> Option<u64> {
        self.random
    }

    pub fn get_json_options(&self) -> impl std::hash::Hash {
        &self.json
    }
}

/// The state of one script while it runs.
pub struct Execution<'a> {
    pub host: &'a mut dyn Host,
    /// Scratch space. Its protocol is the one that `redis.setresp` chose.
    pub reply: &'a mut Reply,
    /// Where the error that ended the script arose.
    pub site: Option<(Vec<u8>, i32)>,
    /// Why the script was ended from outside.
    pub stopped: Option<&'static str>,
    /// The script has changed how the interpreter collects garbage.
    pub tuned_collector: bool,
    /// Present while a library's own code runs.
    pub registration: Option<Registration>,
    /// Whose options `cjson` goes by: 0 for its own, or else those of a module from `cjson.new`.
    pub json_module: usize,
    commands: u32,
}

impl<'a> Execution<'a> {
    pub fn new(host: &'a mut dyn Host, reply: &'a mut Reply) -> Self {
        reply.resp3 = false;
        Execution {
            host,
            reply,
            site: None,
            stopped: None,
            tuned_collector: false,
            registration: None,
            json_module: 0,
            commands: 0,
        }
    }

    pub fn tick_after_command(&mut self, lua: &Stack) {
        self.commands = self.commands.saturating_add(1);
        if self.commands > COMMANDS_BEFORE_FIRST_TICK {
            self.tick(lua, INSTRUCTIONS_PER_COMMAND);
        }
    }

    pub fn tick(&mut self, lua: &Stack, instruction_count: u32) {
        let load_timeout =
            self.registration.as_mut().and_then(|registration| registration.tick(instruction_count));
        self.stopped = load_timeout.or_else(|| self.host.tick(instruction_count));
        if self.stopped.is_some() {
            self.site = lua.site(0).filter(|(_, line)| *line >= 0).or_else(|| lua.site(1));
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    None,
    Nil,
    Boolean,
    /// `cjson.null`, the only userdata that a script can hold.
    Null,
    Number,
    String,
    Table,
    Function,
    Thread,
}

impl Type {
    #[inline]
    pub fn from_code(code: i32) -> Self {
        match code {
            0 => Type::Nil,
            1 => Type::Boolean,
            2 => Type::Null,
            3 => Type::Number,
            4 => Type::String,
            5 => Type::Table,
            6 => Type::Function,
            8 => Type::Thread,
            _ => Type::None,
        }
    }

    pub fn name(self) -> &'static str {
        ["no value", "nil", "boolean", "userdata", "number", "string", "table", "function", "thread"]
            [self as usize]
    }
}

/// A number as C on x86-64 casts it: what does not fit becomes the lowest integer.
pub fn truncate(number: f64) -> i64 {
    if number < -(i64::MIN as f64) { number as i64 } else { i64::MIN }
}

/// Fails if a buffer being built for the script has passed the script's memory limit.
pub fn within_limit(bytes: usize) -> Outcome {
    if bytes > MAX_SCRIPT_BYTES { Err(Exit::OutOfMemory) } else { Ok(()) }
}

impl Stack {
    pub fn is_absent(&self, index: i32) -> bool {
        matches!(self.kind(index), Type::None | Type::Nil)
    }

    pub fn wrong_type(&self, index: i32, expected: Type) -> Exit {
        Exit::argument(index, format!("{} expected, got {}", expected.name(), self.kind(index).name()))
    }

    pub fn check_bytes(&self, index: i32) -> Outcome<&[u8]> {
        self.bytes(index).ok_or_else(|| self.wrong_type(index, Type::String))
    }

    pub fn check_number(&self, index: i32) -> Outcome<f64> {
        if self.is_numeric(index) {
            Ok(self.number(index))
        } else {
            Err(self.wrong_type(index, Type::Number))
        }
    }

    pub fn check_int(&self, index: i32) -> Outcome<i64> {
        self.check_number(index).map(truncate)
    }

    pub fn int_or(&self, index: i32, default: i64) -> Outcome<i64> {
        if self.is_absent(index) { Ok(default) } else { self.check_int(index) }
    }

    /// Reserves slots, or fails with Lua's message for a full stack.
    pub fn check_stack_space(&self, slots: i32, purpose: &str) -> Outcome {
        if self.reserve(slots) { Ok(()) } else { Err(Exit::message(format!("stack overflow ({purpose})"))) }
    }

    /// Pushes a field of the table at the positive index `table`, and returns its type.
    pub fn push_field(&self, table: i32, name: &str) -> Type {
        self.push_bytes(name.as_bytes());
        self.get(table);
        self.kind(-1)
    }

    /// Pushes a table whose one field holds what `value` pushes.
    pub fn push_wrapped(&self, field: &str, value: impl FnOnce()) {
        self.push_table(0, 1);
        self.push_bytes(field.as_bytes());
        value();
        self.set(-3);
    }

    /// Pushes a field of the metatable of the value at `at`, unless it has none.
    pub fn push_metafield(&self, index: i32, name: &str) -> bool {
        if !self.push_metatable(index) {
            return false;
        }
        let found = self.push_field(self.top(), name) != Type::Nil;
        if found {
            self.replace(-2)
        } else {
            self.pop(2)
        }
        found
    }

    /// Visits each key and value of the table at the positive index `table`, by their indexes.
    pub fn for_each_pair<E>(
        &self,
        table: i32,
        mut visit: impl FnMut(i32, i32) -> Result<(), E>,
    ) -> Result<(), E> {
        let top = self.top();
        self.push_nil();
        while self.next(table) {
            let result = visit(top + 1, top + 2);
            self.set_top(top + i32::from(result.is_ok()));
            result?;
        }
        Ok(())
    }
}
