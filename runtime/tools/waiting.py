"""Calls that wait: `Wait`, which a tool returns, and the built-in `sleep`."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from tickwork.components.tools import ToolError, ToolOutput, Waiting
from tickwork.runtime.errors import UsageError

LONGEST_WAIT = 100 * 365 * 86_400  # A wait can end at most this many seconds from now.
# Only a seed, or a call that passed its deadline, ever shows this text.
CANNOT_WAIT = "The call asked to wait, which is not possible here. What it began may still go on."


@dataclass(frozen=True, slots=True)
class Wait:
    """What a tool returns if its result comes later, through `Run.answer` with its `call_id`.

    `until` is a Unix time. If no answer has come by then, the call's result is an error.
    """

    until: float | None = None

    def __post_init__(self) -> None:
        until = self.until
        if until is None:
            return
        # A small number is a duration that was meant to be added to the time.
        if not (isinstance(until, int | float) and 1e9 < until < time.time() + LONGEST_WAIT):
            raise UsageError(
                f"Wait(until=) takes a Unix time, such as time.time() + 3600, not {until!r:.80}"
            )

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> dict[str, str]:
        """Say that a tool which is annotated to return this may give a script any answer."""
        return {"type": "any"}

    def output(self) -> ToolOutput:
        waiting = Waiting()
        if self.until:
            text = (
                f"No result came by {_shown(self.until)}, so the wait is over. The work may have "
                "been done, or may be yet. Check before repeating it."
            )
            waiting = Waiting(self.until, text)
        return ToolOutput(CANNOT_WAIT, is_error=True, waits=waiting)


async def sleep(context: object, seconds: float | None = None, until: str = "") -> ToolOutput:
    now = time.time()
    if (seconds is None) == (not until):
        raise ToolError("Give either seconds or until.")
    end = _unix_time(until) if seconds is None else now + max(seconds, 0)
    if not end < now + LONGEST_WAIT:
        raise ToolError("A sleep can last at most a hundred years.")
    if end <= now:
        return ToolOutput(f"There was no need to sleep: it is {_shown(now)}.")
    waiting = Waiting(end, f"Slept until {_shown(end)}.", f"sleeping until {_shown(end)}")
    return ToolOutput(CANNOT_WAIT, is_error=True, waits=waiting)


def _unix_time(text: str) -> float:
    example = "such as 2027-01-31T09:00:00+01:00"
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ToolError(f"until must be a date and time, {example}.") from None
    if moment.tzinfo is None:
        raise ToolError(f"until needs its offset from UTC, {example}.")
    return moment.timestamp()


def _shown(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
