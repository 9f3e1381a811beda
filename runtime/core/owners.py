"""Dealing with another process that owns a run: asking for the run, and noticing a frozen owner."""

import asyncio
import time

from tickwork.components.events import ROOT
from tickwork.components.jobs import Command
from tickwork.runtime.core.active_run import ActiveRun, HostOptions
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.streams import POLL
from tickwork.runtime.errors import Conflict
from tickwork.runtime.log import notice
from tickwork.runtime.store.rows import encode
from tickwork.runtime.store.sql import Store
from tickwork.runtime.tools.shell.processes import has_jobs

# An owner that has not read its commands after this many seconds is reported, and then given up.
REPORT_AFTER = 5.0
GIVE_UP_AFTER = 30.0
FROZEN = "If that process is suspended, as by Ctrl-Z, continue it or end it."
NOT_SENT = "The message was not sent."
STILL_QUEUED = "The message will still be answered then, so do not send it again."


async def ask_for_run(engine: Engine, id: str, host: HostOptions) -> None:
    """Ask the owner to release an idle run, and return once it has done so or has declined."""
    equipment = sorted(engine.equipment(host.over(engine.host_options(id))))
    await _deliver(engine, id, Command("release", ROOT, " ".join(equipment)), NOT_SENT)


async def check_on_owner(engine: Engine, id: str, consequence: str) -> None:
    """Raise Conflict if the run's owner is alive but has stopped reading its commands."""
    await _deliver(engine, id, Command("ping", ROOT), consequence)


def may_release(engine: Engine, active: ActiveRun, request: Command) -> bool:
    """Whether the run would lose nothing by moving to the world that sent this request."""
    run = active.state
    if has_jobs(run.id) or engine.has_overdue(run.id):
        return False
    # A tool that has asked the user something may be waiting for the answer in this process.
    if any(agent.cursor.round.asking for agent in run.agents.values()):
        return False
    if engine.unstored_components(run):
        return False
    return engine.equipment(active.host) <= set(request.text.split())


async def _deliver(engine: Engine, id: str, command: Command, consequence: str) -> None:
    """Return once the owner has read the command, or the run has no living owner."""
    number = await engine.db(lambda store: store.post(id, encode(command)))

    def is_unread(store: Store) -> bool:
        queued = any(row[0] == number for row in store.inbox(id))
        return queued and any(listing.owned for listing in store.listings(id=id))

    began = time.monotonic()
    reported = False
    while await engine.db(is_unread):
        waited = time.monotonic() - began
        if waited > GIVE_UP_AFTER:
            raise Conflict(
                f"the process that owns run {id} has not responded for {GIVE_UP_AFTER:g} seconds. "
                f"{FROZEN} {consequence}"
            )
        if waited > REPORT_AFTER and not reported:
            notice(f"Waiting for the process that owns run {id}. {FROZEN}", run=id)
            reported = True
        await asyncio.sleep(POLL / 10)
