"""What an account adds to the CPU of a model call on SQLite: `python benchmarks/accounts.py`.

The model is in this process and costs nothing, so the runtime's share is as large as it can be.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tickwork import Blueprint, Reply, Request, ToolCall, Usage, World, tool

ROUNDS = 7
LOOKER = Blueprint(
    agent={"name": "looker", "model": "bench/model"},
    stages={
        "work": {"available_tools": ["look"], "max_iterations": 1000, "nudge": {"enabled": False}}
    },
)
PRICES = {"input": 3, "output": 15}
CONFIG = {"models": {"bench/model": {"context_window": 200_000, "prices": PRICES}}}


class Load(NamedTuple):
    """A workload, in which `at_once` clients each start `runs` runs one after another."""

    title: str
    at_once: int
    runs: int
    calls: int  # Each run makes this many.
    accounts: int
    latency: float


LOADS = (
    Load("one run at a time, 50 calls each", 1, 20, 50, 1, 0),
    Load("one run at a time, 1 call each", 1, 300, 1, 1, 0),
    Load("one run at a time, 1 call of 0.1 s each", 1, 15, 1, 1, 0.1),
    Load("200 runs at once in one account", 200, 1, 10, 1, 0.05),
    Load("200 runs at once, each in its own account", 200, 1, 10, 200, 0.05),
)


@tool(read_only=True)
async def look(key: int) -> str:
    """Look something up."""
    return f"value {key}"


class Model:
    """Calls `look` until the run has made its number of calls."""

    def __init__(self, load: Load) -> None:
        self._load = load

    async def complete(self, request: Request, on_text: object = None) -> Reply:
        await asyncio.sleep(self._load.latency)
        made = sum(entry.kind == "assistant" for entry in request.messages) + 1
        usage = Usage(1, request.tokens, output_tokens=20)
        if made >= self._load.calls:
            return Reply("Done.", usage=usage)
        return Reply(calls=(ToolCall("", "look", f'{{"key": {made}}}'),), usage=usage)


async def milliseconds_a_call(load: Load, store: Path, charged: bool) -> float:
    async def client(account: str | None) -> None:
        for _ in range(load.runs):
            result = await (await world.spawn(LOOKER, "Go.", account=account)).result()
            if result.usage.calls != load.calls:
                raise SystemExit(f"a run made {result.usage.calls} calls: {result.reason}")

    names = [f"tenant {number % load.accounts}" for number in range(load.at_once)]
    async with World(CONFIG, [look], {"bench": Model(load)}, store) as world:
        accounts = map(world.account, set(names))
        await asyncio.gather(*(one.set({"max_cost_usd": 10_000}, "month") for one in accounts))
        began = time.process_time()
        await asyncio.gather(*(client(name if charged else None) for name in names))
        return (time.process_time() - began) * 1000 / (load.at_once * load.runs * load.calls)


def main() -> None:
    print("| load | no account | an account | added |\n|---|--:|--:|--:|")
    for load in LOADS:
        times: dict[bool, list[float]] = {False: [], True: []}
        for _ in range(ROUNDS):
            for charged in times:
                with tempfile.TemporaryDirectory() as folder:
                    store = Path(folder, "runs.db")
                    times[charged].append(asyncio.run(milliseconds_a_call(load, store, charged)))
        plain, with_account = map(statistics.median, times.values())
        added = with_account / plain - 1
        print(f"| {load.title} | {plain:.2f} ms | {with_account:.2f} ms | {added:.0%} |")


if __name__ == "__main__":
    main()
