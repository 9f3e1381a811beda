"""Images and PDFs in a window: taking them in, and replacing them with a line that names them."""

from collections.abc import Iterable, Iterator

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry
from tickwork.components.media import Attachment
from tickwork.components.rendering import gone
from tickwork.components.tick import Tick
from tickwork.systems.context.token_budget import TokenBudget

Placed = tuple[str, Entry]  # This is the name of a region, and an entry in it.


def admit(budget: TokenBudget, files: Iterable[Attachment]) -> tuple[tuple[Attachment, ...], str]:
    """Return the files of a result that fit in the window, and a line about each of the others."""
    rules = budget.model.media
    room = budget.intake()
    kept = list[Attachment]()
    notes = ""
    for file in rules.counted(files):
        if file.tokens <= room and rules.load([*kept, file]) <= 1:
            room -= file.tokens
            kept.append(file)
        else:
            notes += f"\n{file.label} is not shown, since your context has no room for it."
            notes += " With offset=1, read_file gives a PDF's text in parts." * file.is_pdf
    return tuple(kept), notes


def without_files(agent: Agent, entry: Entry) -> Entry:
    """Return the entry with a line in place of its files, which says how to see them again."""
    left = gone(entry.handle, agent.stage.blueprint.context.recall)
    names = [file.label for file in entry.files]
    lines = [line for line in entry.text.split("\n") if line not in names]
    return entry.with_files(()).reworded("\n".join([*lines, *(f"{n} {left}" for n in names)]))


def _holders(agent: Agent) -> list[Placed]:
    """Return the entries with files in this stage's regions, oldest first."""
    window = agent.window
    found = [(name, e) for name in agent.stage.layout for e in window[name].entries if e.files]
    return sorted(found, key=lambda placed: placed[1].id)


def _may_leave(agent: Agent) -> list[Placed]:
    """Return the entries whose files the model has seen and need not keep.

    Results come first, and among them last those that the model has had to fetch again.
    """
    layout = agent.stage.layout
    window = agent.window
    free = [(n, e) for n, e in _holders(agent) if window.movable(e) and not layout[n].refuses]
    return sorted(free, key=lambda one: (one[1].kind != "result", one[1].id in window.needed))


def _replace(tick: Tick, agent: Agent, chosen: Iterable[Placed], reason: str) -> None:
    by_region: dict[str, list[Entry]] = {}
    for name, entry in chosen:
        by_region.setdefault(name, []).append(entry)
    for name, old in by_region.items():
        new = tuple(without_files(agent, entry) for entry in old)
        freed = sum(entry.tokens for entry in old) - sum(entry.tokens for entry in new)
        tick.record(agent, ev.EntriesReplaced(name, new, reason, max(freed, 0)))


def _enough(agent: Agent, placed: Iterable[Placed], tokens: int) -> Iterator[Placed]:
    for name, entry in placed:
        if tokens > 0:
            tokens -= entry.tokens - without_files(agent, entry).tokens
            yield name, entry


def evict_files(tick: Tick, agent: Agent, tokens: int) -> None:
    _replace(tick, agent, _enough(agent, _may_leave(agent), tokens), "files")


def squeeze_files(tick: Tick, agent: Agent, tokens: int) -> None:
    """As a last resort, remove the newest results' files, though the model has not seen them."""
    unseen = [
        (n, e) for n, e in _holders(agent) if e.kind == "result" and not agent.window.holds(e)
    ]
    _replace(tick, agent, _enough(agent, reversed(unseen), tokens), "squeeze")


def keep_within_request_limits(tick: Tick, agent: Agent, budget: TokenBudget) -> None:
    """Remove files if the request has more than the provider allows.

    Half of them leave at once, to spare the cache.
    """
    load = budget.model.media.load
    holders = _holders(agent)
    staying = {entry.id: entry.files for _, entry in holders}

    def over(share: float) -> bool:
        return load(file for files in staying.values() for file in files) > share

    if over(1):
        chosen = []
        for candidates, share in ((_may_leave(agent), 0.5), (holders[::-1], 1)):
            for name, entry in candidates:
                if over(share) and entry.id in staying:
                    del staying[entry.id]
                    chosen.append((name, entry))
        _replace(tick, agent, chosen, "file limit")


def prompt_is_over_limits(agent: Agent, budget: TokenBudget) -> bool:
    """Whether the prompt has too many files.

    An appended prompt still has the files that have left the regions.
    """
    window = agent.window
    prompt = agent.window.prompt
    news = (e for name, ids in prompt.pending.items() for e in window[name].latest(ids))
    files = (file for entry in (*prompt.messages, *news) for file in entry.files)
    return budget.model.media.load(files) > 1
