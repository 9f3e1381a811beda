"""Reading an image's size without decoding it, and converting it for a model.

A `ValueError` here holds the rest of a sentence that begins with the file's name.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tickwork.runtime.media.parser_pool import parse

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

MAX_PIXELS = 64_000_000
SECONDS = 30.0
DAMAGED = "is damaged or cut short. Save or download it again."
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_ORIENTATION = 0x0112  # This EXIF tag says how the camera was held.
_MOST_SEGMENTS = 100_000  # The most segments that a PNG or a JPEG may have.


def dimensions(data: bytes, media_type: str) -> tuple[int, int]:
    """Return an image's width and height, or raise if it is damaged or too large."""
    try:
        width, height = _READERS[media_type](data)
    except (struct.error, IndexError):
        raise ValueError(DAMAGED) from None
    if not (width and height):
        raise ValueError(DAMAGED)
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"is {width}x{height} pixels, and the limit for an image is "
            f"{MAX_PIXELS // 10**6} million pixels. Scale it down."
        )
    return width, height


def _png(data: bytes) -> tuple[int, int]:
    at = 8
    view = memoryview(data)
    kinds = set()
    for _ in range(_MOST_SEGMENTS):
        length, kind = struct.unpack_from(">I4s", data, at)
        at += length + 12
        (checksum,) = struct.unpack_from(">I", data, at - 4)
        if zlib.crc32(view[at - length - 8 : at - 4]) != checksum:
            break
        kinds.add(kind)
        if kind == b"IEND" and b"IDAT" in kinds and data[12:16] == b"IHDR":
            return struct.unpack_from(">II", data, 16)
    return 0, 0


def _jpeg(data: bytes) -> tuple[int, int]:
    at = 2
    for _ in range(_MOST_SEGMENTS):
        if data[at] != 0xFF:
            break
        if data[at + 1] in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return (width, height) if data.find(b"\xff\xd9", at) > 0 else (0, 0)
        at += 1 if data[at + 1] == 0xFF else 2 + struct.unpack_from(">H", data, at + 2)[0]
    return 0, 0


def _gif(data: bytes) -> tuple[int, int]:
    return struct.unpack_from("<HH", data, 6) if b"\0;" in data[13:][-64:] else (0, 0)


def _webp(data: bytes) -> tuple[int, int]:
    length, kind = struct.unpack_from("<I4x4s", data, 4)
    if length + 8 > len(data):
        return 0, 0
    if kind == b"VP8 ":
        width, height = struct.unpack_from("<HH", data, 26)
        return width & 0x3FFF, height & 0x3FFF
    if kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if kind == b"VP8X":
        width, height = struct.unpack("3s3s", data[24:30])
        return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    return 0, 0


_READERS = {"image/png": _png, "image/jpeg": _jpeg, "image/gif": _gif, "image/webp": _webp}


@contextmanager
def _opened(data: bytes) -> Iterator["ImageFile"]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as source:
            if source.width * source.height > MAX_PIXELS:
                raise ValueError
            yield source
    except Exception:  # A damaged file can make a decoder raise almost anything.
        raise ValueError(DAMAGED) from None


def is_ordinary(data: bytes, media_type: str) -> bool:
    """Whether an image is one upright picture in a screen's colours. This needs Pillow.

    The image is also decoded, since a provider refuses each request that holds a damaged one.
    """
    if media_type == "image/png" and b"acTL" not in data and b"eXIf" not in data:
        return True  # It has no frames and no orientation, and its checksums were right.
    _need_pillow()
    return parse(_is_ordinary, data, seconds=SECONDS)


def scaled(data: bytes, edge: int, most_bytes: int) -> tuple[bytes, str, int, int]:
    """Return the image within both limits, with its type, width and height. This needs Pillow."""
    _need_pillow()
    return parse(_scale, data, edge, most_bytes, seconds=SECONDS)


def _need_pillow() -> None:
    if not find_spec("PIL"):
        raise ImportError("PIL")


# The functions below run in a helper process.


def _is_ordinary(data: bytes) -> bool:
    with _opened(data) as image:
        image.draft(None, (1, 1))
        image.load()
        upright = image.getexif().get(_ORIENTATION) not in range(2, 9)
        return upright and image.mode != "CMYK" and not getattr(image, "is_animated", False)


def _scale(data: bytes, edge: int, most_bytes: int) -> tuple[bytes, str, int, int]:
    from PIL import Image, ImageOps

    with _opened(data) as source:
        # MPO is the format of a phone's JPEG that holds a second image.
        lossless = source.format not in ("JPEG", "MPO")
        source.draft(None, (edge, edge))
        image = ImageOps.exif_transpose(source)
        if image.mode.startswith("I"):  # It has 16 bits of grey, which `convert` would clip.
            image = image.point(lambda value: value / 256)
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    # The colour profile may be for other colours, or be larger than the picture.
    image.info.pop("icc_profile", None)
    while True:
        image.thumbnail((edge, edge))
        out = io.BytesIO()
        if lossless:
            image.save(out, "PNG", compress_level=3)
        else:
            paper = Image.new("RGB", image.size, "white")
            paper.paste(image, mask=image if image.mode == "RGBA" else None)
            paper.save(out, "JPEG", quality=85)
        if out.tell() <= most_bytes:
            return out.getvalue(), "image/png" if lossless else "image/jpeg", *image.size
        if not lossless:  # A PNG is first tried as a JPEG of the same size.
            edge = max(image.size) * 3 // 4
        lossless = False
