"""API rules that depend on a model's name. A model newer than these gets the strictest rules."""

import re
from typing import NamedTuple

_UNBOUND_CLAUDE = re.compile(r"claude-(3|[a-z]+-4|[a-z]+-5(-\d{8})?$)")
_CLOUD_AFFIXES = re.compile(r"^([a-z-]+\.)?(anthropic|openai)\.|(-v\d+:\d+|@\w+)$")


class OpenFamily(NamedTuple):
    """What a family of open models needs of a request, whoever hosts it."""

    alternation: bool = False  # The user and the assistant must take turns.
    reasoning_content: bool = False  # Every message of the assistant must have this field.
    short_ids: bool = False  # A call's id must be nine letters and digits.


# Each key is a pattern that is searched for in a model's name.
_OPEN_FAMILIES = {
    r"(mi[sx]|code|dev|magi|mini)s?tral": OpenFamily(alternation=True, short_ids=True),
    r"gemma-?[23]": OpenFamily(alternation=True),
    # Kimi's own server asks for that field too, but Groq refuses it, so there it is learnt.
    r"^deepseek-": OpenFamily(reasoning_content=True),
    r"deepseek|gemma|glm|gpt-oss|kimi|llama|minimax|qwen": OpenFamily(),
}


def open_family(name: str) -> OpenFamily | None:
    """Return the needs of an open model, or None if the name is not known as one."""
    found = (needs for pattern, needs in _OPEN_FAMILIES.items() if re.search(pattern, name.lower()))
    return next(found, None)


def base_name(name: str) -> str:
    """Remove what Bedrock and Vertex AI add to a name, as in `us.anthropic.claude-opus-5-6`."""
    return _CLOUD_AFFIXES.sub("", name)


def claude_takes_system_messages(name: str) -> bool:
    """Whether a model takes a system message between turns, and tool changes in such a message.

    Sonnet 5.5 and Haiku 5.5 accept one, but often do not follow it.
    """
    return bool(re.match(r"claude-(opus-4-8|(opus|fable|mythos)-5|(sonnet|haiku)-5-[6-9])\b", name))


def claude_thinks(name: str) -> bool:
    """Whether a model thinks without being asked to."""
    return bool(re.match(r"claude-[a-z]+-[5-9]\b", name))


def claude_takes_effort(name: str) -> bool:
    return bool(re.match(r"claude-(opus-4-[5-9]|sonnet-4-[6-9]|[a-z]+-[5-9])\b", name))


def claude_changes_effort(name: str) -> bool:
    """Whether a model takes a message that changes its effort."""
    return bool(re.match(r"claude-(opus-5|[a-z]+-(5-[1-9]|[6-9]))\b", name))


def claude_enforces_schemas(name: str) -> bool:
    return bool(re.match(r"claude-[a-z]+-(4-[5-9]|[5-9])\b", name))


def is_openai(name: str) -> bool:
    """Whether a model is one of OpenAI's that take system messages anywhere and strict schemas."""
    return bool(re.match(r"(openai/)?(gpt-[4-9]|o[3-9])", name))


def claude_binds_thinking(name: str) -> bool:
    """Whether a model's thinking is valid only while the prompt before it stays the same."""
    return not _UNBOUND_CLAUDE.search(name)


def gemini_thinks(name: str) -> bool:
    return bool(re.search(r"gemini-(2\.5|[3-9])", name))


def is_early_gemini(name: str) -> bool:
    """Whether a model is from before thinking levels, call ids and files in tool results."""
    return bool(re.search(r"gemini-[12]\b", name))


def openai_reasons(name: str) -> bool:
    return bool(re.match(r"gpt-([5-9])|o\d", name))


def openai_changes_effort(name: str) -> bool:
    """Whether a model takes an input item that changes its effort."""
    return bool(re.match(r"gpt-[6-9]", name))


def openai_takes_breakpoints(name: str) -> bool:
    return bool(re.match(r"gpt-(5\.[6-9]|[6-9])", name))
