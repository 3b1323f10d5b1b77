import pytest

from gitstate.workdir import scanning


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def agent(store, work):
    return store.agent("coder", workdir=work)


@pytest.fixture
def settled(monkeypatch):
    """The stat cache trusts a file at once, as it does one that is not new."""
    monkeypatch.setattr(scanning, "_TICK_NS", -(10**9))
    monkeypatch.setattr(scanning, "_COARSE_TICK_NS", -(10**9))
