"""Finds and edits the keys of a large dict by bisection, where they are known to be sorted.

It is stored like any other dict, and the tree is the same as a full save's.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import Any, Final, NamedTuple

import orjson

from gitstate._util.objects import Sink, Source, TreeEntry
from gitstate.encoding.appending import Appender, read_key
from gitstate.encoding.chunking import LARGE, MIN_FOLDER, MIN_PIECE
from gitstate.encoding.deserializing import pairs_of, parse, reporting_damage
from gitstate.encoding.encoder import Stored
from gitstate.encoding.layout import SUFFIXES, FolderWriter, Link, key_suffix, parse_name
from gitstate.encoding.lazy import LazyValue
from gitstate.encoding.limits import reporting_unstorable
from gitstate.encoding.planning import Segmenter
from gitstate.encoding.plans import Segment
from gitstate.encoding.reading import Reader
from gitstate.encoding.serializing import RawJson, StoredFolder
from gitstate.errors import InvalidInputError

REMOVED: Final = object()
"""As the value of an edit: the key goes."""

_MAX_FIRST_KEYS = 1 << 16
_first_keys: dict[bytes, str] = {}
"""By a segment's or a group's id, which stands for its content, so none goes stale."""


def find(entry: TreeEntry, source: Source, key: str) -> LazyValue | None:
    """The value of a key in the folder of a sorted dict."""
    reader = Reader(entry, source)
    with reporting_damage():
        *_, (name, piece) = _way_to(reader, entry, key)
        if name.role != "file":
            stored, folder = reader.large_pair(name, piece)
            return LazyValue(reader, folder, key=stored) if read_key(stored) == key else None
        pairs = pairs_of(parse(reader.file(piece)))
        at = bisect_left(pairs, key, key=lambda pair: read_key(pair[0]))
        if at < len(pairs) and read_key(pairs[at][0]) == key:
            return LazyValue(reader, None, pairs[at][1], pairs[at][0])
    return None


def update(
    stored: Stored | None,
    source: Source,
    sink: Sink,
    *,
    root: str,
    edits: Mapping[str, Any],
    is_sorted: bool,
) -> Stored:
    """The dict with these edits, sorted. Unless it `is_sorted` already, all of it is read."""
    with reporting_damage(), reporting_unstorable(root):
        return _Updater(stored, source, sink, root, dict(edits)).update(edits, is_sorted)


class _Run(NamedTuple):
    """A piece, or at a `level` above 0 a group of them."""

    link: Link
    level: int
    is_touched: bool


class _Updater(Appender):
    def update(self, edits: Mapping[str, Any], is_sorted: bool) -> Stored:
        part = self._part() or RawJson({})
        if (kind := self._kind(part)) != "dict":
            raise InvalidInputError(
                f"Can't update keys of {self._root}: it holds a value of type {kind!r:.80}, not a "
                "dict. Save the whole value instead."
            )
        if isinstance(part, RawJson):
            items = [(key, RawJson(data)) for key, data in pairs_of(part.data)]
        elif is_sorted and (folder := self._update_folder(part.entry, edits)):
            return self._finish(StoredFolder(folder))
        else:
            links = self._reader.links(part.entry, "dict")
            items = [item for link in links for item in self._take_items(link)]
        return self._finish(dict(self._merged(items, edits)))

    def _update_folder(self, root: TreeEntry, edits: Mapping[str, Any]) -> TreeEntry | None:
        """Rewrites only the pieces near the edits. None if the dict may turn into one file."""
        by_piece: dict[Link, dict[str, Any]] = {}
        touched, way = set[Link](), []
        for key, value in edits.items():
            touched.update(way := _way_to(self._reader, root, key))
            by_piece.setdefault(way[-1], {})[key] = value
            if way[-1][0].role != "file":  # The segment before may have ended only for its sake.
                touched.update(_way_to(self._reader, root, key, bisect_left))
        if not way:
            return root
        runs = list(self._runs(root, len(way) - 1, touched))
        if not self._stays_large(runs):
            return None

        segmenter, folder = Segmenter(self._planner, "dict", 0), FolderWriter("dict", self._writer)

        def write_finished() -> None:
            for piece in segmenter.pieces:
                self._writer.write_piece(piece, "dict", folder)
                if isinstance(piece, Segment):
                    _note_first_key(self._writer.written[piece.text], piece.keys[0])
            segmenter.pieces.clear()

        runs.reverse()
        while runs:
            link, level, is_touched = runs.pop()
            name, entry = link
            if name.role in ("item", "pair") and not is_touched:
                segmenter.flush()
            if segmenter.pieces:
                write_finished()
            if level:
                if not (segmenter.at_boundary and folder.add_group(entry, level, bool(runs))):
                    runs += reversed(list(self._runs(entry, level - 1, set())))
            elif segmenter.at_boundary and not is_touched:
                folder.add(key_suffix(name.key) or SUFFIXES["dict", name.role], entry)
            else:
                for key, value in self._merged(self._take_items(link), by_piece.get(link, {})):
                    segmenter.add(key, value)
        segmenter.flush()
        write_finished()
        return folder.finish()

    def _runs(self, folder: TreeEntry, level: int, touched: set[Link]) -> Iterator[_Run]:
        """A folder's entries in order, with the touched groups opened."""
        for text, entry in self._reader.folder(folder).items():
            link = parse_name(text), entry
            if level and link in touched:
                yield from self._runs(entry, level - 1, touched)
            else:
                yield _Run(link, level, link in touched)

    def _stays_large(self, runs: list[_Run]) -> bool:
        """Whether the untouched pieces alone are surely too much for one file."""
        kept = [run for run in runs if not run.is_touched]
        # Only the last group may be short, and only the last segment or one before a large item.
        if sum(MIN_FOLDER if run.level else 1 for run in kept[:-1]) > LARGE // MIN_PIECE:
            return True
        weight = 0
        for name, entry in (run.link for run in kept if not run.level):
            if name.role != "file":
                return True
            weight += len(orjson.dumps(parse(self._reader.file(entry))))
            if weight > 2 * LARGE:  # As pairs under a tag, items take more than they weigh.
                return True
        return False

    def _merged(
        self, items: list[tuple[Any, Any]], edits: Mapping[str, Any]
    ) -> list[tuple[str, Any]]:
        merged = {read_key(key): value for key, value in items}
        if any(type(key) is not str for key in (*merged, *edits)):
            raise InvalidInputError(
                f"Can't sort the keys of {self._root}, since some are not text. Use append with "
                "`set` instead."
            )
        for key in edits:
            if isinstance(old := merged.get(key), StoredFolder):
                self._size -= self._reader.size_of(old.entry)
        kept = (item for item in (merged | dict(edits)).items() if item[1] is not REMOVED)
        return sorted(kept, key=itemgetter(0))


def _way_to(
    reader: Reader, folder: TreeEntry, key: str, bisect: Callable[..., int] = bisect_right
) -> list[Link]:
    """The groups that lead to the piece in which the key belongs, and that piece."""
    way: list[Link] = []
    while not way or way[-1][0].role == "group":
        # Names in a dict's folder start with three digits, so git's order is theirs.
        entries = reader.folder(folder)
        names = list(entries)
        name = names[bisect(names, key, 1, key=partial(_first_key, reader, entries)) - 1]
        way.append((parse_name(name), folder := entries[name]))
    return way


def _first_key(reader: Reader, entries: Mapping[str, TreeEntry], text: str) -> Any:
    name, entry = parse_name(text), entries[text]
    if name.role in ("item", "pair"):
        return read_key(reader.large_pair(name, entry)[0])
    if (key := _first_keys.get(entry.id)) is None:
        if name.role == "file":
            key = read_key(pairs_of(parse(reader.file(entry)))[0][0])
        else:
            key = _first_key(reader, group := reader.folder(entry), next(iter(group)))
        _note_first_key(entry, key)
    return key


def _note_first_key(entry: TreeEntry, key: str) -> None:
    if len(_first_keys) >= _MAX_FIRST_KEYS:
        _first_keys.clear()
    _first_keys[entry.id] = key
