"""What `read_file` gives for an image or a PDF."""

from pathlib import Path

from tickwork.components.tools import ToolError
from tickwork.runtime.errors import UsageError, missing_extra
from tickwork.runtime.media.file import MAX_BYTES, SIGNATURE, File, check_size, type_of
from tickwork.runtime.tools.files.textfiles import open_regular


def read_media(path: Path, name: str) -> File | None:
    """Read an image or a PDF, or return None if the file is of any other kind."""
    with open_regular(path) as stream:
        start = stream.read(SIGNATURE)
        if type_of(start) is None:
            return None
        try:
            check_size(name, path.stat().st_size)
            return File(start + stream.read(MAX_BYTES), name)
        except UsageError as error:
            raise ToolError(str(error)) from None


def pdf_text(file: File) -> str:
    from tickwork.runtime.media.pdfs import text_of

    try:
        text = text_of(file.attachment)
    except ImportError:
        raise ToolError(missing_extra("media", "Reading a PDF in parts")) from None
    except ValueError as error:
        raise ToolError(f"{file.name} {error}") from None
    if not text:
        raise ToolError(f"{file.name} has no text. Read it without offset and limit to see it.")
    return text
