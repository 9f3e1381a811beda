"""Leaving a stage: along an edge, with its transform, or by ending the agent."""

from tickwork.blueprints.regions import RegionSpec
from tickwork.blueprints.stages import Edge
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry
from tickwork.components.tick import Tick
from tickwork.systems.agents.lifecycle import end
from tickwork.systems.agents.spawn import enter
from tickwork.systems.context.regions import remove
from tickwork.systems.context.summaries import replace_with_summary
from tickwork.systems.flow import move, place, warn
from tickwork.systems.stage_hooks import outcomes_of, run_hook
from tickwork.systems.stages.transitions import leave_report


def leave(tick: Tick, agent: Agent) -> None:
    """Run the stage's last hooks, and then enter the next stage or finish the agent's work."""
    target = agent.cursor.target
    report = agent.cursor.reason
    output = agent.output
    points = ["on_stage_exit"] if target else ["on_stage_exit", "on_completion"]
    for point in points:
        if getattr(agent.stage.spec.hooks, point):
            children = outcomes_of(agent.children)
            edited = run_hook(tick, agent, point, str, text=output, children=children)
            output = output if edited is None else edited
    if target:
        edge = agent.stage.edges[target]
        hides = _hides_a_region(agent, target)
        _transform(tick, agent, edge, hides)
    if output != agent.output:
        tick.record(agent, ev.OutputSet(output, submitted=agent.submission is not None))
    if target:
        rebuild = "" if edge.transform == "direct" else "edge transform"
        if hides:
            rebuild = "region hidden"
        enter(tick, agent, target, rebuild, _why(agent, edge, report))
        if report:
            leave_report(tick, agent, edge.condition, report)
        return
    if not output.strip():
        warn(tick, agent, f"{place(agent)} ended with no output")
    for child in agent.children:
        if child.ended in ("failed", "stuck") and not child.origin.fanned:
            warn(tick, agent, f"agent {child.id} ({child.name}) {child.ended}: {child.error}")
    if not agent.follow_up_stage:
        end(tick, agent, "complete")
        return
    # The reply of an agent that waits for a message is its last words, and not its submission.
    tick.record(agent, ev.OutputSet(output, submitted=False))
    move(tick, agent, "listening", target=agent.follow_up_stage)


def follow_up(tick: Tick, agent: Agent, target: str) -> None:
    """Enter the follow-up stage, for a message that came after the work was done."""
    rebuild = "region hidden" if _hides_a_region(agent, target) else ""
    enter(tick, agent, target, rebuild, "the user has sent the message above")


def _why(agent: Agent, edge: Edge, report: str | None) -> str:
    """Say why the next stage is entered, in words for the model."""
    left = agent.cursor.stage
    if report:
        return f"stage {left} did not finish"
    if edge.condition == "requested":
        return f"you asked for it in stage {left}"
    return f"stage {left} is finished" + (f" ({edge.hint.rstrip('.')})" if edge.hint else "")


def _hides_a_region(agent: Agent, target: str) -> bool:
    """Whether the prompt may hold a region that the next stage hides, or shows in another way."""
    after = agent.plan.stages[target, agent.role].layout
    regions = agent.window.regions
    return any(
        name not in after
        or (after[name].script, after[name].rules.form) != (spec.script, spec.rules.form)
        for name, spec in agent.stage.layout.items()
        if name in regions and (regions[name].added or regions[name].rendered)
    )


def _spec(agent: Agent, name: str) -> RegionSpec:
    """Return a region's spec, from another stage if this one hides the region."""
    blueprint = agent.stage.blueprint
    layouts = (agent.stage.layout, *map(blueprint.layout, blueprint.stages))
    return next((layout[name] for layout in layouts if name in layout), RegionSpec())


def _transform(tick: Tick, agent: Agent, edge: Edge, hides: bool) -> None:
    if edge.transform == "direct":
        return
    config = edge.transform_config
    layout = agent.stage.layout
    passing = tuple(
        name
        for name, spec in layout.items()
        if spec.rules.transformed == "always" and not spec.persistent
    )
    compact: tuple[str, ...] = ()
    clear: tuple[str, ...] = ()
    if edge.transform == "clear":
        clear = passing
    elif edge.transform != "custom":
        compact = passing
    elif config:
        compact = config.compact
        clear = config.clear
    for name in compact:
        if _spec(agent, name).summarizable:
            replace_with_summary(
                tick,
                agent,
                name,
                _contents(agent, name),
                "edge",
                config.compact_prompt if config else None,
                private=hides,
            )
    for name in clear:
        remove(tick, agent, name, _contents(agent, name), "edge")


def _contents(agent: Agent, name: str) -> list[Entry]:
    """Return the entries that a transform may take. The active request and unread text stay."""
    window = agent.window
    if _spec(agent, name).rules.transformed == "never":
        return []
    return [
        entry for entry in window[name].entries if entry.kind == "result" or window.movable(entry)
    ]
