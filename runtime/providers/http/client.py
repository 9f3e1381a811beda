"""Requests through httpx, for any connection that the small direct client cannot make."""

import asyncio
import re
import ssl
from collections.abc import Mapping

import httpx

from tickwork.components.inference import ProviderError
from tickwork.runtime.errors import missing_extra
from tickwork.runtime.providers import errors
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.providers.http import connection, tls
from tickwork.runtime.providers.http.pool import CONNECT_SECS, KEEP_SECS


class HttpxResponse:
    """A streamed response that behaves like `HttpConnection`: a failure is an `OSError`."""

    def __init__(self, response: httpx.Response, deadline: float) -> None:
        self.status = response.status_code
        self.headers = response.headers
        self.complete = False
        self.aclose = response.aclose
        self._pieces = response.aiter_bytes()
        self._deadline = deadline
        self._received = 0

    def expire_in(self, seconds: float) -> None:
        self._deadline = asyncio.get_running_loop().time() + seconds

    async def read_some(self) -> bytes:
        try:
            async with asyncio.timeout_at(self._deadline):
                piece = await anext(self._pieces, b"")
        except OSError:
            raise
        except Exception as error:  # A host's client may be a fork of httpx, with its own classes.
            raise ConnectionError(str(error) or type(error).__name__) from None
        self._received += len(piece)
        if self._received > connection.MAX_BYTES:
            raise connection.too_long()
        self.complete = not piece
        return piece

    async def read(self) -> bytes:
        pieces = []
        while piece := await self.read_some():
            pieces.append(piece)
        return b"".join(pieces)


class HttpxClient:
    """Sends one endpoint's requests through httpx, or through a client that the host supplies."""

    def __init__(self, endpoint: Endpoint, origin: str, proxy: str | None) -> None:
        self._endpoint = endpoint
        self._origin = origin
        self._via = ""
        if proxy:
            without_login = re.sub(".*[@/]", "", proxy.rstrip("/"))
            self._via = f" through the proxy at {without_login}"
        self._owned = endpoint.table.http_client in (None, "httpx")
        self._client: httpx.AsyncClient = (
            _new_client(endpoint, proxy) if self._owned else endpoint.table.http_client
        )

    async def send(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, seconds: float
    ) -> HttpxResponse:
        deadline = asyncio.get_running_loop().time() + seconds
        try:
            request = self._client.build_request(
                method,
                self._origin + path,
                headers=headers,
                content=body,
                timeout=(CONNECT_SECS, None, None, None),
            )
            async with asyncio.timeout_at(deadline):
                response = await self._client.send(request, stream=True, follow_redirects=False)
        except TimeoutError:
            raise
        except Exception as error:
            raise self._explain(error) from None
        return HttpxResponse(response, deadline)

    async def release(self, response: HttpxResponse) -> None:
        await response.aclose()

    async def aclose(self) -> None:
        if self._owned:
            await self._client.aclose()

    def _explain(self, error: Exception) -> Exception:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return tls.untrusted(self._endpoint, cause)
        kinds = {kind.__name__ for kind in type(error).__mro__}
        text = str(error)
        message = f"cannot connect to {self._endpoint.address}{self._via} ({text or repr(error)})"
        if "ProxyError" in kinds and re.search(r"^407|password|authentication", text, re.I):
            return errors.ProxyLogin(message)
        if "ProxyError" in kinds and re.match(r"40[0-6]", text):
            return ProviderError(message, "rejected")
        if kinds & {"ProxyError", "ConnectError", "ConnectTimeout"}:
            return ProviderError(message, "outage").because("cannot_connect")
        if kinds & {"TransportError", "OSError"}:
            return ConnectionError(text or type(error).__name__)
        return ProviderError(message, "rejected")


def _new_client(endpoint: Endpoint, proxy: str | None) -> httpx.AsyncClient:
    context = tls.context_for(endpoint)
    secure = proxy is not None and proxy.lower().startswith("https:")
    proxy_context = context if secure else None
    try:
        return httpx.AsyncClient(
            verify=context,
            proxy=httpx.Proxy(proxy, ssl_context=proxy_context) if proxy else None,
            limits=httpx.Limits(keepalive_expiry=KEEP_SECS),  # The engine limits concurrent calls.
            trust_env=False,
        )
    except ImportError:
        raise ProviderError(missing_extra("socks", "A SOCKS proxy")) from None
