"""Reads the files and folders of one stored value, and trusts none of them."""

from collections.abc import Mapping
from typing import Any

from gitstate._util.objects import Source, TreeEntry
from gitstate.encoding.deserializing import Deserializer, has_tags, pairs_of, parse
from gitstate.encoding.layout import KEY_FILE, TYPE_FILE, VALUE_FOLDER, Kind, Name, links_of
from gitstate.encoding.limits import MAX_ENTRIES, MAX_SIZE, malformed
from gitstate.encoding.scalars import TAG, Tagged

# A few folders that name each other many times over can spell out to any size. Reading this much
# a second time is the sign to add everything up first.
_UNCHECKED_REPEATS = 8 << 20
_COST_OF_A_READ = 1024

Link = tuple[Name, TreeEntry]


class Reader:
    def __init__(self, root: TreeEntry, source: Source) -> None:
        self._root = root
        self._source = source
        self._folders: dict[bytes, Mapping[str, TreeEntry]] = {}
        self._seen: set[bytes] = set()
        self._unchecked: float = _UNCHECKED_REPEATS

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
        """The JSON data in a folder's `label` file, and the large value beside it."""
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
        """A value's pieces in order, out of their groups. A list's places become indexes."""
        return self._ungrouped(links_of(self.folder(entry), kind), start)

    def links_apart(
        self, entry: TreeEntry, other: "Reader", its_entry: TreeEntry, start: int = 0
    ) -> tuple[list[Link], list[Link]]:
        """`links` of two lists, less those that both start with. Shared groups stay unread."""
        ours, its = links_of(self.folder(entry), "list"), links_of(other.folder(its_entry), "list")
        shared = 0
        while shared < min(len(ours), len(its)) and ours[shared] == its[shared]:
            shared += 1
        ours, its = ours[shared:], its[shared:]
        first: tuple[list[Link], list[Link]] = [], []
        if ours and its and ours[0][0] == its[0][0] and ours[0][0].role == "group":
            (name, group), (_, its_group) = ours.pop(0), its.pop(0)
            first = self.links_apart(group, other, its_group, start + name.place)
        return first[0] + self._ungrouped(ours, start), first[1] + other._ungrouped(its, start)

    def _ungrouped(self, grouped: list[Link], start: int) -> list[Link]:
        links: list[Link] = []
        for name, child in grouped:
            if name.role == "group":
                links += self.links(child, name.kind, start + name.place)
            else:
                links.append((Name(start + name.place, *name[1:]) if start else name, child))
        return links

    def large_pair(self, name: Name, entry: TreeEntry) -> tuple[Any, TreeEntry]:
        """The key, as JSON data, and the folder of a large value in a dict."""
        return (name.key, entry) if name.role == "item" else self.labelled(entry, KEY_FILE)

    def value(self, entry: TreeEntry, lifting: Deserializer) -> Any:
        if not entry.is_folder:
            return lifting.lift_text(self.file(entry))
        if typed := self.typed(entry):
            return lifting.wrap(typed[0], lambda inner: self.value(typed[1], inner))
        links = self.links(entry)
        kind = links[0][0].kind
        if kind == "list":
            return self._list(links, lifting)
        if kind == "dict":
            return self._dict(links, lifting)
        data = b"".join([self.file(chunk) for _, chunk in links])
        return data if kind == "bytes" else data.decode("utf-8", "surrogatepass")

    def _list(self, links: list[Link], lifting: Deserializer) -> list[Any]:
        items: list[Any] = []
        for name, entry in links:
            if name.place != len(items):
                raise malformed("a list has a gap")
            if name.role == "item":
                items.append(self.value(entry, lifting))
            else:
                items += run_of(self.value(entry, lifting))
        return items

    def _dict(self, links: list[Link], lifting: Deserializer) -> dict[Any, Any]:
        keys: list[Any] = []
        values: list[Any] = []
        for name, entry in links:
            if name.role != "run":
                key, folder = self.large_pair(name, entry)
                keys.append(key)
                values.append(self.value(folder, lifting))
                continue
            text = self.file(entry)
            data = parse(text)
            if type(data) is dict and not has_tags(text):
                keys += data
                values += data.values()
            else:
                for key, item in pairs_of(data):
                    keys.append(key)
                    values.append(lifting.lift(item))
        if set(map(type, keys)) != {str}:
            keys = lifting.lift_keys(keys)
        return dict(zip(keys, values, strict=True))

    def _count(self, entry: TreeEntry, size: int) -> None:
        if entry.id not in self._seen:
            self._seen.add(entry.id)
            return
        self._unchecked -= size + _COST_OF_A_READ
        if self._unchecked < 0:
            self.size_of(self._root)
            self._unchecked = float("inf")


def run_of(data: Any) -> list[Any]:
    """The items in a list's segment."""
    if type(data) is not list or not data:
        raise malformed("a segment of a list holds no list")
    return data
