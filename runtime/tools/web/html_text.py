"""A web page as text that a model can read."""

import re
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from bs4.element import PageElement, PreformattedString, Tag

from tickwork.runtime.encodings import detect_encoding

_UNSEEN = re.compile(r"script|style|noscript|template|svg|nav|iframe|select")
_BLOCK = re.compile(r"p|div|br|hr|tr|[uod]l|d[td]|table|title|section|article|blockquote|pre|h\d")
_MARKS = {"li": "\n- "} | {f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)}
# `_Page` closes these elements, because Beautiful Soup's own way takes quadratic time.
_VOID = {"area", "base", "br", "col", "hr", "img", "input", "link", "meta", "source", "wbr"}
_MAX_DEPTH = 200
_MEDIA = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")


def readable(body: bytes, kind: str, charset: str | None = None, url: str = "") -> str:
    """Return a page as text. HTML loses its markup, but keeps headings, lists, code and links."""
    text = None if kind.startswith(_MEDIA) else _decode(body, charset)
    if text is None:
        return f"[{kind or 'binary data'}, {len(body)} bytes, which is not text]"
    if "html" not in (kind or text[:200].lower()):
        return text
    parts = ["\n"]
    # Without the tag, Beautiful Soup warns about text that looks like a URL or like XML.
    _write(_Page(f"<html>{text}", "html.parser", empty_element_tags=set()), parts, url)
    lines = "\n".join(line.rstrip() for line in "".join(parts).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", lines).strip()


def _decode(body: bytes, charset: str | None) -> str | None:
    """Return a page's text in the encoding that it declares, or None if the page is binary."""
    try:
        mark, detected = detect_encoding(body)
    except OSError:
        return None
    declared = charset or EncodingDetector.find_declared_encoding(body, is_html=True)
    if declared and not mark:
        with suppress(LookupError, ValueError):
            return body.decode(declared, "replace")
    return body[len(mark) :].decode(detected, "replace")


class _Page(BeautifulSoup):
    """A parsed page whose depth is limited."""

    def pushTag(self, tag: Tag) -> None:
        """Close the elements that need no end tag, and those past a depth limit."""
        last = self.tagStack[-1].name if self.tagStack else ""
        if last in _VOID or last == tag.name in ("p", "li") or len(self.tagStack) > _MAX_DEPTH:
            self.popTag()
            tag.parent = self.currentTag
        super().pushTag(tag)


def _write(node: PageElement, parts: list[str], url: str, verbatim: bool = False) -> None:
    """Append a node's text to `parts`. With `verbatim`, its white space is kept."""
    if isinstance(node, Tag) and not _UNSEEN.fullmatch(node.name):
        name = node.name
        href = str(node.get("href", ""))
        block = bool(_BLOCK.fullmatch(name))
        if name in ("td", "th") and not parts[-1].endswith("\n"):
            parts.append(" | ")
        elif block or name in _MARKS:
            parts.append(_MARKS.get(name, "\n"))
        for child in node.children:
            _write(child, parts, url, verbatim or name == "pre")
        if block and name not in _VOID:
            parts.append("\n")
        elif name == "a" and href and not href.startswith("#"):
            with suppress(ValueError):
                link = urljoin(url, href)
                if link.startswith("http"):
                    parts.append(f" <{link}>")
    elif isinstance(node, str) and not isinstance(node, PreformattedString):
        # Comments and declarations are the preformatted strings, and are left out.
        text: str = node
        if not verbatim:
            text = re.sub(r"\s+", " ", text)
            if parts[-1][-1].isspace():
                text = text.lstrip()
        if text:
            parts.append(text)
