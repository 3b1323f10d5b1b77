"""A throwaway repository in which stock git runs, and in which what it fetches waits.

It borrows the agents' objects and has none of their config, hooks or refs. So git changes nothing
of an agent's, runs nothing that one names, and never reads its thousands of tags.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from gitstate.errors import CorruptedStoreError, LockTimeoutError
from gitstate.repo import layout, packing, packs, refs
from gitstate.repo.commits import Commit
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import BLOB, TREE, GitObject, tree_rows
from gitstate.repo.lock import locked
from gitstate.repo.objectstore import ObjectStore

_FOLDER = ".work/transfers"
_STAGED = "staged"
_KINDS = {b"40000": TREE, b"100644": BLOB}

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

    def refs(self) -> dict[str, bytes]:
        return refs.read_all(self.disk)


class Arrived(ObjectStore):
    """The fetched objects, laid over the agent's own.

    Git does not fetch what it can borrow, so an object may also be in any of the `alternates`.
    """

    def __init__(
        self,
        quarantine: Quarantine,
        own: ObjectStore | None = None,
        alternates: Sequence[ObjectStore] = (),
    ) -> None:
        super().__init__(quarantine.disk, {})
        self._own, self._alternates = own, alternates
        self.parsed: Mapping[bytes, Commit] = {}
        """The agent's own commits, which need not be read twice."""

    def commit(self, id: bytes) -> Commit:
        return self.parsed.get(id) or super().commit(id)

    def find(self, id: bytes) -> GitObject | None:
        if found := self.find_packed(id) or (self._own and self._own.find(id)) or super().find(id):
            return found
        return next(filter(None, (other.find(id) for other in self._alternates)), None)

    def checked(self, trees: Iterable[bytes], known: Iterable[bytes] = ()) -> set[bytes]:
        """The ids in these trees, except `known`. Verifies each object's hash and type."""
        found = set(known)
        had, stack = set(found), [(tree, TREE) for tree in trees]
        while stack:
            id, kind = stack.pop()
            if id in found:
                continue
            found.add(id)
            data = self.read(id, kind)[1]
            if kind == TREE:
                for mode, _, child in tree_rows(data):
                    if mode not in _KINDS:
                        raise CorruptedStoreError(
                            f"Tree {id.hex()[:12]} holds a link or a program."
                        )
                    if child not in found:
                        stack.append((child, _KINDS[mode]))
        return found - had

    def stage(self, wanted: set[bytes], commits: list[bytes]) -> str | None:
        """Finds or writes a pack of the wanted objects that the agent lacks. Returns its path."""
        lacking = {id for id in wanted if not (self._own and self._own.find(id))}
        for pack in self.packs():
            if 0 < len(lacking) <= pack.count() <= len(wanted) and lacking <= pack.ids() <= wanted:
                return f"{packs.FOLDER}/{pack.stem}"
        stem = packing.write_pack(self._disk, lacking, self.read, commits, folder=_STAGED)
        return stem and f"{_STAGED}/{stem}"

    def admit(self, staged: str, target: Disk) -> None:
        """Durably copies a staged pack to an agent. The caller holds its write lock."""
        packing.copy_pack(self._disk, staged, target)


@contextmanager
def quarantine(store: str) -> Iterator[Quarantine]:
    """Makes a quarantine, in the store if there is one, so purge finds what a killed pull left."""
    with ExitStack() as stack:
        if os.path.isdir(store):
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
                with locked(disk, path + ".lock", timeout=0):
                    disk.remove_tree(path)
                disk.remove(path + ".lock")


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
