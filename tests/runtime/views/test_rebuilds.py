"""A rebuild costs what its call paid beyond a call of the same size that extended the last one."""

import pytest

from tickwork.components import events as ev
from tickwork.components.entries import Entry
from tickwork.components.models import ModelInfo, Prices, Usage
from tickwork.runtime.views.rebuilds import Rebuilds

# A million tokens cost $4 as input, $20 as output, $1 from the cache and $5 to cache.
MODEL = ModelInfo("lab/m", 1_000_000, prices=(Prices(4, 20, 1, 5),))


def rebuilds_after(*calls):
    """Each call is the reason for its snapshot, or None, and its input, cache read and written."""
    rebuilds = Rebuilds({MODEL.id: MODEL})
    for reason, sent, read, written in calls:
        if reason:
            rebuilds.apply(ev.SnapshotTaken(reason, MODEL.id, (), agent=ev.ROOT))
        usage = Usage(1, sent, cache_read_tokens=read, cache_write_tokens=written, output_tokens=7)
        rebuilds.apply(ev.ModelReplied(Entry(1, "assistant", "Yes."), usage, agent=ev.ROOT))
    return rebuilds.of([ev.ROOT])


@pytest.mark.parametrize(
    ("sent", "read", "written", "tokens", "millionths"),
    [
        pytest.param(1500, 0, 1500, 1000, 4000, id="new text is not counted"),
        pytest.param(600, 0, 600, 600, 2400, id="dropped text is not counted"),
        pytest.param(1500, 300, 1200, 700, 2800, id="cached text is not counted"),
        pytest.param(1500, 0, 1200, 1000, 4000, id="only a part was written to the cache"),
        pytest.param(1500, 0, 0, 1000, 3000, id="no price for writing the cache"),
        pytest.param(1500, 1200, 300, 0, 0, id="more was cached than was sent before"),
    ],
)
def test_only_text_that_lost_its_cache_is_counted(sent, read, written, tokens, millionths):
    found = rebuilds_after(("first", 1000, 0, 1000), ("pressure", sent, read, written))
    assert list(found) == ["pressure"]
    assert (found["pressure"].count, found["pressure"].tokens) == (1, tokens)
    assert found["pressure"].cost_usd == pytest.approx(millionths / 1e6)


def test_a_call_that_extends_the_prompt_is_no_rebuild_and_the_next_is_compared_with_it():
    found = rebuilds_after(
        ("first", 1000, 0, 1000),
        ("pressure", 1000, 0, 1000),
        (None, 3000, 0, 3000),
        ("pressure", 4000, 0, 4000),
    )
    assert (found["pressure"].count, found["pressure"].tokens) == (2, 4000)
    assert found["pressure"].cost_usd == pytest.approx(16_000 / 1e6)
