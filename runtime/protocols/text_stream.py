"""A reply as one text that only grows, for a client that cannot take back what it has shown."""

from tickwork.components import events as ev
from tickwork.runtime.protocols.replies import ClientReply

STARTS_AGAIN = "\n\n[The model's reply broke off here, and starts again.]\n\n"


class TextStream:
    """Joins the texts of a reply's model calls as paragraphs.

    When a provider fails in mid-reply and the call is made again, what the new attempt repeats is
    not sent again. If the new attempt says something else, a note separates the two.
    """

    def __init__(self, reply: ClientReply) -> None:
        self._reply = reply
        self._begun = False
        # What the client has been sent of the current model call's text.
        self._shown = ""
        # What the current attempt at that call has written.
        self._written = ""
        self._retrying = False

    def read(self, event: ev.Event) -> str:
        """Return the text that the reply's latest event adds."""
        match event:
            case ev.CallRetried() | ev.ModelFailed():
                self._retrying = self._retrying or bool(self._written)
                self._written = ""
            case ev.ModelReplied():
                self._retrying = False
                self._written = ""
            case ev.TextDelta() if self._retrying:
                return self._beyond_shown(event.text)
            case ev.TextDelta() if self._reply.begins:
                self._shown = event.text
                self._written = event.text
                return self.paragraph(event.text)
            case ev.TextDelta():
                self._shown += event.text
                self._written += event.text
                return event.text
        return ""

    def paragraph(self, text: str) -> str:
        """Return the text as a new paragraph."""
        gap = "\n\n" if self._begun else ""
        self._begun = True
        return gap + text

    def _beyond_shown(self, text: str) -> str:
        self._written += text
        shown = self._shown
        if shown.startswith(self._written):
            return ""
        self._retrying = False
        self._shown = self._written
        if self._written.startswith(shown):
            return self._written.removeprefix(shown)
        return STARTS_AGAIN + self._written
