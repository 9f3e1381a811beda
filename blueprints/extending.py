"""Putting a blueprint's tables together from the files that it extends and its prompt files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tickwork.blueprints import checks
from tickwork.blueprints.errors import BlueprintError
from tickwork.blueprints.library import catalog, resolve
from tickwork.blueprints.source import MAX_BYTES, Key, Source, unknown

EXTENDS = "extends"
# The keys of these tables are names that the author chose.
_NAMED = ("stages", "regions", "transitions", "mcp_servers", "overrides")
# Each of these tables is one value, whose parts would mean nothing beside those of another.
_WHOLE = ("system_prompt", "seed", "items_from", "schema", "when")
_IDENTITIES: dict[str | int, tuple[str, ...]] = {
    "mcp_servers": ("url", "command"),
    "regions": ("kind",),
}
# These keys name Python files. A star stands for any key or index.
_CODE = (
    "agent.tools.*",
    "agent.output.validator",
    "context.regions.*.script",
    "stages.*.context.regions.*.script",
    "stages.*.output.validator",
    "stages.*.acceptance.script",
    "stages.*.items_from.script",
    "stages.*.function",
    "stages.*.hooks.*",
)


def read_tables(source: Source) -> dict[str, Any]:
    """Return tables that need no other TOML or prompt file, and note the bases in `source`."""
    layers = [checks.parse(source)]
    last = source
    while EXTENDS in layers[-1]:
        last = _base_of(last, layers[-1].pop(EXTENDS), [source, *source.bases])
        source.bases.append(last)
        layers.append(checks.parse(last))
    for key, _, _ in _found(layers[0], f"agent.{EXTENDS}"):
        raise _error(source, key, "move it to the top of the file, above [agent]")
    tables = layers.pop()
    while layers:
        tables = _merged(tables, layers.pop(), ())
    _read_prompts(tables, source)
    if source.bases:
        _anchor_paths(tables, source)
    return tables


def _error(source: Source, key: Key, message: str) -> BlueprintError:
    return BlueprintError([source.problem(key, message)])


def _base_of(source: Source, written: object, chain: list[Source]) -> Source:
    """Read the file that `source` extends. `chain` has the files that were read before it."""
    at = (EXTENDS,)
    if not isinstance(written, str) or not written.strip() or not written.isprintable():
        raise _error(source, at, 'expected one file or bundled name, like "base.toml" or "coder"')
    if not ("/" in written or "." in written):
        bundled = catalog()
        if written not in bundled:
            advice = f'For a folder, write "./{written}"'
            raise _error(source, at, f"{unknown('bundled blueprint', written, bundled)} ({advice})")
        return Source.read(bundled[written])
    if source.folder is None:
        raise _error(source, at, _no_folder(written))
    try:
        path = resolve(Path(source.file).parent / os.path.expanduser(written))
    except BlueprintError as error:
        raise _error(source, at, str(error)) from None
    if path.suffix not in (".toml", ".leviath"):
        raise _error(source, at, f"{written!r} is not a blueprint; its name must end in .toml")
    files = [one.file for one in chain]
    if os.path.realpath(path) in map(os.path.realpath, files):
        circle = " -> ".join([*files, str(path)])
        raise _error(source, at, f"these files extend each other in a circle: {circle}")
    return Source.read(path)


def _no_folder(file: str) -> str:
    return f"there is no folder to find {file!r} in; use Blueprint.load, or from_toml(folder=)"


def _merged(base: Any, own: Any, key: Key) -> Any:
    """Lay one value over another. Tables merge key by key, and anything else is replaced."""
    if not isinstance(own, dict):
        return own
    is_setting = len(key) > 1 and key[-2] not in _NAMED
    setting = key[-1] if is_setting else ""
    if setting == "model":
        base = _inherited_model(base, own)
    ends_run = setting == "transitions" and not own
    if not isinstance(base, dict) or setting in _WHOLE or ends_run or _is_another(base, own, key):
        return own
    return base | {name: _merged(base.get(name), own[name], (*key, name)) for name in own}


def _is_another(base: dict[str, Any], own: dict[str, Any], key: Key) -> bool:
    """Whether a server or a region has become another, for which the base's keys were not meant."""
    names = _IDENTITIES.get(key[-2], ()) if len(key) > 1 else ()
    return any(name in own and own[name] != base.get(name) for name in names)


def _inherited_model(base: Any, own: dict[str, Any]) -> Any:
    """Return a base's `model` as a table, without the models that `own` names in another way."""
    if isinstance(base, str | list):
        base = {"models": base}
    if not isinstance(base, dict):
        return base
    replaced = []
    if "models" in own or "/" in str(own.get("model")):
        replaced += ["provider", "model"]
    if "model" in own:
        replaced.append("models")
    return {name: value for name, value in base.items() if name not in replaced}


def _found(tables: Any, pattern: str, key: Key = ()) -> Iterator[tuple[Key, Any, Any]]:
    """Yield each key that fits a pattern, with the table or list that holds it, and its value."""
    if not isinstance(tables, dict | list):
        return
    first, _, rest = pattern.partition(".")
    for name, value in list(tables.items() if isinstance(tables, dict) else enumerate(tables)):
        if first not in ("*", name):
            continue
        if rest:
            yield from _found(value, rest, (*key, name))
        else:
            yield (*key, name), tables, value


def _read_prompts(tables: dict[str, Any], source: Source) -> None:
    """Put each prompt file's text in the place of its name."""
    size = sum(len(one.text.encode()) for one in (source, *source.bases))
    for key, stage, prompt in _found(tables, "stages.*.system_prompt"):
        if isinstance(prompt, dict) and size <= MAX_BYTES:
            text = _prompt_text(source.writer_of(key), key, prompt)
            stage["system_prompt"] = text
            size += len(text.encode())
    if size > MAX_BYTES:
        raise _error(source, (), "with the files that it names, it is over the limit of 1 MiB")


def _prompt_text(source: Source, key: Key, prompt: dict[str, Any]) -> str:
    file = prompt.get("file")
    if len(prompt) != 1 or not isinstance(file, str) or not file.isprintable():
        raise _error(source, key, 'expected text in quotes, or { file = "prompt.md" }')
    if source.folder is None:
        raise _error(source, key, _no_folder(file))
    # Someone else's blueprint must not be able to send any file of the user's to a model.
    path = Path(os.path.realpath(source.folder / file))
    if not path.is_relative_to(source.folder):
        raise _error(source, key, f"{file!r} is outside the blueprint's folder; move it inside")
    if not os.path.isfile(path):
        raise _error(source, key, f"there is no file {file!r} in the blueprint's folder")
    text = Source.read(Path(source.file).parent / file).text
    if not text.strip():
        raise _error(source, key, f'{file!r} is empty. For no prompt, write system_prompt = ""')
    return text


def _anchor_paths(tables: dict[str, Any], source: Source) -> None:
    """Make the paths absolute that were written in a file of another folder."""

    def other_folder(key: Key) -> Path | None:
        folder = source.writer_of(key).folder
        return None if folder == source.folder else folder

    for pattern in (*_CODE, "skills.folders.*"):
        for key, holder, path in _found(tables, pattern):
            # A name without ".py" is that of a function which the host registers.
            if not isinstance(path, str) or (pattern in _CODE and ".py" not in path):
                continue
            _check_place(source, key, path)
            folder = other_folder(key)
            if folder and not path.startswith("~"):
                holder[key[-1]] = str(folder / path)
    for key, server, _ in _found(tables, "mcp_servers.*.command"):
        folder = other_folder((*key[:-1], "cwd") if "cwd" in server else key)
        cwd = server.get("cwd", ".")
        if folder and isinstance(cwd, str) and not cwd.startswith(("~", "$")):
            server["cwd"] = str(folder / cwd)


def _check_place(source: Source, key: Key, path: str) -> None:
    """Refuse a path that leaves the folder of its own file for that of another in the chain."""
    folder = source.writer_of(key).folder
    if "\0" in path:
        raise _error(source, key, "a path cannot hold a NUL character")
    real = Path(os.path.realpath(Path(folder or "", os.path.expanduser(path))))
    if not (folder and real.is_relative_to(folder)) and any(
        map(real.is_relative_to, source.folders)
    ):
        raise _error(source, key, f"{path!r} is outside the blueprint's folder; move it inside")
