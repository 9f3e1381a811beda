"""The blueprint: the top-level tables, and what follows from them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PrivateAttr

from tickwork.blueprints.policy import (
    Limits,
    McpServer,
    ReadPaths,
    SafeCommands,
    Sandbox,
    Security,
)
from tickwork.blueprints.regions import Compaction, Context
from tickwork.blueprints.stages import Overridable, Stage
from tickwork.blueprints.values import AnyCase, Count, Permission, Positive, Table


class AgentTable(Overridable):
    name: str
    version: str = ""
    description: str = ""
    entry_stage: str | None = None
    max_child_depth: Count = 3
    tools: tuple[str, ...] = ()


class RepetitionDetection(Table):
    enabled: bool = True
    max_repeat_calls: Positive = 3
    stop_after: Positive = 6
    max_readonly_streak: Positive = 10


class Mapping(Table):
    from_region: str
    to_region: str
    transform: Annotated[Literal["direct", "summarize", "extract"], AnyCase] = "direct"
    fields: tuple[str, ...] = ()


class Inheritance(Table):
    from_blueprint: str
    to_blueprint: str
    mappings: tuple[Mapping, ...] = ()


class Blueprint(Table):
    """An agent's stages, memory and rules."""

    agent: AgentTable
    context: Context = Field(default_factory=Context)
    compaction: Compaction = Field(default_factory=Compaction)
    tool_permissions: dict[str, Permission] = {}
    repetition_detection: RepetitionDetection = Field(default_factory=RepetitionDetection)
    limits: Limits = Field(default_factory=Limits)
    security: Security = Field(default_factory=Security)
    sandbox: Sandbox | None = None
    read_paths: ReadPaths = Field(default_factory=ReadPaths)
    safe_commands: SafeCommands = Field(default_factory=SafeCommands)
    mcp_servers: dict[str, McpServer] = {}
    transforms: tuple[Inheritance, ...] = ()
    stages: dict[str, Stage]

    _folder: Path | None = PrivateAttr(None)

    @property
    def folder(self) -> Path | None:
        """Where the files that it names are; None unless it was loaded from disk."""
        return self._folder

    @property
    def entry(self) -> str:
        return self.agent.entry_stage or next(iter(self.stages))
