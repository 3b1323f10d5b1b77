"""Rewriting a text out of checkpoints. Every copy that does so gets the same trees."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

import orjson

from gitstate import encoding
from gitstate._util.objects import FileSource, TreeEntry
from gitstate._util.progress import Progress
from gitstate.core.parts import FILES, MEMORY, Keys, part_name
from gitstate.encoding import raw_text
from gitstate.encoding.deserializing import parse
from gitstate.encoding.scalars import as_bytes
from gitstate.redaction.files import FileScrubber
from gitstate.redaction.purged_text import PurgedText
from gitstate.redaction.scrubbing import Scrubber
from gitstate.repo import removals
from gitstate.repo.commits import Commit, write_commit
from gitstate.repo.gitobjects import Batch

# A snapshot of a session file has these in its meta, and the file in `memory.content`.
_SNAPSHOT_KEYS = {"bytes", "sha256", "mode", "text"}


class CommitScrubber:
    """`rehashes` is whether a snapshot's length and hash follow its content."""

    def __init__(
        self, text: PurgedText, source: FileSource, batch: Batch, rehashes: bool = True
    ) -> None:
        self._text, self._batch, self._rehashes = text, batch, rehashes
        self.values = Scrubber(text, source, batch)
        self.files = FileScrubber(text, source, batch)
        self.left: dict[Keys, list[int]] = {}
        """The checkpoints in which a fragile value still holds the text, by its path."""

    def versions(self, commits: Mapping[bytes, Commit], progress: Progress) -> dict[bytes, Commit]:
        """Those of the commits that change, as they become. Store the batch, and `files`, first."""
        versions = {}
        for count, (id, old) in enumerate(sorted(commits.items(), key=lambda pair: pair[1].number)):
            if count % 50 == 0:
                progress(f"Searching: {count:,}/{len(commits):,}")
            if (new := self._scrubbed(old)) != old:
                versions[id] = new._replace(uid=removals.uid(old))
        return versions

    def _scrubbed(self, old: Commit) -> Commit:
        meta, in_meta = self.values.json(old.meta)
        labels, in_labels = self.values.json(old.labels)
        left, sizes = [("meta", *path) for path in in_meta], dict(old.sizes)
        left += [("meta", *path[2:]) for path in in_labels]
        parts, new = self.values.source.read_folder(old.tree), {}
        for name, entry in parts.items():
            self._text.require_gone(name.encode())
            part = part_name(name)
            if part == FILES:
                new[name], growth, names = self.files.entry(entry)
                paths: Iterable[Keys] = [("/".join(path),) for path in names]
            else:
                new[name], growth, paths = self.values.entry(entry)
            left += [(part, *path) for path in paths]
            if part in sizes:
                sizes[part] += growth
            if part == MEMORY and new[name] != entry and self._rehashes:
                meta = self._describing(meta, new[name])
        for path in left:
            self.left.setdefault(path, []).append(old.number)
        tree = old.tree if new == parts else self._batch.add_folder(new).id
        step = self._text.redact(old.step)
        return old._replace(tree=tree, step=step, meta=meta, sizes=sizes, labels=labels)

    def _describing(self, meta: bytes, memory: TreeEntry) -> bytes:
        """A snapshot's meta with the length and hash of its purged content. Any other as it is."""
        fields = parse(meta) if b'"sha256"' in meta else None
        if type(fields) is dict and fields.keys() >= _SNAPSHOT_KEYS:
            for length, digest in self._content(memory):
                return orjson.dumps(fields | {"bytes": length, "sha256": digest})
        return meta

    def _content(self, memory: TreeEntry) -> Iterator[tuple[int, str]]:
        source = self.values.source
        if memory.is_folder:
            folder = source.read_folder(memory.id).get("000-content")
            if folder and raw_text.chunked_kind(next(iter(source.read_folder(folder.id)), "")):
                yield self.values.chunks.measure(folder)
            return
        value = encoding.decode(memory, source, plain=True)
        if type(value) is dict and isinstance(content := value.get("content"), str | bytes):
            data = as_bytes(content)
            yield len(data), hashlib.sha256(data).hexdigest()


def relinked(
    batch: Batch, commits: Mapping[bytes, Commit], versions: Mapping[bytes, Commit]
) -> dict[bytes, Commit]:
    """Each commit as it is after the purge, by its old id."""
    new: dict[bytes, Commit] = {}
    for old in sorted(commits.values(), key=lambda commit: commit.number):
        commit = versions.get(old.id, old)._replace(parent=old.parent and new[old.parent].id)
        new[old.id] = old if commit == old else write_commit(batch, commit)
    return new
