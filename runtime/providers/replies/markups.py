"""The markups in which open models write a call. A server that misses one passes it on as text."""
# DeepSeek's marks have full-width bars.
# ruff: noqa: RUF001

import re
from typing import NamedTuple

from tickwork.components.entries import ToolCall
from tickwork.runtime.providers.codec import encode

_NAME = r"(?P<name>[\w.-]+)"
_KEY = r"(?P<key>[\w.-]+)"
_VALUE = r"(?P<value>.*?)"
_BODY = r"(?P<body>.*?)"


class Markup(NamedTuple):
    """How one family of models writes a call."""

    marks: tuple[str, ...]  # A call, or a list of calls, begins with one of these.
    call: str  # This matches one call. Its body is JSON, or else a series of arguments.
    argument: str = ""  # This matches one argument.
    around: str = ""  # This matches what may stand before, between and after the calls.


MARKUPS = {
    "Qwen and Llama": Markup(
        ("<tool_call>", "<function="),
        rf"<function={_NAME}>{_BODY}</function>",
        rf"<parameter={_KEY}>(?:\r?\n)?{_VALUE}(?:\r?\n)?</parameter>",
        r"</?tool_call>",
    ),
    "GLM": Markup(
        ("<tool_call>",),
        rf"(?<=<tool_call>){_NAME}\s*(?=<){_BODY}</tool_call>",
        rf"<arg_key>{_KEY}</arg_key>\s*<arg_value>{_VALUE}</arg_value>",
    ),
    "DeepSeek since V3.2": Markup(
        ("<｜DSML｜",),
        rf'<｜DSML｜invoke name="{_NAME}">{_BODY}</｜DSML｜invoke>',
        rf'<｜DSML｜parameter name="{_KEY}"(?: string="\w+")?>{_VALUE}</｜DSML｜parameter>',
        r"</?｜DSML｜(?:tool|function)_calls>",
    ),
    "DeepSeek before V3.2": Markup(
        ("<｜tool▁call",),
        rf"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?{_NAME}(?:<｜tool▁sep｜>|\s*```json)"
        rf"{_BODY}(?:```)?<｜tool▁call▁end｜>",
        around=r"<｜tool▁calls▁(?:begin|end)｜>",
    ),
    "Kimi": Markup(
        ("<|tool_call",),
        rf"<\|tool_call_begin\|>\s*(?:functions\.)?{_NAME}(?::\d+)?\s*"
        rf"<\|tool_call_argument_begin\|>{_BODY}<\|tool_call_end\|>",
        around=r"<\|tool_calls_section_(?:begin|end)\|>",
    ),
    "gpt-oss": Markup(
        ("<|channel|>commentary to=", "<|start|>assistant"),
        rf"(?:<\|channel\|>\w+ )?to=functions\.{_NAME}[^{{]{{0,60}}<\|message\|>"
        rf"{_BODY}(?:<\|call\|>|\Z)",
        around=r"<\|start\|>assistant",
    ),
    "MiniMax": Markup(
        ("<minimax:tool_call>", "]<]minimax[>["),
        rf'<invoke name="{_NAME}">{_BODY}</invoke>',
        rf'<parameter name="{_KEY}">{_VALUE}</parameter>',
        r"</?minimax:tool_call>",
    ),
    "Mistral": Markup(
        ("[TOOL_CALLS]",),
        rf"{_NAME}\[ARGS\]{_BODY}(?=\[TOOL_CALLS\]|\Z)",
        around=r"\[TOOL_CALLS\]",
    ),
}
MARKS = tuple(dict.fromkeys(mark for markup in MARKUPS.values() for mark in markup.marks))
AROUND = "|".join(markup.around for markup in MARKUPS.values() if markup.around)


def call_at(text: str, at: int) -> tuple[ToolCall | None, int]:
    """Return the call whose markup starts at this index, if there is one, and where it ends."""
    for markup in MARKUPS.values():
        found = re.compile(markup.call, re.DOTALL).match(text, at)
        # Without its family's mark before it, a call's shape may be that of some other text.
        if found and any(text.find(mark, 0, found.end()) >= 0 for mark in markup.marks):
            arguments = _arguments(markup, found["body"].strip())
            if arguments is not None:
                return ToolCall("", found["name"], arguments), found.end()
    return None, at


def _arguments(markup: Markup, body: str) -> str | None:
    """Return a call's arguments as JSON text. The tool's schema gives their types later."""
    if body.startswith("{") or not body:
        return body
    if not markup.argument:
        return None
    pattern = re.compile(rf"{markup.argument}\s*", re.DOTALL)
    arguments = {}
    at = 0
    while argument := pattern.match(body, at):
        arguments[argument["key"]] = argument["value"]
        at = argument.end()
    return encode(arguments).decode() if at == len(body) else None
