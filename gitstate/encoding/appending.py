"""Extends a stored value in place of saving it whole, with the very same tree as the result."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gitstate._util.objects import Sink, Source, TreeEntry
from gitstate._util.paths import format_path
from gitstate.encoding.cuts import LARGE, MIN_PIECE, chunks_of
from gitstate.encoding.deserializing import PLAIN, pairs_of, parse, reporting_damage, tag_of
from gitstate.encoding.encoder import Stored, Writer
from gitstate.encoding.layout import (
    KEY_FILE,
    SUFFIXES,
    TYPE_FILE,
    FolderWriter,
    Kind,
    OpenFolder,
    key_suffix,
    parse_name,
)
from gitstate.encoding.lazy import plain_key
from gitstate.encoding.limits import MAX_SIZE, TOO_LARGE, Refusal, malformed, refusing
from gitstate.encoding.planning import Cutter, Planner, as_bytes
from gitstate.encoding.plans import LargeItem, Segment
from gitstate.encoding.reading import Link, Reader, run_of
from gitstate.encoding.scalars import TAG
from gitstate.encoding.serializing import Kept, Lowered, Wrapped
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
) -> Stored:
    """Extends the lists, str or bytes at the keys of `extend`, then replaces the keys of `set`.

    What is missing is created. If `extend` is no mapping, the part itself is what grows.
    """
    if set is not None and not isinstance(set, Mapping):
        raise InvalidInputError(f"`set` takes a dict of keys and values, not {_a(set)}.")
    appender = _Appender(stored, source, sink, root, [extend, dict(set or {})])
    with reporting_damage(), refusing(root):
        if extend is None or isinstance(extend, Mapping):
            return appender.edit_part(_edits(root, extend or {}, set or {}))
        if set:
            raise InvalidInputError(f"Can't both extend {root} itself and set keys in it.")
        return appender.extend_part(_checked(extend, [root]))


class _Edit(NamedTuple):
    key: Any
    # What the key gets if it is missing, which for an extension is the addition.
    value: Any
    extends: bool


def _edits(root: str, extend: Mapping[Any, Any], replace: Mapping[Any, Any]) -> dict[Any, _Edit]:
    edits = {plain_key(k): _Edit(k, _checked(v, [root, k]), True) for k, v in extend.items()}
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
        f"Can't extend {format_path(path)} with {_a(addition)}. "
        "Give a list of the new items, or use `set` to replace the value."
    )


def _a(value: Any) -> str:
    return f"a value of type {type(value).__name__}"


def _kind_of(data: Any) -> str:
    tag = tag_of(data)
    return str(data.get("class", tag)) if tag else type(data).__name__


def _as_key(data: Any) -> Any:
    return data if type(data) is str else Lowered(data)


class _Appender:
    """Works on *stand-ins*: `Kept` for a stored folder, `Lowered` for stored JSON data."""

    def __init__(self, stored: Stored | None, source: Source, sink: Sink, root: str, new: Any):
        self._stored = stored
        self._root = root
        self._reader = Reader(stored.entry if stored else _NO_ENTRY, source)
        self._planner = Planner(new)
        self._taken: dict[Any, TreeEntry] = {}
        self._writer = Writer(sink, self._taken)
        self._size = stored.size if stored else 0

    def extend_part(self, addition: Any) -> Stored:
        part = self._part()
        return self._finish(addition if part is None else self._extend(part, addition, (), 0))

    def edit_part(self, edits: dict[Any, _Edit]) -> Stored:
        if self._stored and not edits:
            return self._stored
        return self._finish(self._edit(self._part() or Lowered({}), edits, 0))

    def _part(self) -> Kept | Lowered | None:
        if self._stored is None:
            return None
        if self._stored.entry.is_folder:
            return Kept(self._stored.entry)
        data = parse(self._take(self._stored.entry))
        return None if data is None else Lowered(data)

    def _finish(self, value: Any) -> Stored:
        entry = self._writer.write(self._planner.plan_part(value))
        size = self._size + self._writer.size
        if size > MAX_SIZE:
            raise Refusal(TOO_LARGE)
        return Stored(entry, size)

    def _take(self, entry: TreeEntry) -> bytes:
        """Reads a file that the result will hold only if it is written again."""
        text = self._reader.file(entry)
        self._size -= len(text)
        self._taken[text] = entry
        return text

    def _kind(self, old: Kept | Lowered) -> str:
        if isinstance(old, Lowered):
            return _kind_of(old.data)
        if typed := self._reader.typed(old.entry):
            return str(typed[0].get("class", typed[0][TAG]))
        return parse_name(next(iter(self._reader.folder(old.entry)), "")).kind

    def _extend(self, old: Kept | Lowered, addition: Any, keys: Sequence[Any], depth: int) -> Any:
        kind: Any = self._kind(old)
        if kind != type(addition).__name__:
            raise InvalidInputError(
                f"Can't extend {format_path([self._root, *keys])} with {_a(addition)}: "
                f"it holds a value of type {kind!r:.80}. Replace it with `set` or a full save."
            )
        if not addition:
            return old
        if isinstance(old, Kept):
            return Kept(self._extend_folder(old.entry, kind, addition, depth))
        if kind == "list":
            return [*map(Lowered, old.data), *addition]
        return PLAIN.lift(old.data) + addition

    def _extend_folder(self, entry: TreeEntry, kind: Kind, addition: Any, depth: int) -> TreeEntry:
        # Reopens the last folder of each level, without its last entry.
        levels: list[OpenFolder] = []
        while True:
            entries = dict(self._reader.folder(entry))
            last_name = _last_name(entries)
            last, entry = parse_name(last_name), entries.pop(last_name)
            if last.kind != kind or entry.is_folder == (last.role == "run"):
                raise malformed("a folder's entries don't belong together")
            levels.insert(0, OpenFolder(entries, last.place))
            if last.role != "group":
                break
        start = sum(level.next_place for level in levels)
        folder = FolderWriter(kind, self._writer, levels)
        if kind != "list":
            for chunk in chunks_of(self._take(entry) + as_bytes(addition)):
                folder.add(SUFFIXES[kind, "run"], self._writer.add_file(chunk))
            return folder.finish()
        cutter = Cutter(self._planner, kind, depth)
        if last.role == "item":
            cutter.add(start, Kept(entry))
            start += 1
        else:
            tail = run_of(parse(self._take(entry)))
            cutter.resume(tail)
            start += len(tail)
        for index, item in enumerate(addition, start):
            cutter.add(index, item)
        cutter.flush()
        for piece in cutter.pieces:
            self._writer.write_piece(piece, kind, folder)
        return folder.finish()

    def _edit(self, old: Kept | Lowered, edits: dict[Any, _Edit], depth: int) -> Any:
        kind = self._kind(old)
        if kind in _MAPPING_TAGS:
            header, content = self._unwrap(old)
            return Wrapped(header, self._edit(content, edits, depth + 1))
        if kind != "dict":
            raise InvalidInputError(
                f"Can't append to keys of {self._root}: it holds a value of type {kind!r:.80}, "
                "not a dict. Save the whole value instead."
            )
        if isinstance(old, Kept):
            return self._edit_folder(old.entry, edits, depth)
        items = [(key, Lowered(data)) for key, data in pairs_of(old.data)]
        edited = dict(self._apply(items, edits, depth))
        edited.update((edit.key, edit.value) for edit in edits.values())
        return edited

    def _unwrap(self, old: Kept | Lowered) -> tuple[Any, Kept | Lowered]:
        if isinstance(old, Lowered):
            return {TAG: old.data[TAG]}, Lowered(old.data["value"])
        self._take(self._reader.folder(old.entry)[TYPE_FILE])
        header, content = self._reader.labelled(old.entry, TYPE_FILE)
        return header, Kept(content)

    def _apply(
        self, items: Sequence[tuple[Any, Any]], edits: dict[Any, _Edit], depth: int
    ) -> list[tuple[Any, Any]]:
        """The items with their edits made. Those edits leave `edits`."""
        edited = []
        for key, value in items:
            edit = edits.pop(_plain(key), None) if edits else None
            if edit and edit.extends:
                try:
                    value = self._extend(value, edit.value, [edit.key], depth + 1)
                except Refusal as refusal:
                    refusal.inside(edit.key, value)
                    raise
            elif edit:
                if isinstance(value, Kept):
                    self._size -= self._reader.size_of(value.entry)
                value = edit.value
            edited.append((_as_key(key), value))
        return edited

    def _edit_folder(self, entry: TreeEntry, edits: dict[Any, _Edit], depth: int) -> Any:
        links = self._reader.links(entry, "dict")
        touched = self._find(links, edits)
        # Without a large value, a few segments may be light enough to become one file again.
        large = {place for place, link in enumerate(links) if link[0].role != "run"}
        # Bytes can get lighter as they grow, by turning from escaped text into base64.
        replaces = any(not edit.extends or type(edit.value) is bytes for edit in edits.values())
        may_shrink = (
            replaces
            and large <= touched
            and len(links) - len(touched) <= LARGE // MIN_PIECE + len(touched)
        )
        # A segment may have ended only because a large value or the end came next.
        reopened = touched | {place - 1 for place in touched if replaces or place == len(links)}

        cutter = Cutter(self._planner, "dict", depth)
        pieces: list[Link | Segment | LargeItem] = []
        fed = []
        for place, link in enumerate([*links, None]):
            if link and not may_shrink and place not in reopened:
                if place in large:
                    cutter.flush()
                if cutter.at_cut:
                    pieces += [*cutter.pieces, link]
                    cutter.pieces.clear()
                    continue
            if link:
                items = self._apply(self._take_items(link), edits, depth)
            else:
                items = [(edit.key, edit.value) for edit in edits.values()]
            fed += items
            for key, value in items:
                cutter.add(key, value)
        if cutter.finish() is None and may_shrink:
            return dict(fed)

        folder = FolderWriter("dict", self._writer)
        for piece in [*pieces, *cutter.pieces]:
            if isinstance(piece, Segment | LargeItem):
                self._writer.write_piece(piece, "dict", folder)
            else:
                folder.add(key_suffix(piece[0].key) or SUFFIXES["dict", piece[0].role], piece[1])
        return Kept(folder.finish())

    def _find(self, links: list[Link], edits: dict[Any, _Edit]) -> set[int]:
        """The places of the pieces that hold the edited keys; one past the last for new keys."""
        missing, places = set(edits), set()
        for place in sorted(range(len(links)), key=lambda place: links[place][0].role == "run"):
            if not missing:
                break
            name, entry = links[place]
            if name.role != "run":
                keys = {_plain(self._reader.large_pair(name, entry)[0])}
            else:
                data = parse(self._reader.file(entry))
                is_plain = type(data) is dict and TAG not in data
                keys = data.keys() if is_plain else {_plain(key) for key, _ in pairs_of(data)}
            if found := missing & keys:
                missing -= found
                places.add(place)
        return places | {len(links)} if missing else places

    def _take_items(self, link: Link) -> list[tuple[Any, Any]]:
        name, entry = link
        if name.role == "run":
            return [(key, Lowered(data)) for key, data in pairs_of(parse(self._take(entry)))]
        key, folder = self._reader.large_pair(name, entry)
        if name.role == "pair":
            self._take(self._reader.folder(entry)[KEY_FILE])
        return [(key, Kept(folder))]


def _plain(key: Any) -> Any:
    return key if type(key) is str else PLAIN.lift_keys([key])[0]


def _last_name(entries: Mapping[str, TreeEntry]) -> str:
    if not entries:
        raise malformed("a folder is empty")
    return max(entries, key=parse_name)
