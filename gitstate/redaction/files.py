"""Rewriting a text out of a checkpoint's files: their contents, names and link targets."""

from gitstate._util.objects import FileSource, TreeEntry
from gitstate.errors import InvalidInputError
from gitstate.redaction import fragile
from gitstate.redaction.purged_text import PurgedText
from gitstate.redaction.scrubbing import Scrubbed
from gitstate.repo import packing
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import BLOB, TREE, Batch, GitObject, object_id, serialise_rows
from gitstate.workdir.names import MAX_NAME_BYTES
from gitstate.workdir.trees import FOLDER, to_text


class FileScrubber:
    """New folders go to the batch. New contents may not fit in memory, so `write` packs them."""

    def __init__(self, text: PurgedText, source: FileSource, batch: Batch) -> None:
        self._text, self._source, self._batch = text, source, batch
        self._done: dict[TreeEntry, Scrubbed] = {}
        self._originals: dict[bytes, bytes] = {}

    def entry(self, old: TreeEntry) -> Scrubbed:
        """Each path in its `left` is a tuple of names."""
        if old not in self._done:
            self._done[old] = self._folder(old) if old.is_folder else self._file(old)
        return self._done[old]

    def write(self, disk: Disk) -> None:
        def content(id: bytes) -> GitObject:
            return BLOB, self._text.redact_bytes(self._source.read_file(self._originals[id]))

        packing.write_pack(disk, self._originals.keys(), content)

    def _file(self, old: TreeEntry) -> Scrubbed:
        data = self._source.read_file(old.id)
        if not self._text.is_in(data):
            return Scrubbed(old)
        if b"\0" in data or fragile.has_signature(data):
            return Scrubbed(old, 0, ((),))
        new = self._text.require_gone(self._text.redact_bytes(data))
        id = object_id(BLOB, new)
        self._originals[id] = old.id
        return Scrubbed(TreeEntry(id, False), len(new) - len(data))

    def _folder(self, old: TreeEntry) -> Scrubbed:
        rows, new, growth, left = self._source.read_rows(old.id), [], 0, []
        for mode, name, id in rows:
            child, grown, inside = self.entry(TreeEntry(id, mode == FOLDER))
            purged = self._text.require_gone(self._text.redact_bytes(name))
            is_too_long = len(purged) > max(MAX_NAME_BYTES, len(name))  # No disk could restore it.
            new.append((mode, name if is_too_long else purged, child.id))
            left += [
                (to_text(purged), *path) for path in ({(), *inside} if is_too_long else inside)
            ]
            growth += grown
        if new == rows:
            return Scrubbed(old, 0, tuple(sorted(left)))
        if len({row[1] for row in new}) < len({row[1] for row in rows}):
            raise InvalidInputError(
                "Purging that text would give two files in one folder the same name, and lose one. "
                "Nothing was changed. Give more of the secret, or less."
            )
        folder = TreeEntry(self._batch.add(TREE, serialise_rows(new)), True)
        return Scrubbed(folder, growth, tuple(sorted(left)))
