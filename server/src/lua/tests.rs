//! What a script cannot do to the server. Replies that Redis also gives are in server/tests/recorded.

use proptest::prelude::*;

use crate::{ClientId, Engine, Peer, Value};

fn send(engine: &mut Engine, client: ClientId, args: &[&[u8]]) -> String {
    engine.execute(client, args);
    take_reply(engine, client)
}

fn take_reply(engine: &mut Engine, client: ClientId) -> String {
    Value::decode(&std::mem::take(engine.output(client))).expect("a reply").0.to_string()
}

fn create_engine() -> (Engine, ClientId) {
    let mut engine = Engine::new(1);
    let client = engine.connect(Peer::default());
    (engine, client)
}

/// Runs a script in a new engine, and checks that scripts still work afterwards.
fn eval(script: &str, argument: &[u8]) -> String {
    let (mut engine, client) = create_engine();
    let reply = send(&mut engine, client, &[b"EVAL", script.as_bytes(), b"0", argument]);
    assert_eq!(send(&mut engine, client, &[b"EVAL", b"return #cjson.encode({1})", b"0"]), "3");
    reply
}

#[track_caller]
fn assert_fails(script: &str, error: &str) {
    let reply = eval(script, b"");
    assert!(reply.contains("(error)") && reply.contains(error), "{script} gave {reply:.200}");
}

#[test]
fn script_kill_ends_a_script_that_catches_errors() {
    for script in [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "local function spin() while true do end end while true do xpcall(spin, spin) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "while true do redis.pcall('GET', 'key') end",
        "table.sort({1, 2, 3}, function() while true do end end)",
        "return pcall(function() while true do end end)",
        "return ('a'):rep(99):find(('a*'):rep(30) .. 'b')",
        "return ('a'):rep(4e6):find(('a'):rep(2e6) .. 'b', 1, true)",
        "local function fork(n) for i = 1, n > 0 and 9 or 0 do coroutine.wrap(fork)(n - 1) end end fork(40)",
    ] {
        let (mut engine, client) = create_engine();
        let (other, mut replies) = (engine.connect(Peer::default()), Vec::new());
        engine.execute_with(client, &[b"EVAL", script.as_bytes(), b"0"], &mut |engine| {
            replies.push(send(engine, other, &[b"GET", b"key"]));
            replies.push(send(engine, other, &[b"SCRIPT", b"KILL"]));
        });
        assert!(
            matches!(&replies[..], [busy, ok] if busy.contains("BUSY") && ok == "OK"),
            "{script}: {replies:?}"
        );
        assert!(take_reply(&mut engine, client).contains("Script killed by user"), "{script}");
        assert_eq!(send(&mut engine, client, &[b"EVAL", b"return 1", b"0"]), "1");
    }
}

#[test]
fn each_slow_library_call_is_followed_by_a_tick() {
    let setup = "local s, t = ('a'):rep(1e5), {} for i = 1, 1e4 do t[i] = i end local s2 = s .. 'b'";
    let count_ticks = |body: &str| {
        let ((mut engine, client), mut tick_count) = (create_engine(), 0);
        let script = format!("{setup} for i = 1, 50 do {body} end");
        engine.execute_with(client, &[b"EVAL", script.as_bytes(), b"0"], &mut |_| tick_count += 1);
        tick_count
    };
    let baseline = count_ticks("");
    for body in [
        "local _ = s .. i",
        "local _ = s < s2",
        "s:upper()",
        "redis.sha1hex(s)",
        "table.sort(t)",
        "collectgarbage()",
    ] {
        assert!(count_ticks(body) >= baseline + 49, "{body}");
    }
}

#[test]
fn garbage_from_natives_is_collected() {
    assert_eq!(eval("for i = 1, 600 do string.rep('a', 2^20 + i) end return gcinfo() < 2^16", b""), "1");
}

#[test]
fn long_strings_that_differ_in_one_byte_do_not_collide() {
    // Colliding keys would be visited in one of two fixed orders.
    let script = "local t, ascents, last = {}, 0, 0 \
        for i = 1, 250 do t[('x'):rep(300) .. string.char(i) .. 'x'] = i end \
        for _, i in pairs(t) do ascents, last = ascents + (i > last and 1 or 0), i end return ascents";
    assert!((50..200).contains(&eval(script, b"").parse::<i32>().unwrap()));
}

#[test]
fn a_busy_function_is_reported_and_ends_only_by_function_kill() {
    let (mut engine, client) = create_engine();
    let (other, mut replies) = (engine.connect(Peer::default()), Vec::new());
    send(
        &mut engine,
        client,
        &[
            b"FUNCTION",
            b"LOAD",
            b"#!lua name=a\nredis.register_function('f', function() while true do end end)",
        ],
    );
    engine.execute_with(client, &[b"FCALL", b"f", b"0"], &mut |engine| {
        let commands: [[&[u8]; 2]; 3] =
            [[b"FUNCTION", b"STATS"], [b"SCRIPT", b"KILL"], [b"FUNCTION", b"KILL"]];
        replies = commands.map(|args| send(engine, other, &args)).into();
    });
    assert!(
        replies[0].contains(r#""command", ["fcall", "f", "0"]"#) && replies[1].contains("BUSY"),
        "{replies:?}"
    );
    assert!(take_reply(&mut engine, client).contains("Script killed by user"));
}

#[test]
fn a_script_that_has_written_cannot_be_killed() {
    let (mut engine, client) = create_engine();
    let other = engine.connect(Peer::default());
    let (script, mut refusal) =
        (b"redis.call('SET', 'a', 1) for i = 1, 200000 do end return 1", String::new());
    engine.execute_with(client, &[b"EVAL", script, b"0"], &mut |engine| {
        refusal = send(engine, other, &[b"SCRIPT", b"KILL"]);
    });
    assert!(refusal.contains("UNKILLABLE"), "{refusal}");
    assert_eq!(take_reply(&mut engine, client), "1");
}

#[test]
fn a_library_that_never_finishes_loading_is_refused() {
    let (mut engine, client) = create_engine();
    let reply = send(&mut engine, client, &[b"FUNCTION", b"LOAD", b"#!lua name=a\nwhile true do end"]);
    assert!(reply.contains("FUNCTION LOAD timeout"), "{reply}");
}

#[test]
fn unbounded_recursion_is_an_error() {
    assert_fails("local function f() return 1 + f() end return f()", "stack overflow");
    assert_fails("local function f() string.gsub('a', 'a', f) end f()", "stack overflow");
    assert_fails("local t = {} t[1] = t t[2] = t return t", "reached lua stack limit");
    assert_fails("local t = {} t.map = {[t] = t} return t", "reached lua stack limit");
    assert_fails(
        "cjson.encode_max_depth(1e9) local t = {} t.a = t return cjson.encode(t)",
        "excessive nesting",
    );
    assert_fails("cjson.decode_max_depth(1e9) return cjson.decode(('['):rep(1e6))", "too many nested");
    assert_fails("return cmsgpack.unpack(('\\145'):rep(1e6))", "stack overflow");
    assert_fails("return assert(loadstring(('('):rep(1e6)))", "too many syntax levels");
    assert_fails("return ('a'):rep(3e5):find(('a?'):rep(3e5))", "pattern too complex");
}

#[test]
fn unbounded_allocation_is_an_error() {
    for script in [
        "return string.rep('ab', 2e9)",
        "redis.call('SETRANGE', 'k', 2^26, 'a') return #redis.call('MGET', ('k'):rep(200):match(('(k)'):rep(30)))",
        "local s = ('a'):rep(2^26) while true do s = s .. s .. s end",
        "local s, t = ('a'):rep(2^26), {} for i = 1, 99 do t[i] = s end return t",
        "local s, t = ('a'):rep(2^26), {} for i = 1, 99 do t[i] = s end return cmsgpack.pack(t)",
    ] {
        assert_fails(script, "redouble lets a script use 512 MB");
    }
}

#[test]
fn engines_on_one_thread_share_nothing_that_a_script_can_set() {
    assert_eq!(eval("cjson.encode_number_precision(2) collectgarbage('setpause', 900) return 1", b""), "1");
    assert_eq!(
        eval("return {cjson.encode(1.234), collectgarbage('setpause', 200)}", b""),
        "[\"1.234\", 200]"
    );
    let library =
        b"#!lua name=a\nlocal n = 0 redis.register_function('count', function() n = n + 1 return n end)";
    for _ in 0..2 {
        let (mut engine, client) = create_engine();
        send(&mut engine, client, &[b"FUNCTION", b"LOAD", library]);
        assert_eq!(send(&mut engine, client, &[b"FCALL", b"count", b"0"]), "1");
    }
    assert_eq!(eval("return math.random(1e9)", b""), eval("return math.random(1e9)", b""));
}

#[test]
fn scripts_and_functions_follow_an_engine_to_another_thread() {
    let (mut engine, client) = create_engine();
    send(
        &mut engine,
        client,
        &[b"FUNCTION", b"LOAD", b"#!lua name=a\nredis.register_function('f', function() return 7 end)"],
    );
    let sha = send(&mut engine, client, &[b"SCRIPT", b"LOAD", b"return 8"]).replace('"', "");
    let moved = std::thread::spawn(move || {
        [[&b"FCALL"[..], b"f", b"0"], [b"EVALSHA", sha.as_bytes(), b"0"]]
            .map(|args| send(&mut engine, client, &args))
    });
    assert_eq!(moved.join().unwrap(), ["7", "8"]);
}

#[test]
fn only_the_500_most_recently_used_evaluated_scripts_are_kept() {
    let (mut engine, client) = create_engine();
    send(&mut engine, client, &[b"SCRIPT", b"LOAD", b"return 'loaded'"]);
    for number in (0..500).chain([0, 500]) {
        send(&mut engine, client, &[b"EVAL", format!("return {number}").as_bytes(), b"0"]);
    }
    let kept = |source: &str| engine.scripts.contains(super::redis::sha1(source.as_bytes()).as_bytes());
    assert_eq!(["return 'loaded'", "return 0", "return 1", "return 2"].map(kept), [true, true, false, true]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_survive_each_encoding(bytes: Vec<u8>) {
        let script = "local s = ARGV[1] return cjson.decode(cjson.encode({s}))[1] == s \
            and cmsgpack.unpack(cmsgpack.pack({[s] = s}))[s] == s \
            and struct.unpack('>I2c0', struct.pack('>I2c0', #s, s)) == s";
        prop_assert_eq!(eval(script, &bytes), "1");
    }

    #[test]
    fn the_parsers_give_a_value_or_an_error(bytes: Vec<u8>) {
        let script = "local s = ARGV[1] pcall(cjson.decode, s) pcall(cmsgpack.unpack, s) pcall(struct.unpack, s, s) return 1";
        prop_assert_eq!(eval(script, &bytes), "1");
    }
}
