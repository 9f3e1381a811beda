"""Showing the `on_message` hook a user's words that reach a run in another way than as a message.

Those are the messages of an imported history, and the answers that a chat client gives.
"""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import Any

import msgspec
from pydantic_core import to_jsonable_python

from tickwork.blueprints.definition import Definition
from tickwork.components import events as ev
from tickwork.components.agent import RunState
from tickwork.components.text import clean
from tickwork.runtime.errors import UsageError
from tickwork.runtime.loading.programs import Program
from tickwork.runtime.threads import call_function
from tickwork.runtime.tools.base import explain
from tickwork.systems.flow import Halt
from tickwork.systems.stage_hooks import agent_context, hook_while_listening, message_verdict


def message_hook(blueprint: Definition) -> str | None:
    """Return the file of the hook that sees the task, or else of the first stage that has one."""
    hooks = (stage.hooks.on_message for stage in blueprint.stages.values())
    return blueprint.opening_hook or next(filter(None, hooks), None)


def hook_context(
    id: str, run: ev.RunStarted | RunState, task: str, inputs: Mapping[str, str], deps: Any
) -> dict[str, Any]:
    """Return what a hook is told of a run."""
    workdir = run.launch.workdir
    return {
        "run": id,
        "agent": ev.ROOT,
        "task": task,
        "inputs": dict(inputs),
        "iteration": 0,
        "repeated": False,
        "metadata": MappingProxyType(run.metadata),
        "deps": deps,
        "workdir": Path(workdir) if workdir else None,
    }


async def allowed_answer(
    run: RunState, programs: Sequence[Program], deps: Any, question: str, text: str
) -> str | None:
    """Return the words of an answer as `allowed_text` does, for the main agent's present stage."""
    root = run.root
    program = next(program for program in programs if program.name == root.origin.blueprint)
    blueprint = program.plan.blueprint
    file = hook_while_listening(blueprint, root.cursor.stage)
    if file is None:
        return text
    context = hook_context(run.id, run, root.origin.task, root.origin.inputs, deps)
    context |= agent_context(root, blueprint)
    context["call_id"] = f"{run.id}:answer:{question}"
    return await allowed_text(program, file, context, text)


async def allowed_text(
    program: Program, file: str, context: Mapping[str, Any], text: str
) -> str | None:
    """Return a text as the hook leaves it, or None if the hook answers or cancels it."""
    blueprint = program.plan.blueprint
    stage = blueprint.entry
    at_start = {"stage": stage, "regions": dict.fromkeys(blueprint.layout(stage), "")}
    given = SimpleNamespace(**{**at_start, **context}, text=text)
    try:
        async with asyncio.timeout(blueprint.stages[given.stage].tool_timeout_secs):
            value = await call_function(program.function(file, "on_message"), given)
        returned = msgspec.json.encode(value, enc_hook=to_jsonable_python).decode()
        allowed, answered = message_verdict(returned, file, text)
    except Halt as halt:
        if halt.status == "cancelled":
            return None
        raise UsageError(str(halt)) from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"on_message in {file} failed: {explain(error)}") from error
    return None if answered else clean(allowed)
