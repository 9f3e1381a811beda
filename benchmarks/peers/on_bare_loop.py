"""No runtime at all: the least that the workload costs on aiohttp. It checks and stores nothing."""

import asyncio
from typing import Any

import aiohttp
import workload
from msgspec.json import decode, encode

SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
TOOLS = [{"type": "function", "function": {"name": "lookup", "parameters": SCHEMA}}]


async def gather_deltas(response: aiohttp.ClientResponse) -> dict[str, Any]:
    words = []
    calls = []
    unfinished = b""
    async for data in response.content.iter_any():
        *events, unfinished = (unfinished + data).split(b"\n\n")
        for event in events:
            for choice in decode(event[6:])["choices"] if event.endswith(b"}") else ():
                words.append(choice["delta"].get("content") or "")
                calls += choice["delta"].get("tool_calls", [])
    return {"role": "assistant", "content": "".join(words), "tool_calls": calls}


async def main() -> None:
    given = workload.options()
    slots = asyncio.Semaphore(workload.IN_FLIGHT)
    url = f"{given.url}/chat/completions"
    headers = {"content-type": "application/json"}

    async def agent(task: str) -> str:
        history = [
            {"role": "system", "content": workload.INSTRUCTIONS},
            {"role": "user", "content": task},
        ]
        body = {
            "model": workload.MODEL,
            "stream": given.stream,
            "tools": TOOLS,
            "messages": history,
        }
        while True:
            async with slots, session.post(url, data=encode(body)) as response:
                if given.stream:
                    reply = await gather_deltas(response)
                else:
                    reply = decode(await response.read())["choices"][0]["message"]
            if not reply.get("tool_calls"):
                return reply["content"]
            history.append(reply)
            for call in reply["tool_calls"]:
                record = await workload.lookup(**decode(call["function"]["arguments"]))
                history.append({"role": "tool", "tool_call_id": call["id"], "content": record})

    async with aiohttp.ClientSession(headers=headers) as session:
        await workload.measure(given, agent)


if __name__ == "__main__":
    asyncio.run(main())
