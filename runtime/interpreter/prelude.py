"""The code that runs before a script, and makes each tool an async function.

Arguments and results cross to the host as JSON text. So all the work on a value counts against the
script's own limits, however large or deeply shared that value is. A script shares the
prelude's names, so they begin with `_tw_`, and the built-ins that they need are bound as defaults.
"""

import re
from collections.abc import Container

from tickwork.components.script import is_function_name

# The prelude calls this undefined function, which makes Monty stop and ask the host.
HOST = "_tw_host"

# The names of the methods that Monty's `hasattr` does not see.
_METHODS = {
    kind.__name__: [name for name in dir(kind) if not name.startswith("_")]
    + ["__iter__", "__len__"]
    for kind in (dict, list, set, str, tuple)
}

_TOOLS = f"""
from json import dumps as _tw_dumps, loads as _tw_loads

_tw_repr = repr
_tw_unawaited = {{}}

def _tw_as_json(value, type=type, list=list, str=str):
    kind = type(value).__name__
    if kind in ("date", "datetime", "time"):
        return value.isoformat()
    if kind in ("Decimal", "PosixPath"):
        return str(value)
    if kind != "bytes":
        try:
            return list(value)
        except TypeError:
            pass
    raise TypeError(f"a {{kind!r}} object cannot be a tool's argument, which must be JSON data")

async def _tw_await_tool(name, args, keywords):
    _tw_unawaited[name] -= 1
    text, is_data = await {HOST}(_tw_dumps([name, args, keywords], default=_tw_as_json))
    return _tw_loads(text) if is_data else text

def _tw_tool(name):
    def call(*args, **keywords):
        _tw_unawaited[name] = _tw_unawaited.get(name, 0) + 1
        return _tw_await_tool(name, args, keywords)
    return call

def call_tool(name, arguments=None):
    return _tw_tool(name)(**(arguments or {{}}))
"""

# The rewritten code calls these. Python's `$` also matches before a final newline.
_REWRITES = r"""
from re import findall as _tw_findall

_tw_iter = iter
_tw_patterns = {}

def _tw_pattern(pattern, isinstance=isinstance, str=str):
    if not isinstance(pattern, str) or "$" not in pattern:
        return pattern
    if pattern not in _tw_patterns:
        parts = _tw_findall(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]])*\]|.", pattern)
        _tw_patterns[pattern] = "".join([r"(?=\n\Z|$)" if part == "$" else part for part in parts])
    return _tw_patterns[pattern]
"""

_HASATTR = f"""
def hasattr(value, name, hasattr=hasattr, kinds=(dict, list, set, str, tuple), methods={_METHODS}):
    known = any(isinstance(value, kind) and name in methods[kind.__name__] for kind in kinds)
    return known or hasattr(value, name)
"""


def prelude(code: str, tools: Container[str]) -> str:
    """Return the prelude of a script, with a function for each tool that the script names."""
    words = dict.fromkeys(re.findall(r"[A-Za-z_]\w*", code))
    names = [word for word in words if word in tools and is_function_name(word)]
    functions = [f"{name} = _tw_tool({name!r})" for name in names]
    return "\n".join([_TOOLS, _REWRITES, _HASATTR if "hasattr" in words else "", *functions])
