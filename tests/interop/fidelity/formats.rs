//! Byte formats and large values: HyperLogLogs, geo searches, DUMP payloads and RDB files.

use std::process::Command;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::conversation::split_args;
use super::frame::Frame;
use super::generated::list_read_commands;
use super::grammar;
use super::normalise::normalise;
use super::redis::Redis;
use super::server::{Double, Server};
use crate::support::{self, redouble, run};

fn call(server: &mut dyn Server, args: &[Vec<u8>]) -> Frame {
    let mut reply = server.send(0, &Vec::from_iter(args.iter().map(Vec::as_slice))).remove(0).1;
    if args[0] != b"DUMP" {
        normalise(args, &mut reply);
    }
    reply
}

fn draw<T: Strategy>(runner: &mut TestRunner, strategy: T) -> T::Value {
    strategy.new_tree(runner).unwrap().current()
}

#[track_caller]
fn assert_same_reply(redis: &mut Redis, double: &mut Double, line: &str) {
    let args = split_args(line);
    assert_eq!(call(double, &args).to_string(), call(redis, &args).to_string(), "{line:.200}");
}

#[test]
fn hyperloglogs_have_the_bytes_of_redis_while_they_grow() {
    let mut runner = TestRunner::deterministic();
    let (mut redis, mut double) = (Redis::start(), Double::new());
    let mut compare = |line: &str| assert_same_reply(&mut redis, &mut double, line);
    for (max_sparse_bytes, batch_size) in [(3000, 300), (100_000, 1500)] {
        compare("FLUSHALL");
        compare(&format!("CONFIG SET hll-sparse-max-bytes {max_sparse_bytes}"));
        for round in 0..24 {
            let elements = draw(&mut runner, prop::collection::vec(any::<(u64, u32)>(), batch_size));
            let elements =
                Vec::from_iter(elements.iter().map(|(number, shift)| (number >> (shift % 60)).to_string()));
            compare(&format!("PFADD p{} {}", round % 3, elements.join(" ")));
            let checks = [
                "PFCOUNT p0",
                "PFCOUNT p1 p2",
                "GET p0",
                "PFMERGE all p0 p1",
                "GET all",
                "DEL new",
                "PFMERGE new p2",
                "GET new",
            ];
            checks.into_iter().for_each(&mut compare);
        }
    }
}

#[test]
fn geo_searches_find_the_members_of_redis_in_its_order() {
    let mut runner = TestRunner::deterministic();
    let (mut redis, mut double) = (Redis::start(), Double::new());
    let mut compare = |line: &str| assert_same_reply(&mut redis, &mut double, line);
    let point = || {
        prop_oneof![(-180.0..180.0, -85.0..85.0), (13.0..13.1, 38.0..38.1)]
            .prop_map(|(x, y): (f64, f64)| format!("{x} {y}"))
    };
    for index in 0..800 {
        compare(&format!("GEOADD key {} m{index}", draw(&mut runner, point())));
        compare(&format!("GEOHASH key m{index}"));
    }
    for round in 0..1000 {
        let center = draw(&mut runner, point());
        let [width, height] = draw(&mut runner, [1.0..7.6, 1.0..7.6]).map(|exponent| 10f64.powf(exponent));
        let shape =
            if round % 2 == 0 { format!("BYRADIUS {width} m") } else { format!("BYBOX {width} {height} m") };
        let options =
            ["", "COUNT 5 WITHDIST WITHCOORD", "COUNT 70 ANY", "DESC COUNT 3 WITHHASH", "ASC"][round % 5];
        compare(&format!("GEOSEARCH key FROMLONLAT {center} {shape} {options}"));
    }
}

fn read_key(server: &mut dyn Server, key: &str) -> String {
    let type_reply = call(server, &split_args(&format!("TYPE {key}"))).to_string();
    let read = |line: &&str| call(server, &split_args(&line.replace('%', key))).to_string();
    Vec::from_iter(list_read_commands(&type_reply).iter().map(read)).join(" ")
}

/// Dumps each key of `source`, and checks that `target` then has the same value.
fn assert_keys_transfer(source: &mut dyn Server, target: &mut dyn Server) {
    let Frame::List(_, keys) = call(source, &split_args("KEYS *")) else { panic!("KEYS failed") };
    for key in keys.iter().map(Frame::to_string) {
        let Frame::Text(_, payload) = call(source, &split_args(&format!("DUMP {key}"))) else {
            panic!("DUMP failed")
        };
        let restore = [split_args(&format!("RESTORE {key} 0")), vec![payload, b"REPLACE".into()]].concat();
        assert_eq!(call(target, &restore).to_string(), "+OK", "{}", read_key(source, &key));
        assert_eq!(read_key(target, &key), read_key(source, &key));
    }
}

const CREATE_LARGE_KEYS: &str = "for i = 1, 1500 do
    local value = i % 2 == 0 and string.format('%.0f', (-1.03) ^ i % 2 ^ 62) or string.rep('ab', i % 300 == 1 and 8200 or i % 70)
    redis.call('RPUSH', 'list', value) redis.call('HSET', 'hash', i, value) redis.call('SADD', 'set', value)
    redis.call('ZADD', 'zset', i / 7, value) redis.call('XADD', 'stream', i .. '-' .. 3000 - i, i % 3, value)
end redis.call('HEXPIRE', 'hash', 1000, 'FIELDS', 2, 1, 2) redis.call('SET', 'string', string.rep('abc', 9000))";

#[test]
fn payloads_are_exchangeable_in_both_directions() {
    let mut runner = TestRunner::deterministic();
    let families = grammar::families();
    let (mut redis, mut double) = (Redis::start(), Double::new());
    for family in ["string", "list", "hash", "set", "zset", "stream", "stream", "stream", "large"].repeat(3) {
        // In a script, no command blocks.
        let wrap = |command| [split_args("EVAL \"redis.pcall(unpack(ARGV))\" 0"), command].concat();
        let commands = match families.get(family) {
            Some(commands) => draw(&mut runner, prop::collection::vec(commands.clone().prop_map(wrap), 150)),
            None => vec![vec![b"EVAL".into(), CREATE_LARGE_KEYS.into(), b"0".into()]],
        };
        let mut servers: [&mut dyn Server; 2] = [&mut redis, &mut double];
        for _ in 0..2 {
            let [source, target] = &mut servers;
            source.reset();
            commands.iter().for_each(|command| drop(call(*source, command)));
            assert_keys_transfer(*source, *target);
            servers.reverse();
        }
    }
}

#[test]
fn rdb_files_are_exchangeable_in_both_directions() {
    let directory = tempfile::tempdir().unwrap();
    let start = |mut command: Command| {
        support::Server::start(command.args(["--dbfilename", "data.rdb", "--dir"]).arg(directory.path()))
    };
    let cli = |server: &support::Server, args: &[&str]| {
        run(Command::new("redis-cli").args(["-p", &server.port.to_string()]).args(args))
    };
    let read_all = |server: &support::Server| {
        support::wait_until("the file is loaded", || cli(server, &["PING"]) == "PONG\n");
        let lines = [
            "LRANGE list 0 -1",
            "XRANGE stream - +",
            "HPEXPIRETIME hash FIELDS 2 1 3",
            "-n 5 PEXPIRETIME key",
            "FCALL f 0",
            "DBSIZE",
        ];
        lines.map(|line| cli(server, &Vec::from_iter(line.split(' '))))
    };
    let redis = start(Command::new("redis-server"));
    cli(&redis, &["EVAL", CREATE_LARGE_KEYS, "0"]);
    cli(&redis, &["-n", "5", "SET", "key", "1", "EX", "1000"]);
    cli(&redis, &["FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function() return 7 end)"]);
    cli(&redis, &["SAVE"]);
    let expected = read_all(&redis);
    assert_eq!(expected[4..], ["7\n", "6\n"]);

    let mut serve = redouble();
    serve.arg("serve");
    let double = start(serve);
    assert!(read_all(&double) == expected);
    std::fs::remove_file(directory.path().join("data.rdb")).unwrap();
    cli(&double, &["SAVE"]);
    assert!(read_all(&start(Command::new("redis-server"))) == expected);
}
