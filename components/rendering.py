"""Regions as the text of a prompt. The fold uses this, so a stored run renders as it did live."""

from msgspec.structs import replace

from tickwork.components.entries import Entry, measure
from tickwork.components.events import Section, SnapshotTaken
from tickwork.components.inference import Block
from tickwork.components.text import ENTRY_OVERHEAD
from tickwork.components.window import ContextWindow, Prompt, Region


def notice(text: str) -> Entry:
    """A user turn that stands in the prompt and in no region."""
    return Entry(0, "user", text, measure(text), note="notice")


OPENER = notice("Begin.")
CONTINUE = notice("Go on, following your current instructions.")


def body(region: Region, form: str) -> str:
    entries = region.entries
    if form == "rendered" and region.rendered:
        return region.rendered.text
    if form == "checklist":
        ordered = sorted(entries, key=lambda item: item.note == "done")
        return "\n".join(f"[{'x' if e.note == 'done' else ' '}] {e.key}. {e.text}" for e in ordered)
    return "\n\n".join(_headed(entry) for entry in entries)


def _headed(entry: Entry) -> str:
    labels = [entry.key] if entry.key else []
    if entry.kind == "result":
        labels.append(f"[{entry.tool} result {entry.handle}]")
    return f"### {' '.join(labels)}\n{entry.text}" if labels else entry.text


def _render(region: Region, section: Section) -> tuple[str, int]:
    heading = (
        f"## {section.region}\n{section.about}\n" if section.about else f"## {section.region}\n"
    )
    tokens = region.rendered_tokens if section.form == "rendered" else region.tokens
    return heading + body(region, section.form), tokens + measure(heading)


def pointer(result: Entry, region: str) -> Entry:
    """What stands in a round for a result that a region owns."""
    text = f"[In region {region} while it has room, and kept as {result.handle}.]"
    return replace(result, text=text, tokens=measure(text) + ENTRY_OVERHEAD, file=None, key=None)


def snapshot(window: ContextWindow, event: SnapshotTaken) -> Prompt:
    """Render the window from scratch."""
    prompt = Prompt(
        event.model, event.sections, tools=event.tools, tools_digest=event.tools_digest, void=None
    )
    prompt.tokens = event.tool_tokens
    blocks: list[Block] = []
    messages: list[Entry] = []
    for section in event.sections:
        region = window[section.region]
        text, tokens = _render(region, section)
        blocks.append(Block(text, section.cache))
        prompt.tokens += tokens
        if section.form == "rendered" and region.rendered:
            messages += region.rendered.messages
            prompt.tokens -= sum(entry.tokens for entry in region.rendered.messages)
    prompt.system = tuple(blocks)
    forget_reasoning(window, bound_only=True)
    messages += window.conversation.entries
    if not messages or messages[0].kind == "assistant":
        messages.insert(0, OPENER)
    if messages[-1].kind == "assistant":
        messages.append(CONTINUE)
    prompt.messages = messages
    prompt.tokens += sum(entry.tokens for entry in messages)
    return prompt


def extend(window: ContextWindow, sections: tuple[Section, ...]) -> None:
    prompt = window.prompt
    for section in sections:
        region = window[section.region]
        text, tokens = _render(region, section)
        if section.form == "rendered" and region.rendered:
            text += "".join(f"\n{e.kind}: {e.text}" for e in region.rendered.messages)
        lead = "[Update: this replaces what this region held before.]\n"
        prompt.append(Entry(0, "user", lead + text, tokens + measure(lead), note="notice"))
    if prompt.messages[-1].kind == "assistant":
        prompt.append(CONTINUE)
    prompt.pending = ()


def forget_reasoning(window: ContextWindow, *, bound_only: bool) -> None:
    talk = window.conversation
    for index, entry in enumerate(talk.entries):
        if entry.reasoning and (entry.reasoning.bound or not bound_only):
            talk.entries[index] = without_reasoning(entry)
            talk.tokens -= entry.reasoning.tokens


def without_reasoning(entry: Entry) -> Entry:
    tokens = entry.reasoning.tokens if entry.reasoning else 0
    return replace(entry, reasoning=None, tokens=entry.tokens - tokens)
