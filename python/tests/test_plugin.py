import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redouble import ReplyError, Server


def connect(server, retries=0, **options):
    return redis.Redis.from_url(server.url, retry=Retry(NoBackoff(), retries), **options)


@pytest.mark.parametrize("repetition", range(6))
def test_each_test_gets_a_clean_server(redouble, repetition):
    client = redis.Redis.from_url(os.environ["REDIS_URL"])
    assert client.incr("visits") == 1
    redouble.fail("LOADING Redis is loading the dataset in memory")


def test_a_lock_expires_under_its_holder(redouble):
    redouble.freeze_clock()
    first, second = (connect(redouble).lock("stock", timeout=5) for _ in range(2))
    assert first.acquire(blocking=False)
    redouble.advance(5)
    assert second.acquire(blocking=False)
    with pytest.raises(redis.exceptions.LockNotOwnedError):
        first.release()
    assert second.owned()


def test_a_dropped_reply_makes_a_retrying_client_charge_twice(redouble):
    redouble.drop_reply(command="INCRBY", times=1)
    redouble.start_journal()
    assert connect(redouble, retries=1).incrby("charged", 60) == 120
    charges = [entry for entry in redouble.journal().entries if entry.command[0] == b"INCRBY"]
    assert [(entry.reply, entry.lost) for entry in charges] == [("60", True), ("120", False)]


def test_one_worker_overtakes_a_held_one(redouble):
    rule = redouble.hold(command="SET", client="slow")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(connect(redouble, client_name="slow").set, "winner", "slow", nx=True)
        assert redouble.wait_held()
        assert connect(redouble).set("winner", "fast", nx=True)
        assert redouble.release(rule) == 1
        assert slow.result() is None


def test_errors_snapshots_and_outages(redouble):
    client = connect(redouble)
    redouble.save("empty")
    client.set("key", 1)
    redouble.restore("empty")
    assert client.get("key") is None
    rule = redouble.fail("READONLY You can't write against a read only replica.", key="key")
    with pytest.raises(redis.ReadOnlyError):
        client.set("key", 1)
    redouble.remove_fault(rule)
    redouble.outage(60)
    with pytest.raises(redis.ConnectionError):
        client.ping()
    redouble.outage(0)
    client.client_kill_filter(_type="normal")
    assert client.ping()
    with pytest.raises(ReplyError, match="no snapshot"):
        redouble.restore("missing")


@pytest.mark.redouble(frozen=True, seed=1, config={"requirepass": "p@ss word"})
def test_a_marker_passes_settings(redouble):
    redouble.set_clock(1000)
    assert connect(redouble).time() == (1000, 0)


def test_a_wrong_setting_is_named():
    with pytest.raises(RuntimeError, match="no-such"):
        Server(config={"no-such": "yes"})


def test_no_server_outlives_a_killed_pytest(tmp_path):
    (tmp_path / "test_stuck.py").write_text(
        "def test_stuck(redouble):\n    print('\\nport', redouble.port, flush=True)\n    input()\n"
    )
    command = [sys.executable, "-m", "pytest", "-s", "-p", "no:cacheprovider"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        port = next(int(line.split()[1]) for line in run.stdout if line.startswith(b"port "))
        socket.create_connection(("127.0.0.1", port)).close()
        run.send_signal(signal.SIGKILL)
    with pytest.raises(ConnectionError):
        for _ in range(3000):
            socket.create_connection(("127.0.0.1", port)).close()
            time.sleep(0.01)


def run_pytest(directory, source, *flags, **variables):
    (directory / "test_inner.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *flags]
    return subprocess.run(
        command, cwd=directory, env=os.environ | variables, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("flags", [[], ["-n", "1"]])
def test_inherited_variables_are_redirected_and_named(tmp_path, flags):
    source = "import os\ndef test(redouble):\n    assert os.environ['BROKER'] == redouble.url + '/2'\n"
    result = run_pytest(tmp_path, source, *flags, BROKER="redis://other.invalid/2")
    assert result.returncode == 0, result.stdout
    assert "redirected to the test server: BROKER" in result.stdout


@pytest.mark.redouble(frozen=True, seed=1, config={"timeout": 7, "databases": 2})
class TestMarkers:
    @pytest.mark.redouble(config={"timeout": 9})
    def test_a_marker_extends_the_enclosing_one(self, redouble):
        assert connect(redouble).time() == (1_893_456_000, 0)
        assert connect(redouble).config_get("timeout", "databases") == {"timeout": "9", "databases": "2"}


def test_a_failure_shows_the_last_commands(tmp_path):
    source = """
def test_assertion(redouble):
    for _ in range(30):
        redouble.command("INCR", "count")
    redouble.reset()
    assert False

def test_stopped_server(redouble):
    redouble.stop()
    assert False
"""
    output = run_pytest(tmp_path, source).stdout
    assert "INCR count -> 11" in output and "INCR count -> 30" in output and "-> 10" not in output
    assert "The journal cannot be read" in output and "2 failed" in output


@pytest.mark.redouble(topology="sentinel", frozen=True, config={"requirepass": "p@ss"})
def test_a_failover_to_a_lagging_replica_grants_a_lock_twice(redouble):
    sentinel = redis.Sentinel([address.split(":") for address in os.environ["REDIS_SENTINELS"].split(",")])
    redouble.set_lag(1)
    assert sentinel.master_for("mymaster", password="p@ss").set("lock", "first", nx=True)
    redouble.stop_node(0)
    redouble.advance(30)
    assert sentinel.master_for("mymaster", password="p@ss").set("lock", "second", nx=True)
    assert connect(redouble.nodes[1]).get("lock") == b"second"
    assert redouble.nodes[2].command("ROLE")[0] == b"sentinel"
