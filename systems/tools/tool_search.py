"""Finding a deferred tool, and telling the model what there is to find."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.agent_tools import callable_tools
from tickwork.components.plan import definition_tokens
from tickwork.components.tools import ToolError, ToolSpec
from tickwork.components.words import MAX_QUERY, content_words, stems, word_pieces
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.tools.registry import TEXT, Call, engine_tool

SEARCH_TOOLS = "search_tools"
MAX_RESULTS = 5
MAX_FOUND = 60  # Some APIs take at most 128 tools in a request.
NAME_WEIGHT = 3  # A word in a tool's name counts this many times as much as one in its text.
SUMMARY_LENGTH = 100
# The overview names every tool if that takes at most this many characters.
OVERVIEW_LENGTH = 1500
MAX_GROUPS = 12
OVERVIEW_WORDS = 120  # The groups of an overview share this many words.
_GROUP = re.compile(r".+?__|.+?[_-]|.+")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]{3,}")


@engine_tool(read_only=True, query=TEXT)
def search_tools(call: Call, query: str) -> str:
    """Find tools that are not defined yet. Give a few words for what you need, or the names of
    tools. The best five matches can be called from then on."""
    agent = call.agent
    if not query.strip() or len(query) > MAX_QUERY:
        raise ToolError("Give a few words for what the tool should do.")
    defined = agent.stage.tools.by_name
    deferred = {name: spec for name, spec in callable_tools(agent).items() if name not in defined}
    best = _rank(list(deferred.values()), query)[:MAX_RESULTS]
    if not best:
        return f"No tool matches. Try other words. You can find: {overview(list(deferred))}."
    budget = TokenBudget(call.tick, agent)
    kept = _affordable(agent, best, deferred, budget.room // 4)
    if kept != agent.found:
        call.tick.record(agent, ev.ToolsFound(kept))
    lines = ["You can call these tools now:"]
    for spec in best:
        lines.append(f"- {spec.name}: {_summary(spec)}")
        if spec.name not in kept:
            arguments = ", ".join(spec.schema.get("properties", ())) or "none"
            lines.append(f"  Its definition does not fit your context. Arguments: {arguments}")
    return "\n".join(lines)


def _affordable(
    agent: Agent, best: Sequence[ToolSpec], deferred: Mapping[str, ToolSpec], room: int
) -> tuple[str, ...]:
    """Return the tools that stay defined, oldest first. The oldest give way to the new ones."""
    new = [spec.name for spec in best]
    kept: list[str] = []
    for name in dict.fromkeys([*new, *reversed(agent.found)]):
        # A tool that was found in another stage takes no room in this one.
        tokens = definition_tokens([deferred[name]]) if name in deferred else 0
        if tokens <= room and len(kept) < MAX_FOUND:
            room -= tokens
            kept.append(name)
    return tuple(name for name in dict.fromkeys([*agent.found, *new]) if name in kept)


def _summary(spec: ToolSpec) -> str:
    first = " ".join(spec.description.split()).partition(". ")[0]
    return first if len(first) <= SUMMARY_LENGTH else f"{first[:SUMMARY_LENGTH]}..."


def _rank(tools: Sequence[ToolSpec], query: str) -> list[ToolSpec]:
    """Return the tools that have a word of the query, best first. A rarer word counts for more."""
    phrase = query.lower()
    words = content_words(phrase)
    names = [tool.name.lower() for tool in tools]
    texts = [" ".join([tool.description, *_parameters(tool.schema)]).lower() for tool in tools]
    scores: dict[int, float] = defaultdict(float)
    for stem in stems([*words, *word_pieces(phrase)]):
        hits = [n for n in range(len(tools)) if stem in names[n] or stem in texts[n]]
        for n in hits:
            weight = NAME_WEIGHT * (stem in names[n]) + (stem in texts[n])
            scores[n] += weight * math.log(1 + len(tools) / len(hits))
    # A tool that the query names comes first. Of two with one score, the shorter is the closer.
    order = sorted(scores, key=lambda n: (names[n] not in words, -scores[n], len(texts[n])))
    return [tools[n] for n in order]


def _parameters(schema: Any) -> Iterator[str]:
    """Yield the names, descriptions and choices of a schema's parameters, at any depth."""
    if isinstance(schema, list):
        for member in schema:
            yield from _parameters(member)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key == "description" and isinstance(value, str):
                yield value
            elif key in ("properties", "enum") and isinstance(value, dict | list):
                yield from map(str, value)
            yield from _parameters(value)


def overview(names: Sequence[str]) -> str:
    """List the tools, or if they are many, the groups whose names begin alike."""
    whole = ", ".join(names)
    if len(whole) <= OVERVIEW_LENGTH:
        return whole or "none"
    groups = defaultdict(list)
    for name in names:
        groups[_GROUP.findall(name)[0]].append(name)
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))
    words = OVERVIEW_WORDS // min(len(groups), MAX_GROUPS)
    parts = [_describe_group(prefix, members, words) for prefix, members in largest[:MAX_GROUPS]]
    others = [name for _, members in largest[MAX_GROUPS:] for name in members]
    if others:
        parts.append(f"and others {_describe_members('', others, words)}")
    return "; ".join(parts)


def _describe_group(prefix: str, members: Sequence[str], most: int) -> str:
    if len(members) == 1:
        return members[0]
    return f"{prefix}* {_describe_members(prefix, members, most)}"


def _describe_members(prefix: str, members: Sequence[str], most: int) -> str:
    """Count the tools, and give the commonest words of their names."""
    counts = Counter(
        word.lower() for name in members for word in _NAME_WORD.findall(name.removeprefix(prefix))
    )
    # A search finds a word in all its forms, so the first form of each stands for the others.
    forms: dict[tuple[str, ...], str] = {}
    for word in list(counts):
        first = forms.setdefault(stems([word]), word)
        if first != word:
            counts[first] += counts.pop(word)
    words = ", ".join(word for word, _ in counts.most_common(most))
    if len(counts) > most:
        words += ", and more"
    return f"({len(members)} tools: {words})" if words else f"({len(members)} tools)"
