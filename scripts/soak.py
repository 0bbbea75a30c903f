#!/usr/bin/env python3
"""Run a mixed load with faults on, then check that memory stayed flat and that every job was done once.

Usage: redouble run -- scripts/with-tools scripts/soak.py [SECONDS]
"""

import itertools
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

# Both scripts do nothing when a lost reply makes their client send them again.
ADD = """
if tonumber(redis.call('GET', 'added') or 0) >= tonumber(ARGV[1]) then return end
redis.call('SET', 'added', ARGV[1])
redis.call('XADD', 'jobs', '*', 'number', ARGV[1])
"""
FINISH = """
if redis.call('XACK', 'jobs', 'workers', ARGV[1]) == 0 then return end
redis.call('XDEL', 'jobs', ARGV[1])
redis.call('HINCRBY', 'done', 'count', 1)
redis.call('HINCRBY', 'done', 'sum', ARGV[2])
"""
FAULTS = [["DROP-REPLY"], ["DROP-REQUEST"], ["DELAY", "20"], ["ERROR", "LOADING staged"], ["HOLD"]]

producing, working = threading.Event(), threading.Event()


def connect() -> Any:
    return redis.Redis.from_url(os.environ["REDIS_URL"], retry=Retry(NoBackoff(), 0), protocol=2)


def call_with_retry(action: Callable[..., Any], *args: Any) -> Any:
    while True:
        try:
            return action(*args)
        except redis.ConnectionError:
            time.sleep(0.005)


def produce_jobs() -> None:
    client = connect()
    for number in itertools.takewhile(lambda _: producing.is_set(), itertools.count(1)):
        call_with_retry(client.eval, ADD, 0, number)
        time.sleep(0.002)


def process_batch(client: Any, name: str) -> None:
    entries = client.xautoclaim("jobs", "workers", name, 500, count=10)[1]
    for _, new_entries in client.xreadgroup("workers", name, {"jobs": ">"}, count=10, block=100):
        entries += new_entries
    for entry, fields in entries:
        batch = client.pipeline().set(b"lock:" + entry, "x" * 200, nx=True, px=300).publish("news", entry)
        batch.zadd("recent", {entry: time.time()}).zremrangebyrank("recent", 0, -1000)
        batch.lpush("log", entry).ltrim("log", 0, 999).eval(FINISH, 0, entry, fields[b"number"]).execute()


def run_worker(name: str) -> None:
    client = connect()
    while working.is_set():
        try:
            process_batch(client, name)
        except redis.RedisError:
            time.sleep(0.005)


def main() -> None:
    seconds, control = float(sys.argv[1]) if sys.argv[1:] else 600, connect()
    control.xgroup_create("jobs", "workers", mkstream=True)
    producing.set()
    working.set()
    producer = threading.Thread(target=produce_jobs, daemon=True)
    for thread in [
        producer,
        *(threading.Thread(target=run_worker, args=[f"w{n}"], daemon=True) for n in range(4)),
    ]:
        thread.start()
    deadline, memory, fault_count = time.monotonic() + seconds, [], 0
    while time.monotonic() < deadline:
        memory.append(control.info("memory")["used_memory_rss"] / 2**20)
        control.execute_command("DOUBLE", "FAULT", "ADD", *random.choice(FAULTS), "SKIP", 20, "TIMES", 3)
        if random.random() < 0.02:
            control.execute_command("DOUBLE", "OUTAGE", 50)
            control.execute_command("DOUBLE", "SAVE", "latest")
        time.sleep(0.2)
        fault_count += control.execute_command("DOUBLE", "FAULT", "LIST")[0][-1]
        control.execute_command("DOUBLE", "FAULT", "CLEAR")
    producing.clear()
    producer.join()
    while control.xlen("jobs"):
        time.sleep(0.1)
    added, (count, total) = int(control.get("added")), map(int, control.hmget("done", "count", "sum"))
    early, late = max(memory[: len(memory) // 4]), max(memory[-len(memory) // 4 :])
    print(f"{added} jobs added, {count} done, {fault_count} faults; {early:.1f} MB early, {late:.1f} MB late")
    sys.exit(0 if (count, total) == (added, added * (added + 1) // 2) and late < early + 2 else 1)


if __name__ == "__main__":
    main()
