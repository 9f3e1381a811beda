"""Chat clients for /v1 and AG-UI, and a cashier for them to talk to, in the test's process."""

import asyncio
import json
import re
import secrets
from contextlib import suppress

from support.serving import hosted
from support.waiting import until
from support.worlds import StrictModel
from tickwork import tool
from tickwork.testing import call

HOOK = """
def on_message(ctx):
    if "card" in ctx.text:
        return {"action": "reply", "value": "No cards, please."}
    if "secret" in ctx.text:
        return {"action": "modify", "value": ctx.text.replace("secret", "masked")}
"""
TOOLS = """available_tools = ["pay", "refund", "ask_user_text"]
hooks.on_message = "hook.py"
tool_permissions = { pay = "allow", refund = "ask" }
nudge = { enabled = false }
"""
BLUEPRINTS = {"chat": f'[stages.talk]\nmode = "chat"\n{TOOLS}', "job": f"[stages.work]\n{TOOLS}"}


class Cashier:
    """A model that replies with every #word in its prompt, after any tool call that was asked for.

    While a word of the latest message is in `held`, its reply does not come.
    """

    def __init__(self, root):
        self.root = root
        self.paid = []
        self.held = set()
        self.waiting = set()
        self.till_is_free = asyncio.Event()
        self.till_is_free.set()
        self.model = StrictModel(self._answer)
        (root / "blueprints").mkdir()
        (root / "blueprints/hook.py").write_text(HOOK)

        @tool
        async def pay(word: str) -> str:
            """Pay."""
            self.paid.append(word)
            await self.till_is_free.wait()
            return f"{word}-paid"

        @tool
        async def refund(word: str) -> str:
            """Refund."""
            self.paid.append(word)
            return f"{word}-refunded"

        self._tools = [pay, refund]

    def server(self, **options):
        return hosted(self.root, self.model, BLUEPRINTS, tools=self._tools, **options)

    async def _answer(self, request):
        latest = request.messages[-1]
        verb, _, word = latest.text.partition(" ")
        if latest.kind == "user" and verb in ("pay", "refund"):
            return call(verb, word=word)
        if latest.kind == "user" and verb == "Hi!":
            return call("ask_user_text", prompt="Who are you?")
        for word in self.held & set(re.findall(r"#\w+", latest.text)):
            self.waiting.add(word)
            await until(lambda word=word: word not in self.held)
        texts = (entry.text for entry in request.messages if entry.kind != "assistant")
        return " ".join(["Heard", *re.findall(r"#[\w-]+", " ".join(texts))])


class Refused(Exception):
    """The server answered with an error."""


class Client:
    """One person's conversation. `messages` is what their chat interface shows."""

    def __init__(self, server, blueprint="chat"):
        self.server = server
        self.blueprint = blueprint
        self.messages = []

    def type(self, content):
        self.messages.append({"id": secrets.token_hex(4), "role": "user", "content": content})

    async def send(self):
        """Send the messages as they are, and add the reply to them."""
        text = await self._post()
        self.messages.append({"id": secrets.token_hex(4), "role": "assistant", "content": text})
        return text

    async def say(self, content):
        self.type(content)
        return await self.send()

    async def answer(self, text):
        return await self.say(text)

    async def regenerate(self):
        self.messages.pop()
        return await self.send()

    async def edit(self, back, content):
        """Replace the user's message that is this many from the end."""
        del self.messages[-2 * back + 1 :]
        self.messages[-1]["content"] = content
        return await self.send()

    async def hang_up_when(self, condition):
        sending = asyncio.create_task(self.send())
        await until(lambda: sending.done() or condition())
        sending.cancel()
        with suppress(asyncio.CancelledError):
            raise AssertionError(f"the reply came: {await sending}")

    async def _events(self, path, body):
        response = await self.server.http.post(path, json=body)
        if response.is_error:
            raise Refused(response.text)
        if not response.headers["content-type"].startswith("text/event-stream"):
            return [response.json()]
        lines = response.text.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


class OpenAiClient(Client):
    stream = False
    system = None

    async def _post(self):
        system = [{"role": "system", "content": self.system}] if self.system else []
        body = {"model": self.blueprint, "messages": system + self.messages, "stream": self.stream}
        events = await self._events("/v1/chat/completions", body)
        if "error" in events[-1]:
            raise Refused(events[-1])
        self.usage = events[-1].get("usage")
        choices = [event["choices"][0] for event in events]
        parts = [choice.get("message") or choice["delta"] for choice in choices]
        return "".join(part.get("content", "") for part in parts)


class StreamingClient(OpenAiClient):
    stream = True


class FrontEnd(Client):
    run_id = None

    def __init__(self, server, blueprint="chat"):
        super().__init__(server, blueprint)
        self.thread = secrets.token_hex(4)

    async def request(self, **fields):
        body = {"threadId": self.thread, "runId": self.run_id or secrets.token_hex(4), **fields}
        events = await self._events(f"/api/ag-ui/{self.blueprint}", {"messages": []} | body)
        if events[-1]["type"] != "RUN_FINISHED":
            raise Refused(events[-1])
        self.interrupts = events[-1]["outcome"].get("interrupts")
        return events

    async def _post(self):
        return spoken(await self.request(messages=self.messages))

    async def answer(self, text):
        entry = {"interruptId": self.interrupts[0]["id"], "status": "resolved", "payload": text}
        return spoken(await self.request(resume=[entry]))

    async def reload(self):
        events = await self.request()
        self.messages = [message for event in events for message in event.get("messages", ())]


def spoken(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")
