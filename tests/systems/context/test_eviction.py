"""The cascade, step by step, and the estimate that sets it off."""

import math
import re
from types import SimpleNamespace

import pytest

from support.model_server import APIS, Answer, ModelServer
from support.model_server import call as wire_call
from support.windows import TASK, append, extends, fetch, layout, probe, text
from support.worlds import blueprint
from tickwork import ProviderError, World, events, tool
from tickwork.components.text import estimate
from tickwork.testing import call

ROOM = 20_000 - 4096
REGIONS = """
pin = { kind = "pinned" }
list = { kind = "checklist" }
recent = { kind = "sliding_window" }
strict = { admission = "reject" }
lasting = { kind = "custom", persistent = true }
scratch = { kind = "clearable", budget = "60%" }
hooked = { kind = "custom", budget = "60%" }
one = { budget = "60%" }
two = { budget = "60%" }
long = { kind = "compacting", budget = "100%" }
"""
UNTOUCHED = ("pin", "list", "recent", "strict", "lasting")


@pytest.fixture
def pressed(start):
    """Fill regions with entries of 500 tokens, and then go over the high-water mark."""

    def begin(choice=(), conversation=0, **counts):
        hooks = SimpleNamespace(
            render=lambda ctx: "".join(entry.text for entry in ctx.entries),
            on_overflow=lambda ctx: choice,
        )
        agent = start(
            layout(REGIONS, context='assembly = "snapshot"', tools=["fetch"]),
            world={"regions": {"hooked": hooks, "lasting": hooks}},
        )
        for name in UNTOUCHED:
            agent.write(name, text(name))
        for name, count in counts.items():
            for number in range(count):
                agent.write(name, text(number, 500))
        agent.reply(fetch("first", conversation * 500))
        assert not agent.events(events.PressureRose)
        agent.reply(fetch("last", int(0.76 * ROOM) - agent.request.tokens))
        assert len(agent.events(events.PressureRose)) == 1
        assert agent.request.tokens < 0.55 * ROOM
        assert all(agent.marks(name) == [name] for name in UNTOUCHED)
        return agent

    return begin


def test_stale_text_goes_first(start):
    agent = start(layout("r = { max_tokens = 3000 }\ns = {}", routes='fetch = "r", probe = "s"'))
    agent.reply(probe("S"))
    while not agent.events(events.PressureRose):
        before = agent.request
        agent.reply(fetch(len(agent.requests), 2500))
    assert agent.snapshots() == ["stage entry", "pressure"]
    assert agent.request.tokens < before.tokens - 4000
    assert list(agent.freed()) == ["region full"] and agent.marks("s") == ["S"]


def test_then_a_clearable_region_goes_whole(pressed):
    agent = pressed(scratch=14, hooked=2, one=2, long=2)
    assert agent.freed() == {"cleared": pytest.approx(7000, rel=0.05)}
    assert not agent.marks("scratch")


def test_then_a_custom_regions_own_choice_stands(pressed):
    agent = pressed(choice=range(2, 12), scratch=1, hooked=14, one=2, long=2)
    assert list(agent.freed()) == ["cleared", "on_overflow"]
    assert agent.freed()["on_overflow"] == pytest.approx(5000, rel=0.05)
    assert agent.marks("hooked") == ["0", "1", "12", "13"]


def test_then_the_oldest_entries_go_in_turn_and_no_more_than_needed(pressed):
    agent = pressed(hooked=6, one=6, two=6, long=2)
    assert agent.freed() == {"oldest": pytest.approx(3600, rel=0.05)}
    assert [agent.marks(name)[0] for name in ("hooked", "one", "two")] == ["3", "2", "2"]


def test_then_a_compacting_region_is_summarised(pressed):
    agent = pressed(one=1, long=16, conversation=2)
    assert list(agent.freed()) == ["oldest", "pressure summary"]
    assert agent.freed()["pressure summary"] == pytest.approx(8000, rel=0.05)
    assert "SUMMARY-TEXT" in agent.request.text and text("first", 1000) in agent.request.text


def test_the_conversation_goes_last(pressed):
    agent = pressed(choice=[0], scratch=1, hooked=1, one=1, long=1, conversation=10)
    *first, last = agent.freed()
    assert first == ["cleared", "on_overflow", "oldest", "pressure summary"] and last == "release"


def test_the_marks_can_be_moved(start):
    agent = start(
        layout('r = { budget = "90%" }', context='high_water = "40%"\ntarget = "30%"')
        + 'tool_routing.default_region = "r"'
    )
    sizes = [agent.reply(fetch(number, 300)).tokens / ROOM for number in range(30)][15:]
    assert 0.37 < max(sizes) < 0.4 and 0.27 < min(sizes) < 0.3


def test_tool_definitions_and_the_output_limit_count(start):
    @tool(description=text("manual", 4000))
    def wordy() -> str: ...

    def at_pressure(source, **options):
        agent = start(source, **options)
        while not (rose := agent.events(events.PressureRose)):
            agent.reply(fetch(len(agent.requests), 300))
        reserved = agent.request.max_output_tokens
        assert 0 <= rose[0].tokens - 0.75 * (20_000 - reserved) < 400
        return len(agent.requests), reserved

    plain, limit = layout(tools=["fetch"]), "model.parameters.max_tokens = "
    steps, reserved = at_pressure(plain)
    defined = layout(tools=["fetch", "wordy"]) + "deferred_tools = []"
    assert at_pressure(defined, world={"tools": [wordy]})[0] <= steps - 10
    assert [reserved, *(at_pressure(f"{plain}{limit}{n}")[1] for n in (100, 9000))] == [
        4096,
        100,
        5000,
    ]


def test_a_window_that_stays_above_target_is_not_compacted_at_every_step(start):
    agent = start(layout(), task=text("T", 10_500))
    for number in range(60):
        assert agent.reply(fetch(number, 100)), agent.result
    assert all(event.tokens > 0.55 * ROOM for event in agent.events(events.PressureEased))
    assert 1 <= len(agent.summaries) <= 10


def test_a_window_that_cannot_fit_fails_with_each_regions_size(start):
    agent = start(layout('rules = { kind = "pinned", seed = "input" }'), inputs={"rules": "Obey."})
    agent.reply(ProviderError("too long", "overflow", limit=1200))
    assert agent.result.status == "failed"
    for part in ("room for 900", "task: ", "rules: ", "tool definitions: ", "larger window"):
        assert part in agent.result.error
    assert len(agent.requests) == 1 and not agent.summaries


def test_messages_that_fill_the_window_give_way_oldest_first(start):
    agent = start(layout(), 10_000)
    for number in range(6):
        agent.send(text(number, 2000))
        request = agent.reply(fetch(f"R{number}", 500))
        assert text(number, 2000) in request.text and text(f"R{number}", 500) in request.text
    assert "<0>" not in request.text and TASK in request.text
    assert "filled its window" in agent.warnings()[0]


def test_a_turn_larger_than_a_corrected_window_is_outlined(start):
    agent = start(layout("r = { max_tokens = 10 }"))
    agent.reply(append("r", "A", 4000))
    request = agent.reply(ProviderError("too long", "overflow", limit=4000))
    turn = request.messages[-2]
    assert turn.handle in turn.calls[0].arguments and request.tokens < 3000


@pytest.mark.parametrize("routes", ["", 'fetch = "r"'])
def test_a_batch_too_wide_for_the_window_leaves_its_handles(start, routes):
    agent = start(layout('r = { budget = "50%" }', routes=routes), 8000)
    request = agent.reply(*(fetch(number, 300) for number in range(150)))
    assert TASK in request.text and "too wide" in agent.warnings()[0]
    first = re.search(r"150 tool calls.* results as (h\d+)", request.messages[-1].text)[1]
    assert "(0)" in agent.ask(call("recall", handle=first)).text


def test_an_optional_seed_that_the_provider_finds_too_large_becomes_a_preview(start):
    region = 'r = { kind = "pinned", budget = "60%", seed = "input" }'
    agent = start(layout(region), 8000, inputs={"r": text("A", 3000)})
    request = agent.reply(ProviderError("too long", "overflow", sent=agent.request.tokens * 3))
    assert TASK in request.text and "<A>" in request.text and "(A)" not in request.text


# SmolLM2's counts. Larger vocabularies need fewer tokens for numbers and CJK.
@pytest.mark.parametrize(
    ("sample", "tokens"),
    [
        ("The worker retried the request until the queue was empty again. ", 13),
        ("def add(self, entry: Entry) -> None:\n    self.tokens += entry.tokens\n", 21),
        ("2026-03-01T12:00:07Z 10.2.33.41 500 18233\n", 42),
        ("数据库连接超时之后系统会自动重试", 28),
    ],
)
def test_the_first_estimate_is_near_for_prose_code_numbers_and_cjk(sample, tokens):
    assert 0.6 < estimate(sample * 20) / (tokens * 20) < 1.5


def test_each_reply_calibrates_the_next_estimate(start):
    def count(request):
        return (len(request.text) + len(repr(request.tools))) // 2

    agent = start(layout(), 60_000, count=count)
    for number in range(60):
        request = agent.reply(fetch(number, 500))
        if number and extends(request, agent.requests[-2]):
            assert request.tokens == pytest.approx(count(request), rel=0.1)
    assert agent.events(events.PressureRose)


@pytest.mark.parametrize("count", [0, -5, math.inf, math.nan])
def test_a_count_that_makes_no_sense_is_ignored(start, count):
    agent = start(layout(), count=lambda request: count)
    assert agent.reply(fetch("A", 500)).tokens == agent.window.prompt.tokens


def test_the_count_from_before_a_compaction_does_not_set_off_another(start):
    agent = start(layout())
    while not agent.events(events.PressureRose):
        agent.reply(fetch(len(agent.requests), 900))
    agent.reply(fetch("after"))
    assert len(agent.events(events.PressureRose)) == 1


@pytest.mark.parametrize("limit", [6000, None])
def test_an_overflow_lowers_the_window_and_the_request_shrinks(start, limit):
    agent = start(layout())
    for number in range(8):
        refused = agent.reply(fetch(number, 900))
    request = agent.reply(ProviderError("too long", "overflow", limit=limit))
    window = limit or int(refused.tokens * 0.9)
    assert agent.view().window == window
    for number in range(10):
        assert request.tokens + request.max_output_tokens <= window
        request = agent.reply(fetch(f"more{number}", 900))


def test_a_provider_that_refuses_everything_never_gets_the_same_request_twice(start):
    agent = start(layout())
    for number in range(8):
        agent.reply(fetch(number, 900))
    while agent.reply(ProviderError("too long", "overflow", limit=20_000)):
        assert agent.request.tokens < agent.requests[-2].tokens
    assert agent.result.status == "failed"


@pytest.mark.parametrize("api", APIS)
async def test_a_window_set_too_large_costs_one_refusal_in_every_dialect(api):
    @tool(read_only=True)
    async def page(number: int) -> str:
        """A page."""
        return text(number, 700)

    pages = iter(range(30))

    def model(seen):
        if not seen.tools:
            return "A summary."
        return next((wire_call("page", number=number) for number in pages), Answer("done"))

    with ModelServer(model, window=8000) as server:
        config = {"providers": {"lab": server.provider(api, context_window=100_000)}}
        async with World(config, [page]) as world:
            run = await world.spawn(blueprint(layout(tools=["page"])), TASK, model="lab/m")
            assert (await run.result()).output == "done"
    assert server.overflows == 1
