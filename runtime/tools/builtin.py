"""The built-in tools that do I/O.

Their schemas are written out, and a tool's module is imported at its first call, so that listing
them costs a run nothing at start-up.
"""

from collections.abc import Awaitable, Callable
from functools import cache
from importlib import import_module
from typing import Any

from tickwork.components.entries import PUBLIC
from tickwork.components.tools import ToolSpec
from tickwork.runtime.tools.base import Tool, ToolContext, call_function

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_PATH: Schema = {**_TEXT, "description": "Relative to the working directory."}
_PATHS: Schema = {"type": "array", "items": _TEXT}
_FLAG: Schema = {"type": "boolean"}
_EDIT: Schema = {"old_str": _TEXT, "new_str": _TEXT, "replace_all": _FLAG}
_COUNT: Schema = {"type": "integer", "minimum": 1}

# Each of these holds the options of `ToolSpec` that one kind of tool has.
_READ: dict[str, Any] = {"read_only": True, "local": True, "needs": "workdir"}
_CHANGE: dict[str, Any] = {"permission": "ask", "local": True, "needs": "workdir"}
_WEB: dict[str, Any] = {"read_only": True, "permission": "ask", "output": PUBLIC}
_FACT: dict[str, Any] = {"read_only": True, "local": True, "output": PUBLIC}

# A script calls the function of the same name in `files.whole`, which returns data of this shape.
_WHOLE = {
    "read_file": "",
    "read_files": "dict[str, str]",
    "list_dir": "list[str]",
    "grep": "list[str]",
    "glob": "list[str]",
}


def builtin_tools() -> dict[str, Tool]:
    """Return the tools that a stage may offer, by name."""
    tools = [
        _declare(
            "files.reading.read_file",
            "Read a text file, or `limit` lines of it from line `offset` (the first is 1). "
            "A long file comes a page at a time. It also shows an image or a PDF.",
            _READ,
            {"path": _PATH},
            {"offset": {**_COUNT, "minimum": 0}, "limit": _COUNT, "line_numbers": _FLAG},
        ),
        _declare("files.reading.read_files", "Read several text files.", _READ, {"paths": _PATHS}),
        _declare(
            "files.searching.list_dir",
            "List a folder, by default the working directory. Folders end with a slash.",
            _READ,
            optional={"path": _PATH},
        ),
        _declare(
            "files.searching.grep",
            "Find the lines that match a regular expression in a file or below a folder, "
            "as path:line:text. Skips what .gitignore lists, unless `path` names it.",
            _READ,
            {"pattern": _TEXT},
            {
                "path": _PATH,
                "glob": {**_TEXT, "description": "Search only such files, as in *.py."},
                "context_lines": {**_COUNT, "minimum": 0},
                "ignore_case": _FLAG,
                "names_only": _FLAG,
                "include_ignored": _FLAG,
            },
        ),
        _declare(
            "files.searching.glob",
            "List the files whose paths match a pattern, such as src/**/*.{py,md}. "
            "Skips what .gitignore lists, unless the pattern names it.",
            _READ,
            {"pattern": _TEXT},
            {"include_ignored": _FLAG},
        ),
        _declare(
            "files.writing.write_file",
            "Create or replace a text file, and any folders above it.",
            _CHANGE,
            {"path": _PATH, "content": _TEXT},
        ),
        _declare(
            "files.writing.edit_file",
            "Replace `old_str` with `new_str`. It must be in the file exactly once, unless you set "
            "`replace_all`. For several changes give `edits` instead: they are made in order, "
            "all or none.",
            _CHANGE,
            {"path": _PATH},
            {**_EDIT, "edits": {"type": "array", "items": _object(_EDIT, ["old_str", "new_str"])}},
        ),
        _declare(
            "shell.shell.shell",
            "Run a command in a new shell in the working directory, with no input, and return its "
            "output. Start a server or a watcher with `background`.",
            {**_CHANGE, "local": False},
            {"command": _TEXT},
            {
                "timeout": {**_COUNT, "description": "Seconds until the command is killed."},
                "background": {**_FLAG, "description": "Return a job id, and leave it running."},
                "job": {**_TEXT, "description": 'A job id; `command` is then "output" or "stop".'},
            },
        ),
        _declare(
            "shell.git.git_diff",
            "The uncommitted changes in the working directory as a diff, new files included.",
            _READ,
        ),
        _declare("web.web.web_fetch", "Fetch a web page as readable text.", _WEB, {"url": _TEXT}),
        _declare(
            "web.web.web_search",
            "Search the web for titles, addresses and excerpts.",
            _WEB,
            {"query": _TEXT},
            {
                "count": {**_COUNT, "maximum": 20},
                "freshness": {**_TEXT, "enum": ["day", "week", "month", "year"]},
            },
        ),
        _declare("shell.system_info.current_time", "The date and time, local and in UTC.", _FACT),
        _declare(
            "shell.system_info.system_info", "The operating system, processor and shell.", _FACT
        ),
        _declare(
            "shell.system_info.locale_info", "The user's language, encoding and time zone.", _FACT
        ),
        _declare(
            "shell.system_info.environment_info",
            "The working directory and the environment variables, without secrets.",
            {"read_only": True, "local": True},
        ),
        _declare(
            "waiting.sleep",
            "Wait for some seconds, or until a time. Any length is fine, and costs nothing. "
            "The calls after it in your reply run when it is over.",
            _FACT,
            optional={
                "seconds": {"type": "number", "minimum": 0},
                "until": {**_TEXT, "description": "As in 2027-01-31T09:00:00+01:00."},
            },
        ),
        _declare(
            "shell.system_info.which_command",
            "Where a program is on PATH.",
            _FACT,
            {"command": _TEXT},
        ),
    ]
    return {tool.spec.name: tool for tool in tools}


def internal_tools() -> dict[str, Tool]:
    """Return the tools that the engine calls for itself, and never offers to a model."""
    flags = {**_READ, "prefix": ":"}  # No name of a host's tool can start with this prefix.
    tools = [
        _declare(
            "files.reading.read_seed",
            "The text of the files that exist or match, each headed by its path.",
            flags,
            optional={"paths": _PATHS, "pattern": _TEXT},
        ),
        _declare(
            "files.project_rules.read_rules",
            "The text of a project's AGENTS.md files.",
            flags,
            optional={"folders": _PATHS},
        ),
        _declare("waiting.sleep", "The sleep of a script.", {**_FACT, "prefix": "time."}),
        _declare("shell.system_info.describe_environment", "The workdir, date and system.", flags),
        _declare(
            "files.searching.find_files", "Every file that matches.", flags, {"pattern": _TEXT}
        ),
        _declare(
            "files.reading.missing_files", "The paths that do not exist.", flags, {"paths": _PATHS}
        ),
    ]
    return {tool.spec.name: tool for tool in tools}


def _object(properties: Schema, required: list[str]) -> Schema:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": required} if required else schema


def _declare(
    place: str,
    description: str,
    flags: dict[str, Any],
    required: Schema | None = None,
    optional: Schema | None = None,
) -> Tool:
    """Make a tool of the function at `module.name`, which takes a context and the arguments."""
    schema = _object((required or {}) | (optional or {}), list(required or ()))

    def run(arguments: dict[str, Any], context: ToolContext) -> Awaitable[object]:
        whole = context.in_script and name in _WHOLE
        return call_function(_load(f"files.whole.{name}" if whole else place), context, **arguments)

    flags = dict(flags)
    name = flags.pop("prefix", "") + place.rpartition(".")[2]
    return Tool(ToolSpec(name, description, schema, returns=_WHOLE.get(name, ""), **flags), run)


@cache
def _load(place: str) -> Callable[..., object]:
    module, name = place.rsplit(".", 1)
    function: Callable[..., object] = getattr(import_module(f"{__package__}.{module}"), name)
    return function
