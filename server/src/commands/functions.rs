//! FCALL and FUNCTION.

use super::prelude::*;
use super::scripts::{is_flush_mode, is_read_only, kill, split_keys};
use super::serialization::INVALID_PAYLOAD;
use crate::glob;
use crate::lua::{Interpreter, Library, library_name};
use crate::rdb::{Reader, Writer};

pub const COMMANDS: &[Command] = &[
    Command::new(
        "fcall",
        -3,
        NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | MAY_WRITE,
        Keys::Counted(2, 1),
        fcall::<false>,
    ),
    Command::new(
        "fcall_ro",
        -3,
        READONLY | NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS,
        Keys::Counted(2, 1),
        fcall::<true>,
    ),
    Command::new("function|load", -3, WRITE | DENYOOM | NOSCRIPT, Keys::None, load),
    Command::new("function|delete", 3, WRITE | NOSCRIPT, Keys::None, delete),
    Command::new("function|flush", -2, WRITE | NOSCRIPT, Keys::None, flush),
    Command::new("function|list", -2, NOSCRIPT, Keys::None, list),
    Command::new("function|stats", 2, NOSCRIPT | ALLOW_BUSY, Keys::None, stats),
    Command::new("function|kill", 2, NOSCRIPT | ALLOW_BUSY, Keys::None, kill::<true>),
    Command::new("function|help", 2, LOADING | STALE, Keys::None, super::help),
    Command::new("function|dump", 2, NOSCRIPT, Keys::None, dump),
    Command::new("function|restore", -3, WRITE | DENYOOM | NOSCRIPT, Keys::None, restore),
];

fn fcall<const READ_ONLY: bool>(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (library, index) = cx.engine.scripts.function(args[0]).ok_or("ERR Function not found")?;
    let call = split_keys(parse::strict_int(args[1]).ok_or("ERR Bad number of keys provided")?, &args[2..])?;
    let read_only = is_read_only(cx, Some(library.functions[index].flags), READ_ONLY)?;
    let request = [cx.command.name.as_bytes()].iter().chain(args).map(|&token| token.into()).collect();
    Interpreter::with(cx, |lua, cx| {
        cx.run_script(Some(request), read_only, |cx| {
            cx.apply_script_flags(Some(library.functions[index].flags));
            lua.call(cx, (&library, index), call, out)
        })
    })
}

fn load(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (source, options) = args.split_last().ok_or(SYNTAX)?;
    if let Some(unknown) = options.iter().find(|option| !is(option, "replace")) {
        return Err(CommandError::with_argument("ERR Unknown option given: ", unknown, ""));
    }
    out.bulk(load_library(cx, source, !options.is_empty())?);
    cx.mark_functions_changed();
    Ok(())
}

/// Returns the library's name.
pub fn load_library(cx: &mut Context, source: &[u8], replaces: bool) -> CommandResult<String> {
    let name = library_name(source)?;
    if !replaces && cx.engine.scripts.has_library(&name) {
        return Err(format!("ERR Library '{name}' already exists").into());
    }
    let library = Interpreter::with(cx, |lua, cx| {
        let request = crate::blob::copy_args(&[b"function", b"load"]);
        cx.run_script(Some(request), true, |cx| lua.load(cx, name.clone(), source))
    })?;
    cx.engine.scripts.add_library(library).map(|()| name)
}

fn dump(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let mut writer = Writer::default();
    writer.write_functions(cx.engine);
    out.bulk(writer.into_payload());
    Ok(())
}

fn restore(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let policy = match args[1..] {
        [] => keyword(b"append"),
        [policy] => keyword(policy),
        _ => return Err(MISUSED_SUBCOMMAND),
    };
    if !matches!(&*policy, b"append" | b"replace" | b"flush") {
        return Err("ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.".into());
    }
    let reader = Reader::from_payload(args[0]).ok_or(INVALID_PAYLOAD)?;
    let sources = reader.read_function_sources().map_err(|error| format!("ERR {error}"))?;
    let original = cx.engine.scripts.clone();
    if *policy == *b"flush" {
        cx.engine.scripts.flush_libraries();
    }
    let restore_library = |source: &Vec<u8>| match library_name(source)? {
        name if *policy == *b"append" && original.has_library(&name) => {
            Err(format!("ERR Library {name} already exists").into())
        }
        _ => load_library(cx, source, *policy == *b"replace").map(drop),
    };
    if let Err(error) = sources.iter().try_for_each(restore_library) {
        cx.engine.scripts = original;
        return Err(error);
    }
    cx.mark_functions_changed();
    out.ok();
    Ok(())
}

fn delete(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if !cx.engine.scripts.remove_library(args[0]) {
        return Err("ERR Library not found".into());
    }
    cx.mark_functions_changed();
    out.ok();
    Ok(())
}

fn flush(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if args.len() > 1 {
        return Err(MISUSED_SUBCOMMAND);
    }
    if !is_flush_mode(args) {
        return Err("ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into());
    }
    cx.engine.scripts.flush_libraries();
    cx.mark_functions_changed();
    out.ok();
    Ok(())
}

fn list(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (mut options, mut with_code, mut pattern) = (Options(args), false, None);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"withcode" if !with_code => with_code = true,
            b"libraryname" if pattern.is_none() => {
                pattern = Some(
                    options.next().ok_or("ERR library name argument was not given")?.to_ascii_lowercase(),
                );
            }
            _ => return Err(CommandError::with_argument("ERR Unknown argument ", option, "")),
        }
    }
    let matches =
        |name: &str| pattern.as_ref().is_none_or(|it| glob::matches(it, name.to_lowercase().as_bytes()));
    let libraries: Vec<_> = cx.engine.scripts.libraries().filter(|library| matches(&library.name)).collect();
    out.array(libraries.len());
    libraries.iter().for_each(|library| describe(library, with_code, out));
    Ok(())
}

fn describe(library: &Library, with_code: bool, out: &mut Reply) {
    out.map(3 + usize::from(with_code));
    out.field("library_name").bulk(&library.name);
    out.field("engine").bulk("LUA");
    out.field("functions").array(library.functions.len());
    for function in &library.functions {
        out.map(3);
        out.field("name").bulk(&function.name);
        out.field("description").bulk_or_null(function.description.as_ref());
        out.field("flags").set(function.flags.names().count());
        function.flags.names().for_each(|flag| out.status(flag));
    }
    if with_code {
        out.field("library_code").bulk(&library.source);
    }
}

fn stats(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.map(2);
    match &cx.engine.running_script {
        None => out.field("running_script").null(),
        Some(script) => {
            let request = script.function_call.as_ref().ok_or_else(|| script.busy_error())?;
            out.field("running_script").map(3);
            out.field("name").bulk(&request[1]);
            out.field("command").bulks(request);
            // The server's clock stands still during a script.
            out.field("duration_ms").int(0);
        }
    }
    out.field("engines").map(1);
    out.field("LUA").map(2);
    out.field("libraries_count").count(cx.engine.scripts.library_count());
    out.field("functions_count").count(cx.engine.scripts.function_count());
    Ok(())
}
