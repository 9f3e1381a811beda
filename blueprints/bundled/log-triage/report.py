"""List the log files, and add up their counts. No figure in the report comes from a model."""

import re
import textwrap
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from tickwork import ToolContext, ToolError, Workspace, load_module

counting = load_module(Path(__file__).with_name("count_messages.py"))

FILES = "**/*"
SHOWN = {"error": 10, "warning": 5}
MAX_NAMES = 5


def items(ctx: Any) -> list[dict[str, str]]:
    names = Workspace(ToolContext(workdir=ctx.workdir)).find(FILES)
    return [{"id": name, "context": name} for name in map(_clean, names)]


def on_stage_enter(ctx: Any) -> dict[str, Any]:
    totals = _totals(Workspace(ToolContext(workdir=ctx.workdir)))
    return {"action": "modify", "value": {"totals": _clean(totals)}}


def on_completion(ctx: Any) -> dict[str, Any]:
    parts = ["# Log triage", ctx.regions["totals"]]
    comment = ctx.text.strip()
    if comment:
        parts += ["## The model's comment", textwrap.indent(comment, "> ", lambda _: True)]
    return {"action": "modify", "value": "\n\n".join(parts)}


def _clean(text: str) -> str:
    """Replace the bytes of a file name that are not valid Unicode."""
    return re.sub(r"[\ud800-\udfff]", "\ufffd", text)


def _totals(workspace: Workspace) -> str:
    places: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    sums: Counter[str] = Counter()
    notes: dict[str, list[str]] = defaultdict(list)
    for name in workspace.find(FILES):
        try:
            counts = counting.count_file(workspace, name)
        except ToolError:
            notes["Could not be read"].append(name)
            continue
        if counts is None:
            notes["Skipped, not text"].append(name)
            continue
        sums.update(counts.totals, files=1)
        for kind, count in counts.groups.items():
            places[kind][name] = count
        for gap in counts.gaps:
            notes[f"Counts may be low ({gap})"].append(name)
    out = [
        f"{_many(sums['files'], 'file')}, {_many(sums['lines'], 'line')}: "
        f"{_many(sums['error'], 'error')} and {_many(sums['warning'], 'warning')}."
    ]
    ranked = sorted(places, key=lambda kind: (-places[kind].total(), kind))
    for level, limit in SHOWN.items():
        messages = [message for kind, message in ranked if kind == level]
        if messages:
            out.append(f"\n## Most frequent {level}s\n")
        for rank, message in enumerate(messages[:limit], 1):
            where = places[level, message]
            files = _some([f"{name} ({count})" for name, count in where.most_common()])
            out.append(f"{rank}. {where.total()} x `{counting.shorten(message)}`\n   in {files}")
        if len(messages) > limit:
            out.append(f"\nNot listed: {_many(len(messages) - limit, 'more kind')} of {level}.")
    out += [f"\n{label}: {_some(names)}" for label, names in notes.items()]
    return "\n".join(out)


def _many(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _some(names: list[str]) -> str:
    more = len(names) - MAX_NAMES
    shown = " ".join(", ".join(names[:MAX_NAMES]).splitlines())
    return shown + (f" and {more} more" if more > 0 else "")
