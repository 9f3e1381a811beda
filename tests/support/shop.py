"""A user's home with a few blueprints, and a model that plays them, for the real commands."""

import base64
import json
import os
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from support.model_server import Answer, ModelServer, call
from support.serving import install
from support.waiting import until
from tickwork import World

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PICTURE = base64.b64encode(PNG).decode()
STORY = "Once upon a time there was a shop that sold nothing but kettles. " * 4
TOOLS = '''
import os, subprocess, sys
from tickwork import tool

print("noise on import")

@tool(permission="ask")
def refund(order: str) -> str:
    """Refund an order."""
    print("noise from print")
    os.write(1, b"noise from a descriptor\\n")
    subprocess.run([sys.executable, "-c", "import sys; print('noise', sys.stdin.read())"])
    with open(os.path.join(os.environ["TICKWORK_HOME"], "refunds"), "a") as file:
        print(order, file=file)
    return f"refunded {order}"
'''
BLUEPRINTS = {
    "desk": """description = "Helps customers."
tools = ["shop_tools.py"]
[context.regions.todo]
kind = "checklist"
max_tokens = 500
[stages.talk]
mode = "chat"
available_tools = ["refund", "edit_file", "todo_add", "todo_done", "ask_user_choice", "run_code"]
tool_permissions = { edit_file = "ask" }
""",
    "clerk": """tools = ["shop_tools.py"]
[stages.work]
available_tools = ["refund", "ask_user_choice"]
nudge = { enabled = false }
""",
    "sorter": """[context.regions.shop]
kind = "pinned"
max_tokens = 500
required = true
seed = { caller = "shop" }
[stages.sort]
mode = "output"
output = { format = "json", schema = { type = "object", required = ["mood"] } }
""",
}
CALLS = {
    "Refund A1": Answer("Let me see.", calls=[("refund", {"order": "A1"})]),
    "Refund both": Answer(calls=[("refund", {"order": "B1"}), ("refund", {"order": "B2"})]),
    "Use a script": call("run_code", code="[await refund(order) for order in ('S1', 'S2')]"),
    "Fix the sign": call("edit_file", path="sign.txt", old_str="Closed", new_str="Open"),
    "Plan the day": Answer(
        calls=[
            ("todo_add", {"region": "todo", "item": "Sweep"}),
            ("todo_add", {"region": "todo", "item": "Count"}),
            ("todo_done", {"region": "todo", "id": 1}),
        ]
    ),
    "Pick a colour": call("ask_user_choice", prompt="Which colour?", options=["red", "blue"]),
    "Use the editor": call("My_Notes__secret"),
    "Tell a story": Answer(STORY, think=False, fault="stall"),
    "Be rude": Answer("I will not.", stop="refusal"),
    "Break": Answer("the key is wrong", status=400),
}
WORDS = (*CALLS, "Hello", "Again", "Look")


def model(seen):
    """Acts on the latest of the words that it knows, or else repeats all that it has heard."""
    if "submit_output" in seen.tools:
        return call("submit_output", content=json.dumps({"mood": "angry"}))
    heard, results = [], []
    for item in seen.items:
        if item.kind == "user" and (said := [word for word in WORDS if word in item.text]):
            heard, results = heard + sorted(said, key=item.text.index), []
        elif item.kind == "result":
            results.append(item.text)
    if results:
        return f"Result: {results[-1]}"
    return CALLS.get(heard[-1], f"Heard: {', '.join(heard)}")


@dataclass
class Shop:
    model: ModelServer
    work: Path

    @property
    def home(self):
        return Path(os.environ["TICKWORK_HOME"])

    @property
    def refunds(self):
        file = self.home / "refunds"
        return file.read_text().split() if file.exists() else []

    def configure(self, **more):
        config = {"default_model": "lab/m", "providers": {"lab": self.model.provider()}}
        (self.home / "config.toml").write_text(tomli_w.dumps(config | more))

    def open(self):
        self.work.mkdir()
        self.configure()
        (install(self.home / "blueprints", BLUEPRINTS) / "shop_tools.py").write_text(TOOLS)
        return self

    def show_reasoning(self):
        install(self.home / "blueprints", {"desk": f"show_reasoning = true\n{BLUEPRINTS['desk']}"})

    def store(self):
        return World(store=self.home / "runs.db")

    async def runs(self):
        async with self.store() as world:
            return await world.runs()

    async def reaches(self, status):
        """Wait until the newest run has this status."""

        async def has():
            return [run.status for run in (await self.runs())[:1]] == [status]

        await until(has, f"a run to be {status}")

    async def is_telling(self):
        await until(lambda: any("Tell a story" in seen.text for seen in self.model.seen))
