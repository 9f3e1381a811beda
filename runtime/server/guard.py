"""What a request must pass before any route sees it: Host, Origin, the token and its size."""

import hmac
import ipaddress
import json
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tickwork.runtime.protocols.chat_completions import error_response
from tickwork.runtime.server.export import POLICY

MAX_BODY = 8 * 1024 * 1024
TOO_LARGE = "the body is over 8 MiB. Put large inputs in a file in the server's workdir."
HEADERS = {
    "content-security-policy": f"{POLICY}; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps({"error": message}), status, headers, "application/json")


def refusal_at(
    path: str, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return an error in the form that the clients of this path expect."""
    form = error_response if path.split("/")[1:2] == ["v1"] else refusal
    return form(status, message, headers)


def hostname(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


class Guard:
    """The ASGI middleware that makes those checks.

    `hosts` are the names that it answers to, besides localhost and bare addresses.
    A page on another site can point a name of its own at this machine, but not an address.
    """

    def __init__(self, app: ASGIApp, token: str, hosts: Iterable[str] = ()) -> None:
        self._app = app
        self._token = token.encode()
        self._hosts = {hostname(host.rpartition("//")[2]) for host in hosts} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if scope["type"] != "http":
            return
        refused = self._check(scope)
        body = bytearray()
        more = True
        while more and not refused:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > MAX_BODY:
                refused = refusal_at(scope["path"], 413, TOO_LARGE)
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        # `curl -d` calls its JSON a form. No real form gets this far, since it has no token.
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        await (refused or self._app)(scope, replay, send_with_headers)

    def _check(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        path = scope["path"]
        host = headers.get("host", "").lower()
        origin = headers.get("origin")
        name = hostname(host)
        known = name == "localhost" or name in self._hosts or _is_address(name)
        if not known and path != "/healthz":
            return refusal_at(
                path, 403, f"this server does not answer to {name!r}. See --allow-host."
            )
        if origin is not None:
            source = origin.lower().partition("://")[2]
            if source != host and hostname(source) not in self._hosts:
                return refusal_at(path, 403, f"pages from {origin!r} may not call this server")
        if path.split("/")[1:2] in (["api"], ["v1"], ["metrics"]):
            scheme, _, token = headers.get("authorization", "").partition(" ")
            given = token.strip().encode("latin-1")
            if not (scheme.lower() == "bearer" and hmac.compare_digest(given, self._token)):
                advice = "send the server's token as the header `Authorization: Bearer TOKEN`"
                return refusal_at(path, 401, advice, {"www-authenticate": "Bearer"})
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_BODY:
            return refusal_at(path, 413, TOO_LARGE)
        return None
