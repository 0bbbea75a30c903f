//! The request parser, the engine and the embedded handle.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use redouble_server::{Engine, Peer, RequestParser, Server};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RELEASE: &str = "if redis.call('get',KEYS[1])==ARGV[1] then return redis.call('del',KEYS[1]) end";

/// Each leaves the engine as it found it.
const ROUNDS: &[(&str, &[&[&str]])] = &[
    ("get", &[&["GET", "key"]]),
    ("lock", &[&["SET", "lock", "token", "NX", "PX", "5000"], &["EVAL", RELEASE, "1", "lock", "token"]]),
    ("list", &[&["LPUSH", "jobs", "a job"], &["BRPOP", "jobs", "1"]]),
    ("hash", &[&["HSET", "job", "state", "active"], &["HDEL", "job", "state"]]),
    ("sorted-set", &[&["ZADD", "delayed", "17", "job"], &["ZPOPMIN", "delayed"]]),
    ("stream", &[&["XADD", "stream", "MAXLEN", "100", "*", "payload", "a job"]]),
];

fn benchmark_parser(criterion: &mut Criterion) {
    let request = b"*6\r\n$3\r\nSET\r\n$9\r\nlock:1234\r\n$16\r\n0123456789abcdef\r\n$2\r\nNX\r\n$2\r\nPX\r\n$4\r\n5000\r\n";
    let mut parser = RequestParser::default();
    criterion.bench_function("parser/set", |bencher| {
        bencher.iter(|| {
            (parser.parse(black_box(request)), parser.with_args(request, |args| black_box(args).len()))
        });
    });
}

fn benchmark_engine(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("engine");
    let mut engine = Engine::new(1);
    let client = engine.connect(Peer::default());
    for (name, round) in ROUNDS {
        let round: Vec<Vec<&[u8]>> =
            round.iter().map(|args| args.iter().map(|arg| arg.as_bytes()).collect()).collect();
        group.throughput(Throughput::Elements(round.len() as u64)).bench_function(*name, |bencher| {
            bencher.iter(|| {
                round.iter().for_each(|args| _ = engine.execute(client, args));
                engine.output(client).clear();
            });
        });
    }
    group
        .throughput(Throughput::Elements(1))
        .bench_function("clone", |bencher| bencher.iter(|| engine.clone()));
}

fn benchmark_handle(criterion: &mut Criterion) {
    criterion.bench_function("handle/start-and-stop", |bencher| bencher.iter(|| Server::start().unwrap()));
    let server = Server::start().unwrap();
    criterion.bench_function("handle/command", |bencher| {
        bencher.iter(|| server.command(["INCR", "count"]).unwrap())
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    [benchmark_parser, benchmark_engine, benchmark_handle].iter().for_each(|bench| bench(&mut criterion));
    criterion.final_summary();
}
