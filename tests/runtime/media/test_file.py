"""What `File` accepts, and how it says what is wrong with the rest."""

import io
import random
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image
from pypdf import PdfWriter

from support.pictures import image, noise, pdf
from tickwork import File, UsageError
from tickwork.runtime.media.fitting import Unfit, fit
from tickwork.runtime.providers.models.media_rules import rules_for

KINDS = [
    ("PNG", {}),
    ("JPEG", {}),
    ("JPEG", {"progressive": True}),
    ("GIF", {}),
    ("WEBP", {}),
    ("WEBP", {"lossless": True}),
    ("WEBP", {"xmp": b"<x/>"}),
]


def rules(name, window=1_000_000, preset=""):
    return rules_for(name, window, preset, None, None)


@pytest.fixture
def without_extra(monkeypatch):
    for name in ("PIL", "pypdf"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_an_image_is_known_by_its_bytes_and_refused_when_cut_short(kind, options, tmp_path):
    data = image(size=(301, 77), kind=kind, **options)
    (tmp_path / "Scan.PDF").write_bytes(data)
    file = File(tmp_path / "Scan.PDF")
    assert (file.media_type, str(file)) == (f"image/{kind.lower()}", "[Image Scan.PDF, 301x77]")
    for length in (20, len(data) // 2, len(data) - 3):
        with pytest.raises(UsageError, match=r"^half is damaged"):
            File(data[:length], "half")


def test_random_damage_is_accepted_or_explained_and_nothing_else():
    rng, refused = random.Random(1), 0
    for data in [*(image(kind=kind, **options) for kind, options in KINDS), pdf("a", "b")] * 40:
        spoiled = bytearray(data)
        for _ in range(3):
            spoiled[rng.randrange(len(data))] = rng.randrange(256)
        try:
            File(spoiled, "x.bin")
        except UsageError as error:
            assert str(error).startswith("x.bin ")
            refused += 1
    assert refused > 40


def test_a_small_file_that_would_decode_to_a_huge_image_is_refused():
    data = bytearray(image())
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UsageError, match=r"big\.png is 60000x60000 pixels.* 64 million"):
        File(data, "big.png")


def test_other_files_are_refused_by_name(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(50_000_001)
    locked = PdfWriter(io.BytesIO(pdf("a")))
    locked.encrypt("secret")
    locked.write(tmp_path / "locked.pdf")
    for source, problem in [
        (b"<svg onload='x()'/>", "not a PNG, JPEG, GIF, WebP or PDF"),
        (b"", "empty"),
        (tmp_path / "huge.png", "huge.png is 50.0 MB, and the limit for a file is 50 MB"),
        (tmp_path / "none.png", "none.png: No such file"),
        (tmp_path, "not a regular file"),
        (tmp_path / "locked.pdf", "locked.pdf is protected by a password"),
        (pdf("a")[:200], "damaged"),
        (pdf(*[""] * 1001), "has 1001 pages, and the limit for a PDF is 1000"),
        (7, "a path or bytes, not int"),
    ]:
        with pytest.raises(UsageError, match=problem):
            File(source)
    with pytest.raises(UsageError, match="not fetched"):
        File.from_base64("https://example.com/a.png")


def test_a_name_stays_on_one_line():
    assert File(image(), "a\r\n\x1b[2Jb\ud800.png").name == "a [2Jb\ufffd.png"


@pytest.mark.parametrize(
    ("model", "size", "tokens"),
    [
        ("claude-sonnet-5-6", (960, 540), 700),
        ("anthropic/claude-sonnet-4.5", (1600, 1600), 1568),
        ("claude-opus-4-8", (1400, 1400), 2500),
        ("gpt-4o", (1024, 1024), 765),
        ("gpt-4o", (2048, 4096), 1105),
        ("gpt-5-mini", (1024, 1024), 1659),
        ("gpt-6.2-sol", (1024, 1024), 1024),
        ("gemini-2.5-flash", (300, 384), 258),
        ("gemini-2.5-flash", (960, 540), 1548),
        ("gemini-4-neon", (960, 540), 1120),
    ],
)
def test_tokens_follow_each_vendors_formula(model, size, tokens):
    assert rules(model).tokens(File(image(size=size)).attachment) == tokens + 24


def test_an_image_is_scaled_only_if_it_must_be_and_stays_upright():
    small = File(image()).attachment
    assert fit(small, rules("claude-sonnet-5-6")) is small
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was held upright
    photo = File(image(size=(4000, 3000), kind="JPEG", exif=exif)).attachment
    assert Image.open(io.BytesIO(fit(photo, rules("claude-sonnet-5-6")).data)).size == (1500, 2000)
    heavy = fit(File(noise(0, 1300)).attachment, rules("claude-sonnet-5-6"))
    assert (heavy.media_type, heavy.width) == ("image/jpeg", 1300) and heavy.size <= 3_750_000
    assert fit(File(image(kind="GIF")).attachment, rules("gemini-4")).media_type == "image/png"


def test_without_the_extra_files_that_need_no_change_still_work(request):
    long, wide, document = image(size=(9000, 2)), image(size=(3000, 2)), pdf("a", "b", "c")
    request.getfixturevalue("without_extra")
    claude = rules("claude-sonnet-5-6")
    assert fit(File(wide).attachment, claude).data == wide
    assert fit(File(document).attachment, claude).pages == 3
    with pytest.raises(Unfit, match=r"9000 pixels long, and the limit is 8000.*`media` extra"):
        fit(File(long).attachment, claude)
    with pytest.raises(Unfit, match=r"takes no PDFs.*`media` extra"):
        fit(File(document).attachment, rules("m", preset="ollama"))


def test_a_run_of_text_loads_no_code_for_files():
    program = """
import sys
from tickwork import Blueprint, run_sync
from tickwork.testing import ScriptedModel
plan = Blueprint.from_toml('[agent]\\nname = "a"\\n[stages.a]')
print(run_sync(plan, "Hi", model="t/m", providers={"t": ScriptedModel(["Hello"])}).output)
print(*sys.modules)
"""
    output, *loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = ("PIL", "pypdf", "media.images", "media.pdfs", "core.attachments")
    assert (output, [name for name in loaded if name.endswith(heavy)]) == ("Hello", [])
