"""The steps that shrink a conversation, starting with those that lose the least."""

from collections.abc import Callable, Iterable, Sequence

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import SMALL_RESULT, Entry, measure
from tickwork.components.text import size
from tickwork.components.tick import Tick
from tickwork.systems.context import notices
from tickwork.systems.context.regions import preview, shorten, total, units
from tickwork.systems.context.summaries import replace_with_summary, summary_size
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.context.working_set import STUB_TOKENS, replace_with_stubs

INVENTORY = "[Files read earlier, with their hashes and handles for recall.]"
LONG_RESULT = 800  # A result is long if it has more than this many bytes.
SEVERAL_STEPS = 6
TRIMMED = 200  # A trimmed result keeps this many bytes.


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
        if all(map(agent.window.movable, unit)) and not any(_is_needed(agent, e) for e in unit):
            groups.append(unit)
    return groups


def _is_long_result(entry: Entry) -> bool:
    return entry.kind == "result" and entry.note != "person" and size(entry.text) > LONG_RESULT


def _is_needed(agent: Agent, entry: Entry) -> bool:
    """Whether the model fetched this result again, and it has not been replaced since."""
    return entry.id in agent.window.needed and entry.note is None and entry.tokens > SMALL_RESULT


def _enough(agent: Agent, results: Iterable[Entry], tokens: float) -> list[Entry]:
    """Return the first of these results that may leave, as many as free this many tokens."""
    chosen = []
    for entry in filter(agent.window.movable, results):
        if tokens < 0:
            break
        chosen.append(entry)
        tokens -= max(entry.tokens - entry.file_tokens - STUB_TOKENS, 0)
    return chosen


def _oldest_to_shorten(agent: Agent, budget: TokenBudget, results: Sequence[Entry]) -> list[Entry]:
    """Choose enough results to free half of the room that there is to work in.

    Freeing less would soon need another snapshot.
    """
    context = agent.stage.blueprint.context
    fixed = budget.room - budget.spare()
    goal = min((fixed + context.high_water * budget.room) / 2, context.target * budget.room)
    unneeded = (entry for entry in results if not _is_needed(agent, entry))
    return _enough(agent, unneeded, budget.live() - goal)


def trim(tick: Tick, agent: Agent) -> None:
    """Cut long tool results down to short previews, except in the last eight turns."""
    old = agent.window.conversation.entries[: _recent(agent, 8)]
    long = list(filter(_is_long_result, old))
    pairs = (
        (entry, entry.reworded(preview(entry, TRIMMED, TRIMMED), note="stub"))
        for entry in _oldest_to_shorten(agent, TokenBudget(tick, agent), long)
    )
    shorten(tick, agent, CONVERSATION, pairs, "trim")


def _reference(entry: Entry) -> str:
    return f"{entry.file.path} {entry.file.hash[:12]} {entry.handle}" if entry.file else ""


def snip(tick: Tick, agent: Agent) -> None:
    """Replace the text of files with stubs, except in the last four turns."""
    old = agent.window.conversation.entries[: _recent(agent, 4)]
    files = [entry for entry in old if entry.file and not entry.note]
    budget = TokenBudget(tick, agent)
    replace_with_stubs(tick, agent, budget, _oldest_to_shorten(agent, budget, files), "snip")


def _is_worth_a_summary(agent: Agent, budget: TokenBudget, old: Sequence[Entry]) -> bool:
    """Whether a summary of these entries would cover several steps, or make room for them."""
    if sum(entry.kind == "assistant" for entry in old) >= SEVERAL_STEPS:
        return True
    if notices.was_told(agent):  # The long results can leave without a summary.
        old = [entry for entry in old if not _is_long_result(entry)]
    return total(old) - summary_size(agent, budget) >= budget.spare() // 4


def microcompact(tick: Tick, agent: Agent) -> None:
    """Summarise all but the last six turns of a long conversation."""
    if len(_turn_starts(agent)) < 12:
        return
    old = [entry for unit in _older_than(agent, 6) for entry in unit]
    if _is_worth_a_summary(agent, TokenBudget(tick, agent), old):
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


def release(tick: Tick, agent: Agent) -> None:
    """Replace the results that were fetched twice, and other long ones, with stubs, oldest first.

    The others stay if the model has had no chance to take notes, since a summary can cover them.
    """
    budget = TokenBudget(tick, agent)
    told = notices.was_told(agent)
    results = [
        entry
        for entry in agent.window.conversation.entries
        if _is_needed(agent, entry) or (told and _is_long_result(entry))
    ]
    target = agent.stage.blueprint.context.target * budget.room
    chosen = _enough(agent, results, budget.live() - target)
    replace_with_stubs(tick, agent, budget, chosen, "release")


def autocompact(tick: Tick, agent: Agent) -> None:
    """Summarise all but the last two turns."""
    budget = TokenBudget(tick, agent)
    old = [entry for unit in _older_than(agent, 2) for entry in unit]
    if budget.live() > budget.room or _is_worth_a_summary(agent, budget, old):
        replace_with_summary(tick, agent, CONVERSATION, old, "autocompact")


def compact_on_request(tick: Tick, agent: Agent) -> None:
    """Summarise all but the latest exchange, however much room the window has."""
    conversation = agent.window.conversation
    before = conversation.tokens
    old = [entry for unit in _older_than(agent, 2) for entry in unit]
    replace_with_summary(tick, agent, CONVERSATION, old, "requested")
    freed = TokenBudget(tick, agent).real(before - conversation.tokens)
    tick.record(agent, ev.Compacted(freed))


STAGES: tuple[Callable[[Tick, Agent], None], ...] = (
    trim,
    snip,
    microcompact,
    collapse,
    release,
    autocompact,
)
