"""Regions as the text of a prompt. The fold uses this, so a stored run renders as it did live.

That holds for the runs of earlier releases too. So new wording here must depend on a field that
older events lack, as `Entry.source` and `SnapshotTaken.task_region` do.
"""

import json
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from tickwork.blueprints.regions import INSTRUCTIONS
from tickwork.components.context_window import ContextWindow, Prompt, Region
from tickwork.components.entries import LABEL_LENGTH, Entry, measure
from tickwork.components.events import Section, SnapshotTaken, ToolsAdded
from tickwork.components.inference import Block
from tickwork.components.text import ENTRY_OVERHEAD


def notice(text: str) -> Entry:
    """Return a user turn that stands in the prompt and in no region."""
    return Entry(0, "user", text, measure(text), note="notice")


OPENER = notice("Begin.")
REPLACES = "[Update: this replaces what this region held before.]\n"
ADDS = "[Update: this is new in this region, and replaces any entry with the same key.]\n"
SHARED_UPDATE = "[Update: changes to this region. An entry replaces any with the same key.]\n"
UPDATE_TOKENS = measure(ADDS)
MAX_NAMED = 20  # An update names at most this many deleted keys, and as many changed ones.
TOOLS_ADDED = notice("[More tools are defined from here on.]")
GO_ON = notice("Go on.")

# Agents of one blueprint render the same instructions, and need only one copy of them.
_shared = lru_cache(maxsize=128)(Block)
MAX_SHARED = 32_768  # A block with more characters than this is not shared.


def body(entries: Sequence[Entry], form: str = "plain") -> str:
    if form == "checklist":
        ordered = sorted(entries, key=lambda item: item.note == "done")
        return "\n".join(f"[{'x' if e.note == 'done' else ' '}] {e.key}. {e.text}" for e in ordered)
    return "\n\n".join(_headed(entry) for entry in entries)


def _headed(entry: Entry) -> str:
    labels = [entry.key] if entry.key else []
    if entry.source:
        labels = [f"{entry.source} ({'failed, ' * entry.is_error}{entry.handle})"]
    elif entry.kind == "result":
        labels.append(f"[{entry.tool} {'error' if entry.is_error else 'result'} {entry.handle}]")
    return f"### {' '.join(labels)}\n{entry.text}" if labels else entry.text


def heading(name: str, about: str) -> str:
    return f"## {name}\n{about}\n" if about else f"## {name}\n"


def _render(region: Region, section: Section, entries: Sequence[Entry]) -> tuple[str, int]:
    """Return a block's text, and its tokens together with those of any messages that go with it."""
    top = heading(section.region, section.about)
    if section.form == "rendered" and region.rendered:
        return top + region.rendered.text, measure(top) + region.rendered_tokens
    return top + body(entries, section.form), measure(top) + sum(e.tokens for e in entries)


def quoted_entries(entries: Sequence[Entry], form: str) -> str:
    """Mark each line of shared text, so that none can pass for the runtime's or the user's."""
    return "\n".join(f"> {line}" for line in body(entries, form).splitlines())


def shared_notes(region: Region, *, recall: bool = True) -> str:
    """Return the lines that follow a shared region's entries, on those that are not among them."""
    lines = []
    outdated = region.shared.outdated if region.shared else {}
    for fate, label in (("deleted", "Deleted"), ("changed", "Changed, and not shown again")):
        keys = [key for key in outdated if outdated[key] == fate]
        named = ", ".join(
            json.dumps(key[:LABEL_LENGTH], ensure_ascii=False) for key in keys[:MAX_NAMED]
        )
        if len(keys) > MAX_NAMED:
            named += f" and {len(keys) - MAX_NAMED} more, so rely on no earlier entry unchecked"
        if keys:
            lines.append(f"[{label}: {named}.]")
    rest = region.count - len(region.entries)
    if rest > 0:
        lines.append(
            f"[Other entries, which are not shown: {rest}.{' recall finds them.' * recall}]"
        )
    return "\n".join(lines)


def _shared_message(
    region: Region, section: Section, entries: Sequence[Entry], lead: str, tools: Sequence[str]
) -> Entry:
    top = lead + heading(section.region, section.about)
    notes = shared_notes(region, recall="recall" in tools)
    text = top + "\n".join(filter(None, (quoted_entries(entries, section.form), notes)))
    tokens = measure(top + notes) + sum(entry.tokens for entry in entries)
    return Entry(0, "user", text, tokens, note="notice")


def _files_of(region: str, entries: Sequence[Entry]) -> list[Entry]:
    """A system prompt can hold only text, so a user turn carries the files of its regions."""
    text = "[These files belong to {} in region {}.]"
    return [notice(text.format(e.handle, region)).with_files(e.files) for e in entries if e.files]


def pointer(result: Entry, region: str) -> Entry:
    """Return what stands in a round for a result that a region owns."""
    result = result.with_files(()) if result.files else result
    if not result.source:
        text = f"[In region {region} while it has room, and kept as {result.handle}.]"
        tokens = measure(text) + ENTRY_OVERHEAD
        return replace(result, text=text, tokens=tokens, file=None, key=None, note=None)
    text = f"[This result is shown above, as {result.handle} in region {region}.]"
    # The count allows for whichever text a snapshot later gives the pointer.
    tokens = measure(text) + 3 * ENTRY_OVERHEAD
    return replace(result, text=text, tokens=tokens, file=None, key=region, note="routed")


def moved_on(reply: Entry) -> Entry:
    """Return what follows the task once the reply to it has left, lest the task look open."""
    answer = f' Your answer to it began: "{reply.text}"' if reply.text else ""
    return notice(f"[The user has since moved on from that request. Do not redo it.{answer}]")


def gone(handle: str, recall: bool) -> str:
    """Return the end of a sentence that tells the model that an entry was evicted."""
    return "has left your context." + (f' recall(handle="{handle}") has it.' if recall else "")


def _conversation(window: ContextWindow, recall: bool) -> list[Entry]:
    """Return the conversation, with each pointer saying whether its region still has the result."""
    talk = window.conversation.entries.copy()
    held = dict[str, set[int]]()
    for index, entry in enumerate(talk):
        name = entry.key
        if entry.note == "routed" and name:
            if name not in held:
                held[name] = {one.id for one in window[name].entries}
            if name in window.hidden:
                talk[index] = replace(entry, text="[This result is hidden in this stage.]")
            elif entry.id not in held[name]:
                talk[index] = replace(entry, text=f"[This result {gone(entry.handle, recall)}]")
    return talk


def _offer_in_latest_stage(talk: list[Entry], tools: list[str]) -> None:
    """Keep the current stage's announcement from taking away the tools that were found since."""
    stages = [index for index, entry in enumerate(talk) if entry.note == "stage"]
    if stages and talk[stages[-1]].tools:
        entry = talk[stages[-1]]
        talk[stages[-1]] = replace(entry, tools=tuple(dict.fromkeys([*entry.tools, *tools])))


def snapshot(window: ContextWindow, event: SnapshotTaken) -> Prompt:
    """Render the window from scratch."""
    prompt = Prompt(
        event.model, event.sections, tools=event.tools, tools_digest=event.tools_digest, void=None
    )
    prompt.tokens = event.tool_tokens
    prompt.ahead = prompt.withheld = event.ahead
    blocks: list[Block] = []
    messages: list[Entry] = []
    home = window[event.task_region].entries if event.task_region else []
    task = [replace(entry, kind="user", key=None) for entry in home if entry.note == "task"]
    for section in event.sections:
        region = window[section.region]
        shown = [e for e in home if e.note != "task"] if region.entries is home else region.entries
        text, tokens = _render(region, section, shown)
        blocks.append((_shared if len(text) <= MAX_SHARED else Block)(text, section.cache))
        prompt.tokens += tokens
        if section.form == "rendered" and region.rendered:
            messages += region.rendered.messages
            prompt.tokens -= sum(entry.tokens for entry in region.rendered.messages)
        elif window.has_files:
            messages += _files_of(section.region, shown)
            prompt.tokens -= sum(entry.file_tokens for entry in shown)
    prompt.system = tuple(blocks)
    for region in window.regions.values():
        if region.shared:
            region.shared.keep_only(region.entries)
    for section in event.shared:
        region = window[section.region]
        messages.append(_shared_message(region, section, region.entries, "", event.tools))
    forget_reasoning(window, bound_only=True)
    if task and event.marks_task and window.task_reply:
        task.append(moved_on(window.task_reply))
    talk = task + _conversation(window, "recall" in event.tools)
    _offer_in_latest_stage(talk, [name for name in event.tools if name not in event.ahead])
    if messages and messages[0].kind == "assistant":
        messages.insert(0, OPENER)
    if (not talk or talk[0].kind == "assistant") and (not messages or messages[-1].kind != "user"):
        messages.append(OPENER)
    prompt.messages = messages + talk
    prompt.tokens += sum(entry.tokens for entry in prompt.messages)
    return prompt


def extend(window: ContextWindow, sections: tuple[Section, ...]) -> None:
    """Tell the model of changes that it did not make. Only a render is sent again whole."""
    prompt = window.prompt
    # A question or a message that no request has carried yet stays last.
    at = len(prompt.messages)
    unsent = max(prompt.sent, 1)
    while at and prompt.messages[at - 1].kind == "user" and prompt.messages[at - 1].id >= unsent:
        at -= 1
    stages = (n for n in range(at, len(prompt.messages)) if prompt.messages[n].note == "stage")
    rules = next((section for section in sections if section.region == INSTRUCTIONS), None)
    index = max(stages, default=None)
    if index and rules:
        sections = tuple(section for section in sections if section is not rules)
        old = prompt.messages[index]  # The announcement of a stage carries its instructions.
        text = rules.lead if rules.lead_only else window[INSTRUCTIONS].text
        new = prompt.messages[index] = old.reworded(f"{old.text}\n\n{text}")
        prompt.tokens += new.tokens - old.tokens
    for position, section in enumerate(sections, at):
        update = _update(window, section)
        prompt.messages.insert(position, update)
        prompt.tokens += update.tokens
    prompt.pending = {}


def add_tools(prompt: Prompt, event: ToolsAdded) -> None:
    """Offer tools in a stage's announcement that has not been sent, or else in a new message."""
    names = tuple(spec.name for spec in event.tools)
    prompt.added += tuple(spec for spec in event.tools if spec.name not in prompt.withheld)
    prompt.withheld = tuple(name for name in prompt.withheld if name not in names)
    prompt.tokens += event.tokens
    last = prompt.messages[-1]
    if last.note == "stage" and last.id >= prompt.sent:
        prompt.messages[-1] = replace(last, defines=last.defines + names)
    else:
        prompt.append(replace(TOOLS_ADDED, defines=names))


def set_effort(prompt: Prompt, effort: str) -> None:
    """Put an effort on the prompt's first message, or else on one that has not been sent."""
    prompt.effort = effort
    messages = prompt.messages
    if not prompt.sent:
        messages[0] = replace(messages[0], effort=effort)
        return
    if messages[-1].kind != "user" or messages[-1].id < prompt.sent:
        prompt.append(GO_ON)
    messages[-1] = replace(messages[-1], effort=effort)


def _update(window: ContextWindow, section: Section) -> Entry:
    if section.lead_only:
        return notice(section.lead)
    region = window[section.region]
    news = region.latest(window.prompt.pending[section.region])
    if region.shared:
        update = _shared_message(region, section, news, SHARED_UPDATE, window.prompt.tools)
        region.shared.outdated = {}
        return update
    text, tokens = _render(region, section, news)
    if section.form == "rendered" and region.rendered:
        text += "".join(f"\n{e.kind}: {e.text}" for e in region.rendered.messages)
    whole = section.form == "rendered" or len(news) == len(region.entries)
    lead = section.lead or (REPLACES if whole else ADDS)
    files = () if section.form == "rendered" else tuple(f for entry in news for f in entry.files)
    return Entry(0, "user", lead + text, tokens + UPDATE_TOKENS, note="notice", files=files)


def forget_reasoning(window: ContextWindow, *, bound_only: bool) -> None:
    talk = window.conversation
    for index, entry in enumerate(talk.entries):
        if entry.reasoning and (entry.reasoning.bound or not bound_only):
            talk.entries[index] = without_reasoning(entry)
            talk.tokens -= entry.reasoning.tokens


def without_reasoning(entry: Entry) -> Entry:
    tokens = entry.reasoning.tokens if entry.reasoning else 0
    return replace(entry, reasoning=None, tokens=entry.tokens - tokens)
