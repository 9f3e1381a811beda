"""A job that a webhook finishes. The service may be restarted while the job runs.

    python examples/render_webhook.py
    curl -X POST 'localhost:8000/orders?scene=intro'
    curl -X POST CALLBACK -H 'content-type: application/json' -d '{"frames": 240}'

It stands in for the render farm by printing the address that the farm would call.
"""

import argparse
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException

from tickwork import Blueprint, Conflict, ToolContext, UnknownRun, Wait, World, tool

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--config", help="a config.toml; without one, a provider's key is enough")
given = parser.parse_args()


@tool
async def render(context: ToolContext, scene: str) -> Wait:
    """Render a scene on the farm."""
    callback = f"http://127.0.0.1:{given.port}/done/{context.run_id}/{context.call_id}"
    print(f"The farm renders {scene!r}, and will call {callback}", flush=True)
    return Wait(until=time.time() + 24 * 3600)


STUDIO = Blueprint(
    agent={"name": "studio"},
    stages={
        "work": {"system_prompt": "Render the scene, and report.", "available_tools": [render]}
    },
)
world = World(given.config, store="studio.db", blueprints=[STUDIO])


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with world:
        for info in await world.runs("paused"):  # The last process stopped while these ran.
            await (await world.get(info.id)).recover()
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/orders")
async def order(scene: str) -> dict[str, str]:
    result = await (await world.spawn("studio", f"The scene: {scene}")).result()
    return {"run": result.run_id, "status": result.status}


@app.post("/done/{run_id}/{call_id}")
async def done(run_id: str, call_id: str, outcome: dict[str, Any]) -> dict[str, str]:
    """Take the farm's result. A real service first checks the farm's signature."""
    try:
        run = await world.get(run_id)
        await run.answer(call_id, outcome, by="farm")
    except (UnknownRun, Conflict):  # A webhook may be delivered twice, or too late.
        raise HTTPException(409, "No such job is waiting.") from None
    return {"report": (await run.result()).output}


if __name__ == "__main__":
    uvicorn.run(app, port=given.port, log_level="warning")
