"""A script that a model has written, and the tool calls that it is making."""

import builtins
import keyword
from dataclasses import dataclass, field
from typing import get_args

from msgspec import Struct

from tickwork.components import events as ev
from tickwork.components.entries import PUBLIC, ToolCall
from tickwork.components.tools import ToolOutput

RUN_CODE = "run_code"
# Python's own ways to sleep become calls of this name, which no tool of a host can have.
SCRIPT_SLEEP = "time.sleep"
WORKERS = 4  # This many scripts of a world compute at once.
MAX_CALLS = 10_000
MAX_RESULT_BYTES = 16 << 20


def is_function_name(name: str) -> bool:
    """Whether a script has a tool of this name as a function. The others need `call_tool`."""
    return name.isidentifier() and not keyword.iskeyword(name) and not hasattr(builtins, name)


class Effect(Struct, frozen=True, gc=False):
    """What is remembered of a script's call that had side effects, or may have had."""

    call: ToolCall  # Long arguments are cut.
    error: str = ""  # If the call failed, this is the start of its error.
    path: str = ""  # The call wrote this file.
    child: str = ""  # The call started the agent with this id.


@dataclass(slots=True, eq=False)
class Script:
    """A script that has started, and whose call of `run_code` has no result yet.

    Each of its open calls is in one of three places. It is in a lane until it has a result or is
    *parked*. A parked call waits for something that may take long, such as a child, and no system
    looks at it. Once that has happened, the call is among the woken ones.
    """

    started: ev.ScriptStarted
    clock: float  # The time of the latest result that the script has been given.
    first_effect: int  # The script's own effects begin at this position among the round's.
    steps: int = 0
    calls: dict[int, ToolCall] = field(default_factory=dict)  # These calls have no result yet.
    lanes: dict[ev.Lane, dict[int, None]] = field(
        default_factory=lambda: {lane: {} for lane in get_args(ev.Lane)}
    )
    woken: dict[int, None] = field(default_factory=dict)
    # The script has not been given these results yet.
    results: list[ev.ToolFinished] = field(default_factory=list)
    # These are the ids of the agents that the script started, and that have not ended.
    children: set[str] = field(default_factory=set)
    taint: int = PUBLIC  # This is the highest level among the results.
    ending: ToolOutput | None = None  # This is set once the script's code has stopped.
    left_open: int = 0  # This many calls had no result when the code stopped.

    def park(self, index: int) -> None:
        """Stop looking at an open call, and let the next one of its lane go ahead."""
        self.woken.pop(index, None)
        for lane in self.lanes.values():
            lane.pop(index, None)

    def wake(self, index: int) -> None:
        """Have the systems look at a parked call again, if it is still open."""
        if index in self.calls:
            self.woken[index] = None
