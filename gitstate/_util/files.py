"""File operations that behave the same on every system, and errors that explain themselves."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gitstate.errors import GitStateError, StorageError

_RETRY_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *[0.1] * 20)
_NEXT_STEPS = {
    errno.ENOSPC: "Free some space and try again.",
    errno.EDQUOT: "Free some space and try again.",
    errno.EACCES: "Check the folder's owner and permissions.",
    errno.EPERM: "Check the folder's owner and permissions.",
    errno.EROFS: "Copy the store to a writable disk to change it.",
    errno.EMFILE: "Close some files or raise the limit (ulimit -n).",
    errno.ELOOP: "gitstate follows no link inside a repository: replace it with a real file.",
    errno.ENOTDIR: "A file stands where a folder is needed: choose another path.",
    errno.EEXIST: "A file stands where a folder is needed: choose another path.",
}


@contextmanager
def explaining_failures(action: str) -> Iterator[None]:
    """Turns the system's errors into a `StorageError` that says "Could not <action>"."""
    try:
        yield
    except GitStateError:
        raise
    except OSError as cause:
        place = f" ({cause.filename})" if cause.filename else ""
        next_step = _NEXT_STEPS.get(cause.errno or 0, "Check the disk and try again.")
        error = StorageError(f"Could not {action}: {cause.strerror or cause}{place}. {next_step}")
        error.errno = cause.errno
        raise error from cause


def flush(descriptor: int, *, folder: bool = False) -> None:
    if sys.platform == "darwin":
        import fcntl

        # A plain fsync stops at the drive's cache there. Some file systems offer nothing better.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
            os.fsync(descriptor)
    elif sys.platform == "linux" and not folder:
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)


def replace(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Renames `source` over `target` atomically, as `os.replace` does.

    Windows refuses while another process has either file open, so there it retries briefly.
    """
    if sys.platform == "win32":
        for pause in _RETRY_SECONDS:
            try:
                return os.replace(source, target)
            except PermissionError:
                time.sleep(pause)
    os.replace(source, target)
