"""One job on Tickwork, and the same job on Pydantic AI."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tomli_w
from jobs import Desk, Job

from tickwork import Blueprint, ToolContext, World
from tickwork.runtime.config import Config, ModelConfig
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.tools.base import Tool
from tickwork.runtime.tools.builtin import builtin_tools
from tickwork.runtime.tools.modules import load_module, tools_in

MAX_CALLS = 15  # of one agent


@dataclass
class Target:
    """A model, and the server that both runtimes reach it on."""

    model: str
    endpoint: Endpoint
    config: Config
    max_output_tokens: int
    recording: Path | None = None  # where Tickwork records the next trial


@dataclass
class Outcome:
    answer: Any  # None if the run failed
    calls: int
    input_tokens: int
    output_tokens: int
    error: str | None = None


def _name(tool: Tool | str) -> str:
    return tool if isinstance(tool, str) else tool.spec.name


def _blueprint(job: Job) -> Blueprint:
    stages: dict[str, dict[str, Any]] = {
        name: {
            "system_prompt": desk.instructions,
            "available_tools": list(map(_name, desk.tools)),
            "max_iterations": MAX_CALLS,
            "transitions": {},
        }
        for name, desk in job.desks.items()
    }
    first, *others = job.desks
    stages[first]["transitions"] = {name: {"hint": job.desks[name].hint} for name in others}
    return Blueprint.from_toml(tomli_w.dumps({"agent": {"name": "job"}, "stages": stages}))


async def on_tickwork(job: Job, folder: Path, target: Target) -> Outcome:
    limits = ModelConfig(context_window=job.window, max_output_tokens=target.max_output_tokens)
    own = target.config.models.get(target.model, limits)
    own = own.model_copy(update=limits.model_dump(exclude_none=True))
    config = target.config.model_copy(update={"models": {target.model: own}})
    tools = [one for desk in job.desks.values() for one in desk.tools if isinstance(one, Tool)]
    async with World(config, tools=tools) as world:
        run = await world.spawn(
            job.bundled or _blueprint(job),
            job.task,
            model=target.model,
            workdir=folder,
            allow=["*"],
            unattended=True,
            output_type=job.output_type,
            record=target.recording,
        )
        result = await run.result()
    answer = result.data if job.output_type else result.output
    usage = result.usage
    return Outcome(
        answer if result.status == "complete" else None,
        usage.calls,
        usage.input_tokens,
        usage.output_tokens,
        result.error or result.reason,
    )


async def on_pydantic_ai(job: Job, folder: Path, target: Target) -> Outcome:
    """With its defaults, and as many retries as Tickwork has. It keeps its whole history."""
    import pydantic_ai as ai

    known = builtin_tools()
    if job.bundled:
        bundled = Blueprint.load(job.bundled)
        for file in bundled.agent.tools:
            known |= {one.spec.name: one for one in tools_in(load_module(bundled.folder / file))}

    def wrapped(tool: Tool) -> ai.Tool:
        async def call(**arguments: Any) -> str:
            output = await tool.call(arguments, ToolContext(workdir=folder))
            if output.is_error:
                raise ai.ModelRetry(output.text)
            return output.text

        return ai.Tool.from_schema(call, tool.spec.name, tool.spec.description, tool.spec.schema)

    model = _pydantic_model(target)
    usage = ai.RunUsage()

    async def ask(desk: Desk, output_type: Any) -> Any:
        tools = [wrapped(known[one] if isinstance(one, str) else one) for one in desk.tools]
        agent = ai.Agent(
            model, instructions=desk.instructions, tools=tools, output_type=output_type, retries=3
        )
        settings = ai.ModelSettings(max_tokens=target.max_output_tokens, timeout=3600)
        limits = ai.UsageLimits(request_limit=usage.requests + MAX_CALLS)
        done = await agent.run(job.task, usage=usage, usage_limits=limits, model_settings=settings)
        return done.output

    answer = None
    error = None
    (chosen, *others) = job.desks
    try:
        if others:
            menu = "; ".join(f"{name}: {job.desks[name].hint}" for name in others)
            chosen = await ask(Desk(f"Choose who answers the customer. {menu}"), Literal[*others])
        answer = await ask(job.desks[chosen], job.output_type or str)
    except ai.AgentRunError as failure:
        error = str(failure)
    return Outcome(answer, usage.requests, usage.input_tokens, usage.output_tokens, error)


def _pydantic_model(target: Target) -> Any:
    endpoint = target.endpoint
    name = target.model.partition("/")[2]
    where = {"base_url": endpoint.url, "api_key": endpoint.key or "none"}
    if endpoint.api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(name, provider=AnthropicProvider(**where))
    if endpoint.api == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(name, provider=GoogleProvider(**where))
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIChatModel if endpoint.api == "openai-chat" else OpenAIResponsesModel
    return kind(name, provider=OpenAIProvider(**where))


RUNNERS = {"tickwork": on_tickwork, "pydantic-ai": on_pydantic_ai}
