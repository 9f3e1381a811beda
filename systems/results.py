"""The one gate that every tool result passes on its way into the window."""

from contextlib import suppress

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import PUBLIC, Entry, ToolCall, measure
from tickwork.components.plan import ToolResultRouting
from tickwork.components.text import head, size
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolError, ToolOutput
from tickwork.systems import custom
from tickwork.systems.gauge import Gauge, even_share
from tickwork.systems.permissions import output_level
from tickwork.systems.writing import (
    SMALLEST_PREVIEW,
    capacity,
    item_limit,
    losses,
    preview,
    refuses,
    remove,
    summarises,
    total,
    write,
)

CEILING_BYTES = 24 * 1024
PREVIEW_TOKENS = 1500  # about the most that a preview takes


def refusal(text: str) -> ToolOutput:
    """An error result in the runtime's own words."""
    return ToolOutput(text, is_error=True, taint=PUBLIC)


def finish_call(tick: Tick, agent: Agent, index: int, output: ToolOutput) -> None:
    call, stage = agent.cursor.reply.calls[index], agent.stage
    taint = output_level(agent, call.name, output)
    name = CONVERSATION if output.is_error else _owner(tick, agent, call, output, taint)
    text = output.text if output.text.strip() else "(no output)"
    key = None
    if name != CONVERSATION and stage.layout[name].kind == "hashmap":
        key = output.file.path if output.file else head(f"{call.name} {call.arguments}", 120)
    entry = Entry(
        agent.window.next_id,
        "result",
        text,
        measure(text) + (8 if name == CONVERSATION else 16),
        key,
        taint,
        file=output.file,
        call_id=call.id,
        tool=call.name,
        is_error=output.is_error,
    )
    if name != CONVERSATION:
        kept = custom.on_write(tick, agent, name, entry)
        if kept is None or not kept.text.strip():
            kept, name = (
                entry.reworded(f"Done. Region {name} did not keep the result."),
                CONVERSATION,
            )
        entry = kept
    region = None if name == CONVERSATION else name
    tick.record(agent, ev.ToolFinished(index, entry, region, output.content is not None))


def _owner(tick: Tick, agent: Agent, call: ToolCall, output: ToolOutput, taint: int) -> str:
    """The region that a result belongs to. A written file's new text is tracked on the way."""
    layout, tracking = agent.stage.layout, agent.stage.blueprint.context.file_tracking
    name = tick.get(agent, ToolResultRouting).region(call.name)
    if tracking and output.file and tracking.region in layout:
        if output.content is None:
            whole = '"offset"' not in call.arguments and '"limit"' not in call.arguments
            return tracking.region if tracking.track_reads and whole else name
        if tracking.track_writes:
            with suppress(ToolError):
                write(
                    tick,
                    agent,
                    tracking.region,
                    output.content,
                    key=output.file.path,
                    own=True,
                    taint=max(taint, agent.window.taint),
                    file=output.file,
                    too_large="spill",
                    ceiling=tracking.max_file_tokens,
                )
    return name if name in layout else CONVERSATION


def room_for_results(agent: Agent, gauge: Gauge) -> int:
    room = gauge.intake()
    if agent.stage.layout[CONVERSATION].budget != 1:
        room = min(room, gauge.budget(CONVERSATION))
    if agent.stage.blueprint.context.on_pressure == "handoff":  # skip no rung of the ladder
        gap = gauge.rung_gap()
        room = min(room, max(gap // 2, gauge.room - gap * 3 // 2 - gauge.usage()))
    return room


def close_round(tick: Tick, agent: Agent, step: ev.Step) -> None:
    """Share the room among a batch's results, and put them in the window."""
    gauge, results = Gauge(tick, agent), agent.cursor.results
    routing, closed = tick.get(agent, ToolResultRouting), ev.RoundClosed(step)
    limits = {index: _ceiling(agent, gauge, routing, one) for index, one in results.items()}
    _share(limits, list(limits), room_for_results(agent, gauge))
    names = dict.fromkeys(one.region for one in results.values() if one.region)
    owned = {name: _admit(tick, agent, gauge, name, limits) for name in names}
    for index, limit in limits.items():
        entry = results[index].entry
        if entry.tokens > max(limit, 2 * SMALLEST_PREVIEW):
            closed.previews[index] = preview(entry, limit - 16)
    for name, indices in owned.items():
        closed.regions.update(dict.fromkeys(indices, name))
        if indices and not summarises(agent.stage.layout[name]):
            shown = (
                results[i].entry.reworded(closed.previews[i])
                if i in closed.previews
                else results[i].entry
                for i in indices
            )
            needed = agent.window[name].tokens + total(shown) - gauge.budget(name)
            remove(tick, agent, name, losses(tick, agent, name, needed), "region full")
    for index, one in results.items():
        if one.region and not owned[one.region]:
            text = closed.previews.get(index, one.entry.text)
            closed.previews[index] = (
                f"[Region {one.region} is full, and did not keep this.]\n{text}"
            )
    tick.record(agent, closed)


def _ceiling(agent: Agent, gauge: Gauge, routing: ToolResultRouting, one: ev.ToolFinished) -> int:
    entry, tracking = one.entry, agent.stage.blueprint.context.file_tracking
    ceiling = routing.ceiling(entry.tool)
    if tracking and one.region == tracking.region:
        ceiling = tracking.max_file_tokens or ceiling
    if ceiling:
        limit = int(ceiling / gauge.factor)
        return entry.tokens if entry.tokens <= limit else min(limit, PREVIEW_TOKENS)
    # A fan-out's reports have shared the room among themselves already.
    if (
        len(entry.text) > CEILING_BYTES // 4
        and size(entry.text) > CEILING_BYTES
        and entry.tool != "fan_out"
    ):
        return PREVIEW_TOKENS
    return entry.tokens


def _share(limits: dict[int, int], indices: list[int], room: int) -> None:
    cap = even_share([limits[index] for index in indices], room)
    for index in indices:
        limits[index] = min(limits[index], cap)


def _admit(tick: Tick, agent: Agent, gauge: Gauge, name: str, limits: dict[int, int]) -> list[int]:
    """The results that a region takes, with their limits lowered to what it can hold."""
    results, spec, region = agent.cursor.results, agent.stage.layout[name], agent.window[name]
    latest = {one.entry.key or i: i for i, one in sorted(results.items()) if one.region == name}
    indices = list(latest.values())
    replaced = [entry for entry in region.entries if entry.key and entry.key in latest]
    room, most = capacity(agent, gauge, name, replaced), item_limit(spec)
    crowded = most and len(region.entries) - len(replaced) + len(indices) > most
    if refuses(spec) and (crowded or room < 2 * SMALLEST_PREVIEW * len(indices)):
        return []
    _share(limits, indices, room)
    remove(tick, agent, name, replaced, "replaced")
    return indices
