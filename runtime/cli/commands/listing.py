"""`ps` and `prune`: the store's runs as a list."""

import os
import re
import sys
import time
from itertools import islice
from typing import Any

import click
import msgspec

from tickwork.components.events import AT_WORK, Status
from tickwork.runtime import home
from tickwork.runtime.cli import formatting
from tickwork.runtime.cli.options import json_option
from tickwork.runtime.cli.stores import user_store
from tickwork.runtime.cli.terminal import line, note, out, out_json, table
from tickwork.runtime.results import ENDED, STATUSES, RunInfo
from tickwork.runtime.store import spare_room
from tickwork.runtime.store.run_list import newest_first
from tickwork.runtime.store.sql import Store

OPEN_SHOWN = 100
ENDED_SHOWN = 20
FOLDER_WIDTH = 18
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

status_option = click.option(
    "--status",
    "statuses",
    type=click.Choice(STATUSES, case_sensitive=False),
    metavar="STATUS",
    multiple=True,
    help=f"Only these: {', '.join(STATUSES)}.",
)


def json_fields(info: RunInfo) -> dict[str, Any]:
    """Return a run's entry as `--json` prints it."""
    fields = msgspec.structs.asdict(info) | {"usage": msgspec.structs.asdict(info.usage)}
    del fields["number"]
    return {"run_id": fields.pop("id"), **fields}


def _whole_runs(store: Store, statuses: tuple[Status, ...], count: int) -> list[RunInfo]:
    """Return the newest runs, without the shards of fan-outs, which would crowd out the rest."""
    return list(islice((info for info in newest_first(store, statuses) if not info.parent), count))


@click.command()
@status_option
@click.option("--all", "-a", "everything", is_flag=True, help="List every run.")
@click.option("--limit", metavar="N", type=click.IntRange(1), help="List the newest N.")
@json_option
def ps(statuses: tuple[Status, ...], everything: bool, limit: int | None, as_json: bool) -> None:
    """List runs, newest first: those that have not ended, and the latest that have."""
    with user_store() as store:
        if statuses or everything or limit or as_json:
            most = min(limit or sys.maxsize, sys.maxsize)
            infos = list(islice(newest_first(store, statuses), most))
            more = False
        else:
            live = _whole_runs(store, ("running", "waiting", "paused"), OPEN_SHOWN + 1)
            ended = _whole_runs(store, ENDED, ENDED_SHOWN + 1)
            infos = sorted(live[:OPEN_SHOWN] + ended[:ENDED_SHOWN], key=lambda info: -info.number)
            more = len(infos) < len(live + ended)
    if as_json:
        return out_json([json_fields(info) for info in infos])
    if not infos:
        return note("No such runs." if statuses else "No runs yet. Try `tickwork demo`.")
    now = time.time()
    rows = [
        (
            info.id,
            line(info.blueprint, 24),
            info.status,
            line(info.stage, 16),
            formatting.duration(now - info.started),
            formatting.tokens(info.usage),
            formatting.dollars(info.usage.cost_usd),
            _folder(info.workdir),
            _task_and_reason(info),
        )
        for info in infos
    ]
    header = ("RUN", "BLUEPRINT", "STATUS", "STAGE", "AGE", "TOKENS", "COST", "FOLDER", "TASK")
    table(header, rows, right=("AGE", "TOKENS", "COST"), spare=("TOKENS", "STAGE", "AGE", "COST"))
    return note("There are more: tickwork ps --all") if more else None


def _folder(workdir: str | None) -> str:
    """Return the end of a workdir's path, or a dot for the current folder."""
    if workdir is None:
        return "-"
    if workdir == os.path.realpath("."):
        return "."
    own = os.path.expanduser("~/")
    path = f"~/{workdir.removeprefix(own)}" if workdir.startswith(own) else workdir
    return path if len(path) <= FOLDER_WIDTH else f"...{path[3 - FOLDER_WIDTH :]}"


def _task_and_reason(info: RunInfo) -> str:
    wants_message = info.status == "waiting" and not (info.questions or info.code)
    if wants_message or not info.reason:
        return line(info.task, 100)
    return f"{line(info.task, 30)} [{line(info.reason, 100)}]".lstrip()


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw]?)", text.strip().lower())
    if not found:
        raise click.BadParameter(f"{text!r} is not an age, such as 30d, 12h or 0")
    return float(found[1]) * UNITS[found[2] or "d"]


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option(
    "--older-than",
    metavar="AGE",
    type=_seconds,
    help="Time since the run last changed: 12h, 7d, 0. Default: 30d.",
)
@status_option
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
@json_option
def prune(
    runs: tuple[str, ...],
    older_than: float | None,
    statuses: tuple[Status, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Delete the runs that ended long ago, or those named. One that is running is never deleted."""
    # These take long to import, and `ps` does without them.
    from tickwork.runtime import trial_folders
    from tickwork.runtime.cli.worlds import execute, named, observer_world
    from tickwork.runtime.world import engine_of

    default_age = 0 if runs else 30 * UNITS["d"]
    age = default_age if older_than is None else older_than

    if not dry_run:  # On a full disk, even opening the store can need room.
        spare_room.release_if_full(os.path.realpath(home.store_path()))

    async def work() -> tuple[list[str], list[str]]:
        strange = [name for name in runs if "/" in name]
        if strange:
            raise click.UsageError(f"{strange[0]} is an agent; only a whole run can be deleted")
        async with observer_world() as world:
            ids = [await named(world, name, for_good=True) for name in runs]
            infos = [await (await world.get(id)).info() for id in dict.fromkeys(ids)]
            cutoff = time.time() - age
            chosen = {
                info.id: info.status
                for info in infos or await world.runs(statuses or ENDED)
                if info.updated <= cutoff and (not statuses or info.status in statuses)
                # A run that is going to wake by itself has not been abandoned.
                if runs or not (info.code in AT_WORK and info.wake_at)
            }
            free = [id for id, status in chosen.items() if status != "running"]
            deleted = free
            if not dry_run:
                # A server owns its waiting conversations for as long as it runs.
                abandoned = "waiting" in statuses
                deleted = await engine_of(world).db.delete(free, even_waiting=abandoned)
        return deleted, sorted(chosen.keys() - set(deleted))

    deleted, kept = execute(work())
    if not dry_run:
        trial_folders.remove(home.trials_folder(), deleted)
    if as_json:
        out_json({"deleted": deleted, "in_use": kept, "dry_run": dry_run})
    elif deleted:
        out("\n".join(deleted))
    verb = "Would delete" if dry_run else "Deleted"
    summary = f"{verb} {formatting.many(len(deleted), 'run')}."
    if older_than is None and not (deleted or runs):
        summary += " Without --older-than, it deletes only runs that ended over 30 days ago."
    note(summary)
    if kept:
        note(f"In use by another process, and kept: {line(', '.join(kept))}")
        raise SystemExit(1)
