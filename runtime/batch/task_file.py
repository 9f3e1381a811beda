"""The rows of a task file, read one at a time from CSV or JSON Lines as people save them."""

import csv
import json
import re
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import Any, TextIO

from tickwork.blueprints.source import unknown
from tickwork.runtime.batch import text_input
from tickwork.runtime.errors import UsageError
from tickwork.runtime.threads import in_thread

# An exception stands for a row that could not be read.
Row = str | Mapping[str, Any] | Exception

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
FENCE = "```"  # A table that was copied from a chat may still be inside a Markdown fence.
COMMENTS = ("#", "//", FENCE)
TITLE_ROWS = 20  # This many rows may stand above the header.
MAX_ROW = 16 << 20  # The most characters in one row.
TOO_LONG = f"it is longer than {MAX_ROW >> 20} MiB"
MAX_DEPTH = 100  # The most levels of lists and objects in a row, counting the row itself.
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep; flatten it, or give that part as text"
SKIPPED = "\0\n"  # This stands for a line that was too long to read.


class BadRow(ValueError):
    """A row that cannot be run. The rows around it still can."""

    def __init__(self, row: int, reason: str, fields: Mapping[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.row = row
        self.fields = fields or {}  # These are the row's cells, if they could be read.
        self.id = self.fields.get("id")


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not nested:
            return False
        inner = (item.values() if isinstance(item, Mapping) else item for item in nested.values())
        level = list(chain.from_iterable(inner))
    return True


def _cut_short(text: str) -> str:
    """Remove from JSON what is nested far too deeply, so that the rows around it can be read."""
    most = 2 * MAX_DEPTH
    kept = []
    depth = 0
    start = 0
    for token in re.finditer(r'"(?:[^"\\]++|\\.)*+"?|([\[{]+)|([\]}]+)', text):
        before = depth
        depth += len(token[1] or "") - len(token[2] or "")
        if before <= most < depth:
            end = token.start() + most - before
            kept.append(text[start:end])
            start = end
        elif depth <= most < before:
            end = token.start() + before - most
            kept.append("0" + "\n" * text.count("\n", start, end))
            start = end
    return "".join(kept) + (text[start:] if depth <= most else "")


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


class TaskFile:
    """Rows for `World.map`. Each knows its number as a spreadsheet or an editor shows it."""

    def __init__(
        self,
        name: str,
        task_column: str,
        inputs: Collection[str],
        warn: text_input.Warn,
        columns: Mapping[str, str] | None = None,
    ) -> None:
        self._name = name
        self._task_column = task_column
        self._warn = warn
        self._label = text_input.label(name)
        # A row needs a value for at least one of these roles.
        self._work = {"task"}
        if task_column == "task":  # Any other column was asked for by name, so it must be there.
            self._work.update(inputs, ["file"])
        # This maps the folded name of each special column to its role in a row.
        self._roles = {"id": "id", "file": "file"} | {_folded(name): name for name in inputs}
        self._roles |= columns or {}  # The caller gives these further roles a meaning.
        self._roles[_folded(task_column)] = "task"

    async def __aiter__(self) -> AsyncIterator[Row]:
        rows = iter(self)
        warned = False
        while (row := await in_thread(next, rows, None)) is not None:  # A pipe may be slow.
            if isinstance(row, dict) and not row.keys() & {"task", "file"} and not warned:
                warned = True
                self._warn(f"row {row['_row']} has inputs and no task column")
            yield row

    def __iter__(self) -> Iterator[Row]:
        with text_input.opened(self._name, self._warn) as file:
            lines = self._lines(file)
            head = []
            for line in lines:
                head.append(line)
                if line.strip() and not line.startswith(COMMENTS):
                    break
            start = "".join(head[-1:]).strip()
            lines = chain(head, lines)
            if re.match(r'\[\s*([{"\]]|$)', start):
                rows = self._from_list(lines)
            elif start.startswith("{") or self._name.lower().endswith((".jsonl", ".ndjson")):
                rows = self._from_json_lines(lines)
            else:
                rows = self._from_csv(lines) if start else iter(())
            first = next(rows, None)
            if first is None:
                raise UsageError(f"{self._label} has no rows")
            yield first
            yield from rows

    def _lines(self, file: TextIO) -> Iterator[str]:
        warn_once = cache(self._warn)
        for number in count(1):
            line = file.readline(MAX_ROW + 1)
            if not line:
                return
            if len(line) > MAX_ROW:
                if number == 1:
                    raise UsageError(f"{self._label}:1: {TOO_LONG}")
                while line and not line.endswith("\n"):
                    line = file.readline(MAX_ROW)
                line = SKIPPED
            yield text_input.redecoded(line, self._name, warn_once).lstrip("\ufeff")

    def _row(self, number: int, cells: Iterable[tuple[str, Any]]) -> Row:
        fields: dict[str, Any] = {}
        for name, value in cells:
            role = self._roles.get(_folded(name))
            if role:
                if role in fields:
                    return BadRow(number, f"it has {name!r} twice")
                fields[role] = value.strip() if isinstance(value, str) else value
            else:  # This is metadata, and must not pass for the task that another column holds.
                fields["task_" if name == "task" else name] = value
        # A row may do without a task only if it has inputs, and no place for a task.
        needed = ["task", "file"] if "task" in fields else self._work
        if all(fields.get(name) in (None, "") for name in needed):
            return BadRow(number, f"it has no {self._task_column}", fields)
        if "file" in fields:
            fields["_folder"] = Path(self._name).parent
        return fields | {"_row": number}

    # JSON

    def _from_value(self, number: int, value: object) -> Row:
        if isinstance(value, str):
            value = {self._task_column: value}
        if not isinstance(value, dict):
            return BadRow(number, f'it is not an object, such as {{"{self._task_column}": "..."}}')
        return self._row(number, value.items())

    def _from_json_lines(self, lines: Iterator[str]) -> Iterator[Row]:
        for number, line in enumerate(lines, 1):
            text = line.strip(" \t\n\x1a\x1e\xa0")
            if line == SKIPPED:
                yield BadRow(number, TOO_LONG)
            elif text and not text.startswith(COMMENTS):
                try:
                    yield self._from_value(number, json.loads(text.rstrip(","), strict=False))
                except RecursionError:
                    yield BadRow(number, TOO_DEEP)
                except ValueError as error:
                    why = getattr(error, "msg", "a number is too long")
                    yield BadRow(number, f"it is not one line of JSON: {why}")

    def _from_list(self, lines: Iterator[str]) -> Iterator[Row]:
        text = []
        size = 0
        for line in lines:
            text.append(line)
            size += len(line)
            if size > MAX_ROW:
                raise UsageError(f"{self._label}: a JSON list this long must be JSON Lines")
        try:
            values = text_input.parse_json("".join(text), self._name)
        except UsageError:  # The only fault may be that one row is nested too deeply.
            values = text_input.parse_json(_cut_short("".join(text)), self._name)
        for number, value in enumerate(values, 1):
            yield self._from_value(number, value)

    # CSV

    def _header(self, lines: Iterator[str]) -> tuple[int, list[str], str]:
        """Return the header's row number, names and delimiter, passing over titles and `sep=`."""
        seen: list[str] = []
        filled = ((n, line) for n, line in enumerate(lines, 1) if line.strip(f'" \n{DELIMITERS}'))
        for number, line in islice(filled, TITLE_ROWS + 1):
            splits = {
                delimiter: next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                for delimiter in DELIMITERS
            }
            # The delimiter that gives the most columns is tried first.
            for delimiter, names in sorted(splits.items(), key=lambda split: -len(split[1])):
                if self._work.intersection(self._roles.get(_folded(name)) for name in names):
                    return number, names, delimiter if len(names) > 1 else NO_DELIMITER
                if len(names) > len(seen) and len(seen) < 2:
                    seen = [name.strip()[:40] for name in names]
        raise UsageError(
            f"{self._label}: {unknown('column', self._task_column, seen)}\n"
            "The first row must name the columns. Choose the task's with --task-column."
        )

    def _from_csv(self, lines: Iterator[str]) -> Iterator[Row]:
        csv.field_size_limit(MAX_ROW)
        at, header, delimiter = self._header(lines)
        names = [name.strip() for name in header]
        roles = [self._roles[name] for name in map(_folded, names) if name in self._roles]
        if len(set(roles)) < len(roles):
            twice = max(roles, key=roles.count)
            raise UsageError(f"{self._label}:{at}: two columns are named {twice}; rename one")
        for number, cells in enumerate(_records(lines, delimiter), at + 1):
            if isinstance(cells, str):
                yield BadRow(number, cells)
            elif any(cell.strip() for cell in cells[len(names) :]):
                advice = f"put quotes around text that holds {delimiter!r}"
                yield BadRow(number, f"it has {len(cells)} cells, not {len(names)}; {advice}")
            elif cells not in (header, [FENCE]) and any(cell.strip() for cell in cells):
                named = zip(names, chain(map(str.strip, cells), repeat("")), strict=False)
                yield self._row(number, ((name, cell) for name, cell in named if name))


def _records(lines: Iterator[str], delimiter: str) -> Iterator[list[str] | str]:
    """Yield each record's cells, or what is wrong with it. A stray quote spoils only its line."""
    again: deque[str] = deque()  # The lines that a stray quote swallowed, to be read again.
    taken: list[str] = []  # The lines of the record that is being read.

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line.removesuffix("\x1a")

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, skipinitialspace=True, strict=True
            ):
                whole = SKIPPED not in taken
                taken.clear()
                yield cells if whole else TOO_LONG
            return
        except csv.Error:
            cell = rf' *+(?:"(?:[^"]|"")*+" *+|(?!")[^{delimiter}\n]*+)'
            text = "".join(taken)
            if len(text) < MAX_ROW and re.fullmatch(rf"{cell}(?:[{delimiter}]{cell})*+\n?", text):
                # Its only fault is a space after a closing quote.
                yield next(csv.reader(taken, delimiter=delimiter, skipinitialspace=True))
            else:
                again.extendleft(reversed(taken[1:]))
                yield 'its quotes do not pair up; inside a quoted cell, write "" for each "'
            taken.clear()
