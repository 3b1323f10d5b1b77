"""Reading and replacing a file that another program may be writing."""

import errno
import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from gitstate._util.files import (
    explaining_failures,
    retry_while_in_use,
    sync_folder,
    temporary_beside,
    write_atomically,
)
from gitstate.errors import ConflictError, InvalidInputError, StorageError
from gitstate.sessions import packed

PRIVATE = 0o600

# If the file was written this recently, its writer may be halfway through a record.
_SETTLE_SECONDS = 0.2


class Content(NamedTuple):
    data: bytes
    mode: int = PRIVATE


Rescue = Callable[[Content], object]
"""Receives the old file's content, if another program wrote to it while it was being replaced."""


def read(path: Path) -> Content | None:
    """The file's bytes and mode, or None if it is missing."""
    with explaining_failures(f"read {path}"):
        try:
            if packed.is_packed(path):
                return None if (data := packed.read(path)) is None else Content(data)
            if not stat.S_ISREG(mode := os.stat(path).st_mode):
                kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
                raise InvalidInputError(f"{path} is {kind}. Give the path of one session file.")
            return Content(path.read_bytes(), stat.S_IMODE(mode))
        except (FileNotFoundError, NotADirectoryError):
            return None


def replace(path: Path, old: Content | None, new: Content, rescue: Rescue) -> None:
    """Replaces the file atomically, provided that it still holds `old`."""

    def rename(draft: str, target: str) -> None:
        if old is None:
            _create(draft, path)
        else:
            _if_unchanged(path, old, rescue, lambda: os.replace(draft, target))

    with explaining_failures(f"write {path}"):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(str(path), new.data, new.mode, rename)
        sync_folder(path.parent)


def remove(path: Path, old: Content, rescue: Rescue) -> None:
    """Removes the file, provided that it still holds `old`."""
    with explaining_failures(f"remove {path}"):
        _if_unchanged(path, old, rescue, path.unlink)
        sync_folder(path.parent)


def _create(draft: str, path: Path) -> None:
    try:
        os.link(draft, path)  # Unlike a rename, it never overwrites.
    except OSError:
        if os.path.lexists(path):
            raise _changed_error(path) from None
        os.replace(draft, path)


def _if_unchanged(path: Path, old: Content, rescue: Rescue, change: Callable[[], None]) -> None:
    """Calls `change` if the file holds `old`, and then looks for a write that came in between."""
    from gitstate.sessions.processes import writer_of

    if writer := writer_of(path):
        raise ConflictError(
            f"{path} is open in {writer}, so it was left as it is: what that process "
            "wrote next would be lost. Quit it, and try again."
        )
    with ExitStack() as stack:
        try:
            age = time.time() - path.stat().st_mtime
            time.sleep(min(max(_SETTLE_SECONDS - age, 0), _SETTLE_SECONDS))
            file = stack.enter_context(open(path, "rb", buffering=0))
            if file.read() != old.data:
                raise _changed_error(path)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise _changed_error(path)
        except FileNotFoundError:
            raise _changed_error(path) from None
        second_name: str | None = None
        if sys.platform == "win32":
            # An open file can't be replaced there, so a second name keeps hold of it instead.
            file.close()
            with suppress(OSError):  # FAT has no links.
                os.link(path, link := temporary_beside(path))
                stack.callback(os.remove, link)
                second_name = link
        try:
            if second_name:  # Waiting is safe only if a write made meanwhile can be rescued.
                retry_while_in_use(change)
            else:
                change()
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


def _changed_error(path: Path) -> ConflictError:
    return ConflictError(
        f"{path} changed after it was read, so it was left as it is. Quit the program that is "
        "writing it, and try again."
    )
