"""The routes under /v1, driven by OpenAI's own Python client."""

import asyncio
import json
from contextlib import asynccontextmanager

import openai
import pytest

from support.model_server_replies import THOUGHT
from support.serving import TOKEN, client, command
from support.shop import PICTURE, STORY
from tickwork import World
from tickwork.runtime.home import store_path

QUESTION = (
    'Allow refund?\n\n    {\n      "order": "A1"\n    }\n\nAnswer with one of: yes, no, always.'
)


@asynccontextmanager
async def served(shop, *options):
    with command(*options, cwd=shop.work) as (_, url):
        async with openai.AsyncOpenAI(base_url=f"{url}v1", api_key=TOKEN) as api:
            yield api


async def say(api, messages, content, model="desk", stream=False, **more):
    """Adds the message and its reply to `messages`, as a chat interface does."""
    messages.append({"role": "user", "content": content})
    reply = await api.chat.completions.create(model=model, messages=messages, stream=stream, **more)
    if stream:
        text = "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
    else:
        text = reply.choices[0].message.content
    messages.append({"role": "assistant", "content": text})
    return text


@pytest.mark.parametrize("stream", [False, True])
async def test_a_conversation_stays_in_one_run_through_an_approval_and_a_crash(shop, stream):
    messages = [{"role": "system", "content": "Be kind."}]
    async with served(shop) as api:
        assert await say(api, messages, "Hello", stream=stream) == "Heard: Hello"
        asked = await say(api, messages, "Refund A1", stream=stream)
        assert asked == "Let me see.\n\n" * stream + QUESTION
    assert shop.refunds == []
    async with served(shop) as api:
        assert await say(api, messages, "Y", stream=stream) == "Result: refunded A1"
        await say(api, messages, "Refund A1", stream=stream)
        # A message that is no answer withdraws the call.
        reply = await say(api, messages, "Again", stream=stream)
        assert reply == "Heard: Hello, Refund A1, Refund A1, Again"
        await say(api, messages, "Look", stream=stream)
    assert (shop.refunds, len(await shop.runs())) == (["A1"], 1)


async def test_another_conversation_or_an_edited_one_gets_a_run_of_its_own(shop):
    async with served(shop) as api:
        await say(api, first := [], "Hello")
        await say(api, [*first], "Again", user="someone else")
        await say(api, [first[0], {"role": "assistant", "content": "Edited"}], "Again")
        assert "Edited" in shop.model.seen[-1].text
        assert len(await shop.runs()) == 3
        both = await asyncio.gather(say(api, [*first], "Again"), say(api, [*first], "Look"))
        assert both == ["Heard: Hello, Again", "Heard: Hello, Look"]
        assert len(await shop.runs()) == 4

        await say(api, ended := [], "Hello", model="clerk")
        assert await say(api, ended, "Again", model="clerk") == "Heard: Hello, Again"


async def test_an_approval_that_was_given_elsewhere_is_not_asked_for_again(shop):
    async with served(shop) as api, client(str(api.base_url).removesuffix("/v1/")) as http:
        await say(api, messages := [], "Refund A1")
        [run] = await shop.runs()
        await http.post(f"/api/runs/{run.id}/answers", json={"question": "q1", "value": "yes"})
        await http.get(f"/api/runs/{run.id}", params={"wait": 100})
        await say(api, messages, "Again")
    assert shop.model.seen[-1].results == ["refunded A1"]


async def test_a_yes_approves_only_the_call_that_the_client_was_shown(shop):
    messages = []
    async with served(shop) as api:
        assert "B1" in await say(api, messages, "Refund both")
        assert "B2" in await say(api, messages, "yes")
        assert await say(api, messages, "yes") == "Result: refunded B2"
        assert (sorted(shop.refunds), len(await shop.runs())) == (["B1", "B2"], 1)

        assert "B1" in await say(api, messages, "Refund both")
        assert "B2" in await say(api, [*messages], "yes")
        await say(api, messages, "yes")  # the same request again, as "Regenerate" sends it
    assert shop.refunds.count("B2") == 1


async def test_a_regenerated_reply_is_made_without_the_one_that_it_replaces(shop):
    async with served(shop) as api:
        await say(api, messages := [], "Hello")
        await say(api, [*messages], "Again")
        assert await say(api, messages, "Again") == "Heard: Hello, Again"
        assert await say(api, messages, "Look") == "Heard: Hello, Again, Look"
    assert len(await shop.runs()) == 2


async def test_an_unfinished_run_does_not_take_a_conversation_that_began_alike(shop):
    def other(first):
        return [{"role": "user", "content": first}, {"role": "assistant", "content": "Other"}]

    async with served(shop, "--max-tokens", "10") as api:
        for messages, text in ([], "Hello"), (other("Hello"), "Again"):
            with pytest.raises(openai.InternalServerError, match="paused"):
                await say(api, messages, text)
        assert len(await shop.runs()) == 2
        with pytest.raises(openai.ConflictError, match="Resume it"):
            await say(api, other("Hello")[:1], "Again")


async def test_hanging_up_stops_the_reply_and_the_conversation_goes_on(shop):
    messages = [{"role": "user", "content": "Tell a story"}]
    async with served(shop) as api:
        stream = await api.chat.completions.create(model="desk", messages=messages, stream=True)
        async for chunk in stream:
            if text := chunk.choices[0].delta.content:
                break
        await stream.close()
        assert STORY.startswith(text)
        await shop.reaches("waiting")
        messages.append({"role": "assistant", "content": text})
        assert await say(api, messages, "Again") == "Heard: Tell a story, Again"
    assert len(await shop.runs()) == 1


@pytest.mark.parametrize("shown", ["", THOUGHT])
async def test_reasoning_reaches_a_client_only_if_the_blueprint_shows_it(shop, shown):
    if shown:
        shop.show_reasoning()
    messages = [{"role": "user", "content": "Hello"}]
    async with served(shop) as api:
        stream = await api.chat.completions.create(model="desk", messages=messages, stream=True)
        deltas = [chunk.choices[0].delta.model_dump() async for chunk in stream]
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == shown
    assert "".join(delta["content"] or "" for delta in deltas) == "Heard: Hello"


async def test_hanging_up_also_stops_a_reply_that_is_not_streamed(shop):
    async with served(shop) as api:
        telling = asyncio.create_task(say(api, messages := [], "Tell a story"))
        await shop.is_telling()
        telling.cancel()
        await shop.reaches("waiting")
        assert await say(api, messages, "Again") == "Heard: Tell a story, Again"
    assert len(await shop.runs()) == 1


async def test_models_usage_and_structured_output(shop):
    hello = {"model": "desk", "messages": [{"role": "user", "content": "Refund A1"}]}
    async with served(shop, "--allow", "refund") as api:
        assert {"desk", "coder"} <= {model.id async for model in api.models.list()}
        assert (await api.models.retrieve("desk")).id == "desk"
        usage = (await api.chat.completions.create(**hello)).usage
        assert usage.prompt_tokens == sum(seen.tokens for seen in shop.model.seen)
        assert usage.total_tokens > usage.prompt_tokens

        await say(api, messages := [], "Hello")
        messages.append({"role": "user", "content": "Again"})
        async with api.chat.completions.stream(
            model="desk", messages=messages, stream_options={"include_usage": True}
        ) as stream:
            whole = await stream.get_final_completion()
        assert whole.usage.prompt_tokens == shop.model.seen[-1].tokens
        assert whole.choices[0].finish_reason == "stop"

        for stream in (False, True):
            inputs = {"inputs": {"shop": "north"}}
            text = await say(api, [], "It leaks.", "sorter", stream, extra_body=inputs)
            assert json.loads(text) == {"mood": "angry"}
        form = {"type": "json_schema", "json_schema": {"name": "m", "schema": {"type": "object"}}}
        text = await say(api, [], "Hello", "clerk", response_format=form)
        assert json.loads(text) == {"mood": "angry"}


async def test_errors_have_openais_shape_and_the_servers_checks_apply(shop):
    async with served(shop, "--max-tokens", "100k") as api:
        for kind, reason, attempt in [
            (openai.AuthenticationError, "token", say(api.copy(api_key="wrong"), [], "Hello")),
            (openai.NotFoundError, "desk", say(api, [], "Hello", model="dusk")),
            (openai.BadRequestError, "n:", say(api, [], "Hello", n=2)),
            (openai.BadRequestError, "empty", say(api, [], "")),
            (openai.BadRequestError, "audio", say(api, [], [{"type": "input_audio"}])),
            (openai.BadRequestError, "shop", say(api, [], "Hello", model="sorter")),
            (openai.APIStatusError, "MiB", say(api, [], "x" * 20_000_000)),
            (openai.PermissionDeniedError, "answer", say(api, [], "Hi", extra_headers=HOST)),
            (openai.PermissionDeniedError, "pages", say(api, [], "Hi", extra_headers=ORIGIN)),
            (openai.InternalServerError, "key is wrong", say(api, [], "Break", "clerk")),
            (openai.APIError, "key is wrong", say(api, [], "Break", "clerk", stream=True)),
        ]:
            with pytest.raises(kind) as caught:
                await attempt
            assert reason in caught.value.body["message"]
        assert len(await shop.runs()) == 2  # the client repeated neither failure
        async with client(str(api.base_url)) as http:
            for body in (b"{", b"[]", b'{"model": "desk", "messages": [7]}', b"[" * 100_000):
                refused = await http.post("chat/completions", content=body)
                assert refused.status_code == 400
                assert refused.json()["error"]["type"] == "invalid_request_error"
    async with served(shop, "--max-tokens", "10") as api:
        with pytest.raises(openai.InternalServerError, match="paused"):
            await say(api, [], "Hello")


HOST, ORIGIN = {"host": "shop.example"}, {"origin": "https://shop.example"}


async def test_an_image_reaches_the_model_and_its_conversation_stays_in_one_run(shop):
    def picture(text, url=f"data:image/png;base64,{PICTURE}"):
        return [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]

    async with served(shop) as api:
        await say(api, messages := [], picture("Look"))
        await say(api, messages, picture("Again"))
        await say(api, messages, "Hello")
        assert str(shop.model.seen[-1].body).count(PICTURE) == 2
        with pytest.raises(openai.BadRequestError, match="not fetched"):
            await say(api, [], picture("Look", f"{shop.model.url}/cat.png"))
    assert len(await shop.runs()) == 1


async def test_a_server_that_shuts_down_in_mid_reply_does_not_stop_the_reply(shop):
    story = [{"role": "user", "content": "Tell a story"}]
    with command(cwd=shop.work) as (process, url):
        async with openai.AsyncOpenAI(base_url=f"{url}v1", api_key=TOKEN) as api:
            stream = await api.chat.completions.create(model="desk", messages=story, stream=True)
            while not (text := (await anext(stream)).choices[0].delta.content):
                pass
            process.terminate()
            _, errors = await asyncio.to_thread(process.communicate)
            await stream.close()
    assert "Traceback" not in errors, errors
    assert [(run.status, run.code) for run in await shop.runs()] == [("paused", "interrupted")]
    async with served(shop) as api:
        story.append({"role": "assistant", "content": text})
        assert await say(api, story, "Again") == "Heard: Tell a story, Again"
    assert len(await shop.runs()) == 1


async def test_a_conversation_branches_at_an_approval_inside_a_script(shop):
    messages = []
    async with served(shop) as api:
        assert '"S1"' in await say(api, messages, "Use a script")
        assert '"S2"' in await say(api, messages, "yes")
    async with served(shop) as api:
        assert await say(api, [*messages], "yes") == "Result: ['refunded S1', 'refunded S2']"
        stopped = await say(api, messages, "no")
    assert "script was stopped" in stopped and stopped.endswith('- refund {"order":"S1"}: done')
    assert (shop.refunds, len(await shop.runs())) == (["S1", "S2"], 2)


async def test_an_account_at_its_limit_is_a_spent_quota(shop):
    async with World(store=store_path()) as world:
        await world.account("acme").set({"max_tokens": 1})
    async with served(shop, "--account", "acme") as api:
        with pytest.raises(openai.RateLimitError) as raised:
            await say(api, [], "Hello")
    assert (raised.value.code, len(await shop.runs())) == ("insufficient_quota", 1)
