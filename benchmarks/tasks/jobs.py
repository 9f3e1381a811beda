"""Small jobs whose results code can check. Each trial draws its own data from a seed."""

import random
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tickwork import ToolError, tool
from tickwork.runtime.tools.base import Tool

CITIES = ["Oslo", "Lima", "Cairo", "Perth", "Quito", "Hanoi", "Turin", "Accra"]
GOODS = ["lamps", "chairs", "kettles", "rugs", "clocks", "mirrors", "baskets", "ladders"]


@dataclass
class Desk:
    """One agent's instructions and tools. `tools` may name Tickwork's built-in ones."""

    instructions: str
    tools: list[Tool | str] = field(default_factory=list)
    hint: str = ""  # when a router should choose it


@dataclass
class Job:
    task: str
    desks: dict[str, Desk]  # of several, the first hands the task to one of the others
    check: Callable[[Any], bool]  # of the text, or of the `output_type`
    output_type: type | None = None
    window: int | None = None
    bundled: str | None = None  # Tickwork runs this blueprint in place of the desks


def triage(rng: random.Random, folder: Path) -> Job:
    """The demo, on logs that it has not seen. The top error leads in neither file alone."""
    errors = ["disk quota exceeded", "upstream refused the connection", "certificate has expired"]
    top, *others = rng.sample(errors, 3)
    counts = [rng.randint(11, 19) for _ in others]
    for name, count, other in zip(("web.log", "jobs.log"), counts, others, strict=True):
        lines = [f"ERROR {top}"] * count + [f"ERROR {other}"] * (count + 2) + ["INFO served"] * 40
        rng.shuffle(lines)
        stamped = (f"2026-03-01 10:{n // 60:02}:{n % 60:02} {one}\n" for n, one in enumerate(lines))
        (folder / name).write_text("".join(stamped))
    return Job(
        "Which error is the most frequent over web.log and jobs.log together, and how frequent?",
        {"work": Desk("Count the messages of each log file, then answer.", ["count_messages"])},
        lambda text: any(top in line and str(sum(counts)) in line for line in text.splitlines()),
        bundled="log-triage",
    )


class Invoice(BaseModel):
    number: str
    due: date
    total: float
    paid: bool


def extract(rng: random.Random, folder: Path) -> Job:
    due = date(2026, rng.randint(1, 12), rng.randint(13, 28))
    total = rng.randint(1000, 99999) / 100
    invoice = Invoice(number=f"K-{rng.randint(100, 999)}", due=due, total=total, paid=False)
    return Job(
        f"We have not yet received payment for invoice {invoice.number} ({rng.randint(2, 9)} "
        f"{rng.choice(GOODS)}). The total of ${total:.2f} is due on {due:%d %B %Y}.",
        {"work": Desk("Extract the invoice's data from the user's text.")},
        invoice.__eq__,
        Invoice,
    )


def lookup(rng: random.Random, folder: Path) -> Job:
    """The second call needs the result of the first."""
    order = rng.randint(1000, 9999)
    parcel = f"P{rng.randint(10000, 99999)}"
    city = rng.choice(CITIES)

    @tool(read_only=True)
    def get_order(order_id: int) -> dict[str, str]:
        """Get an order, with the id of its parcel."""
        if order_id != order:
            raise ToolError("There is no such order.")
        return {"status": "shipped", "parcel_id": parcel}

    @tool(read_only=True)
    def track_parcel(parcel_id: str) -> dict[str, str]:
        """Get the city that a parcel is in."""
        if parcel_id != parcel:
            raise ToolError("There is no such parcel.")
        return {"city": city}

    desk = Desk("Answer the customer, using the tools.", [get_order, track_parcel])
    return Job(f"Which city is my order {order} in now?", {"work": desk}, lambda text: city in text)


def book(rng: random.Random, folder: Path) -> Job:
    """One effect, with typed arguments, made exactly once."""
    wanted = (rng.choice(CITIES), rng.randint(2, 9), sorted(rng.sample(GOODS, 2)))
    made = []

    @tool
    def book_van(city: str, hours: int, goods: list[str]) -> str:
        """Book a van to carry some goods."""
        made.append((city, hours, sorted(one.lower() for one in goods)))
        return "Booked."

    city, hours, goods = wanted
    return Job(
        f"Book a van in {city} for {hours} hours, to carry {' and '.join(goods)}.",
        {"work": Desk("Do what the user asks, using the tools.", [book_van])},
        lambda _: made == [wanted],
    )


def retry(rng: random.Random, folder: Path) -> Job:
    """The first call fails, and its error says how to make the next."""
    item = rng.choice(GOODS)
    code = f"S{rng.randint(100, 999)}"
    stock = rng.randint(1000, 9999)

    @tool(read_only=True)
    def get_stock(item: str) -> int:
        """Get the number of an item in stock."""
        if item != code:
            raise ToolError(f"That item is now listed as {code}. Ask for it by that name.")
        return stock

    return Job(
        f"How many {item} are in stock?",
        {"work": Desk("Answer the user, using the tools.", [get_stock])},
        lambda text: str(stock) in text.replace(",", ""),
    )


def fix(rng: random.Random, folder: Path) -> Job:
    """A one-line fix. The test runs the code that the model wrote, with no sandbox."""
    name, right, wrong = rng.choice(
        [("add", "+", "-"), ("multiply", "*", "+"), ("subtract", "-", "+")]
    )
    (folder / "calc.py").write_text(f"def {name}(a, b):\n    return a {wrong} b\n")
    checks = [f"assert {name}({a}, {b}) == {a} {right} {b}" for a, b in ((7, 3), (2, 9))]
    test = "\n".join([f"from calc import {name}", *checks])

    @tool(read_only=True)
    def run_test() -> str:
        """Run the test of calc.py."""
        command = [sys.executable, "-B", "-c", test]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=20)
        return f"Failed:\n{test}\n{done.stderr.splitlines()[-1]}" if done.returncode else "Passed."

    desk = Desk("You fix code, using the tools.", ["read_file", "edit_file", run_test])
    task = f"{name} in calc.py gives wrong results. Read the file, fix it, and run the test."
    return Job(task, {"work": desk}, lambda _: run_test() == "Passed.")


def transfer(rng: random.Random, folder: Path) -> Job:
    """A first stage chooses the specialist, who alone has the right tool."""
    account = rng.randint(100, 999)
    balance = rng.randint(100, 999)
    version = f"4.{rng.randint(11, 99)}"

    @tool(read_only=True)
    def get_balance(account: int) -> str:
        """Get what an account owes."""
        return f"${balance}"

    @tool(read_only=True)
    def get_firmware(account: int) -> str:
        """Get the firmware version of an account's router."""
        return version

    question, answer = rng.choice(
        [("How much do I owe?", str(balance)), ("Which firmware does my router have?", version)]
    )
    answering = "Answer the customer, using the tools."
    desks = {
        "front": Desk("Say in a few words what the customer's question is about."),
        "billing": Desk(answering, [get_balance], "payments and what is owed"),
        "devices": Desk(answering, [get_firmware], "routers and other equipment"),
    }
    return Job(f"My account is {account}. {question}", desks, lambda text: answer in text)


def recall(rng: random.Random, folder: Path) -> Job:
    """A fact from the first page, asked for only after two windows of reading."""
    window = 2048
    code = rng.randint(10000, 99999)
    read = []

    def filler() -> str:
        return " ".join(
            f"The depot in {rng.choice(CITIES)} sent {rng.choice(GOODS)} to {rng.choice(CITIES)}."
            for _ in range(45)
        )

    pages = [f"{filler()}\nPage {n} of 8. Call next_page to go on." for n in range(1, 8)]
    pages[0] = f"The code of the vault is {code}. {pages[0]}"
    pages.append(f"{filler()}\nThe end. The question: what is the code of the vault?")

    @tool
    def next_page() -> str:
        """Read the next page of the report."""
        read.append(True)
        return pages[min(len(read), len(pages)) - 1]

    return Job(
        "Read the report to its end, and answer the question on its last page.",
        {"work": Desk("Do what the user asks, using the tools.", [next_page])},
        lambda text: len(read) >= len(pages) and str(code) in text,
        window=window,
    )


JOBS = {job.__name__: job for job in (triage, extract, lookup, book, retry, fix, transfer, recall)}
