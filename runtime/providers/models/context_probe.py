"""Asks a server about a model: a local one's actual window, or a provider's list of models."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from tickwork.components.models import Prices
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.providers.codec import Json
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.providers.models.catalog import ROOMY_OUTPUT, ModelFacts

# This takes a path, and optionally a body and a timeout. It returns a status and the parsed JSON.
Ask = Callable[..., Awaitable[tuple[int, Any]]]

LIST = "model list"
OLLAMA_WINDOW = 4096  # This is Ollama's smallest default window.
LOAD_SECS = 300.0
# Reading an answer that has an unexpected shape raises one of these.
_ODD_SHAPE = (LookupError, TypeError, ValueError, AttributeError, StopIteration)
_WINDOW_KEYS = (
    "max_model_len", "context_length", "context_window", "max_context_length",
    "max_input_tokens", "inputTokenLimit",
)  # fmt: skip


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _facts(window: Any, images: bool | None = None) -> ModelFacts:
    return ModelFacts("server", _count(window), images=images)


async def ask_compatible(ask: Ask, model: str) -> ModelFacts:
    """Ask a self-hosted server for its window: llama.cpp at /props, and vLLM in its model list."""
    status, props = await ask("/props")
    if not status:
        return ModelFacts("server")
    with suppress(*_ODD_SHAPE):
        images = props.get("modalities", {}).get("vision")
        window = _count(props["default_generation_settings"]["n_ctx"])
        drops_tools = props.get("chat_template_caps", {}).get("supports_tools") is False
        return ModelFacts("server", window, images=images, drops_tools=drops_tools)
    _, listing = await ask("/v1/models")
    with suppress(*_ODD_SHAPE):
        return _facts(_row(listing, model.partition("/")[2])["max_model_len"])
    return ModelFacts("server")


async def ask_list(ask: Ask, model: str, endpoint: Endpoint) -> ModelFacts:
    """Find a model's window and prices in its provider's list of models."""
    name = model.partition("/")[2]
    base = urlsplit(endpoint.url).path
    quoted = quote(name.removeprefix("models/"), safe="")
    if endpoint.api == "anthropic":
        path = f"/v1/models/{quoted}"
    elif endpoint.api == "gemini":
        version = "" if re.search(r"/v1\w+", base) else "/v1beta"
        path = f"{version}/models/{quoted}"
    else:
        path = "/v1/models" if base.endswith("/v1") else "/models"
    status, answer = await ask(path)
    with suppress(*_ODD_SHAPE):
        row = _row(answer, name) if path.endswith("/models") else answer
        window = next(filter(None, (_count(row.get(key)) for key in _WINDOW_KEYS)), None)
        return ModelFacts(LIST, window, _output(row), _prices(row))
    return ModelFacts(LIST, provisional=not status or status == 429 or status >= 500)


def _row(listing: Any, name: str) -> Json:
    """Find a model in a list. OpenRouter does not list routing variants, such as `:nitro`."""
    listed = listing if isinstance(listing, list) else listing["data"]
    rows = {row["id"]: row for row in listed}
    found: Json = rows.get(name) or rows[re.sub(r":(nitro|floor|online|exacto)$", "", name)]
    return found


def _output(row: Json) -> int | None:
    """Return the output limit for a model that reasons, or None to keep the default."""
    if not (row.get("thinking") or "reasoning" in (row.get("supported_parameters") or ())):
        return None
    top_provider = row.get("top_provider") or {}
    most = row.get("outputTokenLimit") or top_provider.get("max_completion_tokens")
    return min(_count(most) or ROOMY_OUTPUT, ROOMY_OUTPUT)


def _prices(row: Json) -> tuple[Prices, ...]:
    """Read OpenRouter's prices, which are per token, and -1 if they depend on the route."""
    with suppress(*_ODD_SHAPE):
        table = row["pricing"]
        cached = [table.get(f"input_cache_{use}") or table["prompt"] for use in ("read", "write")]
        rates = [table["prompt"], table["completion"], *cached]
        uncached, output, read, write = (round(float(rate) * 1e6, 9) for rate in rates)
        if min(uncached, output, read, write) >= 0:
            return (Prices(uncached, output, read, max(write, uncached)),)
    return ()


async def ask_ollama(ask: Ask, model: str, address: str) -> ModelFacts:
    """Load a model and ask for its window, which Ollama chooses only then."""
    name = model.partition("/")[2]
    status, shown = await ask("/api/show", {"model": name})
    if status == 404:
        raise ConfigError(f"Ollama has no model {name!r}. Fetch it with: ollama pull {name}")
    if status:
        images = None
        with suppress(*_ODD_SHAPE):
            images = "vision" in shown["capabilities"]
        await ask("/api/generate", {"model": name}, LOAD_SECS)
        _, running = await ask("/api/ps")
        with suppress(*_ODD_SHAPE):
            names = (name.lower(), f"{name.lower()}:latest")
            loaded = next(row for row in running["models"] if row["name"].lower() in names)
            return _facts(loaded["context_length"], images)
        with suppress(*_ODD_SHAPE):
            return _facts(int(re.findall(r"num_ctx\s+(\d+)", shown["parameters"])[0]), images)
    warning = (
        f"Ollama did not report the window of {name}, so {OLLAMA_WINDOW:,} tokens are assumed "
        f'unless context_window is set under [models."{model}"].'
        if status
        else f"Ollama does not answer at {address}. Start it with: ollama serve"
    )
    return ModelFacts("assumed", OLLAMA_WINDOW, warnings=(warning,), provisional=not status)
