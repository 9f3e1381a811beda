"""The user's own world, and an event loop that shuts down cleanly on a signal."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, TypeVar

from tickwork.runtime import home
from tickwork.runtime.cli.run_names import full_name
from tickwork.runtime.cli.stores import showing_notices
from tickwork.runtime.placement import Placement
from tickwork.runtime.providers.protocol import Provider
from tickwork.runtime.run import Run
from tickwork.runtime.world import World, engine_of, place

T = TypeVar("T")

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def user_world(
    placement: Placement | None = None, providers: Mapping[str, Provider] | None = None
) -> World:
    """Return a world, not yet open, on the user's config, store and installed blueprints."""
    config = home.user_config()
    world = World(
        config, (), providers, home.store_location(config), blueprints=[home.blueprint_folder()]
    )
    # A command ends with its own run, and would leave another one that it woke half done.
    return place(world, placement or Placement(wakes_others=False))


def observer_world() -> World:
    """Return a world that reads runs and records commands, and runs nothing."""
    return user_world(Placement(here=False))


async def named(world: World, name: str, *, for_good: bool = False) -> str:
    """Return RUN or RUN/AGENT with the whole id of the run that it names or begins."""
    return await engine_of(world).db(lambda store: full_name(store, name, for_good=for_good))


def with_run(name: str, act: Callable[[Run], Awaitable[T]], *, for_good: bool = False) -> T:
    """Find RUN or RUN/AGENT in an observer world, and return what `act` makes of it."""

    async def work() -> T:
        async with observer_world() as world:
            return await act(await world.get(await named(world, name, for_good=for_good)))

    return execute(work())


class Interrupted(SystemExit):
    """A signal stopped the work. Unless it is caught, the command exits as a shell expects."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number
        super().__init__(self.status)


def execute(work: Coroutine[Any, Any, T]) -> T:
    """Run to the end. Ctrl-C or SIGTERM cancels the work, which closes its worlds on the way out.

    A second Ctrl-C does not wait for that. The journal is sound at any moment.
    """
    caught: list[int] = []

    async def guarded() -> T:
        loop = asyncio.get_running_loop()
        task = asyncio.current_task()

        def stop(number: int, _: object) -> None:
            if task and not caught:
                caught.append(number)
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                loop.call_soon_threadsafe(task.cancel)

        for number in before:
            signal.signal(number, stop)
        return await work

    main = threading.current_thread() is threading.main_thread()
    before = {n: signal.getsignal(n) for n in _STOPS if main}
    # Under nohup, a hang-up must stay ignored.
    hangup = getattr(signal, "SIGHUP", 0)
    if before.get(hangup) == signal.SIG_IGN:
        del before[hangup]
    try:
        with showing_notices():
            return asyncio.run(guarded())
    except asyncio.CancelledError:
        if not caught:
            raise
        raise Interrupted(caught[0]) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
