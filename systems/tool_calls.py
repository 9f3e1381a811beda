"""Acting on a reply: its tool calls are checked, approved and run."""

from typing import Any

import msgspec

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.approvals import ALWAYS, ALWAYS_COMMAND
from tickwork.components.entries import LEVELS, ToolCall
from tickwork.components.jobs import RunTool
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolError, ToolOutput, ToolSpec
from tickwork.systems.context.tool_results import (
    close_round,
    finish_call,
    refusal,
    room_for_page,
)
from tickwork.systems.flow import (
    StageError,
    Suspended,
    ask,
    enqueue,
    move,
    notify,
    place,
    unknown_outcome,
    warn,
)
from tickwork.systems.policy.permissions import leaks, permission, sandbox_of
from tickwork.systems.reply_hook import CUT_TEXT, MAX_FAULTS
from tickwork.systems.stage_hooks import run_hook
from tickwork.systems.stages.transitions import chat_goes_on
from tickwork.systems.tool_arguments import coerce, outline
from tickwork.systems.tools import ENGINE_TOOLS, Call
from tickwork.systems.tools.forms import answers_for
from tickwork.systems.tools.output import submission

CONSENTS = ("yes", ALWAYS, ALWAYS_COMMAND)
LONGEST_COMMAND = 600  # A command may ask for a timeout of at most this many seconds.
UNKNOWN = "Outcome unknown: the process stopped while this call ran. Check before repeating it."
CUT_CALL = "Not run: the output limit cut the arguments off. Make the call again with less in it."
NO_TOOLS = "No tool can be called now, so answer in text."
CUT_THOUGHT = "The output limit was reached before your answer began. Think less, and answer now."

_read_arguments = msgspec.json.Decoder(dict[str, Any]).decode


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
            raise StageError(f"the model refused to answer: {cursor.reply.text[:300]}".rstrip(": "))
        warn(tick, agent, "the model refused to answer a message")
    if cursor.reply.calls:
        hopeless = cursor.faults > MAX_FAULTS and any(call.broken for call in cursor.reply.calls)
        if hopeless and not chat_goes_on(agent):  # A chat's guards end only its turn.
            raise StageError(
                f"{cursor.faults} replies in a row had tool calls that were cut off. Raise "
                "max_output_tokens, or ask for smaller steps"
                if cursor.stop == "length"
                else f"{cursor.faults} replies in a row had tool calls that could not be read. "
                "Use a model that is trained to call tools, or offer it fewer"
            )
        _run_batch(tick, agent)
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
    it.
    """
    cursor = agent.cursor
    tools = agent.stage.tools.by_name
    busy = False
    for index, call in enumerate(cursor.reply.calls):
        if index in cursor.round.results:
            continue
        spec = tools.get(call.name)
        alone = spec is not None and not spec.read_only
        if alone and busy:
            return
        try:
            if index not in agent.jobs:
                output = _run(tick, agent, index, call, spec)
                if output:
                    finish_call(tick, agent, index, output)
                    continue
        except ToolError as error:
            _warn_of_refusal(tick, agent, index, str(error))
            finish_call(tick, agent, index, refusal(str(error)))
            continue
        except Suspended:
            pass
        if alone:
            return
        busy = True
    if not busy:
        if cursor.fan:
            close_round(tick, agent, "splitting")
        elif cursor.round.concluded:
            close_round(tick, agent, "ending")
        else:
            close_round(tick, agent, "ready")
        tick.mark(agent)


def _was_cut_off(agent: Agent, index: int) -> bool:
    """Whether a call with side effects has started, and did not stop to ask the user something."""
    calls = agent.cursor.round
    return index in calls.started and index not in calls.asking


def _warn_of_refusal(tick: Tick, agent: Agent, index: int, reason: str) -> None:
    """Tell the user of a refused call that had started, or that they were asked to approve."""
    cursor = agent.cursor
    name = cursor.reply.calls[index].name
    key = f"approval:{index}"
    if _was_cut_off(agent, index):
        warn(tick, agent, unknown_outcome(agent, name))
    elif key in cursor.outcomes:
        answer = cursor.outcomes[key]
        if answer is None or answer.text in CONSENTS:
            problem = reason.partition("\n")[0]
            warn(tick, agent, f"a call of {name} was put up for approval, but not run: {problem}")


def _run(
    tick: Tick, agent: Agent, index: int, call: ToolCall, spec: ToolSpec | None
) -> ToolOutput | None:
    """Check a call and return its result, or return None once it has become a job."""
    cursor = agent.cursor
    if _was_cut_off(agent, index) and not (spec and agent.plan.tools[call.name].idempotent):
        raise ToolError(UNKNOWN)
    allowed = cursor.call.allowed if cursor.call else None
    if call.broken and cursor.stop == "length":
        raise ToolError(CUT_CALL)
    if call.problem or spec is None or (allowed is not None and call.name not in allowed):
        offered = ", ".join(agent.stage.tools.by_name if allowed is None else allowed)
        problem = call.problem.rstrip(".") or f"{call.name} is not available now"
        advice = f"The tools you can call: {offered}." if offered else NO_TOOLS
        raise ToolError(f"Not run: {problem}. {advice}")
    if call.broken:
        raise ToolError("Not run: the arguments were not a JSON object. Make the call again.")
    try:
        arguments = _read_arguments(call.arguments)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ToolError(f"The arguments cannot be read: {error}") from None
    # The stage's own copy of the tool says more, but only to guide the model.
    spec = agent.plan.tools[call.name]
    if call.name == "submit_output":
        arguments = submission(agent, arguments)
    if agent.plan.check(spec.schema)(arguments):
        arguments = coerce(arguments, spec.schema)
        _check_arguments(agent, spec, arguments)
    if agent.stage.spec.hooks.on_tool_call:
        edited = run_hook(
            tick, agent, "on_tool_call", dict, f":{index}", tool=call.name, arguments=arguments
        )
        if edited is not None:
            arguments = edited
            _check_arguments(agent, spec, arguments)
    _check_permission(tick, agent, index, spec, arguments)
    engine_tool = ENGINE_TOOLS.get(call.name)
    if engine_tool and call.name not in agent.plan.facts.tools:
        result = engine_tool.run(Call(tick, agent, index), **arguments)
        return ToolOutput(result) if isinstance(result, str) else result
    timeout = _timeout(agent, spec, arguments)
    room = room_for_page(tick, agent, spec, arguments)
    work = RunTool(call.name, arguments, timeout, spec.read_only, sandbox_of(agent), room)
    work.answers = answers_for(tick, agent, index, call.name)
    enqueue(tick, agent, index, work)
    return None


def _timeout(agent: Agent, spec: ToolSpec, arguments: dict[str, Any]) -> float:
    """Return the call's timeout.

    A command may name its own, but not a longer one than the stage has set.
    """
    stage = agent.stage.spec
    if not spec.is_shell:
        return stage.tool_timeout_secs
    asked = arguments.get("timeout")
    if not asked:
        return stage.tool_timeout_secs
    chosen = "tool_timeout_secs" in stage.model_fields_set
    return float(min(asked, stage.tool_timeout_secs if chosen else LONGEST_COMMAND))


def _check_arguments(agent: Agent, spec: ToolSpec, arguments: dict[str, Any]) -> None:
    reasons = agent.plan.check(spec.schema)(arguments)
    if reasons:
        raise ToolError(
            f"The arguments do not fit {spec.name}: {'; '.join(reasons)}\n"
            f"Call it again, with arguments like {outline(spec.schema)}"
        )


def _check_permission(
    tick: Tick, agent: Agent, index: int, spec: ToolSpec, arguments: dict[str, Any]
) -> None:
    verdict = permission(agent, spec, arguments)
    name = spec.name
    key = f"approval:{index}"
    if verdict == "deny":
        warn(tick, agent, f"a call of {name} was refused, since tool_permissions denies it")
        raise ToolError(f"{name} is denied in this run.")
    # The call reads or stops a background job, and runs nothing.
    if spec.is_shell and arguments.get("job"):
        return
    tainted = leaks(agent, spec)
    if verdict == "allow" and not tainted and key not in agent.cursor.outcomes:
        return
    level = LEVELS[agent.window.taint]
    if agent.run.launch.unattended:
        why = f"the agent has seen {level} data" if tainted else f"--allow {name} would permit it"
        warn(tick, agent, f"a call of {name} was refused, since nobody can approve it; {why}")
        raise ToolError(f"{name} needs a person's approval, and this run is unattended.")
    prompt = f"Allow {name}?" + (f" It could send out {level} data." if tainted else "")
    lasting: tuple[str, ...]
    if tainted:
        lasting = ()
    elif spec.is_shell:
        lasting = (ALWAYS, ALWAYS_COMMAND)
    else:
        lasting = (ALWAYS,)
    options = ("yes", "no", *lasting)
    answer = ask(
        tick, agent, key, "approval", prompt, tool=name, arguments=arguments, options=options
    )
    if answer not in CONSENTS:
        raise ToolError(f"The user declined this call{answer.removeprefix('no') or '.'}")
