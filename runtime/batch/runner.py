"""One run per row, a bounded number at a time."""

import asyncio
import warnings
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
)
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from tickwork.blueprints.blueprint import Blueprint
from tickwork.components.agent import RunState
from tickwork.components.text import clean
from tickwork.runtime.batch.outages import Outage, RowRetries, Slots, key_was_refused, stalled
from tickwork.runtime.batch.row_files import as_metadata, files_of
from tickwork.runtime.batch.stored_rows import FAILED, StoredRows
from tickwork.runtime.batch.task_file import TOO_DEEP, BadRow, Row, too_deep
from tickwork.runtime.core import launching
from tickwork.runtime.core.active_run import HostOptions
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.run_manager import RunManager
from tickwork.runtime.core.streams import POLL
from tickwork.runtime.errors import Conflict, UsageError
from tickwork.runtime.media.file import attachments, caption, load_files
from tickwork.runtime.placement import CLUSTER
from tickwork.runtime.results import ENDED, Result, RunInfo
from tickwork.runtime.run import Run
from tickwork.runtime.threads import in_thread

Rows = Iterable[Row] | AsyncIterable[Row]
SETUP = "_setup"  # A row may have a `Setup` under this key.
# Start no more rows after this many consecutive new ones have been left paused by an outage.
LEAST_GIVEN_UP = 8


async def _each(rows: Rows) -> AsyncIterator[Row]:
    if isinstance(rows, AsyncIterable):
        async for row in rows:
            yield row
    else:
        for row in rows:
            yield row


def _identify(row: Row, number: int) -> tuple[Row, str]:
    """Return the row, or what is wrong with it, and its id."""
    given = row.get("id") if isinstance(row, Mapping) else getattr(row, "id", None)
    if isinstance(row, Mapping) and too_deep(row):
        row = BadRow(row.get("_row", number), TOO_DEEP)
    try:
        # The default id counts rows, not lines, so that a blank line renames no row below it.
        return row, clean(str(number if given in (None, "") or too_deep(given) else given))
    except (ValueError, RecursionError):
        return BadRow(number, "its id is too large to write as text; shorten it"), str(number)


def _check_columns(metadata: Mapping[str, Any], columns: Mapping[str, Any]) -> None:
    """Refuse a row that contradicts the host's metadata, which can choose a key or a memory."""
    for name in metadata.keys() & columns.keys():
        if columns[name] not in (None, "", metadata[name]):
            raise UsageError(
                f"its column {name!r} differs from the batch's metadata of that name. "
                "Remove one of the two"
            )


@dataclass(frozen=True)
class Setup:
    """What one row runs with, in place of the batch's own blueprint and options.

    The row's id must change whenever these do, since a stored run is not compared with them.
    If the row failed only because a key was refused, the next pass runs it again.
    """

    blueprint: Blueprint
    options: launching.Options
    make_workdir: Callable[[str], Path]  # This takes the id of a run that is about to start.


@dataclass
class Batch:
    """One pass over a batch's rows."""

    engine: Engine
    runs: RunManager
    blueprint: Blueprint
    id: str | None
    options: launching.Options
    host: HostOptions
    retry_failed: bool = False
    _at_limit: bool = False  # True once a limit that the rows share has paused one of them.
    _warned: set[str] = field(default_factory=set)

    async def results(self, rows: Rows, concurrency: int) -> AsyncGenerator[Result, None]:
        if concurrency < 1 or isinstance(rows, str | Mapping):
            raise UsageError(
                "map takes a Path or an iterable of rows, and a concurrency of at least 1"
            )
        launching.check_id(self.id, "batch")
        if self.retry_failed and self.id is None:
            raise UsageError(
                "retry_failed needs the batch's id, by which its failed rows are found"
            )
        _, programs = await launching.prepare(self.engine, self.blueprint, self.options)
        limits = launching.read_limits(self.options.get("limits"))
        stored = self._stored = StoredRows(self.engine, self.runs, self.id, programs)
        self.host.batched = True
        self.host.batch_account = await stored.open_account(limits)
        outage = self._outage = Outage(self.engine)
        room = self._slots = Slots(outage, concurrency)
        ids: set[str] = set()
        running: set[asyncio.Task[Result | None]] = set()
        done: asyncio.Queue[asyncio.Task[Result | None]] = asyncio.Queue()

        def start(work: Coroutine[None, None, Result | None]) -> None:
            task = asyncio.create_task(work)
            running.add(task)
            task.add_done_callback(done.put_nowait)

        async def feed() -> None:
            number = 0
            async for one in _each(rows):
                number += 1
                row, row_id = _identify(one, number)
                # Past the limit, rows that have run before still give their results.
                known = number <= len(stored.ids) or self._run_id(row_id) in stored.ids
                down = outage.given_up >= max(concurrency, LEAST_GIVEN_UP)
                if down or (self._at_limit and not known):
                    return
                start(self._row(row, row_id, number, ids))
                await room.acquire()
            outage.all_started = True

        with self.engine.ledger.passing(self.host.batch_account, limits):
            start(feed())
            try:
                while running:
                    task = await done.get()
                    running.remove(task)
                    result = task.result()
                    if result is not None:
                        outage.any_complete |= result.status == "complete"
                        room.held.discard(result.run_id)
                        yield result
                        room.release(result.run_id)
            finally:
                for task in running:
                    task.cancel()
                await asyncio.gather(*running, return_exceptions=True)

    def _run_id(self, row_id: str) -> str | None:
        return self.id and f"{self.id}:{quote(row_id, safe='')}"

    async def _row(self, row: Row, row_id: str, number: int, ids: set[str]) -> Result:
        fields: dict[str, Any] = dict(row) if isinstance(row, Mapping) else {"task": row}
        fields.pop("id", None)
        line = fields.pop("_row", getattr(row, "row", number))
        setup = fields.pop(SETUP) if isinstance(fields.get(SETUP), Setup) else None
        columns = self._other_columns(row.fields if isinstance(row, BadRow) else fields)
        try:
            if not isinstance(row, str | Mapping):
                raise UsageError(
                    str(row) if isinstance(row, Exception) else "it is neither text nor a mapping"
                )
            if row_id in ids:
                raise UsageError(f"an earlier row has the id {row_id!r} too")
            if self.id:  # A row's id names its run only if the batch has an id.
                ids.add(row_id)
            result = await self._run(fields, self._run_id(row_id), setup)
        except UsageError as error:
            result = Result(run_id="", status="failed", error=f"row {line}: {error}")
        self._at_limit |= result.code in ("batch_limit", "account_limit")
        result.id = row_id
        result.metadata = columns
        return result

    def _other_columns(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return the columns of a row that are neither its task nor its inputs."""
        used = {"id", "task", "_folder", *self.blueprint.inputs}
        try:
            others = {name: as_metadata(cell) for name, cell in fields.items() if name not in used}
            return launching.plain_metadata(others)
        except UsageError:  # The row fails for this reason when it starts.
            return {}

    async def _start(
        self,
        blueprint: Blueprint,
        task: str,
        inputs: Mapping[str, Any],
        id: str | None,
        options: launching.Options,
    ) -> str | RunInfo:
        """Start a row's run and return its id, or return the run if some pass has started it."""
        while True:
            host = replace(self.host)
            try:
                return await launching.start(
                    self.engine, blueprint, task, inputs, id, options, host
                )
            except Conflict:
                for info in await self.runs.infos(id):
                    return info
                # Another process has taken the id, and has yet to store the run.
                await asyncio.sleep(POLL / 5)

    async def _run(self, given: dict[str, Any], id: str | None, setup: Setup | None) -> Result:
        fields = given.copy()
        task = fields.pop("task", None)
        blueprint = setup.blueprint if setup else self.blueprint
        options = (setup.options if setup else self.options).copy()
        inputs = {name: fields.pop(name) for name in blueprint.inputs if name in fields}
        inputs = {name: value for name, value in inputs.items() if value not in (None, "")}
        folder = fields.pop("_folder", None)
        cell = fields.get("file")
        if cell:
            files = await in_thread(files_of, cell, folder)
            if files:
                options["files"] = [*await load_files(options.get("files")), *files]
                task = task or caption("", attachments(options["files"]))
            fields["file"] = as_metadata(cell)
        if task in (None, "") and not inputs:
            raise UsageError("it has no task")
        metadata = options.get("metadata") or {}
        if id not in self._stored.ids:  # A row that an earlier release ran still gives its result.
            _check_columns(metadata, fields)
        options["metadata"] = {**fields, **metadata}
        retries = RowRetries(self._outage, 0, new=True)
        warning = None
        if setup and id and not await self.runs.infos(id):
            options["workdir"] = await in_thread(setup.make_workdir, id)
        started = await self._start(blueprint, task or "", inputs, id, options)
        if isinstance(started, str):
            id = started
        else:  # An earlier pass over the same rows, or one in another process, began this run.
            info = started
            id = info.id
            if info.status in FAILED:
                # A row's id is quoted, so a plus sign can only be this one.
                head, colon, last = id.rpartition(":")
                row, _, attempt = last.partition("+")
                again = f"{head}{colon}{row}+{int(attempt or 1) + 1}"
                # An attempt that has failed since this pass began was another process's retry.
                wanted = self.retry_failed or (setup and await key_was_refused(self.engine, id))
                retried = wanted and id in self._stored.failed
                if retried or await self.runs.infos(again):
                    return await self._run(given, again, setup)
            run = await self.runs.state(id)
            origin = run.root.origin
            if (origin.task, origin.inputs) != (clean(task or ""), launching.texts_of(inputs)):
                raise UsageError(
                    f"run {id} was started with another task or inputs. Give the batch a new id."
                )
            retries = RowRetries(self._outage, run.usage.calls, new=False)
            warning = None if setup else await self._warn(run)
            runs_elsewhere = info.status == "running" and not self.engine.active(id)
            if runs_elsewhere and self.engine.placement.here:
                self._slots.give_up(id)
            if info.status not in ENDED and (info.host, info.status) != (CLUSTER.name, "running"):
                with suppress(Conflict):  # Another process has the row, or has just ended it.
                    await Run(self.engine, self.runs, id, replace(self.host)).resume()
        if self.engine.placement.here:
            result = await self._outcome(id, retries)
        else:  # The row has been handed to the cluster, which is all that was asked.
            result = Result(run_id=id, status=(await self.runs.info(id)).status)
        if warning:
            result.warnings.append(warning)
        return result

    async def _outcome(self, id: str, retries: RowRetries) -> Result:
        """Return the row's result. If its provider is down, wait for it and try again."""
        while True:
            run = Run(self.engine, self.runs, id, replace(self.host))
            result = await run.result()
            if result.code == "interrupted" and await self._take_over(run):
                continue
            state = await self.runs.state(id) if result.status == "paused" else None
            if state is None or not stalled(state):
                retries.note_stop(result.usage.calls)
                return result
            if state.submitted:
                return result
            delay = await retries.delay(state)
            if delay is None:
                return result
            self._slots.hold(id)
            await asyncio.sleep(delay)
            with suppress(Conflict):  # Someone else may have resumed or cancelled the run.
                await run.recover()

    async def _take_over(self, run: Run) -> bool:
        """Continue a row that another process on the batch has left, unless it is a cluster's."""
        if self.engine.closing or (await run.info()).host == CLUSTER.name:
            return False
        with suppress(Conflict):  # A third process may have been quicker.
            await run.recover()
        return True

    async def _warn(self, run: RunState) -> str | None:
        """Warn if a stored row was started with other settings than this pass would give it."""
        changes = await self._stored.changes(run)
        if not changes:
            return None
        text = (
            f"batch {self.id} has rows that were started with {' and '.join(changes)}, "
            "and their answers come from that. To run every row afresh, give the batch a new id."
        )
        if text not in self._warned:
            self._warned.add(text)
            warnings.warn(text, stacklevel=1)
        return text
