"""`tickwork mcp`, driven by the protocol's own Python client, in its old and new versions."""

import asyncio
import os
import subprocess

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from support.serving import COMMAND
from support.waiting import soon


def host(shop, *options, **how):
    arguments = [*COMMAND[1:], "mcp", "desk", "clerk", "sorter", *options]
    server = StdioServerParameters(
        command=COMMAND[0], args=arguments, env=dict(os.environ), cwd=shop.work
    )
    return Client(server, **how)


async def test_each_blueprint_is_a_tool_with_its_inputs_output_and_progress(shop):
    news = []

    async def note(progress, total, message):
        news.append(message)

    async with host(shop, "--allow", "refund") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["desk", "clerk", "sorter"]
        assert tools["desk"].description == "Helps customers."
        assert tools["sorter"].input_schema["required"] == ["task", "shop"]

        result = await client.call_tool("sorter", {"task": "It leaks.", "shop": "north"})
        assert result.structured_content["data"] == {"mood": "angry"}
        assert "north" in shop.model.seen[-1].text

        result = await client.call_tool("clerk", {"task": "Refund A1"}, progress_callback=note)
        assert result.content[0].text == "Result: refunded A1"
        id = result.structured_content["run_id"]
        assert news == [f"started run {id}", "stage work", "calling refund"]

        for name, arguments, reason in [
            ("sorter", {"task": "It leaks."}, "shop"),
            ("clerk", {"task": 7}, "task"),
            ("clerk", {"task": "Break"}, "the key is wrong"),
            ("desk", {"task": "Hello", "run_id": id}, "has no run"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and reason in result.content[0].text
        with pytest.raises(MCPError, match="clerk"):
            await client.call_tool("clerc", {"task": "Hello"})


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_person_is_asked_by_elicitation_and_a_call_can_be_cancelled(shop, mode):
    forms, answers = [], [("decline", None), ("cancel", None), ("accept", {"answer": "yes"})]

    async def person(context, form):
        forms.append(form)
        action, content = answers.pop(0)
        return types.ElicitResult(action=action, content=content)

    async with host(shop, mode=mode, elicitation_callback=person) as client:
        declined = await client.call_tool("clerk", {"task": "Refund A1"})
        assert "declined" in declined.content[0].text
        assert '"order": "A1"' in forms[0].message
        waiting = (await client.call_tool("clerk", {"task": "Refund A1"})).structured_content
        assert (waiting["status"], shop.refunds) == ("waiting", [])
        done = await client.call_tool("clerk", {"task": "", "run_id": waiting["run_id"]})
        assert (done.content[0].text, shop.refunds) == ("Result: refunded A1", ["A1"])

        telling = asyncio.create_task(client.call_tool("clerk", {"task": "Tell a story"}))
        await shop.is_telling()
        telling.cancel()
        await shop.reaches("cancelled")
        assert not (await client.call_tool("clerk", {"task": "Hello"})).is_error


async def test_without_elicitation_only_a_person_can_approve_even_after_a_restart(shop):
    async with host(shop) as client:
        id = (await client.call_tool("desk", {"task": "Hello"})).structured_content["run_id"]
        asked = await client.call_tool("desk", {"task": "Pick a colour", "run_id": id})
        assert asked.structured_content["questions"][0]["options"] == ["red", "blue"]
        picked = await client.call_tool("desk", {"task": "red", "run_id": id})
        assert picked.structured_content["output"] == "Result: red"
        asked = await client.call_tool("desk", {"task": "Refund A1", "run_id": id})
        assert f"tickwork answer {id} yes" in asked.content[0].text
        assert asked.structured_content["next"] == asked.content[0].text
        assert (await client.call_tool("desk", {"task": "yes", "run_id": id})).is_error
    assert shop.refunds == []
    subprocess.run([*COMMAND, "answer", id, "yes"], check=True, capture_output=True)
    async with host(shop) as client:
        done = await soon(client.call_tool("desk", {"task": "", "run_id": id}))
    assert (done.content[0].text, shop.refunds) == ("Result: refunded A1", ["A1"])


async def test_a_scripts_calls_are_reported_as_progress(shop):
    news = []

    async def note(progress, total, message):
        news.append(message)

    async with host(shop, "--allow", "refund") as client:
        result = await client.call_tool("desk", {"task": "Use a script"}, progress_callback=note)
    assert result.content[0].text == "Result: ['refunded S1', 'refunded S2']"
    assert news[2:] == ["calling run_code", "calling refund", "calling refund"]
