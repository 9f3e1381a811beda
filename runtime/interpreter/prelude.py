"""The code that runs before a script, and makes each tool an async function.

Arguments and results cross to the host as JSON text. So all the work on a value counts against the
script's own limits, however large or deeply shared that value is.
"""

import builtins
import keyword
import re
from collections.abc import Container

# The prelude calls this undefined function, which makes Monty stop and ask the host.
HOST = "_tickwork_host"

# The names of the methods that Monty's `hasattr` does not see.
_METHODS = {
    kind.__name__: [name for name in dir(kind) if not name.startswith("_")]
    + ["__iter__", "__len__"]
    for kind in (dict, list, set, str, tuple)
}

_TOOLS = f"""
from json import dumps as _dumps, loads as _loads

_repr = repr
_unawaited = {{}}

def _as_json(value, isinstance=isinstance, set=set, list=list, str=str):
    if isinstance(value, set):
        return list(value)
    return str(value)

async def _await_tool(name, args, keywords):
    _unawaited[name] -= 1
    text, is_data = await {HOST}(_dumps([name, args, keywords], default=_as_json))
    return _loads(text) if is_data else text

def _tool(name):
    def call(*args, **keywords):
        _unawaited[name] = _unawaited.get(name, 0) + 1
        return _await_tool(name, args, keywords)
    return call

def call_tool(name, arguments=None):
    return _tool(name)(**(arguments or {{}}))
"""

# The rewritten code calls these. Python's `$` also matches before a final newline.
_REWRITES = r"""
from re import findall as _findall

_iter = iter
_patterns = {}

def _pattern(pattern, isinstance=isinstance, str=str):
    if not isinstance(pattern, str) or "$" not in pattern:
        return pattern
    if pattern not in _patterns:
        parts = _findall(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]])*\]|.", pattern)
        _patterns[pattern] = "".join([r"(?=\n\Z|$)" if part == "$" else part for part in parts])
    return _patterns[pattern]
"""

_HASATTR = f"""
def hasattr(value, name, hasattr=hasattr, kinds=(dict, list, set, str, tuple), methods={_METHODS}):
    known = any(isinstance(value, kind) and name in methods[kind.__name__] for kind in kinds)
    return known or hasattr(value, name)
"""


def prelude(code: str, tools: Container[str]) -> str:
    """Return the prelude of a script, with a function for each tool that the script names."""
    words = dict.fromkeys(re.findall(r"[A-Za-z_]\w*", code))
    names = [word for word in words if word in tools and _is_free(word)]
    functions = [f"{name} = _tool({name!r})" for name in names]
    return "\n".join([_TOOLS, _REWRITES, _HASATTR if "hasattr" in words else "", *functions])


def _is_free(name: str) -> bool:
    return not keyword.iskeyword(name) and not hasattr(builtins, name)
