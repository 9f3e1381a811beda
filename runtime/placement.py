"""Whether a world runs the runs that it starts and commands."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Placement:
    name: str = ""  # stored with each new run, as `RunInfo.host`
    here: bool = True  # False: a command is recorded, and the run goes on in some other world
