"""Tools that start, watch and steer other agents."""

from typing import Any

import msgspec

from tickwork.blueprints.schemas import compile_schema
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.tools import ToolError, ToolOutput
from tickwork.systems.agents import fanout, spawn
from tickwork.systems.agents.lifecycle import end
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.context.tool_results import room_for_results
from tickwork.systems.flow import Suspended, move
from tickwork.systems.tools.registry import FLAG, TEXT, Call, engine_tool

SCHEMA = {"type": "object", "description": "A JSON Schema that its output must fit."}
ITEM = {
    "type": "object",
    "properties": {
        "id": {"type": ["string", "integer"]},
        "context": {"type": ["string", "object"], "description": "All that the worker is told."},
    },
    "required": ["id", "context"],
}


def _descendant(call: Call, id: str) -> Agent:
    found = call.agent.run.agents.get(id)
    if not found or call.agent not in found.lineage()[1:]:
        known = ", ".join(child.id for child in call.agent.children[-30:]) or "none"
        raise ToolError(f"You have no agent {id!r}. Yours: {known}.")
    return found


def _report(child: Agent) -> ToolOutput:
    if child.ended == "complete":
        return ToolOutput(
            f"Agent {child.id} is complete:\n{child.output}", taint=child.window.taint
        )
    if child.ended:
        return ToolOutput(
            f"Agent {child.id} {child.ended}: {child.error}", True, taint=child.window.taint
        )
    state = f"paused: {child.paused}" if child.paused else f"running, in stage {child.cursor.stage}"
    return ToolOutput(f"Agent {child.id} is {state}.")


@engine_tool(read_only=True, blueprint=TEXT, task=TEXT, wait=FLAG, output_schema=SCHEMA)
def spawn_agent(
    call: Call,
    blueprint: str,
    task: str,
    wait: bool = False,
    output_schema: dict[str, Any] | None = None,
) -> ToolOutput:
    """Start a sub-agent that knows only its task. With wait, get its result rather than its id."""
    tick = call.tick
    agent = call.agent
    # A call that waits runs again when it is woken, and must then find the child that it started.
    child = agent.cursor.round.spawned.get(call.index)
    if child is None:
        if not task.strip():
            raise ToolError("The task is empty, and it is all that the agent would be told.")
        schema = _schema_text(output_schema)
        spawn.admit(tick, agent, blueprint)
        spawned = ev.AgentSpawned(blueprint, task, call=call.index, output_schema=schema)
        child = spawn.spawn(tick, agent, spawned)
    if wait:
        return wait_for_agent(call, child.id)
    return ToolOutput(child.id if call.in_script else f"Started agent {child.id}.")


def _schema_text(schema: dict[str, Any] | None) -> str:
    if not schema:
        return ""
    try:
        compile_schema(schema)
    except ValueError as error:
        raise ToolError(f"output_schema is {error}") from None
    return msgspec.json.encode(schema).decode()


@engine_tool(read_only=True, agent_id=TEXT)
def check_agent(call: Call, agent_id: str) -> ToolOutput:
    """The state of a sub-agent, and its result if it has ended."""
    return _report(_descendant(call, agent_id))


@engine_tool(read_only=True, agent_id=TEXT)
def wait_for_agent(call: Call, agent_id: str) -> ToolOutput:
    """Wait for a sub-agent to end, and get its result."""
    child = _descendant(call, agent_id)
    if not child.ended:
        raise Suspended
    if call.in_script and child.ended == "complete":
        return _output_for_script(child)
    return _report(child)


def _output_for_script(child: Agent) -> ToolOutput:
    """Return a child's bare output, which is data if the child was given a schema."""
    taint = child.window.taint
    if not child.origin.output_schema:
        return ToolOutput(child.output, taint=taint)
    # A hook may have replaced the output, or the child may have ended without submitting one.
    try:
        value = msgspec.json.decode(child.output)
    except (msgspec.MsgspecError, RecursionError):
        reasons = ["it is not JSON"]
    else:
        reasons = compile_schema(msgspec.json.decode(child.origin.output_schema))(value)
    if reasons:
        text = f"The output of agent {child.id} does not fit output_schema: {'; '.join(reasons)}"
        return ToolOutput(text, is_error=True, taint=taint)
    return ToolOutput(child.output, taint=taint, is_data=True)


@engine_tool(agent_id=TEXT, message=TEXT)
def send_to_agent(call: Call, agent_id: str, message: str) -> str:
    """Send a message to a sub-agent. One that is complete goes on, with all that it knew."""
    child = _descendant(call, agent_id)
    if child.is_over or (child.parent and child.parent.ended):
        raise ToolError(f"Agent {agent_id} has ended, and cannot go on. Start another agent.")
    if not message.strip():
        raise ToolError("The message is empty.")
    follows_up = child.continuable
    if follows_up:
        call.tick.record(child, ev.AgentContinued())
        move(call.tick, child, "listening", target=child.cursor.stage)
    call.tick.record(child, ev.MessageSent(message, call.agent.window.taint))
    call.tick.mark(child)
    return (
        "Sent. It is working again, and wait_for_agent gets its answer." if follows_up else "Sent."
    )


@engine_tool(agent_id=TEXT)
def kill_agent(call: Call, agent_id: str) -> str:
    """Stop a sub-agent and all that it started."""
    end(call.tick, _descendant(call, agent_id), "cancelled", f"agent {call.agent.id} stopped it")
    return f"Agent {agent_id} has ended."


@engine_tool(items={"type": "array", "items": ITEM}, agent=TEXT)
def fan_out(call: Call, items: list[dict[str, Any]], agent: str | None = None) -> str | ToolOutput:
    """Run one worker per item, all at once, and get their reports. agent names their blueprint."""
    tick = call.tick
    parent = call.agent
    in_stage = parent.stage.spec.mode == "fan_out"
    if parent.cursor.fan and in_stage:
        raise ToolError("The workers have started already. One call takes all the items.")
    if not parent.cursor.fan:
        work = [ev.Item(str(item["id"]), fanout.task_text(item["context"])) for item in items]
        fanout.start(tick, parent, work, agent)
    if in_stage:
        return f"Started workers for {len(items)} item(s)."
    fanout.run_workers(tick, parent)
    return fanout.merge(tick, parent, room_for_results(parent, TokenBudget(tick, parent)) - 32)
