"""Pydantic AI, which stores nothing."""

import asyncio
from collections.abc import AsyncIterable

import workload
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def read_all(_: object, events: AsyncIterable[object]) -> None:
    async for _ in events:
        pass


async def main() -> None:
    given = workload.options()
    provider = OpenAIProvider(openai_client=workload.sdk_client(given.url))
    Agent.instrument_all(False)
    shared = Agent(
        OpenAIChatModel(workload.MODEL, provider=provider),
        name="bench",
        instructions=workload.INSTRUCTIONS,
        tools=[workload.lookup],
    )
    limits = UsageLimits(request_limit=1000)
    handler = read_all if given.stream else None

    async def agent(task: str) -> str:
        return (await shared.run(task, usage_limits=limits, event_stream_handler=handler)).output

    await workload.measure(given, agent)


if __name__ == "__main__":
    asyncio.run(main())
