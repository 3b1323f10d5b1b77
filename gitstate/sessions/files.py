"""Reading and replacing a file that another program may be writing."""

import errno
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gitstate._util.files import explaining_failures, flush
from gitstate.errors import ConflictError, InvalidInputError, StorageError
from gitstate.repo.disk import Disk

PRIVATE = 0o600

# A file that was written this recently may be between two halves of one record.
_SETTLE_SECONDS = 0.2


class Content(NamedTuple):
    data: bytes
    mode: int = PRIVATE


Rescue = Callable[[Content], object]
"""Is given what a writer put in the old file in the instant that it was replaced."""


def read(path: Path) -> Content | None:
    """None for a missing file."""
    with explaining_failures(f"read {path}"):
        try:
            if not stat.S_ISREG(mode := os.stat(path).st_mode):
                kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
                raise InvalidInputError(f"{path} is {kind}. Give the path of one session file.")
            return Content(path.read_bytes(), stat.S_IMODE(mode))
        except (FileNotFoundError, NotADirectoryError):
            return None


def replace(path: Path, old: Content | None, new: Content, rescue: Rescue) -> None:
    """Puts `new` in place in one step, provided that the file still holds `old`."""
    with explaining_failures(f"write {path}"):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft = _temporary_beside(path)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, PRIVATE)) as out:
                out.write(new.data)
                out.flush()
                _copy_permissions(path if old else None, draft, new.mode)
                flush(out.fileno())
            if old is None:
                _create(draft, path)
            else:
                with _still_holding(path, old, rescue):
                    os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        Disk(str(path.parent)).sync_folder()


def remove(path: Path, old: Content, rescue: Rescue) -> None:
    """Removes the file, provided that it still holds `old`."""
    with explaining_failures(f"remove {path}"):
        with _still_holding(path, old, rescue):
            path.unlink()
        Disk(str(path.parent)).sync_folder()


def _temporary_beside(path: Path) -> Path:
    return path.with_name(f".gitstate-{os.urandom(6).hex()}.tmp")


def _copy_permissions(original: Path | None, draft: Path, mode: int) -> None:
    import shutil

    if original is None:
        os.chmod(draft, mode & 0o777)
        return
    with suppress(FileNotFoundError):  # It is reported as a change, a moment later.
        if sys.platform != "win32":
            status = os.stat(original)
            for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
                with suppress(PermissionError):
                    os.chown(draft, owner, group)
        shutil.copystat(original, draft)  # The mode, and access lists too.
        os.utime(draft)


def _create(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # Unlike a rename, it never overwrites.
    except OSError:
        if os.path.lexists(path):
            raise _changed(path) from None
        os.replace(draft, path)


@contextmanager
def _still_holding(path: Path, old: Content, rescue: Rescue) -> Iterator[None]:
    from gitstate.sessions.processes import writer_of

    if writer := writer_of(path):
        raise ConflictError(
            f"{path} is open for writing in {writer}, so it was left as it is: what that process "
            "wrote next would be lost. Quit it, and try again."
        )
    with ExitStack() as stack:
        try:
            age = time.time() - path.stat().st_mtime
            time.sleep(min(max(_SETTLE_SECONDS - age, 0), _SETTLE_SECONDS))
            file = stack.enter_context(open(path, "rb", buffering=0))
            if file.read() != old.data:
                raise _changed(path)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise _changed(path)
        except FileNotFoundError:
            raise _changed(path) from None
        second_name: Path | None = None
        if sys.platform == "win32":
            # An open file can't be replaced there, so a second name keeps hold of it instead.
            file.close()
            with suppress(OSError):  # FAT has no links.
                os.link(path, link := _temporary_beside(path))
                stack.callback(link.unlink)
                second_name = link
        try:
            yield
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            raise StorageError(
                f"{path} is mounted by itself, so it can't be replaced. Mount its folder instead."
            ) from error
        if second_name is not None:
            file = stack.enter_context(open(second_name, "rb", buffering=0))
        if not file.closed:
            file.seek(0)
            if (late := file.read()) != old.data:
                rescue(Content(late, old.mode))
                raise ConflictError(
                    f"{path} was written to in the instant that it was replaced. That version is "
                    "its newest checkpoint. Quit the program that writes it, and restore HEAD."
                )


def _changed(path: Path) -> ConflictError:
    return ConflictError(
        f"{path} changed after it was read, so it was left as it is. Quit the program that is "
        "writing it, and try again."
    )
