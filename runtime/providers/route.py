"""The calls to one model: paced, retried and priced."""

import asyncio
import os
import random
from dataclasses import dataclass, field

from tickwork.components.entries import ToolCall
from tickwork.components.inference import ModelInfo, ProviderError, Reply, Request, Usage
from tickwork.components.text import clean, estimate
from tickwork.runtime.config import Retry
from tickwork.runtime.providers.codec import object_text
from tickwork.runtime.providers.pacing import Breaker, RateLimit
from tickwork.runtime.providers.protocol import OnRetry, OnText, Provider

MAX_BACKOFF, MAX_RETRY_AFTER = 60.0, 300.0
BUSY_FACTOR = 3  # how many times the usual retries a call gets while others are getting through


@dataclass(slots=True)
class Route:
    provider: Provider
    info: ModelInfo
    retry: Retry
    breaker: Breaker
    requests: list[RateLimit] = field(default_factory=list)
    tokens: list[RateLimit] = field(default_factory=list)

    async def complete(
        self, request: Request, on_text: OnText | None, on_retry: OnRetry | None
    ) -> Reply:
        breaker, attempts = self.breaker, self.retry.attempts
        tries = strikes = 0
        replies = breaker.replies
        while True:
            try:
                return await self._attempt(request, on_text)
            except ProviderError as error:
                if error.kind != "outage" or (error.retry_after or 0) > MAX_RETRY_AFTER:
                    raise
                tries += 1
                strikes += breaker.replies == replies
                replies = breaker.replies
                if strikes >= attempts or tries > (attempts - 1) * BUSY_FACTOR or breaker.down:
                    breaker.give_up(self._backoff(attempts))
                    raise
                reason = str(error)
                jittered = self._backoff(min(tries, attempts - 1)) * random.uniform(0.5, 1)
                delay = (error.retry_after or 0) + jittered
            if on_retry:
                on_retry(reason, delay)
            await asyncio.sleep(delay)

    def _backoff(self, tries: int) -> float:
        return min(self.retry.base_ms / 1000 * 2.0 ** min(tries - 1, 32), MAX_BACKOFF)

    async def _attempt(self, request: Request, on_text: OnText | None) -> Reply:
        breaker = self.breaker
        probe = breaker.open and await breaker.admit()
        try:
            for limit in self.requests:
                await limit.take(1)
            for limit in self.tokens:
                await limit.take(request.tokens or estimate(request.text))
            reply = await self._call(request, on_text)
        except ProviderError as error:
            if error.kind == "outage":
                breaker.failed(error, probe)
            else:
                breaker.answered()
            raise
        else:
            breaker.replies += 1
            breaker.answered()
        finally:
            if probe:
                breaker.release()
        for limit in self.tokens:
            limit.add(reply.usage.output_tokens)
        return reply

    async def _call(self, request: Request, on_text: OnText | None) -> Reply:
        try:
            return self._finish(request, await self.provider.complete(request, on_text))
        except ProviderError:
            raise
        except Exception as error:
            message = clean(f"{request.model}: {type(error).__name__}: {error}")
            passing = isinstance(error, ConnectionError | TimeoutError)
            raise ProviderError(message, "outage" if passing else "rejected") from error

    def _finish(self, request: Request, reply: Reply) -> Reply:
        """A copy of the reply that is safe to store and send back, with its usage complete."""
        text, given = clean(reply.text), reply.usage
        calls = _sound_calls(reply) if reply.calls and reply.stop != "refusal" else ()
        sent = given.input_tokens or request.tokens or estimate(request.text)
        written = given.output_tokens or estimate(text + "".join(c.arguments for c in reply.calls))
        counts = (1, sent, given.cache_read_tokens, given.cache_write_tokens, written)
        cost = self.info.cost(Usage(*counts)) if self.info.prices else given.cost_usd or None
        return Reply(text, calls, reply.reasoning, Usage(*counts, cost), reply.stop, reply.warnings)


def _sound_calls(reply: Reply) -> tuple[ToolCall, ...]:
    """Give each call an id of its own, and arguments that are the JSON text of an object."""
    calls: dict[str, ToolCall] = {}
    for call in reply.calls:
        id = clean(call.id)
        if not id or id in calls:
            id = f"call_{os.urandom(8).hex()}"
        arguments = clean(call.arguments).strip() or ("" if reply.stop == "length" else "{}")
        sound = None if call.broken else object_text(arguments)
        calls[id] = ToolCall(id, clean(call.name), sound or "{}", broken=sound is None)
    return tuple(calls.values())
