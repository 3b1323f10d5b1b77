"""A flipped bit, an emptied file or a lost one, anywhere in a repository."""

import shutil

import pytest

from gitstate import CorruptedStoreError, GitStateError
from tests.faults.scenarios import (
    catch_up,
    check_it_goes_on,
    contents,
    memory,
    open_agent,
    pack,
    restoring,
    saving,
)
from tests.support import fsck, git

ENDINGS = {
    "on-a-save": [*saving(1, 2, 3, 4, 5), *restoring(3), *saving(6, 7, 8, 9, 10, 11)],
    "on-a-restore": [*saving(1, 2, 3, 4, 5, 6), *restoring(2)],
    "packed": [*saving(1, 2, 3, 4), *restoring(3), *saving(5), lambda agent: agent.gc()],
    "idle": [*saving(1, 2, 3), pack, *saving(4), pack],
}


def built(folder, steps):
    agent = open_agent(folder)
    for step in steps:
        step(agent)
    catch_up(agent)
    return agent


def flip(path, bit):
    data = bytearray(path.read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    path.chmod(0o600)
    path.write_bytes(data)


def files_of(agent):
    return sorted(path for path in agent.path.rglob("*") if path.is_file() and path.name != "lock")


def injuries(agent):
    for path in files_of(agent):
        name, bits = str(path.relative_to(agent.path)), 8 * len(path.read_bytes().rstrip(b"\0"))
        yield from ((name, "empty", 0), (name, "lose", 0))
        count = 60 if path.suffix in (".pack", ".idx") or path.name == "journal" else 6
        yield from ((name, "flip", (n * 1_000_003) % bits) for n in range(1, count))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.slow
@pytest.mark.usefixtures("git_delay")
def test_rot_is_never_returned_and_a_fix_gets_going(ending, tmp_path, sample):
    original = built(tmp_path / "original", ENDINGS[ending])
    live, states, names = contents(tmp_path / "original")["agent"]
    for name, kind, bit in sample(injuries(original), 14):
        shutil.rmtree(place := tmp_path / "trial", ignore_errors=True)
        shutil.copytree(tmp_path / "original", place)
        path = open_agent(place).path / name
        if kind == "flip":
            flip(path, bit)
        else:
            path.write_bytes(b"") if kind == "empty" else path.unlink()

        agent, unreadable = open_agent(place), set()
        for ref, number in {None: live[0], **names, **{n: n for n in states}}.items():
            try:
                state = agent.load(ref)
            except CorruptedStoreError:
                unreadable.add(number)
            else:
                assert (state.checkpoint.number, state.memory) == (number, states[number][1]), name
        report = agent.verify()
        assert not (unreadable and report.ok), (name, kind, bit)
        assert set(report.damaged) <= unreadable, (name, kind, bit)

        fixed = agent.verify(fix=True)
        assert fixed.problems == (), (name, kind, bit)
        left = contents(place).get("agent", ([], {}, {}))
        assert left[1] == {n: state for n, state in states.items() if n not in fixed.damaged}
        if whole := [number for number in live if number not in fixed.damaged]:
            assert left[0] == whole, (name, kind, bit)
        fsck(agent.path)
        check_it_goes_on(place, agent)
        assert agent.head.number == max(states) + 2


@pytest.mark.parametrize("record", range(3))
def test_rot_in_a_delayed_record_takes_only_that_save_and_later_ones(tmp_path, record):
    built(tmp_path, [*saving(1), pack])
    agent, ends = open_agent(tmp_path, git_delay=3600), []
    for step in saving(2, 3, 4):
        step(agent)
        ends.append(len((agent.path / "gitstate/journal").read_bytes().rstrip(b"\0")))
    flip(agent.path / "gitstate/journal", 8 * (ends[record] - 5))
    agent = open_agent(tmp_path)
    assert agent.load().memory == memory(1 + record)
    assert [problem.code for problem in agent.verify().problems] == ["journal"]
    check_it_goes_on(tmp_path, agent)
    assert any((agent.path / "gitstate/damaged").iterdir())


def rot_newest_state(agent):
    agent.gc()
    blob = git(agent.path, "rev-parse", "main:decisions.json")
    (pack,) = agent.path.glob("objects/pack/*.pack")
    rows = [line.split() for line in git(agent.path, "verify-pack", "-v", pack).splitlines()]
    (offset,) = (int(row[4]) for row in rows if row[0] == blob)
    flip(pack, 8 * (offset + 9))
    return pack


def test_verify_names_the_checkpoint_and_the_fix_keeps_what_it_cannot_read(tmp_path):
    agent = built(tmp_path, saving(1, 2, 3))
    rotten = rot_newest_state(agent).read_bytes()
    assert agent.verify().damaged == (3,)
    assert agent.verify(fix=True).damaged == (3,)
    assert agent.load().memory == memory(2)
    assert rotten in [path.read_bytes() for path in (agent.path / "gitstate/damaged").iterdir()]


def test_saving_a_corrupt_state_again_fixes_it(tmp_path):
    agent = built(tmp_path, saving(1, 2, 3))
    rot_newest_state(agent)
    with pytest.raises(CorruptedStoreError, match="gitstate verify"):
        agent.load()
    agent.save("again", memory(3), [3])
    assert open_agent(tmp_path).load(3).decisions == [3]
    assert agent.verify(fix=True).damaged == ()
    assert len(list(agent.log())) == 4


@pytest.mark.parametrize("upkeep", [lambda agent: agent.prune(1), lambda agent: agent.gc()])
def test_nothing_is_removed_over_damage(tmp_path, upkeep):
    agent = built(tmp_path, saving(1, 2, 3))
    rot_newest_state(agent)
    before = {path: path.read_bytes() for path in files_of(agent)}
    with pytest.raises(CorruptedStoreError, match="verify --fix"):
        upkeep(open_agent(tmp_path))
    assert {path: path.read_bytes() for path in files_of(agent)} == before


def test_a_lost_main_is_found_with_the_journal_lost_too(tmp_path):
    agent = built(tmp_path, ENDINGS["on-a-restore"])
    before = contents(tmp_path)
    (agent.path / "gitstate/journal").unlink()
    git(agent.path, "update-ref", "-d", "refs/heads/main")
    with pytest.raises(GitStateError, match="verify --fix"):
        open_agent(tmp_path).resume(default={})
    assert open_agent(tmp_path).verify(fix=True).ok
    assert contents(tmp_path) == before
