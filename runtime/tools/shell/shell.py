"""The `shell` tool."""

import asyncio
import os

from tickwork.components.tools import ToolError, ToolOutput
from tickwork.runtime.threads import in_thread
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.files.paths import Workspace
from tickwork.runtime.tools.shell.environment import for_commands
from tickwork.runtime.tools.shell.processes import OutputSoFar, Process, jobs_of
from tickwork.runtime.tools.shell.sandbox import ShellCommand, check_sandbox, confine, shell_program

MAX_JOBS = 32  # The most background jobs that one run may have running.
START_SECONDS = 0.5  # A new job is watched this long, so that an early failure is reported.


async def shell(
    context: ToolContext,
    command: str,
    timeout: float | None = None,
    background: bool = False,
    job: str = "",
) -> ToolOutput:
    """Run a command, or attend to a job. The caller enforces `timeout` by cancelling the call."""
    if job:
        return await _attend(context, job, command.strip(), timeout)
    if os.name != "posix":
        raise ToolError("The shell tool needs a POSIX system. On Windows, run under WSL.")
    workdir = Workspace(context).root
    launch, warning = await _launch(context, command, workdir)
    running = [other for other in jobs_of(context).values() if other.code is None]
    if background and len(running) >= MAX_JOBS:
        raise ToolError(f"Not run: {MAX_JOBS} jobs are running already. Stop one first.")
    process = Process(launch, workdir, for_commands(context.config))
    if background:
        job = process.register(context)
        await process.wait(START_SECONDS)
        return _report(job, process, warning, new=True)
    try:
        with process.in_view(context):
            await process.wait()
    except asyncio.CancelledError as error:
        await process.kill()
        error.args = (OutputSoFar(process.take_output()),)
        raise
    finally:
        process.detach()
    text = process.take_output()
    if process.code:
        text = _noted(text, _ending(process.code))
    return ToolOutput(text, is_error=process.code != 0, warning=warning)


async def _launch(
    context: ToolContext, command: str, workdir: str
) -> tuple[ShellCommand, str | None]:
    """Return how to start a command, and a warning if it must run without its sandbox."""
    launch = ShellCommand([shell_program(), "-c", command])
    sandbox = context.sandbox
    if sandbox is None or sandbox.kind == "none":
        return launch, None
    reason = await in_thread(check_sandbox, sandbox)
    if reason is None:
        return confine(sandbox, launch.argv, workdir), None
    if sandbox.on_unavailable == "warn":
        return launch, f"shell commands run without a sandbox: {reason}"
    raise ToolError(f"The command was not run: {reason}")


async def _attend(context: ToolContext, job: str, action: str, timeout: float | None) -> ToolOutput:
    """Give the new output of a background job, or stop the job."""
    process = jobs_of(context).get(job)
    if action not in ("output", "stop"):
        raise ToolError('With job, command must be "output" or "stop". To run one, leave job out.')
    if process is None or process.agent != context.agent:
        raise ToolError(
            f"You have no job {job}. A job ends when its run is paused or restarted, "
            "so start it again if you need it."
        )
    if action == "stop":
        await process.kill()
        return ToolOutput(_noted(process.take_output(), f"job {job} has been stopped"))
    try:
        with process.in_view(context):
            await process.wait(None if timeout else START_SECONDS)
    except asyncio.CancelledError as error:
        error.args = (OutputSoFar(_report(job, process).text, killed=False),)
        raise
    return _report(job, process)


def _report(
    job: str, process: Process, warning: str | None = None, *, new: bool = False
) -> ToolOutput:
    text = process.take_output()
    if process.code is not None:
        note = f"job {job} has ended: {_ending(process.code)}"
    elif new:
        note = (
            f'job {job} is running. shell(command="output", job="{job}") gives its new output, '
            'and with a timeout waits that long for it to end. command="stop" ends it'
        )
    else:
        note = f"job {job} is still running" + ("" if text else ", with no new output")
    return ToolOutput(_noted(text, note), is_error=bool(process.code), warning=warning)


def _ending(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"killed by signal {-code}"


def _noted(text: str, note: str) -> str:
    return f"{text.rstrip()}\n[{note}]".lstrip("\n")
