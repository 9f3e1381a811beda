"""What a run says and does, as lines that stay in a terminal's scrollback."""

import json
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

from tickwork.blueprints.blueprint import Blueprint
from tickwork.components import events as ev
from tickwork.components.script import RUN_CODE
from tickwork.runtime.cli.formatting import many
from tickwork.runtime.cli.live import markdown
from tickwork.runtime.cli.live.diffs import Counts, coloured
from tickwork.runtime.cli.live.recap import Recap
from tickwork.runtime.cli.live.tree import SCRIPT_CALLS_LISTED, Node, milestone
from tickwork.runtime.cli.terminal import Styled, echo, joined, line, safe, styled
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.files.changes import FileChange, watchers
from tickwork.runtime.tools.shell.processes import latest_output
from tickwork.runtime.views import said
from tickwork.systems.stages.completion import split_request

OUTPUT_LINES = 5
DIFF_LINES = 20
FILES_LISTED = 30
COMMAND_LINES = 5
# At each frame, this many characters at the end of an unfinished block are rendered.
LONGEST_DRAFT = 4000
# This many of the last lines of the model's reasoning are in view while it thinks.
REASONING_LINES = 4
# Calls of these tools get no line, because their results are shown in other ways.
_SILENT = ("submit_output", "present_for_review", "edit_document", "ask_user_")


class _Write(NamedTuple):
    """One write to a file: its counts of lines, and the first lines of its diff."""

    counts: Counts
    lines: list[Styled]


class Scrollback:
    """Collects the lines to print. Only the root agent's words are among them.

    A fan-out's worker gets a line only when it ends.
    """

    def __init__(self, width: Callable[[], int], on_words: Callable[[str], None]) -> None:
        """`on_words` is called with the whole text of each reply that is shown."""
        self._on_words = on_words
        self._width = width
        self._reader = said.Reader()
        self._lines: list[Styled] = []
        # The reply that has streamed so far, and how many of its characters are printed.
        self._streamed = ""
        self._written = 0
        self._draft: tuple[str, list[Styled]] = ("", [])
        self._reasoning = ""  # The end of what the model has thought, until its reply begins.
        # The agents whose next edit has been shown in an approval.
        self._previewed: set[str] = set()
        # The writes whose calls have no line yet, by run, agent and path.
        self._writes: dict[tuple[str, str, str], list[_Write]] = {}
        self._changed: dict[str, Counts] = {}
        self._in_calls = False
        self._recap: Recap | None = Recap()
        # A reply asks for one of these stages with "Next: STAGE", which is not for the person.
        self._requestable: set[str] = set()
        self._command_output = ""  # The end of what the running command has printed so far.
        watchers.append(self._on_write)

    def know_stages(self, blueprint: Blueprint) -> None:
        for stage in blueprint.stages.values():
            edges = (stage.transitions or {}).items()
            self._requestable |= {
                to.casefold() for to, edge in edges if edge.condition == "requested"
            }

    def take(self) -> list[Styled]:
        """Return the lines that have become ready since the last call."""
        rest = self._streamed[self._written :]
        if rest != self._draft[0] and len(rest) <= markdown.LONGEST:
            end = markdown.settled(rest)
            self.say(rest[:end])
            self._written += end
        lines = self._lines
        self._lines = []
        return lines

    def draft(self) -> list[Styled]:
        """Return the lines of the block of the reply that is still being written."""
        if self._reasoning:
            return self._reasoning_lines()
        rest = self._streamed[self._written :]
        if rest != self._draft[0]:
            self._draft = rest, markdown.render(self._so_far(rest[-LONGEST_DRAFT:]), self._width())
        return self._draft[1]

    def _reasoning_lines(self) -> list[Styled]:
        room = max(self._width() - 3, 20)
        paragraphs = safe(self._reasoning).replace("**", "").split("\n")
        rows = [row for paragraph in paragraphs for row in textwrap.wrap(paragraph, room)]
        return [styled(f"  {row}", dim=True) for row in rows[-REASONING_LINES:]]

    def _so_far(self, draft: str) -> str:
        """Return a draft without a last line that may be about to ask for a stage."""
        before, _, last_line = draft.rstrip().rpartition("\n")
        begun = last_line.strip(' *_`"').casefold()
        if any(f"next: {stage}".startswith(begun) for stage in self._requestable):
            return before
        return self._without_request(draft)

    def _without_request(self, text: str) -> str:
        words, stage = split_request(text)
        return words if stage in self._requestable else text

    def running_command(self, run: str) -> list[Styled]:
        """Return the last lines of the command that the root agent is waiting for."""
        output = latest_output(run, ev.ROOT).strip("\n")
        if not output:
            return []
        self._command_output = "\n".join(output.split("\n")[-OUTPUT_LINES:])
        return self._output(self._command_output, end=True)

    def say(self, text: str) -> None:
        text = self._without_request(text)
        if text.strip():
            self.add(markdown.render(text, self._width()))

    def add(self, block: list[Styled]) -> None:
        self._lines += [styled(), *block]
        self._in_calls = False

    def previewed(self, agent: str) -> None:
        """Note that an approval has shown the agent's next edit, so it is not shown again."""
        self._previewed.add(agent)

    def apply(self, event: ev.Event, node: Node) -> None:
        if self._recap:
            self._show_recap(self._recap)
            self._recap = None
        if not node.parent:
            for item in self._reader.read(event):
                self._show(item)
        if isinstance(event, ev.ToolFinished):
            self._finished(event, node)
        elif not isinstance(event, ev.ToolStarted | ev.StageEntered):
            news = milestone(event, node)
            if news:
                self._call([styled(news, dim=True)])

    def skip(self, event: ev.Event, node: Node) -> None:
        """Take note of an event from before the command began, without showing it."""
        if isinstance(event, ev.ToolFinished) and event.wrote and event.entry.file:
            self._changed[event.entry.file.path] = Counts(exact=False)
        if node.parent:
            return
        if isinstance(event, ev.MessageDelivered) and event.opens:
            self._changed = {}
        for item in self._reader.read(event):
            if self._recap:
                self._recap.read(item, self._reader.words)

    def _show_recap(self, recap: Recap) -> None:
        if recap.heading:
            self.add([styled(recap.heading, dim=True)])
        for exchange in recap.exchanges:
            self.add([echo("> ", exchange.message)])
            if exchange.calls:
                self.add([styled(f"… {many(exchange.calls, 'tool call')}", dim=True)])
            reply = markdown.render(self._without_request(exchange.reply), self._width())
            if exchange is not recap.exchanges[-1]:
                reply = reply[:OUTPUT_LINES] + _more(len(reply) - OUTPUT_LINES)
            elif reply:
                self._on_words(exchange.reply)
            if reply:
                self.add(reply)

    def _show(self, item: said.Item) -> None:
        match item:
            case said.ReplyPiece(text):
                self._streamed += text
                self._reasoning = ""
            case said.ReasoningPiece(text):
                self._reasoning = (self._reasoning + text)[-LONGEST_DRAFT:]
            case said.PiecesDiscarded():
                self._drop_draft()
            case said.ModelReply(entry):
                self.say(entry.text.removeprefix(self._streamed[: self._written]))
                self._drop_draft()
                if entry.text.strip():
                    self._on_words(self._reader.words)
            case said.HookReply(text):
                self.say(text)
                self._on_words(text)
            case said.StageChange(stage):
                self.add([styled(f"── {line(stage)} ──", fg="cyan")])
            case said.Stopped():
                self._keep_draft()
                self.add([styled("Stopped. Say what to do instead.", fg="yellow")])

    def sum_up(self) -> None:
        """List the files that were written since the last time."""
        changed = self._changed
        self._changed = {}
        if not changed:
            return
        lines = [styled(f"Edited {many(len(changed), 'file')}", bold=True)]
        for path in sorted(changed)[:FILES_LISTED]:
            lines.append(joined(styled(f"  {line(path)}"), changed[path].shown()))
        if len(changed) > FILES_LISTED:
            lines.append(styled(f"  and {len(changed) - FILES_LISTED:,} more", dim=True))
        self.add(lines)

    def close(self) -> None:
        """Keep the reply that was cut short, and sum up."""
        watchers.remove(self._on_write)
        self._keep_draft()
        self.sum_up()

    def _keep_draft(self) -> None:
        self.say(self._streamed[self._written :])
        self._drop_draft()

    def _drop_draft(self) -> None:
        self._streamed = ""
        self._written = 0
        self._reasoning = ""

    def _call(self, lines: list[Styled]) -> None:
        self._lines += lines if self._in_calls else [styled(), *lines]
        self._in_calls = True

    def _on_write(self, context: ToolContext, change: FileChange) -> None:
        lines = coloured(change.diff[:DIFF_LINES]) + _more(len(change.diff) - DIFF_LINES)
        key = context.run_id, context.agent, change.path
        self._writes.setdefault(key, []).append(_Write(Counts.of(change.diff), lines))

    def _finished(self, event: ev.ToolFinished, node: Node) -> None:
        entry = event.entry
        previewed = node.id in self._previewed
        self._previewed.discard(node.id)
        output_so_far = ""
        if entry.tool == "shell" and not node.parent:
            output_so_far = self._command_output
            self._command_output = ""
        call = node.finished_call
        arguments = json.loads(call.arguments) if call else {}
        counts, changes = _Write(Counts(exact=False), [])
        if event.wrote and entry.file:
            writes = self._writes.get((event.run, event.agent, entry.file.path))
            if writes:
                counts, changes = writes.pop(0)
            self._changed[entry.file.path] = self._changed.get(entry.file.path, Counts()) + counts
        if node.fanned or (entry.tool.startswith(_SILENT) and not entry.is_error):
            return
        if event.in_script and not _is_worth_a_line(event, node):
            return
        subject = _subject(arguments).strip().split("\n")
        is_script = entry.tool == RUN_CODE
        if is_script:
            subject.insert(0, many(node.script_calls, "call") if node.script_calls else "")
        head = joined(
            styled("✗ ", fg="red") if entry.is_error else styled("✓ ", fg="green"),
            styled(f"[{node.name}] " if node.parent else "", dim=True),
            styled(line(entry.tool), bold=True),
            styled(f" {line(subject[0], 400)}".rstrip()),
            counts.shown(),
        )
        lines = [head, *(styled(f"    {_indented(row)}") for row in subject[1:COMMAND_LINES])]
        lines += _more(len(subject) - COMMAND_LINES)
        if changes and not previewed:
            lines += changes
        elif event.code == "abandoned" and output_so_far:
            lines += self._output(output_so_far, end=True)
        elif entry.is_error or entry.tool == "shell" or is_script:
            lines += self._output(entry.text, end=entry.tool == "shell" or is_script)
        if event.in_script:
            lines = [joined(styled("  "), row) for row in lines]
        self._call(lines)

    def _output(self, text: str, *, end: bool) -> list[Styled]:
        """Return the first lines of an error or, with `end`, the last of a command's output."""
        rows = text.strip("\n").split("\n")
        room = max(self._width() - 5, 20)
        more = _more(len(rows) - OUTPUT_LINES)
        lines = []
        for row in rows[-OUTPUT_LINES:] if end else rows[:OUTPUT_LINES]:
            whole = safe(row[: 10 * room].rstrip())
            wrapped = textwrap.wrap(whole, room, max_lines=1 if more else 4, placeholder=" …")
            lines += [styled(f"    {part}", dim=True) for part in wrapped or [""]]
        return more + lines if end else lines + more


def _is_worth_a_line(event: ev.ToolFinished, node: Node) -> bool:
    """Whether a script's call is shown. A script may read ten thousand times."""
    if node.had_effect:
        return True
    return node.script_results <= SCRIPT_CALLS_LISTED and event.code != "abandoned"


def _indented(row: str) -> str:
    """Return a row of a script or a command with its indentation, which is part of its meaning."""
    return " " * min(len(row) - len(row.lstrip()), 40) + line(row, 400)


def _more(count: int) -> list[Styled]:
    return [styled(f"    … {many(count, 'more line')}", dim=True)] if count > 0 else []


def _subject(arguments: dict[str, Any]) -> str:
    """Return what a call is about: its command, pattern or paths, or else its first argument."""
    named = [arguments[key] for key in ("command", "job", "pattern", "path") if key in arguments]
    values = named or list(arguments.values())[:1]
    parts = []
    for value in values:
        parts += value if isinstance(value, list) else [value]
    return " ".join(str(part) for part in parts if isinstance(part, str | int | float))
