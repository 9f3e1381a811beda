"""The tools and functions that a host has given a world, by name."""

from collections.abc import Iterable

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.callables import Function, name_of, name_problem
from tickwork.blueprints.errors import BlueprintError
from tickwork.blueprints.scripts import registered_functions
from tickwork.runtime.errors import UsageError


def register(known: dict[str, Function], functions: Iterable[Function]) -> list[Function]:
    """Add the functions to `known`, and return those that are new.

    A run stores only a function's name, so two functions cannot share one.
    """
    new = []
    for function in functions:
        problem = name_problem(function)
        if problem:
            raise UsageError(f"{problem}.")
        name = name_of(function)
        if name not in known:
            known[name] = function
            new.append(function)
        elif known[name] != function:
            raise UsageError(
                f"this world has another function named {name}. Rename one of them, or define it "
                "once and pass what differs between runs as deps."
            )
    return new


def check_functions(blueprint: Blueprint, known: dict[str, Function]) -> None:
    """Refuse a blueprint that names a function which the host has not registered."""
    problems = []
    for key, name in registered_functions(blueprint):
        if name not in known:
            example = f"steps.py:{name}" if key[-1] == "function" else "steps.py"
            advice = f'Pass it in World(functions=[...]), or name a file, as in "{example}"'
            message = f"this world has no function named {name!r}. {advice}"
            problems.append(blueprint.problem(key, message))
    if problems:
        raise BlueprintError(problems)
