"""One run per row, a bounded number at a time."""

import asyncio
import secrets
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Coroutine,
    Iterable,
    Mapping,
)
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from tickwork.blueprints.blueprint import Blueprint
from tickwork.components.agent import Budget
from tickwork.components.text import clean
from tickwork.runtime import launching
from tickwork.runtime.engine import Engine
from tickwork.runtime.errors import Conflict, UsageError
from tickwork.runtime.live import Extras
from tickwork.runtime.ownership import Runs
from tickwork.runtime.placement import CLUSTER
from tickwork.runtime.results import ENDED, LISTED, Result, RunInfo
from tickwork.runtime.rows import Row
from tickwork.runtime.run import Run

Rows = Iterable[Row] | AsyncIterable[Row]
FAILED = ("failed", "stuck")


async def _each(rows: Rows) -> AsyncIterator[Row]:
    if isinstance(rows, AsyncIterable):
        async for row in rows:
            yield row
    else:
        for row in rows:
            yield row


@dataclass
class Batch:
    engine: Engine
    runs: Runs
    blueprint: Blueprint
    id: str | None
    options: launching.Options
    extras: Extras
    retry_failed: bool = False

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
        await launching.prepare(self.engine, self.blueprint, self.options)
        budget = self.extras.batch = Budget(launching.read_limits(self.options.get("limits")))
        if not self.engine.placement.here and (self.id or budget.limits):
            self.extras.account = f"batch {self.id or secrets.token_hex(6)}"
        room, ids = asyncio.Semaphore(concurrency - 1), set[str]()
        running: set[asyncio.Task[Result | None]] = set()
        done: asyncio.Queue[asyncio.Task[Result | None]] = asyncio.Queue()

        def start(work: Coroutine[None, None, Result | None]) -> None:
            running.add(task := asyncio.create_task(work))
            task.add_done_callback(done.put_nowait)

        async def feed() -> None:
            number = 0
            async for row in _each(rows):
                if budget.exhausted:
                    return
                start(self._row(row, number := number + 1, ids))
                await room.acquire()

        start(feed())
        try:
            while running:
                running.remove(task := await done.get())
                if (result := task.result()) is not None:
                    yield result
                    room.release()
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _row(self, row: Row, number: int, ids: set[str]) -> Result:
        fields = (
            {"task": row} if isinstance(row, str) else dict(row) if isinstance(row, Mapping) else {}
        )
        given = fields.pop("id", getattr(row, "id", None))
        line = fields.pop("_row", getattr(row, "row", number))
        # Not the line, so that a blank row more or less does not rename the rows below it.
        row_id = str(number if given in (None, "") else given)
        try:
            if not isinstance(row, str | Mapping):
                raise UsageError(
                    str(row) if isinstance(row, Exception) else "it is neither text nor a mapping"
                )
            if row_id in ids:
                raise UsageError(f"an earlier row has the id {row_id!r} too")
            if self.id:  # only then does a row's id name its run
                ids.add(row_id)
            result = await self._run(fields, self.id and f"{self.id}:{quote(row_id, safe='')}")
        except UsageError as error:
            result = Result(run_id="", status="failed", error=f"row {line}: {error}")
        result.id = row_id
        return result

    async def _run(self, given: dict[str, Any], id: str | None) -> Result:
        fields = given.copy()
        task, extras, options = fields.pop("task", None), replace(self.extras), self.options.copy()
        inputs = {name: fields.pop(name) for name in self.blueprint.inputs if name in fields}
        inputs = {name: value for name, value in inputs.items() if value not in (None, "")}
        if task in (None, "") and not inputs:
            raise UsageError("it has no task")
        options["metadata"] = {**(options.get("metadata") or {}), **fields}
        try:
            id = await launching.start(
                self.engine, self.blueprint, task or "", inputs, id, options, extras
            )
        except Conflict:  # an earlier pass over the same rows began it
            info = await self.runs.info(id := id or "")
            if extras.account and extras.batch:
                await self.engine.cluster.enrol(id, extras.account, extras.batch.limits)
            if extras.batch and info.status in ENDED:
                extras.batch.spent += info.usage
            if info.status in FAILED:
                # A row's id is quoted, so a plus sign can only be this one.
                head, colon, last = id.rpartition(":")
                row, _, attempt = last.partition("+")
                again = f"{head}{colon}{row}+{int(attempt or 1) + 1}"
                if self.retry_failed or await self.runs.infos(again):
                    return await self._run(given, again)
            if not await self._same(info, task or "", inputs):
                raise UsageError(
                    f"run {id} was started with another task or inputs. Give the batch a new id."
                ) from None
            if info.status not in ENDED and (info.host, info.status) != (CLUSTER.name, "running"):
                await Run(self.engine, self.runs, id, extras).resume()
        if not self.engine.placement.here:  # handed over, which is all that was asked
            return Result(run_id=id, status=(await self.runs.info(id)).status)
        return await Run(self.engine, self.runs, id, extras).result()

    async def _same(self, info: RunInfo, task: str, inputs: Mapping[str, Any]) -> bool:
        if info.task == task and len(task) < LISTED and not self.blueprint.inputs:
            return True
        origin = (await self.runs.state(info.id)).root.origin
        return (origin.task, origin.inputs) == (clean(task), launching.texts_of(inputs))
