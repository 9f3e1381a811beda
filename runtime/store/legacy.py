"""What stores of earlier formats left behind.

Format 1 stored the reason for something only as a sentence, so its code is found by a pattern.
Never reword these patterns. Format 2 kept an index for `recall` in a folder beside the store.
"""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from tickwork.components import events as ev

_PATTERNS: dict[ev.Code, str] = {
    "interrupted": "its process stopped$",
    "resumable": "ready to resume$",
    "batch_limit": "the batch has reached its limit",
    "empty_workdir": "worker .* which is empty here. Mount it, or resume the run to go on in it",
    "queued": "it waits for its turn in its part$",
    "sibling_failed": "another worker failed$",
    "abandoned": "Interrupted: the stage was stopped",
}


def code_of(text: str | None) -> ev.Code:
    if not text:
        return ""
    return next((code for code, pattern in _PATTERNS.items() if re.match(pattern, text, re.S)), "")


def add_code(event: ev.Event) -> None:
    """Give an event of format 1 the code that its sentence stands for."""
    match event:
        case ev.Commanded() | ev.Paused() | ev.StatusChanged() | ev.Moved() | ev.Reported():
            event.code = event.code or code_of(event.reason)
        case ev.Resumed(only=text, code="") | ev.AgentEnded(error=str(text), code=""):
            event.code = code_of(text)
        case ev.ToolFinished(code="") if event.entry.is_error:
            event.code = "abandoned" if code_of(event.entry.text) == "abandoned" else ""


def remove_recall_index(store_file: str) -> None:
    """Delete the index's files, which may hold the text of deleted runs, and then their folder.

    Any other file is left alone, and so is a folder that has one.
    """
    folder = Path(f"{store_file}-recall")
    indexes = [path for path in folder.glob("*.db") if _is_recall_index(path)]
    with suppress(OSError):
        for path in indexes:
            for ending in ("-wal", "-shm", "-journal", ""):
                Path(f"{path}{ending}").unlink(missing_ok=True)
        folder.rmdir()


def _is_recall_index(path: Path) -> bool:
    """Return whether the file is named by a run's number and has the tables of an index."""
    if not path.stem.isdecimal() or path.is_symlink():
        return False
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as db:
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    except sqlite3.Error:
        return False
    return tables >= {"head", "agents", "records", "texts"}
