"""The times at which hosts' systems have asked for a tick."""

import heapq
from collections.abc import Iterator


class Wakeups:
    """A queue of runs by their wake-up time. A run's own state says if a request still stands."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._next: dict[str, float] = {}

    def add(self, id: str, at: float) -> None:
        if at and at < self._next.get(id, at + 1):
            self._next[id] = at
            heapq.heappush(self._heap, (at, id))

    def due(self, now: float) -> Iterator[str]:
        while self._heap and self._heap[0][0] <= now:
            at, id = heapq.heappop(self._heap)
            if self._next.get(id) == at:
                del self._next[id]
                yield id
