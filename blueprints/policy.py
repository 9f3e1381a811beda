"""Tables that say what an agent may do. The user's config has the same ones."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tickwork.blueprints.values import (
    Amount,
    AnyCase,
    ByTool,
    Level,
    Permission,
    Positive,
    Shorthand,
    Table,
    ToolName,
)


class Limits(Table):
    max_cost_usd: Amount | None = None
    max_tokens: Positive | None = None
    max_minutes: Amount | None = None
    max_agents: Positive | None = None


class ToolSecurity(Table):
    output: Level | None = None
    clearance: Level | None = None


class Security(Table):
    taint_tracking: bool = False
    tools: ByTool[ToolSecurity] = {}


class Sandbox(Shorthand):
    spellings: ClassVar = {"mount": "mounts", "persist": "keep_warm"}

    kind: Annotated[Literal["none", "namespace", "container"], AnyCase] = "none"
    network: bool = True
    image: str | None = None
    mounts: tuple[str, ...] = ()
    on_unavailable: Annotated[Literal["error", "warn"], AnyCase] = "error"
    engine: Annotated[Literal["docker", "podman", "nerdctl"], AnyCase] | None = None
    # In Leviath this keeps a container between calls. Here it only causes a warning.
    keep_warm: bool = False


class ReadPaths(Table):
    allow: tuple[str, ...] = ()


class SafeCommands(Table):
    shell: tuple[str, ...] = ()
    tools: tuple[ToolName, ...] = ()


class Grants(Table):
    """The part of the user's config that bounds every blueprint."""

    tool_permissions: ByTool[Permission] = {}
    security: Security = Field(default_factory=Security)
    sandbox: Sandbox | None = None
    read_paths: ReadPaths = Field(default_factory=ReadPaths)
    safe_commands: SafeCommands = Field(default_factory=SafeCommands)


class OAuth(Table):
    """The settings for signing in to a remote MCP server that cannot be discovered from it."""

    scopes: tuple[str, ...] | None = None
    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = Field(default=None, repr=False)
    redirect_uri: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.client_secret and not self.client_id) or (self.client_id and not self.issuer):
            raise ValueError("client_secret needs client_id, and client_id needs issuer")
        return self


class McpServer(Table):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    cwd: str | None = None
    # Whether the server uses the SSE transport, which came before streamable HTTP.
    sse: bool = False
    oauth: OAuth | None = None

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either command or url")
        if (self.command and self.headers) or (self.url and (self.args or self.env)):
            raise ValueError("args and env need command, and headers needs url")
        if (self.command and (self.sse or self.oauth)) or (self.url and self.cwd):
            raise ValueError("cwd needs command, and sse and oauth need url")
        return self
