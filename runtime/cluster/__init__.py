"""Runs on a fleet: Temporal places them, and PostgreSQL holds their journals."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tickwork.runtime.world import World


async def work(
    world: "World", slots: int | None = None, say: Callable[[str], None] = lambda _: None
) -> None:
    """Have an open world take the cluster's runs until this is cancelled."""
    engine, runs = world._open()
    settings = engine.cluster.settings  # first, since it explains a missing table or extra
    from tickwork.runtime.cluster.worker import take_runs

    await take_runs(engine, runs, slots or settings.slots, say)
