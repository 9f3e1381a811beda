"""A `World` for code that has no event loop of its own, or must not await."""

import asyncio
import atexit
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from tickwork.components.events import Event
from tickwork.runtime.account import Account
from tickwork.runtime.core.turn import Turn
from tickwork.runtime.errors import StoreError, UsageError
from tickwork.runtime.memory.handle import Memory
from tickwork.runtime.results import Result, T
from tickwork.runtime.run import Run
from tickwork.runtime.world import World, drain

CLOSED = "the SyncWorld is closed"
_END = object()

if TYPE_CHECKING:
    from collections.abc import Mapping
    from os import PathLike
    from typing import Unpack

    from typing_extensions import TypeForm

    from tickwork.runtime.batch.runner import Rows
    from tickwork.runtime.core.launching import LimitsLike, Options
    from tickwork.runtime.world import NO_TYPE, BlueprintLike

    # These give a blocking method the signature of its async original, for type checkers only.
    P = ParamSpec("P")
    R = TypeVar("R")
    Method = Callable[Concatenate[Any, P], R]

    def _same(_: Method[P, R], /) -> Method[P, R]: ...
    def _awaited(_: Method[P, Awaitable[R]], /) -> Method[P, R]: ...
    def _iterated(
        _: Method[P, AsyncGenerator[R, None]], /
    ) -> Method[P, Generator[R, None, None]]: ...
    def _with_run(_: Method[P, Awaitable[Run[Any]]], /) -> "Method[P, SyncRun[Any]]": ...
    def _with_turn(_: Method[P, Turn], /) -> "Method[P, SyncTurn]": ...
    def _with_memory(_: Method[P, Memory], /) -> "Method[P, SyncMemory]": ...
    def _with_account(_: Method[P, Account], /) -> "Method[P, SyncAccount]": ...


class _Loop:
    """A world that is open on an event loop in a thread of its own, from its first use."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._opened: Future[asyncio.AbstractEventLoop] = Future()
        self._closing = asyncio.Event()
        self._closed = False
        self._failure: Exception | None = None

    def open(self) -> asyncio.AbstractEventLoop:
        if threading.current_thread() is self._thread:
            raise UsageError("an async tool or hook cannot block its own world. Make it a `def`.")
        with self._lock:
            if self._closed:
                raise StoreError(CLOSED)
            if self._thread is None:
                self._thread = threading.Thread(
                    target=asyncio.run, args=[self._serve()], name="tickwork", daemon=True
                )
                self._thread.start()
                atexit.register(self.close)
        loop = self._opened.result()
        if not (self._thread.is_alive() or self._closed):
            raise UsageError("this SyncWorld was opened before the process forked. Make a new one.")
        return loop

    async def _serve(self) -> None:
        try:
            async with self._world:
                self._opened.set_result(asyncio.get_running_loop())
                await self._closing.wait()
        except Exception as error:
            if self._opened.done():
                self._failure = error
            else:
                self._opened.set_exception(error)

    def close(self) -> None:
        atexit.unregister(self.close)
        # A tool that is finishing may still read from the world, so that stays open meanwhile.
        if self._thread and not (self._closed or self._opened.exception()):
            with suppress(StoreError, UsageError):
                self.call(drain, self._world)
        with self._lock:
            was_closed = self._closed
            self._closed = True
        if self._thread and not was_closed and not self._opened.exception():
            self._opened.result().call_soon_threadsafe(self._closing.set)
            self._thread.join()
            if self._failure:
                raise self._failure

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Call a function on the loop, in this thread's context, and wait for its result."""

        async def work() -> Any:
            value = function(*arguments, **keywords)
            return await value if inspect.isawaitable(value) else value

        loop = self.open()
        with self._lock:
            if self._closed:
                raise StoreError(CLOSED)
            future = asyncio.run_coroutine_threadsafe(work(), loop)
        try:
            value = future.result()
        except CancelledError:
            if self._closed:
                raise StoreError(CLOSED) from None
            raise
        finally:
            # A KeyboardInterrupt leaves the work running.
            with suppress(RuntimeError):
                future.cancel()
        if isinstance(value, AsyncGenerator):
            return self.iterate(value)
        if isinstance(value, Turn):
            return SyncTurn(value, self)
        if isinstance(value, Memory):
            return SyncMemory(value, self)
        if isinstance(value, Account):
            return SyncAccount(value, self)
        return SyncRun(value, self) if isinstance(value, Run) else value

    def iterate(self, items: AsyncGenerator[Any, None]) -> Generator[Any, None, None]:
        try:
            while (item := self.call(anext, items, _END)) is not _END:
                yield item
        finally:
            # A closed world has ended it already, and so has a cancellation that is under way.
            with suppress(StoreError, UsageError, RuntimeError):
                self.call(items.aclose)


class _Blocking:
    """An object whose methods run on the loop."""

    def __init__(self, target: Any, loop: _Loop) -> None:
        self._target = target
        self._loop = loop

    def __repr__(self) -> str:
        return repr(self._target)

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._target, name)
        if not inspect.ismethod(value):
            return value
        return wraps(value)(lambda *given, **named: self._loop.call(value, *given, **named))


class SyncTurn(_Blocking):
    """A `Turn` in which every call blocks."""

    def __iter__(self) -> Iterator[Event]:
        return self._loop.iterate(aiter(self._target))

    if TYPE_CHECKING:
        done: bool
        reply = _awaited(Turn.reply)


class SyncMemory(_Blocking):
    """A `Memory` in which every call blocks."""

    if TYPE_CHECKING:
        entries = _awaited(Memory.entries)
        write = _awaited(Memory.write)
        delete = _awaited(Memory.delete)
        clear = _awaited(Memory.clear)


class SyncAccount(_Blocking):
    """An `Account` in which every call blocks."""

    if TYPE_CHECKING:
        name: str

        set = _awaited(Account.set)
        usage = _awaited(Account.usage)
        limits = _awaited(Account.limits)


class SyncRun(_Blocking, Generic[T]):
    """A `Run` in which every call blocks."""

    if TYPE_CHECKING:
        id: str
        agent: str

        def result(self) -> Result[T]: ...
        def partial(self) -> Generator[T, None, None]: ...

        fork = _with_run(Run[Any].fork)
        turn = _with_turn(Run[Any].turn)
        events = _iterated(Run[Any].events)
        status = _awaited(Run[Any].status)
        info = _awaited(Run[Any].info)
        history = _awaited(Run[Any].history)
        blueprints = _awaited(Run[Any].blueprints)
        pending = _awaited(Run[Any].pending)
        context = _awaited(Run[Any].context)
        recording = _awaited(Run[Any].recording)
        file = _awaited(Run[Any].file)
        messages = _awaited(Run[Any].messages)
        answer = _awaited(Run[Any].answer)
        send = _awaited(Run[Any].send)
        ask = _awaited(Run[Any].ask)
        interrupt = _awaited(Run[Any].interrupt)
        pause = _awaited(Run[Any].pause)
        resume = _awaited(Run[Any].resume)
        recover = _awaited(Run[Any].recover)
        cancel = _awaited(Run[Any].cancel)


class SyncWorld(_Blocking):
    """A `World`, with the same arguments and methods, in which every call blocks.

    It opens on first use, and any number of threads may share it. Use it with `with`, or call
    `close()`; otherwise it closes when the program exits.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        world = World(*arguments, **options)
        super().__init__(world, _Loop(world))

    if TYPE_CHECKING:
        # A signature that is borrowed loses its `T`, so these four are written out.
        def spawn(
            self,
            blueprint: BlueprintLike,
            task: str = "",
            inputs: Mapping[str, Any] | None = None,
            *,
            id: str | None = None,
            **options: Unpack[Options[T]],
        ) -> SyncRun[T]: ...
        def map(
            self,
            blueprint: BlueprintLike,
            rows: Rows | PathLike[str],
            concurrency: int = 64,
            *,
            id: str | None = None,
            task_column: str = "task",
            retry_failed: bool = False,
            **options: Unpack[Options[T]],
        ) -> Generator[Result[T], None, None]: ...
        def get(
            self, id: str, *, deps: Any = None, output_type: TypeForm[T] = NO_TYPE
        ) -> SyncRun[T]: ...
        def resume(
            self,
            id: str,
            *,
            deps: Any = None,
            output_type: TypeForm[T] = NO_TYPE,
            limits: LimitsLike = None,
        ) -> SyncRun[T]: ...

        events = _iterated(World.events)
        runs = _awaited(World.runs)
        delete = _awaited(World.delete)
        erase = _awaited(World.erase)
        memory = _with_memory(World.memory)
        health = _awaited(World.health)
        account = _with_account(World.account)
        describe = _awaited(World.describe)
        add_system = _same(World.add_system)

    def __enter__(self) -> Self:
        self._loop.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Pause what is still running."""
        self._loop.close()
