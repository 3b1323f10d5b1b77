"""File operations that behave the same on every system, and errors that explain themselves."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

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
        where = f" ({cause.filename})" if cause.filename else ""
        next_step = _NEXT_STEPS.get(cause.errno or 0, "Check the disk and try again.")
        error = StorageError(f"Could not {action}: {cause.strerror or cause}{where}. {next_step}")
        error.errno = cause.errno
        raise error from cause


def flush(descriptor: int, *, folder: bool = False) -> None:
    """Waits until what was written has reached the disk."""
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


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Makes the folder's renames and removals survive a power cut. Windows has no way to."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            flush(descriptor, folder=True)
        finally:
            os.close(descriptor)


def retry_while_in_use(action: Callable[[], object]) -> None:
    """Windows won't rename or remove a file that is open elsewhere, so there it retries briefly."""
    for pause in _RETRY_SECONDS if sys.platform == "win32" else ():
        with suppress(PermissionError):
            action()
            return
        time.sleep(pause)
    action()


def replace(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """`os.replace`, which on Windows waits briefly for a reader to close the file."""
    retry_while_in_use(lambda: os.replace(source, target))


def temporary_beside(path: str | os.PathLike[str]) -> str:
    return os.path.join(os.path.dirname(path), f".gitstate-{os.urandom(6).hex()}.tmp")


def write_atomically(
    path: str, data: bytes, mode: int | None = None, rename: Callable[[str, str], None] = replace
) -> None:
    """Writes and syncs a temporary file beside `path`, and has `rename` put it in place.

    An existing file keeps its owner and permissions. A new one gets `mode`, or the usual ones.
    """
    draft = temporary_beside(path)
    exists = os.path.exists(path)
    first_mode = 0o666 if mode is None and not exists else 0o600
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
            file.write(data)
            file.flush()
            if exists:
                _copy_permissions(path, draft)
            elif mode is not None:
                os.chmod(draft, mode & 0o777)
            flush(file.fileno())
        rename(draft, path)
    finally:
        with suppress(OSError):
            os.remove(draft)


def _copy_permissions(original: str, draft: str) -> None:
    import shutil

    with suppress(FileNotFoundError):  # It was removed just now.
        if sys.platform != "win32":
            status = os.stat(original)
            for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
                with suppress(OSError):  # Only root may give a file away.
                    os.chown(draft, owner, group)
        shutil.copystat(original, draft)  # The mode, and access lists too.
        os.utime(draft)
