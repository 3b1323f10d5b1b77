"""A disk that keeps only what was synced, and does its worst with the rest."""

import os
from pathlib import Path

from tests.faults.interception import SYNCS


class Node:
    """A file's bytes or a folder's entries: those that are safe, and the changes since."""

    def __init__(self, safe):
        self.changes = []  # (moment, change), where a change of None is a sync
        self.start = safe
        self.entries = dict(safe) if isinstance(safe, dict) else None


class Recorder:
    """Follows every change below `root`, so as to rebuild what a power cut at any moment leaves."""

    def __init__(self, root, ignores_sync=lambda path: False):
        self.root, self.moment = Path(root), 0
        self._top = self._scan(self.root)
        self._ignores_sync = ignores_sync

    def __call__(self, name, path, arguments, proceed):
        offset = os.lseek(arguments[0], 0, os.SEEK_CUR) if name == "write" else None
        result = proceed()
        self.moment += 1
        if name in ("create", "mkdir"):
            self._link({path: Node({} if name == "mkdir" else b"")})
        elif name in ("unlink", "rmdir"):
            self._link({path: None})
        elif name == "replace":
            self._link({path: None, os.path.normpath(arguments[1]): self._find(path)})
        elif name == "write":
            self._find(path).changes.append((self.moment, (offset, bytes(arguments[1][:result]))))
        elif name == "ftruncate":
            self._find(path).changes.append((self.moment, (arguments[1], None)))
        elif name in SYNCS and not self._ignores_sync(path):
            self._find(path).changes.append((self.moment, None))
        return result

    def write_image(self, target, moment, generator):
        # Some cuts keep nearly all, some nearly nothing: each shows other faults.
        self._write(self._top, target, moment, generator, generator.choice([0, 0.3, 0.6, 0.9]))

    def write_image_of_names(self, target, node=None):
        """A cut now that keeps every change to a folder, and no unsynced byte."""
        node = node or self._top
        if node.entries is not None:
            target.mkdir()
            for name, child in node.entries.items():
                if child:
                    self.write_image_of_names(target / name, child)
            return
        content, changes = bytearray(node.start), [change for _, change in node.changes]
        while changes and changes.pop() is not None:
            pass
        for change in filter(None, changes):
            _apply(content, *change, True, None)
        target.write_bytes(content)

    def _scan(self, path):
        if path.is_dir():
            return Node({child.name: self._scan(child) for child in path.iterdir()})
        return Node(path.read_bytes())

    def _find(self, path):
        node = self._top
        for name in Path(path).relative_to(self.root).parts:
            node = node.entries[name]
        return node

    def _link(self, links):
        """A rename is atomic within one folder, and two separate changes across folders."""
        by_folder = {}
        for path, node in links.items():
            by_folder.setdefault(self._find(os.path.dirname(path)), {})[Path(path).name] = node
        for folder, change in by_folder.items():
            folder.entries.update(change)
            folder.changes.append((self.moment, change))

    def _write(self, node, path, moment, generator, luck):
        changes = [change for when, change in node.changes if when <= moment]
        synced = max((place for place, change in enumerate(changes) if change is None), default=-1)
        content = bytearray(node.start) if node.entries is None else dict(node.start)
        for place, change in enumerate(changes):
            is_kept = place < synced or generator.random() < luck
            if change is not None and node.entries is None:
                _apply(content, *change, is_kept, generator)
            elif change is not None and is_kept:
                content.update(change)
        if node.entries is None:
            path.write_bytes(content)
            return
        path.mkdir()
        for name, child in content.items():
            if child:
                self._write(child, path / name, moment, generator, luck)


def _apply(content, offset, data, is_kept, generator):
    if data is None:
        if is_kept:
            del content[offset:]
        return
    if not is_kept:
        cut = generator.randrange(len(data) + 1)
        fates = [b"", data[:cut], bytes(cut) + data[cut:], generator.randbytes(len(data))]
        data = generator.choice(fates)
    if data:
        content += bytes(max(0, offset - len(content)))
        content[offset : offset + len(data)] = data
