"""Write the store and the recording that stand for the current format.

    PYTHONPATH=tests python tests/durability/make_fixtures.py

Run it when FORMAT rises. The folder of a format that has been released must never be made again.
"""

import asyncio
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from support import office
from support.desk import CHAT, WORK, Desk
from support.worlds import blueprint
from tickwork.components.events import FORMAT

# It uses no prompt or tool of Tickwork's own, so rewording those leaves its requests as they are.
PLAIN = blueprint("""
[context]
recall = false
[tool_permissions]
pay = "ask"
[stages.work]
available_tools = ["edit", "look", "pay"]
""")


async def make(scratch, target):
    store, desk = scratch / "runs.db", Desk()
    office.FOLDER = shutil.copytree(office.FOLDER, scratch / "office")
    async with (books := office.Office(1)).world(store) as world:
        await books.finish(world)
    async with desk.world(store) as world:
        run = await world.spawn(PLAIN, "look a, look b; pay c", id="recorded")
        await run.answer((await run.result()).questions[0].id, "yes")
        await run.result()
        (target / "run.jsonl").write_bytes(await run.recording())
        await (await world.spawn(WORK, "edit a; pay b", id="waiting")).result()
        await (await world.spawn(CHAT, "hello", id="chat")).result()
        await world.spawn(WORK, "edit a, edit slow, edit c", id="crashed")
        await desk.reaches("slow")
        (target / "runs.db").unlink(missing_ok=True)
        with closing(sqlite3.connect(store)) as db:
            db.execute("VACUUM INTO ?", (str(target / "runs.db"),))


if __name__ == "__main__":
    folder = Path(__file__).parent / "fixtures" / f"format-{FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(make(Path(name), folder))
