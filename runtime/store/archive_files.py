"""The files in which the archives of long runs are kept, in a folder beside a SQLite store.

Each is named by its run's number, since an id can be used again and need not suit a file system.
"""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tickwork.runtime.store.sql import Store

FOLDER = "{}-recall"  # the file tools know this name, and refuse what is in it
SPARE_BYTES = 100_000_000


def prepare(store: Store, id: str) -> Path | None:
    """The run's file, which may be new and empty. None if the run is gone."""
    listings = store.listings(id=id)
    if not listings:
        return None
    path = Path(FOLDER.format(store.file), f"{listings[0].number}.db")
    like = os.stat(store.file)
    path.parent.mkdir(0o700, exist_ok=True)
    if not path.exists():
        remove(path)
        path.touch(0o600, exist_ok=False)
    mode = like.st_mode & 0o666
    _share(path.parent, like, mode | (mode & 0o444) >> 2)
    _share(path, like, mode)
    return path


def _share(path: Path, like: os.stat_result, mode: int) -> None:
    """Open it to those who can open the store, and to no others."""
    now = path.stat()
    if (now.st_uid, now.st_gid) != (like.st_uid, like.st_gid):
        try:
            os.chown(path, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)
        except OSError:
            mode &= 0o700 if now.st_gid != like.st_gid else 0o777
    if now.st_mode & 0o777 != mode:
        path.chmod(mode)


def has_room(store: Store) -> bool:
    """A cache must not take the last of the room that the store needs."""
    return not store.file or shutil.disk_usage(store.file).free > SPARE_BYTES


def remove(path: Path) -> None:
    """The database goes first, since it may be only half written without its log."""
    for ending in ("", "-wal", "-shm", "-journal"):
        with suppress(OSError):
            os.unlink(f"{path}{ending}")


def sweep(store: Store, has_run: Callable[[int], object]) -> None:
    """Remove the files of runs that the store no longer has."""
    folder = Path(FOLDER.format(store.file))
    with suppress(OSError):
        for name in os.listdir(folder) if store.file else ():
            ours = re.match(r"([0-9]{1,18})\.db", name)
            if ours and not has_run(int(ours[1])):
                remove(folder / ours[0])
