import os
import ssl
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import pytest
import trustme

from support.model_server import APIS, ModelServer, script
from tickwork.components.entries import Entry
from tickwork.components.inference import Block, Request
from tickwork.components.tools import ToolSpec
from tickwork.runtime.config import Config
from tickwork.runtime.providers.gateway import Gateway

SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
TOOLS = (ToolSpec("lookup", "Look up a record by key.", SCHEMA), ToolSpec("note", "Note.", SCHEMA))


@dataclass
class Agent:
    """Just enough of an agent to hold a conversation through a gateway."""

    gateway: Gateway
    model: str
    server: ModelServer | None = None
    system: tuple = (Block("Be brief.", cache=True),)
    tools: tuple = TOOLS
    entries: list = field(default_factory=lambda: [Entry(0, "user", "Begin.")])
    memo: dict | None = field(default_factory=dict)
    deltas: list = field(default_factory=list)
    retries: list = field(default_factory=list)

    def add(self, kind, text="", **fields):
        self.entries.append(Entry(len(self.entries), kind, text, **fields))

    def request(self, **fields):
        fields = {"max_output_tokens": 500, "tools": self.tools, "memo": self.memo, **fields}
        return Request(self.model, self.system, tuple(self.entries), **fields)

    async def step(self, result="found", **fields):
        """Call the model, and answer its calls or its text."""
        reply = await self.gateway.complete(self.request(**fields), self.deltas.append, self.retry)
        self.add("assistant", reply.text, calls=reply.calls, reasoning=reply.reasoning)
        for call in reply.calls:
            self.add("result", result, call_id=call.id, tool=call.name)
        if not reply.calls:
            self.add("user", "Go on.")
        return reply

    def retry(self, error, delay):
        self.retries.append((str(error), delay))
        self.deltas.clear()

    def sibling(self):
        return Agent(self.gateway, self.model, self.server, self.system, self.tools)


class Lab:
    """Makes servers, gateways and agents, and closes them after the test."""

    def __init__(self, stack):
        self.stack = stack
        self.keys = {}  # added to the table of every provider

    def server(self, *answers, policy=None, **options):
        return self.stack.enter_context(ModelServer(policy or script(*answers), **options))

    def gateway(self, hosts=None, **config):
        tables = config.get("providers", {})
        config["providers"] = {name: self.keys | table for name, table in tables.items()}
        gateway = Gateway(Config.model_validate({"retry": {"base_ms": 1}, **config}), hosts)
        self.stack.push_async_callback(gateway.aclose)
        return gateway

    def agent_of(self, gateway, model):
        return Agent(gateway, model)

    def agent(self, api, *answers, model="lab/m", policy=None, window=200_000, retry=None, **keys):
        server = self.server(*answers, policy=policy, window=window)
        providers = {model.partition("/")[0]: server.provider(api, **keys)}
        retry = {"base_ms": 1, **(retry or {})}
        return Agent(self.gateway(providers=providers, retry=retry), model, server)


@pytest.fixture
async def lab(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with AsyncExitStack() as stack:
        yield Lab(stack)


@pytest.fixture(params=[None, "httpx"], ids=["direct", "httpx"])
def either_client(request, lab):
    lab.keys["http_client"] = request.param


@pytest.fixture
def tls(monkeypatch, tmp_path):
    """A server's TLS settings, from an authority that is trusted."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return context


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param
