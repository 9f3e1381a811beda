"""Moving a fork to a new version of its blueprint."""

from collections.abc import Iterator

from msgspec.structs import replace

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.regions import RegionSpec
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.fold import restore
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.launching import check_prices
from tickwork.runtime.errors import UsageError
from tickwork.runtime.loading.sources import Sources
from tickwork.runtime.memory.checks import check_regions, optional_values
from tickwork.runtime.recordings.plans import stored_blueprint
from tickwork.systems.agents.spawn import limits_of

# An agent that is part of the way through a stage of one of these modes cannot go on in another.
_OWN_STEPS = ("fan_out", "function")


async def revise(
    engine: Engine, history: list[ev.Event], edited: Blueprint
) -> tuple[list[ev.Event], dict[str, bytes]]:
    """Return the events that move a run to the edited blueprint, and the documents that they name.

    It stands in for the run's blueprint of the same name, or else for the root's.
    """
    started = history[0]
    assert isinstance(started, ev.RunStarted)
    run = restore(started.run, history)
    before = Sources.read(await engine.journal.document(run.sources))
    root = run.root.origin.blueprint
    name = edited.agent.name if edited.agent.name in run.prepared else root
    sources = before.updated(engine.programs.sources(edited), edited.agent.name, name)
    old = {one: stored_blueprint(before, one, f"run {run.id}") for one in run.prepared}
    agents = [agent for agent in run.agents.values() if agent.continuable or not agent.ended]
    problems = [
        problem
        for agent in agents
        for problem in _problems(
            agent, old[agent.origin.blueprint], sources[agent.origin.blueprint]
        )
    ]
    if problems:
        opening = f"run {run.id} cannot go on under this version of {name}:"
        raise UsageError("\n  ".join([opening, *dict.fromkeys(problems)]))

    # An optional region that is new may be kept per a value that the run has had all along.
    known_per = optional_values(sources.loaded.values(), run.launch, run.metadata)
    run.launch = replace(run.launch, known_per=tuple(sorted({*run.launch.known_per, *known_per})))
    started.launch = run.launch
    names = dict.fromkeys([*run.prepared, *sources.with_workers(root)])
    programs = [await engine.programs.prepare(sources, one, run.launch) for one in names]
    await check_regions(engine.db, sources.named(root), run.launch, run.metadata)
    revised = ev.Revised(sources.digest, _limits(run.root, old[root], sources[root]))
    check_prices(programs, revised.limits)
    plans = {program.name: program.plan for program in programs}
    for agent in agents:
        own = agent.origin.blueprint
        layout = plans[own].stages[agent.cursor.stage, agent.role].layout
        revised.hidden[agent.id] = tuple(one for one in agent.window.regions if one not in layout)
        revised.unseeded[agent.id] = tuple(_to_seed(agent, old[own], sources[own]))
    events = [revised, *(program.prepared() for program in programs)]
    documents = {program.digest: program.document for program in programs}
    return events, documents | {sources.digest: sources.document}


def _regions(blueprint: Blueprint) -> dict[str, RegionSpec]:
    """Return every region that a stage sees, with its seed even if a stage leaves that out."""
    layouts = map(blueprint.layout, reversed(blueprint.stages))
    regions = {name: spec for layout in layouts for name, spec in layout.items()}
    return regions | {name: spec for name, spec in blueprint.context.regions.items() if spec.seed}


def _problems(agent: Agent, old: Blueprint, new: Blueprint) -> Iterator[str]:
    """Yield each reason why the agent's state does not fit the new blueprint."""
    cursor = agent.cursor
    for stage in (*agent.visits, cursor.target, cursor.transfer):
        if stage in old.stages and stage not in new.stages:
            yield f"stage {stage!r} is gone. Keep it, or fork at a step before the run reached it."
    if cursor.stage in new.stages:
        was = old.stages[cursor.stage].mode
        now = new.stages[cursor.stage].mode
        if was != now and (was in _OWN_STEPS or now in _OWN_STEPS):
            yield f"stage {cursor.stage!r} had begun as {was}, and is now {now}. Fork before it."
    regions = _regions(new)
    for name, spec in _regions(old).items():
        if name not in agent.window.regions or not agent.window[name].count:
            continue
        if name not in regions:
            yield f"region {name!r} is gone, but it holds text. Keep it; a stage can hide it."
        elif _storage(old, spec) != _storage(new, regions[name]):
            yield f"region {name!r} holds text, so its kind of entries and its sharing must stay."
    for name, required in new.inputs.items():
        if required and not (agent.parent or agent.origin.inputs.get(name)):
            yield f"input {name!r} is required, and the run was started without it."


def _storage(blueprint: Blueprint, spec: RegionSpec) -> tuple[object, ...]:
    namespace = spec.per and (spec.namespace or blueprint.agent.name)
    return spec.rules.form, spec.shared, spec.per, namespace


def _to_seed(agent: Agent, old: Blueprint, new: Blueprint) -> Iterator[str]:
    """Yield the regions whose seeds are new, unless that would replace what the run has written."""
    before = {name: spec.seed for name, spec in _regions(old).items()}
    for name, spec in _regions(new).items():
        region = agent.window.regions.get(name)
        seeded = 1 if before.get(name) else 0
        if spec.seed and spec.seed != before.get(name) and not (region and region.added > seeded):
            yield name


def _limits(root: Agent, old: Blueprint, new: Blueprint) -> dict[str, float]:
    """Return the new blueprint's limits. A limit that a caller gave the run stays."""
    own = limits_of(old)
    given = {key: limit for key, limit in root.budgets[-1].limits.items() if own.get(key) != limit}
    return limits_of(new) | given
