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

_DEFINITIONS = f"""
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


def prelude(code: str, tools: Container[str]) -> str:
    """Return the prelude of a script, with a function for each tool that the script names."""
    words = dict.fromkeys(re.findall(r"[A-Za-z_]\w*", code))
    names = [word for word in words if word in tools and _is_free(word)]
    return _DEFINITIONS + "".join(f"{name} = _tool({name!r})\n" for name in names)


def _is_free(name: str) -> bool:
    return not keyword.iskeyword(name) and not hasattr(builtins, name)
