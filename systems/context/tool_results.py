"""Tool results: routing each to its region, and sharing the room among them."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from tickwork.blueprints.definition import LOAD_SKILL
from tickwork.blueprints.regions import CONVERSATION, LOADED_SKILLS, FileTracking
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import PUBLIC, Entry, ToolCall, measure
from tickwork.components.jobs import Room
from tickwork.components.script import MAX_RESULT_BYTES
from tickwork.components.text import clean, estimate, head, size
from tickwork.components.tick import Tick
from tickwork.components.tool_result_routing import ToolResultRouting
from tickwork.components.tools import ToolError, ToolOutput, ToolSpec
from tickwork.systems.context import files, region_hooks
from tickwork.systems.context.pages import shorter_page
from tickwork.systems.context.regions import (
    SMALLEST_PREVIEW,
    capacity,
    choose_evictions,
    preview,
    remove,
    total,
    write,
)
from tickwork.systems.context.token_budget import TokenBudget, even_share
from tickwork.systems.flow import notify
from tickwork.systems.policy.permissions import output_level

CEILING_BYTES = 24 * 1024
CHANGE_SHOWN = 4000  # The model is shown this much of the arguments that an approver gave.
PAGING_TOOLS = ("recall", "read_file", "read_files")
ENTRY_TOKENS = 24  # An entry takes this many tokens beside its text and the call that heads it.
NO_CEILING = 16 << 20
TOO_LARGE = (
    f"{{tool}} ran, but its result is over the {MAX_RESULT_BYTES >> 20} MiB that a script may be "
    "given. Ask for less at a time."
)


def refusal(text: str) -> ToolOutput:
    """Return an error result in the runtime's own words."""
    return ToolOutput(text, is_error=True, taint=PUBLIC)


def finish_call(tick: Tick, agent: Agent, index: int, output: ToolOutput) -> None:
    if output.asks:  # The call has asked the user something, and has no result yet.
        tick.record(agent, ev.ToolAsked(index, output.asks))
        return
    call = agent.cursor.tool_call(index)
    routing = tick.get(agent, ToolResultRouting)
    taint = output_level(agent, call.name, output)
    refused = output.is_error and output.taint is not None
    name = CONVERSATION if refused else _owner(agent, routing, call, output)
    if agent.cursor.in_script(index):
        _finish_script_call(tick, agent, index, output, name, taint)
        return
    if output.content is not None:
        _track_write(tick, agent, output, taint)
    text = clean(output.text) if output.text.strip() else "(no output)"
    key = None
    attached = output.files
    if attached:
        budget = TokenBudget(tick, agent)
        attached, notes = files.admit(budget, attached)
        text = text + notes
        needed = sum(file.tokens for file in attached) + 4 * SMALLEST_PREVIEW
        if name in agent.stage.custom or needed > capacity(agent, budget, name):
            name = CONVERSATION
    if name == LOADED_SKILLS and _loads_skill(call, output):
        key = msgspec.json.decode(call.arguments)["name"]
    elif agent.stage.layout[name].rules.keyed:
        whole = output.file if _reads_whole_file(call, output) else None
        key = whole.path if whole else head(f"{call.name} {call.arguments}", 120)
    outcomes = agent.cursor.outcomes
    answer = outcomes.get(f"approval:{index}") if outcomes else None
    declined_with_reason = answer and ":" in answer.text
    # A personal result holds a person's own words, which a summary must not replace.
    personal = name == CONVERSATION and (declined_with_reason or f"ask:{index}" in outcomes)
    source = call.label if personal or name != CONVERSATION else ""
    # Counted apart from the text, so that a replay, which starts from what a hook made of the
    # text, arrives at the same number.
    heading = estimate(source or key or "") + (8 if name == CONVERSATION else 16)
    tokens = measure(text) + heading
    persists = routing.persist or name == LOADED_SKILLS
    passes = not persists and (name != CONVERSATION or tokens > SMALLEST_PREVIEW or attached)
    entry = Entry(
        agent.window.next_id,
        "result",
        text,
        tokens,
        key,
        taint,
        "person" if personal else "once" if passes else None,
        output.file,
        call_id=call.id,
        tool=call.name,
        is_error=output.is_error,
        source=source,
    )
    if attached:
        entry = entry.with_files(attached)
    kept = region_hooks.on_write(tick, agent, name, entry)
    if kept is None or not kept.text.strip():
        kept = entry.with_files(()).reworded(f"Region {name} did not keep the result.", note=None)
        name = CONVERSATION
    region = None if name == CONVERSATION else name
    wrote = output.content is not None
    tick.record(agent, ev.ToolFinished(index, kept, region, wrote, versions=output.versions))


def _finish_script_call(
    tick: Tick, agent: Agent, index: int, output: ToolOutput, region: str, taint: int
) -> None:
    """Record a result that goes to a script. It enters no region, but passes this one's hook."""
    call = agent.cursor.tool_call(index)
    wrote = output.content is not None
    if wrote:
        _forget_old_text(tick, agent, output)
    text = clean(output.text)
    entry = Entry(0, "result", text, taint=taint, file=output.file, call_id=call.id, tool=call.name)
    entry = replace(entry, is_error=output.is_error)
    if len(text) > MAX_RESULT_BYTES // 4 and size(text) > MAX_RESULT_BYTES:
        entry = replace(entry, text=TOO_LARGE.format(tool=call.name), is_error=True)
    if region in agent.stage.custom:
        entry = replace(entry, tokens=measure(entry.text))
        dropped = entry.reworded(f"Region {region} did not keep the result.", is_error=True)
        entry = region_hooks.on_write(tick, agent, region, entry) or dropped
    finished = ev.ToolFinished(index, entry, wrote=wrote, versions=output.versions, in_script=True)
    # A hook may have made the JSON into some other text.
    finished.is_data = output.is_data and (entry.text is text or _is_json(entry.text))
    tick.record(agent, finished)


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.MsgspecError, RecursionError):
        return False
    return True


def _reads_whole_file(call: ToolCall, output: ToolOutput) -> bool:
    if output.file is None or output.content is not None:
        return False
    return _from_start_to_end(msgspec.json.decode(call.arguments))


def _from_start_to_end(arguments: dict[str, Any]) -> bool:
    return arguments.get("offset") in (None, 0, 1) and arguments.get("limit") is None


def _owner(agent: Agent, routing: ToolResultRouting, call: ToolCall, output: ToolOutput) -> str:
    """Return the region that a result belongs to."""
    tracking = _read_tracking(agent)
    if tracking and _reads_whole_file(call, output):
        return tracking.region
    name = routing.region(call.name)
    keeps_skills = LOADED_SKILLS in agent.stage.layout and LOAD_SKILL not in (routing.regions or ())
    if keeps_skills and _loads_skill(call, output):
        name = LOADED_SKILLS
    return name if name in agent.stage.layout else CONVERSATION


def _loads_skill(call: ToolCall, output: ToolOutput) -> bool:
    """Whether the result is a skill's instructions, and not one of its files or a list."""
    if call.name != LOAD_SKILL or output.is_error:
        return False
    arguments = msgspec.json.decode(call.arguments)
    return bool(arguments.get("name")) and not arguments.get("file")


def _read_tracking(agent: Agent) -> FileTracking | None:
    tracking = agent.stage.blueprint.context.file_tracking
    tracks = tracking and tracking.track_reads and tracking.region in agent.stage.layout
    return tracking if tracks else None


def _forget_old_text(tick: Tick, agent: Agent, output: ToolOutput) -> None:
    """Remove what the tracking region holds of a file that has just been written."""
    tracking = agent.stage.blueprint.context.file_tracking
    if tracking and output.file:
        entries = agent.window[tracking.region].entries
        outdated = [entry for entry in entries if entry.key == output.file.path]
        remove(tick, agent, tracking.region, outdated, "replaced")


def _track_write(tick: Tick, agent: Agent, output: ToolOutput, taint: int) -> None:
    """Keep a written file's new text in the tracking region, or at least remove its old text."""
    tracking = agent.stage.blueprint.context.file_tracking
    file = output.file
    if not tracking or not file:
        return
    name = tracking.region
    _forget_old_text(tick, agent, output)
    if tracking.track_writes and name in agent.stage.layout:
        with suppress(ToolError):
            write(
                tick,
                agent,
                name,
                output.content or "",
                key=file.path,
                own=True,
                taint=max(taint, agent.window.taint),
                file=file,
                too_large="spill",
                ceiling=tracking.max_file_tokens,
            )


def room_for_results(agent: Agent, budget: TokenBudget) -> int:
    room = budget.intake()
    if agent.stage.layout[CONVERSATION].budget != 1:
        room = min(room, budget.region_limit(CONVERSATION))
    # One round must not jump over a handoff threshold.
    if agent.stage.blueprint.context.on_pressure == "handoff":
        gap = budget.threshold_gap()
        room = min(room, max(gap // 2, budget.room - gap * 3 // 2 - budget.usage()))
    return room


def room_for_page(
    tick: Tick, agent: Agent, spec: ToolSpec, arguments: dict[str, Any]
) -> Room | None:
    """Return the size of the largest page of this tool that `close_round` could leave whole."""
    if spec.name not in PAGING_TOOLS or spec.custom:
        return None
    budget = TokenBudget(tick, agent)
    routing = tick.get(agent, ToolResultRouting)
    calls = agent.cursor.reply.calls
    done = agent.cursor.round.results
    room = room_for_results(agent, budget)
    name = routing.region(spec.name)
    ceiling = None if spec.name == "recall" else routing.ceiling(spec.name)
    most = NO_CEILING if ceiling else CEILING_BYTES * max(len(arguments.get("paths", ())), 1)
    tracking = _read_tracking(agent)
    if tracking and spec.name == "read_file" and _from_start_to_end(arguments):
        # It is read as if alone, since the files read with it may turn out to be small.
        name = tracking.region
        ceiling = tracking.max_file_tokens or ceiling
        most = NO_CEILING
    else:
        # The other results may turn out to be small. If they are not, this page is cut later.
        left = room - sum(one.entry.tokens for one in done.values())
        room = max(room // len(calls), left)
    if name != CONVERSATION and name in agent.stage.layout:
        replaced = [e for e in agent.window[name].entries if e.key == arguments.get("path", "")]
        free = capacity(agent, budget, name, replaced)
        if free > 4 * SMALLEST_PREVIEW:
            room = min(room, free)
    if spec.name == "read_files":  # Several files' pages in one result are not so easily cut.
        waiting = (call for index, call in enumerate(calls) if index not in done)
        room //= sum(call.name == spec.name for call in waiting)
    if ceiling:
        room = min(room, int(ceiling / budget.factor))
    heading = max(measure(call.label) for call in calls if call.name == spec.name)
    return Room(max(room - ENTRY_TOKENS - heading, 1), most)


def close_round(tick: Tick, agent: Agent, step: ev.Step) -> None:
    """Share the room among a batch's results, and put them in the window."""
    budget = TokenBudget(tick, agent)
    results = agent.cursor.round.results
    routing = tick.get(agent, ToolResultRouting)
    closed = ev.RoundClosed(step)
    room = room_for_results(agent, budget)
    texts = results
    if agent.window.has_files:  # Only text can be cut, so the limits are those of the text.
        texts = {i: replace(one, entry=one.entry.with_files(())) for i, one in results.items()}
        room = max(room - sum(one.entry.file_tokens for one in results.values()), room // 4)
    limits = {index: _ceiling(agent, budget, routing, one) for index, one in texts.items()}
    _share(limits, list(limits), room)
    names = dict.fromkeys(one.region for one in results.values() if one.region)
    owned = {name: _admit(tick, agent, budget, name, limits) for name in names}
    for index, limit in limits.items():
        entry = texts[index].entry
        if entry.tokens > max(limit, 2 * SMALLEST_PREVIEW):
            call = agent.cursor.reply.calls[index]
            tokens = limit - 16 - measure(entry.source)
            most = _byte_limit(agent, routing, results[index])
            page = shorter_page(agent, call, entry, tokens)
            closed.previews[index] = page or preview(entry, tokens, most)
    if owned:
        _place(tick, agent, budget, owned, closed)
    changed = agent.cursor.round.changed
    tick.record(agent, closed)
    for call in changed:
        arguments = head(call.arguments, CHANGE_SHOWN)
        notify(tick, agent, f"The approver changed your call of {call.name} to: {arguments}")


def _place(
    tick: Tick,
    agent: Agent,
    budget: TokenBudget,
    owned: dict[str, list[int] | None],
    closed: ev.RoundClosed,
) -> None:
    """Make room in each region for the results that it takes, and mark those that it refuses."""
    results = agent.cursor.round.results
    for name, indices in owned.items():
        closed.regions.update(dict.fromkeys(indices or (), name))
        spec = agent.stage.layout[name]
        if indices and not spec.summarises and not spec.refuses:
            shown = (
                results[i].entry.reworded(closed.previews[i])
                if i in closed.previews
                else results[i].entry
                for i in indices
            )
            needed = agent.window[name].tokens + total(shown) - budget.allowance(name)
            remove(tick, agent, name, choose_evictions(tick, agent, name, needed), "region full")
    for index, one in results.items():
        if one.region and owned[one.region] is None:
            text = closed.previews.get(index, one.entry.text)
            closed.previews[index] = (
                f"[Region {one.region} has no place for this, and did not keep it.]\n{text}"
            )


def _is_tracked(agent: Agent, one: ev.ToolFinished) -> bool:
    tracking = agent.stage.blueprint.context.file_tracking
    return bool(tracking and one.region == tracking.region and one.entry.file)


def _token_limit(agent: Agent, routing: ToolResultRouting, one: ev.ToolFinished) -> int | None:
    """Return the limit that the blueprint sets for a result, if it sets one."""
    tracking = agent.stage.blueprint.context.file_tracking
    # `recall` pages by itself, and a part of a skill's instructions is of no use.
    if one.entry.tool == "recall" or one.region == LOADED_SKILLS:
        return None
    if tracking and one.region == tracking.region and tracking.max_file_tokens:
        return tracking.max_file_tokens
    return routing.ceiling(one.entry.tool)


def _byte_limit(agent: Agent, routing: ToolResultRouting, one: ev.ToolFinished) -> int | None:
    """Return the default limit, if it applies to this result."""
    tool = one.entry.tool
    # A fan-out's reports, and files read together, have shared the room among themselves already.
    shared = tool == "fan_out" or (tool == "read_files" and not agent.plan.tools[tool].custom)
    if shared or tool == "recall" or one.region == LOADED_SKILLS or _is_tracked(agent, one):
        return None
    return None if _token_limit(agent, routing, one) else CEILING_BYTES


def _ceiling(
    agent: Agent, budget: TokenBudget, routing: ToolResultRouting, one: ev.ToolFinished
) -> int:
    """Return the tokens that a result would take if it had the room to itself."""
    entry = one.entry
    tokens = _token_limit(agent, routing, one)
    if tokens:
        return min(entry.tokens, int(tokens / budget.factor))
    most = _byte_limit(agent, routing, one) if len(entry.text) > CEILING_BYTES // 4 else None
    if most and size(entry.text) > most:
        return min(entry.reworded(preview(entry, most, most)).tokens, entry.tokens - 1)
    return entry.tokens


def _share(limits: dict[int, int], indices: list[int], room: int) -> None:
    cap = even_share([limits[index] for index in indices], room)
    for index in indices:
        limits[index] = min(limits[index], cap)


def _admit(
    tick: Tick, agent: Agent, budget: TokenBudget, name: str, limits: dict[int, int]
) -> list[int] | None:
    """Return the results that a region takes, or None if it refuses them.

    Their limits are lowered to fit.
    """
    results = agent.cursor.round.results
    spec = agent.stage.layout[name]
    region = agent.window[name]
    latest: dict[str | int, int] = {}
    for index, one in sorted(results.items()):
        if one.region == name:
            latest[one.entry.key or index] = index
        # What the round read of this file before the write is out of date.
        if one.wrote and one.entry.file:
            latest.pop(one.entry.file.path, None)
    indices = list(latest.values())
    replaced = [e for e in region.entries if e.key in latest] if spec.rules.keyed else []
    room = capacity(agent, budget, name, replaced)
    most = spec.item_limit
    crowded = most and len(region.entries) - len(replaced) + len(indices) > most
    wanted = sum(limits[index] for index in indices)
    if spec.persistent:
        needed = wanted - room
        if needed > 0:
            lost = choose_evictions(tick, agent, name, needed)
            remove(tick, agent, name, lost, "region full")
            room += total(lost)
    least = sum(min(limits[index], 2 * SMALLEST_PREVIEW) for index in indices)
    if spec.rules.form == "checklist" or (spec.refuses and (crowded or room < least)):
        return None
    _share(limits, indices, room)
    remove(tick, agent, name, replaced, "replaced")
    return indices
