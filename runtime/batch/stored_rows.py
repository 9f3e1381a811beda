"""What earlier passes over a batch have left in the store."""

import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from operator import methodcaller

import msgspec
from msgspec.structs import replace

from tickwork.components.agent import RunState
from tickwork.components.models import Usage
from tickwork.components.plan import Facts, Plan
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.run_manager import RunManager
from tickwork.runtime.loading.programs import Program
from tickwork.runtime.loading.sources import Sources
from tickwork.runtime.results import RunInfo, info_of
from tickwork.runtime.store import accounts
from tickwork.runtime.store.rows import Charge
from tickwork.runtime.tools.builtin import builtin_tools

PAGE = 5000
FAILED = ("failed", "stuck")


class StoredRows:
    """Reads the runs that earlier passes over one batch have made."""

    def __init__(
        self, engine: Engine, runs: RunManager, batch: str | None, programs: Sequence[Program]
    ) -> None:
        self._engine = engine
        self._runs = runs
        self._batch = batch
        self._programs = {program.name: program for program in programs}
        self._changes: dict[tuple[str, ...], list[str]] = {}
        self.ids: set[str] = set()  # These runs were in the store when the account was opened.
        self.failed: set[str] = set()  # These of them had failed by then.

    def _holds(self, id: str) -> bool:
        """Whether this run is a row of the batch.

        A row's id is quoted, so a colon in it means another batch, and a comma means a shard.
        """
        batch, _, row = id.rpartition(":")
        return batch == self._batch and "," not in row

    async def _infos(self) -> AsyncIterator[RunInfo]:
        journal = self._engine.journal
        prefix = f"{self._batch}:"
        before = None
        while rows := await journal.query(
            methodcaller("listings", prefix=prefix, before=before, limit=PAGE)
        ):
            before = rows[-1].number
            for row in (row for row in rows if self._holds(row.id)):
                info = row.read()
                # The listing of a running row may lag behind its journal.
                if info is None or info.status == "running":
                    info = info_of(await self._runs.state(row.id))
                yield info

    async def open_account(self, limits: Mapping[str, float]) -> str:
        """Give the batch's account these limits, and return its name.

        A batch with neither an id nor limits needs no account, and gets the empty name.
        """
        if self._batch is None and not limits:
            return ""
        batch = self._batch or secrets.token_hex(6)
        earlier = Charge(accounts.BATCH + batch, time.time(), Usage())
        if self._batch:
            async for info in self._infos():
                self.ids.add(info.id)
                if info.status in FAILED:
                    self.failed.add(info.id)
                earlier.usage += replace(info.usage, cost_usd=info.usage.cost_usd or 0.0)
                earlier.agents += info.agents
        edit = partial(accounts.open_batch, batch, limits, earlier)
        await self._engine.ledger.change(earlier.account, edit)
        return earlier.account

    async def changes(self, run: RunState) -> list[str]:
        """Return what this pass would start the run with, that it was not started with."""
        key = (run.sources, *run.prepared.values())
        if key not in self._changes:
            self._changes[key] = await self._compare(run)
        return self._changes[key]

    async def _compare(self, run: RunState) -> list[str]:
        document = self._engine.journal.document
        stored = Sources.read(await document(run.sources)).stored
        found = {}
        for name, digest in run.prepared.items():
            program = self._programs.get(name)
            if program is None:
                if name == run.root.origin.blueprint:
                    found["another blueprint"] = True
                continue
            if stored[name].toml != program.sources.stored[name].toml:
                found["another blueprint"] = True
            facts = msgspec.json.decode(await document(digest), type=Facts)
            if _models(facts) != _models(program.plan.facts):
                found["another model"] = True
            # Runs of earlier releases have no digests of their code.
            if facts.code and facts.code != program.plan.facts.code:
                found["other Python code"] = True
            elif _tools_differ(facts, program.plan):
                found["other tools"] = True
        return [*found]


def _tools_differ(then: Facts, plan: Plan) -> bool:
    """Whether an offered tool has changed.

    Built-in tools are left out, since any version of Tickwork may reword them.
    """
    offered = {name for stage in plan.stages.values() for name in stage.offered}
    builtin = builtin_tools()
    for name, new in plan.facts.tools.items():
        old = then.tools.get(name)
        compared = name in offered and (new.custom or name not in builtin)
        if compared and old and (old.description, old.schema) != (new.description, new.schema):
            return True
    return False


def _models(facts: Facts) -> set[str]:
    return {model.id for models in facts.models.values() for model in models}
