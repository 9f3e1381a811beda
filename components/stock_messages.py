"""Messages that Tickwork sends in a chat client's name. The `on_message` hook is not shown them."""

CONTINUE = "Continue your last reply from exactly where it ends, without repeating any of it."
GO_ON = (
    "An error interrupted your work on my last message. The tool calls above were made, so do not "
    "repeat them. Do what remains, and then give your whole reply."
)
STOCK_MESSAGES = (CONTINUE, GO_ON)
