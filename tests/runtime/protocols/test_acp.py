"""`tickwork acp`, driven by the protocol's own Python client."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import pytest
from acp import schema

from support.model_server import Answer, call
from support.model_server_replies import THOUGHT
from support.serving import COMMAND, install
from support.shop import PICTURE, STORY
from support.waiting import soon, until
from tickwork import RunInfo
from tickwork.runtime.protocols.acp_updates import sessions_page


class Editor:
    def __init__(self):
        self.updates, self.requests, self.choices = [], [], asyncio.Queue()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.requests.append((tool_call, {one.kind: one.option_id for one in options}))
        if kind := await self.choices.get():
            outcome = schema.AllowedOutcome(
                outcome="selected", option_id=self.requests[-1][1][kind]
            )
        else:
            outcome = schema.DeniedOutcome(outcome="cancelled")
        return schema.RequestPermissionResponse(outcome=outcome)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    async def say(self, text, *more, choose=()):
        self.updates.clear()
        for kind in choose:
            self.choices.put_nowait(kind)
        prompt = [schema.TextContentBlock(text=text), *more]
        return (await soon(self.agent.prompt(session_id=self.id, prompt=prompt))).stop_reason


@asynccontextmanager
async def editing(shop, blueprint="desk", id=None, servers=()):
    editor, how = Editor(), {"env": dict(os.environ), "transport_kwargs": {"stderr": None}}
    async with acp.spawn_agent_process(editor, *COMMAND, "acp", blueprint, **how) as started:
        editor.agent, editor.process = started
        hello = await soon(editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION))
        assert hello.agent_capabilities.load_session
        where = {"cwd": str(shop.work), "mcp_servers": list(servers)}
        if id:
            await editor.agent.load_session(session_id=id, **where)
        editor.id = id or (await editor.agent.new_session(**where)).session_id
        yield editor


async def test_an_editor_sees_text_diffs_plans_and_questions(shop):
    (sign := shop.work / "sign.txt").write_text("Kettles\nClosed\n")
    async with editing(shop) as editor:
        assert await editor.say("Hello") == "end_turn"
        assert editor.text() == "Heard: Hello"
        assert len(editor.of("agent_message_chunk")) > 1
        assert editor.text("agent_thought_chunk") == THOUGHT

        await editor.say("Fix the sign", choose=["reject_once"])
        assert "Closed" in sign.read_text()
        assert editor.of("tool_call_update")[-1].status == "failed"
        await editor.say("Fix the sign", choose=["allow_once"])
        [started], (asked, _) = editor.of("tool_call"), editor.requests[-1]
        assert (started.kind, started.tool_call_id) == ("edit", asked.tool_call_id)
        [diff] = asked.content
        assert (diff.path, diff.old_text) == (str(sign), "Kettles\nClosed\n")
        assert diff.new_text == sign.read_text() == "Kettles\nOpen\n"
        assert editor.of("tool_call_update")[-1].status == "completed"

        await editor.say("Plan the day")
        plan = {item.content: item.status for item in editor.of("plan")[-1].entries}
        assert plan == {"Sweep": "completed", "Count": "pending"}

        await editor.say("Pick a colour")
        assert editor.text() == "Which colour?\n\nAnswer with one of: red, blue."
        await editor.say("blue")
        assert editor.text() == "Result: blue"
    assert len(await shop.runs()) == 1


async def test_stop_ends_a_reply_or_a_permission_request_and_the_session_goes_on(shop):
    async with editing(shop) as editor:
        telling = asyncio.create_task(editor.say("Tell a story"))
        await until(editor.text)
        await editor.agent.cancel(session_id=editor.id)
        assert await telling == "cancelled"
        assert STORY.startswith(editor.text())

        asking = asyncio.create_task(editor.say("Refund A1"))
        await until(lambda: editor.requests)
        await editor.agent.cancel(session_id=editor.id)
        editor.choices.put_nowait(None)
        assert await asking == "cancelled"

        assert await editor.say("Again") == "end_turn"
        assert editor.text() == "Heard: Tell a story, Refund A1, Again"
    assert shop.refunds == []


async def test_a_session_is_loaded_after_a_crash_and_its_permission_is_asked_again(shop):
    async with editing(shop) as editor:
        await editor.say("Hello")
        asking = asyncio.create_task(editor.say("Refund A1"))
        await until(lambda: editor.requests)
        editor.process.kill()
        with pytest.raises(ConnectionError):
            await asking
    async with editing(shop, id=editor.id) as editor:
        assert editor.text("user_message_chunk") == "HelloRefund A1"
        assert editor.text() == "Heard: HelloLet me see."
        [listed] = (await editor.agent.list_sessions(cwd=str(shop.work))).sessions
        assert (listed.session_id, listed.title) == (editor.id, "Hello")
        await editor.say("Again", choose=["allow_once"])
        assert editor.text() == "Result: refunded A1\n\nHeard: Hello, Refund A1, Again"
    assert shop.refunds == ["A1"]


async def test_a_reply_that_a_closed_editor_cut_short_is_not_taken_up_again(shop):
    async with editing(shop) as editor:
        telling = asyncio.create_task(editor.say("Tell a story"))
        await until(editor.text)
    await asyncio.gather(telling, return_exceptions=True)
    async with editing(shop, id=editor.id) as editor:
        await editor.say("Again")
        assert editor.text() == "Heard: Tell a story, Again"


async def test_a_blueprint_that_ends_takes_the_next_prompt_in_a_new_run(shop):
    async with editing(shop, "clerk") as editor:
        await editor.say("Hello")
        await editor.say("Again")
        assert editor.text() == "Heard: Hello, Again"
        for wrong in (
            editor.agent.load_session(session_id="nobody", cwd=str(shop.work), mcp_servers=[]),
            editor.agent.new_session(cwd="relative", mcp_servers=[]),
            editor.say(" "),
            editor.say("Break"),
        ):
            with pytest.raises(acp.RequestError, match=r"no session|absolute|empty|key is wrong"):
                await wrong
        assert await editor.say("Look") == "end_turn"
        assert editor.text().startswith("Heard: Hello, Again")


async def test_the_editors_mcp_servers_are_offered_and_their_secrets_are_not_stored(shop):
    env = [schema.EnvVariable(name="SECRET", value="hunter2-hunter2")]
    script = str(Path(__file__).parents[2] / "support/mcp_server.py")
    notes = schema.McpServerStdio(name="My Notes", command=sys.executable, args=[script], env=env)
    async with editing(shop, servers=[notes]) as editor:
        await editor.say("Hello")
        stored = b"".join((shop.home / name).read_bytes() for name in ("runs.db", "runs.db-wal"))
        assert b"My_Notes__secret" in stored and b"hunter2" not in stored
        await editor.say("Use the editor", choose=["allow_once"])
        assert "hunter2-hunter2" in editor.text()
    assert (shop.work / "calls").exists()  # it ran in the editor's folder


async def test_an_image_reaches_the_model(shop):
    async with editing(shop) as editor:
        await editor.say("Look", schema.ImageContentBlock(data=PICTURE, mime_type="image/png"))
        await editor.say("Again", schema.ImageContentBlock(data=PICTURE, mime_type="image/png"))
    assert str(shop.model.seen[-1].body).count(PICTURE) == 2


async def test_a_server_that_does_not_start_is_a_warning_in_a_new_or_a_reopened_thread(shop):
    script = str(Path(__file__).parents[2] / "support/mcp_server.py")
    notes = schema.McpServerStdio(name="notes", command=sys.executable, args=[script], env=[])
    gone = schema.McpServerStdio(name="gone", command="no-such-program", args=[], env=[])
    async with editing(shop, servers=[notes, gone]) as editor:
        await editor.say("Hello")
        assert editor.text().startswith("Warning: the editor's MCP server gone is left out")
        assert "notes__secret" in shop.model.seen[-1].tools
        await editor.say("Look")
        assert editor.text() == "Heard: Hello, Look"
    broken = gone.model_copy(update={"name": "notes"})
    async with editing(shop, id=editor.id, servers=[broken]) as editor:
        await editor.say("Again")
        assert "notes is left out" in editor.text()
        assert editor.text().endswith("Heard: Hello, Look, Again")


async def test_a_session_is_listed_and_loaded_after_its_first_run_is_deleted(shop):
    async with editing(shop, "clerk") as editor:
        await editor.say("Hello")
        await editor.say("Again")
    async with shop.store() as world:
        assert await world.delete([editor.id]) == [editor.id]
    async with editing(shop, "clerk", id=editor.id) as editor:
        assert editor.text("user_message_chunk") == "HelloAgain"
        [listed] = (await editor.agent.list_sessions(cwd=str(shop.work))).sessions
        assert listed.session_id == editor.id


async def test_an_editor_sees_and_approves_each_call_of_a_script(shop):
    async with editing(shop) as editor:
        await editor.say("Use a script", choose=["allow_once", "allow_once"])
        assert editor.text() == "Result: ['refunded S1', 'refunded S2']"
    script, *calls = editor.of("tool_call")
    assert [one.raw_input for one in calls] == [{"order": "S1"}, {"order": "S2"}]
    asked = [one.tool_call_id for one, _ in editor.requests]
    done = [one.tool_call_id for one in editor.of("tool_call_update") if one.status == "completed"]
    assert asked == [one.tool_call_id for one in calls] and done == [*asked, script.tool_call_id]


async def test_an_editor_learns_why_a_turn_ended_and_what_it_used(shop):
    priced = shop.model.provider(prices={"input": 1.0, "output": 0.0})
    shop.configure(providers={"lab": priced})
    limited = '[stages.talk]\nmode = "chat"\nmax_iterations = 1\navailable_tools = ["edit_file"]'
    install(shop.home / "blueprints", {"hasty": limited})
    async with editing(shop) as editor:
        assert await editor.say("Be rude") == "refusal"
        assert await editor.say("Hello") == "end_turn"
        [usage] = editor.of("usage_update")
        sent = [seen.tokens for seen in shop.model.seen]
        assert sent[-1] < usage.used < usage.size
        assert (usage.cost.amount, usage.cost.currency) == (pytest.approx(sum(sent) / 1e6), "USD")
        shop.model.policy = lambda seen: Answer("And then", stop="length")
        assert await editor.say("Again") == "max_tokens"
    shop.model.policy = lambda seen: call("edit_file", path="a", old_str="a", new_str="b")
    async with editing(shop, "hasty") as editor:
        assert await editor.say("Hello", choose=["allow_once"]) == "max_turn_requests"


def test_sessions_are_listed_in_pages_with_each_one_once():
    ids = ["a~1", "b", "c", "a"]
    runs = [
        RunInfo(
            id=id,
            blueprint="desk",
            status="waiting",
            task=id,
            number=9 - place,
            metadata={"folder": "/"},
        )
        for place, id in enumerate(ids)
    ]
    first = sessions_page(runs, None, 2)
    second = sessions_page(runs, int(first.next_cursor), 2)
    assert [one.title for one in (*first.sessions, *second.sessions)] == ["a", "b", "c"]
    assert second.next_cursor is None
