"""The write lock. The kernel holds it, so a killed writer leaves nothing behind."""

import math
import os
import random
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO

from gitstate.errors import LockTimeoutError
from gitstate.repo.disk import Disk, read_at, write_all

NO_WAIT = -math.inf
"""As a timeout: give up at once, even if the holder is only the packer."""

# Nobody asked for the packer, so it must not make a writer time out. It needs a moment to sign.
_PACKER = "the packer of "
_GRACE_FOR_PACKER, _GRACE = 10.0, 0.05

HOLDER_OFFSET = 1  # Windows locks the first byte against readers too.
_HOLDER_LENGTH = 160
if sys.platform == "win32":
    _HOST = os.environ.get("COMPUTERNAME", "")
else:
    _HOST = os.uname().nodename

# File objects, not bare descriptors: if an interrupt leaks one, collecting it closes it.
_open_files: "weakref.WeakSet[FileIO]" = weakref.WeakSet()
_jitter = random.SystemRandom()


def _close_inherited() -> None:
    # A forked child that kept these would still hold the lock after its parent was killed.
    for file in list(_open_files):
        with suppress(OSError):
            file.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited)


@contextmanager
def locked(disk: Disk, name: str, timeout: float, *, is_packer: bool = False) -> Iterator[None]:
    """Locks a file against other processes and other threads: each call opens it anew.

    The packer leaves the file empty, so that it takes no space.
    """
    from filelock import lock_descriptor, unlock_descriptor

    deadline = time.monotonic() + timeout
    while True:
        with FileIO(_open(disk, name), "r+") as file:
            _open_files.add(file)
            descriptor = file.fileno()
            while not lock_descriptor(descriptor, blocking=False):
                if (overdue := time.monotonic() - deadline) > _GRACE:
                    holder = _holder(descriptor)
                    # The packer empties the file just before it lets go.
                    may_be_packer = not holder or holder.startswith(_PACKER)
                    if overdue > _GRACE_FOR_PACKER or not may_be_packer:
                        raise timed_out(disk.root, holder, timeout)
                time.sleep(_jitter.uniform(0.0002, 0.004))
            try:
                # The agent may have been deleted, and made again, while we waited.
                if os.path.samestat(os.fstat(descriptor), os.lstat(disk.path(name))):
                    _note_holder(descriptor, _PACKER if is_packer else "")
                    yield
                    if is_packer and not file.closed:
                        with suppress(OSError):
                            os.ftruncate(descriptor, 0)
                    return
            finally:
                if not file.closed:
                    unlock_descriptor(descriptor)


def _open(disk: Disk, name: str) -> int:
    try:
        return disk.open(name, os.O_RDWR)
    except FileNotFoundError:
        try:
            return disk.open_new(name)
        except FileExistsError:
            return disk.open(name, os.O_RDWR)


def _note_holder(descriptor: int, role: str) -> None:
    holder = f"{role}process {os.getpid()} on {_HOST}"
    note = holder.encode(errors="replace")[:_HOLDER_LENGTH].ljust(_HOLDER_LENGTH)
    # Only a courtesy: a full disk must not keep anyone from taking the lock.
    with suppress(OSError):
        # A needless write would give the save's sync one more block to write.
        if read_at(descriptor, HOLDER_OFFSET, _HOLDER_LENGTH) != note:
            os.lseek(descriptor, HOLDER_OFFSET, os.SEEK_SET)
            write_all(descriptor, note)


def _holder(descriptor: int) -> str:
    return read_at(descriptor, HOLDER_OFFSET, _HOLDER_LENGTH).decode(errors="replace").strip()


def timed_out(what: str, note: str, timeout: float) -> LockTimeoutError:
    holder = note if note and note.isprintable() else "another process"
    return LockTimeoutError(
        f"{what} is locked by {holder}, and still was after {timeout:g} s. Nothing was "
        "changed. Try again, stop that process, or wait longer with Store(lock_timeout=...)."
    )
