"""Stage hooks and check scripts: Python files that the runtime calls off the tick."""

from collections.abc import Iterable
from typing import Any

import msgspec

from tickwork.blueprints.definition import Definition
from tickwork.components.agent import Agent
from tickwork.components.jobs import RunHook
from tickwork.components.stock_text import STOCK_MESSAGES
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolError
from tickwork.systems.context.regions import spec_of, write
from tickwork.systems.context.shared_views import refresh
from tickwork.systems.context.shared_writes import hook_key, write_for_hook
from tickwork.systems.flow import Halt, need


def agent_context(agent: Agent, blueprint: Definition) -> dict[str, Any]:
    """Return what every hook is told of its agent, whose run need not be loaded with a plan."""
    stage = agent.cursor.stage
    return {
        "run": agent.run.id,
        "agent": agent.id,
        "stage": stage,
        "task": agent.origin.task,
        "inputs": dict(agent.origin.inputs),
        "iteration": agent.cursor.iterations,
        "repeated": False,
        "regions": {name: agent.window[name].text for name in blueprint.layout(stage)},
    }


def hook_job(agent: Agent, file: str, function: str, **facts: Any) -> RunHook:
    context = agent_context(agent, agent.stage.blueprint) | facts
    return RunHook(file, function, context, agent.stage.spec.tool_timeout_secs)


def outcomes_of(children: Iterable[Agent]) -> list[dict[str, str | None]]:
    return [
        {
            "name": child.name,
            "status": child.ended or "running",
            "output": child.output,
            "error": child.error,
        }
        for child in children
    ]


def call_script(tick: Tick, agent: Agent, key: str, file: str, function: str, **facts: Any) -> str:
    """Return what the function returns, as JSON."""
    outcome = agent.cursor.outcomes.get(key)
    if outcome is None:
        job = hook_job(agent, file, function, repeated=key in agent.cursor.changing, **facts)
        outcome = need(tick, agent, key, job)
    if outcome.is_error:
        raise Halt("failed", f"{function} in {file} failed: {outcome.text}", "hook_failed")
    return outcome.text


def run_hook(tick: Tick, agent: Agent, point: str, kind: type, key: str = "", **facts: Any) -> Any:
    """Run a stage hook. Return the value that it wants instead, or None if it allows."""
    file = getattr(agent.stage.spec.hooks, point)
    if file is None:
        return None
    return _wanted(call_script(tick, agent, point + key, file, point, **facts), point, file, kind)


def run_call_hook(
    tick: Tick, agent: Agent, key: str, tool: str, arguments: dict[str, Any]
) -> tuple[dict[str, Any] | None, str | None]:
    """Run `on_tool_call`, and return any new arguments and any reason to ask for approval.

    The reason is empty if the hook asks without giving one.
    """
    point = "on_tool_call"
    file = agent.stage.spec.hooks.on_tool_call
    assert file is not None
    returned = call_script(tick, agent, point + key, file, point, tool=tool, arguments=arguments)
    match msgspec.json.decode(returned):
        case {"action": "ask", **rest}:
            return None, str(rest.get("reason") or "")
    return _wanted(returned, point, file, dict), None


def _wanted(returned: str, point: str, file: str, kind: type) -> Any:
    match msgspec.json.decode(returned):
        case None | True | {"action": "allow"}:
            return None
        case {"action": "modify", "value": value} if isinstance(value, kind):
            return value
        case False | {"action": "cancel"} as verdict:
            reason = f"{point} in {file} cancelled it"
            if isinstance(verdict, dict) and verdict.get("reason"):
                reason += f": {verdict['reason']}"
            raise ToolError(reason) if point == "on_tool_call" else Halt("cancelled", reason)
        case other:
            ask = '{"action": "ask"}, ' if point == "on_tool_call" else ""
            raise Halt(
                "failed",
                f"{point} in {file} returned {other!r:.200}. Return None, False, {ask}"
                f'{{"action": "cancel"}} or {{"action": "modify", "value": <{kind.__name__}>}}',
                "hook_failed",
            )


def run_message_hook(tick: Tick, agent: Agent, key: str, text: str) -> tuple[str, bool]:
    """Run the `on_message` hook, and return a text and whether that is the hook's own reply.

    If it is not a reply, the text is the message as the hook left it.
    """
    point = "on_message"
    file = _message_hook(agent)
    if file is None or text in STOCK_MESSAGES:
        return text, False
    returned = call_script(tick, agent, point + key, file, point, text=text)
    return message_verdict(returned, file, text)


def message_verdict(returned: str, file: str, text: str) -> tuple[str, bool]:
    """Read the JSON that an `on_message` hook returned, as `run_message_hook` describes."""
    point = "on_message"
    match msgspec.json.decode(returned):
        case {"action": "reply", "value": str(reply)}:
            return reply, True
        case {"action": "reply"}:
            raise Halt(
                "failed",
                f'{point} in {file} must give its reply as text, under "value"',
                "hook_failed",
            )
    edited = _wanted(returned, point, file, str)
    if edited is None:
        return text, False
    if not edited.strip():
        return "(empty message)", False
    return edited, False


def _message_hook(agent: Agent) -> str | None:
    """Return the file of the hook that screens the next message.

    An interrupt can leave any stage waiting for a message, and that message must not evade a
    guardrail.
    """
    cursor = agent.cursor
    spec = agent.stage.spec
    blueprint = agent.stage.blueprint
    if cursor.step != "listening":
        return spec.hooks.on_message
    # A follow-up goes to its own stage.
    return hook_while_listening(blueprint, cursor.target or cursor.stage)


def hook_while_listening(blueprint: Definition, stage: str) -> str | None:
    """Return the file of the hook that screens a message for which this stage waits."""
    reader = blueprint.stages[stage]
    if reader.hooks.on_message or reader.mode == "chat":
        return reader.hooks.on_message
    return blueprint.opening_hook


def run_region_hook(tick: Tick, agent: Agent, point: str) -> None:
    """Run a hook that may return new text for regions, and write that text."""
    stage = agent.stage
    if stage.shared:
        # A pause does not renew this read, since the hook's text is compared with what it saw.
        refresh(tick, agent, f"shared before {point}")
    texts = run_hook(tick, agent, point, dict) or {}
    for name, text in texts.items():
        if name not in stage.layout and name in stage.blueprint.layout(stage.name):
            continue  # The region is optional, and this run goes without it.
        try:
            if spec_of(agent, name).shared:
                write_for_hook(tick, agent, point, name, text)
            elif agent.window[name].text != str(text):
                write(tick, agent, name, str(text), replace=True, taint=agent.window.taint)
        except ToolError as error:
            raise Halt("failed", f"{point} could not write: {error}", "hook_failed") from None
    if not texts.keys().isdisjoint(stage.shared):
        refresh(tick, agent, hook_key(point))


def run_check(tick: Tick, agent: Agent, key: str, file: str, function: str, text: str) -> list[str]:
    """Return a script's reasons against an output."""
    verdict = msgspec.json.decode(call_script(tick, agent, key, file, function, text=text))
    if verdict is False:
        return [f"{file} rejected it"]
    if verdict is True or not verdict:
        return []
    return [f"{file}: {reason}" for reason in (verdict if isinstance(verdict, list) else [verdict])]
