"""The jobs' tools. A case's facts are its run's metadata, and what a tool did is in the workdir."""

import json
import subprocess
import sys

from tickwork import ToolContext, ToolError, tool


def _log(ctx: ToolContext, entry: object) -> int:
    """Note a call for the job's check, and return how many there have been."""
    path = ctx.workdir / "calls.jsonl"
    with path.open("a") as file:
        print(json.dumps(entry), file=file)
    return len(path.read_text().splitlines())


@tool(read_only=True)
def get_order(ctx: ToolContext, order_id: int) -> dict[str, str]:
    """Get an order, with the id of its parcel."""
    if order_id != ctx.metadata["order"]:
        raise ToolError("There is no such order.")
    return {"status": "shipped", "parcel_id": ctx.metadata["parcel"]}


@tool(read_only=True)
def track_parcel(ctx: ToolContext, parcel_id: str) -> dict[str, str]:
    """Get the city that a parcel is in."""
    if parcel_id != ctx.metadata["parcel"]:
        raise ToolError("There is no such parcel.")
    return {"city": ctx.metadata["city"]}


@tool
def book_van(ctx: ToolContext, city: str, hours: int, goods: list[str]) -> str:
    """Book a van to carry some goods."""
    _log(ctx, [city, hours, sorted(one.lower() for one in goods)])
    return "Booked."


@tool(read_only=True)
def get_stock(ctx: ToolContext, item: str) -> int:
    """Get the number of an item in stock."""
    code = ctx.metadata["code"]
    if item != code:
        raise ToolError(f"That item is now listed as {code}. Ask for it by that name.")
    return ctx.metadata["stock"]


@tool(read_only=True)
def run_test(ctx: ToolContext) -> str:
    """Run the test of calc.py."""
    test = ctx.metadata["test"]
    command = [sys.executable, "-B", "-c", test]
    done = subprocess.run(command, cwd=ctx.workdir, capture_output=True, text=True, timeout=20)
    return f"Failed:\n{test}\n{done.stderr.splitlines()[-1]}" if done.returncode else "Passed."


@tool(read_only=True)
def get_balance(ctx: ToolContext, account: int) -> str:
    """Get what an account owes."""
    return f"${ctx.metadata['balance']}"


@tool(read_only=True)
def get_firmware(ctx: ToolContext, account: int) -> str:
    """Get the firmware version of an account's router."""
    return ctx.metadata["version"]


@tool
def next_page(ctx: ToolContext) -> str:
    """Read the next page of the report."""
    pages = ctx.metadata["pages"]
    return pages[min(_log(ctx, "page"), len(pages)) - 1]


@tool(read_only=True)
def list_depots(ctx: ToolContext) -> list[str]:
    """List the ids of all depots."""
    return list(ctx.metadata["depots"])


@tool(read_only=True)
def get_shipments(ctx: ToolContext, depot: str) -> list[dict[str, str | int]]:
    """List a depot's shipments, each with its `goods` and its weight in `kg`."""
    if depot not in ctx.metadata["depots"]:
        raise ToolError("There is no such depot.")
    return ctx.metadata["depots"][depot]
