"""What delays a model call: rate limits, the circuit breaker and waiting for a prompt cache."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from time import monotonic

from tickwork.components.inference import ProviderError


class RateLimit:
    """Allows at most `limit` units in any `period`, first come, first served."""

    def __init__(self, limit: int, period: float = 60.0) -> None:
        self._limit = limit
        self._period = period
        self._used = 0
        # Each item is the time at which some units stop counting, and how many they are.
        self._spent: deque[tuple[float, int]] = deque()
        self._queue = asyncio.Lock()

    def fresh(self) -> "RateLimit":
        """Return a limit of the same size, of which nothing has been used."""
        return RateLimit(self._limit, self._period)

    async def take(self, amount: int) -> None:
        """Wait for capacity. An amount above the limit waits until the period is empty."""
        async with self._queue:
            while self._spent:
                expiry, oldest = self._spent[0]
                left = expiry - monotonic()
                if left <= 0:
                    self._spent.popleft()
                    self._used -= oldest
                elif self._used + amount > self._limit:
                    await asyncio.sleep(left)
                else:
                    break
            self.add(amount)

    def add(self, amount: int) -> None:
        self._spent.append((monotonic() + self._period, amount))
        self._used += amount


class Breaker:
    """A circuit breaker. After repeated outages, one call at a time probes the model.

    Failures return sooner than replies, so a model that is only flaky can open it too. Callers
    therefore wait instead of failing, and any response that is not an outage closes it.
    """

    STREAK = 5

    def __init__(self, spacing: float) -> None:
        self.replies = 0
        self._spacing = spacing
        self._streak = 0
        self._probing = False
        self._next_probe = 0.0
        self._down_until = 0.0
        self._waiting: list[asyncio.Future[str | None]] = []

    @property
    def open(self) -> bool:
        return self._streak >= self.STREAK

    @property
    def down(self) -> bool:
        """Whether a call just used up its retries, so that other calls can give up early."""
        return self.open and monotonic() < self._down_until

    def give_up(self, seconds: float) -> None:
        if self.open and not self.down:
            self._down_until = monotonic() + seconds

    async def admit(self) -> bool:
        """Wait for a turn, and return whether this call is the probe. Raises if a probe fails."""
        while self.open:
            waiter: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
            self._waiting.append(waiter)
            if not self._probing:
                self._probing = True
                try:
                    await asyncio.wait([waiter], timeout=max(self._next_probe - monotonic(), 0))
                except asyncio.CancelledError:
                    self.release()
                    raise
                return True
            failure = await waiter
            if failure:
                raise ProviderError(failure, "outage").because("circuit_open")
        return False

    def answered(self) -> None:
        """Note a response that was not an outage, which closes the breaker."""
        self._streak = 0
        self._down_until = 0.0
        self._wake(None)

    def failed(self, error: ProviderError, probe: bool) -> None:
        """Note an outage. If the call was the probe, the calls that wait for it fail too."""
        self._streak += 1
        self._next_probe = monotonic() + max(self._spacing, min(error.retry_after or 0, 60))
        if probe:
            self._wake(str(error))

    def release(self) -> None:
        """End the probe. If it was cancelled, a waiting call takes its place."""
        self._probing = False
        self._wake(None)

    def _wake(self, failure: str | None) -> None:
        for waiter in self._waiting:
            if not waiter.done():
                waiter.set_result(failure)
        self._waiting.clear()


class Stagger:
    """Lets one call with a shared prefix go first, so the others can read it from the cache."""

    PATIENCE = 10.0  # The most seconds that a call waits for the first one's reply to start.
    LIFETIME = 240.0  # The seconds for which the prefix is then taken to be cached.

    def __init__(self) -> None:
        self._leaders: dict[Hashable, tuple[float, asyncio.Event]] = {}

    async def enter(self, prefix: Hashable) -> Callable[[], None] | None:
        """Wait for the first call, or be the first and get a function that releases the rest."""
        now = monotonic()
        if prefix in self._leaders:
            expiry, started = self._leaders[prefix]
            if now < expiry:
                if not started.is_set():
                    with suppress(TimeoutError):
                        await asyncio.wait_for(started.wait(), self.PATIENCE)
                return None
        self._leaders = {key: value for key, value in self._leaders.items() if now < value[0]}
        started = asyncio.Event()
        self._leaders[prefix] = (now + self.LIFETIME, started)
        return started.set
