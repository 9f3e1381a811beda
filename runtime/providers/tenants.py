"""Keeping tenants apart, where a provider's key depends on the run that makes the call."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from msgspec.structs import replace

from tickwork.runtime.providers.rate_limits import Breaker, RateLimit
from tickwork.runtime.providers.retry import ModelClient

MOST_KEYS = 4096  # The state of this many keys is kept. The least recently used is forgotten.


@dataclass(slots=True)
class _Tenant:
    """What the calls with one key share. Each limit is a copy of one that the config gives."""

    clients: dict[str, ModelClient] = field(default_factory=dict)
    rates: dict[RateLimit, RateLimit] = field(default_factory=dict)
    slots: dict[str, asyncio.Semaphore] = field(default_factory=dict)


class Tenants:
    """Gives each key its own circuit breaker, rate limits and concurrency slots.

    A provider limits each key separately. If they were shared here, the calls of a key that it is
    turning away would open the breaker and fill the slots for everyone.
    """

    def __init__(self) -> None:
        self._tenants: OrderedDict[int, _Tenant] = OrderedDict()
        self.pools: dict[str, dict[str, int]] = {}  # By model, the size of each pool that binds it.

    def client(self, key: str, usual: ModelClient) -> ModelClient:
        """Return the key's own client, which is made like the model's usual one."""
        model = usual.info.id
        name = hash((model.partition("/")[0], key))
        tenant = self._tenants.setdefault(name, _Tenant())
        self._tenants.move_to_end(name)
        if len(self._tenants) > MOST_KEYS:
            self._tenants.popitem(last=False)
        if model not in tenant.clients:
            sizes = self.pools[model].items()
            tenant.clients[model] = replace(
                usual,
                breaker=Breaker(usual.retry.base_ms / 1000),
                flex_breaker=None,
                requests=[tenant.rates.setdefault(one, one.fresh()) for one in usual.requests],
                tokens=[tenant.rates.setdefault(one, one.fresh()) for one in usual.tokens],
                slots=[tenant.slots.setdefault(one, asyncio.Semaphore(n)) for one, n in sizes],
            )
        client = tenant.clients[model]
        client.info = usual.info
        return client
