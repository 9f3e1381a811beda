"""Small refunds go through. A manager approves a large one, and may lower it.

python examples/approve_refunds.py "Refund 250 euros on order A1"
"""

import argparse
from typing import Any

from tickwork import Blueprint, SyncWorld, tool

LIMIT = 100


@tool
def refund(order: str, amount: float) -> str:
    """Refund this many euros on an order."""
    return f"Refunded {amount:.2f} on {order}."


def above_the_limit(ctx: Any) -> dict[str, str] | None:
    if ctx.tool == "refund" and ctx.arguments["amount"] > LIMIT:
        return {"action": "ask", "reason": f"It is over {LIMIT} euros."}
    return None


DESK = Blueprint(
    agent={"name": "refunds"},
    stages={"work": {"available_tools": [refund], "hooks": {"on_tool_call": above_the_limit}}},
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("request")
    parser.add_argument("--config", help="a config.toml; without one, a provider's key is enough")
    parser.add_argument("--manager", default="manager", help="who approves")
    given = parser.parse_args()
    with SyncWorld(given.config) as world:
        run = world.spawn(DESK, given.request)
        while (result := run.result()).questions:
            question = result.questions[0]
            asked = question.arguments or {}
            amount = float(input(f"{question.prompt} {asked}\nThe amount to refund, or 0: "))
            if amount > 0:
                changed = None if amount == asked["amount"] else {**asked, "amount": amount}
                run.answer(question.id, "yes", arguments=changed, by=given.manager)
            else:
                run.answer(question.id, "no", by=given.manager)
    print(result.error or result.output)
