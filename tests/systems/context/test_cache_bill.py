"""What a run pays, as benchmarks/cache_bill.py and benchmarks/bills measure it."""

import json
import subprocess
import sys
from pathlib import Path

import httpx

from support.model_server import ModelServer, call, script
from support.worlds import blueprint
from tickwork import run_sync, tool

ROOT = Path(__file__).parents[3]


def measured(run):
    """The rows of the run's table, for each provider's billing."""
    command = [sys.executable, ROOT / "benchmarks/cache_bill.py", "--quick", "--json", run]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[run].values()


def test_stages_cost_about_as_much_as_a_plain_loop_and_show_as_much():
    for rows in measured("staged"):
        ours, plain = rows["Tickwork"], rows["plain loop"]
        assert ours["ratio"] <= 1.1
        assert (ours["calls"], ours["mean_pages"]) == (plain["calls"], plain["mean_pages"])


def test_a_model_that_needs_forty_pages_at_once_soon_has_them_for_good():
    command = [sys.executable, ROOT / "benchmarks/bills", "--json", "--seed", "7", "wide"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    ((tokens, calls),) = json.loads(output)["wide"]["Tickwork"]
    # Keeping every page from the start takes about 93 calls and 700,000 tokens.
    assert calls <= 110 and tokens <= 910_000


def test_incremental_assembly_bills_far_less_than_snapshots_and_shows_no_less():
    for rows in measured("regions"):
        incremental, snapshot = rows["Tickwork"], rows['Tickwork, `assembly = "snapshot"`']
        assert incremental["bill"] <= snapshot["bill"] / 3
        assert incremental["fewest_pages"] >= snapshot["fewest_pages"] > 10
        assert incremental["notes_at_end"] == snapshot["notes_at_end"] == 10


def test_the_server_caches_anthropics_messages_for_one_tool_choice():
    def marked(text):
        return [{"type": "text", "text": text * 2000, "cache_control": {"type": "ephemeral"}}]

    body = {
        "model": "m",
        "max_tokens": 10,
        "tools": [{"name": "t", "description": "t", "input_schema": {"type": "object"}}],
        "system": marked("rule "),
        "messages": [{"role": "user", "content": marked("task ")}],
    }
    headers = {"anthropic-version": "2023-06-01"}
    with ModelServer(lambda seen: "ok") as server, httpx.Client(trust_env=False) as client:
        for more in ({}, {"tool_choice": {"type": "auto"}}, {"tool_choice": {"type": "none"}}):
            client.post(f"{server.url}/v1/messages", json=body | more, headers=headers)
    _, same, changed = server.seen
    assert same.cache_read == same.tokens
    assert 2500 < changed.cache_read < 2600 and changed.cache_write > 2500


def test_a_small_window_that_is_rebuilt_still_reads_its_earlier_turns_from_the_cache():
    @tool(read_only=True)
    def page(number: int) -> str:
        """Read a page."""
        return "word " * 4000

    replies = [call("page", number=number) for number in range(6)]
    for reply in replies:
        reply.text = "A note. " * 40
    source = f'[stages.a]\nsystem_prompt = "{"Take notes. " * 400}"\navailable_tools = ["page"]'
    with ModelServer(script(*replies, "Done."), 16_000) as server:
        config = {"providers": {"lab": server.provider("anthropic")}}
        run_sync(blueprint(source), "Read.", model="lab/m", config=config, tools=[page])
    reads = [seen.cache_read for seen in server.seen[3:]]
    assert "has left your context" in server.seen[3].text and reads == sorted(set(reads))
