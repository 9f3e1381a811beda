"""The interface that a host program implements to add its own model provider."""

from collections.abc import Callable
from typing import Protocol

from tickwork.components.inference import ProviderError, Reply, Request

OnText = Callable[[str], None]
OnRetry = Callable[[ProviderError, float], None]


class Provider(Protocol):
    """A source of model replies. Retries, rate limits and cost are added around it.

    Two more methods are used where they exist, and either may be sync or async:
    `describe(model) -> ModelInfo` gives the window and prices of "provider/name", and `aclose()`
    is called when the world closes.
    """

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        """Make one attempt. Pass text to `on_text` as it arrives; fail with `ProviderError`."""
        ...
