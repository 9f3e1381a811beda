"""What authorises a provider's requests: a key, a host's token or a cloud's credentials."""

import asyncio
import inspect
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tickwork.blueprints.variables import SHORTEST_SECRET
from tickwork.components.inference import ProviderError
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.providers.endpoints import Endpoint, fits_in_header, resolve
from tickwork.runtime.threads import call_function

if TYPE_CHECKING:
    from tickwork.runtime.providers.auth.sign_in import Login, Sign

# Anthropic's and Google's API keys begin like this, and are not taken as bearer tokens.
API_KEYS = ("sk-ant-api", "AIza", "AQ.")
_UNREACHABLE = re.compile(r"Connection|Timeout|TransportError|ServiceRequestError")


@dataclass(frozen=True, slots=True)
class Secret:
    """The credentials for one request."""

    key: str = field(repr=False)
    bearer: bool
    # The user's own headers, and any that go with the key.
    headers: Mapping[str, str] = field(repr=False)
    sign: "Sign | None" = field(default=None, compare=False)

    def hide(self, text: str) -> str:
        """Return a message without the key, or any header's value that could be a secret."""
        words = [word for value in self.headers.values() for word in re.split(r"[\s=;,]", value)]
        for secret in (self.key, *(word for word in words if len(word) >= SHORTEST_SECRET)):
            if len(secret) >= 4:
                text = text.replace(secret, "[key]")
        return text


class Credentials:
    """Keeps one endpoint's credentials up to date."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._secret = Secret(endpoint.key, endpoint.bearer, endpoint.headers)
        self._refused = False
        self._ask_cloud: Callable[[], Login] | None = None
        self._until = 0.0
        self._signing_in: asyncio.Task[None] | None = None
        # True if the key depends on the metadata of the run that makes the call.
        self.is_per_run = _needs_argument(endpoint.table.token_provider)

    async def get(self, metadata: Mapping[str, Any] | None = None) -> Secret:
        """Return the current credentials. After a refusal, they are read from the source again."""
        if self._refused:
            self._read_again()
        callback = self._endpoint.table.token_provider
        if callback and self.is_per_run:
            key = await self._call(callback, MappingProxyType(metadata or {}))
            return Secret(key, not key.startswith(API_KEYS), self._endpoint.headers)
        if callback:
            self._secret = Secret(await self._call(callback), True, self._endpoint.headers)
        elif self._endpoint.signs_in and time.time() >= self._until:
            if self._signing_in is None or self._signing_in.done():
                self._signing_in = asyncio.create_task(self._sign_in())
            await asyncio.shield(self._signing_in)  # Calls share one attempt, and its failure.
        return self._secret

    def refused(self, secret: Secret) -> None:
        """Note that the server refused a secret, unless another call has replaced it already."""
        self._refused |= secret == self._secret

    @property
    def advice(self) -> str:
        endpoint = self._endpoint
        if endpoint.table.token_provider:
            return f"Check providers.{endpoint.name}.token_provider."
        if endpoint.signs_in:
            from tickwork.runtime.providers.auth.sign_in import CLOUDS

            return CLOUDS[endpoint.preset][1]
        if endpoint.headers and not endpoint.key:
            return f"Check providers.{endpoint.name}.headers."
        if endpoint.key_env:
            return f"Check the key in {endpoint.key_env}."
        return f"Set providers.{endpoint.name}.api_key_env to the key's variable name."

    def _read_again(self) -> None:
        self._refused = False
        self._ask_cloud = None
        self._until = 0.0
        with suppress(ConfigError):  # The old key then gets the server's own refusal.
            fresh = resolve(self._endpoint.name, self._endpoint.table)
            # The key of a private llama-server has no source to read it from, so it is kept.
            if fresh.key or not self._endpoint.key:
                self._endpoint = fresh
                if not fresh.signs_in:
                    self._secret = Secret(fresh.key, fresh.bearer, fresh.headers)

    async def _call(self, callback: Callable[..., str | Awaitable[str]], *arguments: object) -> str:
        try:
            token = await call_function(callback, *arguments)
        except Exception as error:
            raise _failure("token_provider failed", error).because("token_provider") from error
        if not (isinstance(token, str) and token.strip() and fits_in_header(token.strip())):
            raise ProviderError("token_provider must return the token as one line of text", "key")
        return token.strip()

    async def _sign_in(self) -> None:
        from tickwork.runtime.providers.auth.sign_in import CLOUDS

        endpoint = self._endpoint
        try:
            ask = self._ask_cloud or await asyncio.to_thread(CLOUDS[endpoint.preset][0], endpoint)
            login = await asyncio.to_thread(ask)
        except Exception as error:  # Each library has exceptions of its own.
            self._ask_cloud = None
            raise _failure("cannot sign in", error) from None
        self._secret = Secret(login.token, True, {**login.headers, **endpoint.headers}, login.sign)
        self._ask_cloud = ask
        self._until = login.until


def _needs_argument(callback: Callable[..., object] | None) -> bool:
    if callback is None:
        return False
    try:
        inspect.signature(callback).bind()
    except TypeError:
        return True
    except ValueError:  # A function that is written in C may have no signature.
        pass
    return False


def _failure(what: str, error: Exception) -> ProviderError:
    name = type(error).__name__
    transient = _UNREACHABLE.search(name) or getattr(error, "retryable", False)
    message = f"{what} ({name}: {' '.join(str(error).split())[:600]})"
    return ProviderError(message, "outage" if transient else "key")
