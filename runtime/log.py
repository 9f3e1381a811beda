"""The runtime's log. It goes to the standard `tickwork` logger, which the host configures."""

import logging
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from structlog.stdlib import BoundLogger
    from structlog.typing import Processor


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
