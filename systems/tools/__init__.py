"""Tools that change nothing but the world's own state, and so run within the tick."""

from tickwork.systems.tools import agents, memory, people, result
from tickwork.systems.tools.registry import ENGINE_TOOLS, Call

__all__ = ["ENGINE_TOOLS", "Call", "agents", "memory", "people", "result"]
