"""The functions that agent.toml names. No figure in the report comes from a model."""

import re
import textwrap
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from tickwork import ToolContext, ToolError, Workspace, load_module

counting = load_module(Path(__file__).with_name("counting.py"))

FILES = "**/*"
MESSAGES_SHOWN = {"error": 10, "warning": 5}
FILES_SHOWN = 5


def items(ctx: Any) -> list[dict[str, str]]:
    """List the fan-out's items. Each worker gets the path of one file as its task."""
    names = [_valid_unicode(name) for name in _workspace(ctx).find(FILES)]
    return [{"id": name, "context": name} for name in names]


def on_stage_enter(ctx: Any) -> dict[str, Any]:
    """Write the figures to the region `totals`, before the model is asked to comment on them."""
    workspace = _workspace(ctx)
    totals = Totals()
    for name in workspace.find(FILES):
        totals.add_file(workspace, name)
    return {"action": "modify", "value": {"totals": _valid_unicode(totals.markdown())}}


def on_completion(ctx: Any) -> dict[str, Any]:
    """Replace the model's reply with the whole report, which quotes that reply at its end."""
    parts = ["# Log triage", ctx.regions["totals"]]
    comment = ctx.text.strip()
    if comment:
        quoted = textwrap.indent(comment, "> ", predicate=lambda line: True)
        parts += ["## The model's comment", quoted]
    return {"action": "modify", "value": "\n\n".join(parts)}


class Totals:
    """The counts of all the files, added up."""

    def __init__(self) -> None:
        # The number of "files" and "lines", and of events at the levels "error" and "warning".
        self.sums: Counter[str] = Counter()
        # For each level and message, how often each file has it.
        self.places: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        # For each remark, such as "Could not be read", the files that it applies to.
        self.remarks: dict[str, list[str]] = defaultdict(list)

    def add_file(self, workspace: Workspace, name: str) -> None:
        try:
            counts = counting.count_file(workspace, name)
        except ToolError:
            self.remarks["Could not be read"].append(name)
            return
        if counts is None:
            self.remarks["Skipped, not text"].append(name)
            return
        self.sums.update(counts.totals, files=1)
        for group, count in counts.groups.items():
            self.places[group][name] = count
        for gap in counts.gaps:
            self.remarks[f"Counts may be low ({gap})"].append(name)

    def markdown(self) -> str:
        sums = self.sums
        read = f"{_count_of(sums['files'], 'file')}, {_count_of(sums['lines'], 'line')}"
        found = f"{_count_of(sums['error'], 'error')} and {_count_of(sums['warning'], 'warning')}"
        lines = [f"{read}: {found}."]
        for level, limit in MESSAGES_SHOWN.items():
            lines += self._most_frequent(level, limit)
        for remark, names in self.remarks.items():
            lines.append(f"\n{remark}: {_first_few(names)}")
        return "\n".join(lines)

    def _most_frequent(self, level: str, limit: int) -> list[str]:
        """Return the lines of the section for one level, or none if it has no messages."""
        messages = [message for group_level, message in self.places if group_level == level]
        if not messages:
            return []
        messages.sort(key=lambda message: (-self.places[level, message].total(), message))
        lines = [f"\n## Most frequent {level}s\n"]
        for rank, message in enumerate(messages[:limit], 1):
            files = self.places[level, message]
            names = [f"{name} ({count})" for name, count in files.most_common()]
            lines.append(f"{rank}. {files.total()} x `{counting.shorten(message)}`")
            lines.append(f"   in {_first_few(names)}")
        if len(messages) > limit:
            rest = _count_of(len(messages) - limit, "more kind")
            lines.append(f"\nNot listed: {rest} of {level}.")
        return lines


def _workspace(ctx: Any) -> Workspace:
    return Workspace(ToolContext(workdir=ctx.workdir))


def _valid_unicode(text: str) -> str:
    """Replace the bytes of a file's name that are not valid Unicode."""
    return re.sub(r"[\ud800-\udfff]", "\ufffd", text)


def _count_of(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _first_few(names: list[str]) -> str:
    """List the first few names on one line, even if a name has a line break in it."""
    shown = " ".join(", ".join(names[:FILES_SHOWN]).splitlines())
    if len(names) > FILES_SHOWN:
        return f"{shown} and {len(names) - FILES_SHOWN} more"
    return shown
