"""Memory, storage and request sizes for many screenshots: `python benchmarks/screenshots.py`.

For each vendor, one agent takes 200 different screenshots of 1 MB, and then the first 10 again. The
model is a server in another process, so the memory is the agent's alone. It needs Linux.
"""

import asyncio
import json
import multiprocessing
import random
import sqlite3
import struct
import sys
import tempfile
import time
import zlib
from contextlib import closing
from pathlib import Path

from tickwork import Blueprint, File, World, tool

SHOTS = 200
REPEATED = 10
WIDTH = 1280
HEIGHT = 800
MODELS = {  # and the vendor's limit for a request, in MB
    "anthropic": ("claude-sonnet-5-6", 32),
    "openai-responses": ("gpt-6.2-sol", 50),
    "gemini": ("gemini-4-neon", 20),
}
WATCHER = """
[agent]
name = "watcher"
[repetition_detection]
enabled = false
[stages.watch]
available_tools = ["screenshot"]
max_iterations = 1000
"""
MEMORY: list[int] = []


def png(number: int) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    rng = random.Random(number)
    rows = b"".join(b"\0" + rng.randbytes(WIDTH) for _ in range(HEIGHT))
    head = chunk(b"IHDR", struct.pack(">II5B", WIDTH, HEIGHT, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    )


@tool(read_only=True)
def screenshot(number: int) -> File:
    """Take a screenshot."""
    MEMORY.append(int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]))
    return File(png(number))


def serve(api: str, pipe) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.model_server import Answer, ModelServer, Seen

    sizes = []

    class Server(ModelServer):
        def read(self, api, path, headers, data):
            """It only measures a request, since checking one this large is slow."""
            sizes.append(len(data))
            tokens = 1000 + 70 * len(sizes) + 1300 * (len(data) // 1_360_000)
            return Seen(api, MODELS[api][0], [], [], {}, headers, True, tokens)

    def policy(seen):
        more = len(sizes) <= SHOTS + REPEATED
        calls = [("screenshot", {"number": (len(sizes) - 1) % SHOTS})]
        return Answer(calls=calls, think=False) if more else "done"

    with Server(policy, window=1_000_000) as server:
        pipe.send(server.provider(api))
        pipe.recv()
    pipe.send(max(sizes))


async def watch(api: str, provider: dict, store: Path) -> None:
    config = {"default_model": f"lab/{MODELS[api][0]}", "providers": {"lab": provider}}
    async with World(config, tools=[screenshot], store=store) as world:
        result = await (await world.spawn(Blueprint.from_toml(WATCHER), "Watch.")).result()
    assert result.output == "done", result


def measure(api: str) -> None:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(api, theirs)).start()
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "runs.db")
        began = time.process_time()
        try:
            asyncio.run(watch(api, ours.recv(), store))
        finally:
            ours.send("stop")
        with closing(sqlite3.connect(store)) as db:
            (files,) = db.execute(
                "SELECT count(*) FROM documents WHERE length(data) > 1e6"
            ).fetchone()
        row = {
            "api": api,
            "peak MB in each 50 steps": [
                max(MEMORY[n : n + 50]) // 1000 for n in range(0, SHOTS, 50)
            ],
            "files stored": files,
            "store MB": store.stat().st_size // 10**6,
            "largest request MB": round(ours.recv() / 1e6, 1),
            "limit MB": MODELS[api][1],
            "CPU ms a step": round((time.process_time() - began) * 1000 / len(MEMORY)),
        }
    print(json.dumps(row), flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        (process := multiprocessing.Process(target=measure, args=(name,))).start()
        process.join()
