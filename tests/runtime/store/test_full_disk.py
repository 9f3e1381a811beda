"""`prune` on a small file system of the test's own, which the store has filled."""

import os
import subprocess
import sys

from support.programs import missing, require

FILL_AND_PRUNE = """
import asyncio, os, shutil, subprocess, sys
from contextlib import suppress
from tickwork import Blueprint, StoreError, World
from tickwork.testing import ScriptedModel

async def fill(home):
    blueprint = Blueprint.from_toml('[agent]\\nname = "a"\\nmodel = "fake/m"\\n[stages.a]')
    model = ScriptedModel(lambda _: os.urandom(50_000).hex())
    async with World(providers={"fake": model}, store=f"{home}/runs.db") as world:
        while True:
            await (await world.spawn(blueprint, "Go.")).result()

home = os.environ["TICKWORK_HOME"]
with suppress(StoreError):
    asyncio.run(fill(home))
with suppress(OSError), open(f"{home}/log", "wb", buffering=0) as log:
    while True:
        log.write(bytes(512))
full = shutil.disk_usage(home).free
command = [sys.executable, "-m", "tickwork", "prune", "--older-than", "0"]
subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
print(full, os.path.getsize(f"{home}/runs.db"), shutil.disk_usage(home).free)
"""


def test_prune_frees_a_disk_that_has_no_byte_left(tmp_path):
    mount = 'mount -t tmpfs -o size=50m tmpfs "$TICKWORK_HOME" && exec "$@"'
    inside = [require("unshare"), "-rm", "sh", "-c", mount, "sh"]
    env = os.environ | {"TICKWORK_HOME": str(tmp_path)}
    if subprocess.run([*inside, "true"], env=env, check=False).returncode:
        missing("this system lets no test mount a file system of its own")
    command = [*inside, sys.executable, "-c", FILL_AND_PRUNE]
    printed = subprocess.check_output(command, env=env, text=True)
    free_before, store_after, free_after = map(int, printed.split())
    assert free_before == 0
    assert store_after < 2_000_000
    assert free_after > 40_000_000
