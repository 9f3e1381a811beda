"""The user's store, for a command that needs no world."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tickwork.blueprints.errors import BlueprintError
from tickwork.runtime import home
from tickwork.runtime.cli.terminal import note
from tickwork.runtime.log import NAME, log, notice_listeners
from tickwork.runtime.store.sql import Store
from tickwork.runtime.store.sqlite import SqliteStore


@contextmanager
def showing_notices() -> Iterator[None]:
    """Print notices of waits for a lock, a tool or a process, so that they do not seem a hang."""
    notice_listeners.append(_show_notice)
    log().follows_structlog = False
    try:
        yield
    finally:
        notice_listeners.remove(_show_notice)
        log().follows_structlog = True


def _show_notice(text: str) -> None:
    # The log has the notice too, and has a level of its own only while a command prints it.
    if not logging.getLogger(NAME).level:
        note(text)


@contextmanager
def user_store() -> Iterator[Store]:
    with showing_notices(), closing(_open()) as store:
        yield store


def _open() -> Store:
    cluster = home.user_config().cluster if _may_have_cluster(home.config_path()) else None
    if cluster:
        from tickwork.runtime.store.connection import open_store

        return open_store(cluster.store)
    return SqliteStore(home.store_path())


def _may_have_cluster(config: Path) -> bool:
    """Whether the config has a `[cluster]` table, even a misspelt one, or is not valid TOML.

    Validating the whole config would import pydantic, which takes longer than listing the runs.
    """
    if not config.exists():
        return False
    from tickwork.blueprints.source import Source, nearest

    try:
        return nearest("cluster", Source.read(config).parse()) is not None
    except BlueprintError:
        return True
