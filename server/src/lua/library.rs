//! Libraries of functions: their `#!lua` line, and `redis.register_function`.

use super::native::{Execution, Outcome, Type};
use super::redis::throw;
use super::script::{Flags, split_shebang};
use super::stack::{REGISTRY, Stack};
use crate::error::{CommandError, CommandResult};
use crate::{parse, quoting};

/// The slot of the registry that holds the callbacks of the library being loaded.
pub const CALLBACKS: i32 = 4;
/// A library may run 50 million instructions while it loads. Redis allows half a second.
const MAX_LOAD_INSTRUCTIONS: u32 = 50_000_000;
const BAD_NAME: &str = "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long";

pub struct Library {
    pub name: String,
    pub source: Box<[u8]>,
    pub functions: Vec<Function>,
}

pub struct Function {
    pub name: String,
    pub description: Option<Box<[u8]>>,
    pub flags: Flags,
}

/// What a library has registered so far.
#[derive(Default)]
pub struct Registration {
    pub functions: Vec<Function>,
    instruction_count: u32,
}

impl Registration {
    pub fn tick(&mut self, instruction_count: u32) -> Option<&'static str> {
        self.instruction_count += instruction_count;
        (self.instruction_count > MAX_LOAD_INSTRUCTIONS).then_some("ERR FUNCTION LOAD timeout")
    }
}

fn valid_name(name: &[u8]) -> Option<String> {
    let valid = !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    valid.then(|| String::from_utf8_lossy(name).into_owned())
}

/// Reads a library's name from its first line.
pub fn name_in(source: &[u8]) -> CommandResult<String> {
    if !source.starts_with(b"#!") {
        return Err("ERR Missing library metadata".into());
    }
    let args = split_shebang(source).and_then(|(line, _)| quoting::split(line));
    let (args, mut name) = (args.ok_or("ERR Invalid library metadata")?, None);
    for token in &args[1..] {
        let Some((_, value)) = token.split_at_checked(5).filter(|(key, _)| parse::is(key, "name=")) else {
            return Err(CommandError::with_argument("ERR Invalid metadata value given: ", token, ""));
        };
        if name.replace(value).is_some() {
            return Err("ERR Invalid metadata value, name argument was given multiple times".into());
        }
    }
    let name = valid_name(name.ok_or("ERR Library name was not given")?).ok_or(BAD_NAME)?;
    match &args[0][2..] {
        engine if parse::is(engine, "lua") => Ok(name),
        engine => Err(CommandError::with_argument("ERR Engine '", engine, "' not found")),
    }
}

pub fn register_function(lua: &Stack, execution: &mut Execution) -> Outcome<i32> {
    register(lua, execution).map(|()| 0).map_err(|problem| throw(lua, problem))
}

fn register(lua: &Stack, execution: &mut Execution) -> Result<(), &'static str> {
    const NOT_LOADING: &str = "ERR redis.register_function can only be called on FUNCTION LOAD command";
    let functions = &mut execution.registration.as_mut().ok_or(NOT_LOADING)?.functions;
    let mut arguments = Arguments::default();
    match lua.top() {
        1 => arguments.read_named(lua)?,
        2 => {
            arguments.name = Some(
                lua.bytes(1).ok_or("ERR first argument to redis.register_function must be a string")?.into(),
            );
            if lua.kind(2) != Type::Function {
                return Err("ERR second argument to redis.register_function must be a function");
            }
        }
        _ => return Err("ERR wrong number of arguments to redis.register_function"),
    }
    let name = arguments.name.ok_or("ERR redis.register_function must get a function name argument")?;
    if lua.kind(2) != Type::Function {
        return Err("ERR redis.register_function must get a callback argument");
    }
    let name = valid_name(&name).ok_or(BAD_NAME)?;
    lua.push_item(REGISTRY, CALLBACKS);
    let key = name.to_ascii_lowercase();
    if lua.push_field(3, &key) != Type::Nil {
        return Err("ERR Function already exists in the library");
    }
    lua.push_bytes(key.as_bytes());
    lua.push_copy(2);
    lua.set(3);
    functions.push(Function { name, description: arguments.description, flags: arguments.flags });
    Ok(())
}

/// The arguments of `redis.register_function`, but for the callback, which goes in the stack's second slot.
#[derive(Default)]
struct Arguments {
    name: Option<Box<[u8]>>,
    description: Option<Box<[u8]>>,
    flags: Flags,
}

impl Arguments {
    fn read_named(&mut self, lua: &Stack) -> Result<(), &'static str> {
        if lua.kind(1) != Type::Table {
            return Err(
                "ERR calling redis.register_function with a single argument is only applicable to Lua table \
                (representing named arguments).",
            );
        }
        lua.push_nil();
        lua.for_each_pair(1, |key, value| {
            let text = |problem| lua.bytes(value).map(|text| Some(text.into())).ok_or(problem);
            lua.push_copy(key);
            let key = lua
                .bytes(-1)
                .ok_or("ERR named argument key given to redis.register_function is not a string")?;
            match &*parse::keyword(key) {
                b"function_name" => {
                    self.name =
                        text("ERR function_name argument given to redis.register_function must be a string")?;
                }
                b"description" => {
                    self.description =
                        text("ERR description argument given to redis.register_function must be a string")?;
                }
                b"callback" if lua.kind(value) == Type::Function => {
                    lua.push_copy(value);
                    lua.replace(2);
                }
                b"callback" => {
                    return Err("ERR callback argument given to redis.register_function must be a function");
                }
                b"flags" => self.read_flags(lua, value)?,
                _ => return Err("ERR unknown argument given to redis.register_function"),
            }
            Ok(())
        })
    }

    fn read_flags(&mut self, lua: &Stack, table: i32) -> Result<(), &'static str> {
        if lua.kind(table) != Type::Table {
            return Err(
                "ERR flags argument to redis.register_function must be a table representing function flags",
            );
        }
        for index in 1.. {
            lua.push_item(table, index);
            if lua.is_absent(-1) {
                break;
            }
            if !lua.bytes(-1).is_some_and(|name| self.flags.add(&name.to_ascii_lowercase())) {
                return Err("ERR unknown flag given");
            }
            lua.pop(1);
        }
        Ok(())
    }
}
