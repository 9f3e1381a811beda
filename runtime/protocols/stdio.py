"""Standard input and output, kept for a protocol alone."""

import asyncio
import json
import os
import socket
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from tickwork.runtime.errors import UsageError
from tickwork.runtime.protocols.json_input import json_in

CHUNK = 65536
LONGEST_LINE = 64 * 1024 * 1024
PATIENCE = 2  # A client gets this many seconds to read the last messages.


class Channel:
    """JSON-RPC messages, one on each line. A line that holds none is answered with an error."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def receive(self) -> dict[str, Any] | None:
        """Return the next message, or None once the client has closed its end."""
        while not self._reader.at_eof():
            try:
                line = await self._reader.readline()
                if not line.strip():
                    continue
                message = json_in(line)
            except ConnectionError:
                break
            except (ValueError, UsageError) as reason:  # A line that is too long is a ValueError.
                await self._refuse(None, -32700, str(reason))
                continue
            match message:
                case {"method": str()}:
                    return dict(message)
                case {"result": _} | {"error": _} if "method" not in message:
                    return dict(message)
                case {"method": _, "id": int(id) | str(id)}:
                    await self._refuse(id, -32600, "the method must be a string")
                case _:
                    await self._refuse(None, -32600, "each line must be one JSON-RPC message")
        return None

    async def _refuse(self, id: int | str | None, code: int, reason: str) -> None:
        await self.send({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": reason}})

    async def send(self, message: dict[str, Any]) -> None:
        await self.write(json.dumps(message, default=str) + "\n")

    async def write(self, line: str) -> None:
        self._writer.write(line.encode())
        with suppress(ConnectionError):  # `receive` reports that the client has gone.
            await self._writer.drain()

    async def close(self) -> None:
        self._writer.close()


@asynccontextmanager
async def standard_channel() -> AsyncIterator[Channel]:
    """Take standard input and output for a channel.

    From now on, whatever else prints writes to standard error, and whatever reads finds nothing.
    The descriptors themselves are replaced, so that holds for C code and child processes too.
    Threads do the copying, since an event loop cannot watch a file, or a pipe on Windows.
    """
    source = os.dup(0)
    sink = os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    ours, theirs = socket.socketpair()

    def receive() -> None:
        with suppress(OSError):
            while data := os.read(source, CHUNK):
                theirs.sendall(data)
        with suppress(OSError):
            theirs.shutdown(socket.SHUT_WR)

    def send() -> None:
        with suppress(OSError), theirs, open(sink, "wb") as output:
            while data := theirs.recv(CHUNK):
                output.write(data)
                output.flush()

    threading.Thread(target=receive, daemon=True).start()
    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    reader, writer = await asyncio.open_connection(sock=ours, limit=LONGEST_LINE)
    try:
        yield Channel(reader, writer)
    finally:
        writer.close()
        await asyncio.to_thread(sender.join, PATIENCE)
