"""A new run that begins as a copy of part of another."""

import secrets
import time
from collections.abc import Sequence
from operator import methodcaller
from os import PathLike
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.regions import ENVIRONMENT
from tickwork.components import events as ev
from tickwork.components.inference_config import InferenceConfig
from tickwork.runtime import trial_folders
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.launching import check_id, resolve_workdir
from tickwork.runtime.errors import Conflict, UsageError
from tickwork.runtime.recordings.revisions import revise
from tickwork.runtime.store import shared
from tickwork.runtime.store.rows import Write, first_write, shared_writes
from tickwork.runtime.store.sql import Store
from tickwork.runtime.threads import in_thread
from tickwork.runtime.views.inspection import step_positions


async def fork(
    engine: Engine,
    source: str,
    agent: str,
    step: int | Literal["next"] | None,
    id: str | None,
    model: str | None,
    workdir: str | PathLike[str] | None,
    blueprint: Blueprint | str | PathLike[str] | None,
) -> str:
    """Store a paused run whose next act is the model call of this step."""
    check_id(id)
    history = await engine.journal.query(methodcaller("read", source))
    if step is None and blueprint is not None and _has_unanswered_message(history, agent):
        step = "next"
    events, step = _whole(history, agent) if step == "next" else _until(history, agent, step)
    if is_spread(events):
        raise UsageError(f"run {source} is spread over several runs by then, and cannot be forked")
    events = [event for event in events if not isinstance(event, ev.Submitted)]
    id = id or secrets.token_hex(6)
    started = events[0]
    assert isinstance(started, ev.RunStarted)
    launch = started.launch
    if workdir and not launch.workdir:
        raise UsageError(f"run {source} has no workdir, so its fork cannot have one")
    folder = resolve_workdir(workdir) if workdir else launch.workdir
    trials = trial_folders.root_of(source, folder) if folder and not workdir else None
    if trials and folder:  # The trial's own folder is what its check judges.
        folder = str(await in_thread(trial_folders.make, trials, id, Path(folder), ()))
    if launch.workdir and folder and folder != launch.workdir:
        _rename_workdir(events, launch.workdir, folder)
    started.launch = replace(
        launch, model=model or launch.model, workdir=folder, host="", record=None
    )
    reason = f"forked from {source} at step {step}"
    now = max(time.time(), events[-1].at + 1e-3)
    if model:  # A config that a host attached, or a person's choice, would overrule the new model.
        events += _detach_configs(events, now)
        for event in events:
            if isinstance(event, ev.ModelChosen):
                event.model = model
    events.append(ev.Adopted(held=True, forked=True, agent=ev.ROOT, at=now))
    documents: dict[str, bytes] = {}
    if blueprint is not None:
        edited = engine.programs.blueprint(blueprint)
        revision, documents = await revise(engine, events, edited)
        events += [replace(event, agent=ev.ROOT, at=now) for event in revision]
    pause = ev.Commanded("pause", reason), ev.Paused(reason), ev.StatusChanged("paused", reason)
    events += [replace(event, agent=ev.ROOT, at=now + 1e-3) for event in pause]
    # Writes to lasting regions are not repeated, but an agent may yet ask what became of one.
    made = {event.seq: event for event in shared_writes(events) if event.address.namespace}
    write = first_write(id, events)
    await engine.journal.query(lambda store: _store_copy(store, write, documents))
    if made:
        await engine.journal.query(methodcaller("writing", shared.copy_results, source, made))
    return id


def copy_idle_run(store: Store, source: str, seq: int, id: str) -> bool:
    """Store a copy of a run up to an event at which it was waiting for a person.

    Return False, and store nothing, if it was not waiting there or if it runs on a cluster.
    """
    events = store.read(source)[:seq]
    statuses = [event.status for event in events if isinstance(event, ev.StatusChanged)]
    if statuses[-1:] != ["waiting"] or any(isinstance(event, ev.Submitted) for event in events):
        return False
    started = events[0]
    assert isinstance(started, ev.RunStarted)
    started.launch = replace(started.launch, record=None)
    _store_copy(store, first_write(id, events), {})
    return True


def is_spread(events: Sequence[ev.Event]) -> bool:
    spawns = (event for event in events if isinstance(event, ev.AgentSpawned))
    return any(spawned.part or spawned.stand_in for spawned in spawns)


def _store_copy(store: Store, write: Write, new: dict[str, bytes]) -> None:
    documents = {digest: new.get(digest) or store.document(digest) for digest in write.uses}
    if store.reserve([write.run]) != [True] or store.commit([write], documents):
        raise Conflict(f"run {write.run} exists already. Choose another id.")


def _detach_configs(events: Sequence[ev.Event], now: float) -> list[ev.Event]:
    name = InferenceConfig.__name__
    changes = (event for event in events if isinstance(event, ev.ComponentSet))
    attached = {change.agent: change.data for change in changes if change.name == name}
    return [ev.ComponentSet(name, agent=agent, at=now) for agent, data in attached.items() if data]


def _rename_workdir(events: Sequence[ev.Event], old: str, new: str) -> None:
    """Change the events that would tell the model that it works in the original's folder."""
    for event in events:
        if isinstance(event, ev.JobFinished) and event.key == ENVIRONMENT:
            event.output = replace(event.output, text=event.output.text.replace(old, new, 1))
        elif isinstance(event, ev.EntryAdded) and event.region == ENVIRONMENT:
            event.entry = event.entry.reworded(event.entry.text.replace(old, new, 1))


def _has_unanswered_message(events: Sequence[ev.Event], agent: str) -> bool:
    """Whether the agent was sent a message after its last model call, and can still read it."""
    kinds = ev.MessageSent | ev.ModelCalled | ev.AgentEnded
    own = [event for event in events if event.agent == agent and isinstance(event, kinds)]
    return bool(own) and isinstance(own[-1], ev.MessageSent)


def _whole(events: Sequence[ev.Event], agent: str) -> tuple[list[ev.Event], int]:
    """Return all the events of a run that is waiting or paused, and the agent's next step."""
    statuses = [event.status for event in events if isinstance(event, ev.StatusChanged)]
    status = statuses[-1] if statuses else "running"
    if status not in ("waiting", "paused"):
        raise UsageError(f"run {events[0].run} is {status}, so give the step to fork it at")
    return list(events), len(step_positions(events, agent)) + 1


def _until(events: Sequence[ev.Event], agent: str, step: int | None) -> tuple[list[ev.Event], int]:
    """Return the events before a step's model call, and that step, which defaults to the last."""
    positions = step_positions(events, agent)
    if step is None:
        step = len(positions)
    if not 1 <= step <= len(positions):
        raise UsageError(f"there is no step {step}; agent {agent} has made {len(positions)}")
    # The whole of that tick is kept, since other agents are between states until it ends.
    end = positions[step - 1]
    while end < len(events) and events[end].at == events[positions[step - 1]].at:
        end += 1
    return list(events[:end]), step
