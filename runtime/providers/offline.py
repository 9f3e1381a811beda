"""A stand-in for a model, so that the demo runs with no key.

It follows fixed rules that suit the bundled `log-triage` blueprint. Like a model it sees only the
request, and all that it reports comes from the tool results there.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable

from tickwork.components.entries import ToolCall
from tickwork.components.inference import ModelInfo, Prices, Reply, Request, Usage
from tickwork.components.text import estimate

COUNTER, SUBMIT = "count_messages", "submit_output"
SHOWN = {"error": 10, "warning": 5}
MAX_NAMES = 5

_SECTION = re.compile(r"^### (.+?)( \(failed\))?$", re.MULTILINE)
_TOTALS = re.compile(r"^.*: (\d+) lines, (\d+) errors, (\d+) warnings\.$", re.MULTILINE)
_ROW = re.compile(r"^(\d+) x (error|warning): `([^`\n]*)`$", re.MULTILINE)


class OfflineProvider:
    def describe(self, model: str) -> ModelInfo:
        return ModelInfo(model, context_window=16_000_000, prices=(Prices(0, 0, 0, 0),))

    async def complete(
        self, request: Request, on_text: Callable[[str], object] | None = None
    ) -> Reply:
        offered = {spec.name for spec in request.tools}
        results = [entry.text for entry in request.messages if entry.tool == COUNTER]
        if COUNTER in offered and not results:
            text, calls = "", _call(request, COUNTER, path=_task(request))
        else:
            text, calls = results[-1] if results else _report(request.text), ()
            if SUBMIT in offered:
                text, calls = "", _call(request, SUBMIT, content=text)
        if text and on_text:
            on_text(text)
        written = estimate(text + "".join(call.arguments for call in calls))
        usage = Usage(input_tokens=request.tokens or estimate(request.text), output_tokens=written)
        return Reply(text, calls, usage=usage)


def _call(request: Request, name: str, **arguments: str) -> tuple[ToolCall, ...]:
    text = json.dumps(arguments, ensure_ascii=False)
    return (ToolCall(f"call_{len(request.messages)}", name, text),)


def _task(request: Request) -> str:
    found = re.search(r"^## task\n(.*)", request.text, re.MULTILINE)
    return found[1] if found else request.messages[0].text


def _report(text: str) -> str:
    """Add up the workers' reports."""
    files: dict[str, dict[str, Counter[str]]] = {level: defaultdict(Counter) for level in SHOWN}
    sums: Counter[str] = Counter()
    skipped, failed, partial = [], [], []
    parts = _SECTION.split(text)
    for name, failure, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if not failure and ": skipped, as it is not text." in body:
            skipped.append(name)
        elif failure or not (totals := _TOTALS.search(body)):
            failed.append(name)
        else:
            lines, errors, warnings = map(int, totals.groups())
            sums.update(files=1, lines=lines, error=errors, warning=warnings)
            for count, level, message in _ROW.findall(body):
                files[level][message][name] += int(count)
                errors -= int(count) if level == "error" else 0
            if errors or "\nIncomplete: " in body:
                partial.append(name)
    out = [
        "# Log triage\n",
        f"{_many(sums['files'], 'file')}, {_many(sums['lines'], 'line')}: "
        f"{_many(sums['error'], 'error')} and {_many(sums['warning'], 'warning')}.",
    ]
    for level, limit in SHOWN.items():
        ranked = sorted(files[level].items(), key=lambda item: (-item[1].total(), item[0]))
        if ranked:
            out.append(f"\n## Most frequent {level}s\n")
        for rank, (message, where) in enumerate(ranked[:limit], 1):
            places = _some([f"{name} ({count})" for name, count in where.most_common()])
            out.append(f"{rank}. {where.total()} x `{message}`\n   in {places}")
    notes = {
        "Could not be read": failed,
        "Skipped, not text": skipped,
        "Not every error is itemised, so the counts above may be low, for": partial,
    }
    out += [f"\n{label}: {_some(names)}" for label, names in notes.items() if names]
    return "\n".join(out)


def _many(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _some(names: list[str]) -> str:
    more = len(names) - MAX_NAMES
    return ", ".join(names[:MAX_NAMES]) + (f" and {more} more" if more > 0 else "")
