"""A running command, and the background jobs of each run."""

import asyncio
import os
import signal
import subprocess
import threading
from contextlib import suppress
from typing import NamedTuple

from tickwork.runtime.threads import in_thread
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.shell.command_output import Ends, as_displayed
from tickwork.runtime.tools.shell.sandbox import ShellCommand

DRAIN_SECONDS = 0.2
# Runs a command beside a watcher, which kills their process group when its standard input closes.
# So a job ends even if this process is killed. The watcher's shell exits first, to leave no child
# that the command might wait for.
_TIED = 'exec 3<&0 </dev/null; ( (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_DISCARD = "exec 3<&0; cat <&3 &"

_jobs: dict[tuple[asyncio.AbstractEventLoop, str], dict[str, "Process"]] = {}


class OutputSoFar(NamedTuple):
    """What a cancelled call had by then. It is passed up as the argument of the cancellation."""

    text: str
    killed: bool = True


class Process:
    """A command in a process group of its own. One that is `tied` cannot outlive this process."""

    def __init__(
        self, launch: ShellCommand, workdir: str, env: dict[str, str], *, tied: bool
    ) -> None:
        self.agent = ""
        self._loop = asyncio.get_running_loop()
        self._cleanup = launch.cleanup
        self._output = Ends()
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _TIED, "sh", *launch.argv] if tied else launch.argv,
            cwd=workdir,
            env=env,
            stdin=subprocess.PIPE if tied else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdout is not None
        self._pipe = self._process.stdout
        self._closed = self._loop.create_future()
        self._exited = asyncio.ensure_future(in_thread(self._process.wait))
        self._loop.add_reader(self._pipe.fileno(), self._read)

    @property
    def code(self) -> int | None:
        return self._process.returncode

    async def wait(self, seconds: float | None = None) -> None:
        """Wait for the process, not its pipe, which a job of its own may hold open for ever."""
        await asyncio.wait([self._exited], timeout=seconds)
        if self._exited.done():
            await asyncio.wait([self._closed], timeout=DRAIN_SECONDS)

    def take_output(self) -> str:
        """What it has printed since this was last called."""
        output = self._output
        self._output = Ends()
        return as_displayed(output.text())

    async def kill(self) -> None:
        cleanup = self._signal()
        if cleanup:
            await in_thread(cleanup.join)
        await self.wait(DRAIN_SECONDS)

    def detach(self) -> None:
        """Stop reading. A job that holds the pipe gets a new reader, or printing would kill it."""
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
        """Make it a job of its run. Ids are random, so none is reused after a restart."""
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

    def _signal(self) -> threading.Thread | None:
        """Kill the group. Gives the thread that removes its container, if it has one."""
        tie = self._process.stdin
        if tie and tie.closed:  # it was killed before, and its id may be another group's by now
            return None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        if tie:
            tie.close()
        if not self._cleanup:
            return None
        thread = threading.Thread(target=_clean_up, args=(self._cleanup,))
        thread.start()
        return thread

    def end(self) -> None:
        """Kill it, without waiting or reading any more."""
        self._signal()
        self._close()


def _clean_up(command: list[str]) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(command, capture_output=True, timeout=10)


def jobs_of(context: ToolContext) -> dict[str, Process]:
    return _jobs.get((asyncio.get_running_loop(), context.run_id), {})


def end_jobs(run: str) -> None:
    if _jobs:
        for process in _jobs.pop((asyncio.get_running_loop(), run), {}).values():
            process.end()
