"""Simulated power cuts. A kill keeps the page cache, so only these test the syncs."""

import random
import shutil

import pytest

from gitstate import GitStateError
from gitstate.repo import compaction
from tests.faults.interception import intercepting
from tests.faults.powerloss import Recorder
from tests.faults.scenarios import SCENARIOS, catch_up, check_it_goes_on, contents, open_agent
from tests.support import git


class Recording:
    """A scenario's run, with its setup where it can be: that leaves unsynced files too."""

    def __init__(self, name, folder, durable=True, **options):
        self.scenario, self.folder = SCENARIOS[name], folder
        (place := folder / "live").mkdir()
        agent, steps = open_agent(place, durable=durable), self.scenario.steps
        if self.scenario.meddle:
            for step in self.scenario.setup:
                step(agent)
            catch_up(agent)
            self.stages = [(0, contents(place))]
            self.scenario.meddle(agent)
            agent = open_agent(place, durable=durable)
        else:
            self.stages, steps = [(0, {})], self.scenario.setup + steps
        self.recorder = Recorder(place, **options)
        for step in steps:
            with intercepting(place, self.recorder):
                step(agent)
            self.stages.append((self.recorder.moment, contents(place)))
        self.moments = range(
            self.stages[-len(self.scenario.steps) - 1][0], self.recorder.moment + 1
        )

    def cut(self, moment, seed):
        """The folder after a cut, and the place in `stages` of the last acknowledged step."""
        shutil.rmtree(image := self.folder / "image", ignore_errors=True)
        self.recorder.write_image(image, moment, random.Random(f"{moment} {seed}"))
        if self.scenario.needs_fix:
            assert open_agent(image).verify(fix=True).problems == ()
        return image, max(n for n, (end, _) in enumerate(self.stages) if end <= moment)

    def check(self, moment, seed):
        image, acknowledged = self.cut(moment, seed)
        assert contents(image) in [stage for _, stage in self.stages[acknowledged:][:2]]
        return image


def cuts(recording):
    return [(moment, seed) for moment in recording.moments for seed in range(3)]


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
@pytest.mark.usefixtures("git_delay")
def test_a_power_cut_loses_nothing_acknowledged(name, tmp_path, sample):
    recording = Recording(name, tmp_path)
    for moment, seed in sample(cuts(recording), 6):
        image = recording.check(moment, seed)
        check_it_goes_on(image, open_agent(image))


@pytest.mark.parametrize(
    "name", ["create", "save", "append", "restore", "prune-often", "pack", "idle"]
)
@pytest.mark.usefixtures("git_delay")
def test_without_durability_only_the_latest_saves_are_lost(name, tmp_path, sample):
    recording = Recording(name, tmp_path, durable=False)
    for moment, seed in sample(cuts(recording), 6):
        image, acknowledged = recording.cut(moment, seed)
        assert contents(image) in [stage for _, stage in recording.stages[: acknowledged + 2]]
        check_it_goes_on(image, open_agent(image))


@pytest.mark.parametrize(
    ("name", "unsynced"),
    [
        ("save", "gitstate/journal"),
        ("create", "/store"),
        ("gc", "gitstate/tmp-pack"),
        ("gc", "gitstate/tmp"),
        ("gc", "objects/pack"),
        ("prune-often", ".git/gitstate"),
    ],
)
def test_the_simulation_notices_a_sync_that_is_taken_out(name, unsynced, tmp_path):
    recording = Recording(name, tmp_path, ignores_sync=lambda path: path.endswith(unsynced))
    with pytest.raises((AssertionError, GitStateError)):
        for seed in range(40):
            recording.check(recording.moments[-1], seed)


def test_tags_that_catch_up_are_not_synced_before_their_saves(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_JOURNAL_RECORDS", 20)
    (place := tmp_path / "live").mkdir()
    agent, recorder = open_agent(place, durable=False, git_delay=3600), Recorder(place)
    with intercepting(place, recorder):
        for number in range(6):
            agent.save(f"step-{number}", number)
        catch_up(agent)
    for seed in range(6):
        recorder.write_image(image := tmp_path / f"{seed}", recorder.moment, random.Random(seed))
        check_it_goes_on(image, open_agent(image))


def test_a_lost_save_leaves_no_tag(tmp_path):
    agent = open_agent(tmp_path, durable=False)
    for number in range(4):
        agent.save(f"step-{number}", number)

    def lose_writes(name, path, arguments, proceed):
        return len(arguments[1]) if name == "write" else proceed()

    with intercepting(tmp_path, lose_writes):
        agent.save("lost", "a state that the power cut takes, though it keeps every rename")
    agent = open_agent(tmp_path)
    assert agent.save("next").number == 5
    assert git(agent.path, "tag", "--list", "lost") == ""
