"""A blueprint as an editor's agent, by the Agent Client Protocol. A session is a conversation."""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.errors import TickworkError
from tickwork.blueprints.policy import McpServer
from tickwork.components import events as ev
from tickwork.components.models import Usage
from tickwork.runtime.core.launching import Options, resolve_workdir
from tickwork.runtime.errors import UnknownRun, UsageError
from tickwork.runtime.protocols import acp_updates, editor_servers
from tickwork.runtime.protocols.acp_updates import text_block
from tickwork.runtime.protocols.conversation import ClientConversation, Events, Message, Point
from tickwork.runtime.protocols.replies import call_id_of, exchanges, in_words
from tickwork.runtime.protocols.stdio import Channel
from tickwork.runtime.protocols.text_stream import TextStream
from tickwork.runtime.run import state_of
from tickwork.runtime.threads import in_thread
from tickwork.runtime.world import World

# A function that returns an unopened world, with these MCP servers added to its config.
Worlds = Callable[[Mapping[str, McpServer]], World]
PAGE = 200  # One answer lists this many sessions.
# These are error codes of JSON-RPC.
NOT_FOUND = -32002
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


@dataclass
class _Session:
    """An editor's thread. Its own world has the editor's servers, so that no run stores them."""

    id: str
    workdir: Path
    blueprint: Blueprint
    world: World
    exits: AsyncExitStack
    # The names of the editor's servers. Once they have been tried, only those that work are left.
    servers: list[str]
    # A warning for each server whose settings cannot be used.
    warnings: list[str]
    servers_tried: bool = False
    prompts: set[asyncio.Task[None]] = field(default_factory=set)
    plan: list[schema.PlanEntry] = field(default_factory=list)  # The plan that the editor shows.


async def serve(
    blueprint: Blueprint,
    options: Options,
    worlds: Worlds,
    channel: Channel,
) -> None:
    """Serve the editor until it closes the connection."""
    async with AsyncExitStack() as exits:
        agent = _Agent(blueprint, options, worlds, exits)
        await acp.run_agent(cast(acp.Agent, agent), channel)


class _Agent:
    _editor: acp.Client

    def __init__(
        self, blueprint: Blueprint, options: Options, worlds: Worlds, exits: AsyncExitStack
    ) -> None:
        self._blueprint = blueprint
        self._options = options
        self._worlds = worlds
        self._exits = exits
        self._sessions = dict[str, _Session]()

    def on_connect(self, conn: acp.Client) -> None:
        self._editor = conn

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(
                name="tickwork", title=self._blueprint.agent.name, version=version("tickwork")
            ),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    # Sessions

    async def new_session(
        self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _protocol_errors():
            session = await self._open(secrets.token_hex(6), cwd, mcp_servers or [])
        return schema.NewSessionResponse(session_id=session.id)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _protocol_errors():
            session = await self._open(session_id, cwd, mcp_servers or [])
            try:
                async with self._conversation(session) as conversation:
                    await self._replay(session, conversation)
            except TickworkError:
                await self.close_session(session_id)
                raise
        return schema.LoadSessionResponse()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _protocol_errors():
            if cursor and not cursor.isdecimal():
                raise UsageError(f"{cursor!r:.100} is not a cursor that this agent gave")
            folder = {"folder": str(Path(cwd).resolve())} if cwd else {}
            async with self._worlds({}) as world:
                given = self._options.get("metadata") or {}
                wanted = {**given, "acp": self._blueprint.agent.name, **folder}
                runs = await world.runs(metadata=wanted)
        return acp_updates.sessions_page(runs, int(cursor) if cursor else None, PAGE)

    async def close_session(self, session_id: str, **_: Any) -> None:
        await self.cancel(session_id)
        session = self._sessions.pop(session_id, None)
        if session:
            # Entering the conversation waits until its prompts have stopped.
            async with self._conversation(session):
                pass
            await session.exits.aclose()

    async def _open(self, id: str, cwd: str, given: list[Any]) -> _Session:
        if not Path(cwd).is_absolute():
            raise UsageError(f"cwd must be an absolute path, not {cwd!r:.200}")
        workdir = Path(resolve_workdir(cwd))
        servers, warnings = editor_servers.read(given, workdir)
        await self.close_session(id)
        exits = await self._exits.enter_async_context(AsyncExitStack())
        world = await exits.enter_async_context(self._worlds(servers))
        session = _Session(id, workdir, self._blueprint, world, exits, list(servers), warnings)
        self._sessions[id] = session
        return session

    async def _try_servers(self, session: _Session, conversation: ClientConversation) -> None:
        """Offer the editor's servers that work, and tell the user about the others."""
        if session.servers_tried:
            return
        problems = await editor_servers.problems(session.world, self._blueprint, session.servers)
        session.servers = [name for name in session.servers if name not in problems]
        session.blueprint = editor_servers.with_connectors(self._blueprint, session.servers)
        conversation.blueprint = session.blueprint
        for warning in (*session.warnings, *problems.values()):
            await self._write(session, f"Warning: {warning}\n\n")
        session.servers_tried = True

    async def _leave_run_without_its_servers(
        self, session: _Session, conversation: ClientConversation
    ) -> None:
        """A run cannot go on without a server that it began with, so a new run takes over."""
        if not conversation.begun:
            return
        stored = (await conversation.run.blueprints()).get(self._blueprint.agent.name)
        available = editor_servers.connectors(session.blueprint)
        if stored and editor_servers.connectors(stored) - available:
            await conversation.branch(Point(conversation.run.id), copy=False)

    def _metadata(self, session: _Session) -> dict[str, str]:
        given = self._options.get("metadata") or {}
        return {**given, "acp": self._blueprint.agent.name, "folder": str(session.workdir)}

    def _conversation(self, session: _Session) -> ClientConversation:
        own = Options(workdir=session.workdir, interactive=True, metadata=self._metadata(session))
        options = self._options | own
        return ClientConversation(session.world, session.id, session.blueprint, options)

    async def _replay(self, session: _Session, conversation: ClientConversation) -> None:
        expected = self._metadata(session)
        if not conversation.begun or (await conversation.run.info()).metadata != expected:
            name = self._blueprint.agent.name
            raise UnknownRun(f"{name} has no session {session.id!r:.100} in {session.workdir}")
        asked: list[ev.Question] = []
        for index, run in enumerate(await conversation.runs()):
            events = await run.history()
            if not index:
                await self._replay_history(session, events)
            for exchange in exchanges(events):
                match exchange.cause:
                    case ev.AgentSpawned(task=text) | ev.MessageSent(text=text):
                        await self._tell(session, schema.UserMessageChunk(content=text_block(text)))
                    case ev.QuestionAnswered(value=text) if _in_chat(asked):
                        await self._tell(session, schema.UserMessageChunk(content=text_block(text)))
                gap = ""
                asked = exchange.reply.questions
                for event in exchange.events:
                    if isinstance(event, ev.TextDelta):
                        await self._write(session, gap + event.text)
                        gap = "\n\n"
                    await self._tell(session, *acp_updates.tool_updates(event, session.workdir))
                if _in_chat(asked):
                    await self._write(session, gap + in_words(asked[0]))
        await self._update_plan(session, conversation)

    async def _replay_history(self, session: _Session, events: list[ev.Event]) -> None:
        """Show what was said in runs that have been deleted, which the oldest run began with."""
        spawned = next(event for event in events if isinstance(event, ev.AgentSpawned))
        for entry in spawned.history:
            if entry.kind == "user":
                await self._tell(session, schema.UserMessageChunk(content=text_block(entry.text)))
            elif entry.kind == "assistant" and entry.text:
                await self._write(session, entry.text)

    # Prompts

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _protocol_errors():
            session = self._sessions.get(session_id)
            if not session:
                raise UnknownRun(f"session {session_id!r:.100} is not open. Load it first.")
            conversation = self._conversation(session)
            async with AsyncExitStack() as exits:

                async def converse() -> None:
                    message = await in_thread(acp_updates.message_of, prompt)
                    await exits.enter_async_context(conversation)
                    await self._converse(session, conversation, message)

                work = asyncio.create_task(converse())
                session.prompts.add(work)
                try:
                    await work
                except asyncio.CancelledError:
                    if work in session.prompts:  # This is no Stop. The connection is closing.
                        raise
                    await conversation.stop()
                finally:
                    session.prompts.discard(work)
        reply = conversation.reply
        reason: schema.StopReason = "end_turn"
        if work.cancelled() or reply.stopped:
            reason = "cancelled"
        elif reply.last_reply and not reply.questions:
            root = (await state_of(conversation.run)).root
            reason = acp_updates.stop_reason(reply.last_reply, root, session.blueprint)
        if reply.error and reason in ("end_turn", "cancelled"):
            raise acp.RequestError(INTERNAL_ERROR, reply.error)
        if reply.error:
            await self._write(session, f"\n\n{reply.error}")
        return schema.PromptResponse(stop_reason=reason)

    async def cancel(self, session_id: str, **_: Any) -> None:
        session = self._sessions.get(session_id)
        while session and session.prompts:
            session.prompts.pop().cancel()

    async def _converse(
        self, session: _Session, conversation: ClientConversation, message: Message
    ) -> None:
        await self._try_servers(session, conversation)
        await self._leave_run_without_its_servers(session, conversation)
        asked = await conversation.questions()
        if asked and not _in_chat(asked):  # The editor was closed during a permission request.
            await self._show(session, conversation, await conversation.go_on())
            if conversation.reply.stopped:
                return
            await self._write(session, "\n\n")
        events = await conversation.say(message, answers=_in_chat(asked))
        await self._show(session, conversation, events)

    async def _show(
        self, session: _Session, conversation: ClientConversation, events: Events
    ) -> None:
        """Pass on a reply, through any permission requests."""
        while True:
            reply = conversation.reply
            text = TextStream(reply)
            window = 0
            async for event in events:
                piece = text.read(event)
                if piece:
                    await self._write(session, piece)
                elif isinstance(event, ev.ReasoningDelta):
                    thought = schema.AgentThoughtChunk(content=text_block(event.text))
                    await self._tell(session, thought)
                elif isinstance(
                    event, ev.EntryAdded | ev.EntriesReplaced | ev.EntriesRemoved | ev.SharedRead
                ):
                    await self._update_plan(session, conversation)
                await self._tell(session, *acp_updates.tool_updates(event, session.workdir))
                if isinstance(event, ev.ModelCalled):
                    window = event.window
                elif isinstance(event, ev.ModelReplied) and window and event.usage.input_tokens:
                    await self._update_usage(session, conversation, event.usage, window)
            if _in_chat(reply.questions):
                await self._write(session, text.paragraph(reply.final))
            if _in_chat(reply.questions) or not reply.questions:
                return
            question = reply.questions[0]
            answer = await self._ask(session, conversation, question)
            if answer is None:
                await conversation.stop()
                reply.stopped = True
                return
            still_open = question in await conversation.questions()
            events = await conversation.answer({question.id: answer} if still_open else {})

    async def _ask(
        self, session: _Session, conversation: ClientConversation, question: ev.Question
    ) -> str | None:
        own = call_id_of(await state_of(conversation.run), question)
        # The editor has not been shown the calls of a child, so those get an id here.
        id = own or f"{conversation.run.id}/{question.id}"
        call = acp_updates.call_to_approve(question, id, session.workdir)
        if not own:
            await self._tell(
                session, schema.ToolCallStart(tool_call_id=id, title=call.title or question.prompt)
            )
        given = await self._editor.request_permission(
            session_id=session.id, tool_call=call, options=acp_updates.permission_options(question)
        )
        answer = given.outcome.option_id if given.outcome.outcome == "selected" else None
        allowed: schema.ToolCallStatus = "in_progress" if own else "completed"
        status: schema.ToolCallStatus = "failed" if answer in (None, "no") else allowed
        await self._tell(
            session, schema.ToolCallProgress(tool_call_id=id, status=status, content=call.content)
        )
        return answer

    async def _update_usage(
        self, session: _Session, conversation: ClientConversation, call: Usage, window: int
    ) -> None:
        """Tell the editor how full the window is, and what all the session's runs have cost."""
        *earlier, current = await conversation.runs()
        total = (await state_of(current)).usage
        for run in earlier:
            total += (await run.info()).usage
        dollars = total.cost_usd
        cost = None if dollars is None else schema.Cost(amount=dollars, currency="USD")
        used = call.input_tokens + call.output_tokens
        await self._tell(session, schema.UsageUpdate(used=used, size=window, cost=cost))

    async def _update_plan(self, session: _Session, conversation: ClientConversation) -> None:
        plan = acp_updates.plan_of((await state_of(conversation.run)).root, session.blueprint)
        if plan != session.plan:
            session.plan = plan
            await self._tell(session, schema.AgentPlanUpdate(entries=plan))

    async def _write(self, session: _Session, text: str) -> None:
        await self._tell(session, schema.AgentMessageChunk(content=text_block(text)))

    async def _tell(self, session: _Session, *updates: Any) -> None:
        for update in updates:
            await self._editor.session_update(session_id=session.id, update=update)


def _in_chat(questions: list[ev.Question]) -> bool:
    """Return whether the first question is asked in words, and answered by the next prompt."""
    return bool(questions) and questions[0].kind != "approval"


@contextmanager
def _protocol_errors() -> Iterator[None]:
    try:
        yield
    except TickworkError as error:
        code = INTERNAL_ERROR
        if isinstance(error, UnknownRun):
            code = NOT_FOUND
        elif isinstance(error, UsageError):
            code = INVALID_PARAMS
        raise acp.RequestError(code, str(error)) from None
