"""The user's configuration."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from tickwork.blueprints.policy import Grants, McpServer
from tickwork.blueprints.values import Amount, AnyCase, Count, Positive, Table

Api = Literal["anthropic", "openai-chat", "openai-responses", "gemini"]
PresetName = Literal[
    "anthropic", "openai", "google", "openrouter", "azure", "bedrock", "vertex", "ollama"
]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]


class PriceTable(Table):
    """US dollars per million tokens. A cache price that is left out equals `input`."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class Capacity(Table):
    """Keys of a provider that one of its models may set again."""

    context_window: Positive | None = None
    max_output_tokens: Positive | None = None
    max_concurrent: Positive | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    prices: PriceTable | None = None
    images: bool | None = None
    pdfs: bool | None = None


class ProviderConfig(Capacity):
    """One table under `[providers]`."""

    # By default, a provider uses the preset of its own name.
    preset: Annotated[PresetName, AnyCase] | None = None
    api: Annotated[Api, AnyCase] | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_file: str | None = None
    token_provider: SkipJsonSchema[Callable[..., str | Awaitable[str]] | None] = None
    headers: dict[str, str] = Field(default={}, repr=False)
    region: str | None = None
    project: str | None = None
    proxy: str | None = Field(default=None, repr=False)  # The URL may hold a password.
    tls_ca_file: str | None = None
    tls_cert_file: str | None = None
    tls_key_file: str | None = None
    http_client: Any = None  # This is "httpx", or a host's own `httpx.AsyncClient`.
    cache_ttl: Annotated[Literal["5m", "1h"], AnyCase] = "5m"
    stream: bool = True
    text_tool_calls: bool | None = None  # By default, this is on for all but the hosted presets.
    silence_secs: Amount | None = None

    @field_validator("headers")
    @classmethod
    def _are_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            problem = header_problem(name)
            if problem:
                raise ValueError(problem)
        return headers

    @field_validator("http_client")
    @classmethod
    def _is_client(cls, client: Any) -> Any:
        if isinstance(client, str) and client.strip().lower() == "httpx":
            return "httpx"
        if client is None or (hasattr(client, "build_request") and hasattr(client, "aclose")):
            return client
        raise ValueError('it must be "httpx" or, in Python, an httpx.AsyncClient')

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if sum(map(bool, (self.api_key_env, self.api_key_file, self.token_provider))) > 1:
            raise ValueError("keep only one of api_key_env, api_key_file and token_provider")
        if self.tls_key_file and not self.tls_cert_file:
            raise ValueError("tls_key_file needs tls_cert_file")
        own = self.http_client not in (None, "httpx")
        if own and (self.proxy or self.tls_ca_file or self.tls_cert_file):
            raise ValueError("set the proxy and the certificates on your own http_client")
        return self


def header_problem(name: str) -> str | None:
    """Return why a user may not set a header of this name."""
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        return "a header's name may have only letters, digits and marks such as - and _"
    if name.lower() in ("content-length", "transfer-encoding"):
        return f"the header {name} cannot be set, since it depends on the request"
    return None


class ModelConfig(Capacity):
    pass


class Retry(Table):
    """The `[retry]` table, which says how often and how soon a failed model call is made again."""

    attempts: Positive = 6
    base_ms: Count = 1000


class Web(Table):
    """The `[web]` table, which configures `web_fetch` and `web_search`."""

    allow_private: bool = False
    # These local or private hosts may be fetched. Each is "name" or "name:port".
    allow_hosts: tuple[str, ...] = ()
    search: Annotated[Literal["searxng", "brave"], AnyCase] = "searxng"
    search_url: str | None = None
    search_api_key_env: str = "BRAVE_API_KEY"

    @property
    def has_search_service(self) -> bool:
        return self.search == "brave" or bool(self.search_url)


class Cluster(Table):
    """The `[cluster]` table, which says how to reach PostgreSQL and Temporal."""

    store: str = Field(repr=False)  # The URL may hold a password.
    address: str = "localhost:7233"
    namespace: str = "default"
    task_queue: Annotated[str, Field(min_length=1)] = "tickwork"
    slots: Positive = 100
    takeover_secs: Annotated[Amount, Field(ge=1, le=3600)] = 10
    tls: bool | None = None  # By default, TLS is on if any key below is set.
    tls_ca_file: str | None = None
    tls_cert_file: str | None = None
    tls_key_file: str | None = None
    tls_server_name: str | None = None
    api_key_env: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.store.strip().lower().startswith(("postgresql://", "postgres://")):
            raise ValueError("store must be a URL such as postgresql://USER@HOST/DATABASE")
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ValueError("tls_cert_file and tls_key_file go together")
        if self.tls is False and (self.tls_ca_file or self.tls_cert_file or self.tls_server_name):
            raise ValueError("tls = false leaves the other tls keys with no effect")
        return self


class Export(Table):
    """The `[metrics]` table, whose keys `[tracing]` has too."""

    enabled: bool = False
    endpoint: str | None = None  # This is the URL of an OTLP/HTTP receiver.

    @field_validator("endpoint")
    @classmethod
    def _is_url(cls, endpoint: str | None) -> str | None:
        if endpoint is not None and not endpoint.lower().startswith(("http://", "https://")):
            raise ValueError('it must be a URL, such as "http://localhost:4318"')
        return endpoint


class Tracing(Export):
    """The `[tracing]` table."""

    content: bool = False  # True to include prompts, replies, tool arguments and results.
    metadata: list[str] = []  # Every span carries these keys of its run's metadata.


class Webhook(Table):
    """The `[webhook]` table."""

    url: str = Field(repr=False)  # The URL may hold a password.
    secret_env: str = "TICKWORK_WEBHOOK_SECRET"

    @field_validator("url")
    @classmethod
    def _is_url(cls, url: str) -> str:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError('it must be a URL, such as "https://example.com/hooks/tickwork"')
        return url


class Config(Grants):
    """Providers, models and what the user grants to blueprints."""

    default_model: str | None = None
    max_concurrent_tools: Positive = 256
    shutdown_secs: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] = 25
    providers: dict[str, ProviderConfig] = {}
    models: dict[str, ModelConfig] = {}
    retry: Retry = Field(default_factory=Retry)
    mcp_servers: dict[str, McpServer] = {}
    # For each namespace of shared regions, these blueprints may use it although it is not theirs.
    memory_namespaces: dict[str, tuple[str, ...]] = {}
    web: Web = Field(default_factory=Web)
    tracing: Tracing = Field(default_factory=Tracing)
    metrics: Export = Field(default_factory=Export)
    cluster: Cluster | None = None
    webhook: Webhook | None = None

    _mcp_faults: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def skipped_servers(self) -> dict[str, str]:
        """By name, a warning about each entry of the `mcp_files` that is no valid server."""
        return {
            name: f"MCP server {name} was skipped: {fault}"
            for name, fault in self._mcp_faults.items()
        }

    def with_mcp_file(self, servers: dict[str, McpServer], faults: dict[str, str]) -> "Config":
        """Return a copy that also has the servers of a file, and knows of its bad entries."""
        config = self.model_copy(update={"mcp_servers": self.mcp_servers | servers})
        config._mcp_faults = self._mcp_faults | faults
        return config
