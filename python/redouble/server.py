"""A server process, with its controls as methods. Times are in seconds, as elsewhere in Python."""

from __future__ import annotations

import copy
import json
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, Unpack, cast

from redouble.binary import find_binary
from redouble.connection import Argument, Connection, Reply


class Match(TypedDict, total=False):
    """Which commands a fault applies to. With no filter it applies to all."""

    command: str
    key: str | bytes
    client: str
    skip: int
    times: int


@dataclass(frozen=True)
class JournalEntry:
    time: float
    client: int
    name: str
    db: int
    via: Literal["client", "transaction", "script"]
    command: list[bytes]
    reply: str | None
    """The reply on one line, or None if the command is blocked or never ran."""
    lost: bool
    """Whether the connection was closed in place of the reply."""


@dataclass(frozen=True)
class Journal:
    entries: list[JournalEntry]
    dropped: int
    """How many older entries were dropped to stay within the size limit."""


def _to_milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _parse_map(reply: Reply) -> dict[str, Any]:
    flat = cast(list[Any], reply)
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}


def _parse_journal(reply: Reply) -> Journal:
    journal = _parse_map(reply)
    entries = [
        JournalEntry(
            time=entry["time"] / 1000,
            client=entry["client"],
            name=entry["name"].decode(),
            db=entry["db"],
            via=entry["via"].decode(),
            command=entry["command"],
            reply=None if entry["reply"] is None else entry["reply"].decode(),
            lost=bool(entry["lost"]),
        )
        for entry in map(_parse_map, journal["entries"])
    ]
    return Journal(entries, journal["dropped"])


class Server:
    """A server on a free loopback port. It stops on `stop`, after a `with` block, or when Python exits."""

    def __init__(
        self,
        *,
        frozen: bool = False,
        seed: int | None = None,
        topology: Literal["standalone", "sentinel", "cluster", "independent"] | None = None,
        masters: int | None = None,
        replicas: int | None = None,
        config: Mapping[str, str | int] | None = None,
    ) -> None:
        settings = {"port": 0, "clock": "frozen" if frozen else "real", **(config or {})}
        optional = {"seed": seed, "topology": topology, "masters": masters, "replicas": replicas}
        settings |= {name: value for name, value in optional.items() if value is not None}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        # The pipe on standard input closes however this process ends, and the server then stops.
        self._process = subprocess.Popen(
            [find_binary(), "serve", "--stop-with-stdin", "--print-environment", "--retain-journal", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        )
        assert self._process.stdout
        diagnostics = ""
        for line in self._process.stdout:
            if line.startswith("{"):
                description = json.loads(line)
                break
            diagnostics += line
        else:
            self._process.communicate()
            raise RuntimeError(f"redouble did not start: {diagnostics}".strip())
        self.host: str = description["host"]
        self.port: int = description["port"]
        self.url: str = description["url"]
        self.environment: dict[str, str] = description["environment"]
        """The variables that point a client at this server, including replacements for inherited ones."""
        self.redirected_variables: list[str] = description["redirected"]
        """The names of the inherited variables that `environment` replaces."""
        self._password: str | None = description["password"]
        self._lock = threading.Lock()
        self._idle_connections: list[Connection] = []
        self.nodes: list[Server] = [self]
        """A handle for each node, by id, with its own address, commands, fault rules and journal."""
        sentinels = self.environment.get("REDIS_SENTINELS", "").split(",")
        for port in description["ports"][1:]:
            node = copy.copy(self)
            node.port = port
            node._idle_connections = []
            node.url = f"{self.url.rpartition(':')[0]}:{port}"
            if (address := node.url.split("@")[-1].removeprefix("redis://")) in sentinels:
                node.url = f"redis://{address}"
                node._password = None
            self.nodes.append(node)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        for node in self.nodes:
            while node._idle_connections:
                node._idle_connections.pop().close()
        if self._process.returncode is None:
            self._process.terminate()
            self._process.communicate()

    def command(self, *args: Argument) -> Reply:
        """Run any command. Threads may do so at once; each call in progress has its own connection."""
        connection = self._acquire_connection()
        try:
            return connection.call(*args)
        finally:
            self._idle_connections.append(connection)

    def _acquire_connection(self, timeout: float | None = None) -> Connection:
        with self._lock:
            while self._idle_connections:
                connection = self._idle_connections.pop()
                if not connection.was_closed():
                    connection.set_timeout(timeout)
                    return connection
                connection.close()
        connection = Connection(self.host, self.port)
        connection.set_timeout(timeout)
        if self._password:
            connection.call("AUTH", self._password)
        return connection

    def _send_control(self, *args: Argument) -> int:
        reply = self.command("DOUBLE", *args)
        return reply if isinstance(reply, int) else 0

    def _send_shared_control(self, *args: Argument) -> Reply:
        """Send a control that concerns all nodes to the first one that is running."""
        for node in self.nodes[:-1]:
            with suppress(ConnectionError):
                return node.command("DOUBLE", *args)
        return self.nodes[-1].command("DOUBLE", *args)

    def stop_node(self, node: int) -> None:
        """Close the node's connections and discard its data."""
        self._send_shared_control("NODE", "STOP", node)

    def start_node(self, node: int) -> None:
        """Start a stopped node. A master comes back empty, or as a replica if it was replaced."""
        self._send_shared_control("NODE", "START", node)

    def set_lag(self, replica: int, is_lagging: bool = True) -> None:
        """Make a replica stop applying its master's writes, or catch up."""
        self._send_shared_control("NODE", "LAG", replica, "ON" if is_lagging else "OFF")

    def fail_over(self, replica: int, *, keep: bool = False) -> None:
        """Promote a replica. Its master becomes a replica, or with `keep` goes on accepting writes."""
        self._send_shared_control("NODE", "FAILOVER", replica, *["KEEP"] * keep)

    def migrate_slot(self, slot: int, target: int, *keys: str | bytes) -> None:
        """Move `keys`, or all of the slot's keys, to the master `target`. They answer ASK until `finish_slot`."""
        self._send_shared_control("SLOT", "MIGRATE", slot, target, *keys)

    def finish_slot(self, slot: int) -> None:
        self._send_shared_control("SLOT", "FINISH", slot)

    def freeze_clock(self) -> None:
        self._send_shared_control("CLOCK", "FREEZE")

    def resume_clock(self) -> None:
        self._send_shared_control("CLOCK", "RESUME")

    def advance(self, seconds: float) -> None:
        """Move the clock forward. Every timer on the way has fired when this returns."""
        self._send_shared_control("CLOCK", "ADVANCE", _to_milliseconds(seconds))

    def set_clock(self, unix_seconds: float) -> None:
        self._send_shared_control("CLOCK", "SET", _to_milliseconds(unix_seconds))

    def _add_fault(self, match: Match, *action: Argument) -> int:
        filters = [cast(Argument, arg) for pair in match.items() for arg in pair]
        return self._send_control("FAULT", "ADD", *action, *filters)

    def fail(self, error: str, **match: Unpack[Match]) -> int:
        """Answer matching commands with this error, code first. Like the next four, returns the rule's id."""
        return self._add_fault(match, "ERROR", error)

    def delay(self, seconds: float, **match: Unpack[Match]) -> int:
        """Run matching commands after this much real time."""
        return self._add_fault(match, "DELAY", _to_milliseconds(seconds))

    def drop_request(self, **match: Unpack[Match]) -> int:
        """Close the connection without running the command."""
        return self._add_fault(match, "DROP-REQUEST")

    def drop_reply(self, **match: Unpack[Match]) -> int:
        """Run the command, then close the connection without answering."""
        return self._add_fault(match, "DROP-REPLY")

    def hold(self, **match: Unpack[Match]) -> int:
        """Hold matching commands until `release`."""
        return self._add_fault(match, "HOLD")

    def release(self, rule: int) -> int:
        """Run the commands that a `hold` rule is holding, and return their number."""
        return self._send_control("RELEASE", rule)

    def remove_fault(self, rule: int) -> None:
        self._send_control("FAULT", "DEL", rule)

    def clear_faults(self) -> None:
        self._send_control("FAULT", "CLEAR")

    def wait_blocked(self, count: int = 1, timeout: float = 5) -> bool:
        """Wait until this many clients are blocked. False means that the timeout came first."""
        return self._send_control("WAIT", "BLOCKED", count, _to_milliseconds(timeout)) == 1

    def wait_held(self, count: int = 1, timeout: float = 5) -> bool:
        """Wait until this many clients are held. False means that the timeout came first."""
        return self._send_control("WAIT", "HELD", count, _to_milliseconds(timeout)) == 1

    def outage(self, seconds: float) -> None:
        """Disconnect the clients, and refuse new ones for this much real time. Zero ends an outage."""
        self._send_control("OUTAGE", _to_milliseconds(seconds))

    def save(self, name: str) -> None:
        self._send_control("SAVE", name)

    def restore(self, name: str) -> None:
        self._send_control("RESTORE", name)

    def reset(self) -> None:
        self._send_shared_control("RESET")

    def start_journal(self) -> None:
        self._send_control("JOURNAL", "START")

    def stop_journal(self) -> None:
        self._send_control("JOURNAL", "STOP")

    def journal(self) -> Journal:
        return _parse_journal(self.command("DOUBLE", "JOURNAL", "READ"))

    def read_journal_tail(self, count: int, timeout: float = 2) -> Journal:
        """Return the last `count` commands since the server started, whether or not the journal was started."""
        connection = self._acquire_connection(timeout)
        try:
            return _parse_journal(connection.call("DOUBLE", "JOURNAL", "TAIL", count))
        finally:
            connection.close()
