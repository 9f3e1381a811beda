"""What the modules for particular tables need of a store."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

MOST_VALUES = 512  # One statement looks up at most this many values.


class Database(Protocol):
    """A store, as seen from inside one of its reads or transactions."""

    _JOINED: str
    _FOR_UPDATE: str
    _me: str

    def _rows(self, query: str, *values: object) -> list[Any]: ...
    def _each(self, query: str, rows: Sequence[Sequence[object]]) -> None: ...
    def _alive(self, owner: str | None) -> bool: ...


def value_lists(values: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Split values into lists for `IN (…)`, and yield each after its placeholders.

    Each length is a statement to prepare and keep, so a list is padded to a power of two.
    """
    for start in range(0, len(values), MOST_VALUES):
        some = list(values[start : start + MOST_VALUES])
        length = 1 << (len(some) - 1).bit_length()
        some += some[-1:] * (length - len(some))
        yield ", ".join("?" * length), some
