"""Telling the model of changed regions by appending to its prompt, without repeating text."""

from collections.abc import Iterator
from itertools import takewhile

from tickwork.blueprints.regions import INSTRUCTIONS
from tickwork.components.agent import Agent
from tickwork.components.entries import measure
from tickwork.components.events import Section

BATCH_HINT = "When tool calls do not depend on each other, make them together in one reply."
SHELL_HINT = "The shell tool runs its command with {shell}."
FIRST = "[Update: this region now holds the following.]\n"
OWN_REPLY = "[Update: region {region} now holds your last reply, and nothing else.]"
SAME_HINTS = "The earlier advice on tools still holds."
SAME_INSTRUCTIONS = 'Its instructions are the ones above that begin "{opening}...".'
OPENING = 60  # A reference to earlier instructions quotes this many characters of them.
# Instructions that were given more than this many tokens ago are repeated in full.
NEAR = 20_000


def update(agent: Agent, name: str) -> Section:
    """Return how the model is told of a region's changes."""
    stage = agent.stage
    window = agent.window
    region = window[name]
    form = stage.layout[name].rules.form
    if region.shared:
        return Section(name, form, stage.about[name])
    news = region.latest(window.prompt.pending[name])
    said = ""
    if name == INSTRUCTIONS:
        unsent = takewhile(lambda one: one.id >= window.prompt.sent, window.prompt.messages[::-1])
        said = _instructions(agent) if any(one.note == "stage" for one in unsent) else ""
    elif form == "plain" and len(news) == len(region.entries) == 1 and not news[0].key:
        replies = (one.text for one in reversed(window.prompt.messages) if one.kind == "assistant")
        if next(replies, "").strip() == region.text.strip():
            said = OWN_REPLY.format(region=name)
    first = form != "rendered" and len(news) == region.added
    return Section(name, form, stage.about[name], lead=said or FIRST * first, lead_only=bool(said))


def _instructions(agent: Agent) -> str:
    """Return a shorter way to give the stage's instructions, if the prompt has some of them."""
    whole = agent.window[INSTRUCTIONS].text
    hints = {BATCH_HINT, SHELL_HINT.format(shell=agent.plan.facts.shell)}
    parts = whole.split("\n\n")
    earlier = list(_earlier_instructions(agent))
    own = [part for part in parts if part not in hints]
    given = {hint for hint in hints if any(hint in text for text, _, _ in earlier)}
    said = parts
    if given and given.issubset(parts):
        said = [*(part for part in parts if part not in given), SAME_HINTS]
    if any(
        same_stage and distance <= NEAR and all(part in text for part in own)
        for text, same_stage, distance in earlier
    ):
        reference = SAME_INSTRUCTIONS.format(opening=" ".join(own)[:OPENING].rpartition(" ")[0])
        if measure("\n\n".join(own)) > 2 * measure(reference):
            said = [reference, *(part for part in said if part not in own)]
    return "" if said is parts else "\n\n".join(said)


def _earlier_instructions(agent: Agent) -> Iterator[tuple[str, bool, int]]:
    """Yield each text that began a stage, whether that is this stage, and the tokens since."""
    prompt = agent.window.prompt
    stage = agent.stage
    distance = 0
    for entry in reversed(prompt.messages):
        if entry.note == "stage":
            yield entry.text, entry.text.startswith(f"Stage {stage.name} begins"), distance
        distance += entry.tokens
    for section, block in zip(prompt.sections, prompt.system, strict=True):
        if section.region == INSTRUCTIONS:
            yield block.text, section.about == stage.about[INSTRUCTIONS], distance
