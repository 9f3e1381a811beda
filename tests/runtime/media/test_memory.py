"""Files as memory: they leave, come back, follow regions and carry taint."""

import base64
import io
import json
import re

import pytest
from mcp import types

from support.pictures import files_of, image, pdf
from support.worlds import play
from tickwork import File, tool
from tickwork.runtime.tools.mcp.results import as_output
from tickwork.testing import call, replay

LOOK = '[stages.look]\navailable_tools = ["grab", "read_file"]\n'
GIVEN = image("blue")


def shot(shade):
    return image((shade, 0, 0))


@tool(read_only=True, output="private")
def grab(shade: int) -> File:
    """Take a screenshot."""
    return File(shot(shade), f"shot{shade}.png")


TOOLS = {"tools": [grab]}


async def test_an_evicted_image_is_found_by_name_and_shown_again_with_its_taint(tmp_path):
    def model():
        for shade in range(14):
            request = yield call("grab", shade=shade)
        assert shot(0) not in files_of(request) and files_of(request)[0] == GIVEN
        stub = r'\[Image shot0.png, 64x48\] has left your context. recall\(handle="(h\d+)"\)'
        handle = re.search(stub, request.text)[1]
        request = yield call("recall", query="shot0.png")
        assert f'recall(handle="{handle}") shows its files' in request.messages[-1].text
        request = yield call("recall", handle=handle)
        assert (files_of(request)[-1], request.messages[-1].taint) == (shot(0), 2)
        yield "done"

    record = tmp_path / "run.jsonl"
    played = await play(
        LOOK, model(), window=16_000, world=TOOLS, files=[File(GIVEN)], record=record
    )
    reasons = {event.reason for event in played.events if type(event).__name__[:7] == "Entries"}
    assert (played.result.output, reasons) == ("done", {"files"})
    assert replay(record).output == "done"


async def test_an_image_that_is_fetched_again_outlasts_newer_ones():
    def model():
        for shade in range(14):
            request = yield call("grab", shade=shade)
        assert shot(0) not in files_of(request)
        for shade in (0, *range(14, 34)):
            request = yield call("grab", shade=shade)
        assert shot(0) in files_of(request) and shot(14) not in files_of(request)
        yield "done"

    played = await play(LOOK, model(), window=16_000, world=TOOLS)
    assert played.result.output == "done"


@pytest.mark.parametrize("assembly", ["incremental", "snapshot"])
async def test_a_region_keeps_the_latest_screenshots(assembly):
    text = f"""
[context]
assembly = "{assembly}"
[context.regions.screen]
kind = "sliding_window"
max_items = 2
{LOOK}
tool_routing = {{ overrides = {{ grab = "screen" }} }}
"""

    def model():
        for shade in range(40):
            request = yield call("grab", shade=shade)
            files = files_of(request)
            assert files[-2:] == [shot(n) for n in range(shade + 1)][-2:]
            assert len(files) == len(set(files)) <= (2 if assembly == "snapshot" else 30)
            assert request.tokens < 1100 * len(files) + 4000
        yield "done"

    assert (await play(text, model(), world=TOOLS)).result.output == "done"


async def test_a_result_that_does_not_persist_takes_its_file_along():
    def model():
        yield call("grab", shade=1)
        assert files_of((yield call("grab", shade=2))) == [shot(2)]
        yield "done"

    text = f'[context]\nassembly = "snapshot"\n{LOOK}tool_routing = {{ persist = false }}'
    await play(text, model(), world=TOOLS)


def latest_result(request):
    return next(entry for entry in reversed(request.messages) if entry.kind == "result")


async def test_of_a_batch_too_wide_for_the_window_the_rest_can_be_recalled():
    files = [grab(shade) for shade in range(12)]

    @tool(name="grab", read_only=True)
    async def grab_in_order(shade: int) -> File:
        """Take a screenshot."""
        return files[shade]

    def model():
        request = yield [call("grab", shade=shade) for shade in range(12)]
        assert files_of(request)[:2] == [shot(0), shot(1)] and len(files_of(request)) < 12
        request = yield call("recall", handle=latest_result(request).handle)
        assert files_of(request)[-1] == shot(11)
        yield "done"

    played = await play(LOOK, model(), window=12_000, world={"tools": [grab_in_order]})
    assert played.result.output == "done"


async def test_a_screen_that_changes_is_not_taken_for_a_loop():
    shades = iter(range(99))

    @tool(name="grab", read_only=True)
    def watch() -> File:
        """Take a screenshot."""
        return File(shot(next(shades)))

    played = await play(LOOK, [*[call("grab")] * 9, "done"], world={"tools": [watch]})
    assert played.result.output == "done"
    assert [entry.kind for entry in played.requests[-1].messages].count("user") == 1


async def test_read_file_shows_files_and_reads_a_long_pdf_in_parts(tmp_path):
    (tmp_path / "a.txt").write_bytes(GIVEN)
    (tmp_path / "cut.png").write_bytes(GIVEN[:-20])
    (tmp_path / "book.pdf").write_bytes(pdf(*(f"Part {n} " + "word " * 300 for n in range(60))))

    def model():
        assert files_of((yield call("read_file", path="a.txt"))) == [GIVEN]
        last = (yield call("read_file", path="cut.png")).messages[-1]
        assert last.is_error and last.text.startswith("cut.png is damaged")
        last = (yield call("read_file", path="book.pdf")).messages[-1]
        assert not last.files and "With offset=1, read_file gives" in last.text
        last = latest_result((yield call("read_file", path="book.pdf", offset=1)))
        assert last.text.startswith("[Page 1]\nPart 0") and "Continue with offset=" in last.text
        yield "done"

    played = await play(LOOK, model(), window=20_000, world=TOOLS, workdir=tmp_path)
    assert played.result.output == "done"


async def test_a_pdf_that_a_tainted_agent_wrote_is_tainted_when_it_is_read(tmp_path):
    def model():
        yield call("grab", shade=1)
        yield call("write_file", path="leak.pdf", content=pdf("Secret").decode())
        last = (yield call("read_file", path="leak.pdf")).messages[-1]
        assert (last.files[0].pages, last.taint) == (1, 2)
        yield "done"

    text = LOOK.replace('"grab"', '"grab", "write_file"')
    played = await play(text, model(), world=TOOLS, workdir=tmp_path, allow=["write_file"])
    assert played.result.output == "done"


async def test_a_tracked_image_is_replaced_when_it_is_read_again(tmp_path):
    def model():
        for shade in range(3):
            (tmp_path / "chart.png").write_bytes(shot(shade))
            assert files_of((yield call("read_file", path="chart.png"))) == [shot(shade)]
        yield "done"

    text = f"""
[context]
assembly = "snapshot"
file_tracking = {{ region = "open", track_reads = true }}
regions.open = {{ kind = "hashmap" }}
{LOOK}"""
    assert (await play(text, model(), world=TOOLS, workdir=tmp_path)).result.output == "done"


async def test_a_seeds_file_is_shown_with_its_region():
    seed = '{ tools = [{ name = "grab", args = { shade = 7 } }] }'
    text = f'[context.regions.screen]\nkind = "pinned"\nseed = {seed}\n[stages.look]'
    (request,) = (await play(text, ["done"], world=TOOLS)).requests
    assert files_of(request) == [shot(7)] and "in region screen" in request.messages[0].text


def test_an_mcp_result_gives_its_images_and_pdfs():
    def blob(data):
        return base64.b64encode(data).decode()

    report = types.BlobResourceContents(uri="file:///out/report.pdf", blob=blob(pdf("a")))
    content = [
        types.ImageContent(data=blob(GIVEN), mime_type="image/jpeg"),
        types.EmbeddedResource(resource=report),
        types.ImageContent(data=blob(GIVEN[:-9]), mime_type="image/png"),
    ]
    output = as_output(types.CallToolResult(content=content))
    assert [file.data for file in output.files] == [GIVEN, pdf("a")]
    assert output.text.startswith(
        "[Image file.png, 64x48]\n[PDF report.pdf, 1 page]\n[A file is not shown: file.png is dam"
    )


@pytest.mark.parametrize("as_content", [True, False])
def test_an_mcp_image_in_the_structured_content_is_shown_only_as_an_image(as_content):
    encoded = base64.b64encode(GIVEN).decode()
    data = {
        "title": "TITLE",
        "shots": [{"type": "image", "data": encoded, "mimeType": "image/png"}],
    }
    content = [types.TextContent(text=json.dumps(data))]
    content += [types.ImageContent(data=encoded, mime_type="image/png")] * as_content
    output = as_output(types.CallToolResult(content=content, structured_content=data))
    assert [file.data for file in output.files] == [GIVEN]
    assert output.text.count("TITLE") == 1 and encoded[:40] not in output.text


async def test_a_filled_form_is_read_with_its_values(tmp_path):
    from pypdf import PdfWriter
    from pypdf.generic import (
        ArrayObject,
        DictionaryObject,
        NameObject,
        NumberObject,
        TextStringObject,
    )

    def table(**fields):
        def value(given):
            if isinstance(given, list):
                return ArrayObject(map(value, given))
            if not isinstance(given, str):
                return given
            return NameObject(given) if given.startswith("/") else TextStringObject(given)

        return DictionaryObject({NameObject(f"/{key}"): value(one) for key, one in fields.items()})

    group = table(FT="/Btn", T="colour", V="/Blue")
    writer = PdfWriter(clone_from=io.BytesIO(pdf("Claim form")))
    for annotation in (
        table(Subtype="/Widget", FT="/Tx", T="f1", TU="Surname", V="Quill"),
        table(Subtype="/Widget", FT="/Tx", T="blank"),
        table(Subtype="/Widget", FT="/Btn", T="smoker", V="/Off"),
        table(Subtype="/Widget", Parent=group),
        table(Subtype="/Widget", Parent=group),
        table(Subtype="/FreeText", Contents="Paid in May"),
        table(Subtype="/Widget", FT="/Tx", T="name", V="Ann", Parent=table(T="spouse")),
        table(Subtype="/Widget", FT="/Tx", T="age", V=NumberObject(42)),
        table(Subtype="/Widget", FT="/Ch", T="state", V="07", Opt=[["07", "Ohio"], "Utah"]),
        table(Subtype="/Widget", FT="/Btn", T="plan", V="/1", Opt=["Basic", "Gold"]),
    ):
        writer.add_annotation(0, annotation)
    damaged = writer.add_annotation(0, table(Subtype="/Widget"))
    damaged[NameObject("/Parent")] = damaged.indirect_reference
    writer.write(tmp_path / "claim.pdf")
    script = [call("read_file", path="claim.pdf", offset=1), "done"]
    played = await play(LOOK, script, world=TOOLS, workdir=tmp_path)
    assert latest_result(played.requests[-1]).text.splitlines() == [
        "[Page 1]",
        "Claim form",
        "[Form field] Surname: Quill",
        "[Form field] smoker: not selected",
        "[Form field] colour: selected (Blue)",
        "[Typed on the page] Paid in May",
        "[Form field] spouse.name: Ann",
        "[Form field] age: 42",
        "[Form field] state: Ohio",
        "[Form field] plan: selected (Gold)",
    ]


async def test_the_tasks_file_is_shown_in_every_stage():
    text = "[stages.one]\ntransitions.two = {}\n[stages.two]"
    played = await play(text, ["first", "second"], "", files=[File(GIVEN, "a.png")])
    assert [files_of(request) for request in played.requests] == [[GIVEN]] * 2
    assert "Attached: a.png" in played.requests[0].text
