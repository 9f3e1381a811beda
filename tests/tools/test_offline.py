import gzip
import json

from tickwork import Blueprint, World
from tickwork.components.entries import Entry
from tickwork.components.inference import Block, Request
from tickwork.components.tools import ToolSpec
from tickwork.runtime.providers.offline import OfflineProvider

REPORTS = """## reports
### a.log
a.log: 9 lines, 5 errors, 0 warnings.
3 x error: `disk full`
2 x error: `timeout`

### old/b
old/b: 20 lines, 13 errors, 0 warnings.
4 x error: `timeout`
9 x error: `cut in the mid
[the rest is left out]

### wtmp
wtmp: skipped, as it is not text.

### gone (failed)
No such file."""


async def test_the_report_adds_up_the_workers_and_owns_up_to_what_is_missing():
    messages, tools = (Entry(1, "user", "Begin."),), (ToolSpec("submit_output", "", {}),)
    request = Request("offline/rules", (Block(REPORTS),), messages, 1000, tools)
    [call] = (await OfflineProvider().complete(request, None)).calls
    report = json.loads(call.arguments)["content"]
    assert "1. 6 x `timeout`\n   in old/b (4), a.log (2)\n2. 3 x `disk full`" in report
    for note in ("Could not be read: gone", "Skipped, not text: wtmp", "may be low, for: old/b"):
        assert note in report


async def triage(folder):
    async with World(providers={"offline": OfflineProvider()}) as world:
        run = await world.spawn("log-triage", "Triage.", model="offline/rules", workdir=folder)
        result = await run.result()
    assert (result.status, result.usage.cost_usd) == ("complete", 0), result.error
    return result.output


async def test_the_sample_logs_give_the_right_report():
    report = await triage(Blueprint.load("log-triage").folder / "samples")
    assert "5 files, 180 lines: 70 errors and 18 warnings." in report
    assert (
        "1. 37 x `db.pool: no connection available after <n> ms`\n"
        "   in api/api.log (23), worker.jsonl (11), api/api.log.1 (3)"
    ) in report


async def test_hundreds_of_nested_rotated_and_binary_files_are_counted_exactly(work):
    for host in range(100):
        folder = work / f"host {host}"
        folder.mkdir()
        (folder / "messages").write_text(f"ERROR disk {host} is full\n" * 2)
        (folder / "messages.1.gz").write_bytes(gzip.compress(b"ERROR disk 0 is full\n"))
        (folder / "wtmp").write_bytes(b"\7\0\0error")
    report = await triage(work)
    assert "200 files, 300 lines: 300 errors" in report
    assert "1. 300 x `disk <n> is full`\n   in host 0/messages (2)" in report
    assert "Could not be read" not in report


async def test_an_empty_folder_gives_an_empty_report(work):
    assert "0 files" in await triage(work)
