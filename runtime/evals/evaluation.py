"""An evaluation is one batch, with a row for each trial of each case on each contender."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from tickwork.blueprints.blueprint import Blueprint
from tickwork.runtime import trial_folders
from tickwork.runtime.batch.outages import key_was_refused, stalled
from tickwork.runtime.batch.row_files import files_of
from tickwork.runtime.batch.runner import SETUP, Setup
from tickwork.runtime.core import launching
from tickwork.runtime.errors import UsageError
from tickwork.runtime.evals.cases import Case
from tickwork.runtime.evals.judging import Check, Trial, why_failed
from tickwork.runtime.evals.scores import Score, Verdict
from tickwork.runtime.loading.programs import Program
from tickwork.runtime.loading.sources import digest_of
from tickwork.runtime.media.file import attachments, load_files
from tickwork.runtime.results import ENDED, Result
from tickwork.runtime.run import state_of
from tickwork.runtime.threads import in_thread
from tickwork.runtime.world import World, engine_of

# These options do not change what a trial does, so they may differ when an evaluation is resumed.
_OF_THE_BATCH = ("limits", "account", "workdir")


@dataclass(frozen=True)
class Contender:
    """A blueprint on a model, or on the models that it names."""

    label: str
    blueprint: Blueprint
    model: str | None = None


@dataclass(frozen=True)
class _Entry:
    """A contender that is ready to run."""

    blueprint: Blueprint
    options: launching.Options
    identity: tuple[object, ...]  # This changes with anything that its answers depend on.
    score: Score


@dataclass
class Evaluation:
    """Runs the trials that the store lacks, and judges them all."""

    id: str
    contenders: Sequence[Contender]
    cases: Sequence[Case]
    folder: Path  # The trials' workdirs are made here.
    options: launching.Options
    trials: int = 1
    check: Check | None = None
    hidden: Collection[Path] = ()  # These files give answers away, and are not copied.
    scores: list[Score] = field(default_factory=list)
    # The trials that have been handed to the batch, by the ids of their rows.
    _rows: dict[str, tuple[_Entry, Case, int]] = field(default_factory=dict)

    async def results(self, world: World, concurrency: int) -> AsyncGenerator[Result, None]:
        """Yield each trial's result once it is in `scores`, or is known to be unfinished."""
        self.folder.mkdir(parents=True, exist_ok=True)
        files = {case.id: await self._check(case) for case in self.cases}
        for original in dict.fromkeys(case.workdir for case in self.cases if case.workdir):
            await in_thread(trial_folders.check, original, (self.folder, *self.hidden))
        entries = await self._enter(world)
        self.scores = [entry.score for entry in entries]
        first = entries[0]
        rows = self._plan(entries, files)
        results = world.map(first.blueprint, rows, concurrency, id=self.id, **first.options)
        order = {case.id: number for number, case in enumerate(self.cases)}
        try:
            async with aclosing(results):
                async for result in results:
                    await self._judge(world, result)
                    yield result
        finally:
            for score in self.scores:
                score.verdicts.sort(key=lambda verdict: (order[verdict.case], verdict.trial))

    async def _check(self, case: Case) -> list[str]:
        """Refuse a case that could not start, and return the digests of its attached files."""
        for contender in self.contenders:
            for name, required in contender.blueprint.inputs.items():
                if required and case.columns.get(name) in (None, ""):
                    raise UsageError(f"row {case.line}: {contender.label} needs a column {name!r}")
        try:
            files = await load_files(
                files_of(case.columns.get("file"), case.columns.get("_folder"))
            )
        except UsageError as error:
            raise UsageError(f"row {case.line}: {error}") from None
        return [file.digest for file in attachments(files)]

    async def _enter(self, world: World) -> list[_Entry]:
        """Prepare every contender, so that a mistake in any shows before anything is spent."""
        allowed = list(self.options.get("allow", ()))
        prepared = [await self._prepare(world, one, []) for one in self.contenders]
        tools = [
            {name for program in programs for name in (*program.tools, *program.plan.tools)}
            for _, programs in prepared
        ]
        entries = []
        seen = Counter[str]()
        for contender, own in zip(self.contenders, tools, strict=True):
            # A tool that only another contender has is no mistake.
            others = set[str]().union(*tools) - own
            allow = [name for name in allowed if name not in others]
            options, programs = await self._prepare(world, contender, allow)
            facts = programs[0].plan.facts
            models = dict.fromkeys(models[0].id for models in facts.models.values())
            settings = {name: value for name, value in options.items() if name not in _OF_THE_BATCH}
            code = [program.plan.facts.code for program in programs]
            skills = [list(_skill_files(program.plan.blueprint)) for program in programs]
            digest = _digest(programs[0].sources.digest, list(models), code, skills, settings)
            seen[digest] += 1  # A contender that is given twice shows how much is chance.
            score = Score(contender.label, ", ".join(models), len(self.cases) * self.trials)
            entries.append(_Entry(contender.blueprint, options, (digest, seen[digest]), score))
        return entries

    async def _prepare(
        self, world: World, contender: Contender, allow: list[str]
    ) -> tuple[launching.Options, list[Program]]:
        options = self.options.copy()
        options.update(
            {
                "model": contender.model,
                "allow": allow,
                "workdir": self.folder,
                "unattended": True,
                "private_memory": True,
            }
        )
        _, programs = await launching.prepare(engine_of(world), contender.blueprint, options)
        return options, programs

    def _plan(
        self, entries: Sequence[_Entry], files: dict[str, list[str]]
    ) -> Iterator[dict[str, Any]]:
        """Yield the rows, in an order that is fair to each contender if a limit stops them."""
        for trial, case, entry in product(range(1, self.trials + 1), self.cases, entries):
            # An edit gives a trial another id, so that a resumed evaluation runs it again.
            digest = _digest(entry.identity, case.id, case.columns, case.workdir, files[case.id])
            id = f"{case.id[:16]}.{trial}.{digest}"
            self._rows[id] = entry, case, trial
            workdir = partial(
                trial_folders.make, self.folder, original=case.workdir, hidden=self.hidden
            )
            setup = Setup(entry.blueprint, entry.options, workdir)
            yield case.columns | {"id": id, "_row": case.line, SETUP: setup}

    async def _judge(self, world: World, result: Result) -> None:
        entry, case, number = self._rows.pop(result.id or "")
        verdict = Verdict(case.id, number, result.run_id, result.error, result.output, result.usage)
        if result.run_id:
            run = await state_of(await world.get(result.run_id))
            # A pause at a limit that the trials share has a code, and an outage's is stalled.
            paused_itself = result.status == "paused" and not result.code and not stalled(run)
            over_own_limit = paused_itself and any(budget.limits for budget in run.root.budgets)
            refused = result.status == "failed" and await key_was_refused(engine_of(world), run.id)
            if refused or (result.status not in ENDED and not over_own_limit):
                entry.score.unjudged += result.usage
                return
            if result.status == "complete":
                columns = {name: cell for name, cell in case.columns.items() if name != "_folder"}
                workdir = Path(run.launch.workdir or "")
                trial = Trial(run.id, result.output, result.data, case.expected, columns, workdir)
                failure = await why_failed(trial, self.check)
            else:
                failure = f"{result.status}: {result.error or result.reason}"
            verdict = replace(verdict, failure=failure)
        entry.score.verdicts.append(verdict)


def _skill_files(blueprint: Blueprint) -> Iterator[tuple[Path, str]]:
    """Yield each file of the blueprint's own skills, with the digest of its contents."""
    for name in blueprint.skills.folders if blueprint.skills else ():
        for path in sorted(Path(blueprint.folder or "", os.path.expanduser(name)).rglob("*")):
            if path.is_file() and os.access(path, os.R_OK) and "__pycache__" not in path.parts:
                yield path, digest_of(path.read_bytes())


def _digest(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:10]
