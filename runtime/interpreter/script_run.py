"""One script, as it runs in Monty. The methods block, so they are called on a thread."""

import os
import signal
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
import pydantic_monty as monty

from tickwork.components import events as ev
from tickwork.components.entries import ToolCall
from tickwork.components.jobs import ScriptStep
from tickwork.components.script import MAX_CALLS, MAX_RESULT_BYTES, SCRIPT_SLEEP
from tickwork.components.text import clean, size
from tickwork.components.tools import ToolOutput, ToolSpec
from tickwork.runtime.interpreter import errors
from tickwork.runtime.interpreter.prelude import HOST, prelude
from tickwork.runtime.interpreter.rewrites import rewrite

MAX_TRAFFIC = 256 << 20  # A script's arguments and results may have this many bytes in all.
LIMITS: monty.ResourceLimits = {
    "max_feed_duration_secs": errors.SECONDS,
    "max_memory": errors.MEMORY_BYTES,
    # Monty stops twice for each call, and once for each look at the clock.
    "max_suspensions": 50 * MAX_CALLS,
}
CLOCKS = ("time.time", "datetime.now", "date.today")
PENDING: monty.ExternalFuture = {"future": ...}
DEADLOCK = "Its tasks were all waiting for each other, so none of them could ever go on."
TOO_MUCH_PRINTED = (
    f"A script may print {MAX_RESULT_BYTES >> 20} MiB. Print totals or a few rows, and not all."
)

_read_request = msgspec.json.Decoder(tuple[str, list[Any], dict[str, Any]]).decode


class Stopped(Exception):
    """The script cannot go on, for a reason that it cannot catch, such as one of its limits."""


class ScriptRun:
    """A script that does the same whenever it is given the same results in the same order."""

    def __init__(
        self,
        pool: monty.Monty,
        started: ev.ScriptStarted,
        call_id: str,
        tools: Mapping[str, ToolSpec],
    ) -> None:
        """Take the id of the call of `run_code`, from which the ids of its calls are made."""
        self.steps = 0
        self.clock = started.at
        self._pool = pool
        self._started = started
        self._call_id = call_id
        self._tools = tools
        self._printed: list[str] = []
        self._bytes_printed = 0
        self._worker = ExitStack()
        self._session: monty.MontySession | None = None
        self._pid: int | None = None
        self._killed = False
        # `close` takes this to wait for a step whose caller was cancelled.
        self._in_use = threading.RLock()
        # The script stands at this snapshot while it has a worker, and otherwise in the dump.
        self._snapshot: monty.SyncSnapshot | None = None
        self._dump = b""
        self._call_count = 0
        self._traffic = 0
        self._new_calls: list[ToolCall] = []
        # By the id of each open call, the id of the future that Monty has for it.
        self._futures: dict[str, int] = {}
        self._results = deque[ev.ToolFinished]()
        # `time.sleep` stops all of the script's tasks until the call with this id has ended.
        self._blocking_call: str | None = None

    def step(self, results: Sequence[ev.ToolFinished]) -> ScriptStep:
        """Hand over these results, and run until the script has to wait or has ended.

        If its worker dies of something other than the script's time limit, MontyCrashedError is
        raised.
        """
        with self._in_use:
            return self._step(results)

    def _step(self, results: Sequence[ev.ToolFinished]) -> ScriptStep:
        self._results.extend(results)
        self._new_calls = []
        try:
            for result in results:
                self._count_traffic(result.entry.text)
            ending = self._run()
        except Stopped as reason:
            ending = self._failure(str(reason))
        except monty.MontyError as error:
            crashed = isinstance(error, monty.MontyCrashedError) and not error.timed_out
            if crashed and self._bytes_printed <= MAX_RESULT_BYTES:
                raise
            ending = self._failure(errors.describe(error, self._started.code))
        if self._bytes_printed > MAX_RESULT_BYTES:
            ending = self._failure(TOO_MUCH_PRINTED)
        self.steps += 1
        if results:
            self.clock = results[-1].at
        return ScriptStep(len(results), tuple(self._new_calls), ending)

    def set_aside(self) -> int:
        """Give up the worker but not the script's place. Return the bytes that are kept."""
        assert self._session is not None
        try:
            self._dump = self._session.dump()
        finally:
            self.close()
        return len(self._dump) + self._bytes_printed

    def close(self) -> None:
        """Give the worker back to the pool."""
        with self._in_use:
            self._pid = None
            self._session = None
            self._snapshot = None
            self._worker.close()

    def kill(self) -> None:
        """Make a `step` that is running on another thread raise soon."""
        self._killed = True
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGTERM)

    def _run(self) -> ToolOutput | None:
        snapshot = self._snapshot or self._take_worker()
        while not isinstance(snapshot, monty.MontyComplete):
            following = self._resume(snapshot)
            if following is None:
                self._snapshot = snapshot
                return None
            snapshot = following
        value = snapshot.output
        if value is not None and not isinstance(value, str):
            value = self._evaluate("_tw_repr(_value)", _value=value)
        if value and size(value) > MAX_RESULT_BYTES:
            raise Stopped(f"The script's value is over {MAX_RESULT_BYTES >> 20} MiB.")
        return ToolOutput(self._output(value or ""))

    def _take_worker(self) -> monty.SyncSnapshot:
        if self._killed:  # `close` may have been called already, so nothing would free a worker.
            raise Stopped("It was stopped.")
        policy: monty.OSPolicy = {
            "datetime": "call_host",
            "sleep": "call_host",
            "random_start": {"seed": self._started.seed},
        }
        session = self._worker.enter_context(self._pool.checkout(limits=LIMITS, os_policy=policy))
        self._session = session
        self._pid = session.worker_pid
        if self._killed:
            self.kill()
        dump = self._dump
        self._dump = b""
        if dump:
            return session.load_snapshot(dump, print_callback=self._print)
        session.feed_run(prelude(self._started.code, self._tools))
        return session.feed_start(rewrite(self._started.code), print_callback=self._print)

    def _resume(self, snapshot: monty.SyncSnapshot) -> monty.SyncSnapshot | None:
        """Answer what the script has stopped for, or return None if it must wait for a result."""
        if isinstance(snapshot, monty.NameLookupSnapshot):
            return snapshot.resume()
        if isinstance(snapshot, monty.FutureSnapshot):
            if not self._futures:
                raise Stopped(DEADLOCK)
            if not self._results:
                return None
            # Results that are handed over together may wake their tasks in any order.
            result = self._results.popleft()
            future = self._futures.pop(result.entry.call_id)
            return snapshot.resume({future: self._answer(result)})
        assert isinstance(snapshot, monty.FunctionSnapshot)
        name = snapshot.function_name
        if snapshot.is_os_function:
            return self._serve_os(snapshot)
        if name != HOST:
            return snapshot.resume({"exception": NameError(f"name {name!r} is not defined")})
        try:
            call = self._call(*_read_request(*snapshot.args))
        except (TypeError, msgspec.MsgspecError, RecursionError) as error:
            return snapshot.resume({"exception": TypeError(f"bad arguments: {error}")})
        self._futures[call.id] = snapshot.call_id
        return snapshot.resume(PENDING)

    def _serve_os(self, snapshot: monty.FunctionSnapshot) -> monty.SyncSnapshot | None:
        name = snapshot.function_name
        if name in CLOCKS:
            return snapshot.resume({"return_value": self._time(name, *snapshot.args)})
        if name == "asyncio.sleep":
            call = self._call(SCRIPT_SLEEP, [], {"seconds": snapshot.args[0]})
            self._futures[call.id] = snapshot.call_id
            return snapshot.resume(PENDING)
        if name != "time.sleep":
            return snapshot.resume_not_handled()
        if self._blocking_call is None:
            self._blocking_call = self._call(SCRIPT_SLEEP, [], {"seconds": snapshot.args[0]}).id
        for result in self._results:
            if result.entry.call_id == self._blocking_call:
                self._results.remove(result)
                self._blocking_call = None
                return snapshot.resume(self._answer(result))
        return None

    def _time(self, function: str, zone: Any = None) -> object:
        if function == "time.time":
            return self.clock
        now = datetime.fromtimestamp(self.clock, UTC)
        if function == "date.today":
            return now.date()
        return now.astimezone(zone) if zone else now.replace(tzinfo=None)

    def _call(self, name: str, positional: list[Any], keywords: dict[str, Any]) -> ToolCall:
        """Note a call that the script has made. Positional arguments follow the tool's schema."""
        tool = self._tools.get(name)
        parameters = list(tool.schema.get("properties", ())) if tool else []
        named = dict(zip(parameters, positional, strict=False))
        if len(named) < len(positional) or named.keys() & keywords.keys():
            raise TypeError(f"{name} takes each of these once: {', '.join(parameters)}")
        if self._call_count == MAX_CALLS:
            raise Stopped(
                f"A script may make {MAX_CALLS} calls. Split the work over several scripts."
            )
        arguments = msgspec.json.encode(named | keywords).decode()
        self._count_traffic(arguments)
        self._call_count += 1
        call = ToolCall(f"{self._call_id}.{self._call_count}", name[:200], arguments)
        self._new_calls.append(call)
        return call

    def _answer(self, result: ev.ToolFinished) -> monty.ExternalSettledResult:
        entry = result.entry
        self.clock = max(self.clock, result.at)
        if entry.is_error:
            return {"exception": RuntimeError(entry.text)}
        if entry.tool == SCRIPT_SLEEP:
            return {"return_value": None}
        return {"return_value": (entry.text, result.is_data)}

    def _print(self, stream: str, text: str) -> None:
        self._bytes_printed += size(text)
        if self._bytes_printed <= MAX_RESULT_BYTES:
            self._printed.append(text)
        else:
            # An exception would not reach the script, which would print until its time was up.
            self.kill()

    def _count_traffic(self, text: str) -> None:
        self._traffic += size(text)
        if self._traffic > MAX_TRAFFIC:
            raise Stopped(
                f"A script's arguments and results may come to {MAX_TRAFFIC >> 20} MB. "
                "Split the work over several scripts."
            )

    def _evaluate(self, expression: str, **inputs: object) -> Any:
        """Evaluate an expression in the session that the script has left behind."""
        assert self._session is not None
        return self._session.feed_run(expression, inputs=inputs, print_callback=self._print)

    def _failure(self, reason: str) -> ToolOutput:
        return ToolOutput(self._output(f"The script failed.\n{reason}"), is_error=True)

    def _output(self, ending: str) -> str:
        parts = ["".join(self._printed).rstrip("\n"), ending, self._unawaited()]
        return clean("\n".join(filter(None, parts)))

    def _unawaited(self) -> str:
        """Return a note on the calls that were written without `await`, if there were any."""
        if self._session is None:
            return ""
        try:
            names = self._evaluate("', '.join([n for n in _tw_unawaited if _tw_unawaited[n]])")
        except (monty.MontyError, RuntimeError):  # A limit has left the session unusable.
            return ""
        return f"[Calls of {names} were never awaited, so they did not run.]" if names else ""
