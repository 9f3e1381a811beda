"""Parsing files in helper processes, under limits on time and memory.

A small file can keep a parser busy for minutes. A thread could not be stopped, and a parser that is
written in Python would also slow every other thread down. Results are remembered, so a file that
is sent again at each turn of a chat is parsed only once.
"""

import atexit
import faulthandler
import hashlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

MOST_HELPERS = min(max(os.cpu_count() or 1, 2), 8)
HELPER_BYTES = 2 << 30
IDLE_SECONDS = 30.0
CACHE_BYTES = 32_000_000
_MAIN = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class TooComplex(ValueError):
    """Parsing passed a limit. The message is the rest of a sentence that names the file."""

    def __str__(self) -> str:
        return "takes too much time or memory to read. Split it, or save a simpler copy."


def parse(function: Callable[..., T], data: bytes, *arguments: object, seconds: float) -> T:
    """Return `function(data, *arguments)`, or raise its `ValueError`. This call blocks."""
    key = (function, hashlib.sha256(data).digest(), arguments)
    pickled = _pool.remembered(key, (function, (data, *arguments), seconds))
    if not pickled:
        raise TooComplex
    value: T | ValueError = pickle.loads(pickled)
    if isinstance(value, ValueError):
        raise value
    return value


class _Helper:
    """One helper process, which handles one request at a time."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            # With -P, no module is imported from the current folder, which an agent may write to.
            [sys.executable, "-P", "-c", _MAIN, *filter(None, map(str, sys.path))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._results = self._process.stdout
        self.retirement: threading.Timer | None = None
        if not self._receive():
            self.close()
            raise OSError(f"cannot start {sys.executable} to read images and PDFs")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: object) -> bytes:
        """Return the pickled result, or nothing if the helper ended at one of its limits."""
        with suppress(BrokenPipeError):
            pickle.dump(request, self._requests)
            self._requests.flush()
        return self._receive()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._results.close()
        with suppress(BrokenPipeError):
            self._requests.close()

    def _receive(self) -> bytes:
        try:
            result: bytes = pickle.load(self._results)
        except (EOFError, pickle.UnpicklingError):
            return b""
        return result


class _Pool:
    """This process's helpers, and their latest results. Any thread may use it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(MOST_HELPERS)
        self._idle: list[_Helper] = []
        self._pending: dict[object, Future[bytes]] = {}
        # The least recently used result comes first.
        self._results: dict[object, bytes] = {}
        self._bytes = 0

    def remembered(self, key: object, request: object) -> bytes:
        """Return a request's result. Threads that ask for it at the same time share the work."""
        with self._lock:
            if key in self._results:
                self._results[key] = self._results.pop(key)
                return self._results[key]
            first = key not in self._pending
            future = self._pending.setdefault(key, Future())
        if first:
            try:
                future.set_result(self._run(request))
                self._remember(key, future.result())
            except BaseException as error:
                future.set_exception(error)
            finally:
                del self._pending[key]
        return future.result()

    def close(self) -> None:
        for helper in list(self._idle):
            self._retire(helper)

    def _remember(self, key: object, result: bytes) -> None:
        with self._lock:
            self._results[key] = result
            self._bytes += _size(result)
            while self._bytes > CACHE_BYTES:
                oldest = next(iter(self._results))
                self._bytes -= _size(self._results.pop(oldest))

    def _run(self, request: object) -> bytes:
        with self._slots:
            helper = self._take_idle() or _Helper()
            result = b""
            try:
                result = helper.ask(request)
            finally:
                if result:
                    self._keep(helper)
                else:
                    helper.close()
            return result

    def _take_idle(self) -> _Helper | None:
        with self._lock:
            while self._idle:
                helper = self._idle.pop()
                if helper.retirement:
                    helper.retirement.cancel()
                if helper.alive:
                    return helper
                helper.close()
        return None

    def _keep(self, helper: _Helper) -> None:
        helper.retirement = threading.Timer(IDLE_SECONDS, self._retire, [helper])
        helper.retirement.daemon = True
        with self._lock:
            self._idle.append(helper)
            helper.retirement.start()

    def _retire(self, helper: _Helper) -> None:
        with self._lock:
            if helper in self._idle:
                self._idle.remove(helper)
                helper.close()


def _size(result: bytes) -> int:
    return 1000 + len(result)


_pool = _Pool()
atexit.register(_pool.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def serve() -> None:
    """Be a helper: answer requests until standard input closes."""
    results = sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(ImportError, ValueError, OSError):  # Not every system can limit memory.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (HELPER_BYTES, HELPER_BYTES))
    result: Any = "ready"
    while True:
        pickle.dump(pickle.dumps(result), results)
        results.flush()
        function, arguments, seconds = pickle.load(sys.stdin.buffer)
        # This ends the process even inside a C library, and even if its parent has been killed.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            result = function(*arguments)
        except TooComplex:
            result = TooComplex()
        except ValueError as error:
            result = ValueError(str(error))
        faulthandler.cancel_dump_traceback_later()
