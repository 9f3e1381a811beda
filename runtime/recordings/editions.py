"""Recordings of another prompt edition, whose requests this runtime would word differently.

No system runs for them. Their events give the result, and only what a user controls is
compared: the blueprints, the definitions of the tools, and what custom regions render.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tickwork.blueprints.references import matching
from tickwork.components import events as ev
from tickwork.components import fold
from tickwork.components.agent import Agent, RunState
from tickwork.components.inference import Block
from tickwork.components.plan import Plan
from tickwork.components.rendering import body
from tickwork.runtime.recordings.diffs import Asked, diff
from tickwork.runtime.recordings.plans import RecordedPlans
from tickwork.runtime.recordings.player import Difference
from tickwork.runtime.tools.modules import load_module
from tickwork.systems.context.region_hooks import hook_context, read_render
from tickwork.systems.flow import place

# These keys are not compared. The stages are compared one by one instead.
_NO_EFFECT: Any = {"agent": {"version", "description"}, "limits": True, "stages": True}
# `max_iterations` and `available_agents` count only where they would have stopped the run.
_NO_EFFECT_IN_STAGE = {
    "description",
    "tool_timeout_secs",
    "max_iterations",
    "distribute",
    "available_agents",
}


def fold_and_compare(
    run: RunState, recorded: RecordedPlans, edited: RecordedPlans | None
) -> Difference | None:
    """Fold the recording into `run`, and find the first edit that would have changed it."""
    difference = None
    # The most model calls that one visit made, by blueprint and stage.
    calls = Counter[tuple[str, str]]()
    for event in recorded.recording.events:
        fold.apply(run, event)
        if isinstance(event, ev.ModelReplied):
            agent = run.agents[event.agent]
            key = agent.origin.blueprint, agent.cursor.stage
            calls[key] = max(calls[key], agent.cursor.iterations)
        elif edited and isinstance(event, ev.RegionRendered):
            difference = difference or _other_render(run.agents[event.agent], edited, event)
        elif edited and isinstance(event, ev.AgentSpawned):
            difference = difference or _refused_child(run.agents[event.agent], edited)
    if edited is None:
        return None
    for name, facts in run.prepared.items():
        agents = [agent for agent in run.agents.values() if agent.origin.blueprint == name]
        used = {stage: calls[name, stage] for agent in agents for stage in agent.visits}
        old = _authored(recorded.plan(name, facts, run.sources), used)
        new = _authored(edited.plan(name, facts, run.sources), used)
        text = diff(old, new)
        if text:
            summary = f"blueprint {name!r} differs from the one that was recorded"
            return Difference(agents[0].id if agents else ev.ROOT, 1, summary, text)
    return difference


def _refused_child(child: Agent, edited: RecordedPlans) -> Difference | None:
    """Find out whether an edited `available_agents` leaves out a child that the model started."""
    parent = child.parent
    if parent is None or child.origin.worker:
        return None
    name = parent.origin.blueprint
    plan = edited.plan(name, parent.run.prepared[name], parent.run.sources)
    stage = plan.blueprint.stages.get(parent.cursor.stage)
    if stage is None or (child.origin.fanned and stage.mode == "fan_out"):
        return None
    started = child.origin.blueprint
    if stage.available_agents is None or matching([started], stage.available_agents):
        return None
    summary = f"{place(parent)} started {started!r}, which its available_agents leaves out"
    return Difference(parent.id, parent.replies, summary)


def _other_render(
    agent: Agent, edited: RecordedPlans, event: ev.RegionRendered
) -> Difference | None:
    """Find out whether the edited blueprint's hook renders the region differently."""
    name = agent.origin.blueprint
    plan = edited.plan(name, agent.run.prepared[name], agent.run.sources)
    stage = plan.stages.get((agent.cursor.stage, agent.role))
    folder = plan.blueprint.folder
    spec = stage.layout.get(event.region) if stage else None
    if not (stage and folder and spec and spec.script):
        return None
    agent.stage = stage
    render = load_module(folder / spec.script).render
    try:
        text, messages = read_render(render(hook_context(None, agent, event.region)))
    except Exception:
        # A run also shows the entries as they are when the hook fails.
        text = body(agent.window[event.region].entries)
        messages = ()
    old = Asked({}, [Block(event.text)], event.messages)
    new = Asked({}, [Block(text)], messages)
    if old.same(new):
        return None
    summary = f"region {event.region!r} renders differently, in {place(agent)}"
    return Difference(agent.id, agent.replies + 1, summary, diff(old, new))


def _authored(plan: Plan, calls: dict[str, int]) -> Asked:
    """Return the settings and tools of a plan that could have affected the recorded run.

    `calls` has the stages that were entered, with the most model calls of a visit to each.
    """
    blueprint = plan.blueprint
    offered = set[str]()
    tables = blueprint.model_dump(exclude=_NO_EFFECT, exclude_defaults=True)
    tables["agent"]["entry_stage"] = blueprint.entry
    tables["stages"] = {}
    for name in filter(blueprint.stages.__contains__, calls):
        stage = plan.stages[name, "root"]
        own = stage.spec.model_dump(exclude=_NO_EFFECT_IN_STAGE, exclude_defaults=True)
        if 0 < stage.spec.max_iterations <= calls[name]:
            own["max_iterations"] = stage.spec.max_iterations
        tables["stages"][name] = own | {"leads_to": list(stage.edges)}
        offered.update(stage.offered)
    tools = [spec for name, spec in sorted(plan.facts.tools.items()) if name in offered]
    return Asked(dict(_dotted(tables)), tools=tools)


def _dotted(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in sorted(table.items()):
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
