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
_SENT = attrgetter("kind", "text", "calls", "call_id", "is_error", "reasoning")
_PIECE = re.compile(rf".{{1,{WIDTH}}}?(?:[.!?;] |$)|.{{{WIDTH}}}")


@dataclass(frozen=True, slots=True)
class Asked:
    settings: Mapping[str, Any]
    system: Sequence[Block] = ()
    messages: Sequence[Entry] = ()
    tools: Sequence[ToolSpec] = ()
    digest: str = ""  # of the tools as they were sent, of which the journal keeps no more

    @classmethod
    def of(cls, work: Work) -> "Asked":
        """A summary, a seed or a check. A hook is given nothing that a later request hides."""
        if isinstance(work, Infer):
            request = work.request
            return cls(
                {"model": request.model, **request.parameters}, request.system, request.messages
            )
        return cls({"tool": work.name, **work.arguments} if isinstance(work, RunTool) else {})

    def same(self, other: "Asked") -> bool:
        if self == other:  # the usual case, and many times quicker
            return True
        mine, theirs = (
            (one.settings, one.system, one.tools, one.digest, list(map(_SENT, one.messages)))
            for one in (self, other)
        )
        return mine == theirs

    def since(self, earlier: "Asked") -> "Asked | None":
        """This without the messages of an earlier request, if it begins with them all."""
        count = len(earlier.messages)
        if self.messages[:count] != earlier.messages:  # quick, since they are the same objects
            return None
        return replace(self, messages=self.messages[count:])

    def _parts(self) -> Iterator[tuple[str, str]]:
        yield "settings", "\n".join(f"{key} = {_json(one)}" for key, one in self.settings.items())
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
        """Each line, with the heading that it stands under. Long ones are cut at sentences."""
        lines = []
        for heading, text in self._parts():
            lines.append((heading, f"[{heading}]"))
            for line in text.split("\n"):
                lines += [
                    (heading, one) for one in (_PIECE.findall(line) if line[WIDTH:] else [line])
                ]
        return lines


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def diff(recorded: Asked, replayed: Asked) -> str:
    """A unified diff, whose hunks are headed by the part of the request that they are in."""
    old = recorded.lines()
    new = replayed.lines()
    matcher = SequenceMatcher(None, [line for _, line in old], [line for _, line in new])
    shown = []
    for group in matcher.get_grouped_opcodes(CONTEXT):
        tag, at_old, _, at_new, _ = next(one for one in group if one[0] != "equal")
        shown.append(f"@@ {(new[at_new] if tag == 'insert' else old[at_old])[0]} @@")
        for tag, old_start, old_end, new_start, new_end in group:
            sign = " " if tag == "equal" else "-"
            shown += [sign + line for _, line in old[old_start:old_end]]
            shown += [f"+{line}" for _, line in new[new_start:new_end] if tag != "equal"]
    if len(shown) > MOST_LINES:
        shown[MOST_LINES:] = [f"... and {len(shown) - MOST_LINES} more lines"]
    return "\n".join(["--- recorded", "+++ replayed", *shown]) if shown else ""
