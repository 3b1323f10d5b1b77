"""Stands between gitstate and the system calls that change files. The product has no test hooks."""

import os
from contextlib import contextmanager
from unittest import mock

BY_PATH = ("mkdir", "rmdir", "unlink", "replace")
BY_DESCRIPTOR = ("write", "ftruncate", "fsync", "fdatasync")
SYNCS = ("fsync", "fdatasync")


@contextmanager
def intercepting(folder, handle, *, reads=False):
    """Calls `handle(name, path, arguments, proceed)` for each change to a file below `folder`."""
    root, paths = str(folder), {}
    real_open, real_close = os.open, os.close

    def opening(path, flags, *rest, **options):
        def proceed():
            descriptor = real_open(path, flags, *rest, **options)
            paths[descriptor] = os.path.normpath(path)
            return descriptor

        # The log of events is not part of any repository, and promises nothing.
        if not os.fspath(path).startswith(root) or os.fspath(path).endswith("events.jsonl"):
            descriptor = real_open(path, flags, *rest, **options)
            paths.pop(descriptor, None)
            return descriptor
        if flags & os.O_CREAT or reads:
            name = "create" if flags & os.O_CREAT else "open"
            return handle(name, os.path.normpath(path), (), proceed)
        return proceed()

    def closing(descriptor):
        paths.pop(descriptor, None)
        real_close(descriptor)

    def wrapped(name):
        real = getattr(os, name)

        def call(target, *arguments, **options):
            path = paths.get(target, "") if isinstance(target, int) else os.path.normpath(target)
            if not path.startswith(root):
                return real(target, *arguments, **options)

            def proceed(*other):
                return real(target, *(other or arguments), **options)

            return handle(name, path, (target, *arguments), proceed)

        return call

    names = [*BY_PATH, *BY_DESCRIPTOR, *(["read", "pread"] if reads else [])]
    replaced = {name: wrapped(name) for name in names if hasattr(os, name)}
    with mock.patch.multiple(os, open=opening, close=closing, **replaced):
        yield


def operations(trial, *, reads=False):
    """The names of the file operations that a trial's steps make, in order."""
    from tests.faults.scenarios import open_agent

    names = []

    def note(name, path, arguments, proceed):
        names.append(name)
        return proceed()

    agent = open_agent(place := trial.fresh_copy())
    with intercepting(place, note, reads=reads):
        for step in trial.scenario.steps:
            step(agent)
    return names
