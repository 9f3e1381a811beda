"""Events of a context window."""

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components import rendering
from tickwork.components.agent import Agent
from tickwork.components.context_window import RENDER, Handoff
from tickwork.components.entries import measure
from tickwork.components.fold.base import on
from tickwork.components.fold.fetches import watch_fetches


@on(ev.EntryAdded)
def _added(agent: Agent, event: ev.EntryAdded) -> None:
    window = agent.window
    window.admit(event.entry, seen=event.own)
    if event.region == CONVERSATION:
        window.say(event.entry, event.seq)
        return
    region = window[event.region]
    region.add(event.entry, event.seq)
    window.prompt.dirty = True
    if event.grows:
        region.grown = region.tokens
    if not event.own:
        window.prompt.pending.setdefault(event.region, []).append(event.entry.id)


@on(ev.Archived)
def _archived(agent: Agent, event: ev.Archived) -> None:
    agent.window.admit(event.entry, seen=True)


@on(ev.EntriesRemoved)
def _removed(agent: Agent, event: ev.EntriesRemoved) -> None:
    window = agent.window
    if window.fetches is None:
        watch_fetches(window)
    if event.summary:
        window.admit(event.summary, seen=True)
    window[event.region].remove(event.ids, event.seq, event.summary)
    window.prompt.dirty = True


@on(ev.EntriesReplaced)
def _replaced(agent: Agent, event: ev.EntriesReplaced) -> None:
    if agent.window.fetches is None:
        watch_fetches(agent.window)
    agent.window[event.region].reword(event.entries, event.seq)
    agent.window.prompt.dirty = True


@on(ev.RegionOutdated)
def _outdated(agent: Agent, event: ev.RegionOutdated) -> None:
    prompt = agent.window.prompt
    region = agent.window[event.region]
    # A custom region's render is sent again whenever it changes.
    if region.rendered:
        return
    if region.entries:
        prompt.pending[event.region] = [entry.id for entry in region.entries]
    else:
        prompt.void = prompt.void or "region emptied"


@on(ev.RegionRendered)
def _rendered(agent: Agent, event: ev.RegionRendered) -> None:
    region = agent.window[event.region]
    region.rendered = event
    region.rendered_tokens = measure(event.text) + sum(entry.tokens for entry in event.messages)
    agent.window.prompt.dirty = True
    agent.window.prompt.pending.setdefault(event.region, []).append(RENDER)


@on(ev.FolderRulesRead)
def _folder_rules_read(agent: Agent, event: ev.FolderRulesRead) -> None:
    agent.window.ruled_folders |= frozenset(event.folders)


@on(ev.PressureRose)
def _pressure_rose(agent: Agent, event: ev.PressureRose) -> None:
    agent.window.relieving = True


@on(ev.PressureEased)
def _pressure_eased(agent: Agent, event: ev.PressureEased) -> None:
    window = agent.window
    window.relieving = False
    window.floor = event.floor
    if window.prompt.dirty:
        window.prompt.void = window.prompt.void or "pressure"


def _handoff(agent: Agent) -> Handoff:
    agent.window.handoff = agent.window.handoff or Handoff()
    return agent.window.handoff


@on(ev.RungReached)
def _rung_reached(agent: Agent, event: ev.RungReached) -> None:
    handoff = _handoff(agent)
    handoff.rung = event.rung
    handoff.reached = agent.replies


@on(ev.NotesSaved)
def _notes_saved(agent: Agent, event: ev.NotesSaved) -> None:
    handoff = _handoff(agent)
    handoff.notes = event.text
    handoff.saved = agent.replies
    agent.run.barrier = event.seq


@on(ev.ResetRequested)
def _reset_requested(agent: Agent, event: ev.ResetRequested) -> None:
    handoff = _handoff(agent)
    handoff.reset = event.pending
    if not event.pending:
        handoff.rung = "none"
        handoff.reached = agent.replies
        agent.window.floor = 0
        agent.window.prompt.void = "handoff"
    agent.run.barrier = event.seq


@on(ev.SnapshotTaken)
def _snapshot_taken(agent: Agent, event: ev.SnapshotTaken) -> None:
    agent.window.prompt = rendering.snapshot(agent.window, event)


@on(ev.PromptExtended)
def _extended(agent: Agent, event: ev.PromptExtended) -> None:
    rendering.extend(agent.window, event.sections)
    if event.warns:
        agent.window.prompt.told_at = agent.replies


@on(ev.ToolsFound)
def _tools_found(agent: Agent, event: ev.ToolsFound) -> None:
    agent.found = event.names


@on(ev.ToolsAdded)
def _tools_added(agent: Agent, event: ev.ToolsAdded) -> None:
    rendering.add_tools(agent.window.prompt, event)


@on(ev.EffortSet)
def _effort_set(agent: Agent, event: ev.EffortSet) -> None:
    rendering.set_effort(agent.window.prompt, event.effort)
