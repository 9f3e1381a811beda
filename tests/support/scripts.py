"""A model that runs one script, and then answers with that script's result."""

import json

from support.worlds import play
from tickwork.testing import call


def offering(*tools, more=""):
    return f"[stages.work]\navailable_tools = {json.dumps(['run_code', *tools])}\n{more}"


def results(request):
    return [entry.text for entry in request.messages if entry.kind == "result"]


def running(code):
    return lambda request: (results(request) or [call("run_code", code=code)])[-1]


async def play_script(code, *tools, builtin=(), more="", **options):
    text = offering(*builtin, *(one.spec.name for one in tools), more=more)
    return await play(text, running(code), world={"tools": tools}, **options)


async def output_of(code, *tools, **options):
    return (await play_script(code, *tools, **options)).result.output
