"""The commands that run nothing: new, validate, schema and doctor."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema_rs
import pytest

from support.model_server import call
from support.worlds import play
from tickwork import testing
from tickwork.blueprints.library import catalog
from tickwork.runtime.cli.commands.authoring import TEMPLATE

TOOLS = """from tickwork import tool
open("ran", "w").close()
@tool(name="renamed")
def one():
    "One."
@tool
async def two():
    "Two."
"""


def test_a_new_blueprint_is_clean_fits_the_schema_and_runs(user):
    user.serve(call("list_dir"), "found it", call("submit_output", content="one folder"))
    path = Path(user("new", "agents/mine").stdout.strip())
    assert user("validate", "agents/mine", "--strict").stdout.startswith("mine is valid")
    schema = jsonschema_rs.validator_for(json.loads(user("schema").stdout))
    assert schema.is_valid(tomllib.loads(path.read_text()))
    assert user("run", "agents/mine", "-t", "What is here?").stdout == "one folder\n"


async def test_a_new_blueprint_can_search_and_keeps_twelve_large_files_in_view(tmp_path):
    text = "The parcel is on its way to the depot today.\n" * 900
    for number in range(12):
        (tmp_path / f"{number}.txt").write_text(f"FIRST-{number}\n{text}LAST-{number}\n")

    def model():
        request = yield testing.call("grep", pattern="LAST-11")
        assert "11.txt:902" in request.text
        for number in range(12):
            request = yield testing.call("read_file", path=f"{number}.txt")
            offset = int(re.findall(r"Continue with offset=(\d+)", request.text)[-1])
            yield testing.call("read_file", path=f"{number}.txt", offset=offset)
        request = yield "I have read them all."
        assert all(f"{end}-{n}\n" in request.text for n in range(12) for end in ("FIRST", "LAST"))
        yield testing.call("submit_output", content="All twelve.")

    played = await play(TEMPLATE.format(name="helper"), model(), workdir=tmp_path)
    assert (played.result.output, played.result.warnings) == ("All twelve.", [])


def test_new_overwrites_nothing(user):
    before = (path := Path(user.blueprint(), "agent.toml")).read_text()
    assert "exists already" in user("new", "bp", code=2).stderr
    assert "cannot make" in user("new", "bp/agent.toml", code=2).stderr
    assert "not a valid" in user("new", 'a"b', code=2).stderr
    assert path.read_text() == before


@pytest.mark.parametrize("name", catalog())
def test_bundled_blueprints_pass_strict(user, name):
    assert user("validate", name, "--strict", "--graph").stdout.startswith("flowchart TD\n")


def test_warnings_fail_only_under_strict(user):
    name = user.blueprint("[stages.a]\ntransitions = {}\n[stages.lost]")
    assert user("validate", name).stderr.startswith("bp/agent.toml:5: stages.lost: warning: ")
    report = user.json("validate", name, "--strict", code=2)
    assert (report["valid"], report["errors"], report["warnings"][0]["line"]) == (False, [], 5)


def test_budgets_are_judged_against_the_configured_window(user):
    user.serve(window=8000)
    regions = '[context.regions]\nbig = { kind = "temporary", max_tokens = 9000 }\n'
    assert "window of 8,000" in user("validate", user.blueprint(regions + "[stages.a]")).stderr


def test_tool_names_are_checked_and_code_is_listed_without_running_it(user):
    stage = 'tools = ["t.py"]\n[stages.a]'
    Path(user.blueprint(stage, tools=["renamed", "two", "shell"]), "t.py").write_text(TOOLS)
    assert "t.py" in user.json("validate", "bp", "--strict")["code"][0]["message"]
    (error,) = user.json("validate", user.blueprint(stage, tools=["twoo"]), code=2)["errors"]
    assert error["line"] == 5 and "did you mean 'two'" in error["message"]
    assert not Path("ran").exists()


def test_a_workers_blueprint_is_checked_too(user):
    user.blueprint(name="helper", tools=["read_fiel"])
    name = user.blueprint('[stages.a]\nmode = "fan_out"\nworker_agent = "helper"')
    assert "helper/agent.toml:4: " in user("validate", name, code=2).stderr


def test_doctor_reports_what_is_in_effect_and_calls_nobody(user):
    server = user.serve(window=9000)
    assert re.search(r"lab/m +9,000 \(config\) .* 1 in, 2 out", user("doctor").stdout)
    assert user.json("doctor")["problems"] == []
    assert server.connections == 0


def test_doctor_names_a_key_and_never_shows_it(user, monkeypatch):
    assert "No model is available" in user("doctor", code=1).stdout
    assert "OPENAI_API_KEY" in user.json("doctor", "-m", "openai/x", code=1)["problems"][0]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-real-key")
    shown = user("doctor").output
    assert "key in ANTHROPIC_API_KEY" in shown and "not-a-real-key" not in shown


def test_a_damaged_store_or_config_is_explained(user):
    user.serve(mcp_servers={"wiki": {"command": "no-such-program"}})
    (user.home / "runs.db").write_text("not a database" * 100)
    store, server = user.json("doctor", code=1)["problems"]
    assert "damaged" in store and "no-such-program" in server
    assert "damaged" in user("ps", code=1).stderr
    (user.home / "config.toml").write_text('\ndefault_modle = "a/b"')
    assert re.search(r"config.toml:2: .*'default_model'", user("doctor", code=2).stderr)
