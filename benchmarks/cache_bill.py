"""What stages and regions pay for their input, beside a plain loop that makes the same calls.

    python benchmarks/cache_bill.py [--quick] [--json] [RUN ...]

staged   the bundled `coder` plans, changes, checks, mends and checks again
regions  120 pages of 1,500 tokens go to a 30% region of a window of 100,000, and 24 notes are kept

The model is a script, and the server is the tests' own, which counts four bytes as a token. A bill
is in uncached input tokens. A token that is read from the cache costs 0.05, and one that is written
to it costs 1.25. No figure depends on the machine.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from tickwork import Blueprint, run_sync, tool

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.model_server import READ_PRICE, WRITE_PRICE, Answer, ModelServer, Seen, call

APIS = {"anthropic": "Anthropic", "openai-chat": "OpenAI"}
REPLY = 2048
PRICES = {"input": 1, "output": 5, "cache_read": READ_PRICE, "cache_write": WRITE_PRICE}
WORDS = ("lease", "queue", "shard", "retry", "index", "socket", "batch", "commit", "cache")
TASK = "Audit the pages."
RULES = "Read every page and keep notes."
SUMMARISE = "Summarise the conversation so far. Reply with the summary alone."
READER = """
[agent]
name = "reader"
[context]
{context}
[context.regions]
notes = {{ kind = "pinned", budget = "5%" }}
sources = {{ kind = "temporary", budget = "{share}" }}
[stages.read]
system_prompt = "{rules}"
available_tools = ["read_page", "context_append"]
max_iterations = 1000
tool_routing.overrides.read_page = "sources"
"""


def filler(seed: object, tokens: int) -> str:
    return " ".join(random.Random(str(seed)).choices(WORDS, k=tokens))[: tokens * 4]


def page(number: int, tokens: int) -> str:
    return f"PAGE {number}. {filler(number, tokens)}"


@dataclass
class Scenario:
    window: int
    script: Callable[[], Iterator[Answer | str]]  # the same answers, whatever the model is shown
    ways: dict[str, Callable[[ModelServer, str], None]]  # of running it in Tickwork
    summarise_at: dict[str, float] = field(default_factory=lambda: {"plain loop": 1.0})


def run(server: ModelServer, api: str, blueprint: Blueprint | str, **options) -> None:
    config = {"providers": {"lab": server.provider(api, max_output_tokens=REPLY, prices=PRICES)}}
    result = run_sync(blueprint, TASK, model="lab/reader", config=config, **options)
    if result.status != "complete":
        raise SystemExit(f"the run is {result.status}: {result.error or result.reason}")


def reading(tokens: int, context: str = "", *, share: str):
    """The pages go to a region that has this share of the window."""

    @tool(read_only=True)
    def read_page(number: int) -> str:
        """Read one page."""
        return page(number, tokens)

    text = READER.format(context=context, share=share, rules=RULES)
    return lambda server, api: run(server, api, Blueprint.from_toml(text), tools=[read_page])


def staged(quick: bool) -> Scenario:
    tokens = 1500 if quick else 3000

    def script():
        reads = (call("read_file", path=f"page{number}.txt") for number in range(22))
        yield from (next(reads) for _ in range(12))
        yield "1. Add the new files. 2. Read them back."
        for lap, verdict in enumerate(("A file is missing.\nNext: implement", "All is well.")):
            for step in range(4):
                yield next(reads)
                yield call("write_file", path=f"new{lap}{step}.txt", content=filler(step, 100))
            yield f"I added four files in round {lap}."
            yield next(reads)
            yield verdict

    def coder(server: ModelServer, api: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for number in range(22):
                Path(folder, f"page{number}.txt").write_text(page(number, tokens))
            run(server, api, "coder", workdir=folder, unattended=True, allow=["write_file"])

    return Scenario(200_000, script, {"Tickwork": coder})


def regions(quick: bool) -> Scenario:
    def script():
        for number in range(50 if quick else 120):
            yield call("read_page", number=number)
            if number % 5 == 4:
                yield call("context_append", region="notes", content=f"NOTE {number} holds.")
        yield "Done."

    ways = {
        "Tickwork": reading(1500, share="30%"),
        'Tickwork, `assembly = "snapshot"`': reading(1500, 'assembly = "snapshot"', share="30%"),
    }
    loops = {"plain loop, summarised when full": 1.0}
    if not quick:
        ways["Tickwork, a 20% region"] = reading(1500, share="20%")
        loops["plain loop, summarised at 75%"] = 0.75
    return Scenario(100_000, script, ways, loops)


@contextmanager
def serve(scenario: Scenario) -> Iterator[ModelServer]:
    answers = scenario.script()

    def policy(seen: Seen) -> Answer:
        asked = "the summary alone" in seen.items[-1].text
        answer = filler(0, 600) if asked else next(answers)
        answer = Answer(answer) if isinstance(answer, str) else answer
        answer.think = False  # so that both kinds of run carry the same replies
        return answer

    with ModelServer(policy, scenario.window) as server:
        yield server
    left = len(list(answers))
    if left:
        raise SystemExit(f"the run ended with {left} of its scripted answers unused")


def plain_loop(server: ModelServer, api: str, seen: list[Seen], full: float) -> None:
    """The usual loop at its best, given the results that Tickwork's run `seen` had.

    It has that run's first system prompt and all of its tools. A reply that calls no tool is
    followed by "Go on." Even its request for a summary is read from the cache.
    """
    results: dict[str, str] = {}
    for item in (item for one in seen for item in one.items if item.kind == "result"):
        results.setdefault(item.id, item.text)
    outputs = iter(results.values())
    tools = {t.get("function", t)["name"]: t for one in seen for t in one.body["tools"]}
    tools.pop("recall")
    anthropic = api == "anthropic"
    body = {"model": "reader", "max_tokens": REPLY, "tools": list(tools.values())}

    def user(text: str) -> dict:
        return {"role": "user", "content": [{"type": "text", "text": text}]}

    def ask(messages: list[dict]) -> tuple[dict, dict | None]:
        """The model's turn, and its call."""
        if not anthropic:
            messages = [{"role": "system", "content": seen[0].system}, *messages]
            response = client.post("/v1/chat/completions", json=body | {"messages": messages})
            turn = response.raise_for_status().json()["choices"][0]["message"]
            return turn, (turn.get("tool_calls") or [None])[0]
        marked = messages[-1]["content"][0] | {"cache_control": {"type": "ephemeral"}}
        messages = [*messages[:-1], {"role": "user", "content": [marked]}]
        request = body | {"system": seen[0].system, "messages": messages}
        blocks = client.post("/v1/messages", json=request).raise_for_status().json()["content"]
        use = blocks[-1] if blocks[-1]["type"] == "tool_use" else None
        return {"role": "assistant", "content": blocks}, use

    def result(id: str, text: str) -> dict:
        block = {"type": "tool_result", "tool_use_id": id, "content": text}
        chat = {"role": "tool", "tool_call_id": id, "content": text}
        return {"role": "user", "content": [block]} if anthropic else chat

    messages = [user(TASK)]
    headers = {"anthropic-version": "2023-06-01"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as client:
        for _ in range(sum("the summary alone" not in one.items[-1].text for one in seen)):
            turn, use = ask(messages)
            output = next(outputs, "") if use else "Go on."
            if server.seen[-1].tokens + len(output) // 2 > full * (server.window - REPLY):
                ask([*messages, user(SUMMARISE)])
                messages = [user(f"{TASK}\n{filler(0, 600)}")]
            messages += [turn, result(use["id"], output) if use else user(output)]


def figures(seen: list[Seen]) -> dict[str, float]:
    """Pages and notes count if they could be read word for word, pages after the first quarter."""
    pages = [one.text.count("PAGE ") for one in seen[len(seen) // 4 :]]
    return {
        "calls": len(seen),
        "from_cache": sum(one.cache_read for one in seen) / sum(one.tokens for one in seen),
        "bill": round(sum(one.bill for one in seen)),
        "fewest_pages": min(pages),
        "mean_pages": round(sum(pages) / len(pages)),
        "notes_at_end": len(set(re.findall(r"NOTE \d+", seen[-1].text))),
    }


def measure(scenario: Scenario, api: str) -> dict[str, dict[str, float]]:
    """The figures of each way. `ratio` compares its bill with that of the first plain loop."""
    ours = {}
    loops = {}
    for name, way in scenario.ways.items():
        with serve(scenario) as server:
            way(server, api)
        ours[name] = server.seen
    for name, full in scenario.summarise_at.items():
        with serve(scenario) as server:
            plain_loop(server, api, ours["Tickwork"], full)
        loops[name] = figures(server.seen)
    rows = {name: figures(seen) for name, seen in ours.items()} | loops
    plain = next(iter(loops.values()))["bill"]
    return {name: row | {"ratio": row["bill"] / plain} for name, row in rows.items()}


def print_table(runs: dict[str, dict[str, dict[str, dict[str, float]]]]) -> None:
    bills = " | ".join(f"{name} bill" for name in APIS.values())
    print(f"| run | prompt | calls | {bills} | from cache | fewest pages | mean pages | notes |")
    print(f"|---|---|{'--:|' * 7}")
    for name, by_api in runs.items():
        for way, row in by_api["anthropic"].items():
            paid = [f"{rows[way]['bill']:,} ({rows[way]['ratio']:.2f})" for rows in by_api.values()]
            read = [row["fewest_pages"], row["mean_pages"], row["notes_at_end"] or "-"]
            cells = [name, way, row["calls"], *paid, f"{row['from_cache']:.0%}", *read]
            print(f"| {' | '.join(map(str, cells))} |")


def main() -> None:
    scenarios = {one.__name__: one for one in (staged, regions)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="*", metavar="RUN", help=", ".join(scenarios))
    parser.add_argument("--quick", action="store_true", help="use smaller sizes")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    for name in set(options.runs) - set(scenarios):
        parser.error(f"there is no run {name!r}; choose from {', '.join(scenarios)}")
    runs = {
        name: {api: measure(scenarios[name](options.quick), api) for api in APIS}
        for name in options.runs or scenarios
    }
    if options.json:
        print(json.dumps(runs))
    else:
        print_table(runs)


if __name__ == "__main__":
    main()
