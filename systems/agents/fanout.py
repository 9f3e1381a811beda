"""Fan-outs: starting a worker for each item, and merging the workers' reports."""

import math
from collections import Counter
from typing import Any

import msgspec

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent, FanOut
from tickwork.components.entries import INTERNAL, PUBLIC, measure
from tickwork.components.jobs import RunTool
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolError, ToolOutput
from tickwork.systems.agents import spawn
from tickwork.systems.agents.lifecycle import end
from tickwork.systems.context.regions import capacity, excerpt, write
from tickwork.systems.context.token_budget import TokenBudget, even_share
from tickwork.systems.flow import StageError, Suspended, move, need, notify, place, warn
from tickwork.systems.stage_hooks import call_script

# A distributed fan-out runs at most SHARDS shards at once, in about ROUNDS rounds.
# Every shard costs a workflow and a read of its parent's journal, so each takes many items.
SHARDS = 16
ROUNDS = 4
NO_SUBMITTER = (
    "it must submit an output, but with items_from it calls no model that could. "
    "Give it a merge_stage"
)


def _names(ids: list[str] | tuple[str, ...]) -> str:
    return ", ".join(ids[:10]) + (f" and {len(ids) - 10} more" if len(ids) > 10 else "")


def start(tick: Tick, agent: Agent, items: list[ev.Item], named: str | None = None) -> None:
    """Begin a fan-out over these items. `named` is the blueprint that the model asked for."""
    spec = agent.stage.spec
    repeated = [id for id, count in Counter(item.id for item in items).items() if count > 1]
    if repeated:
        raise ToolError(f"Each item needs an id of its own. Repeated: {_names(repeated)}.")
    name = agent.origin.blueprint if spec.worker_stage else spec.worker_agent or named
    if name is None:
        available = spawn.available_agents(spec, agent.plan.facts)
        raise ToolError(f"Name the workers' blueprint in agent: {', '.join(available)}.")
    spawn.admit(tick, agent, name, worker=bool(spec.worker_stage or spec.worker_agent))
    limit = spec.max_items or len(items)
    skipped = tuple(item.id for item in items[limit:])
    if skipped:
        warn(
            tick,
            agent,
            f"{place(agent)} left out items beyond max_items = {limit}: {_names(skipped)}",
        )
    if not items:
        warn(tick, agent, f"{place(agent)} had no items to fan out")
    taint = INTERNAL if spec.items_from and not spec.items_from.input else PUBLIC
    event = ev.FanOutStarted(tuple(items[:limit]), name, spec.worker_stage, skipped, taint)
    tick.record(agent, event)


def _open(agent: Agent) -> FanOut:
    assert agent.cursor.fan is not None
    return agent.cursor.fan


def _cancel_siblings(tick: Tick, workers: list[Agent]) -> None:
    for worker in workers:
        end(tick, worker, "cancelled", "another worker failed", "sibling_failed")


def run_workers(tick: Tick, agent: Agent) -> None:
    """Start workers while there is room for them, and suspend until all have ended."""
    fan = _open(agent)
    spec = agent.stage.spec
    if fan.failed and spec.on_worker_failure == "fail_all":
        _cancel_siblings(tick, fan.workers)
        tick.record(agent, ev.FanOutMerged())
        raise StageError(
            f"worker {fan.failed.name} {fan.failed.ended}: {fan.failed.error}", "worker_failed"
        )
    if spec.distribute and agent.run.submitted:
        _start_shards(tick, agent)
    else:
        most = spec.max_workers or math.inf
        while len(fan.workers) < len(fan.started.items) and fan.running < most:
            _spawn_next(tick, agent)
    if fan.running:
        raise Suspended


def _spawn_next(tick: Tick, agent: Agent, shard: int = 0) -> None:
    fan = _open(agent)
    started = fan.started
    item = started.items[len(fan.workers)]
    event = ev.AgentSpawned(
        started.blueprint,
        item.task,
        label=item.id,
        worker=bool(started.stage),
        fanned=True,
        part=shard,
    )
    spawn.spawn(tick, agent, event, started.stage)


def _shard_width(agent: Agent) -> int:
    """Return how many workers a shard may run at once, for all to keep within `max_workers`."""
    return math.ceil(agent.stage.spec.max_workers / SHARDS)


def _start_shards(tick: Tick, agent: Agent) -> None:
    """Give the next items to new shards, which the cluster's workers run."""
    fan = _open(agent)
    most = agent.stage.spec.max_workers
    total = len(fan.started.items)
    slots = most // _shard_width(agent) if most else SHARDS
    at_once = min(most or total, total)
    items_per_round = max(at_once, total / ROUNDS)
    size = math.ceil(items_per_round / slots)
    busy = len({worker.origin.part for worker in fan.workers if not worker.ended})
    for _ in range(slots - busy):
        number = len(agent.run.shards) + 1
        for _ in range(min(size, total - len(fan.workers))):
            _spawn_next(tick, agent, number)


def _stand_in(tick: Tick, agent: Agent) -> None:
    """In a shard, start the queued workers as slots free up, and end when they have ended."""
    workers = agent.children
    failed = any(worker.ended not in (None, "complete") for worker in workers)
    if failed and agent.stage.spec.on_worker_failure == "fail_all":
        _cancel_siblings(tick, workers)
    left = [worker for worker in workers if not worker.ended]
    queued = [worker for worker in left if worker.queued]
    running = len(left) - len(queued)
    width = _shard_width(agent) or len(left)
    for worker in queued[: width - running]:
        move(tick, worker, "seeding")
    if not left:
        cancelled = all(worker.ended == "cancelled" for worker in workers)
        end(tick, agent, "cancelled" if cancelled else "complete")


def _report(worker: Agent) -> tuple[str, str]:
    """Return the heading and the text of a worker's part of the merged report."""
    if worker.ended == "complete":
        return f"\n\n### {worker.name}\n", worker.output or "(no output)"
    return f"\n\n### {worker.name} (failed)\n", f"{worker.ended}: {worker.error}"


def merge(tick: Tick, agent: Agent, room: int, region: str = CONVERSATION) -> ToolOutput:
    """Close the fan-out, and join its reports in item order. They share `room` tokens evenly."""
    fan = _open(agent)
    failed = [worker.name for worker in fan.workers if worker.ended != "complete"]
    if failed:
        first = next(worker for worker in fan.workers if worker.ended != "complete")
        count = f"{len(failed)} of {len(fan.workers)} workers of {place(agent)}"
        warn(tick, agent, f"{count} failed ({_names(failed)}). The first: {first.error}")
    lead = f"Reports of {len(fan.workers)} worker(s), of which {len(failed)} failed"
    # The failures are named at the start, because a report that is too long loses its middle.
    lead += f": {_names(failed)}." if failed else "."
    skipped = fan.started.skipped
    if skipped:
        lead += f" Not run, being beyond max_items: {_names(skipped)}."
    reports = [_report(worker) for worker in fan.workers]
    taint = max((worker.window.taint for worker in fan.workers), default=0)
    text = lead + "".join(heading + report for heading, report in reports)
    if measure(text) > room:
        whole = agent.window.new_entry("text", text, taint=taint)
        tick.record(agent, ev.Archived(region, whole))
        sizes = [measure(report) for _, report in reports]
        cap = even_share(sizes, room - measure(lead + "".join(heading for heading, _ in reports)))
        parts = [lead]
        offset = len(lead)
        for (heading, report), tokens in zip(reports, sizes, strict=True):
            offset += len(heading)
            pointer = f'recall(handle="{whole.handle}", offset={offset})'
            cut = excerpt(report, cap, pointer) if tokens > cap else report
            parts += [heading, min(report, cut, key=len)]
            offset += len(report)
        text = "".join(parts)
        if measure(text) > room:
            text = excerpt(whole.text, room, f'recall(handle="{whole.handle}")')
    tick.record(agent, ev.FanOutMerged())
    return ToolOutput(text, taint=taint)


def split(tick: Tick, agent: Agent) -> None:
    """Run a fan-out stage's workers, and leave their report for the next stage."""
    if agent.origin.stand_in:
        return _stand_in(tick, agent)
    if agent.queued:
        return None
    try:
        if agent.cursor.fan is None:
            if agent.stage.owes_output:
                raise ToolError(NO_SUBMITTER)
            start(tick, agent, _listed_items(tick, agent))
        run_workers(tick, agent)
        budget = TokenBudget(tick, agent)
        name = agent.stage.spec.results_region or CONVERSATION
        room = budget.intake()
        if name == CONVERSATION:
            report = merge(tick, agent, min(room, budget.region_limit(name)))
            notify(tick, agent, report.text, report.taint or 0)
        else:
            report = merge(tick, agent, min(room, capacity(agent, budget, name)) - 8, name)
            key = agent.cursor.stage if agent.stage.layout[name].rules.keyed else None
            write(
                tick, agent, name, report.text, key=key, taint=report.taint or 0, too_large="spill"
            )
    except ToolError as error:
        raise StageError(str(error), "window_full") from None
    tick.record(agent, ev.OutputSet(report.text, submitted=False))
    return move(tick, agent, "ending")


def _listed_items(tick: Tick, agent: Agent) -> list[ev.Item]:
    spec = agent.stage.spec
    source = spec.items_from
    if source and source.glob:
        find = RunTool(":find_files", {"pattern": source.glob}, spec.tool_timeout_secs, True)
        found = need(tick, agent, "items", find)
        if found.is_error:
            raise ToolError(found.text)
        return [ev.Item(path, path) for path in msgspec.json.decode(found.text)]
    if source and source.script:
        return read_items(source.script, call_script(tick, agent, "items", source.script, "items"))
    name = (source.input if source else None) or ""
    text = agent.origin.task if name == "task" else agent.origin.inputs.get(name, "")
    return read_items(name, text)


def read_items(name: str, text: str) -> list[ev.Item]:
    """Read a JSON list of `{id, context}` objects, or of other values, which are numbered."""
    try:
        values = msgspec.json.decode(text.removeprefix("\ufeff"), type=list[Any])
    except msgspec.MsgspecError as error:
        raise ToolError(
            f'input {name!r} must be a JSON list, such as ["a", "b"]: {error}'
        ) from None
    items = []
    for number, value in enumerate(values, 1):
        fields = value if isinstance(value, dict) else {}
        context = fields["context"] if fields.keys() == {"id", "context"} else value
        items.append(ev.Item(str(fields.get("id", number)), task_text(context)))
    return items


def task_text(context: object) -> str:
    return context if isinstance(context, str) else msgspec.json.encode(context).decode()
