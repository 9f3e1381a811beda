"""Listening on a port, and shutting down cleanly."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from tickwork.runtime.errors import UsageError
from tickwork.runtime.server.app import make_app
from tickwork.runtime.server.service import Service
from tickwork.runtime.world import drain

GRACE = 2  # Requests in flight get this many seconds to finish when the server stops.


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda candidate: candidate[0] != socket.AF_INET)
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"cannot listen on {host} port {port}: {getattr(error, 'strerror', None) or error}. "
            "Choose another --host or --port."
        ) from None
    # Connections inherit this option. Without it, each small answer is delayed by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The caller handles signals, because it must also close the world."""
        yield


@asynccontextmanager
async def serving(
    service: Service, listener: socket.socket, token: str, hosts: Iterable[str] = ()
) -> AsyncIterator["asyncio.Future[None]"]:
    """Answer requests until the block is left. The future finishes if the server fails."""
    config = uvicorn.Config(
        make_app(service, token, hosts),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=GRACE,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield asyncio.shield(task)
    finally:
        await drain(service.world)
        server.should_exit = True
        service.watchers.close()
        await task
