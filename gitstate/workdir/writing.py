"""Carrying out a plan. Each file is replaced whole, so a kill leaves it old or new."""

import errno
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import closing, suppress

from gitstate._util.files import flush, retry_while_in_use
from gitstate._util.objects import FileSource
from gitstate.workdir.folders import Folder, Root, is_folder
from gitstate.workdir.planning import Plan, Stamp, folders_above, stamp
from gitstate.workdir.trees import EXECUTABLE, LINK, File, to_bytes

CHANGED_MEANWHILE = "it changed during the restore"
NO_LINKS = "this system made no link"

_GONE = (FileNotFoundError, NotADirectoryError)


def carry_out(root: Root, source: FileSource, plan: Plan, temporary: bytes, *, sync: bool) -> Plan:
    """Returns what was done. `temporary` names each new file until it is complete."""
    left_alone = dict(plan.left_alone)
    writes = [(path, new) for path, _, new in plan.changes if new]
    for path in [change.path for change in plan.changes if change.new is None]:
        if not _remove(root, to_bytes(path), plan.stamps[path]):
            left_alone[path] = CHANGED_MEANWHILE
    needed = {folder for path, _ in writes for folder in folders_above(path)}
    vacated = {folder for path in plan.vacated for folder in folders_above(path)}
    for path in sorted(vacated - needed, reverse=True):
        above, _, name = to_bytes(path).rpartition(b"/")
        with suppress(OSError), root.opened(above) as folder:
            os.rmdir(folder.at(name), dir_fd=folder.descriptor)
    # Links come last, so that nothing could be written through one.
    for path, new in sorted(writes, key=lambda write: write[1].mode == LINK):
        above, _, name = to_bytes(path).rpartition(b"/")
        content, expected = source.read_file(new.id), plan.stamps.get(path)
        try:
            with root.naming(to_bytes(path)), root.opened(above, create=True) as folder:
                if reason := _write(folder, name, new, content, expected, temporary, sync):
                    left_alone[path] = reason
        except NotADirectoryError:
            left_alone[path] = CHANGED_MEANWHILE
    for path in sorted({"", *needed, *vacated}) if sync else ():
        with suppress(*_GONE), root.opened(to_bytes(path)) as folder:
            folder.sync()
    done = [change for change in plan.changes if change.path not in left_alone]
    return plan._replace(changes=done, left_alone=left_alone)


def remove_temporaries(root: Root, paths: Iterable[str], temporary: bytes) -> None:
    """Removes what a killed `carry_out` may have left beside these paths."""
    for above in {to_bytes(path).rpartition(b"/")[0] for path in paths}:
        with suppress(*_GONE), root.opened(above) as folder:
            os.unlink(folder.at(temporary), dir_fd=folder.descriptor)


def _remove(root: Root, path: bytes, expected: Stamp) -> bool:
    above, _, name = path.rpartition(b"/")
    with suppress(*_GONE), root.naming(path), root.opened(above) as folder:
        if (status := folder.status(name)) and stamp(status) != expected:
            return False
        _make_removable(folder, name, status)
        retry_while_in_use(lambda: os.unlink(folder.at(name), dir_fd=folder.descriptor))
    return True


def _write(
    folder: Folder,
    name: bytes,
    new: File,
    content: bytes,
    expected: Stamp | None,
    temporary: bytes,
    sync: bool,
) -> str | None:
    """Returns why the path was left alone, if it was."""
    at, descriptor = folder.at, folder.descriptor
    try:
        if new.mode != LINK:
            _create(folder, temporary, content, new.mode == EXECUTABLE, folder.status(name), sync)
        elif not _link(folder, temporary, content):
            return NO_LINKS
        status = folder.status(name)
        if status and is_folder(status):
            if not _remove_empty(folder, name):
                return CHANGED_MEANWHILE
        elif status and stamp(status) != expected:
            return CHANGED_MEANWHILE
        _make_removable(folder, name, status)
        retry_while_in_use(
            lambda: os.replace(
                at(temporary), at(name), src_dir_fd=descriptor, dst_dir_fd=descriptor
            )
        )
        return None
    finally:
        if folder.status(temporary):
            os.unlink(at(temporary), dir_fd=descriptor)


def _create(
    folder: Folder,
    name: bytes,
    content: bytes,
    is_executable: bool,
    old: os.stat_result | None,
    sync: bool,
) -> None:
    """It takes the owner and the permissions of the `old` file, so a private one stays private."""
    old = old if old and stat.S_ISREG(old.st_mode) else None
    mode = 0o600 if old else 0o777 if is_executable else 0o666
    descriptor = folder.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        rest = memoryview(content)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        if old and sys.platform != "win32":
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # Only root may give a file away.
                    os.fchown(descriptor, owner, group)
            mode = old.st_mode & 0o777
            if is_executable != bool(mode & stat.S_IXUSR):
                mode = mode | 0o100 | (mode & 0o044) >> 2 if is_executable else mode & 0o666
            with suppress(PermissionError):  # Some file systems have no modes.
                os.fchmod(descriptor, mode)
        if sync:
            flush(descriptor)
    finally:
        os.close(descriptor)


def _link(folder: Folder, name: bytes, target: bytes) -> bool:
    """False where links can't be made: on FAT, and for most users of Windows."""
    try:
        os.symlink(target, folder.at(name), dir_fd=folder.descriptor)
    except (OSError, UnicodeError) as error:
        is_unsupported = getattr(error, "errno", 0) in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
        if sys.platform != "win32" and not is_unsupported:
            raise
    return folder.status(name) is not None


def _remove_empty(above: Folder, name: bytes) -> bool:
    """Removes a folder that holds only empty folders."""
    try:
        with closing(above.enter(name)) as folder:
            if not all(_remove_empty(folder, child) for child in folder.names()):
                return False
    except NotADirectoryError:
        return False
    os.rmdir(above.at(name), dir_fd=above.descriptor)
    return True


def _make_removable(folder: Folder, name: bytes, status: os.stat_result | None) -> None:
    """Windows won't remove or replace a read-only file."""
    is_read_only = status and stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IWRITE
    if sys.platform == "win32" and is_read_only:
        os.chmod(folder.at(name), stat.S_IWRITE)
