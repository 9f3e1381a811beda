"""The table of turns, which several worlds share."""

import pytest
from msgspec.structs import replace

from support.journals import write
from tickwork.runtime.store import turns
from tickwork.runtime.store.turns import TurnRow


@pytest.fixture
def store(connect):
    store = connect()
    store.commit([write("r", 0, "one", status="waiting")], {})
    return store


@pytest.fixture
def first(store):
    return turns.begin(store, TurnRow("hi", outcome="hello", run="r"))


def test_only_one_request_follows_a_turn_until_it_is_withdrawn(store, first, connect):
    follower = TurnRow("next", run="r", after_seq=5)
    second = turns.begin(store, follower, first)
    assert turns.begin(connect(), follower, first) is None
    [superseded] = turns.with_outcome(store, "hello")
    assert (superseded.number, superseded.upto_seq) == (first.number, 5)
    turns.withdraw(store, turns.move(store, second, "r", 6))
    assert turns.latest_of(store, "r") == replace(superseded, latest=1)


def test_a_request_gets_one_turn_until_its_sender_has_had_the_reply(store, first, connect):
    other = connect()
    again = TurnRow("hi", outcome="hello", variant="", run="r", after_seq=5)
    assert turns.begin_once(other, again, 0) is None
    turns.update(store, first.number, delivered=1, upto_seq=5)
    assert turns.begin_once(other, again, 0) is None
    assert turns.begin_once(other, again, first.number).number > first.number
    assert not turns.has_several_variants(store, "hello")
    turns.begin_once(store, replace(again, variant="another"), 0)
    assert turns.has_several_variants(store, "hello")


def test_a_turn_is_taken_up_once_its_client_or_its_world_has_gone(store, first, connect):
    other = connect()
    assert not turns.hold(other, first.number)
    turns.let_go(store, first.number, False, "Hel\0")
    assert turns.hold(other, first.number)
    assert not (turns.is_held_here(store, first.number) or turns.hold(store, first.number))
    other.close()
    assert turns.hold(store, first.number)
    turns.let_go(store, first.number, True, "Hello")
    assert not turns.hold(store, first.number)
    assert turns.with_request(store, "hi", delivered=False) == []


def test_a_turn_is_either_stopped_or_taken_over_but_not_both_at_once(store, first, connect):
    other = connect()
    assert turns.begin_stopping(store, first.number, "")
    assert not turns.hold(other, first.number, from_anyone=True)
    turns.let_go(store, first.number, False, "")
    assert turns.hold(other, first.number, from_anyone=True)
    assert turns.hold(store, first.number, from_anyone=True)
    assert not turns.begin_stopping(other, first.number, "")


def test_turns_go_with_their_run_even_if_it_is_owned_and_waiting(store, first, connect):
    other = connect()
    assert other.claim_unowned(["r", "missing"]) == other.delete(["r"]) == []
    assert other.delete(["r"], even_waiting=True) == ["r"]
    assert turns.with_outcome(store, "hello") == []
    list(other.sweep())
    assert turns.latest_of(store, "r") is None
