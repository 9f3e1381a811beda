"""Notices when a request that extends the last one is not read from the provider's cache."""

from time import monotonic

from msgspec import Struct

from tickwork.components.inference import CACHE_DIAGNOSTICS, Request
from tickwork.components.models import Usage

# Every current model caches a prompt of this many tokens, and keeps it for this many seconds.
CACHED_TOKENS = 4096
CACHED_SECS = 300.0
_KEY = "cache watch"


class CacheWatch(Struct, gc=False):
    """The latest request of one prompt. It is kept in the prompt's memo."""

    sent_at: float = 0.0
    tokens: int = 0
    misses: int = 0  # This many requests in a row have missed the cache.
    # The id of the reply, if its request asked for diagnostics. Only then can it be compared with.
    reply_id: str | None = None


_UNWATCHED = CacheWatch()


def watch_of(request: Request) -> CacheWatch:
    """Return what is known of the request before this one."""
    watch: CacheWatch = request.memo.get(_KEY, _UNWATCHED) if request.memo else _UNWATCHED
    return watch


def wants_diagnostics(request: Request) -> bool:
    """Whether to ask why the cache misses. A run that has had no miss sends no such field."""
    return bool(watch_of(request).misses or request.parameters.get(CACHE_DIAGNOSTICS))


def missed(earlier_tokens: int, usage: Usage) -> bool:
    """Whether a call read little from the cache, although an earlier one sent its beginning."""
    return usage.cache_read_tokens < earlier_tokens / 2


def note_reply(request: Request, sent_at: float, usage: Usage, reply_id: str) -> int:
    """Take note of a reply, and return how many requests in a row have now missed the cache."""
    if request.memo is None or usage.input_tokens < CACHED_TOKENS:
        return 0
    last = watch_of(request)
    misses = last.misses
    if not missed(last.tokens, usage):
        misses = 0
    elif monotonic() - last.sent_at < CACHED_SECS:
        misses += 1
    comparable = reply_id if wants_diagnostics(request) else ""
    request.memo[_KEY] = CacheWatch(sent_at, usage.input_tokens, misses, comparable or None)
    return misses
