"""`context`: what the model saw at one step."""

import click
import msgspec

from tickwork.blueprints.source import unknown
from tickwork.components.entries import Entry
from tickwork.runtime.cli.formatting import spending
from tickwork.runtime.cli.options import json_option
from tickwork.runtime.cli.terminal import line, out, out_json, table
from tickwork.runtime.cli.worlds import with_run
from tickwork.runtime.errors import UsageError
from tickwork.runtime.views.inspection import ContextView


@click.command()
@click.argument("run")
@click.option("--step", metavar="N", type=int, help="The model call, from 1. Default: the latest.")
@click.option("--region", metavar="NAME", help="Print this region's entries, not the request.")
@click.option("--brief", is_flag=True, help="Print only sizes and what was evicted.")
@json_option
def context(run: str, step: int | None, region: str | None, brief: bool, as_json: bool) -> None:
    """Show what the model of RUN, or of RUN/AGENT, saw at a step, and what was evicted."""
    view = with_run(run, lambda one: one.context(step))
    if region is not None:
        if region not in (names := [one.name for one in view.regions]):
            raise UsageError(f"step {view.step}: {unknown('region', region, names)}")
        view.regions = [one for one in view.regions if one.name == region]
        view.departures = [one for one in view.departures if one.region == region]
    if as_json:
        usage = view.usage and msgspec.structs.asdict(view.usage)
        return out_json(msgspec.structs.asdict(view) | {"usage": usage})
    _overview(view)
    if not brief:
        for block in view.system if region is None else ():
            _heading("system, then a cache breakpoint" if block.cache else "system")
            out(block.text)
        for entry in view.messages if region is None else view.regions[0].entries:
            _entry(entry)
    return None


def _overview(view: ContextView) -> None:
    out(f"agent {view.agent}, step {view.step} of {view.steps}, stage {view.stage}", bold=True)
    share = f" of {view.window:,} ({view.tokens / view.window:.0%})" if view.window else ""
    fields = {
        "model": view.model,
        "size": f"about {view.tokens:,} tokens{share}" if view.step else "no request yet",
        "billed": view.usage and spending(view.usage),
        "prompt": f"built afresh: {view.snapshot}" if view.snapshot else "extends the one before",
        "taint": view.taint,
        "tools": ", ".join(view.tools),
    }
    for label, text in fields.items():
        if text and (view.step or label != "prompt"):
            out(f"{label:8}{text}")
    out()
    regions = [
        (one.name, f"{one.tokens:,}", str(len(one.entries)), one.taint + ", hidden" * one.hidden)
        for one in view.regions
    ]
    table(("REGION", "TOKENS", "ENTRIES", "TAINT"), regions, ("TOKENS", "ENTRIES"))
    if view.departures:
        out()
        left = [
            (f"step {one.step}", one.region, f"{one.tokens:,}", one.reason, " ".join(one.handles))
            for one in view.departures
        ]
        table(("LEFT BEFORE", "REGION", "TOKENS", "WHY", "HANDLES"), left, ("TOKENS",))


def _heading(text: str) -> None:
    out(f"\n--- {line(text)}", fg="cyan")


def _entry(entry: Entry) -> None:
    kind = f"{'error from' if entry.is_error else 'result of'} {entry.tool}" if entry.tool else ""
    about = [entry.id and entry.handle, entry.key, entry.note, entry.reasoning and "with reasoning"]
    _heading(", ".join([kind or entry.kind, *(str(one) for one in about if one)]))
    if entry.text:
        out(entry.text)
    for call in entry.calls:
        out(f"calls {call.name} {call.arguments}")
