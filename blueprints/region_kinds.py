"""What differs between the kinds of region."""

from typing import Literal, NamedTuple

RegionKind = Literal[
    "pinned", "compact_history", "checklist", "hashmap", "compacting", "temporary", "clearable",
    "sliding_window", "custom",
]  # fmt: skip
# These are the cache tiers, in the order in which they appear in the prompt.
STABLE = 0
UNTIL_CHANGED = 1
VOLATILE = 2


class KindRules(NamedTuple):
    """How one kind of region behaves."""

    # What happens when the region itself is full.
    when_full: Literal["refuse", "summarise", "evict"]
    # What happens to the region when the whole window is full.
    under_pressure: Literal["keep", "clear", "evict", "summarise"]
    cache_tier: int
    # Whether an edge's transform takes its entries: always, only if it names the region, or never.
    transformed: Literal["always", "if_named", "never"]
    # The blueprint keys that only this kind takes.
    keys: tuple[str, ...] = ()
    # How the prompt shows the region. A "rendered" region is shown by its own `render` hook.
    form: Literal["plain", "checklist", "rendered"] = "plain"
    # Whether every entry must have a key.
    keyed: bool = False
    # Whether the region may have a scope, which makes it shared.
    shareable: bool = False

    @property
    def never_shrinks(self) -> bool:
        return self.under_pressure == "keep" and self.when_full != "evict"


KINDS: dict[RegionKind, KindRules] = {
    "pinned": KindRules("refuse", "keep", STABLE, "never", shareable=True),
    "compact_history": KindRules("summarise", "keep", STABLE, "if_named", ("source_region",)),
    "checklist": KindRules(
        "refuse", "keep", UNTIL_CHANGED, "if_named", form="checklist", shareable=True
    ),
    "hashmap": KindRules(
        "evict", "keep", UNTIL_CHANGED, "if_named", ("max_entries",), keyed=True, shareable=True
    ),
    "compacting": KindRules(
        "summarise", "summarise", UNTIL_CHANGED, "always", ("compact_at", "threshold_tokens")
    ),
    "temporary": KindRules("evict", "evict", VOLATILE, "always", shareable=True),
    "clearable": KindRules("evict", "clear", VOLATILE, "always"),
    "sliding_window": KindRules(
        "evict",
        "keep",
        UNTIL_CHANGED,
        "always",
        ("max_items", "strategy", "overflow", "compact_count"),
    ),
    "custom": KindRules(
        "evict", "evict", UNTIL_CHANGED, "always", ("script", "persistent"), "rendered"
    ),
}

# A window holds only a view of a shared region, which no pressure or transform changes. Its budget
# limits what is shown, so of all the kinds only a pinned region is ever full.
SHARED_KINDS: dict[RegionKind, KindRules] = {
    kind: rules._replace(
        when_full="refuse" if kind == "pinned" else "evict",
        under_pressure="keep",
        transformed="never",
    )
    for kind, rules in KINDS.items()
    if rules.shareable
}
