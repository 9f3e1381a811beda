"""Work that must not grow with history: `python benchmarks/growth.py [PART]`.

The parts are chat, server, thread, readers, prune and replay. It runs on Linux only.
Times are CPU time. `--scale 0.1` makes every history a tenth as long.
"""

import argparse
import asyncio
import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from statistics import median

import httpx

from tickwork import Blueprint, ModelInfo, Reply, Request, World, tool
from tickwork.runtime.placement import Placement
from tickwork.runtime.server import hosting
from tickwork.runtime.server.policy import ServerPolicy
from tickwork.runtime.server.service import Service
from tickwork.runtime.world import place
from tickwork.testing import call, replay

AGENT = '[agent]\nname = "bench"\nmodel = "bench/model"\n[stages.work]\n'
READER = Blueprint.from_toml(AGENT + 'available_tools = ["page"]\nmax_iterations = 0')
CHAT = Blueprint.from_toml(AGENT + 'mode = "chat"')
TOKEN = "t" * 32


@tool(read_only=True)
async def page(number: int, size: int) -> str:
    """Read a page."""
    return f"Page {number}. " + "All is well here. " * (size // 18)


class Model:
    """Reads pages until it has read `steps`, and then answers in 200 characters."""

    def __init__(self, steps: int = 0, size: int = 0, window: int = 200_000) -> None:
        self.left = steps
        self.size = size
        self.window = window

    def describe(self, model: str) -> ModelInfo:
        return ModelInfo(model, self.window)

    async def complete(self, request: Request, on_text: object = None) -> Reply:
        if not (self.left and request.tools):
            return Reply("All was well there. " * 10)
        self.left -= 1
        return Reply(calls=(call("page", number=self.left, size=self.size),))


def world_of(store: Path, model: Model) -> World:
    return World(providers={"bench": model}, tools=[page], store=store)


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{' ---: |' * len(headings)}")


def row(*cells: float) -> None:
    shown = (f"{one:,}" if isinstance(one, int) else f"{one:,.1f}" for one in cells)
    print(f"| {' | '.join(shown)} |", flush=True)


async def turn(world: World) -> float:
    started = time.process_time()
    await (await world.get("chat")).ask("And what happened on the next day? " * 3)
    return (time.process_time() - started) * 1000


async def chat(folder: Path, scale: float) -> None:
    """The figure for a second world includes the work of the world that owns the chat."""
    table("window, tokens", "turns", "had left memory, ms", "from a second world, ms")
    for window in (16_000, 200_000):
        store = folder / f"{window}.db"
        model = Model(window=window)
        done = 0
        async with world_of(store, model) as world:
            await (await world.spawn(CHAT, "Hello.", id="chat")).result()
        for turns in (200, int(8700 * scale)):
            async with world_of(store, model) as owner, world_of(store, model) as other:
                for _ in range(turns - done):
                    await turn(owner)
                elsewhere = [await turn(other) for _ in range(15)]
            loaded = []
            done = turns + 30
            for _ in range(15):
                async with world_of(store, model) as world:
                    loaded.append(await turn(world))
            row(window, turns, median(loaded), median(elsewhere))


class Essayist(Model):
    """Answers in 1,000 characters, which differ each time."""

    async def complete(self, request: Request, on_text: object = None) -> Reply:
        return Reply(" ".join(secrets.token_hex(2) for _ in range(200)))


@asynccontextmanager
async def served(folder: Path, model: Model) -> AsyncIterator[httpx.AsyncClient]:
    """Start what `tickwork serve` starts, in this process, and yield a client of it."""
    (folder / "chat.toml").write_text(CHAT.to_toml())
    (folder / "job.toml").write_text(AGENT)
    policy = ServerPolicy(folder, (folder,))
    world = place(world_of(folder / "runs.db", model), Placement(policy.name))
    service = Service(world, policy)
    with hosting.listen("127.0.0.1", 0) as listener:
        url = hosting.url_of(listener)
        headers = {"authorization": f"Bearer {TOKEN}"}
        client = httpx.AsyncClient(base_url=url, headers=headers, trust_env=False)
        async with world, hosting.serving(service, listener, TOKEN), client:
            yield client


async def say(client: httpx.AsyncClient, messages: list[dict[str, str]], text: str) -> None:
    messages.append({"role": "user", "content": text})
    body = {"model": "chat", "messages": messages}
    reply = (await client.post("/v1/chat/completions", json=body)).json()
    messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})


def start_seconds(folder: Path) -> float:
    """Return the CPU time that `tickwork serve` takes until it has nothing more to do."""
    command = [sys.executable, "-m", "tickwork", "serve", "--port", "0"]
    env = os.environ | {"TICKWORK_HOME": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr and server.stderr.readline().startswith(b"Console")
            earlier = 0.0
            while (spent := cpu_seconds(server.pid)) > earlier + 0.02:
                earlier = spent
                time.sleep(1)
            return spent
        finally:
            server.kill()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


async def old_chats(folder: Path, scale: float) -> None:
    """Every chat began with the same two messages, which is the worst case for finding one."""
    table("old chats", "start, ms", "one turn, ms")
    done = 0
    for count in (50, int(5000 * scale)):
        async with served(folder, Model()) as client:
            for _ in range(count - done):
                await say(client, [], "Hi")
        done = count
        start = median(start_seconds(folder) for _ in range(5))
        turns = []
        async with served(folder, Model()) as client:
            for number in range(15):
                messages: list[dict[str, str]] = []
                await say(client, messages, "Hi")
                for _ in range(3):
                    started = time.process_time()
                    await say(client, messages, f"Question {number}.")
                    turns.append((time.process_time() - started) * 1000)
        row(count, round(start * 1000), median(turns))


async def thread(folder: Path, scale: float) -> None:
    """Each message of an AG-UI thread starts a run, since the blueprint has no chat stage."""
    table("messages", "said, kB", "store, kB", "one message, ms")
    done = 0
    for count in (int(30 * scale), int(300 * scale)):
        times = []
        async with served(folder, Essayist()) as client:
            for number in range(done, count):
                message = {"id": str(number), "role": "user", "content": "And what came next?"}
                body = {"threadId": "t", "runId": str(number), "messages": [message]}
                started = time.process_time()
                assert "RUN_FINISHED" in (await client.post("/api/ag-ui/job", json=body)).text
                times.append((time.process_time() - started) * 1000)
        done = count
        stored = (folder / "runs.db").stat().st_size
        row(count, round(count * 1.018), stored // 1000, median(times[-10:]))


def resident(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def ask_server(port: int, path: str) -> socket.socket:
    """Send a request, and read only the start of its answer."""
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    while reader.connect_ex(("127.0.0.1", port)):
        time.sleep(0.1)
    head = f"GET /api/{path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\n\r\n"
    reader.sendall(head.encode())
    if reader.recv(12) != b"HTTP/1.1 200":
        sys.exit(f"the server refused {path}")
    return reader


async def readers(folder: Path, scale: float) -> None:
    table("run, MB", "stalled readers", "more memory, MB")
    store = folder / "runs.db"
    async with world_of(store, Model(int(2000 * scale), 10_000)) as world:
        await (await world.spawn(READER, "Read.", id="long")).result()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tickwork", "serve", "--port", str(port)]
    env = os.environ | {"TICKWORK_HOME": str(folder), "TICKWORK_TOKEN": TOKEN}
    quiet = subprocess.DEVNULL
    with ExitStack() as stack:
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=quiet, stderr=quiet)
        stack.enter_context(server)
        stack.callback(server.kill)
        stack.enter_context(ask_server(port, "runs"))
        before = resident(server.pid)
        for _ in range(30):
            stack.enter_context(ask_server(port, "runs/long/events"))
        await asyncio.sleep(10)
        row(store.stat().st_size / 1e6, 30, resident(server.pid) - before)


def write_once(store: Path) -> float:
    """The seconds that another connection waits for the lock."""
    with closing(sqlite3.connect(store, timeout=600, isolation_level=None)) as db:
        started = time.perf_counter()
        db.execute("BEGIN IMMEDIATE")
        return time.perf_counter() - started


async def prune(folder: Path, scale: float) -> None:
    table("runs", "store, MB", "prune, s", "longest wait of another writer, ms", "left, MB")
    many = int(2500 * scale)
    for runs, steps in ((many // 10, 1), (many, 1), (1, many)):
        store = folder / f"{runs}.db"
        model = Model(size=300_000)
        async with world_of(store, model) as world:
            for _ in range(runs):
                model.left = steps
                await (await world.spawn(READER, "Read.")).result()
        async with world_of(store, model) as world:
            size = store.stat().st_size / 1e6
            started = time.process_time()
            waits = []
            pruning = asyncio.create_task(world.delete(one.id for one in await world.runs()))
            while not (await asyncio.wait([pruning], timeout=0.1))[0]:
                waits.append(await asyncio.to_thread(write_once, store))
            spent = time.process_time() - started
            longest = round(max(waits, default=0) * 1000)
            row(len(pruning.result()), size, spent, longest, store.stat().st_size / 1e6)


async def replays(folder: Path, scale: float) -> None:
    table("steps", "the run, s", "its replay, s")
    for steps in (int(2000 * scale), int(20_000 * scale)):
        async with world_of(folder / f"{steps}.db", Model(steps, 2000)) as world:
            started = time.process_time()
            await (run := await world.spawn(READER, "Read.")).result()
            ran = time.process_time() - started
            (path := folder / f"{steps}.jsonl").write_bytes(await run.recording())
        started = time.process_time()
        replay(path)
        row(steps, ran, time.process_time() - started)


PARTS = {
    "chat": chat,
    "server": old_chats,
    "thread": thread,
    "readers": readers,
    "prune": prune,
    "replay": replays,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS)
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    for name in [options.part] if options.part else PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(PARTS[name](Path(scratch), options.scale))
