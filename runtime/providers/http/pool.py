"""Direct connections to one server, each kept for the next call."""

import asyncio
import ssl
from collections.abc import Mapping
from typing import Any

from tickwork.components.inference import ProviderError
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.providers.http import tls
from tickwork.runtime.providers.http.connection import HttpConnection

CONNECT_SECS = 30.0
KEEP_SECS = 60.0
# This option tries IPv6 and IPv4 together. uvloop does not have it.
RACING: dict[str, Any] = {"happy_eyeballs_delay": 0.25}


class ConnectionPool:
    """Sends one endpoint's requests, each on an idle connection or else on a new one."""

    def __init__(self, endpoint: Endpoint, secure: bool, host: str, port: int | None) -> None:
        self._endpoint = endpoint
        self._host = host
        self._port = port or (443 if secure else 80)
        self._tls = tls.context_for(endpoint) if secure else None
        self._idle: list[HttpConnection] = []
        self._closed = False
        # By method and path, the latest request's headers and the bytes of its head.
        self._heads: dict[tuple[str, str], tuple[Mapping[str, str], bytes]] = {}

    async def send(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, seconds: float
    ) -> HttpConnection:
        """Return the connection once its response has begun. Pass it to `release` afterwards."""
        last = self._heads.get((method, path))
        if last is None or last[0] != headers:
            head = _head(method, path, {"host": self._host, **headers})
            self._heads[method, path] = (headers, head)
        else:
            head = last[1]
        while self._idle and self._idle[-1].error:
            self._idle.pop()
        if self._idle:
            try:
                return await self._idle.pop().send(head, body, seconds)
            except (ConnectionError, ssl.SSLError):
                pass  # The server was closing this idle connection, which is not an outage.
        connection = await self._open()
        return await connection.send(head, body, seconds)

    async def release(self, connection: HttpConnection) -> None:
        if connection.reusable and not self._closed:
            connection.expire_in(KEEP_SECS)
            self._idle.append(connection)
        else:
            connection.close()

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()
        await asyncio.sleep(0)  # asyncio closes the sockets on its next turn.

    async def _open(self) -> HttpConnection:
        endpoint = self._endpoint
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(CONNECT_SECS):
                _, connection = await loop.create_connection(
                    HttpConnection,
                    endpoint.host,
                    self._port,
                    ssl=self._tls,
                    **(RACING if isinstance(loop, asyncio.BaseEventLoop) else {}),
                )
                return connection
        except ssl.SSLCertVerificationError as error:
            raise tls.untrusted(endpoint, error) from None
        except (OSError, UnicodeError) as error:  # A name such as "a..b" raises the latter.
            cause = str(error) or f"no answer within {CONNECT_SECS:g} seconds"
            message = f"cannot connect to {endpoint.address} ({cause})"
            raise ProviderError(message, "outage").because("cannot_connect") from None


def _head(method: str, target: str, fields: Mapping[str, str]) -> bytes:
    """Encode a request's head. Keys and headers were checked, so no field has a line break."""
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {text}" for name, text in fields.items())]
    return "".join(f"{line}\r\n" for line in lines).encode("ascii")
