"""Errors of the runtime."""

from tickwork.blueprints.errors import TickworkError


class UsageError(TickworkError):
    """A call or command cannot be carried out as given, and changed nothing."""


class ConfigError(UsageError):
    """The configuration is wrong, or lacks something that a run needs."""


class UnknownRun(UsageError):
    """The store has no run or agent of that id."""


class Conflict(UsageError):
    """The run's state rules the request out: its id is taken, it has ended, or it has an owner."""


class ClusterError(TickworkError):
    """Temporal cannot be reached, or refuses. The request changed nothing."""


class StoreError(TickworkError):
    """The store cannot be read or written. What it had committed is untouched."""
