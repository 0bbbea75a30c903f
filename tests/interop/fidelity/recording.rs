//! Records generated conversations with Redis, for the server crate's tests to replay.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::comparison::{LISTENER, Step, conversations, quoted, upper_case};
use super::generated::{INSPECTOR, Replayer, UNCOMPARED};
use super::normalise::{differs_in_transaction, is_known_difference};
use super::redis::Redis;
use super::server::Double;
use super::table::command_names;
use super::{RECORDINGS_DIRECTORY, grammar};

fn get_line_count(family: &str) -> usize {
    match family {
        "stream" => 6000,
        "zset" | "string" | "hash" | "list" => 3000,
        "transaction" | "hyperloglog" | "caching" | "pubsub" | "script" => 600,
        _ => 1500,
    }
}

/// The left side of a step's line, unless the step cannot run or meets a known difference.
fn format_step(step: &Step, double: &Double) -> Option<String> {
    Some(match step {
        Step::Advance(millis) => format!(".advance {millis}"),
        Step::Disconnect(connection) => format!("@{connection} .close"),
        Step::Send { connection, command, script } => {
            let upper_case = upper_case(command);
            if double.is_blocked(*connection)
                || is_known_difference(&upper_case)
                || double.has_session(*connection) && differs_in_transaction(&upper_case, *connection)
            {
                return None;
            }
            let wrapper = script.iter().flat_map(|script| ["EVAL", script, "0"]).map(str::as_bytes);
            let args: Vec<_> = wrapper.chain(command.iter().map(Vec::as_slice)).map(quoted).collect();
            format!("@{connection} {}", args.join(" "))
        }
    })
}

fn record_family(family: &'static str) -> String {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    let (mut redis, mut double) = (Replayer::new(Redis::start()), Replayer::new(Double::new()));
    let (strategy, mut lines, mut uncompared_count) = (conversations(Some(family)), Vec::new(), 0);
    redis.server.allows_slow_expiry = false;
    while lines.len() < get_line_count(family) {
        redis.start_conversation();
        double.start_conversation();
        lines.push("#".to_owned());
        let mut record_line = |request: String, double: &mut Replayer<Double>| {
            let (expected, actual) = (redis.run_line(&request), double.run_line(&request));
            if expected != actual {
                println!("not compared: {request} =>{expected:.300}\n    but got{actual:.300}");
                uncompared_count += 1;
            }
            lines.push(format!("{request} =>{}", if expected == actual { &expected } else { UNCOMPARED }));
        };
        record_line(format!("@{LISTENER} PSUBSCRIBE __keyevent*"), &mut double);
        for step in strategy.new_tree(&mut runner).unwrap().current() {
            if let Some(request) = format_step(&step, &double.server) {
                record_line(request, &mut double);
            }
        }
        record_line(format!("@{INSPECTOR} INFO stats keyspace"), &mut double);
    }
    assert!(uncompared_count * 20 < lines.len(), "{family}: {uncompared_count} lines are not compared");
    lines.join("\n") + "\n"
}

/// `RECORD=1` first rewrites the recordings, or `RECORD=zset` those of one family.
#[test]
fn the_generated_recordings_cover_every_command() {
    let (selection, mut recorded_names) = (std::env::var("RECORD").unwrap_or_default(), BTreeSet::new());
    for family in grammar::families().into_keys() {
        let path = format!("{RECORDINGS_DIRECTORY}/generated/{family}.txt");
        if selection == "1" || selection == family {
            std::fs::write(&path, record_family(family)).unwrap();
        }
    }
    for directory in ["cases", "generated"] {
        for entry in std::fs::read_dir(format!("{RECORDINGS_DIRECTORY}/{directory}")).unwrap() {
            for line in std::fs::read_to_string(entry.unwrap().path())
                .unwrap()
                .lines()
                .filter(|line| !line.ends_with(UNCOMPARED))
            {
                let args: Vec<_> =
                    line.split(' ').skip_while(|arg| arg.starts_with('@')).map(str::as_bytes).collect();
                recorded_names.extend(redouble_server::CommandInfo::of(&args).map(|command| command.name()));
            }
        }
    }
    let is_container =
        |name: &str| recorded_names.iter().any(|recorded| recorded.starts_with(&format!("{name}|")));
    // tests/server covers the commands whose replies depend on the host. Only CLUSTER INFO stands for its family here.
    let is_exempt = |name: &str| {
        [
            "debug",
            "save",
            "bgsave",
            "lastsave",
            "lolwut",
            "module|list",
            "memory|stats",
            "memory|malloc-stats",
        ]
        .contains(&name)
            || name.starts_with("hotkeys|")
            || name.starts_with("cluster|")
    };
    let names = command_names(&mut Double::new());
    let missing: Vec<_> = names
        .iter()
        .filter(|name| !recorded_names.contains(name.as_str()) && !is_container(name) && !is_exempt(name))
        .collect();
    assert!(missing.is_empty(), "no reply is recorded for {missing:?}");
}
