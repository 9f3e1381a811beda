"""The tools and functions that a host has given a world, by name."""

from collections.abc import Iterable

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.callables import Function, name_of, name_problem
from tickwork.blueprints.errors import BlueprintError
from tickwork.blueprints.scripts import registered_functions
from tickwork.runtime.errors import UsageError


def register(known: dict[str, Function], functions: Iterable[Function]) -> list[Function]:
    """Add them, and give those that are new. Runs are stored with names, so each has one owner."""
    new = []
    for function in functions:
        problem = name_problem(function)
        if problem:
            raise UsageError(f"{problem}.")
        name = name_of(function)
        if name not in known:
            new.append(known.setdefault(name, function))
        elif known[name] != function:
            raise UsageError(
                f"this world has another function named {name}. Rename one of them, or define it "
                "once and pass what differs between runs as deps."
            )
    return new


def check_functions(blueprint: Blueprint, known: dict[str, Function]) -> None:
    advice = 'Pass it in World(functions=[...]), or name a file, as in "steps.py{}"'
    problems = [
        blueprint.problem(
            key,
            f"this world has no function named {name!r}. "
            + advice.format(f":{name}" if key[-1] == "function" else ""),
        )
        for key, name in registered_functions(blueprint)
        if name not in known
    ]
    if problems:
        raise BlueprintError(problems)
