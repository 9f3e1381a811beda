"""What `recall` costs as a run grows: `python benchmarks/recall.py [--store URL]`.

A scripted model reads one page of about 1,000 characters at each step, and then searches them.
A time is that of the tool's job, which includes a commit and catching up with the journal.
CPU time is that of the whole process.
"""

import argparse
import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tickwork import Blueprint, ModelInfo, Reply, Request, World, tool
from tickwork.runtime.core.executor import Executor
from tickwork.testing import call

REPEATS = 15
TIMES: list[tuple[float, float]] = []  # milliseconds of CPU, and by the clock
LETTERS = random.Random(0)
WORDS = ["".join(LETTERS.choices("etaoinshrdlucmfwyp", k=3 + n % 7)) for n in range(5000)]
WEIGHTS = [sum(1 / rank for rank in range(1, n + 2)) for n in range(len(WORDS))]  # Zipf's law
QUERIES = {
    "a unique word": lambda n: f"MARK-{n:09}",
    "a tool's argument": lambda n: f"page{n}.txt",
    "a common word": lambda n: WORDS[n % 5],
    "rare words": lambda n: " ".join(sorted(page_words(n), key=WORDS.index)[-2:]),
    "no match": lambda n: f"zebra{n}",
    "common words, not as a phrase": lambda n: " ".join(random.Random(n).sample(WORDS[:30], 4)),
}
READER = """
[agent]
name = "reader"
model = "bench/model"
[repetition_detection]
enabled = false
[stages.read]
available_tools = ["read_page"]
max_iterations = 100000
"""
FAN_OUT = """
[agent]
name = "fan"
model = "bench/model"
[stages.split]
mode = "fan_out"
items_from = { script = "items.py" }
worker_stage = "read"
[stages.read]
allow_as_worker = true
available_tools = ["read_page"]
"""


def page_words(number: int) -> list[str]:
    return random.Random(number).choices(WORDS, cum_weights=WEIGHTS, k=150)


@tool(read_only=True)
async def read_page(path: str) -> str:
    """Read a page."""
    number = int(path[4:-4])
    return f"MARK-{number:09} {' '.join(page_words(number))}"


async def timed(*arguments, recall=Executor._recall):
    cpu = time.process_time()
    clock = time.perf_counter()
    output = await recall(*arguments)
    TIMES.append((1000 * (time.process_time() - cpu), 1000 * (time.perf_counter() - clock)))
    return output


class Model:
    def __init__(self, answer, stopped: asyncio.Event) -> None:
        self.answer = answer
        self.stopped = stopped

    def describe(self, model: str) -> ModelInfo:
        return ModelInfo(model, 200_000)

    async def complete(self, request: Request, on_text: object = None) -> Reply:
        reply = Reply("Pages were read.") if request.memo is None else self.answer(request)
        if reply is None:
            self.stopped.set()
        return reply or await asyncio.Future()


async def play(store: str | Path, blueprint: Blueprint | Path | str, answer) -> str:
    """Start a run, or resume the one with this id, until it ends or `answer` gives None."""
    stopped = asyncio.Event()
    model = Model(answer, stopped)
    async with World(providers={"bench": model}, tools=[read_page], store=store) as world:
        resumed = isinstance(blueprint, str)
        run = await (world.resume(blueprint) if resumed else world.spawn(blueprint, "Read them."))
        waits = [ended := asyncio.create_task(run.result()), asyncio.create_task(stopped.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        if ended.done() and (result := ended.result()).status != "complete":
            sys.exit(f"the run is {result.status}: {result.error or result.reason}")
        for wait in waits:
            wait.cancel()
    return run.id


def search(query: str, wanted: str):
    request = yield Reply(calls=(call("recall", query=query),))
    result = next(entry for entry in reversed(request.messages) if entry.kind == "result")
    if wanted not in result.text:
        sys.exit(f"{query!r} did not find {wanted!r}")
    return TIMES.pop()


async def long_run(store: str, steps: int) -> dict:
    """Read the pages and search them, and leave the run for another process."""
    found: dict = {"later": []}

    def script():
        yield
        started = time.process_time()
        for number in range(steps):
            yield Reply(calls=(call("read_page", path=f"page{number}.txt"),))
        found["step"] = 1000 * (time.process_time() - started) / steps
        found["first"] = yield from search("page0.txt", "MARK-000000000")
        for kind, query in QUERIES.items():
            taken = []
            for number in random.Random(kind).sample(range(steps), REPEATS):
                wanted = "offset" if "common" in kind else f"page{number}.txt"
                wanted = "Nothing" if kind == "no match" else wanted
                taken.append((yield from search(query(number), wanted))[0])
            found["later"].append(statistics.median(taken))
        yield None

    next(replies := script())
    return found | {"id": await play(store, Blueprint.from_toml(READER), replies.send)}


async def take_over(store: str, id: str) -> tuple[float, float]:
    """A new process resumes the run, and searches at once."""
    times = []

    def script():
        yield
        times.append((yield from search("page1.txt", "MARK-000000001")))
        yield Reply("Done.")

    next(replies := script())
    await play(store, id, replies.send)
    return times[0]


def apart(function, *arguments):
    """Call it in a new process, which has imported and cached nothing."""
    command = [sys.executable, __file__, "--call", json.dumps([function.__name__, *arguments])]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def megabytes(files) -> str:
    return f"{sum(file.stat().st_size for file in files if file.is_file()) / 1e6:.1f}"


def table(heads: list[str], rows: list[list[str]]) -> None:
    for row in (heads, ["--:"] * len(heads), *rows):
        print(f"| {' | '.join(row)} |")
    print()


async def fan_out(store: str | Path, folder: Path, workers: int) -> float:
    """Seconds of CPU for a fan-out in which each worker reads a page and recalls it."""
    (folder / "agent.toml").write_text(FAN_OUT)
    (folder / "items.py").write_text(f"def items(ctx):\n    return list(range({workers}))\n")
    calls = [call("read_page", path="page1.txt"), call("recall", query="page1.txt")]
    replies = [*(Reply(calls=(one,)) for one in calls), Reply("Done.")]
    started = time.process_time()
    await play(store, folder, lambda request: replies[len(request.messages) // 2])
    return time.process_time() - started


def main(store: str | None, folder: Path) -> None:
    first = []
    later = []
    costs = []
    for steps in (200, 2000, 20_000):
        path = folder / f"{steps}.db"
        run = apart(long_run, store or str(path), steps)
        again = apart(take_over, store or str(path), run["id"])
        times = (run["first"], again)
        first.append([f"{steps:,}", *(f"{cpu:,.0f} ({clock:,.0f})" for cpu, clock in times)])
        later.append([f"{steps:,}", *(f"{ms:,.1f}" for ms in run["later"])])
        costs.append([f"{steps:,}", f"{run['step']:.2f}", megabytes([path])])
    table(["steps", "first recall, CPU ms (clock)", "in a new process"], first)
    table(["steps", *QUERIES], later)
    table(["steps", "CPU ms a step", "store, MB"], costs)
    place = store or folder / "fan.db"
    fans = [[f"{n:,}", f"{asyncio.run(fan_out(place, folder, n)):.2f}"] for n in (100, 1000)]
    table(["workers", "CPU, s"], fans)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", help="a path or a postgresql:// URL; by default, new files")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    Executor._recall = timed
    if options.call:
        print(json.dumps(asyncio.run(globals()[options.call[0]](*options.call[1:]))))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(options.store, Path(scratch))
