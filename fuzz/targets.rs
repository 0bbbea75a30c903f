//! What must hold for any input to each parser. The fuzzer and tests/fuzz_inputs.rs both run these.

use redouble_hunt::backend::{Dialect, ProtocolOptions, create_protocol};
use redouble_server::{Engine, Outcome, Peer, RequestParser, Server, Value};
use redouble_sim::report::Trace;

pub type Target = fn(&[u8]);

pub const ALL: &[(&str, Target)] = &[
    ("request", run_requests),
    ("config", |input| drop(Server::builder().config_file(input))),
    ("cjson", |input| run_script("return cjson.encode(cjson.decode(ARGV[1] .. ARGV[2]))", input)),
    ("cmsgpack", |input| run_script("return cmsgpack.pack(cmsgpack.unpack(ARGV[1] .. ARGV[2]))", input)),
    ("struct", |input| run_script(STRUCT, input)),
    ("dump", restore_payload),
    ("trace", render_trace),
    ("mysql", |input| run_gate(Dialect::MySql, input)),
    ("postgres", |input| run_gate(Dialect::Postgres, input)),
    // Detection reaches the HTTP codec and the fallback for unknown protocols.
    ("http", |input| run_gate(Dialect::Unknown, input)),
];

const STRUCT: &str = "local format = ARGV[1] pcall(struct.size, format) pcall(struct.pack, format, 1, ARGV[2], -1) \
    return struct.pack(format, struct.unpack(format, ARGV[2]))";

/// The output must be whole replies, and none may report a panic.
fn check_output(mut output: &[u8]) {
    while !output.is_empty() {
        let (reply, len) = Value::decode(output).expect("the output is RESP");
        assert!(!matches!(reply, Value::Error(text) if text.starts_with("ERR redouble has a bug")));
        output = &output[len..];
    }
}

/// The requests are run too, so this reaches every command's own parsing.
fn run_requests(mut input: &[u8]) {
    let (mut parser, mut engine) = (RequestParser::default(), Engine::new(1));
    let mut client = engine.connect(Peer::default());
    engine.execute(client, &[b"CONFIG", b"SET", b"proto-max-bulk-len", b"1mb"]);
    while let Ok(Some(len)) = parser.parse(input) {
        let outcome = parser.with_args(input, |args| engine.execute(client, args));
        check_output(&std::mem::take(engine.output(client)));
        if outcome != Outcome::Ready {
            client = engine.connect(Peer::default());
        }
        engine.set_time(engine.now() + 400);
        input = &input[len..];
    }
}

/// Runs a script with the input's first line and the rest as its two arguments.
fn run_script(source: &str, input: &[u8]) {
    let (first, rest) = input.split_at(input.iter().position(|&byte| byte == b'\n').unwrap_or(input.len()));
    let mut engine = Engine::new(1);
    let client = engine.connect(Peer::default());
    engine.execute(client, &[b"EVAL", source.as_bytes(), b"0", first, rest]);
    check_output(engine.output(client));
}

/// The input is a DUMP payload without its version and checksum. A value that is accepted must be usable.
fn restore_payload(input: &[u8]) {
    let mut payload = [input, &[14, 0]].concat();
    payload.extend(crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&payload).to_le_bytes());
    let mut engine = Engine::new(1);
    let client = engine.connect(Peer::default());
    engine.execute(client, &[b"RESTORE", b"k", b"0", &payload]);
    for request in [
        "DUMP k",
        "SORT k ALPHA",
        "HGETALL k",
        "XINFO STREAM k FULL",
        "XREADGROUP GROUP g c CLAIM 1 STREAMS k >",
        "XADD k MAXLEN 1 ACKED * f v",
        "PFCOUNT k",
        "PFADD k a",
        "GEOSEARCH k FROMMEMBER a BYRADIUS 9 km",
    ] {
        engine.execute(client, &request.split(' ').map(str::as_bytes).collect::<Vec<_>>());
    }
    engine.set_time(1 << 47);
    check_output(engine.output(client));
}

fn render_trace(input: &[u8]) {
    if let Ok(trace) = Trace::parse(input) {
        let page = redouble_sim::report::render_timeline(&trace.story);
        assert!(!page.contains("<script") && !trace.story.to_string().contains('\x1b'));
    }
}

/// The input is a sequence of records: an event letter, a length byte, and that many bytes.
fn run_gate(dialect: Dialect, mut input: &[u8]) {
    let mut protocol = create_protocol(dialect, &ProtocolOptions::default());
    while let [event, length, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(usize::from(*length)));
        let was_request_held = protocol.get_held_request().is_some();
        let was_response_held = protocol.get_held_response().is_some();
        match event {
            b'C' => drop(protocol.receive_from_client(bytes)),
            b'S' => drop(protocol.receive_from_server(bytes)),
            b'I' => protocol.handle_client_idle(),
            b'Q' => protocol.release_request(1000),
            b'R' => protocol.release_response(),
            b'X' => protocol.handle_server_close(),
            _ => protocol = protocol.try_clone().expect("there is no TLS"),
        }
        assert!(protocol.take_server_output().is_empty() || !was_request_held || *event == b'Q');
        assert!(protocol.take_client_output().is_empty() || !was_response_held || *event == b'R');
    }
}
