//! Random conversations, run against Redis and with the engine at once.
//!
//! `COMMANDS=1000000 SEED=1` makes a long run. A difference is shrunk, and printed in the notation of the
//! recorded cases.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use redouble_server::CommandInfo;
use redouble_server::deployment::{Control, Deployment, Layout, Topology, compute_slot};

use super::conversation::{describe, split_args};
use super::frame::Frame;
use super::generated::{CONNECTIONS, INSPECTOR, list_read_commands};
use super::grammar::{self, Args};
use super::normalise::{
    differs_in_transaction, is_known_difference, is_monitored, is_same_publication, normalise,
    normalise_transaction, strip_broken_redirect, strip_monitor_source, strip_polling, strip_producers,
};
use super::redis::Redis;
use super::server::{Double, Frames, Server};
use super::table::command_names;

/// Receives keyspace notifications.
pub const LISTENER: usize = CONNECTIONS;
const SCRIPTS: [&str; 3] = [
    "return redis.call(unpack(ARGV))",
    "return redis.pcall(unpack(ARGV))",
    "redis.setresp(3) return redis.call(unpack(ARGV))",
];

#[derive(Clone, Debug)]
pub enum Step {
    Send { connection: usize, command: Args, script: Option<&'static str> },
    Disconnect(usize),
    Advance(u64),
}

fn make_step(connection: usize, command: &str) -> Step {
    Step::Send { connection, command: split_args(command), script: None }
}

/// Most commands of a conversation are of one family, so that they meet each other's data.
pub fn conversations(main_family: Option<&'static str>) -> impl Strategy<Value = Vec<Step>> {
    let families = grammar::families();
    let names: Vec<_> =
        families.keys().copied().chain(["stream", "stream", "zset", "list", "hash"]).collect();
    let steps = (select(main_family.map_or(names.clone(), |name| vec![name])), select(names)).prop_flat_map(move |(main, other)| {
        let [main, other, keys, transaction] =
            [main, other, "keys", "transaction"].map(|it| families[it].clone());
        let command = prop_oneof![30 => main, 6 => other, 3 => keys, 1 => transaction];
        let send = (0..CONNECTIONS, command, prop::option::weighted(0.15, select(&SCRIPTS[..])));
        let step = prop_oneof![
            300 => send.prop_map(|(connection, command, script)| Step::Send { connection, command, script }),
            2 => (0..CONNECTIONS).prop_map(Step::Disconnect),
            // These miss the deadlines. On its very millisecond, Redis may or may not have removed a key.
            1 => select(&[13, 607, 2503][..]).prop_map(Step::Advance),
        ];
        prop::collection::vec(step, 1..200)
    });
    let setup_steps = vec![
        make_step(1, "HELLO 3"),
        make_step(2, "HELLO 3"),
        make_step(1, "CLIENT TRACKING ON"),
        make_step(2, "CLIENT TRACKING ON BCAST"),
        make_step(INSPECTOR, "CONFIG SET notify-keyspace-events EAnocmT"),
        make_step(INSPECTOR, "CONFIG SET stream-node-max-entries 3"),
        make_step(INSPECTOR, "CONFIG SET zset-max-listpack-entries 2"),
    ];
    (prop::sample::subsequence(setup_steps, 0..=7), steps).prop_map(|(setup, steps)| [setup, steps].concat())
}

/// Redis overlooks the keys of MSETEX and of XREADGROUP CLAIM, and finds some in a malformed XREAD.
fn is_routed_differently(command: &Args) -> bool {
    let command = upper_case(command);
    let args = Vec::from_iter(command.iter().map(Vec::as_slice));
    let has_no_keys = CommandInfo::of(&args).is_none_or(|info| info.keys(&args).is_empty());
    // The scenarios in tests/server compare the replies of CLUSTER, which have ids and statistics.
    matches!(args[0], b"MSETEX" | b"CLUSTER")
        || args[0].starts_with(b"XREAD") && (has_no_keys || args.contains(&&b"CLAIM"[..]))
}

struct Comparison {
    redis: Redis,
    double: Double,
    /// The commands that each connection has queued with MULTI.
    queued: BTreeMap<usize, Vec<Args>>,
    /// For each server, what the words ID0, ID1 and ID2 stand for.
    client_ids: [BTreeMap<Vec<u8>, Vec<u8>>; 2],
    /// An XREADGROUP CLAIM has blocked, and time has passed since. Redis then looks at its keys now and then.
    claim_blocked: bool,
    claim_polled: bool,
    /// An XADD was refused for want of IDs. Redis counts its producer all the same.
    ids_ran_out: bool,
    is_cluster: bool,
    transcript: String,
    commands: u64,
    /// The commands that have been answered with something other than an error.
    succeeded: BTreeSet<&'static str>,
}

impl Comparison {
    fn new(redis: Redis, double: Double) -> Self {
        let (queued, client_ids, transcript, succeeded) = Default::default();
        Comparison {
            redis,
            double,
            queued,
            client_ids,
            transcript,
            claim_blocked: false,
            claim_polled: false,
            ids_ran_out: false,
            is_cluster: false,
            commands: 0,
            succeeded,
        }
    }

    /// Deletes ever shorter runs of steps while a difference remains. Proptest's own shrinking would
    /// start by changing the families, and so draw a new conversation.
    fn shrink(&mut self, mut steps: Vec<Step>, mut transcript: String) -> String {
        let counted = self.commands;
        for run in [64, 32, 16, 8, 4, 2, 1, 1] {
            for start in (0..steps.len()).step_by(run).rev() {
                let fewer = [&steps[..start], steps.get(start + run..).unwrap_or_default()].concat();
                if let Err(shorter) = self.run_conversation(&fewer) {
                    (steps, transcript) = (fewer, shorter);
                }
            }
        }
        self.commands = counted;
        transcript
    }

    /// Redis may lag in expiring keys, so a difference counts only if it stays when Redis is given more time.
    fn run_conversation(&mut self, steps: &[Step]) -> Result<(), String> {
        let counted = self.commands;
        self.redis.allows_slow_expiry = false;
        self.run_conversation_once(steps).or_else(|_| {
            (self.redis.allows_slow_expiry, self.commands) = (true, counted);
            self.run_conversation_once(steps)
        })
    }

    fn run_conversation_once(&mut self, steps: &[Step]) -> Result<(), String> {
        self.redis.reset();
        self.double.reset();
        self.queued.clear();
        (self.claim_blocked, self.claim_polled, self.ids_ran_out) = (false, false, false);
        self.send(INSPECTOR, "CONFIG SET stream-node-max-entries 100 zset-max-listpack-entries 128")?;
        // The fields of an `hexpired` event come in no fixed order.
        self.send(LISTENER, "PSUBSCRIBE __keyevent* __subkeyevent*[^d]")?;
        for connection in 0..CONNECTIONS {
            let ids = self.run_on_both(|server| server.send(connection, &[b"CLIENT", b"ID"]));
            for (known, received) in self.client_ids.iter_mut().zip(ids) {
                known.insert(format!("ID{connection}").into(), received[0].1.to_string()[1..].into());
            }
        }
        self.send(INSPECTOR, "CONFIG RESETSTAT")?;
        self.transcript.clear();
        steps.iter().try_for_each(|step| self.step(step).map(drop))?;
        self.compare_state()
    }

    fn send(&mut self, connection: usize, command: &str) -> Result<Frames, String> {
        self.step(&make_step(connection, command))
    }

    fn step(&mut self, step: &Step) -> Result<Frames, String> {
        let (line, mut received) = match *step {
            Step::Advance(millis) => {
                (format!(".advance {millis}"), self.run_on_both(|server| server.advance(millis)))
            }
            Step::Disconnect(connection) => {
                (format!("@{connection} .close"), self.run_on_both(|server| server.disconnect(connection)))
            }
            Step::Send { connection, .. } if self.double.is_blocked(connection) => return Ok(Frames::new()),
            Step::Send { ref command, .. }
                if is_known_difference(&upper_case(command))
                    || self.is_cluster && is_routed_differently(command) =>
            {
                return Ok(Frames::new());
            }
            Step::Send { connection, ref command, .. }
                if self.double.has_session(connection)
                    && differs_in_transaction(&upper_case(command), connection) =>
            {
                return Ok(Frames::new());
            }
            Step::Send { connection, ref command, script } => self.exchange(connection, command, script),
        };
        received.iter_mut().flatten().for_each(|(_, frame)| strip_broken_redirect(frame));
        // After a flush, Redis tells the clients that redirect to one connection in no fixed order.
        let drops_all = |(_, frame): &(usize, Frame)| matches!(frame, Frame::List(b'>', parts) if parts.len() == 2 && !matches!(parts[1], Frame::List(..)));
        for received in &mut received {
            received.chunk_by_mut(|a, b| drops_all(a) && drops_all(b)).for_each(<[_]>::sort);
            received.chunk_by_mut(|a, b| a.0 == b.0 && is_same_publication(&a.1, &b.1)).for_each(<[_]>::sort);
        }
        if self.claim_polled {
            received.iter_mut().flatten().for_each(|(_, frame)| strip_polling(frame));
        }
        self.ids_ran_out |= describe(&received[0]).contains("exhausted the last possible ID");
        if self.ids_ran_out {
            received.iter_mut().flatten().for_each(|(_, frame)| strip_producers(frame));
        }
        if matches!(step, Step::Advance(_)) {
            self.claim_polled |= self.claim_blocked;
            // Redis finds expired keys in no fixed order.
            received.iter_mut().for_each(|received| received.sort());
        }
        let [expected, actual] = received;
        self.transcript += &format!("{line} =>{}\n", describe(&expected));
        if expected != actual {
            return Err(format!("{}    but got{}", self.transcript, describe(&actual)));
        }
        Ok(expected)
    }

    fn run_on_both(&mut self, act: impl Fn(&mut dyn Server) -> Frames) -> [Frames; 2] {
        [act(&mut self.redis), act(&mut self.double)]
    }

    fn exchange(&mut self, connection: usize, command: &Args, script: Option<&str>) -> (String, [Frames; 2]) {
        let wrapper = script.into_iter().flat_map(|script| ["EVAL", script, "0"]).map(str::as_bytes);
        let bare: Vec<&[u8]> = command.iter().map(Vec::as_slice).collect();
        let args: Vec<&[u8]> = wrapper.chain(bare.iter().copied()).collect();
        let with_ids = |server: usize| -> Vec<&[u8]> {
            args.iter().map(|&arg| self.client_ids[server].get(arg).map_or(arg, Vec::as_slice)).collect()
        };
        let actual = self.double.send(connection, &with_ids(1));
        let mut received = [self.redis.send_expecting(connection, &with_ids(0), &actual), actual];
        received.iter_mut().flatten().for_each(|(_, frame)| strip_monitor_source(frame));
        let command = upper_case(command);
        self.claim_blocked |= self.double.is_blocked(connection) && command.contains(&b"CLAIM".into());
        let own = |received: &Frames| {
            received.iter().find(|(to, _)| *to == connection).map(|(_, frame)| frame.clone())
        };
        if matches!(&command[0][..], b"QUIT" | b"CLIENT" | b"EXEC")
            && received.each_ref().map(own) == [None, Some(Frame::Closed)]
        {
            // With replies off, Redis stops reading such a connection but never closes it.
            received[0]
                .extend(self.redis.disconnect(connection).into_iter().chain([(connection, Frame::Closed)]));
            received[0].sort_by_key(|(to, _)| *to);
        }
        let queued = self.queued.entry(connection).or_default();
        if queued.iter().chain([&command]).any(|command| command[0].starts_with(b"SORT")) {
            // SORT misses the keys of a set's weights in the order of a hash table.
            received.iter_mut().for_each(|received| {
                received.sort_by_key(|(to, frame)| (*to, (*to == LISTENER).then(|| frame.clone())))
            });
        }
        for received in &mut received {
            let own = received.iter_mut().filter(|(to, _)| *to == connection).map(|(_, frame)| frame);
            if command[0] == b"EXEC" {
                normalise_transaction(queued, own);
            } else {
                own.for_each(|reply| normalise(&command, reply));
            }
        }
        let reply = received[0].iter().rfind(|(to, frame)| *to == connection && !is_monitored(frame));
        match reply.map(|(_, reply)| reply) {
            Some(Frame::Line(b'+', status)) if status == b"QUEUED" => queued.push(command),
            Some(Frame::Line(b'-', _)) | None => {}
            Some(_) => {
                self.succeeded.extend(CommandInfo::of(&bare).map(CommandInfo::name));
                if command[0] == b"MULTI" {
                    queued.clear();
                }
            }
        }
        self.commands += u64::from(connection < CONNECTIONS);
        (
            format!("@{connection} {}", args.iter().map(|arg| quoted(arg)).collect::<Vec<_>>().join(" ")),
            received,
        )
    }

    /// Each server restores the other's DUMP of `key`, which is quoted.
    fn exchange_dumps(&mut self, key: &str) -> Result<(), String> {
        let key = &split_args(key)[0];
        let [redis_payload, engine_payload] = self
            .run_on_both(|server| server.send(INSPECTOR, &[b"DUMP", key]))
            .map(|frames| match frames.into_iter().find(|(connection, _)| *connection == INSPECTOR) {
                Some((_, Frame::Text(_, payload))) => payload,
                other => panic!("DUMP gave {other:?}"),
            });
        let servers: [(&mut dyn Server, _); 2] =
            [(&mut self.redis, engine_payload), (&mut self.double, redis_payload)];
        for (server, payload) in servers {
            let frames = server.send(INSPECTOR, &[b"RESTORE", key, b"0", &payload, b"REPLACE"]);
            if !frames.contains(&(INSPECTOR, Frame::Line(b'+', b"OK".into()))) {
                return Err(format!(
                    "{}RESTORE of {} gave{}",
                    self.transcript,
                    quoted(&payload),
                    describe(&frames)
                ));
            }
        }
        Ok(())
    }

    fn compare_state(&mut self) -> Result<(), String> {
        self.send(INSPECTOR, "INFO everything")?;
        for db in [0, 1, 15] {
            self.send(INSPECTOR, &format!("SELECT {db}"))?;
            let Some((_, Frame::List(_, keys))) = self.send(INSPECTOR, "KEYS *")?.pop() else {
                unreachable!()
            };
            for key in keys.iter().map(Frame::to_string) {
                self.send(INSPECTOR, &format!("OBJECT IDLETIME {key}"))?;
                self.send(INSPECTOR, &format!("PEXPIRETIME {key}"))?;
                let reads =
                    list_read_commands(&self.send(INSPECTOR, &format!("TYPE {key}"))?[0].1.to_string());
                for is_exchanged in [false, true] {
                    if is_exchanged {
                        self.exchange_dumps(&key)?;
                    }
                    reads
                        .iter()
                        .try_for_each(|read| self.send(INSPECTOR, &read.replace('%', &key)).map(drop))?;
                }
            }
        }
        // This step waits for all that Redis has yet to send.
        self.step(&Step::Disconnect(INSPECTOR)).map(drop)
    }
}

pub fn upper_case(command: &Args) -> Args {
    command.iter().map(|arg| arg.to_ascii_uppercase()).collect()
}

pub fn quoted(arg: &[u8]) -> String {
    let plain = !arg.is_empty() && arg.iter().all(|byte| byte.is_ascii_graphic() && !b"\"'\\".contains(byte));
    if plain { String::from_utf8_lossy(arg).into() } else { Frame::Text(b'$', arg.into()).to_string() }
}

fn read_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn random_conversations_match_redis() {
    compare_random_conversations(Comparison::new(Redis::start(), Double::new()), 60_000);
}

/// The node has half of the slots. Of those, it migrates the slots of two keys, and it imports those of two others.
#[test]
fn random_conversations_match_a_node_of_a_redis_cluster() {
    let peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = peer.local_addr().unwrap();
    let mut deployment =
        Deployment::new(Layout { master_count: 2, ..Layout::new(Topology::Cluster) }, 0, &[address; 2]);
    let [own_id, peer_id] = ["a", "b"].map(|digit| digit.repeat(40));
    let mut migrations = String::new();
    let slots =
        ["s1", "s2", "s3", "l1", "l2", "l3", "h1", "h2", "z1", "z2"].map(|key| compute_slot(key.as_bytes()));
    for (target, arrow) in [(1, "->-"), (0, "-<-")] {
        for slot in slots.into_iter().filter(|slot| usize::from(slot / 8192) != target).take(2) {
            deployment.apply(Control::MigrateSlot { slot, target, keys: Vec::new() }).unwrap();
            migrations += &format!(" [{slot}{arrow}{peer_id}]");
        }
    }
    let mut redis = Redis::start_with_cluster_file(Some(&format!(
        "{peer_id} {address}@{0} master - 0 0 2 connected 8192-16383\n\
         {own_id} :0@0 myself,master - 0 0 1 connected 0-8191{migrations}\nvars currentEpoch 2 lastVoteEpoch 0\n",
        address.port()
    )));
    // A master accepts writes only some seconds after its start.
    crate::support::wait_until("the cluster is up", || {
        redis.advance(3000);
        redis.send(0, &[b"CLUSTER", b"INFO"])[0].1.to_string().contains("cluster_state:ok")
    });
    let mut double = Double::new();
    deployment.set_time(double.engine.now());
    double.engine = deployment.get_engine(0).clone();
    compare_random_conversations(Comparison { is_cluster: true, ..Comparison::new(redis, double) }, 20_000);
}

fn compare_random_conversations(mut comparison: Comparison, default_command_count: u64) {
    let config = Config { rng_seed: RngSeed::Fixed(read_env_number("SEED", 0)), ..Config::default() };
    let (mut runner, conversations) = (TestRunner::new(config), conversations(None));
    let mut differences = 0;
    while comparison.commands < read_env_number("COMMANDS", default_command_count)
        && differences < read_env_number("DIFFERENCES", 1)
    {
        let steps = conversations.new_tree(&mut runner).unwrap().current();
        if let Err(transcript) = comparison.run_conversation(&steps) {
            println!("\n{}\n", comparison.shrink(steps, transcript));
            differences += 1;
        }
    }
    assert_eq!(differences, 0, "the engine differs from Redis");
    let Comparison { commands, succeeded, mut double, .. } = comparison;
    let untried: Vec<_> =
        command_names(&mut double).into_iter().filter(|name| !succeeded.contains(&**name)).collect();
    println!("{commands} commands agree, and {} kinds succeeded. Never did: {untried:?}", succeeded.len());
}
