"""Commands that reach a run wherever it is. They record a request, and run nothing."""

import shlex
from collections.abc import Awaitable, Callable

import click
import msgspec

from tickwork.components.events import AT_WORK
from tickwork.runtime.cli import files
from tickwork.runtime.cli.options import file_option
from tickwork.runtime.cli.terminal import line, note
from tickwork.runtime.cli.worlds import with_run
from tickwork.runtime.run import Run

# A message may begin with a dash.
_TEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


def _command(name: str, done: str, act: Callable[[Run], Awaitable[None]]) -> None:
    async def work(run: Run) -> None:
        await act(run)
        info = await run.info()
        agent = f"/{run.agent}" if "/" in name else ""
        note(f"{run.id}{agent}: {done}.")
        if info.status == "waiting" and info.questions:
            note(f"The run is waiting for an answer: tickwork show {shlex.quote(run.id)}")
        elif info.code in AT_WORK:
            note(f"The run is waiting: {line(info.reason or '')}")
        elif info.status == "paused" and (act is Run.pause or not info.host):
            note(f"To continue: tickwork resume {shlex.quote(run.id)}")

    with_run(name, work, for_good=act is Run.cancel)


@click.command()
@click.argument("run")
def pause(run: str) -> None:
    """Pause RUN, or RUN/AGENT and its descendants. Calls that have started still finish."""
    _command(run, "paused", Run.pause)


@click.command()
@click.argument("run")
def cancel(run: str) -> None:
    """End RUN, or RUN/AGENT, permanently, stopping its tools and descendants."""
    _command(run, "cancelled", Run.cancel)


@click.command()
@click.argument("run")
def interrupt(run: str) -> None:
    """Stop what RUN is doing now, and have it wait for the next message."""
    _command(run, "interrupted", Run.interrupt)


@click.command(context_settings=_TEXT)
@click.argument("run")
@click.argument("text", default="")
@file_option
def send(run: str, text: str, attached: tuple[str, ...]) -> None:
    """Give RUN, or RUN/AGENT, a message to read before its next model call.

    TEXT may be @FILE, or - for standard input. It may be left out with --file.
    """
    message = files.text_of(text)
    _command(run, "message recorded", lambda found: found.send(message, attached))


@click.command(context_settings=_TEXT)
@click.argument("run")
@click.argument("text")
@click.option(
    "--question",
    metavar="ID",
    default="",
    help="Needed for a waiting call, or if several are open.",
)
@click.option("--failed", is_flag=True, help="The waiting call failed, and TEXT says why.")
@click.option("--arguments", metavar="JSON", help="With yes, the call's new arguments.")
@click.option("--by", metavar="NAME", default="", help="Who answered, for the journal.")
def answer(
    run: str, text: str, question: str, failed: bool, arguments: str | None, by: str
) -> None:
    """Record the answer to a question of RUN or RUN/AGENT, or the result of a waiting call.

    TEXT is yes, no, "no: REASON", always, always-command, an option or its number, or free text.
    It may be @FILE, or - for standard input.
    """
    value = files.text_of(text)
    try:
        changed = None if arguments is None else msgspec.json.decode(arguments, type=dict)
    except msgspec.MsgspecError as error:
        raise click.UsageError(f"--arguments takes a JSON object: {error}") from None
    _command(
        run,
        "answer recorded",
        lambda found: found.answer(question, value, failed=failed, arguments=changed, by=by),
    )
