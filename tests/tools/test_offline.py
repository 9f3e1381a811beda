import json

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
