"""What each agent of a run is doing now, for the live display. Each event costs a fixed time."""

import json
from dataclasses import dataclass, field

from tickwork.components import events as ev
from tickwork.components.entries import ToolCall
from tickwork.runtime.cli import formatting
from tickwork.runtime.cli.terminal import line
from tickwork.runtime.views.spending import AgentSpending, RunSpending

# A fan-out with more workers than this gets a line only for each failure and each 5% of progress.
WORKERS_LISTED = 50
# After this many of a script's calls, only those with side effects get a line.
SCRIPT_CALLS_LISTED = 10


@dataclass(slots=True, eq=False)
class Node:
    """What the display knows of one agent."""

    id: str
    name: str
    spending: AgentSpending
    parent: "Node | None" = None
    fanned: bool = False
    doing: str = ""
    calls: dict[int, ToolCall] = field(default_factory=dict)  # These have no result yet.
    finished_call: ToolCall | None = None  # This call got the latest result.
    had_effect: bool = False  # True if that call may have had side effects.
    changing: int | None = None  # This is the index of the latest such call to start.
    # The agent's script has made this many calls, and this many of them have ended.
    script_calls: int = 0
    script_results: int = 0
    # A description of each call that is running, by its index.
    tools: dict[int, str] = field(default_factory=dict)
    # The tokens of the window that are in use, by the provider's last count.
    used: int = 0
    window: int = 0
    # The children that have not ended, in the order in which they started.
    active: dict["Node", None] = field(default_factory=dict)
    # These three count its children. They start again at each fan-out.
    finished: int = 0
    failed: int = 0
    expected: int = 0
    ended: ev.AgentEnded | None = None
    paused: bool = False

    @property
    def stage(self) -> str:
        return self.spending.visits[-1].stage if self.spending.visits else ""

    @property
    def activity(self) -> str:
        if self.ended:
            return self.ended.status
        if self.paused:
            return "paused"
        if self.active:
            failed = f", {self.failed:,} failed" if self.failed else ""
            return f"{self.finished:,}/{self.expected:,} done{failed}"
        if self.script_results:
            latest = next(reversed(self.tools.values()), "")
            return f"script, {formatting.many(self.script_results, 'call')} done: {latest}"
        if self.tools:
            more = f"(+{len(self.tools) - 1}) " if len(self.tools) > 1 else ""
            return more + next(iter(self.tools.values()))
        return self.doing


class Tree:
    """The nodes of one run's agents. It can start from any event of the run."""

    def __init__(self) -> None:
        self._spending = RunSpending()
        self.root = Node(ev.ROOT, ev.ROOT, self._spending[ev.ROOT])
        self.nodes = {ev.ROOT: self.root}

    def node(self, id: str) -> Node:
        if id not in self.nodes:
            parent = self.node(id.rpartition(".")[0] or ev.ROOT)
            self.nodes[id] = Node(id, id, self._spending[id], parent)
            parent.active[self.nodes[id]] = None
            parent.expected = max(parent.expected, parent.finished + len(parent.active))
        return self.nodes[id]

    def apply(self, event: ev.Event) -> Node:
        self._spending.apply(event)
        node = self.node(event.agent or ev.ROOT)
        match event:
            case ev.TextDelta():
                node.doing = "writing"
            case ev.ModelCalled():
                node.doing = "thinking"
                node.window = event.window
                node.used = node.used or event.estimate
            case ev.ModelReplied():
                node.doing = ""
                node.calls = dict(enumerate(event.entry.calls))
                node.used = event.usage.input_tokens + event.usage.output_tokens or node.used
            case ev.ToolStarted():
                call = node.calls.get(event.index)
                node.tools[event.index] = _brief(call) if call else event.tool
                if not event.read_only:
                    node.changing = event.index
            case ev.CallWaiting():
                brief = node.tools.get(event.index, "a call")
                doing = event.waiting.sleeping or f"{brief}: waiting for its result"
                node.tools[event.index] = doing
            case ev.ScriptStarted():
                node.script_calls = 0
            case ev.ScriptStepped():
                node.calls.update({made.index: made.call for made in event.calls})
                node.script_calls += len(event.calls)
            case ev.ToolFinished():
                node.tools.pop(event.index, None)
                node.finished_call = node.calls.pop(event.index, None)
                node.had_effect = event.index == node.changing
                if node.had_effect:
                    node.changing = None
                node.script_results = node.script_results + 1 if event.in_script else 0
            case ev.AgentSpawned():
                node.name = line(event.label or event.blueprint)
                node.fanned = event.fanned
            case ev.AgentEnded():
                node.ended = event
                node.calls = {}
                node.tools = {}
                parent = node.parent
                if parent:
                    parent.active.pop(node, None)
                    parent.finished += 1
                    parent.failed += event.status != "complete"
            case ev.AgentContinued() if node.parent:
                node.parent.finished -= node.ended is not None
                node.parent.active[node] = None
                node.ended = None
            case ev.FanOutStarted():
                node.finished = 0
                node.failed = 0
                node.expected = len(node.active) + len(event.items)
            case ev.CallRetried():
                node.doing = f"retrying: {line(event.reason)}"
            case ev.CompactionRequested():
                node.doing = "compacting"
            case ev.Compacted():
                node.doing = ""
                node.used = max(node.used - event.tokens, 0)
            case ev.PressureRose():
                node.doing = "making room"
            case ev.QuestionAsked():
                node.doing = "waiting for you"
            case ev.QuestionAnswered():
                node.doing = ""
            case ev.Paused():
                node.paused = True
            case ev.Resumed():
                for other in self.nodes.values():
                    below = not node.parent or f"{other.id}.".startswith(f"{node.id}.")
                    other.paused = other.paused and not below
        return node


def milestone(event: ev.Event, node: Node) -> str | None:
    """Return a line about the event, if it is worth one."""
    who = f"[{node.id} {node.name}]" if node.parent else f"[{node.name}]"
    match event:
        case ev.AgentSpawned() if not node.parent:
            return f"run {event.run} started"
        case ev.Resumed():
            return f"run {event.run} resumed"
        case ev.CallRetried():
            return f"{who} trying again in {formatting.duration(event.delay)}: {line(event.reason)}"
        case ev.Compacted(tokens=0):
            return "There is too little to compact."
        case ev.Compacted():
            return f"Compacted, which freed {event.tokens:,} tokens."
        case ev.ModelFailed(failover=True):
            return f"{who} changing to the next model: {line(event.message)}"
        case ev.AgentEnded() if node.parent:
            done = node.parent.finished
            total = node.parent.expected
            if total <= WORKERS_LISTED or done % (total // 20) == 0 or event.status == "failed":
                why = f": {line(event.error)}" if event.error else ""
                return f"{who} {event.status} ({done:,}/{total:,}){why}"
        case _ if node.fanned:
            pass
        case ev.StageEntered():
            return f"{who} stage {line(event.stage)}"
        case ev.ToolStarted() if node.script_results < SCRIPT_CALLS_LISTED or not event.read_only:
            return f"{who} {node.tools[event.index]}"
        case ev.CallWaiting() if not node.script_calls:
            return f"{who} {node.tools[event.index]}"
        case ev.FanOutStarted():
            return f"{who} {formatting.many(len(event.items), 'worker')}"
    return None


def _brief(call: ToolCall) -> str:
    """Return a call's name and its first argument, which is usually the path or the command."""
    first = next(iter(json.loads(call.arguments).values()), "")
    return line(f"{call.name} {first if isinstance(first, str) else ''}", 120)
