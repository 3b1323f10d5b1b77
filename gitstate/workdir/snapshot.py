"""Turning a scanned folder into trees, reading only the files that may have changed.

A file goes unread only if the stat cache says that it is unchanged *and* the checkpoint that the
snapshot builds on holds it. So no cache, however old, can name an object that a prune or a purge
has removed.
"""

from array import array
from contextlib import ExitStack, suppress
from typing import NamedTuple

from gitstate._util.objects import FileSink, FileSource, TreeRow
from gitstate.errors import CorruptedStoreError
from gitstate.workdir.folders import HAS_MODES, Folder
from gitstate.workdir.scanning import FILE, Listing, Scan, unreadable
from gitstate.workdir.stat_cache import Seen, StatCache
from gitstate.workdir.trees import EXECUTABLE, FOLDER, PLAIN, File, by_name


class Snapshot(NamedTuple):
    tree: bytes
    cache: StatCache
    paths: dict[bytes, bytes]
    """Where each blob that was read is in the folder."""


def snapshot(scan: Scan, source: FileSource, base: bytes | None, sink: FileSink) -> Snapshot:
    """`base` is a tree in `source`. The sink gets whatever that may lack."""
    builder = _Builder(scan, source, sink)
    return Snapshot(builder.tree(scan.top, base) or sink.add_rows([]), builder.cache, builder.paths)


class _Builder:
    def __init__(self, scan: Scan, source: FileSource, sink: FileSink) -> None:
        self._root, self._source, self._sink = scan.root, source, sink
        self.cache: dict[bytes, Seen] = {}
        self.paths: dict[bytes, bytes] = {}

    def tree(self, listing: Listing, base: bytes | None) -> bytes:
        """The folder's tree, or nothing if it holds no file: git stores no empty folder."""
        path, now, before, children = listing
        # If the base has the very tree that was cached, it has those cached below it too.
        is_held = before is not None and before.tree == (base or b"")
        stored = {} if is_held else by_name(self._source, base)
        folders, is_same = [], is_held and now is before
        for name, child in children.items():
            was = child.before.tree if child.before else b""
            entry = stored.get(name)
            below = was if is_held else entry.id if entry and entry.mode == FOLDER else None
            if id := self.tree(child, below):
                folders.append((FOLDER, name, id))
            is_same = is_same and id == was
        if not is_same:
            stored = by_name(self._source, base) if is_held else stored
            files, stamps = self._files(listing, stored, stored if is_held else None)
            rows = files + folders
            now = now._replace(stamps=stamps, tree=self._sink.add_rows(rows) if rows else b"")
        self.cache[path] = now
        return now.tree

    def _files(
        self, listing: Listing, stored: dict[bytes, File], cached: dict[bytes, File] | None
    ) -> tuple[list[TreeRow], bytes]:
        """`stored` is the base's version of the folder, and `cached` the last snapshot's."""
        path, now, before, _ = listing
        old_stamps = {}
        if before:
            old_stamps = dict(zip(before.names.split(b"/"), _stamps(before), strict=False))
            if cached is None:
                with suppress(CorruptedStoreError):  # It was pruned, or never committed.
                    cached = by_name(self._source, before.tree)
        rows, stamps = [], _stamps(now)
        with ExitStack() as stack:
            folder: Folder | None = None
            for index, (name, kind) in enumerate(
                zip(now.names.split(b"/"), now.kinds, strict=False)
            ):
                if kind != FILE:
                    continue
                file = stored.get(name)
                is_unchanged = stamps[index] and stamps[index] == old_stamps.get(name)
                if not (is_unchanged and file and cached and cached.get(name) == file):
                    try:
                        folder = folder or stack.enter_context(self._root.opened(path))
                        read = folder.read(name)
                    except (FileNotFoundError, NotADirectoryError):
                        self._root.require()
                        read = None
                    except OSError as cause:
                        raise unreadable(self._root, path + name, cause) from cause
                    file = read and self._added(path + name, *read, file)
                if file:
                    rows.append((file.mode, name, file.id))
                else:
                    stamps[index] = 0  # It went just now.
        return rows, stamps.tobytes()

    def _added(self, path: bytes, mode: bytes, content: bytes, old: File | None) -> File:
        if not HAS_MODES and mode == PLAIN and old and old.mode == EXECUTABLE:
            mode = EXECUTABLE  # Windows has no such bit, and must not take it from others.
        id = self._sink.add_blob(content)
        self.paths[id] = path
        return File(mode, id)


def _stamps(seen: Seen) -> "array[int]":
    return array("q", seen.stamps[: len(seen.stamps) // 8 * 8])
