"""The `web_fetch` and `web_search` tools."""

import asyncio
import html
import ipaddress
import os
import random
import socket
import ssl
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any

import httpx

from tickwork.blueprints.variables import is_variable_name
from tickwork.components.inference import ProviderError, Reply
from tickwork.components.tools import USUAL_SEARCH_RESULTS, ToolError, ToolOutput
from tickwork.runtime.config import Web
from tickwork.runtime.threads import in_thread
from tickwork.runtime.tools.base import MAX_BYTES, ToolContext
from tickwork.runtime.tools.web.html_text import readable

MAX_REDIRECTS = 10
SEARCH_ATTEMPTS = 6
LONGEST_WAIT = 10  # A search service that asks for more seconds than this is not tried again.
LONGEST_EXCERPT = 600  # Of what a provider's search gives for a page, this much is shown.
TRY_LATER = "Try again later."
SET_UP_SEARCH = (
    "Under [web] in the config, the user can set search_url to a SearXNG server, or "
    'search = "brave".'
)
TIMEOUT = httpx.Timeout(30, connect=10)
HEADERS = {"User-Agent": "tickwork", "Accept-Encoding": "gzip"}
BRAVE_URL = "https://api.search.brave.com/res/v1/web/search"

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.ip_network("192.0.0.0/24")


def is_public(text: str) -> bool:
    """Whether an address is on the public internet, as is any IPv4 address that it wraps."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv4Address):
        return address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)
    if address in _NAT64:
        return is_public(str(ipaddress.IPv4Address(address.packed[-4:])))
    wrapped = address.ipv4_mapped or address.sixtofour
    if wrapped:
        return is_public(str(wrapped))
    return address.is_global and address in _GLOBAL_UNICAST


async def web_fetch(context: ToolContext, url: str) -> ToolOutput:
    try:
        target = httpx.URL(url.strip())
        for _ in range(MAX_REDIRECTS + 1):
            response, body = await _get(target, context.config.web)
            if not response.has_redirect_location:
                break
            target = target.join(response.headers["location"])
        else:
            raise ToolError(f"{url} redirects more than {MAX_REDIRECTS} times.")
    except (httpx.HTTPError, httpx.InvalidURL, zlib.error) as error:
        raise ToolError(f"Could not fetch {url}: {str(error) or type(error).__name__}") from error
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    text = await in_thread(readable, body, kind, response.charset_encoding, str(target))
    if len(body) >= MAX_BYTES:
        text += "\n[Cut at the size limit.]"
    if not response.is_success:
        return ToolOutput(f"HTTP {response.status_code} from {target}\n{text[:2000]}", True)
    text = text or "[The page has no text.]"
    # The model should cite the page's own address, and not that of a search engine's redirect.
    if target.netloc != httpx.URL(url.strip()).netloc:
        text = f"[Redirected to {target}]\n{text}"
    return ToolOutput(text)


async def web_search(
    context: ToolContext, query: str, count: int | None = None, freshness: str | None = None
) -> str:
    web = context.config.web
    count = int(count or USUAL_SEARCH_RESULTS)
    key = os.environ.get(web.search_api_key_env, "")
    if web.search == "brave":
        if not key:
            name = web.search_api_key_env
            if not is_variable_name(name):
                name = "the environment variable that web.search_api_key_env names"
            raise ToolError(f"Web search needs a Brave key in {name}.")
        url = web.search_url or BRAVE_URL
        headers = {"X-Subscription-Token": key.strip()}
        params = {"q": query, "count": str(count), "freshness": freshness and f"p{freshness[0]}"}
    elif web.search_url:
        url = web.search_url.rstrip("/").removesuffix("/search") + "/search"
        headers = {}
        params = {"q": query, "format": "json", "time_range": freshness}
    elif context.hosted_search:
        return _numbered((await _hosted_hits(context.hosted_search))[:count])
    else:
        raise ToolError(f"Web search is not set up for this model. {SET_UP_SEARCH}")
    try:
        async with httpx.AsyncClient(verify=await in_thread(_tls), timeout=TIMEOUT) as client:
            given = {name: value for name, value in params.items() if value}
            for attempt in range(1, SEARCH_ATTEMPTS + 1):
                response = await client.get(url, params=given, headers=HEADERS | headers)
                wait = _retry_after(response)
                if wait is None or attempt == SEARCH_ATTEMPTS:
                    break
                # The random factor keeps parallel calls from all coming back together.
                await asyncio.sleep(wait * random.uniform(1, 1 + attempt))
        if response.status_code == 429:
            raise ToolError("The search service's rate limit or quota is used up (HTTP 429).")
        if not response.is_success:
            raise ToolError(f"The search service answered HTTP {response.status_code}.")
        data: Any = response.json()
        hits = [
            f"{hit.get('title', '')}\n{hit['url']}\n"
            + readable((hit.get("content") or hit.get("description") or "").encode(), "text/html")
            for hit in data.get("web", data).get("results", [])[:count]
        ]
    except httpx.HTTPError as error:
        raise ToolError(f"The search service cannot be reached: {type(error).__name__}") from error
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise ToolError("The search service did not answer with JSON results.") from error
    return _numbered(hits)


def _numbered(hits: list[str]) -> str:
    return "\n\n".join(f"{rank}. {hit}" for rank, hit in enumerate(hits, 1)) or "No results."


async def _hosted_hits(search: Callable[[], Awaitable[Reply]]) -> list[str]:
    """Have the model's provider search. The pages that have an excerpt come first."""
    try:
        found = (await search()).found
    except ProviderError as error:
        advice = TRY_LATER if error.kind in ("outage", "retry") else SET_UP_SEARCH
        raise ToolError(f"The search failed: {error} {advice}") from None
    if found and found.error and not found.pages:
        raise ToolError(f"The provider's search failed ({found.error}).")
    if not (found and (found.searches or found.pages)):
        raise ToolError(f"The provider made no search. Try another query. {SET_UP_SEARCH}")
    hits = []
    for page in sorted(found.pages.values(), key=lambda page: not page.excerpts):
        title = f"{page.title} ({page.date})" if page.date else page.title
        excerpt = " ".join(page.excerpts)[:LONGEST_EXCERPT]
        lines = (" ".join(part.split()) for part in (title, page.url, html.unescape(excerpt)))
        hits.append("\n".join(filter(None, lines)))
    return hits


def _retry_after(response: httpx.Response) -> float | None:
    """Return the seconds to wait before repeating a search, or None if waiting will not help."""
    if response.status_code != 429 or b"QUOTA_LIMITED" in response.content:
        return None
    # Brave lists the seconds left in each of its windows, shortest first.
    said = response.headers.get("retry-after") or response.headers.get("x-ratelimit-reset", "")
    try:
        seconds = float(said.partition(",")[0])
    except ValueError:
        seconds = 1
    return max(seconds, 0.1) if seconds <= LONGEST_WAIT else None


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


async def _addresses(url: httpx.URL, web: Web) -> list[str]:
    """Return the addresses of a URL's host, or raise if the config keeps a model from them."""
    if url.scheme not in ("http", "https") or not url.host:
        raise ToolError(f"{url} is not an http:// or https:// address.")
    try:
        found = await in_thread(socket.getaddrinfo, url.raw_host, None, type=socket.SOCK_STREAM)
    except OSError as error:
        raise ToolError(f"{url.host} cannot be resolved: {error.strerror}.") from error
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    port = url.port or (443 if url.scheme == "https" else 80)
    listed = {url.host, f"{url.host}:{port}"} & {host.lower() for host in web.allow_hosts}
    if not (web.allow_private or listed or all(map(is_public, addresses))):
        raise ToolError(
            f"{url.host} is a local or private address. The user can list it in allow_hosts, "
            "or set allow_private, under [web] in the config."
        )
    return addresses


async def _get(url: httpx.URL, web: Web) -> tuple[httpx.Response, bytes]:
    """Connect to an address that was checked: a second look-up or a proxy could go elsewhere."""
    *others, last = await _addresses(url, web)
    for address in others:
        with suppress(httpx.ConnectError, httpx.ConnectTimeout):
            return await _get_from(address, url)
    return await _get_from(last, url)


async def _get_from(address: str, url: httpx.URL) -> tuple[httpx.Response, bytes]:
    tls = await in_thread(_tls)
    async with (
        httpx.AsyncClient(verify=tls, trust_env=False, timeout=TIMEOUT) as client,
        client.stream(
            "GET",
            url.copy_with(host=address),
            headers=HEADERS | {"Host": url.netloc.decode()},
            extensions={"sni_hostname": url.raw_host.decode()},
        ) as response,
    ):
        body = bytearray()
        if not response.has_redirect_location:
            # The body is inflated here, where its size can be capped before the memory is spent.
            packed = response.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            async for chunk in response.aiter_raw():
                body += inflater.decompress(chunk, MAX_BYTES - len(body)) if packed else chunk
                if len(body) >= MAX_BYTES:
                    break
        return response, bytes(body[:MAX_BYTES])
