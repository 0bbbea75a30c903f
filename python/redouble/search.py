"""`redouble hunt`, `prove` and `replay` as assertions."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from redouble.binary import find_binary

FilePath: TypeAlias = str | os.PathLike[str]
FlagValue: TypeAlias = FilePath | int | bool | Sequence[str] | None


class SearchFailure(AssertionError):
    """A search found a violation, was incomplete, or could not start. The message has the story."""

    def __init__(self, output: str, status: int) -> None:
        super().__init__(f"redouble exited with status {status}\n{output}")
        self.status = status
        """1 for a violation, 2 for bad usage, 3 for an incomplete search."""
        self.timelines = [
            Path(path).absolute() for path in re.findall(r"^Timeline: (.+)$", output, re.MULTILINE)
        ]
        """The findings' HTML timelines."""


def _format_flag(name: str, value: FlagValue) -> str:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, Sequence) and not isinstance(value, str):
        value = ",".join(value) or "none"
    return flag if value is True else f"{flag}={value}"


def _run_search(command: str, path: FilePath, flags: Mapping[str, FlagValue]) -> str:
    __tracebackhide__ = True
    args = [
        _format_flag(name, value) for name, value in flags.items() if value is not None and value is not False
    ]
    with subprocess.Popen(
        [find_binary(), command, "--timelines", *args, "--", os.fspath(path)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            output = process.communicate()[0]
        finally:
            # After a test's timeout, SIGTERM lets the search stop its workers and remove its files.
            process.terminate()
    if process.returncode != 0:
        raise SearchFailure(output, process.returncode)
    return output


def hunt(plan: FilePath, **flags: FlagValue) -> str:
    """Assert that the verdict is `held`, and return the summary. Flags are keywords: `runs=50, faults=["crash"]`."""
    __tracebackhide__ = True
    return _run_search("hunt", plan, flags)


def prove(plan: FilePath, **flags: FlagValue) -> str:
    """Assert that the verdict is `proved`, and return the summary. Flags are keywords: `max_faults=2`."""
    __tracebackhide__ = True
    return _run_search("prove", plan, flags)


def replay(trace: FilePath) -> str:
    """Assert that the violation saved in `trace` no longer occurs, and return the story."""
    __tracebackhide__ = True
    return _run_search("replay", trace, {})
