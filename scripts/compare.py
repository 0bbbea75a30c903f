#!/usr/bin/env python3
"""Measure redouble beside Redis: start-up, memory, and the CPU time of each command family. Linux only.

    scripts/with-tools scripts/compare.py [start] [memory] [families] [hazards] [--only TEXT]

Every ratio is Redis's cost over redouble's, so above 1 means that redouble is better.
"""

import argparse
import os
import random
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = {
    "redouble": [os.environ.get("REDOUBLE", str(ROOT / "target/release/redouble")), "serve"],
    "redis": ["redis-server"],
}
MILLION = 1_000_000
THROUGH_LUA = "return redis.call(unpack(ARGV))"
BULLMQ_SIZED = "".join(f"local function step{n}(a) return a + {n} end --{'x' * 200}\n" for n in range(150))

# A family's setup runs once for each i. In commands, {i} is a random member and {n} the size.
FAMILIES = {
    "SET key:{i} {i}": "GET key:{i}; SET key:{i} 1; INCR key:{i}; MGET key:{i} key:1 key:2; APPEND key:{i} 1; "
    "EXPIRE key:{i} 9999; TTL key:{i}; INCRBYFLOAT float 0.1; SCAN 0 COUNT 100; RANDOMKEY; KEYS key:1",
    "SETBIT bits 1{i} 1": "GETBIT bits {i}; BITFIELD bits INCRBY u8 {i} 1; BITCOUNT bits; BITPOS bits 1 {i}; "
    "BITOP XOR result bits bits; GETRANGE bits 0 -1",
    "RPUSH list {i}": "LINDEX list {i}; LSET list {i} {i}; LMOVE list list LEFT RIGHT; LRANGE list 0 99; "
    "LPOS list {i}; LREM list 1 absent; LRANGE list 0 -1; SORT list LIMIT 0 10; COPY list copy REPLACE",
    "HSET hash f{i} {i}": "HGET hash f{i}; HSET hash f{i} 1; HINCRBY hash f{i} 1; HSCAN hash 0; HGETALL hash; "
    "HRANDFIELD hash 5; HEXPIRE hash 9999 FIELDS 1 f{i}",
    "SADD set m{i}": "SISMEMBER set m{i}; SADD set m{i}; SRANDMEMBER set 5; SMEMBERS set; "
    "SINTERCARD 2 set set; SINTERCARD 2 set other; SUNIONSTORE result set other; SDIFF set other",
    "ZADD zset {i} m{i}": "ZSCORE zset m{i}; ZRANK zset m{i}; ZINCRBY zset 1.5 m{i}; ZCOUNT zset 0 {i}; "
    "ZRANGEBYSCORE zset {i} +inf LIMIT 0 10 WITHSCORES; ZRANGE zset 0 -1; ZUNIONSTORE result 2 zset zset",
    "XADD stream {i}-1 job {i}": "XRANGE stream {i} + COUNT 10; XREVRANGE stream {i} - COUNT 1; "
    "XPENDING stream group; XPENDING stream group {i} + 10; XCLAIM stream group other 0 {i}-1; "
    "XAUTOCLAIM stream group me 0 {i} COUNT 10; XINFO STREAM stream; XADD stream MAXLEN ~ {n} * job 1",
}


def encode_command(*args: str) -> bytes:
    return (f"*{len(args)}\r\n" + "".join(f"${len(arg)}\r\n{arg}\r\n" for arg in args)).encode()


class Server:
    def __init__(self, program: list[str], directory: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.path = f"{directory}/socket"
        flags = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", "", "--unixsocket", self.path]
        flags += ["--maxclients", "11000"]
        started = time.perf_counter()
        self.process = subprocess.Popen([*program, *flags], stdout=subprocess.DEVNULL)
        while True:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", self.port)) == 0:
                    client.sendall(encode_command("PING"))
                    client.recv(7)
                    break
            time.sleep(0.00005)
        self.start_seconds = time.perf_counter() - started

    def connect(self, unix: bool = False) -> socket.socket:
        client = socket.socket(socket.AF_UNIX if unix else socket.AF_INET)
        client.connect(self.path if unix else ("127.0.0.1", self.port))
        return client

    def get_cpu_seconds(self) -> float:
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def get_resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def send_pipeline(self, requests: bytes, unix: bool = False, read_after: float = 0) -> float:
        """Pipeline the requests, and return the CPU time that they took."""
        with self.connect(unix) as client:
            before, tail = self.get_cpu_seconds(), b""
            threading.Thread(
                target=client.sendall, args=[requests + encode_command("ECHO", "the-end")]
            ).start()
            time.sleep(read_after)
            while not tail.endswith(b"the-end\r\n"):
                received = client.recv(1 << 20)
                assert received and b"\n-ERR" not in b"\n" + received[:200], received[:200]
                tail = tail[-9:] + received[-9:]
            return self.get_cpu_seconds() - before


@contextmanager
def start_server(program: list[str]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as directory:
        server = Server(program, directory)
        with server.process:
            try:
                yield server
            finally:
                server.process.kill()


def encode_requests(
    template: str, numbers: Iterable[int], size: int = 0, prefix: tuple[str, ...] = ()
) -> bytes:
    return b"".join(encode_command(*prefix, *template.format(i=i, n=size).split()) for i in numbers)


def print_row(name: str, redouble_value: float, peer_value: float, unit: str) -> None:
    print(
        f"{name:<72} {redouble_value:>11.2f} {peer_value:>11.2f} {unit:<3} {peer_value / redouble_value:>7.2f}",
        flush=True,
    )


def compare_servers(name: str, unit: str, measure: Callable[[Server], float], rounds: int = 1) -> None:
    samples: list[list[float]] = [[], []]
    for _ in range(rounds):
        for program_samples, program in zip(samples, PROGRAMS.values(), strict=True):
            with start_server(program) as server:
                program_samples.append(measure(server))
    print_row(name, statistics.median(samples[0]), statistics.median(samples[1]), unit)


def measure_startup(_: str) -> None:
    compare_servers("start to first PONG", "ms", lambda server: server.start_seconds * 1000, rounds=151)


def measure_memory(_: str) -> None:
    for template in ["", "SET key:{i} value:{i}", "RPUSH list job:{i}", "XADD stream * payload job:{i}"]:
        load = encode_requests(template, range(MILLION if template else 0))

        def measure(server: Server, load: bytes = load) -> float:
            server.send_pipeline(load)
            time.sleep(2)
            return server.get_resident_bytes() / 2**20

        compare_servers(f"resident: {template or 'idle'}", "MB", measure)


def time_command(servers: list[Server], command: str, size: int, route: str) -> None:
    prefix = ("EVAL", THROUGH_LUA, "0") if route == "lua" else ()
    hello = encode_command("HELLO", "3") if route == "resp3" else b""
    # The batch grows until Redis spends a measurable time on it.
    for count in (2, 20, 200, 2000, 20_000):
        batch = hello + encode_requests(command, random.choices(range(size), k=count), size, prefix)
        redouble_value, peer_value = (server.send_pipeline(batch, unix=route == "unix") for server in servers)
        if max(redouble_value, peer_value) > 0.03:
            break
    print_row(f"{command} [{size:,} {route}]", redouble_value / count * 1e6, peer_value / count * 1e6, "us")


def measure_families(only: str) -> None:
    for setup, commands in FAMILIES.items():
        selected = [command for command in commands.split("; ") if only in command]
        for size in (10, 10_000, MILLION) if selected else ():
            load = encode_requests(setup, range(size))
            if setup.startswith("SADD"):
                load += encode_requests("SADD other m{i}", random.sample(range(2 * size), size))
            if setup.startswith("XADD"):
                load += encode_requests("XGROUP CREATE stream group 0", [0])
                load += encode_requests(
                    "XREADGROUP GROUP group me COUNT 1000 STREAMS stream >", range(size // 1000 + 1)
                )
            with ExitStack() as stack:
                servers = [stack.enter_context(start_server(program)) for program in PROGRAMS.values()]
                redouble_value, peer_value = (server.send_pipeline(load) / size * 1e6 for server in servers)
                if size > 10:
                    print_row(f"{setup} [filling {size:,}]", redouble_value, peer_value, "us")
                for route in ("tcp", "resp3", "unix", "lua") if size == 10_000 else ("tcp",):
                    for command in selected:
                        time_command(servers, command, size, route)


def serve_blocked(server: Server) -> float:
    with ExitStack() as stack:
        before = server.get_cpu_seconds()
        clients = [stack.enter_context(server.connect(unix=False)) for _ in range(10_000)]
        for client in clients:
            client.sendall(encode_command("BLPOP", "jobs", "0"))
        server.send_pipeline(encode_requests("RPUSH jobs {i}", range(len(clients))))
        for client in clients:
            client.recv(100)
        return (server.get_cpu_seconds() - before) * 1000


def expire_keys(server: Server) -> float:
    before = server.get_cpu_seconds()
    server.send_pipeline(encode_requests("SET key:{i} 1 PX 1500", range(300_000)))
    with server.connect() as client:
        while client.send(encode_command("DBSIZE")) and client.recv(100) != b":0\r\n":
            time.sleep(0.1)
    return (server.get_cpu_seconds() - before) * 1000


def run_large_script(server: Server) -> float:
    return server.send_pipeline(encode_command("EVAL", BULLMQ_SIZED + "return step1(1)", "0") * 2000) * 1000


def read_late(command: str, server: Server) -> float:
    server.send_pipeline(encode_command("SET", "large", "x" * 250_000))
    return server.send_pipeline(encode_requests(command, range(400)), read_after=0.3) * 1000


def scan_small_keyspace(server: Server) -> float:
    server.send_pipeline(encode_requests("SET key:{i} 1", range(2000)))
    return server.send_pipeline(encode_requests("SCAN 0", range(20_000))) * 1000


def measure_hazards(_: str) -> None:
    compare_servers("10,000 clients connect, block and are served", "ms", serve_blocked)
    compare_servers("300,000 keys are set and expire", "ms", expire_keys)
    compare_servers("2,000 EVALs of a 37 kB script", "ms", run_large_script)
    compare_servers("20,000 SCAN steps among 2,000 keys", "ms", scan_small_keyspace)
    for command in ["GET large", "GETRANGE large 0 -1"]:
        compare_servers(
            f"100 MB of replies are read late: {command}", "ms", partial(read_late, command), rounds=15
        )
    with start_server(PROGRAMS["redouble"]) as server:
        server.send_pipeline(
            encode_requests("SET key:{i} 1", range(MILLION))
            + encode_requests("HSET hash f{i} 1", range(MILLION))
        )
        for command in ["DOUBLE SAVE name", "SET key:1 2", "HSET hash f1 2", "DOUBLE RESTORE name"]:
            seconds = server.send_pipeline(encode_command(*command.split()))
            print(f"{command} [a million keys and fields]: {seconds * 1000:.2f} ms")


def main() -> None:
    parts = {
        "start": measure_startup,
        "memory": measure_memory,
        "families": measure_families,
        "hazards": measure_hazards,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--only", default="", help="time only the commands that contain this text")
    args = parser.parse_args()
    random.seed(1)
    print(f"{'':<72} {'redouble':>11} {'redis':>11} {'ratio':>11}")
    for name in args.parts or parts:
        parts[name](args.only)


if __name__ == "__main__":
    main()
