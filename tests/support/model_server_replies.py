"""An answer in each dialect: as one body, and as the events of a stream."""

import json

THOUGHT = "Let me see."


def pieces(text):
    size = len(text) // 3 + 1
    return [text[at : at + size] for at in range(0, len(text), size)]


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def as_object(arguments):
    return {} if isinstance(arguments, str) else arguments


def write_anthropic(seen, answer, ids):
    blocks = []  # the block, how its stream opens, and its deltas
    if answer.think:
        block = {"type": "thinking", "thinking": THOUGHT, "signature": seen.signature}
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(THOUGHT)]
        deltas.append({"type": "signature_delta", "signature": seen.signature})
        blocks.append((block, {"thinking": "", "signature": ""}, deltas))
    if answer.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(answer.text)]
        blocks.append(({"type": "text", "text": answer.text}, {"text": ""}, deltas))
    for id, (name, arguments) in zip(ids, answer.calls, strict=True):
        block = {"type": "tool_use", "id": id, "name": name, "input": as_object(arguments)}
        deltas = [
            {"type": "input_json_delta", "partial_json": p} for p in pieces(as_text(arguments))
        ]
        blocks.append((block, {"input": {}}, deltas))
    usual = "tool_use" if ids else "end_turn"
    reason = {"end": usual, "length": "max_tokens", "refusal": "refusal"}[answer.stop]
    usage = {
        "input_tokens": seen.tokens - seen.cache_read - seen.cache_write,
        "cache_read_input_tokens": seen.cache_read,
        "cache_creation_input_tokens": seen.cache_write,
        "output_tokens": 1,
    }
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": seen.model}
    events = [{"type": "message_start", "message": {**message, "content": [], "usage": usage}}]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append(
            {"type": "content_block_start", "index": index, "content_block": block | empty}
        )
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    spent = {"output_tokens": answer.tokens}
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": spent})
    message |= {"content": [b for b, _, _ in blocks], "stop_reason": reason, "usage": usage | spent}
    return message, [*events, {"type": "message_stop"}]


def write_chat(seen, answer, ids):
    message, deltas = {"role": "assistant", "content": answer.text or None}, [{"role": "assistant"}]
    if answer.think:
        detail = {"type": "reasoning.text", "index": 0}
        message["reasoning_details"] = [detail | {"text": THOUGHT, "signature": seen.signature}]
        fragments = [*({"text": piece} for piece in pieces(THOUGHT)), {"signature": seen.signature}]
        deltas += [{"reasoning_details": [detail | fragment]} for fragment in fragments]
    deltas += [{"content": piece} for piece in pieces(answer.text)]
    for index, (id, (name, arguments)) in enumerate(zip(ids, answer.calls, strict=True)):
        head, text = {"id": id, "type": "function"}, as_text(arguments)
        whole = head | {"function": {"name": name, "arguments": text}}
        message.setdefault("tool_calls", []).append(whole)
        steps = [head | {"function": {"name": name}}]
        steps += [{"function": {"arguments": piece}} for piece in pieces(text)]
        deltas += [{"tool_calls": [{"index": index, **step}]} for step in steps]
    usual = "tool_calls" if ids else "stop"
    reason = {"end": usual, "length": "length", "refusal": "content_filter"}[answer.stop]
    cache = {"cached_tokens": seen.cache_read, "cache_write_tokens": seen.cache_write}
    usage = {
        "prompt_tokens": seen.tokens,
        "prompt_tokens_details": cache,
        "completion_tokens": answer.tokens,
        "total_tokens": seen.tokens + answer.tokens,
    }
    head = {"id": "chatcmpl-1", "created": 1, "model": seen.model}
    chunk = head | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    if seen.body.get("stream_options") == {"include_usage": True}:
        events.append(chunk | {"choices": [], "usage": usage})
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    whole = head | {"object": "chat.completion", "choices": choices, "usage": usage}
    return whole, [*events, "[DONE]"]


def write_responses(seen, answer, ids):
    items = []  # the item, how its stream opens, and its deltas
    if answer.think:
        item = {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [],
            "encrypted_content": seen.signature,
        }
        deltas = []
        if "summary" in seen.body.get("reasoning", ()):
            item["summary"] = [{"type": "summary_text", "text": THOUGHT}]
            part = {"part": {"type": "summary_text", "text": ""}, "summary_index": 0}
            delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
            deltas = [{"type": "response.reasoning_summary_part.added", **part}]
            deltas += [delta | {"delta": piece} for piece in pieces(THOUGHT)]
        items.append((item, {"encrypted_content": "partial", "summary": []}, deltas))
    if answer.text:
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        item["phase"] = "commentary" if ids else "final_answer"
        item["content"] = [{"type": "output_text", "text": answer.text, "annotations": []}]
        delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
        items.append((item, {"content": []}, [delta | {"delta": p} for p in pieces(answer.text)]))
    for id, (name, arguments) in zip(ids, answer.calls, strict=True):
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        item["arguments"] = as_text(arguments)
        delta = {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
        items.append((item, {"arguments": ""}, [delta]))
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": seen.model}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": []}
    events = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    for index, (item, empty, deltas) in enumerate(items):
        place = {"output_index": index}
        events.append({"type": "response.output_item.added", "item": item | empty, **place})
        events += [{**delta, "item_id": item["id"], **place} for delta in deltas]
        events.append({"type": "response.output_item.done", "item": item, **place})
    cache = {"cached_tokens": seen.cache_read, "cache_write_tokens": seen.cache_write}
    response |= {"output": [item for item, _, _ in items], "status": "completed"}
    response["usage"] = {
        "input_tokens": seen.tokens,
        "input_tokens_details": cache,
        "output_tokens": answer.tokens,
        "output_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": seen.tokens + answer.tokens,
    }
    if reason := {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.stop):
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    events.append({"type": f"response.{response['status']}", "response": response})
    return response, [event | {"sequence_number": n} for n, event in enumerate(events)]


def write_gemini(seen, answer, ids):
    calls = [{"functionCall": {"name": name, "args": as_object(a)}} for name, a in answer.calls]
    ending = calls or [{"text": ""}]
    if answer.think:
        ending[0]["thoughtSignature"] = seen.signature
    reason = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[answer.stop]
    usage = {
        "promptTokenCount": seen.tokens,
        "cachedContentTokenCount": seen.cache_read,
        "candidatesTokenCount": answer.tokens - 5,
        "thoughtsTokenCount": 5,
    }

    def response(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return {"candidates": [candidate], "usageMetadata": usage}

    shows = seen.body["generationConfig"].get("thinkingConfig", {}).get("includeThoughts")
    thought = [{"text": THOUGHT, "thought": True}] if shows and answer.think else []
    events = [response([part]) for part in thought]
    events += [response([{"text": piece}]) for piece in pieces(answer.text)]
    said = [{"text": answer.text}] if answer.text else []
    whole = response(thought + said + ending, finishReason=reason)
    return whole, [*events, response(ending, finishReason=reason)]


def error_body(api, status, message, code=None):
    if api == "gemini":
        return {"error": {"code": status, "message": message}}
    kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
    error = {"type": kinds.get(status, "api_error"), "message": message}
    return (
        {"type": "error", "error": error}
        if api == "anthropic"
        else {"error": error | {"code": code}}
    )


def error_event(api):
    if api == "openai-responses":
        return {"type": "error", "code": "server_error", "message": "overloaded"}
    return error_body(api, 503, "overloaded")


def overflow_body(api, sent, limit):
    messages = {
        "anthropic": f"prompt is too long: {sent} tokens > {limit} maximum",
        "gemini": f"The input token count ({sent}) exceeds the maximum number of tokens allowed "
        f"({limit}).",
    }
    openai = (
        f"The maximum context length is {limit} tokens. Your messages resulted in {sent} tokens."
    )
    return error_body(api, 400, messages.get(api, openai), "context_length_exceeded")


WRITERS = {
    "anthropic": write_anthropic,
    "openai-chat": write_chat,
    "openai-responses": write_responses,
    "gemini": write_gemini,
}
