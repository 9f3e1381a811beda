import json
import shlex
from pathlib import Path

import pytest

from support.model_server import Answer, call

INPUT = '[context.regions]\nlang = { kind = "pinned", max_tokens = 500, seed = "input" }\n'
HOSTILE = "a\x1b]0;title\x07\x9b2J\rb\u202ec"


def test_standard_output_carries_the_result_alone(user):
    user.serve(call("list_dir", path="."), "the answer")
    done = user("run", user.blueprint(tools=["list_dir"]), "-t", "Look.", "--id", "r")
    assert done.stdout == "the answer\n"
    progress = done.stderr.splitlines()
    assert progress[:3] == ["run r started", "[bp] stage work", "[bp] list_dir ."]
    assert progress[3].startswith("run r complete: 2 calls")


def test_json_has_the_documented_fields_and_the_providers_counts(user):
    server = user.serve('{"n": 1}')
    result = user.json("run", user.blueprint(), "-t", "x")
    assert list(result) == ["run_id", "status", "output", "data", "error", "warnings", "usage"]
    assert result["data"] == {"n": 1}
    assert result["usage"]["input_tokens"] == server.seen[0].tokens


def test_what_a_tool_prints_stays_out_of_the_result(user):
    user.serve(call("noisy"), "done")
    name = user.blueprint('tools = ["t.py"]\n[stages.work]', tools=["noisy"])
    code = "from tickwork import tool\n@tool\ndef noisy():\n    'Hum.'\n    print('hum\\x1b')\n"
    Path(name, "t.py").write_text(code)
    done = user("run", name, "-t", "x", "--allow", "noisy", "--json", "--quiet")
    assert json.loads(done.stdout)["output"] == "done"
    assert done.stderr.startswith("hum\\x1b\n")
    assert "t.py" in user("run", name, "-t", "x", "--no-code", code=2).stderr


def test_no_command_passes_on_a_control_sequence_and_json_loses_nothing(user):
    user.serve(Answer(HOSTILE, [("shell", {"command": HOSTILE})]), HOSTILE)
    name = user.blueprint(tools=["shell"])
    shown = [user("run", name, "-t", HOSTILE, "--id", "r", code=3), user("show", "r"), user("ps")]
    user("answer", "r", "no")
    shown += [user("resume", "r"), user("context", "r"), user("show", "r", "--json")]
    for done in shown:
        assert not set(done.output) & set("\x1b\x07\x9b\r\u202e")
    assert shown[3].stdout == "a\\x1b]0;title\\x07\\x9b2J\\rb\\u202ec\n"
    assert user.json("resume", "r")["output"] == HOSTILE


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_files_named_by_options_are_read_however_they_were_saved(user, encoding):
    server = user.serve(call("submit_output", content='"é"'))
    Path("task.txt").write_bytes("Café, 5 €\r\nnext\r\n".encode(encoding))
    Path("schema.json").write_bytes('{"enum": ["é"]}\r\n'.encode(encoding))
    options = shlex.split("-t @task.txt -i lang=@task.txt --output-schema schema.json --json")
    done = user("run", user.blueprint(INPUT + '[stages.work]\nmode = "output"'), *options)
    assert json.loads(done.stdout)["data"] == "é"
    assert server.seen[0].text.count("Café, 5 €\nnext") == 2
    assert ("task.txt is not UTF-8" in done.stderr) == (encoding == "cp1252")


def test_output_that_misses_the_schema_is_sent_back(user):
    user.serve(call("submit_output", content='"x"'), call("submit_output", content="7"))
    Path("s.json").write_text('{"type": "integer"}')
    name = user.blueprint('[stages.work]\nmode = "output"')
    assert user.json("run", name, "-t", "x", "--output-schema", "s.json")["data"] == 7


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("-t @nowhere.txt", "nowhere.txt: No such file"),
        ("-t '@ops look at this'", "write @@"),
        ("-t @empty", "the task is empty"),
        ("-t @book.xlsx", "save it as CSV or plain text"),
        ("-t - -i lang=-", "only one option can read standard input"),
        ("-i lang", "NAME=TEXT"),
        ("-i lang=a -i lang=b", "given twice"),
        ("-i lnag=a", "did you mean 'lang'"),
        ("--max-cost nan", "dollars above 0"),
        ("--max-cost 1,5", "such as 2.50"),
        ("--max-tokens 0", "above 0"),
        ("--output-schema empty", "empty:1: not JSON"),
        ("--workdir nowhere", "not a folder"),
        ("--allow shel", "did you mean 'shell'"),
        ("--model lba/m", "did you mean 'lab'"),
        ("--id a/b", "cannot be a run's id"),
        ("--record no/where/r.jsonl", "r.jsonl"),
        ("--concurrency 2", "need --tasks"),
        ("--tasks empty -t x", "cannot be used with --task"),
        ("--tasks empty", "empty has no rows"),
    ],
)
def test_bad_usage_says_what_is_wrong_and_starts_nothing(user, options, said):
    server = user.serve()
    Path("empty").touch()
    Path("book.xlsx").write_bytes(b"PK\x03\x04\0\0")
    done = user("run", user.blueprint(INPUT + "[stages.work]"), *shlex.split(options), code=2)
    assert said in done.stderr
    assert (done.stdout, server.seen, user.json("ps")) == ("", [], [])


def test_a_traceback_needs_debug(user):
    user.serve()
    name = user.blueprint("[stages.work]\nmoed = 1")
    assert user("run", name, code=2).stderr.startswith("bp/agent.toml:4: ")
    assert "Traceback" in user("run", name, "--debug", code=2).stderr


def test_a_failed_run_exits_1_with_its_error(user):
    user.serve(Answer("no such model", status=400))
    assert "no such model" in user("run", user.blueprint(), "-t", "x", code=1).stderr


@pytest.mark.parametrize("flag", ["--max-tokens=10", "--max-cost=$0.000001"])
def test_a_limit_pauses_and_a_higher_one_goes_on(user, flag):
    user.serve("done")
    name = flag.partition("=")[0]
    done = user("run", user.blueprint(), "-t", "x", "--id", "r", flag, code=3)
    assert f"tickwork resume r {name} " in done.stderr
    assert user("resume", "r", name, "50000").stdout == "done\n"


def test_unattended_refuses_what_would_be_asked(user):
    user.serve(call("write_file", path="f", content="x"), "gave up")
    result = user.json("run", user.blueprint(tools=["write_file"]), "-t", "x", "--unattended")
    assert "--allow write_file" in result["warnings"][0]
    assert not Path("f").exists()


def test_an_installed_blueprint_runs_by_name_and_can_be_recorded(user):
    user.serve("done")
    (user.home / "blueprints").mkdir()
    Path(user.blueprint()).rename(user.home / "blueprints" / "bp")
    user("run", "bp", "-t", "x", "--record", "r.jsonl")
    assert user.json("replay", "r.jsonl")["output"] == "done"


@pytest.mark.parametrize(
    ("old", "edited", "compared"),
    [(False, False, "requests"), (True, False, "nothing"), (True, True, "blueprint")],
)
def test_replay_says_what_it_compared(user, monkeypatch, old, edited, compared):
    user.serve("done")
    with monkeypatch.context() as patch:
        if old:
            patch.setattr("tickwork.components.events.PROMPT_EDITION", 2)
        user("run", user.blueprint(), "-t", "x", "--record", "r.jsonl")
    command = ["replay", "r.jsonl", *["--blueprint", "bp"] * edited]
    said = user(*command).stderr
    assert ("no request differs" in said) == (not old)
    assert ("not compared, because it was recorded with prompt edition 2" in said) == old
    assert user.json(*command)["compared"] == compared


def test_the_demo_needs_no_model_and_says_so(user):
    Path("logs").mkdir()
    Path("logs/a.log").write_text("ERROR disk 1 full\nINFO fine\nERROR disk 2 full\n")
    done = user("demo", "--workdir", "logs")
    assert "2 x `disk <n> full`\n   in a.log (2)" in done.stdout
    assert "offline" in done.stderr.splitlines()[0]
    assert "No model is available" in user("run", "log-triage", "-t", "x", code=2).stderr


def test_an_offline_demo_can_be_resumed(user):
    id = user.json("demo", "--max-tokens", "10", code=3)["run_id"]
    assert "70 errors" in user("resume", id, "--max-tokens", "1m").stdout


def test_the_demo_uses_a_real_model_where_there_is_one(user):
    def model(seen):
        if not seen.tools:
            return "a real comment"
        return "fine" if seen.results else call("count_messages", path="access.log")

    user.serve(model)
    done = user("demo")
    assert "70 errors" in done.stdout and done.stdout.endswith("> a real comment\n")
    assert "offline" not in done.stderr
