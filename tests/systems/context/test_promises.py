"""The four promises hold after every step, whatever the layout, the window and the model do.

TICKWORK_TEST_EXAMPLES=2000 searches for longer, from a new seed each time.
"""

import itertools
import json
import os
import re
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from support.windows import (
    FILLERS,
    MEMORY,
    TASK,
    Session,
    append,
    extends,
    fetch,
    probe,
    stage,
    text,
)
from tickwork import ProviderError, events
from tickwork.components.entries import Reasoning
from tickwork.components.text import estimate
from tickwork.runtime.recall.archive import Archive
from tickwork.systems.context.token_budget import evictable
from tickwork.testing import call

EXAMPLES = int(os.environ.get("TICKWORK_TEST_EXAMPLES", 0))
NAMES = ("a", "b", "c", "d")
KINDS = (
    'kind = "temporary"',
    'kind = "temporary", admission = "reject"',
    'kind = "pinned"',
    'kind = "clearable"',
    'kind = "checklist"',
    'kind = "hashmap"',
    'kind = "hashmap", max_entries = 2',
    'kind = "compacting"',
    'kind = "compacting", threshold_tokens = 300',
    'kind = "compact_history", source_region = "conversation"',
    'kind = "compact_history", source_region = "source"',
    'kind = "sliding_window", max_items = 3',
    'kind = "sliding_window", max_items = 3, strategy = "bulk", overflow = 2',
    'kind = "sliding_window", max_items = 3, strategy = "compact", compact_count = 2',
    'kind = "custom"',
    'kind = "custom", persistent = true',
)
CONVERSATIONS = (
    "",
    "",
    'conversation = { budget = "30%" }',
    'conversation = { budget = "100%", max_items = 5 }',
    'conversation = { budget = "100%", max_items = 6, strategy = "compact", compact_count = 4 }',
)
names = st.sampled_from((*NAMES, "source"))
shares = st.sampled_from((0.001, 0.02, 0.06, 0.15, 0.4, 2))
regions = st.tuples(st.sampled_from(KINDS), st.sampled_from((1, 10, 30, 60, 100)))
stages = st.tuples(
    st.dictionaries(st.sampled_from(NAMES), regions),
    st.sampled_from(CONVERSATIONS),
    st.sampled_from(("conversation", *NAMES, "source")),
    st.booleans(),
    st.sampled_from(("direct", "direct", "direct", "compact", "clear")),
    st.booleans(),
)


class Hooks:
    def render(self, ctx):
        return "\n".join(entry.text for entry in ctx.entries)

    def on_overflow(self, ctx):
        return range(1, len(ctx.entries), 2)


def rules(name):
    """Long enough for a revisit to refer to them, rather than repeat them."""
    return f"RULES-{name}." + " Work with care." * 20


def table(name, drawn, successor, chat):
    declared, conversation, route, persist, transform, deletes = drawn
    route = route if route in declared or route == "source" else "conversation"
    lines = [
        f'tool_routing = {{ overrides.fetch = "{route}", persist = {json.dumps(persist)} }}',
        'mode = "chat"' if chat else f'transitions.{successor}.transform = "{transform}"',
        f"[stages.{name}.context.regions]",
        'source = { kind = "compacting", budget = "20%" }',
        conversation,
        *(f'{n} = {{ {kind}, budget = "{share}%" }}' for n, (kind, share) in declared.items()),
    ]
    tools = ["fetch", "probe", *MEMORY[:2], *["context_delete"] * deletes]
    return stage(name, tools, "\n".join(lines)).replace(f"RULES-{name}", rules(name))


class Agent(RuleBasedStateMachine):
    agent = None

    @initialize(
        drawn=st.lists(stages, min_size=2, max_size=3),
        window=st.sampled_from((4000, 8000, 16_000, 50_000)),
        density=st.sampled_from((1, 0.7, 1.5)),
        assembly=st.sampled_from(("incremental", "incremental", "snapshot")),
        on_pressure=st.sampled_from(("compact", "compact", "handoff")),
        summary=st.sampled_from(("Short.", "", "Far too long. " * 900)),
        same_layout=st.booleans(),
        chat=st.sampled_from((False, False, True)),
        working_set=st.sampled_from(("100%", "100%", "10%")),
    )
    def start(
        self, drawn, window, density, assembly, on_pressure, summary, same_layout, chat, working_set
    ):
        if same_layout:  # so that no stage hides a region, and each may be appended
            drawn = [(*drawn[0][:2], *one[2:]) for one in drawn]
        self.folder, self.density = tempfile.TemporaryDirectory(), density
        self.assembly, self.hands_off, self.chat = assembly, on_pressure == "handoff", chat
        self.numbers, self.checked, self.last = itertools.count(), 0, None
        self.produced, self.owed, self.active = {}, [], TASK
        tables = (
            table(f"s{index}", one, f"s{(index + 1) % len(drawn)}", chat)
            for index, one in enumerate(drawn[:1] if chat else drawn)
        )
        self.agent = Session(
            f'[context]\nassembly = "{assembly}"\non_pressure = "{on_pressure}"\n'
            f'working_set = "{working_set}"\n' + "\n".join(tables),
            window,
            count=self.count,
            summarize=lambda request: summary,
            world={
                "regions": dict.fromkeys(NAMES, Hooks()),
                "store": Path(self.folder.name, "runs.db"),
            },
        )

    def teardown(self):
        if self.agent:
            self.agent.close()
            self.folder.cleanup()

    def count(self, request):
        """The provider's count, made from the text alone."""
        tools = json.dumps([(one.name, one.description, one.schema) for one in request.tools])
        thoughts = sum(entry.reasoning.tokens for entry in request.messages if entry.reasoning)
        framing = 4 * len(request.messages)
        return int((estimate(request.text + tools) + thoughts + framing) * self.density)

    def mark(self):
        return f"M{next(self.numbers)}"

    def tokens(self, share, most=10**9):
        return min(int(share * self.agent.size), most)

    def own(self, share):
        """A size within the model's output limit."""
        return self.tokens(share, int(self.agent.request.max_output_tokens / self.density) - 80)

    def reply(self, *parts, **options):
        self.agent.reply(*parts, **options)
        self.go_on()

    def go_on(self):
        agent = self.agent
        if agent.result and agent.result.status == "paused":
            assert self.hands_off and "without handing off" in agent.result.reason
            agent.resume()
        if agent.result and agent.result.status == "waiting":
            self.active = text(self.mark(), 30)
            agent.send(self.active)
            self.go_on()

    def may_call(self, tool):
        return self.agent.request.allowed is None or tool in self.agent.request.allowed

    def running(self):
        return self.agent.request is not None

    @precondition(running)
    @rule(
        batch=st.lists(
            st.tuples(shares, st.sampled_from((*FILLERS, "probe", "error"))), min_size=1, max_size=6
        ),
        thinks=st.sampled_from((None, False, True)),
        rounds=st.sampled_from((1, 1, 5)),
    )
    def call_tools(self, batch, thinks, rounds):
        for _ in range(rounds):
            calls = []
            for share, script in batch:
                mark, tokens = self.mark(), self.tokens(share, 12_000)
                if script in FILLERS:
                    calls.append(fetch(mark, tokens, script=script))
                else:
                    calls.append(probe(mark, tokens, fails=script == "error"))
                if self.may_call("fetch"):
                    self.owed.append(text(mark, tokens, script if script in FILLERS else "prose"))
            state = None if thinks is None else Reasoning("test/model", "state", 60, thinks)
            self.reply(*calls, reasoning=state)
            self.the_promises_hold()
            if not self.running():
                break

    @precondition(running)
    @rule(region=names, share=shares, key=st.sampled_from((None, "k", "1")), whole=st.booleans())
    def write(self, region, share, key, whole):
        one = append(region, self.mark(), self.own(share), **({"key": key} if key else {}))
        self.reply(call("context_write", **json.loads(one.arguments)) if whole else one)

    @precondition(running)
    @rule(region=st.sampled_from((*NAMES, "task")), count=st.integers(1, 3))
    def delete(self, region, count):
        self.reply(call("context_delete", region=region, oldest=count))

    @precondition(running)
    @rule(
        region=names,
        share=shares,
        phase=st.sampled_from(("deliver", "guard", "assemble")),
        replace=st.booleans(),
    )
    def host_writes(self, region, share, phase, replace):
        self.agent.write(region, text(self.mark(), self.tokens(share)), phase, replace=replace)
        self.reply(fetch(self.mark(), 50))

    @precondition(running)
    @rule(share=shares)
    def steer(self, share):
        self.agent.send(text(self.mark(), self.tokens(share)))
        self.reply(probe(self.mark()))

    @precondition(running)
    @rule(share=shares)
    def end_stage_or_turn(self, share):
        self.reply(text(self.mark(), self.own(share)))

    @precondition(lambda self: self.running() and self.hands_off)
    @rule(together=st.booleans())
    def hand_off(self, together):
        calls = [call("write_handoff", notes=text(self.mark(), 100)), call("new_context")]
        for batch in [calls] if together else zip(calls):
            if self.running():
                self.reply(*batch)
                self.the_promises_hold()

    @precondition(lambda self: self.running() and self.produced)
    @rule(data=st.data())
    def recall(self, data):
        handle = data.draw(st.sampled_from(sorted(self.produced)))
        region, whole = self.produced[handle]
        readable = region not in self.agent.window.hidden and self.may_call("recall")
        self.reply(call("recall", handle=handle))
        found = self.agent.events(events.ToolFinished)[-1].entry
        assert found.is_error != readable
        assert not readable or whole.startswith(found.text.partition("\n")[2] or "?")

    @precondition(lambda self: self.running() and self.agent.request.tokens > 3000)
    @rule()
    def provider_reports_an_overflow(self):
        refused = self.agent.request
        self.reply(ProviderError("too long", "overflow"))
        assert not self.running() or self.agent.request.tokens < refused.tokens

    @precondition(running)
    @rule()
    def restart(self):
        before = self.agent.request
        after = self.agent.restart()
        assert (after.system, after.messages) == (before.system, before.messages)

    @rule()
    def rest(self):
        """A run that could not fit has no other step to take."""

    @invariant()
    def the_promises_hold(self):
        agent, request = self.agent, self.agent.request
        news = agent.events()[self.checked :]
        self.checked += len(news)
        self.nothing_is_lost(news)
        if request is None:
            return self.only_what_must_stay_can_fail_it()
        self.it_is_legal(request)
        self.what_is_pinned_stays(request)
        self.it_only_grows(request, news)
        return self.new_entries_are_shown(request, news)

    def it_is_legal(self, request):
        """The session has checked its form and stated size. That size must be honest, too."""
        window = self.agent.window
        assert self.count(request) / self.density <= window.prompt.tokens * 1.05 + 20
        for before, entry in itertools.pairwise(request.messages):
            assert (before.kind, entry.kind) != ("assistant", "assistant")
        for region in window.regions.values():
            assert region.tokens == sum(entry.tokens for entry in region.entries)

    def what_is_pinned_stays(self, request):
        current = self.agent.events(events.StageEntered)[-1].stage
        for words in (TASK, rules(current), self.active):
            assert words in request.text
        assert request.text.rpartition("RULES-")[2].startswith(current)
        listed = {tool.name for tool in request.tools}
        assert listed >= set(request.allowed or ()) and self.agent.tools <= listed
        assert set(listed if request.allowed is None else request.allowed) <= self.agent.tools
        for block in request.system:
            assert block.text[3:].partition("\n")[0] not in self.agent.window.hidden

    def nothing_is_lost(self, news):
        archive = Archive()
        for event in self.agent.events():
            archive.add(event)
        records = (archive.read(id) for id in range(self.agent.window.next_id))
        kept = {record.handle: record for record in records if record}
        texts = {entry.text for entry in kept.values()}
        assert all(whole in texts for whole in self.owed)
        self.owed = []
        for event in news:
            if isinstance(event, events.EntriesRemoved) and event.region != "stage_instructions":
                assert all(f"h{id}" in kept for id in event.ids)
            elif isinstance(event, events.ToolFinished) and event.entry.text.startswith("<"):
                self.produced[event.entry.handle] = (event.region, event.entry.text)

    def it_only_grows(self, request, news):
        snapshots = [event for event in news if isinstance(event, events.SnapshotTaken)]
        if not snapshots:
            assert extends(request, self.last)
        elif len(snapshots) == 1 and self.last:
            assert not any(e.reasoning and e.reasoning.bound for e in request.messages)
            cause = {
                "stage entry": events.StageEntered,
                "region hidden": events.StageEntered,
                "edge transform": events.StageEntered,
                "tools changed": events.StageEntered,
                "pressure": events.PressureRose,
                "handoff": events.ResetRequested,
            }.get(reason := snapshots[0].reason)
            routine = {"old results", "tools of later stages"}
            routine.add("stale text" if self.assembly == "incremental" else "regions changed")
            assert any(isinstance(e, cause) for e in news) if cause else reason in routine
        self.last = request

    def new_entries_are_shown(self, request, news):
        """Each is in the request, or at least its handle is, unless it was replaced on purpose."""
        meant = ("replaced", "deleted", "edge", "handoff")
        gone = [e for e in news if isinstance(e, events.EntriesRemoved) and e.reason in meant]
        for event in news:
            added = isinstance(event, events.EntryAdded) and not event.own
            if added or isinstance(event, events.ToolFinished | events.MessageDelivered):
                entry, region = event.entry, getattr(event, "region", None)
                if region not in self.agent.window.hidden and all(
                    entry.id not in one.ids for one in gone
                ):
                    assert entry.text in request.text or f'"{entry.handle}"' in request.text

    def only_what_must_stay_can_fail_it(self):
        """Stages fill their regions one by one, and an overflow takes room away afterwards."""
        agent, error = self.agent, self.agent.result.error
        assert "cannot fit" in error, agent.result
        assert len(agent.events(events.StageEntered)) > 1 or agent.events(events.ModelFailed), error
        sizes = {name: int(size) for name, size in re.findall(r"(\w+): (\d+)[,)]", error)}
        staying = sizes.pop("definitions")
        staying += sum(size for n, size in sizes.items() if not evictable(n, agent.layout[n]))
        assert staying > int(re.search(r"room for (\d+)", error)[1]) / 2, error


Agent.TestCase.settings = settings(
    max_examples=EXAMPLES or 25, stateful_step_count=30, derandomize=not EXAMPLES
)
TestPromises = Agent.TestCase
