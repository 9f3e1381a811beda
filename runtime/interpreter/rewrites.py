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
STATIC_METHODS = ("fromkeys", "maketrans")

# An insertion is a position in the code's bytes, and the text to put there.
Insertion = tuple[int, str]

# An invalid escape in a model's string is no concern of the host's.
warnings.filterwarnings("ignore", module=FILE_NAME)


def rewrite(code: str) -> str:
    """Return the code that Monty should run. Code that does not parse is left for it to refuse."""
    try:
        source = _Source(code)
        insertions = sorted(source.insertions(), key=lambda insertion: insertion[0])
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code
    pieces = []
    copied = 0
    for position, text in insertions:
        pieces += [source.data[copied:position].decode(), text]
        copied = position
    return "".join(pieces) + source.data[copied:].decode()


class _Source:
    """A script's syntax tree, and its text as the bytes that the tree's columns count."""

    def __init__(self, code: str) -> None:
        self.data = code.encode()
        self._nodes = list(ast.walk(ast.parse(code, FILE_NAME)))
        self._line_starts = [0, *accumulate(map(len, self.data.splitlines(keepends=True)))]
        self._own_names = set(map(_name_bound_by, self._nodes))

    def insertions(self) -> Iterator[Insertion]:
        """Yield the insertions of every call, those of outer calls first."""
        calls = {self._span(node): node for node in self._nodes if isinstance(node, ast.Call)}
        for call in calls.values():
            insertions = list(self._for_call(call))
            if insertions and self._is_in_its_place(call):
                yield from insertions

    def _for_call(self, call: ast.Call) -> Iterator[Insertion]:
        match call.func, call.args:
            case (ast.Name(name) | ast.Attribute(ast.Name("re" as name)), _) if (
                name in self._own_names
            ):
                pass
            case ast.Attribute(ast.Name("re"), name), [pattern, *_] if name in REGEX_FUNCTIONS:
                if not isinstance(pattern, ast.Starred):
                    yield from self._around(pattern, "_tw_pattern(", ")")
            case ast.Name("next"), [ast.GeneratorExp() | ast.Call() as values, *_]:
                # Monty makes a list where Python makes an iterator.
                yield from self._around(values, "(_tw_iter(", "))")
            case ast.Name("map" | "filter"), [ast.Attribute() as method, *_]:
                yield from self._as_function(method)
            case (ast.Name(name) | ast.Attribute(attr=name), _) if name in TAKE_A_KEY:
                for keyword in call.keywords:
                    if keyword.arg == "key" and isinstance(keyword.value, ast.Attribute):
                        yield from self._as_function(keyword.value)

    def _as_function(self, method: ast.Attribute) -> Iterator[Insertion]:
        """Wrap a method in a function, since Monty can call a built-in method but cannot pass one.

        `counts.get` becomes `lambda *_values, _owner=counts: _owner.get(*_values)`, in which the
        owner is computed once. `str.lower` calls the method of its first argument instead.
        """
        start, end = self._span(method)
        owner = method.value.id if isinstance(method.value, ast.Name) else None
        of_type = owner in TYPES and owner not in self._own_names
        is_unbound = of_type and method.attr not in STATIC_METHODS
        dot = self.data.rfind(b".", start, end)
        if is_unbound:
            yield start, "(lambda _value, *_values, _owner="
            yield dot, ": _value"
        else:
            yield start, "(lambda *_values, _owner="
            yield dot, ": _owner"
        yield end, "(*_values))"

    def _around(self, node: ast.expr, before: str, after: str) -> Iterator[Insertion]:
        start, end = self._span(node)
        yield start, before
        yield end, after

    def _span(self, node: ast.expr) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        start = self._line_starts[node.lineno - 1] + node.col_offset
        return start, self._line_starts[node.end_lineno - 1] + node.end_col_offset

    def _is_in_its_place(self, call: ast.Call) -> bool:
        """Whether the call's position is true. Inside an f-string, Python 3.11 only guesses it."""
        start, end = self._span(call)
        try:
            found = ast.parse(b"(%b)" % self.data[start:end], FILE_NAME, "eval")
        except (SyntaxError, ValueError):
            return False
        return ast.dump(found.body) == ast.dump(call)


def _name_bound_by(node: ast.AST) -> str:
    """Return the name to which this node gives a meaning of the script's own, if there is one."""
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
            return name
    return ""
