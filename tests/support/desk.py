"""Small runs whose tools a test can watch and hold up, for tests of control and durability."""

import asyncio
from collections import defaultdict

from support.worlds import StrictModel, blueprint, world_for
from tickwork import ToolContext, tool
from tickwork.testing import call

WORK = blueprint("""
[tool_permissions]
pay = "ask"
[stages.work]
available_tools = ["edit", "look", "pay", "ask_user_choice"]
nudge = { enabled = false }
""")
CHAT = blueprint("""
[tool_permissions]
pay = "ask"
[stages.talk]
mode = "chat"
available_tools = ["edit", "look", "pay"]
""")
TEAM = blueprint("""
[tool_permissions]
pay = "ask"
[stages.split]
mode = "fan_out"
items_from = { input = "items" }
worker_stage = "work"
[stages.work]
allow_as_worker = true
available_tools = ["edit", "look", "pay"]
""")


def obey(request):
    """Follow the latest order, such as "edit a, look b; pay c": rounds of calls. Then report."""
    order, after = request.messages[0].text, request.messages
    for index, entry in enumerate(request.messages):
        if entry.kind == "user" and entry.note is None:
            order, after = entry.text, request.messages[index:]
    rounds = [one for one in order.split("; ") if one.split()[0] in ("edit", "look", "pay")]
    for one in rounds[sum(entry.kind == "assistant" for entry in after) :]:
        return [call(name, what=what) for name, what in map(str.split, one.split(", "))]
    return " | ".join(entry.text for entry in after if entry.kind == "result") or f"heard {order}"


class Desk:
    """A call whose argument begins with "slow" waits for `free`. "bad" raises."""

    def __init__(self, script=obey, **options):
        self.model = StrictModel(script, **options)
        self.begun, self.done, self.stopped, self.deps = [], [], [], []
        self._reached, self.free = defaultdict(asyncio.Event), asyncio.Event()

    async def reaches(self, *calls):
        async with asyncio.timeout(60):
            for what in calls:
                await self._reached[what].wait()

    async def act(self, what: str, context: ToolContext) -> str:
        """Do something."""
        self.begun.append(what)
        self.deps.append(context.deps)
        self._reached[what].set()
        if what == "bad":
            raise RuntimeError("it broke")
        try:
            if what.startswith("slow"):
                await self.free.wait()
        except asyncio.CancelledError:
            self.stopped.append(what)
            raise
        self.done.append(what)
        return f"did {what}"

    def world(self, store=None, act=None, config=None, shutdown_secs=0.05):
        tools = [
            tool(name=name, read_only=name == "look")(act or self.act)
            for name in ("edit", "look", "pay")
        ]
        return world_for(self.model, config, tools=tools, store=store, shutdown_secs=shutdown_secs)
