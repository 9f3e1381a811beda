"""Calls to one model, with rate limits, retries and cost accounting."""

import asyncio
import random

from msgspec import Struct
from msgspec.structs import replace

from tickwork.components.inference import ProviderError, Reply, Request
from tickwork.components.models import Meter, ModelInfo
from tickwork.components.text import clean, estimate
from tickwork.runtime.config import Retry
from tickwork.runtime.providers.protocol import OnRetry, OnText, Provider
from tickwork.runtime.providers.rate_limits import Breaker, RateLimit
from tickwork.runtime.providers.replies.normalizing import (
    CLOSE,
    OPEN,
    TextFilter,
    normalise,
    opened_by_template,
)

MAX_BACKOFF = 60.0
MAX_RETRY_AFTER = 300.0
BUSY_FACTOR = 3  # multiplies a call's retries while other calls to the model are succeeding


class ModelClient(Struct):
    provider: Provider
    info: ModelInfo
    retry: Retry
    breaker: Breaker
    text_calls: bool
    billed: bool  # a cost that the server reports replaces the one from the model's prices
    starts_thinking: bool = False  # the chat template opened `<think>` for the last reply
    requests: list[RateLimit] = []
    tokens: list[RateLimit] = []

    async def complete(
        self, request: Request, on_text: OnText | None, on_retry: OnRetry | None
    ) -> Reply:
        breaker = self.breaker
        attempts = self.retry.attempts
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
        calls = self.text_calls and bool(request.tools)
        shown = TextFilter(on_text, calls=calls, thinking=self.starts_thinking) if on_text else None
        meter = request.meter or Meter(self.info)
        meter.input_tokens = request.tokens

        def feed(text: str) -> None:
            assert shown
            meter.output_tokens += estimate(text)
            shown.feed(text)

        try:
            try:
                reply = await self.provider.complete(request, feed if shown else None)
            except Exception:
                meter.end_attempt()
                raise
            cut = self.starts_thinking and reply.stop == "length" and CLOSE not in reply.text
            self.starts_thinking = cut or (self.text_calls and opened_by_template(reply.text))
            if self.starts_thinking:
                reply = replace(reply, text=OPEN + reply.text)
            reply = normalise(request, reply, self.info, text_calls=calls, billed=self.billed)
            meter.end_attempt()
            meter.answered = reply.usage
            if shown:
                shown.finish(reply.text)
            return reply
        except ProviderError:
            raise
        except Exception as error:
            message = clean(f"{request.model}: {type(error).__name__}: {error}")
            transient = isinstance(error, ConnectionError | TimeoutError)
            raise ProviderError(message, "outage" if transient else "rejected") from error
