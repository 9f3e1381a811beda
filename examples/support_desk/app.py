"""A web application that serves several shops. Each customer has a chat, with memory, a billing
specialist, a guardrail, streamed replies, a Stop button, and refunds that a clerk approves. Each
shop has a monthly budget.

    uvicorn --app-dir examples/support_desk app:app --workers 2
    curl -N localhost:8000/north/chats/c1 --json '{"text": "Please refund order 1."}'
    curl -X POST localhost:8000/north/chats/c1/stop
    curl localhost:8000/north/approvals
    curl localhost:8000/north/approvals/c1/q1 --json '{"allow": true}'
    curl localhost:8000/north/usage
    curl -X DELETE localhost:8000/north/customers/c1

Stop any worker at any moment, even with `kill -9`: no chat or approval is lost.
It has no logins. Put your own in front, so that each customer and clerk reaches only their own.
"""

import json
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from tickwork import (
    Blueprint,
    Conflict,
    Run,
    TickworkError,
    ToolContext,
    ToolError,
    Turn,
    UnknownRun,
    World,
    events,
    tool,
)

DESK = Blueprint.load(Path(__file__).parent)
BUDGETS = {"north": 200, "south": 50}  # Each shop may spend this many dollars a month.
ORDERS = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer, item, refunds DEFAULT 0);
INSERT OR IGNORE INTO orders VALUES (1, 'north:c1', 'kettle', 0), (2, 'south:c1', 'teapot', 0);
"""


@tool(read_only=True)
async def list_orders(context: ToolContext[sqlite3.Connection]) -> list[tuple[int, str, int]]:
    """The customer's orders: number, item, and whether it was refunded."""
    query = "SELECT id, item, refunds FROM orders WHERE customer = ?"
    return list(context.deps.execute(query, [context.metadata["customer"]]))


@tool(permission="ask")
async def refund(order: int, context: ToolContext[sqlite3.Connection]) -> str:
    """Refund one of the customer's orders."""
    # Whose order it must be comes from the run, where the model cannot change it.
    query = "UPDATE orders SET refunds = refunds + 1 WHERE id = ? AND customer = ?"
    if not context.deps.execute(query, [order, context.metadata["customer"]]).rowcount:
        raise ToolError(f"This customer has no order {order}.")
    return f"Order {order} is refunded."


world = World(os.environ.get("DESK_CONFIG"), [list_orders, refund], store="desk-runs.db")
orders = sqlite3.connect("desk-orders.db", isolation_level=None)


async def take_up(chat: Run) -> None:
    """Go on with a chat that a restart or the provider stopped, unless another worker does."""
    with suppress(Conflict):
        if await chat.status() == "paused":
            await chat.recover()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    with closing(orders):
        orders.executescript(ORDERS)
        async with world:
            for shop, dollars in BUDGETS.items():
                await world.account(shop).set({"max_cost_usd": dollars}, period="month")
            for stopped in await world.runs("paused"):
                await take_up(await world.get(stopped.id, deps=orders))
            yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(TickworkError)
async def explain(_: Request, error: TickworkError) -> JSONResponse:
    status = 404 if isinstance(error, UnknownRun) else 409 if isinstance(error, Conflict) else 400
    return JSONResponse({"error": str(error)}, status)


def known_shop(shop: str) -> str:
    if shop not in BUDGETS:
        raise HTTPException(404, "There is no such shop.")
    return shop


Shop = Annotated[str, Depends(known_shop)]


def customer_of(shop: Shop, name: str) -> str:
    """Return a name for the customer that no other shop's customer has."""
    return f"{shop}:{name}"


Customer = Annotated[str, Depends(customer_of)]


async def chat_of(customer: str) -> Run:
    return await world.get(customer, deps=orders)


async def lines_of(turn: Turn) -> AsyncIterator[str]:
    async for event in turn:
        match event:
            case events.TextDelta():
                line = {"text": event.text}
            case events.ToolCalled():
                line = {"note": f"Using {event.tool}."}
            case events.CallRetried():
                line = {"note": "Starting that reply again."}
            case events.QuestionAsked():
                line = {"note": "A clerk is looking at this."}
            case events.TurnEnded(error=str()) | events.StatusChanged(code="account_limit"):
                line = {"note": "We have your message, but cannot answer it just now."}
            case _:
                continue
        yield json.dumps(line) + "\n"


@app.post("/{shop}/chats/{name}")
async def say(
    shop: Shop, customer: Customer, text: Annotated[str, Body(embed=True, pattern=r"\S")]
) -> Response:
    metadata = {"shop": shop, "customer": customer}
    with suppress(Conflict):  # The customer has a chat already.
        await world.spawn(DESK, id=customer, deps=orders, metadata=metadata, account=shop)
    turn = (await chat_of(customer)).turn(text)
    return StreamingResponse(lines_of(turn), media_type="application/x-ndjson")


@app.post("/{shop}/chats/{name}/stop", status_code=204)
async def stop(customer: Customer) -> None:
    await (await chat_of(customer)).interrupt()


@app.get("/{shop}/chats/{name}")
async def transcript(customer: Customer) -> list[dict[str, Any]]:
    chat = await chat_of(customer)
    await take_up(chat)
    await chat.result()  # This lets a reply that is under way finish.
    return [one for one in await chat.messages() if one["role"] != "tool" and one["content"]]


@app.delete("/{shop}/customers/{name}", status_code=204)
async def forget(customer: Customer) -> None:
    await world.erase(customer, per="customer")


@app.get("/{shop}/approvals")
async def approvals(shop: Shop) -> list[dict[str, Any]]:
    chats = await world.runs("waiting", metadata={"shop": shop})
    return [
        {
            "customer": chat.id.removeprefix(f"{shop}:"),
            "id": asked.id,
            "tool": asked.tool,
            "arguments": asked.arguments,
        }
        for chat in chats
        if chat.questions
        for asked in await (await chat_of(chat.id)).pending()
    ]


@app.post("/{shop}/approvals/{name}/{id}")
async def decide(
    customer: Customer, id: str, allow: Annotated[bool, Body(embed=True)]
) -> dict[str, str]:
    chat = await chat_of(customer)
    await chat.answer(id, allow)
    return {"reply": (await chat.result()).output}


@app.get("/{shop}/usage")
async def usage(shop: Shop) -> dict[str, Any]:
    spent = await world.account(shop).usage()
    return {"calls": spent.calls, "dollars": spent.cost_usd, "budget": BUDGETS[shop]}


@app.get("/health")
async def health() -> Response:
    ok = (await world.health()).ok
    return JSONResponse({"ok": ok, "worker": os.getpid()}, 200 if ok else 503)
