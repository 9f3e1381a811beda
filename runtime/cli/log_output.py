"""Printing the log, for the commands that run as services and for `--debug`."""

import logging
from collections.abc import Callable
from functools import partial, wraps

import click
import structlog
from structlog.typing import EventDict, Processor

from tickwork.runtime.cli.terminal import note
from tickwork.runtime.log import NAME, without_url_secrets


class Printer(logging.Handler):
    """Writes records to standard error, with their control characters spelt out."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            note(self.format(record))
        except Exception:
            self.handleError(record)


def _formatter(as_json: bool) -> logging.Formatter:
    steps: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper("iso"),
        structlog.stdlib.ExtraAdder(),
        structlog.processors.format_exc_info,
        _hide_url_secrets,
    ]
    renderer: Processor = structlog.processors.JSONRenderer()
    if not as_json:
        plain = structlog.dev.plain_traceback
        renderer = structlog.dev.ConsoleRenderer(
            colors=False, exception_formatter=plain, sort_keys=False
        )
    return structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=steps)


def _hide_url_secrets(_: object, __: str, fields: EventDict) -> EventDict:
    """Clean the texts that other code wrote, such as an HTTP client's exception."""
    for name in ("event", "exception"):
        if name in fields:
            fields[name] = without_url_secrets(fields[name])
    return fields


def print_log(context: click.Context, level: str, as_json: bool = False) -> None:
    """Print Tickwork's log until the command ends, with the warnings of tools and libraries."""
    logger = logging.getLogger(NAME)
    if "log" not in context.meta:
        printer = context.meta["log"] = Printer()
        logging.root.addHandler(printer)
        context.call_on_close(partial(logging.root.removeHandler, printer))
        context.call_on_close(partial(logger.setLevel, logger.level))
    context.meta["log_json"] = as_json
    context.meta["log"].formatter = _formatter(as_json)
    logger.setLevel("DEBUG" if context.meta.get("debug") else level.upper())


def logs_json() -> bool:
    return bool(click.get_current_context().meta.get("log_json"))


def announce(text: str) -> None:
    """Tell a service's operator something, as a record if every line must be JSON."""
    if logs_json():
        logging.getLogger(NAME).info(text)
    else:
        note(text)


def log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that runs as a service its log, and the options for that."""

    @click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        show_default=True,
        help="The least level to print.",
    )
    @click.option("--log-json", is_flag=True, help="Print the log as JSON Lines.")
    @wraps(command)
    def with_log(log_level: str, log_json: bool, **options: object) -> None:
        print_log(click.get_current_context(), log_level, log_json)
        command(**options)

    return with_log
