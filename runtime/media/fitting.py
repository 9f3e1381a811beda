"""A file in the form that one model takes: as it is, scaled down, or as its text."""

from msgspec.structs import replace

from tickwork.components.media import PDF, Attachment, MediaRules
from tickwork.runtime.errors import missing_extra
from tickwork.runtime.media import images, pdfs


class Unfit(Exception):
    """A model cannot be given a file. The message follows the words "cannot take FILE:"."""


class Unreadable(Unfit):
    """The fault is in the file, so no model could be given it."""


def fit(file: Attachment, rules: MediaRules) -> Attachment | str:
    """Return the file as a model takes it, or its text. This blocks, so call it in a thread."""
    try:
        return _fit_pdf(file, rules) if file.is_pdf else _fit_image(file, rules)
    except ValueError as error:
        raise Unreadable(f"the file {error}") from None


def _fit_image(file: Attachment, rules: MediaRules) -> Attachment:
    if not rules.sees:
        raise Unfit("it takes no images")
    edge = max(file.width, file.height)
    problem = ""
    if file.media_type not in rules.types:
        problem = f"it takes no {file.media_type}"
    elif file.size > rules.image_bytes:
        problem = f"the image is {_mb(file.size)}, and the limit is {_mb(rules.image_bytes)}"
    elif edge > rules.hard_edge:
        problem = f"the image is {edge} pixels long, and the limit is {rules.hard_edge}"
    try:
        if not rules.converts(file) and images.is_ordinary(file.data, file.media_type):
            return file
        room = rules.room_to_convert(file)
        data, kind, width, height = images.scaled(file.data, rules.edge, room)
    except ImportError:
        if problem:
            raise Unfit(f"{problem}. {missing_extra('media', 'Converting it')}") from None
        return file
    return replace(file, data=data, size=len(data), media_type=kind, width=width, height=height)


def _fit_pdf(file: Attachment, rules: MediaRules) -> Attachment | str:
    if rules.sends_whole(file):
        data = pdfs.unencrypted(file.data)
        return file if data is file.data else replace(file, data=data, size=len(data))
    problem = why_as_text(file, rules)
    try:
        text = pdfs.text_of(file)
    except ImportError:
        raise Unfit(f"{problem}. {missing_extra('media', 'Sending its text')}") from None
    if not text:
        raise Unfit(f"{problem}, and this one has no text to send instead")
    return text


def why_as_text(file: Attachment, rules: MediaRules) -> str:
    """Say why a model gets only the text of a PDF."""
    if PDF not in rules.types:
        return "it takes no PDFs"
    if file.pages > rules.pages:
        return f"the PDF has {file.pages} pages where the limit is {rules.pages}"
    return f"the PDF is {_mb(file.size)} where the limit is {_mb(rules.total_bytes)}"


def _mb(size: int) -> str:
    return f"{size / 1e6:.3g} MB"
