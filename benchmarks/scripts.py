"""What scripts cost: the CPU of a call, its growth with their number, and the memory of waiting.

    python benchmarks/scripts.py

A direct call cannot be made without a model call, so it is measured with one: over HTTP to a mock
whose own CPU is left out, and with a model in this process, which costs nothing. The store is
SQLite on disk. CPU and memory include Monty's workers. Memory is read from /proc, so this needs
Linux.
"""

import asyncio
import gc
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tickwork import Blueprint, World, tool
from tickwork.testing import ScriptedModel, call

STAGE = {
    "available_tools": ["run_code", "lookup", "pay", "spawn_agent"],
    "max_iterations": 0,
    "max_workers": 0,
    "nudge": {"enabled": False},
}
BLUEPRINT = Blueprint(agent={"name": "bench"}, stages={"work": STAGE})
LOOP = "for n in range({count}):\n    await lookup(str(n))"
GATHER = "import asyncio\nlen(await asyncio.gather(*[{call} for n in range({count})]))"
DIRECT_CALLS_A_RUN = 20  # Short runs keep the cost of a long prompt out of the direct figure.
DIRECT = f"turns={DIRECT_CALLS_A_RUN}"
WAITING = 1000


@tool(read_only=True)
def lookup(key: str) -> dict[str, str]:
    """Look a key up."""
    return {"key": key}


@tool(permission="ask")
def pay() -> None:
    """Pay."""


class Model(ScriptedModel):
    """Makes the call that the task spells out, or a number of direct calls."""

    def __init__(self) -> None:
        super().__init__(self.answer)

    def answer(self, request):
        self.requests.clear()
        task = request.messages[0].text
        made = len(request.messages) // 2
        if task == DIRECT and made < DIRECT_CALLS_A_RUN:
            return call("lookup", key=f"key-{made}")
        if made or task == "child":
            assert not request.messages[-1].is_error, request.messages[-1].text
            return "Done."
        return call("pay") if task == "pay" else call("run_code", code=task)


def open_world(folder, port=None):
    config = {"default_model": "bench/model"}
    if port:
        url = f"http://127.0.0.1:{port}/v1"
        mock = {"api": "openai-chat", "base_url": url, "context_window": 200_000}
        config = {"default_model": "mock/model", "providers": {"mock": mock}}
    store = Path(folder, "runs.db")
    return World(config, providers={"bench": Model()}, tools=[lookup, pay], store=store)


def cpu_seconds():
    """Workers count once they have ended, which they do when their world closes."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


async def cpu_ms(tasks, calls, port=None):
    before = cpu_seconds()
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(folder, port) as world:
            for task in tasks:
                result = await (await world.spawn(BLUEPRINT, task)).result()
                assert result.status == "complete", result
    return 1000 * (cpu_seconds() - before) / calls


def resident_mb():
    lists = Path("/proc/self/task").glob("*/children")
    pids = ["self", *(pid for file in lists for pid in file.read_text().split())]
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


async def waiting_mb(task):
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(folder) as world:
            before = resident_mb()
            runs = [await world.spawn(BLUEPRINT, task) for _ in range(WAITING)]
            for run in runs:
                assert (await run.result()).status == "waiting"
            gc.collect()
            return resident_mb() - before


async def main():
    command = [sys.executable, Path(__file__).parent / "peers" / "mock.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as mock:
        try:
            port = int(mock.stdout.readline())
            # These two runs leave the imports out of the figures.
            await cpu_ms([LOOP.format(count=10)], 1)
            await cpu_ms([DIRECT], 1, port)
            over_http = await cpu_ms([DIRECT] * 25, 25 * DIRECT_CALLS_A_RUN, port)
        finally:
            mock.kill()
    in_process = await cpu_ms([DIRECT] * 125, 125 * DIRECT_CALLS_A_RUN)
    print(f"a direct call: {over_http:.2f} ms of CPU, or {in_process:.2f} ms with a free model")
    for count in (1000, 2500, 10_000):
        loop = await cpu_ms([LOOP.format(count=count)], count)
        gathered = await cpu_ms([GATHER.format(call="lookup(str(n))", count=count)], count)
        print(f"{count} calls from a script: {loop:.2f} ms each, or {gathered:.2f} ms gathered")
    for count in (250, 1000):
        script = GATHER.format(call="spawn_agent('bench', 'child', wait=True)", count=count)
        print(f"{count} children at once: {await cpu_ms([script], count):.2f} ms each")
    # Each of these has a process of its own, so that neither uses memory that the other has freed.
    for name, task in (
        ("scripts", "rows = list(range(100))\nawait pay()"),
        ("direct calls", "pay"),
    ):
        print(f"{WAITING} {name} waiting for approval: ", end="", flush=True)
        subprocess.run([sys.executable, __file__, task], check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(f"{asyncio.run(waiting_mb(sys.argv[1])):.0f} MB more")
    else:
        asyncio.run(main())
