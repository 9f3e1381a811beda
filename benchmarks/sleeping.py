"""What sleeping runs cost a world that has nothing else to do: `python benchmarks/sleeping.py`.

It puts 100,000 runs to sleep, or as many as its argument says. Linux only.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers.workload import kilobytes

from tickwork import Blueprint, Reply, Request, ToolCall, World

IDLE_SECONDS = 65  # This is long enough for one of the scans that a world makes each minute.
AT_ONCE = 2000
NAPPER = Blueprint(
    agent={"name": "napper", "model": "bench/model"},
    stages={"work": {"available_tools": ["sleep"]}},
)
CONFIG = {"models": {"bench/model": {"context_window": 200_000}}}


class Model:
    """Sleeps for as many seconds as the task says, and notes when it is called again."""

    def __init__(self) -> None:
        self.calls = 0
        self.woken_at = 0.0

    async def complete(self, request: Request, on_text: object = None) -> Reply:
        self.calls += 1
        if request.messages[-1].kind == "result":
            self.woken_at = time.time()
            return Reply("Awake.")
        return Reply(calls=(ToolCall("", "sleep", f'{{"seconds": {request.messages[0].text}}}'),))


async def put_to_sleep(store: Path, count: int, seconds: float) -> None:
    async with World(CONFIG, providers={"bench": Model()}, store=store) as world:
        for _ in range(count):
            await world.spawn(NAPPER, str(seconds))
        while await world.runs("running", limit=1):
            await asyncio.sleep(0.05)


async def idle(store: Path) -> None:
    """Measure a new world on the store, in which one more run is due halfway through."""
    await put_to_sleep(store, 1, IDLE_SECONDS / 2)
    model = Model()
    async with World(CONFIG, providers={"bench": model}, store=store) as world:
        [last] = await world.runs(limit=1)
        began = time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        share = (time.process_time() - began) / IDLE_SECONDS
    if model.calls != 1:
        sys.exit(f"one run was due, and {model.calls} woke")
    print(f"CPU of the idle world: {share:.2%} of a core")
    print(f"its memory: {kilobytes('VmRSS') / 1024:.0f} MB")
    print(f"the run that was due woke {model.woken_at - last.wake_at:.2f} s late")


def main(store: Path, count: int) -> None:
    for done in range(0, count, AT_ONCE):
        asyncio.run(put_to_sleep(store, min(AT_ONCE, count - done), 30 * 86_400))
    print(f"{count:,} runs sleep in a store of {store.stat().st_size / 2**20:.0f} MB", flush=True)
    # A new process has none of the memory that making the runs took.
    subprocess.run([sys.executable, __file__, "--idle", str(store)], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--idle"]:
        asyncio.run(idle(Path(sys.argv[2])))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch, "runs.db"), int(sys.argv[1]) if sys.argv[1:] else 100_000)
