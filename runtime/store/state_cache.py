"""A run's state, cached in the store so that loading a long run folds only its latest events.

The cache is always made by folding the journal, never from a run in memory, so it can hold nothing
that the events do not say. One that is missing, damaged or made by other code is ignored.
"""

import io
import pickle
import secrets
import sys
from dataclasses import is_dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from tickwork.components import fold
from tickwork.components.agent import RunState
from tickwork.components.events import Event
from tickwork.runtime.store.sql import Store

FEWEST_EVENTS = 200  # that make a new cache worth writing
BYTES_PER_EVENT = 4000  # a larger state is written less often, so its cost for each event is level
# All the code that decides what state a journal gives, and how that is stored.
SOURCES = (
    "components/**/*.py",
    "blueprints/regions.py",
    "runtime/store/rows.py",
    "runtime/store/legacy.py",
    "runtime/store/histories.py",
    "runtime/store/state_cache.py",
)


def version_of(package: Path) -> str:
    """An installation without its source files shares its caches with no other process."""
    digest = sha256(f"{sys.version_info[:2]} {msgspec.__version__}".encode())
    for pattern in SOURCES:
        sources = [path.read_bytes() for path in sorted(package.glob(pattern))]
        digest.update(b"\0".join(sources) or secrets.token_bytes())
    return digest.hexdigest()


VERSION = version_of(Path(__file__).parents[2])  # now, before an upgrade can replace the files


class _Unpickler(pickle.Unpickler):
    """Builds only the data classes of `components`, and imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        found: Any = getattr(sys.modules.get(module), name, None)
        ours = isinstance(found, type) and found.__module__.startswith("tickwork.components.")
        if ours and (is_dataclass(found) or issubclass(found, msgspec.Struct)):
            return found
        if found is Event().__reduce__()[0]:  # how msgspec builds one with keyword-only fields
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a run's state")


def _cached(store: Store, id: str) -> RunState | None:
    data = store.cached_state(id, VERSION)
    if data:
        try:
            run = _Unpickler(io.BytesIO(data)).load()
        except Exception:  # bad data can raise nearly anything
            return None
        if isinstance(run, RunState) and run.id == id:
            return run
    return None


def load(store: Store, id: str, upto: int | None = None) -> RunState:
    """The fold of the run's events, or of those up to this one. Raises UnknownRun."""
    run = _cached(store, id)
    if run is None or (upto is not None and run.seq > upto):
        run = RunState(id)
    for event in store.read(id, run.seq):
        if upto is None or event.seq <= upto:
            fold.apply(run, event)
    return run


def refresh(store: Store, id: str, seq: int) -> None:
    """Cache the state of a run that has reached event `seq`, unless a recent one is there."""
    cached, size = store.cached_extent(id, VERSION)
    if seq - cached >= max(FEWEST_EVENTS, size // BYTES_PER_EVENT):
        run = load(store, id)
        store.cache_state(id, VERSION, run.seq, pickle.dumps(run, pickle.HIGHEST_PROTOCOL))
