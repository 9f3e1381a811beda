"""What `validate` warns of, and its views for other tools."""

import tomllib

import pytest

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.lint import lint
from tickwork.blueprints.schemas import compile_schema
from tickwork.runtime.cli.editors import json_schema, mermaid

LOOP = """
[stages.write]
max_revisits = 2
[stages.check]
transitions.write = {}
"""


@pytest.mark.parametrize(
    ("text", "key", "said"),
    [
        ("[stages.a]\ntransitions = {}\n[stages.b]", "stages.b", "unreachable"),
        ("[stages.a]\n[stages.w]\nallow_as_worker = true", "stages.w", "unreachable"),
        (
            "[stages.a]\n[stages.b]\n[stages.c]\nallow_complete = true\ntransitions.a = {}",
            "stages.a",
            "cycle a -> b -> c -> a has no limit",
        ),
        ("[stages.a]\nmax_revisits = 1\ntransitions.a = {}", "stages.a", "no path from here ends"),
        (
            "[stages.a]\nmax_revisits = 1\nallow_complete = true\n[stages.b]\ntransitions.a = {}",
            "stages.b",
            "fails here once a cannot be revisited",
        ),
        (
            "[context.regions.r]\n"
            "[stages.a]\ncontext.regions = {}\ntool_routing.default_region = 'r'",
            "stages.a.tool_routing.default_region",
            "cannot see region 'r'",
        ),
        (
            "[stages.a]\ntransitions.b.gate.require_regions = ['r']\n[stages.b.context.regions.r]",
            "stages.a.transitions.b.gate.require_regions[0]",
            "cannot see region 'r'",
        ),
        (
            "[context.regions]\ntask.budget = '60%'\n"
            "r = { kind = 'pinned', budget = '50%' }\n[stages.a]",
            "context.regions",
            "110% of the window",
        ),
        (
            "[stages.a]\navailable_tools = ['ask_user_text']",
            "stages.a.available_tools[0]",
            "waits for a person",
        ),
        (
            "[stages.a]\ntransitions.b.gate.require_modifications = true\n[stages.b]",
            "stages.a.transitions.b.gate.require_modifications",
            "cannot be met",
        ),
        ("[stages.a]\nacceptance.command = 'make'", "stages.a.acceptance.command", "your rights"),
        (
            "[stages.a]\navailable_global_tools = true",
            "stages.a.available_global_tools",
            "no effect",
        ),
    ],
)
def test_each_doubtful_design_gets_one_warning(load, text, key, said):
    (problem,) = lint(load(text))
    assert problem.key == key and problem.line > 2
    assert said in problem.message


@pytest.mark.parametrize(
    "text",
    [
        f"{LOOP}transitions.end = {{}}\n[stages.end]",
        f"{LOOP}transitions.end.condition = 'dead_end'\n[stages.end]",
        "[stages.a]\nmax_revisits = 1\n"
        "[stages.b]\nmax_revisits = 1\nallow_complete = true\ntransitions.a = {}",
        "[stages.a]\navailable_tools = ['ask_user_text']\nallow_blocking_tools = true",
        "[context.regions]\na.budget = '80%'\nb.budget = '80%'\n[stages.a]",
    ],
)
def test_sound_designs_get_none(load, text):
    assert lint(load(text)) == []


def test_code_can_be_left_out(everything):
    text = everything.replace("max_file_tokens = 900", "track_reads = false")
    assert lint(Blueprint.from_toml(text), window=100_000, code=False) == []


def test_a_route_that_file_tracking_overrides_is_a_warning(everything):
    (problem,) = lint(Blueprint.from_toml(everything), code=False)
    assert problem.key == "stages.plan.tool_routing.overrides.read_file"
    assert "to 'files', not to 'reading'" in problem.message


def test_a_budget_in_tokens_is_judged_against_the_window(load):
    blueprint = load("[context.regions]\nr.max_tokens = 9000\n[stages.a]")
    assert lint(blueprint) == lint(blueprint, window=9000) == []
    assert "cannot fit a window of 8,000" in lint(blueprint, window=8000)[0].message


def test_the_graph_shows_every_sort_of_edge(everything):
    lines = {line.strip() for line in mermaid(Blueprint.from_toml(everything)).splitlines()}
    assert lines >= {
        's0["plan"]',
        "start --> s0",
        's0 -->|"The plan is ready"| s1',
        's0 -.->|"stuck"| s3',
        "s1 ==>|fan out| s2",
        "s1 --> s3",
        "s3 --> done",
    }
    assert not any(line.startswith("s2 ") for line in lines)


def test_a_name_cannot_break_the_graph(load):
    assert 's0["end #34;x#34;#93;"]' in mermaid(load("""[stages.'end "x"]']"""))


def test_the_editor_schema_takes_short_and_long_forms_and_no_unknown_key(everything):
    reasons = compile_schema(json_schema())
    assert reasons(tomllib.loads(everything)) == []
    assert reasons(tomllib.loads(Blueprint.from_toml(everything).to_toml())) == []
    assert reasons(tomllib.loads(everything.replace("max_revisits", "max_visits")))
    assert reasons(tomllib.loads(everything.replace('bash = "ask"', 'bash = "maybe"')))


@pytest.mark.parametrize(
    ("more", "warns"), [("", True), ('abort_options = ["No"]', False), ('style = "confirm"', False)]
)
def test_a_no_that_lets_the_run_go_on_is_pointed_out(more, warns):
    point = f'[[stages.a.interaction_points]]\nname = "ok"\noptions = ["Yes", "No"]\n{more}'
    found = lint(Blueprint.from_toml(f'[agent]\nname = "a"\n{point}'))
    assert any("goes on after 'No'" in problem.message for problem in found) == warns
