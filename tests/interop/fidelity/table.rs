//! The command table and the configuration parameters, against Redis's own.

use std::collections::BTreeSet;

use super::conversation::{describe, step};
use super::frame::Frame;
use super::normalise::keep_command_basics;
use super::redis::Redis;
use super::server::{Double, Server};

fn list(server: &mut impl Server, command: &str) -> Vec<Frame> {
    let Some((_, Frame::List(_, items))) = step(server, command).pop() else {
        panic!("{command} gave no list")
    };
    items
}

fn text(frame: &Frame) -> String {
    frame.to_string().trim_matches('"').into()
}

/// Every command and subcommand that a server lists, but for our own.
pub fn command_names(server: &mut impl Server) -> BTreeSet<String> {
    list(server, "@9 COMMAND LIST").iter().map(text).filter(|name| !name.starts_with("double")).collect()
}

#[test]
fn each_command_is_described_as_in_redis_or_refused_as_unimplemented() {
    let (mut redis, mut double, mut differences) = (Redis::start(), Double::new(), Vec::new());
    let (redis_values, engine_values) = (command_names(&mut redis), command_names(&mut double));
    assert!(
        engine_values.len() > 200 && engine_values.is_subset(&redis_values),
        "{:?}",
        engine_values.difference(&redis_values)
    );
    for name in &engine_values {
        let command = format!("COMMAND INFO {name}");
        let [expected, actual] =
            [list(&mut redis, &command), list(&mut double, &command)].map(|mut found| {
                keep_command_basics(&mut found[0]);
                found[0].to_string()
            });
        if expected != actual {
            differences.push(format!("{expected}, not {actual}"));
        }
    }
    for name in redis_values.difference(&engine_values) {
        let reply = describe(&step(&mut double, &format!("{} a b", name.replace('|', " "))));
        if !reply.contains("redouble does not implement") {
            differences.push(format!("{name}:{reply}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn each_parameter_is_known_and_has_the_default_of_redis() {
    /// Set on the command line of the Redis under test, or different by design.
    const OWN: &str = "bind crash-memcheck-enabled dir hz logfile port sanitize-dump-payload save unixsocket";
    let parameters = |pairs: Vec<Frame>| -> BTreeSet<String> {
        let shared = pairs.chunks(2).filter(|pair| !OWN.split(' ').any(|name| name == text(&pair[0])));
        shared.map(|pair| format!("{} {}", pair[0], pair[1])).collect()
    };
    let redis_values = parameters(list(&mut Redis::start(), "CONFIG GET *"));
    let engine_values = parameters(list(&mut Double::new(), "CONFIG GET *"));
    assert!(redis_values.len() > 150);
    assert_eq!(redis_values.symmetric_difference(&engine_values).collect::<Vec<_>>(), [&String::new(); 0]);
}
