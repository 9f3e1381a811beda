"""A mistake is refused with its file, line, key and remedy."""

import pytest

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.errors import BlueprintError

TOOLS = ["read_file", "shell", "todo_add", "list_dir", "current_time", "runtime_info"]


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("max_child_depth", "max_child_dept", "did you mean 'max_child_depth'"),
        ("[compaction]", "[compation]", "did you mean 'compaction'"),
        ("fallbacks", "falbacks", "did you mean 'fallbacks'"),
        ('"compacting"', '"compactng"', "did you mean 'compacting'"),
        ('"7%"', '"lots"', "context.regions.brief.budget: 'lots' is not a percentage"),
        ('"7%"', "0.07", 'like "30%"'),
        ('"lab/big", "claude', '"big", "claude', 'write "provider/name"'),
        ("max_revisits = 2", 'max_revisits = "2"', "a whole number without quotes"),
        ("max_revisits = 2", "max_revisits = -1", "greater than or equal to 0"),
        ('available_tools = ["read_file"]', 'available_tools = "ls"', "expected a list"),
        ('merge_stage = "report"', 'merge_stage = "reprot"', "did you mean 'report'"),
        ("transitions.report]", "transitions.reprt]", "did you mean 'report'"),
        ('worker_stage = "scan"', 'worker_stage = "plan"', "must set allow_as_worker"),
        ('read_file = "reading"', 'read_file = "raeding"', "did you mean 'reading'"),
        ('_items = "todo"', '_items = "tree"', 'must have kind = "checklist"'),
        ('region = "files"', 'region = "tree"', 'must have kind = "hashmap"'),
        ('from_region = "brief"', 'from_region = "breif"', "did you mean 'brief'"),
        ('"Try again" =', '"Try agian" =', "did you mean 'Try again'"),
        ('    "todo_add"', '    "todo_ad"', "available_tools[2]: unknown tool 'todo_ad'"),
        ('bash = "ask"', 'bsh = "ask"', "unknown tool 'bsh'"),
        ('"runtime_info"', '"runtime"', "did you mean 'runtime_info'"),
        ('["wiki"]', '["wikis"]', "unknown MCP server 'wikis'"),
        ('type = "object"', 'type = "thing"', "not a usable JSON Schema"),
        ("max_tokens = 99", "stop = 1999-01-01 10:00:00", "must be JSON"),
        ("max_tokens = 800", "max_items = 3", 'no effect without kind = "sliding_window"'),
        ("max_revisits = 2", "max_workers = 2", 'no effect without mode = "fan_out"'),
        ('hint = "The plan is ready"', "stuck_after_iterations = 2", 'condition = "stuck"'),
        ('tool = "current_time"', 'glob = "*", literal = "x"', "exactly one of"),
        ("{ max_result_tokens = 500 }", '"tree", shell = "tree"', "another name for shell"),
        ('clear = ["tree"]', 'clear = ["conversation"]', "already listed"),
        ('assembly = "snapshot"', 'target = "80%"', "below high_water"),
        ('tool = "current_time"', 'rhai = "clock.rhai"', "Python"),
        ("[stages.scan]", "[stages.scan", "not valid TOML"),
    ],
)
def test_one_mistake_is_one_problem_on_its_line(tmp_path, everything, right, wrong, said):
    path = tmp_path / "agent.toml"
    path.write_text(everything.replace(right, wrong, 1), encoding="utf-8")
    with pytest.raises(BlueprintError) as caught:
        Blueprint.load(tmp_path).check_tools(TOOLS)
    line = everything[: everything.index(right)].count("\n") + 1
    assert len(caught.value.problems) == 1, caught.value
    assert str(caught.value).startswith(f"{path}:{line}: ")
    assert said in str(caught.value)


def test_mistakes_of_every_sort_are_reported_together_in_line_order(refusal):
    problems = refusal(
        "[context.regions]\n"
        'a = { kind = "sliding", max_items = 3 }\n'
        'b = { kind = "pinned", max_items = 3 }\n'
        "[stages.one]\n"
        'transitions.two = { gate = { require_regions = ["a", "c"] } }\n'
        'sytem_prompt = "x"\n'
    )
    assert [(problem.line, problem.key) for problem in problems] == [
        (4, "context.regions.a.kind"),
        (5, "context.regions.b.max_items"),
        (7, "stages.one.transitions.two"),
        (7, "stages.one.transitions.two.gate.require_regions[1]"),
        (8, "stages.one.sytem_prompt"),
    ]


def test_a_misspelt_layout_does_not_make_its_regions_unknown(refusal):
    text = '[context.regoins]\na = {}\n[stages.s]\ntool_routing.default_region = "a"'
    assert [problem.key for problem in refusal(text)] == ["context.regoins"]


def test_a_key_in_its_other_spelling_has_its_own_line(refusal):
    text = '[context.regions.a]\nmax_tokens = 9\npinned = "maybe"\n[stages.s]'
    assert [problem.line for problem in refusal(text)] == [5]


def test_each_of_several_array_tables_has_its_own_lines(refusal):
    point = '[[stages.a.interaction_points]]\nname = "p"\n'
    assert [problem.line for problem in refusal(f"{point}{point}promt = 'x'")] == [7]


def test_an_empty_file_says_what_it_lacks():
    with pytest.raises(BlueprintError, match=r"(?s)agent: is missing.*stages: is missing"):
        Blueprint.from_toml("")


def test_a_harmless_key_without_effect_is_a_warning(load):
    (warning,) = load("[stages.a]\nmax_workers = 30").warnings
    assert (warning.line, warning.key) == (4, "stages.a.max_workers")


def test_a_wildcard_stands_for_the_tools_of_its_server_only(load):
    blueprint = load('[stages.a]\navailable_tools = ["db__query"]\navailable_connectors = ["db"]')
    blueprint.check_tools(["db__*"])
    blueprint.check_tools(["db__query"])
    for known in (["web__*"], ["db__insert"]):
        with pytest.raises(BlueprintError, match="unknown tool 'db__query'"):
            blueprint.check_tools(known)


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("hook.rhai", "write it in Python"),
        ("absent.py", "no file 'absent.py'"),
        ("../outside.py", "outside the blueprint's folder"),
        ("link.py", "outside the blueprint's folder"),
        ("broken.py", "broken.py:2: "),
        ("other.py", "must define on_error(ctx)"),
    ],
)
def test_a_script_that_cannot_serve_is_refused(refusal, tmp_path, file, said):
    folder = tmp_path / "agent"
    folder.mkdir()
    (tmp_path / "outside.py").write_text("def on_error(ctx): pass")
    (folder / "link.py").symlink_to(tmp_path / "outside.py")
    (folder / "broken.py").write_text("\ndef on_error(ctx:\n")
    (folder / "other.py").write_text("def on_completion(ctx): pass")
    (problem,) = refusal(f'[stages.a]\nhooks.on_error = "{file}"', folder)
    assert said in problem.message


def test_code_is_listed_without_being_run(load, tmp_path):
    (tmp_path / "all.py").write_text("raise SystemExit\nasync def on_error(ctx): pass")
    text = (
        'tools = ["all.py"]\n[mcp_servers.db]\ncommand = "db"\nargs = ["a b"]\n'
        '[stages.a]\nhooks.on_error = "all.py"\nacceptance.command = "make test"'
    )
    assert load(text, tmp_path).code() == [
        "Python file all.py",
        "acceptance command: make test",
        "MCP server db: db 'a b'",
    ]


def test_a_rhai_file_beside_the_manifest_is_only_a_warning(load, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "search.rhai").touch()
    (warning,) = load("[stages.a]", tmp_path).warnings
    assert "tools/search.rhai is not used" in warning.message


def many(line, count):
    return "".join(line.format(number) + "\n" for number in range(count))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        pytest.param("# " + "x" * 2**20, "1 MiB", id="bytes"),
        pytest.param(many("[stages.s{}]", 501), "limit is 500", id="stages"),
        pytest.param(many("[stages.s{}]", 60_000), "limit is 500", id="a megabyte of stages"),
        pytest.param(many("[context.regions.r{}]", 201), "limit is 200", id="regions"),
        pytest.param(
            "[context.regions]\n" + many("r{}={{}}", 90_000), "limit is", id="a megabyte of regions"
        ),
        pytest.param("a" + ".a" * 400_000 + "=1", "nested too deeply", id="dots"),
        pytest.param("a=" + "[" * 400_000, "nested too deeply", id="brackets"),
        pytest.param('a="' + '\\"' * 400_000, "not valid TOML", id="quotes"),
        pytest.param(many("k{}=1", 3000) + "[stages.a]", "stopped after 100", id="mistakes"),
    ],
)
def test_excess_is_refused_by_its_limit(refusal, text, said):
    assert said in refusal(text)[-1].message


def test_a_blueprint_at_the_limits_loads(load):
    blueprint = load(many("[stages.s{}]", 500) + many("[context.regions.r{}]", 200))
    assert list(blueprint.edges("s498")) == ["s499"]
