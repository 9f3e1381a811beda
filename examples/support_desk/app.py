"""A web application with one World: a chat for each customer, and refunds that a clerk approves.

    uvicorn --app-dir examples/support_desk app:app
    curl localhost:8000/chats/c1 --json '{"text": "Please refund order 1."}'
    curl localhost:8000/approvals
    curl localhost:8000/approvals/c1/q1 --json '{"allow": true}'

Stop it at any moment, even with `kill -9`: every chat and approval is there when it starts again.
It has no logins. Put your own in front, so that only clerks reach /approvals.
"""

import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, FastAPI, Request
from fastapi.responses import JSONResponse

from tickwork import (
    Blueprint,
    Conflict,
    Run,
    TickworkError,
    ToolContext,
    ToolError,
    UnknownRun,
    World,
    tool,
)

DESK = Blueprint.load(Path(__file__).parent)
SHOP = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer, item, refunds DEFAULT 0);
INSERT OR IGNORE INTO orders VALUES (1, 'c1', 'kettle', 0), (2, 'c2', 'teapot', 0);
"""


@tool(read_only=True)
async def list_orders(context: ToolContext) -> list[tuple[int, str, int]]:
    """The customer's orders: number, item, and whether it was refunded."""
    query = "SELECT id, item, refunds FROM orders WHERE customer = ?"
    return list(context.deps.execute(query, [context.metadata["customer"]]))


@tool(permission="ask")
async def refund(order: int, context: ToolContext) -> str:
    """Refund one of the customer's orders."""
    # Whose order it must be comes from the run, where the model cannot change it.
    query = "UPDATE orders SET refunds = refunds + 1 WHERE id = ? AND customer = ?"
    if not context.deps.execute(query, [order, context.metadata["customer"]]).rowcount:
        raise ToolError(f"This customer has no order {order}.")
    return f"Order {order} is refunded."


world = World(os.environ.get("DESK_CONFIG"), [list_orders, refund], store="desk-runs.db")
shop = sqlite3.connect("desk-shop.db", isolation_level=None)


async def take_up(chat: Run) -> None:
    """Go on with a chat that a crash or the provider stopped, unless another worker does."""
    with suppress(Conflict):
        if await chat.status() == "paused":
            await chat.recover()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    with closing(shop):
        shop.executescript(SHOP)
        async with world:
            for stopped in await world.runs("paused"):
                await take_up(await world.get(stopped.id, deps=shop))
            yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(TickworkError)
async def explain(_: Request, error: TickworkError) -> JSONResponse:
    status = 404 if isinstance(error, UnknownRun) else 409 if isinstance(error, Conflict) else 400
    return JSONResponse({"error": str(error)}, status)


async def chat_of(customer: str) -> Run:
    return await world.get(f"chat:{customer}", deps=shop)


async def reply_of(chat: Run) -> dict[str, Any]:
    result = await chat.result()
    if result.status == "paused":
        return {"reply": None, "note": "We have your message, but cannot answer it just now."}
    if result.questions:
        return {"reply": None, "note": "A clerk is looking at this."}
    return {"reply": result.output, "note": result.error}


@app.post("/chats/{customer}")
async def say(customer: str, text: Annotated[str, Body(embed=True)]) -> dict[str, Any]:
    try:
        metadata = {"customer": customer}
        chat = await world.spawn(DESK, text, id=f"chat:{customer}", deps=shop, metadata=metadata)
    except Conflict:  # it exists
        chat = await chat_of(customer)
        await chat.send(text)
        await take_up(chat)
    return await reply_of(chat)


@app.get("/chats/{customer}")
async def latest(customer: str) -> dict[str, Any]:
    return await reply_of(await chat_of(customer))


@app.get("/approvals")
async def approvals() -> list[dict[str, Any]]:
    customers = [one.metadata["customer"] for one in await world.runs("waiting") if one.questions]
    return [
        {"customer": customer, "id": asked.id, "tool": asked.tool, "arguments": asked.arguments}
        for customer in customers
        for asked in await (await chat_of(customer)).pending()
    ]


@app.post("/approvals/{customer}/{id}")
async def decide(
    customer: str, id: str, allow: Annotated[bool, Body(embed=True)]
) -> dict[str, Any]:
    chat = await chat_of(customer)
    await chat.answer(id, allow)
    return await reply_of(chat)
