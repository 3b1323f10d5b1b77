import random
import zlib

import pytest

from gitstate.repo import compaction, packing, refs
from tests.faults import scenarios


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that a few saves reach compaction, merging and the packing of refs."""
    monkeypatch.setattr(compaction, "MAX_JOURNAL_RECORDS", 4)
    monkeypatch.setattr(compaction, "MIN_RECORDS_TO_PACK", 1)
    monkeypatch.setattr(packing, "MIN_PACKS_TO_MERGE", 3)
    monkeypatch.setattr(refs, "MAX_LOOSE_CHANGES", 4)


@pytest.fixture(params=[0, 3600], ids=["at-once", "delayed"])
def git_delay(request, monkeypatch):
    monkeypatch.setitem(scenarios.SETTINGS, "git_delay", request.param)


@pytest.fixture
def sample(request):
    """Picks `count` of the fault points, or with --all-faults `most`, by default all."""
    generator = random.Random(zlib.crc32(request.node.name.encode()))

    def pick(points, count, most=None):
        points = list(points)
        assert points
        if "git_delay" in request.fixturenames:  # Its two runs share the count.
            count = (count + 1) // 2
        if request.config.getoption("--all-faults"):
            count = most or len(points)
        return sorted(generator.sample(points, min(count, len(points))))

    return pick
