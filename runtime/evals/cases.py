"""The cases of an evaluation, read from a file of tasks."""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tickwork.blueprints.source import unknown
from tickwork.runtime.batch import text_input
from tickwork.runtime.batch.task_file import TOO_DEEP, BadRow, TaskFile, too_deep
from tickwork.runtime.errors import UsageError

EXPECTED = "expected"
WORKDIR = "workdir"
MOST_PROBLEMS = 20
_COLUMNS = {EXPECTED: EXPECTED, WORKDIR: WORKDIR, "work_dir": WORKDIR}


@dataclass(frozen=True)
class Case:
    """One row. Only its `columns` go into a run."""

    id: str
    columns: dict[str, Any]
    expected: Any = None
    workdir: Path | None = None  # Each trial works in a copy of this folder.
    line: int = field(default=0, compare=False)


def read_cases(
    file: str, task_column: str, inputs: Collection[str], warn: text_input.Warn, *, checked: bool
) -> list[Case]:
    """Read every case before anything is spent, since a score that lacks some would mislead.

    If the cases are `checked` in code, `expected` may be anything, or missing.
    """
    for name in sorted({EXPECTED, WORKDIR} & {*inputs, task_column}):
        raise UsageError(
            f"the column {name!r} is eval's own, so no task or input can have its name"
        )
    label = text_input.label(file)
    cases: dict[str, Case] = {}
    problems = []
    rows = TaskFile(file, task_column, inputs, warn, _COLUMNS)
    for number, row in enumerate(rows, 1):
        if isinstance(row, BadRow):
            problems.append(f"{label}:{row.row}: {row}")
            continue
        assert isinstance(row, dict)
        try:
            case = _case(row, number, Path(file).expanduser().parent, checked)
            if cases.setdefault(case.id, case) is not case:
                raise ValueError(f"an earlier row has the id {case.id!r} too")
        except ValueError as error:
            problems.append(f"{label}:{row['_row']}: {error}")
    if problems[MOST_PROBLEMS:]:
        problems[MOST_PROBLEMS:] = [f"and {len(problems) - MOST_PROBLEMS} more"]
    if problems:
        raise UsageError("\n".join(problems))
    return list(cases.values())


def _case(row: dict[str, Any], number: int, folder: Path, checked: bool) -> Case:
    if too_deep(row):
        raise ValueError(TOO_DEEP)
    columns = dict(row)
    line = columns.pop("_row")
    id = columns.pop("id", None)
    if not checked and EXPECTED not in columns:
        names = [name for name in columns if not name.startswith("_")]
        raise ValueError(f"{unknown('column', EXPECTED, names)} Add it, or pass --check FILE.py")
    expected = columns.pop(EXPECTED, None)
    try:
        expected = _expectation(expected)
    except ValueError:
        if not checked:
            raise
    workdir = _workdir(columns.pop(WORKDIR, None), folder)
    return Case(str(number if id in (None, "") else id), columns, expected, workdir, line)


def _expectation(cell: Any) -> Any:
    """Return the text or the object that a cell asks for, or raise if it cannot be judged."""
    if isinstance(cell, str) and cell.startswith("{"):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", "it is too large")
            raise ValueError(f"`expected` begins with {{, but is not JSON: {why}") from None
    if cell in (None, "", {}):
        raise ValueError("`expected` is empty. Fill it in, or pass --check FILE.py")
    if isinstance(cell, list):
        raise ValueError("`expected` is a list. Give text or an object, or pass --check FILE.py")
    return cell


def _workdir(cell: Any, folder: Path) -> Path | None:
    if cell in (None, ""):
        return None
    path = folder / os.path.expanduser(str(cell))
    if not os.path.isdir(path):
        raise ValueError(f"its workdir {str(path)!r} is not a folder")
    return path.resolve()
