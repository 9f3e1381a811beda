"""Numbers as people read them."""

from tickwork.components.models import Usage


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short(count: int) -> str:
    if count < 1000:
        return str(count)
    return f"{count / 1e3:.1f}k" if count < 999_950 else f"{count / 1e6:.1f}M"


def tokens(usage: Usage) -> str:
    return short(usage.input_tokens + usage.output_tokens)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "-"
    if 0 < cost < 0.0001:
        return "<$0.0001"
    return f"${cost:.4f}" if 0 < cost < 1 else f"${cost:,.2f}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.1f}s" if seconds < 10 else f"{seconds:.0f}s"


def spending(usage: Usage) -> str:
    read = usage.cache_read_tokens
    cached = f" ({read / usage.input_tokens:.0%} cached)" if read and usage.input_tokens else ""
    cost = "price unknown" if usage.cost_usd is None else dollars(usage.cost_usd)
    return (
        f"{many(usage.calls, 'call')}, {short(usage.input_tokens)} tokens in{cached}, "
        f"{short(usage.output_tokens)} out, {cost}"
    )
