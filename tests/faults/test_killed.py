"""A real process, killed at its Nth file operation."""

import itertools
import os
import signal

import pytest

from tests.faults.interception import intercepting, operations
from tests.faults.scenarios import SCENARIOS, Trial, open_agent


def run_until_killed(place, steps, point):
    """Returns how many steps the process had acknowledged, and whether it was killed."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        counter = itertools.count()

        def die_at_point(name, path, arguments, proceed):
            if next(counter) == point:
                if name == "write":
                    proceed(arguments[1][: len(arguments[1]) // 3])
                os.kill(os.getpid(), signal.SIGKILL)
            return proceed()

        try:
            agent = open_agent(place)
            with intercepting(place, die_at_point):
                for step in steps:
                    step(agent)
                    os.write(writing, b".")
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    with open(reading, "rb") as acknowledgements:
        return len(acknowledgements.read()), status != 0


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
@pytest.mark.usefixtures("git_delay")
def test_a_kill_loses_nothing_acknowledged(name, tmp_path, sample):
    trial, kills = Trial(name, tmp_path), 0
    for point in sample(range(len(operations(trial))), 5):
        place = trial.fresh_copy()
        acknowledged, killed = run_until_killed(place, trial.scenario.steps, point)
        kills += killed
        trial.check(place, acknowledged)
    assert kills


@pytest.mark.parametrize("name", ["save", "restore", "prune-often"])
@pytest.mark.usefixtures("git_delay")
def test_a_process_that_stays_open_finishes_a_killed_writers_work(name, tmp_path, sample):
    trial = Trial(name, tmp_path)
    for point in sample(range(len(operations(trial))), 5):
        survivor = open_agent(place := trial.fresh_copy())
        survivor.restore("HEAD")
        acknowledged, _ = run_until_killed(place, trial.scenario.steps, point)
        trial.check(place, acknowledged, survivor)
