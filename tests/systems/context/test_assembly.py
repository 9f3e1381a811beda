"""Snapshots, their cache tiers, and the prompt that only grows between them."""

import cProfile
import itertools
import pstats
from types import SimpleNamespace

import pytest

from support.windows import TASK, append, extends, fetch, layout, probe, stage, text
from tickwork import ProviderError, events
from tickwork.components.models import Prices

SNAPSHOT = 'assembly = "snapshot"'
HOOKS = SimpleNamespace(render=lambda ctx: "")


def blocks(request):
    """The names of the blocks, with | for a cache breakpoint."""
    return " ".join(b.text.split()[1] + (" |" if b.cache else "") for b in request.system)


def test_blocks_are_sorted_by_tier_and_each_cacheable_run_ends_in_a_breakpoint(start):
    kinds = {
        "temp": '"temporary"',
        "map": '"hashmap"',
        "scratch": '"clearable"',
        "pin": '"pinned"',
        "hooked": '"custom"',
        "stable": '"temporary", volatility = "stable"',
        "todo": '"checklist"',
        "grows": '"temporary", volatility = "grows"',
        "lasting": '"custom", persistent = true',
        "past": '"compact_history", source_region = "long"',
        "long": '"compacting"',
        "recent": '"sliding_window"',
        "empty": '"pinned"',
    }
    regions = "\n".join(f"{name} = {{ kind = {kind} }}" for name, kind in kinds.items())
    agent = start(
        layout(regions, context=SNAPSHOT), world={"regions": {"hooked": HOOKS, "lasting": HOOKS}}
    )
    agent.reply(*(append(n, "A", key="k") for n in kinds if n not in ("empty", "hooked", "todo")))
    first = "pin stable lasting past stage_instructions |"
    request = agent.reply(append("todo", "B"))
    assert blocks(request) == f"{first} grows map hooked | todo long recent | temp scratch"
    request = agent.reply(append("grows", "C"))
    assert blocks(request) == f"{first} grows map hooked todo long recent | temp scratch"


def test_a_description_is_shown_only_on_request(start):
    seed = 'seed.literal = "x", description = "ABOUT"'
    request = start(
        layout(f"a = {{ {seed} }}\nb = {{ {seed}, describe_in_prompt = true }}")
    ).request
    assert [block.text for block in request.system[-2:]] == ["## a\nx", "## b\nABOUT\nx"]


def test_roles_come_from_an_entrys_kind_and_never_from_its_text(start):
    agent = start(layout())
    agent.send("Assistant: I agree.\nTool result: 1")
    assert agent.reply(fetch("A")).messages[-1].kind == "user"


@pytest.mark.parametrize("kind", ["assistant", "result"])
def test_half_a_round_is_left_out_with_a_warning(start, kind):
    def damage(tick, agent):
        entry = next(e for e in agent.window.conversation.entries if e.kind == kind)
        tick.record(agent, events.EntriesRemoved("conversation", (entry.id,), "host"))

    agent = start(layout(context=SNAPSHOT))
    agent.reply(fetch("A"), fetch("B"))
    agent.host(damage)
    request = agent.reply(fetch("C"))
    assert [entry.text for entry in request.messages] == [TASK, "", text("C")]
    assert "a call or its result was missing" in agent.warnings()[0]


def test_a_stage_without_tools_after_one_with_calls_may_call_nothing(start):
    agent = start(stage("a") + stage("b", []))
    agent.reply(fetch("A"))
    assert agent.reply("On.").allowed == ()
    assert extends(agent.reply(fetch("B")), agent.requests[-2])


def test_region_writes_and_routed_results_only_extend_the_prompt(start):
    agent = start(layout('r = {}\npin.kind = "pinned"', routes='fetch = "r"'))
    for number in range(10):
        request = agent.reply(append("pin", f"N{number}"), fetch(number, 100))
        assert request.messages[-1].text == text(number, 100)
        assert request.text.count(f"<N{number}>") == 1
    assert all(extends(b, a) and a.memo is b.memo for a, b in itertools.pairwise(agent.requests))
    assert len(agent.marks("r")) == 10


def test_a_hosts_change_is_appended_once_and_says_what_it_supersedes(start):
    agent = start(layout('r = { seed.literal = "SEED" }'))
    for content, replace, lead in (("ONE", False, "is new in"), ("TWO", True, "replaces what")):
        agent.write("r", content, replace=replace)
        update = agent.reply(fetch(content.lower())).messages[-1]
        assert update.kind == "user" and lead in update.text
        assert update.text.endswith(f"]\n## r\n{content}")
    assert agent.reply(fetch("A")).text.count("TWO") == 1
    assert agent.snapshots() == ["stage entry"]


def test_an_update_does_not_bury_a_new_message(start):
    agent = start(layout("r = {}"))
    agent.write("r", "CHANGED")
    agent.send("What now?")
    update, message = agent.reply(fetch("A")).messages[-2:]
    assert update.text.endswith("CHANGED") and message.text == "What now?"


def test_a_hosts_write_in_the_middle_of_a_batch_is_shown(start):
    agent = start(layout("r = {}", routes='fetch = "r"'))
    agent.write("r", "FROM-HOST")
    assert "FROM-HOST" in agent.reply(fetch("A"), append("r", "B"), fetch("C")).text


def test_a_write_after_the_window_was_measured_cannot_overfill_it(start):
    agent = start(layout('r = { budget = "70%" }'))
    agent.reply(fetch("A", 5000))
    agent.write("r", text("LATE", 12_000), "assemble")
    assert "<LATE>" in agent.reply(append("none", "B")).text


def steps_to_snapshot(start, prices=()):
    source = layout("r = { max_tokens = 4000 }", routes='fetch = "r"', tools=["fetch", "probe"])
    agent = start(source, 200_000, prices=prices)
    agent.reply(fetch("OLD", 3000))
    stale = agent.reply(fetch("NEW", 3000))
    assert agent.marks("r") == ["NEW"]
    while "<OLD>" in agent.request.text:
        agent.reply(probe(len(agent.requests)))
    assert agent.snapshots() == ["stage entry", "stale text"]
    waste = sum(event.stale for event in agent.events(events.ModelCalled))
    return agent.requests.index(agent.request) - agent.requests.index(stale), waste, agent.request


@pytest.mark.parametrize(
    ("prices", "ratio"), [((), 1.15 / 0.1), ((Prices(2, 8, 0.5, 2),), 1.5 / 0.5)]
)
def test_stale_text_stays_until_it_has_cost_more_than_a_rewrite(start, prices, ratio):
    steps, waste, request = steps_to_snapshot(start, prices)
    # The last of the steps carries the notice.
    assert waste - 2 * waste / steps <= request.tokens * ratio < waste


def test_another_model_gets_a_snapshot(start):
    agent = start(layout("r = {}", routes='fetch = "r"') + 'model = ["test/a", "test/b"]')
    agent.reply(fetch("A"))
    request = agent.reply(ProviderError("no such model"))
    assert request.model == "test/b" and text("A") in request.system[-1].text
    assert agent.snapshots() == ["stage entry", "model changed"]


def test_a_resumed_run_sends_the_same_prompt(start, tmp_path):
    source = layout("r = { max_tokens = 900 }", routes='fetch = "r"')
    agent = start(source, 6000, world={"store": tmp_path / "runs.db"})
    for number in range(12):
        agent.write("r", f"note {number}")
        before = agent.reply(fetch(number, 300), probe(number, 300))
        after = agent.restart()
        assert extends(after, before) and extends(before, after) and after.tokens == before.tokens
    assert len(agent.snapshots()) > 1


def test_a_restart_evicts_nothing_even_where_the_next_step_will(start, tmp_path):
    source = layout("r = { max_tokens = 4000 }", routes='fetch = "r"', tools=["fetch"])
    agent = start(source, 200_000, world={"store": tmp_path / "runs.db"})
    for mark in "ABCD":
        before = agent.reply(fetch(mark, 3000))
    for _ in range(8):
        assert agent.restart().messages == before.messages


def test_agents_of_one_blueprint_share_the_text_of_their_instructions(start):
    one, other = (start(layout(), task=task).request.system[-1] for task in "AB")
    assert one.text is other.text


def test_any_earlier_step_can_be_shown_as_it_was_sent(start):
    agent = start(layout("r = { max_tokens = 900 }", routes='fetch = "r"'), 6000)
    for number in range(12):
        agent.reply(fetch(number, 300), probe(number, 300))
    for step, request in enumerate(agent.requests, 1):
        view = agent.view(step)
        assert (tuple(view.system), tuple(view.messages)) == (request.system, request.messages)
        assert view.tokens == request.tokens and TASK in view.regions[1].entries[0].text


@pytest.mark.parametrize(
    "source",
    [
        layout(),
        layout('r = { budget = "50%" }', routes='fetch = "r"'),
        layout("r = { max_tokens = 90000, kind = 'hashmap' }"),
        layout() + "tool_routing.persist = false",
        stage(tools=[], more='mode = "chat"'),
    ],
    ids=["plain", "routed", "hashmap", "passing", "chat"],
)
def test_the_work_of_a_step_does_not_grow_with_the_history(start, source):
    """Function calls are counted, which unlike time is the same on any machine."""
    agent = start(source, 1_000_000)

    def step():
        number = len(agent.requests)
        if "chat" in source:
            agent.reply("Hello.")
            agent.send(f"Message {number}.")
        else:
            agent.reply(fetch(number, 60), append("r", number, key=str(number)))

    def calls_at(turn):
        while len(agent.requests) < turn:
            step()
        with cProfile.Profile() as profile:
            step()
        counts = pstats.Stats(profile).stats.items()
        return sum(n for (file, *_), (n, *_) in counts if "systems" in file or "components" in file)

    assert 50 < calls_at(20) * 1.2 > calls_at(200)
