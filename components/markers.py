"""What an agent needs next. It carries one marker while it has work pending, and otherwise none."""

from tickwork.components.events import Step


class Marker:
    __slots__ = ()


class Seeding(Marker):
    """The agent has entered a stage whose regions are not filled yet."""


class Entering(Marker):
    """The agent's stage is set up, and has not begun."""


class Splitting(Marker):
    """The agent runs a fan-out whose items need no model."""


class Calling(Marker):
    """The agent's stage is a function that has not returned yet."""


class Ready(Marker):
    """The agent's next step is a model call."""


class NeedsRoom(Marker):
    """The guards have passed the agent, and its window has not been measured."""


class NeedsRequest(Marker):
    """The agent's window fits, so its request can be assembled."""


class Replied(Marker):
    """The agent has a reply to act on, and perhaps tool calls to make."""


class Listening(Marker):
    """The agent waits for a message."""


class Ending(Marker):
    """The work of the agent's stage looks done, and has not been checked."""


class Reviewing(Marker):
    """The agent is at an interaction point."""


class Routing(Marker):
    """The agent's stage is done, and no edge has been chosen."""


class Leaving(Marker):
    """The agent has an edge to follow, or has come to its end."""


class Failing(Marker):
    """The agent's stage has an error."""


FOR_STEP: dict[Step, type[Marker]] = {
    "seeding": Seeding,
    "entering": Entering,
    "splitting": Splitting,
    "calling": Calling,
    "ready": Ready,
    "replied": Replied,
    "listening": Listening,
    "ending": Ending,
    "reviewing": Reviewing,
    "routing": Routing,
    "leaving": Leaving,
    "failing": Failing,
}
