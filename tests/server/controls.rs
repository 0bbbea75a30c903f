//! The DOUBLE commands.

use std::time::Duration;

use redouble_server::{Fault, Server};

use crate::support::{Client, IO_TIMEOUT, wait_until};

fn start_frozen_server() -> (Server, Client, Client) {
    let server = Server::builder().seed(1).frozen(true).start().unwrap();
    let (mut first, mut second) = (Client::of(&server), Client::of(&server));
    first.check(&[("CLIENT SETNAME first", "OK")]);
    second.check(&[("CLIENT SETNAME second", "OK")]);
    (server, first, second)
}

#[test]
fn releasing_an_expired_lock_does_not_delete_the_next_holders() {
    const RELEASE: &str = "EVAL \"if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) \
        end return 0\" 1 lock first";
    let (_server, mut first, mut second) = start_frozen_server();
    first.check(&[("SET lock first NX PX 5000", "OK")]);
    second.check(&[
        ("DOUBLE CLOCK ADVANCE 4999", "OK"),
        ("SET lock second NX PX 5000", "(nil)"),
        ("DOUBLE CLOCK ADVANCE 1", "OK"),
        ("SET lock second NX PX 5000", "OK"),
    ]);
    first.check(&[(RELEASE, "0"), ("GET lock", "\"second\"")]);
}

#[test]
fn the_clock_moves_everything_together_and_fires_timers_in_order() {
    let (server, mut first, mut second) = start_frozen_server();
    let mut listener = Client::of(&server);
    listener.send("SUBSCRIBE __keyevent@0__:expired __keyevent@0__:hexpired").reply();
    listener.reply();
    first.check(&[
        ("DOUBLE CLOCK SET 1000000", "OK"),
        ("CONFIG SET notify-keyspace-events Exh", "OK"),
        ("SET late 1 PX 300", "OK"),
        ("HSETEX hash PX 200 FIELDS 1 field 1", "1"),
        ("SET early 1 PX 100", "OK"),
        ("XGROUP CREATE stream group $ MKSTREAM", "OK"),
        ("XADD stream * a 1", "\"1000000-0\""),
    ]);
    first.call("XREADGROUP GROUP group me STREAMS stream >");
    second.send("BLPOP jobs 0.25");
    first.check(&[
        ("DOUBLE WAIT BLOCKED 1 60000", "1"),
        ("DOUBLE CLOCK ADVANCE 1500", "OK"),
        ("DOUBLE WAIT BLOCKED 1 1", "0"),
        ("TIME", "[\"1001\", \"500000\"]"),
        ("XPENDING stream group - + 1", "[[\"1000000-0\", \"me\", 1500, 1]]"),
        ("XADD stream * a 1", "\"1001500-0\""),
        ("DBSIZE", "1"),
        ("DOUBLE CLOCK RESUME", "OK"),
        ("BLPOP jobs 0.01", "(nil)"),
    ]);
    assert_eq!(second.reply(), "(nil)");
    for key in ["early", "hash", "late"] {
        assert!(listener.reply().ends_with(&format!("\"{key}\"]")));
    }
}

#[test]
fn rules_match_by_command_key_client_and_count() {
    let (_server, mut first, mut second) = start_frozen_server();
    first.check(&[
        ("DOUBLE FAULT ADD ERROR 'OOM full' COMMAND set KEY job:* CLIENT first SKIP 1 TIMES 2", "1"),
        ("SET job:1 a", "OK"),
        ("SET other a", "OK"),
        ("SET job:1 b", "(error) OOM full"),
        ("GET job:1", "\"a\""),
    ]);
    second.check(&[("SET job:1 c", "OK")]);
    first.check(&[
        ("SET job:2 a", "(error) OOM full"),
        ("SET job:2 a", "OK"),
        ("DOUBLE FAULT ADD ERROR LOADING", "2"),
        ("PING", "(error) LOADING"),
        ("DOUBLE FAULT DEL 2", "1"),
        ("PING", "PONG"),
        ("DOUBLE FAULT CLEAR", "OK"),
        ("DOUBLE FAULT LIST", "[]"),
    ]);
}

#[test]
fn rules_match_scripts_and_transactions() {
    let (_server, mut client, _) = start_frozen_server();
    client.check(&[
        ("DOUBLE FAULT ADD ERROR 'READONLY no' KEY lock", "1"),
        ("EVAL 'return 1' 1 lock", "(error) READONLY no"),
        ("EVAL 'return 1' 1 other", "1"),
        ("MULTI", "OK"),
        ("SET other 1", "QUEUED"),
        ("SET lock 1", "QUEUED"),
        ("EXEC", "(error) EXECABORT Transaction discarded because of: READONLY no"),
        ("DBSIZE", "0"),
    ]);
}

#[test]
fn a_dropped_reply_charges_twice_and_the_journal_shows_both() {
    let (server, mut first, mut retry) = start_frozen_server();
    server.start_journal().unwrap();
    server.add_fault(Fault::drop_reply().command("INCRBY").times(1)).unwrap();
    server.add_fault(Fault::drop_request().command("DEL")).unwrap();
    first.check(&[("INCRBY charged 60", "closed")]);
    retry.check(&[
        ("INCRBY charged 60", "120"),
        ("EVAL \"return redis.call('GET', 'charged')\" 0", "\"120\""),
        ("DEL charged", "closed"),
    ]);
    let line = |entry: &redouble_server::JournalEntry| {
        let (name, reply) = (entry.command[0].escape_ascii(), entry.reply.as_deref().unwrap_or("-"));
        format!("{} {} {name} {reply} {}", entry.name, entry.via, entry.lost)
    };
    let expected = [
        "first client INCRBY 60 true",
        "second client INCRBY 120 false",
        "second client EVAL \"120\" false",
        "second script GET \"120\" false",
        "second client DEL - true",
    ];
    assert_eq!(server.journal().unwrap().entries.iter().map(line).collect::<Vec<_>>(), expected);
    assert_eq!(server.command(["GET", "charged"]).unwrap().as_int(), Some(120));
}

#[test]
fn a_dropped_reply_of_a_blocking_pop_loses_the_job() {
    let (server, mut worker, mut producer) = start_frozen_server();
    server.add_fault(Fault::drop_reply().command("BRPOP")).unwrap();
    worker.send("BRPOP jobs 0");
    producer.check(&[("DOUBLE WAIT BLOCKED 1 60000", "1"), ("LPUSH jobs a", "1"), ("LLEN jobs", "0")]);
    assert_eq!(worker.reply(), "closed");
}

#[test]
fn the_journal_says_what_it_dropped_and_hides_passwords() {
    let (server, mut client, _) = start_frozen_server();
    server.start_journal().unwrap();
    client.check(&[
        ("EVAL \"for i = 1, 100004 do redis.call('PING') end\" 0", "(nil)"),
        ("AUTH default hush", "OK"),
    ]);
    let journal = server.journal().unwrap();
    assert_eq!((journal.entries.len(), journal.dropped), (100_000, 6));
    assert_eq!(journal.entries[99_999].command[2], b"(redacted)");
}

#[test]
fn a_held_worker_is_overtaken_and_its_pipeline_keeps_its_order() {
    let (server, mut slow, mut fast) = start_frozen_server();
    let rule = server.add_fault(Fault::hold().command("SET").client("first")).unwrap();
    slow.send("SET winner slow NX").send("GET winner");
    assert!(server.wait_held(1, IO_TIMEOUT).unwrap());
    fast.check(&[("SET winner fast NX", "OK")]);
    assert_eq!(server.release(rule), Ok(1));
    assert_eq!([slow.reply(), slow.reply()], ["(nil)", "\"fast\""]);
    slow.send("SET winner slow");
    fast.check(&[
        ("DOUBLE WAIT HELD 1 60000", "1"),
        ("DOUBLE FAULT CLEAR", "OK"),
        ("GET winner", "\"slow\""),
    ]);
}

#[test]
fn a_delay_suspends_one_client_in_real_time() {
    let (server, mut slow, mut fast) = start_frozen_server();
    server.add_fault(Fault::delay(Duration::from_secs(3600)).client("first")).unwrap();
    server.add_fault(Fault::delay(Duration::from_millis(5)).command("GET")).unwrap();
    slow.send("SET key slow");
    fast.check(&[("DOUBLE CLOCK ADVANCE 7200000", "OK"), ("GET key", "(nil)")]);
}

#[test]
fn an_outage_disconnects_and_refuses_all_but_its_sender() {
    let (server, mut first, mut second) = start_frozen_server();
    first.check(&[("DOUBLE OUTAGE 3600000", "OK"), ("PING", "PONG")]);
    assert_eq!([second.reply(), Client::of(&server).reply()], ["closed", "closed"]);
    first.check(&[("DOUBLE OUTAGE 0", "OK")]);
    Client::of(&server).check(&[("PING", "PONG")]);
}

#[test]
fn restoring_a_snapshot_simulates_a_failover() {
    let (_server, mut client, mut worker) = start_frozen_server();
    client.check(&[
        ("SET lock a PX 500", "OK"),
        ("RPUSH jobs job", "1"),
        ("DOUBLE SAVE before", "OK"),
        ("DEL jobs", "1"),
    ]);
    let digest = client.call("SCRIPT LOAD 'return 1'");
    worker.send("BLPOP jobs 0");
    client.check(&[
        ("DOUBLE WAIT BLOCKED 1 60000", "1"),
        ("XGROUP CREATE stream group $ MKSTREAM", "OK"),
        ("WATCH stream", "OK"),
        ("DOUBLE CLOCK ADVANCE 200", "OK"),
        ("DOUBLE RESTORE before", "OK"),
        ("PTTL lock", "300"),
        ("EXISTS stream", "0"),
        (&format!("SCRIPT EXISTS {digest}"), "[0]"),
        ("MULTI", "OK"),
        ("EXEC", "(nil)"),
        ("DOUBLE CLOCK ADVANCE 300", "OK"),
        ("DOUBLE RESTORE before", "OK"),
        ("KEYS *", "[\"jobs\"]"),
    ]);
    assert_eq!(worker.reply(), "[\"jobs\", \"job\"]");
}

#[test]
fn after_a_reset_or_a_restart_the_same_commands_give_the_same_bytes() {
    let play = |client: &mut Client| {
        [
            "SADD set a b c d e f g h i j k",
            "SPOP set 4",
            "XADD stream * a 1",
            "TIME",
            "EVAL 'return math.random(1000000)' 0",
            "CONFIG GET timeout",
            "FUNCTION LIST",
            "CONFIG SET timeout 99",
            "DOUBLE CLOCK ADVANCE 5000",
            "DOUBLE FAULT ADD ERROR BROKEN",
        ]
        .map(|line| client.call(line))
    };
    let ((server, mut client, mut leftover), (_other, mut fresh, _)) =
        (start_frozen_server(), start_frozen_server());
    leftover.send("BLPOP jobs 0");
    assert!(server.wait_blocked(1, IO_TIMEOUT).unwrap());
    let first = play(&mut client);
    server.reset().unwrap();
    assert!(leftover.reply().starts_with("(error) UNBLOCKED"));
    assert_eq!(play(&mut client), first);
    assert_eq!(play(&mut fresh), first);
}

#[test]
fn controls_need_the_password() {
    let server = Server::builder().set("requirepass", "secret").unwrap().start().unwrap();
    Client::of(&server).check(&[
        ("DOUBLE RESET", "(error) NOAUTH Authentication required."),
        ("AUTH secret", "OK"),
        ("DOUBLE RESET", "OK"),
    ]);
    Client::of(&server).check(&[("PING", "(error) NOAUTH Authentication required.")]);
}

#[test]
fn every_malformed_control_is_shown_its_form() {
    let (_server, mut client, _) = start_frozen_server();
    let help = client.call("DOUBLE HELP");
    let malformed = "CLOCK; CLOCK STOP; CLOCK ADVANCE; CLOCK ADVANCE -1; CLOCK SET 1.5; CLOCK FREEZE 1; FAULT; FAULT ADD; \
        FAULT ADD ERROR; FAULT ADD ERROR ''; FAULT ADD DELAY soon; FAULT ADD HOLD KEY; FAULT ADD HOLD TIMES 0; \
        FAULT ADD HOLD COMMAND sett; FAULT ADD HOLD KEY a KEY b; FAULT DEL; FAULT DEL x; FAULT LIST 1; RELEASE; \
        RELEASE x; WAIT; WAIT IDLE 1 1; WAIT HELD 1; WAIT HELD -1 1; OUTAGE; OUTAGE x; SAVE; RESTORE a b; RESET 1; \
        JOURNAL; JOURNAL OPEN; HELP ME";
    for args in malformed.split("; ") {
        let (reply, subcommand) = (client.call(&format!("DOUBLE {args}")), args.split(' ').next().unwrap());
        let (_, form) = reply.split_once("usage: ").expect(&reply);
        assert!(form.starts_with(&format!("DOUBLE {subcommand}")) && help.contains(form), "{args}: {reply}");
    }
    for line in ["DOUBLE", "DOUBLE NONSENSE"] {
        assert!(client.call(line).starts_with("(error) ERR usage: DOUBLE CLOCK | FAULT"));
    }
}

#[test]
fn a_resumed_endless_script_makes_others_busy_and_can_be_killed_or_shut_down() {
    for action in ["HOLD", "DELAY 1"] {
        let (server, mut first, mut second) = start_frozen_server();
        second.check(&[("CONFIG SET busy-reply-threshold 1", "OK")]);
        for script in
            ["while true do end", "redis.call('SET', 'k', 1) repeat until redis.call('SCAN', 0)[1] == 0"]
        {
            let rule = second.call(&format!("DOUBLE FAULT ADD {action} COMMAND EVAL TIMES 1"));
            first.send(&format!("EVAL \"{script}\" 0")).send("PING");
            if action == "HOLD" {
                second.check(&[("DOUBLE WAIT HELD 1 60000", "1"), (&format!("DOUBLE RELEASE {rule}"), "1")]);
            }
            wait_until(|| second.call("PING").contains("BUSY"));
            if second.call("SCRIPT KILL") == "OK" {
                assert!(first.reply().contains("Script killed by user"));
                assert_eq!(first.reply(), "PONG");
            }
        }
        server.stop();
        server.wait();
    }
}

#[test]
fn a_released_script_runs_before_the_next_pipelined_command() {
    let (_server, mut first, mut second) = start_frozen_server();
    second.check(&[("DOUBLE FAULT ADD HOLD COMMAND EVAL", "1")]);
    first.send("EVAL \"return redis.call('INCR', 'n')\" 0");
    second.check(&[("DOUBLE WAIT HELD 1 60000", "1")]);
    second.write(b"DOUBLE RELEASE 1\r\nGET n\r\n");
    assert_eq!([second.reply(), second.reply(), first.reply()], ["1", "\"1\"", "1"]);
}

#[test]
fn nothing_sent_before_a_reset_runs_after_it() {
    let (server, mut blocked, mut control) = start_frozen_server();
    let (mut transaction, mut unfinished) = (Client::of(&server), Client::of(&server));
    blocked.write(b"BLPOP q 0\r\nSET pipelined 1\r\nMULTI\r\nSET queued 1\r\nEXEC\r\n");
    transaction.check(&[("MULTI", "OK"), ("SET open 1", "QUEUED")]);
    unfinished.write(b"SET unfinished");
    control.check(&[("DOUBLE WAIT BLOCKED 1 60000", "1"), ("DOUBLE RESET", "OK")]);
    for expected in ["UNBLOCKED", "before DOUBLE RESET", "OK", "before DOUBLE RESET", "EXECABORT"] {
        let reply = blocked.reply();
        assert!(reply.contains(expected), "{reply}");
    }
    assert!(transaction.call("EXEC").contains("EXECABORT"));
    unfinished.write(b" 1\r\n");
    assert!(unfinished.reply().contains("before DOUBLE RESET"));
    control.check(&[("DBSIZE", "0")]);
    for client in [&mut blocked, &mut transaction, &mut unfinished] {
        client.check(&[("SET later 1", "OK")]);
    }
}

#[test]
fn a_rule_for_a_category_matches_the_writes_of_scripts_too() {
    let (server, mut first, _) = start_frozen_server();
    server.add_fault(Fault::error("OOM full").command("@write").times(3)).unwrap();
    first.check(&[
        ("EVAL \"return redis.call('GET', 'k')\" 0", "(nil)"),
        ("EVAL \"return redis.pcall('SET', 'k', 1)\" 0", "(error) OOM full"),
        ("LPUSH l a", "(error) OOM full"),
        ("MULTI", "OK"),
        ("DEL k", "QUEUED"),
        ("EXEC", "(error) EXECABORT Transaction discarded because of: OOM full"),
        ("SET k 1", "OK"),
        ("DOUBLE FAULT ADD DROP-REPLY COMMAND @write TIMES 1", "2"),
    ]);
    assert_eq!(first.send("DOUBLE FAULT LIST").value().unwrap().as_array().unwrap().len(), 2);
    first.check(&[("EVAL \"return redis.call('INCR', 'k')\" 0", "closed")]);
    assert_eq!(server.command(["GET", "k"]).unwrap().as_int(), Some(2));
}

#[test]
fn passwords_stay_out_of_the_journal_and_monitor() {
    let (server, mut first, mut monitor) = start_frozen_server();
    monitor.check(&[("MONITOR", "OK")]);
    server.start_journal().unwrap();
    for request in [
        "CONFIG SET timeout 0 masterauth s3cret tls-key-file-pass s3cret",
        "CONFIG GET master*",
        "ACL SETUSER u >s3cret s3cret",
        "MIGRATE host 1 k 0 1 AUTH2 u s3cret",
        "AUTH a b s3cret",
        "MULTI",
        "AUTH s3cret",
        "CONFIG GET masterauth",
        "EXEC",
        "ECHO end",
    ] {
        first.call(request);
    }
    let mut lines: Vec<_> =
        std::iter::repeat_with(|| monitor.reply()).take_while(|line| !line.contains("end")).collect();
    for entry in server.journal().unwrap().entries {
        lines.push(format!("{} {:?}", entry.command.join(&b' ').escape_ascii(), entry.reply));
    }
    assert!(lines.len() > 10 && lines.iter().all(|line| !line.contains("s3cret")), "{lines:#?}");
}

#[test]
fn activity_and_a_retained_journal_outlast_reset_and_shutdown() {
    let server = Server::builder().retain_journal(true).start().unwrap();
    let mut client = Client::of(&server);
    for request in ["VADD k", "EVAL \"return redis.call('vadd')\" 0", "json.get k", "NOPE", "DOUBLE RESET"] {
        client.call(request);
    }
    client.check(&[
        ("DOUBLE JOURNAL START", "OK"),
        ("GET a", "(nil)"),
        ("DOUBLE JOURNAL STOP", "OK"),
        ("GET b", "(nil)"),
    ]);
    assert_eq!(server.journal().unwrap().entries.len(), 1);
    client.check(&[("SHUTDOWN", "closed")]);
    let activity = server.get_activity();
    assert_eq!(activity.connection_count, 1);
    assert_eq!(activity.unimplemented_commands, [("JSON.GET".into(), 1), ("VADD".into(), 2)].into());
    let names: Vec<_> = server
        .read_journal_tail(4)
        .unwrap()
        .entries
        .into_iter()
        .map(|entry| entry.command.concat())
        .collect();
    assert_eq!(names, [&b"NOPE"[..], b"GETa", b"GETb", b"SHUTDOWN"]);
}
