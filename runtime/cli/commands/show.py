"""`show`: one run's agents, stages, cost and output."""

import time
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import asdict

from tickwork.components.agent import Agent, RunState
from tickwork.components.events import Event, Prepared
from tickwork.components.fold import restore
from tickwork.components.models import Usage
from tickwork.components.plan import Facts
from tickwork.runtime.cli import formatting
from tickwork.runtime.cli.commands.listing import json_fields
from tickwork.runtime.cli.options import json_option
from tickwork.runtime.cli.outcome import COLOURS, next_steps
from tickwork.runtime.cli.terminal import line, note, out, out_json, table
from tickwork.runtime.cli.worlds import with_run
from tickwork.runtime.errors import os_errors
from tickwork.runtime.results import RunInfo, current_result
from tickwork.runtime.run import Run, document_of
from tickwork.runtime.views.rebuilds import Rebuilds, Tally
from tickwork.runtime.views.spending import (
    AgentSpending,
    RunSpending,
    agent_statuses,
)

# This many children of each agent are listed, starting with those that did not complete.
CHILDREN_SHOWN = 20
SPENT = ("CALLS", "TOKENS", "COST")


@click.command()
@click.argument("run")
@click.option("--all", "-a", "everything", is_flag=True, help="List every agent of a large tree.")
@click.option("--html", metavar="FILE", help="Write the run as one web page instead.")
@json_option
def show(run: str, everything: bool, html: str | None, as_json: bool) -> None:
    """Show RUN, or RUN/AGENT: its agents, stages, cost and output, and what it waits for."""
    if html is None:
        with_run(run, lambda found: _print(found, everything, as_json))
    else:
        from tickwork.runtime.server.export import export_html

        page = with_run(run, export_html)
        with os_errors(f"cannot write {html}"):
            Path(html).expanduser().write_text(page, encoding="utf-8")
        note(f"Wrote {html}.")


async def _print(run: Run, everything: bool, as_json: bool) -> None:
    events = await run.history()
    info = await run.info()
    state = restore(run.id, events)
    run_spending = RunSpending()
    for event in events:
        run_spending.apply(event)
    agent = state.agents[run.agent]
    result = current_result(state, info)
    statuses = agent_statuses(state, result.status)
    rebuilds = await _rebuilds(run, events)
    by_reason = rebuilds.of(member.id for member in agent.tree())
    if as_json:
        agents = [
            _agent_fields(member, run_spending[member.id], statuses[member.id])
            | {"rebuilds": _rebuild_rows(rebuilds.of([member.id]))}
            for member in agent.tree()
        ]
        more = {"rebuilds": _rebuild_rows(by_reason), "agents": agents}
        out_json(json_fields(info) | result.to_dict() | more)
        return
    status = statuses[agent.id] if agent.parent else agent.ended or result.status
    _summary(state, info, agent, run_spending[agent.id], status, by_reason)
    _details(agent, run_spending, statuses, everything)
    _reasons(by_reason)
    if agent.output:
        out("\noutput" if agent.ended == "complete" else "\noutput so far", bold=True)
        out(agent.output.removesuffix("\n"))
    steps = next_steps(result)
    if steps:
        out("\n".join(["", *steps]))


async def _rebuilds(run: Run, events: list[Event]) -> Rebuilds:
    """Count the rebuilds at the prices that the run had, whatever the config says now."""
    rebuilds = Rebuilds()
    for event in events:
        if isinstance(event, Prepared):
            facts = msgspec.json.decode(await document_of(run, event.facts), type=Facts)
            for models in facts.models.values():
                rebuilds.models |= {model.id: model for model in models}
        rebuilds.apply(event)
    return rebuilds


def _rebuild_rows(by_reason: dict[str, Tally]) -> list[dict[str, Any]]:
    return [{"reason": reason, **asdict(tally)} for reason, tally in by_reason.items()]


def _agent_fields(agent: Agent, spending: AgentSpending, status: str) -> dict[str, Any]:
    return {
        "id": agent.id,
        "name": agent.name,
        "parent": agent.parent and agent.parent.id,
        "blueprint": agent.origin.blueprint,
        "status": status,
        "steps": agent.replies,
        "stages": [
            {"name": visit.stage, "model": visit.model or None, "usage": asdict(visit.usage)}
            for visit in spending.visits
        ],
        "usage": asdict(spending.total),
        "output": agent.output,
        "error": agent.error,
    }


def _summary(
    state: RunState,
    info: RunInfo,
    agent: Agent,
    spending: AgentSpending,
    status: str,
    rebuilds: dict[str, Tally],
) -> None:
    name = f"{state.id}/{agent.id}" if agent.parent else state.id
    out(f"run {name} {status}", bold=True, fg=COLOURS.get(status, "red"))
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(state.started))
    fields = {
        "blueprint": agent.origin.blueprint,
        "task": line(agent.origin.task),
        "workdir": state.launch.workdir,
        "started": f"{started}, and has run for {formatting.duration(state.elapsed)}",
        "spent": formatting.spending(spending.total),
        "prompt": spending.total.calls and _rebuilt(rebuilds),
        "metadata": line(", ".join(f"{key}={value}" for key, value in info.metadata.items())),
        "error": agent.error,
    }
    for label, text in (*fields.items(), *(("warning", warning) for warning in state.warnings)):
        if text:
            out(f"{label:10}{text}")


def _details(
    agent: Agent, run_spending: RunSpending, statuses: dict[str, str], everything: bool
) -> None:
    visits = run_spending[agent.id].visits
    if visits:
        out()
        rows = [(visit.stage, *_spent(visit.usage), visit.model) for visit in visits]
        table(("STAGE", *SPENT, "MODEL"), rows, SPENT)
    if agent.children:
        out()
        header = ("AGENT", "STATUS", *SPENT, "STAGES")
        table(header, _rows(agent, run_spending, statuses, everything), SPENT)


def _spent(usage: Usage) -> tuple[str, str, str]:
    return str(usage.calls), formatting.tokens(usage), formatting.dollars(usage.cost_usd)


def _reasons(by_reason: dict[str, Tally]) -> None:
    if by_reason:
        out()
        rows = [
            (
                reason,
                f"{tally.count:,}",
                formatting.short(tally.tokens),
                formatting.dollars(tally.cost_usd),
            )
            for reason, tally in by_reason.items()
        ]
        header = ("PROMPT REBUILT FOR", "TIMES", "UNCACHED", "EXTRA COST")
        table(header, rows, header[1:])


def _rebuilt(by_reason: dict[str, Tally]) -> str:
    total = sum(by_reason.values(), Tally())
    if not total.count:
        return "never rebuilt"
    cost = "" if total.cost_usd is None else f", {formatting.dollars(total.cost_usd)} extra"
    times = formatting.many(total.count, "time")
    tokens = formatting.short(total.tokens)
    return f"rebuilt {times}, {tokens} tokens resent uncached{cost}"


def _rows(
    agent: Agent,
    run_spending: RunSpending,
    statuses: dict[str, str],
    everything: bool,
    indent: str = "",
) -> list[tuple[str, ...]]:
    spending = run_spending[agent.id]
    stages = " > ".join(spending.path)
    rows: list[tuple[str, ...]] = [
        (
            f"{indent}{agent.id} {line(agent.name, 40)}",
            statuses[agent.id],
            *_spent(spending.total),
            line(f"{stages}: {agent.error}" if agent.error else stages),
        )
    ]
    ranked = sorted(agent.children, key=lambda child: child.ended == "complete")
    shown = set(ranked if everything else ranked[:CHILDREN_SHOWN])
    for child in filter(shown.__contains__, agent.children):
        rows += _rows(child, run_spending, statuses, everything, indent + "  ")
    hidden = len(ranked) - len(shown)
    if hidden:
        rows.append((f"{indent}  {hidden:,} more (--all)", *[""] * 5))
    return rows
