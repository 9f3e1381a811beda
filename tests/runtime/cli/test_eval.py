"""`tickwork eval`, against a model server on loopback."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import tomli_w
from click.testing import CliRunner

from support.model_server import Answer, ModelServer, call
from tickwork.runtime import home
from tickwork.runtime.cli import cli

CASES = "task,expected\nCapital of France?,paris\nCapital of Italy?,Rome\n"
MEMORY = """available_tools = ["context_append"]
[context.regions]
facts = { kind = "pinned", scope = "store", per = "all" }
"""


def tickwork(*args):
    return CliRunner().invoke(cli, args, catch_exceptions=False)


def evaluate(*args, code=0):
    done = tickwork("eval", "--tasks", "cases.csv", "--json", *args)
    assert done.exit_code == code, done.stderr
    return json.loads(done.stdout)


def passes(scores):
    return [(score["passed"], score["total"]) for score in scores]


def write(name, prompt, more="", file=None):
    text = f'[agent]\nname = "{name}"\n[stages.s]\nsystem_prompt = "{prompt}"\n{more}'
    Path(file or f"{name}.toml").write_text(text)


def geography(seen):
    able = "CAREFUL" in seen.text or seen.model == "big"
    return "It is PARIS." if able and "France" in seen.text else "Rome"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Write two blueprints and their cases, and return a function that starts their model."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write("old", "HASTY")
    write("new", "CAREFUL")
    Path("cases.csv").write_text(CASES)
    with ExitStack() as stack:

        def start(policy=geography):
            server = stack.enter_context(ModelServer(policy))
            provider = server.provider(max_output_tokens=100, prices={"input": 1, "output": 1})
            config = {"default_model": "lab/small", "providers": {"lab": provider}}
            home.home().mkdir(parents=True, exist_ok=True)
            home.config_path().write_text(tomli_w.dumps(config))
            return server

        yield start


def test_each_blueprint_is_scored_on_each_model_and_never_sees_the_answer(serve):
    server = serve()
    scores = evaluate("old.toml", "new.toml", "-m", "lab/small", "-m", "lab/big", "--trials", "3")
    assert [(score["blueprint"], score["model"]) for score in scores] == [
        (name, f"lab/{model}") for name in ("old", "new") for model in ("small", "big")
    ]
    assert passes(scores) == [(3, 6), (6, 6), (6, 6), (6, 6)]
    # These are Wilson's intervals for one and for two of two cases.
    assert [score["interval"] for score in scores[:2]] == [[0.0945, 0.9055], [0.3424, 1]]
    assert scores[0]["usage"]["calls"] == 6 and scores[0]["usage"]["cost_usd"] > 0
    assert not any("paris" in json.dumps(seen.body) for seen in server.seen)


def test_the_report_names_the_runs_of_the_cases_that_differ(serve):
    serve()
    write("old", "CAREFUL", file="edited.toml")
    printed = tickwork("eval", "old.toml", "edited.toml", "--tasks", "cases.csv").stdout
    assert re.search(r"old.toml +lab/small +1/2 +50% +9% to 91%", printed)
    differing = printed.partition("Cases that differ:\n")[2]
    assert "France" in differing and "Italy" not in differing
    run_id = re.search(r"0/1  (\S+)  the output lacks 'paris'", differing)[1]
    assert "HASTY" in tickwork("context", run_id).stdout


@pytest.mark.parametrize(("share", "code"), [("50%", 0), ("0.5", 0), ("0.51", 1)])
def test_min_pass_sets_the_exit_code(serve, share, code):
    serve()
    assert passes(evaluate("new.toml", "old.toml", "--min-pass", share, code=code))[1] == (1, 2)


@pytest.mark.parametrize(
    ("expected", "passed"),
    [
        ({"total": 3.0, "buyer": {"name": "Ann"}}, True),
        ('{"tags": ["a", "b"]}', True),
        ({"tags": ["a"]}, False),
        ({"paid": 1}, False),
        ({"total": "3", "shop": "Cafe\u0301"}, True),
        ({"total": "30"}, False),
        ({"note": None}, False),
        ({"buyer": {"name": "ann"}}, False),
        ('"PAID":   true', True),
        (3, True),
    ],
)
def test_json_is_matched_by_its_fields(serve, expected, passed):
    data = {"total": 3, "paid": True, "tags": ["a", "b"], "buyer": {"name": "Ann", "age": 30}}
    data["shop"] = "Café"
    serve(lambda _: f"```json\n{json.dumps(data)}\n```")
    Path("cases.csv").write_text(json.dumps({"Task": "Read it.", "Expected": expected}))
    assert passes(evaluate("old.toml")) == [(passed, 1)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{CASES}Capital of Peru?,\n", "cases.csv:4: `expected` is empty"),
        (f"{CASES}Peru, or Chile?,Lima\n", "cases.csv:4: it has 3 cells"),
        (f"{CASES}Peru?,{{city: Lima}}\n", "cases.csv:4: `expected` begins with {, but is not"),
        ("task,expectd\nPeru?,Lima\n", "did you mean 'expectd'"),
        ("task,expected,Expected\nPeru?,Lima,Lima\n", "two columns are named expected"),
        ("id,task,expected\na,Peru?,Lima\na,Mali?,Bamako\n", "cases.csv:3: an earlier row has"),
        ("task,expected,Work dir\nPeru?,Lima,gone\n", "cases.csv:2: its workdir 'gone' is not"),
    ],
)
def test_nothing_runs_if_a_case_is_invalid(serve, text, said):
    server = serve()
    Path("cases.csv").write_text(text)
    done = tickwork("eval", "old.toml", "--tasks", "cases.csv")
    assert (done.exit_code, server.seen) == (2, []) and said in done.stderr


def test_a_limit_covers_every_trial_and_the_same_id_finishes_them(serve):
    server = serve()
    args = ("old.toml", "new.toml", "--trials", "4", "--id", "e", "--concurrency", "1")
    stopped = evaluate(*args, "--max-cost", "0.0002", "--min-pass", "0", code=3)
    assert 0 < sum(score["total"] for score in stopped) < 16
    assert sum(score["usage"]["cost_usd"] for score in stopped) <= 0.0002
    assert all(score["total"] + score["unfinished"] == 8 for score in stopped)
    assert (passes(evaluate(*args)), len(server.seen)) == ([(4, 8), (8, 8)], 16)


def test_after_an_edit_only_what_changed_runs_again(serve):
    server = serve()
    args = ("old.toml", "new.toml", "--id", "e")
    evaluate(*args)
    Path("cases.csv").write_text(CASES.replace("Rome", "Milan"))
    assert (passes(evaluate(*args)), len(server.seen)) == ([(0, 2), (1, 2)], 4)
    write("old", "CAREFUL now")
    assert (passes(evaluate(*args)), len(server.seen)) == ([(1, 2), (1, 2)], 6)


def test_a_run_that_fails_or_reaches_its_blueprints_limit_fails_its_trial(serve):
    serve(lambda _: Answer("Rome", status=400))
    write("poor", "Go.", "[limits]\nmax_tokens = 1")
    scores = evaluate("old.toml", "poor.toml")
    assert passes(scores) == [(0, 2), (0, 2)]
    assert [score["trials"][0]["failure"][:6] for score in scores] == ["failed", "paused"]


def test_each_trial_has_its_own_copy_of_the_workdir_without_the_answers(serve):
    def policy(seen):
        calls = [("shell", {"command": "echo more >> link; cat *"})]
        return "Done." if seen.results else Answer(calls=calls)

    server = serve(policy)
    write("writer", "Write.", 'available_tools = ["shell"]')
    Path("log.txt").write_text("first\n")
    Path("link").symlink_to(Path("log.txt").absolute())
    Path("cases.csv").write_text("task,expected,workdir\nAdd a line.,SECRET,.\n")
    Path("check.py").write_text(
        "def check(trial):\n"
        "    text = (trial.workdir / 'log.txt').read_text()\n"
        "    return (text, trial.expected) == ('first\\nmore\\n', 'SECRET')"
    )
    scores = evaluate("writer.toml", "--check", "check.py", "--allow", "shell", "--trials", "2")
    assert (passes(scores), Path("log.txt").read_text()) == ([(2, 2)], "first\n")
    assert not any("SECRET" in seen.text for seen in server.seen)
    tickwork("prune", *(trial["run_id"] for trial in scores[0]["trials"]))
    assert list(home.trials_folder().iterdir()) == []


def test_a_check_that_raises_fails_the_trial_and_one_with_no_verdict_is_an_error(serve):
    serve()
    Path("check.py").write_text("async def check(trial):\n    return int(trial.output) > 0")
    (score,) = evaluate("old.toml", "--check", "check.py")
    assert score["passed"] == 0 and "ValueError" in score["trials"][0]["failure"]
    Path("check.py").write_text("def check(trial):\n    trial.output == 'Rome'")
    done = tickwork("eval", "old.toml", "--tasks", "cases.csv", "--check", "check.py")
    assert done.exit_code == 2 and "must return True or False" in done.stderr


def test_a_trial_has_an_empty_memory_of_its_own(serve):
    def policy(seen):
        fact = "REAL" if "Remember" in seen.text else "TRIED"
        return "Rome" if seen.results else call("context_append", region="facts", content=fact)

    server = serve(policy)
    write("keeper", "Keep facts.", MEMORY)
    assert tickwork("run", "keeper.toml", "--task", "Remember.").exit_code == 0
    server.seen.clear()
    assert passes(evaluate("keeper.toml", "--trials", "2", "--concurrency", "1")) == [(2, 4)]
    assert not any("REAL" in seen.text for seen in server.seen)
    assert ["TRIED" in seen.text for seen in server.seen] == [False, True] * 4
    kept = tickwork("memory", "keeper", "facts", "--per", "all").stdout
    assert "REAL" in kept and "TRIED" not in kept


def test_a_tool_or_an_input_may_belong_to_only_one_of_the_blueprints(serve):
    serve(lambda seen: "Lima" if "PERU" in seen.text else "Rome")
    Path("tools.py").write_text('from tickwork import tool\n@tool\ndef atlas():\n    "Look."')
    Path("new.toml").write_text(
        'extends = "old.toml"\nagent = { name = "new", tools = ["tools.py"] }\n'
        'context.regions.country = { kind = "pinned", seed = "country" }'
    )
    Path("cases.csv").write_text("task,country,expected\nCapital?,PERU,Lima\n")
    assert passes(evaluate("old.toml", "new.toml", "--allow", "atlas")) == [(0, 1), (1, 1)]
    assert tickwork("eval", "old.toml", "--tasks", "cases.csv", "--allow", "atlas").exit_code == 2


def git(*args):
    subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@b.c", *args], check=True)


@pytest.mark.parametrize(
    ("workdir", "said"),
    [(".", "git would show the model cases.csv"), ("tree", "Use a clone"), ("linked", "link up")],
)
def test_a_workdir_whose_copy_would_leak_is_refused(serve, workdir, said):
    server = serve()
    git("init")
    git("add", "cases.csv")
    git("commit", "-m", "Add the cases")
    git("worktree", "add", "../tree")
    Path("../linked").mkdir()
    Path("../linked/up").symlink_to("../tree")
    folder = workdir if workdir == "." else f"../{workdir}"
    done = tickwork("eval", "old.toml", "--tasks", "cases.csv", "--workdir", folder)
    assert (done.exit_code, server.seen) == (2, []) and said in done.stderr


def test_a_missing_file_or_input_stops_everything_and_an_edited_skill_runs_again(serve):
    server = serve()
    Path("skills/a").mkdir(parents=True)
    write("old", "Go.", '[skills]\nfolders = ["skills"]')
    for manner, passed in (("HASTY", 1), ("CAREFUL", 2)):
        Path("skills/a/SKILL.md").write_text(f"---\nname: a\ndescription: {manner}\n---\nGo.")
        assert passes(evaluate("old.toml", "--id", "e")) == [(passed, 2)]
    server.seen.clear()
    write("new", "Go.", '[context.regions]\nland = { seed = "land", required = true }')
    Path("cases.csv").write_text("task,expected,file\nPeru?,Lima,\nMali?,Bamako,gone.png\n")
    for name, said in (("old", "row 3: "), ("new", "row 2: new needs a column 'land'")):
        done = tickwork("eval", f"{name}.toml", "--tasks", "cases.csv")
        assert (done.exit_code, server.seen) == (2, []) and said in done.stderr


def test_a_refused_key_is_no_verdict_and_is_tried_again(serve):
    server = serve(lambda _: Answer("Invalid API key", status=401))
    assert passes(evaluate("new.toml", "--id", "e", code=3)) == [(0, 0)]
    server.policy = geography
    assert passes(evaluate("new.toml", "--id", "e")) == [(2, 2)]


def test_the_cost_includes_trials_that_a_limit_cut_short(serve):
    serve(lambda seen: call("list_dir", path=str(len(seen.results))))
    write("old", "Look.", 'available_tools = ["list_dir"]')
    (score,) = evaluate("old.toml", "--max-cost", "0.003", code=3)
    assert score["total"] == 0 and 0 < score["usage"]["cost_usd"] <= 0.003


def test_a_fork_of_a_trial_changes_neither_its_folder_nor_its_score(serve):
    def policy(seen):
        word = "mended" if "CAREFUL" in seen.text else "broken"
        return "Done." if seen.results else call("shell", command=f"echo {word} > a.txt")

    serve(policy)
    write("old", "HASTY", 'available_tools = ["shell"]')
    write("old", "CAREFUL", 'available_tools = ["shell"]', file="fix.toml")
    Path("check.py").write_text("check = lambda t: 'mended' in (t.workdir / 'a.txt').read_text()")
    args = ("old.toml", "--check", "check.py", "--allow", "shell", "--id", "e")
    run_id = evaluate(*args)[0]["trials"][0]["run_id"]
    tickwork("fork", run_id, "--step", "1", "--id", "f", "-b", "fix.toml")
    assert tickwork("resume", "f").stdout == "Done.\n"
    assert passes(evaluate(*args)) == [(0, 2)]


def test_text_is_found_behind_json_escapes_and_curly_apostrophes(serve):
    serve(lambda _: json.dumps({"city": "It\u2019s Zürich"}))
    Path("cases.csv").write_text("task,expected\nWhere?,it's zürich\n", encoding="utf-8")
    assert passes(evaluate("old.toml")) == [(1, 1)]
