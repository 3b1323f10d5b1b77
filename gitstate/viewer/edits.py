"""Where two versions of a stored list, dict or text differ, reading only the pieces that do."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, AnyStr, Generic, NamedTuple, TypeVar

from cachetools import LRUCache

from gitstate.core.conversation import Child
from gitstate.encoding import LazyValue, Piece
from gitstate.encoding.lazy import Shape
from gitstate.history.align import align, anchors, gaps

T = TypeVar("T")

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_MAX_CACHED = 256
_MAX_CHUNKS = 4096


class Hunk(NamedTuple, Generic[T]):
    """At index `start` of the old version, `old` was replaced by `new`."""

    start: int
    old: Sequence[T]
    new: Sequence[T]


class Comparer:
    """Caches what it read last, since one step's new value is the next step's old one."""

    def __init__(self) -> None:
        self._recent: LRUCache[Hashable, Any] = LRUCache(_MAX_CACHED)
        self._key_counts: dict[Hashable, int] = {}
        self._chunks: dict[Hashable, bytes] = {}

    def children(self, view: LazyValue) -> list[Child]:
        return self._children(self.pieces(view))

    def first_children(self, view: LazyValue, count: int) -> list[Child]:
        children = (child for piece in self.pieces(view) for child in self._children([piece]))
        return list(islice(children, count))

    def child_edits(self, old: LazyValue | None, new: LazyValue) -> list[Hunk[Child]]:
        if old is None:
            return [Hunk(0, [], self.children(new))]
        key = ("edits", old.entry, new.entry) if old.entry and new.entry else None
        return self._cached(key, lambda: list(self._child_edits(old, new)))

    def text(self, view: LazyValue) -> bytes:
        """A str as UTF-8, or bytes."""
        pieces = self.pieces(view)
        if not view.is_large:
            return pieces[0].text()
        if len(self._chunks) > _MAX_CHUNKS + len(pieces):
            self._chunks.clear()
        for piece in pieces:
            if piece.id not in self._chunks:
                self._chunks[piece.id] = piece.text()
        return b"".join([self._chunks[piece.id] for piece in pieces])

    def pieces(self, view: LazyValue) -> list[Piece]:
        return self._cached(view.entry and ("pieces", view.entry), view.pieces)

    def shape(self, view: LazyValue) -> Shape:
        return self._cached(view.entry and ("shape", view.entry), lambda: view.shape)

    def _child_edits(self, old: LazyValue, new: LazyValue) -> Iterator[Hunk[Child]]:
        old_pieces, new_pieces = self.pieces(old), self.pieces(new)
        is_list = self.shape(new) == "list"
        shared = anchors(self._ids(old), self._ids(new))
        for old_range, new_range in gaps(shared, len(old_pieces), len(new_pieces)):
            old_run = old_pieces[old_range.start : old_range.stop]
            new_run = new_pieces[new_range.start : new_range.stop]
            olds, news = self._children(old_run), self._children(new_run)
            start = self._count(old_pieces[: old_range.start], is_list)
            equal = align(self._tokens(old_run), self._tokens(new_run))
            for before, after in gaps(equal, len(olds), len(news)):
                gone, added = olds[before.start : before.stop], news[after.start : after.stop]
                yield Hunk(start + before.start, gone, added)

    def _count(self, pieces: list[Piece], is_list: bool) -> int:
        if is_list and pieces:
            return pieces[-1].start + len(self._children(pieces[-1:]))
        for piece in pieces:
            if piece.id not in self._key_counts:
                self._key_counts[piece.id] = len(piece.children())
        return sum(self._key_counts[piece.id] for piece in pieces)

    def _ids(self, view: LazyValue) -> list[Hashable]:
        if not (view.is_large and view.entry):
            return [object()]
        return self._cached(("ids", view.entry), lambda: [p.id for p in self.pieces(view)])

    def _children(self, pieces: list[Piece]) -> list[Child]:
        return self._joined("children", pieces, lambda piece: piece.children())

    def _tokens(self, pieces: list[Piece]) -> list[Hashable]:
        def read(piece: Piece) -> list[Hashable]:
            return [(view.key_fingerprint, view.fingerprint) for _, view in self._children([piece])]

        return self._joined("tokens", pieces, read)

    def _joined(self, kind: str, pieces: list[Piece], read: Callable[[Piece], list[T]]) -> list[T]:
        lists = (self._cached(each.id and (kind, each.id), partial(read, each)) for each in pieces)
        return [item for items in lists for item in items]

    def _cached(self, key: Hashable | None, read: Callable[[], T]) -> T:
        if key is None:
            return read()
        value: T | None = self._recent.get(key)
        if value is None:
            value = self._recent[key] = read()
        return value


def lines_of(text: bytes) -> list[bytes]:
    return _LINE.findall(text)


def sequence_edits(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[Hunk[bytes]]:
    for before, after in gaps(align(old, new), len(old), len(new)):
        yield Hunk(before.start, old[before.start : before.stop], new[after.start : after.stop])


def line_edits(old: bytes, new: bytes) -> Iterator[tuple[int, Hunk[bytes]]]:
    """Each hunk of changed lines, with its byte offset in the old text."""
    offset = old.rfind(b"\n", 0, common_start(old, new)) + 1
    skipped, olds, done = old.count(b"\n", 0, offset), lines_of(old[offset:]), 0
    for edit in sequence_edits(olds, lines_of(new[offset:])):
        offset, done = offset + sum(map(len, olds[done : edit.start])), edit.start
        yield offset, edit._replace(start=skipped + edit.start)


def common_start(old: AnyStr, new: AnyStr) -> int:
    length, stride, limit = 0, 1 << 16, min(len(old), len(new))
    while stride:
        if length + stride <= limit and new.startswith(old[length : length + stride], length):
            length += stride
        else:
            stride //= 2
    return length
