"""Agno, which stores nothing."""

import asyncio
from uuid import uuid4

import workload
from agno.agent import Agent
from agno.models.openai import OpenAIChat


async def main() -> None:
    given = workload.options()
    client = workload.sdk_client(given.url)
    model = OpenAIChat(id=workload.MODEL, base_url=given.url, api_key="none", async_client=client)
    shared = Agent(
        model=model, system_message=workload.INSTRUCTIONS, tools=[workload.lookup], telemetry=False
    )

    async def agent(task: str) -> str:
        if not given.stream:
            return (await shared.arun(task, session_id=uuid4().hex)).content
        pieces = shared.arun(task, session_id=uuid4().hex, stream=True)
        return "".join([piece.content async for piece in pieces if piece.content])

    await workload.measure(given, agent)


if __name__ == "__main__":
    asyncio.run(main())
