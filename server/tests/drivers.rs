//! The interfaces for searches: queries, the access log, command classes, fingerprints, interrupts and demotion.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use redouble_server::access::{AccessEvent, CommandAccess, DbKey, Inputs};
use redouble_server::*;

fn split_args(request: &str) -> Vec<&[u8]> {
    match request.strip_prefix("EVAL ") {
        Some(script) => vec![b"EVAL", script.as_bytes(), b"0"],
        None => request.split(' ').map(str::as_bytes).collect(),
    }
}

#[derive(Clone)]
struct Fixture {
    engine: Engine,
    clients: [ClientId; 3],
}

impl Fixture {
    fn new(requests: &[&str]) -> Self {
        Self::start_at(1_000_000, requests)
    }

    fn start_at(time_ms: u64, requests: &[&str]) -> Self {
        let mut engine = Engine::new(1);
        engine.set_time(time_ms);
        engine.enable_access_log();
        let clients = [(); 3].map(|()| engine.connect(Peer::default()));
        let mut fixture = Fixture { engine, clients };
        requests.iter().for_each(|request| drop(fixture.send(request)));
        fixture.engine.take_access_log();
        fixture
    }

    /// A prefix such as `1: ` selects a client other than the first.
    fn send(&mut self, request: &str) -> String {
        let (index, request) = match request.as_bytes() {
            [digit, b':', ..] => (usize::from(digit - b'0'), &request[3..]),
            _ => (0, request),
        };
        self.engine.execute(self.clients[index], &split_args(request));
        self.take_output(index)
    }

    fn take_output(&mut self, index: usize) -> String {
        String::from_utf8(std::mem::take(self.engine.output(self.clients[index]))).unwrap()
    }

    fn get_access(&mut self, request: &str) -> CommandAccess {
        self.engine.take_access_log();
        self.send(request);
        match self.engine.take_access_log().remove(0) {
            AccessEvent::Command(access) => access,
            other => panic!("{request}: {other:?}"),
        }
    }

    fn query(&mut self, request: &str) -> String {
        self.engine.query(0, &split_args(request)).to_string()
    }
}

fn format_keys(keys: &[DbKey]) -> String {
    keys.iter().map(|key| format!("{}/{}", key.db, key.key.escape_ascii())).collect::<Vec<_>>().join(" ")
}

const DATA: &[&str] = &[
    "SET s 1",
    "SET t 1 PX 500",
    "HSET h a 1 b 2",
    "SADD set a b",
    "SADD one a",
    "RPUSH l a",
    "ZADD z 1 a",
    "XADD x 1-1 f v",
    "XGROUP CREATE x g 0",
];

#[test]
fn a_query_bypasses_passwords_pauses_and_fault_rules_and_changes_nothing() {
    let mut fixture = Fixture::new(DATA);
    for request in ["DOUBLE FAULT ADD HOLD COMMAND get", "CONFIG SET requirepass secret", "CLIENT PAUSE 4000"]
    {
        fixture.send(request);
    }
    fixture.engine.take_access_log();
    fixture.engine.set_time(1_003_000);
    fixture.engine.take_access_log();
    let mut untouched = fixture.clone();
    assert_eq!(fixture.query("GET s"), "\"1\"");
    assert_eq!(fixture.query("SORT_RO z ALPHA"), "[\"a\"]");
    assert_eq!(fixture.query("XREAD BLOCK 0 STREAMS x $"), "(nil)");
    assert_eq!(fixture.query("EVAL math.random() redis.call('SRANDMEMBER', 'set') return 7"), "7");
    assert_eq!(fixture.query("EVAL redis.call('SELECT', 9) return redis.call('DBSIZE')"), "0");
    for request in
        ["DEL s", "TOUCH s", "FLUSHALL", "EVAL redis.call('DEL', 's')", "EVAL redis.call('TOUCH', 's')"]
    {
        assert!(fixture.query(request).starts_with("(error)"), "{request}");
    }
    assert_eq!(fixture.engine.take_access_log(), []);
    let [queried, expected] = [&mut fixture, &mut untouched].map(|fixture| {
        let fingerprint = fixture.engine.compute_fingerprint(Inputs::empty());
        fixture.engine.set_time(1_005_000);
        (fingerprint, fixture.send("INFO everything"))
    });
    assert_eq!(queried, expected);
}

#[test]
fn the_access_log_lists_read_written_and_changed_keys() {
    for (request, expected) in [
        ("GET missing", ["0/missing", "", ""]),
        ("SET s 1", ["0/s", "0/s", ""]),
        ("SET s 2", ["0/s", "0/s", "0/s"]),
        ("SET s 2 NX", ["0/s", "", ""]),
        ("SET t 1", ["0/t", "0/t", "0/t"]),
        ("HSET h a 1", ["0/h", "0/h", ""]),
        ("BLPOP missing l 0", ["0/l 0/missing", "0/l", "0/l"]),
        ("MOVE s 3", ["0/s 3/s", "0/s 3/s", "0/s 3/s"]),
        ("COPY missing c DB 3", ["0/c 0/missing 3/c", "", ""]),
        ("XREADGROUP GROUP g c STREAMS x >", ["0/x", "0/x", "0/x"]),
        ("XACK x g 1-1", ["0/x", "", ""]),
        ("EVAL redis.call('RPUSH', 'q', 1) redis.call('LPOP', 'q')", ["0/q", "0/q", ""]),
        ("EVAL redis.call('SELECT', 2) redis.call('INCR', 'n')", ["2/n", "2/n", "2/n"]),
    ] {
        let access = Fixture::new(DATA).get_access(request);
        let actual =
            [&access.read_keys, &access.written_keys, &access.changed_keys].map(|keys| format_keys(keys));
        assert_eq!(actual, expected, "{request}");
    }
    assert_eq!(format_keys(&Fixture::new(&["SET a 1"]).get_access("SWAPDB 0 1").changed_keys), "0/a 1/a");
    assert!(!Fixture::new(&[]).get_access("FLUSHALL").has_changed_data());
}

#[test]
fn exec_reads_its_watched_keys_and_lists_its_writes_and_deadlines() {
    let mut fixture =
        Fixture::new(&["WATCH w", "MULTI", "GET a", "SET b 1 EX 2", "HSETEX h PX 5 FIELDS 1 f v"]);
    let access = fixture.clone().get_access("EXEC");
    assert_eq!(format_keys(&access.read_keys), "0/a 0/b 0/h 0/w");
    let names: Vec<_> = access.write_commands.iter().map(|write| write.args[0].as_slice()).collect();
    assert_eq!(names, [&b"SET"[..], b"HSETEX"]);
    let deadlines: Vec<_> =
        access.deadlines.iter().map(|set| (set.field.is_some(), set.deadline_ms)).collect();
    assert_eq!(deadlines, [(false, 1_002_000), (true, 1_000_005)]);
    fixture.send("1: SET w 1");
    assert_eq!(format_keys(&fixture.get_access("EXEC").read_keys), "0/w");
}

#[test]
fn the_access_log_reports_inputs() {
    for (request, expected) in [
        ("SET s 1 EX 5", Inputs::empty()),
        ("SET s 1 EXAT 5", Inputs::TIME),
        ("PTTL s", Inputs::empty()),
        ("PTTL t", Inputs::TTL_VALUE),
        ("EXPIRE t 5 GT", Inputs::TTL_VALUE),
        ("HGETALL h", Inputs::ORDER),
        ("SPOP one", Inputs::empty()),
        ("SPOP set", Inputs::RANDOM | Inputs::ORDER),
        ("DBSIZE", Inputs::KEYSPACE),
        ("XADD x * f v", Inputs::TIME),
        ("XAUTOCLAIM x g c 10 0", Inputs::IDLE_TIME),
        ("XPENDING x g - + 1", Inputs::IDLE_TIME | Inputs::DELIVERY_COUNT),
        ("EVAL return os.clock() + math.random()", Inputs::TIME | Inputs::RANDOM),
        ("PUBLISH c m", Inputs::PUBSUB),
        ("CLIENT ID", Inputs::SERVER_STATE),
        ("CONFIG SET timeout 1", Inputs::UNKNOWN),
    ] {
        assert_eq!(Fixture::new(DATA).get_access(request).inputs, expected, "{request}");
    }
}

#[test]
fn listed_deadlines_fire_as_expiries_and_timeouts() {
    let mut fixture = Fixture::new(&["SET k v PX 30", "HSETEX h PX 10 FIELDS 1 f v", "BLPOP q 0.02"]);
    let deadlines = fixture.engine.list_deadlines();
    let times: Vec<_> = deadlines.iter().map(|deadline| deadline.due_ms - 1_000_000).collect();
    assert_eq!(times, [11, 21, 31]);
    for deadline in deadlines {
        fixture.engine.set_time(deadline.due_ms - 1);
        assert_eq!(fixture.engine.take_access_log(), []);
        fixture.engine.set_time(deadline.due_ms);
        let fired = match &fixture.engine.take_access_log()[..] {
            [AccessEvent::Timeout(client)] => DeadlineKind::Client(*client),
            [AccessEvent::Expiry(expiry)] if expiry.fields.is_empty() => {
                DeadlineKind::Key(expiry.key.clone())
            }
            [AccessEvent::Expiry(expiry)] => {
                DeadlineKind::Field(expiry.key.clone(), expiry.fields[0].clone())
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(fired, deadline.kind);
    }
}

#[test]
fn fingerprints_differ_for_states_that_behave_differently() {
    let histories: &[&[&str]] = &[
        &[],
        &["SET a 1"],
        &["SET a 2"],
        &["SET a 1 PX 5"],
        &["SET a 1 PX 6"],
        &["SELECT 1", "SET a 1", "SELECT 0"],
        &["RPUSH a 1 2"],
        &["RPUSH a 2 1"],
        &["RPUSH a 12"],
        &["HSET a f 1"],
        &["HSETEX a PX 5 FIELDS 1 f 1"],
        &["ZADD a 1 m"],
        &["ZADD a 2 m"],
        &["XADD a 1-1 f v", "XGROUP CREATE a g 0"],
        &["XADD a 1-1 f v", "XGROUP CREATE a g 0", "XREADGROUP GROUP g c STREAMS a >"],
        &["XADD a 1-1 f v", "XGROUP CREATE a g 0", "XREADGROUP GROUP g d STREAMS a >"],
        &["SELECT 1"],
        &["HELLO 3"],
        &["MULTI"],
        &["MULTI", "INCR a"],
        &["MULTI", "INCR"],
        &["WATCH a"],
        &["WATCH a", "1: SET a 1", "1: DEL a"],
        &["SUBSCRIBE c"],
        &["BLPOP q 0"],
        &["BLPOP q 0", "1: BLPOP q 0"],
        &["1: BLPOP q 0", "BLPOP q 0"],
        &["CLIENT PAUSE 10"],
        &["CONFIG SET min-replicas-to-write 1"],
        &["EVAL cjson.encode_number_precision(3)"],
    ];
    let mut seen = std::collections::BTreeMap::new();
    for history in histories {
        let fingerprint = Fixture::new(history).engine.compute_fingerprint(Inputs::all());
        assert_eq!(seen.insert(fingerprint, history), None, "{history:?}");
    }
}

#[test]
fn fingerprints_merge_states_only_when_the_differing_input_is_ignored() {
    let deliver = ["XADD a 1-1 f v", "XGROUP CREATE a g 0", "XREADGROUP GROUP g c STREAMS a >"];
    let deliver_then = |request| Fixture::new(&[&deliver[..], &[request]].concat());
    let timed = ["SET a 1 PX 9", "BLPOP q 1"];
    for (input, left, right) in [
        (Inputs::TIME, Fixture::start_at(5000, &timed), Fixture::start_at(9000, &timed)),
        (Inputs::ORDER, Fixture::new(&["MSET a 1 b 2"]), Fixture::new(&["MSET b 2 a 1"])),
        (Inputs::ORDER, Fixture::new(&["SADD s a b"]), Fixture::new(&["SADD s b a"])),
        (Inputs::RANDOM, Fixture::new(&[]), Fixture::new(&["RANDOMKEY"])),
        (Inputs::SCRIPT_CACHE, Fixture::new(&[]), Fixture::new(&["EVAL return 1"])),
        (Inputs::DELIVERY_COUNT, Fixture::new(&deliver), deliver_then("XCLAIM a g c 0 1-1")),
        (Inputs::IDLE_TIME, Fixture::new(&deliver), deliver_then("XCLAIM a g c 0 1-1 IDLE 5 JUSTID")),
    ] {
        let is_equal =
            |ignored| left.engine.compute_fingerprint(ignored) == right.engine.compute_fingerprint(ignored);
        assert!(is_equal(input) && !is_equal(!input), "{input:?}");
    }
}

#[test]
fn an_interrupt_aborts_a_script_that_catches_errors() {
    for script in [
        "EVAL while true do pcall(function() while true do end end) end",
        "EVAL while true do redis.pcall('INCR', 'n') end",
    ] {
        let (mut fixture, poll_count) = (Fixture::new(&[]), AtomicU32::new(0));
        fixture
            .engine
            .set_script_interrupt(Some(Arc::new(move || poll_count.fetch_add(1, Ordering::Relaxed) >= 3)));
        assert!(fixture.send(script).starts_with("-ERR Script killed"));
        assert_eq!(fixture.engine.take_script_abort(), Some(ScriptAbort::Interrupted));
        assert!(fixture.engine.query(0, &[b"GET", b"n"]).as_int().unwrap_or(0) <= 12);
    }
}

#[test]
fn os_clock_advances_deterministically() {
    let script = "EVAL local start, count = os.clock(), 0 while os.clock() < start + 2 do count = count + 1 end return count";
    let reply = Fixture::new(&[]).send(script);
    assert!(reply.starts_with(":19"), "{reply}");
    assert_eq!(Fixture::new(&[]).send(script), reply);
}

#[test]
fn a_demoted_master_refuses_writes_and_unblocks_its_clients() {
    let mut fixture = Fixture::new(&["SET a 1", "1: BLPOP q 0", "2: MULTI", "2: INCR a"]);
    fixture.engine.demote_to_replica();
    assert!(fixture.take_output(1).starts_with("-UNBLOCKED force unblock"));
    assert!(fixture.engine.is_closed(fixture.clients[1]));
    assert!(fixture.send("2: EXEC").starts_with("-EXECABORT Transaction discarded because of: READONLY"));
    assert!(fixture.send("INCR a").starts_with("-READONLY"));
    assert!(fixture.send("EVAL return redis.call('INCR', 'a')").starts_with("-READONLY"));
    assert_eq!(fixture.send("EVAL return redis.call('GET', 'a')"), "$1\r\n1\r\n");
    fixture.engine.promote_to_master();
    assert_eq!(fixture.send("INCR a"), ":2\r\n");
}

#[test]
fn commands_have_classes_key_indexes_and_secrets() {
    for (request, expected) in [
        ("GET k", CommandClass::Read),
        ("BLPOP k 0", CommandClass::Write),
        ("EVAL_RO s 0", CommandClass::Script),
        ("SCRIPT LOAD s", CommandClass::ScriptManagement),
        ("EXEC", CommandClass::Transaction(TransactionCommand::Exec)),
        ("PUNSUBSCRIBE", CommandClass::PubSub(PubSubCommand::Unsubscribe)),
        ("CLIENT SETINFO a b", CommandClass::Connection),
        ("INFO", CommandClass::Introspection),
        ("CLIENT KILL a", CommandClass::Admin),
        ("DOUBLE RESET", CommandClass::Control),
        ("VADD", CommandClass::Unimplemented),
    ] {
        assert_eq!(CommandInfo::of(&split_args(request)).unwrap().class(), expected, "{request}");
    }
    let args = split_args("XREAD COUNT 1 STREAMS a b 0 0");
    assert_eq!(CommandInfo::of(&args).unwrap().find_key_indexes(&args), [4, 5]);
    for (request, expected) in [
        ("AUTH user pw", &[1, 2][..]),
        ("HELLO 3 AUTH user pw SETNAME n", &[3, 4]),
        ("CONFIG SET timeout 1 masterauth pw requirepass pw", &[5, 7]),
        ("ACL SETUSER u on >pw", &[3, 4]),
        ("MIGRATE h 1 k 0 1 AUTH pw", &[7]),
        ("SET auth pw", &[]),
    ] {
        assert_eq!(find_secret_indexes(&split_args(request)), expected, "{request}");
    }
}
