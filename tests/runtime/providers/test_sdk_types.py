"""Our requests, and the test server's replies, fit the types of the vendors' own SDKs."""

import json
from collections.abc import Iterator

import pytest
from pydantic import BaseModel, TypeAdapter

from support.hosted_search import search_reply, searched
from support.model_server import Answer
from support.model_server_replies import WRITERS
from support.pictures import image, pdf
from tickwork import File
from tickwork.components.entries import ToolCall

MODELS = {
    "anthropic": "lab/claude-sonnet-5-6",
    "openai-chat": "openai/gpt-6-luna",
    "openai-responses": "openai/gpt-6.2-sol",
    "gemini": "lab/gemini-4-neon",
}


def sdk_types(api):
    """The types of a request, a reply and an event."""
    if api == "anthropic":
        from anthropic import types

        return types.MessageCreateParams, types.Message, types.RawMessageStreamEvent
    if api == "openai-chat":
        from openai.types import chat

        return chat.CompletionCreateParams, chat.ChatCompletion, chat.ChatCompletionChunk
    if api == "openai-responses":
        from openai.types import responses

        return responses.ResponseCreateParams, responses.Response, responses.ResponseStreamEvent
    from google.genai import types

    class Body(BaseModel, extra="forbid"):
        contents: list[types.Content]
        systemInstruction: types.Content
        tools: list[types.Tool]
        generationConfig: types.GenerationConfig
        toolConfig: types.ToolConfig | None = None
        serviceTier: types.ServiceTier | None = None

    return Body, types.GenerateContentResponse, types.GenerateContentResponse


def drain(value):
    """Pydantic checks an `Iterable` field only as it is read."""
    if isinstance(value, dict):
        return {key: drain(item) for key, item in value.items()}
    return [drain(item) for item in value] if isinstance(value, list | Iterator) else value


@pytest.fixture
async def conversation(lab, api, stream):
    think = api != "openai-chat"  # reasoning fields there are other vendors' extensions
    answers = [
        Answer("Looking.", [("lookup", {"key": "a"}), ("note", {})], think=think),
        Answer("Cut", stop="length", think=think),
        Answer("No.", stop="refusal", think=think),
    ]
    agent = lab.agent(api, *answers, model=MODELS[api], stream=stream)
    agent.add("assistant", "From another model.", calls=(ToolCall("a.b", "lookup", "{}"),))
    agent.add("result", "failed", call_id="a.b", is_error=True)
    files = (File(image()).attachment, File(pdf("Total 42")).attachment)
    agent.add("assistant", calls=(ToolCall("shot", "lookup", "{}"),))
    agent.add("result", "Two files.", call_id="shot", files=files)
    agent.add("user", "And these?", files=files)
    for allowed in (None, ("note",), ()):
        await agent.step(allowed=allowed, parameters={"temperature": 0.5})
    return list(zip(agent.server.seen, answers, strict=True))


async def test_requests_hold_only_what_the_sdk_declares(api, conversation):
    adapter = TypeAdapter(sdk_types(api)[0])
    for seen, _ in conversation:
        if api == "gemini":  # its types forbid unknown keys themselves
            adapter.validate_json(json.dumps(seen.body))
        else:  # these drop unknown keys
            assert drain(adapter.validate_python(seen.body)) == seen.body


async def test_reply_fixtures_are_what_the_sdk_expects(api, conversation):
    reply_type, event_type = map(TypeAdapter, sdk_types(api)[1:])
    for seen, answer in conversation:
        whole, events = WRITERS[api](seen, answer, ["a", "b"][: len(answer.calls)])
        reply_type.validate_json(json.dumps(whole))
        for event in events:
            if event != "[DONE]":
                event_type.validate_json(json.dumps(event))


async def test_a_search_and_its_reply_fit_the_sdk(lab, api):
    if api == "openai-chat":
        pytest.skip("OpenAI's SDK does not have OpenRouter's search")
    agent = lab.agent(api, policy=searched, model=MODELS[api])
    await agent.step(tools=(), search=True, memo=None, parameters={"effort": "low", "tier": "flex"})
    (seen,) = agent.server.seen
    request_type, reply_type, event_type = map(TypeAdapter, sdk_types(api))
    if api == "gemini":
        request_type.validate_json(json.dumps(seen.body))
    else:
        assert drain(request_type.validate_python(seen.body)) == seen.body
    whole, events = search_reply(seen)
    reply_type.validate_json(json.dumps(whole))
    for event in events:
        event_type.validate_json(json.dumps(event))
