"""A component and a system of the host's own: warn an agent when it has had enough replies.

It needs no model: `python examples/own_system.py`.
"""

import asyncio
from dataclasses import dataclass

from tickwork import Blueprint, Request, Tick, ToolCall, World, tool
from tickwork.testing import ScriptedModel, call

BLUEPRINT = """
[agent]
name = "browser"
model = "scripted/model"

[context.regions]
notices = { kind = "pinned", max_tokens = 200 }

[stages.read]
available_tools = ["page"]
"""
NOTICE = "You have read enough. Answer now."


@dataclass
class Patience:
    replies: int


def run_out_of_patience(tick: Tick) -> None:
    for agent, patience in tick.query(Patience):
        if agent.replies >= patience.replies:
            tick.write(agent, "notices", NOTICE)
            tick.detach(agent, Patience)


@tool(read_only=True)
def page(number: int) -> str:
    """One page of an endless book."""
    return f"The text of page {number}."


def reader(request: Request) -> str | ToolCall:
    pages = request.text.count("The text of page")
    return f"Stopped after {pages} pages." if NOTICE in request.text else call("page", number=pages)


async def main() -> None:
    async with World(tools=[page], providers={"scripted": ScriptedModel(reader)}) as world:
        world.add_system(run_out_of_patience, phase="guard")
        blueprint = Blueprint.from_toml(BLUEPRINT)
        for replies in (2, 5):
            run = await world.spawn(blueprint, "Read the book.", components=[Patience(replies)])
            print((await run.result()).output)


if __name__ == "__main__":
    asyncio.run(main())
