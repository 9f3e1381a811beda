"""The user's configuration."""

from typing import Annotated, Literal

from pydantic import Field

from tickwork.blueprints.policy import Grants, McpServer
from tickwork.blueprints.values import Amount, AnyCase, Count, Positive, Table

Api = Literal["anthropic", "openai-chat", "openai-responses", "gemini"]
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


class ProviderConfig(Capacity):
    api: Annotated[Api, AnyCase] | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    stream: bool = True
    silence_secs: Amount | None = None


class ModelConfig(Capacity):
    pass


class Retry(Table):
    attempts: Positive = 6
    base_ms: Count = 1000


class Web(Table):
    allow_private: bool = False
    allow_hosts: tuple[str, ...] = ()  # local or private ones, as "name" or "name:port"
    search: Annotated[Literal["searxng", "brave"], AnyCase] = "searxng"
    search_url: str | None = None
    search_api_key_env: str = "BRAVE_API_KEY"


class Config(Grants):
    """Providers, models and what the user grants to blueprints."""

    default_model: str | None = None
    max_concurrent_tools: Positive = 256
    providers: dict[str, ProviderConfig] = {}
    models: dict[str, ModelConfig] = {}
    retry: Retry = Field(default_factory=Retry)
    mcp_servers: dict[str, McpServer] = {}
    web: Web = Field(default_factory=Web)
