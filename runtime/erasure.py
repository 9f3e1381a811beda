"""Erasing all that a store holds of one user."""

import asyncio
import re
import time
from contextlib import suppress
from operator import methodcaller

from msgspec import Struct

from tickwork.blueprints.regions import ALL, WORKDIR, declared_per
from tickwork.components.events import ROOT
from tickwork.components.jobs import Command
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.owners import FROZEN, GIVE_UP_AFTER
from tickwork.runtime.core.run_manager import RunManager
from tickwork.runtime.core.streams import POLL
from tickwork.runtime.errors import Conflict, UnknownRun, UsageError
from tickwork.runtime.results import ENDED, RunInfo
from tickwork.runtime.store import shared
from tickwork.runtime.store.sql import Store


class Erased(Struct):
    """What `World.erase` has deleted."""

    runs: list[str]
    memories: list[tuple[str, str]]  # Each is a namespace and a region.


async def erase(engine: Engine, runs: RunManager, user: str | int, per: str) -> Erased:
    """End and delete the runs whose metadata has `user` under `per`, and clear their memory."""
    if type(user) is not int and not (isinstance(user, str) and user.strip()):
        raise UsageError(f"the user to erase must be text or a whole number, not {user!r:.80}")
    user = str(user)
    if per in (ALL, WORKDIR):
        raise UsageError(f"per must be a name in the runs' metadata, and {per!r} is not one")
    deleted: list[str] = []
    deadline = time.monotonic() + GIVE_UP_AFTER
    # A run that is being ended may still write to memory, so the memory is cleared last.
    while found := await _runs_of(runs, user, per):
        if time.monotonic() > deadline:
            await engine.db(methodcaller("writing", _clear_memories, user, per))
            raise Conflict(
                f"run {found[0].id} has not ended in its process, so it is not erased. "
                f"{FROZEN} Then erase the user again."
            )
        await asyncio.gather(*(_cancel(runs, info) for info in found))
        gone = await engine.delete([info.id for info in found])
        deleted += gone
        if gone:
            deadline = time.monotonic() + GIVE_UP_AFTER
        if len(gone) < len(found):
            await asyncio.sleep(POLL)
    memories = await engine.db(methodcaller("writing", _clear_memories, user, per))
    await engine.db.delete([])  # This sweep gives the memory's pages back, and empties the log.
    return Erased(deleted, memories)


async def _runs_of(runs: RunManager, user: str, per: str) -> list[RunInfo]:
    """Return the user's runs, whether their metadata has the id as text or as a number."""
    found = await runs.infos(metadata={per: user})
    if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", user):
        found += await runs.infos(metadata={per: int(user)})
    return found


async def _cancel(runs: RunManager, info: RunInfo) -> None:
    if info.status not in ENDED:
        with suppress(Conflict, UnknownRun):  # The run has ended or gone since it was listed.
            await runs.command(info.id, Command("cancel", ROOT, "its user was erased"), None)


def _clear_memories(store: Store, user: str, per: str) -> list[tuple[str, str]]:
    """Clear the user's regions.

    One that only a host has written does not say what it is per. It is taken to be like the other
    copies of its region, or else to be the user's.
    """
    summaries = shared.summaries(store)
    declarations = {
        (summary.address.namespace, summary.address.name): summary.declaration
        for summary in summaries
        if summary.declaration
    }
    cleared = []
    for summary in summaries:
        region = (summary.address.namespace, summary.address.name)
        if summary.address.per == user:
            declaration = summary.declaration or declarations.get(region, "")
            is_unclaimed = not declaration and user != ALL
            if is_unclaimed or declared_per(declaration) == per:
                shared.clear(store, summary.address)
                cleared.append(region)
    return sorted(cleared)
