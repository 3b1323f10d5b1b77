"""Telling an effect's live caller from a dead one, by a lock that the kernel holds.

A caller locks one of a pool of files, and writes its call's id in it. Nothing is removed, and a
copy of the repository has the files but not the locks.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

from gitstate.errors import LockTimeoutError
from gitstate.repo.disk import Disk, read_at
from gitstate.repo.lock import HOLDER_OFFSET, NO_WAIT, locked

FOLDER = "gitstate/callers"

_random = random.SystemRandom()


@contextmanager
def calling(disk: Disk, id: str) -> Iterator[int]:
    """Keeps a free file locked, and gives its number. Enter it under the write lock."""
    with ExitStack() as stack:
        for attempt in count():
            number = _random.randrange(1 << attempt)  # Few tries and few files, however many call.
            name = f"{FOLDER}/{number}"
            try:
                stack.enter_context(locked(disk, name, NO_WAIT))
            except LockTimeoutError:
                continue
            disk.overwrite(name, HOLDER_OFFSET, id.encode())
            break
        yield number


def is_live(disk: Disk, number: int, id: str) -> bool:
    try:
        with disk.opened(f"{FOLDER}/{number}") as descriptor:
            is_its = read_at(descriptor, HOLDER_OFFSET, len(id)) == id.encode()
            return is_its and _is_locked(descriptor)
    except (FileNotFoundError, NotADirectoryError):
        return False


def _is_locked(descriptor: int) -> bool:
    """Asks in a way that another who asks at once does not take for the caller's lock."""
    if sys.platform == "win32":
        from filelock import lock_descriptor, unlock_descriptor

        # There is no shared lock to be had, but the other's is gone in a moment.
        for _ in range(3):
            if lock_descriptor(descriptor, blocking=False):
                unlock_descriptor(descriptor)
                return False
        return True
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
