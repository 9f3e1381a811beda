"""What five jobs cost on Tickwork and on Pydantic AI Harness, with a model that needs things again.

    python benchmarks/bills [--peer PYTHON] [--seed N]... [--json] [JOB ...]

PYTHON is the interpreter of an environment that has the peer:

    pip install 'pydantic-ai-harness[codemode]==0.81.0' 'pydantic-ai-slim[openai]'

The model is a script, and the server is the tests' own, which simulates a prompt cache. A bill is
in uncached input tokens, at the prices in workload.py. No figure depends on the machine.
"""

import argparse
import json
import random
import re
import subprocess
import sys
from pathlib import Path
from statistics import mean
from typing import NamedTuple

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from model import SCRIPTS  # noqa: E402
from workload import JOBS, PRICES, filler  # noqa: E402

from support.model_server import Answer, ModelServer, Seen  # noqa: E402

PEER = "Pydantic AI Harness"
MOST_CALLS = 2000
ASKS_FOR_SUMMARY = re.compile(r"\bsummar(y|ise|ize)\b", re.IGNORECASE)


class Runtime(NamedTuple):
    python: str
    program: str
    api: str = "openai-chat"


class Bill(NamedTuple):
    tokens: int
    calls: int


class Auditor:
    """The server's policy, which follows a job's script and writes any summary that is wanted."""

    def __init__(self, job: str, seed: int) -> None:
        self._start = lambda request: SCRIPTS[job](request, random.Random(seed))
        self._script = None
        self.calls = 0
        self.output_tokens = 0
        self.finished = False

    def __call__(self, request: Seen) -> Answer:
        self.calls += 1
        assert self.calls < MOST_CALLS, "the job makes no progress"
        answer = self._answer(request)
        answer.think = False  # Every runtime then carries the same replies.
        self.output_tokens += answer.tokens
        return answer

    def _answer(self, request: Seen) -> Answer:
        last = request.items[-1]
        if not request.of("tool") or (last.kind == "user" and ASKS_FOR_SUMMARY.search(last.text)):
            return Answer(filler("summary", 450))
        try:
            if self._script:
                return self._script.send(request)
            self._script = self._start(request)
            return next(self._script)
        except StopIteration:
            self.finished = True
            return Answer("The audit is finished.")


def measure(runtime: Runtime, job: str, seed: int) -> Bill:
    auditor = Auditor(job, seed)
    with ModelServer(auditor, JOBS[job].window) as server:
        url = server.provider(runtime.api)["base_url"]
        command = [runtime.python, HERE / runtime.program, job, url, runtime.api]
        # The environment is empty, so that no runtime finds a key, a proxy or a tracing endpoint.
        done = subprocess.run(command, env={}, capture_output=True, text=True)
    if done.returncode or not auditor.finished:
        raise SystemExit(f"{runtime.program} did not finish {job}:\n{done.stderr[-2000:]}")
    read = sum(request.cache_read for request in server.seen)
    written = sum(request.cache_write for request in server.seen)
    uncached = sum(request.tokens for request in server.seen) - read - written
    tokens = (
        uncached * PRICES["input"]
        + read * PRICES["cache_read"]
        + written * PRICES["cache_write"]
        + auditor.output_tokens * PRICES["output"]
    )
    return Bill(round(tokens), auditor.calls)


def row(job: str, bills: dict[str, list[Bill]]) -> str:
    """Return a job's line of the table, with the mean over the seeds and the range of ratios."""
    cells = [f"`{job}`"]
    for seeds in bills.values():
        tokens = mean(bill.tokens for bill in seeds)
        calls = mean(bill.calls for bill in seeds)
        cells.append(f"{tokens:,.0f} ({calls:.0f})")
    if PEER in bills:
        pairs = zip(bills["Tickwork"], bills[PEER], strict=True)
        ratios = sorted(ours.tokens / theirs.tokens for ours, theirs in pairs)
        cells.append(" to ".join(dict.fromkeys(f"{one:.2f}" for one in (ratios[0], ratios[-1]))))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--peer", metavar="PYTHON", help="measure the peer with this interpreter")
    parser.add_argument("--seed", type=int, action="append", help="1 by default; may be repeated")
    parser.add_argument("--api", choices=("openai-chat", "anthropic"), default="openai-chat")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    for job in set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {job!r}; choose from {', '.join(JOBS)}")
    runtimes = {"Tickwork": Runtime(sys.executable, "on_tickwork.py", options.api)}
    if options.peer:
        if options.api != "openai-chat":
            parser.error("the peer is measured only with --api openai-chat")
        runtimes[PEER] = Runtime(str(Path(options.peer).absolute()), "on_pydantic_ai.py")
    table = {
        job: {
            name: [measure(runtime, job, seed) for seed in options.seed or [1]]
            for name, runtime in runtimes.items()
        }
        for job in options.jobs or JOBS
    }
    if options.json:
        print(json.dumps(table))
        return
    headings = [*runtimes, "ratio"] if options.peer else list(runtimes)
    print(f"| job | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    for job, bills in table.items():
        print(row(job, bills))


if __name__ == "__main__":
    main()
