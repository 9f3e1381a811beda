"""AG-UI, driven by `@ag-ui/client`, which also checks the order of the events."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

import pytest
import uvicorn
from starlette.applications import Starlette

from support.model_server_replies import THOUGHT
from support.programs import missing, require
from support.serving import TOKEN, client, command
from support.shop import PICTURE, STORY
from support.waiting import soon
from tickwork import Blueprint, World
from tickwork.ag_ui import AgUiApp
from tickwork.runtime.server import hosting

CLIENT = Path(__file__).parent / "ag_ui_client"
SIGNED_IN = {"authorization": f"Bearer {TOKEN}"}


@pytest.fixture
async def step():
    if not (CLIENT / "node_modules").exists():
        missing(f"`npm install --no-package-lock` has not been run in {CLIENT}")
    process = await asyncio.create_subprocess_exec(
        require("node"), CLIENT / "front_end.js", stdin=PIPE, stdout=PIPE, limit=2**22
    )

    async def take(**order):
        process.stdin.write(json.dumps(order).encode() + b"\n")
        return json.loads(await soon(process.stdout.readline()))

    yield take
    process.kill()
    await process.wait()


def reply(outcome):
    assert outcome["error"] is None
    assert outcome["events"][0]["protocolVersion"].startswith("1.")
    assert outcome["events"][-1]["type"] == "RUN_FINISHED", outcome["events"][-1]
    return outcome["messages"][-1]["content"]


def resolved(payload):
    return {"status": "resolved", "payload": payload}


async def test_a_thread_goes_through_approvals_a_crash_and_a_reload(shop, step):
    with command(cwd=shop.work) as (_, url):
        start = {"url": f"{url}api/ag-ui/desk", "headers": SIGNED_IN, "thread": "t1"}
        assert reply(await step(**start, say="Hello")) == "Heard: Hello"
        await step(say="Refund A1")
        assert "declined" in reply(await step(answer=resolved({"approved": False})))
        asked = await step(say="Refund A1")
        [interrupt], [call] = asked["interrupts"], asked["messages"][-1]["toolCalls"]
        assert (interrupt["reason"], interrupt["toolCallId"]) == ("tool_call", call["id"])
        assert json.loads(call["function"]["arguments"]) == {"order": "A1"}
    assert shop.refunds == []
    with command(cwd=shop.work) as (_, url):
        start["url"] = f"{url}api/ag-ui/desk"
        reloaded = await step(**start)
        assert reloaded["interrupts"] == [interrupt]
        assert [one["content"] for one in reloaded["messages"][:2]] == ["Hello", "Heard: Hello"]
        done = await step(answer=resolved(True))
        assert reply(done) == "Result: refunded A1"
        assert done["messages"][-2]["toolCallId"] == call["id"]
        assert reloaded["messages"][-1]["toolCalls"] == [call]

        await step(say="Pick a colour")
        wrong = await step(answer=resolved("green"))
        assert "red, blue" in wrong["events"][-1]["message"]
        await step(**start)
        assert reply(await step(answer=resolved("red"))) == "Result: red"
    assert (shop.refunds, len(await shop.runs())) == (["A1"], 1)


async def test_aborting_stops_the_reply_and_the_thread_goes_on(shop, step):
    with command(cwd=shop.work) as (_, url):
        start = {"url": f"{url}api/ag-ui/desk", "headers": SIGNED_IN, "thread": "t1"}
        stopped = await step(**start, say="Tell a story", stop=True)
        assert STORY.startswith(stopped["messages"][-1]["content"])
        await shop.reaches("waiting")
        assert reply(await step(say="Again")) == "Heard: Tell a story, Again"
        assert "401" in (await step(**start | {"headers": {}}, say="Hello"))["error"]
        async with client(url) as http:
            assert (await http.post("/api/ag-ui/desk", json={"threadId": 1})).status_code == 400
            assert (await http.post("/api/ag-ui/dusk", json={})).status_code == 404


async def test_the_servers_checks_and_limits_apply(shop):
    said = {"id": "1", "role": "user", "content": "Hello"}
    body = json.dumps({"threadId": "half an emoji \ud83d", "runId": "r", "messages": [said]})
    with command("--max-tokens", "10", cwd=shop.work) as (_, url):
        async with client(url) as http:
            for header in ({"host": "shop.example"}, {"origin": "https://shop.example"}):
                refused = await http.post("/api/ag-ui/desk", content=body, headers=header)
                assert refused.status_code == 403
            assert (await http.post("/api/ag-ui/desk", content=body * 100_000)).status_code == 413
            last = (await http.post("/api/ag-ui/desk", content=body)).text.split("data: ")[-1]
    assert json.loads(last)["type"] == "RUN_ERROR"
    assert "paused" in json.loads(last)["message"]


@asynccontextmanager
async def mounted(shop):
    desk = Blueprint.load(shop.home / "blueprints/desk.toml")
    async with World(shop.home / "config.toml", store=shop.home / "runs.db") as world:
        app = Starlette()
        app.mount("/agent", AgUiApp(world, desk, user=lambda request: request.headers.get("user")))
        with hosting.listen("127.0.0.1", 0) as listener:
            server = uvicorn.Server(uvicorn.Config(app, log_config=None))
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield f"{hosting.url_of(listener)}/agent/"
            finally:
                server.should_exit = True
                await serving


async def test_a_host_decides_whose_thread_it_is(shop, step):
    async with mounted(shop) as url:
        ann, bob = ({"url": url, "thread": "t1", "headers": {"user": u}} for u in ("ann", "bob"))
        [interrupt] = (await step(**ann, say="Refund A1"))["interrupts"]
        assert (await step(**bob))["messages"] == []
        assert reply(await step(**bob, say="Hello")) == "Heard: Hello"
        resume = [{"interruptId": interrupt["id"], **resolved(True)}]
        body = {"threadId": "t1", "runId": "r", "messages": [], "resume": resume}
        async with client(url) as http:
            assert "not open" in (await http.post("", json=body, headers={"user": "bob"})).text
            assert (await http.post("", json=body)).status_code == 401
            as_form = await http.post("", content=json.dumps(body), headers={"user": "ann"})
            assert (as_form.status_code, shop.refunds) == (415, [])
            await http.post("", json=body, headers={"user": "ann"})
    assert shop.refunds == ["A1"]
    assert [run.metadata["user"] for run in await shop.runs()] == ["bob", "ann"]


async def test_an_image_reaches_the_model(shop, step):
    source = {"type": "data", "value": PICTURE, "mimeType": "image/png"}
    content = [{"type": "text", "text": "Look"}, {"type": "image", "source": source}]
    async with mounted(shop) as url:
        reply(await step(url=url, thread="t1", headers={"user": "ann"}, say=content))
    assert PICTURE in str(shop.model.seen[-1].body)


async def test_an_approval_in_a_script_names_no_call_that_the_client_lacks(shop, step):
    with command(cwd=shop.work) as (_, url):
        start = {"url": f"{url}api/ag-ui/desk", "headers": SIGNED_IN, "thread": "t1"}
        [interrupt] = (await step(**start, say="Use a script"))["interrupts"]
        assert interrupt["metadata"]["arguments"] == {"order": "S1"}
        assert "toolCallId" not in interrupt
        await step(answer=resolved(True))
        done = await step(answer=resolved(True))
    assert reply(done) == "Result: ['refunded S1', 'refunded S2']"
    assert [one["role"] for one in done["messages"]] == ["user", "assistant", "tool", "assistant"]


async def test_a_blueprint_can_show_its_reasoning(shop, step):
    shop.show_reasoning()
    with command(cwd=shop.work) as (_, url):
        await step(url=f"{url}api/ag-ui/desk", headers=SIGNED_IN, thread="t1", say="Hello")
        done = await step(say="Again")
    assert [one["role"] for one in done["messages"]] == ["user", "reasoning", "assistant"] * 2
    assert done["messages"][1]["content"] == THOUGHT
