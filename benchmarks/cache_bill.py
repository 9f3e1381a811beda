"""What a long run pays for its input, under each way of building the prompt.

    python benchmarks/cache_bill.py [--json]

A scripted model reads 120 pages of 1,500 tokens in a window of 100,000, and takes a note after
every fifth. The server counts four bytes as a token and bills like Anthropic's prompt cache: 0.1
for a token that it reads from the cache, and 1.25 for one that it writes there.
"""

import argparse
import json
import random
import re
import sys
from pathlib import Path

import httpx

from tickwork import Blueprint, run_sync, tool

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.model_server import ModelServer, call

PAGES, PAGE_TOKENS, WINDOW, REPLY = 120, 1500, 100_000, 2048
WORDS = ("lease", "queue", "shard", "retry", "index", "socket", "batch", "commit", "cache")
TASK, RULES = "Audit the pages.", "Read every page and keep notes."
SUMMARISE = "Summarise the conversation so far."
BLUEPRINT = """
[agent]
name = "reader"
[context]
assembly = "{assembly}"
[context.regions]
notes = {{ kind = "pinned", budget = "5%" }}
sources = {{ kind = "temporary", budget = "30%" }}
[stages.read]
system_prompt = "{rules}"
available_tools = ["read_page", "context_append"]
max_iterations = 1000
tool_routing.overrides.read_page = "sources"
"""


def filler(seed: object, tokens: int) -> str:
    return " ".join(random.Random(str(seed)).choices(WORDS, k=tokens))[: tokens * 4]


@tool(read_only=True)
def read_page(number: int) -> str:
    """Read one page."""
    return f"PAGE {number}. {filler(number, PAGE_TOKENS)}"


def reader():
    """The model: the same calls in the same order, whatever it is shown."""

    def calls():
        for number in range(PAGES):
            yield call("read_page", number=number)
            if number % 5 == 4:
                yield call("context_append", region="notes", content=f"NOTE {number} holds.")

    steps = calls()
    return lambda seen: filler(0, 600) if seen.items[-1].text == SUMMARISE else next(steps, "Done.")


def with_regions(server: ModelServer, assembly: str) -> None:
    result = run_sync(
        Blueprint.from_toml(BLUEPRINT.format(assembly=assembly, rules=RULES)),
        TASK,
        model="lab/reader",
        config={"providers": {"lab": server.provider("anthropic", max_output_tokens=REPLY)}},
        tools=[read_page],
    )
    if result.status != "complete":
        raise SystemExit(f"the run is {result.status}: {result.error or result.reason}")


def flat(server: ModelServer, full: float) -> None:
    """The usual loop, at its best: even its request for a summary is read from the cache."""
    tools = [
        {"name": name, "description": name, "input_schema": {"type": "object"}}
        for name in ("read_page", "context_append")
    ]

    def user(*blocks):
        return {"role": "user", "content": list(blocks)}

    def text(words):
        return {"type": "text", "text": words}

    def ask(client, messages):
        *blocks, last = messages[-1]["content"]
        marked = user(*blocks, {**last, "cache_control": {"type": "ephemeral"}})
        body = {"model": "reader", "max_tokens": REPLY, "system": RULES, "tools": tools}
        response = client.post("/v1/messages", json=body | {"messages": [*messages[:-1], marked]})
        return [b for b in response.raise_for_status().json()["content"] if b["type"] != "thinking"]

    messages = [user(text(TASK))]
    headers = {"anthropic-version": "2023-06-01"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as client:
        while (use := ask(client, messages)[-1])["type"] == "tool_use":
            if server.seen[-1].tokens + 2 * PAGE_TOKENS > full * (WINDOW - REPLY):
                summary = ask(client, [*messages, user(text(SUMMARISE))])
                messages = [user(text(TASK), *summary)]
            number = use["input"].get("number")
            output = "Noted." if number is None else read_page(number)
            result = {"type": "tool_result", "tool_use_id": use["id"], "content": output}
            messages += [{"role": "assistant", "content": [use]}, user(result)]


WAYS = {
    "incremental": lambda server: with_regions(server, "incremental"),
    "snapshot": lambda server: with_regions(server, "snapshot"),
    "flat, summarised when full": lambda server: flat(server, 1),
    "flat, summarised at 75%": lambda server: flat(server, 0.75),
}


def measure(way) -> dict[str, float]:
    with ModelServer(reader(), WINDOW) as server:
        way(server)
    seen, texts = server.seen, [one.text for one in server.seen]
    return {
        "calls": len(seen),
        "input_tokens": sum(one.tokens for one in seen),
        "from_cache": sum(one.cache_read for one in seen) / sum(one.tokens for one in seen),
        "bill": round(sum(one.bill for one in seen)),
        "fewest_pages": min(text.count("PAGE ") for text in texts[len(texts) // 4 :]),
        "notes_at_end": len(set(re.findall(r"NOTE \d+", texts[-1]))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    rows = {name: measure(way) for name, way in WAYS.items()}
    if as_json:
        print(json.dumps(rows))
        return
    print("| prompt | calls | input tokens | from cache | bill | fewest pages | notes at the end |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, row in rows.items():
        cells = (f"{v:.1%}" if key == "from_cache" else f"{v:,}" for key, v in row.items())
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
