import asyncio
import io
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
import structlog
import tomli_w
from prometheus_client.parser import text_string_to_metric_families

from support.model_server import Answer, ModelServer
from support.model_server import call as server_call
from support.serving import client, command, install
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork import ToolError, World, tool
from tickwork.testing import call

LOOKUP = '[stages.work]\navailable_tools = ["lookup"]\n'


@tool
async def lookup(key: str) -> str:
    """Has a bug."""
    if key == "slow":
        await asyncio.sleep(100)
    if key == "refused":
        raise ToolError("SECRET is not a key.")
    return {}["missing"]


@pytest.fixture
def records(caplog):
    caplog.set_level(logging.DEBUG, "tickwork")

    def named(event):
        return [record for record in caplog.records if getattr(record, "event", "") == event]

    yield named
    assert not any("SECRET" in str(vars(record)) for record in caplog.get_records("call"))


async def test_a_tools_exception_has_its_fields_and_a_traceback_from_the_tool_on(records):
    script = [[call("lookup", key="SECRET"), call("lookup", key="refused")], "SECRET"]
    played = await play(LOOKUP, script, "SECRET", world={"tools": [lookup]})
    [record] = records("call raised an exception")
    fields = (record.run, record.agent, record.stage, record.tool, record.levelname)
    assert fields == (played.result.run_id, "main", "work", "lookup", "ERROR")
    assert "tool='lookup'" in record.getMessage()
    kind, _, frames = record.exc_info
    assert (kind, frames.tb_frame.f_code.co_name) == (KeyError, "lookup")
    assert [one.exc_info for one in records("tool gave an error")] == [None]
    assert [one.calls for one in records("run ended")] == [2]


async def test_retries_a_pause_and_a_failure_are_logged_without_the_providers_words(records):
    statuses = iter([429, 503, 400])

    def policy(seen):
        return Answer("You sent SECRET.", status=next(statuses))

    with ModelServer(policy) as server:
        config = {
            "default_model": "lab/m",
            "providers": {"lab": server.provider()},
            "retry": {"attempts": 2, "base_ms": 0},
        }
        async with World(config) as world:
            run = await world.spawn(blueprint("[stages.s]"), "SECRET")
            assert "SECRET" in (await run.result()).reason
            await run.resume()
            assert "SECRET" in (await run.result()).error
    [retry] = records("model call will be retried")
    assert (retry.run, retry.model, retry.kind, retry.http_status) == (
        run.id,
        "lab/m",
        "outage",
        429,
    )
    assert [one.http_status for one in records("model call failed")] == [503, 400]
    for event, level in {"paused": "WARNING", "resumed": "INFO", "failed": "ERROR"}.items():
        assert [(one.run, one.levelname) for one in records(f"run {event}")] == [(run.id, level)]


@pytest.mark.parametrize("ending", ["deadline", "cancel"])
async def test_a_call_whose_outcome_is_unknown_is_logged_once(records, ending):
    text = LOOKUP + ("tool_timeout_secs = 0.01" if ending == "deadline" else "")
    model = StrictModel([call("lookup", key="slow"), "Done."])
    async with world_for(model, tools=[lookup]) as world:
        run = await world.spawn(blueprint(text), "SECRET")
        async for event in run.events():
            if ending == "cancel" and type(event).__name__ == "ToolStarted":
                await run.cancel()
    assert [(one.run, one.tool) for one in records("outcome unknown")] == [(run.id, "lookup")]


async def test_a_failed_run_names_its_cause_and_its_account(records):
    await play('[stages.s]\nmode = "output"', lambda request: "", account="acme")
    await play(LOOKUP + "max_iterations = 1", [call("SECRET")], world={"tools": [lookup]})
    first, second = records("run failed")
    assert (first.cause, first.account, second.cause) == (
        "output_invalid",
        "acme",
        "max_iterations",
    )


async def test_each_kind_of_outage_has_a_cause_and_a_token_providers_exception_is_kept(records):
    faults = iter(["hangup", "unfinished", "garbage"])
    with ModelServer(lambda seen: Answer("SECRET", fault=next(faults))) as server:
        config = {"default_model": "lab/m", "retry": {"attempts": 3, "base_ms": 0}}
        for keys in ({}, {"token_provider": lambda: 1 / 0}):
            async with World(config | {"providers": {"lab": server.provider(**keys)}}) as world:
                await (await world.spawn(blueprint("[stages.s]"), "SECRET")).result()
    attempts = [*records("model call will be retried"), *records("model call failed")]
    causes = ["connection_closed", "reply_incomplete", "reply_unreadable", "token_provider"]
    assert [one.cause for one in attempts] == causes
    assert [one.exc_info and one.exc_info[0] for one in attempts] == [
        *[None] * 3,
        ZeroDivisionError,
    ]


async def test_the_exceptions_of_a_hosts_other_code_are_logged_too(records):
    class Notes:
        def render(self, context):
            raise OSError

    class Model:
        async def complete(self, request, on_text):
            raise ZeroDivisionError

    def score(context):
        raise ValueError

    text = '[stages.s]\n[context.regions.notes]\nkind = "custom"\nmax_tokens = 100\n'
    async with world_for(Model(), functions=[score], regions={"notes": Notes()}) as world:
        for one in (text, '[stages.s]\nfunction = "score"'):
            await (await world.spawn(blueprint(one), "SECRET")).result()
    hook, *_, function = records("call raised an exception")
    assert (hook.region, hook.exc_info[0]) == ("notes", OSError)
    assert (function.function, function.exc_info[0]) == ("score", ValueError)
    assert [one.exc_info[0] for one in records("model call failed")] == [ZeroDivisionError]


async def test_a_hosts_structlog_renders_the_events_with_its_own_context(capsys):
    steps = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.dict_tracebacks,
        structlog.processors.JSONRenderer(),
    ]
    structlog.configure(steps)
    try:
        with structlog.contextvars.bound_contextvars(request="r1"):
            await play(LOOKUP, [call("lookup", key="k"), "Done."], world={"tools": [lookup]})
    finally:
        structlog.reset_defaults()
    started, failure, ended = map(json.loads, capsys.readouterr().out.splitlines())
    assert (started["event"], ended["event"]) == ("run started", "run ended")
    assert (failure["tool"], failure["request"]) == ("lookup", "r1")
    assert [frame["name"] for frame in failure["exception"][0]["frames"]] == ["lookup"]


async def test_a_log_that_cannot_be_written_does_not_fail_the_run():
    closed = io.StringIO()
    closed.close()
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(closed))
    try:
        played = await play(LOOKUP, [call("lookup", key="k"), "Done."], world={"tools": [lookup]})
    finally:
        structlog.reset_defaults()
    assert played.result.output == "Done."


def test_a_program_that_sets_nothing_up_prints_nothing_and_does_not_load_structlog():
    program = """
import sys, tickwork
from tickwork.testing import ScriptedModel
stage = tickwork.Blueprint.from_toml('[agent]\\nname = "a"\\n[stages.s]')
model = ScriptedModel([tickwork.ProviderError("No.")])
result = tickwork.run_sync(stage, "Go.", model="test/m", providers={"test": model})
print(result.status, "structlog" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("failed False\n", "")


async def test_serve_prints_its_log_as_json_and_offers_metrics_behind_its_token(tmp_path):
    home = Path(os.environ["TICKWORK_HOME"])
    folder = install(home / "blueprints", {"desk": 'tools = ["tools.py"]\n' + LOOKUP})
    (folder / "tools.py").write_text(
        "import structlog\n"
        "from tickwork import tool\n"
        "structlog.configure()\n"
        "@tool\n"
        "def lookup(key: str) -> str:\n"
        "    raise OSError(f'no answer from https://me:{key}@crm.test/v1?key={key} today')\n"
    )

    def policy(seen):
        return "Done." if seen.results else server_call("lookup", key="SECRET")

    with ModelServer(policy) as models:
        config = {"default_model": "lab/m", "providers": {"lab": models.provider()}}
        (home / "config.toml").write_text(tomli_w.dumps(config))
        with command("--metrics", "--log-json", "--allow", "*", cwd=tmp_path) as (process, url):
            async with client(url) as http, client(url, "wrong") as stranger:
                await http.post(
                    "/api/runs", json={"blueprint": "desk", "task": "SECRET", "id": "a"}
                )
                await http.get("/api/runs/a?wait=100")
                assert (await stranger.get("/metrics")).status_code == 401
                scraped = (await http.get("/metrics")).text
            process.terminate()
            printed = process.stderr.read()
    families = text_string_to_metric_families(scraped)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert values["gen_ai_client_inference_duration_seconds_count"] == 2
    assert values["gen_ai_client_inference_usage_input_tokens_total"] > 0
    assert ":describe" not in scraped
    assert values["tickwork_run_stops_total"] == 1
    lines = map(json.loads, printed.splitlines())
    _, failure, ended = [record for record in lines if "run" in record]
    assert (failure["level"], failure["run"], failure["tool"]) == ("error", "a", "lookup")
    assert failure["exception"].endswith("OSError: no answer from https://crm.test/v1 today")
    assert ended["event"] == "run ended" and "SECRET" not in printed + scraped
