//! The thread's interpreter: compiles scripts and libraries once, and runs them for any engine.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::convert::{COUNTED_MARK, ResultWriter, SPECIAL_FIELDS};
use super::library::{CALLBACKS, Function, Library, Registration};
use super::native::{Execution, Host, Outcome, Type};
use super::sandbox;
use super::script::{Script, split_shebang};
use super::stack::{REGISTRY, Stack, State};
use crate::error::{CommandError, CommandResult, until_nul};
use crate::limits::{MAX_SCRIPT_BYTES, MAX_SCRIPT_NESTING};
use crate::reply::Reply;

/// The fixed slots at the bottom of the interpreter's stack.
const SWITCH_GLOBALS: i32 = 1;
const CURRENT_GLOBALS: i32 = 2;
const ERROR_HANDLER: i32 = 3;
/// A table of compiled scripts, and one of the libraries' tables of callbacks.
const COMPILED: i32 = 4;
const LIBRARIES: i32 = 5;
const KEYS_NAME: i32 = 6;
const ARGV_NAME: i32 = 7;
const FIELD_NAMES: i32 = 8;
const BALLAST: i32 = FIELD_NAMES + SPECIAL_FIELDS.len() as i32;

/// Lua collects whenever its heap has doubled. This spaces out collections that would mostly mark the libraries.
const BALLAST_BYTES: usize = 128 * 1024;
/// A script that leaves this much garbage has it collected at once.
const FULL_COLLECTION_BYTES: usize = 16 << 20;
/// Past either of these, the compiled scripts are forgotten, to be compiled again on demand.
const MAX_COMPILED: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 32 << 20;

thread_local! {
    static IDLE: Cell<Option<Box<Interpreter>>> = const { Cell::new(None) };
}

/// The sets of globals, as the prelude numbers them.
#[derive(Clone, Copy, PartialEq)]
enum Globals {
    Eval = 1,
    Function,
    Loading,
}

/// What a script or function is called with.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub keys: &'a [&'a [u8]],
    pub args: &'a [&'a [u8]],
}

pub struct Interpreter {
    state: State,
    globals: Option<Globals>,
    /// Each script, with its index in `COMPILED`.
    compiled: HashTable<(Arc<Script>, i32)>,
    compiled_bytes: usize,
    /// In the order of `LIBRARIES`. A library is known by its address, so that engines which load the
    /// same source do not share its variables.
    libraries: Vec<Weak<Library>>,
    scratch: Reply,
    /// A script has left settings behind that others must not inherit.
    is_tainted: bool,
}

impl Interpreter {
    /// Passes the thread's interpreter to `body`. It is not put back after a panic.
    #[inline]
    pub fn with<H: Host, T>(host: &mut H, body: impl FnOnce(&mut Interpreter, &mut H) -> T) -> T {
        let mut interpreter = IDLE.take().unwrap_or_else(|| Box::new(Interpreter::new(host)));
        let result = body(&mut interpreter, host);
        interpreter.state.stack().set_top(BALLAST);
        if !interpreter.is_tainted {
            IDLE.set(Some(interpreter));
        }
        result
    }

    fn new(host: &mut dyn Host) -> Self {
        let (mut state, mut scratch) = (State::new(), Reply::default());
        let lua = state.stack();
        lua.reserve(BALLAST + 20);
        sandbox::install(lua, &mut Execution::new(host, &mut scratch));
        lua.set_top(ERROR_HANDLER);
        lua.push_native(record_error_site);
        lua.push_table(0, 0);
        lua.push_table(0, 0);
        let names = ["KEYS", "ARGV"].into_iter().chain(SPECIAL_FIELDS.map(|(name, _)| name));
        names.for_each(|name| lua.push_bytes(name.as_bytes()));
        lua.push_ballast(BALLAST_BYTES);
        let (compiled, libraries) = Default::default();
        Interpreter {
            state,
            globals: None,
            compiled,
            compiled_bytes: 0,
            libraries,
            scratch,
            is_tainted: false,
        }
    }

    /// Compiles `source`, unless this thread has done so before.
    pub fn compile(&mut self, source: &[u8]) -> CommandResult<Arc<Script>> {
        let hash = FixedState::default().hash_one(source);
        if let Some((script, _)) = self.compiled.find(hash, |(known, _)| *known.source == *source) {
            return Ok(script.clone());
        }
        let script = Arc::new(Script::new(source, hash)?);
        self.slot_of(&script)?;
        Ok(script)
    }

    fn slot_of(&mut self, script: &Arc<Script>) -> CommandResult<i32> {
        let same =
            |(known, _): &(Arc<Script>, i32)| Arc::ptr_eq(known, script) || known.source == script.source;
        if let Some((_, slot)) = self.compiled.find(script.hash, same) {
            return Ok(*slot);
        }
        let lua = self.state.stack();
        if !lua.compile(code_of(&script.source), c"@user_script") {
            return Err(with_message(lua, "ERR Error compiling script (new function): "));
        }
        if self.compiled.len() == MAX_COMPILED || self.compiled_bytes > MAX_COMPILED_BYTES {
            (self.compiled, self.compiled_bytes) = Default::default();
            lua.push_table(0, 0);
            lua.replace(COMPILED);
        }
        let slot = self.compiled.len() as i32 + 1;
        lua.set_item(COMPILED, slot);
        self.compiled_bytes += script.source.len();
        self.compiled.insert_unique(script.hash, (script.clone(), slot), |(known, _)| known.hash);
        Ok(slot)
    }

    pub fn eval(
        &mut self,
        host: &mut dyn Host,
        script: &Arc<Script>,
        call: Call,
        out: &mut Reply,
    ) -> CommandResult {
        let slot = self.slot_of(script)?;
        self.switch_globals(host, Globals::Eval);
        let lua = self.state.stack();
        for (name, items) in [(KEYS_NAME, call.keys), (ARGV_NAME, call.args)] {
            lua.push_copy(name);
            push_list(lua, items);
            lua.set(CURRENT_GLOBALS);
        }
        lua.push_item(COMPILED, slot);
        self.run(host, 0, &script.sha, out)
    }

    /// Runs a library's own code, to learn its functions.
    pub fn load(&mut self, host: &mut dyn Host, name: String, source: &[u8]) -> CommandResult<Arc<Library>> {
        let functions = self.register(host, source)?;
        let library = Arc::new(Library { name, source: source.into(), functions });
        self.keep_callbacks(&library);
        Ok(library)
    }

    fn register(&mut self, host: &mut dyn Host, source: &[u8]) -> CommandResult<Vec<Function>> {
        self.switch_globals(host, Globals::Loading);
        let lua = self.state.stack();
        if !lua.compile(code_of(source), c"@user_function") {
            return Err(with_message(lua, "ERR Error compiling function: "));
        }
        lua.push_table(0, 0);
        lua.set_item(REGISTRY, CALLBACKS);
        let mut execution = Execution::new(host, &mut self.scratch);
        execution.registration = Some(Registration::default());
        if !lua.call(&mut execution, 0, 0) {
            return Err(CommandError::join(&[
                b"ERR Error registering functions: ",
                &error_text(lua, &execution),
            ]));
        }
        let functions = execution.registration.map(|registration| registration.functions);
        functions.filter(|functions| !functions.is_empty()).ok_or("ERR No functions registered".into())
    }

    /// Stores the callbacks just registered, reusing the slot of a dropped library if there is one.
    fn keep_callbacks(&mut self, library: &Arc<Library>) -> usize {
        let index = self.libraries.iter().position(|old| old.strong_count() == 0).unwrap_or_else(|| {
            self.libraries.push(Weak::new());
            self.libraries.len() - 1
        });
        self.libraries[index] = Arc::downgrade(library);
        self.state.stack().push_item(REGISTRY, CALLBACKS);
        self.state.stack().set_item(LIBRARIES, index as i32 + 1);
        index
    }

    pub fn call(
        &mut self,
        host: &mut dyn Host,
        (library, function): (&Arc<Library>, usize),
        call: Call,
        out: &mut Reply,
    ) -> CommandResult {
        let index = match self.libraries.iter().position(|known| known.as_ptr() == Arc::as_ptr(library)) {
            Some(index) => index,
            None => self.register(host, &library.source).map(|_| self.keep_callbacks(library))?,
        };
        self.switch_globals(host, Globals::Function);
        let (lua, name) = (self.state.stack(), &library.functions[function].name);
        lua.push_item(LIBRARIES, index as i32 + 1);
        lua.push_field(lua.top(), &name.to_ascii_lowercase());
        push_list(lua, call.keys);
        push_list(lua, call.args);
        self.run(host, 2, name, out)
    }

    #[inline]
    fn switch_globals(&mut self, host: &mut dyn Host, globals: Globals) {
        if self.globals.replace(globals) != Some(globals) {
            let lua = self.state.stack();
            lua.push_copy(SWITCH_GLOBALS);
            lua.push_number(f64::from(globals as u8));
            assert!(
                lua.call(&mut Execution::new(host, &mut self.scratch), 1, 0),
                "switching globals cannot fail"
            );
            lua.replace(CURRENT_GLOBALS);
        }
    }

    /// Calls what is on top of the stack, and replies with its result.
    fn run(&mut self, host: &mut dyn Host, args: i32, name: &str, out: &mut Reply) -> CommandResult {
        let lua = self.state.stack();
        let (memory_before, start) = (lua.memory(), out.len());
        let mut execution = Execution::new(host, &mut self.scratch);
        let (succeeded, value) = (lua.call(&mut execution, args, ERROR_HANDLER), lua.top());
        let result = if succeeded {
            let (script_resp3, depth_limit) = (execution.reply.resp3, MAX_SCRIPT_NESTING);
            let mut writer =
                ResultWriter { lua, out, field_names: FIELD_NAMES, script_resp3, depth_limit, start };
            writer.write(value, 0).map_err(|_| CommandError::join(&[&out_of_memory()]))
        } else {
            let site = execution.site.as_ref().map(|(source, line)| {
                [b" script: ", name.as_bytes(), b", on ", source, format!(":{line}.").as_bytes()].concat()
            });
            Err(CommandError::join(&[&error_text(lua, &execution), &site.unwrap_or_default()]))
        };
        if (result.is_err() || out.bytes[start] == b'-')
            && lua.kind(value) == Type::Table
            && lua.push_field(value, COUNTED_MARK) == Type::Boolean
        {
            execution.host.mark_error_counted();
        }
        self.is_tainted = execution.tuned_collector;
        if lua.memory() > memory_before + FULL_COLLECTION_BYTES {
            lua.set_top(BALLAST);
            lua.collect_garbage();
            self.is_tainted |= lua.memory() > MAX_SCRIPT_BYTES / 2;
        }
        if self.scratch.bytes.capacity() > BALLAST_BYTES {
            self.scratch = Reply::default();
        }
        result
    }
}

fn code_of(source: &[u8]) -> &[u8] {
    split_shebang(source).map_or(source, |(_, code)| code)
}

#[inline]
fn push_list(lua: &Stack, items: &[&[u8]]) {
    lua.push_table(items.len(), 0);
    for (index, item) in (1..).zip(items) {
        lua.push_bytes(item);
        lua.set_item(-2, index);
    }
}

fn with_message(lua: &Stack, before: &str) -> CommandError {
    CommandError::with_argument(before, lua.bytes(-1).unwrap_or_default(), "")
}

/// Runs when an error is about to end the script, while the failing function is still on the call stack.
fn record_error_site(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    let in_script = |(source, line): &(Vec<u8>, i32)| *line >= 0 && source != b"@prelude";
    execution.site = (1..=4).map_while(|level| lua.site(level)).find(in_script);
    Ok(1)
}

fn out_of_memory() -> Vec<u8> {
    format!("ERR not enough memory: redouble lets a script use {} MB", MAX_SCRIPT_BYTES >> 20).into_bytes()
}

/// The error on top of the stack, with its code.
fn error_text(lua: &Stack, execution: &Execution) -> Vec<u8> {
    let index = lua.top();
    let (code, text): (&str, &[u8]) = match (execution.stopped, lua.kind(index)) {
        (Some(reason), _) => ("", reason.as_bytes()),
        (_, Type::Table) => {
            lua.push_field(index, "err");
            ("", lua.bytes(-1).unwrap_or(b"ERR unknown error"))
        }
        (_, Type::Boolean) => ("ERR ", if lua.truthy(index) { b"true" } else { b"false" }),
        (_, kind) => ("ERR ", lua.bytes(index).unwrap_or(kind.name().as_bytes())),
    };
    if text == b"not enough memory" { out_of_memory() } else { [code.as_bytes(), until_nul(text)].concat() }
}
