"""What earlier passes over a batch have left in the store."""

from collections.abc import AsyncIterator, Mapping, Sequence
from operator import methodcaller

import msgspec

from tickwork.components.agent import Budget, RunState
from tickwork.components.models import Usage
from tickwork.components.plan import Facts, Plan
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.run_manager import RunManager
from tickwork.runtime.loading.programs import Program
from tickwork.runtime.loading.sources import Sources
from tickwork.runtime.placement import CLUSTER
from tickwork.runtime.results import RunInfo, info_of
from tickwork.runtime.tools.builtin import builtin_tools

PAGE = 5000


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
        self.counted: set[str] = set()  # `budget` has counted the spending of these runs.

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

    async def budget(self, limits: Mapping[str, float], account: str) -> Budget:
        """Return the batch's limits, with all that its rows have spent in any pass."""
        if self._batch is None or not (limits or account):
            return Budget(dict(limits))
        engine = self._engine
        spent = Usage()
        agents = 0
        # Rows of an earlier pass may still be going here. They share one budget with the new ones.
        going, earlier = engine.batch_runs(self._holds)
        budget = earlier or Budget({})
        local = {}
        async for info in self._infos():
            self.counted.add(info.id)
            if info.id not in going:
                spent = spent + info.usage
                agents = agents + info.agents
            if account and info.host != CLUSTER.name:
                local[info.id] = info
        for run in going.values():
            spent = spent + run.usage
            agents = agents + len(run.agents)
        budget.limits = dict(limits)
        budget.spent = spent
        budget.agents = agents
        budget.exhausted = False
        if local:
            await engine.cluster().carry(account, local.values())
        return budget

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
