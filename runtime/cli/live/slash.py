"""The commands that a person can type in place of a message."""

import re

import msgspec

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.source import unknown
from tickwork.components.agent import RunState
from tickwork.components.entries import measure
from tickwork.components.models import ModelInfo
from tickwork.components.plan import Facts
from tickwork.runtime.cli import formatting
from tickwork.runtime.cli.terminal import Styled, line, styled
from tickwork.runtime.core.launching import Options, prepare
from tickwork.runtime.errors import ConfigError, UsageError
from tickwork.runtime.run import Run, command_of, document_of, state_of
from tickwork.runtime.world import World, engine_of
from tickwork.systems.policy.spending import no_price

COMMANDS = {
    "/help": "List these commands and the keys.",
    "/cost": "Show what the run has spent.",
    "/context": "Show what fills the context window.",
    "/compact": "Summarise all but the latest exchange.",
    "/model": "Show the model or, with PROVIDER/NAME, change it.",
    "/new": "Begin a new run. This one can still be resumed.",
}
KEYS = {
    "@path": "Attach a file. Tab completes its path.",
    "Alt-Enter": "Start a new line.",
    "Esc": "Stop the reply.",
    "Ctrl-D": "Leave. `tickwork resume` comes back.",
}
# A path such as /etc/hosts is no command.
_COMMAND = re.compile(r"(/[\w?-]*)(?:\s+(.*))?", re.DOTALL)


class NewRun(Exception):
    """The person has left this run for a new one."""


def parse(text: str) -> tuple[str, str] | None:
    """Return the command that a line holds and its argument, or None if the line is a message."""
    found = _COMMAND.fullmatch(text.rstrip())
    if not found:
        return None
    name = found[1].lower()
    if name not in COMMANDS:
        problem = unknown("command", line(name, 40), COMMANDS)
        raise UsageError(f"{problem}\nTo send that as text, put a space before it.")
    if found[2] and name != "/model":
        raise UsageError(f"{name} takes nothing after it")
    if len((found[2] or "").split()) > 1:
        raise UsageError("/model takes one PROVIDER/NAME, with no spaces")
    return name, found[2] or ""


def as_text(text: str) -> str:
    """Return a line that is no command, without the space that kept it from being one."""
    return text[1:] if text.startswith(" /") else text


async def obey(name: str, argument: str, world: World, run: Run) -> list[Styled]:
    """Carry out a command for a run, and return what to show."""
    state = await state_of(run)
    match name:
        case "/cost":
            return _cost(state)
        case "/context":
            return await _context(run, state)
        case "/compact":
            await command_of(run, "compact")
            is_idle = state.root.cursor.step == "listening"
            return [] if is_idle else [styled("It will compact before its next model call.")]
        case "/model" if argument:
            model = await world.describe(argument)
            if not model.prices and "max_cost_usd" in state.root.budgets[0].limits:
                raise ConfigError(no_price(model.id))
            await command_of(run, "model", argument)
            return [styled(f"The model is now {line(argument)}.")]
        case "/model":
            return _model(state.launch.model or (await _stage_model(run, state)).id)
        case "/new":
            if state.status == "running":
                await run.interrupt()
            raise NewRun
    return _help()


async def obey_before_start(
    name: str, argument: str, world: World, blueprint: Blueprint, options: Options
) -> list[Styled]:
    """Carry out a command while there is no run yet, only the options that it will have."""
    match name:
        case "/help":
            return _help()
        case "/model":
            if argument:
                await world.describe(argument)
                options["model"] = argument
            _, programs = await prepare(engine_of(world), blueprint, options)
            return _model(programs[0].plan.facts.models[blueprint.entry][0].id)
    return [styled("Nothing has begun yet. Type the task.")]


def _help() -> list[Styled]:
    return [styled(f"  {name:11}{about}") for name, about in (COMMANDS | KEYS).items()]


def _model(model: str) -> list[Styled]:
    return [styled(f"The model is {line(model)}.")]


async def _stage_model(run: Run, state: RunState) -> ModelInfo:
    """Return the first model of the root agent's stage, as the run was last prepared."""
    document = await document_of(run, state.prepared[state.root.origin.blueprint])
    return msgspec.json.decode(document, type=Facts).models[state.root.cursor.stage][0]


def _cost(state: RunState) -> list[Styled]:
    lines = [styled(formatting.spending(state.usage))]
    limits = state.root.budgets[0].limits
    if "max_cost_usd" in limits:
        lines.append(styled(f"The limit is {formatting.dollars(limits['max_cost_usd'])}."))
    if "max_tokens" in limits:
        lines.append(styled(f"The limit is {limits['max_tokens']:,.0f} tokens."))
    return lines


async def _context(run: Run, state: RunState) -> list[Styled]:
    """List what the window holds now, which may be less than the latest request did."""
    latest = await run.context()
    window = state.root.window
    factor = window.factor(latest.model)
    sizes = {
        name: round(region.tokens * factor)
        for name, region in window.regions.items()
        if region.tokens and name not in window.hidden
    }
    if latest.tools:
        texts = sum(measure(block.text) for block in latest.system)
        texts += sum(entry.tokens for entry in latest.messages)
        sizes["tool definitions"] = max(latest.tokens - round(texts * factor), 0)
    total = sum(sizes.values())
    size = latest.window or (await _stage_model(run, state)).context_window
    lines = [styled(f"The window holds about {total:,} tokens of {size:,} ({total / size:.0%}).")]
    if not latest.step:
        lines.append(styled("The tool definitions are counted from the first model call on."))
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        lines.append(styled(f"  {sizes[name]:>9,}  {line(name)}"))
    return lines
