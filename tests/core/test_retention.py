import random
from datetime import UTC, datetime, timedelta

import pytest

from gitstate import InvalidInputError, PrunedError, Store
from gitstate._util.times import parse_duration
from tests.support import HAS_GIT, fsck, git, run_git


def noise(seed, size=2000):
    return random.Random(seed).randbytes(size).hex()


@pytest.fixture
def agent(agent):
    """Checkpoints 1 to 6, a day apart, named so that their names sort the other way."""
    for number in range(1, 7):
        time = datetime.now(UTC) - timedelta(days=6 - number)
        agent.save(f"step-{9 - number}", noise(number), time=time, meta={"n": number})
    return agent


def numbers(agent, **options):
    return [checkpoint.number for checkpoint in agent.log(**options)]


def disk_usage(agent):
    return sum(path.stat().st_size for path in agent.path.rglob("*") if path.is_file())


@pytest.mark.parametrize("packed", [False, True])
def test_dropped_content_leaves_the_disk_and_the_kept_stay_as_they_were(agent, packed):
    if packed:
        agent.gc()
    before, size = list(agent.log()), disk_usage(agent)
    blob = HAS_GIT and git(agent.path, "rev-parse", f"{before[-1].commit}:memory.json")
    report = agent.prune(keep_last=2)
    assert (report.kept, report.dropped) == ((5, 6), (1, 2, 3, 4))
    assert report.bytes_freed == pytest.approx(size - disk_usage(agent), rel=0.1)
    assert report.bytes_freed > 8000
    if HAS_GIT:
        assert run_git(agent.path, "cat-file", "-e", blob).returncode != 0
    files = [path for path in agent.path.rglob("*") if path.is_file()]
    assert not [path for path in files if noise(1).encode() in path.read_bytes()]
    for old, new in zip(before[:2], agent.log(), strict=True):
        assert (old.number, old.step, old.time, old.meta) == (
            new.number,
            new.step,
            new.time,
            new.meta,
        )
        assert agent.load(old).memory == noise(old.number)
    pytest.raises(PrunedError, agent.load, 1)
    fsck(agent.path)


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ({"keep_last": 99}, [6, 5, 4, 3, 2, 1]),
        ({"keep_last": 1, "keep": ["step-8", 3]}, [6, 3, 1]),
        ({"keep": "step-7"}, [6, 2]),
        ({"older_than": "2.5d"}, [6, 5, 4]),
        ({"older_than": timedelta(0)}, [6]),
        ({"older_than": "36h", "keep_last": 3}, [6, 5, 4]),
        ({"older_than": "999999w"}, [6, 5, 4, 3, 2, 1]),
        ({"drop": [2, "HEAD"]}, [6, 5, 4, 3, 1]),
        ({"abandoned": True, "keep": 1}, [6, 5, 4, 3, 2, 1]),
    ],
)
def test_rules(agent, rules, kept):
    commits = list(agent.log())
    planned = agent.prune(**rules, dry_run=True)
    assert list(agent.log()) == commits
    assert agent.prune(**rules).kept == planned.kept
    assert numbers(agent) == kept


@pytest.mark.parametrize(
    "rules", [{}, {"keep_last": 0}, {"keep_last": -1}, {"older_than": "30"}, {"older_than": 30}]
)
def test_a_prune_that_would_keep_nothing_or_says_nothing_is_refused(agent, rules):
    pytest.raises(InvalidInputError, agent.prune, **rules)
    assert len(numbers(agent)) == 6


@pytest.mark.folder
def test_abandoned_lines_stay_until_asked_for_and_numbers_are_never_reused(agent):
    agent.restore(3)
    report = agent.prune(keep_last=1)
    assert (report.dropped, report.abandoned) == ((1, 2), (4, 5, 6))
    assert report.abandoned_bytes > 6000
    assert agent.prune(older_than="36h").abandoned == (5, 6)
    assert agent.prune(abandoned=True).dropped == (5, 6)
    if HAS_GIT:
        git(".", "clone", "--bare", agent.path, agent.store.path / "clone.git")
        assert agent.store.agent("clone").save("next").number == 7
    assert agent.save("next").number == 7


def test_a_checkpoint_keeps_those_that_it_needs(agent):
    agent.save("delta", meta={"gitstate.needs": [2]})
    agent.save("delta", meta={"gitstate.needs": [7, 99]})
    assert agent.prune(keep_last=1).kept == (2, 7, 8)


def test_a_log_that_is_being_read_goes_on_after_a_prune(agent):
    for _ in range(60):
        agent.save("more")
    log = Store(agent.store.address).agent(agent.name).log()
    assert next(log).number == 66
    agent.prune(keep_last=40)
    assert [checkpoint.number for checkpoint in log] == list(range(65, 26, -1))


def test_gc_keeps_every_checkpoint_in_one_pack(agent):
    agent.restore(2)
    before = list(agent.log(all=True))
    assert agent.gc().dropped == ()
    assert list(agent.log(all=True)) == before
    if HAS_GIT:
        counts = dict(
            line.split(": ") for line in git(agent.path, "count-objects", "-v").splitlines()
        )
        assert (counts["count"], counts["packs"], counts["garbage"]) == ("0", "1", "0")
    assert not list(agent.path.glob("objects/??"))


def test_the_journal_and_the_number_of_packs_stay_small(agent):
    for number in range(60):
        agent.save("large", noise(number, 200_000))
        assert (agent.path / "gitstate/journal").stat().st_size < 4_000_000
    assert len(list(agent.path.glob("objects/pack/*.pack"))) < 8
    assert agent.verify().ok


def test_a_prune_beside_a_long_abandoned_line_does_not_grow_the_repository(store):
    agent = store.agent("long")
    for number in range(400):
        agent.append("step", {"messages": [noise(number, 200)]})
    agent.restore(100)
    store.close()
    before = disk_usage(agent)
    agent.prune(keep_last=5)
    assert disk_usage(agent) < before


def test_pruning_after_every_save_leaves_the_lasting_objects_in_their_pack(store):
    agent, packs = store.agent("large"), []
    memory = {"notes": [noise(number) for number in range(400)], "step": 0}
    for memory["step"] in range(12):
        agent.save("step", memory)
        agent.prune(keep_last=3)
        packs.append(sorted(agent.path.glob("objects/pack/*.pack")))
    assert packs[5:] == [packs[-1]] * 7
    fsck(agent.path)


def test_no_dropped_content_is_left_by_a_prune_after_every_save(agent):
    for number in range(7, 20):
        agent.save(f"step-{number}", noise(number))
        agent.prune(keep_last=2)
        stored = b"".join(path.read_bytes() for path in agent.path.rglob("*") if path.is_file())
        assert [n for n in range(1, 20) if noise(n)[-99:].encode() in stored] == [
            number - 1,
            number,
        ]
    fsck(agent.path)


def test_durations():
    assert parse_duration("1h 30m") == timedelta(minutes=90)
    for text in ("", "d", "3 days", "-1d", "1y", "9" * 30 + "w"):
        pytest.raises(InvalidInputError, parse_duration, text)
