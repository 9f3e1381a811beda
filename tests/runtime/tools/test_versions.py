"""A write never undoes what someone else saved since the file was read or shown."""

import os

import pytest

from support.windows import Session, stage
from tickwork.testing import call

TOOLS = ["read_file", "read_files", "write_file", "edit_file"]
READ = call("read_file", path="prices")
WRITE = call("write_file", path="prices", content="TAX = 0.3\n")
EDIT = call("edit_file", path="prices", old_str="TAX = 0.2", new_str="TAX = 0.3")
SAVED = "TAX = 0.25\n"
SEED = '[context.regions]\nfacts = { kind = "pinned", seed.files = ["prices"] }\n'


@pytest.fixture
def prices(work):
    (work / "prices").write_text("TAX = 0.2\n")
    return work / "prices"


def session(prices, top="", allow=TOOLS):
    world = {"store": prices.parent.parent / "runs.db"}
    return Session(top + stage(tools=TOOLS), workdir=prices.parent, allow=allow, world=world)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "look",
    [
        READ,
        call("read_files", paths=["./prices", "absent"]),
        call("write_file", path="prices", content="TAX = 0.2\n"),
        None,
    ],
    ids=["read_file", "read_files", "its own write", "seed"],
)
def test_a_file_that_changed_since_it_was_seen_must_be_read_again(prices, look, restart):
    with session(prices, "" if look else SEED) as agent:
        if look:
            agent.ask(look)
        prices.write_text(SAVED)
        if restart:
            agent.restart()
        refusal = agent.ask(WRITE)
        assert refusal.is_error and "Read it again" in refusal.text
        assert prices.read_text() == SAVED
        agent.ask(READ)
        assert not agent.ask(WRITE).is_error
    assert prices.read_text() == "TAX = 0.3\n"


@pytest.mark.parametrize("glance", [EDIT, call("read_file", path="prices", limit=1)])
def test_an_edit_or_a_partial_read_keeps_a_change_and_licenses_no_write(prices, glance):
    with session(prices) as agent:
        agent.ask(READ)
        prices.write_text("TAX = 0.2\nDISCOUNT = 5\n")
        assert not agent.ask(glance).is_error
        assert agent.ask(WRITE).is_error
    assert prices.read_text().endswith("DISCOUNT = 5\n")


def test_a_read_does_not_clear_a_write_that_was_made_before_its_result_was_seen(prices):
    with session(prices) as agent:
        agent.ask(READ)
        prices.write_text(SAVED)
        agent.reply(READ, WRITE)
    assert prices.read_text() == SAVED


def test_an_agents_own_changes_and_a_save_of_the_same_text_stop_nothing(prices):
    with session(prices) as agent:
        agent.ask(READ)
        prices.write_text(prices.read_text())
        request = agent.reply(
            READ, EDIT, call("edit_file", path="prices", old_str="3", new_str="4")
        )
        assert not any(entry.is_error for entry in request.messages)
        assert not agent.ask(WRITE).is_error
        prices.unlink()
        assert not agent.ask(WRITE).is_error


@pytest.mark.parametrize("change", [WRITE, EDIT], ids=["write", "edit"])
@pytest.mark.parametrize("state", ["read", "unread", "absent"])
@pytest.mark.parametrize("saved", [False, True])
def test_an_approval_covers_only_the_file_as_it_was_shown(prices, state, saved, change):
    with session(prices, allow=[]) as agent:
        if state == "read":
            agent.ask(READ)
        elif state == "absent":
            prices.unlink()
        assert agent.reply(change) is None
        agent.restart()
        if saved:
            asked_at = agent.events()[-1].at
            prices.write_text(SAVED)
            while prices.stat().st_ctime <= asked_at:  # A file's clock may lag by a few ms.
                os.utime(prices)
        result = agent.answer("q1", "yes").messages[-1]
    if saved:
        assert "Read it again" in result.text and prices.read_text() == SAVED
    elif (state, change) != ("absent", EDIT):
        assert prices.read_text() == "TAX = 0.3\n"
