"""A job's cases on Tickwork, as an evaluation, and the same cases on Pydantic AI."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jobs import Job

from tickwork import ToolContext, World
from tickwork.blueprints.stages import Stage
from tickwork.components.models import Usage
from tickwork.components.script import RUN_CODE
from tickwork.runtime import trial_folders
from tickwork.runtime.config import Config, ModelConfig
from tickwork.runtime.evals.cases import Case
from tickwork.runtime.evals.evaluation import Contender, Evaluation
from tickwork.runtime.evals.judging import Trial, why_failed
from tickwork.runtime.evals.scores import Score, Verdict
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.tools.base import Tool
from tickwork.runtime.tools.builtin import builtin_tools
from tickwork.runtime.tools.modules import load_module, tools_in

# Pydantic AI has no fan-out, so one agent does the work of the bundled `log-triage`.
TRIAGE = Stage(
    system_prompt="Count the messages of each log file, then answer.",
    available_tools=["count_messages"],
    max_iterations=15,
)


@dataclass
class Target:
    """A model, and the server that both runtimes reach it on."""

    model: str
    endpoint: Endpoint
    config: Config
    max_output_tokens: int
    scratch: Path  # This holds the trials' folders.
    recordings: Path | None = None  # Tickwork's trials are recorded in this folder.


async def on_tickwork(job: Job, cases: list[Case], target: Target) -> Score:
    limits = ModelConfig(context_window=job.window, max_output_tokens=target.max_output_tokens)
    own = target.config.models.get(target.model, limits)
    own = own.model_copy(update=limits.model_dump(exclude_none=True))
    config = target.config.model_copy(update={"models": {target.model: own}})
    contender = Contender(job.name, job.blueprint(), target.model)
    options = {"allow": ["*"], "output_type": job.output_type}
    evaluation = Evaluation(job.name, [contender], cases, target.scratch, options, check=job.check)
    async with World(config) as world:
        async for _ in evaluation.results(world, 1 if target.endpoint.local else 8):
            pass
        (score,) = evaluation.scores
        for verdict in score.verdicts:
            if target.recordings and verdict.run_id:
                recording = await (await world.get(verdict.run_id)).recording()
                (target.recordings / f"{verdict.case}.jsonl").write_bytes(recording)
    return score


async def on_pydantic_ai(job: Job, cases: list[Case], target: Target) -> Score:
    verdicts = [await _pydantic_trial(job, case, target) for case in cases]
    return Score(job.name, target.model, len(cases), verdicts)


async def _pydantic_trial(job: Job, case: Case, target: Target) -> Verdict:
    """With its defaults, and as many retries as Tickwork has. It keeps its whole history."""
    import pydantic_ai as ai

    blueprint = job.blueprint()
    known = builtin_tools()
    for file in blueprint.agent.tools:
        known |= {one.spec.name: one for one in tools_in(load_module(blueprint.folder / file))}
    folder = trial_folders.make(target.scratch, case.id, case.workdir, ())
    context = ToolContext(metadata=case.columns, workdir=folder)

    def wrapped(tool: Tool) -> ai.Tool:
        async def call(**arguments: Any) -> str:
            output = await tool.call(arguments, context)
            if output.is_error:
                raise ai.ModelRetry(output.text)
            return output.text

        return ai.Tool.from_schema(call, tool.spec.name, tool.spec.description, tool.spec.schema)

    model = _pydantic_model(target)
    usage = ai.RunUsage()

    async def ask(stage: Stage, output_type: Any) -> Any:
        tools = [wrapped(known[name]) for name in stage.available_tools if name != RUN_CODE]
        agent = ai.Agent(
            model, instructions=stage.system_prompt, tools=tools, output_type=output_type, retries=3
        )
        settings = ai.ModelSettings(max_tokens=target.max_output_tokens, timeout=3600)
        limits = ai.UsageLimits(request_limit=usage.requests + stage.max_iterations)
        task = case.columns["task"]
        done = await agent.run(task, usage=usage, usage_limits=limits, model_settings=settings)
        return done.output

    stage = TRIAGE if job.bundled else blueprint.stages[blueprint.entry]
    answer = ""
    try:
        if stage.transitions:
            menu = "; ".join(f"{name}: {edge.hint}" for name, edge in stage.transitions.items())
            router = Stage(system_prompt=f"Choose who answers the customer. {menu}")
            stage = blueprint.stages[await ask(router, Literal[*stage.transitions])]
        answer = await ask(stage, job.output_type or str)
        trial = Trial("", str(answer), answer, case.expected, case.columns, folder)
        failure = await why_failed(trial, job.check)
    except ai.AgentRunError as error:
        failure = str(error)
    tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    spent = Usage(usage.requests, cache_read_tokens=usage.cache_read_tokens, **tokens)
    return Verdict(case.id, 1, "", failure, str(answer), spent)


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
