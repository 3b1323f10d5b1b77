"""A full disk, I/O errors and KeyboardInterrupt, with the same `Agent` used afterwards."""

import errno
import gc
import itertools
import os
import sys
from contextlib import contextmanager, suppress

import pytest

import gitstate
from gitstate import StorageError
from tests.faults.interception import SYNCS, intercepting, operations
from tests.faults.scenarios import SCENARIOS, Trial, contents, open_agent

PACKAGE = os.path.dirname(gitstate.__file__)
NEEDS_SPACE = ("create", "write", "mkdir", "replace", *SYNCS)


def failing(point, code, lasting):
    counter = itertools.count()

    def handle(name, path, arguments, proceed):
        number = next(counter)
        is_struck = number == point or (lasting and number > point)
        if is_struck and (code == errno.EIO or name in NEEDS_SPACE):
            if name == "write" and number == point:
                proceed(arguments[1][: len(arguments[1]) // 3])
            raise OSError(code, os.strerror(code))
        return proceed()

    return handle


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "lasting"])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EIO], ids=["full", "io-error"])
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
@pytest.mark.usefixtures("git_delay")
def test_a_failing_disk_is_named_and_outlived(name, code, lasting, tmp_path, sample):
    trial, reads = Trial(name, tmp_path), code == errno.EIO
    names = operations(trial, reads=reads)
    for point in sample([n for n, name in enumerate(names) if reads or name in NEEDS_SPACE], 2):
        agent, acknowledged = open_agent(place := trial.fresh_copy()), 0
        with intercepting(place, failing(point, code, lasting), reads=reads):
            try:
                for step in trial.scenario.steps:
                    step(agent)
                    acknowledged += 1
            except StorageError as error:
                assert os.strerror(code) in str(error)
                assert error.errno == code
        trial.check(place, acknowledged, agent)


@pytest.mark.usefixtures("git_delay")
def test_a_failed_sync_is_not_a_save(tmp_path):
    agent = open_agent(tmp_path)
    agent.append("first", {"messages": [1]})
    before = contents(tmp_path)

    def fail_syncs(name, path, arguments, proceed):
        if name in SYNCS:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return proceed()

    with intercepting(tmp_path, fail_syncs), pytest.raises(StorageError):
        agent.append("second", {"messages": [2]})
    assert contents(tmp_path) == before
    assert agent.append("second", {"messages": [2]}).number == 2
    assert agent.load().memory == {"messages": [1, 2]}


@contextmanager
def interrupting(point):
    """Raises KeyboardInterrupt at that line of the package's code. Gives the lines' counter."""
    counter = itertools.count()

    def on_line(frame, event, argument):
        if event == "line" and next(counter) == point:
            raise KeyboardInterrupt
        return on_line

    def on_call(frame, event, argument):
        return on_line if frame.f_code.co_filename.startswith(PACKAGE) else None

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield counter
    finally:
        sys.settrace(previous)


def run_until_interrupted(agent, steps, point):
    # A generator has its own exception state, which raising from a tracer can leave in disorder.
    acknowledged = 0
    with suppress(KeyboardInterrupt), interrupting(point):
        for step in steps:
            step(agent)
            acknowledged += 1
    yield acknowledged


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.usefixtures("git_delay")
def test_an_interrupt_at_any_line_is_outlived(name, tmp_path, sample):
    trial = Trial(name, tmp_path)
    agent = open_agent(trial.fresh_copy())
    with interrupting(None) as lines:
        for step in trial.scenario.steps:
            step(agent)
    for point in sample(range(next(lines)), 3, most=400):
        agent = open_agent(place := trial.fresh_copy())
        acknowledged = next(run_until_interrupted(agent, trial.scenario.steps, point))
        gc.collect(1)
        trial.check(place, acknowledged, agent)
