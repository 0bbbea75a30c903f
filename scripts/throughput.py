#!/usr/bin/env python3
"""Measure queue workers' commands per second of server CPU time, beside Redis and other peers. Linux only.

Usage: scripts/with-tools scripts/throughput.py [--depth N] [--rounds N] [PEER-PROGRAM...]
"""

import argparse
import statistics
import subprocess
from contextlib import ExitStack

from compare import PROGRAMS, Server, encode_requests, start_server

UNLOCK = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0"
RANDOM_INTEGER = "__rand_int__"
JOB = f'{{"order":"{RANDOM_INTEGER}","user":7,"amount":60000,"attempts":0}}'

# Each finds the data that the ones before it left.
COMMANDS = [
    ["SET", f"lock:{RANDOM_INTEGER}", "token", "NX", "PX", "600000"],
    ["GET", f"lock:{RANDOM_INTEGER}"],
    ["EVAL", UNLOCK, "1", f"lock:{RANDOM_INTEGER}", "token"],
    ["LPUSH", "waiting", JOB],
    ["BLMOVE", "waiting", "active", "RIGHT", "LEFT", "1"],
    ["BRPOP", "active", "1"],
    ["XADD", "stream", "*", "job", JOB],
    ["XREADGROUP", "GROUP", "workers", "me", "COUNT", "1", "STREAMS", "stream", ">"],
    ["ZADD", "delayed", RANDOM_INTEGER, f"job:{RANDOM_INTEGER}"],
    ["HSET", f"job:{RANDOM_INTEGER}", "state", "active"],
]


def measure_rate(server: Server, command: list[str], depth: int) -> float:
    count = 50 * depth * max(400 // depth, 50)
    flags = f"-p {server.port} -c 50 -r 100000 -P {depth} -n {count}".split()
    before = server.get_cpu_seconds()
    subprocess.run(["redis-benchmark", *flags, *command], check=True, stdout=subprocess.DEVNULL)
    return count / (server.get_cpu_seconds() - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", default=["redis-server"])
    parser.add_argument("--depth", type=int, default=64, help="commands in each pipeline")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    programs = [PROGRAMS["redouble"], *([peer] for peer in args.peers)]
    samples: list[list[list[float]]] = [[[] for _ in programs] for _ in COMMANDS]
    with ExitStack() as stack:
        servers = [stack.enter_context(start_server(program)) for program in programs]
        reset = encode_requests("FLUSHALL", [0]) + encode_requests(
            "XGROUP CREATE stream workers $ MKSTREAM", [0]
        )
        for _ in range(args.rounds):
            for server in servers:
                server.send_pipeline(reset)
            for command, row in zip(COMMANDS, samples, strict=True):
                for server, rates in zip(servers, row, strict=True):
                    rates.append(measure_rate(server, command, args.depth))
    ratios = []
    print("command", "redouble", *args.peers, "ratio", sep="\t")
    for command, row in zip(COMMANDS, samples, strict=True):
        redouble_value, *peer_values = map(statistics.median, row)
        ratios.append(redouble_value / max(peer_values))
        print(
            command[0],
            *(f"{median:,.0f}" for median in [redouble_value, *peer_values]),
            f"{ratios[-1]:.2f}",
            sep="\t",
        )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
