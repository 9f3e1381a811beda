"""What was asked of a model or a tool, in a form that can be compared and shown as a diff."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from operator import attrgetter
from typing import Any

from tickwork.components.entries import Entry
from tickwork.components.inference import Block
from tickwork.components.jobs import Infer, RunTool, Work
from tickwork.components.tools import ToolSpec

CONTEXT = 2
MOST_LINES = 200
WIDTH = 160
_SENT = attrgetter("kind", "text", "calls", "call_id", "is_error", "reasoning", "defines")
_PIECE = re.compile(rf".{{1,{WIDTH}}}?(?:[.!?;] |$)|.{{{WIDTH}}}")


@dataclass(frozen=True, slots=True)
class Asked:
    """A request to a model, or a call of a tool, reduced to the parts that a replay compares."""

    settings: Mapping[str, Any]
    system: Sequence[Block] = ()
    messages: Sequence[Entry] = ()
    tools: Sequence[ToolSpec] = ()
    # A digest of the tool definitions that were sent, which is all the journal keeps of them.
    digest: str = ""

    @classmethod
    def of(cls, work: Work) -> "Asked":
        """Describe the job of a summary, a seed or a check.

        A hook's job is left empty, since a change in its input shows in the requests too.
        """
        if isinstance(work, Infer):
            request = work.request
            return cls(
                {"model": request.model, **request.parameters}, request.system, request.messages
            )
        return cls({"tool": work.name, **work.arguments} if isinstance(work, RunTool) else {})

    def same(self, other: "Asked") -> bool:
        # Plain equality is the usual case, and is many times quicker to check.
        return self == other or self._as_sent() == other._as_sent()

    def _as_sent(self) -> tuple[object, ...]:
        messages = list(map(_SENT, self.messages))
        return self.settings, self.system, self.tools, self.digest, messages

    def since(self, earlier: "Asked") -> "Asked | None":
        """Return this request without an earlier one's messages, if it begins with them all."""
        count = len(earlier.messages)
        # The comparison is quick, because equal messages are the same objects.
        if self.messages[:count] != earlier.messages:
            return None
        return replace(self, messages=self.messages[count:])

    def _parts(self) -> Iterator[tuple[str, str]]:
        settings = (f"{key} = {_json(value)}" for key, value in self.settings.items())
        yield "settings", "\n".join(settings)
        for tool in self.tools:
            yield f"tool {tool.name}", f"{tool.description}\n{_json(tool.schema)}"
        for block in self.system:
            yield "system, cached" if block.cache else "system", block.text
        for entry in self.messages:
            calls = (f"call {call.name} {call.arguments}" for call in entry.calls)
            name = f"{'error' if entry.is_error else 'result'} of {entry.tool}"
            heading = name if entry.kind == "result" else entry.kind
            heading += ", with reasoning" if entry.reasoning else ""
            yield heading, "\n".join(filter(None, (entry.text, *calls)))

    def lines(self) -> list[tuple[str, str]]:
        """Return each line with the heading above it. A long line is split between sentences."""
        lines = []
        for heading, text in self._parts():
            lines.append((heading, f"[{heading}]"))
            for line in text.split("\n"):
                pieces = _PIECE.findall(line) if len(line) > WIDTH else [line]
                lines += [(heading, piece) for piece in pieces]
        return lines


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def diff(recorded: Asked, replayed: Asked) -> str:
    """Return a unified diff, whose hunks are headed by the part of the request that they are in."""
    old = recorded.lines()
    new = replayed.lines()
    matcher = SequenceMatcher(None, [line for _, line in old], [line for _, line in new])
    shown = []
    for group in matcher.get_grouped_opcodes(CONTEXT):
        tag, at_old, _, at_new, _ = next(step for step in group if step[0] != "equal")
        heading, _ = new[at_new] if tag == "insert" else old[at_old]
        shown.append(f"@@ {heading} @@")
        for tag, old_start, old_end, new_start, new_end in group:
            sign = " " if tag == "equal" else "-"
            shown += [sign + line for _, line in old[old_start:old_end]]
            shown += [f"+{line}" for _, line in new[new_start:new_end] if tag != "equal"]
    if len(shown) > MOST_LINES:
        shown[MOST_LINES:] = [f"... and {len(shown) - MOST_LINES} more lines"]
    return "\n".join(["--- recorded", "+++ replayed", *shown]) if shown else ""
