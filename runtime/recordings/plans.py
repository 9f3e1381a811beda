"""The plans of a replay: made from the recording alone, or with an edited blueprint in them."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tickwork.blueprints import checks
from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.definition import named_models
from tickwork.blueprints.source import Source
from tickwork.components import events as ev
from tickwork.components.models import ModelInfo
from tickwork.components.plan import Facts, Plan
from tickwork.runtime.errors import UsageError
from tickwork.runtime.loading.sources import Sources
from tickwork.runtime.store.recording_file import Recording
from tickwork.runtime.tools.base import as_tool
from tickwork.runtime.tools.modules import load_module, tools_in
from tickwork.systems.agents.spawn import limits_of
from tickwork.systems.planning import make_plan
from tickwork.systems.toolsets import OWN_TOOLS


def stored_blueprint(sources: Sources, name: str, place: str) -> Blueprint:
    """Read a stored blueprint without looking for the files that it names."""
    source = Source(sources.stored[name].toml, f"{place}, blueprint {name}", detached=True)
    return Blueprint.model_validate(checks.parse(source), context=source)


class RecordedPlans:
    """The recorded blueprints. They have no folder, so that nothing of theirs can be run."""

    def __init__(self, recording: Recording) -> None:
        started, spawned = recording.events[:2]
        if not (isinstance(started, ev.RunStarted) and isinstance(spawned, ev.AgentSpawned)):
            raise UsageError(f"{recording.name} does not begin with the start of a run")
        self.recording = recording
        self.started = started
        self.spawned = spawned
        # A fork may have gone on under other blueprints than it began with. These are its last.
        revisions = [event.sources for event in recording.events if isinstance(event, ev.Revised)]
        self.sources = revisions[-1] if revisions else started.sources
        self._plans: dict[tuple[str, str, str], Plan] = {}

    def plan(self, name: str, facts: str, sources: str) -> Plan:
        key = (name, facts, sources)
        if key not in self._plans:
            self._plans[key] = make_plan(*self._load(*key), self.started.launch)
        return self._plans[key]

    def _load(self, name: str, facts: str, sources: str) -> tuple[Blueprint, Facts]:
        documents = self.recording.documents
        blueprint = stored_blueprint(Sources.read(documents[sources]), name, self.recording.name)
        return blueprint, msgspec.json.decode(documents[facts], type=Facts)

    def root(self, facts: str) -> ev.AgentSpawned:
        return replace(self.spawned)


class EditedPlans(RecordedPlans):
    """An edited blueprint stands in for the recorded one of its name, or else for the root's."""

    def __init__(self, plans: RecordedPlans, edited: Blueprint, folders: Iterable[Path]) -> None:
        super().__init__(plans.recording)
        used = {
            event.blueprint for event in plans.recording.events if isinstance(event, ev.Prepared)
        }
        self._original = plans
        self._edited = Sources.gather(edited, folders).loaded
        if edited.agent.name not in used:
            self._edited[self.spawned.blueprint] = edited

    def root(self, facts: str) -> ev.AgentSpawned:
        name = self.spawned.blueprint
        old = limits_of(self._original.plan(name, facts, self.started.sources).blueprint)
        new = limits_of(self.plan(name, facts, self.started.sources).blueprint)
        # A limit that differs from the recorded blueprint's was given by the caller, and stays.
        given = {key: limit for key, limit in self.spawned.limits.items() if old.get(key) != limit}
        return replace(self.spawned, limits=new | given)

    def _load(self, name: str, facts: str, sources: str) -> tuple[Blueprint, Facts]:
        was = self._original.plan(name, facts, sources)
        old = was.blueprint
        known = was.facts
        new = self._edited.get(name)
        if new is None or sources != self.sources:
            return old, known
        tools = dict(known.tools)
        for file in new.agent.tools:
            module = load_module((new.folder or Path()) / file)
            tools |= {tool.spec.name: tool.spec for tool in tools_in(module)}
        tools |= {name: as_tool(tool).spec for name, tool in new.callables.tools.items()}
        new.check_tools({*tools, *OWN_TOOLS, *(f"{server}__*" for server in new.mcp_servers)})
        summarizer = known.summarizer
        wanted = new.compaction.model_id
        if wanted != old.compaction.model_id and not self.started.launch.model:
            summarizer = _described(wanted, known) if wanted else None
        # An edited root that has a new name still runs under the recorded one.
        renamed = {new.agent.name} - known.agents.keys()
        agents = known.agents | {
            other: blueprint.agent.description
            for other, blueprint in self._edited.items()
            if other not in renamed
        }
        models = {stage: self._models(new, stage, old, known) for stage in new.stages}
        return new, replace(known, tools=tools, models=models, summarizer=summarizer, agents=agents)

    def _models(
        self, new: Blueprint, stage: str, old: Blueprint, known: Facts
    ) -> tuple[ModelInfo, ...]:
        """Return the models of a recorded stage that named the same ones, or else those named."""
        named = named_models(new, stage)
        any_will_do = self.started.launch.model or new.stages[stage].function
        for other in sorted(old.stages, key=lambda other: other != stage):
            if any_will_do or named_models(old, other) == named:
                return known.models[other]
        return tuple(_described(id, known) for id in named or ["(the default model)"])


def _described(id: str, known: Facts) -> ModelInfo:
    """Return the recorded facts of a model.

    A model that is not in the recording borrows another's, since its first request differs anyway.
    """
    seen = [model for models in known.models.values() for model in models]
    if known.summarizer:
        seen.append(known.summarizer)
    return next((model for model in seen if model.id == id), replace(seen[0], id=id))
