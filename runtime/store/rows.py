"""The form that events, commands and listings take in a database."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Union

import msgspec

from tickwork.components import events as ev
from tickwork.components.events import STORED, Event, Prepared, RunStarted
from tickwork.components.media import Attachment
from tickwork.components.models import Usage
from tickwork.runtime.errors import StoreError
from tickwork.runtime.results import RunInfo, info_of
from tickwork.runtime.store.legacy import code_of

if TYPE_CHECKING:  # Listing runs needs neither jobs nor folds, which are slow to import.
    from tickwork.components.jobs import Command


class Charge(msgspec.Struct, gc=False):
    """Spending that a commit adds to an account."""

    account: str
    at: float  # The calls started on the day of this time.
    usage: Usage
    agents: int = 0
    # If this run is given, the charge is the account's opening balance, and the account is deleted
    # with the run.
    opens: str = ""


class Write(msgspec.Struct, gc=False):
    """One run's part of a commit, which holds its events after number `after`, up to `seq`."""

    run: str
    after: int
    seq: int
    events: bytes
    status: str
    # The run's encoded RunInfo, or None if that has not changed enough to be written again.
    info: bytes | None
    # Whether the world gives up the run with this commit.
    release: bool
    # The numbers of the inbox rows that these events carry out.
    obeyed: Sequence[int]
    # The digests of the documents that these events name, which come in the same commit.
    uses: Sequence[str] = ()
    # This is the run's `due_at`, or None if the store need not be told.
    wake_at: float | None = None
    # What a world must have in order to wake the run, or None if that is unchanged.
    needs: str | None = None
    # These events change shared regions, which the same commit carries out.
    shared: Sequence[ev.SharedWritten] = ()
    charges: Sequence[Charge] = ()  # The events have spent this from the run's accounts.


class Wakeup(msgspec.Struct, frozen=True, gc=False):
    """A run that is due, with the names of what a world must have in order to wake it."""

    run: str
    needs: str


class Listing(msgspec.Struct, frozen=True):
    """A run's row in the list of runs."""

    id: str
    number: int  # A newer run has a higher number.
    info: bytes
    owned: bool  # Whether a world that is alive owns the run.

    def read(self) -> RunInfo | None:
        """Return the run's entry, or None if it is damaged."""
        try:
            info = msgspec.json.decode(self.info, type=RunInfo)
        except (ValueError, TypeError):
            return None
        info.code = info.code or code_of(info.reason)
        return info


END = 2**62  # This number is beyond the last event of any run.
encode = msgspec.json.Encoder().encode


@cache
def _decoder() -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(list[Union[STORED]])  # type: ignore[valid-type] # noqa: UP007


def decode(data: bytes) -> list[Event]:
    events: list[Event] = _decoder().decode(data)
    return events


def decode_command(data: bytes) -> "Command":
    from tickwork.components.jobs import Command

    command = msgspec.json.decode(data, type=Command)
    return msgspec.structs.replace(command, code=command.code or code_of(command.text))


def files_in(events: Iterable[Event]) -> Iterator[Attachment]:
    """Yield the images and PDFs that came into a run with these events."""
    for event in events:
        match event:
            case ev.AgentSpawned():
                yield from (file for entry in event.history for file in entry.files)
                yield from event.files
            case ev.MessageSent():
                yield from event.files
            case ev.ToolFinished():
                yield from event.entry.files
            case ev.JobFinished():
                yield from event.output.files


def digests(events: Iterable[Event]) -> Iterator[str]:
    """Yield the digests of the documents that these events name."""
    for event in events:
        if isinstance(event, RunStarted | ev.Revised):
            yield event.sources
        elif isinstance(event, Prepared):
            yield event.facts
        yield from (file.digest for file in files_in([event]))


def first_write(id: str, events: list[Event]) -> Write:
    """Number the events of a new run, for a commit that leaves it without an owner.

    Events that were copied from another run fill the new run's own shared regions. Their writes to
    the store's regions have been made already.
    """
    from tickwork.components.fold import restore

    for seq, event in enumerate(events, 1):
        event.run = id
        event.seq = seq
    run = restore(id, events)
    uses = tuple(dict.fromkeys(digests(events)))
    write = Write(id, 0, run.seq, encode(events), run.status, encode(info_of(run)), True, (), uses)
    write.shared = [event for event in shared_writes(events) if not event.address.namespace]
    return write


def shared_writes(events: Iterable[Event]) -> list[ev.SharedWritten]:
    return [event for event in events if type(event) is ev.SharedWritten]


def unpack(
    id: str, rows: Iterable[tuple[bytes, int]], after: int, last: int, upto: int = END
) -> list[Event]:
    """Return the events of journal rows. Raise if any is damaged or missing up to the end.

    The end is event `upto`, or the run's `last` event if that comes first.
    """
    events: list[Event] = []
    seq = after
    for data, checksum in rows:
        try:
            batch = decode(data) if zlib.crc32(data) == checksum else []
        except msgspec.MsgspecError as error:
            raise StoreError(
                f"run {id} has an event unknown to this version ({error}). Upgrade Tickwork."
            ) from None
        if not batch or batch[0].seq > seq + 1:
            break
        events += batch[seq + 1 - batch[0].seq :]
        seq = batch[-1].seq
    if seq < min(upto, last):
        raise StoreError(
            f"the journal of run {id} is damaged after event {seq} of {last}. "
            "Nothing was changed, and other runs are unaffected. Restore the store from a backup."
        )
    return events
