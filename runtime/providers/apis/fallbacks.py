"""What to leave out of a request that a server has rejected."""

import re
from copy import copy

from tickwork.components.inference import EFFORT, TIER, ProviderError, Request
from tickwork.runtime.providers.apis.dialect import (
    ADDED_TOOLS,
    ALLOWED_TOOLS,
    BREAKPOINTS,
    CONSTRAINED_REPLIES,
    EFFORT_CHANGES,
    MISSING_REASONING,
    SAMPLING,
    STRICT,
    SUMMARIES,
    SYSTEM_MESSAGES,
    TOOL_CHANGES,
    UNANSWERED_TURNS,
    Dialect,
)

_OPTIONAL_FIELDS = (
    "tool_choice",
    "stream_options",
    "prompt_cache_key",
    "prompt_cache_options",
    "diagnostics",
    "session_id",
    "max_tool_calls",
    *sorted(SAMPLING),
)
# These words in an error name its cause. A server may give them a status of 500, since it found
# the fault only while it filled in the chat template or built a grammar.
_NAMED_CAUSES = {
    "tool_choice|allowed_tools": ALLOWED_TOOLS,
    "(must|should) alternate": UNANSWERED_TURNS,
    "reasoning_content.{0,40}(missing|must be passed)": MISSING_REASONING,
    "response_format|json.schema|grammar": CONSTRAINED_REPLIES,
}
# These words in an error hint at its cause. The causes are tried in this order.
_LIKELY_CAUSES = (
    ("prompt_cache_breakpoint", {BREAKPOINTS}),
    ("service.?tier|flex", {TIER}),
    (r"\binclude\b", {"include"}),
    ("effort|output.config|configuration_update", {EFFORT_CHANGES}),
    ("effort|output.config|thinking.?level", {EFFORT}),
    ("summar|think|thought|reasoning", {SUMMARIES}),
    ("think|reasoning", {EFFORT}),
    ("additional_tools|tool_definition|inline-tools", {ADDED_TOOLS}),
    (r"\brole\b", {SYSTEM_MESSAGES, TOOL_CHANGES}),
    ("strict|schema|grammar", {STRICT}),
)
# Nothing in the prompt depends on these.
_EXTRAS = {
    SUMMARIES,
    "diagnostics",
    "prompt_cache_options",
    "session_id",
    "max_tool_calls",
    "include",
}
# These are tried whatever the error says. The flex tier is not among them, since a call costs
# twice as much without it.
_NEWER_FEATURES = (
    {CONSTRAINED_REPLIES},
    {EFFORT_CHANGES},
    _EXTRAS,
    {BREAKPOINTS},
    {ALLOWED_TOOLS},
    {ADDED_TOOLS},
    {TOOL_CHANGES},
    {SYSTEM_MESSAGES},
    {STRICT},
    {"prompt_cache_key"},
    {EFFORT},
)


def simpler_dialect(dialect: Dialect, request: Request, error: ProviderError) -> Dialect | None:
    """Return a dialect that leaves out the error's likeliest cause, or None if there is none.

    A field is left out only if the error names it. Servers refuse the newer features in all kinds
    of words, so those are left out in turn, whatever the error says.
    """
    text = str(error)
    rejected = error.kind == "rejected" and text.startswith(("HTTP 400", "HTTP 404", "HTTP 422"))
    if "/v1/responses" in text:  # The model needs another API.
        return None
    suspects = [{cause} for words, cause in _NAMED_CAUSES.items() if re.search(words, text, re.I)]
    # A gateway may have opened the stream before its upstream refused the request.
    in_stream = error.kind == "rejected" and not text.startswith("HTTP ")
    if not (rejected or in_stream or (suspects and text.startswith("HTTP 500"))):
        return None
    if "max_completion_tokens" in text and "unsupported" in text.lower():
        suspects.append({"max_tokens"})
    suspects.append({name for name in _OPTIONAL_FIELDS if name in text})
    suspects += [cause for words, cause in _LIKELY_CAUSES if re.search(words, text, re.I)]
    if not in_stream:
        suspects += _NEWER_FEATURES
    sent = dialect.headers(request), dialect.body(request)[0]
    for names in suspects:
        trial = copy(dialect)
        trial.refused = dialect.refused | names
        if (trial.headers(request), trial.body(request)[0]) != sent:
            return trial
    return None


def shown_refused(request: Request, failed: Dialect, accepted: Dialect) -> set[str]:
    """Return what to leave out from now on, given the last dialect to fail and the next one.

    An extra that had been left out in vain gets another chance, since that costs no cache.
    """
    if request.search:  # What a server refuses beside its search, it may take in other requests.
        return accepted.refused & {"include", "max_tool_calls"}
    return accepted.refused - (failed.refused & _EXTRAS)
