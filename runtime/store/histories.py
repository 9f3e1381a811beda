"""The histories that runs start with, stored so that runs of one conversation share their text.

A blueprint that ends after each reply starts a run for every message, and each of those runs
begins with the whole conversation. So a history is kept out of its run's journal, as a chain of
parts. Each part holds the entries that follow its parent's, and is named by a digest of the whole
history up to its end. Reading a run puts the history back into its `AgentSpawned` event.
"""

import zlib
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, Protocol

import msgspec
from msgspec import Raw

from tickwork.components.entries import Entry

LOOKED_UP = 32  # The number of digests that one query looks for.
_UNUSED = (
    "NOT EXISTS (SELECT 1 FROM runs WHERE runs.history = histories.digest) AND "
    "NOT EXISTS (SELECT 1 FROM histories AS child WHERE child.parent = histories.digest)"
)


class Query(Protocol):
    """Runs one SQL statement, and returns its rows."""

    def __call__(self, query: str, /, *values: object) -> list[Any]: ...


def split(events: bytes) -> tuple[bytes, list[Raw]]:
    """Return a run's first commit without its history, and the entries of that history."""
    if b'"history":[' not in events:
        return events, []
    encoded = msgspec.json.decode(events, type=list[Raw])
    for index, event in enumerate(encoded):
        fields = msgspec.json.decode(event, type=dict[str, Raw])
        if "history" in fields:
            entries = msgspec.json.decode(fields.pop("history"), type=list[Raw])
            encoded[index] = Raw(msgspec.json.encode(fields))
            return msgspec.json.encode(encoded), entries
    return events, []


def add(query: Query, entries: Sequence[Raw]) -> str:
    """Store the entries that follow the longest history already stored. Return the digest."""
    running = sha256()
    digests = []
    for entry in entries:
        running.update(entry)
        digests.append(running.hexdigest()[:32])
    stored = _count_stored(query, digests)
    if stored < len(entries):
        parent = digests[stored - 1] if stored else None
        data = b",".join(entries[stored:])
        insert = "INSERT INTO histories VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        query(insert, digests[-1], parent, zlib.crc32(data), data)
    return digests[-1]


def _count_stored(query: Query, digests: list[str]) -> int:
    """Return the number of entries in the longest stored history that has one of the digests."""
    for end in range(len(digests), 0, -LOOKED_UP):
        wanted = digests[max(end - LOOKED_UP, 0) : end]
        marks = ", ".join("?" * len(wanted))
        found = query(f"SELECT digest FROM histories WHERE digest IN ({marks})", *wanted)
        if found:
            return max(digests.index(digest) for (digest,) in found) + 1
    return 0


def read(query: Query, digest: str) -> tuple[Entry, ...] | None:
    """Return the entries of a history, or None if one of its parts is damaged or missing."""
    parts = query(
        "WITH RECURSIVE chain AS ("
        "SELECT parent, checksum, data, 0 AS depth FROM histories WHERE digest = ? UNION ALL "
        "SELECT part.parent, part.checksum, part.data, depth + 1 "
        "FROM chain JOIN histories AS part ON part.digest = chain.parent) "
        "SELECT parent, checksum, data FROM chain ORDER BY depth DESC",
        digest,
    )
    if not parts or parts[0][0] is not None:
        return None
    if any(not isinstance(data, bytes) or zlib.crc32(data) != crc for _, crc, data in parts):
        return None
    joined = b",".join(data for _, _, data in parts)
    return msgspec.json.decode(b"[%b]" % joined, type=tuple[Entry, ...])


def unused(query: Query) -> list[str]:
    """Return the parts that neither a run nor another part needs."""
    return [digest for (digest,) in query(f"SELECT digest FROM histories WHERE {_UNUSED}")]


def remove(query: Query, digests: list[str]) -> Iterator[tuple[list[str], int]]:
    """Delete unused parts one at a time, and then the parents that this leaves unused.

    After each part, yield the digests that are still to be looked at, and the bytes freed.
    """
    left = digests.copy()
    while left:
        digest = left.pop()
        found = f"FROM histories WHERE digest = ? AND {_UNUSED}"
        for parent, size in query(f"SELECT parent, length(data) {found}", digest):
            query("DELETE FROM histories WHERE digest = ?", digest)
            if parent:
                left.append(parent)
            yield left, size
