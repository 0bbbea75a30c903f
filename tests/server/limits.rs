//! What one client sends cannot hang the server or hurt another. Memory is checked on a process of its own.

use std::io::Write;
use std::net::Shutdown;
use std::process::Command;

use redouble_server::{Server, Value};

use crate::support::{Client, IO_TIMEOUT, Process, allow_many_descriptors, encode, wait_until};

fn start_server() -> (Server, Client) {
    let server = Server::start().unwrap();
    let client = Client::of(&server);
    (server, client)
}

#[test]
fn a_request_may_be_split_or_cut_off_at_any_byte() {
    let (server, mut other) = start_server();
    let request = [encode(&["APPEND", "key", "a\r\nb"]), b"STRLEN \"key\"\r\n".to_vec()].concat();
    for index in 1..request.len() {
        let (mut client, seen) = (Client::of(&server), other.info("total_net_input_bytes"));
        client.write(&request[..index]);
        let mut polls = 0;
        wait_until(|| {
            polls += encode(&["INFO"]).len() as u64;
            other.info("total_net_input_bytes") == seen + polls + index as u64
        });
        client.write(&request[index..]);
        assert_eq!([client.reply(), client.reply()], [(index * 4).to_string(), (index * 4).to_string()]);
    }
    let request = encode(&["DEL", "key"]);
    (0..request.len()).for_each(|index| Client::of(&server).write(&request[..index]));
    wait_until(|| other.info("connected_clients") == 1);
    other.check(&[("EXISTS key", "1")]);
}

#[test]
fn a_million_commands_can_be_pipelined_before_any_reply_is_read() {
    let (_server, mut client) = start_server();
    client.write(&encode(&["INCR", "count"]).repeat(1_000_000));
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert!((1..=1_000_000).all(|count| client.value() == Some(Value::Int(count))));
    assert_eq!(client.reply(), "closed");
}

#[test]
fn a_64_mb_value_round_trips_and_its_memory_is_freed() {
    let server = Process::serve();
    let (mut client, value) = (server.client(), b"0123456789abcdef".repeat(4 << 20));
    client.write(&encode(&[&b"SET"[..], b"big", &value]));
    assert_eq!(client.reply(), "OK");
    assert!(client.send("GETDEL big").value() == Some(Value::Bulk(value)));
    wait_until(|| client.get_resident_megabytes() < 40);
}

#[test]
fn a_million_arguments_may_come_in_small_packets() {
    // Reading the request again for each of these 20,000 packets would exceed `IO_TIMEOUT`.
    let (_server, mut client) = start_server();
    let args: Vec<&str> =
        ["RPUSH", "list"].into_iter().chain(["x"; 1].into_iter().cycle().take(1_000_000)).collect();
    encode(&args).chunks(350).for_each(|packet| client.write(packet));
    assert_eq!(client.reply(), "1000000");
}

#[test]
fn malformed_requests_get_a_protocol_error_and_close_only_that_connection() {
    let (server, mut other) = start_server();
    let endless = "1".repeat(70_000);
    for (request, reason) in [
        ("*99999999999\r\n", "invalid multibulk length"),
        ("*x\r\n", "invalid multibulk length"),
        ("*1\r\n$-5\r\n", "invalid bulk length"),
        ("*1\r\n$536870913\r\n", "invalid bulk length"),
        ("*1\r\n$99999999999999999999\r\n", "invalid bulk length"),
        ("*1\r\n*1\r\n$1\r\na\r\n", "expected '$', got '*'"),
        ("GET \"open\r\n", "unbalanced quotes in request"),
        (&format!("*{endless}"), "too big mbulk count string"),
        (&format!("*1\r\n${endless}"), "too big bulk count string"),
        (&endless, "too big inline request"),
    ] {
        let mut client = Client::of(&server);
        client.write(format!("PING\r\n{request}").as_bytes());
        let replies = [client.reply(), client.reply(), client.reply()];
        assert_eq!(replies, ["PONG", &format!("(error) ERR Protocol error: {reason}"), "closed"]);
    }
    let mut browser = Client::of(&server);
    browser.write(b"POST / HTTP/1.1\r\n\r\nSET key 1\r\n");
    assert_eq!(browser.reply(), "closed");
    other.check(&[("DBSIZE", "0")]);
}

#[test]
fn declared_lengths_allocate_no_memory() {
    let server = Process::serve();
    let mut clients: Vec<Client> = (0..200).map(|_| server.client()).collect();
    for client in &mut clients {
        client.write(b"PING\r\n*2000000000\r\n$536870912\r\nabc");
        assert_eq!(client.reply(), "PONG");
    }
    assert!(server.client().get_resident_megabytes() < 40);
}

#[test]
fn thousands_of_blocked_clients_are_served_in_order_and_those_that_left_take_nothing() {
    allow_many_descriptors();
    let server = Process::serve();
    let mut producer = server.client();
    let _idle: Vec<Client> = (0..1000).map(|_| server.client()).collect();
    let block = |number: usize| {
        let mut worker = server.client();
        worker.send("BLPOP jobs 0");
        producer.check(&[(&format!("DOUBLE WAIT BLOCKED {number} 60000"), "1")]);
        worker
    };
    let workers: Vec<Client> = (1..=3000).map(block).collect();
    assert!(producer.get_resident_megabytes() < 50);
    let mut staying: Vec<Client> = workers.into_iter().step_by(2).collect();
    let jobs: Vec<String> = (0..2000).map(|job| job.to_string()).collect();
    producer.check(&[(&format!("RPUSH jobs {}", jobs.join(" ")), "2000"), ("LLEN jobs", "500")]);
    for (worker, job) in staying.iter_mut().zip(jobs) {
        assert_eq!(worker.reply(), format!("[\"jobs\", \"{job}\"]"));
    }
}

#[test]
fn descriptor_exhaustion_refuses_new_connections_until_one_is_free() {
    let script = "ulimit -n 64 && exec \"$0\" serve --port 0";
    let server = Process::start(Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_redouble")]));
    let mut first = server.client();
    let mut crowd: Vec<Client> = (0..100).map(|_| server.client()).collect();
    assert_eq!(crowd[99].reply(), "(error) ERR max number of clients reached");
    // With the limit on clients lifted, accepting itself fails.
    first.check(&[("CONFIG SET maxclients 1000", "OK")]);
    crowd.extend((0..100).map(|_| server.client()));
    let mut last = server.client();
    last.send("PING");
    first.check(&[("PING", "PONG")]);
    drop(crowd);
    assert_eq!(last.reply(), "PONG");
}

#[test]
fn expired_keys_are_freed_without_being_read() {
    let server = Process::serve();
    let mut client = server.client();
    let fill = "EVAL \"for i = 1, 200000 do redis.call('SET', i, string.rep('x', 500), 'PX', 100) end\" 0";
    client.check(&[("DOUBLE CLOCK FREEZE", "OK"), (fill, "(nil)")]);
    assert!(client.get_resident_megabytes() > 100);
    client.check(&[("DOUBLE CLOCK RESUME", "OK")]);
    wait_until(|| client.get_resident_megabytes() < 40);
    assert_eq!(client.info("expired_keys"), 200_000);
}

#[test]
#[cfg(target_os = "linux")]
fn memory_is_freed_while_the_server_is_idle() {
    let server = Process::serve();
    let fill = "EVAL \"for i = 1, 200000 do redis.call('SET', i, string.rep('x', 500)) end\" 0";
    let mut client = server.client();
    client.check(&[(fill, "(nil)"), ("FLUSHALL", "OK")]);
    wait_until(|| {
        let statm = std::fs::read_to_string(format!("/proc/{}/statm", server.child.id())).unwrap();
        let pages: Vec<u64> = statm.split_whitespace().map(|field| field.parse().unwrap()).collect();
        // Resident pages, less those of the program itself.
        pages[1] - pages[2] < 8000
    });
}

#[test]
fn a_pipeline_on_a_large_database_is_answered_in_order() {
    let (_server, mut client) = start_server();
    client.check(&[("EVAL \"for i = 1, 40000 do redis.call('SET', i, i) end\" 0", "(nil)")]);
    let numbers = (1..=40_000).step_by(7).map(|number: u32| number.to_string());
    let pipeline: Vec<u8> = numbers.clone().flat_map(|number| encode(&["GETDEL", &number])).collect();
    pipeline.chunks(1000).for_each(|packet| client.write(packet));
    numbers.for_each(|number| assert_eq!(client.reply(), format!("\"{number}\"")));
}

#[test]
fn subscribers_that_never_read_are_disconnected_at_the_output_limit() {
    let server = Process::serve();
    let (mut publisher, mut subscriber, mut monitor) = (server.client(), server.client(), server.client());
    subscriber.call("SUBSCRIBE news");
    monitor.check(&[("MONITOR", "OK")]);
    let message = encode(&["PUBLISH", "news", &"x".repeat(1 << 20)]);
    let reached = (0..100).filter(|_| {
        publisher.write(&message);
        publisher.reply() == "1"
    });
    assert!((32..64).contains(&reached.count()));
    assert_eq!(publisher.info("client_output_buffer_limit_disconnections"), 2);
    assert_eq!(publisher.info("connected_clients"), 1);
    wait_until(|| publisher.get_resident_megabytes() < 40);
}

#[test]
fn unread_replies_are_bounded() {
    for (request, megabytes) in [(&["GET", "big"][..], 100), (&["GETRANGE", "big", "0", "-1"], 800)] {
        let server = Process::serve();
        let (mut other, mut greedy) = (server.client(), server.client());
        other.check(&[("SETRANGE big 8000000 x", "8000001")]);
        greedy.0.get_mut().write_all(&encode(request).repeat(1000)).unwrap();
        wait_until(|| other.info("keyspace_hits") > 30);
        assert!(other.info("keyspace_hits") < 50 && other.get_resident_megabytes() < megabytes);
        assert!((0..60).all(|_| greedy.value().is_some()));
    }
}

#[test]
fn a_large_value_that_is_read_late_arrives_as_it_was_when_asked_for() {
    let (server, mut other) = start_server();
    let (mut late, mut value) = (Client::of(&server), vec![0; 200_000]);
    other.check(&[("SETBIT big 1599999 0", "0")]);
    for index in 0..100 {
        late.send("GET big").send(&format!("SETRANGE big {index} x"));
    }
    late.send("CLIENT REPLY SKIP").send("GET big").send("GETEX big EX 0").send("MULTI").send("GET big");
    late.send("EXEC").send("EVAL 'return #redis.call(\"GET\", \"big\")' 0").send("GETDEL big");
    wait_until(|| other.call("EXISTS big") == "0");
    for index in 0..100 {
        assert!(late.value() == Some(Value::Bulk(value.clone())) && late.reply() == "200000");
        value[index] = b'x';
    }
    assert!(late.reply().contains("invalid expire time") && late.reply() == "OK" && late.reply() == "QUEUED");
    assert!(late.value() == Some(Value::Array(vec![Value::Bulk(value.clone())])) && late.reply() == "200000");
    assert!(late.value() == Some(Value::Bulk(value)));
    late.check(&[("PING", "PONG")]);
}

#[test]
fn an_endless_script_makes_others_busy_until_it_is_killed() {
    let (server, mut runner) = start_server();
    runner.check(&[("CONFIG SET busy-reply-threshold 10", "OK")]);
    for script in ["while true do end", "while true do pcall(function() while true do end end) end"] {
        runner.send(&format!("EVAL '{script}' 0"));
        wait_until(|| {
            Client::of(&server).call("GET key").starts_with("(error) BUSY Redis is busy running a script")
        });
        Client::of(&server).check(&[("SCRIPT KILL", "OK")]);
        assert!(runner.reply().starts_with("(error) ERR Script killed by user"));
        runner.check(&[("PING", "PONG")]);
    }
    runner.send("EVAL \"redis.call('SET', 'key', 1) while true do end\" 0");
    let mut other = Client::of(&server);
    wait_until(|| other.call("SCRIPT KILL").starts_with("(error) UNKILLABLE"));
    other.send("SHUTDOWN NOSAVE");
    server.wait();
}

#[test]
fn an_endless_function_yields_only_to_function_kill() {
    let (server, mut runner) = start_server();
    let library = "#!lua name=lib\nredis.register_function('spin', function() while true do end end)";
    runner.check(&[("CONFIG SET busy-reply-threshold 10", "OK")]);
    runner.check(&[(&format!("FUNCTION LOAD \"{library}\""), "\"lib\"")]);
    runner.send("FCALL spin 0");
    let mut other = Client::of(&server);
    wait_until(|| other.call("SCRIPT KILL").contains("You can only call FUNCTION KILL"));
    other.check(&[("FUNCTION KILL", "OK")]);
    assert!(runner.reply().starts_with("(error) ERR Script killed by user"));
    runner.check(&[("PING", "PONG")]);
}

#[test]
fn commands_that_ask_for_too_much_memory_are_refused() {
    let server = Process::serve();
    let mut client = server.client();
    client.check(&[
        ("SADD set a", "1"),
        ("HSET hash a 1", "1"),
        ("ZADD zset 1 a", "1"),
        ("SETRANGE text 99999 a", "100000"),
    ]);
    for line in [
        "SETRANGE key 536870912 x",
        "SETRANGE key 9223372036854775807 x",
        "SETBIT key 4294967296 1",
        "BITFIELD key SET u8 #9223372036854775807 1",
        "SRANDMEMBER set -9000000000",
        "HRANDFIELD hash -9000000000 WITHVALUES",
        "ZRANDMEMBER zset -9000000000",
        "LCS text text",
    ] {
        assert!(client.call(line).starts_with("(error) ERR"), "{line}");
    }
    assert!(client.get_resident_megabytes() < 40);
}

#[test]
fn glob_patterns_cannot_take_exponential_time() {
    let (server, mut client) = start_server();
    let (name, pattern) = ("a".repeat(2000), format!("{}b", "a*".repeat(500)));
    let mut listener = Client::of(&server);
    listener.call(&format!("PSUBSCRIBE {pattern}"));
    client.check(&[
        (&format!("SET {name} 1"), "OK"),
        (&format!("KEYS {pattern}"), "[]"),
        (&format!("SCAN 0 MATCH {pattern}"), "[\"0\", []]"),
        (&format!("PUBLISH {name} 1"), "0"),
    ]);
}

#[test]
fn idle_clients_are_closed_at_the_timeout_but_blocked_ones_are_not() {
    let (server, mut idle) = start_server();
    let mut blocked = Client::of(&server);
    blocked.send("BLPOP jobs 0");
    idle.check(&[("CONFIG SET timeout 100", "OK")]);
    assert!(server.wait_blocked(1, IO_TIMEOUT).unwrap());
    server.advance(std::time::Duration::from_secs(102)).unwrap();
    assert_eq!(idle.reply(), "closed");
    server.command(["RPUSH", "jobs", "a"]).unwrap();
    assert_eq!(blocked.reply(), "[\"jobs\", \"a\"]");
}

#[test]
fn commands_queued_in_a_transaction_count_toward_the_query_buffer_limit() {
    let (server, mut client) = start_server();
    client.check(&[("CONFIG SET client-query-buffer-limit 1mb", "OK"), ("MULTI", "OK")]);
    let request = format!("SET k {}", "v".repeat(100_000));
    let queued_count = (0..20).take_while(|_| client.call(&request) == "QUEUED").count();
    assert_eq!((queued_count, client.reply()), (10, "closed".into()));
    assert_eq!(Client::of(&server).info("client_query_buffer_limit_disconnections"), 1);
}

#[test]
fn a_script_can_wait_on_os_clock() {
    let (_server, mut client) = start_server();
    client.check(&[(
        "EVAL \"local start = os.clock() while os.clock() < start + 0.02 do end return 1\" 0",
        "1",
    )]);
}

#[test]
fn memory_usage_samples_a_large_collection() {
    let (_server, mut client) = start_server();
    client.call(&format!("RPUSH l {} {}", "a ".repeat(99), "b".repeat(1001)));
    client.check(&[("MEMORY USAGE l", "1717"), ("MEMORY USAGE l SAMPLES 0", "2717")]);
}
