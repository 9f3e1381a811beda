"""What to leave out of a request that a server has rejected."""

import re
from copy import copy

from tickwork.components.inference import ProviderError, Request
from tickwork.runtime.providers.apis.dialect import (
    ADDED_TOOLS,
    ALLOWED_TOOLS,
    CONSTRAINED_REPLIES,
    MISSING_REASONING,
    SAMPLING,
    STRICT,
    SYSTEM_MESSAGES,
    TOOL_CHANGES,
    UNANSWERED_TURNS,
    Dialect,
)

_OPTIONAL_FIELDS = ("tool_choice", "stream_options", "prompt_cache_key", *sorted(SAMPLING))
# These words in an error name its cause. A server may give them a status of 500, since it found
# the fault only while it filled in the chat template or built a grammar.
_NAMED_CAUSES = {
    "tool_choice|allowed_tools": ALLOWED_TOOLS,
    "(must|should) alternate": UNANSWERED_TURNS,
    "reasoning_content.{0,40}(missing|must be passed)": MISSING_REASONING,
    "response_format|json.schema|grammar": CONSTRAINED_REPLIES,
}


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
    if not (rejected or (suspects and text.startswith("HTTP 500"))):
        return None
    if "max_completion_tokens" in text and "unsupported" in text.lower():
        suspects.append({"max_tokens"})
    suspects.append({name for name in _OPTIONAL_FIELDS if name in text})
    if re.search("additional_tools|tool_definition|inline-tools", text):
        suspects.append({ADDED_TOOLS})
    if re.search(r"\brole\b", text):
        suspects.append({SYSTEM_MESSAGES, TOOL_CHANGES})
    if re.search("strict|schema|grammar", text, re.IGNORECASE):
        suspects.append({STRICT})
    suspects.append({CONSTRAINED_REPLIES})
    suspects += [{ALLOWED_TOOLS}, {ADDED_TOOLS}, {TOOL_CHANGES}, {SYSTEM_MESSAGES}, {STRICT}]
    sent = dialect.headers(), dialect.body(request)[0]
    for names in suspects:
        trial = copy(dialect)
        trial.refused = dialect.refused | names
        if (trial.headers(), trial.body(request)[0]) != sent:
            return trial
    return None
