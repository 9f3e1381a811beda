"""Classifies a provider's error response by kind, and extracts its limits and retry delay."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tickwork.components.inference import FaultKind, ProviderError
from tickwork.runtime.providers.codec import decode, encode

# A gateway gave up waiting for a model that was already at work. The second is Cloudflare's.
_GATEWAY_TIMEOUTS = (504, 524)
# Each of the next five patterns holds the ways in which servers word one kind of error.
_QUOTA = (
    r"_spend_limit_reached|credit balance is too low|reached your specified|billing_error"
    r"|insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached"
    r"|_spend_limit_exceeded|organization_usage_limit_exceeded|\"quotaId\":\"[^\"]*PerDay"
)
_KEY = r"API_KEY_INVALID|API key (not valid|expired)|authentication_error|invalid_api_key"
_OVERFLOW = (
    r"prompt is too long|context_length_exceeded|maximum context length|input token count"
    r"|number of tokens allowed|exceed_context_size_error|exceeds? (the )?(available )?context"
    r"|no user query found|request_too_large"
    r"|prompt too long|prompt exceeds max|input is too long|too many (input tokens|total text)"
    r"|maximum prompt length|(longer|greater) than the (model's )?context length"
    r"|prompt token count of \d+ exceeds|max_prompt_tokens_exceeded|context window exceeds"
    r"|exceeded model token limit|context (length|window|size) (has been )?exceeded"
    r"|maximum allowed (input )?length|reduce the length of the messages|range of input length"
    r"|model's maximum context|exceed the configured limit|context length of only"
    r"|`inputs` tokens \+ `max_new_tokens`|current length is \d+ while limit"
    r"|cannot truncate prompt|reached context length of"
)
_REASONING = (
    r"bound to a different conversation|invalid_encrypted_content|provided without its required"
    r"|thought.?signature|invalid `?signature`? in `?thinking|thinking`? blocks.*cannot be modified"
    r"|Item with id 'rs_"
)
_REJECTED = (
    r"invalid_request_error|invalid_prompt|not_found_error|permission_error|_policy"
    r"|data_residency_mismatch|\"code\":\"\w*image\w*\""
)
# In an overflow's message, these two find the model's limit and the size of what was sent.
_LIMIT = (
    r"> ?(\d+) maximum|maximum context length is (\d+)|\"n_ctx\":(\d+)|tokens allowed \(?(\d+)"
    r"|limit of (\d+) tokens|context size \((\d+)|\d+ \+ \d+ > (\d+)"
    r"|maximum prompt length is (\d+)|context length (?:\(|of (?:only )?)(\d+)|token limit: (\d+)"
    r"|count of \d+ exceeds the limit of (\d+)|allowed (?:input )?length (?:\(|of )(\d+)"
    r"|\(TPM\): Limit (\d+)|Max input tokens: (\d+)|with (\d+) maximum context"
    r"|>= n_ctx \((\d+)"
)
_SENT = (
    r"too long: (\d+)|resulted in (\d+)|\"n_prompt_tokens\":(\d+)|input token count \((\d+)"
    r"|\((\d+) (?:in the messages|of text input)|request has (\d+) input|request \((\d+) tokens"
    r"|(\d+) \+ \d+ > \d+|(?:request|Prompt) contains (\d+) tokens|The input \((\d+) tokens"
    r"|prompt token count of (\d+)"
)


class BadToolCall(ProviderError):
    """The server rejected a tool call that the model wrote. The request itself was valid."""

    def __init__(self, message: str, written: str) -> None:
        super().__init__(message)
        self.written = written


class Unfinished(ProviderError):
    """The provider took up the request, and so bills it, but its reply never came whole."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "outage")


class ProxyLogin(ProviderError):
    """A proxy wants a name and password, or refuses those that it was given."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "key")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """Return the error of a response whose status is not a success."""
    if status == 407:
        return ProxyLogin("the proxy answered HTTP 407")
    try:
        payload = decode(body)
    except ValueError:
        payload = " ".join(re.sub(r"<[^>]*>", " ", body.decode(errors="replace")).split())
    error = from_payload(payload, status)
    if status in _GATEWAY_TIMEOUTS and error.kind == "outage":
        error = Unfinished(str(error))
    error.status = status
    advice = headers.get("x-should-retry")
    if advice in ("true", "false") and error.kind in ("outage", "rejected"):
        error.kind = "outage" if advice == "true" else "rejected"
    delay = _retry_after(headers)
    if delay is not None:
        error.retry_after = delay
    return error


def from_payload(payload: Any, status: int | None = None) -> ProviderError:
    """Return the error in a body or an event. With no `status`, its own `code` serves as one."""
    if isinstance(payload, list) and payload:
        payload = payload[0]
    inner = payload
    if isinstance(payload, dict):
        inner = payload.get("error") or payload
    whole = encode(payload).decode()
    message = inner
    if isinstance(inner, dict):
        message = inner.get("message") or inner.get("Message") or inner.get("detail") or whole
        if inner.get("code") == "tool_use_failed":
            return BadToolCall(str(message), str(inner.get("failed_generation") or ""))
        metadata = inner.get("metadata")
        if isinstance(metadata, dict) and metadata.get("raw"):
            message = f"{message} ({metadata['raw']})"
        if status is None and re.fullmatch(r"[45]\d\d", str(inner.get("code"))):
            status = int(inner["code"])
    kind = _kind(status, whole)
    overflow = {}
    if kind == "overflow":
        without_commas = re.sub(r"(?<=\d),(?=\d{3})", "", whole)
        overflow = {
            "limit": _number(_LIMIT, without_commas),
            "sent": _number(_SENT, without_commas),
        }
    delay = re.search(r'"retryDelay":"(\d+(?:\.\d+)?)s"', whole)
    text = f"HTTP {status}: {message}".rstrip(": ") if status else str(message)
    return ProviderError(text, kind, retry_after=float(delay[1]) if delay else None, **overflow)


def _kind(status: int | None, text: str) -> FaultKind:
    def says(pattern: str) -> bool:
        return re.search(pattern, text, re.IGNORECASE) is not None

    if status == 402 or says(_QUOTA):
        return "quota"
    if status in (401, 403) or says(_KEY):
        return "key"
    if says("Request too large for"):  # It is larger than a whole minute's allowance.
        return "overflow"
    if status == 429:  # A limit on tokens per minute can be worded like an overflow.
        return "outage"
    if status == 413 or says(_OVERFLOW):
        return "overflow"
    if says(_REASONING):
        return "reasoning"
    if status is None:
        return "rejected" if says(_REJECTED) else "outage"
    return "outage" if status in (408, 409) or status >= 500 else "rejected"


def _number(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(found[found.lastindex or 0]) if found else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * unit
    with suppress(ValueError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None
