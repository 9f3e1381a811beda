"""A blueprint, resolved against the tools, models and grants of the process that runs it."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.policy import Sandbox
from tickwork.blueprints.regions import RegionSpec
from tickwork.blueprints.stages import Edge, Nudge, Output, Stage
from tickwork.components.inference_config import InferenceConfig
from tickwork.components.models import ModelInfo
from tickwork.components.tool_result_routing import ToolResultRouting
from tickwork.components.tools import ToolSpec

Role = Literal["root", "child", "worker"]
Check = Callable[[Any], list[str]]  # gives the reasons why a value is wrong


class Facts(Struct, frozen=True):
    """All that a plan takes from outside its blueprint. A recording carries it."""

    tools: dict[str, ToolSpec]
    models: dict[str, tuple[ModelInfo, ...]]  # by stage
    summarizer: ModelInfo | None
    grants: dict[str, Any]  # the user's config, as far as `Grants` goes
    agents: dict[str, str] = {}  # The description of each of the run's blueprints, by name.
    shell: str = "sh"
    code: dict[str, str] = {}  # the digests of the blueprint's Python files
    servers: dict[str, str] = {}  # the MCP servers that it uses, with their instructions
    warnings: tuple[str, ...] = ()
    # The name under which `agents` lists this blueprint.
    own_name: str = ""
    # True in a run that began before `available_agents` existed, which may start all of `agents`.
    any_agent: bool = False


class Toolset(Struct, frozen=True):
    specs: tuple[ToolSpec, ...]
    by_name: Mapping[str, ToolSpec]
    tokens: int
    digest: str


class Rules(Struct, frozen=True):
    """What one stage lets its agent, and that agent's children, do."""

    permissions: Mapping[str, str]  # only where they differ from the tool's own default
    safe_commands: tuple[str, ...]
    safe_tools: tuple[str, ...]
    sandbox: Sandbox | None
    taint_tracking: bool
    outputs: Mapping[str, int]
    clearances: Mapping[str, int]


class StagePlan(Struct, frozen=True):
    name: str
    spec: Stage
    blueprint: Blueprint
    layout: Mapping[str, RegionSpec]
    custom: tuple[str, ...]  # its custom regions
    instructions: str
    inference: InferenceConfig
    routing: ToolResultRouting
    tools: Toolset
    rules: Rules
    edges: Mapping[str, Edge]
    nudge: Nudge
    output: Output
    owes_output: bool
    final: bool  # its output can be the run's
    tools_ahead: Toolset  # its tools, and those of the stages that could follow
    about: Mapping[str, str]  # what the prompt says under the heading of each region


class Plan(Struct, frozen=True):
    """Built once, and shared by every agent that runs the blueprint with the same options."""

    blueprint: Blueprint
    facts: Facts
    stages: Mapping[tuple[str, Role], StagePlan]
    tools: Mapping[str, ToolSpec]
    check: Callable[[dict[str, Any]], Check]  # compiles a JSON Schema once
    warnings: tuple[str, ...]
    toolsets: Mapping[str, Toolset]  # every list of tools that a request may have, by digest
