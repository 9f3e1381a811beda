import asyncio
import json
import math
import os
import socket
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from support.scripts import offering, running
from support.serving import COMMAND, hosted
from support.waiting import until
from support.worlds import StrictModel, blueprint, world_for
from tickwork import ConfigError, ProviderError, World, tool
from tickwork.components.models import Usage
from tickwork.runtime.monitoring import conventions, telemetry
from tickwork.runtime.world import engine_of
from tickwork.testing import call

TEAM = """
[stages.split]
mode = "fan_out"
worker_stage = "scan"
merge_stage = "merge"
[stages.scan]
allow_as_worker = true
available_tools = ["lookup"]
[stages.merge]
system_prompt = "SECRET instructions"
"""
WRITER = '[stages.work]\navailable_tools = ["write_file"]\n'


@tool(read_only=True)
def lookup(key: str) -> str:
    """Look a key up."""
    if key.endswith("b"):
        raise ValueError("SECRET failure")
    return "SECRET value"


def team(request):
    offered = {spec.name for spec in request.tools}
    if "fan_out" in offered:
        return call("fan_out", items=[{"id": f"SECRET {n}", "context": f"item-{n}"} for n in "ab"])
    if "lookup" in offered and request.messages[-1].kind != "result":
        key = "SECRET b" if "item-b" in request.text else "SECRET a"
        return [call("lookup", key=key), call("SECRET_tool")]
    return "SECRET reply"


@dataclass
class Span:
    name: str
    raw: object
    facts: dict


class Receiver(HTTPServer):
    """OTLP over HTTP, read with the protocol's own protobuf definitions."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Export)
        self.url, self.bodies = f"http://127.0.0.1:{self.server_port}", []
        self.metrics = []
        self.config = {"tracing": {"enabled": True, "endpoint": self.url}}

    def spans(self, name=""):
        return [
            Span(span.name, span, {one.key: value_of(one.value) for one in span.attributes})
            for body in self.bodies
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
            if span.name.startswith(name)
        ]


def value_of(value):
    found = getattr(value, value.WhichOneof("value"))
    return [value_of(one) for one in found.values] if hasattr(found, "values") else found


class Export(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if known := self.path == "/v1/traces":
            self.server.bodies.append(body)
        elif known := self.path == "/v1/metrics":
            self.server.metrics.append(body)
        self.send_response(200 if known else 404)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def run_team(config, **options):
    async with world_for(StrictModel(team, price=2), config, tools=[lookup], **options) as world:
        return await (await world.spawn(blueprint(TEAM), "SECRET task")).result()


async def test_a_run_reaches_the_receiver_as_one_tree_without_its_content(receiver):
    result = await run_team(receiver.config)
    spans = {span.raw.span_id: span for span in receiver.spans()}

    def path(span):
        above = spans.get(span.raw.parent_span_id)
        if above is None:
            return span.name
        assert above.raw.start_time_unix_nano <= span.raw.start_time_unix_nano
        assert span.raw.end_time_unix_nano <= above.raw.end_time_unix_nano
        return f"{path(above)} > {span.name}"

    root, split = "invoke_agent test", "invoke_agent test > stage split"
    scan = f"{split} > invoke_agent test > stage scan"
    assert Counter(map(path, spans.values())) == {
        root: 1,
        split: 1,
        f"{split} > chat model": 1,
        f"{split} > execute_tool fan_out": 1,
        f"{split} > invoke_agent test": 2,
        scan: 2,
        f"{scan} > chat model": 4,
        f"{scan} > execute_tool lookup": 2,
        f"{scan} > execute_tool _OTHER": 2,
        f"{root} > stage merge": 1,
        f"{root} > stage merge > chat model": 1,
    }
    assert len({span.raw.trace_id for span in spans.values()}) == 1
    assert {span.facts["gen_ai.conversation.id"] for span in spans.values()} == {result.run_id}
    chats = [span.facts for span in receiver.spans("chat")]
    assert sum(one["gen_ai.usage.input_tokens"] for one in chats) == result.usage.input_tokens
    assert sum(one["tickwork.cost_usd"] for one in chats) == pytest.approx(result.usage.cost_usd)
    assert {one["gen_ai.provider.name"] for one in chats} == {"test"}
    errors = [span.facts.get("error.type") for span in receiver.spans("execute_tool lookup")]
    assert Counter(errors) == {None: 1, "tool_error": 1}
    assert b"SECRET" not in b"".join(receiver.bodies)


async def test_content_is_sent_when_asked_for_under_the_conventions_names(receiver):
    receiver.config["tracing"]["content"] = True
    await run_team(receiver.config)
    used = {name for span in receiver.spans() for name in span.facts if name.startswith("gen_ai")}
    # The package of constants does not have the new name for cache writes yet.
    assert used - {"gen_ai.usage.cache_write.input_tokens"} <= {
        value for value in vars(gen_ai_attributes).values() if isinstance(value, str)
    }
    last = max(receiver.spans("chat"), key=lambda span: span.raw.start_time_unix_nano).facts
    assert "SECRET instructions" in last["gen_ai.system_instructions"]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "SECRET reply"}],
            "finish_reason": "stop",
        }
    ]
    said = [part for one in json.loads(last["gen_ai.input.messages"]) for part in one["parts"]]
    assert next(p for p in said if p["type"] == "tool_call")["arguments"]["items"][0]["id"]
    results = {span.facts.get("gen_ai.tool.call.result") for span in receiver.spans("execute")}
    assert "SECRET value" in results


async def test_nothing_is_exported_unless_asked_for(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    await run_team({})
    assert not receiver.bodies
    await run_team({"tracing": {"enabled": True}})
    assert receiver.spans("invoke_agent")


async def test_summaries_failures_and_evictions_reach_a_hosts_own_provider():
    provider, kept = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(kept))
    turns = iter(range(40))

    def policy(request):
        if not request.tools:
            return "A summary."
        if (n := next(turns, None)) is None:
            return ProviderError("SECRET refusal")
        return call("lookup", key=f"{n} " * 150)

    text = '[stages.work]\navailable_tools = ["lookup"]\n'
    model = StrictModel(policy, window=6000)
    async with world_for(model, tools=[lookup], tracing=provider) as world:
        result = await (await world.spawn(blueprint(text), "Go.")).result()
    *spans, stage, root = kept.get_finished_spans()
    chats = [span.attributes for span in spans if span.name == "chat model"]
    assert len(chats) == len(model.requests) == result.usage.calls + 1
    assert any(one.get("tickwork.purpose") == "summary" for one in chats)
    assert (chats[-1]["error.type"], root.attributes["error.type"]) == ("rejected", "failed")
    assert not root.status.is_ok and root.status.description is None
    assert "conversation" in {event.attributes["tickwork.region"] for event in stage.events}


async def test_a_function_stage_has_a_span_that_shows_its_failure():
    provider, kept = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(kept))

    def score(ctx):
        raise ValueError("SECRET")

    async with World(functions=[score], tracing=provider) as world:
        await (await world.spawn(blueprint('[stages.rate]\nfunction = "score"'), "Go.")).result()
    function, stage, _ = kept.get_finished_spans()
    assert (function.name, function.parent.span_id) == ("function rate", stage.context.span_id)
    assert function.attributes["error.type"] == "function_error"
    assert function.status.description is None


async def test_an_approval_stays_in_its_trace_and_a_restart_starts_another(receiver, tmp_path):
    write = call("write_file", path="a.txt", content="a")
    for script in ([write, write], ["Done."]):
        model = StrictModel(script)
        async with hosted(tmp_path, model, {"writer": WRITER}, config=receiver.config) as server:
            if len(script) == 2:
                await server.settled(await server.start("writer", id="one"))
            await server.http.post("/api/runs/one/answers", json={"value": "yes"})
            await server.settled("one")
    traces = {}
    for span in receiver.spans():
        traces.setdefault(span.raw.trace_id, []).append(span.name.split()[0])
    assert list(traces.values()) == [
        ["chat", "execute_tool", "chat", "stage", "invoke_agent"],
        ["execute_tool", "chat", "stage", "invoke_agent"],
    ]


async def test_a_receiver_that_is_down_costs_the_run_nothing(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.2")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        result = await run_team({"tracing": {"enabled": True, "endpoint": endpoint}})
    assert result.status == "complete"


async def test_a_missing_extra_and_a_bad_endpoint_are_explained(monkeypatch):
    with pytest.raises(ConfigError, match="must be a URL"):
        World({"tracing": {"endpoint": "localhost:4318"}})
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    with pytest.raises(ConfigError, match="`otel` extra"):
        await run_team({"tracing": {"enabled": True}})


def test_the_command_line_exports_before_it_exits(receiver):
    config = f'[tracing]\nenabled = true\nendpoint = "{receiver.url}/"\n'
    Path(os.environ["TICKWORK_HOME"], "config.toml").write_text(config)
    done = subprocess.run([*COMMAND, "demo", "--json"], capture_output=True, check=True)
    assert len(receiver.spans("chat")) == json.loads(done.stdout)["usage"]["calls"] > 0


def test_cache_writes_have_their_present_name_and_their_earlier_one():
    attributes = conventions.usage(Usage(input_tokens=9, cache_write_tokens=7))
    for name in ("cache_write", "cache_creation"):
        assert attributes[f"gen_ai.usage.{name}.input_tokens"] == 7


async def test_a_scripts_calls_are_inside_its_span_and_deferred_tools_have_their_names(receiver):
    code = "import time\ntime.sleep(0)\nawait lookup('SECRET a')\nawait call_tool('SECRET_tool')"
    model = StrictModel(running(code))
    stage = blueprint(offering("lookup", more='deferred_tools = ["lookup"]'))
    async with world_for(model, receiver.config, tools=[lookup]) as world:
        await (await world.spawn(stage, "Go.")).result()
    [script] = receiver.spans("execute_tool run_code")
    inside = [one.name for one in receiver.spans() if one.raw.parent_span_id == script.raw.span_id]
    assert inside == [f"execute_tool {name}" for name in ("time.sleep", "lookup", "_OTHER")]
    assert b"SECRET" not in b"".join(receiver.bodies)


CHAT = '[stages.talk]\nmode = "chat"\navailable_tools = ["query", "write_file"]\n'


class Host:
    """A program with a tracer of its own."""

    def __init__(self):
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.kept = InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.kept))
        self.span = self.provider.get_tracer("host").start_as_current_span

    def paths(self, name):
        spans = {span.context.span_id: span for span in self.kept.get_finished_spans()}

        def path(span):
            above = span.parent and spans[span.parent.span_id]
            return f"{path(above)} > {span.name}" if above else span.name

        return sorted(path(span) for span in spans.values() if span.name.startswith(name))


@pytest.mark.parametrize("overlap", [False, True])
async def test_each_turn_is_a_child_of_its_caller_and_a_tools_spans_nest_in_it(overlap):
    host = Host()

    @tool(read_only=True)
    def query() -> str:
        """Ask the database."""
        with host.span("SELECT"):
            return "A row."

    def policy(request):
        with host.span("POST"):
            return "Done." if request.messages[-1].kind == "result" else call("query")

    async def ask(run, name):
        with host.span(name):
            await run.ask("Look.")

    async with world_for(StrictModel(policy), tools=[query], tracing=host.provider) as world:
        with host.span("first"):
            run = await world.spawn(blueprint(CHAT), "Look.")
        if overlap:
            await asyncio.gather(ask(run, "second"), ask(run, "third"))
        else:
            await run.result()
            await ask(run, "second")
            await ask(run, "third")
        await run.result()
        # The spans have ended, though the world is open and the chat goes on.
        stages = [
            f"{name} > invoke_agent test > stage talk" for name in ("first", "second", "third")
        ]
        assert host.paths("stage") == stages
    assert host.paths("SELECT") == [f"{stage} > execute_tool query > SELECT" for stage in stages]
    assert host.paths("POST") == sorted(2 * [f"{stage} > chat model > POST" for stage in stages])


async def test_a_resumed_run_is_a_child_of_whoever_resumed_it(tmp_path):
    host = Host()
    for name, answer in (("start", ProviderError("Down.", "outage")), ("resume", "Done.")):
        options = {"store": tmp_path / "runs.db", "tracing": host.provider}
        async with world_for(StrictModel([answer]), **options) as world:
            with host.span(name):
                if name == "start":
                    run = await world.spawn(blueprint("[stages.s]"), "Go.", id="one")
                else:
                    run = await world.resume("one")
            await run.result()
    assert [path.split(" > ")[0] for path in host.paths("chat")] == ["resume", "start"]


async def test_spans_carry_the_chosen_metadata_and_the_version():
    host = Host()
    config = {"tracing": {"metadata": ["tenant", "tags", "absent"]}}
    text = '[agent]\nname = "test"\nversion = "2.1"\n[stages.s]'
    async with world_for(StrictModel(["Done."]), config, tracing=host.provider) as world:
        metadata = {"tenant": "acme", "tags": ["a", 1], "email": "SECRET"}
        run = await world.spawn(blueprint(text), "Go.", metadata=metadata)
        await run.result()
        assert (await run.info()).version == "2.1"
    spans = host.kept.get_finished_spans()
    assert len(spans) == 3 and spans[-1].attributes["gen_ai.agent.version"] == "2.1"
    for span in spans:
        carried = {key: value for key, value in span.attributes.items() if "metadata" in key}
        assert carried == {"tickwork.metadata.tenant": "acme", "tickwork.metadata.tags": '["a",1]'}


async def test_the_spans_of_a_run_that_leaves_this_world_are_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(telemetry, "SWEEP_SECONDS", 0.01)
    host = Host()
    model = StrictModel([call("write_file", path="a.txt", content="a")])
    async with world_for(model, tracing=host.provider) as world:
        run = await world.spawn(blueprint(WRITER), "Go.", workdir=tmp_path)
        await run.result()
        await asyncio.sleep(0.05)
        assert [span.name for span in host.kept.get_finished_spans()] == ["chat model"]
        engine = engine_of(world)
        engine.park(math.inf)
        await engine.claims.unpark(run.id)
        await until(lambda: len(host.kept.get_finished_spans()) == 3, "the spans to end")


async def test_the_server_continues_its_callers_trace(receiver, tmp_path):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    blueprints = {"one": "[stages.s]"}
    async with hosted(
        tmp_path, StrictModel(["Done."]), blueprints, config=receiver.config
    ) as server:
        server.http.headers["traceparent"] = f"00-{trace}-00f067aa0ba902b7-01"
        await server.settled(await server.start("one"))
    assert {span.raw.trace_id.hex() for span in receiver.spans()} == {trace}


async def test_metrics_reach_the_receiver_by_the_time_the_world_has_closed(receiver):
    await run_team({"metrics": receiver.config["tracing"]})
    assert b"gen_ai.client.inference.duration" in receiver.metrics[-1] and not receiver.bodies
    assert b"SECRET" not in b"".join(receiver.metrics)


def test_the_clouds_have_the_conventions_names():
    names = [conventions.model(f"{one}/m") for one in ("azure", "bedrock", "vertex", "google")]
    known = {value.value for value in gen_ai_attributes.GenAiProviderNameValues}
    assert len({name["gen_ai.provider.name"] for name in names} & known) == 4
