"""A working folder as a part of a checkpoint: storing it, or only looking at it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from gitstate._util.objects import TreeEntry, TreeRow
from gitstate.core import restore_notes
from gitstate.core.draft import Draft
from gitstate.core.files import Files
from gitstate.core.handle import Handle
from gitstate.core.parts import FILES, SKIPPED
from gitstate.encoding import Stored
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.repo import layout
from gitstate.repo.commits import Commit
from gitstate.repo.gitobjects import BLOB, TREE, object_id, serialise_rows
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.repository import ReadView, Repository
from gitstate.repo.streaming import ObjectStream
from gitstate.workdir import stat_cache
from gitstate.workdir.folders import Root
from gitstate.workdir.scanning import scan
from gitstate.workdir.snapshot import snapshot
from gitstate.workdir.trees import to_text


class Capture:
    """One snapshot. Making it scans the folder, which writes nothing, and may refuse it."""

    def __init__(self, repository: Repository, root: Root) -> None:
        self._repository = repository
        self._cache = stat_cache.parse(repository.disk.read(layout.STAT_CACHE) or b"")
        self.scan = scan(root, self._cache)
        self.stream = ObjectStream(repository)

    def add_to(self, draft: Draft, base: Commit | None) -> bytes:
        """Stores the files, and returns their tree. The caller holds the write lock."""
        objects = self._repository.objects
        taken = snapshot(self.scan, objects, Files(objects, base).tree, self.stream)
        self.stream.finish(draft.batch)
        draft.parts[FILES] = Stored(TreeEntry(taken.tree, True), self.scan.size)
        draft.replace(SKIPPED, self.scan.skipped)
        if taken.cache != self._cache:
            self._repository.disk.create(layout.STAT_CACHE, [stat_cache.serialize(taken.cache)])
        return taken.tree

    def discard(self) -> None:
        """For a checkpoint that will not be committed."""
        with suppress(OSError):  # The next writer, or `gc`, removes it.
            self.stream.discard()


class Preview:
    """The folder as a save would store it, laid over the agent's objects. It writes nothing."""

    def __init__(self, repository: Repository, root: Root, base: Commit | None) -> None:
        self._objects: ObjectStore = repository.objects
        self._root = root
        self._trees: dict[bytes, list[TreeRow]] = {}
        self.scan = Capture(repository, root).scan
        taken = snapshot(self.scan, self._objects, Files(self._objects, base).tree, self)
        self._paths = taken.paths
        self.files = Files(self)
        """Use `files.changes_since(...)` for what is not saved yet."""
        self.files.tree, self.files.skipped = taken.tree, self.scan.skipped

    def add_blob(self, data: bytes) -> bytes:
        return object_id(BLOB, data)

    def add_rows(self, rows: Iterable[TreeRow]) -> bytes:
        rows = list(rows)
        id = object_id(TREE, serialise_rows(rows))
        self._trees[id] = rows
        return id

    def read_rows(self, id: bytes) -> list[TreeRow]:
        return self._trees[id] if id in self._trees else self._objects.read_rows(id)

    def read_folder(self, id: bytes) -> Mapping[str, TreeEntry]:
        return self._objects.read_folder(id)

    def read_file(self, id: bytes) -> bytes:
        if id not in self._paths or self._objects.find(id):
            return self._objects.read_file(id)
        above, _, name = self._paths[id].rpartition(b"/")
        with suppress(FileNotFoundError, NotADirectoryError), self._root.opened(above) as folder:
            if (found := folder.read(name)) and object_id(BLOB, found[1]) == id:
                return found[1]
        raise ConflictError(f"{to_text(self._paths[id])!a} changed as it was read. Try again.")


def root_of(handle: Handle, path: str | None = None) -> Root:
    path = path or handle.workdir
    assert path
    return Root(path, str(handle.location.path))


def capture(handle: Handle, repository: Repository, view: ReadView | None) -> Capture:
    """Scans the folder for a save. The caller holds the write lock, unless there is no agent."""
    root = root_of(handle)
    advice = "Put its files back with agent.resume(files=True), or `gitstate restore AGENT HEAD`"
    if view and not restore_notes.finish(repository, view, root):
        raise InvalidInputError(
            f"A restore of {root.path} was cut short, and a checkpoint that it needs is gone, so "
            f"nothing was saved. {advice} with --workdir. That first saves what is there now."
        )
    taken = Capture(repository, root)
    is_suspect = not (taken.scan.files or handle.has_used_workdir)
    if is_suspect and view and next(Files(view.objects, view.head).changes_since(Files()), None):
        raise InvalidInputError(
            f"{root.path} has no files, and the newest checkpoint of {handle.name!r} has, so "
            f"nothing was saved. {advice} with --workdir. If they are meant to go, leave an empty "
            "file there, such as .gitkeep."
        )
    return taken
