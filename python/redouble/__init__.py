"""Start and control a redouble server, and run searches, from Python."""

from redouble.connection import Reply, ReplyError
from redouble.search import SearchFailure, hunt, prove, replay
from redouble.server import Journal, JournalEntry, Server

__all__ = [
    "Journal",
    "JournalEntry",
    "Reply",
    "ReplyError",
    "SearchFailure",
    "Server",
    "hunt",
    "prove",
    "replay",
]
