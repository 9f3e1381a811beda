"""The OpenAI Agents SDK, which stores nothing."""

import asyncio

import agents
import workload


async def main() -> None:
    given = workload.options()
    agents.set_trace_processors([])
    agents.set_tracing_disabled(True)
    shared = agents.Agent(
        name="bench",
        instructions=workload.INSTRUCTIONS,
        model=agents.OpenAIChatCompletionsModel(workload.MODEL, workload.sdk_client(given.url)),
        tools=[agents.function_tool(workload.lookup)],
    )

    async def agent(task: str) -> str:
        if given.stream:
            run = agents.Runner.run_streamed(shared, task, max_turns=1000)
            async for _ in run.stream_events():
                pass
        else:
            run = await agents.Runner.run(shared, task, max_turns=1000)
        return run.final_output

    await workload.measure(given, agent)


if __name__ == "__main__":
    asyncio.run(main())
