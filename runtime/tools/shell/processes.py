"""A running command, and the background jobs of each run."""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tickwork.runtime.threads import in_thread
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.shell.command_output import Ends
from tickwork.runtime.tools.shell.sandbox import ShellCommand
from tickwork.runtime.tools.terminal_text import as_displayed

DRAIN_SECONDS = 0.2
CLEANUP_SECONDS = 10.0
POLL_SECONDS = 1.0
# The watcher reads the id of a command's session, and then waits for its standard input to close,
# which happens even if this process is killed. It then kills the session and runs its own
# arguments. A session may have several process groups, since `timeout` and others make their own.
_WATCHER = """
read session || exit
read _
kill_if_in_session() { [ "$4" = "$session" ] && kill -s KILL -- "-$3"; }
kill -s KILL -- "-$session"
if [ -d /proc/self ]; then
    for file in /proc/[0-9]*/stat; do
        read -r fields <"$file" && kill_if_in_session ${fields##*) }
    done
else
    pkill -KILL -s "$session"
fi
exec "$@"
"""
_DISCARD = "exec 3<&0; cat <&3 &"

_jobs: dict[tuple[asyncio.AbstractEventLoop, str], dict[str, "Process"]] = {}
# The command that each agent is waiting for, by the ids of its run and of itself.
_awaited: dict[tuple[str, str], "Process"] = {}


class OutputSoFar(NamedTuple):
    """The output of a cancelled call. It is passed up as the argument of the cancellation."""

    text: str
    killed: bool = True


class Watcher:
    """A small process that kills a command, and removes its container, if this process dies."""

    def __init__(self, cleanup: list[str] | None) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHER, "sh", *(cleanup or ())],
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin is not None
        self._input = self._process.stdin

    @property
    def watching(self) -> bool:
        return not self._input.closed

    def watch(self, session: int) -> None:
        self._input.write(b"%d\n" % session)

    def fire(self) -> threading.Thread:
        """Make the watcher act now. The returned thread ends when the watcher has finished."""
        self._input.close()
        thread = threading.Thread(target=self._reap)
        thread.start()
        return thread

    def dismiss(self) -> None:
        """End the watcher, and leave the command alone."""
        if self.watching:
            self._process.kill()
            self._process.wait()
            self._input.close()

    def _reap(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(CLEANUP_SECONDS)
        self._process.kill()
        self._process.wait()


class Process:
    """A command in a session of its own, which cannot outlive this process until `detach`."""

    def __init__(self, launch: ShellCommand, workdir: str, env: dict[str, str]) -> None:
        self.agent = ""
        self._loop = asyncio.get_running_loop()
        self._output = Ends()
        self._watcher = Watcher(launch.cleanup)
        try:
            self._process = subprocess.Popen(
                launch.argv,
                cwd=workdir,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except BaseException:
            self._watcher.dismiss()
            raise
        self._watcher.watch(self._process.pid)
        assert self._process.stdout is not None
        self._pipe = self._process.stdout
        self._closed = self._loop.create_future()
        self._exited = asyncio.ensure_future(in_thread(self._process.wait))
        self._exited.add_done_callback(lambda _: self._dismiss_watcher_when_done())
        self._loop.add_reader(self._pipe.fileno(), self._read)

    @property
    def code(self) -> int | None:
        return self._process.returncode

    async def wait(self, seconds: float | None = None) -> None:
        """Wait for the command to exit. A program that it started may hold the pipe for ever."""
        await asyncio.wait([self._exited], timeout=seconds)
        if self._exited.done():
            await asyncio.wait([self._closed], timeout=DRAIN_SECONDS)

    @contextmanager
    def in_view(self, context: ToolContext) -> Iterator[None]:
        """Let `latest_output` show this command while its agent waits for it."""
        key = (context.run_id, context.agent)
        _awaited[key] = self
        try:
            yield
        finally:
            _awaited.pop(key, None)

    def take_output(self) -> str:
        """Return what the command has printed since the last call."""
        output = self._output
        self._output = Ends()
        return as_displayed(output.text())

    async def kill(self) -> None:
        cleanup = self._signal()
        if cleanup:
            await in_thread(cleanup.join)
        await self.wait(DRAIN_SECONDS)

    def detach(self) -> None:
        """Let go of a command that has ended, and leave running what it started with `&`."""
        self._watcher.dismiss()
        # A program that still holds the pipe needs a new reader, or printing would kill it.
        if not self._closed.done():
            with suppress(OSError):
                subprocess.run(
                    ["/bin/sh", "-c", _DISCARD],
                    stdin=self._pipe,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={"PATH": os.environ.get("PATH", os.defpath)},
                    start_new_session=True,
                )
            self._close()

    def register(self, context: ToolContext) -> str:
        """Make the command a job of its run. Ids are random, so a restart reuses none."""
        self.agent = context.agent
        id = f"j{os.urandom(2).hex()}"
        jobs = _jobs.setdefault((self._loop, context.run_id), {})
        return id if jobs.setdefault(id, self) is self else self.register(context)

    def _read(self) -> None:
        chunk = os.read(self._pipe.fileno(), 1 << 18)
        if chunk:
            self._output.add(chunk)
        else:
            self._close()

    def _close(self) -> None:
        if not self._closed.done():
            self._loop.remove_reader(self._pipe.fileno())
            self._pipe.close()
            self._closed.set_result(None)

    def _dismiss_watcher_when_done(self) -> None:
        """Dismiss the watcher once the command, and all that it started with `&`, have ended."""
        if not self._watcher.watching:
            return
        try:
            os.killpg(self._process.pid, 0)
        except (ProcessLookupError, PermissionError):
            self._watcher.dismiss()
        else:
            self._loop.call_later(POLL_SECONDS, self._dismiss_watcher_when_done)

    def _signal(self) -> threading.Thread | None:
        """Kill the group, and return the thread that waits for the clean-up after it."""
        if not self._watcher.watching:  # The group has ended, and its id may have been reused.
            return None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        return self._watcher.fire()

    def end(self) -> None:
        """Kill the command, without waiting for it or reading any more of its output."""
        self._signal()
        self._close()


def jobs_of(context: ToolContext) -> dict[str, Process]:
    return _jobs.get((asyncio.get_running_loop(), context.run_id), {})


def latest_output(run: str, agent: str) -> str:
    """Return the end of the output of the command that an agent is waiting for, if any."""
    process = _awaited.get((run, agent))
    return as_displayed(process._output.latest()) if process else ""


def has_jobs(run: str) -> bool:
    return bool(_jobs.get((asyncio.get_running_loop(), run)))


def end_jobs(run: str) -> None:
    if _jobs:
        for process in _jobs.pop((asyncio.get_running_loop(), run), {}).values():
            process.end()
