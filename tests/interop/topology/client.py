"""redis-py through Sentinel or Cluster. Usage: client.py sentinel|cluster"""

import os
import sys

import redis


def send_control(line):
    redis.Redis.from_url(os.environ["REDIS_URL"]).execute_command("DOUBLE", *line.split())


def increment_with_retry(client):
    """redis-py reports the change of master once, and asks the sentinels for the next command."""
    try:
        return client.incr("b")
    except redis.ConnectionError:
        return client.incr("b")


if sys.argv[1] == "sentinel":
    sentinel = redis.Sentinel([address.split(":") for address in os.environ["REDIS_SENTINELS"].split(",")])
    client = sentinel.master_for("mymaster")
    assert client.incr("b") == 1
    assert sentinel.slave_for("mymaster").get("b") == b"1"
    send_control("NODE FAILOVER 1")
    assert increment_with_retry(client) == 2
    send_control("NODE STOP 1")
    send_control("CLOCK ADVANCE 30000")
    assert increment_with_retry(client) == 3
else:
    client = redis.RedisCluster.from_url(os.environ["REDIS_URL"])
    assert client.pipeline().incr("a").incr("b").incr("c").execute() == [1, 1, 1]
    for expected, line in enumerate(["SLOT MIGRATE 3300 1", "SLOT FINISH 3300", "NODE FAILOVER 4"], 2):
        send_control(line)
        assert client.incr("b") == expected
    send_control("NODE STOP 4")
    send_control("CLOCK ADVANCE 15000")
    assert client.mget_nonatomic("a", "b", "c") == [b"1", b"4", b"1"]
print("passed")
