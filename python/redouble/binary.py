"""Locates the `redouble` executable that the wheel installed."""

from functools import cache
from importlib import metadata
from pathlib import Path


@cache
def find_binary() -> str:
    """Return the executable's path."""
    # `pip install --target` moves scripts to TARGET/bin without updating the distribution's file list.
    candidates = [Path(__file__).parent.parent / "bin" / "redouble"]
    candidates += [
        Path(file.locate()) for file in metadata.files("redouble") or () if file.name == "redouble"
    ]
    for path in candidates:
        if path.is_file():
            return str(path)
    raise FileNotFoundError(f"the redouble executable is not at {' or '.join(map(str, candidates))}")
