import random
import zlib

import pytest

from gitstate.repo import compaction, packing, refs


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that a few saves reach folding, merging and the packing of refs."""
    monkeypatch.setattr(compaction, "_MOST_RECORDS", 4)
    monkeypatch.setattr(compaction, "_RECORDS_WORTH_A_PACK", 1)
    monkeypatch.setattr(packing, "_MERGE_AT_PACKS", 3)
    monkeypatch.setattr(refs, "_MOST_LOOSE_CHANGES", 4)


@pytest.fixture
def sample(request):
    """Picks `count` of the fault points, or with --all-faults `most`, by default all."""
    generator = random.Random(zlib.crc32(request.node.name.encode()))

    def pick(points, count, most=None):
        points = list(points)
        assert points
        if request.config.getoption("--all-faults"):
            count = most or len(points)
        return sorted(generator.sample(points, min(count, len(points))))

    return pick
