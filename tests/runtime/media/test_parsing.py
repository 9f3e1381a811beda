"""Files are parsed once, off the event loop, and within a time limit."""

import base64
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.pictures import pdf
from support.worlds import StrictModel, blueprint, world_for
from tickwork import File
from tickwork.runtime.media import parser_pool, pdfs
from tickwork.runtime.media.fitting import Unreadable, fit
from tickwork.runtime.protocols.chat_requests import ChatMessage
from tickwork.runtime.providers.models.media_rules import rules_for
from tickwork.testing import call

TEXT_ONLY = rules_for("m", 200_000, "ollama", None, None)
CHAT = '[stages.chat]\nmode = "chat"\navailable_tools = ["read_file"]\n'


@pytest.fixture
def parses(monkeypatch):
    """The name of each function that a helper ran, with the thread that waited for it."""
    seen = []
    ask = parser_pool._Helper.ask

    def watched(helper, request):
        seen.append((request[0].__name__, threading.current_thread()))
        return ask(helper, request)

    monkeypatch.setattr(parser_pool._Helper, "ask", watched)
    return seen


def unique_pdf(**options):
    return pdf(os.urandom(8).hex(), **options)


def as_part(data):
    url = f"data:application/pdf;base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "file": {"filename": "a.pdf", "file_data": url}}


async def test_no_way_in_parses_on_the_event_loop_or_parses_twice(tmp_path, parses):
    for name in ("task", "sent", "asked", "read"):
        (tmp_path / f"{name}.pdf").write_bytes(unique_pdf())
    earlier = [as_part(unique_pdf())]
    history = [{"role": "user", "content": earlier}, {"role": "assistant", "content": "Seen."}]
    reads = [
        call("read_file", path="read.pdf", **more) for more in ({}, {"limit": 1}, {"limit": 2})
    ]
    model = StrictModel(["One.", "Two.", *reads, "Three."])
    async with world_for(model, {"providers": {"test": {"pdfs": False}}}) as world:
        options = {"files": [tmp_path / "task.pdf"], "history": history, "workdir": tmp_path}
        run = await world.spawn(blueprint(CHAT), "Look.", **options)
        await run.result()
        await run.send("And this.", [tmp_path / "sent.pdf"])
        await run.result()
        assert await run.ask("And this.", [tmp_path / "asked.pdf"]) == "Three."
    await ChatMessage(role="user", content=[*earlier, as_part(unique_pdf())]).read()
    names = [name for name, _ in parses]
    assert (names.count("_count_pages"), names.count("_extract_text")) == (6, 5)
    assert threading.current_thread() not in [thread for _, thread in parses]


def test_callers_that_arrive_together_share_one_parse(parses):
    with ThreadPoolExecutor(8) as threads:
        files = list(threads.map(File, [unique_pdf(strokes=2000)] * 8))
    assert [file.attachment.pages for file in files] == [1] * 8
    assert [name for name, _ in parses] == ["_count_pages", "_estimate_tokens"]


def test_a_pdf_that_is_slow_to_read_is_stopped_and_can_still_be_sent_whole(monkeypatch, parses):
    monkeypatch.setattr(pdfs, "SAMPLE_SECONDS", 0.05)
    file = File(unique_pdf(strokes=1_000_000)).attachment
    assert (file.pages, file.text_tokens) == (1, None)
    assert fit(file, rules_for("claude-sonnet-5-6", 200_000, "", None, None)) is file
    monkeypatch.setattr(pdfs, "SECONDS", 0)
    for _ in range(2):
        with pytest.raises(Unreadable, match="too much time or memory"):
            fit(file, TEXT_ONLY)
    assert [name for name, _ in parses].count("_extract_text") == 1
    monkeypatch.undo()
    assert "Quick" in fit(File(pdf("Quick")).attachment, TEXT_ONLY)


def test_a_pdf_past_the_parsers_own_limits_is_not_called_damaged():
    file = File(unique_pdf(claimed_length=999_999_999)).attachment
    with pytest.raises(Unreadable, match="too much time or memory"):
        fit(file, TEXT_ONLY)


def test_a_helper_imports_nothing_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "pypdf.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    parser_pool._pool.close()
    assert File(unique_pdf()).attachment.pages == 1
