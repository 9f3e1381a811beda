"""A recording on disk: a header, then one JSON line for each event and each document it uses."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Union

import msgspec

from tickwork.blueprints import source
from tickwork.components import events as ev
from tickwork.runtime.errors import UsageError, os_errors
from tickwork.runtime.store.legacy import add_code
from tickwork.runtime.store.rows import digests, encode, files_in
from tickwork.runtime.store.sql import Store

KIND = "tickwork-recording"


class Header(msgspec.Struct):
    format: str
    version: int
    run: str = ""


class Document(msgspec.Struct, tag=True):
    digest: str
    # The JSON is kept as a string, so that a tool that sorts keys cannot reorder a schema.
    text: str


class File(msgspec.Struct, tag=True):
    digest: str
    data: bytes  # An image or a PDF, which is written in base64.


class Tagged(msgspec.Struct):
    type: str


_LINES: tuple[type, ...] = (Document, File, *ev.STORED)


@dataclass(slots=True)
class Recording:
    name: str
    events: list[ev.Event] = field(default_factory=list)
    documents: dict[str, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def lines(store: Store, id: str, after: int = 0) -> Iterator[bytes]:
    """Yield a recording's lines from an event on. A document precedes the event that names it."""
    written = set()
    for event in store.read(id, after):
        if event.seq == 1:
            yield encode(Header(KIND, ev.FORMAT, event.run)) + b"\n"
        for digest in digests([event]):
            if digest not in written:
                written.add(digest)
                data = store.document(digest)
                binary = any(file.digest == digest for file in files_in([event]))
                line = File(digest, data) if binary else Document(digest, data.decode())
                yield encode(line) + b"\n"
        yield encode(event) + b"\n"


def holder(path: Path) -> str | None:
    """Return the run that a file records, or None if it is missing or empty. Refuse other files."""
    with os_errors(f"cannot write {path}"):
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file. Name a file for the recording.")
        if not os.access(path.parent, os.W_OK):
            raise UsageError(f"cannot write {path}: its folder is missing or read-only")
        if not path.exists() or not path.stat().st_size:
            return None
        with path.open("rb") as stream:
            opening = stream.read(2048).replace(b"\0", b"")
    header = _header(opening[opening.find(b"{") :].partition(b"\n")[0])
    if header is None:
        raise UsageError(f"{path} exists and is not a recording. Name another file, or delete it.")
    return header.run


def write(path: Path, parts: Iterable[bytes], *, append: bool = False) -> None:
    """Add to a file that exists, or else replace it in one step."""
    path = Path(os.path.realpath(path))
    target = path if append else path.with_name(f".{secrets.token_hex(6)}.part")
    flags = os.O_APPEND if append else os.O_CREAT | os.O_EXCL
    try:
        with os_errors(f"cannot write {path}"):
            with open(os.open(target, os.O_WRONLY | flags, 0o600), "ab") as stream:
                stream.writelines(parts)
            target.replace(path)
    finally:
        if not append:
            target.unlink(missing_ok=True)


def extend(store: Store, id: str, path: Path, after: int, new: bool) -> None:
    """Bring a run's own recording up to date. Only a new run takes a file from another."""
    other = holder(path)
    if other not in (None, id) and not new:
        raise UsageError(f"{path} now holds run {other}")
    after = after if other == id else 0
    write(path, lines(store, id, after), append=bool(after))


def _header(line: str | bytes) -> Header | None:
    header: Header | None = _parsed(line, Header)
    return header if header and header.format == KIND else None


def _whole(data: bytes) -> str:
    """The text, though a crash may have cut it inside its last character."""
    for end in range(len(data), max(len(data) - 4, 0), -1):
        with suppress(ValueError):
            return source.decode(data[:end])
    return source.decode(data)


def load(path: str | os.PathLike[str]) -> Recording:
    with os_errors(str(path)):
        return read(str(path), Path(path).expanduser().read_bytes())


def read(name: str, data: bytes) -> Recording:
    """Parse a recording. Its last line may be incomplete, and any other damage is an error."""
    try:
        rows = [(n, row) for n, row in enumerate(_whole(data).split("\n"), 1) if row.strip()]
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
    header = _header(rows[0][1]) if rows else None
    if header is None:
        raise UsageError(f"{name}:1: this is not a recording. Make one with --record or export.")
    if header.version > ev.FORMAT:
        raise UsageError(
            f"{name} has recording format {header.version}, and this version of Tickwork reads "
            f"up to {ev.FORMAT}. Upgrade Tickwork."
        )
    recording = Recording(name)
    for number, row in rows[1:]:
        try:
            _add(recording, row, header.version)
        except (ValueError, RecursionError) as error:
            if number == rows[-1][0] and _parsed(row) is None:
                recording.warnings.append(f"{name}:{number}: the last line is incomplete; skipped")
                break
            raise UsageError(f"{name}:{number}: {error}. Export the run again.") from None
    if not any(isinstance(event, ev.Prepared) for event in recording.events):
        raise UsageError(f"{name} ends before its run has started. Export the run again.")
    return recording


def _parsed(row: str | bytes, kind: Any = Any) -> Any:
    try:
        return msgspec.json.decode(row, type=kind)
    except (ValueError, RecursionError):
        return None


@cache
def _line_decoder() -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(Union[_LINES])  # noqa: UP007


def _problem(row: str, error: msgspec.MsgspecError) -> str:
    tagged = _parsed(row, Tagged)
    known = [kind.__name__ for kind in _LINES]
    if tagged and tagged.type not in known:
        return f"event {tagged.type!r:.60} is unknown; a newer Tickwork may have written it"
    if _header(row):
        return "a second recording begins here, and a file holds one"
    return f"the line is damaged ({error})"


def _add(recording: Recording, row: str, version: int) -> None:
    try:
        event = _line_decoder().decode(row)
    except msgspec.MsgspecError as error:
        raise ValueError(_problem(row, error)) from None
    if isinstance(event, Document):
        recording.documents[event.digest] = event.text.encode()
        return
    if isinstance(event, File):
        if hashlib.sha256(event.data).hexdigest() != event.digest:
            raise ValueError("the file on this line is damaged")
        recording.documents[event.digest] = event.data
        return
    if version == 1:
        add_code(event)
    due = len(recording.events) + 1
    if event.seq != due:
        raise ValueError(f"expected event {due} here, not {event.seq}")
    for digest in digests([event]):
        if digest not in recording.documents:
            raise ValueError(f"document {digest!r:.60} is missing above this line")
    recording.events.append(event)
