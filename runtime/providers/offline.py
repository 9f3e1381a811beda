"""A stand-in for a model, so that the demo runs with no key.

It follows fixed rules that suit the bundled `log-triage` blueprint. Like a model it sees only the
request. It calls the counting tool and repeats the result; the blueprint adds up the counts.
"""

import json
import re
from collections.abc import Callable

from tickwork.components.entries import ToolCall
from tickwork.components.inference import Reply, Request
from tickwork.components.models import ModelInfo, Prices, Usage
from tickwork.components.text import estimate

COUNTER = "count_messages"
SUBMIT = "submit_output"
NO_COMMENT = "No model was used. Pass --model to have one say what to look at first."


class OfflineProvider:
    """A provider whose replies follow fixed rules."""

    def describe(self, model: str) -> ModelInfo:
        return ModelInfo(model, context_window=16_000_000, prices=(Prices(0, 0, 0, 0),))

    async def complete(
        self, request: Request, on_text: Callable[[str], object] | None = None
    ) -> Reply:
        offered = {spec.name for spec in request.tools}
        results = [entry.text for entry in request.messages if entry.tool == COUNTER]
        if COUNTER in offered and not results:
            text = ""
            calls = _call(request, COUNTER, path=_task(request))
        else:
            text = results[-1] if results else NO_COMMENT
            calls = ()
            if SUBMIT in offered:  # An older run's blueprint leaves the report to the model.
                text = ""
                calls = _call(request, SUBMIT, content=_reports(request))
        if text and on_text:
            on_text(text)
        written = estimate(text + "".join(call.arguments for call in calls))
        usage = Usage(input_tokens=request.tokens or estimate(request.text), output_tokens=written)
        return Reply(text, calls, usage=usage)


def _call(request: Request, name: str, **arguments: str) -> tuple[ToolCall, ...]:
    text = json.dumps(arguments, ensure_ascii=False)
    return (ToolCall(f"call_{len(request.messages)}", name, text),)


def _task(request: Request) -> str:
    # An older run's prompt has the task under a heading.
    found = re.search(r"^## task\n(.*)", request.text, re.MULTILINE)
    return found[1] if found else request.messages[0].text


def _reports(request: Request) -> str:
    return "\n".join(re.findall(r"^(?:.*: \d+ lines, |\d+ x ).*", request.text, re.MULTILINE))
