"""The runtime's log. It goes to the standard `tickwork` logger, which the host configures."""

import logging
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from structlog.stdlib import BoundLogger
    from structlog.typing import Processor

notice_listeners: list[Callable[[str], None]] = []


@cache
def log() -> "BoundLogger":
    import structlog

    logger = logging.getLogger("tickwork")
    logger.addHandler(logging.NullHandler())
    processors: list[Processor] = [
        structlog.processors.format_exc_info,
        structlog.processors.KeyValueRenderer(key_order=["event"]),
    ]
    return structlog.stdlib.BoundLogger(logger, processors, {})


def notice(text: str, **fields: object) -> None:
    """Log why the process is waiting. The command line also shows this to its user."""
    log().warning(text, **fields)
    for listener in notice_listeners:
        listener(text)
