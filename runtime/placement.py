"""Whether a world executes its runs itself, or leaves them to another process."""

from msgspec import Struct


class Placement(Struct, frozen=True):
    """Where a world's runs execute."""

    name: str = ""  # This is stored with each new run, as `RunInfo.host`.
    here: bool = True  # False: a command is only recorded, and a new run goes to the cluster
    # Whether the world also wakes the runs that are due and that it has never had in memory.
    wakes_others: bool = True


# In any world, a command to a cluster's run is recorded, and a worker is woken for it.
CLUSTER = Placement("cluster", here=False)
