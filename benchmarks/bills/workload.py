"""The five jobs' data and tools, which are the same for every runtime."""

import random
from collections.abc import Callable
from typing import NamedTuple, TypedDict

# As OpenAI does, the server takes a system message after the first turn from a "gpt-" model.
MODEL = "gpt-auditor"
TASK = "Audit the records."
# These are relative to the price of input, as they are for Tickwork's default models.
PRICES = {"input": 1, "output": 5, "cache_read": 0.05, "cache_write": 1.25}
WORDS = ("ledger", "refund", "parcel", "depot", "credit", "batch", "account", "tariff", "audit")
CUSTOMERS = 150
ORDERS_EACH = 12
REPORTS = 300


class Size(NamedTuple):
    """A job's context window and the size of its pages, both in tokens."""

    window: int
    page: int = 0


JOBS = {
    "scan": Size(200_000, page=2000),
    "revisit": Size(200_000, page=3000),
    "wide": Size(1_000_000, page=3000),
    "join": Size(200_000),
    "catalog": Size(200_000),
}


class Order(TypedDict):
    id: str
    cents: int
    status: str
    memo: str


def filler(seed: object, tokens: int) -> str:
    """Return words that the mock server counts as this many tokens."""
    return " ".join(random.Random(str(seed)).choices(WORDS, k=tokens))[: tokens * 4]


def mark(page: int) -> str:
    """Return the words in the middle of a page, which no preview of its ends would show."""
    return f"<page {page}>"


def list_customers() -> list[int]:
    """List the ids of all customers."""
    return list(range(CUSTOMERS))


def list_orders(customer: int) -> list[Order]:
    """List the orders of one customer."""
    dice = random.Random(customer)
    return [
        Order(
            id=f"{customer}/{number}",
            cents=dice.randrange(100_000),
            status=dice.choice(("paid", "late")),
            memo=filler((customer, number), 20),
        )
        for number in range(ORDERS_EACH)
    ]


def record_finding(text: str) -> str:
    """Record one finding."""
    return f"Recorded: {text[:15]}"


def report_name(number: int) -> str:
    return f"report_{number:03}"


def topic(number: int) -> str:
    return f"subject{number:03}"


def _report_tool(number: int) -> Callable[..., str]:
    def report(account: str, since: str = "", limit: int = 20, detailed: bool = False) -> str:
        return filler(account, 300)

    report.__name__ = report_name(number)
    report.__doc__ = f"Fetch the report on {topic(number)}. {filler(number, 70)}"
    return report


def tools_for(job: str) -> list[Callable[..., object]]:
    def read_page(number: int) -> str:
        """Read one page of the records."""
        half = filler(number, JOBS[job].page // 2)
        return f"{half} {mark(number)} {half}"

    if job == "join":
        return [list_customers, list_orders]
    if job == "catalog":
        return [_report_tool(number) for number in range(REPORTS)]
    return [read_page, record_finding]
