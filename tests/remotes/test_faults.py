"""A pull and a purge, stopped at a file operation by a kill, a full disk or a power cut."""

import ast
import errno
import itertools
import os
import random
import shutil
import signal
from contextlib import suppress

import pytest

from gitstate import StorageError, Store
from gitstate.redaction.purged_text import PurgedText
from tests.faults.interception import intercepting
from tests.faults.powerloss import Recorder
from tests.remotes.support import assert_sound, every_byte, save

pytestmark = pytest.mark.folder

SECRET = "leaked-on-step-two"


def contents(place):
    agent = Store(place).agent("researcher")
    every = agent.log(all=True)
    return agent.head.step, sorted((c.number, c.step, agent.load(c.commit).memory) for c in every)


class Trial:
    """An agent that holds a secret, and an action after which it must not."""

    def __init__(self, action, agent, folder, exhaustive):
        self.action, self.source, self.folder = action, agent.store.path, folder
        self.exhaustive, self.before = exhaustive, contents(self.source)
        names = []

        def note(name, path, arguments, proceed):
            names.append(name)
            return proceed()

        self.run(place := self.fresh_copy(), note)
        self.after, self.operations = contents(place), len(names)
        assert self.after != self.before

    def points(self, count):
        if self.exhaustive:
            return range(count)
        return sorted(random.Random(count).sample(range(count), 3))

    def fresh_copy(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        return shutil.copytree(self.source, self.folder)

    def run(self, place, handle):
        with intercepting(place / "researcher.git", handle):
            self.action(Store(place).agent("researcher"))

    def check(self, place):
        # A pull purges what is here, and then takes in the rest.
        purged = ast.literal_eval(repr(self.before).replace(SECRET, PurgedText(SECRET).replacement))
        assert contents(place) in (self.before, purged, self.after)
        self.action(agent := Store(place).agent("researcher"))
        assert contents(place) == self.after
        assert SECRET.encode() not in every_byte(place)
        assert_sound(agent)


@pytest.fixture(params=["pull", "purge"])
def trial(request, here, there, remote, tmp_path):
    save(here, "a")
    here.save(SECRET, {"key": SECRET})
    here.save("c", {})
    here.push(remote)
    there.pull(remote)
    save(there, "ours")
    here.purge(SECRET)
    save(here, "theirs")
    here.push()
    actions = {"pull": lambda agent: agent.pull(), "purge": lambda agent: agent.purge(SECRET)}
    exhaustive = request.config.getoption("--all-faults")
    return Trial(actions[request.param], there, tmp_path / "copy", exhaustive)


def failing_at(point, fail):
    counter = itertools.count()
    return lambda name, path, arguments, proceed: fail() if next(counter) == point else proceed()


def test_a_kill(trial):
    statuses = set()
    for point in trial.points(trial.operations):
        place = trial.fresh_copy()
        if (child := os.fork()) == 0:
            try:
                trial.run(place, failing_at(point, lambda: os.kill(os.getpid(), signal.SIGKILL)))
                os._exit(0)
            finally:
                os._exit(1)
        statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        trial.check(place)
    # A purge's salt changes its objects' folders, so a run may end a few operations sooner.
    assert statuses - {0} == {-signal.SIGKILL}


def test_a_full_disk(trial):
    def fail():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for point in trial.points(trial.operations):
        with suppress(StorageError):
            trial.run(place := trial.fresh_copy(), failing_at(point, fail))
        trial.check(place)


def test_a_power_cut(trial, tmp_path):
    place, image = trial.fresh_copy(), tmp_path / "image"
    trial.run(place, recorder := Recorder(place / "researcher.git"))
    for moment in (*trial.points(recorder.moment), recorder.moment):
        shutil.rmtree(image, ignore_errors=True)
        image.mkdir()
        recorder.write_image(image / "researcher.git", moment, random.Random(moment))
        assert moment < recorder.moment or contents(image) == trial.after
        trial.check(image)
