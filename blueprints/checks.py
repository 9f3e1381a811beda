"""Building a blueprint so that all of its mistakes are reported together."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TypeVar

from pydantic import ValidationError

from tickwork.blueprints import references, rules, scripts
from tickwork.blueprints.definition import Definition
from tickwork.blueprints.errors import BlueprintError
from tickwork.blueprints.source import Finding, Key, Source, nearest
from tickwork.blueprints.validation import MAX_PROBLEMS, explain, locate

B = TypeVar("B", bound=Definition)

MAX_STAGES = 500
MAX_REGIONS = 200

# How many characters at the start of a long text are checked against the limits first.
_OPENING = 100_000


def parse(source: Source) -> dict[str, Any]:
    """Parse the TOML. That is slow, so a long text is refused early if its start breaks a limit."""
    if len(source.text) > _OPENING:
        opening = Source(source.text[: source.text.rfind("\n", 0, _OPENING) + 1], source.file)
        data = {}
        with suppress(BlueprintError):  # The cut may fall inside a value.
            data = opening.parse()
        _refuse_excess(data, opening)
    return source.parse()


def checked(model: type[B], data: Any, build: Callable[[Any], B], source: Source) -> B:
    """Build the blueprint, or raise a BlueprintError that lists all of its mistakes."""
    _refuse_excess(data, source)
    try:
        blueprint = build(data)
    except ValidationError as error:
        found = list(islice(explain(model, error), MAX_PROBLEMS + 1))
        rest = _remaining(data, [key for key, _ in found], build, source)
        raise BlueprintError(locate(chain(found, rest), source)) from None
    problems = locate(_mistakes(blueprint, source, []), source)
    if problems:
        raise BlueprintError(problems)
    return blueprint


def warnings(blueprint: Definition) -> Iterator[Finding]:
    yield from ((key, message) for key, message, fatal in rules.breaches(blueprint) if not fatal)
    if blueprint.folder:
        yield from scripts.stray_rhai(blueprint.folder)


def _refuse_excess(data: Any, source: Source) -> None:
    """Refuse too many stages or regions, before any time is spent on validating them."""

    def table(owner: Any, key: str) -> Any:
        return owner.get(key) if isinstance(owner, dict) else getattr(owner, key, None)

    def entries(owner: Any, key: str) -> dict[str, Any]:
        found = table(owner, key)
        return found if isinstance(found, dict) else {}

    stages = entries(data, "stages")
    if len(stages) > MAX_STAGES:
        raise BlueprintError([source.problem(("stages",), f"too many; the limit is {MAX_STAGES}")])
    layouts = (entries(table(owner, "context"), "regions") for owner in (data, *stages.values()))
    if len(set(chain.from_iterable(layouts))) > MAX_REGIONS:
        message = f"too many, counting those of stages; the limit is {MAX_REGIONS}"
        raise BlueprintError([source.problem(("context", "regions"), message)])


def _mistakes(blueprint: Definition, source: Source, failed: list[Key]) -> Iterator[Finding]:
    """Yield the mistakes that involve several keys.

    The `failed` keys were invalid and have been removed. A mistake that may be due only to their
    removal is left out.
    """
    yield from references.unknown_stages(blueprint)
    if not any(nearest(str(key[-1]), ("context", "regions")) for key in failed):
        yield from references.unknown_regions(blueprint)
    if not source.detached:
        yield from scripts.unusable(blueprint, source)
    damaged = {key[:-1] for key in failed}
    for key, message, fatal in rules.breaches(blueprint):
        if fatal and key[:-1] not in damaged and key[:-2] not in damaged - {()}:
            yield key, message


def _remaining(
    data: Any, failed: list[Key], build: Callable[[Any], Definition], source: Source
) -> Iterator[Finding]:
    """Yield the mistakes that remain once the failed keys are removed from the blueprint."""
    if not isinstance(data, dict) or not all(failed):
        return
    for key in failed:
        data = _without(data, key)
    agent = data.get("agent")
    data["agent"] = {"name": "unnamed", **(agent if isinstance(agent, dict) else {})}
    try:
        blueprint = build(data)
    except ValidationError:
        return
    yield from _mistakes(blueprint, source, failed)


def _without(table: dict[Any, Any], key: Key, parent: str | int = "") -> dict[Any, Any]:
    """Return a copy of the table without the key.

    A stage or a region is emptied instead of removed, so that the keys that name it stay valid.
    """
    copy = dict(table)
    (name, *rest) = key
    inner = copy.pop(name, None)
    if isinstance(inner, dict) and rest and (rest[0] in inner or name == "agent"):
        copy[name] = _without(inner, tuple(rest), name)
    elif parent in ("stages", "regions"):
        copy[name] = {}
    return copy
