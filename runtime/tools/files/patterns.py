"""Compiling a model's regular expression within bounds.

`regex` is used because, unlike `re`, its searches can time out and let the event loop run. Its
compiler does neither, and it writes out every repetition, so a pattern is measured first.
"""

from importlib import import_module
from typing import Any

import regex

from tickwork.components.tools import ToolError

MAX_LENGTH = 10_000
MAX_SIZE = 50_000

# The library's own parser, as no other agrees with it on every pattern. It has no public name.
_core: Any = import_module("regex._regex_core")


def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    if len(pattern) > MAX_LENGTH:
        raise ToolError(f"The pattern is longer than {MAX_LENGTH:,} characters. Search in parts.")
    try:
        if _size(_parse(pattern)) > MAX_SIZE:
            raise ToolError(
                f"The pattern is too large: with its repetitions written out, it has more than "
                f"{MAX_SIZE:,} parts. Use smaller counts in {{}}, and do not nest repetitions."
            )
        return regex.compile(pattern, cache_pattern=False)
    except regex.error as error:
        raise ToolError(f"The pattern is not a valid regular expression: {error}.") from None
    except RecursionError:
        raise ToolError("The pattern's groups are nested too deeply. Use fewer.") from None


def _parse(pattern: str, flags: int = 0) -> Any:
    source = _core.Source(pattern)
    info = _core.Info(flags, source.char_type, {})
    info.guess_encoding = regex.UNICODE
    source.ignore_space = bool(info.flags & regex.VERBOSE)
    if hasattr(source, "use_unicode_space"):  # Only newer versions have this.
        source.use_unicode_space(bool(info.flags & regex.VERSION1))
    try:
        return _core._parse_pattern(source, info)
    except _core._UnscopedFlagSet:  # The flag also applies to what came before it.
        return _parse(pattern, info.global_flags)


def _size(node: Any) -> int:
    """Return the most parts that the compiler could make of a node."""
    if isinstance(node, list | tuple):
        return sum(map(_size, node))
    if not isinstance(node, _core.RegexBase):
        return 0
    if isinstance(node, _core.CallGroup):  # It can fill the memory before the search times out.
        raise ToolError("The pattern calls a group, as (?R) and (?1) do. Write the group out.")
    size = 1 + sum(_size(value) for name, value in vars(node).items() if name != "_key")
    if isinstance(node, _core.SetBase | _core.Range) and node.case_flags & regex.FULLCASE:
        size += 300  # Each letter that folds to several, such as the German ß, adds an alternative.
    copies: int = getattr(node, "min_count", 0) + 1
    return size * copies
