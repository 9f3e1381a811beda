"""The tools that an agent has now: its stage's, changed by its searches and by its host."""

from collections.abc import Iterable, Mapping

from tickwork.blueprints.references import matching
from tickwork.components.agent import Agent
from tickwork.components.context_window import Prompt
from tickwork.components.plan import Plan, StagePlan, Toolset, toolset
from tickwork.components.tools import ESSENTIAL_TOOLS, ToolAccess, ToolSpec


def _access(agent: Agent) -> ToolAccess | None:
    access = agent.attached.get(ToolAccess) if agent.attached else None
    return access if isinstance(access, ToolAccess) else None


def denied(agent: Agent, names: Iterable[str]) -> set[str]:
    """Return those of the tools that the host has hidden from this agent."""
    access = _access(agent)
    if access is None:
        return set()
    return set(matching(names, access.deny)) - ESSENTIAL_TOOLS


def addable(plan: Plan, name: str) -> bool:
    """Whether a host may give an agent this tool. Only a stage can offer the runtime's own."""
    return name in plan.tools and name in plan.facts.tools


def callable_tools(agent: Agent) -> Mapping[str, ToolSpec]:
    """Return every tool that the agent may call, whether or not it is deferred."""
    access = _access(agent) if agent.attached else None
    if access is None:
        return agent.stage.offered
    tools = dict(agent.stage.offered)
    for name in access.add:
        if addable(agent.plan, name):
            tools.setdefault(name, agent.plan.tools[name])
    for name in denied(agent, tools):
        del tools[name]
    return tools


def defined_tools(agent: Agent) -> Toolset:
    """Return the tools that the agent's next request must define."""
    stage = agent.stage
    access = _access(agent) if agent.attached else None
    if not (agent.found or access):
        return stage.tools
    tools = callable_tools(agent)
    names = [*stage.tools.by_name, *(access.add if access else ())]
    names += [name for name in agent.found if name in stage.offered]
    return toolset(tools[name] for name in names if name in tools)


def missing_tools(agent: Agent) -> list[ToolSpec]:
    """Return the tools that the next request must offer, and that the prompt does not."""
    prompt = agent.window.prompt
    wanted = defined_tools(agent)
    # A stage's own tools are offered by its announcement.
    withheld = () if wanted is agent.stage.tools else prompt.withheld
    if wanted.digest == prompt.tools_digest and not withheld:
        return []
    present = set(prompt.defined).difference(withheld)
    return [spec for spec in wanted.specs if spec.name not in present]


def prompt_tools(plan: Plan, stage: StagePlan, prompt: Prompt) -> Toolset | None:
    """Return every tool that a prompt defines, or None if one has changed since its snapshot."""
    listed = plan.toolsets.get(prompt.tools_digest)
    if listed is None:
        # The journal has only the names and the digest of a snapshot's tools.
        specs = (stage.offered.get(name) or plan.tools.get(name) for name in prompt.tools)
        listed = toolset(spec for spec in specs if spec)
        if listed.digest != prompt.tools_digest:
            return None
    return toolset([*listed.specs, *prompt.added]) if prompt.added else listed
