"""A user's config for a cluster, and `tickwork` processes that read it."""

import os
import secrets
import subprocess
import sys
from collections import namedtuple

import tomli_w

from support.waiting import PATIENCE, wait_for
from tickwork import World
from tickwork.runtime.placement import CLUSTER
from tickwork.runtime.world import place

TICKWORK = [sys.executable, "-c", "from tickwork.runtime.cli import main; main()"]

# It leaves a line for each call, and then stays for as long as its process is told to.
TOOLS = '''
import asyncio, os
from pathlib import Path
from tickwork import ToolContext, tool

HERE = Path(__file__).parent

@tool
async def effect(name: str, context: ToolContext) -> str:
    """Change the world."""
    with open(HERE / "effects", "a") as file:
        file.write(f"{context.run_id} {name} {os.getpid()}\\n")
    while (HERE / f"hold-{os.getpid()}").exists():
        await asyncio.sleep(0.1)
    return f"did {name}"
'''
Effect = namedtuple("Effect", "run name pid")


def settings(postgres, temporal, **keys):
    """A `[cluster]` table with an empty database and a task queue of its own."""
    queue = secrets.token_hex(4)
    return {"store": postgres.database(), "address": temporal.address, "task_queue": queue, **keys}


class Fleet:
    def __init__(self, folder, cluster, model):
        self.folder, self._processes = folder, []
        providers = {"lab": model.provider()}
        self.config = {"default_model": "lab/m", "providers": providers, "cluster": cluster}
        (folder / "config.toml").write_text(tomli_w.dumps(self.config))
        (folder / "tools.py").write_text(TOOLS)
        (folder / "effects").touch()
        self._where = {"cwd": folder, "env": os.environ | {"TICKWORK_HOME": str(folder)}}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def logs(self):
        return "\n".join(process.log.read_text() for process in self._processes)

    def blueprint(self, stages):
        path = self.folder / "job.toml"
        path.write_text(f'[agent]\nname = "job"\ntools = ["tools.py"]\n{stages}')
        return path

    def start(self, *args):
        log = self.folder / f"process-{len(self._processes)}.log"
        with open(log, "w") as file:
            process = subprocess.Popen([*TICKWORK, *args], stdout=file, stderr=file, **self._where)
        process.log = log
        self._processes.append(process)
        return process

    def says(self, process, text):
        def said():
            assert process.poll() is None, process.log.read_text()
            return text in process.log.read_text()

        wait_for(said, repr(text))

    def workers(self, count, slots=100):
        started = [self.start("worker", "--slots", str(slots)) for _ in range(count)]
        for process in started:
            self.says(process, "taking up to")
        return started

    def command(self, *args, code=0):
        done = subprocess.run(
            [*TICKWORK, *args],
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            timeout=PATIENCE,
            **self._where,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def client(self):
        return place(World(self.config, store=self.config["cluster"]["store"]), CLUSTER)

    def hold(self, worker):
        """Keep the worker's tool calls from returning, until this file is removed."""
        (path := self.folder / f"hold-{worker.pid}").touch()
        return path

    def effects(self, worker=None):
        lines = (self.folder / "effects").read_text().split("\n")[:-1]
        found = [Effect(*line.split()) for line in lines]
        return [one for one in found if worker is None or one.pid == str(worker.pid)]
