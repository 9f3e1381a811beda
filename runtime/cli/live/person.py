"""The person at the terminal, who answers a run's questions and sends it messages."""

import sys

from tickwork.runtime.cli.live.progress import Progress
from tickwork.runtime.results import Result
from tickwork.runtime.run import Run
from tickwork.runtime.world import World


def is_present(unattended: bool) -> bool:
    return not unattended and sys.stdin.isatty() and sys.stderr.isatty()


class Person:
    """Whoever is at the terminal. Without one, or after Ctrl-D, runs are left waiting."""

    def __init__(self, progress: Progress, unattended: bool) -> None:
        self._progress = progress
        self.present = is_present(unattended)

    async def attend(self, run: Run, world: World, *, chat: bool = True) -> Result:
        """Pass questions and messages between the run and the person, and return its result."""
        if self.present:
            from tickwork.runtime.cli.live.dialogue import Dialogue

            try:
                return await Dialogue(run, world, self._progress, chat).hold()
            except EOFError:
                self.present = False
        return await run.result()
