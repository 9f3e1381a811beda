"""The programs in examples/, run as their users would."""

import csv
import json
import re
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
import tomli_w

from support.model_server import ModelServer, call
from support.programs import require

EXAMPLES = Path(__file__).parents[2] / "examples"


def configure(folder, server):
    config = {
        "default_model": "lab/m",
        "providers": {"lab": server.provider() | {"max_concurrent": 8}},
        "models": {"lab/m": {"prices": {"input": 3, "output": 15}}},
    }
    (folder / "config.toml").write_text(tomli_w.dumps(config))
    return str(folder / "config.toml")


def submit(**fields):
    return call("submit_output", content=json.dumps(fields))


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_a_system_moves_an_agent_to_a_cheaper_model(tmp_path, monkeypatch):
    def reader(seen):
        return "Enough." if "running low" in seen.text else call("read_file", path="page.txt")

    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.txt").write_text("A long line of a page.\n" * 800)
    with ModelServer(reader) as server:
        command = [EXAMPLES / "cheaper_model.py", "lab/small", "Read.", "--after", "0.01"]
        done = python(*command, "--config", configure(tmp_path, server))
    assert done.stdout == "Enough.\n", done.stderr
    assert [seen.body["model"] for seen in server.seen] == ["m", "m", "small"]


def test_code_pays_or_refuses_a_claim(tmp_path):
    def clerk(seen):
        if limit := re.search(r'"limit":(\d+)', seen.text):
            return f"That is over {limit[1]}."
        return submit(kind="meals", amount=int(re.search(r"Lunch, (\d+)", seen.text)[1]))

    with ModelServer(clerk) as server:
        command = [EXAMPLES / "expense_claims.py", "--config", configure(tmp_path, server)]
        paid, refused = python(*command, "Lunch, 12"), python(*command, "Lunch, 95")
    assert (paid.stdout, refused.stdout) == ("Paid 12.00.\n", "That is over 60.\n"), paid.stderr
    assert len(server.seen) == 3


def test_two_versions_are_compared(tmp_path):
    def sorter(seen):
        billing = "charged" in seen.text or ("so much" in seen.text and "shipping fee" in seen.text)
        return call("submit_output", content="billing" if billing else "delivery")

    with ModelServer(sorter) as server:
        done = python(EXAMPLES / "compare_versions.py", "--config", configure(tmp_path, server))
    assert re.search(r"66\.7% ✔ → 100\.0% ✔", done.stdout), done.stdout + done.stderr


def test_a_nightly_review_of_sixty_files_gives_a_script_its_findings(tmp_path):
    def git(*arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run([require("git"), "-C", repository, *who, *arguments], check=True)

    def reviewer(seen):
        finding = {"line": 1, "severity": "high", "problem": "Divides by zero.", "fix": "Do not."}
        return submit(findings=[finding] if "/ 0" in seen.text else [])

    (repository := tmp_path / "shop").mkdir()
    git("init", "-qb", "main")
    git("commit", "-qm", "Start", "--allow-empty")
    git("switch", "-qc", "feature")
    for number in range(60):
        (repository / f"m{number}.py").write_text(f"share = 1 / {number % 41}\n")
    git("add", ".")
    git("commit", "-qm", "Add shares")

    with ModelServer(reviewer) as server:
        command = [
            EXAMPLES / "nightly_review.py",
            repository,
            "--config",
            configure(tmp_path, server),
        ]
        done, calls = python(*command), len(server.seen)
        stopped = python(*command, "--max-cost", "0.03")
        server.policy = lambda seen: "No." if "/ 0" in seen.text else reviewer(seen)
        assert python(*command).returncode == 2
    assert done.stdout, done.stderr
    *findings, total = done.stdout.splitlines()
    assert findings == [f"m{n}.py:1: high: 'Divides by zero.'" for n in (0, 41)], done.stderr
    assert re.fullmatch(r"60 files, 2 findings, \$0\.\d\d", total)
    assert (done.returncode, calls) == (1, 60)
    assert stopped.returncode == 2
    assert "max_cost_usd = 0.03" in stopped.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_tickets_are_classified_across_an_interruption(tmp_path, stop):
    count, teams, halfway = 400, ["billing", "delivery", "technical"], threading.Event()
    with open(tmp_path / "tickets.csv", "w", encoding="utf-8-sig", newline="") as file:
        rows = [[f"T{n}", f'Ticket {n};\n"für" {teams[n % 3]}'] for n in range(count)]
        csv.writer(file, delimiter=";").writerows([["ID", "Description"], *rows, ["", ""]])

    def classifier(seen):
        if len(server.seen) >= count // 2:
            halfway.set()
        return submit(team=re.search(r'"für" (\w+)', seen.text)[1], urgent=False)

    with ModelServer(classifier) as server:
        command = [EXAMPLES / "classify_tickets.py", tmp_path / "tickets.csv"]
        command += ["--config", configure(tmp_path, server)]
        with subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL) as first:
            assert halfway.wait(60)
            first.send_signal(stop)
        assert len(server.seen) < count
        done = python(*command)
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted((one["id"], one["team"]) for one in lines) == sorted(
        (f"T{n}", teams[n % 3]) for n in range(count)
    )
    assert len(server.seen) <= count + 64  # at most the rows in flight were asked twice


def test_a_blocking_chat_goes_on_in_the_next_process(tmp_path):
    def chat(learner, lines):
        command = [sys.executable, EXAMPLES / "blocking_chat.py", learner, "--config", config]
        return subprocess.check_output(command, input=lines, text=True, cwd=tmp_path).splitlines()

    with ModelServer(lambda seen: " / ".join(seen.of("user"))) as server:
        config = configure(tmp_path, server)
        assert chat("a", "uno\n\ndos\n") == ["0 earlier messages", "uno", "uno / dos"]
        assert chat("b", "") == ["0 earlier messages"]
        assert chat("a", "tres\n") == ["4 earlier messages", "uno / dos / tres"]


def test_an_assistant_remembers_each_user_until_it_is_told_to_forget(tmp_path):
    def assistant(seen):
        if "Remember" in seen.text and not seen.results:
            return call("context_write", region="profile", key="diet", content="VEGETARIAN")
        return "Lentils." if "VEGETARIAN" in seen.text else "Steak."

    def say(*arguments):
        command = [sys.executable, EXAMPLES / "assistant_memory.py", *arguments, "--config", config]
        return subprocess.check_output(command, text=True, cwd=tmp_path)

    with ModelServer(assistant) as server:
        config = configure(tmp_path, server)
        say("ana", "Remember that I eat no meat.")
        assert [say(user, "Dinner?") for user in ("ana", "ben")] == ["Lentils.\n", "Steak.\n"]
        assert say("ana", "--show") == "diet: VEGETARIAN\n"
        say("ana", "--forget")
        assert say("ana", "Dinner?") == "Steak.\n"
    with closing(sqlite3.connect(tmp_path / "assistant.db")) as store:
        assert not any(
            b"VEGETARIAN" in row for (row,) in store.execute("SELECT events FROM journal")
        )


PIPELINE = """
import asyncio
from collections import Counter
schema = {"type": "object", "properties": {"topic": {"enum": ["price", "delivery"]}}}

async def judge(comment):
    for _ in range(2):
        try:
            return (await spawn_agent("reader", comment, True, schema))["topic"]
        except RuntimeError:
            pass

comments = (await read_file("feedback.txt")).splitlines()
sorted(Counter(await asyncio.gather(*[judge(comment) for comment in comments])).items())
"""


def test_a_model_runs_its_own_pipeline_over_children(tmp_path):
    def model(seen):
        if "feedback.txt" not in seen.text:
            return call("submit_output", topic="price" if "Too dear" in seen.text else "delivery")
        counted = re.search(r"\[\('delivery.*?\]", seen.text)
        return counted[0] if counted else call("run_code", code=PIPELINE)

    (tmp_path / "feedback.txt").write_text("Too dear.\nIt came late.\nIt never came.\n" * 10)
    with ModelServer(model) as server:
        command = [EXAMPLES / "sort_feedback.py", tmp_path / "feedback.txt", "What is wrong?"]
        done = python(*command, "--config", configure(tmp_path, server))
    assert done.stdout == "[('delivery', 20), ('price', 10)]\n", done.stderr
    assert len(server.seen) == 32 and "Too dear" not in server.seen[-1].text
