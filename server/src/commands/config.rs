//! CONFIG.

use super::prelude::*;
use crate::config::Parameter;
use crate::glob;

pub const COMMANDS: &[Command] = &[
    Command::new("config|get", -3, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, config_get),
    Command::new("config|set", -4, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, config_set),
    Command::new("config|resetstat", 2, ADMIN | NOSCRIPT | LOADING | STALE, Keys::None, config_resetstat),
    Command::new("config|help", 2, LOADING | STALE, Keys::None, super::help),
    Command::unimplemented("config|rewrite"),
];

fn config_get(cx: &mut Context, patterns: &[&[u8]], out: &mut Reply) -> CommandResult {
    let mut found: Vec<(&[u8], Parameter)> = Vec::new();
    for &pattern in patterns {
        let lower = pattern.to_ascii_lowercase();
        for (name, parameter) in Parameter::all().flat_map(|it| it.names().map(move |name| (name, it))) {
            let is_requested = if parameter.is_hidden() {
                is(pattern, name)
            } else {
                glob::matches(&lower, name.as_bytes())
            };
            if is_requested && !found.iter().any(|(seen, _)| is(seen, name)) {
                // Redis echoes an exact name as it was typed.
                found.push((if is(pattern, name) { pattern } else { name.as_bytes() }, parameter));
            }
        }
    }
    out.map(found.len());
    for (name, parameter) in found {
        out.bulk(name);
        out.bulk(cx.config().get(parameter));
    }
    Ok(())
}

fn config_set(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (pairs, []) = args.as_chunks() else { return Err(SYNTAX) };
    let failed = |name: &[u8], reason: &str| {
        CommandError::with_argument(
            "ERR CONFIG SET failed (possibly related to argument '",
            name,
            &format!("') - {reason}"),
        )
    };
    let mut parameters = Vec::new();
    for (index, [name, _]) in pairs.iter().enumerate() {
        let unknown = || {
            CommandError::with_argument(
                "ERR Unknown option or number of arguments for CONFIG SET - '",
                name,
                "'",
            )
        };
        let parameter = Parameter::named(name).ok_or_else(unknown)?;
        let repeated = pairs[..index].iter().any(|[earlier, _]| earlier.eq_ignore_ascii_case(name));
        if let Some(reason) = parameter.lock().or(repeated.then_some("duplicate parameter")) {
            return Err(failed(name, reason));
        }
        parameters.push(parameter);
    }
    // All of the values take effect, or none.
    let mut config = cx.config().clone();
    for (parameter, [name, value]) in parameters.into_iter().zip(pairs) {
        config.set(parameter, value).map_err(|reason| failed(&name.to_ascii_lowercase(), &reason))?;
    }
    if config.text("appendonly") == "yes" && !cx.engine.has_rdb_file() {
        return Err(failed(
            b"appendonly",
            "redouble does not implement turning persistence on after its start",
        ));
    }
    cx.engine.config = config;
    cx.engine.enforce_memory_limit();
    out.ok();
    Ok(())
}

fn config_resetstat(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.engine.stats.reset();
    out.ok();
    Ok(())
}
