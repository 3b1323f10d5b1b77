"""Finds an object in the journal, a pack or a loose file, and checks it against its id."""

import copy
from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Iterator, Mapping

from gitstate._util.objects import TreeEntry, TreeRow
from gitstate.errors import CorruptedStoreError
from gitstate.repo import gitobjects, loose, packs
from gitstate.repo.commits import Commit, parse_commit
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import BLOB, COMMIT, TAG, TREE, GitObject, object_id, tree_rows
from gitstate.repo.packs import Pack

MAX_PARSED = 256
_SUBMODULE = b"160000"


class ObjectStore:
    def __init__(self, disk: Disk, journaled: Mapping[bytes, GitObject]) -> None:
        self._disk = disk
        self._journaled = journaled
        self._packs: list[Pack] | None = None
        self._commits: dict[bytes, Commit] = {}
        self._folders: dict[bytes, dict[str, TreeEntry]] = {}

    @property
    def weight(self) -> int:
        """Roughly the bytes held in memory."""
        parsed = 1024 * len(self._commits) + 2048 * len(self._folders)
        return parsed + sum([pack.weight for pack in self._packs or ()])

    def with_new(self, objects: Mapping[bytes, GitObject]) -> "ObjectStore":
        """One that also finds these objects, which are not written yet."""
        extended = copy.copy(self)
        vars(extended)["_journaled"] = ChainMap(dict(objects), self._journaled)  # type: ignore[arg-type]
        return extended

    def packs(self, *, rescan: bool = False) -> list[Pack]:
        if self._packs is None or rescan:
            known = {pack.stem: pack for pack in self._packs or ()}
            stems = packs.stems(self._disk, ".idx") & packs.stems(self._disk, ".pack")
            # New packs first, and the rest in the order of their last use.
            new = [Pack(self._disk, stem) for stem in sorted(stems - known.keys())]
            self._packs = new + [pack for stem, pack in known.items() if stem in stems]
        return self._packs

    def ids(self) -> set[bytes]:
        """Every object that is listed anywhere, valid or not."""
        packed = [pack.ids() for pack in self.packs(rescan=True)]
        return loose.ids(self._disk).union(self._journaled, *packed)

    def find_packed(self, id: bytes) -> GitObject | None:
        present = self.packs()
        for position, pack in enumerate(present):
            try:
                found = pack.read(id)
            except FileNotFoundError:
                continue
            if found:
                if position:  # The next object is most likely in the same pack.
                    self._packs = [pack, *present[:position], *present[position + 1 :]]
                return found
        return None

    def find(self, id: bytes) -> GitObject | None:
        """The object, or None if there is no valid copy."""
        found = self._journaled.get(id)
        if found and object_id(*found) == id:
            return found
        while len(id) == 20:
            searched = self.packs()
            if found := self.find_packed(id) or loose.read(self._disk, id):
                return found
            # Packing moves objects while we look. It adds the new pack before it removes a copy.
            if {pack.stem for pack in self.packs(rescan=True)} == {p.stem for p in searched}:
                break
        return None

    def read(self, id: bytes, kind: int | None = None) -> GitObject:
        found = self.find(id)
        if found is None or (kind and found[0] != kind):
            what = gitobjects.KIND_NAMES[kind].decode() if kind else "object"
            raise CorruptedStoreError(
                f"The {what} {id.hex()[:12]} in {self._disk.root} is missing or damaged. "
                "`gitstate verify` names the checkpoints affected, and with --fix gets the "
                "agent going again."
            )
        return found

    def read_file(self, id: bytes) -> bytes:
        return self.read(id, BLOB)[1]

    def read_folder(self, id: bytes) -> Mapping[str, TreeEntry]:
        entries = self._folders.get(id)
        if entries is None:
            if len(self._folders) >= MAX_PARSED:
                self._folders = {}
            entries = self._folders[id] = gitobjects.parse_tree(self.read(id, TREE)[1])
        return entries

    def read_rows(self, id: bytes) -> list[TreeRow]:
        return gitobjects.parse_rows(self.read(id, TREE)[1])

    def commit(self, id: bytes) -> Commit:
        commit = self._commits.get(id)
        if commit is None:
            commit = parse_commit(id, self.read(id, COMMIT)[1])
            self.remember(commit)
        return commit

    def remember(self, commit: Commit) -> None:
        if len(self._commits) >= MAX_PARSED:
            self._commits = {}
        self._commits[commit.id] = commit

    def ancestry(self, tip: bytes | None) -> Iterator[Commit]:
        """A commit and those before it, newest first."""
        later = None
        while tip:
            commit = self.commit(tip)
            if later and commit.number >= later.number:
                raise CorruptedStoreError(
                    f"In {self._disk.root}, checkpoint @{later.number} follows @{commit.number}. "
                    "Something other than gitstate rewrote this history: fetch a fresh copy."
                )
            yield commit
            later, tip = commit, commit.parent

    def is_complete(self, roots: Iterable[bytes], known: Iterable[bytes] = ()) -> bool:
        """Whether everything that the roots reach, stopping at `known`, can be read."""
        try:
            self.reachable(roots, known)
        except CorruptedStoreError:
            return False
        return True

    def reachable(
        self,
        roots: Iterable[bytes],
        known: Iterable[bytes] = (),
        *,
        read: Callable[[bytes], GitObject] | None = None,
        check_files: bool = True,
        verified: Container[bytes] = (),
    ) -> dict[bytes, int]:
        """The type of each object that the roots reach, stopping at `known`. Commits newest first.

        Reads each one, so damage raises. It skips `verified` files, or all without `check_files`.
        """
        read = read or self.read
        seen, found = set(known), {}
        stack = list(roots)[::-1]
        while stack:
            id = stack.pop()
            if id in seen:
                continue
            seen.add(id)
            kind, data = read(id)
            found[id] = kind
            if kind == TREE:
                for mode, _, child in tree_rows(data):
                    if child in seen or mode == _SUBMODULE:
                        continue
                    if mode == b"40000" or (check_files and child not in verified):
                        stack.append(child)
                    else:
                        found[child] = BLOB
            elif kind in (COMMIT, TAG):
                stack += reversed(links(data))
        return found


def links(data: bytes) -> list[bytes]:
    """The ids that a commit or a tag names. A commit's tree is first."""
    lines = [line.partition(b" ") for line in data.partition(b"\n\n")[0].split(b"\n")]
    try:
        return [
            bytes.fromhex(value.decode())
            for name, _, value in lines
            if name in (b"tree", b"parent", b"object")
        ]
    except ValueError:
        raise CorruptedStoreError("A commit is malformed. Run `gitstate verify`.") from None
