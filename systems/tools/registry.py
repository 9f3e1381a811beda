"""Declaring an engine tool."""

from collections.abc import Callable
from inspect import Parameter, cleandoc, signature
from typing import Any, Literal, TypeVar

from msgspec import Struct

from tickwork.components.agent import Agent
from tickwork.components.entries import PUBLIC
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolOutput, ToolSpec

F = TypeVar("F", bound=Callable[..., str | ToolOutput])

TEXT = {"type": "string"}
COUNT = {"type": "integer", "minimum": 0}
FLAG = {"type": "boolean"}


class Call(Struct, frozen=True):
    """One call of an engine tool. `index` is its position among the calls of the round."""

    tick: Tick
    agent: Agent
    index: int

    @property
    def in_script(self) -> bool:
        return self.agent.cursor.in_script(self.index)


class EngineTool(Struct, frozen=True):
    """A tool that only changes the state of agents, and so runs inside a tick."""

    spec: ToolSpec
    run: Callable[..., str | ToolOutput]


ENGINE_TOOLS: dict[str, EngineTool] = {}


def arguments(required: list[str], **properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def engine_tool(
    *, read_only: bool = False, needs: Literal["person"] | None = None, **properties: dict[str, Any]
) -> Callable[[F], F]:
    """Register a function as a tool. Its docstring is the description that the model reads.

    The function may raise ToolError or Suspended.
    """

    def register(run: F) -> F:
        parameters = signature(run).parameters
        required = [name for name in properties if parameters[name].default is Parameter.empty]
        description = " ".join(cleandoc(run.__doc__ or run.__name__).split())
        schema = arguments(required, **properties)
        spec = ToolSpec(run.__name__, description, schema, read_only, "allow", PUBLIC, True, needs)
        ENGINE_TOOLS[spec.name] = EngineTool(spec, run)
        return run

    return register
