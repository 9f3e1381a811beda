"""LangGraph's prebuilt agent, with or without its SQLite checkpointer."""

import asyncio
import tempfile
from uuid import uuid4

import workload
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


async def main(folder: str) -> None:
    given = workload.options()
    model = ChatOpenAI(
        model=workload.MODEL,
        base_url=given.url,
        api_key="none",
        max_retries=0,
        timeout=600,
        streaming=given.stream,
        use_responses_api=False,
        http_async_client=workload.sdk_http(),
    )
    async with AsyncSqliteSaver.from_conn_string(f"{folder}/runs.db") as saver:
        graph = create_agent(
            model,
            [workload.lookup],
            system_prompt=workload.INSTRUCTIONS,
            checkpointer=saver if given.sqlite else None,
        )

        async def agent(task: str) -> str:
            settings = {"recursion_limit": 2000, "configurable": {"thread_id": uuid4().hex}}
            state = await graph.ainvoke({"messages": [("user", task)]}, settings)
            return state["messages"][-1].content

        await workload.measure(given, agent)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
