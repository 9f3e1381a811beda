"""The five stages that shrink a conversation, cheapest first."""

from collections.abc import Callable

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry, measure
from tickwork.components.text import size
from tickwork.components.tick import Tick
from tickwork.systems.context.regions import preview, shorten, total, units
from tickwork.systems.context.summaries import replace_with_summary
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.context.working_set import replace_with_stubs

INVENTORY = "[Files read earlier, with their hashes and handles for recall.]"


def _turn_starts(agent: Agent) -> list[int]:
    entries = agent.window.conversation.entries
    return [
        index
        for index, entry in enumerate(entries)
        if not (index and entry.kind == entries[index - 1].kind == "result")
    ]


def _recent(agent: Agent, turns: int) -> int:
    """Return the index at which the last `turns` turns begin."""
    starts = _turn_starts(agent)
    return starts[-turns] if len(starts) > turns else 0


def _older_than(agent: Agent, turns: int) -> list[list[Entry]]:
    """Return the rounds and messages that may leave, before a cut that lands on no tool result."""
    entries = agent.window.conversation.entries
    cut = _recent(agent, turns)
    groups = []
    position = 0
    if cut and entries[cut].kind == "result" and cut > 1:
        cut -= 1
    for unit in units(agent, CONVERSATION):
        if position >= cut:
            break
        position += len(unit)
        if all(map(agent.window.movable, unit)):
            groups.append(unit)
    return groups


def trim(tick: Tick, agent: Agent) -> None:
    """Cut long tool results down to previews. Recent results may stay longer than old ones."""
    recent = _recent(agent, 8)
    pairs = []
    for index, entry in enumerate(agent.window.conversation.entries):
        over, keep = (800, 200) if index < recent else (16 * 1024, 2000)
        if entry.kind == "result" and entry.note != "person" and size(entry.text) > over:
            pairs.append((entry, entry.reworded(preview(entry, keep, keep))))
    shorten(tick, agent, CONVERSATION, pairs, "trim")


def _reference(entry: Entry) -> str:
    return f"{entry.file.path} {entry.file.hash[:12]} {entry.handle}" if entry.file else ""


def snip(tick: Tick, agent: Agent) -> None:
    """Replace the text of files with stubs, except in the last four turns."""
    old = agent.window.conversation.entries[: _recent(agent, 4)]
    files = [entry for entry in old if entry.file and not entry.note]
    replace_with_stubs(tick, agent, TokenBudget(tick, agent), files, "snip")


def microcompact(tick: Tick, agent: Agent) -> None:
    """Summarise all but the last six turns of a long conversation."""
    if len(_turn_starts(agent)) >= 12:
        old = [entry for unit in _older_than(agent, 6) for entry in unit]
        replace_with_summary(tick, agent, CONVERSATION, old, "microcompact")


def _is_file_read(result: Entry) -> bool:
    """Whether this is the result of reading a file.

    A file that is shorter than a stub was not snipped.
    """
    return result.note == "snipped" or (result.tool == "read_file" and result.file is not None)


def collapse(tick: Tick, agent: Agent) -> None:
    """Replace the old rounds that only read files with one list of those files."""
    gone: list[Entry] = []
    lines: set[str] = set()
    for first, *results in _older_than(agent, 4):
        if first.key == "inventory":
            lines.update(first.text.splitlines()[1:])
        elif results and not first.text and all(map(_is_file_read, results)):
            lines.update(map(_reference, results))
        else:
            continue
        gone += [first, *results]
    text = "\n".join([INVENTORY, *sorted(lines)])
    freed = total(gone) - measure(text)
    if freed > 0:
        taint = max(entry.taint for entry in gone)
        ids = tuple(entry.id for entry in gone)
        start = min(entry.first or entry.id for entry in gone)
        listing = agent.window.new_entry(
            "user", text, key="inventory", taint=taint, note="summary", first=start
        )
        tick.record(agent, ev.EntriesRemoved(CONVERSATION, ids, "collapse", freed, listing))


def autocompact(tick: Tick, agent: Agent) -> None:
    """Summarise all but the last two turns."""
    old = [entry for unit in _older_than(agent, 2) for entry in unit]
    replace_with_summary(tick, agent, CONVERSATION, old, "autocompact")


STAGES: tuple[Callable[[Tick, Agent], None], ...] = (
    trim,
    snip,
    microcompact,
    collapse,
    autocompact,
)
