"""An agent in format 2 stays so, and a reader of format 1 refuses it wherever it meets it."""

import pytest

from gitstate import Store, UnstorableValueError, UnsupportedFormatError, register
from gitstate.agent import handle_of
from gitstate.encoding.classes import registry
from gitstate.repo import commits, compaction, journal, upgrading
from tests.support import fsck, git, needs_git

pytestmark = needs_git


def raised(agent):
    with handle_of(agent).writing("raise") as (repository, view):
        upgrading.raise_format(repository, view, 2)
    return agent


def formats(repository):
    """What the journal says, if there is one, and what the commits of every branch say."""
    branches = "--exclude=gitstate/effects", "--branches"  # The ledger has a format of its own.
    said = git(repository, "log", *branches, "--format=%(trailers:key=Format,valueonly)").split()
    log = repository / journal.FILE
    return {*map(int, said), *([int.from_bytes(log.read_bytes()[16:20])] if log.exists() else [])}


def contents(folder):
    """Taking a lock notes its holder, and changes nothing else."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "lock"]
    return {path: path.read_bytes() for path in files}


@pytest.fixture
def agent(agent):
    for number in range(1, 5):
        agent.save(f"s{number}", {"n": number, "key": "hunter2-hunter2"})
    agent.restore("s3")
    return agent


@pytest.fixture
def remote(tmp_path):
    git(tmp_path / "remote.git", "init", "--bare", "-b", "main")
    return tmp_path / "remote.git"


def test_an_agent_that_uses_nothing_new_stays_in_format_1(agent, remote):
    agent.prune(2)
    agent.purge("hunter2-hunter2")
    agent.verify(fix=True)
    agent.push(remote)
    assert formats(agent.path) == formats(agent.fork(None, "fork").path) == formats(remote) == {1}


def test_raising_keeps_every_checkpoint_and_happens_once(agent):
    def history():
        return [(c.number, c.step, c.time, agent.load(c).memory) for c in agent.log(all=True)]

    before = history()
    head = raised(agent).head
    assert history() == before
    assert raised(agent).head == head
    assert agent.append("more", set={"n": 5}).number == 5
    assert agent.verify().ok
    fsck(agent.path)


def without_journal(agent):
    (agent.path / journal.FILE).unlink()
    Store(agent.store.address).agent(agent.name).restore("s2")


@pytest.mark.parametrize(
    "act",
    [
        lambda agent: agent.save("more"),
        lambda agent: agent.save("beside", parent="s1"),
        lambda agent: agent.restore("s1"),
        lambda agent: agent.restore(4),
        lambda agent: agent.prune(1, abandoned=True),
        lambda agent: agent.gc(),
        lambda agent: agent.purge("hunter2-hunter2"),
        lambda agent: agent.verify(fix=True),
        without_journal,
    ],
)
def test_it_stays_in_format_2(agent, act):
    act(raised(agent))
    assert formats(agent.path) == formats(agent.fork([*agent.log()][-1], "fork").path) == {2}


def test_the_next_write_finishes_a_raise_that_was_cut_short(agent):
    with handle_of(agent).writing("raise") as (repository, _):
        compaction.raise_journal(repository, 2)
    assert formats(agent.path) == {1, 2}
    agent.save("more")
    assert formats(agent.path) == {2}


@pytest.mark.parametrize("other_saves", [False, True])
@pytest.mark.parametrize("raises_first", [False, True])
def test_it_spreads_through_a_remote(agent, remote, tmp_path, other_saves, raises_first):
    agent.push(remote)
    other = Store(tmp_path / "other").agent(agent.name)
    other.pull(remote)
    if other_saves:
        other.save("theirs")
    first, second = (raised(agent), other) if raises_first else (other, raised(agent))
    first.push()
    second.pull()
    second.push()
    first.pull()
    assert formats(agent.path) == formats(other.path) == formats(remote) == {2}
    assert [*agent.log(all=True)] == [*other.log(all=True)]
    assert len([*agent.log(all=True)]) == 4 + other_saves
    assert agent.verify().ok
    assert other.verify().ok


ATTEMPTS = """
from gitstate import Store, UnsupportedFormatError
folder, clone, behind, fresh = (Store(path).agent("researcher") for path in stores)
attempts = [lambda: behind.pull(remote), lambda: behind.push(remote), lambda: fresh.pull(remote)]
for agent in (folder, clone):
    attempts += [agent.load, agent.gc, lambda agent=agent: agent.save("x")]
    attempts += [lambda agent=agent: agent.verify(fix=True), lambda agent=agent: agent.restore(1)]
for attempt in attempts:
    try:
        attempt()
    except UnsupportedFormatError as error:
        assert "Upgrade gitstate" in str(error), error
    else:
        raise AssertionError(f"attempt {attempts.index(attempt)} was not refused")
"""


@pytest.mark.parametrize("reader", ["lowered", "released"])
@pytest.mark.folder
def test_a_reader_of_format_1_refuses_it(request, agent, remote, tmp_path, monkeypatch, reader):
    stores = [str(agent.store.path), *(str(tmp_path / n) for n in ("clone", "behind", "fresh"))]
    agent.push(remote)
    Store(stores[2]).agent(agent.name).pull(remote)
    raised(agent).restore("s1")
    agent.prune(abandoned=True)
    agent.push()
    git(".", "clone", "--bare", remote, tmp_path / "clone/researcher.git")
    kept = [agent.path, remote, tmp_path / "clone/researcher.git"]
    before = list(map(contents, kept))
    script = f"stores, remote = {stores!r}, {str(remote)!r}\n{ATTEMPTS}"
    if reader == "lowered":
        monkeypatch.setattr(commits, "FORMAT_VERSION", 1)
        monkeypatch.setattr(journal, "FORMAT_VERSION", 1)
        pytest.raises(UnsupportedFormatError, Store(stores[0]).agent(agent.name).load)
        exec(script, {})
    else:
        request.getfixturevalue("first_release")(script)
    assert list(map(contents, kept)) == before


@pytest.mark.parametrize(
    "act",
    [
        lambda agent: agent.save("new", {"r": range(3)}),
        lambda agent: agent.save("new", [bytearray(50_000)], parent="s1"),
        lambda agent: agent.append("new", decisions=[{(range(1),): 1}]),
        lambda agent: agent.save("new", extra=bytearray()),
        lambda agent: agent.save("new", meta={"r": range(3)}),
        lambda agent: agent.once("key", range, 3) and agent.save("new"),
        lambda agent: agent.side_log("log").append(range(3)) and agent.save("new"),
        lambda agent: agent.side_log("log").replace([range(3)]) and agent.save("new"),
    ],
)
def test_a_newer_tag_raises_the_format(store, agent, act):
    quotation = '{"$type": "range"}'
    agent.save("text", {"short": quotation, "long": quotation * 9000, "$type": "range"})
    pytest.raises(UnstorableValueError, agent.save, "refused", [range(1), object()])
    assert formats(agent.path) == {1}
    assert act(agent).number == 6
    assert formats(agent.path) == {3}
    assert agent.verify().ok
    store.agent("new").save("first", [range(1)])
    assert formats(store.agent("new").path) == {3}


def test_the_first_release_refuses_a_newer_tag_and_its_registrations_load(store, first_release):
    store.agent("new").save("a", [range(3)])
    first_release(f"""
import gitstate, pytest
store = gitstate.Store({str(store.path)!r})
with pytest.raises(gitstate.UnsupportedFormatError, match="Upgrade"):
    store.agent("new").append("b", [1])
gitstate.register(range, encode=len, decode=range)
store.agent("old").save("a", [range(3)])
""")
    assert store.agent("old").load().memory == [3]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "by_class", {})
        patch.setattr(registry, "by_name", {})
        register(range, encode=len, decode=range)
        store.agent("old").append("b", [range(4)])
        assert store.agent("old").load().memory == [range(3), range(4)]
    assert formats(store.agent("old").path) == {1}
