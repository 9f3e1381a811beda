import gzip
import json
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from support.programs import require
from tickwork.runtime.config import Config
from tickwork.runtime.tools.web import web

PAGE = """<html><head><meta charset="latin-1"><style>p {}</style></head><nav>Menu</nav>
<h1>Café</h1><p>Tea &amp; <b>cake</b>,
 see <a href="/more">more</a></p><ul><li>one<li>two</ul><pre>a
  b</pre><script>track()</script>"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.seen.append((dict(parse_qsl(url.query)), self.headers))
        page = self.server.pages.get(url.path, (404, {}, b"no such page"))
        status, headers, body = page.pop(0) if isinstance(page, list) else page
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def serve():
    servers = []

    def serve(pages, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.pages, server.seen = pages, []
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def config(**keys):
    return {"config": Config(web=keys)}


def test_only_addresses_on_the_public_internet_count_as_public():
    private = (
        "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 "
        "192.0.0.99 255.255.255.255 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 "
        "::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    )
    assert [address for address in private.split() if web.is_public(address)] == []
    assert all(map(web.is_public, ["93.184.216.34", "2606:2800::1", "::ffff:93.184.216.34"]))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
async def test_a_local_address_is_refused_however_it_is_written(call, serve, host):
    server = serve({})
    output = await call("web_fetch", url=f"http://{host}:{server.server_port}/")
    assert output.is_error and "allow_private" in output.text
    assert server.seen == []


async def test_every_redirect_is_checked(call, serve, work):
    inner = serve({"/": (200, {}, b"inside")})
    targets = {"/": f"http://{inner.host}/", "/file": f"file://{work}", "/loop": "/loop"}
    outer = serve({path: (302, {"Location": to}, b"") for path, to in targets.items()})
    for path, said in (("/", "private"), ("/file", "not an http"), ("/loop", "redirects")):
        url = f"http://{outer.host}{path}"
        output = await call("web_fetch", config(allow_hosts=[outer.host]), url=url)
        assert output.is_error and said in output.text
    assert inner.seen == []
    output = await call("web_fetch", config(allow_private=True), url=f"http://{outer.host}/")
    assert output.text == f"[Redirected to http://{inner.host}/]\ninside"


async def test_a_name_is_resolved_once_and_its_certificate_is_still_checked(
    call, serve, work, monkeypatch
):
    options = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=site.test -addext"
    command = [require("openssl"), *options.split(), "subjectAltName=DNS:site.test"]
    subprocess.run(command, cwd=work, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(work / "cert", work / "key")
    server = serve({"/": (200, {}, b"hello")}, tls)
    resolve, asked, port = socket.getaddrinfo, [], server.server_port

    def resolve_here(host, *args, **keywords):
        asked.append(host)
        return resolve("127.0.0.1", *args, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_here)
    monkeypatch.setattr(web, "_tls", lambda: ssl.create_default_context(cafile=work / "cert"))
    fetched = await call("web_fetch", config(allow_private=True), url=f"https://site.test:{port}/")
    assert (fetched.text, asked) == ("hello", [b"site.test"])
    assert server.seen[0][1]["Host"] == f"site.test:{port}"
    other = await call("web_fetch", config(allow_private=True), url=f"https://other.test:{port}/")
    assert other.is_error and "certificate" in other.text


async def test_what_is_fetched_comes_back_readable_and_bounded(call, serve, monkeypatch):
    monkeypatch.setattr(web, "MAX_BYTES", 1000)
    server = serve(
        {
            "/": (200, {"Content-Type": "text/html"}, PAGE.encode("latin-1")),
            "/image": (200, {"Content-Type": "image/png"}, b"\x89PNG"),
            "/large": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 10**6)),
        }
    )

    async def fetch(path):
        return await call(
            "web_fetch", config(allow_private=True), url=f"http://{server.host}{path}"
        )

    assert (await fetch("/")).text == (
        f"# Café\n\nTea & cake, see more <http://{server.host}/more>\n\n- one\n- two\n\na\n  b"
    )
    assert (await fetch("/image")).text == "[image/png, 4 bytes, which is not text]"
    assert (await fetch("/large")).text == "a" * 1000 + "\n[Cut at the size limit.]"
    absent = await fetch("/absent")
    assert absent.is_error and "HTTP 404" in absent.text


async def test_search_says_so_when_it_is_not_set_up(call):
    output = await call("web_search", query="tea")
    assert output.is_error and "search_url" in output.text


async def test_search_asks_searxng_or_brave(call, serve, monkeypatch):
    monkeypatch.setenv("SEARCH_KEY", "made-up")
    hit = {"title": "Tea", "url": "https://tea.test"}
    searxng = {"results": [{**hit, "content": "Hot tea"}] * 3}
    brave = {"web": {"results": [{**hit, "description": "Hot <strong>tea</strong>"}]}}
    answers = {"/search": searxng, "/brave": brave}
    server = serve({path: (200, {}, json.dumps(data).encode()) for path, data in answers.items()})
    for kind, path in (("searxng", "/"), ("brave", "/brave")):
        url = f"http://{server.host}{path}"
        given = config(search=kind, search_url=url, search_api_key_env="SEARCH_KEY")
        output = await call("web_search", given, query="tea", count=1, freshness="week")
        assert output.text == "1. Tea\nhttps://tea.test\nHot tea"
    assert [(query, headers["X-Subscription-Token"]) for query, headers in server.seen] == [
        ({"q": "tea", "format": "json", "time_range": "week"}, None),
        ({"q": "tea", "count": "1", "freshness": "pw"}, "made-up"),
    ]


BUSY = (429, {"X-RateLimit-Reset": "0, 1419704"}, b'{"error": {"code": "RATE_LIMITED"}}')
FOUND = (200, {}, b'{"web": {"results": [{"title": "Tea", "url": "https://tea.test"}]}}')


@pytest.mark.parametrize(
    ("replies", "requests", "said"),
    [
        ([BUSY, BUSY, FOUND], 3, "1. Tea"),
        ([BUSY] * 7, 6, "rate limit"),
        ([(429, BUSY[1], b'{"error": {"code": "QUOTA_LIMITED"}}'), FOUND], 1, "quota"),
        ([(429, {"Retry-After": "3600"}, b""), FOUND], 1, "rate limit"),
    ],
)
async def test_a_rate_limited_search_is_repeated_if_a_short_wait_will_do(
    call, serve, monkeypatch, replies, requests, said
):
    monkeypatch.setenv("BRAVE_API_KEY", "made-up")
    server = serve({"/": list(replies)})
    given = config(search="brave", search_url=f"http://{server.host}/")
    assert said in (await call("web_search", given, query="tea")).text
    assert len(server.seen) == requests
