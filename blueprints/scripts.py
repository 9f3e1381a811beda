"""The code that a blueprint names. Nothing here runs it."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from tickwork.blueprints.definition import Definition, declared
from tickwork.blueprints.policy import Sandbox
from tickwork.blueprints.references import names_in
from tickwork.blueprints.source import Finding, Key, Source
from tickwork.blueprints.stages import Hooks
from tickwork.blueprints.validation import NO_RHAI


def python_files(blueprint: Definition) -> Iterator[tuple[Key, str, str | None]]:
    """Yield each key that names a Python file, with the file and the function it must define."""
    return (found for found in _named_code(blueprint) if not _is_registered(*found[1:]))


def registered_functions(blueprint: Definition) -> Iterator[Finding]:
    """Yield each key that names a function which the host must register, with that name."""
    return (
        (key, name) for key, name, point in _named_code(blueprint) if _is_registered(name, point)
    )


def split_function(function: str) -> tuple[str, str]:
    """Split "steps.py:score" into its file and name. A registered function's name is both."""
    file, _, name = function.rpartition(":")
    return (file, name) if file else (function, function)


def _is_registered(name: str, function: str | None) -> bool:
    return name.isidentifier() and function not in (None, "render")


def _named_code(blueprint: Definition) -> Iterator[tuple[Key, str, str | None]]:
    def defining(function: str | None, *found: Finding) -> list[tuple[Key, str, str | None]]:
        return [(key, file, function) for key, file in found]

    agent = blueprint.agent
    yield from defining(None, *names_in(agent, ("agent",), "tools"))
    yield from defining("validate", *names_in(agent.output, ("agent", "output"), "validator"))
    for key, _, region in declared(blueprint):
        yield from defining("render", *names_in(region, key, "script"))
    for name, stage in blueprint.stages.items():
        at = ("stages", name)
        yield from defining("validate", *names_in(stage.output, (*at, "output"), "validator"))
        yield from defining("check", *names_in(stage.acceptance, (*at, "acceptance"), "script"))
        yield from defining("items", *names_in(stage.items_from, (*at, "items_from"), "script"))
        if stage.function:
            yield (*at, "function"), *split_function(stage.function)
        for point in Hooks.model_fields:
            yield from defining(point, *names_in(stage.hooks, (*at, "hooks"), point))


def code(blueprint: Definition) -> Iterator[Finding]:
    """Yield each key that makes the blueprint run code, with a description of that code."""
    for key, file, _ in python_files(blueprint):
        yield key, f"Python file {file}"
    for name, stage in blueprint.stages.items():
        for key, command in names_in(stage.acceptance, ("stages", name, "acceptance"), "command"):
            yield key, f"acceptance command: {command}"
    for name, server in blueprint.mcp_servers.items():
        target = shlex.join([server.command, *server.args]) if server.command else server.url
        yield ("mcp_servers", name), f"MCP server {name}: {target}"
    sandboxes: dict[Key, Sandbox | None] = {("sandbox",): blueprint.sandbox}
    sandboxes |= {
        ("stages", name, "sandbox"): stage.sandbox for name, stage in blueprint.stages.items()
    }
    # An image or a mount counts as code, since it decides which program a command like `ls` runs.
    for at, sandbox in sandboxes.items():
        if sandbox and sandbox.kind != "none":
            if sandbox.image:
                yield (*at, "image"), f"sandbox image: {sandbox.image}"
            for mount in sandbox.mounts:
                yield (*at, "mounts"), f"sandbox mount: {mount}"


def unusable(blueprint: Definition, source: Source) -> Iterator[Finding]:
    """Yield each Python file that is missing, does not compile or lacks its function."""
    for key, file, function in python_files(blueprint):
        reason = _fault(file, function, source)
        if reason:
            yield key, reason


def _fault(file: str, function: str | None, source: Source) -> str | None:
    if file.lower().endswith(".rhai"):
        return NO_RHAI
    if file == function:
        return (
            'write it as "FILE.py:FUNCTION", or as the name of a function that the host registers'
        )
    if not file.endswith(".py"):
        return f"{file!r} is not a Python file; its name must end in .py"
    if source.folder is None and not (source.bases and Path(file).is_absolute()):
        return f"there is no folder to find {file!r} in; use Blueprint.load, or from_toml(folder=)"
    try:
        path = Path(source.folder or "", file).resolve()
        if not any(map(path.is_relative_to, source.folders)):
            return f"{file!r} is outside the blueprint's folder; move it inside"
        if not path.is_file():
            return f"there is no file {file!r} in the blueprint's folder"
        text = path.read_bytes()
        names = compile(text, file, "exec", dont_inherit=True).co_names
    except SyntaxError as error:
        return f"{file}:{error.lineno or 1}: {error.msg}"
    except (OSError, ValueError, RuntimeError) as error:
        return f"{file!r} cannot be read: {error}"
    if function and function not in names and b"import *" not in text:
        return f"{file!r} must define {function}(ctx)"
    return None


def stray_rhai(folder: Path) -> Iterator[Finding]:
    for path in sorted([*folder.glob("*.rhai"), *folder.glob("tools/*.rhai")]):
        yield (), f"{path.relative_to(folder).as_posix()} is not used: {NO_RHAI}"
