"""Context windows and prices of models, each taken from the first source that has it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from tickwork.components.models import ModelInfo, Prices, ServiceTier
from tickwork.runtime.config import Capacity
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.providers.models.families import base_name

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo as ListedModel

ASSUMED_WINDOW = 32_768
FREE = (Prices(0, 0, 0, 0),)
# Reasoning models need more output tokens than the general default. Their true maximum is not
# used, because spending limits reserve the whole output limit for each call.
ROOMY_OUTPUT = 32_000
_CURRENT = re.compile(
    r"claude-[a-z]+-[4-9]|gpt-[5-9]|gemini-(2\.5|[3-9])|deepseek-(v4|flash)|^o[134]\b"
)
_GEMINI_3 = re.compile(r"gemini-3(\.\d)?-(pro|flash)(-lite)?(-preview)?(-customtools)?")
# The ids that genai-prices has for these presets.
_PRICED_AS = {"azure": "azure", "bedrock": "aws", "vertex": "google"}
# Whoever serves one of these models is taken to resell it at its vendor's price.
_RESOLD = re.compile(r"claude-|gpt-(?!oss)|gemini-|deepseek-(v4-pro|flash)$")
# These GPT models have a window of this size, but keep 128,000 tokens of it for their output.
_LARGE_GPT_WINDOW = 1_050_000
_LARGE_GPT_INPUT = 922_000
_HOURS_IN_A_WEEK = 7 * 24


class ModelFacts(Struct, frozen=True):
    """What one source knows about a model."""

    source: str
    window: int | None = None
    output: int | None = None
    prices: tuple[Prices, ...] = ()
    warnings: tuple[str, ...] = ()
    provisional: bool = False  # The source could not be asked, and should be asked again.
    images: bool | None = None
    drops_tools: bool = False  # The model's chat template has no place for tools.
    service_tiers: tuple[ServiceTier, ...] = ()
    search_fee: float | None = None  # One web search by the provider costs this many dollars.


def from_config(table: Capacity) -> ModelFacts:
    prices: tuple[Prices, ...] = ()
    given = table.prices
    if given:
        read = given.input if given.cache_read is None else given.cache_read
        write = given.input if given.cache_write is None else given.cache_write
        prices = (Prices(given.input, given.output, read, write),)
    return ModelFacts("config", table.context_window, table.max_output_tokens, prices)


def _vendors_name(name: str) -> str:
    """Return the name that a model's maker uses, given the name that a reseller uses."""
    name = base_name(re.sub(r"^(anthropic|openai|google)/", "", name))
    return name.replace(".", "-") if name.startswith("claude-") else name


def built_in(name: str) -> ModelFacts:
    """Return the figures that genai-prices lacks: room for reasoning, and a few windows."""
    name = _vendors_name(name)
    window = 1_048_576 if _GEMINI_3.fullmatch(name) else None
    output = ROOMY_OUTPUT if _CURRENT.search(name) else None
    return ModelFacts("built-in", window, output)


def worth_looking_up(endpoint: Endpoint, name: str, known: Iterable[ModelFacts]) -> bool:
    """Whether genai-prices, which is slow to load, may know something that is still unknown."""
    sized = any(facts.window for facts in known)
    priced = any(facts.prices for facts in known)
    if endpoint.local or (sized and priced):
        return False
    public = bool(endpoint.preset) or endpoint.url.startswith("https:")
    if public:
        return True
    name = _vendors_name(name)
    return bool(_RESOLD.match(name) and (_CURRENT.search(name) or not sized))


def look_up(endpoint: Endpoint, name: str) -> ModelFacts:
    """Ask genai-prices, which works offline."""
    listings = _listings(endpoint, name)
    if not listings:
        return ModelFacts("genai-prices")
    prices = _highest_prices(listings[0], "default")
    tiers = {"default": prices}
    for listed in listings:  # A tier that a reseller does not list has the vendor's price.
        for variant in listed.price_variants or ():
            tier = variant.when.get("service_tier") or variant.when.get("speed")
            if isinstance(tier, str) and tier not in tiers:
                tiers[tier] = _highest_prices(listed, tier)
    windows = [listed.context_window for listed in listings if listed.context_window]
    window = windows[0] if windows else None
    if window == _LARGE_GPT_WINDOW and _vendors_name(name).startswith("gpt-"):
        window = _LARGE_GPT_INPUT
    per_thousand = getattr(listings[0].get_prices(datetime.now(UTC)), "web_searches_kcount", None)
    return ModelFacts(
        "genai-prices",
        window,
        search_fee=float(per_thousand) / 1000 if per_thousand else None,
        prices=prices,
        service_tiers=tuple(ServiceTier(*tier) for tier in tiers.items()),
    )


def _listings(endpoint: Endpoint, name: str) -> list["ListedModel"]:
    """Find the model under the endpoint's address, then its preset, then the model's vendor."""
    from genai_prices import Usage, calc_price

    places: list[tuple[str, dict[str, Any]]] = [(name, {"provider_api_url": endpoint.url})]
    preset = endpoint.preset
    if preset:
        places.append((name, {"provider_id": _PRICED_AS.get(preset, preset)}))
    vendors_name = _vendors_name(name)
    if _RESOLD.match(vendors_name):
        places.append((vendors_name, {}))
    listings = []
    for listed_as, place in places:
        with suppress(LookupError):
            listings.append(calc_price(Usage(input_tokens=1), listed_as, **place).model)
    return listings


def _highest_prices(listed: "ListedModel", tier: str) -> tuple[Prices, ...]:
    """Return a tier's prices. Where they vary by the hour, a limit must hold at the highest."""
    now = datetime.now(UTC)
    hours = _HOURS_IN_A_WEEK if isinstance(listed.prices, list) else 1
    context = {"service_tier": tier, "speed": tier}
    tables = [listed.get_prices(now + timedelta(hours=hour), context) for hour in range(hours)]
    return max(map(_prices_by_length, tables), key=lambda prices: prices[0].output if prices else 0)


def _prices_by_length(table: Any) -> tuple[Prices, ...]:
    """Convert a price table of genai-prices, in which each rate may rise with a prompt's length."""
    uncached = table.input_mtok
    if uncached is None or table.output_mtok is None:
        return ()
    read = uncached if table.cache_read_mtok is None else table.cache_read_mtok
    write = uncached if table.cache_write_mtok is None else table.cache_write_mtok
    rates = (uncached, table.output_mtok, read, write)
    starts = {0} | {step.start for rate in rates for step in getattr(rate, "tiers", ())}
    return tuple(
        Prices(
            input=_rate_at(uncached, start),
            output=_rate_at(table.output_mtok, start),
            cache_read=_rate_at(read, start),
            cache_write=_rate_at(write, start),
            above=start,
        )
        for start in sorted(starts)
    )


def _rate_at(rate: Any, tokens: int) -> float:
    reached = [step.price for step in getattr(rate, "tiers", ()) if step.start <= tokens]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


def _with_hour_long_cache(prices: tuple[Prices, ...]) -> tuple[Prices, ...]:
    return tuple(replace(step, cache_write=2 * step.input) for step in prices)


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
    tiers = priced.service_tiers if priced else ()
    if cache_ttl == "1h" and "claude" in model.lower() and priced and priced.source != "config":
        prices = _with_hour_long_cache(prices)
        tiers = tuple(ServiceTier(tier.name, _with_hour_long_cache(tier.prices)) for tier in tiers)
    info = ModelInfo(model, size, output, prices, warnings=tuple(warnings), service_tiers=tiers)
    return info, {
        "window_source": window.source if window else "assumed",
        "prices_source": priced.source if priced else None,
    }
