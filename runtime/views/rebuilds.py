"""How often each agent's prompt was rebuilt, why, and what that cost."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components.models import ModelInfo, Usage


class Tally(Struct, frozen=True):
    """A number of rebuilds, and what they cost."""

    count: int = 0
    # The tokens that the previous call had sent too, but that did not come from the cache.
    tokens: int = 0
    # How much more those tokens cost than a cache read. It is None if a price is unknown.
    cost_usd: float | None = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        mine = self.cost_usd
        theirs = other.cost_usd
        cost = None if mine is None or theirs is None else mine + theirs
        return Tally(self.count + other.count, self.tokens + other.tokens, cost)


@dataclass(slots=True)
class _Agent:
    model: str = ""
    # The reason for the latest snapshot, until the model has replied to it.
    reason: str = ""
    # The input tokens of the agent's last call.
    sent: int | None = None
    tallies: dict[str, Tally] = field(default_factory=dict)


@dataclass(slots=True)
class Rebuilds:
    """Counts a run's rebuilds. An agent's first prompt is not one, nor is an unanswered prompt."""

    models: dict[str, ModelInfo] = field(default_factory=dict)
    _agents: dict[str, _Agent] = field(default_factory=dict)

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.SnapshotTaken):
            agent = self._agents.setdefault(event.agent, _Agent())
            agent.model = event.model
            agent.reason = event.reason
        elif (
            isinstance(event, ev.ModelReplied) and event.usage.calls and event.agent in self._agents
        ):
            agent = self._agents[event.agent]
            if agent.reason and agent.sent is not None:
                tally = _tally(event.usage, agent.sent, self.models.get(agent.model))
                agent.tallies[agent.reason] = agent.tallies.get(agent.reason, Tally()) + tally
            agent.reason = ""
            agent.sent = event.usage.input_tokens

    def of(self, agents: Iterable[str]) -> dict[str, Tally]:
        """Return these agents' rebuilds by reason, starting with the most tokens."""
        found: dict[str, Tally] = {}
        for id in filter(self._agents.__contains__, agents):
            for reason, tally in self._agents[id].tallies.items():
                found[reason] = found.get(reason, Tally()) + tally
        return dict(sorted(found.items(), key=lambda pair: -pair[1].tokens))


def _tally(usage: Usage, sent: int, model: ModelInfo | None) -> Tally:
    """Count what a call paid beyond what it would have paid with the previous prompt cached."""
    lost = max(min(sent, usage.input_tokens) - usage.cache_read_tokens, 0)
    cached = replace(
        usage,
        cache_read_tokens=usage.cache_read_tokens + lost,
        cache_write_tokens=max(usage.cache_write_tokens - lost, 0),
    )
    paid = model.cost(usage) if model else None
    least = model.cost(cached) if model else None
    if paid is None or least is None:
        return Tally(1, lost, None)
    return Tally(1, lost, max(paid - least, 0.0))
