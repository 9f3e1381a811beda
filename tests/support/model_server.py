"""A strict model provider on loopback, in all four dialects. A policy function plays the model.

    with ModelServer(script(call("lookup", key="a"), Answer(status=500), "done")) as server:
        config = {"providers": {"lab": server.provider("anthropic")}}
        ...
        assert server.seen[-1].results == ["value of a"]

Like the real services it refuses malformed conversations, enforces a window, binds Anthropic's
thinking to its prefix, checks the other dialects' reasoning state, and bills a prefix cache.
Leaving the block fails the test if anything was refused; clear `refusals` where that was meant.
Each request has a thread of its own, so a policy may block.
"""

import hashlib
import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.model_server_replies import WRITERS, error_body, error_event, overflow_body
from support.model_server_requests import (
    READERS,
    Item,
    Malformed,
    check_conversation,
    first_effort,
    require,
)

APIS = tuple(READERS)
# These are relative to the price of input, as they are for the default models.
READ_PRICE = 0.05
WRITE_PRICE = 1.25
MIN_CACHED, LOOKBACK = 1024, 20
ROUTES = {
    r"/v1/messages": "anthropic",
    r"/v1/chat/completions": "openai-chat",
    r"/v1/responses": "openai-responses",
    r"/v1beta/models/[^/]+:(generateContent|streamGenerateContent\?alt=sse)": "gemini",
}


def count_tokens(text):
    """A token for every four bytes, and a thousand for each file."""
    return (len(text.encode()) + 3) // 4 + 1000 * text.count("<file ")


@dataclass
class Seen:
    """A request that reached the policy, in the same form for every dialect."""

    api: str
    model: str
    items: list[Item]
    tools: list[str]  # those that may be called now
    body: dict
    headers: dict
    stream: bool
    tokens: int = 0
    cache_read: int = 0
    cache_write: int = 0
    signature: str = ""  # of the reasoning state in its reply

    @property
    def text(self):
        """Everything but tool definitions and reasoning."""
        return "\n".join(item.text for item in self.items if item.kind not in ("tool", "thought"))

    @property
    def system(self):
        return "\n".join(self.of("system"))

    @property
    def effort(self):
        """The effort that the model replies with, or "" for its default."""
        return [first_effort(self.body), *self.of("effort")][-1]

    @property
    def results(self):
        return self.of("result")

    @property
    def bill(self):
        """The input's price, counted in uncached tokens."""
        read, write = self.cache_read, self.cache_write
        return self.tokens - read - write + read * READ_PRICE + write * WRITE_PRICE

    def of(self, kind):
        """The texts of one kind: tool, system, user, assistant, call, result or thought."""
        return [item.text for item in self.items if item.kind == kind]


@dataclass
class Answer:
    """What a policy returns. A plain string stands for `Answer(text)`.

    `fault` spoils a 200: "cut" drops the connection halfway, "unfinished" ends the body cleanly
    before the finish event, "stall" sends only keep-alives from halfway, "error" sends an error
    event there, "garbage" sends a web page, and "hangup" sends nothing at all.
    """

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments as a dict or as raw text)
    stop: str = "end"  # or "length" or "refusal"
    think: bool = True
    status: int = 200  # any other is an error, with `text` as its message
    headers: dict = field(default_factory=dict)
    fault: str | None = None
    delay: float = 0  # seconds before the first byte; until then the cache entry is unreadable
    raw: dict | list | None = None  # sent as it is: a body, or a list of events

    @property
    def tokens(self):
        return count_tokens(f"{self.text}{self.calls or ''}".encode(errors="replace").decode()) + 5


def call(name, /, **arguments):
    return Answer(calls=[(name, arguments)])


def script(*answers):
    """A policy that gives these answers in turn."""
    rest = iter(answers)
    return lambda seen: next(rest)


class ModelServer:
    def __init__(self, policy, window=200_000, tls=None):
        self.policy, self.window = policy, window
        self.seen = []
        self.refusals = []  # malformed requests, and exceptions in the policy
        self.overflows = 0
        self.connections = 0
        self.pages = {}  # path to the JSON that it serves, for what is not a model call
        self.closing = threading.Event()
        self._cache = set()
        self._numbers = itertools.count(1)
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        assert not self.refusals, self.refusals

    def provider(self, api="openai-chat", **keys):
        """The `[providers.NAME]` table that reaches this server."""
        url = self.url + ("/v1" if api.startswith("openai") else "")
        return {"api": api, "base_url": url, "context_window": self.window, **keys}

    def read(self, api, path, headers, data):
        body = json.loads(data)
        json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
        model = body.get("model") or re.search(r"models/(.+):", path)[1]
        items, tools = READERS[api](body, headers)
        check_conversation(items)
        stream = bool(body.get("stream")) or "alt=sse" in path
        seen = Seen(api, model, items, tools, body, headers, stream)
        seen.tokens = sum(count_tokens(item.text) + 3 for item in items)
        # Only Anthropic's signatures cover the prefix; the others are valid for their model.
        prefix = _digest(api, model)
        for item in items:
            if item.kind == "thought":
                require(
                    item.id == prefix,
                    "thinking block is bound to a different conversation"
                    if api == "anthropic"
                    else "invalid_encrypted_content",
                )
            elif api == "anthropic":
                prefix = _digest(prefix, item.kind, item.id, item.text)
        seen.signature = prefix
        return seen

    def answer(self, seen):
        """Bill the request and ask the policy.

        Anthropic caches only at marked blocks, and caches messages for one `tool_choice`.
        Every API caches them for one effort.
        """
        prefixes, prefix, size = [], _digest(seen.api, seen.model), 0
        choice = seen.body.get("tool_choice", {"type": "auto"}) if seen.api == "anthropic" else ""
        choice = [choice, first_effort(seen.body)]
        for item in seen.items:
            if choice and item.kind not in ("tool", "system"):
                prefix, choice = _digest(prefix, json.dumps(choice, sort_keys=True)), ""
            prefix = _digest(prefix, item.kind, item.id, item.text)
            size += count_tokens(item.text) + 3
            prefixes.append((prefix, size))
        marks = [
            at
            for at, item in enumerate(seen.items)
            if (item.marked or seen.api != "anthropic") and prefixes[at][1] >= MIN_CACHED
        ]
        near = {pair for at in marks for pair in prefixes[max(at - LOOKBACK, 0) : at + 1]}
        seen.cache_read = max((size for key, size in near if key in self._cache), default=0)
        if marks and seen.api != "gemini":
            seen.cache_write = prefixes[marks[-1]][1] - seen.cache_read
        self.seen.append(seen)
        answer = self.policy(seen)
        answer = Answer(answer) if isinstance(answer, str) else answer
        self.closing.wait(answer.delay)
        if answer.status == 200:
            self._cache.update(prefixes[at][0] for at in marks)
        return answer, [f"call_{next(self._numbers)}" for _ in answer.calls]


def _digest(*parts):
    return hashlib.blake2s("\0".join(parts).encode(), digest_size=12).hexdigest()


class _Http(ThreadingHTTPServer):
    request_queue_size = 2048

    def handle_error(self, request, address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.owner.connections += 1

    def log_message(self, *_):
        pass

    def do_GET(self):
        page = self.server.owner.pages.get(self.path)
        self.send_json(404 if page is None else 200, page or {"error": "no such page"})

    def do_POST(self):
        owner, length = self.server.owner, int(self.headers["content-length"])
        if len(data := self.rfile.read(length)) < length:
            return None
        path = re.sub(r"^http://[^/]+", "", self.path)  # as a proxy is addressed
        api = next((api for route, api in ROUTES.items() if re.fullmatch(route, path)), None)
        if api is None:
            return self.do_GET()
        try:
            seen = owner.read(api, path, {k.lower(): v for k, v in self.headers.items()}, data)
            if seen.tokens > owner.window:
                owner.overflows += 1
                return self.send_json(400, overflow_body(api, seen.tokens, owner.window))
            answer, ids = owner.answer(seen)
        except Exception as error:
            message = str(error) if isinstance(error, Malformed) else repr(error)
            owner.refusals.append(message)
            return self.send_json(400, error_body(api, 400, message))
        if answer.status != 200 or isinstance(answer.raw, dict):
            body = answer.raw or error_body(api, answer.status, answer.text or "try again")
            return self.send_json(answer.status, body, answer.headers)
        if answer.fault == "hangup":
            self.close_connection = True
            return None
        if answer.fault == "garbage":
            return self.send(200, "text/html", b"<html>Please sign in to the network</html>")
        if answer.raw is not None:
            return self.send_events(api, answer.raw, answer.fault)
        whole, events = WRITERS[api](seen, answer, ids)
        if seen.stream:
            return self.send_events(api, events, answer.fault)
        if answer.fault == "error":
            return self.send_json(200, error_body(api, 500, "overloaded"))
        if answer.fault == "stall":
            owner.closing.wait()
        return self.send(200, "application/json", json.dumps(whole).encode(), cut=answer.fault)

    def send_json(self, status, body, headers=None):
        self.send(status, "application/json", json.dumps(body).encode(), headers)

    def send(self, status, kind, data, headers=None, cut=False):
        self.begin(status, {"content-type": kind, "content-length": len(data), **(headers or {})})
        self.wfile.write(data[: len(data) // 2] if cut else data)
        self.close_connection = bool(cut)

    def send_events(self, api, events, fault):
        self.begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        if fault:
            events = events[: len(events) // 2] + ([error_event(api)] if fault == "error" else [])
        text = "".join(_frame(api, event) for event in events)
        self.chunk(text[: len(text) // 2 + 1])  # an event may straddle two reads
        self.chunk(text[len(text) // 2 + 1 :])
        while fault == "stall" and not self.server.owner.closing.wait(0.01):
            self.chunk(_frame(api, {"type": "ping"}) if api == "anthropic" else ": keep-alive\n\n")
        if fault == "cut":
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def chunk(self, text):
        if data := text.encode():
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def _frame(api, event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}" + ("\r\n\r\n" if api == "gemini" else "\n\n")
