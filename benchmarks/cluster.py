"""What a cluster adds to a run, and how long a killed worker's runs take to move.

    python benchmarks/cluster.py [--runs 300] [--kills 5] [--takeover 10]

It starts PostgreSQL, Temporal's development server and its workers on loopback, as the tests do.
Each run makes three calls of a model that answers at once, and two of a tool that changes a file.
CPU time is read from /proc, so it needs Linux.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.fleet import Fleet, settings
from support.model_server import ModelServer, call
from support.services import Postgres, Temporal
from support.waiting import until
from tickwork import World
from tickwork.components import events as ev

STAGES = '[stages.work]\navailable_tools = ["effect"]\n'
SLOTS = 100


def policy(seen):
    return call("effect", name=str(len(seen.results))) if len(seen.results) < 2 else "done"


def cpu(pid):
    """Seconds that a process and its children have used."""
    total = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if pid in (int(path.parent.name), int(fields[1])):
            total += sum(map(int, fields[11:15]))
    return total / os.sysconf("SC_CLK_TCK")


@contextmanager
def measured(title, runs, **processes):
    def used():
        return {name: sum(cpu(one.pid) for one in some) for name, some in processes.items()}

    before = used()
    began = time.monotonic()
    yield
    seconds = time.monotonic() - began
    shares = ", ".join(f"{n} {(now - before[n]) / runs * 1000:.1f}" for n, now in used().items())
    print(f"{title}: {runs / seconds:.1f} runs/s; CPU ms a run: {shares}")


async def one_at_a_time(title, world, path):
    waits = []
    for _ in range(21):
        began = time.time()
        run = await world.spawn(path, "Go.")
        assert (await run.result()).status == "complete"
        waits.append((await run.history())[-1].at - began)
    print(f"{title}: one run alone takes {median(waits[1:]) * 1000:.0f} ms (median of 20)")


async def drained(world, runs):
    while await world.runs("running", limit=1):
        await asyncio.sleep(0.25)
    assert len(await world.runs("complete")) == len(await world.runs()) >= runs


async def overhead(fleet, postgres, temporal, runs):
    path = fleet.blueprint(STAGES)
    rows = ["Go."] * runs
    async with World(fleet.config, store=postgres.database()) as world:
        await one_at_a_time("one process on PostgreSQL", world, path)
    postgres.database()
    workers = fleet.workers(2, SLOTS)
    servers = {"PostgreSQL": [postgres.process], "Temporal": [temporal.process]}
    async with fleet.client() as world:
        await one_at_a_time("cluster", world, path)
        with measured("cluster", runs, workers=workers, **servers):
            async for _ in world.map(path, rows, 32):
                pass
            await drained(world, runs)
    [(size,)] = postgres.ask("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
    print(f"the store holds {size / (runs + 21) / 1000:.1f} kB a run, indexes included")
    for worker in workers:
        worker.terminate()
        worker.wait()

    # The same rows by `run --tasks`, less what it takes to start and run one row.
    spent = []
    for count in (1, runs + 1):
        (fleet.folder / "rows.jsonl").write_text('{"task": "Go."}\n' * count)
        before = (os.times(), cpu(postgres.process.pid), time.monotonic())
        fleet.command("run", path, "--tasks", "rows.jsonl", "--concurrency", str(SLOTS))
        own = sum(os.times()[2:4]) - sum(before[0][2:4])
        spent.append((own, cpu(postgres.process.pid) - before[1], time.monotonic() - before[2]))
    own, store, seconds = (many - one for one, many in zip(*spent, strict=True))
    print(
        f"one process on PostgreSQL: {runs / seconds:.1f} runs/s; CPU ms a run: "
        f"the process {own / runs * 1000:.1f}, PostgreSQL {store / runs * 1000:.1f}"
    )


async def takeover(fleet, kills):
    path = fleet.blueprint(STAGES)
    moves = []
    [victim] = fleet.workers(1)
    async with fleet.client() as world:
        for _ in range(kills):
            fleet.hold(victim)
            known = len(fleet.effects())
            runs = [await world.spawn(path, "Go.") for _ in range(20)]
            await until(lambda known=known: len(fleet.effects()) == known + 20, "the first calls")
            [successor] = fleet.workers(1)
            victim.kill()
            killed = time.time()
            victim = successor
            for run in runs:
                assert (await run.result()).status == "complete"
                taken = (one.at for one in await run.history() if isinstance(one, ev.Adopted))
                moves.append(next(at for at in taken if at > killed) - killed)
    print(
        f"a killed worker's runs moved in {min(moves):.1f} to {max(moves):.1f} s "
        f"(median {median(moves):.1f}; {len(moves)} runs, {kills} kills)"
    )


async def main(options):
    print(f"{os.cpu_count()} cores; load average {os.getloadavg()[0]:.1f} at the start")
    with Postgres(fsync=True) as postgres, Temporal() as temporal, ModelServer(policy) as model:

        @contextmanager
        def fleet():
            cluster = settings(postgres, temporal, takeover_secs=options.takeover)
            with (
                tempfile.TemporaryDirectory() as folder,
                Fleet(Path(folder), cluster, model) as one,
            ):
                yield one

        with fleet() as first:
            await overhead(first, postgres, temporal, options.runs)
        with fleet() as second:
            await takeover(second, options.kills)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--takeover", type=float, default=10, help="takeover_secs")
    asyncio.run(main(parser.parse_args()))
