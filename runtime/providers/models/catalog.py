"""Context windows and prices of models, each taken from the first source that has it."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tickwork.components.models import ModelInfo, Prices
from tickwork.runtime.config import Capacity
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.providers.models.families import base_name

ASSUMED_WINDOW = 32_768
FREE = (Prices(0, 0, 0, 0),)
# Reasoning models need more output tokens than the general default. Their true maximum is not
# used, because spending limits reserve the whole output limit for each call.
ROOMY_OUTPUT = 32_000
_ROOMY = re.compile(
    r"claude-[a-z]+-[4-9]|gpt-[5-9]|gemini-(2\.5|[3-9])|deepseek-(v4|flash)|^o[134]\b"
)
_GEMINI_3 = re.compile(r"gemini-3(\.\d)?-(pro|flash)(-lite)?(-preview)?(-customtools)?")
_PRICED_AS = {"azure": "azure", "bedrock": "aws", "vertex": "google"}  # in genai-prices
_CLOSED = ("claude-", "gpt-", "gemini-")


class ModelFacts(Struct, frozen=True):
    """What one source knows about a model."""

    source: str
    window: int | None = None
    output: int | None = None
    prices: tuple[Prices, ...] = ()
    warnings: tuple[str, ...] = ()
    provisional: bool = False  # the source could not be asked, and should be asked again
    images: bool | None = None


def _gpt(input: float, output: float, read: float) -> tuple[int, tuple[Prices, ...]]:
    long = Prices(input * 2, output * 1.5, read * 2, input * 2.5, above=272_000)
    return 1_050_000, (Prices(input, output, read, input * 1.25), long)


_BUILT_IN: dict[str, tuple[int, tuple[Prices, ...]]] = {
    "claude-fable-5-2": (1_000_000, (Prices(8, 40, 0.2, 10),)),
    "claude-opus-5-6": (1_000_000, (Prices(4, 20, 0.4, 5),)),
    "claude-sonnet-5-6": (1_000_000, (Prices(2, 10, 0.2, 2.5),)),
    "claude-haiku-5-5": (
        1_000_000,
        (Prices(0.1, 0.5, 0.01, 0.125), Prices(0.5, 2.5, 0.05, 0.625, above=100_000)),
    ),
    "gpt-6.3-astra": _gpt(8, 40, 0.4),
    "gpt-6.2-sol": _gpt(2, 10, 0.1),
    "gpt-6.1-terra": _gpt(1, 5, 0.05),
    "gpt-6-luna": _gpt(0.1, 0.5, 0.01),
    "gemini-4-carbon": (1_048_576, (Prices(4, 20, 0.2, 4),)),
    "gemini-4-neon": (1_048_576, (Prices(3, 15, 0.15, 3),)),
    "gemini-4-hydrogen": (1_048_576, (Prices(1.5, 7.5, 0.075, 1.5),)),
    "deepseek-v4-pro": (1_000_000, (Prices(1.32, 3.96, 0.132, 1.32),)),
    "deepseek-flash": (1_000_000, (Prices(0.3, 1.2, 0.006, 0.3),)),
}


def from_config(table: Capacity) -> ModelFacts:
    prices: tuple[Prices, ...] = ()
    given = table.prices
    if given:
        read = given.input if given.cache_read is None else given.cache_read
        write = given.input if given.cache_write is None else given.cache_write
        prices = (Prices(given.input, given.output, read, write),)
    return ModelFacts("config", table.context_window, table.max_output_tokens, prices)


def _vendors_name(name: str) -> str:
    """The name that a model has with its maker, given the one that a reseller uses."""
    name = base_name(re.sub(r"^(anthropic|openai|google)/", "", name))
    return name.replace(".", "-") if name.startswith("claude-") else name


def built_in(name: str) -> ModelFacts:
    name = _vendors_name(name)
    window, prices = _BUILT_IN.get(name, (1_048_576 if _GEMINI_3.fullmatch(name) else None, ()))
    return ModelFacts("built-in", window, ROOMY_OUTPUT if _ROOMY.search(name) else None, prices)


def worth_looking_up(endpoint: Endpoint, name: str, known: Iterable[ModelFacts]) -> bool:
    """Loading genai-prices takes half a second, so it is asked only where it may add something."""
    window = any(facts.window for facts in known)
    if endpoint.local or (window and any(facts.prices for facts in known)):
        return False
    public = bool(endpoint.preset) or endpoint.url.startswith("https:")
    return public or (not window and name.startswith(_CLOSED))


def look_up(endpoint: Endpoint, name: str) -> ModelFacts:
    """Ask genai-prices, which works offline."""
    from genai_prices import Usage, calc_price

    places: list[tuple[str, dict[str, Any]]] = [(name, {"provider_api_url": endpoint.url})]
    preset = endpoint.preset
    if preset:
        places.append((name, {"provider_id": _PRICED_AS.get(preset, preset)}))
    own = _vendors_name(name)
    if own.startswith(_CLOSED):  # resellers charge the vendor's price
        places.append((own, {}))
    for listed_as, place in places:
        try:
            found = calc_price(Usage(input_tokens=1), listed_as, **place)
        except LookupError:
            continue
        return ModelFacts(
            "genai-prices", found.model.context_window, prices=_tiers(found.model_price)
        )
    return ModelFacts("genai-prices")


def _tiers(table: Any) -> tuple[Prices, ...]:
    plain, output, read, write = (
        getattr(table, f"{kind}_mtok", None)
        for kind in ("input", "output", "cache_read", "cache_write")
    )
    if plain is None or output is None:
        return ()
    rates = (plain, output, plain if read is None else read, plain if write is None else write)

    def at(rate: Any, start: int) -> float:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(rate, "base", rate))

    starts = {0} | {tier.start for rate in rates for tier in getattr(rate, "tiers", ())}
    return tuple(
        Prices(at(rates[0], s), at(rates[1], s), at(rates[2], s), at(rates[3], s), above=s)
        for s in sorted(starts)
    )


def combine(
    model: str, known: list[ModelFacts], cache_ttl: str
) -> tuple[ModelInfo, dict[str, str | None]]:
    """Take each figure from the first source that has it, and say which source that was."""
    window = next((facts for facts in known if facts.window), None)
    priced = next((facts for facts in known if facts.prices), None)
    size = (window and window.window) or ASSUMED_WINDOW
    warnings = [warning for facts in known for warning in facts.warnings]
    if window is None:
        warnings.append(
            f"The context window of {model} is unknown, so {ASSUMED_WINDOW:,} tokens are assumed. "
            f'Set context_window under [models."{model}"] in the config.'
        )
    warnings += [
        f"The config gives {model} a context_window of {size:,}, but its server has only "
        f"{facts.window:,} and may truncate prompts. Lower context_window, or raise the server's."
        for facts in known
        if facts.source == "server" and facts.window and facts.window < size
    ]
    output = next((facts.output for facts in known if facts.output), None)
    prices = priced.prices if priced else ()
    if cache_ttl == "1h" and "claude" in model.lower() and priced and priced.source != "config":
        prices = tuple(replace(tier, cache_write=2 * tier.input) for tier in prices)
    info = ModelInfo(model, size, output, prices, warnings=tuple(warnings))
    return info, {
        "window_source": window.source if window else "assumed",
        "prices_source": priced.source if priced else None,
    }
