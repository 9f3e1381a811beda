"""Showing an agent the rules of each folder in which it begins to work."""

import posixpath

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import PUBLIC
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolError
from tickwork.systems.context.regions import write
from tickwork.systems.flow import Suspended, notify
from tickwork.systems.stages.enter import read_project_rules

NO_ROOM = (
    "Your context has no room to keep the rules of these folders: {folders}. Read the AGENTS.md "
    "or CLAUDE.md in each before you change its files."
)


def show_folder_rules(tick: Tick, agent: Agent) -> None:
    """Add the rules above the files that the agent has read or written to the rules' region."""
    layout = agent.stage.layout.items()
    region = next((name for name, spec in layout if spec.holds_project_rules), None)
    folders = _new_folders(agent) if region else []
    if not (region and folders):
        return
    found = read_project_rules(tick, agent, f"rules:{len(agent.window.ruled_folders)}", folders)
    if found is None:
        raise Suspended
    tick.record(agent, ev.FolderRulesRead(tuple(folders)))
    if found.is_error or not found.text:
        return
    try:
        write(tick, agent, region, found.text, taint=found.taint or PUBLIC)
    except ToolError:
        with_rules = (name for name in folders if f"(for the files in {name}/)" in found.text)
        notify(tick, agent, NO_ROOM.format(folders=", ".join(with_rules)))


def _new_folders(agent: Agent) -> list[str]:
    """Return the folders below the workdir whose rules have not been looked for, parents first."""
    known = agent.window.ruled_folders
    new = set()
    for path in agent.file_versions or ():
        folder = "" if posixpath.isabs(path) else posixpath.dirname(path)
        while folder and folder not in known:
            new.add(folder)
            folder = posixpath.dirname(folder)
    return sorted(new)
