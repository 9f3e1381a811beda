"""Layouts, edges and inputs that a blueprint implies."""

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.regions import Seed
from tickwork.blueprints.stages import Stage

FAN_OUT = """
[stages.split]
mode = "fan_out"
worker_stage = "scan"
{}
[stages.scan]
allow_as_worker = true
[stages.sort]
[stages.report]
"""


def test_a_bare_stage_sees_the_task_its_instructions_and_the_conversation(load):
    layout = load("[stages.a]").layout("a")
    assert {name: region.kind for name, region in layout.items()} == {
        "task": "pinned",
        "stage_instructions": "pinned",
        "conversation": "sliding_window",
    }
    assert layout["task"].seed == Seed(caller="task")
    assert (layout["conversation"].max_items, layout["conversation"].tokens(8000)) == (10**9, 8000)


def test_a_stage_with_its_own_layout_hides_the_rest_but_keeps_the_agents_essentials(everything):
    blueprint = Blueprint.from_toml(everything)
    layout = blueprint.layout("scan")
    assert list(layout) == ["task", "scratch", "tool_results", "stage_instructions", "conversation"]
    assert (layout["tool_results"].kind, layout["tool_results"].budget) == ("temporary", 0.3)
    assert all(layout[name] == blueprint.context.regions[name] for name in ("task", "conversation"))
    assert not {"scratch", "tool_results"} & blueprint.layout("report").keys()


def test_the_task_goes_to_the_region_that_seeds_from_it(load):
    blueprint = load('[context.regions]\nquery = { kind = "pinned", seed = "task" }\n[stages.a]')
    assert blueprint.task_region == "query"
    assert "task" not in blueprint.layout("a")


def test_the_task_has_a_home_when_its_name_is_used_for_something_else(load):
    blueprint = load('[context.regions]\ntask.seed.literal = "fixed"\n[stages.a]')
    assert blueprint.layout("a")[blueprint.task_region].seed == Seed(caller="task")
    assert blueprint.layout("a")["task"].seed == Seed(literal="fixed")


def test_inputs_come_from_seeds_and_item_lists(everything):
    assert Blueprint.from_toml(everything).inputs == {"brief": False, "targets": True}


def test_a_stage_falls_through_past_workers_and_a_worker_ends(load):
    blueprint = load(FAN_OUT.format(""))
    assert list(blueprint.edges("split")) == ["sort"]
    assert blueprint.edges("scan", worker=True) == blueprint.edges("report") == {}


def test_an_empty_transitions_table_ends_the_run(load):
    assert load("[stages.a]\ntransitions = {}\n[stages.b]").edges("a") == {}


def test_merge_stage_is_the_normal_edge_beside_the_escapes(load):
    text = 'merge_stage = "report"\ntransitions.sort.condition = "error"'
    edges = load(FAN_OUT.format(text)).edges("split")
    assert {name: edge.condition for name, edge in edges.items()} == {
        "sort": "error",
        "report": "always",
    }


def test_merge_stage_keeps_its_transform_and_displaces_other_edges_with_a_warning(load):
    text = 'merge_stage = "report"\ntransitions = { sort = {}, report.transform = "clear" }'
    blueprint = load(FAN_OUT.format(text))
    assert {name: e.transform for name, e in blueprint.edges("split").items()} == {
        "report": "clear"
    }
    assert [warning.key for warning in blueprint.warnings] == ["stages.split.transitions.sort"]


def test_an_updated_copy_derives_its_own_facts(load):
    blueprint = load("[stages.a]")
    assert blueprint.edges("a") == {}
    longer = blueprint.model_copy(update={"stages": {"a": Stage(), "b": Stage()}})
    assert list(longer.edges("a")) == ["b"]
