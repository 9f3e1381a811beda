"""What a cluster's workers need of PostgreSQL, beyond a store."""

from collections.abc import Sequence

from tickwork.runtime.errors import UnknownRun
from tickwork.runtime.store.postgres import PostgresStore
from tickwork.runtime.store.sql import transaction


class ClusterStore(PostgresStore):
    @transaction
    def seize(self, id: str, fence: tuple[int, int]) -> tuple[bool, tuple[int, int]]:
        """Own the run if `fence`, a segment and an attempt, is higher than any before it.

        Return whether the run is now owned, and the fence that it had.
        An earlier attempt loses the run even if its worker is alive. Any other world keeps it.
        """
        query = "SELECT seq, owner, lessee, segment, attempt FROM runs WHERE id = ?"
        rows = self._rows(query + self._FOR_UPDATE, id) or [(0, None, None, 0, 0)]
        seq, owner, lessee, segment, attempt = rows[0]
        last = (segment, attempt)
        if fence <= last or (owner != lessee and self._alive(owner)):
            return False, last
        if seq <= 0:
            raise UnknownRun(f"there is no run {id!r} in {self.name}")
        query = "UPDATE runs SET owner = ?, lessee = ?, segment = ?, attempt = ? WHERE id = ?"
        self._rows(query, self._me, self._me, *fence, id)
        return True, last

    @transaction
    def forward(self, id: str, commands: Sequence[tuple[int, bytes]]) -> None:
        """Post commands to a shard, each only once. They are numbered by the parent's events."""
        query = "SELECT forwarded FROM runs WHERE id = ?" + self._FOR_UPDATE
        for (last,) in self._rows(query, id):
            new = [(id, command) for seq, command in commands if seq > last]
            self._each("INSERT INTO inbox (run, command) VALUES (?, ?)", new)
            query = "UPDATE runs SET forwarded = ? WHERE id = ?"
            self._rows(query, max(last, commands[-1][0]), id)
