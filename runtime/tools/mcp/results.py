"""The result of an MCP tool, as text and files for a model."""

import base64
import json
from typing import Any

from mcp import types

from tickwork.components.tools import ToolOutput
from tickwork.runtime.errors import UsageError
from tickwork.runtime.media.file import File, type_of

REPEATED = "[the data of a file in this result]"


def as_output(result: types.CallToolResult) -> ToolOutput:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    data = result.structured_content
    content = _with_images_in(data, result.content)
    blocks = [_as_file(block) or _as_text(block) for block in content]
    parts = [str(block) for block in blocks]
    files = tuple(block.attachment for block in blocks if isinstance(block, File))
    if data is not None and not _repeats(data, texts):
        parts.append(json.dumps(data, ensure_ascii=False))
    text = "\n".join(parts) or ("The tool failed." if result.is_error else "Done.")
    # Servers often repeat a file's base64 in the structured content, and in its copy as text.
    for encoded in map(_base64_of, content):
        if len(encoded) > len(REPEATED):
            text = text.replace(json.dumps(encoded)[1:-1], REPEATED).replace(encoded, REPEATED)
    return ToolOutput(text, is_error=bool(result.is_error), files=files)


def as_data(result: types.CallToolResult) -> ToolOutput:
    """Return the result for a script, which is its structured content if it has any."""
    if result.structured_content is not None and not result.is_error:
        return ToolOutput(json.dumps(result.structured_content, ensure_ascii=False), is_data=True)
    return ToolOutput("\n".join(map(_as_text, result.content)), is_error=bool(result.is_error))


def _with_images_in(data: Any, content: list[types.ContentBlock]) -> list[types.ContentBlock]:
    """Return the content, and after it the images that only the structured content has."""
    known = set(map(_base64_of, content))
    blocks = list(content)
    values = [data]
    for value in values:
        match value:
            case {"type": "image", "data": str(encoded), "mimeType": str(kind)}:
                if encoded not in known:
                    known.add(encoded)
                    blocks.append(types.ImageContent(data=encoded, mime_type=kind))
            case dict():
                values += value.values()
            case list():
                values += value
    return blocks


def _base64_of(block: types.ContentBlock) -> str:
    match block:
        case types.ImageContent(data=encoded) | types.AudioContent(data=encoded):
            return encoded
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=encoded)):
            return encoded
    return ""


def _repeats(data: Any, texts: list[str]) -> bool:
    """Whether the text holds the structured content already, as the protocol recommends."""
    if not texts:
        return False
    values = [_parsed(text) for text in texts]
    if data in values:
        return True
    # SDKs wrap a value that is not an object under one key, and send a list's items one by one.
    wrapped = list(data.values()) if isinstance(data, dict) else []
    return len(wrapped) == 1 and wrapped[0] in (*texts, *values, texts, values)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _as_file(block: types.ContentBlock) -> File | str | None:
    """Return an image or a PDF, or what is wrong with it, or None for any other content."""
    match block:
        case types.ImageContent(data=encoded):
            name = None
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=encoded, uri=uri)):
            name = str(uri).rpartition("/")[2]
        case _:
            return None
    try:
        data = base64.b64decode(encoded)
        return File(data, name) if type_of(data) else None
    except (UsageError, ValueError) as error:
        return f"[A file is not shown: {error}]"


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=resource):
            return f"[binary resource {resource.uri}]"
        case types.ResourceLink():
            return f"[resource {block.name}: {block.uri}]"
        case _:
            return f"[{block.type}, {block.mime_type}, {len(block.data) * 3 // 4} bytes]"
