"""Purging text and bytes that are stored in chunks, at a cost that is linear in the bytes stored.

The versions of a long value share most of their chunks. So each chunk is searched and rewritten
once, and a value that has only grown is taken up where its last version ended. The result is what
purging the whole value and cutting it anew would give.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import chain

from gitstate._util.objects import Source, TreeEntry
from gitstate.encoding.chunking import MAX_PIECE, MIN_PIECE, chunks_of
from gitstate.encoding.layout import SUFFIXES, FolderWriter, Kind, OpenFolder, links_of
from gitstate.redaction import spellings
from gitstate.redaction.purged_text import PurgedText
from gitstate.repo.gitobjects import TREE, Batch, parse_tree

# Where a chunk ends depends on the `MAX_PIECE` bytes from its start, and so on this many chunks.
_LOOKAHEAD = MAX_PIECE // MIN_PIECE + 1

Ids = tuple[bytes, ...]
_Hashed = tuple[int, "hashlib._Hash"]


class Overlay:
    """Reads the objects that a purge has made as well as the stored ones."""

    def __init__(self, source: Source, *batches: Batch) -> None:
        self._source, self._batches = source, batches

    def read_file(self, id: bytes) -> bytes:
        new = self._new(id)
        return self._source.read_file(id) if new is None else new

    def read_folder(self, id: bytes) -> Mapping[str, TreeEntry]:
        new = self._new(id)
        return self._source.read_folder(id) if new is None else parse_tree(new)

    def _new(self, id: bytes) -> bytes | None:
        return next((each.objects[id][1] for each in self._batches if id in each.objects), None)


class Chunks:
    """Reads long values, and remembers what their versions share."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.read = lru_cache(maxsize=256)(source.read_file)
        self._group = lru_cache(maxsize=4096)(self.ids)
        self._plain_length = cache(lambda id: len(spellings.plainest(self.read(id))))
        self._nothing = 0, hashlib.sha256()
        self._hashes: dict[tuple[_Hashed, TreeEntry], _Hashed] = {}

    def ids(self, folder: TreeEntry) -> Ids:
        entries = [entry for _, entry in links_of(self._source.read_folder(folder.id))]
        return tuple(
            chain.from_iterable(self._group(e) if e.is_folder else [e.id] for e in entries)
        )

    def join(self, ids: Iterable[bytes]) -> bytes:
        return b"".join(map(self.read, ids))

    def around(self, ids: Ids, cut: int, length: int) -> tuple[Ids, Ids]:
        """The chunks before and from `cut` that any spelling of a text across it lies within."""
        before = self._reach(ids, range(cut - 1, -1, -1), length)
        after = self._reach(ids, range(cut, len(ids)), length)
        return ids[cut - before : cut], ids[cut : cut + after]

    def measure(self, folder: TreeEntry) -> tuple[int, str]:
        """The value's length and SHA-256."""
        length, digest = self._fed(self._nothing, folder)
        return length, digest.hexdigest()

    def _reach(self, ids: Ids, places: range, length: int) -> int:
        total = 0
        for count, place in enumerate(places, 1):
            total += self._plain_length(ids[place])
            if total >= length + spellings.MARGIN:
                return count
        return len(places)

    def _fed(self, before: _Hashed, entry: TreeEntry) -> _Hashed:
        if (before, entry) not in self._hashes:
            length, digest = after = before
            if entry.is_folder:
                for _, child in links_of(self._source.read_folder(entry.id)):
                    after = self._fed(after, child)
            else:
                after = length + len(self.read(entry.id)), digest.copy()
                after[1].update(self.read(entry.id))
            self._hashes[before, entry] = after
        return self._hashes[before, entry]


@dataclass
class _Progress:
    """A value that has been purged up to a cut."""

    position: int = 0
    """How many of the old chunks are done."""
    basis: Ids = ()
    """The old chunks that were looked at to get here."""
    folders: list[OpenFolder] = field(default_factory=lambda: [OpenFolder()])
    pending: Ids = ()
    """The content that is in no folder yet, since what follows may move its cuts."""
    growth: int = 0
    has_changed: bool = False

    def is_in_step(self, ids: Ids) -> bool:
        """Whether the pending content is the old chunks, as they were."""
        return self.pending == ids[max(0, self.position - len(self.pending)) : self.position]

    def copy(self) -> "_Progress":
        folders = [replace(folder, entries=dict(folder.entries)) for folder in self.folders]
        return replace(self, folders=folders)


class LongValues:
    def __init__(self, text: PurgedText, source: Source, batch: Batch) -> None:
        self._text, self._batch, self._scratch = text, batch, Batch()
        self.chunks = Chunks(Overlay(source, batch, self._scratch))
        self._resumable: dict[tuple[Kind, bytes], _Progress] = {}
        self._spans = cache(lambda ids: text.spans(self.chunks.join(ids)))
        self._is_clean = cache(self._is_clean_cut)
        self._rewritten = cache(self._rewrite)

    def holds(self, folder: TreeEntry) -> bool:
        ids = self.chunks.ids(folder)
        return any(self._spans(run) for run, _ in self._runs(ids, 0))

    def purged(self, folder: TreeEntry, kind: Kind) -> tuple[TreeEntry, int]:
        """The value without the text, and the bytes that this adds."""
        ids = self.chunks.ids(folder)
        state = self._resumable.get((kind, ids[0]))
        state = state.copy() if state and ids[: len(state.basis)] == state.basis else _Progress()
        writer, suffix = FolderWriter(kind, self._scratch, state.folders), SUFFIXES[kind, "file"]
        seen, is_kept = len(state.basis), False
        for run, horizon in self._runs(ids, state.position):
            if horizon == len(ids) and not is_kept:  # An append changes the last chunk.
                state.basis, is_kept = ids[:seen], True
                self._resumable[kind, ids[0]] = state.copy()
            for id in self._advance(state, ids, run):
                writer.add(suffix, TreeEntry(id, False))
            seen = horizon
        if not state.has_changed:
            return folder, 0
        is_in_step = state.is_in_step(ids)
        for id in state.pending if is_in_step else [self._add(self.chunks.join(state.pending))]:
            writer.add(suffix, TreeEntry(id, False))
        result = writer.finish()
        self._keep(result.id)
        return result, state.growth

    def _advance(self, state: _Progress, ids: Ids, run: Ids) -> Ids:
        """Takes in one run, and returns the chunks that are now final."""
        if self._spans(run) or not state.is_in_step(ids):
            final, state.pending, growth = self._rewritten(state.pending, run)
            state.growth, state.has_changed = state.growth + growth, True
        else:
            pending = state.pending + run
            final, state.pending = pending[:-_LOOKAHEAD], pending[-_LOOKAHEAD:]
        state.position += len(run)
        return final

    def _runs(self, ids: Ids, start: int) -> Iterator[tuple[Ids, int]]:
        """Runs of chunks that can be purged alone, each with how far was read to tell."""
        for cut in range(start + 1, len(ids)):
            before, after = self.chunks.around(ids, cut, self._text.length)
            if self._is_clean(before, after):
                yield ids[start:cut], cut + len(after)
                start = cut
        yield ids[start:], len(ids)

    def _is_clean_cut(self, before: Ids, after: Ids) -> bool:
        shift = len(self.chunks.join(before))
        later = [(start + shift, end + shift) for start, end in self._spans(after)]
        return bool(self._spans(before + after) == self._spans(before) + later)

    def _rewrite(self, pending: Ids, run: Ids) -> tuple[Ids, Ids, int]:
        """Purges a run and cuts it anew. Returns the final chunks, the rest, and the growth."""
        old = self.chunks.join(run)
        new = self._text.require_gone(self._text.redact_bytes(old))
        *final, rest = chunks_of(self.chunks.join(pending) + new)
        # The rest is named by old chunks where it can be, which shows when the cuts agree again.
        whole: Ids = ()
        for id in reversed(pending + run) if new == old else ():
            if len(piece := self.chunks.read(id)) > len(rest):
                break
            whole, rest = (id, *whole), rest[: -len(piece)]
        return (
            tuple(map(self._add, final)),
            (self._add(rest), *whole) if rest else whole,
            len(new) - len(old),
        )

    def _add(self, chunk: bytes) -> bytes:
        return self._scratch.add_file(chunk).id

    def _keep(self, id: bytes) -> None:
        """Moves an object to the batch, with those below it. The rest were steps on the way."""
        if found := self._scratch.objects.pop(id, None):
            self._batch.objects[id] = found
            for child in parse_tree(found[1]).values() if found[0] == TREE else ():
                self._keep(child.id)
