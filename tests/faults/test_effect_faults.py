"""Kills, power cuts, a failing disk and rot around `once`: the function never runs twice."""

import errno
import random
import shutil
from contextlib import suppress

import pytest

from gitstate import CorruptedStoreError, GitStateError, OutcomeUnknownError
from gitstate.repo import compaction
from tests.faults.interception import intercepting
from tests.faults.powerloss import Recorder
from tests.faults.scenarios import become_a_clone, open_agent, saving
from tests.faults.test_errors import failing
from tests.faults.test_killed import run_until_killed
from tests.support import fsck, git, invoke

KEYS = ["a", "b", "c"]
# What is there before the calls, and what is done between them.
SCENARIOS = {
    "no agent yet": ([], saving(1, size=9)),
    "format 1": (saving(1, 2, size=9), [lambda agent: agent.restore(1)]),
    "upkeep": (
        [*saving(1, 2, size=9), lambda agent: agent.once("earlier", str, "earlier")],
        [lambda agent: agent.prune(1), lambda agent: agent.verify(fix=True)],
    ),
}


class Run:
    """Three calls, to a service that notes what reaches it outside the store."""

    def __init__(self, name, folder):
        self.folder, (self.setup, between) = folder, SCENARIOS[name]
        calls = [lambda agent, key=key: agent.once(key, self.charge, key) for key in KEYS]
        self.steps = [*calls[:2], *between, calls[2]]
        self.keys = [*KEYS[:2], *[None] * len(between), KEYS[2]]
        self.on_charge = lambda key: None

    def charge(self, key):
        with open(self.folder / "charges", "a") as file:
            file.write(key)
        self.on_charge(key)
        return key

    @property
    def charged(self):
        return (self.folder / "charges").read_text()

    def fresh(self):
        shutil.rmtree(place := self.folder / "trial", ignore_errors=True)
        place.mkdir()
        (self.folder / "charges").write_text("")
        for step in self.setup:
            step(open_agent(place))
        return place

    def operations(self):
        seen, agent = [], open_agent(place := self.fresh())
        with intercepting(place, lambda name, path, _, proceed: seen.append(name) or proceed()):
            for step in self.steps:
                step(agent)
        return range(len(seen))

    def check(self, agent, charged, acknowledged):
        """What returned is done, what was called is not called again, and the agent goes on."""
        unknown = []
        for key in KEYS:
            try:
                assert agent.once(key, pytest.fail if key in charged else str, key) == key
            except OutcomeUnknownError as error:
                assert "damage" not in str(error)
                unknown.append(key)
        assert len(unknown) <= 1
        assert set(unknown).isdisjoint(self.keys[:acknowledged])
        for key in unknown:
            agent.resolve_effect(key, key)
        agent.save("again")
        assert all(effect.result == effect.key for effect in agent.effects())
        assert len(agent.effects()) == len(KEYS) + (len(self.setup) == 3)
        assert agent.verify().problems == ()
        fsck(agent.path)
        return unknown


@pytest.mark.parametrize("stays_open", [False, True])
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
@pytest.mark.usefixtures("git_delay")
def test_a_kill(name, stays_open, tmp_path, sample):
    run = Run(name, tmp_path)
    for point in sample(run.operations(), 3):
        survivor = open_agent(place := run.fresh())
        if stays_open and run.setup:
            survivor.restore("HEAD")
        acknowledged, _ = run_until_killed(place, run.steps, point)
        run.check(survivor, run.charged, acknowledged)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EIO], ids=["full", "io-error"])
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
@pytest.mark.usefixtures("git_delay")
def test_a_failing_disk(name, code, tmp_path, sample):
    run = Run(name, tmp_path)
    for point in sample(run.operations(), 2):
        agent, acknowledged = open_agent(place := run.fresh()), 0
        with intercepting(place, failing(point, code, point % 2)), suppress(GitStateError):
            for step in run.steps:
                step(agent)
                acknowledged += 1
        run.check(agent, run.charged, acknowledged)


class Cuts:
    """Even with `durable=False`, which the ledger does not follow."""

    def __init__(self, name, folder, **options):
        self.run = run = Run(name, folder)
        shutil.rmtree(place := run.fresh())
        place.mkdir()
        self.recorder, self.charges, self.ends = Recorder(place, **options), {}, []
        run.on_charge = lambda key: self.charges.setdefault(key, self.recorder.moment)
        with intercepting(place, self.recorder):
            for step in run.setup:
                step(open_agent(place))
            start, agent = self.recorder.moment, open_agent(place, durable=False)
            for step in run.steps:
                step(agent)
                self.ends.append(self.recorder.moment)
        self.moments = range(start, self.recorder.moment + 1)

    def check(self, moment, seed):
        shutil.rmtree(image := self.run.folder / "image", ignore_errors=True)
        self.recorder.write_image(image, moment, random.Random(f"{moment} {seed}"))
        charged = [key for key, when in self.charges.items() if when <= moment]
        self.run.check(open_agent(image), charged, sum(end <= moment for end in self.ends))


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
@pytest.mark.usefixtures("git_delay")
def test_a_power_cut(name, tmp_path, sample):
    cuts = Cuts(name, tmp_path)
    points = [(moment, seed) for moment in cuts.moments for seed in range(3)]
    for moment, seed in [*sample(points, 4), *((when, 0) for when in cuts.charges.values())]:
        cuts.check(moment, seed)


def test_the_simulation_notices_a_start_that_is_not_synced(tmp_path):
    cuts = Cuts("no agent yet", tmp_path, ignores_sync=lambda path: path.endswith("/journal"))
    with pytest.raises(pytest.fail.Exception):
        for seed in range(40):
            cuts.check(cuts.charges["a"], seed)


def spoiled(content, generator):
    yield from (None, b"")
    used = len(content.rstrip(b"\0"))
    for at in generator.sample(range(used), min(used, 40 if used > 1000 else 6)):
        yield content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
        if at % 4 == 0:
            yield content[:at]


@pytest.mark.parametrize("form", ["journal", "packs", "clone", "no checkpoint"])
@pytest.mark.slow
def test_rot_in_any_file(form, tmp_path, sample, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_JOURNAL_RECORDS", 4 if form == "packs" else 128)
    agent = open_agent(start := tmp_path / "start")
    for key in KEYS:
        form == "no checkpoint" or agent.save("step", key)
        agent.once(key, str, key)
    agent.forget_effect("a")
    agent.once("a", str, "a")
    form == "clone" and become_a_clone(agent)
    files = [path for path in sorted(agent.path.rglob("*")) if path.is_file()]
    faults = [
        (path.relative_to(start), content)
        for path in files
        if path.parent.name != "hooks"
        for content in spoiled(path.read_bytes(), random.Random(1))
    ]

    def check(agent, allowed):
        for key in KEYS:
            with suppress(allowed):
                assert agent.once(key, pytest.fail, key) == key

    for index in sample(range(len(faults)), 6):
        shutil.rmtree(place := tmp_path / "trial", ignore_errors=True)
        file, content = shutil.copytree(start, place) / faults[index][0], faults[index][1]
        file.unlink()
        content is None or file.write_bytes(content)
        agent = open_agent(place)
        if index % 3 == 0:
            with suppress(GitStateError):
                agent.save("a save comes first")
        if index % 3 < 2:
            check(agent, GitStateError)
        assert agent.verify(fix=True).problems == (), faults[index][0]
        check(agent, OutcomeUnknownError)
        agent.forget_effects(lost=True)
        assert agent.once("new", str, "new") == "new"
        fsck(agent.path)


def lose_loose(agent, kind):
    """Packs nothing, so that one file is the only copy once the journal is gone."""
    rows = git(agent.path, "ls-tree", "-r", "-t", "gitstate/effects").splitlines()
    id = [row.split()[2] for row in rows if row.split()[1] == kind][-1]
    (agent.path / "gitstate/journal").unlink()
    (agent.path / "objects" / id[:2] / id[2:]).write_bytes(b"rot")
    return open_agent(agent.store.path.parent)


@pytest.fixture
def paid(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_JOURNAL_RECORDS", 128)
    agent = open_agent(tmp_path)
    agent.save("plan")
    agent.once("k", str, "k")
    agent.save("paid")
    return agent


def test_a_lost_entry_is_unknown_and_other_keys_run(paid):
    agent = lose_loose(paid, "blob")
    pytest.raises(CorruptedStoreError, agent.once, "k", pytest.fail, "k")
    assert "effects" in [problem.code for problem in agent.verify().problems]
    for command in (["log"], ["restore", "plan"]):
        done = invoke(command[0], "agent", *command[1:], "--dir", agent.store.address)
        assert (done.exit_code, "verify --fix" in done.stderr) == (0, True)
    assert agent.verify(fix=True).ok
    with pytest.raises(OutcomeUnknownError, match="took its result"):
        agent.once("k", pytest.fail, "k")
    assert agent.once("other", str, "x") == "x"
    agent.resolve_effect("k", "found")
    assert agent.effects()[0].key == "k"


def test_after_a_lost_folder_no_unlisted_key_runs_until_someone_says_so(paid):
    agent = lose_loose(paid, "tree")
    assert agent.verify(fix=True).ok
    for key in ("k", "new"):
        with pytest.raises(OutcomeUnknownError, match="--forget-lost"):
            agent.once(key, pytest.fail, key)
    assert "--forget-lost" in invoke("effects", "agent", "--dir", agent.store.address).stderr
    agent.resolve_effect("k", "found")
    agent.forget_effect("new")
    assert [agent.once(key, str, key) for key in ("k", "new")] == ["found", "new"]
    invoke("effects", "agent", "--forget-lost", "--dir", agent.store.address)
    assert agent.once("any", str, "any") == "any"


def test_rot_in_the_journal_after_a_power_cut_took_the_ref(paid):
    (paid.path / "refs/heads/gitstate/effects").unlink()
    journal = paid.path / "gitstate/journal"
    journal.write_bytes(journal.read_bytes().replace(b'"started"', b'"stArted"'))
    agent = open_agent(paid.store.path.parent)
    assert agent.once("k", pytest.fail, "k") == "k"
    pytest.raises(OutcomeUnknownError, agent.once, "may have been lost", pytest.fail)
