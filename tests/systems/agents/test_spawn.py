"""The agent tools, what a child inherits, and the limits of a whole tree."""

import asyncio
import re

import pytest

from support.staging import last, results, system, warned
from support.worlds import StrictModel, blueprint, play, steps, world_for
from tickwork import ProviderError
from tickwork.components.events import AgentEnded, AgentSpawned
from tickwork.testing import call

TOOLS = """available_tools = [
    "spawn_agent", "check_agent", "wait_for_agent", "send_to_agent", "kill_agent", "fan_out",
]
available_agents = ["*"]
nudge.enabled = false
"""
LEAD = f"[stages.lead]\n{TOOLS}"
CHILD = '[agent]\nname = "helper"\n[stages.help]\nsystem_prompt = "CHILD"\n'


def spawn(task="Help.", name="helper", **more):
    return call("spawn_agent", blueprint=name, task=task, **more)


@pytest.fixture
def family(tmp_path):
    """Play a lead from a list or a generator, and its children from a function."""
    home = tmp_path / "lead"
    home.mkdir()

    def run(lead, child, text=LEAD, helper=CHILD, **options):
        (tmp_path / "helper.toml").write_text(helper)
        turn = steps(one for one in lead) if isinstance(lead, list) else steps(lead)

        def model(request):
            if request.memo is None:
                return "GIST"
            return child(request) if "CHILD" in system(request) else turn(request)

        return play(text, model, folder=home, workdir=tmp_path, **options)

    return run


def never(request):
    return asyncio.Event().wait()


async def test_children_of_one_batch_run_together_each_with_a_clean_window(family):
    both = asyncio.Barrier(2)

    async def child(request):
        await both.wait()
        assert "The task." not in request.text
        return re.search(r"part \d", request.text)[0] + " done"

    played = await family([[spawn("part 1", wait=True), spawn("part 2", wait=True)], "ok"], child)
    assert [text[-11:] for text in results(played.requests[-1])] == ["part 1 done", "part 2 done"]
    assert (played.result.usage.calls, played.result.warnings) == (4, [])


async def test_a_waiting_parent_holds_no_slot(family):
    config = {"providers": {"test": {"max_concurrent": 1}}}
    played = await family([spawn(wait=True), "ok"], lambda r: "hi", world={"config": config})
    assert played.result.output == "ok"


async def test_a_parent_can_poll_steer_and_wait(family):
    steered = asyncio.Event()

    async def child(request):
        await steered.wait()
        return last(request)

    def lead():
        yield spawn()
        for _ in range(8):
            request = yield call("check_agent", agent_id="1")
        assert "running" in last(request)
        yield call("send_to_agent", agent_id="1", message="GO LEFT")
        steered.set()
        request = yield call("wait_for_agent", agent_id="1")
        assert last(request).endswith("complete:\nGO LEFT")
        yield call("send_to_agent", agent_id="1", message="More.")
        request = yield call("wait_for_agent", agent_id="1")
        yield last(request)

    assert (await family(lead(), child)).result.output.startswith(
        "Agent 1 is complete:\nStage help"
    )


async def test_a_child_ends_when_it_is_killed_or_with_a_warning_when_its_parent_ends(family):
    played = await family([[spawn(), spawn()], call("kill_agent", agent_id="1"), "ok"], never)
    ends = [(e.agent, e.status) for e in played.events if isinstance(e, AgentEnded)]
    assert ends == [("1", "cancelled"), ("2", "cancelled"), ("main", "complete")]
    assert warned(played.result, "agent 2") and not warned(played.result, "agent 1")


async def test_requires_children_waits_for_them(family):
    async def child(request):
        await asyncio.sleep(0.05)
        return "late"

    played = await family([spawn(), "ok"], child, LEAD + "requires_children = true")
    assert [e.status for e in played.events if isinstance(e, AgentEnded)] == ["complete"] * 2


async def test_a_failed_child_is_an_error_result_and_a_warning(family):
    played = await family([spawn(wait=True), "All is well."], lambda r: ProviderError("IT BROKE"))
    assert played.requests[-1].messages[-1].is_error
    assert played.result.status == "complete" and warned(played.result, "agent 1", "IT BROKE")


async def test_a_child_in_a_chat_stage_answers_its_parent_and_ends(family):
    played = await family([spawn(wait=True), "ok"], lambda r: "hi", helper=CHILD + 'mode = "chat"')
    assert played.result.status == "complete"


async def test_an_agent_reaches_only_its_descendants_and_blueprints_known_by_name(family, tmp_path):
    def child(request):
        others = [call("kill_agent", agent_id=id) for id in ("main", "1", "2")]
        return "\n".join(results(request)) or others

    def lead():
        (tmp_path / "fresh.toml").write_text(CHILD)
        names = ("fresh", "../helper.toml", str(tmp_path / "helper.toml"))
        request = yield [spawn(name=name) for name in names]
        assert ["cannot start the blueprint" in text for text in results(request)] == [True] * 3
        request = yield [spawn(wait=True), spawn(wait=True)]
        yield request.text

    result = (await family(lead(), child, helper=CHILD + TOOLS)).result
    assert result.output.count("You have no agent") == 6


async def test_fan_out_is_a_plain_tool_in_any_stage(family):
    work = [{"id": name, "context": name} for name in ("x", "y")]
    lead = [call("fan_out", items=work), call("fan_out", items=work, agent="helper"), "ok"]
    played = await family(lead, lambda request: "done")
    unnamed, report = results(played.requests[-1])
    assert "helper" in unnamed and report.endswith("### x\ndone\n\n### y\ndone")


async def test_transforms_say_what_a_child_inherits(family):
    text = f"""{LEAD}
    [context.regions]
    plan.seed.literal = "PLAN"
    story.seed.literal = "{"STORY " * 200}"
    record.seed.literal = '{{"keep": "YES", "other": "NO!"}}'
    secret.seed.literal = "SECRET"
    [[transforms]]
    from_blueprint = "test"
    to_blueprint = "helper"
    mappings = [
        {{ from_region = "plan", to_region = "brief" }},
        {{ from_region = "story", to_region = "brief", transform = "summarize" }},
        {{ from_region = "record", to_region = "brief", transform = "extract", fields = ["keep"] }},
    ]
    """
    helper = CHILD + '[context.regions.brief]\nkind = "pinned"'
    seen = last((await family([spawn(wait=True), "ok"], system, text, helper)).requests[-1])
    assert 'PLAN\n\nGIST\n\n{"keep":"YES"}' in seen
    assert not any(word in seen for word in ("STORY", "NO!", "SECRET"))
    played = await family([spawn(wait=True), "ok"], system, text, CHILD)
    assert warned(played.result, "helper", "brief")


@pytest.mark.parametrize(
    ("lead", "helper", "config", "said"),
    [
        ('tool_permissions.shell = "deny"', 'tool_permissions.shell = "allow"', {}, "denied"),
        ("", 'tool_permissions.shell = "allow"', {}, "approval"),
        (
            "",
            '[safe_commands]\nshell = ["touch"]',
            {"safe_commands": {"shell": ["touch"]}},
            "approval",
        ),
    ],
)
async def test_a_child_cannot_widen_what_its_parent_may_do(
    family, tmp_path, lead, helper, config, said
):
    def child(request):
        return last(request) if results(request) else call("shell", command="touch made")

    helper = f'{CHILD}available_tools = ["shell"]\n{helper}'
    options = {"unattended": True, "world": {"config": config}}
    played = await family([spawn(wait=True), "ok"], child, LEAD + lead, helper, **options)
    assert said in last(played.requests[-1]) and not (tmp_path / "made").exists()


def breeder(request):
    """Every agent starts three more like itself."""
    return "done" if results(request) else [spawn(name="test", wait=True)] * 3


@pytest.mark.parametrize(("depth", "agents"), [(0, 1), (1, 4), (2, 13)])
async def test_depth_is_limited_across_the_tree(depth, agents):
    played = await play(f'[agent]\nname = "test"\nmax_child_depth = {depth}\n{LEAD}', breeder)
    assert sum(isinstance(event, AgentSpawned) for event in played.events) == agents
    assert played.result.status == "complete"
    assert any(f"max_child_depth is {depth}" in last(request) for request in played.requests)


async def test_a_child_cannot_raise_the_depth_limit(family):
    def child(request):
        return last(request) if results(request) else spawn(wait=True)

    text = f'[agent]\nname = "test"\nmax_child_depth = 1\n{LEAD}'
    helper = CHILD.replace("[stages", "max_child_depth = 9\n[stages") + TOOLS
    played = await family([spawn(wait=True), "ok"], child, text, helper)
    assert "max_child_depth is 1" in last(played.requests[-1])


@pytest.mark.parametrize(
    ("limit", "low", "used"),
    [
        ("max_agents", 5, lambda agents, usage: agents),
        ("max_tokens", 9000, lambda agents, usage: usage.input_tokens + usage.output_tokens),
        ("max_cost_usd", 0.009, lambda agents, usage: usage.cost_usd),
    ],
)
async def test_count_and_spend_are_limited_across_the_tree(limit, low, used):
    text = f"{LEAD}[limits]\n{limit} = {low}"
    async with world_for(StrictModel(breeder, price=1)) as world:
        run = await world.spawn(blueprint(text), "The task.")
        result = await run.result()
        (info,) = await world.runs()
        assert result.status == "paused" and limit in result.reason
        assert low / 2 < used(info.agents, result.usage) <= low
        await run.resume({limit: low * 100})
        assert (await run.result()).status == "complete"
        assert (await world.runs())[0].agents == 40
