"""The last exchanges of a run, for a person who comes back to it."""

from collections import deque
from dataclasses import dataclass

from tickwork.runtime.cli.formatting import many
from tickwork.runtime.views import said

EXCHANGES = 3
MESSAGE_LINES = 4


@dataclass
class Exchange:
    """A message, and the agent's last words after it."""

    message: str
    calls: int = 0
    reply: str = ""


class Recap:
    def __init__(self) -> None:
        self.exchanges: deque[Exchange] = deque(maxlen=EXCHANGES)
        self._count = 0

    @property
    def heading(self) -> str:
        earlier = self._count - len(self.exchanges)
        return f"… {many(earlier, 'earlier message')}" if earlier else ""

    def read(self, item: said.Item, words: str) -> None:
        """Take in an item. `words` are the agent's last words, joined if a limit cut them."""
        if isinstance(item, said.UserMessage):
            rows = item.entry.text.strip().split("\n")
            kept = [row[:400] for row in rows[:MESSAGE_LINES]]
            self.exchanges.append(Exchange("\n".join(kept + ["…"] * (kept != rows))))
            self._count += 1
        elif self.exchanges:
            latest = self.exchanges[-1]
            match item:
                case said.ToolResult():
                    latest.calls += 1
                case said.ModelReply(entry) | said.ReplyRewritten(entry) if entry.text.strip():
                    latest.reply = words or entry.text
                case said.HookReply(text) | said.FunctionReply(text) | said.Output(text):
                    latest.reply = text
