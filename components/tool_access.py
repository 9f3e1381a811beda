"""The component with which a host changes one agent's tools."""

from msgspec import Struct

# An agent needs these tools to end its stage and to manage its window, so none can be denied.
ESSENTIAL_TOOLS = frozenset(
    {"submit_output", "write_handoff", "new_context", "recall", "search_tools"}
)


class ToolAccess(Struct, frozen=True):
    """How an agent's tools differ from those of its stage."""

    add: tuple[str, ...] = ()  # These tools of the run are offered too.
    deny: tuple[str, ...] = ()  # The tools with these names or patterns are hidden.

    def __post_init__(self) -> None:
        if isinstance(self.add, str) or isinstance(self.deny, str):
            raise TypeError('ToolAccess takes tuples of names, such as deny=("shell",)')


STAGE_TOOLS = ToolAccess()
