"""Images and PDFs: what is known of each, what a model takes, and what they cost in tokens."""

import math
from base64 import b64encode
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

PDF = "application/pdf"
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
LABEL_TOKENS = 24  # The line that names a file and the markers around it take this many tokens.
# A page of a PDF whose text could not be sampled is assumed to take this many tokens.
PAGE_TEXT_TOKENS = 700


class Attachment(Struct, frozen=True, omit_defaults=True, gc=False):
    """A file that was checked. The store has its bytes under `digest`."""

    digest: str  # SHA-256
    name: str
    media_type: str
    size: int
    width: int = 0
    height: int = 0
    pages: int = 0
    # A PDF's text takes about this many tokens, judging by some of its pages.
    text_tokens: int | None = None
    tokens: int = 0  # The file adds this many tokens to its entry.
    # The bytes are here only on their way to the store or a provider, and never in an event.
    data: bytes = b""

    def __repr__(self) -> str:
        return f"<Attachment {self.name} {self.digest[:12]}>"

    @property
    def is_pdf(self) -> bool:
        return self.media_type == PDF

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{b64encode(self.data).decode()}"

    @property
    def pdf_name(self) -> str:
        """OpenAI tells a document's type by the end of its name."""
        return self.name if self.name.endswith(".pdf") else f"{self.name}.pdf"

    @property
    def label(self) -> str:
        if self.is_pdf:
            return f"[PDF {self.name}, {self.pages} page{'s' * (self.pages != 1)}]"
        return f"[Image {self.name}, {self.width}x{self.height}]"


def labels(files: Iterable[Attachment]) -> str:
    return " ".join(file.label for file in files)


class MediaRules(Struct, frozen=True, omit_defaults=True):
    """The files that a model takes. Sizes are in bytes, before base64 adds a third."""

    types: tuple[str, ...] = (*IMAGES, PDF)
    formula: Literal["unknown", "patches", "tiles", "gemini-tiles", "flat"] = "unknown"
    # This is the edge of a patch in pixels, or the tokens of a tile or of a flat image.
    unit: int = 0
    most: int = 0  # This is the most patches, or the tokens that an image costs besides its tiles.
    multiplier: float = 1.0  # Each patch takes this many tokens.
    page_tokens: int = 1500  # The picture of a PDF's page takes this many tokens.
    edge: int = 2048  # A longer image is scaled down.
    hard_edge: int = 8000  # Without scaling, a longer image cannot be sent.
    image_bytes: int = 3_750_000
    # A converted image has at most this many bytes. It is 0 if no image can be converted.
    converted_bytes: int = 1_500_000
    # For all the files of one request:
    total_bytes: int = 12_000_000
    count: int = 100
    pages: int = 100

    @property
    def sees(self) -> bool:
        return any(kind in self.types for kind in IMAGES)

    def sends_whole(self, pdf: Attachment) -> bool:
        """Whether the model gets the PDF itself, and not just its text."""
        return PDF in self.types and pdf.pages <= self.pages and pdf.size <= self.total_bytes

    def counted(self, files: Iterable[Attachment]) -> tuple[Attachment, ...]:
        return tuple(replace(file, tokens=self.tokens(file)) for file in files)

    def tokens(self, file: Attachment) -> int:
        if not file.is_pdf:
            return LABEL_TOKENS + (self._image_tokens(file.width, file.height) if self.sees else 0)
        text = file.pages * PAGE_TEXT_TOKENS if file.text_tokens is None else file.text_tokens
        return LABEL_TOKENS + text + file.pages * self.page_tokens * self.sends_whole(file)

    def _image_tokens(self, width: int, height: int) -> int:
        def cells(scale: float, edge: float) -> int:
            scale = min(scale, 1, self.edge / max(width, height))
            return math.ceil(round(width * scale) / edge) * math.ceil(round(height * scale) / edge)

        match self.formula:
            case "patches":
                return math.ceil(min(cells(1, self.unit), self.most) * self.multiplier)
            case "tiles":
                return self.most + self.unit * cells(768 / min(width, height), 512)
            case "gemini-tiles" if max(width, height) > 384:
                return self.unit * cells(1, max(min(width, height) // 1.5, 256))
            case "gemini-tiles" | "flat":
                return self.unit
        return max(cells(1, 28), 1024)  # Many open models give every image a fixed share.

    def converts(self, image: Attachment) -> bool:
        """Whether the image's type or size keeps it from being sent as it is."""
        large = image.size > self.image_bytes or max(image.width, image.height) > self.edge
        return large or image.media_type not in self.types

    def room_to_convert(self, image: Attachment) -> int:
        """Return the most bytes that the converted image may have.

        A photo shrinks, but a screenshot often grows.
        """
        raw = 4 * image.width * image.height + 2000
        return min(max(3 * image.size, 500_000), raw, self.converted_bytes or self.image_bytes)

    def _sent_bytes(self, file: Attachment) -> int:
        if file.is_pdf:
            return file.size
        if self.converted_bytes and self.converts(file):
            return self.room_to_convert(file)
        return min(file.size, self.image_bytes)

    def load(self, files: Iterable[Attachment]) -> float:
        """Return the share of one request's allowance that these files use.

        Above 1, they cannot all be sent.
        """
        sent = [f for f in files if (self.sends_whole(f) if f.is_pdf else self.sees)]
        size = sum(map(self._sent_bytes, sent))
        pages = sum(file.pages for file in sent)
        return max(size / self.total_bytes, len(sent) / self.count, pages / self.pages)
