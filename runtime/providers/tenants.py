"""Keeping tenants apart, where a provider's key depends on the run that makes the call."""

from collections import OrderedDict
from dataclasses import dataclass, field

from msgspec.structs import replace

from tickwork.runtime.providers.rate_limits import Breaker, RateLimit
from tickwork.runtime.providers.retry import ModelClient

MOST_TENANTS = 4096  # Beyond this many, the state of the least recently used tenant is forgotten.


@dataclass(slots=True)
class _Tenant:
    """What the calls with one key share."""

    clients: dict[str, ModelClient] = field(default_factory=dict)
    # The tenant has its own copy of each rate limit that the config gives.
    rates: dict[RateLimit, RateLimit] = field(default_factory=dict)


class Tenants:
    """Gives each key its own circuit breaker and rate limits.

    A provider limits each key separately. If they were shared here, the calls of a key that it is
    turning away would open the breaker for everyone.
    """

    def __init__(self) -> None:
        self._tenants: OrderedDict[str, _Tenant] = OrderedDict()

    def client(self, name: str, usual: ModelClient) -> ModelClient:
        """Return a tenant's own client, which is made like the model's usual one."""
        model = usual.info.id
        tenant = self._tenants.setdefault(name, _Tenant())
        self._tenants.move_to_end(name)
        if len(self._tenants) > MOST_TENANTS:
            self._tenants.popitem(last=False)
        if model not in tenant.clients:
            tenant.clients[model] = replace(
                usual,
                breaker=Breaker(usual.retry.base_ms / 1000),
                flex_breaker=None,
                requests=[tenant.rates.setdefault(one, one.fresh()) for one in usual.requests],
                tokens=[tenant.rates.setdefault(one, one.fresh()) for one in usual.tokens],
            )
        client = tenant.clients[model]
        client.info = usual.info
        return client
