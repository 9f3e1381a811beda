"""Which attempt may write a run."""

import pytest

from support.journals import texts, write
from tickwork.runtime.errors import UnknownRun

pytestmark = pytest.mark.cluster


@pytest.fixture
def location(postgres):
    return postgres.database()


def test_only_a_higher_attempt_takes_a_run_and_the_loser_writes_nothing(connect):
    frozen, live = connect(), connect()
    frozen.commit([write("a", 0, "one", release=True)], {})
    assert frozen.seize("a", (1, 1))[0] and live.seize("a", (1, 2))[0]
    assert frozen.commit([write("a", 1, "stale")], {}) == ["a"]
    assert live.commit([write("a", 1, "two", release=True)], {}) == []
    assert live.seize("a", (2, 1))[0]
    for stale in ((1, 1), (1, 9), (2, 1)):
        assert frozen.seize("a", stale) == (False, (2, 1))
    assert texts(live, "a") == ["one", "two"]


def test_a_worker_waits_for_a_world_that_is_no_worker(connect):
    client, worker = connect(), connect()
    client.reserve(["a", "never"])
    assert not worker.seize("a", (1, 1))[0]
    client.commit([write("a", 0, "one")], {})
    assert not worker.seize("a", (1, 1))[0]
    client.close()
    assert worker.seize("a", (1, 1))[0]
    with pytest.raises(UnknownRun):
        worker.seize("never", (1, 1))


def test_a_parent_that_repeats_itself_commands_its_part_once(connect):
    store = connect()
    store.commit([write("part", 0, "one")], {})
    for commands in ([(3, b"a")], [(3, b"a"), (7, b"b")], [(3, b"a")], [(7, b"b")]):
        store.forward("part", commands)
    assert [row[2] for row in store.inbox("part")] == [b"a", b"b"]
