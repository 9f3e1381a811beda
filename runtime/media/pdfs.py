"""Counting a PDF's pages, and reading its text.

A `ValueError` here holds the rest of a sentence that begins with the file's name.
"""

import io
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from tickwork.components.text import clean, estimate
from tickwork.runtime.media.images import DAMAGED

if TYPE_CHECKING:
    from pypdf import PdfReader

MAX_PAGES = 1000
SAMPLED = 4  # pages whose text stands for that of the rest
MAX_INFLATED = 32_000_000  # bytes of compressed objects that are searched for pages
NO_TEXT = "[This page has no text. It may be blank or a scan.]"
LOCKED = "is protected by a password, or encrypted. Save or print a copy that is not."

# With no handler at all, logging would print pypdf's remarks on each flaw that it repairs.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def measure(data: bytes) -> tuple[int, int | None]:
    """The number of pages, and an estimate of their text's tokens if pypdf is installed."""
    if b"%%EOF" not in data:
        raise ValueError(DAMAGED)
    try:
        with _opened(data) as pdf:
            pages = len(pdf.pages)
            chosen = range(0, pages if pages <= MAX_PAGES else 0, -(-pages // SAMPLED) or 1)
            sample = [estimate(pdf.pages[index].extract_text()) + 8 for index in chosen]
        tokens = sum(sample) * pages // len(sample) if sample else None
    except ImportError:
        pages = _count_pages(data)
        tokens = None
    if not pages:
        raise ValueError(DAMAGED)
    if pages > MAX_PAGES:
        raise ValueError(f"has {pages} pages, and the limit for a PDF is {MAX_PAGES}. Split it.")
    return pages, tokens


def text_of(data: bytes) -> str:
    """Each page's text under a heading, or nothing if no page has any. This needs pypdf."""
    with _opened(data) as pdf:
        pages = [clean(page.extract_text()).strip() for page in pdf.pages]
    sections = (f"[Page {number}]\n{text or NO_TEXT}" for number, text in enumerate(pages, 1))
    return "\n\n".join(sections) if any(pages) else ""


def unencrypted(data: bytes) -> bytes:
    """Many statements are encrypted but open with no password. Claude takes no such PDF."""
    if b"/Encrypt" in data:
        with suppress(ImportError), _opened(data) as pdf:
            if pdf.is_encrypted:
                from pypdf import PdfWriter

                PdfWriter(clone_from=pdf).write(out := io.BytesIO())
                return out.getvalue()
    return data


@contextmanager
def _opened(data: bytes) -> Iterator["PdfReader"]:
    from pypdf import PdfReader, errors

    try:
        yield PdfReader(io.BytesIO(data))
    except (errors.FileNotDecryptedError, errors.DependencyError):
        raise ValueError(LOCKED) from None
    except Exception:  # a damaged file can make the parser raise almost anything
        raise ValueError(DAMAGED) from None


def _count_pages(data: bytes) -> int:
    """Count page objects, also in compressed streams. An edited file may count a page twice."""
    if re.search(rb"/Encrypt\s*(\d|<<)", data):
        raise ValueError(LOCKED)
    texts = [data]
    left = MAX_INFLATED
    for match in re.finditer(rb"(?s)/ObjStm.{0,300}?stream\r?\n", data):
        with suppress(zlib.error):
            stream = data[match.end() : data.find(b"endstream", match.end())]
            texts.append(zlib.decompressobj().decompress(stream, left))
        left = left - len(texts[-1])
        if left <= 0:
            break
    return sum(len(re.findall(rb"/Type\s*/Page\b", text)) for text in texts)
