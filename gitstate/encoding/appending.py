"""Extends a stored value without reading all of it. The tree is the same as a full save's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from gitstate._util.objects import Sink, Source, TreeEntry
from gitstate._util.paths import format_path
from gitstate.encoding.chunking import LARGE, MIN_PIECE, chunks_of
from gitstate.encoding.deserializing import PLAIN, pairs_of, parse, reporting_damage, tag_of
from gitstate.encoding.encoder import PlanWriter, Stored
from gitstate.encoding.layout import (
    KEY_FILE,
    SUFFIXES,
    TYPE_FILE,
    FolderWriter,
    Kind,
    Link,
    OpenFolder,
    key_suffix,
    parse_name,
)
from gitstate.encoding.lazy import plain_key
from gitstate.encoding.limits import (
    MAX_SIZE,
    TOO_LARGE,
    Unstorable,
    malformed,
    reporting_unstorable,
)
from gitstate.encoding.planning import Planner, Segmenter
from gitstate.encoding.plans import LargeItem, Segment
from gitstate.encoding.reading import Reader, segment_items
from gitstate.encoding.scalars import TAG, as_bytes
from gitstate.encoding.serializing import RawJson, StoredFolder, Wrapped
from gitstate.errors import InvalidInputError

Addition = Sequence[Any] | str | bytes
_MAPPING_TAGS = ("OrderedDict", "Counter")
_NO_ENTRY = TreeEntry(b"", False)


def append(
    stored: Stored | None,
    source: Source,
    sink: Sink,
    *,
    root: str,
    extend: Mapping[Any, Addition] | Addition | None = None,
    set: Mapping[Any, Any] | None = None,
    drop: Mapping[Any, int] | None = None,
) -> Stored:
    """Extends the lists, str or bytes at the keys of `extend`, then replaces the keys of `set`.

    Each list in `drop` first loses that many items from its end. What is missing is created.
    If `extend` is no mapping, the part itself is what grows.
    """
    if set is not None and not isinstance(set, Mapping):
        raise InvalidInputError(
            f"`set` takes a dict of keys and values, not {_describe_type(set)}."
        )
    appender = Appender(stored, source, sink, root, [extend, dict(set or {})])
    with reporting_damage(), reporting_unstorable(root):
        if extend is None or isinstance(extend, Mapping):
            return appender.edit_part(_edits(root, extend or {}, set or {}, drop or {}))
        if set or drop:
            raise InvalidInputError(f"Can't both extend {root} itself and set keys in it.")
        return appender.extend_part(_checked(extend, [root]))


class _Edit(NamedTuple):
    key: Any
    # What the key gets if it is missing, which for an extension is the addition.
    value: Any
    extends: bool
    drop: int = 0


def _edits(
    root: str, extend: Mapping[Any, Any], replace: Mapping[Any, Any], drop: Mapping[Any, int]
) -> dict[Any, _Edit]:
    edits = {plain_key(k): _Edit(k, _checked(v, [root, k]), True) for k, v in extend.items()}
    for key, count in drop.items():
        if count:
            edit = edits.get(plain_key(key)) or _Edit(key, [], True)
            edits[plain_key(key)] = edit._replace(drop=count)
    for key, value in replace.items():
        earlier = edits.get(plain_key(key))
        edits[plain_key(key)] = _Edit(earlier.key if earlier else key, value, False)
    return edits


def _checked(addition: Any, path: list[Any]) -> Any:
    if isinstance(addition, list) or type(addition) is tuple:
        return list(addition)
    if type(addition) in (str, bytes):
        return addition
    raise InvalidInputError(
        f"Can't extend {format_path(path)} with {_describe_type(addition)}. "
        "Give a list of the new items, or use `set` to replace the value."
    )


def _too_short(root: str, edit: _Edit) -> InvalidInputError:
    return InvalidInputError(
        f"Can't drop {edit.drop:,} from the end of {format_path([root, edit.key])}: it is not a "
        "list of that many items. Nothing was saved. Check its length, or replace it with `set`."
    )


def _describe_type(value: Any) -> str:
    return f"a value of type {type(value).__name__}"


class Appender:
    """Leaves old content serialized: a folder as a `StoredFolder`, JSON data as `RawJson`."""

    def __init__(self, stored: Stored | None, source: Source, sink: Sink, root: str, new: Any):
        self._stored = stored
        self._root = root
        self._reader = Reader(stored.entry if stored else _NO_ENTRY, source)
        self._planner = Planner(new)
        self._taken: dict[Any, TreeEntry] = {}
        self._writer = PlanWriter(sink, self._taken)
        self._size = stored.size if stored else 0

    def extend_part(self, addition: Any) -> Stored:
        part = self._part()
        return self._finish(addition if part is None else self._extend(part, addition, (), 0))

    def edit_part(self, edits: dict[Any, _Edit]) -> Stored:
        if self._stored and not edits:
            return self._stored
        edited = self._edit(self._part() or RawJson({}), edits, 0)
        # The edits that are left found no key.
        if missing := [edit for edit in edits.values() if edit.drop]:
            raise _too_short(self._root, missing[0])
        return self._finish(edited)

    def _part(self) -> StoredFolder | RawJson | None:
        if self._stored is None:
            return None
        if self._stored.entry.is_folder:
            return StoredFolder(self._stored.entry)
        data = parse(self._take(self._stored.entry))
        return None if data is None else RawJson(data)

    def _finish(self, value: Any) -> Stored:
        entry = self._writer.write(self._planner.plan_part(value))
        size = self._size + self._writer.size
        if size > MAX_SIZE:
            raise Unstorable(TOO_LARGE)
        return Stored(entry, size)

    def _take(self, entry: TreeEntry) -> bytes:
        """Reads a file that is about to be replaced, and takes its size off the total."""
        text = self._reader.file(entry)
        self._size -= len(text)
        self._taken[text] = entry
        return text

    def _kind(self, old: StoredFolder | RawJson) -> str:
        if isinstance(old, RawJson):
            tag = tag_of(old.data)
            return str(old.data.get("class", tag)) if tag else type(old.data).__name__
        if typed := self._reader.typed(old.entry):
            return str(typed[0].get("class", typed[0][TAG]))
        return parse_name(next(iter(self._reader.folder(old.entry)), "")).kind

    def _extend(
        self, old: StoredFolder | RawJson, addition: Any, keys: Sequence[Any], depth: int
    ) -> Any:
        kind: Any = self._kind(old)
        if kind != type(addition).__name__:
            raise InvalidInputError(
                f"Can't extend {format_path([self._root, *keys])} with {_describe_type(addition)}: "
                f"it holds a value of type {kind!r:.80}. Replace it with `set` or a full save."
            )
        if not addition:
            return old
        if isinstance(old, StoredFolder):
            return StoredFolder(self._extend_folder(old.entry, kind, addition, depth))
        if kind == "list":
            return [*map(RawJson, old.data), *addition]
        return PLAIN.deserialize(old.data) + addition

    def _open(self, entry: TreeEntry, kind: Kind, levels: list[OpenFolder]) -> Link:
        """Reopens the last folder of each level from `entry` down, and takes out the last piece."""
        levels.insert(0, OpenFolder(dict(self._reader.folder(entry))))
        if not levels[0].entries:
            raise malformed("a folder is empty")
        return self._pop(kind, levels)

    def _pop(self, kind: Kind, levels: list[OpenFolder]) -> Link:
        last_name = max(levels[0].entries, key=parse_name)
        last, entry = parse_name(last_name), levels[0].entries.pop(last_name)
        if last.kind != kind or entry.is_folder == (last.role == "file"):
            raise malformed("a folder's entries don't belong together")
        levels[0].next_position = last.position
        return self._open(entry, kind, levels) if last.role == "group" else (last, entry)

    def _replace_end(
        self, old: StoredFolder | RawJson, edit: _Edit, depth: int
    ) -> StoredFolder | list[Any]:
        """Reads back past the dropped items, until what stays is surely large, or all is read."""
        drop, levels, tail, weight = edit.drop, list[OpenFolder](), list[Any](), 0
        if isinstance(old, RawJson):
            link, drop, tail = None, drop - len(old.data), list(map(RawJson, old.data[:-drop]))
        else:
            link = self._open(old.entry, "list", levels)
        while link:
            name, entry = link
            if name.role == "file":
                items = segment_items(parse(self._take(entry)))
                kept, drop = items[: max(0, len(items) - drop)], max(0, drop - len(items))
                tail[:0] = map(RawJson, kept)
                weight += len(orjson.dumps(kept)) - 1 if kept else 0
            elif drop:
                drop, self._size = drop - 1, self._size - self._reader.size_of(entry)
            else:
                tail, weight = [StoredFolder(entry), *tail], LARGE + 1
            if weight > LARGE:
                segmenter = Segmenter(self._planner, "list", depth)
                return StoredFolder(self._add_items(segmenter, [*tail, *edit.value], levels, 0))
            while levels and not levels[0].entries:
                del levels[0]
            link = self._pop("list", levels) if levels else None
        if drop > 0:
            raise _too_short(self._root, edit)
        return [*tail, *edit.value]

    def _add_items(
        self, segmenter: Segmenter, items: Sequence[Any], levels: list[OpenFolder], skipped: int
    ) -> TreeEntry:
        """Finishes a reopened list. The segmenter holds `skipped` items already."""
        start = skipped + sum(level.next_position for level in levels)
        for index, item in enumerate(items, start):
            segmenter.add(index, item)
        segmenter.flush()
        folder = FolderWriter("list", self._writer, levels)
        for piece in segmenter.pieces:
            self._writer.write_piece(piece, "list", folder)
        return folder.finish()

    def _extend_folder(self, entry: TreeEntry, kind: Kind, addition: Any, depth: int) -> TreeEntry:
        levels: list[OpenFolder] = []
        last, entry = self._open(entry, kind, levels)
        if kind != "list":
            folder = FolderWriter(kind, self._writer, levels)
            for chunk in chunks_of(self._take(entry) + as_bytes(addition)):
                folder.add(SUFFIXES[kind, "file"], self._writer.add_file(chunk))
            return folder.finish()
        segmenter = Segmenter(self._planner, kind, depth)
        if last.role == "item":
            return self._add_items(segmenter, [StoredFolder(entry), *addition], levels, 0)
        segmenter.resume(tail := segment_items(parse(self._take(entry))))
        return self._add_items(segmenter, addition, levels, len(tail))

    def _edit(self, old: StoredFolder | RawJson, edits: dict[Any, _Edit], depth: int) -> Any:
        kind = self._kind(old)
        if kind in _MAPPING_TAGS:
            header, content = self._unwrap(old)
            return Wrapped(header, self._edit(content, edits, depth + 1))
        if kind != "dict":
            raise InvalidInputError(
                f"Can't append to keys of {self._root}: it holds a value of type {kind!r:.80}, "
                "not a dict. Save the whole value instead."
            )
        if isinstance(old, StoredFolder):
            return self._edit_folder(old.entry, edits, depth)
        items = [(key, RawJson(data)) for key, data in pairs_of(old.data)]
        edited = dict(self._apply(items, edits, depth))
        edited.update((edit.key, edit.value) for edit in edits.values())
        return edited

    def _unwrap(self, old: StoredFolder | RawJson) -> tuple[Any, StoredFolder | RawJson]:
        if isinstance(old, RawJson):
            return {TAG: old.data[TAG]}, RawJson(old.data["value"])
        self._take(self._reader.folder(old.entry)[TYPE_FILE])
        header, content = self._reader.labelled(old.entry, TYPE_FILE)
        return header, StoredFolder(content)

    def _apply(
        self, items: Sequence[tuple[Any, Any]], edits: dict[Any, _Edit], depth: int
    ) -> list[tuple[Any, Any]]:
        """The items with their edits applied. Removes those edits from `edits`."""
        edited = []
        for key, value in items:
            edit = edits.pop(read_key(key), None) if edits else None
            if edit and edit.extends:
                try:
                    if not edit.drop:
                        value = self._extend(value, edit.value, [edit.key], depth + 1)
                    elif self._kind(value) == "list":
                        value = self._replace_end(value, edit, depth + 1)
                    else:
                        raise _too_short(self._root, edit)
                except Unstorable as problem:
                    problem.inside(edit.key, value)
                    raise
            elif edit:
                if isinstance(value, StoredFolder):
                    self._size -= self._reader.size_of(value.entry)
                value = edit.value
            edited.append((key if type(key) is str else RawJson(key), value))
        return edited

    def _edit_folder(self, entry: TreeEntry, edits: dict[Any, _Edit], depth: int) -> Any:
        links = self._reader.links(entry, "dict")
        touched = self._find(links, edits)
        # Without a large value, a few segments may be small enough to become one file again.
        large = {index for index, link in enumerate(links) if link[0].role != "file"}
        # Bytes can take less space after growing, by turning from escaped text into base64.
        replaces = any(
            edit.drop or not edit.extends or type(edit.value) is bytes for edit in edits.values()
        )
        may_shrink = (
            replaces
            and large <= touched
            and len(links) - len(touched) <= LARGE // MIN_PIECE + len(touched)
        )
        # A segment may have ended only because a large value or the end came next.
        reopened = touched | {index - 1 for index in touched if replaces or index == len(links)}

        segmenter = Segmenter(self._planner, "dict", depth)
        pieces: list[Link | Segment | LargeItem] = []
        all_items = []
        for index, link in enumerate([*links, None]):
            if link and not may_shrink and index not in reopened:
                if index in large:
                    segmenter.flush()
                if segmenter.at_boundary:
                    pieces += [*segmenter.pieces, link]
                    segmenter.pieces.clear()
                    continue
            if link:
                items = self._apply(self._take_items(link), edits, depth)
            else:
                items = [(edit.key, edit.value) for edit in edits.values()]
            all_items += items
            for key, value in items:
                segmenter.add(key, value)
        if segmenter.finish() is None and may_shrink:
            return dict(all_items)

        folder = FolderWriter("dict", self._writer)
        for piece in [*pieces, *segmenter.pieces]:
            if isinstance(piece, Segment | LargeItem):
                self._writer.write_piece(piece, "dict", folder)
            else:
                folder.add(key_suffix(piece[0].key) or SUFFIXES["dict", piece[0].role], piece[1])
        return StoredFolder(folder.finish())

    def _find(self, links: list[Link], edits: dict[Any, _Edit]) -> set[int]:
        """The indexes of the pieces that hold the edited keys; one past the last for new keys."""
        missing, indexes = set(edits), set()
        for index in sorted(range(len(links)), key=lambda index: links[index][0].role == "file"):
            if not missing:
                break
            name, entry = links[index]
            if name.role != "file":
                keys = {read_key(self._reader.large_pair(name, entry)[0])}
            else:
                data = parse(self._reader.file(entry))
                is_plain = type(data) is dict and TAG not in data
                keys = data.keys() if is_plain else {read_key(key) for key, _ in pairs_of(data)}
            if found := missing & keys:
                missing -= found
                indexes.add(index)
        return indexes | {len(links)} if missing else indexes

    def _take_items(self, link: Link) -> list[tuple[Any, Any]]:
        name, entry = link
        if name.role == "file":
            return [(key, RawJson(data)) for key, data in pairs_of(parse(self._take(entry)))]
        key, folder = self._reader.large_pair(name, entry)
        if name.role == "pair":
            self._take(self._reader.folder(entry)[KEY_FILE])
        return [(key, StoredFolder(folder))]


def read_key(key: Any) -> Any:
    """A dict's key, from its JSON data."""
    return key if type(key) is str else PLAIN.deserialize_keys([key])[0]
