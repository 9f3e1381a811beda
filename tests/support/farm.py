"""A render farm, whose jobs end later, and a model that makes some calls and reports them."""

import time

from support.scripts import results
from support.worlds import StrictModel, world_for
from tickwork import ToolContext, Wait, tool
from tickwork.testing import call

RENDER = call("render", scene="intro")


def stage(*tools, more=""):
    return f"[stages.work]\navailable_tools = {list(tools)}\n{more}"


def reporting(*calls):
    """A model that makes these calls in one reply, and then answers with their results."""
    return StrictModel(lambda request: " | ".join(results(request)) or list(calls))


class Farm:
    def __init__(self, *calls, seconds=None):
        self.model = reporting(*calls)
        self.seconds = seconds
        self.jobs = []  # The call id of each job that was submitted.
        self.log = []
        self.tools = [self.render, self.note]

    @tool
    async def render(self, context: ToolContext, scene: str) -> Wait:
        """Render a scene."""
        self.jobs.append(context.call_id)
        return Wait(until=self.seconds and time.time() + self.seconds)

    @tool
    async def note(self, context: ToolContext) -> str:
        """Write in the log."""
        self.log.append(time.time())
        return f"noted for {context.deps}"

    def world(self, store=None, **options):
        return world_for(self.model, tools=self.tools, store=store, **options)
