"""Rewriting the common idioms that Monty refuses, or silently reads otherwise than Python does.

Every line keeps its number, so an error can be shown in the code that the model wrote.
"""

import ast
import warnings
from collections.abc import Iterator
from itertools import accumulate

FILE_NAME = "<script>"
REGEX_FUNCTIONS = ("compile", "findall", "finditer", "fullmatch", "match", "search", "split", "sub")
TAKE_A_KEY = ("max", "min", "sort", "sorted")
TYPES = ("dict", "list", "set", "str")

# An edit gives a node the text to stand before it and after it.
Edit = tuple[ast.expr, str, str]

# An invalid escape in a model's string is no concern of the host's.
warnings.filterwarnings("ignore", module=FILE_NAME)


def rewrite(code: str) -> str:
    """Return the code that Monty should run. Code that does not parse is left for it to refuse."""
    try:
        tree = ast.parse(code, FILE_NAME)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code
    # The columns of a syntax tree count bytes.
    data = code.encode()
    line_starts = [0, *accumulate(map(len, data.splitlines(keepends=True)))]
    insertions = []
    for call in _calls(tree):
        for node, before, after in _edits(call):
            assert node.end_lineno is not None and node.end_col_offset is not None
            insertions.append((line_starts[node.lineno - 1] + node.col_offset, before))
            insertions.append((line_starts[node.end_lineno - 1] + node.end_col_offset, after))
    pieces = []
    copied = 0
    for position, text in sorted(insertions, key=lambda insertion: insertion[0]):
        pieces += [data[copied:position].decode(), text]
        copied = position
    return "".join(pieces) + data[copied:].decode()


def _calls(tree: ast.AST) -> Iterator[ast.Call]:
    """Yield the calls, outer ones first. Python 3.11 has no true positions inside an f-string."""
    nodes = [tree]
    for node in nodes:
        if isinstance(node, ast.Call):
            yield node
        if not isinstance(node, ast.JoinedStr):
            nodes += ast.iter_child_nodes(node)


def _edits(call: ast.Call) -> Iterator[Edit]:
    match call.func, call.args:
        case ast.Attribute(ast.Name("re"), name), [pattern, *_] if name in REGEX_FUNCTIONS:
            yield pattern, "_pattern(", ")"
        case ast.Name("next"), [ast.GeneratorExp() | ast.Call() as values, *_]:
            # Monty makes a list where Python makes an iterator.
            yield values, "(_iter(", "))"
        case ast.Name("map" | "filter"), [ast.Attribute() as method, *_]:
            yield from _as_function(method)
        case (ast.Name(name) | ast.Attribute(attr=name), _) if name in TAKE_A_KEY:
            for keyword in call.keywords:
                if keyword.arg == "key" and isinstance(keyword.value, ast.Attribute):
                    yield from _as_function(keyword.value)


def _as_function(method: ast.Attribute) -> Iterator[Edit]:
    """Wrap a method in a function, since Monty can call a built-in method but cannot pass one."""
    if isinstance(method.value, ast.Name) and method.value.id in TYPES:
        # This makes `str.lower` into `lambda _value: str(_value).lower()`.
        yield method, "(lambda _value, *_rest: ", "(*_rest))"
        yield method.value, "", "(_value)"
    else:
        yield method, "(lambda *_values: ", "(*_values))"
