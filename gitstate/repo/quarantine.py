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
from gitstate.repo.disk import TEMPORARY, Disk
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

    def borrow(self, lenders: Iterable[Disk]) -> None:
        rows = [os.fsencode(_quoted(disk.path("objects")) + "\n") for disk in lenders]
        self.disk.create("objects/info/alternates", [b"".join(rows)])

    def add(self, objects: Mapping[bytes, GitObject]) -> None:
        packing.write_pack(self.disk, objects.keys(), objects.__getitem__)

    def refs(self) -> dict[str, bytes]:
        return refs.read_all(self.disk)


class Arrived(ObjectStore):
    """What was fetched, laid over what the agent has.

    Git does not fetch what it could borrow, so the rest may be with any of the `lenders`.
    """

    def __init__(
        self,
        quarantine: Quarantine,
        own: ObjectStore | None = None,
        lenders: Sequence[ObjectStore] = (),
    ) -> None:
        super().__init__(quarantine.disk, {})
        self._own, self._lenders = own, lenders
        self.parsed: Mapping[bytes, Commit] = {}
        """The agent's own commits, which need not be read twice."""

    def commit(self, id: bytes) -> Commit:
        return self.parsed.get(id) or super().commit(id)

    def find(self, id: bytes) -> GitObject | None:
        if found := self.find_packed(id) or (self._own and self._own.find(id)) or super().find(id):
            return found
        return next(filter(None, (lender.find(id) for lender in self._lenders)), None)

    def checked(self, trees: Iterable[bytes], known: Iterable[bytes] = ()) -> set[bytes]:
        """All that these trees hold, short of `known`, having read each against its id and kind."""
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
        """A pack with the wanted objects that the agent may lack, and no others."""
        lacking = {id for id in wanted if not self._is_own(id)}
        for pack in self.packs():
            if 0 < len(lacking) <= pack.count() <= len(wanted) and lacking <= pack.ids() <= wanted:
                return f"{packs.FOLDER}/{pack.stem}"
        stem = packing.write_pack(self._disk, lacking, self.read, commits, folder=_STAGED)
        return stem and f"{_STAGED}/{stem}"

    def admit(self, staged: str, target: Disk) -> None:
        """Durably copies a staged pack to an agent. Only while holding its lock."""
        temporaries = {".idx": TEMPORARY, ".pack": packing.TEMPORARY_PACK}
        try:
            for suffix, temporary in temporaries.items():
                size = self._disk.size(staged + suffix) or 0
                blocks = packs.read_in_blocks(self._disk, staged + suffix, 0, size)
                target.create(temporary, blocks, sync=True)
        except OSError:
            target.remove(packing.TEMPORARY_PACK)  # On a full disk, half a pack would keep it full.
            raise
        for suffix, temporary in temporaries.items():
            target.move(temporary, f"{packs.FOLDER}/{staged.rpartition('/')[2]}{suffix}")
        target.sync_folder(packs.FOLDER)

    def _is_own(self, id: bytes) -> bool:
        return self._own is not None and self._own.find(id) is not None


@contextmanager
def quarantine(store: str) -> Iterator[Quarantine]:
    """Inside the store, where a purge finds what a killed pull left; outside, if there is none."""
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
