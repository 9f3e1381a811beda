"""Counting a PDF's pages, and reading its text.

A `ValueError` here holds the rest of a sentence that begins with the file's name.
"""

import io
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tickwork.components.media import Attachment
from tickwork.components.text import clean, estimate
from tickwork.runtime.media.images import DAMAGED
from tickwork.runtime.media.parser_pool import TooComplex, parse

if TYPE_CHECKING:
    from pypdf import PageObject, PdfReader

MAX_PAGES = 1000
SAMPLED_PAGES = 4  # The text of this many pages stands for that of the rest.
MAX_INFLATED = 32_000_000  # This many bytes of compressed objects are searched for pages.
SECONDS = 30.0
SAMPLE_SECONDS = 5.0
PAGE_SECONDS = 0.25  # Extracting text may take this much longer for each page.
NO_TEXT = "[This page has no text. It may be blank or a scan.]"
LOCKED = "is protected by a password, or encrypted. Save or print a copy that is not."


def measure(data: bytes) -> tuple[int, int | None]:
    """Return the number of pages, and an estimate of their text's tokens if one can be made."""
    if b"%%EOF" not in data:
        raise ValueError(DAMAGED)
    has_parser = find_spec("pypdf") is not None
    pages = parse(_count_pages if has_parser else _search_for_pages, data, seconds=SECONDS)
    if not pages:
        raise ValueError(DAMAGED)
    if pages > MAX_PAGES:
        raise ValueError(f"has {pages} pages, and the limit for a PDF is {MAX_PAGES}. Split it.")
    if has_parser:
        with suppress(TooComplex):  # A model that takes whole PDFs can still read this one.
            return pages, parse(_estimate_tokens, data, seconds=SAMPLE_SECONDS)
    return pages, None


def text_of(file: Attachment) -> str:
    """Return each page's text under a heading, or "" if no page has any. This needs pypdf."""
    if not find_spec("pypdf"):
        raise ImportError("pypdf")
    return parse(_extract_text, file.data, seconds=SECONDS + PAGE_SECONDS * file.pages)


def unencrypted(data: bytes) -> bytes:
    """Decrypt a PDF that opens with no password, as many statements do. Claude needs that."""
    if b"/Encrypt" in data and find_spec("pypdf"):
        return parse(_decrypt, data, seconds=SECONDS) or data
    return data


# The functions below run in a helper process.


def _count_pages(data: bytes) -> int:
    with _opened(data) as pdf:
        return len(pdf.pages)


def _estimate_tokens(data: bytes) -> int:
    with _opened(data) as pdf:
        pages = len(pdf.pages)
        chosen = range(0, pages, math.ceil(pages / SAMPLED_PAGES))
        sample = [estimate(_page_text(pdf.pages[index])) + 8 for index in chosen]
    return sum(sample) * pages // len(sample)


def _extract_text(data: bytes) -> str:
    with _opened(data) as pdf:
        pages = [clean(_page_text(page)).strip() for page in pdf.pages]
    sections = (f"[Page {number}]\n{text or NO_TEXT}" for number, text in enumerate(pages, 1))
    return "\n\n".join(sections) if any(pages) else ""


def _page_text(page: "PageObject") -> str:
    """Return what is printed on a page, and then what has been filled in on it."""
    from tickwork.runtime.media.pdf_forms import filled_in

    return "\n".join([page.extract_text(), *filled_in(page)])


def _decrypt(data: bytes) -> bytes | None:
    from pypdf import PdfWriter

    with _opened(data) as pdf:
        if not pdf.is_encrypted:
            return None
        decrypted = io.BytesIO()
        PdfWriter(clone_from=pdf).write(decrypted)
        return decrypted.getvalue()


@contextmanager
def _opened(data: bytes) -> Iterator["PdfReader"]:
    from pypdf import PdfReader, errors

    try:
        yield PdfReader(io.BytesIO(data))
    except (errors.FileNotDecryptedError, errors.DependencyError):
        raise ValueError(LOCKED) from None
    except (MemoryError, errors.LimitReachedError):
        raise TooComplex from None
    except Exception:  # A damaged file can make the parser raise almost anything.
        raise ValueError(DAMAGED) from None


def _search_for_pages(data: bytes) -> int:
    """Count page objects without pypdf. In an edited file, a page may be counted twice."""
    if re.search(rb"/Encrypt\s*(\d|<<)", data):
        raise ValueError(LOCKED)
    texts = [data]
    left = MAX_INFLATED
    for match in re.finditer(rb"(?s)/ObjStm.{0,300}?stream\r?\n", data):
        with suppress(zlib.error):
            stream = data[match.end() : data.find(b"endstream", match.end())]
            texts.append(zlib.decompressobj().decompress(stream, left))
        left -= len(texts[-1])
        if left <= 0:
            break
    return sum(len(re.findall(rb"/Type\s*/Page\b", text)) for text in texts)
