"""How full a window is.

Entries carry uncalibrated estimates. Rather than scale each of them, the gauge divides every limit
by the agent's factor, so all its figures compare directly with `Entry.tokens`.
"""

from collections.abc import Sequence

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components.agent import Agent
from tickwork.components.inference import InferenceConfig, ModelInfo
from tickwork.components.tick import Tick

DEFAULT_REPLY = 4096
HEADING = 16  # allowed for each region's heading
FRAME = 200  # allowed for the opener, the closing nudge and a stand-in tool list


def reply_room(config: InferenceConfig, model: ModelInfo, size: int) -> int:
    return min(config.max_output_tokens or model.max_output_tokens or DEFAULT_REPLY, size // 4)


class Gauge:
    __slots__ = ("agent", "config", "factor", "model", "reserve", "room", "size")

    def __init__(self, tick: Tick, agent: Agent) -> None:
        self.agent, window = agent, agent.window
        self.config = config = tick.get(agent, InferenceConfig)
        self.model = model = config.models[min(agent.cursor.failover, len(config.models) - 1)]
        self.size = min(model.context_window, window.limits.get(model.id, model.context_window))
        self.reserve = reply_room(config, model, self.size)
        self.factor = window.factors.get(model.id) or max(window.factors.values(), default=1.0)
        self.room = int((self.size - self.reserve) / self.factor)

    def real(self, tokens: float) -> int:
        return round(tokens * self.factor)

    def budget(self, name: str) -> int:
        ceiling = self.agent.stage.layout[name].tokens(self.size) / self.factor
        return max(int(ceiling), self.agent.window[name].grown)

    def sizes(self) -> dict[str, int]:
        """What each visible region would add to a snapshot."""
        regions, sizes = self.agent.window.regions, {}
        for name, spec in self.agent.stage.layout.items():
            if (region := regions.get(name)) and (region.entries or region.rendered):
                about = len(spec.description) // 3 if spec.describe_in_prompt else 0
                tokens = region.rendered_tokens if spec.kind == "custom" else region.tokens
                sizes[name] = tokens + HEADING + about
        return sizes

    def live(self) -> int:
        """The size of a snapshot taken now."""
        return sum(self.sizes().values()) + self.agent.stage.tools.tokens + FRAME

    def usage(self) -> int:
        """The size of the next request, whether or not it is a snapshot."""
        window = self.agent.window
        prompt = window.prompt
        if prompt.void or window.relieving:
            return self.live()
        if not prompt.dirty:
            return prompt.tokens + HEADING
        updates = sum(self.sizes().get(name, 0) + 2 * HEADING for name in prompt.pending)
        return max(self.live(), prompt.tokens + updates + HEADING)

    def spare(self) -> int:
        """The room that pressure could make, at most."""
        layout, fixed = self.agent.stage.layout, self.agent.stage.tools.tokens + FRAME
        for name, tokens in self.sizes().items():
            spec = layout[name]
            yields = spec.kind in ("temporary", "clearable", "compacting", "custom")
            if name != CONVERSATION and (
                not yields or spec.persistent or spec.admission == "reject"
            ):
                fixed += tokens
        return self.room - fixed

    def intake(self) -> int:
        """The most that one step may add, so that there is room to go on after it."""
        return max(0, (self.spare() - self.agent.cursor.reply.tokens) * 3 // 5)

    def rung_gap(self) -> int:
        """The distance between rungs of the handoff ladder."""
        return int(min(max((self.size - self.reserve) // 8, 1), 16_384) / self.factor)


def even_share(sizes: Sequence[int], room: int) -> int:
    """The highest cap at which all sizes fit the room. Small ones leave their part to the rest."""
    left = len(sizes)
    for size in sorted(sizes):
        if size * left > room:
            return max(room, 0) // left
        room -= size
        left -= 1
    return max(sizes, default=0) + room
