"""What was said, as the lines of the console's conversation."""

from typing import Any

from tickwork.components.entries import Entry
from tickwork.runtime.views import said

Line = dict[str, Any]


def line_of(item: said.Item) -> Line | None:
    """Return the item's line, if it has one.

    A line with an `id` is about that entry of the timeline, which has its whole text.
    """
    match item:
        case said.UserMessage(entry) if entry.id:
            return {
                "role": "notice" if entry.note in ("notice", "task") else "user",
                "id": entry.id,
            }
        case said.UserMessage(entry):
            return {"role": "user", "text": entry.text, "files": entry.files}
        case said.ModelReply(entry):
            return _reply_line(entry)
        case said.ReplyRewritten(entry):
            return _reply_line(entry) | {"edited": True}
        case said.ToolResult(entry):
            return {"role": "result", "id": entry.id, "call": entry.call_id}
        case said.HookReply(text):
            return {"role": "assistant", "text": text}
        case said.Output(text):
            return {"role": "output", "text": text}
        case said.StageChange(stage):
            return {"role": "stage", "text": stage}
        case said.Stopped():
            return {"role": "stopped"}
    return None


def _reply_line(entry: Entry) -> Line:
    calls = [call.id for call in entry.calls]
    return {"role": "assistant", "id": entry.id, "text": entry.text, "calls": calls}
