"""Small journals, for tests that speak to a store directly."""

from tickwork.components.events import Warned
from tickwork.runtime.store.rows import Write, encode


def write(run, after, *texts, status="running", info=b"{}", release=False, obeyed=(), uses=()):
    events = [Warned(text, run=run, seq=seq) for seq, text in enumerate(texts, after + 1)]
    last = after + len(texts)
    return Write(run, after, last, encode(events), status, info, release, obeyed, uses)


def texts(store, run, after=0):
    return [event.text for event in store.read(run, after)]
