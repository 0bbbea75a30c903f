"""A minimal RESP2 client for the control commands, so that the package has no dependency."""

import selectors
import socket
from contextlib import suppress
from typing import TypeAlias

Reply: TypeAlias = "bytes | int | list[Reply] | ReplyError | None"
Argument: TypeAlias = str | bytes | int | float


class ReplyError(Exception):
    """The server answered with an error."""


class Connection:
    def __init__(self, host: str, port: int) -> None:
        self._socket = socket.create_connection((host, port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = self._socket.makefile("rwb")

    def set_timeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def call(self, *args: Argument) -> Reply:
        encoded = [arg if isinstance(arg, bytes) else str(arg).encode() for arg in args]
        self._stream.write(b"*%d\r\n" % len(encoded))
        self._stream.writelines(b"$%d\r\n%s\r\n" % (len(arg), arg) for arg in encoded)
        self._stream.flush()
        reply = self._read_reply()
        if isinstance(reply, ReplyError):
            raise reply
        return reply

    def _read_reply(self) -> Reply:
        line = self._stream.readline()
        match line[:1], line[1:-2]:
            case b"$" | b"*", b"-1":
                return None
            case b"+", text:
                return text
            case b"-", text:
                return ReplyError(text.decode(errors="replace"))
            case b":", number:
                return int(number)
            case b"$", length:
                return self._stream.read(int(length) + 2)[:-2]
            case b"*", length:
                return [self._read_reply() for _ in range(int(length))]
        raise ConnectionError(f"expected a RESP2 reply from redouble, and got {line!r}")

    def was_closed(self) -> bool:
        """An idle connection has something to read only when the server has ended it."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(timeout=0))

    def close(self) -> None:
        # Closing flushes a request that a broken connection did not take.
        with suppress(ConnectionError):
            self._stream.close()
        self._socket.close()
