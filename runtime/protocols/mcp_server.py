"""Blueprints as the tools of an MCP server, for other agents to call."""

import asyncio
import itertools
import json
import re
import secrets
from collections.abc import AsyncIterator, Sequence
from importlib.metadata import version
from typing import Any, cast

import anyio
import jsonschema_rs
import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.errors import TickworkError
from tickwork.blueprints.source import unknown
from tickwork.components import events as ev
from tickwork.runtime.core.launching import Options
from tickwork.runtime.errors import Conflict, UnknownRun, UsageError
from tickwork.runtime.protocols.conversation import ClientConversation, Events, Message
from tickwork.runtime.protocols.replies import in_words
from tickwork.runtime.protocols.stdio import Channel
from tickwork.runtime.results import ENDED
from tickwork.runtime.world import World

Context = ServerRequestContext[Any, Any]
Outcome = types.CallToolResult | types.InputRequiredResult

RUN_ID = (
    "Leave this out to start a new run. Give the run_id of an earlier result to continue that run: "
    "task is then your next message or your answer to its question, or empty to get its result."
)
RESULT = {
    "type": "object",
    "properties": {
        "run_id": {"type": "string"},
        "status": {"type": "string"},
        "output": {"type": "string"},
        "data": {"description": "The output, parsed, if it is JSON."},
        "questions": {"type": "array", "items": {"type": "object"}},
        "next": {"type": "string", "description": "What went wrong, or how to go on."},
    },
    "required": ["run_id", "status", "output"],
}


class _Lines:
    """The channel in the form that the SDK takes."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.write = channel.write
        self.closed = False

    async def __aiter__(self) -> AsyncIterator[str]:
        while message := await self._channel.receive():
            yield json.dumps(message)
        self.closed = True

    async def flush(self) -> None:
        pass


async def serve(
    world: World,
    offered: Sequence[tuple[Blueprint, Options]],
    channel: Channel,
) -> None:
    """Serve the host until it closes the connection."""
    lines = _Lines(channel)
    tools = _Tools(world, offered, lines)
    server = Server(
        "tickwork", version=version("tickwork"), on_list_tools=tools.list, on_call_tool=tools.call
    )

    async def run() -> None:
        async with stdio_server(cast(Any, lines), cast(Any, lines)) as (received, sent):
            await server.run(received, sent, server.create_initialization_options())

    serving = asyncio.create_task(run())
    try:
        await asyncio.shield(serving)
    finally:
        lines.closed = True
        serving.cancel()
        await asyncio.wait([serving])


def _describe(blueprint: Blueprint) -> types.Tool:
    name = blueprint.agent.name
    inputs = blueprint.inputs
    if "run_id" in inputs:
        raise UsageError(f"{name} has an input named run_id, which its tool needs. Rename it.")
    return types.Tool(
        name=re.sub(r"[^A-Za-z0-9_-]", "_", name),
        description=blueprint.agent.description or f"Give the agent {name} a task.",
        input_schema={
            "type": "object",
            "properties": {
                "task": {"type": "string", "description": "What the agent should do."},
                **{key: {"type": "string"} for key in inputs},
                "run_id": {"type": "string", "description": RUN_ID},
            },
            "required": ["task", *(key for key, needed in inputs.items() if needed)],
            "additionalProperties": False,
        },
        output_schema=RESULT,
    )


class _Tools:
    def __init__(
        self, world: World, offered: Sequence[tuple[Blueprint, Options]], lines: _Lines
    ) -> None:
        self._world = world
        self._lines = lines
        self._tools: dict[str, tuple[types.Tool, Blueprint, Options]] = {}
        for blueprint, options in offered:
            tool = _describe(blueprint)
            if tool.name in self._tools:
                raise UsageError(f"two blueprints are named {tool.name}. Rename one.")
            self._tools[tool.name] = tool, blueprint, options

    async def list(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool for tool, *_ in self._tools.values()])

    async def call(self, context: Context, params: types.CallToolRequestParams) -> Outcome:
        if params.name not in self._tools:
            raise MCPError(types.INVALID_PARAMS, unknown("tool", params.name[:200], self._tools))
        tool, blueprint, options = self._tools[params.name]
        given = dict(params.arguments or {})
        try:
            earlier = params.request_state or given.get("run_id")
            _check(given, tool.input_schema | ({"required": []} if earlier else {}))
            own = {"mcp": tool.name, "folder": str(options["workdir"])}
            options = options | {"metadata": {**(options.get("metadata") or {}), **own}}
            id = earlier or secrets.token_hex(6)
            async with ClientConversation(self._world, id, blueprint, options) as conversation:
                # Any other run could have rights that this server was not started with.
                if earlier and not (
                    conversation.begun
                    and (await conversation.run.info()).metadata == options["metadata"]
                ):
                    raise UnknownRun(f"{tool.name} has no run {id!r:.100} here")
                try:
                    return await _attend(context, conversation, await _act(conversation, params))
                except asyncio.CancelledError:
                    # If the host has gone, the run is paused when its world closes.
                    if not self._lines.closed:
                        with anyio.CancelScope(shield=True):
                            await _abandon(conversation, whole=not given.get("run_id"))
                    raise
        except TickworkError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)


def _check(arguments: dict[str, Any], schema: dict[str, Any]) -> None:
    for error in jsonschema_rs.iter_errors(schema, arguments):
        place = "".join(f"{key}: " for key in error.instance_path)
        raise UsageError(f"the arguments do not fit: {place}{error.message[:300]}")


async def _abandon(conversation: ClientConversation, *, whole: bool) -> None:
    await conversation.stop()
    if whole and conversation.begun and await conversation.run.status() not in ENDED:
        await conversation.run.cancel()


async def _act(
    conversation: ClientConversation, params: types.CallToolRequestParams
) -> Events | None:
    """Do what the call asks. Return the events, or None if a person put a question aside."""
    inputs = dict(params.arguments or {})
    task = inputs.pop("task", "")
    inputs.pop("run_id", None)
    asked = await conversation.questions()
    if params.request_state:
        for question in asked:
            form = (params.input_responses or {}).get(question.id)
            if isinstance(form, types.ElicitResult):
                return await _answer(conversation, question, form)
        return await conversation.go_on()
    if conversation.begun and not task.strip():
        return await conversation.go_on()
    if asked and asked[0].kind == "approval":  # The caller is a model, and may not approve.
        raise Conflict(_how_to_answer(conversation, asked[0]))
    return await conversation.say(Message(task, inputs=inputs), answers=True)


async def _answer(
    conversation: ClientConversation, question: ev.Question, form: types.ElicitResult
) -> Events | None:
    if question not in await conversation.questions():
        return await conversation.go_on()
    if form.action == "accept":
        return await conversation.answer(
            {question.id: str((form.content or {}).get("answer") or "")}
        )
    if form.action == "decline" and question.kind in ("approval", "confirm"):
        return await conversation.answer({question.id: "no"})
    return None


async def _attend(
    context: Context, conversation: ClientConversation, events: Events | None
) -> Outcome:
    """Report progress and ask the host's user any questions, until there is a result."""
    steps = itertools.count(1)
    capabilities = context.session.client_capabilities
    elicitation = capabilities and capabilities.elicitation
    shows_forms = elicitation and (elicitation.form or not elicitation.url)
    while events:
        async for event in events:
            news = _progress(event)
            if news:
                await context.session.report_progress(next(steps), message=news)
        if not (shows_forms and conversation.reply.questions):
            break
        question = conversation.reply.questions[0]
        form = _form(question)
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:  # The host will call again.
            request = types.ElicitRequest(params=form)
            return types.InputRequiredResult(
                input_requests={question.id: request}, request_state=conversation.id
            )
        try:
            filled = await context.session.elicit_form(
                form.message, form.requested_schema, context.request_id
            )
        except MCPError:
            break
        events = await _answer(conversation, question, filled)
    return await _result(conversation)


def _progress(event: ev.Event) -> str | None:
    match event:
        case ev.AgentSpawned(agent=ev.ROOT):
            return f"started run {event.run}"
        case ev.StageEntered():
            return f"stage {event.stage}"
        case ev.ToolCalled():
            return f"calling {event.tool}"
        case ev.StatusChanged() if event.code in ev.AT_WORK:
            return f"waiting: {event.reason}"
        case ev.AgentEnded() if event.agent != ev.ROOT:
            return f"agent {event.agent} is {event.status}"
    return None


def _form(question: ev.Question) -> types.ElicitRequestFormParams:
    choices = {"enum": list(question.options)} if question.options else {}
    return types.ElicitRequestFormParams(
        message=in_words(question),
        requested_schema={
            "type": "object",
            "properties": {"answer": {"type": "string", "title": "Answer", **choices}},
            "required": [] if question.optional else ["answer"],
        },
    )


def _how_to_answer(conversation: ClientConversation, question: ev.Question) -> str:
    again = f'call this tool again with run_id "{conversation.id}"'
    if question.kind != "approval":
        return f"The agent asks: {in_words(question)}\n\nTo answer, {again} and the answer as task."
    return (
        f"The agent needs a person's approval: {in_words(question)}\n\nAsk the user to decide, "
        f"with the command `tickwork answer {conversation.run.id} yes` or `no`. "
        f"Then {again} and an empty task."
    )


async def _result(conversation: ClientConversation) -> types.CallToolResult:
    reply = conversation.reply
    result = await conversation.run.result()
    result.questions = [question for question in result.questions if question.kind != "tool"]
    result.run_id = conversation.id
    result.output = reply.output
    error = reply.error or ("the run was cancelled" if result.status == "cancelled" else None)
    texts = [error or reply.output]
    advice = error
    if result.questions and not error:
        advice = _how_to_answer(conversation, result.questions[0])
        texts = [advice]
    elif result.status == "waiting":
        texts.append(f'To reply, call this tool again with run_id "{conversation.id}".')
        advice = error or texts[-1]
    return types.CallToolResult(
        content=[types.TextContent(text=text) for text in texts],
        # Some hosts show their model only the structured content.
        structured_content=result.to_dict() | ({"next": advice} if advice else {}),
        is_error=bool(error),
    )
