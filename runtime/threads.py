"""Running blocking functions off the event loop.

The standard executor caps its threads and joins them at exit, so a few hung tools would starve the
rest and then keep the process alive. These threads are daemons, started on demand and reused.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
Outcome = tuple[Any, BaseException | None]
Inbox = SimpleQueue[tuple[Callable[[], Any], "asyncio.Future[Outcome]"]]

IDLE_SECONDS = 10
_idle: list[Inbox] = []
_abandoned: "WeakKeyDictionary[asyncio.Task[Any], asyncio.Future[Outcome]]" = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """Await a blocking call. Cancelling abandons it: a thread cannot be stopped."""
    result: T = _value(await _start(partial(function, *args, **keywords)))
    return result


def _start(call: Callable[[], Any]) -> "asyncio.Future[Outcome]":
    future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="tickwork-tool", daemon=True).start()
    inbox.put((partial(contextvars.copy_context().run, call), future))
    return future


def _value(outcome: Outcome) -> Any:
    result, error = outcome
    if error is not None:
        raise error
    return result


async def call_function(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call an async function on the loop, and any other off it."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **keywords)
    future = _start(partial(function, *args, **keywords))
    try:
        result = _value(await asyncio.shield(future))
    finally:
        if not future.done():
            task = asyncio.current_task(future.get_loop())
            if task:
                _abandoned[task] = future
    return await result if inspect.isawaitable(result) else result


def abandoned_call() -> "asyncio.Future[Outcome] | None":
    """Return the future of a function that this task gave up in `call_function`, if there is one.

    Its thread may still be running.
    """
    task = asyncio.current_task() if _abandoned else None
    return _abandoned.pop(task, None) if task else None


def _serve(inbox: Inbox) -> None:
    while True:
        try:
            _work(inbox, *inbox.get(timeout=IDLE_SECONDS))
        except Empty:
            # If the thread was claimed at the last moment, a job is on its way.
            with suppress(ValueError):
                _idle.remove(inbox)
                return


def _work(inbox: Inbox, job: Callable[[], Any], future: "asyncio.Future[Outcome]") -> None:
    outcome: Outcome
    try:
        outcome = job(), None
    except BaseException as error:
        outcome = None, error
    _idle.append(inbox)
    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(_settle, future, outcome)


def _settle(future: "asyncio.Future[Outcome]", outcome: Outcome) -> None:
    if not future.done():
        future.set_result(outcome)
