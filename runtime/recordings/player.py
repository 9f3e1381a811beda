"""A tick loop whose commands and outcomes come from a recording.

The real systems run, one recorded tick at a time. Each tick is given the commands and outcomes
that it had, and only the jobs that it started may start, so races end as they did.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components import fold
from tickwork.components.agent import Agent, Job, RunState
from tickwork.components.agent_tools import prompt_tools
from tickwork.components.inference_config import InferenceConfig
from tickwork.components.jobs import (
    TURN,
    AskShared,
    Command,
    Infer,
    ReadShared,
    RunHook,
    RunScript,
    RunTool,
)
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolSpec
from tickwork.runtime.core.tick_loop import TickLoop
from tickwork.runtime.recordings.diffs import Asked, diff
from tickwork.runtime.recordings.host_actions import CODECS, Action, HostActions
from tickwork.runtime.recordings.plans import RecordedPlans
from tickwork.runtime.recordings.recorded_outcomes import Hook, RecordedHooks, outcome_of
from tickwork.runtime.tools.modules import load_module
from tickwork.systems.flow import drop_jobs, place, warn
from tickwork.systems.schedule import PHASES
from tickwork.systems.waiting_calls import answer_of

REWORDED = "Its text is the same; a tool of Tickwork's own or a call's id has changed."

# A job is identified by its agent's id and its own key.
Key = tuple[str, str | int]


@dataclass(frozen=True, slots=True)
class Difference:
    """The first point at which a replay departs from its recording."""

    agent: str
    # The number of the agent's model call that differs, or that was to come next.
    step: int
    summary: str
    diff: str = ""


@dataclass(slots=True)
class Player:
    """Replays a run with `plans`, and compares it with the run that `original` recorded."""

    original: RecordedPlans
    plans: RecordedPlans
    # The journal does not hold the requests of summaries, seeds and checks. A first pass notes them
    # here, by the number of the event that has each one's outcome.
    asked: dict[int, Asked]
    difference: Difference | None = None
    # `then` is the run as it was recorded, and `run` is the run as it is replayed.
    then: RunState = field(init=False)
    run: RunState = field(init=False)
    _tick_loop: TickLoop = field(init=False)
    _host: HostActions = field(init=False)
    _hooks: RecordedHooks = field(default_factory=RecordedHooks)
    # The jobs that the recorded tick started, with the request if the job is an agent's turn.
    _due: dict[Key, Asked | None] = field(default_factory=dict)
    # The jobs that the replay has queued, and that the recording has not started yet.
    _held: dict[Key, Job] = field(default_factory=dict)
    _in_flight: dict[Key, Job] = field(default_factory=dict)
    # Each agent's last request, as recorded and as replayed.
    _compared: dict[str, tuple[Asked, Asked]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.then = RunState(self.plans.started.run)
        self.run = RunState(self.plans.started.run)
        self.run.check = self._check
        self._tick_loop = TickLoop(self, sys.maxsize, CODECS)
        self._host = HostActions(self.run)
        if any(isinstance(event, Action) for event in self.plans.recording.events):
            for phase in PHASES:
                self._tick_loop.add_system(self._act_as_host, phase)
        self._tick_loop.add_system(self._hold_back, "dispatch")

    def play(self, events: Sequence[ev.Event]) -> None:
        """Replay the events of one recorded tick."""
        tick_loop = self._tick_loop
        run = self.run
        previous = None
        tick_loop.now = events[0].at
        for event in events:
            agent = self.then.agents.get(event.agent)
            if isinstance(event, ev.MessageSent) and isinstance(previous, ev.Commanded):
                self._command(
                    Command("send", event.agent, event.text, turn=event.turn, files=event.files)
                )
            elif agent:
                self._apply_input(event, agent, events)
            fold.apply(self.then, event)
            previous = event
            if isinstance(event, ev.ModelCalled):
                self._due[event.agent, TURN] = self._recorded(self.then.agents[event.agent])
        if isinstance(events[0], ev.Adopted):
            tick_loop.adopt(run)
        if not isinstance(events[0], ev.RunStarted | ev.Adopted | ev.Prepared):
            self._settle(events)

    def _apply_input(self, event: ev.Event, agent: Agent, tick: Sequence[ev.Event]) -> None:
        tick_loop = self._tick_loop
        run = self.run
        match event:
            case ev.Prepared():
                self._prepare(event)
            case ev.Adopted():
                for member in run.agents.values():
                    drop_jobs(tick_loop, member, in_flight=True)
                tick_loop.release(run)
                run.held = event.held
                tick_loop.record(run.root, replace(event))
            case ev.Commanded() if event.action != "send":
                self._command(Command(event.action, agent.id, event.reason, code=event.code))
            case ev.TurnRetried():
                self._command(Command("retry", agent.id))
            case ev.SystemMessageSet():
                self._command(Command("system_message", agent.id, event.text))
            case ev.ModelChosen():
                self._command(Command("model", agent.id, event.model))
            case ev.CompactionRequested():
                self._command(Command("compact", agent.id))
            case ev.Resumed():
                command = Command("resume", agent.id, event.only, limits=event.limits)
                self._command(replace(command, code=event.code, limits_of=event.limits_of))
            case ev.QuestionAnswered():
                key = self.then.questions[event.id][0]
                # An edit may change the ids of questions, so they are matched by key and agent.
                for id, (other, question) in run.questions.items():
                    if (other, question.agent) == (key, agent.id):
                        answer = Command("answer", agent.id, event.value, id)
                        self._command(replace(answer, by=event.by, arguments=event.arguments))
            case ev.WaitEnded(expired=True):
                self._command(Command("wake", ev.ROOT))
            case ev.WaitEnded(index=int(index)) if agent.id in run.agents:
                id = run.agents[agent.id].call_id(index)
                self._command(replace(answer_of(event), question=id))
            case ev.ToolStarted(index=job_key) | ev.JobStarted(key=job_key):
                self._due[agent.id, job_key] = None
            case ev.LateResult():
                self._command(Command("report", agent.id, late=event))
            case ev.Billed() | ev.ServerToolsChanged() | ev.Revised() if agent.id in run.agents:
                tick_loop.record(run.agents[agent.id], replace(event))
            case ev.AgentEnded():
                self._compared.pop(agent.id, None)
            case ev.HostWrote() | ev.ComponentSet():
                self._host.add(event, tick)
            case ev.HookReturned() | ev.RegionRendered():
                self._hooks.add(event, agent)
            case _:
                self._finish_job(event, agent, tick)

    def _finish_job(self, event: ev.Event, agent: Agent, tick: Sequence[ev.Event]) -> None:
        """If the event records the outcome of a job in flight, give the job that outcome."""
        found = outcome_of(event, agent, tick)
        if found is None:
            return
        key, outcome = found
        job = self._in_flight.pop((agent.id, key), None)
        if job is None:
            return
        self._tick_loop.outcomes.append((job, outcome))
        if isinstance(event, ev.ModelReplied):
            # An interrupt in this tick is handled first, and keeps the text that has streamed.
            job.streamed = [event.entry.text]
            if event.verdict:
                self._compare_hook(job)
        elif isinstance(event, ev.JobFinished):
            replayed = Asked.of(job.work)
            self._compare(job, self.asked.setdefault(event.seq, replayed), replayed)
        elif isinstance(event, ev.ScriptStepped):
            self._compare_results(job, agent, event.taken)

    def _command(self, command: Command) -> None:
        self._tick_loop.commands.append((self.run, command))

    def _prepare(self, event: ev.Prepared) -> None:
        tick_loop = self._tick_loop
        run = self.run
        started = self.plans.started
        plan = self.plans.plan(event.blueprint, event.facts, self.then.sources)
        run.plans[event.blueprint] = plan
        if not run.agents:
            tick_loop.launch(run, replace(started), self.plans.root(event.facts))
        tick_loop.record(run.root, replace(event))
        for text in plan.warnings:
            warn(tick_loop, run.root, text)

    def _settle(self, events: Sequence[ev.Event]) -> None:
        tick_loop = self._tick_loop
        while tick_loop.settle(tick_loop.now) is None or self._host.run(tick_loop, overdue=True):
            pass
        # A limit pauses a run when it refuses a call. A replay holds that call back, so the pause
        # has to be repeated as a command.
        for event in events:
            if isinstance(event, ev.Paused) and self.then.agents[event.agent].paused:
                self._command(Command("pause", event.agent, event.reason, code=event.code))
        while tick_loop.commands and tick_loop.settle(tick_loop.now) is None:
            pass
        for id, key in self._due:
            if key == TURN:
                agent = self.then.agents[id]
                step = f"request {agent.replies + 1}" + (f" of agent {id}" if agent.parent else "")
                self._stalled(agent, f"{step} is never made")
        self._due.clear()

    def finish(self) -> None:
        """Check that the replay has ended as the recorded run did."""
        then = self.then.root
        now = self.run.root
        if then.ended and then.ended != now.ended:
            self._stalled(then, f"the recorded run ends as {then.ended}")
        elif then.ended and then.output != now.output:
            old = Asked({"output": then.output})
            new = Asked({"output": now.output})
            self._differ(then, "every request is the same, and the output is not", diff(old, new))

    # Finding differences

    def _recorded(self, agent: Agent) -> Asked:
        name = agent.origin.blueprint
        plan = self.original.plan(name, self.then.prepared[name], self.then.sources)
        if agent.origin.output_schema:
            plan = plan.typed(agent.origin.output_schema)
        stage = plan.stages[agent.cursor.stage, agent.role]
        tools = prompt_tools(plan, stage, agent.window.prompt) or stage.tools
        return _turn(agent, stage.inference, tools.specs)

    def _compare(self, job: Job, recorded: Asked, replayed: Asked) -> None:
        if not recorded.same(replayed):
            agent = job.agent
            what = "a summary's request" if isinstance(job.work, Infer) else f"the job {job.key!r}"
            if job.is_turn:
                what = f"request {agent.replies + 1}"
            self._differ(
                agent, f"{what} differs, in {place(agent)}", diff(recorded, replayed) or REWORDED
            )

    def _compare_turn(self, job: Job, recorded: Asked, replayed: Asked) -> None:
        """Compare two requests. If both extend the previous ones, skip the shared messages."""
        last = self._compared.get(job.agent.id)
        self._compared[job.agent.id] = recorded, replayed
        old = recorded.since(last[0]) if last else None
        new = replayed.since(last[1]) if last else None
        if not (old and new and old.same(new)):
            self._compare(job, recorded, replayed)

    def _compare_results(self, job: Job, then: Agent, taken: int) -> None:
        """Check that a script is given what it was, since its recorded step follows from that."""
        script = then.cursor.round.script
        assert script is not None and isinstance(job.work, RunScript)
        old = _given(script.results[:taken])
        new = _given(job.work.results)
        if not old.same(new):
            summary = f"the script in {place(job.agent)} is given other results"
            self._differ(job.agent, summary, diff(old, new))

    def _compare_hook(self, job: Job) -> None:
        """Check that the replay also has the `after_inference` hook that the reply passed."""
        if isinstance(job.work, Infer) and not job.work.hook:
            self._differ(job.agent, f"{place(job.agent)} no longer has an after_inference hook")

    def _stalled(self, recorded: Agent, what: str) -> None:
        self._differ(recorded, f"{what}: in the replay, {self._obstacle(recorded.id)}")

    def _obstacle(self, id: str) -> str:
        """Say what keeps the replayed agent from doing what the recorded one did."""
        run = self.run
        agent = run.agents.get(id, run.root)
        if agent.ended:
            error = f" ({agent.error})" if agent.error else ""
            return f"{place(agent)} has ended as {agent.ended}{error}"
        for member in (*reversed(list(agent.tree())), *run.agents.values()):
            if member.paused:
                return f"{place(member)} is paused: {member.paused}"
            for _, question in run.questions.values():
                if question.agent == member.id:
                    return f"{place(member)} asks a new question: {question.prompt}"
            for wait in run.waits.values():
                if wait.agent == member.id:
                    return f"{place(member)} still waits in a call of {wait.call.name}"
            for job in member.jobs.values():
                return f"{place(member)} needs {_name(job)}, which the recording does not have"
        return f"{place(agent)} waits for a message"

    def _differ(self, agent: Agent, summary: str, text: str = "") -> None:
        self.difference = self.difference or Difference(agent.id, agent.replies + 1, summary, text)

    # The tick loop's effects

    def _act_as_host(self, tick: Tick) -> None:
        self._host.run(self._tick_loop)

    def _hold_back(self, tick: Tick) -> None:
        """Leave in the queues only the jobs that the recorded tick started."""
        waiting = tick.pools.waiting
        steps = [(job.agent.id, job.key) for job in tick.pools.scripts.queue]
        for pool in waiting:
            pool.limit = math.inf
            pool.outer = None
            for job in pool.queue:
                if job.state == "queued":
                    self._held[job.agent.id, job.key] = job
            pool.queue.clear()
        waiting.clear()
        # No event records the start of a script's step, and its outcome says what it was given.
        for key in (*self._due, *steps):
            due = self._held.pop(key, None)
            if due:
                due.pool.queue.append(due)
                waiting[due.pool] = None

    def _check(self, text: str) -> list[str]:
        verdict = self._hooks.get(self.run.root, "", "output_type")
        return list(verdict(text)) if verdict else []

    def note(self, run: RunState, event: ev.Event) -> None:
        """Do nothing, since a replay's events are not stored."""

    def start(self, job: Job) -> None:
        agent = job.agent
        key = (job.agent.id, job.key)
        self._in_flight[key] = job
        recorded = self._due.pop(key, None)
        if recorded and isinstance(job.work, Infer):
            replayed = _turn(agent, agent.stage.inference, job.work.request.tools)
            self._compare_turn(job, recorded, replayed)

    def abort(self, job: Job) -> None:
        if self._in_flight.pop((job.agent.id, job.key), None):
            self._tick_loop.outcomes.append((job, None))

    def region_hook(self, agent: Agent, region: str, point: str) -> Hook | None:
        """Return an edited blueprint's own hook, or else a stand-in from the recording.

        Only an edited blueprint has a folder. Its `on_write` is not run where the recording has a
        result, because the text that the hook was given is not recorded.
        """
        folder = agent.stage.blueprint.folder
        script = agent.stage.layout[region].script
        recorded = self._hooks.get(agent, region, point)
        if not (folder and script) or (recorded and point == "on_write"):
            return recorded
        return getattr(load_module(folder / script), point, None)


def _turn(agent: Agent, config: InferenceConfig, tools: Sequence[ToolSpec]) -> Asked:
    """Describe the model call that an agent has just made."""
    call = agent.cursor.call
    prompt = agent.window.prompt
    assert call is not None
    settings = {
        "model": call.model,
        "max_output_tokens": config.max_output_tokens,
        "allowed_tools": call.allowed,
        **config.parameters,
    }
    given = {key: value for key, value in settings.items() if value is not None}
    return Asked(given, prompt.system, tuple(prompt.messages), tools, prompt.tools_digest)


def _given(results: Sequence[ev.ToolFinished]) -> Asked:
    entries = [result.entry for result in results]
    return Asked({f"{entry.tool} {entry.call_id}": entry.text for entry in entries})


def _name(job: Job) -> str:
    work = job.work
    if isinstance(work, Infer):
        return "a further reply" if job.is_turn else "a summary"
    if isinstance(work, RunHook):
        return f"the result of {work.function} in {work.file}"
    if isinstance(work, ReadShared | AskShared):
        return "a read of a shared region"
    if isinstance(work, RunScript):
        return "a further step of its script"
    return f"a result of {work.name}" if isinstance(work, RunTool) else work.blueprint
