"""A provider's address and key, merged from its preset, the environment and the config."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from tickwork.blueprints.variables import SHORTEST_SECRET, expand, is_variable_name, variables_in
from tickwork.runtime.config import Api, ProviderConfig, header_problem
from tickwork.runtime.errors import ConfigError, missing_extra
from tickwork.runtime.providers import clouds

MAX_CONCURRENT = 64
SILENCE_SECS = 300.0
SLOW_SILENCE_SECS = 900.0
FLEX_SILENCE_SECS = 1800.0  # A call at the flex tier may wait in a queue before its first byte.
KEY_HEADERS = frozenset({"authorization", "x-api-key", "x-goog-api-key", "api-key"})
_TOKEN_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN")


class Preset(Struct, frozen=True):
    """A built-in provider. Each `*_env` field lists environment variables, to be tried in order."""

    api: Api
    url: str = ""
    url_env: tuple[str, ...] = ()
    key_env: tuple[str, ...] = ()
    default_model: str = ""
    max_concurrent: int = MAX_CONCURRENT
    local: bool = False
    library: str = ""  # The module that signs in to a cloud when there is no key.
    region_env: tuple[str, ...] = ()


PRESETS = {
    "anthropic": Preset(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "claude-sonnet-5-6",
    ),
    "openai": Preset(
        "openai-responses",
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL",),
        ("OPENAI_API_KEY",),
        "gpt-6.2-sol",
    ),
    "google": Preset(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "gemini-4-neon",
    ),
    "openrouter": Preset(
        "openai-chat",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_BASE_URL",),
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-sonnet-5.6",
    ),
    "azure": Preset(
        "openai-responses",
        url_env=("AZURE_OPENAI_ENDPOINT",),
        key_env=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        library="azure.identity",
    ),
    "bedrock": Preset(
        "openai-chat",
        url_env=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"),
        key_env=("AWS_BEARER_TOKEN_BEDROCK",),
        library="botocore",
        region_env=("AWS_REGION", "AWS_DEFAULT_REGION"),
    ),
    "vertex": Preset(
        "gemini",
        url_env=("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
        library="google.auth",
        region_env=("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
    ),
    "ollama": Preset(
        "openai-chat", "http://127.0.0.1:11434/v1", ("OLLAMA_HOST",), max_concurrent=4, local=True
    ),
    "llama": Preset("openai-chat", max_concurrent=1, local=True),
}
CUSTOM = Preset("openai-chat")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Everything that is needed to reach one provider."""

    name: str
    api: Api
    url: str = field(repr=False)  # It is empty for a server that is started on demand.
    key: str = field(default="", repr=False)
    key_env: str | None = None
    stream: bool = True
    silence: float = SILENCE_SECS
    local: bool = False  # A local model is free, and only its server knows its window.
    preset: str = ""  # The preset's name, or "" for a server of the user's own.
    bearer: bool = False  # Whether the key is a token, which every API takes in `authorization`.
    signs_in: bool = False  # Whether the cloud's own library supplies the credentials.
    region: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    table: ProviderConfig = field(default_factory=ProviderConfig.model_construct, repr=False)

    def api_of(self, model: str) -> Api:
        return self.table.api or clouds.api_of(self.preset, model.partition("/")[2]) or self.api

    @property
    def address(self) -> str:
        """The URL without credentials, which is safe to show."""
        # A password may hold a "/" or a "?", so all that comes before the last "@" is left out.
        parts = urlsplit(re.sub(r"(?s)//.*@", "//", self.url))
        return self.url and f"{parts.scheme}://{parts.netloc}{parts.path}"

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    def hide(self, text: str) -> str:
        """Return a message without the URL's password or query, which a server may echo."""
        parts = urlsplit(self.url)
        values = [pair.partition("=")[2] for pair in parts.query.split("&")]
        for value in (parts.password or "", *values):
            if len(value) >= SHORTEST_SECRET:
                text = text.replace(value, "[key]").replace(unquote(value), "[key]")
        return text

    @property
    def is_openrouter(self) -> bool:
        return self.preset == "openrouter" or self.host == "openrouter.ai"

    @property
    def flex_silence(self) -> float:
        return max(self.silence, FLEX_SILENCE_SECS)


def variable(names: tuple[str, ...]) -> tuple[str | None, str]:
    """Return the name and value of the first variable that is set, or else of the first one."""
    for name in names:
        value = os.environ.get(name, "").strip()
        if value:
            return name, value
    return next(iter(names), None), ""


def preset_of(name: str, table: ProviderConfig) -> str:
    """Return the name of a provider's preset, or "" if it has none."""
    if table.preset or name not in PRESETS:
        return table.preset or ""
    # With an address, a table that is merely named after a cloud is a server of the user's own.
    return "" if PRESETS[name].library and table.base_url else name


def resolve(name: str, table: ProviderConfig) -> Endpoint:
    """Return a provider's endpoint, or raise a `ConfigError` that says what it lacks."""
    kind = preset_of(name, table)
    preset = PRESETS.get(kind, CUSTOM)
    headers = _headers(name, kind, table)
    key_env, key = _key(name, preset, table)
    keyless = not (key or table.token_provider or KEY_HEADERS & headers.keys())
    if keyless and key_env and not (table.base_url or preset.library):
        raise ConfigError(f"Provider {name!r} needs a key. Set {key_env}.")
    region = _region(name, kind, table)
    url = _url(name, kind, table, region)
    if keyless and preset.library and not is_installed(preset.library):
        instead = f" Or set {key_env}." if key_env else ""
        raise ConfigError(missing_extra(kind, f"Signing in to {name!r}") + instead)
    slow = preset.local or not table.stream
    usual_silence = SLOW_SILENCE_SECS if slow else SILENCE_SECS
    return Endpoint(
        name=name,
        api=table.api or preset.api,
        url=url,
        key=key,
        key_env=None if preset.library and not key else key_env,
        stream=table.stream,
        silence=table.silence_secs or usual_silence,
        local=preset.local,
        preset=kind,
        bearer=key_env in _TOKEN_VARIABLES or kind == "vertex",
        signs_in=keyless and bool(preset.library),
        region=region,
        headers=headers,
        table=table,
    )


def fits_in_header(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _key(name: str, preset: Preset, table: ProviderConfig) -> tuple[str | None, str]:
    """Return the name of the variable or file that holds the key, and the key."""
    if table.token_provider:
        return None, ""
    source = table.api_key_file
    if source:
        from tickwork.blueprints.source import decode

        try:
            key = decode(Path(source).expanduser().read_bytes()).strip()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", "it is not text")
            raise ConfigError(f"Cannot read providers.{name}.api_key_file: {cause}.") from None
    else:
        source, key = variable((table.api_key_env,) if table.api_key_env else preset.key_env)
    if table.api_key_env and not is_variable_name(table.api_key_env) and not key:
        raise ConfigError(
            f"providers.{name}.api_key_env must be the name of an environment variable, "
            "not the key itself."
        )
    if not key and (table.api_key_env or table.api_key_file):
        action = "Put it in" if table.api_key_file else "Set"
        raise ConfigError(f"Provider {name!r} needs a key. {action} {source}.")
    if not fits_in_header(key):
        raise ConfigError(f"{source} has characters that are not valid in a key. Copy it again.")
    return source, key


def _headers(name: str, kind: str, table: ProviderConfig) -> dict[str, str]:
    lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "") if kind == "anthropic" else ""
    pairs = [line.split(":", 1) for line in lines.splitlines() if ":" in line]
    given = [("ANTHROPIC_CUSTOM_HEADERS", header, value) for header, value in pairs]
    source = f"providers.{name}.headers"
    for header, value in table.headers.items():
        try:
            given.append((source, header, expand(value, _set_variables(value))))
        except KeyError as unset:
            raise ConfigError(f"{source} needs the variable {unset.args[0]}. Set it.") from None
    for source, header, value in given:
        problem = header_problem(header.strip())
        if problem:
            raise ConfigError(f"In {source}, {problem}.")
        if not fits_in_header(value.strip()):
            raise ConfigError(f"In {source}, the value of {header} must be one line of ASCII.")
    return {header.strip().lower(): value.strip() for _, header, value in given}


def _set_variables(text: str) -> dict[str, str]:
    """Return the values of those variables in a text that are set."""
    values = {name: os.environ.get(name, "").strip() for name in variables_in([text])}
    return {name: value for name, value in values.items() if value}


def is_installed(module: str) -> bool:
    from importlib.util import find_spec

    try:
        return find_spec(module) is not None
    except ImportError:  # The module's parent package is missing.
        return False


def _setting(key: str, value: str | None, names: tuple[str, ...], default: str = "") -> str:
    """Return a cloud's region or project, from the config or else from a variable."""
    source, found = (key, value.strip()) if value else variable(names)
    if not (found or default):
        raise ConfigError(f"Set {source}, or {key} in the config.")
    value = found.lower() or default
    domain = r"([a-z0-9.-]+:)?" if key.endswith("project") else ""
    if not re.fullmatch(rf"{domain}[a-z0-9-]+", value):
        raise ConfigError(f"{source} may have only letters, digits and hyphens.")
    return value


def _region(name: str, kind: str, table: ProviderConfig) -> str:
    names = PRESETS.get(kind, CUSTOM).region_env
    if names:
        default = "global" if kind == "vertex" else ""
        return _setting(f"providers.{name}.region", table.region, names, default)
    if table.region or table.project:
        raise ConfigError(
            f'providers.{name} has a region or project, which needs preset = "bedrock" or "vertex".'
        )
    return ""


def _url(name: str, kind: str, table: ProviderConfig, region: str) -> str:
    preset = PRESETS.get(kind, CUSTOM)
    url_env, given = variable(preset.url_env)
    source = url_env if url_env and not table.base_url else f"providers.{name}.base_url"
    url = (table.base_url or given or preset.url).strip().rstrip("/")
    if kind == "llama" and not url:
        return ""
    with suppress(ValueError):
        if kind == "ollama":
            url = _ollama_url(url)
        elif kind == "azure":
            url = clouds.azure_url(url)
        elif kind == "bedrock":
            url = clouds.bedrock_url(url, region)
        elif kind == "vertex":
            names = ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
            project = _setting(f"providers.{name}.project", table.project, names)
            url = clouds.vertex_url(url, region, project)
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    like = "https://NAME.openai.azure.com" if kind == "azure" else "http://localhost:8080/v1"
    raise ConfigError(f'Set {source} to the address of the API, like "{like}".')


def _ollama_url(host: str) -> str:
    """Make a URL of OLLAMA_HOST, which may lack a scheme, a host or a port."""
    if "://" not in host:
        parts = urlsplit(f"//{host}")
        name = "127.0.0.1" if parts.hostname in (None, "0.0.0.0") else parts.hostname or ""
        name = f"[{name}]" if ":" in name else name
        host = f"http://{name}:{parts.port or 11434}{parts.path}"
    return host.removesuffix("/v1") + "/v1"
