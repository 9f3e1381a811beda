"""Files as phones, scanners and banks make them, in the form that a model gets."""

import io

import pytest
from PIL import Image
from pypdf import PdfReader, PdfWriter

from support.pictures import files_of, image, noise, pdf
from support.worlds import play
from tickwork import File, UsageError
from tickwork.runtime.media.fitting import fit
from tickwork.runtime.providers.models.media_rules import rules_for
from tickwork.testing import call

CLAUDE = rules_for("claude-sonnet-5-6", 200_000, "", None, None)
LOCAL = rules_for("m", 200_000, "ollama", None, None)
READ = '[stages.look]\navailable_tools = ["read_file"]\n'


def saved(picture, kind, **options):
    picture.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def shown(data, rules=CLAUDE):
    return Image.open(io.BytesIO(fit(File(data).attachment, rules).data))


def grain(edge):
    return Image.open(io.BytesIO(noise(0, edge)))


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "PNG"])
def test_a_small_photo_is_turned_upright_and_an_upright_one_is_left_alone(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert shown(image(kind=kind, exif=exif)).size == (48, 64)
    exif[0x0112] = 1
    upright = File(image(kind=kind, exif=exif)).attachment
    assert fit(upright, CLAUDE) is upright


def test_cmyk_becomes_rgb():
    picture = shown(saved(Image.new("CMYK", (64, 48), (0, 255, 255, 0)), "JPEG"))
    assert picture.mode == "RGB"
    assert picture.getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=4)


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "MPO"])
def test_only_the_first_of_several_frames_is_sent(kind):
    second = Image.new("RGB", (64, 48), "blue")
    picture = shown(image(kind=kind, save_all=True, append_images=[second]))
    assert (picture.format, getattr(picture, "n_frames", 1)) == (
        "JPEG" if kind == "MPO" else "PNG",
        1,
    )
    assert picture.convert("RGB").getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=4)


def test_a_converted_image_is_no_larger_than_it_was_counted():
    file = File(saved(grain(700), "WEBP", quality=1, method=0)).attachment
    assert file.size < fit(file, LOCAL).size <= LOCAL.load([file]) * LOCAL.total_bytes


def test_photos_count_at_the_size_at_which_they_are_sent():
    photo = File(image(size=(4000, 3000), kind="JPEG") + bytes(5_000_000)).attachment
    assert CLAUDE.load([photo] * 12) <= 1 < CLAUDE.load([photo] * 14)


def spoiled(kind):
    data = bytearray(saved(grain(100), kind))
    start = 30 if kind == "WEBP" else len(data) // 2
    data[start : start + 2000] = b"\xff\xc4" * 1000
    return bytes(data)


@pytest.mark.parametrize("kind", ["JPEG", "GIF", "WEBP"])
async def test_pixels_that_cannot_be_decoded_are_refused_before_any_model_call(kind):
    with pytest.raises(UsageError, match="cannot take holed: the file is damaged"):
        await play(READ, [], files=[File(spoiled(kind), "holed")])


async def test_a_model_that_reads_such_an_image_is_told_that_it_is_damaged(tmp_path):
    (tmp_path / "a.jpg").write_bytes(spoiled("JPEG"))

    def model():
        request = yield call("read_file", path="a.jpg")
        assert "is not shown, since the file is damaged" in request.messages[-1].text
        assert not files_of(request)
        yield "done"

    assert (await play(READ, model(), workdir=tmp_path)).result.output == "done"


def test_a_pdf_that_opens_with_no_password_is_sent_decrypted():
    statement = PdfWriter(io.BytesIO(pdf("Balance 12")))
    statement.encrypt("", "the bank's")
    statement.write(out := io.BytesIO())
    sent = PdfReader(io.BytesIO(fit(File(out.getvalue()).attachment, CLAUDE).data))
    assert (sent.is_encrypted, sent.pages[0].extract_text()) == (False, "Balance 12")


def test_a_scanned_page_among_pages_of_text_is_pointed_out():
    text = fit(File(pdf("Dear Sir", "")).attachment, LOCAL)
    assert text.endswith(
        "Dear Sir\n\n[Page 2]\n[This page has no text. It may be blank or a scan.]"
    )
