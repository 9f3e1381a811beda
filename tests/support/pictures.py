"""Images and PDFs for tests."""

import io
import random

from PIL import Image


def image(colour="red", size=(64, 48), kind="PNG", **options):
    out = io.BytesIO()
    Image.new("RGB", size, colour).save(out, kind, **options)
    return out.getvalue()


def noise(seed, edge):
    """A PNG of about 3 bytes for each pixel."""
    out, pixels = io.BytesIO(), random.Random(seed).randbytes(3 * edge * edge)
    Image.frombytes("RGB", (edge, edge), pixels).save(out, "PNG", compress_level=0)
    return out.getvalue()


def pdf(*pages, strokes=0, claimed_length=None):
    """A PDF with one line of text on each page, and a drawing of this many strokes."""
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    for text in pages:
        drawn = f"BT /F 12 Tf 72 720 Td ({text}) Tj ET" + " 1 1 m 2 2 l S" * strokes
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {len(objects) + 2} 0 R"
            " /Resources << /Font << /F 3 0 R >> >> >>",
            f"<< /Length {claimed_length or len(drawn)} >>\nstream\n{drawn}\nendstream",
        ]
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, one in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{one}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + table + end).encode()


def files_of(request):
    """The bytes of each file that a request shows, in order."""
    return [file.data for entry in request.messages for file in entry.files]
