"""Which run the user means, by the start of its id or by the folder that they are in."""

import re
from pathlib import Path

from tickwork.components.events import RunStarted
from tickwork.runtime.cli.terminal import line
from tickwork.runtime.core.launching import RUN_ID
from tickwork.runtime.errors import UnknownRun, UsageError
from tickwork.runtime.placement import CLUSTER
from tickwork.runtime.results import RunInfo
from tickwork.runtime.store.run_list import listed
from tickwork.runtime.store.sql import Store

SAFE_PREFIX = 4  # A command that cannot be undone needs this much of a generated id.
MATCHES_SHOWN = 5
_GENERATED_ID = re.compile(r"[0-9a-f]{12}")


def full_name(store: Store, name: str, *, for_good: bool = False) -> str:
    """Return RUN or RUN/AGENT with the run's whole id. A name that fits no run is left as it is.

    With `for_good`, a chosen id must be whole, since its start may have been another run's id.
    """
    prefix, slash, agent = name.partition("/")
    if not RUN_ID.fullmatch(prefix) or store.listings(id=prefix):
        return name
    found = map(listed, store.listings(prefix=prefix))
    # The shards of a distributed fan-out have ids that begin with their run's.
    matches = [info for info in found if not info.parent and _begins_with(info.id, prefix)]
    if len(matches) > 1:
        rows = [f"  {info.id}  {line(info.task, 60)}".rstrip() for info in matches[:MATCHES_SHOWN]]
        more = ["  and more"] if len(matches) > MATCHES_SHOWN else []
        problem = f"several runs begin with {prefix!r}. Give more of the id:"
        raise UsageError("\n".join([problem, *rows, *more]))
    if not matches:
        return name
    id = matches[0].id
    if for_good and not (len(prefix) >= SAFE_PREFIX and _GENERATED_ID.fullmatch(id)):
        raise UnknownRun(f"there is no run {prefix!r}. If you mean {id}, give its whole id.")
    return f"{id}{slash}{agent}"


def _begins_with(id: str, prefix: str) -> bool:
    """Whether the prefix can stand for the id. `job-1` is another run than `job-12`."""
    if not id.startswith(prefix):
        return False
    splits_a_number = id[len(prefix) - 1 : len(prefix) + 1].isdigit()
    return not splits_a_number or bool(_GENERATED_ID.fullmatch(id))


def latest_unfinished(store: Store, folder: Path) -> RunInfo:
    """Return the run of this workdir that changed last, of those that are the user's to resume.

    That leaves out the runs that a live process has, a server's runs, the rows of batches, and
    chats in which nothing was said.
    """
    workdir = str(folder.resolve())
    rows = store.listings(statuses=("running", "waiting", "paused"))
    infos = [listed(row) for row in rows if not row.owned]
    for info in sorted(infos, key=lambda info: -info.updated):
        is_own = info.host in ("", CLUSTER.name) and not info.parent
        is_empty = info.status == "waiting" and not (
            info.task or info.usage.calls or info.questions
        )
        # An earlier release did not list a run's workdir.
        if is_own and not is_empty and info.workdir in (workdir, None):
            started = store.page(info.id, 0)[0][0]
            assert isinstance(started, RunStarted)
            if started.launch.workdir == workdir and not started.batched:
                return info
    raise UnknownRun(
        f"no run in {workdir} is there to be resumed. `tickwork ps` lists the runs of every folder."
    )
