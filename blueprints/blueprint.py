"""The blueprint: the top-level tables, and what follows from them."""

from collections.abc import Collection, Iterable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, ValidationInfo, model_validator

from tickwork.blueprints import checks, derived, references, scripts
from tickwork.blueprints.errors import BlueprintError, Problem
from tickwork.blueprints.library import resolve
from tickwork.blueprints.policy import (
    Limits,
    McpServer,
    ReadPaths,
    SafeCommands,
    Sandbox,
    Security,
)
from tickwork.blueprints.regions import Compaction, Context, RegionSpec
from tickwork.blueprints.source import Key, Source
from tickwork.blueprints.stages import Edge, Overridable, Stage
from tickwork.blueprints.strict import locate
from tickwork.blueprints.values import AnyCase, ByTool, Count, Permission, Positive, Table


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
    tool_permissions: ByTool[Permission] = {}
    repetition_detection: RepetitionDetection = Field(default_factory=RepetitionDetection)
    limits: Limits = Field(default_factory=Limits)
    security: Security = Field(default_factory=Security)
    sandbox: Sandbox | None = None
    read_paths: ReadPaths = Field(default_factory=ReadPaths)
    safe_commands: SafeCommands = Field(default_factory=SafeCommands)
    mcp_servers: dict[str, McpServer] = {}
    transforms: tuple[Inheritance, ...] = ()
    stages: dict[str, Stage]

    _source: Source = PrivateAttr(default_factory=Source)

    @classmethod
    def load(
        cls, name_or_path: str | PathLike[str], folders: Iterable[str | Path] = ()
    ) -> "Blueprint":
        """Read a file, a folder, or the blueprint of that name in `folders` or the bundled ones."""
        source = Source.read(resolve(name_or_path, tuple(folders)))
        return cls.model_validate(checks.parse(source), context=source)

    @classmethod
    def from_toml(cls, text: str, folder: str | Path | None = None) -> "Blueprint":
        """Read TOML text. The Python files that it names are in `folder`."""
        home = None if folder is None else Path(folder).resolve()
        source = Source(text, str(Path(folder or "", "agent.toml")), home)
        return cls.model_validate(checks.parse(source), context=source)

    def to_toml(self) -> str:
        """Text that `from_toml` reads back as an equal blueprint."""
        import tomli_w

        data = self.model_dump(exclude_unset=True, exclude_none=True)
        text = tomli_w.dumps(data)
        # Multi-line strings read better, but cannot hold a carriage return.
        return text if "\\r" in text else tomli_w.dumps(data, multiline_strings=True)

    @model_validator(mode="wrap")
    @classmethod
    def _check(
        cls, data: Any, build: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        if isinstance(data, cls):
            return data
        source = info.context if isinstance(info.context, Source) else Source()
        blueprint = checks.checked(cls, data, build, source)
        blueprint._source = source
        return blueprint

    @property
    def folder(self) -> Path | None:
        """Where the files that it names are; None unless it was loaded from disk."""
        return self._source.folder

    @property
    def entry(self) -> str:
        return self.agent.entry_stage or next(iter(self.stages))

    def layout(self, stage_name: str) -> dict[str, RegionSpec]:
        """The regions that a stage sees, implied ones included."""
        if stage_name not in self._layouts:
            self._layouts[stage_name] = derived.layout(self, self.stages[stage_name])
        return self._layouts[stage_name]

    def edges(self, stage_name: str, worker: bool = False) -> dict[str, Edge]:
        """The ways out of a stage by target, implied ones included."""
        if (stage_name, worker) not in self._edges:
            self._edges[stage_name, worker] = derived.edges(self, stage_name, worker)
        return self._edges[stage_name, worker]

    @cached_property
    def task_region(self) -> str:
        return derived.task_region(self)

    @cached_property
    def inputs(self) -> dict[str, bool]:
        """Whether each input that a caller can give, other than the task, is required."""
        return derived.inputs(self)

    @cached_property
    def warnings(self) -> tuple[Problem, ...]:
        """What was loaded but has no effect."""
        return tuple(locate(checks.warnings(self), self._source))

    def code(self) -> list[str]:
        """A line for each Python file, acceptance command, MCP server, image and mount in it."""
        return list(dict.fromkeys(line for _, line in scripts.code(self)))

    def check_tools(self, known: Collection[str]) -> None:
        """Refuse any tool that is not known. `NAME__*` stands for all tools of an MCP server."""
        if problems := locate(references.unknown_tools(self, known), self._source):
            raise BlueprintError(problems)

    def problem(self, key: Key, message: str) -> Problem:
        """A problem at this key, with its file and line."""
        return self._source.problem(key, message)

    @cached_property
    def _layouts(self) -> dict[str, dict[str, RegionSpec]]:
        return {}

    @cached_property
    def _edges(self) -> dict[tuple[str, bool], dict[str, Edge]]:
        return {}

    def __eq__(self, other: object) -> bool:
        """Blueprints that say the same are equal, wherever they came from."""
        return (
            isinstance(other, Blueprint)
            and all(getattr(self, name) == getattr(other, name) for name in Blueprint.model_fields)
            and list(self.stages) == list(other.stages)
        )

    def model_copy(self, **options: Any) -> Self:
        """A copy that works out its own derived facts, since an update may change them."""
        copy = super().model_copy(**options)
        for cached in vars(copy).keys() - Blueprint.model_fields.keys():
            del vars(copy)[cached]
        return copy
