"""Reads and validates the files and folders of one stored value."""

from collections.abc import Iterator, Mapping
from typing import Any

from gitstate._util.objects import Source, TreeEntry
from gitstate.encoding.deserializing import Deserializer, has_tags, pairs_of, parse
from gitstate.encoding.layout import KEY_FILE, TYPE_FILE, VALUE_FOLDER, Kind, Link, Name, links_of
from gitstate.encoding.limits import MAX_ENTRIES, MAX_SIZE, malformed
from gitstate.encoding.scalars import TAG, Tagged

# A few folders that list the same entries many times can expand to any size, like a zip bomb.
# After rereading this many bytes, check the total size before going on.
_MAX_UNCHECKED_REREADS = 8 << 20
_READ_COST = 1024


class Reader:
    def __init__(self, root: TreeEntry, source: Source) -> None:
        self._root = root
        self._source = source
        self._folders: dict[bytes, Mapping[str, TreeEntry]] = {}
        self._seen: set[bytes] = set()
        self._unchecked: float = _MAX_UNCHECKED_REREADS

    def file(self, entry: TreeEntry) -> bytes:
        text = self._source.read_file(entry.id)
        self._count(entry, len(text))
        return text

    def folder(self, entry: TreeEntry) -> Mapping[str, TreeEntry]:
        if entry.id not in self._folders:
            self._folders[entry.id] = self._source.read_folder(entry.id)
        entries = self._folders[entry.id]
        self._count(entry, 32 * len(entries))
        return entries

    def size_of(self, root: TreeEntry) -> int:
        """The total bytes of the files under an entry, reading each distinct one once."""
        totals: dict[TreeEntry, tuple[int, int]] = {}

        def measure(entry: TreeEntry) -> tuple[int, int]:
            if entry not in totals:
                size = count = 0
                if entry.is_folder:
                    for child in self._source.read_folder(entry.id).values():
                        child_size, child_count = measure(child)
                        size, count = size + child_size, count + child_count + 1
                else:
                    size = len(self._source.read_file(entry.id))
                if size > MAX_SIZE or count > MAX_ENTRIES:
                    raise malformed("it spells out to more than gitstate ever stores")
                totals[entry] = size, count
            return totals[entry]

        return measure(root)[0]

    def labelled(self, entry: TreeEntry, label: str) -> tuple[Any, TreeEntry]:
        """For a folder of a tag or a key, in the file `label`, and a large value: both of them."""
        entries = self.folder(entry)
        shape = {name: child.is_folder for name, child in entries.items()}
        if shape != {label: False, VALUE_FOLDER: True}:
            raise malformed(f"a folder should hold {label} and {VALUE_FOLDER}/")
        return parse(self.file(entries[label])), entries[VALUE_FOLDER]

    def typed(self, entry: TreeEntry) -> tuple[Tagged, TreeEntry] | None:
        """The tag and the content of a folder that has a tag."""
        if TYPE_FILE not in self.folder(entry):
            return None
        header, content = self.labelled(entry, TYPE_FILE)
        if type(header) is not dict or type(header.get(TAG)) is not str:
            raise malformed(f"{TYPE_FILE} names no type")
        return header, content

    def links(self, entry: TreeEntry, kind: Kind | None = None, start: int = 0) -> list[Link]:
        """A value's pieces in order, with groups flattened and indexes counted from `start`."""
        return self._ungrouped(links_of(self.folder(entry), kind), start)

    def links_backwards(self, entry: TreeEntry, start: int = 0) -> Iterator[Link]:
        """A list's `links` from its end. A group is read only when it is reached."""
        for name, child in reversed(links_of(self.folder(entry), "list")):
            if name.role == "group":
                yield from self.links_backwards(child, start + name.position)
            else:
                yield name._replace(position=start + name.position), child

    def unshared_links(
        self, entry: TreeEntry, other: "Reader", other_entry: TreeEntry, start: int = 0
    ) -> tuple[list[Link], list[Link]]:
        """`links` of two lists, without their common prefix. Shared groups stay unread."""
        ours, theirs = (
            links_of(self.folder(entry), "list"),
            links_of(other.folder(other_entry), "list"),
        )
        shared = 0
        while shared < min(len(ours), len(theirs)) and ours[shared] == theirs[shared]:
            shared += 1
        ours, theirs = ours[shared:], theirs[shared:]
        first: tuple[list[Link], list[Link]] = [], []
        if ours and theirs and ours[0][0] == theirs[0][0] and ours[0][0].role == "group":
            (name, group), (_, other_group) = ours.pop(0), theirs.pop(0)
            first = self.unshared_links(group, other, other_group, start + name.position)
        return first[0] + self._ungrouped(ours, start), first[1] + other._ungrouped(theirs, start)

    def _ungrouped(self, grouped: list[Link], start: int) -> list[Link]:
        links: list[Link] = []
        for name, child in grouped:
            if name.role == "group":
                links += self.links(child, name.kind, start + name.position)
            else:
                links.append((Name(start + name.position, *name[1:]) if start else name, child))
        return links

    def large_pair(self, name: Name, entry: TreeEntry) -> tuple[Any, TreeEntry]:
        """The key, as JSON data, and the folder of a large value in a dict."""
        return (name.key, entry) if name.role == "item" else self.labelled(entry, KEY_FILE)

    def value(self, entry: TreeEntry, deserializer: Deserializer) -> Any:
        if not entry.is_folder:
            return deserializer.loads(self.file(entry))
        if typed := self.typed(entry):
            return deserializer.wrap(typed[0], lambda inner: self.value(typed[1], inner))
        links = self.links(entry)
        kind = links[0][0].kind
        if kind == "list":
            return self._list(links, deserializer)
        if kind == "dict":
            return self._dict(links, deserializer)
        data = b"".join([self.file(chunk) for _, chunk in links])
        return data if kind == "bytes" else data.decode("utf-8", "surrogatepass")

    def _list(self, links: list[Link], deserializer: Deserializer) -> list[Any]:
        items: list[Any] = []
        for name, entry in links:
            if name.position != len(items):
                raise malformed("a list has a gap")
            if name.role == "item":
                items.append(self.value(entry, deserializer))
            else:
                items += segment_items(self.value(entry, deserializer))
        return items

    def _dict(self, links: list[Link], deserializer: Deserializer) -> dict[Any, Any]:
        keys: list[Any] = []
        values: list[Any] = []
        for name, entry in links:
            if name.role != "file":
                key, folder = self.large_pair(name, entry)
                keys.append(key)
                values.append(self.value(folder, deserializer))
                continue
            text = self.file(entry)
            data = parse(text)
            if type(data) is dict and not has_tags(text):
                keys += data
                values += data.values()
            else:
                for key, item in pairs_of(data):
                    keys.append(key)
                    values.append(deserializer.deserialize(item))
        if set(map(type, keys)) != {str}:
            keys = deserializer.deserialize_keys(keys)
        return dict(zip(keys, values, strict=True))

    def _count(self, entry: TreeEntry, size: int) -> None:
        if entry.id not in self._seen:
            self._seen.add(entry.id)
            return
        self._unchecked -= size + _READ_COST
        if self._unchecked < 0:
            self.size_of(self._root)
            self._unchecked = float("inf")


def segment_items(data: Any) -> list[Any]:
    """The items in a list's segment."""
    if type(data) is not list or not data:
        raise malformed("a segment of a list holds no list")
    return data
