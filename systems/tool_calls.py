"""Acting on a reply: its tool calls are checked, approved and run."""

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.agent_tools import callable_tools
from tickwork.components.inference import ANSWER_INSTEAD
from tickwork.components.tick import Tick
from tickwork.systems.call_checks import advance_call
from tickwork.systems.context.tool_results import close_round
from tickwork.systems.flow import StageError, move, notify, place, warn
from tickwork.systems.reply_hook import CUT_TEXT, MAX_FAULTS
from tickwork.systems.scripts import run_script
from tickwork.systems.stage_hooks import run_hook
from tickwork.systems.stages.transitions import chat_goes_on

CUT_THOUGHT = "The output limit was reached before your answer began. Think less, and answer now."


def act_on_reply(tick: Tick, agent: Agent) -> None:
    cursor = agent.cursor
    if agent.stage.spec.hooks.after_inference:  # Only a reply stored with no verdict needs a job.
        text = run_hook(tick, agent, "after_inference", str, text=cursor.reply.text)
        if text is not None:
            text = text if text.strip() else ""
            if text != cursor.reply.text:
                tick.record(agent, ev.ReplyEdited(text))
    if cursor.stop == "refusal":
        if cursor.reply.calls or not chat_goes_on(agent):
            raise StageError(
                f"the model refused to answer: {cursor.reply.text[:300]}".rstrip(": "),
                "model_refused",
            )
        warn(tick, agent, "the model refused to answer a message")
    if cursor.reply.calls:
        hopeless = cursor.faults > MAX_FAULTS and any(call.broken for call in cursor.reply.calls)
        if hopeless and not chat_goes_on(agent):  # A chat's guards end only its turn.
            raise StageError(
                f"{cursor.faults} replies in a row had tool calls that were cut off. Raise "
                "max_output_tokens, or ask for smaller steps"
                if cursor.stop == "length"
                else f"{cursor.faults} replies in a row had tool calls that could not be read. "
                "Use a model that is trained to call tools, or offer it fewer",
                "bad_tool_calls",
            )
        _run_batch(tick, agent)
    elif cursor.stop == "no_call":
        notify(tick, agent, ANSWER_INSTEAD)
        move(tick, agent, "ready")
    elif cursor.stop == "length" and cursor.faults <= MAX_FAULTS:
        # For a withheld reply, the notice goes with its text, outside the window.
        if not cursor.withheld:
            notify(tick, agent, CUT_TEXT if cursor.reply.text else CUT_THOUGHT)
        move(tick, agent, "ready")
    else:
        if cursor.stop == "length":
            warn(tick, agent, f"the output limit cut off the answer of {place(agent)}")
        move(tick, agent, "listening" if agent.chats else "ending")


def _run_batch(tick: Tick, agent: Agent) -> None:
    """Start the reply's tool calls, and close the round once they all have results.

    Read-only calls run together. Any other call waits for those before it, and holds up those after
    it. A call that has begun to wait holds up no other, but what follows a sleep runs after it.
    """
    cursor = agent.cursor
    calls = cursor.round
    tools = callable_tools(agent)
    busy = False
    asleep = False
    for index, call in enumerate(cursor.reply.calls):
        if index in calls.results:
            continue
        spec = tools.get(call.name)
        is_sleep = spec is not None and spec.is_sleep
        alone = spec is not None and not spec.read_only and index not in calls.waiting
        if (alone and busy) or (asleep and not is_sleep):
            return
        script = calls.script
        if not (script and script.started.index == index):
            advance_call(tick, agent, index, call)
        if calls.script and calls.script.started.index == index:
            run_script(tick, agent, calls.script)
        if index in calls.results:
            continue
        if alone:
            return
        asleep = asleep or is_sleep
        busy = busy or index not in calls.waiting
    if not (busy or calls.waiting):
        _close(tick, agent)


def _close(tick: Tick, agent: Agent) -> None:
    cursor = agent.cursor
    if cursor.fan:
        close_round(tick, agent, "splitting")
    elif cursor.round.concluded:
        close_round(tick, agent, "ending")
    else:
        close_round(tick, agent, "ready")
    tick.mark(agent)
