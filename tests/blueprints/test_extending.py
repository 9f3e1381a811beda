"""`extends`, and prompts in files of their own."""

import shutil

import pytest
from jsonschema import Draft202012Validator

from tickwork import Blueprint, BlueprintError, World
from tickwork.blueprints.scripts import python_files
from tickwork.runtime.cli.editors import json_schema
from tickwork.runtime.loading.sources import Sources
from tickwork.testing import ScriptedModel, call

BASE = """
[agent]
name = "base"
model = "anthropic/claude-old"

[context.regions]
rules = { kind = "pinned", seed = { literal = "Be kind." } }

[stages.plan]
system_prompt = "Plan."
available_tools = ["list_dir", "grep"]
max_iterations = 7
transitions = { act = {} }

[stages.act]
system_prompt = "Act."
"""
EXTENDS = 'extends = "base.toml"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, files=()):
        for name, content in {"base.toml": BASE, "child.toml": text, **dict(files)}.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Blueprint.load(tmp_path / "child.toml")

    return load


def test_tables_merge_key_by_key_and_lists_are_replaced(load):
    child = load(f'{EXTENDS}[stages.check]\n[stages.plan]\navailable_tools = ["grep"]')
    plan = child.stages["plan"]
    assert list(child.stages) == ["plan", "act", "check"]
    assert (plan.system_prompt, plan.available_tools, plan.max_iterations) == (
        "Plan.",
        ("grep",),
        7,
    )
    assert Blueprint.from_toml(child.to_toml()) == child


def test_a_seed_is_replaced_whole_and_empty_transitions_end_the_run(load):
    child = load(
        f'{EXTENDS}context.regions.rules.seed = {{ files = ["a"] }}\nstages.plan.transitions = {{}}'
    )
    rules = child.context.regions["rules"]
    assert (rules.kind, rules.seed.files, rules.seed.literal) == ("pinned", ("a",), None)
    assert child.edges("plan") == {}


@pytest.mark.parametrize(
    "base", ['"a/old"', '["a/old"]', '{ provider = "a", model = "old" }', '{ models = ["a/old"] }']
)
@pytest.mark.parametrize(
    ("own", "models"),
    [
        ("{ parameters = { temperature = 0 } }", ("a/old",)),
        ('{ models = ["b/new"] }', ("b/new",)),
        ('{ model = "b/new" }', ("b/new",)),
        ('{ provider = "b", model = "new" }', ("b/new",)),
        ('"b/new"', ("b/new",)),
    ],
)
def test_a_model_is_kept_or_replaced_however_the_two_files_write_it(load, base, own, models):
    files = {"base.toml": BASE.replace('"anthropic/claude-old"', base)}
    assert load(f"{EXTENDS}agent.model = {own}", files).agent.model.models == models


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_file_is_found_beside_the_file_that_names_it(load, encoding):
    files = {
        "lib/mid.toml": 'extends = "../base.toml"\nstages.act.system_prompt = { file = "p.md" }',
        "lib/p.md": "Café\r\nrules".encode(encoding),
        "p.md": "The child's.",
    }
    child = load('extends = "lib/mid.toml"\nstages.plan.system_prompt.file = "p.md"', files)
    assert [one.system_prompt for one in child.stages.values()] == ["The child's.", "Café\nrules"]


@pytest.mark.parametrize(
    ("text", "files", "said"),
    [
        (EXTENDS, {"base.toml": BASE.replace("= 7", '= "x"')}, "base.toml:12: stages.plan.max_it"),
        (f'{EXTENDS}[stages.plan]\nmax_iterations = "x"', {}, "child.toml:3: stages.plan.max_it"),
        (EXTENDS, {"base.toml": "\n[agent"}, "base.toml:2: not valid TOML"),
        (EXTENDS, {"base.toml": '\nextends = "./child.toml"'}, "base.toml:2: extends: .* circle"),
        ('extends = "gone.toml"', {}, "child.toml:1: extends: .*gone.toml: no such file"),
        ('extends = "codr"', {}, "child.toml:1: extends: .*did you mean 'coder'"),
        ('extends = ["base.toml"]', {}, "child.toml:1: extends: expected one file"),
        ('extend = "base.toml"', {}, "did you mean 'extends'"),
        (f"[agent]\n{EXTENDS}", {}, "child.toml:2: agent.extends: move it to the top"),
        (
            f'{EXTENDS}stages.act.system_prompt.file = "no.md"',
            {},
            "child.toml:2: .*no file 'no.md'",
        ),
        (f'{EXTENDS}stages.act.system_prompt.path = "p.md"', {}, "child.toml:2: .*file = "),
        (f'{EXTENDS}stages.act.system_prompt.file = "../p.md"', {}, "outside the blueprint's"),
        (f'{EXTENDS}stages.act.system_prompt.file = "p.md"', {"p.md": "\n"}, "'p.md' is empty"),
        (f'{EXTENDS}stages.act.system_prompt.file = "p.md"', {"p.md": b"a\n\xe9!"}, "p.md:2: byte"),
    ],
)
def test_an_error_names_the_file_and_the_line_that_it_comes_from(load, text, files, said):
    with pytest.raises(BlueprintError, match=said):
        load(text, files)


def test_a_bundled_blueprint_is_extended_with_its_own_code():
    child = Blueprint.from_toml('extends = "log-triage"\nagent.name = "mine"')
    folder = Blueprint.load("log-triage").folder
    assert child.agent.tools == (str(folder / "count_messages.py"),)
    assert child.stages["report"].hooks.on_completion == str(folder / "report.py")


def test_an_inherited_server_runs_in_the_folder_of_its_own_file(load, tmp_path):
    files = {"lib/base.toml": f'{BASE}[mcp_servers.a]\ncommand = "./a"'}
    child = load('extends = "lib/base.toml"\n[mcp_servers.b]\ncommand = "./b"', files)
    assert [one.cwd for one in child.mcp_servers.values()] == [str(tmp_path / "lib"), None]


@pytest.mark.parametrize("own", ['skills.folders = ["{}/sk"]', 'agent.tools = ["{}/tools.py"]'])
def test_extending_a_file_opens_nothing_else_in_its_folder(load, tmp_path, own):
    text = f'extends = "../lib/base.toml"\n{own.format(tmp_path / "lib")}'
    load(BASE, {"lib/base.toml": BASE, "lib/tools.py": "", "own/agent.toml": text})
    with pytest.raises(BlueprintError, match=r"agent\.toml:2: .* outside the blueprint's folder"):
        Blueprint.load(tmp_path / "own")


def test_every_key_that_names_a_python_file_is_inherited_with_its_folder(load, tmp_path):
    base = f"""{BASE}
    output.validator = "a.py"
    acceptance.script = "a.py"
    hooks.on_error = "a.py"
    context.regions.own = {{ kind = "custom", script = "a.py" }}
    [stages.split]
    mode = "fan_out"
    worker_agent = "chat"
    items_from.script = "a.py"
    [stages.last]
    function = "a.py:items"
    [agent.output]
    validator = "a.py"
    [context.regions.all]
    kind = "custom"
    script = "a.py"
    """
    code = "validate = check = on_error = render = items = print"
    child = load('extends = "lib/base.toml"', {"lib/base.toml": base, "lib/a.py": code})
    assert [file for _, file, _ in python_files(child)] == [str(tmp_path / "lib/a.py")] * 8


def test_a_server_at_another_address_does_not_get_the_bases_headers(load):
    server = '[mcp_servers.a]\nurl = "https://{}.example"\n'
    base = f'{BASE}{server.format("old")}headers.Authorization = "${{KEY}}"'
    assert load(EXTENDS + server.format("new"), {"base.toml": base}).mcp_servers["a"].headers == {}


def test_a_base_keeps_its_own_helpers_and_the_users_skills(load):
    base = f'{BASE}available_agents = ["helper"]\n[skills]\nfolders = ["~/skills"]'
    files = {
        "lib/base.toml": base,
        "lib/helper.toml": BASE.replace("Plan.", "The base's."),
        "helper.toml": BASE,
    }
    child = load('extends = "lib/base.toml"', files)
    assert Sources.gather(child, ())["helper"].stages["plan"].system_prompt == "The base's."
    assert child.skills.folders == ("~/skills",)


def test_the_editors_schema_requires_a_name_only_without_extends():
    valid = Draft202012Validator(json_schema()).is_valid
    tables = {"agent": {}, "stages": {"a": {"system_prompt": {"file": "p.md"}}}}
    assert valid({"extends": "base.toml", **tables}) and not valid(tables)


async def test_a_stored_run_needs_neither_file_again_and_keeps_its_bases_code(tmp_path):
    shared = tmp_path / "shared"
    (shared / "skills/tea").mkdir(parents=True)
    (shared / "skills/tea/SKILL.md").write_text("---\nname: tea\ndescription: Brews tea.\n---\nGo.")
    (shared / "tools.py").write_text(
        'from tickwork import tool\n@tool(read_only=True)\ndef ping() -> str:\n    "Ping."\n'
        '    return "pong"'
    )
    (shared / "base.toml").write_text(
        'agent = { name = "base", tools = ["tools.py"] }\nskills.folders = ["skills"]\n'
        '[stages.talk]\nmode = "chat"\navailable_tools = ["ping"]'
    )
    own = tmp_path / "own"
    own.mkdir()
    (own / "p.md").write_text("Speak softly.")
    (own / "agent.toml").write_text(
        'extends = "../shared/base.toml"\nstages.talk.system_prompt.file = "p.md"'
    )
    model = ScriptedModel(["Hello.", call("ping"), "Done."])
    options = {"providers": {"own": model}, "store": tmp_path / "runs.db"}
    async with World({"default_model": "own/m"}, **options) as world:
        await (await world.spawn(own, "Hi.", id="chat")).result()
    shutil.rmtree(own)
    (shared / "base.toml").unlink()
    async with World({"default_model": "own/m"}, **options) as world:
        assert await (await world.get("chat")).ask("Ping it.") == "Done."
    assert all(text in model.requests[-1].text for text in ("Speak softly.", "pong", "Brews tea."))
