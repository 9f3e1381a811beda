"""Telling the user how a run stands, and what they can do about it."""

import json
import shlex
from typing import NoReturn

from tickwork.components.agent import RunState
from tickwork.components.events import ROOT, Question
from tickwork.runtime.cli.formatting import spending
from tickwork.runtime.cli.terminal import line, note, out, out_json, visible
from tickwork.runtime.results import ENDED, Result

# Any other status has the exit code 1.
EXIT_CODES = {"complete": 0, "paused": 3, "waiting": 3}
COLOURS = {"complete": "green", "running": "cyan", "paused": "yellow", "waiting": "yellow"}
QUESTIONS_SHOWN = 10
LIMIT_FLAGS = {"--max-cost": "USD", "--max-tokens": "N", "--max-minutes": "N", "--max-agents": "N"}


def finish(
    result: Result, as_json: bool, *, code: int | None = None, printed: bool = False
) -> NoReturn:
    """Print the result, unless its output is `printed` already, and exit by its status."""
    if as_json:
        out_json(result.to_dict())
    elif result.output and not printed:
        out(result.output.removesuffix("\n"))
    for warning in result.warnings:
        note(f"warning: {warning}", fg="yellow")
    colour = COLOURS.get(result.status, "red")
    note(f"run {result.run_id} {result.status}: {spending(result.usage)}", fg=colour)
    if result.error:
        note(result.error)
    for text in next_steps(result):
        note(text)
    raise SystemExit(EXIT_CODES.get(result.status, 1) if code is None else code)


def is_done(state: RunState) -> bool:
    """Whether the run has done its task, and waits only in case there is a follow-up."""
    cursor = state.root.cursor
    return state.status == "waiting" and cursor.step == "listening" and bool(cursor.target)


def next_steps(result: Result) -> list[str]:
    """Return lines that say why an unfinished run has stopped, and which commands continue it."""
    if result.status in ENDED:
        return []
    id = shlex.quote(result.run_id)
    questions = result.questions
    reason = result.reason or ""
    lines = []
    if result.status == "paused":
        lines.append(f"Paused: {reason}")
    elif result.code == "sleeping":
        lines.append(f"The run is {reason}. Only a running process, such as a server, can wake it.")
    elif result.status == "waiting" and not questions:
        lines += ["The run is waiting for a message:", f"  tickwork send {id} TEXT"]
    for question in questions[:QUESTIONS_SHOWN]:
        is_call = question.kind == "tool"
        which = f" --question {question.id}" if is_call or len(questions) > 1 else ""
        choices = "|".join(map(shlex.quote, question.options)) or ("RESULT" if is_call else "TEXT")
        lines += [*describe(question), f"  tickwork answer {id}{which} {line(choices)}"]
    if len(questions) > QUESTIONS_SHOWN:
        lines.append(f"{len(questions) - QUESTIONS_SHOWN} more: tickwork show {id} --json")
    if result.status != "running":
        higher = "".join(f" {flag} {what}" for flag, what in LIMIT_FLAGS.items() if flag in reason)
        lines += ["To continue:", f"  tickwork resume {id}{higher}"]
    return lines


def describe(question: Question) -> list[str]:
    """Return a question's lines. A tool call is shown whole, with its invisible characters."""
    asker = "" if question.agent == ROOT else f"[agent {question.agent}] "
    lines = [*_margin(question.document or ""), asker + question.prompt]
    for name, value in (question.arguments or {}).items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        name = line(name)
        text = visible(text)
        lines += [f"  {name}:", *_margin(text)] if "\n" in text else [f"  {name}: {text}"]
    return lines


def _margin(text: str) -> list[str]:
    return [f"  | {row}" for row in text.splitlines()]
