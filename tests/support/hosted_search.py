"""What each provider answers to a request that has its own web search as a tool."""

from support.model_server import Answer
from support.model_server_replies import WRITERS
from support.model_server_requests import is_search

PAGES = [
    {"title": "Harbour news", "url": "https://news.example/harbour", "text": ""},
    {"title": "Tide tables", "url": "https://tides.example/", "text": "High tide is at 14:10."},
]
CITED = PAGES[1]
SAID = "It has the tides. See also https://made-up.example/."
SEARCH_TOKENS = 9000  # The results add this many tokens to the input.


def asks_for_search(seen):
    return any(map(is_search, seen.body.get("tools", ())))


def searched(seen):
    """The answer, streamed if that was asked for."""
    whole, events = search_reply(seen)
    return Answer(raw=events if seen.stream else whole)


def search_reply(seen):
    seen.tokens += SEARCH_TOKENS
    whole, events = WRITERS[seen.api](seen, Answer(SAID, think=False), [])
    _ADD_RESULTS[seen.api](whole, events)
    return whole, events


def _anthropic(whole, events):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    results = [
        {
            "type": "web_search_result",
            "title": p["title"],
            "url": p["url"],
            "encrypted_content": "x",
        }
        for p in PAGES
    ]
    found = {"type": "web_search_tool_result", "tool_use_id": use["id"], "content": results}
    citation = {"type": "web_search_result_location", "url": CITED["url"], "encrypted_index": "x"}
    citation |= {"title": CITED["title"], "cited_text": CITED["text"]}
    whole["content"] = [use, found, whole["content"][0] | {"citations": [citation]}]
    for event in events:
        if "index" in event:
            event["index"] = 2
    query = {"type": "input_json_delta", "partial_json": '{"query": "tides"}'}
    cited = {"type": "citations_delta", "citation": citation}
    events.insert(2, {"type": "content_block_delta", "index": 2, "delta": cited})
    events[1:1] = [
        {"type": "content_block_start", "index": 0, "content_block": use},
        {"type": "content_block_delta", "index": 0, "delta": query},
        {"type": "content_block_start", "index": 1, "content_block": found},
    ]


def _responses(whole, events):
    results = [
        {"type": "text_result", "title": p["title"], "url": p["url"], "snippet": p["text"]}
        for p in PAGES
    ]
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "results": results}
    search["action"] = {"type": "search", "query": "tides"}
    citation = {"type": "url_citation", "url": CITED["url"] + "?utm_source=openai"}
    citation |= {"title": CITED["title"], "start_index": 17, "end_index": 18}
    whole["output"][0]["content"][0]["annotations"] = [citation]
    whole["output"].insert(0, search)
    done = {"type": "response.output_item.done", "item": search, "output_index": 0}
    events.insert(1, done | {"sequence_number": 0})


def _chat(whole, events):
    notes = [
        {
            "url": p["url"],
            "title": p["title"],
            "content": p["text"],
            "start_index": 0,
            "end_index": 0,
        }
        for p in PAGES
    ]
    annotations = [{"type": "url_citation", "url_citation": note} for note in notes]
    whole["choices"][0]["message"]["annotations"] = annotations
    events[1]["choices"][0]["delta"]["annotations"] = annotations


def _gemini(whole, events):
    grounding = {
        "webSearchQueries": ["tides"],
        "groundingChunks": [{"web": {"title": p["title"], "uri": p["url"]}} for p in PAGES],
        "groundingSupports": [{"segment": {"text": CITED["text"]}, "groundingChunkIndices": [1]}],
    }
    for response in (whole, events[-1]):
        response["candidates"][0]["groundingMetadata"] = grounding


_ADD_RESULTS = {
    "anthropic": _anthropic,
    "openai-responses": _responses,
    "openai-chat": _chat,
    "gemini": _gemini,
}
