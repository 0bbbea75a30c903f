"""The `redouble` fixture for pytest."""

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from redouble.connection import ReplyError
from redouble.search import SearchFailure
from redouble.server import JournalEntry, Server

_SERVER_KEY = pytest.StashKey[Server]()
_REDIRECTED_PROPERTY = "redouble_redirected"
_JOURNAL_TAIL_LENGTH = 20


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "redouble(frozen, seed, topology, masters, replicas, config): settings for the redouble fixture",
    )


def _merge_markers(item: pytest.Item) -> dict[str, Any]:
    """Combine the module's, the class's and the test's markers. The closest one wins for each setting."""
    settings: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("redouble"))):
        config = {**(settings.get("config") or {}), **(marker.kwargs.get("config") or {})}
        settings |= {**marker.kwargs, "config": config}
    return settings


@pytest.fixture
def redouble(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """A new server for this test. REDIS_URL and every inherited Redis variable point at it."""
    with Server(**_merge_markers(request.node)) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        request.node.stash[_SERVER_KEY] = server
        yield server


def _format_entry(entry: JournalEntry) -> str:
    args = " ".join(repr(arg[:60])[2:-1] + "..." * (len(arg) > 60) for arg in entry.command[:12])
    args += " ..." * (len(entry.command) > 12)
    via = "" if entry.via == "client" else f"({entry.via}) "
    reply = "(no reply)" if entry.reply is None else entry.reply[:120]
    return (
        f"{entry.time:.3f} client {entry.name or entry.client} db {entry.db}: {via}{args} -> {reply}"
        + " (lost)" * entry.lost
    )


def _format_journal_tail(server: Server) -> str:
    try:
        entries = server.read_journal_tail(_JOURNAL_TAIL_LENGTH).entries
    except (OSError, ReplyError) as error:
        return f"The journal cannot be read: {error}"
    return "\n".join(map(_format_entry, entries)) or "The server received no command."


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    if call.excinfo and isinstance(call.excinfo.value, SearchFailure):
        item.user_properties += [("redouble_timeline", str(path)) for path in call.excinfo.value.timelines]
    report = (yield).get_result()
    server = item.stash.get(_SERVER_KEY, None)
    if server is None:
        return
    # An attribute of the report also reaches the controller under pytest-xdist.
    setattr(report, _REDIRECTED_PROPERTY, server.redirected_variables)
    if report.failed and call.when != "teardown":
        for index, node in enumerate(server.nodes):
            name = f"node {index}" if len(server.nodes) > 1 else "redouble"
            report.sections.append((f"Last commands received by {name}", _format_journal_tail(node)))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    names = {name for report in reports for name in getattr(report, _REDIRECTED_PROPERTY, ())}
    if names:
        terminalreporter.write_line(f"redouble: redirected to the test server: {', '.join(sorted(names))}")
