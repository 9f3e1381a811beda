"""The scripted model of each job. It yields its replies, and is sent each request that follows."""

import random
from collections.abc import Generator, Iterable

import workload

from support.model_server import Answer, Seen, call

Script = Generator[Answer, Seen, None]

PROGRAM = """\
owed = 0
for customer in await list_customers():
    for order in await list_orders(customer=customer):
        if order["status"] == "late":
            owed += order["cents"]
owed"""


def _work_through(request: Seen, steps: Iterable[Iterable[int]]) -> Script:
    """For each step, fetch whichever of its pages are not in the prompt, and record a finding."""
    for number, pages in enumerate(steps):
        while True:
            prompt = request.text
            absent = [page for page in pages if workload.mark(page) not in prompt]
            if not absent:
                break
            request = yield Answer(calls=[("read_page", {"number": page}) for page in absent])
        request = yield call("record_finding", text=f"Step {number}. {workload.filler(number, 50)}")


def scan(request: Seen, dice: random.Random) -> Script:
    """Read 300 pages, and need each only once."""
    for page in range(300):
        request = yield call("read_page", number=page)
        assert workload.mark(page) in request.results[-1]


def revisit(request: Seen, dice: random.Random) -> Script:
    """Take 240 steps, each with one of six central pages and one of six that slowly move on."""
    steps = []
    for step in range(240):
        first = 6 + step // 2
        steps.append((dice.randrange(6), dice.randrange(first, first + 6)))
    yield from _work_through(request, steps)


def wide(request: Seen, dice: random.Random) -> Script:
    """Take 80 steps, each of which compares eight of the same forty pages."""
    yield from _work_through(request, [dice.sample(range(40), 8) for _ in range(80)])


def join(request: Seen, dice: random.Random) -> Script:
    """Total the late orders among 1,800, with one script."""
    request = yield call("run_code", code=PROGRAM)
    orders = (order for one in workload.list_customers() for order in workload.list_orders(one))
    owed = sum(order["cents"] for order in orders if order["status"] == "late")
    assert str(owed) in request.results[-1], request.results[-1]


def catalog(request: Seen, dice: random.Random) -> Script:
    """Search for four of 300 tools in turn, and call each of them eight times."""
    for number in dice.sample(range(workload.REPORTS), 4):
        name = workload.report_name(number)
        search = next(text for text in request.of("tool") if "search_tools" in text)
        words = workload.topic(number)
        arguments = {"queries": [words]} if '"queries"' in search else {"query": words}
        request = yield call("search_tools", **arguments)
        assert name in request.results[-1], request.results[-1]
        for account in range(8):
            request = yield call(name, account=f"{number}-{account}")
            assert workload.filler(f"{number}-{account}", 300) in request.results[-1]


SCRIPTS = {script.__name__: script for script in (scan, revisit, wide, join, catalog)}
