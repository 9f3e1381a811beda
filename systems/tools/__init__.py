"""Tools that change nothing but the world's own state, and so run within the tick."""

from tickwork.systems.tools import agents, ask_user, code, memory, output, tool_search, transfer
from tickwork.systems.tools.registry import ENGINE_TOOLS, Call

__all__ = [
    "ENGINE_TOOLS",
    "Call",
    "agents",
    "ask_user",
    "code",
    "memory",
    "output",
    "tool_search",
    "transfer",
]
