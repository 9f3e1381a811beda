"""Erasing all that a store holds of one user."""

import asyncio
import time
from contextlib import suppress
from operator import methodcaller

from msgspec import Struct

from tickwork.blueprints.regions import ALL, WORKDIR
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


async def erase(engine: Engine, runs: RunManager, user: str, per: str) -> Erased:
    """End and delete the runs whose metadata has `user` under `per`, and clear their memory."""
    if not (isinstance(user, str) and user.strip()):
        raise UsageError(f"the user to erase must be text that is not empty, not {user!r:.80}")
    if per in (ALL, WORKDIR):
        raise UsageError(f"per must be a name in the runs' metadata, and {per!r} is not one")
    deleted: list[str] = []
    deadline = time.monotonic() + GIVE_UP_AFTER
    # A run that is being ended may still write to memory, so the memory is cleared last.
    while found := await runs.infos(metadata={per: user}):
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


async def _cancel(runs: RunManager, info: RunInfo) -> None:
    if info.status not in ENDED:
        with suppress(Conflict, UnknownRun):  # The run has ended or gone since it was listed.
            await runs.command(info.id, Command("cancel", ROOT, "its user was erased"), None)


def _clear_memories(store: Store, user: str, per: str) -> list[tuple[str, str]]:
    """Clear the user's regions. One that only a host has written does not say what it is per."""
    cleared = []
    for summary in shared.summaries(store):
        address = summary.address
        is_unclaimed = not summary.declaration and user != ALL
        if address.per == user and (is_unclaimed or summary.declaration.endswith(f' "{per}"')):
            shared.clear(store, address)
            cleared.append((address.namespace, address.name))
    return sorted(cleared)
