"""Reads what a provider's own web search found, from each API's part of a reply.

An address is taken only from the provider's structured fields, and never from the model's text,
so the model cannot make one up.
"""

from tickwork.components.inference import Findings
from tickwork.runtime.providers.codec import Json

SUMMARY = "Summary: "  # This opens an excerpt that is in the model's words, and not the page's.


def read_claude_results(found: Findings, block: Json) -> None:
    content = block["content"]
    if isinstance(content, dict):
        found.error = content.get("error_code") or "unavailable"
        return
    found.searches += 1
    for result in content:
        found.add(result["url"], result.get("title"), date=result.get("page_age"))


def read_claude_citation(found: Findings, citation: Json) -> None:
    if citation.get("type") == "web_search_result_location":
        found.add(citation["url"], citation.get("title"), citation.get("cited_text"))


def read_openai_call(found: Findings, item: Json) -> None:
    if item.get("status") == "failed":
        found.error = "failed"
        return
    found.searches += 1
    for result in item.get("results") or ():
        found.add(result.get("url"), result.get("title"), result.get("snippet"))


def read_openai_citations(found: Findings, content: Json) -> None:
    """Give each cited page that has no excerpt the line of the reply that cites it."""
    for note in content.get("annotations") or ():
        if note.get("type") == "url_citation":
            page = found.pages.get(note["url"].removesuffix("?utm_source=openai"))
            if not (page and page.excerpts):
                before = content["text"][: note["start_index"]].strip()
                line = before.rpartition("\n")[2]
                url = page.url if page else note["url"]
                found.add(url, note.get("title"), line and SUMMARY + line)


def read_openrouter_citations(found: Findings, annotations: list[Json]) -> None:
    for note in annotations:
        cited = note.get("url_citation")
        if cited:
            found.searches = found.searches or 1
            found.add(cited["url"], cited.get("title"), cited.get("content"))


def read_gemini_grounding(found: Findings, grounding: Json) -> None:
    found.searches = max(found.searches, len(grounding.get("webSearchQueries") or ()))
    sources = [chunk.get("web") or {} for chunk in grounding.get("groundingChunks") or ()]
    for source in sources:
        found.add(source.get("uri"), source.get("title"))
    for support in grounding.get("groundingSupports") or ():
        said = (support.get("segment") or {}).get("text")
        for index in support.get("groundingChunkIndices") or ():
            if said and index < len(sources):
                found.add(sources[index].get("uri"), excerpt=SUMMARY + said)
