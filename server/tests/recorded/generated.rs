//! Replays the generated conversations in `generated/`, which cover every command and option.
//!
//! The lines are as in `conversation.rs`, with three additions. Replies are normalised. After a write, ` # DIGEST` is a
//! hash of the type, deadline and contents of the keys that the command names. The reply `?` is not compared, because
//! Redis leaves it open in a way that normalisation does not cover.

use std::collections::BTreeMap;

use redouble_server::CommandInfo;

use super::conversation::{describe, split_args, step};
use super::frame::Frame;
use super::normalise::{normalise, strip_broken_redirect, strip_monitor_source};
use super::server::Server;

/// The connections that the generated commands use. `ID0` to `ID2` stand for their client ids.
pub const CONNECTIONS: usize = 3;
/// Sets a conversation up, and reads its keys.
pub const INSPECTOR: usize = CONNECTIONS + 1;
pub const UNCOMPARED: &str = " ?";

/// The commands that read all of a key whose TYPE is `type_reply`. `%` stands for the key.
pub fn list_read_commands(type_reply: &str) -> &'static [&'static str] {
    match type_reply {
        "+none" => &[],
        "+string" => &["GET %"],
        "+list" => &["LRANGE % 0 -1"],
        "+hash" => &["HGETALL %", "HPEXPIRETIME % FIELDS 4 f g h i"],
        "+set" => &["SMEMBERS %"],
        "+zset" => &["ZRANGE % 0 -1 WITHSCORES"],
        _ => &["XINFO STREAM % FULL COUNT 0"],
    }
}

pub struct Replayer<S> {
    pub server: S,
    client_ids: BTreeMap<String, String>,
    /// What the last digest was computed from.
    pub last_state: String,
}

impl<S: Server> Replayer<S> {
    pub fn new(server: S) -> Self {
        Replayer { server, client_ids: BTreeMap::new(), last_state: String::new() }
    }

    pub fn start_conversation(&mut self) {
        self.server.reset();
        self.server.disconnect(0);
        for connection in 0..CONNECTIONS {
            let id = self.server.send(connection, &[b"CLIENT", b"ID"])[0].1.to_string();
            self.client_ids.insert(format!("ID{connection}"), id[1..].into());
        }
        self.inspect("CLIENT NO-TOUCH ON");
        self.inspect("CONFIG SET stream-node-max-entries 100 zset-max-listpack-entries 128");
        self.inspect("CONFIG RESETSTAT");
    }

    /// Runs the left side of a line, and returns the right side.
    pub fn run_line(&mut self, line: &str) -> String {
        let resolved: Vec<_> =
            line.split(' ').map(|arg| self.client_ids.get(arg).map_or(arg, String::as_str)).collect();
        let mut frames = step(&mut self.server, &resolved.join(" "));
        let (sender, request) =
            line.strip_prefix('@').and_then(|rest| rest.split_once(' ')).unwrap_or(("", line));
        let mut args = split_args(request);
        if args.len() > 3 && args[0] == b"EVAL" && args[1].ends_with(b"(unpack(ARGV))") {
            args.drain(..3);
        }
        let upper_case: Vec<_> = args.iter().map(|arg| arg.to_ascii_uppercase()).collect();
        for (connection, frame) in &mut frames {
            strip_monitor_source(frame);
            strip_broken_redirect(frame);
            if sender.parse() == Ok(*connection) {
                normalise(&upper_case, frame);
            }
        }
        if sender.is_empty() {
            // Redis finds expired keys in no fixed order.
            frames.sort();
        }
        let args: Vec<&[u8]> = args.iter().map(Vec::as_slice).collect();
        let has_failed = frames.iter().any(|(_, frame)| matches!(frame, Frame::Line(b'-', _)));
        let keys = CommandInfo::of(&args)
            .filter(|command| command.is_write() && !has_failed)
            .map(|command| command.keys(&args));
        describe(&frames)
            + &keys.filter(|keys| !keys.is_empty()).map(|keys| self.digest_keys(&keys)).unwrap_or_default()
    }

    fn inspect(&mut self, request: &str) -> String {
        let args = split_args(request);
        let mut frames = self.server.send(INSPECTOR, &args.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let (_, mut reply) =
            frames.extract_if(.., |(connection, _)| *connection == INSPECTOR).next().expect("a reply");
        normalise(&args, &mut reply);
        reply.to_string()
    }

    fn digest_keys(&mut self, keys: &[&[u8]]) -> String {
        let mut replies = Vec::new();
        for key in keys.iter().map(|key| Frame::Text(b'$', key.to_vec()).to_string()) {
            let type_reply = self.inspect(&format!("TYPE {key}"));
            for request in list_read_commands(&type_reply).iter().chain(&["PEXPIRETIME %"]) {
                replies.push(self.inspect(&request.replace('%', &key)));
            }
            replies.push(type_reply);
        }
        self.last_state = replies.join(" ");
        format!(" # {:04x}", xxhash_rust::xxh3::xxh3_64(self.last_state.as_bytes()) as u16)
    }
}
