"""The tools with which a model manages its regions, checklists and handoff notes."""

from tickwork.blueprints.regions import RUNTIME_REGIONS
from tickwork.components import events as ev
from tickwork.components.entries import PUBLIC, Entry
from tickwork.components.rendering import body
from tickwork.components.text import head, size
from tickwork.components.tools import ToolError, ToolOutput, ToolSpec
from tickwork.systems.context.regions import capacity, remove, spec_of, write
from tickwork.systems.context.shared_writes import NO_REPLACING
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.tools import shared_memory
from tickwork.systems.tools.registry import COUNT, TEXT, Call, arguments, engine_tool

MAX_NOTES = 12_000
ITEM = {"type": ["integer", "string"]}

# `recall` reads the journal, so the runtime runs it and it is only declared here.
RECALL = ToolSpec(
    "recall",
    "Read what has left your context. Search with query (words, a phrase or a file's name), "
    "read one handle, or give both to search in that one. Go on from offset.",
    arguments([], query=TEXT, handle=TEXT, offset=COUNT),
    read_only=True,
    output=PUBLIC,
    local=True,
)


def _keyed(call: Call, region: str, key: str) -> Entry:
    """Return the region's entry with this key, or raise an error that lists the keys."""
    entries = call.agent.window[region].entries
    found = next((entry for entry in entries if entry.key == key), None)
    if found:
        return found
    keys = head(", ".join(entry.key for entry in entries if entry.key), 500) or "none"
    raise ToolError(f"Region {region!r} has no {key!r}. It has: {keys}.")


def _tell_model(call: Call, region: str) -> None:
    """Have a region shown again if a script changed its entries, as the model saw no such call."""
    if call.in_script:
        call.tick.record(call.agent, ev.RegionOutdated(region))


def is_shared(call: Call, region: str) -> bool:
    return spec_of(call.agent, region).shared


def _check_changeable(call: Call, region: str) -> None:
    if spec_of(call.agent, region).holds_project_rules:
        raise ToolError(f"Region {region!r} holds the project's rules, which you cannot change.")


def _check_write(call: Call, region: str, content: str, key: str | None, *, replace: bool) -> None:
    _check_changeable(call, region)
    spec = spec_of(call.agent, region)
    if spec.rules.keyed and not key:
        raise ToolError(f"Region {region!r} holds keyed entries. Give a key.")
    if spec.shared and replace:
        raise ToolError(NO_REPLACING.format(name=region))
    if not content.strip() and not replace:
        raise ToolError("There is nothing to write.")


def _write(call: Call, region: str, content: str, key: str | None, *, replace: bool) -> str:
    agent = call.agent
    _check_write(call, region, content, key, replace=replace)
    if is_shared(call, region):
        number = shared_memory.change(call, region, "write", key or None, content)
        return f"Written to {region}, as entry {number}." if number else f"Written to {region}."
    if spec_of(agent, region).rules.form == "checklist" and key:
        _keyed(call, region, key)
    if content.strip():
        write(
            call.tick,
            agent,
            region,
            content,
            key=key,
            replace=replace,
            own=not call.in_script,
            taint=agent.window.taint,
        )
    else:
        old = [entry for entry in agent.window[region].entries if not agent.window.holds(entry)]
        remove(call.tick, agent, region, old, "deleted")
        _tell_model(call, region)
    return f"Written to {region}."


@engine_tool(region=TEXT, content=TEXT, key=TEXT)
def context_write(call: Call, region: str, content: str, key: str | None = None) -> str:
    """Replace the content of one of your context regions, or only its entry with this key."""
    return _write(call, region, content, key, replace=not key)


@engine_tool(region=TEXT, content=TEXT, key=TEXT)
def context_append(call: Call, region: str, content: str, key: str | None = None) -> str:
    """Add an entry to one of your context regions. With a key, add to that entry."""
    if is_shared(call, region) and key:
        _check_write(call, region, content, key, replace=False)
        shared_memory.change(call, region, "append", key, content)
        return f"Written to {region}."
    old = [entry.text for entry in call.agent.window[region].entries if key and entry.key == key]
    return _write(call, region, "\n".join([*old, content]), key, replace=False)


@engine_tool(read_only=True, region=TEXT, key=TEXT)
def context_read(call: Call, region: str, key: str | None = None) -> ToolOutput:
    """Read a context region, or its entry with this key."""
    if is_shared(call, region):
        return shared_memory.look(call, region, "read", key)
    form = spec_of(call.agent, region).rules.form
    held = call.agent.window[region]
    text = _keyed(call, region, key).text if key else body(held.entries, form)
    return ToolOutput(text or f"Region {region} is empty.", taint=held.taint)


@engine_tool(read_only=True, region=TEXT)
def context_list(call: Call, region: str | None = None) -> str | ToolOutput:
    """List your context regions and how full they are, or the entries of one."""
    agent = call.agent
    budget = TokenBudget(call.tick, call.agent)
    if region:
        if is_shared(call, region):
            return shared_memory.look(call, region, "list", None)
        return (
            "\n".join(
                f"{index}: {entry.key or ''} ({budget.real(entry.tokens)} tokens) "
                f"{head(entry.text, 80)!r}"
                for index, entry in enumerate(agent.window[region].entries)
            )
            or f"Region {region} is empty."
        )
    return "\n".join(
        f"{name} ({'shared ' * spec.shared}{spec.kind}): {agent.window[name].count} entries, "
        f"{budget.real(agent.window[name].tokens)} of {budget.real(budget.region_limit(name))} "
        f"tokens. {spec.description}"
        for name, spec in agent.stage.layout.items()
        if name not in RUNTIME_REGIONS
    )


@engine_tool(region=TEXT, key=TEXT, index=COUNT, oldest={"type": ["integer", "boolean"]})
def context_delete(
    call: Call, region: str, key: str | None = None, index: int | None = None, oldest: int = 0
) -> str:
    """Delete from a context region: one entry by key or index, or a number of the oldest."""
    spec_of(call.agent, region)
    window = call.agent.window
    entries = window[region].entries
    _check_changeable(call, region)
    if (key is not None) + (index is not None) + (oldest > 0) != 1:
        raise ToolError("Give exactly one of key, index and oldest.")
    if is_shared(call, region):
        if not key:
            raise ToolError(f"Region {region!r} is shared, so its entries move. Delete by key.")
        shared_memory.change(call, region, "delete", key)
        return f"Deleted 1 from {region}."
    if index is not None and index >= len(entries):
        raise ToolError(f"Region {region!r} has {len(entries)} entries, counted from 0.")
    if key is not None:
        chosen = [_keyed(call, region, key)]
    elif index is not None:
        chosen = [entries[int(index)]]
    else:
        chosen = entries[: int(oldest)]
    if any(map(window.holds, chosen)):
        raise ToolError("The task cannot be deleted.")
    remove(call.tick, call.agent, region, chosen, "deleted")
    _tell_model(call, region)
    return f"Deleted {len(chosen)} from {region}."


def _require_checklist(call: Call, region: str) -> None:
    if spec_of(call.agent, region).rules.form != "checklist":
        lists = [
            name for name, spec in call.agent.stage.layout.items() if spec.rules.form == "checklist"
        ]
        raise ToolError(
            f"{region!r} is not a checklist region. The checklists: {', '.join(lists) or 'none'}."
        )


@engine_tool(region=TEXT, item=TEXT)
def todo_add(call: Call, region: str, item: str) -> str:
    """Add an open item to a checklist region."""
    _require_checklist(call, region)
    if is_shared(call, region):
        _check_write(call, region, item, None, replace=False)
        return f"Added item {shared_memory.change(call, region, 'write', None, item)}."
    _write(call, region, item, None, replace=False)
    return f"Added item {call.agent.window[region].added}."


@engine_tool(region=TEXT, id=ITEM)
def todo_done(call: Call, region: str, id: int | str) -> str:
    """Check off an item of a checklist region."""
    _require_checklist(call, region)
    if is_shared(call, region):
        shared_memory.change(call, region, "done", str(id))
    else:
        item = _keyed(call, region, str(id))
        done = item.reworded(item.text, note="done")
        call.tick.record(call.agent, ev.EntriesReplaced(region, (done,), "done"))
        _tell_model(call, region)
    return f"Item {id} is done."


@engine_tool(region=TEXT, id=ITEM, note=TEXT)
def todo_note(call: Call, region: str, id: int | str, note: str) -> str:
    """Add a note to an item of a checklist region."""
    _require_checklist(call, region)
    line = f"    note: {note}"
    if is_shared(call, region):
        shared_memory.change(call, region, "append", str(id), line)
        return f"Noted on item {id}."
    item = _keyed(call, region, str(id))
    noted = item.reworded(f"{item.text}\n{line}", taint=call.agent.window.taint)
    if noted.tokens > capacity(call.agent, TokenBudget(call.tick, call.agent), region, [item]):
        raise ToolError(f"Region {region!r} has no room for the note. Delete finished items first.")
    call.tick.record(call.agent, ev.EntriesReplaced(region, (noted,), "note"))
    _tell_model(call, region)
    return f"Noted on item {id}."


@engine_tool(notes=TEXT)
def write_handoff(call: Call, notes: str) -> str:
    """Save the notes that you will start from after new_context. They replace earlier notes."""
    notes = notes.strip()
    if not 0 < size(notes) <= MAX_NOTES:
        raise ToolError(f"Notes must be 1 to {MAX_NOTES} bytes, and these are {size(notes)}.")
    call.tick.record(call.agent, ev.NotesSaved(notes))
    return "Notes saved. Call new_context to start afresh from them."


@engine_tool()
def new_context(call: Call) -> str:
    """Clear the conversation, keeping your task, your regions and your saved notes."""
    state = call.agent.window.handoff
    if not state or not state.notes:
        raise ToolError("Save notes with write_handoff first.")
    call.tick.record(call.agent, ev.ResetRequested())
    return "This is a fresh context. Go on from your notes."


@engine_tool(read_only=True)
def runtime_info(call: Call) -> str:
    """Your stage, model, iteration and how full your context is."""
    agent = call.agent
    budget = TokenBudget(call.tick, call.agent)
    return (
        f"blueprint: {agent.origin.blueprint}\nagent: {agent.id}\nstage: {agent.cursor.stage}\n"
        f"iteration: {agent.cursor.iterations} of {agent.stage.spec.max_iterations}\n"
        f"model: {budget.model.id}\ncontext: {budget.real(budget.usage())} of {budget.size} tokens"
        f"\nold results begin to leave: at {budget.real(budget.pressure_line())} tokens at the "
        f"latest, after a notice\nunattended: {agent.run.launch.unattended}"
    )
