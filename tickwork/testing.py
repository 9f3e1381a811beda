"""Test blueprints and hosts with no network."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tickwork.components.entries import ToolCall, measure
from tickwork.components.inference import ProviderError, Reply, Request
from tickwork.components.models import ModelInfo, Prices, Usage

if TYPE_CHECKING:
    from tickwork.runtime.results import Result
    from tickwork.runtime.world import BlueprintLike

__all__ = ["ScriptedModel", "call", "replay"]

Answer = str | ToolCall | Sequence[ToolCall] | Reply | ProviderError
Policy = Callable[[Request], Answer | Awaitable[Answer]]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Return a tool call for a script."""
    return ToolCall("", tool, json.dumps(arguments, ensure_ascii=False))


def replay(recording: str | PathLike[str], blueprint: "BlueprintLike | None" = None) -> "Result":
    """Run a recording again. A request that differs is an AssertionError, with the diff."""
    from tickwork.blueprints.blueprint import Blueprint
    from tickwork.runtime.recordings.replay import replay as play
    from tickwork.runtime.store.recording_file import load

    if not (blueprint is None or isinstance(blueprint, Blueprint)):
        blueprint = Blueprint.load(blueprint)
    played = play(load(recording), blueprint)
    if played.difference:
        raise AssertionError(played.result.error)
    return played.result


class ScriptedModel:
    """A provider that answers from a list, in order, or from a function of the request.

    An answer is text, a call, a list of calls, a Reply, a ProviderError to raise, or a function
    that gives one of those. `requests` keeps what it was asked. `price` is in dollars per million
    tokens.
    """

    def __init__(
        self,
        script: Iterable[Answer | Policy] | Policy,
        *,
        window: int = 200_000,
        price: float = 0.0,
    ) -> None:
        self._script = script if callable(script) else iter(script)
        self._window = window
        self._prices = (Prices(price, price, price / 10, price * 1.25),)
        self.requests: list[Request] = []

    def describe(self, model: str) -> ModelInfo:
        return ModelInfo(model, self._window, prices=self._prices)

    async def complete(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        self.requests.append(request)
        number = len(self.requests)
        answer: Any = self._script if callable(self._script) else next(self._script, None)
        answer = answer(request) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        if answer is None or isinstance(answer, ProviderError):
            raise answer or ProviderError(f"the script has no answer for request {number}")
        if isinstance(answer, str):
            answer = Reply(answer)
        elif not isinstance(answer, Reply):
            answer = Reply(calls=(answer,) if isinstance(answer, ToolCall) else tuple(answer))
        calls = tuple(
            replace(one, id=one.id or f"call_{number}_{n}") for n, one in enumerate(answer.calls)
        )
        if on_text and answer.text:
            on_text(answer.text)
        written = measure(answer.text + "".join(one.arguments for one in calls))
        usage = (
            answer.usage
            if answer.usage.input_tokens
            else Usage(0, request.tokens, output_tokens=written)
        )
        return Reply(answer.text, calls, answer.reasoning, usage, answer.stop, answer.warnings)
