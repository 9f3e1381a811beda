import pytest

from support.desk import Desk
from tickwork.runtime.core import run_manager, streams


@pytest.fixture
def desk():
    made = Desk()
    yield made
    assert made.model.faults == []


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(run_manager, "POLL", 0.01)
    monkeypatch.setattr(streams, "POLL", 0.01)
