"""Reading and verifying what git fetched into a quarantine, and handing it to an agent."""

from collections.abc import Iterable, Mapping, Sequence

from gitstate.errors import CorruptedStoreError
from gitstate.repo import packing, packs
from gitstate.repo.commits import Commit
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import BLOB, TREE, GitObject, parse_rows
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.quarantine import Quarantine

_STAGED = "staged"
_KINDS = {b"40000": TREE, b"100644": BLOB}
_KINDS_IN_FILES = {**_KINDS, b"100755": BLOB, b"120000": BLOB}


class FetchedObjects(ObjectStore):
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

    def verify_trees(
        self, trees: Iterable[bytes], known: Iterable[bytes] = (), base: bytes | None = None
    ) -> set[bytes]:
        """The ids in these trees, except `known` and what the tree `base` has at the same path.

        Verifies each object's hash and type.
        """
        found = set(known)
        had, stack = set(found), [(tree, TREE, b"", base) for tree in trees]
        while stack:
            id, kind, part, base = stack.pop()
            if id in found:
                continue
            found.add(id)
            data = self.read(id, kind)[1]
            if kind == TREE:
                kinds = _KINDS_IN_FILES if part == b"files" else _KINDS
                old_rows = parse_rows(self.read(base, TREE)[1]) if base else ()
                old = {(mode, name): child for mode, name, child in old_rows}
                for mode, name, child in parse_rows(data):
                    if mode not in kinds:
                        raise CorruptedStoreError(
                            f"Tree {id.hex()[:12]} holds a kind of entry that does not belong."
                        )
                    if child not in found and child != (before := old.get((mode, name))):
                        stack.append((child, kinds[mode], part or name, before))
        return found - had

    def stage(self, wanted: set[bytes], commits: list[bytes]) -> str | None:
        """Finds or writes a pack of the wanted objects that the agent lacks. Returns its path."""
        lacking = {id for id in wanted if not (self._own and self._own.find(id))}
        for pack in self.packs():
            if 0 < len(lacking) <= pack.count() <= len(wanted) and lacking <= pack.ids() <= wanted:
                return f"{packs.FOLDER}/{pack.stem}"
        stem = packing.write_pack(self._disk, lacking, self.read, commits, folder=_STAGED)
        return stem and f"{_STAGED}/{stem}"

    def copy_staged(self, staged: str, target: Disk) -> None:
        """Durably copies a staged pack to an agent. The caller holds its write lock."""
        packing.copy_pack(self._disk, staged, target)
