//! Runs the files in `scenarios/`. The interoperability tests run the same files against real Redis nodes.
//!
//! A line is `CONNECTION [COMMAND] [| REGEX] [=> REPLY]`. A connection is a node id and an optional letter. With no
//! command the line reads a reply, and with no reply it only sends. A regex keeps its sorted matches. `~` before a line
//! retries it, for what real nodes learn by gossip. A line that starts with `.` changes the topology.
//! Ports appear as `<NODE>`, and node ids as `<id>`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use regex_lite::Regex;

use super::support::{Client, IO_TIMEOUT};

pub const CLUSTER: &str = include_str!("scenarios/cluster.txt");
pub const SENTINEL: &str = include_str!("scenarios/sentinel.txt");

/// `apply_control` gets the arguments of each line that starts with `.`.
pub fn run_scenario(text: &str, addresses: &[SocketAddr], mut apply_control: impl FnMut(&[&str])) {
    let mut clients: HashMap<&str, Client> = HashMap::new();
    let id_pattern = Regex::new("[0-9a-f]{40}").unwrap();
    let ports = Vec::from_iter(addresses.iter().map(|address| address.port().to_string()));
    let mut differences = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(control) = line.strip_prefix('.') {
            apply_control(&Vec::from_iter(control.split(' ')));
            continue;
        }
        let (request, expected) =
            line.split_once(" => ").map_or((line, None), |(left, right)| (left, Some(right)));
        let (request, filter) =
            request.split_once(" | ").map_or((request, None), |(left, right)| (left, Some(right)));
        let (name, command) = request.trim_start_matches('~').split_once(' ').unwrap_or((request, ""));
        let command = ports
            .iter()
            .zip(0..)
            .fold(command.to_owned(), |text, (port, node)| text.replace(&format!("<{node}>"), port));
        let command = command.replace("<newline>", "\n");
        let deadline = Instant::now()
            + if line.starts_with('~') && expected != Some("?") { IO_TIMEOUT } else { Duration::ZERO };
        loop {
            let client = clients
                .entry(name)
                .or_insert_with(|| Client::to(addresses[name[..1].parse::<usize>().unwrap()]));
            if !command.is_empty() {
                client.send(&command);
            }
            let Some(expected) = expected else { break };
            let reply = client.value().map_or("closed".into(), |value| match value.as_str() {
                Some(text) if filter.is_some() => text.to_owned(),
                _ => value.to_string(),
            });
            clients.retain(|other, _| *other != name || reply != "closed");
            let reply = id_pattern.replace_all(&reply, "<id>").into_owned();
            let mut reply = ports.iter().zip(0..).fold(reply, |text, (port, node)| {
                Regex::new(&format!(r"\b{port}\b"))
                    .unwrap()
                    .replace_all(&text, format!("<{node}>"))
                    .into_owned()
            });
            if let Some(filter) = filter {
                let mut matches =
                    Vec::from_iter(Regex::new(filter).unwrap().find_iter(&reply).map(|found| found.as_str()));
                matches.sort_unstable();
                reply = matches.join("; ");
            }
            if reply == expected || Instant::now() >= deadline {
                differences.extend((reply != expected).then(|| format!("{line}\n    got {reply}")));
                break;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
