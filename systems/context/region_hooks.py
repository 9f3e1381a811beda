"""The hooks of custom regions. A hook that fails costs a warning, never the run."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, TypeVar

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry, measure
from tickwork.components.rendering import body
from tickwork.components.text import clean
from tickwork.components.tick import Tick
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.flow import warn

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class RegionSize:
    """A region's current size and its budget, in tokens."""

    name: str
    tokens: int
    budget: int


@dataclass(frozen=True, slots=True)
class RegionContext:
    """What a region's hook may look at. Token counts are on the scale of `entry.tokens`."""

    region: RegionSize
    entries: tuple[Entry, ...]
    stage: str
    iteration: int
    model: str
    used_tokens: int
    window_tokens: int
    entry: Entry | None = None
    needed_tokens: int = 0


def hook_context(tick: Tick | None, agent: Agent, name: str, **more: Any) -> RegionContext:
    budget = TokenBudget(tick, agent)
    region = agent.window[name]
    return RegionContext(
        RegionSize(name, region.tokens, budget.region_limit(name)),
        tuple(region.entries),
        agent.cursor.stage,
        agent.cursor.iterations,
        budget.model.id,
        budget.usage(),
        budget.room,
        **more,
    )


def _call(
    tick: Tick, agent: Agent, name: str, point: str, read: Callable[[Any], T], **more: Any
) -> T | None:
    """Call a hook, and return its value as `read` understands it, or None if it is unusable."""
    hook = tick.region_hook(agent, name, point)
    if hook is None:
        return None
    context = hook_context(tick, agent, name, **more)
    try:
        value = read(hook(context))
    except (Exception, SystemExit) as error:
        failure = f"{point} of region {name!r} failed: "
        if not any(text.startswith(failure) for text in agent.run.warnings):
            warn(tick, agent, f"{failure}{type(error).__name__}: {str(error)[:500]}")
        value = None
    if point != "render":  # A render is journalled only when it changes.
        tick.record(agent, ev.HookReturned(name, point, value))
    return value


def on_write(tick: Tick, agent: Agent, name: str, entry: Entry) -> Entry | None:
    """Return the entry as the region will have it, or None if the region drops it."""

    # The annotation is quoted, so that it is not built again at every write.
    def read(value: object) -> "str | Literal[False] | None":
        if value is False:
            return False
        if value is None or value is True:
            return None
        if not isinstance(value, str):
            raise TypeError(f"it returned {type(value).__name__}, not text, None or False")
        return clean(value)

    if agent.stage.layout[name].rules.form != "rendered":
        return entry
    text = _call(tick, agent, name, "on_write", read, entry=entry)
    if text is False:
        return None
    if text is None:
        return entry
    return entry.reworded(text)


def on_overflow(tick: Tick, agent: Agent, name: str, needed: int) -> list[Entry]:
    """Return the entries that the region chooses to lose."""
    entries = agent.window[name].entries

    def read(value: Any) -> list[int]:
        if isinstance(value, str | bytes | dict):
            raise TypeError(f"it returned {type(value).__name__}, not indices")
        # The hook may have returned an endless iterator.
        indices = list(islice(value, 2 * len(entries) + 1))
        if not all(type(index) is int and 0 <= index < len(entries) for index in indices):
            raise ValueError(f"it returned something other than indices below {len(entries)}")
        return sorted(set(indices))

    chosen = _call(tick, agent, name, "on_overflow", read, needed_tokens=needed) or ()
    return [entries[index] for index in chosen if agent.window.movable(entries[index])]


def read_render(value: Any) -> tuple[str, tuple[Entry, ...]]:
    if isinstance(value, str):
        return clean(value), ()
    if isinstance(value, list | tuple):
        value = {"system": value}
    if not isinstance(value, dict) or not value.keys() <= {"system", "messages"}:
        raise TypeError("it returned neither text nor a dict of 'system' and 'messages'")
    system = value.get("system", ())
    messages = []
    for message in value.get("messages", ()):
        role = message["role"]
        text = clean(message["content"])
        if role not in ("user", "assistant"):
            raise ValueError(f"a message's role is 'user' or 'assistant', not {role!r}")
        if text.strip():
            messages.append(Entry(0, role, text, measure(text)))
    return clean(system if isinstance(system, str) else "\n\n".join(system)), tuple(messages)


def render_all(tick: Tick, agent: Agent) -> None:
    for name in agent.stage.custom:
        region = agent.window[name]
        result = _call(tick, agent, name, "render", read_render) or (body(region.entries), ())
        if not region.rendered or (region.rendered.text, region.rendered.messages) != result:
            tick.record(agent, ev.RegionRendered(name, *result))
