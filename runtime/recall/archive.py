"""What `recall` searches: every entry that one agent has had, copied from its run's journal."""

from collections.abc import Collection, Iterable, Sequence

from tickwork.blueprints.regions import CONVERSATION, INSTRUCTIONS
from tickwork.components import events as ev
from tickwork.components.entries import Entry
from tickwork.runtime.recall.records import Field, Record, record_of


class Archive:
    """One agent's records. A search may run on a thread while the event loop adds more."""

    def __init__(self) -> None:
        # The records are in the order of their ids, which is oldest first.
        self._records: dict[int, Record] = {}
        self._latest_reply: Entry | None = None

    def add(self, event: ev.Event) -> None:
        """Keep an event's entries. Each keeps its first form, unless a hook rewords it."""
        if isinstance(event, ev.ReplyEdited) and self._latest_reply:
            self._keep(event, CONVERSATION, self._latest_reply.reworded(event.text))
        region = getattr(event, "region", None) or CONVERSATION
        for entry in _entries_in(event):
            if region != INSTRUCTIONS and entry.id not in self._records:
                self._keep(event, region, entry)

    def _keep(self, event: ev.Event, region: str, entry: Entry) -> None:
        if entry.kind == "assistant":
            self._latest_reply = entry
        self._records[entry.id] = record_of(event, region, entry, self._latest_reply)

    def after(self, older: Iterable[Record]) -> "Archive":
        """Return a copy to search, in which these records come before the archive's own."""
        joined = Archive()
        joined._records = {record.id: record for record in older} | self._records
        return joined

    def read(self, id: int, hidden: Collection[str] = ()) -> Record | None:
        """Return the record with this id, unless its region is one of the `hidden` ones."""
        record = self._records.get(id)
        if record is None or record.region in hidden:
            return None
        return record

    def find(
        self, field: Field, terms: Sequence[str], hidden: Collection[str], most: int | None
    ) -> list[int]:
        """Return the ids of the newest records whose field has all of these folded terms."""
        found = []
        for record in reversed(list(self._records.values())):
            text = record.searchable().get(field)
            if text and all(map(text.__contains__, terms)) and record.region not in hidden:
                found.append(record.id)
                if len(found) == most:
                    break
        return found


def _entries_in(event: ev.Event) -> Sequence[Entry]:
    if isinstance(event, ev.AgentSpawned):
        return event.history
    if isinstance(event, ev.ToolFinished) and event.in_script:
        return []
    if isinstance(event, ev.EntriesRemoved):
        entry = event.summary
    else:
        entry = getattr(event, "entry", None)
    return [entry] if entry else []
