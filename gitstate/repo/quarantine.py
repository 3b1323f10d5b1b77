"""A throwaway repository in which stock git runs, and in which what it fetches waits.

It borrows the agents' objects and has none of their config, hooks or refs. So git changes nothing
of an agent's, runs nothing that one names, and never reads its thousands of tags.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from gitstate.errors import LockTimeoutError
from gitstate.repo import layout, packing, refs
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import GitObject
from gitstate.repo.lock import NO_WAIT, locked

_FOLDER = ".work/transfers"

Settings = Iterable[tuple[str, str]]
"""Pairs of a git setting's dotted name and its value."""


class Quarantine:
    def __init__(self, path: str) -> None:
        self.disk = Disk(path)
        for folder in layout.FOLDERS:
            self.disk.make_folder(folder)
        self.disk.create("HEAD", [layout.HEAD])
        self.disk.create(".gitignore", [b"*\n"])

    def configure(self, settings: Settings) -> None:
        rows = [layout.config(shared=False)]
        for name, value in settings:
            *section, key = name.split(".")
            title = section[0] + "".join(f' "{part}"' for part in section[1:])
            rows.append(os.fsencode(f"[{title}]\n\t{key} = {_quoted(value)}\n"))
        self.disk.create("config", [b"".join(rows)])

    def borrow(self, alternates: Iterable[Disk]) -> None:
        """Lets git read these repositories' objects, as its alternates."""
        rows = [os.fsencode(_quoted(disk.path("objects")) + "\n") for disk in alternates]
        self.disk.create("objects/info/alternates", [b"".join(rows)])

    def add(self, objects: Mapping[bytes, GitObject]) -> None:
        packing.write_pack(self.disk, objects.keys(), objects.__getitem__)

    def set_refs(self, values: Mapping[str, bytes]) -> None:
        rows = [
            b"%s %s\n" % (id.hex().encode(), name.encode()) for name, id in sorted(values.items())
        ]
        self.disk.create(refs.PACKED, [b"".join(rows)])

    def refs(self) -> dict[str, bytes]:
        return refs.read_all(self.disk)


@contextmanager
def open_quarantine(store: str) -> Iterator[Quarantine]:
    """Makes a quarantine, in the store if it can, so purge finds what a killed pull left."""
    with ExitStack() as stack:
        if os.path.isdir(store) and os.access(store, os.W_OK):
            sweep(store)
            disk, name = Disk(store), f"{_FOLDER}/{os.urandom(8).hex()}"
            stack.callback(disk.remove, name + ".lock")
            stack.enter_context(locked(disk, name + ".lock", timeout=30))
            disk.make_folder(name)
            path = disk.path(name)
        else:
            path = tempfile.mkdtemp(prefix="gitstate-")
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        yield Quarantine(path)


def sweep(store: str) -> None:
    """Removes what killed transfers left. One that is under way holds its lock."""
    disk = Disk(store)
    if any(os.path.islink(disk.path(name)) for name in (_FOLDER, os.path.dirname(_FOLDER))):
        return  # Nothing is removed through a link.
    for name in disk.names(_FOLDER):
        if not name.endswith(".lock"):
            path = f"{_FOLDER}/{name}"
            with suppress(LockTimeoutError, OSError):
                with locked(disk, path + ".lock", NO_WAIT):
                    disk.remove_tree(path)
                disk.remove(path + ".lock")


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
