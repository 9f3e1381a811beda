"""HTTP to one server, on aiohttp, which costs a third of the CPU of any path through httpx."""

import asyncio
import os
import ssl
from collections.abc import Callable, Mapping
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from tickwork.components.inference import ProviderError
from tickwork.runtime.providers import faults
from tickwork.runtime.providers.codec import Json, decode, encode
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.providers.reader import Reader

CONNECT_SECS = 30.0
LINGER_SECS = 1.0  # for the end of the body after the last event, so the connection can be reused


class Transport:
    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._urls: dict[str, URL] = {}
        proxy = _proxy(endpoint)
        secure = endpoint.url.startswith("https:") or (proxy or "").startswith("https:")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=_certificates() if secure else True, keepalive_timeout=60
            ),
            headers={"content-type": "application/json", "user-agent": "tickwork", **headers},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECS),
            proxy=proxy,
        )

    async def post(
        self, path: str, body: bytes, reader: Reader, on_start: Callable[[], None] | None
    ) -> None:
        """Send a request, and feed its answer to `reader`, streamed or whole."""
        url = self._urls.get(path) or self._urls.setdefault(path, URL(self._endpoint.url + path))
        try:
            async with (
                asyncio.timeout(self._endpoint.silence * 1.05) as deadline,
                await self._send(url, body) as response,
            ):
                if response.status >= 300:
                    body = await response.read()
                    raise faults.from_response(response.status, response.headers, body)
                if "event-stream" in response.headers.get("content-type", ""):
                    await self._events(response.content, reader, deadline, on_start)
                else:
                    reader.whole(decode(await response.read()))
        except aiohttp.ClientConnectorCertificateError as error:
            raise ProviderError(
                f"the certificate of {self._endpoint.host} is not trusted "
                f"({error.certificate_error}). Name your authority's in SSL_CERT_FILE."
            ) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if not reader.closed:
                raise ProviderError(self._explain(error), "outage") from None

    async def _send(self, url: URL, body: bytes) -> aiohttp.ClientResponse:
        """Follow no redirect, which would carry the key to wherever it points."""
        try:
            return await self._session.post(url, data=body, allow_redirects=False)
        except aiohttp.ClientConnectorError:
            raise
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError, ConnectionResetError):
            # A kept connection that the server was just closing is no sign of an outage.
            return await self._session.post(url, data=body, allow_redirects=False)

    async def _events(
        self,
        content: aiohttp.StreamReader,
        reader: Reader,
        deadline: asyncio.Timeout,
        on_start: Callable[[], None] | None,
    ) -> None:
        """Each of these APIs puts an event on one `data:` line, so no other line matters."""
        clock, silence, feed = asyncio.get_running_loop().time, self._endpoint.silence, reader.feed
        rest, renew_at = b"", clock() + silence * 0.05
        while (chunk := await content.readany()) or rest:
            *lines, rest = (rest + (chunk or b"\n")).split(b"\n")
            progress = False
            for line in lines:
                if line.startswith(b"data:"):
                    data = line[5:].strip()
                    if data == b"[DONE]":
                        reader.done()
                    elif data and feed(decode(data)):
                        progress = True
            if progress and on_start:
                on_start()
            if reader.closed:
                if content.at_eof():
                    return
                deadline.reschedule(min(deadline.when() or 0, clock() + LINGER_SECS))
            elif progress and (now := clock()) > renew_at:  # a timer for each event is too dear
                renew_at = now + silence * 0.05
                deadline.reschedule(renew_at + silence)

    async def ask(
        self, path: str, body: Json | None = None, seconds: float = 5.0
    ) -> tuple[int, Any]:
        """A side question, from the server's root. The status is 0 if nothing answered."""
        url = self._endpoint.url.removesuffix("/v1") + path
        method, data = ("GET", None) if body is None else ("POST", encode(body))
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.request(method, url, data=data, allow_redirects=False) as response,
            ):
                status, answer = response.status, await response.read()
        except (aiohttp.ClientError, OSError):
            return 0, None
        try:
            return status, decode(answer)
        except ValueError:
            return status, None

    async def aclose(self) -> None:
        await self._session.close()

    def _explain(self, error: Exception) -> str:
        address = self._endpoint.address
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return f"the proxy answered HTTP {error.status} for {address}"
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            return f"cannot connect to the proxy at {error.host}:{error.port}"
        if isinstance(error, aiohttp.ClientConnectorError):
            return f"cannot connect to {address} ({error.os_error})"
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return f"cannot connect to {address} within {CONNECT_SECS:g} seconds"
        if isinstance(error, TimeoutError):
            return f"the reply was silent for longer than silence_secs ({self._endpoint.silence:g})"
        return f"the connection to {address} broke ({type(error).__name__})"


def _proxy(endpoint: Endpoint) -> str | None:
    """Read the proxy variables once; aiohttp's `trust_env` would do it in a thread per request."""
    url, proxies = URL(endpoint.url), getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    here = endpoint.local and endpoint.host in ("127.0.0.1", "localhost", "::1")
    if not proxy or here or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    if proxy.startswith("socks"):
        raise ProviderError(
            f"SOCKS proxies are not supported. Set {url.scheme.upper()}_PROXY to an HTTP proxy, "
            f"or add {url.host} to NO_PROXY."
        )
    return proxy if "://" in proxy else f"http://{proxy}"


def _certificates() -> ssl.SSLContext:
    """The system's authorities, or those in SSL_CERT_FILE and SSL_CERT_DIR."""
    context = ssl.create_default_context()
    chosen = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if not chosen and not context.cert_store_stats()["x509_ca"]:  # as with python.org's on macOS
        import certifi

        context.load_verify_locations(certifi.where())
    return context
