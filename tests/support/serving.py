"""The server on loopback, in this process or as the real command, and a client for it."""

import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import httpx

from support.worlds import world_for
from tickwork import World
from tickwork.runtime.placement import Placement
from tickwork.runtime.server import hosting
from tickwork.runtime.server.policy import ServerPolicy
from tickwork.runtime.server.service import Service
from tickwork.runtime.world import place

TOKEN = "a-token-for-tests"
COMMAND = [sys.executable, "-c", "from tickwork.runtime.cli import main; main()"]


def client(url, token=TOKEN):
    return httpx.AsyncClient(
        base_url=url,
        headers={"authorization": f"Bearer {token}"},
        timeout=120,
        limits=httpx.Limits(max_connections=None),
        trust_env=False,
        verify=False,  # plain HTTP; loading the certificates would be most of a test's time
    )


def install(folder, blueprints):
    """Write blueprints, given by name without their `[agent]` heading."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in blueprints.items():
        (folder / f"{name}.toml").write_text(f'[agent]\nname = "{name}"\n{text}', "utf-8")
    return folder


@dataclass
class Hosted:
    url: str
    http: httpx.AsyncClient
    world: World

    async def start(self, blueprint, task="The task.", **more):
        made = await self.http.post("/api/runs", json={"blueprint": blueprint, "task": task} | more)
        assert made.status_code == 201, made.text
        return made.json()["id"]

    async def settled(self, id):
        return (await self.http.get(f"/api/runs/{id}", params={"wait": 100})).json()


@asynccontextmanager
async def hosted(root, model, blueprints, hosts=(), tools=(), config=None, port=0, **bounds):
    """Its workdir is `root/work`, and its store `root/runs.db`."""
    (root / "work").mkdir(exist_ok=True)
    folders = (install(root / "blueprints", blueprints),)
    bounds = ServerPolicy((root / "work").resolve(), folders, **bounds)
    world = world_for(model, config, store=root / "runs.db", blueprints=folders, tools=tools)
    service = Service(place(world, Placement(bounds.name)), bounds)
    with hosting.listen("127.0.0.1", port) as listener:
        url = hosting.url_of(listener)
        async with world, hosting.serving(service, listener, TOKEN, hosts), client(url) as http:
            await service.resume_hosted()
            yield Hosted(url, http, world)


@contextmanager
def command(*arguments, cwd, token=TOKEN):
    """`tickwork serve`, and the address that it printed."""
    process = subprocess.Popen(
        [*COMMAND, "serve", "--port", "0", *arguments],
        cwd=cwd,
        env=os.environ | {"TICKWORK_TOKEN": token},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            first = process.stderr.readline()
            found = re.search(r'Console: ([^\s"]+)', first)
            assert found, first + process.stderr.read()
            yield process, found[1]
        finally:
            process.kill()


async def events(response):
    """Each server-sent event's id, or None, and its data."""
    id = None
    async for line in response.aiter_lines():
        field, _, value = line.partition(": ")
        if field == "id":
            id = int(value)
        elif field == "data":
            yield id, json.loads(value)
            id = None
