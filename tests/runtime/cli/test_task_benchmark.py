"""The jobs of benchmarks/tasks can be passed, and are not passed by a model that does nothing."""

import json
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import tomli_w

from support.model_server import ModelServer, call
from tickwork.runtime import home

BENCHMARK = Path(__file__).parents[3] / "benchmarks" / "tasks"
SCRIPT = """
total = 0
for depot in await list_depots():
    total += sum(one["kg"] for one in await get_shipments(depot=depot) if one["goods"] == "%s")
total
"""
OPERATORS = {"add": "+", "multiply": "*", "subtract": "-"}


def able(seen):
    """Do each job as a capable model would, from nothing but the request."""
    last = seen.results[-1] if seen.results else ""

    def find(pattern, text=seen.text):
        return re.search(pattern, text)[1]

    if "Which comes next?" in seen.items[-1].text:
        return "billing" if "do I owe" in seen.text else "devices"
    if "Extract the invoice" in seen.text:
        due = datetime.strptime(find(r"due on (.*?)\."), "%d %B %Y").date().isoformat()
        data = {"number": find(r"(K-\d+)"), "due": due, "total": float(find(r"\$(\S+)"))}
        return call("submit_output", content=data | {"paid": False})
    if "names the next" in seen.text:
        asked = re.search(r"which seal does (\S+) give for (\w+)", seen.text)
        if not asked:
            name = find(r"next file is (\S+)\.", last) if last else find(r"Read (\S+)\.")
            return call("read_file", path=name)
        return (
            call("read_file", path=asked[1])
            if asked[0] in last
            else find(rf"for {asked[2]} is (\d+)", last)
        )
    if "next_page" in seen.tools:
        return "Page." if "The end" in last else call("next_page")
    if "parcel_id" in last:
        return call("track_parcel", parcel_id=json.loads(last)["parcel_id"])
    if "listed as" in last:
        return call("get_stock", item=find(r"(S\d+)", last))
    if last.startswith("def "):
        new = f"return a {OPERATORS[find(r'def ([a-z]+)', last)]} b"
        return call("edit_file", path="calc.py", old_str=find(r"(return .*)", last), new_str=new)
    if last:
        return last
    if "book_van" in seen.tools:
        city, hours, *goods = re.search(r"in (\w+) for (\d).* (\w+) and (\w+)", seen.text).groups()
        return call("book_van", city=city, hours=int(hours), goods=goods)
    first_calls = {
        "count_messages": lambda: call("count_messages", path=find(r"(\w+\.log)")),
        "get_order": lambda: call("get_order", order_id=int(find(r"order (\d+)"))),
        "get_stock": lambda: call("get_stock", item="it"),
        "run_test": lambda: call("read_file", path="calc.py"),
        "get_balance": lambda: call("get_balance", account=1),
        "get_firmware": lambda: call("get_firmware", account=1),
        "run_code": lambda: call("run_code", code=SCRIPT % find(r"kg of (\w+)")),
    }
    return next((first_calls[name]() for name in seen.tools if name in first_calls), "Noted.")


def remembering(policy):
    """Give a policy a memory of the vault's code, which a real model would have to write down."""
    codes = []

    def answer(seen):
        codes.extend(re.findall(r"vault is (\d+)", seen.text))
        reply = policy(seen)
        return codes[-1] if reply == "Page." else reply

    return answer


def run(policy, *args):
    with ModelServer(policy) as server:
        home.home().mkdir(parents=True, exist_ok=True)
        home.config_path().write_text(tomli_w.dumps({"providers": {"lab": server.provider()}}))
        command = [sys.executable, BENCHMARK, "--model", "lab/m", "--runtime", "tickwork", *args]
        done = subprocess.run([*command, "--trials", "1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    trials = [json.loads(line) for line in done.stderr.splitlines()]
    return {trial["case"].removesuffix("-1"): trial["failure"] for trial in trials}, server.seen


def test_an_able_model_passes_every_job(tmp_path):
    failures, seen = run(remembering(able), "--record", tmp_path)
    assert list(failures.values()) == [None] * 10
    assert len(list(tmp_path.glob("*-1.jsonl"))) == 10
    # By the time that `reread` asks its question, the file with the answer has left the prompt.
    asking = next(one for one in seen if "which seal" in one.text)
    assert seen[-1].results[-1] not in asking.text


def test_an_idle_model_passes_only_the_job_that_code_does():
    failures, _ = run(lambda _: "I do not know.")
    assert [job for job, failure in failures.items() if failure is None] == ["triage"]
