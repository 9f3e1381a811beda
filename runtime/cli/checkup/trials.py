"""The runs of a checkup. They are ordinary runs, so their requests are those of any blueprint."""

import random
import re
import struct
import zlib
from dataclasses import dataclass, field
from typing import Any

from tickwork.blueprints.blueprint import Blueprint
from tickwork.components import events as ev
from tickwork.components.inference import CACHE_DIAGNOSTICS
from tickwork.components.models import NO_USAGE, ModelInfo, Usage
from tickwork.components.text import estimate
from tickwork.runtime.media.file import File
from tickwork.runtime.results import Result
from tickwork.runtime.tools.base import tool
from tickwork.runtime.world import World

CODE = "7391"
COLOURS = {"red": b"\xff\0\0", "green": b"\0\xc0\0", "blue": b"\0\0\xff", "yellow": b"\xff\xff\0"}
PADDING_TOKENS = 5000  # Every provider caches this much, and Tickwork appends to such a prompt.
# In a smaller window, the padding would bring on evictions, and is left out.
SMALLEST_PADDED_WINDOW = 32_000
# The checkup is expected to use about this much, and is stopped at a multiple of it.
EXPECTED = Usage(0, 80_000, 50_000, 14_000, 2000)
LIMIT_FACTOR = 5
OUTPUT_TOKENS = 2000
SUM_SCHEMA = {
    "type": "object",
    "properties": {"sum": {"type": "integer"}},
    "required": ["sum"],
    "additionalProperties": False,
}
_LOOK_UP = "Call lookup with the key 'apple'. Then reply with the code that it gives."
# A model that thinks only where it must needs a reason to think before its call.
_WORK_OUT = (
    "Call lookup, with the 40th prime number as the key. Then reply with the code that it gives."
)
_THINGS = ("apples", "barrels", "candles", "ropes", "lamps", "blankets", "nails", "kettles")
_PLACES = ("north gate", "old mill", "harbour office", "market hall", "river bridge")


@tool(read_only=True)
def lookup(key: str) -> str:
    """Look up the code of a key."""
    return f"The code is {CODE}.\n" + "The rest of this record is blank.\n" * 40


@tool(read_only=True)
def weigh(item: str) -> str:
    """Give the weight of an item."""
    return "2 kg"


@tool(read_only=True)
def tide_table() -> str:
    """Give the time of today's high tide."""
    return "14:10"


TOOLS = (lookup, weigh, tide_table)


@dataclass
class Call:
    """One model call that got a reply."""

    stage: str
    estimate: int
    reply: ev.ModelReplied
    rebuilt: str  # Why the prompt was rebuilt for this call, if it was.
    after_search: bool  # True if a search has found a tool since the call before.


@dataclass
class Trial:
    """What happened in one run."""

    result: Result[Any]
    events: list[ev.Event]
    calls: list[Call] = field(default_factory=list)

    def __post_init__(self) -> None:
        stage = ""
        rebuilt = ""
        size = 0
        after_search = False
        for event in self.events:
            match event:
                case ev.StageEntered():
                    stage = event.stage
                case ev.SnapshotTaken():
                    rebuilt = event.reason
                case ev.ToolsFound():
                    after_search = True
                case ev.ModelCalled():
                    size = event.estimate
                case ev.ModelReplied():
                    self.calls.append(Call(stage, size, event, rebuilt, after_search))
                    rebuilt = ""
                    after_search = False

    @property
    def failures(self) -> list[ev.ModelFailed]:
        return [event for event in self.events if isinstance(event, ev.ModelFailed)]

    @property
    def problem(self) -> str:
        """Return why the run did not get to its end, or "" if it did."""
        if self.result.status in ("complete", "waiting"):
            return ""
        pauses = [event.reason for event in self.events if isinstance(event, ev.Paused)]
        return self.result.error or "".join(pauses[-1:]) or f"the run is {self.result.status}"

    @property
    def paused(self) -> bool:
        """Whether an outage, a quota or the limit stopped the run, which disproves nothing."""
        return self.result.status == "paused"

    @property
    def was_rejected(self) -> bool:
        """Whether the provider ended the run, and not the model's own conduct."""
        return bool(self.problem and self.failures and not self.paused)


class Trials:
    """Makes the runs on one model, under one limit."""

    def __init__(self, world: World, model: ModelInfo) -> None:
        self._world = world
        self._model = model
        self.spent = NO_USAGE
        self.pauses: list[str] = []  # An outage, a quota or the limit has stopped these runs.
        self.colour = random.choice(list(COLOURS))
        cost = model.cost(EXPECTED)
        self.expected_cost = cost and cost + (model.search_fee or 0)

    async def stages(self) -> Trial:
        """Call a tool, change the stage, find a tool and change the effort, in one prompt."""
        # A small model that has to work something out may forget to make the call.
        task = _WORK_OUT if re.search("claude|gpt-|gemini", self._model.id) else _LOOK_UP
        tools = {"available_tools": ["weigh", "tide_table"], "deferred_tools": ["tide_table"]}
        stages = {
            "look_up": _stage(task, available_tools=["lookup"], transitions={"search": {}}),
            "search": _stage(
                "Call search_tools to find a tool for tides. Then reply with that tool's name.",
                transitions={"effort": {}},
                **tools,
            ),
            "effort": _stage("Reply with the word done.", effort="low", **tools),
        }
        # The padding is a message, so that a cache of only the system prompt counts as a miss.
        return await self._run(
            {"stages": stages}, f"{self._padding()}\n\n{task}".strip(), effort="high"
        )

    async def masking(self) -> Trial:
        """Have a result leave the prompt, which is then rebuilt without it."""
        chat = _stage(
            self._padding(),
            mode="chat",
            available_tools=["lookup"],
            tool_routing={"persist": False},
        )
        definition = {"context": {"assembly": "snapshot"}, "stages": {"chat": chat}}
        return await self._run(definition, _LOOK_UP, follow_up="Reply with the word done.")

    async def typed_output(self) -> Trial:
        stages = {"add": _stage("Submit the sum.")}
        return await self._run({"stages": stages}, "What is 2 + 3?", output_schema=SUM_SCHEMA)

    async def image(self) -> Trial:
        picture = File(_square(COLOURS[self.colour]))
        stages = {"look": _stage("Answer in one word.")}
        return await self._run({"stages": stages}, "What colour is this image?", files=[picture])

    async def web_search(self) -> Trial:
        seed = {"name": "web_search", "args": {"query": "tide tables", "count": 3}}
        regions = {"results": {"kind": "pinned", "max_tokens": 2000, "seed": {"tools": [seed]}}}
        stages = {"read": _stage("Reply with the word done.")}
        definition = {"context": {"regions": regions}, "stages": stages}
        return await self._run(definition, "Go on.", allow=["web_search"])

    async def _run(
        self,
        definition: dict[str, Any],
        task: str,
        follow_up: str = "",
        effort: str = "low",
        **options: Any,
    ) -> Trial:
        most = min(OUTPUT_TOKENS, self._model.max_output_tokens or OUTPUT_TOKENS)
        parameters = {"max_output_tokens": most, CACHE_DIAGNOSTICS: True}
        agent = {
            "name": "doctor",
            "effort": effort,
            "model": {"parameters": parameters},
            "nudge": {"enabled": False},
        }
        blueprint = Blueprint.model_validate({"agent": agent, **definition})
        run = await self._world.spawn(
            blueprint, task, model=self._model.id, limits=self._limits(), **options
        )
        result = await run.result()
        if follow_up and result.status == "waiting":
            await run.send(follow_up)
            result = await run.result()
        self.spent += result.usage
        trial = Trial(result, await run.history())
        if trial.paused:
            self.pauses.append(trial.problem)
        return trial

    def _limits(self) -> dict[str, float]:
        """Return what is left of the checkup's limit. A run with the least of it pauses at once."""
        if self.expected_cost:
            left = LIMIT_FACTOR * self.expected_cost - (self.spent.cost_usd or 0)
            return {"max_cost_usd": max(left, 1e-9)}
        used = self.spent.input_tokens + self.spent.output_tokens
        return {"max_tokens": max(LIMIT_FACTOR * EXPECTED.input_tokens - used, 1)}

    def _padding(self) -> str:
        """Return ordinary prose that no earlier checkup has put into the cache."""
        if self._model.context_window < SMALLEST_PADDED_WINDOW:
            return ""
        lines = ["This ledger only makes the prompt long enough to be cached. Ignore it."]
        tokens = 0
        while tokens < PADDING_TOKENS:
            load = f"{random.randrange(2, 90)} {random.choice(_THINGS)}"
            lines.append(f"The carrier brought {load} to the {random.choice(_PLACES)} that day.")
            tokens += estimate(lines[-1])
        return "\n".join(lines)


def _stage(prompt: str, **keys: Any) -> dict[str, Any]:
    return {"system_prompt": prompt, "max_iterations": 3, **keys}


def _square(pixel: bytes, size: int = 64) -> bytes:
    """Return a PNG of one colour. Pillow is an optional extra, so it is written by hand."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        check = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", check)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress((b"\0" + pixel * size) * size))
    return b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")
