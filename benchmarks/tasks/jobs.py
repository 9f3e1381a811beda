"""Small jobs whose results code can check. Each case draws its own data from a seed."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tickwork import Blueprint, ToolContext
from tickwork.runtime.evals.cases import Case
from tickwork.runtime.evals.judging import Check, Trial
from tickwork.runtime.tools.modules import load_module

BLUEPRINTS = Path(__file__).with_name("blueprints")
CITIES = ["Oslo", "Lima", "Cairo", "Perth", "Quito", "Hanoi", "Turin", "Accra"]
GOODS = ["lamps", "chairs", "kettles", "rugs", "clocks", "mirrors", "baskets", "ladders"]

# A row has the `task`, what is `expected`, and the facts that the tools answer from.
Row = dict[str, Any]


@dataclass(frozen=True)
class Job:
    draw: Callable[[random.Random, Path], Row]  # This may also put files in the folder.
    check: Check | None = None  # Without one, the output must contain `expected`.
    output_type: type | None = None
    window: int | None = None
    bundled: str | None = None  # This stands in for a blueprint of the job's own.

    @property
    def name(self) -> str:
        return self.draw.__name__

    def blueprint(self) -> Blueprint:
        return Blueprint.load(self.bundled or BLUEPRINTS / f"{self.name}.toml")

    def case(self, seed: int, scratch: Path) -> Case:
        id = f"{self.name}-{seed}"
        folder = scratch / id
        folder.mkdir()
        row = self.draw(random.Random(f"{self.name} {seed}"), folder)
        expected = row.pop("expected", None)
        return Case(id, row, expected, folder)


def _calls(trial: Trial) -> list[Any]:
    """Return the calls that the tools have noted."""
    path = trial.workdir / "calls.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def _filler(rng: random.Random, sentences: int) -> str:
    return " ".join(
        f"The depot in {rng.choice(CITIES)} sent {rng.choice(GOODS)} to {rng.choice(CITIES)}."
        for _ in range(sentences)
    )


def has_number(trial: Trial) -> bool:
    return str(trial.expected) in trial.output.replace(",", "")


def triage(rng: random.Random, folder: Path) -> Row:
    """The demo, on logs that it has not seen. The top error leads in neither file alone."""
    errors = ["disk quota exceeded", "upstream refused the connection", "certificate has expired"]
    top, *others = rng.sample(errors, 3)
    counts = [rng.randint(11, 19) for _ in others]
    for name, count, other in zip(("web.log", "jobs.log"), counts, others, strict=True):
        lines = [f"ERROR {top}"] * count + [f"ERROR {other}"] * (count + 2) + ["INFO served"] * 40
        rng.shuffle(lines)
        stamped = (f"2026-03-01 10:{n // 60:02}:{n % 60:02} {one}\n" for n, one in enumerate(lines))
        (folder / name).write_text("".join(stamped))
    task = "Which error is the most frequent over web.log and jobs.log together, and how frequent?"
    return {"task": task, "expected": [top, str(sum(counts))]}


def on_one_line(trial: Trial) -> bool:
    return any(all(part in line for part in trial.expected) for line in trial.output.splitlines())


class Invoice(BaseModel):
    number: str
    due: date
    total: float
    paid: bool


def extract(rng: random.Random, folder: Path) -> Row:
    due = date(2026, rng.randint(1, 12), rng.randint(13, 28))
    total = rng.randint(1000, 99999) / 100
    invoice = Invoice(number=f"K-{rng.randint(100, 999)}", due=due, total=total, paid=False)
    task = (
        f"We have not yet received payment for invoice {invoice.number} ({rng.randint(2, 9)} "
        f"{rng.choice(GOODS)}). The total of ${total:.2f} is due on {due:%d %B %Y}."
    )
    return {"task": task, "expected": invoice}


def lookup(rng: random.Random, folder: Path) -> Row:
    """The second call needs the result of the first."""
    order = rng.randint(1000, 9999)
    parcel = f"P{rng.randint(10000, 99999)}"
    city = rng.choice(CITIES)
    task = f"Which city is my order {order} in now?"
    return {"task": task, "expected": city, "order": order, "parcel": parcel, "city": city}


def book(rng: random.Random, folder: Path) -> Row:
    """One effect, with typed arguments, made exactly once."""
    city = rng.choice(CITIES)
    hours = rng.randint(2, 9)
    goods = sorted(rng.sample(GOODS, 2))
    task = f"Book a van in {city} for {hours} hours, to carry {' and '.join(goods)}."
    return {"task": task, "expected": [city, hours, goods]}


def retry(rng: random.Random, folder: Path) -> Row:
    """The first call fails, and its error says how to make the next."""
    item = rng.choice(GOODS)
    code = f"S{rng.randint(100, 999)}"
    stock = rng.randint(1000, 9999)
    task = f"How many {item} are in stock?"
    return {"task": task, "expected": stock, "code": code, "stock": stock}


def fix(rng: random.Random, folder: Path) -> Row:
    """A one-line fix. The test runs the code that the model wrote, with no sandbox."""
    name, right, wrong = rng.choice(
        [("add", "+", "-"), ("multiply", "*", "+"), ("subtract", "-", "+")]
    )
    (folder / "calc.py").write_text(f"def {name}(a, b):\n    return a {wrong} b\n")
    checks = [f"assert {name}({a}, {b}) == {a} {right} {b}" for a, b in ((7, 3), (2, 9))]
    task = f"{name} in calc.py gives wrong results. Read the file, fix it, and run the test."
    return {"task": task, "test": "\n".join([f"from calc import {name}", *checks])}


def passes_test(trial: Trial) -> bool:
    context = ToolContext(metadata=trial.columns, workdir=trial.workdir)
    return load_module(BLUEPRINTS / "tools.py").run_test(context) == "Passed."


def transfer(rng: random.Random, folder: Path) -> Row:
    """A first stage chooses the specialist, who alone has the right tool."""
    account = rng.randint(100, 999)
    balance = rng.randint(100, 999)
    version = f"4.{rng.randint(11, 99)}"
    question, answer = rng.choice(
        [("How much do I owe?", str(balance)), ("Which firmware does my router have?", version)]
    )
    task = f"My account is {account}. {question}"
    return {"task": task, "expected": answer, "balance": balance, "version": version}


def recall(rng: random.Random, folder: Path) -> Row:
    """A fact from the first page, asked for only after two windows of reading."""
    code = rng.randint(10000, 99999)
    pages = [f"{_filler(rng, 45)}\nPage {n} of 8. Call next_page to go on." for n in range(1, 8)]
    pages[0] = f"The code of the vault is {code}. {pages[0]}"
    pages.append(f"{_filler(rng, 45)}\nThe end. The question: what is the code of the vault?")
    task = "Read the report to its end, and answer the question on its last page."
    return {"task": task, "expected": code, "pages": pages}


def read_to_the_end(trial: Trial) -> bool:
    return len(_calls(trial)) >= len(trial.columns["pages"]) and has_number(trial)


def script(rng: random.Random, folder: Path) -> Row:
    """A sum over 40 calls, which a script can make without showing the model their results."""
    depots = {
        f"D{number}": [{"goods": rng.choice(GOODS), "kg": rng.randint(10, 999)} for _ in range(12)]
        for number in rng.sample(range(100, 1000), 40)
    }
    goods = rng.choice(GOODS)
    total = sum(one["kg"] for some in depots.values() for one in some if one["goods"] == goods)
    task = f"How many kg of {goods} have all the depots shipped together?"
    return {"task": task, "expected": total, "depots": depots}


def reread(rng: random.Random, folder: Path) -> Row:
    """A detail of an early file, asked for after that file has left the window."""
    names = [f"{number}.txt" for number in rng.sample(range(1000, 10000), 12)]
    seals = {name: [rng.randint(10000, 99999) for _ in CITIES] for name in names}
    asked = rng.choice(names[1:4])
    city = rng.choice(CITIES)
    endings = [f"The next file is {name}." for name in names[1:]]
    endings.append(f"The end. The question: which seal does {asked} give for {city}?")
    for name, ending in zip(names, endings, strict=True):
        lines = [
            f"{_filler(rng, 5)} The seal for {place} is {seal}."
            for place, seal in zip(CITIES, seals[name], strict=True)
        ]
        (folder / name).write_text("\n".join([*lines, ending]))
    task = f"Read {names[0]}. Each file names the next. Answer the question in the last one."
    return {"task": task, "expected": seals[asked][CITIES.index(city)]}


JOBS = {
    job.name: job
    for job in (
        Job(triage, on_one_line, bundled="log-triage"),
        Job(extract, lambda trial: trial.data == trial.expected, Invoice),
        Job(lookup),
        Job(book, lambda trial: _calls(trial) == [trial.expected]),
        Job(retry, has_number),
        Job(fix, passes_test),
        Job(transfer),
        Job(recall, read_to_the_end, window=2048),
        Job(script, has_number),
        Job(reread, has_number, window=4096),
    )
}
