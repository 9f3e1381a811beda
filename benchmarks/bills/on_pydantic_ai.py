"""Run one job on Pydantic AI Harness: `on_pydantic_ai.py JOB URL`.

Compaction starts at 75% of the window and aims for 60%. It first clears all but the last three
results, and then summarises. `join` has code mode, and `catalog` defers its tools.
"""

import sys

from pydantic_ai import Agent, Tool, UsageLimits
from pydantic_ai.capabilities import CompactionThreshold
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai_harness import CodeMode, compaction
from workload import CUSTOMERS, JOBS, MODEL, TASK, tools_for


def main(job: str, url: str) -> None:
    window = JOBS[job].window
    clearing = compaction.ClearToolResults(keep_pairs=3)
    summarising = compaction.SummarizingCompaction(keep_messages=20)
    capabilities = [
        CompactionThreshold(tokens=int(window * 0.75)),
        compaction.TieredCompaction(tiers=[clearing, summarising], target_tokens=int(window * 0.6)),
    ]
    if job == "join":
        capabilities.append(CodeMode(max_tool_calls=CUSTOMERS + 1))
    agent = Agent(
        OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="none")),
        tools=[Tool(one, defer_loading=job == "catalog") for one in tools_for(job)],
        capabilities=capabilities,
    )
    agent.run_sync(TASK, usage_limits=UsageLimits(request_limit=None))


if __name__ == "__main__":
    main(*sys.argv[1:3])
